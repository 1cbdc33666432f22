//! The rendered result of error-prone settings. Network settings are tested in `network.rs`.

use firesteel::pki::Certificate;
use serde_json::Value;

use crate::input::fixtures::{APISERVER_MANIFEST, parse_yaml};
use crate::support::{HA_SITE, LAB_SITE, Site, assert_contains, assert_not_contains, read_config_text};

const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";

fn parse_first_container(site: &Site, manifest: &str) -> Value {
    parse_yaml(&site.render_file("cp1", manifest))["spec"]["containers"][0].take()
}

fn list_subject_alt_names(site: &Site, machine: &str, certificate: &str) -> Vec<String> {
    let pem = site.render_file(machine, &format!("/etc/kubernetes/pki/{certificate}"));
    Certificate::extract_all(&pem).remove(0).names
}

#[track_caller]
fn assert_has_subject_alt_name(site: &Site, machine: &str, certificate: &str, name: &str) {
    let names = list_subject_alt_names(site, machine, certificate);
    assert!(names.iter().any(|actual| actual == name), "no {name} in {names:?}");
}

#[test]
fn brackets_ipv6_addresses_only_in_urls() {
    let site = Site::from_text(
        "cluster: {name: six, pod_cidr: 'fd00:10:244::/56', service_cidr: 'fd00:10:96::/112'}
machines:
  - {name: cp1, roles: [controller], mac: '52:54:00:00:00:10', address: '2001:db8::10/64'}
  - {name: e1, roles: [etcd], mac: '52:54:00:00:00:11', address: '2001:db8::11/64'}",
    );
    assert_contains(
        &site.render_file("e1", "etcd.service"),
        "--listen-peer-urls=https://[2001:db8::11]:2380",
    );
    assert_contains(
        &site.render_file("cp1", APISERVER_MANIFEST),
        "--etcd-servers=https://[2001:db8::11]:2379",
    );
    assert_contains(
        &site.render_file("cp1", "/etc/kubernetes/kubelet.conf"),
        "https://[2001:db8::10]:6443",
    );
    assert_contains(&site.render_file("cp1", "kubelet.service"), "--node-ip=2001:db8::10 ");
    assert_has_subject_alt_name(&site, "e1", "etcd/peer.crt", "2001:db8::11");
}

#[test]
fn derives_dns_and_api_addresses_from_service_range() {
    let site = Site::create_lab("service_cidr: 172.20.0.0/22", "", "");
    assert_eq!(
        parse_yaml(&site.render_file("w1", KUBELET_CONFIG))["clusterDNS"][0],
        "172.20.0.10"
    );
    assert_contains(
        &site.render_file("cp1", "/etc/kubernetes/addons/20-coredns.yaml"),
        "clusterIP: \"172.20.0.10\"",
    );
    assert_has_subject_alt_name(&site, "cp1", "apiserver.crt", "172.20.0.1");
}

#[test]
fn uses_vip_in_api_certificate_but_not_as_node_address() {
    let site = Site::from_text(HA_SITE);
    assert_has_subject_alt_name(&site, "cp2", "apiserver.crt", "192.0.2.10");
    assert_eq!(
        list_subject_alt_names(&site, "cp2", "kubelet.crt"),
        ["cp2", "192.0.2.12"]
    );
    assert_contains(&site.render_file("cp2", "kubelet.service"), "--node-ip=192.0.2.12 ");
    assert_contains(
        &site.render_file("cp2", APISERVER_MANIFEST),
        "--advertise-address=192.0.2.12\n",
    );
}

#[test]
fn propagates_domain_to_certificate_kubelet_and_coredns() {
    let site = Site::create_lab("domain: corp.internal", "", "");
    assert_has_subject_alt_name(&site, "cp1", "apiserver.crt", "kubernetes.default.svc.corp.internal");
    assert_eq!(
        parse_yaml(&site.render_file("w1", KUBELET_CONFIG))["clusterDomain"],
        "corp.internal"
    );
    assert_contains(
        &site.render_file("cp1", "/etc/kubernetes/addons/20-coredns.yaml"),
        "kubernetes corp.internal ",
    );
}

