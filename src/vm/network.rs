//! Adapts a machine's network to a VM, and keeps VMs from connecting to the real site.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::model::components::get_api_port;
use crate::model::network::{Link, LinkKind, Route};
use crate::model::{Cluster, EtcdPlacement, Machine, SiteModel};
use crate::site::network::{BondMode, BondOptions};
use crate::site::{Endpoint, Host, Mac, Role, Sha256};
use crate::tree::Spanned;

const UPLINK_NAME: &str = "vm-uplink";
/// In order of preference. The first is QEMU's default.
const UPLINK_SUBNETS: [Ipv4Net; 3] = [
    Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 2, 0), 24),
    Ipv4Net::new_assert(Ipv4Addr::new(198, 19, 254, 0), 24),
    Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 254, 0), 24),
];

/// Higher than the metric of any route that the site or a pod network sets.
const FALLBACK_ROUTE_METRIC: u32 = 4096;

/// The component flags whose values contain etcd URLs.
const ETCD_URL_FLAGS: [&str; 3] = ["etcd-servers", "etcd-servers-overrides", "initial-cluster"];

/// The site's address space, all of which is routed to the private LAN.
#[derive(Clone)]
pub struct VmNetwork {
    /// The subnets of the machines' addresses.
    subnets: BTreeSet<IpNet>,
    /// The pod and service ranges.
    cluster_ranges: Vec<IpNet>,
}

/// The QEMU user network through which a VM of `vm up` reaches external hosts.
#[derive(Clone, Copy)]
pub struct Uplink {
    pub subnet: Ipv4Net,
}

pub struct Nic {
    pub mac: Mac,
    pub is_uplink: bool,
}

impl Uplink {
    pub fn get_router_address(self) -> Ipv4Addr {
        self.get_host_address(2)
    }

    pub fn get_dns_address(self) -> Ipv4Addr {
        self.get_host_address(3)
    }

    pub fn get_guest_address(self) -> Ipv4Addr {
        self.get_host_address(15)
    }

    fn get_host_address(self, offset: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.subnet.network().to_bits() + offset)
    }
}

impl VmNetwork {
    /// Points the endpoint of `model` at its own machines. Fails if they would connect to an external control plane.
    pub fn isolate_site(model: &mut SiteModel) -> Result<Self, Diagnostics> {
        replace_endpoint_name(&mut model.cluster);
        let mut errors = Diagnostics::default();
        errors.collect_errors(check_etcd_is_internal(model));
        errors.collect_errors(check_endpoint_is_internal(model));

        let addresses = model.entries.iter().flat_map(|entry| entry.iter_all_addresses());
        let ranges = &model.cluster.ranges;
        let cluster_ranges = ranges.pods.iter().chain(&ranges.services);
        errors.convert_to_result(Self {
            subnets: addresses.map(|address| address.trunc()).collect(),
            cluster_ranges: cluster_ranges.map(|range| range.trunc()).collect(),
        })
    }

    /// Fails if a flag of `machine` references an etcd outside the private LAN.
    pub fn check_flags(&self, machine: &Machine) -> Result<(), Diagnostic> {
        let addresses = list_etcd_addresses(machine);
        let Some(address) = addresses.iter().find(|address| !self.is_internal_address(address)) else {
            return Ok(());
        };
        let flags_node = machine.tree.get_child("flags");
        let span = flags_node.map_or(&machine.span, |node| &node.span);
        Err(create_isolation_error(address)
            .with_label(span, "")
            .with_help("use a copy of the site without that flag"))
    }

    /// `address` is a host with an optional port.
    fn is_internal_address(&self, address: &str) -> bool {
        let Ok(Endpoint { host, .. }) = address.parse() else {
            return false;
        };
        match host.get_ip() {
            Some(ip) => ip.is_loopback() || self.iter_ranges().any(|range| range.contains(&ip)),
            None => host.to_string() == "localhost",
        }
    }

    fn iter_ranges(&self) -> impl Iterator<Item = &IpNet> {
        self.subnets.iter().chain(&self.cluster_ranges)
    }

    /// Adapts `machine` to a LAN that is one untagged segment, with no router between the site's subnets.
    pub fn adapt_machine(&self, machine: &mut Machine) {
        let mut links = std::mem::take(&mut machine.network.links);
        if matches!(links[0].kind, LinkKind::Vlan { .. }) {
            links[0].kind = LinkKind::Nic { mac: None, bond: None };
        }
        for link in &mut links {
            adapt_link(link, machine);
            let is_site_route = |route: &Route| self.subnets.iter().any(|subnet| subnet.contains(&route.to));
            link.routes.retain(|route| !is_site_route(route));
        }
        let on_link_routes = self.create_on_link_routes(&links);
        links[0].routes.extend(on_link_routes);
        machine.network.links = links;
    }

    /// Returns a route on the primary link for each of the site's ranges that no link is attached to.
    fn create_on_link_routes(&self, links: &[Link]) -> Vec<Route> {
        let mut routes = Vec::new();
        for range in self.iter_ranges() {
            let mut addresses = links.iter().flat_map(|link| &link.addresses);
            let is_attached = addresses.any(|address| address.contains(range));
            if !is_attached && links[0].has_family_of(range.addr()) {
                routes.push(Route {
                    to: *range,
                    via: None,
                    metric: Some(FALLBACK_ROUTE_METRIC),
                });
            }
        }
        routes
    }

