//! The controller manager and the scheduler.

use super::control_plane::{
    SERVICE_RANGE_FLAG, add_insecure_listener, add_secure_listener, record_ranges, record_token_signing_key,
};
use crate::verify::facts::analyzer::ComponentAnalyzer;
use crate::verify::facts::endpoints::{Service, TlsCredentials};
use crate::verify::facts::kubeconfig::analyze_kubeconfig_flag;
use crate::verify::facts::machine::{SettingRole, SharedSettingKind};
use crate::verify::facts::setting_value::SettingValue;
use crate::verify::finding::Severity;
use crate::verify::rule_codes::{CERTIFICATE_NAME, FLAG_CONFLICT};

pub fn analyze_scheduler(analyzer: &mut ComponentAnalyzer) {
    add_health_listeners(analyzer, "10259", "10251");
    analyze_kubeconfigs(analyzer);
}

pub fn analyze_controller_manager(analyzer: &mut ComponentAnalyzer) {
    add_health_listeners(analyzer, "10257", "10252");
    let api_connection_index = analyzer.facts.connections.len();
    analyze_kubeconfigs(analyzer);
    record_ranges(
        analyzer,
        SERVICE_RANGE_FLAG,
        SharedSettingKind::ServiceRange,
        SettingRole::Reference,
    );
    record_ranges(
        analyzer,
        "cluster-cidr",
        SharedSettingKind::PodRange,
        SettingRole::Definition,
    );
    check_node_cidr_allocation(analyzer);

    // Pods receive this CA to verify the API server, so it must also be valid for the controller manager's URL.
    let trust_store = analyzer.load_trust_store("root-ca-file");
    if trust_store.as_known().is_some()
        && let Some(api_connection) = analyzer.facts.connections.get(api_connection_index)
    {
        let url = api_connection.url.clone();
        let origin = api_connection.origin.clone();
        let credentials = TlsCredentials {
            identity: SettingValue::Unknown,
            trust_store,
        };
        analyzer.add_connection(Service::Api, url, credentials, &origin);
    }

    let signing_ca = analyzer.load_identity("cluster-signing-cert-file", "cluster-signing-key-file");
    analyzer.facts.signing_ca = signing_ca.into_known().map(Box::new);
    record_token_signing_key(analyzer, "service-account-private-key-file");
}

fn check_node_cidr_allocation(analyzer: &mut ComponentAnalyzer) {
    let process = analyzer.process;
    if let Some(flag) = process.get_known_flag("allocate-node-cidrs")
        && flag.parse_bool() == Some(true)
        && process.is_flag_absent("cluster-cidr")
    {
        let message = "kube-controller-manager has `--allocate-node-cidrs` but no `--cluster-cidr`";
        analyzer
            .report
            .add_error(FLAG_CONFLICT, &flag.origin, message)
            .set_help("in a site, `cluster.cni` determines which component allocates pod blocks");
    }
}

fn add_health_listeners(analyzer: &mut ComponentAnalyzer, default_secure_port: &str, default_insecure_port: &str) {
    let service = Service::Health(analyzer.process.component);
    add_secure_listener(analyzer, service, default_secure_port);
    add_insecure_listener(
        analyzer,
        service,
        ("address", "0.0.0.0"),
        ("port", default_insecure_port),
        (1, 22),
    );
}

fn analyze_kubeconfigs(analyzer: &mut ComponentAnalyzer) {
    let process = analyzer.process;
    if let Some(identity) = analyze_kubeconfig_flag(analyzer, "kubeconfig") {
        let certificate = identity.get_leaf();
        let actual_user = &certificate.common_name;
        let expected_user = format!("system:{}", process.component);
        // A group may grant the permissions instead.
        if *actual_user != expected_user && certificate.organizations.is_empty() {
            let message = format!("{identity} is for the user `{actual_user}`, expected `{expected_user}`");
            let severity = Severity::from_certainty(analyzer.files.is_from_firesteel);
            analyzer
                .report
                .add_finding(severity, CERTIFICATE_NAME, &identity.origin, message);
        }
    }
    let get_path = |flag_name| process.get_known_flag(flag_name).map(|flag| &flag.value);
    for flag_name in ["authentication-kubeconfig", "authorization-kubeconfig"] {
        if get_path(flag_name) != get_path("kubeconfig") {
            analyze_kubeconfig_flag(analyzer, flag_name);
        }
    }
}