#[test]
fn derives_no_proxy_and_preserves_percent_sign_in_password() {
    let proxy = "proxy: {https: 'http://me:p%40ss@proxy.example.org:3128'}\nflags: {kubelet: {provider-id: 'p%40ss'}}";
    let site = Site::create_lab(
        "cni: flannel\nendpoint: api.example.org",
        proxy,
        "network: {gateway: 198.51.100.1}",
    );
    let config = site.edit_site("192.0.2.21/24", "198.51.100.21/24").render_config("w1");
    let environment = read_config_text(&config, "/etc/firesteel/proxy.env");
    assert_contains(
        &environment,
        "HTTPS_PROXY=\"http://me:p%40ss@proxy.example.org:3128\"\n",
    );
    let expected_no_proxy = "localhost,127.0.0.1,::1,198.51.100.0/24,192.0.2.0/24,10.244.0.0/16,10.96.0.0/16,api.example.org,.svc,.cluster.local";
    assert_contains(&environment, &format!("NO_PROXY={expected_no_proxy}\n"));
    assert_contains(
        &read_config_text(&config, "kubelet.service"),
        "\"--provider-id=p%%40ss\"",
    );
}

#[test]
fn repeats_flag_for_list_and_removes_flag_for_null() {
    let site = Site::create_lab(
        "",
        "flags: {apiserver: {service-account-issuer: [a, b], audit-log-maxage: null}}",
        "",
    );
    let manifest = site.render_file("cp1", APISERVER_MANIFEST);
    assert_contains(
        &manifest,
        "- --service-account-issuer=a\n        - --service-account-issuer=b\n",
    );
    assert_contains(&manifest, "--storage-backend=etcd3");
    assert_not_contains(&manifest, "audit-log-maxage");
}

#[test]
fn sets_pause_image_in_containerd() {
    let site = Site::create_lab("images: {pause: registry.example.org/pause:3.10.1}", "", "");
    let config = site.render_config("w1");
    assert_contains(
        &read_config_text(&config, "/etc/containerd/config.toml"),
        "sandbox_image = \"registry.example.org/pause:3.10.1\"",
    );
    assert_not_contains(
        &read_config_text(&config, "kubelet.service"),
        "pod-infra-container-image",
    );
}

#[test]
fn selects_etcd_flags_by_release() {
    let etcd_3_5_unit = Site::create_lab("etcd: {version: 3.5.33}", "", "").render_file("cp1", "etcd.service");
    assert_contains(&etcd_3_5_unit, "--experimental-initial-corrupt-check=true");
    assert_not_contains(&etcd_3_5_unit, "--feature-gates");
    let default_unit = Site::from_text(LAB_SITE).render_file("cp1", "etcd.service");
    assert_contains(&default_unit, "--feature-gates=InitialCorruptCheck=true");
    assert_not_contains(&default_unit, "--experimental");
}

#[test]
fn binds_etcd_to_node_address_only_if_required() {
    let assert_listen_urls = |site: Site, machine, urls: &str| {
        assert_contains(
            &site.render_file(machine, "etcd.service"),
            &format!("--listen-client-urls={urls} "),
        );
    };
    assert_listen_urls(Site::from_text(LAB_SITE), "cp1", "https://127.0.0.1:2379");
    assert_listen_urls(
        Site::create_lab("vip: 192.0.2.10", "", ""),
        "cp1",
        "https://127.0.0.1:2379,https://192.0.2.11:2379",
    );
    assert_listen_urls(
        Site::from_text(HA_SITE),
        "e2",
        "https://127.0.0.1:2379,https://192.0.2.32:2379",
    );
    let expected_servers_flag =
        "--etcd-servers=https://192.0.2.31:2379,https://192.0.2.32:2379,https://192.0.2.33:2379\n";
    assert_contains(
        &Site::from_text(HA_SITE).render_file("cp1", APISERVER_MANIFEST),
        expected_servers_flag,
    );
}

