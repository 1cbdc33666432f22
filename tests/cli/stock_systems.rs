//! What the stock operating systems require of a config.

use firesteel::diagnostic::Source;
use firesteel::tree::yaml;
use serde_json::{Value, json};

use crate::support::{Site, assert_contains, assert_not_contains, read_config_text};

const KUBELET_CONFIG_PATH: &str = "/var/lib/kubelet/config.yaml";

fn read_kubelet_config(site: &Site, machine: &str) -> Value {
    let source = Source::from_text("config.yaml", site.render_file(machine, KUBELET_CONFIG_PATH));
    yaml::parse_document(source).unwrap().to_json()
}

/// Returns the kubelet config of a worker that has the additional YAML lines `settings`.
fn build_worker_config(settings: &str) -> Value {
    read_kubelet_config(&Site::create_lab("", "", settings), "w1")
}

#[test]
fn tolerates_swap_on_both_systems() {
    for os in ["flatcar", "fcos"] {
        assert_eq!(build_worker_config(&format!("os: {os}"))["failSwapOn"], false, "{os}");
    }
}

#[test]
fn reserves_resources_for_system_and_etcd() {
    let site = Site::create_lab("", "", "");
    for (machine, cpu, memory) in [("w1", "100m", "384Mi"), ("cp1", "200m", "640Mi")] {
        let expected = json!({"cpu": cpu, "memory": memory, "ephemeral-storage": "256Mi", "pid": "1000"});
        assert_eq!(
            read_kubelet_config(&site, machine)["systemReserved"],
            expected,
            "{machine}"
        );
    }
}

#[test]
fn omits_default_reservation_if_site_sets_one() {
    for (settings, expected) in [
        (
            "kubelet_config: {systemReserved: {memory: 2Gi}}",
            json!({"memory": "2Gi"}),
        ),
        ("kubelet_config: {systemReserved: null}", Value::Null),
        (
            "kubelet_config: {kubeReserved: {cpu: '1'}, cpuManagerPolicy: static}",
            Value::Null,
        ),
        (
            "kubelet_config: {reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]}",
            Value::Null,
        ),
        ("flags: {kubelet: {kube-reserved: {memory: 1Gi}}}", Value::Null),
    ] {
        assert_eq!(build_worker_config(settings)["systemReserved"], expected, "{settings}");
    }
}

#[test]
fn combines_shutdown_periods_validly_with_site_settings() {
    for (settings, expected) in [
        ("", json!(["45s", "15s"])),
        (
            "kubelet_config: {shutdownGracePeriodCriticalPods: 20s}",
            json!(["45s", "20s"]),
        ),
        ("kubelet_config: {shutdownGracePeriod: 5s}", json!(["5s", null])),
        ("kubelet_config: {shutdownGracePeriod: null}", json!([null, null])),
        (
            "kubelet_config: {shutdownGracePeriodByPodPriority: [{priority: 0, shutdownGracePeriodSeconds: 60}]}",
            json!([null, null]),
        ),
        (
            "kubelet_config: {featureGates: {GracefulNodeShutdown: false}}",
            json!([null, null]),
        ),
        (
            "kubelet_config: {featureGates: {AllBeta: false, GracefulNodeShutdown: true}}",
            json!(["45s", "15s"]),
        ),
        (
            "flags: {kubelet: {feature-gates: {AllBeta: false}}}",
            json!([null, null]),
        ),
    ] {
        let config = build_worker_config(settings);
        let periods = json!([config["shutdownGracePeriod"], config["shutdownGracePeriodCriticalPods"]]);
        assert_eq!(periods, expected, "{settings}");
    }
    let logind = Site::create_lab("", "", "").render_file("w1", "/etc/systemd/logind.conf.d/50-firesteel.conf");
    assert_eq!(logind, "[Login]\nInhibitDelayMaxSec=45\n");
}

#[test]
fn gives_updaters_the_proxy_through_a_private_file() {
    let fcos_units = ["zincati.service", "rpm-ostreed.service", "rpm-ostree-countme.service"];
    for (os, units) in [("flatcar", &["update-engine.service"][..]), ("fcos", &fcos_units)] {
        let site = Site::from_text(&format!(
            "cluster: {{name: lab}}
defaults: {{os: {os}, proxy: {{https: 'http://site:password@192.0.2.1:3128'}}}}
machines:
  - {{name: cp1, roles: [controller], mac: 52:54:00:00:00:11, address: 192.0.2.11/24}}
  - {{name: e1, roles: [etcd], mac: 52:54:00:00:00:31, address: 192.0.2.31/24}}"
        ));
        for machine in ["cp1", "e1"] {
            let config = site.render_config(machine);
            assert_eq!(config.find_file("/etc/firesteel/proxy.env").unwrap().mode, Some(0o600));
            assert_contains(&read_config_text(&config, "/etc/firesteel/proxy.env"), "site:password@");
            for name in units {
                let unit = config
                    .find_unit(name)
                    .unwrap_or_else(|| panic!("{machine} has no drop-in for {name}"));
                let dropin = unit.dropins[0].contents.as_deref().unwrap();
                assert_contains(dropin, "EnvironmentFile=-/etc/firesteel/proxy.env");
                assert_not_contains(dropin, "password");
            }
        }
    }
}

#[test]
fn passes_cis_controls_for_token_expiration_and_kubelet_unit_mode() {
    let config = Site::create_lab("", "", "").render_config("cp1");
    let manifest = read_config_text(&config, "/etc/kubernetes/manifests/kube-apiserver.yaml");
    assert_contains(&manifest, "--service-account-extend-token-expiration=false");
    assert_eq!(
        config.collect_entries()["/etc/systemd/system/kubelet.service"].mode,
        Some(0o600)
    );
}
