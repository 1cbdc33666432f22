//! Resolves a machine's `address`, `mac` and `network` into a validated list of links.

mod addressing;
mod bond;
mod interfaces;
mod ip;
mod link;
#[cfg(test)]
pub(crate) mod tests;
mod topology;

use std::net::IpAddr;

use ipnet::IpNet;

use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::site::Mac;
use crate::site::network as settings;
use crate::tree::Spanned;
pub(super) use ip::{add_offset, convert_to_integer, count_host_bits, describe_reserved_address};
pub use ip::{find_in_family, get_family_name};
pub use link::{BondMac, Link, LinkKind, POD_LINK_PREFIXES, Route};

/// Above the kernel's defaults, so that a route from `post_up` or an add-on takes precedence.
const SERVICE_ROUTE_METRIC: u32 = 2048;
/// The kubelet gives pods no more name servers than this.
const MAX_NAME_SERVERS: usize = 3;

#[derive(Clone, Debug)]
pub struct Network {
    /// The primary link is first, and its addresses start with the machine's `address`.
    pub links: Vec<Link>,
    /// The machine's `mac`, by which network boot identifies it.
    pub mac: Option<Spanned<Mac>>,
    pub dns: Vec<IpAddr>,
    pub search: Vec<String>,
    pub post_up: Vec<String>,
    pub warnings: Vec<Diagnostic>,
    machine_address_count: usize,
}

impl Network {
    /// `addresses` and `mac` are the machine's own keys. A missing setting is reported at `machine_span`.
    pub fn resolve_network(
        addresses: &[Spanned<IpNet>],
        mac: Option<&Spanned<Mac>>,
        settings: &settings::Network,
        machine_span: &Span,
    ) -> Result<Self, Diagnostics> {
        let mut diagnostics = Diagnostics::default();
        addressing::check_machine_addresses(addresses, machine_span, &mut diagnostics);
        let mut links = topology::resolve_links(addresses, mac, settings, &mut diagnostics);
        addressing::check_link_addresses(&links, &mut diagnostics);
        diagnostics.collect_errors(bond::infer_dhcp_mac(&mut links, mac, machine_span));
        // An invalid address would also cause an error for every gateway and route.
        if !diagnostics.has_errors() {
            addressing::assign_routes(&mut links, settings, &mut diagnostics);
            addressing::check_dns(&links, settings, &mut diagnostics);
        }
        for command in settings.post_up.iter().filter(|command| command.contains('\0')) {
            let error = Diagnostic::create_error("a command cannot contain a NUL character")
                .with_label(&command.span, "")
                .with_help("remove the character");
            diagnostics.add_diagnostic(error);
        }
        diagnostics.convert_to_result(Self {
            warnings: collect_warnings(&links[0], settings, machine_span),
            links,
            mac: mac.cloned(),
            dns: settings.dns.iter().map(|server| server.value).collect(),
            search: settings.search.iter().map(|domain| domain.value.clone()).collect(),
            post_up: settings.post_up.iter().map(|command| command.value.clone()).collect(),
            machine_address_count: addresses.len(),
        })
    }

    /// Routes each of `service_ranges` that has no route onto the primary link. kube-proxy rewrites a connection's
    /// destination only after the kernel has found a route for it.
    pub fn add_service_routes(&mut self, service_ranges: &[Spanned<IpNet>]) {
        for range in service_ranges {
            let address = range.addr();
            let is_routed = self
                .links
                .iter()
                .any(|link| link.find_longest_prefix(address).is_some());
            let primary_link = &mut self.links[0];
            if !is_routed && !primary_link.dhcp && primary_link.has_family_of(address) {
                primary_link.routes.push(Route {
                    to: range.value,
                    via: None,
                    metric: Some(SERVICE_ROUTE_METRIC),
                });
            }
        }
    }

    /// Returns the link that has the machine's `address`.
    pub fn get_primary_link(&self) -> &Link {
        &self.links[0]
    }

    /// Returns the machine's `address`, which has at most one item per family.
    pub fn get_machine_addresses(&self) -> &[Spanned<IpNet>] {
        &self.get_primary_link().addresses[..self.machine_address_count]
    }

    /// Returns the addresses of every link, starting with the machine's `address`.
    pub fn iter_all_addresses(&self) -> impl Iterator<Item = &Spanned<IpNet>> {
        self.links.iter().flat_map(|link| &link.addresses)
    }

    /// Returns each declared MAC once, starting with the machine's `mac`.
    pub fn iter_macs(&self) -> impl Iterator<Item = &Spanned<Mac>> {
        let machine_mac = self.mac.as_ref().map(|mac| mac.value);
        let link_macs = self.links.iter().filter_map(Link::get_mac);
        let other_macs = link_macs.filter(move |mac| Some(mac.value) != machine_mac);
        self.mac.iter().chain(other_macs)
    }

    /// Returns at most one gateway per family.
    pub fn iter_gateways(&self) -> impl Iterator<Item = IpAddr> {
        self.links.iter().flat_map(|link| link.gateways.iter().copied())
    }

    /// Returns the name servers to configure on `link`. systemd-resolved queries each server only through its link.
    pub fn select_name_servers(&self, link: &Link) -> impl Iterator<Item = IpAddr> {
        let is_routed_over_link = move |server: &IpAddr| self.select_link(*server).name == link.name;
        self.dns.iter().copied().filter(is_routed_over_link)
    }

    /// Returns the first link with the most specific route to `destination`, else the first that has its family.
    fn select_link(&self, destination: IpAddr) -> &Link {
        let compute_rank = |link: &&Link| (link.find_longest_prefix(destination), link.has_family_of(destination));
        // `max_by_key` returns the last of several equal items.
        let best_link = self.links.iter().rev().max_by_key(compute_rank);
        best_link.expect("every network has a primary link")
    }
}

fn collect_warnings(primary_link: &Link, settings: &settings::Network, machine_span: &Span) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    if let Some(excess_server) = settings.dns.get(MAX_NAME_SERVERS) {
        let warning = Diagnostic::create_warning("more than three name servers")
            .with_rule("name-servers")
            .with_label(&excess_server.span, "pods never query this server")
            .with_help("keep three; the lists of all layers are concatenated, and `~dns` replaces the inherited list");
        warnings.push(warning);
    }
    if primary_link.is_any_nic() {
        let warning = Diagnostic::create_warning("no setting specifies which NIC has this machine's address")
            .with_rule("any-nic")
            .with_label(machine_span, "correct only while exactly one NIC is connected")
            .with_help("set `mac`, or `network.interface` to the NIC's name");
        warnings.push(warning);
    }
    warnings
}
