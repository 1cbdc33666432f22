//! The API server.

use std::net::IpAddr;

use ipnet::IpNet;

use super::control_plane::{
    SERVICE_RANGE_FLAG, add_insecure_listener, add_secure_listener, record_ranges, record_token_signing_key,
};
use crate::pki::EncryptionKeys;
use crate::site::{Host, Sha256};
use crate::verify::facts::analyzer::ComponentAnalyzer;
use crate::verify::facts::certificate::{self, Identity, KeyId, KeyUsage};
use crate::verify::facts::document::{self, FieldAccess};
use crate::verify::facts::endpoints::{OutboundConnection, Service, TlsCredentials, Url};
use crate::verify::facts::machine::{ApiServerFacts, SettingRole, SharedSettingKind};
use crate::verify::facts::network::locate_virtual_addresses;
use crate::verify::facts::process::Process;
use crate::verify::facts::setting_value::SettingValue;
use crate::verify::location::Origin;
use crate::verify::rule_codes::{CERTIFICATE_NAME, CERTIFICATE_TRUST, FLAG_CONFLICT};

const AUTHENTICATION_CONFIG_FLAG: &str = "authentication-config";

pub fn analyze_api_server(analyzer: &mut ComponentAnalyzer) {
    add_secure_listener(analyzer, Service::Api, "6443");
    add_insecure_listener(
        analyzer,
        Service::Api,
        ("insecure-bind-address", "127.0.0.1"),
        ("insecure-port", "8080"),
        (1, 20),
    );
    record_advertised_address(analyzer);
    analyze_cluster_addresses(analyzer);
    analyze_front_proxy(analyzer);
    record_token_signing_key(analyzer, "service-account-signing-key-file");
    add_etcd_connections(analyzer);
    analyze_encryption_config(analyzer);
    check_oidc_flags(analyzer);

    let api_server = ApiServerFacts {
        kubelet_client_credentials: load_kubelet_client_credentials(analyzer),
        prefers_node_names: prefers_node_names(analyzer.process),
        token_verification_keys: load_token_verification_keys(analyzer),
        anonymous_paths: find_anonymous_paths(analyzer),
    };
    analyzer.facts.api_server = Some(Box::new(api_server));
}

fn record_advertised_address(analyzer: &mut ComponentAnalyzer) {
    let first_listener = analyzer.facts.iter_service_listeners(Service::Api).next();
    if let Some(listener) = first_listener
        && let Some(flag) = analyzer.process.get_known_flag("advertise-address")
        && let Ok(ip) = flag.value.parse::<IpAddr>()
        && !ip.is_unspecified()
    {
        let url = Url {
            host: Host::Ip(ip),
            ..listener.to_url()
        };
        analyzer.record_own_address(ip, "advertises", &flag.origin);
        let connection = OutboundConnection::from_advertised_url(Service::Api, url, &flag.origin);
        analyzer.facts.connections.push(connection);
    }
}

/// Records the service range and the virtual addresses, and checks that the serving certificate covers both.
fn analyze_cluster_addresses(analyzer: &mut ComponentAnalyzer) {
    let service_ranges = record_ranges(
        analyzer,
        SERVICE_RANGE_FLAG,
        SharedSettingKind::ServiceRange,
        SettingRole::Definition,
    );
    let facts = &mut *analyzer.facts;
    if facts.is_from_firesteel {
        let addresses = facts.network.virtual_addresses.clone();
        let origin = locate_virtual_addresses();
        facts.add_shared_setting(
            SharedSettingKind::VirtualAddress,
            SettingRole::Definition,
            addresses,
            &origin,
        );
    }
    let first_listener = facts.iter_service_listeners(Service::Api).next();
    let Some(tls) = first_listener.and_then(|listener| listener.tls.clone()) else {
        return;
    };
    if let SettingValue::Known(trust_store) = &tls.trust_store {
        facts.cluster_ca_key.get_or_insert(trust_store.get_first_key_id());
    }
    if let SettingValue::Known(identity) = &tls.identity {
        check_service_address(analyzer, identity, &service_ranges.unwrap_or_default());
        check_virtual_addresses(analyzer, identity);
    }
}

