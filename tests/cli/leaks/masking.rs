//! Secrets are masked in the output and the errors of every command.

use serde_json::json;

use super::fixture::{TOKEN, create_site, generate_key, write_token};
use crate::support::boot_server::BootServer;
use crate::support::{Site, assert_contains, assert_not_contains};

const SECRET_LABELS_FLAG: &str = "flags: {kubelet: {node-labels: '{{secrets.token}}'}}";
/// The error for this value quotes only the second label's key.
const INVALID_LABELS: &str = "key=Quagmire,kubernetes.io/Jacaranda=1";

#[test]
fn masks_secret_objects_in_show_diff_and_explain() {
    let manifests = "\
apiVersion: v1
kind: ConfigMap
data: {setting: visible-value}
---
data:
  password: VALUE1
stringData:
  block: |
    VALUE2
    VALUE3
  folded: >-
    VALUE4
  quoted: \"VALUE5
    VALUE6\"
metadata:
  name: visible-name
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: |
      {\"kind\":\"Secret\",\"data\":{\"password\":\"VALUE7\"}}
kind: Secret
---
kind: List
items:
  - {kind: ConfigMap, data: {shared: &shared VALUE8}}
  - {kind: \"Secret\", stringData: {a: *shared, b: VALUE9}}
---
kind: SecretList
items: [{data: {a: VALUE10}}]
---
{\"kind\": \"Secret\", \"data\": {\"a\": \"VALUE11\"}}
---
kind: Secret
data: {repeated: VALUE12, repeated: VALUE13}
";
    let inline = "storage: {files: [{path: /etc/a.yaml, contents: {inline: \"kind: Secret\\ndata: {a: Quagmire}\"}}]}";
    let site = Site::create_lab("addons: [addon.yaml]", "", inline);
    site.write_file("addon.yaml", manifests.replace("VALUE", "Quagmire"))
        .expect_success("build");
    let show_output = site.expect_success("show cp1 50-addon-001.yaml");
    assert_contains(&show_output, "setting: visible-value");
    assert_contains(&show_output, "  password: <masked>\n");
    assert_contains(&show_output, "name: visible-name");

    site.write_file("addon.yaml", manifests.replace("VALUE", "Jacaranda"));
    let rotation_diff = site.expect_success("diff");
    assert_contains(&rotation_diff, "50-addon-001.yaml\n    differs only in a secret");
    assert_contains(&site.expect_success("addons"), "password: Jacaranda1");
    let replacement_diff = site
        .edit_site("[addon.yaml]", "[other.yaml, addon.yaml]")
        .write_file("other.yaml", "kind: List")
        .expect_success("diff");
    assert_contains(&replacement_diff, "-  password: <masked>\n");
    assert_contains(&replacement_diff, "+  password: <masked>\n");
    for output in [
        show_output,
        rotation_diff,
        replacement_diff,
        site.expect_success("explain w1"),
    ] {
        assert_not_contains(&output, "Quagmire");
        assert_not_contains(&output, "Jacaranda");
    }
}

#[test]
fn masks_parts_of_secrets_in_json_reports_and_in_diff_errors() {
    let site = create_site(SECRET_LABELS_FLAG);
    write_token(&site, INVALID_LABELS);
    let report = site.capture_stdout("check --format json", 1);
    assert_contains(&report, "<masked>");
    assert_not_contains(&report, "Jacaranda");

    site.write_file(
        "old/site.yaml",
        create_site("taints: ['{{secrets.token}}']").read_file("site.yaml"),
    );
    assert_not_contains(&site.expect_exit_code("diff --against old", 1), "Jacaranda");
}

#[test]
fn masks_parts_of_secrets_in_server_log() {
    let site = create_site("");
    write_token(&site, INVALID_LABELS);
    let server = BootServer::start_server(&site, "--verbose");
    site.write_file("invalid.yaml", create_site(SECRET_LABELS_FLAG).read_file("site.yaml"));
    std::fs::rename(site.get_path("invalid.yaml"), site.get_path("site.yaml")).unwrap();
    server.wait_for_log("set the label");
    let mut text = String::new();
    for path in ["/status.json", "/"] {
        let (status, body) = server.send_get_request(path);
        assert_eq!(status, 200, "{path}");
        text += &body;
    }
    text += &server.read_log();
    assert_not_contains(&text, "Jacaranda");
    assert_contains(&text, "<masked>");
    assert_contains(&text, "site_has_fault");
}

#[test]
fn does_not_display_secrets_file_or_key_given_as_site_input() {
    let pem = generate_key().serialize_pem();
    for keys in ["snippets: [tls.key]", "snippets: [key.ign]", "ssh_keys: [KEY]"] {
        let site = Site::create_lab("", "", &keys.replace("KEY", &json!(pem).to_string())).with_file("tls.key", &pem);
        let source = format!("data:,{}", pem.lines().nth(1).unwrap());
        let file = json!({"contents": {"source": source}, "mode": "x", "path": "/etc/key"});
        site.write_file(
            "key.ign",
            json!({"ignition": {"version": "3.3.0"}, "storage": {"files": [file]}}).to_string(),
        );
        assert_not_contains(&site.expect_build_failure(), &pem.lines().nth(1).unwrap()[50..]);
    }
    let site = create_site("");
    site.expect_success("build");
    let secrets = site.read_file("secrets.yaml");
    let seed = secrets.lines().find_map(|line| line.strip_prefix("seed: ")).unwrap();
    let stderr = site.expect_exit_code("-s secrets.yaml check", 1);
    assert_contains(&stderr, "secrets.yaml:1");
    assert_not_contains(&stderr, TOKEN);
    assert_not_contains(&stderr, seed);
}

#[test]
fn masks_passwords_and_file_contents_in_audit() {
    let unit =
        "[Service]\nExecStart=/bin/etcd --listen-client-urls https://me:Quagmire@host:2379 https://me:Quagmire@host";
    let site = Site::create_empty();
    for section in [
        json!({"systemd": {"units": [{"name": "etcd.service", "contents": unit}]}}),
        json!({"storage": {"files": [{"path": "/etc/token", "contents": "Quagmire"}]}}),
    ] {
        let mut config = section;
        config["ignition"] = json!({"version": "3.3.0"});
        site.write_file("a.ign", config.to_string());
        for command in ["audit a.ign", "audit --format json a.ign"] {
            let output = site.build_command(command).assert().code(1).get_output().clone();
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert_not_contains(&text, "Quagmire");
            assert_contains(&text, "<masked>");
        }
    }
}
