//! The secrets and the lock belong to one cluster, whose keys do not change.

use std::fs;
use std::time::Duration;

use crate::support::format_1::{create_format_1_site, read_fixture};
use crate::support::{HA_SITE, LAB_SITE, Site, assert_contains, assert_not_contains};

const LOCKED_KEYS: [&str; 5] = [
    "encryption_key",
    "etcd_ca",
    "front_proxy_ca",
    "seed",
    "service_account_key",
];
const ENCRYPTION_PATH: &str = "/etc/kubernetes/apiserver/encryption.yaml";
const BUILT_IN_PROVIDER: &str = "{secretbox: {keys: [{name: key1, secret: '{{pki.encryption_key}}'}]}}";
const OTHER_SECRET: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

/// Every command that outputs configs. None connects to a machine: `false` replaces ssh.
const CONFIG_COMMANDS: [&str; 6] = [
    "build",
    "render cp1",
    "push --all --yes --ssh false",
    "install --all",
    "serve --listen 127.0.0.1:0",
    "export matchbox -o matchbox --url http://192.0.2.3 --expose-keys",
];

fn create_built_site(text: &str) -> Site {
    let site = Site::from_text(text);
    site.expect_success("build");
    site
}

/// Returns the lines of the top-level entry `key` in the YAML `text`.
fn extract_entry(text: &str, key: &str) -> String {
    let mut lines = text
        .split_inclusive('\n')
        .skip_while(|line| !line.starts_with(&format!("{key}:")));
    lines
        .next()
        .into_iter()
        .chain(lines.take_while(|line| line.starts_with(' ')))
        .collect()
}

fn replace_entry(secrets: &str, other_secrets: &str, key: &str) -> String {
    secrets.replace(&extract_entry(secrets, key), &extract_entry(other_secrets, key))
}

fn delete_lock_line(site: &Site, key: &str) {
    let lock = site.read_file("firesteel.lock");
    let line = lock
        .split_inclusive('\n')
        .find(|line| line.trim().starts_with(&format!("{key}:")))
        .unwrap();
    site.write_file("firesteel.lock", lock.replace(line, ""));
}

/// Creates a site with an `out/` directory, and with its secrets and its lock in format 1.
fn create_built_format_1_site() -> Site {
    let site = create_format_1_site();
    site.expect_success("build");
    site.with_file("secrets.yaml", read_fixture("secrets.yaml"))
        .with_file("firesteel.lock", read_fixture("firesteel.lock"))
}

/// Asserts that each of `commands` fails with `expected_message` and changes no stored file.
#[track_caller]
fn assert_commands_fail(site: &Site, commands: &[&str], expected_message: &str) {
    let read_state =
        || ["secrets.yaml", "firesteel.lock", "out/cp1.ign"].map(|name| fs::read(site.get_path(name)).ok());
    let state = read_state();
    for command in commands {
        // The timeout stops `serve` if it starts unexpectedly.
        let result = site
            .build_command(command)
            .timeout(Duration::from_secs(120))
            .assert()
            .code(1);
        assert_contains(&String::from_utf8_lossy(&result.get_output().stderr), expected_message);
        assert!(read_state() == state, "`{command}` changed a file");
    }
}

/// Returns a `storage` line that replaces the encryption config with one that has the rules in `resources`.
fn format_encryption_file(resources: &str) -> String {
    let config =
        format!("{{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: [{resources}]}}");
    // The replacements separate YAML's closing braces, which would otherwise end a reference.
    let file = format!("{{path: {ENCRYPTION_PATH}, contents: {{inline: \"{config}\"}}}}");
    format!(
        "storage: {{files: [{}]}}",
        file.replace("}}}]", "}} }]").replace("]}}", "]} }")
    )
}

fn add_to_controller(site: &Site, line: &str) {
    site.write_file(
        "site.yaml",
        LAB_SITE.replace("  - name: cp1\n", &format!("  - name: cp1\n    {line}\n")),
    );
}

#[test]
fn refuses_each_changed_key() {
    let site = create_built_site(LAB_SITE);
    let (secrets, other_secrets) = (site.read_file("secrets.yaml"), read_fixture("secrets.yaml"));
    for key in LOCKED_KEYS {
        site.write_file("secrets.yaml", replace_entry(&secrets, &other_secrets, key));
        let expected_message = format!("`{key}` in secrets.yaml has changed");
        assert_commands_fail(&site, &CONFIG_COMMANDS, &expected_message);
        assert_commands_fail(&site, &["check", "diff"], &expected_message);
        assert_contains(
            &site.expect_build_failure(),
            &format!("delete `{key}` under `keys` in firesteel.lock"),
        );
    }
    delete_lock_line(&site, "service_account_key");
    site.expect_success("build");
    assert_contains(
        &site.write_file("secrets.yaml", secrets).expect_build_failure(),
        "`service_account_key` in secrets.yaml has changed",
    );
}