#[test]
fn configures_external_etcd_with_given_certificates() {
    let certificate_source = Site::from_text(LAB_SITE).render_config("cp1");
    let site = Site::create_lab(
        "etcd: {external: {endpoints: 'https://etcd.example.org:2379', ca: ca, cert: cert, key: key}}",
        "",
        "",
    );
    for (name, path) in [
        ("ca", "etcd/ca.crt"),
        ("cert", "apiserver-etcd-client.crt"),
        ("key", "apiserver-etcd-client.key"),
    ] {
        site.write_file(
            name,
            read_config_text(&certificate_source, &format!("/etc/kubernetes/pki/{path}")),
        );
    }
    let config = site
        .edit_site("[controller, etcd]", "[controller]")
        .render_config("cp1");
    assert_contains(
        &read_config_text(&config, APISERVER_MANIFEST),
        "--etcd-servers=https://etcd.example.org:2379\n",
    );
    assert_eq!(
        read_config_text(&config, "/etc/kubernetes/pki/etcd/ca.crt"),
        site.read_file("ca")
    );
    assert!(config.find_unit("etcd.service").is_none());
}

#[test]
fn excludes_role_labels_from_kubelet_labels() {
    let unit = Site::create_lab("", "", "labels:\n  node-role.kubernetes.io/storage:\n  rack: 7")
        .render_file("w1", "kubelet.service");
    assert_not_contains(&unit, "node-role.kubernetes.io");
    assert_contains(
        &unit,
        "rack=7,role.node.kubernetes.io/storage=,role.node.kubernetes.io/worker=",
    );
}

#[test]
fn propagates_overridden_port_to_clients_and_probes() {
    let flags = "flags: {apiserver: {secure-port: 8443}, scheduler: {secure-port: 11259, bind-address: 0.0.0.0}}";
    let site = Site::create_lab("", &format!("{flags}\nprobes: {{scheduler: {{period: 20}}}}"), "");
    assert_contains(
        &site.render_file("w1", "/etc/kubernetes/kubelet.conf"),
        "https://192.0.2.11:8443",
    );
    assert_eq!(
        parse_first_container(&site, APISERVER_MANIFEST)["readinessProbe"]["httpGet"]["port"],
        8443
    );
    let probe = &parse_first_container(&site, "/etc/kubernetes/manifests/kube-scheduler.yaml")["livenessProbe"];
    assert_eq!(probe["httpGet"]["host"], "192.0.2.11");
    assert_eq!(probe["httpGet"]["port"], 11259);
    assert_eq!(probe["periodSeconds"], 20);
}

#[test]
fn merges_free_form_config_and_preserves_types() {
    let site = Site::create_lab(
        "",
        "",
        "kubelet_config: {maxPods: 200, providerID: '200', authentication: {webhook: {cacheTTL: 5s}}}",
    );
    let config = parse_yaml(&site.render_file("w1", KUBELET_CONFIG));
    assert_eq!(config["maxPods"], 200);
    assert_eq!(config["providerID"], "200");
    assert_eq!(
        config["authentication"]["webhook"],
        serde_json::json!({"enabled": true, "cacheTTL": "5s"})
    );
}

#[test]
fn escapes_special_characters_in_pod_unit_and_environment_file() {
    let value = r#""a\nExecStart=/bin/x # \"q\" 'r' $(HOME) 5%""#;
    let layer = format!(
        "flags: {{kubelet: {{provider-id: {value}}}}}\nenv: {{kubelet: {{V: {value}}}, apiserver: {{V: {value}}}}}\nmounts: {{apiserver: /srv/a b}}"
    );
    let site = Site::create_lab("", &layer, "");
    let container = parse_first_container(&site, APISERVER_MANIFEST);
    assert_eq!(
        container["env"][0]["value"],
        "a\nExecStart=/bin/x # \"q\" 'r' $$(HOME) 5%"
    );
    assert_eq!(
        container["volumeMounts"].as_array().unwrap().last().unwrap()["mountPath"],
        "/srv/a b"
    );
    assert_contains(
        &site.render_file("w1", "kubelet.service"),
        r#" "--provider-id=a\x0aExecStart=/bin/x # \"q\" 'r' $$(HOME) 5%%""#,
    );
    assert_eq!(
        site.render_file("w1", "/etc/firesteel/kubelet.env"),
        "V=\"a\nExecStart=/bin/x # \\\"q\\\" 'r' \\$(HOME) 5%\"\n"
    );
}

