//! The URLs that etcd listens on and advertises.

use std::net::SocketAddr;

use crate::site::Host;
use crate::verify::facts::analyzer::{ComponentAnalyzer, FlagWithDefault};
use crate::verify::facts::endpoints::{
    Listener, OutboundConnection, Service, TlsCredentials, Url, resolve_literal_address,
};
use crate::verify::facts::network::is_local_host;
use crate::verify::facts::setting_value::SettingValue;
use crate::verify::location::Origin;
use crate::verify::rule_codes::{ETCD_EXPOSED, FLAG_CONFLICT, FLAG_VALUE};
use crate::verify::schema::Component;

/// The TLS settings of etcd's client listeners or of its peer listeners.
pub struct ListenerTlsConfig {
    /// The prefix of the flag names: empty or `peer-`.
    flag_prefix: &'static str,
    pub credentials: TlsCredentials,
    /// `None` if unknown.
    requires_client_certificate: Option<bool>,
}

impl ListenerTlsConfig {
    pub fn load_from_flags(analyzer: &mut ComponentAnalyzer, flag_prefix: &'static str) -> Self {
        let process = analyzer.process;
        let add_prefix = |name: &str| format!("{flag_prefix}{name}");
        let parse_switch = |name| process.get_flag_or_default(&add_prefix(name), "false")?.parse_bool();

        let mut identity = analyzer.load_identity(&add_prefix("cert-file"), &add_prefix("key-file"));
        if identity.is_absent() && parse_switch("auto-tls") != Some(false) {
            identity = SettingValue::Unknown;
        }
        let trust_store = analyzer.load_trust_store(&add_prefix("trusted-ca-file"));
        // A trusted CA implies `client-cert-auth`.
        let requires_client_certificate = if trust_store.is_absent() {
            parse_switch("client-cert-auth")
        } else {
            Some(true)
        };
        Self {
            flag_prefix,
            credentials: TlsCredentials { identity, trust_store },
            requires_client_certificate,
        }
    }
}

/// Records one listener for each URL in the given flag.
pub fn add_listeners(
    analyzer: &mut ComponentAnalyzer,
    service: Service,
    (flag_name, default_urls): FlagWithDefault,
    tls: &ListenerTlsConfig,
) {
    let flag = analyzer.process.get_flag_or_default(flag_name, default_urls);
    let urls = flag.as_ref().and_then(|flag| analyzer.parse_url_list(flag));
    let (Some(flag), Some(urls)) = (flag, urls) else {
        analyzer.facts.opaque_components.push(Component::Etcd);
        return;
    };
    for url in urls {
        let Some(ip) = resolve_literal_address(&url.host) else {
            let message = format!("etcd cannot listen on {url}, because the host is not an IP address");
            analyzer
                .report
                .add_error(FLAG_VALUE, &flag.origin, message)
                .set_help("use an IP address or `localhost`");
            analyzer.facts.opaque_components.push(Component::Etcd);
            continue;
        };
        check_serving_certificate(analyzer, &url, tls);
        if !ip.is_loopback() && !matches!(service, Service::Health(_)) {
            check_client_authentication(analyzer, &url, &flag.origin, tls);
        }
        analyzer.add_listener(Listener {
            service,
            address: SocketAddr::new(ip, url.port),
            tls: url.is_https.then(|| tls.credentials.clone()),
            requires_client_certificate: url.is_https && tls.requires_client_certificate == Some(true),
            address_origin: flag.origin.clone(),
            port_origin: flag.origin.clone(),
        });
    }
}

fn check_serving_certificate(analyzer: &mut ComponentAnalyzer, url: &Url, tls: &ListenerTlsConfig) {
    if url.is_https && tls.credentials.identity.is_absent() {
        let prefix = tls.flag_prefix;
        let message = format!("etcd cannot serve {url} without `--{prefix}cert-file` and `--{prefix}key-file`");
        let origin = analyzer.process.origin.with_item(&format!("{prefix}cert-file"));
        analyzer.report.add_error(FLAG_CONFLICT, &origin, message);
    }
}

fn check_client_authentication(analyzer: &mut ComponentAnalyzer, url: &Url, origin: &Origin, tls: &ListenerTlsConfig) {
    if url.is_https && !tls.credentials.trust_store.is_absent() {
        return;
    }
    let prefix = tls.flag_prefix;
    let message = format!("etcd serves {url} without client authentication, which exposes every secret of the cluster");
    let help = format!("use https, with `--{prefix}client-cert-auth` and `--{prefix}trusted-ca-file`");
    let finding = analyzer.report.add_error(ETCD_EXPOSED, origin, message).set_help(help);
    if url.is_https {
        let ca_origin = analyzer.process.origin.with_item(&format!("{prefix}trusted-ca-file"));
        finding.set_related(&analyzer.facts.name, &ca_origin);
    }
}

/// Records the URLs in the flag `flag_name` as advertised URLs of `service`, and returns them.
pub fn record_advertised_urls(analyzer: &mut ComponentAnalyzer, service: Service, flag_name: &str) -> Option<Vec<Url>> {
    let flag = analyzer.process.get_known_flag(flag_name)?;
    let urls = analyzer.parse_url_list(flag)?;
    let has_own_network = analyzer.process.launch.published_ports.is_some();
    for url in &urls {
        // Such a URL refers to the loopback interface of the container, not of the machine.
        if has_own_network && is_local_host(&url.host) {
            continue;
        }
        let has_listener = analyzer
            .facts
            .iter_service_listeners(service)
            .any(|listener| listener.accepts_address(&url.host));
        match &url.host {
            Host::Ip(ip) if has_listener => analyzer.record_own_address(*ip, "advertises", &flag.origin),
            Host::Name(_) if !analyzer.facts.network.is_own_host(&url.host) => {
                analyzer.facts.network.advertised_hosts.push(url.host.clone());
            }
            _ => {}
        }
        let connection = OutboundConnection::from_advertised_url(service, url.clone(), &flag.origin);
        analyzer.facts.connections.push(connection);
    }
    Some(urls)
}