#[test]
fn refuses_config_that_cannot_decrypt_existing_secrets() {
    let site = create_built_site(LAB_SITE);
    let format_other_provider =
        |provider: &str| format!("{{{provider}: {{keys: [{{name: key1, secret: {OTHER_SECRET}}}]}}}}");
    let replace_providers = |resource: &str, providers: &str| {
        format_encryption_file(&format!("{{resources: [{resource}], providers: [{providers}]}}"))
    };
    for line in [
        "flags: {apiserver: {encryption-provider-config: null}}".into(),
        "flags: {apiserver: {encryption-provider-config: /etc/kubernetes/apiserver/audit-policy.yaml}}".into(),
        replace_providers("secrets", "{identity: {} }"),
        replace_providers("secrets", &format_other_provider("aescbc")),
        replace_providers("configmaps", BUILT_IN_PROVIDER),
    ] {
        add_to_controller(&site, &line);
        let expected_message = "the API server on cp1 no longer has the encryption key `secretbox/key1` of `secrets`";
        assert_commands_fail(&site, &CONFIG_COMMANDS, expected_message);
        assert_commands_fail(&site, &["check"], expected_message);
    }
    add_to_controller(
        &site,
        &replace_providers("secrets", &format_other_provider("secretbox")),
    );
    assert_commands_fail(
        &site,
        &["build"],
        "has a different secret for the encryption key `secretbox/key1`",
    );

    add_to_controller(
        &site,
        &format!(
            "storage: {{files: [{{path: {ENCRYPTION_PATH}, contents: {{source: 'https://files.example.org/e'}}}}]}}"
        ),
    );
    assert_commands_fail(&site, &["build"], "no longer has the encryption key");
}

#[test]
fn refuses_one_controller_without_encryption() {
    let site = create_built_site(HA_SITE);
    site.edit_site(
        "name: cp3,",
        "name: cp3, flags: {apiserver: {encryption-provider-config: null}},",
    );
    assert_contains(&site.expect_build_failure(), "the encryption config differs");
    assert_contains(
        &Site::from_text(&site.read_file("site.yaml")).expect_build_failure(),
        "the encryption config differs",
    );
}

#[test]
fn adds_encryption_key_and_removes_key_deleted_from_lock() {
    let site = create_built_site(LAB_SITE);
    let new_provider = format!("{{aescbc: {{keys: [{{name: key2, secret: {OTHER_SECRET}}}]}}}}");
    let rule_with_both_keys = format!("{{resources: ['*.*'], providers: [{new_provider}, {BUILT_IN_PROVIDER}]}}");
    add_to_controller(&site, &format_encryption_file(&rule_with_both_keys));
    site.expect_success("build");
    assert_not_contains(&site.read_file("firesteel.lock"), &OTHER_SECRET[..20]);

    let unencrypted_events_rule = "{resources: [events], providers: [{identity: {} }]}";
    add_to_controller(
        &site,
        &format_encryption_file(&format!("{unencrypted_events_rule}, {rule_with_both_keys}")),
    );
    assert_contains(
        &site.expect_build_failure(),
        "no longer has the encryption key `aescbc/key2` of `*.*`",
    );

    add_to_controller(
        &site,
        &format_encryption_file(&format!("{{resources: ['*.*'], providers: [{new_provider}]}}")),
    );
    assert_contains(
        &site.expect_build_failure(),
        "delete `secretbox/key1` under `encryption` in firesteel.lock",
    );
    delete_lock_line(&site, "secretbox/key1");
    site.expect_success("build");

    add_to_controller(&site, "flags: {apiserver: {encryption-provider-config: null}}");
    assert_contains(&site.expect_build_failure(), "`aescbc/key2`");
    delete_lock_line(&site, "aescbc/key2");
    site.expect_success("build");
    site.expect_success("build");
}