#[test]
fn normalizes_file_mode_and_sets_overwrite() {
    for mode in ["0644", "'0644'", "0o644", "420"] {
        let site = Site::create_lab(
            "",
            "",
            &format!("storage: {{files: [{{path: /etc/motd, mode: {mode}, contents: {{inline: hi}}}}]}}"),
        );
        let file = site.render_config("w1").find_file("/etc/motd").unwrap().clone();
        assert_eq!((file.mode, file.overwrite), (Some(420), Some(true)), "{mode}");
    }
}

#[test]
fn deduplicates_list_items_across_layers() {
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA me";
    let layer = format!("ssh_keys: [{key}]\nntp: [time.example.org]\ntaints: ['a=b:NoSchedule']");
    let config = Site::create_lab("", &layer, &layer).render_config("w1");
    assert_eq!(config.passwd.users[0]["sshAuthorizedKeys"], serde_json::json!([key]));
    assert_contains(
        &read_config_text(&config, "/etc/systemd/timesyncd.conf.d/50-firesteel.conf"),
        "NTP=time.example.org\n",
    );
    let kubelet_config = parse_yaml(&read_config_text(&config, KUBELET_CONFIG));
    assert_eq!(kubelet_config["registerWithTaints"].as_array().unwrap().len(), 1);
}

#[test]
fn renders_identical_configs_for_equivalent_site_syntax() {
    let motd = "{path: /etc/motd, contents: {inline: '{{cluster.name}} {{machine.mac}} {{machine.os}}'}}";
    let lab = LAB_SITE.replace("defaults:\n", &format!("defaults:\n  storage: {{files: [{motd}]}}\n"));
    let site = Site::from_text(&lab);
    let render_machines = || ["cp1", "w1", "w2"].map(|machine| site.expect_success(&format!("render {machine}")));
    let expected = render_machines();
    let anchored = lab
        .replace(
            "  - name: w1\n    roles: [worker]",
            "  - name: w1\n    <<: &worker {roles: [worker], mac: overridden}",
        )
        .replace("  - name: w2\n    roles: [worker]", "  - name: w2\n    <<: *worker");
    let variants = [
        format!("\u{feff}{}", lab.replace('\n', "  \r\n")),
        format!("---\n{anchored}"),
        lab.replace("[worker]", "Worker")
            .replace("[192.0.2.1]", "192.0.2.1")
            .replace("1.36", "v1.36")
            .replace("fcos", "FCOS"),
        lab.replace("name: w1", "name: W1").replace("name: lab", "name: Lab"),
        lab.replace("52:54:00:00:00:11", "525400000011")
            .replace("52:54:00:00:00:21", "52-54-00-00-00-21")
            .replace("52:54:00:00:00:22", "5254.0000.0022"),
    ];
    for variant in variants {
        site.write_file("site.yaml", &variant);
        assert!(render_machines() == expected, "{variant}");
    }
}

#[test]
fn reports_conflicting_login_at_its_registry_after_an_invalid_registry() {
    let registries = "registries:
  a.example: {username: incomplete}
  b.example: {mirror: 'https://mirror.example', username: first, password: x}
  c.example: {mirror: 'https://mirror.example', username: second, password: x}";
    let site = Site::create_lab(registries, "", "");
    let errors = site.expect_build_failure();
    let (_, conflict) = errors.split_once("two different logins for mirror.example").unwrap();
    let site_text = site.read_file("site.yaml");
    let line_index = site_text.lines().position(|line| line.contains("b.example")).unwrap();
    assert_contains(conflict, &format!("site.yaml:{}", line_index + 1));
}
