//! The data that any machine's config may depend on: the settings, the controllers and the etcd members.
//!
//! [`Cluster`] never lists the workers, so adding a worker changes no other machine's config.

use std::net::IpAddr;

use super::entry::MachineEntry;
use super::member::{Member, get_api_port};
use super::pod_network::{self, PodNetwork};
use super::ranges::Ranges;
use super::sources::{Sources, get_file_text};
use super::vip;
use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::site::cluster::{self as settings, KubeProxy, Listen};
use crate::site::layer::Component;
use crate::site::versions::Versions;
use crate::site::{Endpoint, Host, Lock, Name, Role, Scope, Site, Url, merge_layers};
use crate::tree::{Node, Spanned};

pub struct Cluster {
    pub name: Name,
    /// The span of the `cluster` section, for diagnostics that have no narrower one.
    pub span: Span,
    pub versions: Versions,
    pub vip: Option<Spanned<IpAddr>>,
    pub endpoint: Endpoint,
    pub extra_sans: Vec<Host>,
    pub domain: Name,
    pub ranges: Ranges,
    pub pods: PodNetwork,
    pub kube_proxy: KubeProxy,
    pub kube_proxy_config: Option<Node>,
    /// Sorted by name, so that the order of `machines` does not affect any config.
    pub controllers: Vec<Member>,
    /// Sorted by name too.
    pub etcd_members: Vec<Member>,
    pub etcd: EtcdPlacement,
    pub sources: Sources,
}

pub enum EtcdPlacement {
    /// A single member that listens on loopback, for the API server on the same machine.
    Loopback,
    /// Members that listen on their machines' addresses.
    Node,
    /// A cluster that the site does not define. `ca`, `cert` and `key` are PEM text.
    External {
        endpoints: Vec<Url>,
        ca: String,
        cert: String,
        key: String,
    },
}

/// Returns `section`, the site's `cluster`, merged over the default values that references may name.
pub(super) fn apply_cluster_defaults(section: &Node) -> Node {
    let defaults = serde_json::json!({
        "domain": "cluster.local",
        "pod_cidr": "10.244.0.0/16",
        "service_cidr": "10.96.0.0/16",
        "node_prefix": 24,
        "node_prefix_v6": 64,
        "cni": "routed",
        "kube_proxy": "nftables",
    });
    // A null must not remove a default.
    let overrides = section.filter_keys(|key| defaults.get(key).is_none() || section.get_child(key).is_some());
    merge_layers(&Node::from_json(&section.span, &defaults), &overrides)
}

impl Cluster {
    pub(super) fn resolve_cluster(
        site: &Site,
        settings: settings::Cluster,
        versions: Versions,
        lock: &Lock,
        entries: &[MachineEntry],
        scope: Scope,
    ) -> Result<Self, Diagnostics> {
        let span = site.cluster.span.clone();
        if entries.is_empty() {
            let error = Diagnostic::create_error("the site has no machines")
                .with_label(&span, "")
                .with_help("add `machines:`, with a `name`, `roles` and `address` for each");
            return Err(error.into());
        }
        let ranges = Ranges::resolve_ranges(&settings, entries)?;
        let resolve_members = |role, component| -> Result<Vec<Member>, Diagnostics> {
            let mut members = Vec::new();
            for entry in entries.iter().filter(|entry| entry.has_role(role)) {
                members.push(Member::resolve_member(entry, component, &ranges, scope)?);
            }
            members.sort_by(|left, right| left.name.cmp(&right.name));
            Ok(members)
        };
        let controllers = resolve_members(Role::Controller, Component::Apiserver)?;
        let etcd_members = resolve_members(Role::Etcd, Component::Etcd)?;

        let mut diagnostics = Diagnostics::default();
        let endpoint = diagnostics.collect_errors(resolve_endpoint(&settings, &controllers, &span));
        let etcd = diagnostics.collect_errors(resolve_etcd_placement(site, &settings, &controllers, &etcd_members));
        let pods = diagnostics.collect_errors(resolve_pod_network(&settings, &ranges, &controllers, entries));
        let sources = diagnostics.collect_errors(Sources::resolve_sources(site, &settings, &versions, lock));
        if let Some(address) = &settings.vip {
            diagnostics.extend(vip::check_vip_unassigned(address, entries));
        }
        let (Some(endpoint), Some(etcd), Some(pods), Some(sources)) = (endpoint, etcd, pods, sources) else {
            return Err(diagnostics);
        };
        diagnostics.convert_to_result(Self {
            name: settings.name,
            span,
            versions,
            vip: settings.vip,
            endpoint,
            extra_sans: settings.extra_sans,
            domain: settings.domain,
            ranges,
            pods,
            kube_proxy: settings.kube_proxy,
            kube_proxy_config: settings.kube_proxy_config,
            controllers,
            etcd_members,
            etcd,
            sources,
        })
    }
}