#[test]
fn checks_format_1_lock_against_last_build() {
    let site = create_built_format_1_site();
    let (secrets, other_secrets) = (
        site.read_file("secrets.yaml"),
        create_built_site(LAB_SITE).read_file("secrets.yaml"),
    );
    for key in LOCKED_KEYS {
        site.write_file("secrets.yaml", replace_entry(&secrets, &other_secrets, key));
        assert_commands_fail(&site, &["build"], &format!("`{key}` in secrets.yaml has changed"));
    }
    site.write_file("secrets.yaml", secrets);
    site.edit_site(
        "name: cp1,",
        "name: cp1, flags: {apiserver: {encryption-provider-config: null}},",
    );
    assert_commands_fail(&site, &["build"], "no longer has the encryption key `secretbox/key1`");

    site.write_file("site.yaml", read_fixture("site.yaml"))
        .edit_site("name: frozen", "name: copy");
    assert_commands_fail(
        &site,
        &["render cp1"],
        "secrets.yaml belongs to the cluster `frozen`, not `copy`",
    );
    site.expect_success("secrets rename frozen");
    site.expect_success("build");
}

#[test]
fn refuses_second_cluster_in_same_directory() {
    let site = create_built_site(LAB_SITE);
    site.write_file("first.yaml", LAB_SITE)
        .edit_site("name: lab", "name: edge");
    let expected_message = "firesteel.lock belongs to the cluster `lab`, not `edge`";
    assert_commands_fail(&site, &CONFIG_COMMANDS, expected_message);
    assert_commands_fail(
        &site,
        &["check", "kubeconfig", "build --secrets edge.yaml"],
        expected_message,
    );
    assert!(!site.get_path("edge.yaml").exists());
    assert_contains(&site.expect_success("diff --against first.yaml"), "edge");
    site.expect_success("build --site first.yaml");
}

#[test]
fn refuses_copied_secrets_or_lock_with_different_cluster_name() {
    for (original, name) in [(create_built_site(LAB_SITE), "lab"), (create_format_1_site(), "frozen")] {
        original.expect_success("render cp1");
        let secrets = original.read_file("secrets.yaml");
        let expected_message = format!("belongs to the cluster `{name}`, not `ha`");
        assert_contains(
            &Site::from_text(HA_SITE)
                .with_file("secrets.yaml", &secrets)
                .expect_build_failure(),
            &expected_message,
        );
        let piped_result = Site::from_text(HA_SITE)
            .build_command("--secrets - render cp1")
            .write_stdin(secrets)
            .assert()
            .code(1);
        assert_contains(
            &String::from_utf8_lossy(&piped_result.get_output().stderr),
            &expected_message,
        );
        assert_contains(
            &Site::from_text(HA_SITE)
                .with_file("firesteel.lock", original.read_file("firesteel.lock"))
                .expect_build_failure(),
            &expected_message,
        );
    }
}

#[test]
fn binds_piped_and_read_only_secrets_through_lock() {
    let secrets = read_fixture("secrets.yaml");
    for option in ["--secrets -", "--secrets secrets.yaml"] {
        let site = create_format_1_site();
        site.set_mode("secrets.yaml", 0o400);
        let run_command = |arguments: &str| {
            site.build_command(&format!("{option} {arguments}"))
                .write_stdin(&*secrets)
                .assert()
        };
        run_command("render cp1").success();
        site.edit_site("name: frozen", "name: copy");
        let result = run_command("render cp1").code(1);
        assert_contains(
            &String::from_utf8_lossy(&result.get_output().stderr),
            "belongs to the cluster `frozen`, not `copy`",
        );
        run_command("secrets rename frozen").success();
        run_command("render cp1").success();
        assert_eq!(site.read_file("secrets.yaml"), secrets);
    }
}

#[test]
fn renames_cluster_and_keeps_keys() {
    let site = create_built_site(LAB_SITE);
    let (old_secrets, expected_key) = (
        site.read_file("secrets.yaml"),
        site.render_file("w1", "/etc/kubernetes/pki/kubelet.key"),
    );
    assert_contains(
        &site.expect_exit_code("secrets rename lab", 1),
        "`cluster.name` is still `lab`",
    );
    site.edit_site("name: lab", "name: edge");
    assert_contains(&site.expect_build_failure(), "run `firesteel secrets rename lab`");
    assert_commands_fail(
        &site,
        &["secrets rename other"],
        "belong to the cluster `lab`, not `other`",
    );

    site.expect_success("secrets rename lab");
    site.expect_success("build");
    assert_eq!(site.render_file("w1", "/etc/kubernetes/pki/kubelet.key"), expected_key);
    assert_eq!(
        site.read_file("secrets.yaml"),
        old_secrets.replace("cluster: \"lab\"", "cluster: \"edge\"")
    );
    assert_contains(&site.read_file("out/kubeconfig"), "kubernetes-admin@edge");
    // An encrypted copy still has the former name.
    site.build_command("--secrets - render w1")
        .write_stdin(old_secrets)
        .assert()
        .success();
    assert_contains(
        &site.edit_site("name: edge", "name: lab").expect_build_failure(),
        "belongs to the cluster `edge`, not `lab`",
    );
}
