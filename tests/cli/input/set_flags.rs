//! Command-line flags whose value is a set.

use super::fixtures::{APISERVER_MANIFEST, assert_build_error_at};
use crate::support::{Site, assert_contains};

/// Returns the lab example with `defaults` added to its defaults and `lines` added to `cp1`.
fn create_controller_site(defaults: &str, lines: &str) -> Site {
    let site = Site::create_lab("", defaults, "");
    site.edit_site("  - name: cp1\n", &format!("  - name: cp1\n    {lines}\n"));
    site
}

/// Returns the value of each `--flag=` argument in a unit or a manifest.
fn get_flag_values(text: &str, flag: &str) -> Vec<String> {
    let prefix = format!("--{flag}=");
    let words = text.split_whitespace().map(|word| word.trim_matches('"'));
    words
        .filter_map(|word| word.strip_prefix(&prefix))
        .map(String::from)
        .collect()
}

#[test]
fn appends_to_builtin_members_of_set_flag() {
    let flags = "flags:
  apiserver:
    enable-admission-plugins: AlwaysPullImages
    authorization-mode: AlwaysDeny
    requestheader-allowed-names: aggregator
    requestheader-username-headers: X-User
    requestheader-group-headers: X-Group
    requestheader-extra-headers-prefix: X-Extra-
    service-account-key-file: /etc/kubernetes/pki/ca.crt
  etcd: {feature-gates: {StopGRPCServiceOnDefrag: true}}
  kubelet: {node-labels: rack=r1, register-with-taints: 'disk=ssd:NoSchedule'}";
    let site = Site::create_lab("", flags, "");
    let text = [APISERVER_MANIFEST, "etcd.service", "kubelet.service"]
        .map(|path| site.render_file("cp1", path))
        .concat();
    for (flag, expected) in [
        ("enable-admission-plugins", "NodeRestriction,AlwaysPullImages"),
        ("authorization-mode", "Node,RBAC,AlwaysDeny"),
        ("requestheader-allowed-names", "front-proxy-client,aggregator"),
        ("requestheader-username-headers", "X-Remote-User,X-User"),
        ("requestheader-group-headers", "X-Remote-Group,X-Group"),
        ("requestheader-extra-headers-prefix", "X-Remote-Extra-,X-Extra-"),
        (
            "service-account-key-file",
            "/etc/kubernetes/pki/sa.pub /etc/kubernetes/pki/ca.crt",
        ),
        ("feature-gates", "InitialCorruptCheck=true,StopGRPCServiceOnDefrag=true"),
        (
            "register-with-taints",
            "node-role.kubernetes.io/control-plane:NoSchedule,disk=ssd:NoSchedule",
        ),
        (
            "node-labels",
            "node.kubernetes.io/roles-pending=,role.node.kubernetes.io/etcd=,rack=r1",
        ),
    ] {
        assert_eq!(get_flag_values(&text, flag).join(" "), expected, "{flag}");
    }
}

#[test]
fn adds_and_removes_set_flag_members_across_layers() {
    const PLUGINS: &str = "enable-admission-plugins";
    let defaults = "params: {plugin: DenyServiceExternalIPs}
flags: {apiserver: {enable-admission-plugins: AlwaysPullImages, feature-gates: 'A=true,B=true', tls-cipher-suites: X}}";
    for (flags, flag, expected) in [
        (
            "enable-admission-plugins: ['{{params.plugin}}']",
            PLUGINS,
            "NodeRestriction,AlwaysPullImages,DenyServiceExternalIPs",
        ),
        (
            "enable-admission-plugins: 'AlwaysPullImages, NodeRestriction'",
            PLUGINS,
            "AlwaysPullImages,NodeRestriction",
        ),
        (
            "enable-admission-plugins: {AlwaysPullImages: null}",
            PLUGINS,
            "NodeRestriction",
        ),
        (
            "disable-admission-plugins: NodeRestriction",
            PLUGINS,
            "AlwaysPullImages",
        ),
        (
            "~enable-admission-plugins: DenyServiceExternalIPs",
            PLUGINS,
            "DenyServiceExternalIPs",
        ),
        ("enable-admission-plugins: null", PLUGINS, ""),
        (
            "feature-gates: {A: false, C: true}",
            "feature-gates",
            "B=true,A=false,C=true",
        ),
        ("feature-gates: {A: null}", "feature-gates", "B=true"),
        (
            "authorization-mode: 'Node,AlwaysDeny,RBAC'",
            "authorization-mode",
            "Node,AlwaysDeny,RBAC",
        ),
        ("tls-cipher-suites: Y", "tls-cipher-suites", "Y"),
    ] {
        let site = create_controller_site(defaults, &format!("flags: {{apiserver: {{{flags}}}}}"));
        assert_eq!(
            get_flag_values(&site.render_file("cp1", APISERVER_MANIFEST), flag).join(" "),
            expected,
            "{flags}"
        );
    }
    let site = create_controller_site(
        "",
        "flags: {apiserver: {enable-admission-plugins: {NodeRestriction: false}}}",
    );
    assert_build_error_at(
        &site,
        "takes names, not `key: value` pairs",
        "site.yaml",
        "NodeRestriction",
    );
}

#[test]
fn explains_final_members_of_set_flag() {
    let site = Site::create_lab(
        "",
        "flags: {etcd: {feature-gates: {StopGRPCServiceOnDefrag: true}}}",
        "",
    );
    let explanation = site.expect_success("explain cp1 flags.etcd.feature-gates");
    assert_contains(
        &explanation,
        "flags.etcd.feature-gates = InitialCorruptCheck=true,StopGRPCServiceOnDefrag=true\n",
    );
    assert_contains(&explanation, "{StopGRPCServiceOnDefrag: true}  defaults, site.yaml:");
}

#[test]
fn renders_all_labels_of_large_label_set() {
    for label_count in [50, 1000] {
        let labels: Vec<_> = (0..label_count)
            .map(|index| format!("example.org/label-{index:04}=value-of-label-{index}"))
            .collect();
        let site = Site::create_lab("", "", &format!("labels: {{{}}}", labels.join(", ").replace('=', ": ")));
        let values = get_flag_values(&site.render_file("w1", "kubelet.service"), "node-labels").join(",");
        let actual_labels: Vec<_> = values
            .split(',')
            .filter(|label| label.starts_with("example.org/"))
            .collect();
        assert_eq!(actual_labels, labels);
    }
}
