//! Checks that every connection reaches a listener of the expected service, with the same scheme.

use super::fleet::{Fleet, Scope};
use super::tls::Handshake;
use crate::site::Host;
use crate::verify::facts::certificate::Identity;
use crate::verify::facts::endpoints::{Listener, OutboundConnection, Service, Url};
use crate::verify::facts::machine::Facts;
use crate::verify::facts::network::is_public_address;
use crate::verify::facts::setting_value::SettingValue;
use crate::verify::finding::{Report, Severity};
use crate::verify::rule_codes::{CERTIFICATE_NAME, UNREACHABLE};

/// Checks the connections from `machine`, and those from API servers to its kubelet.
pub fn check_connections(machine: &Facts, fleet: &Fleet, report: &mut Report) {
    for connection in &machine.connections {
        let host = &connection.url.host;
        let servers = if connection.is_advertised || machine.network.is_own_host(host) {
            std::slice::from_ref(&machine)
        } else {
            fleet.find_machines_at_host(host)
        };
        if servers.is_empty() {
            check_external_connection(machine, connection, fleet, report);
        }
        for server in servers {
            check_connection(machine, connection, server, report);
        }
    }
    for api_server_machine in fleet.iter_api_servers(machine) {
        check_kubelet_connection(api_server_machine, machine, report);
    }
}

fn check_connection(client: &Facts, connection: &OutboundConnection, server: &Facts, report: &mut Report) {
    let OutboundConnection { url, service, .. } = connection;
    let has_same_scheme = |listener: &Listener| listener.tls.is_some() == url.is_https;
    let best_listener = server
        .iter_service_listeners(*service)
        .filter(|listener| listener.address.port() == url.port && listener.accepts_address(&url.host))
        .max_by_key(|listener| has_same_scheme(listener));
    match best_listener {
        None => report_missing_listener(connection, server, report),
        Some(listener) if has_same_scheme(listener) => {
            let handshake = Handshake {
                client,
                connection,
                server,
                listener,
            };
            handshake.check_certificates(report);
        }
        Some(listener) => {
            let scheme = listener.to_url().get_scheme();
            let message = format!("{connection}, but {service} on {} uses {scheme}", server.name);
            report
                .add_error(UNREACHABLE, &connection.origin, message)
                .set_related(&server.name, &listener.address_origin)
                .set_help("use the same scheme in both URLs");
        }
    }
}

fn report_missing_listener(connection: &OutboundConnection, server: &Facts, report: &mut Report) {
    let OutboundConnection {
        url, service, origin, ..
    } = connection;
    let server_name = &server.name;
    let component = service.get_component();
    let has_no_listeners = server.iter_component_listeners(component).next().is_none();
    let may_have_unknown_listener = server.opaque_components.contains(&component)
        || server.network.proxy_ports.contains(&url.port)
        || (has_no_listeners && !server.is_from_firesteel);
    if may_have_unknown_listener {
        let message = format!("{connection}, but the listener cannot be determined from the config of {server_name}");
        report.add_unchecked(UNREACHABLE, origin, message);
        return;
    }

    let has_same_port = |listener: &Listener| listener.address.port() == url.port;
    let closest_listener = server
        .iter_service_listeners(*service)
        .max_by_key(|listener| (has_same_port(listener), listener.accepts_address(&url.host)));
    let Some(closest_listener) = closest_listener else {
        let message = format!("{connection}, but {server_name} does not serve {service}");
        report.add_error(UNREACHABLE, origin, message);
        return;
    };
    let may_use_nat = connection.is_advertised
        && !server.is_from_firesteel
        && has_same_port(closest_listener)
        && is_probable_nat(&url.host, closest_listener);
    let message = format!("{connection}, where {service} on {server_name} does not listen");
    report
        .add_finding(Severity::from_certainty(!may_use_nat), UNREACHABLE, origin, message)
        .set_related(server_name, closest_listener.get_mismatch_origin(url.port))
        .set_help(format_listener_help(connection, server));
}

/// Cloud providers translate a public IPv4 address to the private address of a machine.
fn is_probable_nat(advertised_host: &Host, listener: &Listener) -> bool {
    let bound_ip = listener.address.ip();
    let is_bound_to_private_ip = !is_public_address(bound_ip) && !bound_ip.is_loopback();
    let advertises_public_ip = advertised_host
        .get_ip()
        .is_some_and(|ip| ip.is_ipv4() && is_public_address(ip));
    is_bound_to_private_ip && advertises_public_ip
}

fn format_listener_help(connection: &OutboundConnection, server: &Facts) -> String {
    let service = connection.service;
    let listeners: Vec<_> = server.iter_service_listeners(service).collect();
    let is_etcd = matches!(service, Service::EtcdClients | Service::EtcdPeers);
    let advice = if connection.is_advertised {
        "; clients connect to the advertised URL, so advertise one of these"
    } else if is_etcd && listeners.iter().all(|listener| listener.address.ip().is_loopback()) {
        ", which other machines cannot reach; in a site, see `cluster.etcd.listen`"
    } else {
        ""
    };
    let urls: Vec<_> = listeners.iter().map(|listener| listener.to_url().to_string()).collect();
    format!("{service} listens on {}{advice}", urls.join(" and "))
}

