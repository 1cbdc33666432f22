//! `audit` on configs from other tools.

use std::io::Write;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use firesteel::diagnostic::Source;
use firesteel::ignition::{File, butane};
use firesteel::tree::yaml;
use serde_json::{Value as Json, json};

use crate::support::audit::audit_configs;
use crate::support::{Site, assert_contains, assert_not_contains};

const CONTAINER_CONFIG: &str = include_str!("foreign/containers.yaml");
const KUBEADM_CONFIG: &str = include_str!("foreign/kubeadm.yaml");

/// Certificates and a kubeconfig at kubeadm's paths, for cp1 at 192.0.2.11.
static KUBEADM_PKI_FILES: LazyLock<Vec<File>> = LazyLock::new(|| {
    let mut files = Site::create_lab("etcd: {listen: node}", "", "")
        .render_config("cp1")
        .storage
        .files;
    files.retain(|file| file.path.starts_with("/etc/kubernetes/pki/") || file.path == "/etc/kubernetes/kubelet.conf");
    files
});

/// Translates Butane sections. A variant of [`KUBEADM_CONFIG`] also receives [`KUBEADM_PKI_FILES`].
fn translate_to_ignition(butane_text: &str) -> Json {
    let layer = yaml::parse_document(Source::from_text("foreign.yaml", butane_text))
        .unwrap()
        .to_literal();
    let mut config = butane::translate_layer(&layer, &|_| unreachable!()).unwrap();
    if butane_text.contains("style of kubeadm") {
        config.storage.files.extend(KUBEADM_PKI_FILES.iter().cloned());
    }
    serde_json::to_value(config).unwrap()
}

#[track_caller]
fn replace_text(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "the text does not contain `{old}`");
    text.replace(old, new)
}

/// Asserts that `findings` has no error and no warning.
#[track_caller]
fn assert_no_violations(findings: &str) {
    assert!(findings.lines().all(|line| line.starts_with("unchecked")), "{findings}");
}

/// Each of `cases` is a substring of `butane_text`, its replacement, and a substring of the expected finding.
#[track_caller]
fn assert_finding_for_each_edit(butane_text: &str, cases: &[(&str, &str, &str)]) {
    for (old, new, expected) in cases {
        let config = translate_to_ignition(&replace_text(butane_text, old, new));
        assert_contains(&audit_configs(&[config], ""), expected);
    }
}

fn encode_data_url(bytes: impl AsRef<[u8]>) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(bytes))
}

fn create_gzipped_resource(bytes: &[u8]) -> Json {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    json!({"compression": "gzip", "source": encode_data_url(encoder.finish().unwrap())})
}

#[test]
fn reports_undetermined_settings_as_unchecked() {
    let findings = audit_configs(&[translate_to_ignition(CONTAINER_CONFIG)], "--strict");
    assert_no_violations(&findings);
    assert_contains(
        &findings,
        "etcd reads /etc/store/tls/serving.key, which must be provided outside the config",
    );
    assert_contains(
        &findings,
        "https://two.example.org:2380 belongs to none of these machines",
    );
    assert_contains(&findings, "`--node-ip` is determined at boot");

    let mut remote_key_config = translate_to_ignition(KUBEADM_CONFIG);
    let files = remote_key_config["storage"]["files"].as_array_mut().unwrap();
    let key_file = files
        .iter_mut()
        .find(|file| file["path"] == "/etc/kubernetes/pki/apiserver.key");
    key_file.unwrap()["contents"] = json!({"source": "https://keys.example.org/apiserver.key"});
    let findings = audit_configs(&[remote_key_config], "");
    assert_no_violations(&findings);
    assert_contains(
        &findings,
        "apiserver.key, whose contents cannot be determined from the config",
    );
}

