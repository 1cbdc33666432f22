//! Kubernetes and etcd version selection.

use serde_json::Value;

use crate::support::{Site, assert_contains, assert_not_contains, list_examples};

/// A lock whose etcd and CoreDNS differ from those that a new site gets.
const LOCK: &str = "
format: 1
versions: {kubernetes: 1.35.8, etcd: 3.5.33, cni: 1.9.1, pause: 3.10.1, coredns: v1.13.0}
";

/// Returns a one-machine site with `cluster_settings` added to its `cluster` section.
pub fn create_site(cluster_settings: &str) -> Site {
    Site::from_text(&format!(
        "cluster: {{name: lab, {cluster_settings}}}
defaults: {{ssh_keys: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me}}
machines: [{{name: cp1, roles: [controller, etcd], mac: '52:54:00:00:00:11', address: 192.0.2.11/24}}]"
    ))
}

#[track_caller]
pub fn assert_sources_contain(site: &Site, expected_parts: &[&str]) {
    let sources = site.expect_success("sources");
    for expected in expected_parts {
        assert_contains(&sources, expected);
    }
}

/// Returns the rules that `check` warns about, except `end-of-life`, which depends on the date.
fn list_warning_rules(site: &Site) -> Vec<String> {
    let report: Value = serde_json::from_str(&site.expect_success("check --format json")).unwrap();
    let findings = report["findings"].as_array().unwrap();
    let rules = findings.iter().map(|finding| finding["rule"].as_str().unwrap());
    rules.filter(|rule| *rule != "end-of-life").map(String::from).collect()
}

#[test]
fn uses_1_36_for_new_sites_and_examples() {
    let site = create_site("");
    assert_sources_contain(
        &site,
        &[
            "/v1.36.8/bin/",
            "/etcd-v3.6.18-",
            "/pause:3.10.2\n",
            "/coredns:v1.14.2\n",
        ],
    );
    assert_eq!(list_warning_rules(&site), [""; 0]);
    for example in list_examples() {
        assert_sources_contain(&Site::copy_example(&example), &["/v1.36.8/bin/"]);
    }
}

#[test]
fn prefers_locked_release_to_default() {
    let site = create_site("").with_file("firesteel.lock", LOCK);
    site.expect_success("build");
    assert_sources_contain(&site, &["/v1.35.8/bin/", "/etcd-v3.5.33-", "/coredns:v1.13.0\n"]);
}

#[test]
fn builds_1_37_with_its_paired_versions() {
    let site = create_site("kubernetes: 1.37");
    assert_sources_contain(
        &site,
        &[
            "/v1.37.4/bin/",
            "/etcd-v3.7.5-",
            "/pause:3.10.2\n",
            "/coredns:v1.14.6\n",
        ],
    );
    assert_eq!(list_warning_rules(&site), [""; 0]);
}

#[test]
fn rejects_flags_that_1_37_removed() {
    let site = create_site("kubernetes: 1.36");
    site.edit_site(
        "defaults: {",
        "defaults: {flags: {kubelet: {containerd: /run/c.sock, housekeeping-interval: 20s}}, ",
    );
    site.expect_success("check");
    let messages = site.edit_site("1.36", "1.37").expect_build_failure();
    assert_contains(&messages, "kubelet 1.37 exits on the unknown flag `--containerd`");
    assert_not_contains(&messages, "flag `--housekeeping-interval`");
}

#[test]
fn requires_pin_for_release_without_digests() {
    for release in ["1.38", "1.45"] {
        assert_contains(
            &create_site(&format!("kubernetes: {release}")).expect_build_failure(),
            "run `firesteel pin` to",
        );
    }
}

#[test]
fn warns_if_containerd_matrix_lacks_release() {
    let download = format!("{{sha256: '{}'}}", "a".repeat(64));
    let site = create_site(&format!(
        "kubernetes: 1.38, downloads: {{kubelet: {download}, kubectl: {download}}}"
    ));
    assert_eq!(list_warning_rules(&site), ["containerd-old"]);
    assert_sources_contain(&site, &["/v1.38.0/bin/", "/etcd-v3.7.5-", "/coredns:v1.14.7\n"]);
}

#[test]
fn warns_past_end_of_life_unless_waived() {
    let site = create_site("kubernetes: 1.34");
    let expected = "warning[end-of-life]: Kubernetes 1.34 reached its end of life on 2026-10-27";
    assert_contains(&site.expect_exit_code("check --strict", 1), expected);
    assert_contains(&site.expect_exit_code("build", 0), expected);
    site.edit_site("defaults: {", "defaults: {waive: [end-of-life], ")
        .expect_success("check --strict");
}

#[test]
fn keeps_locked_etcd_on_kubernetes_change() {
    let site = create_site("kubernetes: 1.34.3, etcd: {version: 3.5.33}");
    site.expect_success("build");
    site.edit_site(", etcd: {version: 3.5.33}", "");
    for (from, to) in [("1.34.3", "1.34.11"), ("1.34.11", "1.35.8")] {
        site.edit_site(from, to).expect_success("build");
        assert_sources_contain(&site, &[&format!("/v{to}/bin/"), "/etcd-v3.5.33-"]);
    }
    site.edit_site("1.35.8", "1.35.8, etcd: {version: 3.6.14}")
        .expect_success("build");
    assert_sources_contain(&site, &["/v1.35.8/bin/", "/etcd-v3.6.14-"]);
}

#[test]
fn keeps_locked_cni_and_updates_coredns_only_with_minor_version() {
    let cni_url =
        "https://github.com/containernetworking/plugins/releases/download/v1.8.0/cni-plugins-linux-amd64-v1.8.0.tgz";
    let lock = LOCK.replace("1.35.8", "1.34.3").replace("1.9.1", "1.8.0");
    let site = create_site("kubernetes: 1.34.11");
    site.write_file(
        "firesteel.lock",
        format!("{lock}digests: {{'{cni_url}': '{}'}}", "a".repeat(64)),
    );
    assert_sources_contain(&site, &["/v1.34.11/bin/", cni_url, "/coredns:v1.13.0\n"]);
    site.edit_site("1.34.11", "1.36.4");
    assert_sources_contain(
        &site,
        &["/v1.36.4/bin/", cni_url, "/coredns:v1.14.2\n", "/pause:3.10.2\n"],
    );
}

#[test]
fn reports_invalid_lock_timestamp_without_address_help() {
    let lock = format!("{LOCK}ca: {{fingerprint: a, expires: tomorrow}}\n");
    let messages = create_site("").with_file("firesteel.lock", lock).expect_build_failure();
    assert_contains(&messages, "found `tomorrow`");
    assert_not_contains(&messages, "address");
}
