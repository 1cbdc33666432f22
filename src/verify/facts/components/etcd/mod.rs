//! etcd.

mod listeners;
mod membership;
mod settings;

pub use settings::load_settings;

use crate::platform::{paths, units};
use crate::verify::facts::analyzer::ComponentAnalyzer;
use crate::verify::facts::command::{Environment, EnvironmentFile, unquote_value};
use crate::verify::facts::endpoints::{Service, TlsCredentials};
use crate::verify::facts::machine::EtcdMember;
use crate::verify::facts::setting_value::SettingValue;
use crate::verify::rule_codes::{ETCD_MEMBERSHIP, FLAG_CONFLICT};
use crate::verify::schema::Component;
use listeners::{ListenerTlsConfig, add_listeners, record_advertised_urls};

pub fn analyze_etcd(analyzer: &mut ComponentAnalyzer) {
    let client_tls = ListenerTlsConfig::load_from_flags(analyzer, "");
    add_listeners(
        analyzer,
        Service::EtcdClients,
        ("listen-client-urls", "http://localhost:2379"),
        &client_tls,
    );
    let peer_tls = ListenerTlsConfig::load_from_flags(analyzer, "peer-");
    add_listeners(
        analyzer,
        Service::EtcdPeers,
        ("listen-peer-urls", "http://localhost:2380"),
        &peer_tls,
    );
    add_listeners(
        analyzer,
        Service::Health(Component::Etcd),
        ("listen-metrics-urls", ""),
        &client_tls,
    );
    add_listeners(
        analyzer,
        Service::EtcdClients,
        ("listen-client-http-urls", ""),
        &client_tls,
    );

    check_advertised_client_urls(analyzer);
    record_advertised_urls(analyzer, Service::EtcdClients, "advertise-client-urls");
    let peer_urls = record_advertised_urls(analyzer, Service::EtcdPeers, membership::PEER_URLS_FLAG);

    let mut peer_client_credentials = peer_tls.credentials;
    let peer_client_identity = analyzer.load_identity("peer-client-cert-file", "peer-client-key-file");
    if !peer_client_identity.is_absent() {
        peer_client_credentials.identity = peer_client_identity;
    }
    let Some(member) = peer_urls.and_then(|urls| membership::analyze_membership(analyzer, urls)) else {
        return;
    };
    for url in &member.initial_cluster_urls {
        // A member does not connect to itself, but a firesteel cluster must also work after a member is added.
        if analyzer.files.is_from_firesteel || !member.advertised_peer_urls.contains(url) {
            analyzer.add_connection(
                Service::EtcdPeers,
                url.clone(),
                peer_client_credentials.clone(),
                &member.origin,
            );
        }
    }
    analyze_script_settings(analyzer, &member);
    analyzer.facts.etcd_members.push(member);
}

fn check_advertised_client_urls(analyzer: &mut ComponentAnalyzer) {
    let process = analyzer.process;
    if let Some(flag) = process.get_known_flag("listen-client-urls")
        && process.is_flag_absent("advertise-client-urls")
    {
        let message = format!(
            "etcd exits when it has {} but no `--advertise-client-urls`",
            flag.format_name()
        );
        let origin = process.origin.with_item("advertise-client-urls");
        analyzer.report.add_error(FLAG_CONFLICT, &origin, message);
    }
}

/// Analyzes the URLs and certificates with which firesteel's scripts bootstrap or join the cluster.
fn analyze_script_settings(analyzer: &mut ComponentAnalyzer, member: &EtcdMember) {
    let process_origin = &analyzer.process.origin;
    let is_firesteel_unit = process_origin.location.get_unit_name() == Some(units::ETCD);
    if !is_firesteel_unit || !analyzer.files.contains_path(paths::ETCD_SETTINGS_FILE) {
        return;
    }
    analyzer.program_name = "etcd's startup script";
    let settings_file = EnvironmentFile {
        path: paths::ETCD_SETTINGS_FILE.into(),
        origin: process_origin.clone(),
        is_required: true,
    };
    let mut settings = Environment::default();
    settings.load_file(settings_file, analyzer.files, unquote_value);

    let [ca_file, certificate_file, key_file] = ["ca", "cert", "key"].map(|name| {
        let path = settings.variables.get(name);
        let contents = path.and_then(|path| analyzer.read_indirect_file(&path.text, &path.origin));
        contents.map_or(SettingValue::Unknown, SettingValue::Known)
    });
    let credentials = TlsCredentials {
        identity: analyzer.parse_identity(certificate_file, key_file),
        trust_store: analyzer.parse_trust_store(ca_file),
    };
    if let Some(setting) = settings.variables.get("client_url")
        && let Some(url) = analyzer.parse_url(&setting.text, &setting.origin)
    {
        analyzer.add_connection(Service::EtcdClients, url, credentials, &setting.origin);
    }
    if let Some(setting) = settings.variables.get("peer_url")
        && let Some(url) = analyzer.parse_url(&setting.text, &setting.origin)
        && !member.advertised_peer_urls.contains(&url)
    {
        let message = format!(
            "{} adds this member with the peer URL {url}, which etcd does not advertise",
            analyzer.program_name
        );
        analyzer
            .report
            .add_error(ETCD_MEMBERSHIP, &setting.origin, message)
            .set_help("in a site, set the URL with `flags.etcd`, which also updates the script");
    }
}