/// Pods connect to the API server at the first address of the primary service range.
fn check_service_address(analyzer: &mut ComponentAnalyzer, identity: &Identity, service_ranges: &[IpNet]) {
    if let Some(primary_range) = service_ranges.first()
        && let Some(ip) = primary_range.hosts().find(|ip| *ip != primary_range.network())
        && let Some(flag) = analyzer.process.get_known_flag(SERVICE_RANGE_FLAG)
        && !identity.get_leaf().matches_host(&Host::Ip(ip))
    {
        let message = format!(
            "pods connect to kube-apiserver at {ip}, the first address of the service range, \
             but {identity} is not valid for that address"
        );
        analyzer
            .report
            .add_error(CERTIFICATE_NAME, &flag.origin, message)
            .set_related(&analyzer.facts.name, &identity.origin)
            .set_help("in a site, set the range with `cluster.service_cidr`, which also updates the certificate");
    }
}

fn check_virtual_addresses(analyzer: &mut ComponentAnalyzer, identity: &Identity) {
    let addresses = &analyzer.facts.network.virtual_addresses;
    let has_matching_address = addresses
        .iter()
        .any(|ip| identity.get_leaf().matches_host(&Host::Ip(*ip)));
    if !has_matching_address && let Some(ip) = addresses.first() {
        let message = format!("{identity} is not valid for keepalived's virtual address {ip}");
        analyzer
            .report
            .add_warning(CERTIFICATE_NAME, &locate_virtual_addresses(), message)
            .set_help("in a site, set the address with `cluster.vip`");
    }
}

/// Checks the client certificate for extension servers against the CA and the names that the API server publishes
/// to them.
fn analyze_front_proxy(analyzer: &mut ComponentAnalyzer) {
    let process = analyzer.process;
    let identity = analyzer.load_identity("proxy-client-cert-file", "proxy-client-key-file");
    let trust_store = analyzer.load_trust_store("requestheader-client-ca-file");
    let SettingValue::Known(identity) = identity else {
        return;
    };

    if let SettingValue::Known(trust_store) = trust_store
        && !(trust_store.trusts_identity(&identity) && identity.get_leaf().allows_usage(KeyUsage::Client))
    {
        let message = format!(
            "{identity} is not a client certificate signed by the CA in {}, so extension servers reject it",
            trust_store.file.location
        );
        analyzer
            .report
            .add_error(CERTIFICATE_TRUST, &identity.origin, message)
            .set_related(&analyzer.facts.name, &trust_store.origin);
    }

    if let Some(flag) = process.get_known_flag("requestheader-allowed-names") {
        let common_name = &identity.get_leaf().common_name;
        let mut allowed_names = process
            .iter_flag_occurrences(&flag.name)
            .flat_map(|flag| flag.iter_items());
        if !allowed_names.any(|name| name == common_name) {
            let message = format!(
                "{identity} is for `{common_name}`, which {} does not list",
                flag.format_name()
            );
            analyzer
                .report
                .add_error(CERTIFICATE_NAME, &flag.origin, message)
                .set_related(&analyzer.facts.name, &identity.origin);
        }
    }
    analyzer.facts.other_identities.push(identity);
}

fn add_etcd_connections(analyzer: &mut ComponentAnalyzer) {
    let credentials = TlsCredentials {
        identity: analyzer.load_identity("etcd-certfile", "etcd-keyfile"),
        trust_store: analyzer.load_trust_store("etcd-cafile"),
    };
    for flag in analyzer.process.iter_flag_occurrences("etcd-servers") {
        for url in analyzer.parse_url_list(flag).unwrap_or_default() {
            analyzer.add_connection(Service::EtcdClients, url, credentials.clone(), &flag.origin);
        }
    }
}

/// Records the encryption keys, and the digest of the encryption config as a shared setting.
fn analyze_encryption_config(analyzer: &mut ComponentAnalyzer) {
    const FLAG_NAME: &str = "encryption-provider-config";
    let contents = analyzer.read_flag_file(FLAG_NAME);
    let keys = analyzer.facts.encryption_keys.insert(EncryptionKeys::default());
    let (text, origin) = match contents {
        SettingValue::Known(contents) => {
            if let Some(config) = document::parse_documents(&contents.text).unwrap_or_default().first() {
                *keys = EncryptionKeys::parse_config(config);
            }
            (contents.text, contents.file)
        }
        SettingValue::Absent => ("".into(), analyzer.process.origin.with_item(FLAG_NAME)),
        SettingValue::Unknown => return,
    };
    if analyzer.files.is_from_firesteel {
        let digest = Sha256::from_contents(&*text);
        analyzer.facts.add_shared_setting(
            SharedSettingKind::EncryptionConfig,
            SettingRole::Definition,
            [digest],
            &origin,
        );
    }
}

