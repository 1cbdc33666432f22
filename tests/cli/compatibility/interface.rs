//! Names that sites and scripts depend on. Each test requires at least the released names, so additions pass.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use crate::support::boot_server::BootServer;
use crate::support::format_1::create_format_1_site;
use crate::support::{LAB_SITE, Site, assert_contains, list_file_names, read_config_text};

type Names = BTreeSet<String>;

/// `expected` has one name per line.
#[track_caller]
fn assert_includes(actual: &Names, expected: &str) {
    let missing: Vec<_> = expected.lines().filter(|name| !actual.contains(*name)).collect();
    assert!(
        !expected.is_empty() && missing.is_empty(),
        "these names were removed or renamed: {missing:#?}"
    );
}

#[test]
fn keeps_commands() {
    let site = Site::create_empty();
    site.expect_success("man pages");
    let mut names = Names::new();
    for page in list_file_names(&site.get_path("pages")) {
        let command = page.trim_end_matches(".1").replace('-', " ");
        let help = site.expect_success(&format!("{} --help", command.trim_start_matches("firesteel")));
        let option_lines = help
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with('-') && !line.starts_with("- "));
        let flags = option_lines.flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
        let variables = help.split(|character: char| !character.is_ascii_uppercase() && character != '_');
        for word in flags.chain(variables.filter(|word| word.starts_with("FIRESTEEL_"))) {
            names.insert(format!("{command} {}", word.trim_end_matches(',')));
        }
    }
    assert_includes(&names, include_str!("commands.txt"));
}

/// Adds the dotted path of every property under `schema`. `ancestors` contains the `$ref` values on the way to `schema`.
fn collect_site_keys(root: &Json, schema: &Json, path: &str, ancestors: &[&str], names: &mut Names) {
    if let Some(reference) = schema["$ref"].as_str()
        && !ancestors.contains(&reference)
    {
        let definition = root.pointer(reference.trim_start_matches('#')).unwrap();
        collect_site_keys(root, definition, path, &[ancestors, &[reference]].concat(), names);
    }
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{key}");
        collect_site_keys(root, property, &path, ancestors, names);
        names.insert(path);
    }
    let mut children = Vec::new();
    for key in ["anyOf", "oneOf", "allOf"] {
        children.extend(schema[key].as_array().into_iter().flatten());
    }
    for key in ["items", "additionalProperties"] {
        children.extend(schema.get(key));
    }
    for child in children {
        collect_site_keys(root, child, path, ancestors, names);
    }
}

#[test]
fn keeps_site_keys() {
    let schema: Json = serde_json::from_str(&Site::create_empty().expect_success("schema")).unwrap();
    let mut names = Names::new();
    collect_site_keys(&schema, &schema, "", &[], &mut names);
    assert_includes(&names, include_str!("site_keys.txt"));
}

fn collect_json_keys(value: &Json, path: &str, names: &mut Names) {
    for item in value.as_array().into_iter().flatten() {
        collect_json_keys(item, path, names);
    }
    for (key, child) in value.as_object().into_iter().flatten() {
        let path = format!("{path}.{key}");
        collect_json_keys(child, &path, names);
        names.insert(path);
    }
}

#[test]
fn keeps_json_keys() {
    let mut names = Names::new();
    let site = Site::from_text(LAB_SITE);
    // The controller of one cluster and the worker of another give findings with every field.
    site.write_file("cp1.ign", site.expect_success("render cp1"))
        .write_file("w1.ign", Site::from_text(LAB_SITE).expect_success("render w1"));
    for arguments in ["audit cp1.ign w1.ign", "certs", "check", "show", "sources"] {
        let output = site
            .build_command(&format!("{arguments} --format json"))
            .output()
            .unwrap();
        collect_json_keys(
            &serde_json::from_slice(&output.stdout).unwrap(),
            arguments.split(' ').next().unwrap(),
            &mut names,
        );
    }
    let site = create_format_1_site();
    let server = BootServer::start_server(&site, "");
    server.send_get_request("/ipxe?mac=52:54:00:00:00:99&serial=1");
    collect_json_keys(&server.get_status(), "status", &mut names);
    assert_includes(&names, include_str!("json_keys.txt"));
}