/// A TLS listener that may be behind a host that belongs to no machine.
struct CandidateServer<'a> {
    machine: &'a Facts,
    listener: &'a Listener,
    identity: &'a Identity,
    /// Whether the client trusts `identity` or, if its CA is unknown, is in the cluster of this API server.
    is_intended: bool,
    /// Whether `identity` is valid for the host.
    matches_host: bool,
}

fn collect_candidate_servers<'a>(
    client: &Facts,
    connection: &OutboundConnection,
    fleet: &Fleet<'a>,
) -> Vec<CandidateServer<'a>> {
    let mut candidates = Vec::new();
    for (machine, listener) in fleet.iter_server_listeners(connection.service) {
        let Some(identity) = listener.tls.as_ref().and_then(|tls| tls.identity.as_known()) else {
            continue;
        };
        let is_intended = match &connection.credentials.trust_store {
            SettingValue::Known(trust_store) => trust_store.trusts_identity(identity),
            _ => connection.service == Service::Api && fleet.is_same_cluster(client, machine),
        };
        candidates.push(CandidateServer {
            machine,
            listener,
            identity,
            is_intended,
            matches_host: identity.get_leaf().matches_host(&connection.url.host),
        });
    }
    candidates
}

/// Checks a connection to a host that belongs to no machine of `fleet`.
///
/// The host is a load balancer, a machine outside the input, or an error. Server certificates may distinguish these.
fn check_external_connection(client: &Facts, connection: &OutboundConnection, fleet: &Fleet, report: &mut Report) {
    let OutboundConnection {
        url, service, origin, ..
    } = connection;
    let candidates = collect_candidate_servers(client, connection, fleet);
    let intended_servers: Vec<_> = candidates.iter().filter(|server| server.is_intended).collect();

    if let Some(server) = intended_servers.first()
        && connection.server_name.is_absent()
        && !candidates.iter().any(|server| server.matches_host)
        && intended_servers
            .iter()
            .all(|server| are_all_server_names_known(server.machine, *service, fleet))
    {
        let message = format!(
            "{connection}, but no machine has that address, and the certificate of {service} is not valid for it"
        );
        let valid_hosts = server.identity.get_leaf().describe_valid_hosts();
        report
            .add_error(CERTIFICATE_NAME, origin, message)
            .set_related(&server.machine.name, &server.identity.origin)
            .set_help(format!("on {}, {valid_hosts}", server.machine.name));
        return;
    }

    // A load balancer must pass TLS through, because terminating TLS would drop the client certificate.
    for server in &candidates {
        if !server.matches_host || !(server.is_intended || intended_servers.is_empty()) {
            continue;
        }
        if url.is_https {
            let handshake = Handshake {
                client,
                connection,
                server: server.machine,
                listener: server.listener,
            };
            handshake.check_certificates(report);
        } else if server.machine.is_from_firesteel {
            report.add_error(UNREACHABLE, origin, format!("{connection}, but {service} uses https"));
        }
    }
    let message = format!("{url} belongs to none of these machines, so its reachability is not checked");
    report.add_unchecked(UNREACHABLE, origin, message);
}

/// Returns whether `fleet` has the certificate of every host at which clients can reach `service` of `server`.
fn are_all_server_names_known(server: &Facts, service: Service, fleet: &Fleet) -> bool {
    if fleet.scope == Scope::ControlPlane {
        return true;
    }
    if service == Service::Api {
        // firesteel's nodes use one endpoint, which is in the certificate of every API server.
        return server.is_from_firesteel;
    }
    let member_urls: Vec<_> = server
        .etcd_members
        .iter()
        .flat_map(|member| &member.initial_cluster_urls)
        .collect();
    let is_in_fleet =
        |url: &Url| server.network.is_own_host(&url.host) || !fleet.find_machines_at_host(&url.host).is_empty();
    let min_member_count = if server.is_from_firesteel { 1 } else { 2 };
    member_urls.len() >= min_member_count && member_urls.into_iter().all(is_in_fleet)
}

/// Checks the connection from the API server on `client` to the kubelet on `server`, for `kubectl logs` and `exec`.
fn check_kubelet_connection(client: &Facts, server: &Facts, report: &mut Report) {
    let kubelet_listener = server.iter_service_listeners(Service::Kubelet).next();
    let (Some(api_server), Some(node), Some(listener)) = (&client.api_server, &server.node, kubelet_listener) else {
        return;
    };
    let registered_host = if api_server.prefers_node_names {
        node.name.as_ref().map(|(name, origin)| (name.clone(), origin))
    } else {
        node.address.as_ref().map(|(ip, origin)| (Host::Ip(*ip), origin))
    };
    let credentials = api_server.kubelet_client_credentials.clone();
    let verifies_server_name = registered_host.is_some() && credentials.trust_store.as_known().is_some();
    let (host, origin) = registered_host.unwrap_or((Host::Ip(listener.address.ip()), &listener.address_origin));
    let url = Url {
        host,
        ..listener.to_url()
    };
    let mut connection = OutboundConnection::from_url("kube-apiserver", Service::Kubelet, url, credentials, origin);
    if !verifies_server_name {
        connection.server_name = SettingValue::Unknown;
    }

    if listener.accepts_address(&connection.url.host) {
        let handshake = Handshake {
            client,
            connection: &connection,
            server,
            listener,
        };
        handshake.check_certificates(report);
    } else {
        let message = format!(
            "{connection} for logs and exec, but the kubelet listens on {}",
            listener.address
        );
        report
            .add_error(UNREACHABLE, &listener.address_origin, message)
            .set_related(&server.name, origin);
    }
}
