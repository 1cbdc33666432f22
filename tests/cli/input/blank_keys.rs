//! Keys without a value, and explicit nulls.

use super::fixtures::assert_build_error_at;
use crate::support::{LAB_SITE, Site, assert_contains, assert_not_contains};

#[test]
fn ignores_blank_collection_key() {
    let defaults = "ntp: [time.example.org]\nlabels: {rack: r1}\nparams: {disks: {root: sda}}
storage: {files: [{path: /etc/disk, contents: {inline: '{{params.disks.root}}'}}]}";
    let site = Site::create_lab("", defaults, "");
    let original_text = site.read_file("site.yaml");
    let render_machines = || ["cp1", "w1"].map(|machine| site.expect_success(&format!("render {machine}")));
    let expected = render_machines();
    for layer in [
        "systemd:\n  # units: []\nnetwork:\n  # mtu: 9000\nstorage:\nflags:\nkubelet_config:\nauthentication_config:\nntp:\nlabels:\nparams:",
        "systemd:\n  units:\nnetwork:\n  dns:\n    - # 192.0.2.53\nstorage:\n  files:\nparams:\n  disks:",
        "flags:\n  kubelet:\n  etcd:\n  apiserver:\n    enable-admission-plugins:\nenv: {kubelet: }",
        "kubelet_config:\n  authentication:\n    x509:\n  clusterDNS:\nauthentication_config: {anonymous: }",
        "systemd: {units: [{name: containerd.service, dropins: }]}\nstorage: {files: [{path: /etc/hostname, contents: }]}",
    ] {
        let indented_layer = layer.replace('\n', "\n    ");
        let in_machines = original_text.replace("    mac:", &format!("    {indented_layer}\n    mac:"));
        let in_included_profile = format!(
            "include: profiles.yaml\n{}",
            original_text.replace("    mac:", "    extends: [blank]\n    mac:")
        );
        site.write_file("profiles.yaml", format!("profiles:\n  blank:\n    {indented_layer}\n"));
        for text in [in_machines, in_included_profile] {
            site.write_file("site.yaml", &text);
            assert!(render_machines() == expected, "{layer}\nchanges a config in:\n{text}");
        }
    }
}

#[test]
fn keeps_included_and_merged_values_under_blank_key() {
    let site = Site::create_lab("images:\n  # pause: other", "", "<<: {labels: {rack: r1}}\nlabels:");
    site.write_file(
        "site.yaml",
        format!("include: shared.yaml\n{}", site.read_file("site.yaml")),
    );
    site.write_file(
        "shared.yaml",
        "cluster: {images: {pause: 'registry.example.org/pause:1'}}",
    );
    assert_contains(
        &site.render_file("w1", "/etc/containerd/config.toml"),
        "registry.example.org/pause:1",
    );
    assert_contains(&site.render_file("w1", "kubelet.service"), "rack=r1");
}

#[test]
fn rejects_blank_scalar_key() {
    for (cluster, machine, key) in [
        ("vip:", "", "vip"),
        ("pod_cidr:", "", "pod_cidr"),
        ("etcd: {version: }", "", "version"),
        ("downloads: {kubelet: {url: }}", "", "url"),
        ("", "arch:", "arch"),
        ("", "network:\n  mtu:", "mtu"),
        ("", "network: {routes: [{to: 203.0.113.0/24, via: }]}", "via"),
        ("", "flags:\n  kubelet:\n    kubeconfig:", "kubeconfig"),
        ("", "env: {kubelet: {GOGC: }}", "GOGC"),
        ("", "labels: {rack: }", "rack"),
        ("", "params: {rack: }", "rack"),
        ("", "kubelet_config:\n  readOnlyPort:", "readOnlyPort"),
        (
            "",
            "kubelet_config: {authentication: {anonymous: {enabled: }}}",
            "enabled",
        ),
        ("", "systemd: {units: [{name: kubelet.service, enabled: }]}", "enabled"),
        ("", "~ntp:", "ntp"),
    ] {
        let site = Site::create_lab(cluster, "", machine);
        assert_build_error_at(&site, &format!("`{key}` has no value"), "site.yaml", &format!("{key}:"));
    }
    let site = Site::from_text(LAB_SITE);
    site.edit_site("gateway: 192.0.2.1", "gateway:");
    assert_build_error_at(&site, "`gateway` has no value", "site.yaml", "gateway:");

    let site = Site::from_text(&format!(
        "{LAB_SITE}profiles:\n  all: {{match: {{role: }}, ntp: time.example.org}}\n"
    ));
    assert_build_error_at(&site, "`role` has no value", "site.yaml", "match:");

    let snippet = "variant: flatcar\nversion: 1.0.0\nsystemd:\nstorage:\n  files:\n    - path: /etc/key\n      mode:\n";
    let site = Site::create_lab("", "", "snippets: key.bu").with_file("key.bu", snippet);
    assert_build_error_at(&site, "`mode` has no value", "key.bu", "mode:");
}

#[test]
fn removes_inherited_value_on_explicit_null() {
    for null in ["null", "~"] {
        let site = Site::create_lab(
            "",
            "labels: {rack: r1}",
            &format!("labels: {{rack: {null}}}\nkubelet_config: {{readOnlyPort: {null}}}"),
        );
        assert_not_contains(&site.render_file("w1", "kubelet.service"), "rack");
        assert_not_contains(&site.render_file("w1", "/var/lib/kubelet/config.yaml"), "readOnlyPort");
    }
}