fn load_kubelet_client_credentials(analyzer: &mut ComponentAnalyzer) -> TlsCredentials {
    let trust_store = match analyzer.load_trust_store("kubelet-certificate-authority") {
        // Without a CA, the API server does not verify the kubelet's certificate.
        SettingValue::Absent => SettingValue::Unknown,
        trust_store => trust_store,
    };
    TlsCredentials {
        identity: analyzer.load_identity("kubelet-client-certificate", "kubelet-client-key"),
        trust_store,
    }
}

fn prefers_node_names(process: &Process) -> bool {
    let Some(flag) = process.get_flag_or_default("kubelet-preferred-address-types", "Hostname") else {
        return false;
    };
    let preferred_type = flag
        .iter_items()
        .find(|item| matches!(*item, "Hostname" | "InternalIP"));
    preferred_type == Some("Hostname")
}

/// Returns `None` unless every key is known.
fn load_token_verification_keys(analyzer: &mut ComponentAnalyzer) -> Option<(Vec<KeyId>, Origin)> {
    const FLAG_NAME: &str = "service-account-key-file";
    let mut key_ids = Vec::new();
    for flag in analyzer.process.iter_flag_occurrences(FLAG_NAME) {
        let contents = analyzer.read_file(&flag.value, &flag.origin)?;
        let file_key_ids = certificate::parse_public_keys(&contents.text);
        if file_key_ids.is_empty() {
            analyzer.report_invalid_pem(&contents, "public key");
            return None;
        }
        for key_id in file_key_ids {
            key_ids.push(key_id?);
        }
    }
    let flag = analyzer.process.get_known_flag(FLAG_NAME)?;
    Some((key_ids, flag.origin.clone()))
}

/// The `--oidc-*` flags and an authentication config are mutually exclusive.
fn check_oidc_flags(analyzer: &mut ComponentAnalyzer) {
    let process = analyzer.process;
    let Some(config_flag) = process.get_known_flag(AUTHENTICATION_CONFIG_FLAG) else {
        return;
    };
    for flag in process.flags.iter().filter(|flag| flag.name.starts_with("oidc-")) {
        let message = format!(
            "kube-apiserver exits when it has both {} and {}",
            flag.format_name(),
            config_flag.format_name()
        );
        let help = "configure the issuer under `jwt` in the authentication file, \
                    which a site sets with `authentication_config`";
        analyzer
            .report
            .add_error(FLAG_CONFLICT, &flag.origin, message)
            .set_help(help);
    }
}

/// Returns the paths that allow anonymous requests, or `None` if all do or the config does not determine them.
fn find_anonymous_paths(analyzer: &mut ComponentAnalyzer) -> Option<(Vec<String>, Origin)> {
    let anonymous_flag = analyzer.process.get_known_flag("anonymous-auth");
    let paths_from_flag = anonymous_flag
        .filter(|flag| flag.parse_bool() == Some(false))
        .map(|flag| (Vec::new(), flag.origin.clone()));
    let SettingValue::Known(contents) = analyzer.read_flag_file(AUTHENTICATION_CONFIG_FLAG) else {
        return paths_from_flag;
    };
    let config = document::parse_first_document(&contents.text, &contents.file, analyzer.report)?;
    let Some(anonymous_section) = config.get_child("anonymous") else {
        return paths_from_flag;
    };
    if let Some(flag) = anonymous_flag {
        let message = format!(
            "kube-apiserver exits when it has both {} and `anonymous` in {}",
            flag.format_name(),
            contents.file.location
        );
        let help = "remove the flag: the file already restricts anonymous requests, \
                    and probes need the health paths that it allows";
        analyzer
            .report
            .add_error(FLAG_CONFLICT, &flag.origin, message)
            .set_help(help);
        return None;
    }
    if anonymous_section.get_string("enabled") != Some("true") {
        return Some((Vec::new(), contents.file.with_item("anonymous.enabled")));
    }
    let conditions = anonymous_section.get_list("conditions").iter();
    let paths: Vec<_> = conditions
        .filter_map(|condition| condition.get_string("path"))
        .map(String::from)
        .collect();
    (!paths.is_empty()).then(|| (paths, contents.file.with_item("anonymous.conditions")))
}