    /// Returns an uplink whose subnet overlaps none of the site's ranges.
    pub fn select_uplink(&self) -> Result<Uplink, Diagnostic> {
        for subnet in UPLINK_SUBNETS {
            let candidate = IpNet::V4(subnet);
            let overlaps_candidate = |range: &IpNet| range.contains(&candidate) || candidate.contains(range);
            if !self.iter_ranges().any(overlaps_candidate) {
                return Ok(Uplink { subnet });
            }
        }
        let [first, second, third] = UPLINK_SUBNETS;
        Err(
            Diagnostic::create_error("the site's addresses overlap every subnet for the VMs' uplink")
                .with_help(format!("keep {first}, {second} or {third} unused")),
        )
    }
}

/// Replaces a DNS name in the endpoint with the `vip`, because the name would resolve to the real cluster.
fn replace_endpoint_name(cluster: &mut Cluster) {
    if let Host::Name(_) = cluster.endpoint.host
        && let Some(vip) = &cluster.vip
    {
        cluster.endpoint.host = Host::Ip(vip.value);
        cluster.endpoint.port = cluster.controllers.first().map_or(0, get_api_port);
    }
}

fn check_etcd_is_internal(model: &SiteModel) -> Result<(), Diagnostic> {
    if let EtcdPlacement::External { .. } = model.cluster.etcd
        && let Some(node) = model.cluster_node.get_descendant(["etcd", "external"])
    {
        return Err(create_isolation_error("an etcd cluster")
            .with_label(&node.span, "this may hold a real cluster's data")
            .with_help("use a copy of the site in which a machine has the role `etcd`"));
    }
    Ok(())
}

fn check_endpoint_is_internal(model: &SiteModel) -> Result<(), Diagnostic> {
    let cluster = &model.cluster;
    let mut internal_ips = Vec::<IpAddr>::new();
    for entry in &model.entries {
        if entry.has_role(Role::Controller) {
            internal_ips.extend(entry.iter_all_addresses().map(|address| address.addr()));
            // Only a controller can hold the virtual address.
            internal_ips.extend(cluster.vip.as_deref());
        }
    }
    if cluster
        .endpoint
        .host
        .get_ip()
        .is_some_and(|ip| internal_ips.contains(&ip))
    {
        return Ok(());
    }
    let node = model.cluster_node.get_child("endpoint").unwrap_or(&model.cluster_node);
    Err(create_isolation_error(&cluster.endpoint.to_string())
        .with_label(&node.span, "this is neither a controller nor the `vip`")
        .with_help("use a copy of the site with its own controllers, and a `vip` or no `endpoint`"))
}

fn create_isolation_error(destination: &str) -> Diagnostic {
    Diagnostic::create_error(format!(
        "test VMs would connect to {destination}, outside their private LAN"
    ))
}

/// Returns the URLs, without their schemes, in the [`ETCD_URL_FLAGS`] of every component of `machine`.
fn list_etcd_addresses(machine: &Machine) -> Vec<&str> {
    let mut addresses = Vec::new();
    for (_, flags) in machine.components.iter_flags() {
        let values = ETCD_URL_FLAGS.iter().filter_map(|name| flags.get_value(name));
        for item in values.flat_map(|value| value.split([',', ';'])) {
            if let Some((_, address)) = item.split_once("://") {
                addresses.push(address);
            }
        }
    }
    addresses
}

fn adapt_link(link: &mut Link, machine: &Machine) {
    match &mut link.kind {
        LinkKind::Nic { mac, .. } => {
            mac.get_or_insert_with(|| generate_mac(machine, link.name.as_deref()));
        }
        // The other modes require support from a switch.
        LinkKind::Bond { mode, options, .. } => {
            *mode = BondMode::ActiveBackup;
            *options = BondOptions {
                miimon: Some(100),
                ..Default::default()
            };
        }
        LinkKind::Vlan { .. } => {}
    }
}

/// Appends a NIC on `uplink`, which replaces the site's router, name servers and DHCP server.
pub fn add_uplink(machine: &mut Machine, uplink: Uplink) {
    // The site's default route stays, because pod networks select their link by it. Two /1 routes take precedence.
    let create_half_route = |first_octet| Route {
        to: Ipv4Net::new_assert(Ipv4Addr::new(first_octet, 0, 0, 0), 1).into(),
        via: Some(uplink.get_router_address().into()),
        metric: None,
    };
    let address = Ipv4Net::new_assert(uplink.get_guest_address(), uplink.subnet.prefix_len());
    let uplink_link = Link {
        name: Some(UPLINK_NAME.into()),
        kind: LinkKind::Nic {
            mac: Some(generate_mac(machine, Some(UPLINK_NAME))),
            bond: None,
        },
        addresses: vec![Spanned {
            span: machine.span.clone(),
            value: address.into(),
        }],
        dhcp: false,
        gateways: Vec::new(),
        routes: vec![create_half_route(0), create_half_route(128)],
        mtu: None,
    };
    let network = &mut machine.network;
    for link in &mut network.links {
        link.dhcp = false;
    }
    network.links.push(uplink_link);
    network.dns = vec![uplink.get_dns_address().into()];
}

/// Returns the NICs of a machine that [`VmNetwork::adapt_machine`] has adapted.
pub fn list_nics(machine: &Machine) -> Vec<Nic> {
    let mut nics = Vec::new();
    for link in &machine.network.links {
        if let Some(mac) = link.get_mac() {
            nics.push(Nic {
                mac: mac.value,
                is_uplink: link.name.as_deref() == Some(UPLINK_NAME),
            });
        }
    }
    nics
}

/// Derives a MAC with QEMU's prefix from the names of the machine and the link.
fn generate_mac(machine: &Machine, link_name: Option<&str>) -> Spanned<Mac> {
    let Sha256(digest) = Sha256::from_contents(format!("{} {}", machine.name, link_name.unwrap_or_default()));
    Spanned {
        span: machine.span.clone(),
        value: Mac([0x52, 0x54, 0x00, digest[0], digest[1], digest[2]]),
    }
}