#[test]
fn keeps_http_routes() {
    let site = create_format_1_site();
    site.write_file("cache/flatcar/amd64/4593.2.5/flatcar_production_pxe.vmlinuz", "kernel");
    let server = BootServer::start_server(&site, "");
    let asset = "/assets/flatcar/amd64/4593.2.5/flatcar_production_pxe.vmlinuz";
    for path in [
        "/",
        "/status.json",
        "/healthz",
        "/ipxe",
        "/grub",
        "/boot.ipxe",
        "/boot.ipxe.0",
        asset,
    ] {
        assert_eq!(server.send_get_request(path).0, 200, "{path}");
    }
    for (path, expected_status) in [
        ("/ignition", 400),
        ("/config", 403),
        ("/report", 405),
        ("/unknown", 404),
    ] {
        assert_eq!(server.send_get_request(path).0, expected_status, "{path}");
    }
}

#[test]
fn keeps_machine_paths() {
    let site = create_format_1_site();
    let mut names = Names::new();
    for config in ["cp1", "installed"].map(|machine| site.render_config(machine)) {
        let paths = config.storage.files.iter().map(|file| &file.path);
        for name in paths.chain(config.systemd.units.iter().map(|unit| &unit.name)) {
            names.insert(name.clone());
        }
    }
    assert_includes(&names, include_str!("machine_paths.txt"));
}

/// Programs from different builds exchange these values, or find each other's state by them.
#[test]
fn keeps_values_shared_between_builds() {
    let config = create_format_1_site().render_config("cp1");
    for (path, expected_values) in [
        (
            "/etc/firesteel/etcd/settle.sh",
            &["empty, and $bootstrap_member may found"][..],
        ),
        (
            "/opt/bin/etcd-admin",
            &["ctl:", "backup:", "remove:", "restore:", "set-aside:"],
        ),
        ("/etc/firesteel/download.sh", &["/var/lib/firesteel"]),
        ("/etc/firesteel/vip.sh", &["/run/firesteel-vip"]),
        (
            "/etc/firesteel/label-roles.sh",
            &[
                "node-role.kubernetes.io/",
                "role.node.kubernetes.io/",
                "node.kubernetes.io/roles-pending",
            ],
        ),
        (
            "kubelet.service",
            &["role.node.kubernetes.io/", "node.kubernetes.io/roles-pending"],
        ),
    ] {
        for expected_value in expected_values {
            assert_contains(&read_config_text(&config, path), expected_value);
        }
    }
}

#[test]
fn keeps_rule_codes() {
    let rule_codes: Vec<_> = include_str!("rule_codes.txt").lines().collect();
    assert_eq!(rule_codes.len(), 34);
    // An unknown code under `waive` is an error.
    Site::create_lab("", &format!("waive: [{}]", rule_codes.join(", ")), "").expect_success("check");
}

#[test]
fn keeps_template_variables_and_helpers() {
    let expected_values = [
        ("params.rack", "r1"),
        ("secrets.token", "test-value"),
        ("machine.name", "cp1"),
        ("machine.ip", "192.0.2.11"),
        ("machine.address", "192.0.2.11/24"),
        ("machine.mac", "52:54:00:00:00:11"),
        ("machine.os", "flatcar"),
        ("machine.arch", "amd64"),
        ("machine.roles.[0]", "controller"),
        ("cluster.name", "frozen"),
        ("cluster.kubernetes", "1.34.3"),
        ("cluster.vip", "192.0.2.10"),
        ("cluster.url", "https://192.0.2.10:6443"),
        ("cluster.endpoint_host", "192.0.2.10"),
        ("cluster.endpoint_port", "6443"),
        ("cluster.domain", "cluster.local"),
        ("cluster.dns_ip", "10.96.0.10"),
        ("cluster.pod_cidr", "10.244.0.0/16"),
        ("cluster.service_cidr", "10.96.0.0/16"),
        ("bin", "/opt/bin"),
        ("images.pause", "registry.k8s.io/pause:3.10.1"),
        ("etcd.data_dir", "/var/lib/etcd"),
        ("unit params.text", "\"a b\""),
        ("env params.text", "\"a b\""),
        ("shell params.text", "'a b'"),
        ("yaml params.text", "\"a b\""),
    ];
    let template: String = expected_values
        .iter()
        .map(|(name, _)| format!("{name}={{{{{name}}}}}\n"))
        .collect();
    let mut expected: String = expected_values
        .iter()
        .map(|(name, value)| format!("{name}={value}\n"))
        .collect();
    let site = create_format_1_site().with_file("values.hbs", template + "{{pki.ca_crt}}");
    let file = "storage: {files: [{path: /etc/values, contents: {template: values.hbs}}]}";
    let config = site
        .edit_site(
            "name: cp1,",
            &format!("name: cp1, params: {{rack: r1, text: a b}}, {file},"),
        )
        .render_config("cp1");
    expected += &read_config_text(&config, "/etc/kubernetes/pki/ca.crt");
    assert_eq!(read_config_text(&config, "/etc/values"), expected);
}
