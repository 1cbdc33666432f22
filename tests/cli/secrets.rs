//! `kubeconfig`, `certs` and piped secrets. `tests/tools/secrets.rs` verifies the certificates with OpenSSL.

use serde_json::Value;

use crate::support::{LAB_SITE, Site, assert_contains, assert_not_contains};

#[test]
fn rejects_invalid_or_excessive_ttl() {
    let site = Site::from_text(LAB_SITE);
    for ttl in ["366d", "4294967295d", "0h", "12", "é", "-1d"] {
        assert_contains(&site.expect_exit_code(&format!("kubeconfig --ttl={ttl}"), 2), "--ttl");
    }
    assert!(!site.get_path("secrets.yaml").exists());
}

#[test]
fn lists_each_ca_once_and_machine_certificates() {
    let site = Site::from_text(LAB_SITE);
    let table = site.expect_success("certs");
    assert_contains(&table, "CN=system:kube-scheduler");
    assert_contains(&table, "kubernetes.default.svc.cluster.local");
    assert_eq!(table.matches("CN=etcd-ca").count(), 1);
    assert_not_contains(&table, "PRIVATE");

    let listed: Vec<Value> = serde_json::from_str(&site.expect_success("certs w1 --format json")).unwrap();
    let subjects: Vec<_> = listed.iter().map(|row| row["subject"].as_str().unwrap()).collect();
    assert_eq!(subjects[..3], ["CN=kubernetes", "CN=etcd-ca", "CN=front-proxy-ca"]);
    assert!(subjects.contains(&"O=system:nodes, CN=system:node:w1"), "{subjects:?}");
    assert!(
        listed[3..]
            .iter()
            .all(|row| row["machine"] == "w1" && row["not_after"] == listed[0]["not_after"])
    );
    assert_contains(&site.expect_exit_code("certs w9", 1), "w9");
}

#[test]
fn reads_piped_secrets_and_creates_no_file() {
    let site = Site::from_text(LAB_SITE);
    site.build_command("--secrets - render w1")
        .write_stdin("")
        .assert()
        .code(1);
    let config = site.expect_success("render w1");
    let secrets = site.read_file("secrets.yaml");
    std::fs::remove_file(site.get_path("secrets.yaml")).unwrap();
    site.build_command("--secrets - render w1")
        .write_stdin(secrets)
        .assert()
        .success()
        .stdout(config);
    assert!(!site.get_path("secrets.yaml").exists() && !site.get_path("-").exists());
}