#[test]
fn accepts_valid_variations() {
    assert_no_violations(&audit_configs(
        &[translate_to_ignition(KUBEADM_CONFIG)],
        "--whole-cluster",
    ));
    for (butane_text, old, new) in [
        (CONTAINER_CONFIG, "--net=host", "-p 2379-2380:2379-2380"),
        (
            CONTAINER_CONFIG,
            "kubelet:v1.36.1",
            "kubelet:v1.99.0 --flag-of-the-future=1",
        ),
        (
            CONTAINER_CONFIG,
            "DNS=10.1.0.1",
            "DNS=10.1.0.1:53#dns.example.org fe80::1%eth0",
        ),
        (KUBEADM_CONFIG, "[10.96.0.10]", "[169.254.20.10]"),
        (CONTAINER_CONFIG, "DNS=10.1.0.1", "DNS=10.1.0.1 # the router"),
        (
            KUBEADM_CONFIG,
            "command: [kube-apiserver]",
            "command: [sh, -c, exec kube-apiserver]",
        ),
        (
            &replace_text(KUBEADM_CONFIG, "[10.96.0.10]", "[DNS_ADDRESS]"),
            "ExecStart=\n",
            "ExecStartPre=sed -i s/DNS_ADDRESS/10.96.0.10/ /var/lib/kubelet/config.yaml\n            ExecStart=\n",
        ),
        (KUBEADM_CONFIG, "kube-apiserver:v1.35.2", "kube-apiserver@sha256:00"),
        (KUBEADM_CONFIG, "--authorization-mode=", "--authorization_mode="),
        (
            &replace_text(KUBEADM_CONFIG, "v1.35.2", "v1.18.20"),
            "scheme: HTTPS, host: 192.0.2.11, port: 6443",
            "host: 127.0.0.1, port: 8080",
        ),
    ] {
        let config = translate_to_ignition(&replace_text(butane_text, old, new));
        assert_no_violations(&audit_configs(&[config], ""));
    }
}

#[test]
fn reports_errors_in_containers() {
    assert_finding_for_each_edit(
        CONTAINER_CONFIG,
        &[
            (
                "DNS=10.1.0.1",
                "DNS=${_param:resolver",
                "error placeholder: unresolved placeholder `${_param:resolver` in `DNS`",
            ),
            ("10.1.0.11/24", "10.1.0.311/24", "error network-file"),
            (
                "PEER_URLS=https://0.0.0.0:2380",
                "PEER_URLS=https://127.0.0.1:2380",
                "error unreachable: etcd advertises https://one.example.org:2380",
            ),
            (
                "PEER_URLS=https://0.0.0.0:2380",
                "PEER_URLS=https://10.1.0.12:2380",
                "error listen-address",
            ),
            (
                "PEER_URLS=https://0.0.0.0:2380",
                "PEER_URLS=https://one.example.org:2380",
                "error flag-value: etcd cannot listen on",
            ),
            (
                "--net=host",
                "-p 2379:2379",
                "error unreachable: etcd advertises https://one.example.org:2380",
            ),
            ("https://0.0.0.0:2379", "http://0.0.0.0:2379", "error etcd-exposed"),
            ("ETCD_TRUSTED_CA_FILE", "#", "error etcd-exposed"),
            ("0.0.0.0:2381", "127.0.0.1:2379", "error port-collision"),
            ("ETCD_NAME=one", "ETCD_NAME=uno", "error etcd-membership"),
            ("ETCD_DATA_DIR=/data", "ETCD_DATA_DIR=/date", "error file-unmounted"),
            (
                "ETCD_DATA_DIR",
                "ETCD_DATADIR",
                "warning flag-unknown: etcd ignores the unknown variable `ETCD_DATADIR`",
            ),
            (
                "${IMAGE}",
                "${IMAGE} etcd --name=one",
                "error flag-conflict: etcd exits when it has both `--name` and `ETCD_NAME`",
            ),
            (
                "${IMAGE}",
                "${IMAGE} etcd --client-cert-auth true",
                "error flag-value: etcd exits on the argument `true`",
            ),
            (
                "${IMAGE}",
                "${IMAGE} etcd --feature-gates=A=true",
                "error flag-unknown: etcd 3.5 exits on the unknown flag `--feature-gates`",
            ),
            (
                "EnvironmentFile=/run/metadata/cloud",
                "",
                "error placeholder: `${CLOUD_PRIVATE_IPV4}` is not set",
            ),
            (
                "node.kubernetes.io/",
                "node-role.kubernetes.io/",
                "error flag-value: the kubelet exits",
            ),
            (
                "--node-labels",
                "--pod-infra-container-image=p --node-labels",
                "error flag-unknown: kubelet 1.36 exits on the unknown flag",
            ),
            ("target=/etc/kubernetes", "target=/etc/k8s", "error file-unmounted"),
            (
                "healthzPort",
                "healthPort",
                "warning flag-unknown: the kubelet ignores the unknown config field `healthPort`",
            ),
            ("kubelet.path", "other.path", "warning never-started"),
            ("[Install]", "[Unit]", "warning unit-install"),
            ("/etc/hostname", "/usr/share/hostname", "error read-only-path"),
        ],
    );
}

