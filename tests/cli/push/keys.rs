//! Changed keys are detected from a machine's files, even with a format 1 inventory and no lock.

use super::assert_push_refused;
use super::migration::create_stacked_site;
use crate::support::{LAB_SITE, Site};

/// Returns a running site without the lock and the last build, either of which would detect a changed key first.
fn create_site_without_lock() -> Site {
    let site = create_stacked_site();
    std::fs::remove_file(site.get_path("firesteel.lock")).unwrap();
    std::fs::remove_dir_all(site.get_path("out")).unwrap();
    site
}

/// Returns the lines of the top-level `key` in `secrets`.
fn extract_field(secrets: &str, key: &str) -> String {
    let mut lines = secrets
        .split_inclusive('\n')
        .skip_while(|line| !line.starts_with(&format!("{key}:")));
    let first_line = lines.next().unwrap();
    [first_line]
        .into_iter()
        .chain(lines.take_while(|line| line.starts_with(' ')))
        .collect()
}

#[test]
fn refuses_each_changed_key_without_lock() {
    let site = create_site_without_lock();
    let other_site = Site::from_text(LAB_SITE);
    other_site.expect_success("build");
    let (secrets, other_secrets) = (site.read_file("secrets.yaml"), other_site.read_file("secrets.yaml"));
    for (key, machine, expected) in [
        (
            "encryption_key",
            "cp1",
            "the encryption key would change, and secrets stored with the secretbox key `key1`",
        ),
        ("etcd_ca", "cp1", "cp1: the etcd CA would change"),
        ("front_proxy_ca", "cp1", "cp1: the front-proxy CA would change"),
        (
            "service_account_key",
            "cp1",
            "cp1: the service-account key would change",
        ),
        ("seed", "cp1", "cp1: the seed would change"),
        ("seed", "w1", "w1: the seed would change"),
    ] {
        site.write_file(
            "secrets.yaml",
            secrets.replace(&extract_field(&secrets, key), &extract_field(&other_secrets, key)),
        );
        assert_push_refused(&site, machine, expected);
    }
}

#[test]
fn refuses_dropped_encryption_config_unless_machine_no_longer_encrypts() {
    let site = create_site_without_lock();
    site.edit_site("{etcd-prefix:", "{encryption-provider-config: null, etcd-prefix:");
    assert_push_refused(&site, "cp1", "the encryption config would be dropped");

    // The machine's manifest names another file, so `push` reads that file.
    let manifest_path = "hosts/192.0.2.11/etc/kubernetes/manifests/kube-apiserver.yaml";
    site.write_file(
        manifest_path,
        site.read_file(manifest_path)
            .replace("/encryption.yaml", "/custom.yaml"),
    );
    let write_providers = |providers: &str| {
        let config = format!("resources: [{{resources: [secrets], providers: [{providers}]}}]");
        site.write_file("hosts/192.0.2.11/etc/kubernetes/apiserver/custom.yaml", config);
    };
    let aescbc = "{aescbc: {keys: [{name: custom, secret: c2VjcmV0}]}}";
    write_providers(&format!("{aescbc}, {{identity: {{}}}}"));
    assert_push_refused(&site, "cp1", "secrets stored with the aescbc key `custom`");
    write_providers(&format!("{{identity: {{}}}}, {aescbc}"));
    site.expect_success("push cp1 --dry-run --ssh ./ssh");
}

#[test]
fn repairs_corrupt_key_file() {
    let site = create_stacked_site();
    site.write_file("hosts/192.0.2.11/etc/kubernetes/pki/etcd/ca.crt", "");
    assert!(
        site.expect_success("push cp1 --dry-run --ssh ./ssh")
            .contains("  write    /etc/kubernetes/pki/etcd/ca.crt\n")
    );
}