fn resolve_pod_network(
    settings: &settings::Cluster,
    ranges: &Ranges,
    controllers: &[Member],
    entries: &[MachineEntry],
) -> Result<PodNetwork, Diagnostics> {
    let nodes = entries.iter().filter(|entry| entry.is_node());
    PodNetwork::resolve_pod_network(&pod_network::Inputs {
        cni: *settings.cni,
        pod_cidr: &ranges.pods,
        node_range: &settings.node_range,
        node_prefix: &settings.node_prefix,
        node_prefix_v6: &settings.node_prefix_v6,
        controller_addresses: controllers.iter().map(|controller| &*controller.addresses).collect(),
        node_addresses: nodes.map(|node| &*node.addresses).collect(),
    })
}

/// Returns `cluster.endpoint`, else `cluster.vip`, else the address of the only controller.
fn resolve_endpoint(
    settings: &settings::Cluster,
    controllers: &[Member],
    cluster_span: &Span,
) -> Result<Endpoint, Diagnostic> {
    if let Some(endpoint) = &settings.endpoint {
        return Ok(endpoint.value.clone());
    }
    let Some(first_controller) = controllers.first() else {
        return Err(Diagnostic::create_error("no machine has the role `controller`")
            .with_label(cluster_span, "")
            .with_help("add one; or set `cluster.endpoint`, to join workers to an existing cluster"));
    };
    let ip = match (&settings.vip, controllers.get(1)) {
        (Some(vip), _) => vip.value,
        (None, None) => first_controller.get_ip(),
        (None, Some(second_controller)) => {
            let message = "the site has several controllers, but neither `cluster.vip` nor `cluster.endpoint`";
            let help =
                "set `cluster.vip` to an unused address in their subnet, or `cluster.endpoint` to your load balancer";
            return Err(Diagnostic::create_error(message)
                .with_label(&second_controller.name.span, "a second controller")
                .with_label(&first_controller.name.span, "nodes would depend on this controller")
                .with_help(help));
        }
    };
    Ok(Endpoint {
        host: Host::Ip(ip),
        port: get_api_port(first_controller),
    })
}

fn resolve_etcd_placement(
    site: &Site,
    settings: &settings::Cluster,
    controllers: &[Member],
    etcd_members: &[Member],
) -> Result<EtcdPlacement, Diagnostic> {
    if let Some(external) = &settings.etcd.external {
        if let Some(member) = etcd_members.first() {
            let message = "the site has both `cluster.etcd.external` and an etcd member";
            return Err(Diagnostic::create_error(message)
                .with_label(&external.span, "")
                .with_label(&member.name.span, "this machine has the role `etcd`")
                .with_help("remove one of the two"));
        }
        if external.endpoints.is_empty() {
            let error = Diagnostic::create_error("external etcd needs at least one endpoint");
            return Err(error.with_label(&external.span, ""));
        }
        return Ok(EtcdPlacement::External {
            endpoints: external.endpoints.clone(),
            ca: get_file_text(site, &external.ca)?,
            cert: get_file_text(site, &external.cert)?,
            key: get_file_text(site, &external.key)?,
        });
    }
    if etcd_members.is_empty()
        && let Some(controller) = controllers.first()
    {
        return Err(Diagnostic::create_error("no machine has the role `etcd`")
            .with_label(&controller.name.span, "its API server would have no storage")
            .with_help("add `etcd` to a machine's roles, or set `cluster.etcd.external`"));
    }

    let is_single_machine =
        matches!((controllers, etcd_members), ([controller], [member]) if *controller.name == *member.name);
    let has_shared_endpoint = settings.vip.is_some() || settings.endpoint.is_some();
    let listen = settings.etcd.listen.as_ref();
    match listen.map(|listen| (listen.value, &listen.span)) {
        Some((Listen::Loopback, _)) if is_single_machine => Ok(EtcdPlacement::Loopback),
        Some((Listen::Loopback, span)) => {
            let help = "use `auto` or `node`: `loopback` requires one etcd machine that is also the only controller";
            let error = Diagnostic::create_error("other machines could not reach etcd on loopback");
            Err(error.with_label(span, "").with_help(help))
        }
        Some((Listen::Auto, _)) | None if is_single_machine && !has_shared_endpoint => Ok(EtcdPlacement::Loopback),
        _ => Ok(EtcdPlacement::Node),
    }
}