#[test]
fn reports_errors_in_static_pods() {
    let mode_flag = "--authorization-mode=Node,RBAC";
    assert_finding_for_each_edit(
        KUBEADM_CONFIG,
        &[
            (
                mode_flag,
                "--storage-backend=etcd2",
                "error flag-value: kube-apiserver exits when `--storage-backend` is `etcd2`",
            ),
            (
                mode_flag,
                "--anonymous-auth=false",
                "error probe-target: kube-apiserver responds to probes of /livez with 401",
            ),
            (mode_flag, "--request-timeout=60", "error flag-value"),
            (mode_flag, "--audit-log-maxgae=1", "error flag-unknown"),
            (mode_flag, "--audit-policy-file=/etc/audit.yaml", "error file-unmounted"),
            (
                "port: 6443",
                "port: 10253",
                "error probe-target: kube-apiserver is probed at 192.0.2.11:10253, where it does not listen",
            ),
            ("port: probe-port", "port: health", "error probe-target"),
            (
                "port: probe-port",
                "scheme: HTTPS, port: 2379",
                "error probe-target: etcd's client API requires a client certificate",
            ),
            (
                "Seconds: 15",
                "Seconds: 15000",
                "error probe-timing: kube-apiserver's livenessProbe has 15000 for initialDelaySeconds, which is over 4 hours",
            ),
            (
                "advertise-client-urls=https://192.0.2.11",
                "advertise-client-urls=https://192.0.2.12",
                "error unreachable: etcd advertises",
            ),
            (
                "servers=https://127.0.0.1:2379",
                "servers=https://127.0.0.1:2380",
                "error unreachable: kube-apiserver connects to",
            ),
            (
                "servers=https://127.0.0.1:2379",
                "servers=https://::1:2379",
                "error flag-value",
            ),
            (
                "cafile=/etc/kubernetes/pki/etcd/",
                "cafile=/etc/kubernetes/pki/",
                "error certificate-trust",
            ),
            ("/pki/server.key", "/pki/sever.key", "error file-missing"),
            ("/pki/server.key", "/pki/server.crt", "error file-format"),
            ("pki/apiserver.key", "pki/sa.key", "error key-mismatch"),
            (
                "10.96.0.0/12",
                "10.32.0.0/12",
                "error certificate-name: pods connect to kube-apiserver at 10.32.0.1",
            ),
            ("[10.96.0.10]", "[10.3.0.10]", "error cluster-agreement"),
            (
                "override=cp1",
                "override=cp9",
                "error certificate-name: node cp9 must authenticate",
            ),
            ("ExecStart=\n", "\n", "error unit-syntax"),
            (
                "staticPodPath: /etc/kubernetes/manifests",
                "staticPodPath: /etc/kubelet.d",
                "error never-started",
            ),
            (
                "command: [kube-apiserver]",
                "command: [kube-apiserver",
                "error file-format",
            ),
        ],
    );
}

#[test]
fn compares_machines_with_each_other() {
    let first_config = translate_to_ignition(CONTAINER_CONFIG);
    let second_text = CONTAINER_CONFIG
        .replace("=one\n", "=two\n")
        .replace("inline: one", "inline: two")
        .replace("URLS=https://one", "URLS=https://two")
        .replace(".11/", ".12/");
    let audit_with_first = |text: &str| audit_configs(&[first_config.clone(), translate_to_ignition(text)], "");
    assert_no_violations(&audit_with_first(&second_text));
    assert_not_contains(&audit_with_first(&second_text), "none of these machines");

    let text_with_third_member = replace_text(
        &second_text,
        ":2380,two",
        ":2380,three=https://three.example.org:2380,two",
    );
    assert_contains(
        &audit_with_first(&text_with_third_member),
        "error etcd-membership: etcd's member lists differ: only m1 lists three=",
    );
    assert_no_violations(&audit_with_first(&replace_text(
        &text_with_third_member,
        "ETCD_DATA_DIR=/data",
        "ETCD_INITIAL_CLUSTER_STATE=existing",
    )));
    assert_contains(
        &audit_with_first(&replace_text(
            &second_text,
            "ETCD_DATA_DIR=/data",
            "ETCD_INITIAL_CLUSTER_TOKEN=b",
        )),
        "cluster token differs",
    );
    assert_contains(
        &audit_configs(
            &[
                translate_to_ignition(KUBEADM_CONFIG),
                translate_to_ignition(KUBEADM_CONFIG),
            ],
            "",
        ),
        "error node-clash: m0 and m1 have the same name, cp1",
    );
}

#[test]
fn accepts_port_that_only_a_proxy_serves() {
    let proxied_text = replace_text(
        KUBEADM_CONFIG,
        "servers=https://127.0.0.1:2379",
        "servers=https://127.0.0.1:4001",
    );
    let proxied_text = replace_text(
        &proxied_text,
        "  files:\n",
        "  files:\n    - {path: /etc/haproxy/haproxy.cfg, contents: {inline: 'bind :4001'}}\n",
    );
    assert_no_violations(&audit_configs(&[translate_to_ignition(&proxied_text)], ""));
}

#[test]
fn merges_embedded_and_gzipped_configs() {
    let network_file = create_gzipped_resource(b"[Network]\nDNS={{ dns }}\n");
    let child = json!({"ignition": {"version": "3.0.0"}, "storage": {"files": [
        {"path": "/etc/systemd/network/00-lan.network", "contents": network_file},
    ]}});
    let merged = [
        json!({"source": encode_data_url(translate_to_ignition(CONTAINER_CONFIG).to_string())}),
        create_gzipped_resource(child.to_string().as_bytes()),
    ];
    let findings = audit_configs(
        &[json!({"ignition": {"version": "3.4.0", "config": {"merge": merged}}, "storage": null})],
        "",
    );
    assert_contains(&findings, "error placeholder");
    assert_contains(&findings, "etcd reads");
    assert_not_contains(&findings, "listed twice");
}

#[test]
fn prints_findings_for_standard_input() {
    let invalid_text = replace_text(
        &replace_text(KUBEADM_CONFIG, "port: 6443", "port: 10253"),
        "/pki/server.key",
        "/pki/sever.key",
    );
    let invalid_text = replace_text(
        &invalid_text,
        "advertise-client-urls=https://192.0.2.11",
        "advertise-client-urls=https://192.0.2.12",
    );
    let output = Site::create_empty()
        .build_command("audit -")
        .write_stdin(translate_to_ignition(&invalid_text).to_string())
        .assert()
        .code(1)
        .get_output()
        .clone();
    insta::assert_snapshot!(String::from_utf8([output.stdout, output.stderr].concat()).unwrap());
}

#[test]
fn names_each_invalid_input_file() {
    let site = Site::create_empty();
    site.write_file("a.bu", "variant: fcos\nversion: 1.5.0\n")
        .write_file("b.ign", r#"{"ignition": {"version": "2.2.0"}}"#)
        .write_file("c.ign", "[]");
    site.write_file("d.ign", format!("[{}]", "0,".repeat(1_000_001)))
        .write_file("e.ign", "[".repeat(1000));
    let messages = site.expect_exit_code("audit a.bu b.ign c.ign d.ign e.ign f.ign", 1);
    for expected in [
        "a.bu: expected Ignition JSON, found Butane",
        "b.ign: unsupported Ignition spec version 2.2.0",
        "c.ign: not an Ignition config",
        "d.ign: the config exceeds the limit",
        "e.ign: invalid JSON",
        "failed to read f.ign",
    ] {
        assert_contains(&messages, expected);
    }
}

#[test]
fn rejects_files_over_decompression_limit() {
    let contents = create_gzipped_resource(&vec![0; 3 << 20]);
    let files: Vec<_> = (0..100)
        .map(|index| json!({"path": format!("/var/{index}"), "contents": contents}))
        .collect();
    let findings = audit_configs(
        &[json!({"ignition": {"version": "3.3.0"}, "storage": {"files": files}})],
        "",
    );
    assert_eq!(
        findings,
        "error ignition: the decompressed files of the config exceed the limit of 128 MiB\n"
    );
}
