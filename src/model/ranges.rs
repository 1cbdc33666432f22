//! The pod and Service ranges, and the addresses that are derived from them.

use std::net::IpAddr;

use ipnet::IpNet;

use super::entry::MachineEntry;
use super::network::{add_offset, count_host_bits, find_in_family, get_family_name};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::site::cluster as settings;
use crate::tree::Spanned;

const API_SERVICE_OFFSET: u128 = 1;
const DNS_SERVICE_OFFSET: u128 = 10;
/// The smallest range that contains [`DNS_SERVICE_OFFSET`].
const MIN_SERVICE_HOST_BITS: u8 = 4;
/// Some Kubernetes releases reject a larger range.
const MAX_SERVICE_HOST_BITS: u8 = 20;

/// Each list has one range per address family. The first Service range defines the primary family, which is first.
pub struct Ranges {
    pub pods: Vec<Spanned<IpNet>>,
    pub services: Vec<Spanned<IpNet>>,
}

impl Ranges {
    pub(super) fn resolve_ranges(settings: &settings::Cluster, entries: &[MachineEntry]) -> Result<Self, Diagnostics> {
        let pod_cidr = &settings.pod_cidr;
        let service_cidr = &settings.service_cidr;
        let mut diagnostics = Diagnostics::default();
        diagnostics.extend(check_range_list("pod_cidr", pod_cidr));
        diagnostics.extend(check_range_list("service_cidr", service_cidr));
        if diagnostics.has_errors() {
            return Err(diagnostics);
        }

        let mut ranges = Self {
            pods: Vec::new(),
            services: service_cidr.value.clone(),
        };
        ranges.pods = ranges.sort_primary_first(pod_cidr);
        let has_same_families =
            pod_cidr.len() == service_cidr.len() && pod_cidr.iter().all(|range| ranges.has_family_of(range.addr()));
        if !has_same_families {
            let pod_label = format!("the pod range is {}", ranges.format_pod_cidrs());
            let service_label = format!("the Service range is {}", ranges.format_service_cidrs());
            let error = Diagnostic::create_error("`pod_cidr` and `service_cidr` are not in the same families")
                .with_label(&pod_cidr.span, pod_label)
                .with_label(&service_cidr.span, service_label)
                .with_help("give both an IPv4 range, both an IPv6 range, or both one of each");
            return Err(error.into());
        }

        for (pod_range, service_range) in ranges.pods.iter().zip(&ranges.services) {
            diagnostics.extend(check_service_range(service_range, pod_range));
            diagnostics.extend(check_subnet_overlap("pod_cidr", pod_range, entries));
            diagnostics.extend(check_subnet_overlap("service_cidr", service_range, entries));
            for node in entries.iter().filter(|entry| entry.is_node()) {
                diagnostics.extend(check_node_family(node, service_range));
            }
        }
        diagnostics.convert_to_result(ranges)
    }

    pub fn is_ipv6_primary(&self) -> bool {
        self.services[0].addr().is_ipv6()
    }

    /// Returns a copy of `networks` in which those of the primary family are first.
    pub fn sort_primary_first(&self, networks: &[Spanned<IpNet>]) -> Vec<Spanned<IpNet>> {
        let mut sorted = networks.to_vec();
        sorted.sort_by_key(|network| network.addr().is_ipv6() != self.is_ipv6_primary());
        sorted
    }

    /// Returns whether the cluster uses the address family of `ip`.
    pub fn has_family_of(&self, ip: IpAddr) -> bool {
        find_in_family(&self.services, ip).is_some()
    }

    /// Returns the cluster IP of the `kubernetes` Service.
    pub fn get_api_ip(&self) -> IpAddr {
        add_offset(self.services[0].network(), API_SERVICE_OFFSET)
    }

    /// Returns the cluster IP of the DNS Service.
    pub fn get_dns_ip(&self) -> IpAddr {
        add_offset(self.services[0].network(), DNS_SERVICE_OFFSET)
    }

    /// Returns the pod ranges, separated by commas.
    pub fn format_pod_cidrs(&self) -> String {
        format_cidrs(&self.pods)
    }

    /// Returns the Service ranges, separated by commas.
    pub fn format_service_cidrs(&self) -> String {
        format_cidrs(&self.services)
    }
}

fn format_cidrs(ranges: &[Spanned<IpNet>]) -> String {
    let cidrs: Vec<_> = ranges.iter().map(Spanned::to_string).collect();
    cidrs.join(",")
}

fn describe_bounds(range: &IpNet) -> String {
    format!("{range} covers {} to {}", range.network(), range.broadcast())
}

fn has_overlap(left: &IpNet, right: &IpNet) -> bool {
    left.contains(&right.network()) || right.contains(&left.network())
}

/// Checks that `ranges`, the value of `key`, has at most one range per family, and that no range has host bits set.
fn check_range_list(key: &str, ranges: &Spanned<Vec<Spanned<IpNet>>>) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    let has_one_per_family = match &ranges[..] {
        [_] => true,
        [first, second] => first.addr().is_ipv4() != second.addr().is_ipv4(),
        _ => false,
    };
    if !has_one_per_family {
        let message = format!("`{key}` takes one range, or one IPv4 and one IPv6");
        errors.push(Diagnostic::create_error(message).with_label(&ranges.span, ""));
    }
    for range in &ranges.value {
        let truncated = range.trunc();
        if truncated != range.value {
            let error = Diagnostic::create_error(format!("{range} is not the start of a range"))
                .with_label(&range.span, describe_bounds(&truncated))
                .with_help(format!("write {truncated}, or lengthen the prefix"));
            errors.push(error);
        }
    }
    errors
}

fn check_service_range(service_range: &Spanned<IpNet>, pod_range: &Spanned<IpNet>) -> Option<Diagnostic> {
    let host_bits = count_host_bits(service_range.value);
    if !(MIN_SERVICE_HOST_BITS..=MAX_SERVICE_HOST_BITS).contains(&host_bits) {
        let min_prefix = service_range.max_prefix_len() - MAX_SERVICE_HOST_BITS;
        let max_prefix = service_range.max_prefix_len() - MIN_SERVICE_HOST_BITS;
        let error = Diagnostic::create_error(format!("{service_range} is not a usable size for `service_cidr`"))
            .with_label(&service_range.span, "")
            .with_help(format!("use a prefix from /{min_prefix} to /{max_prefix}"));
        return Some(error);
    }
    has_overlap(service_range, pod_range).then(|| {
        Diagnostic::create_error("`service_cidr` and `pod_cidr` overlap")
            .with_label(&service_range.span, describe_bounds(service_range))
            .with_label(&pod_range.span, describe_bounds(pod_range))
            .with_help("change one of the two ranges")
    })
}

/// Returns an error for the first of `entries` with a subnet that overlaps `range`, a value of `key`.
fn check_subnet_overlap(key: &str, range: &Spanned<IpNet>, entries: &[MachineEntry]) -> Option<Diagnostic> {
    entries.iter().find_map(|entry| {
        let address = entry.iter_all_addresses().find(|address| has_overlap(address, range))?;
        let message = format!("the subnet of {}, {}, overlaps `{key}`", entry.name, address.trunc());
        let error = Diagnostic::create_error(message)
            .with_label(&address.span, "")
            .with_label(&range.span, describe_bounds(range))
            .with_help(format!("set `cluster.{key}` to a range that your networks do not use"));
        Some(error)
    })
}

/// Returns an error if `node` has no address in the family of `service_range`.
fn check_node_family(node: &MachineEntry, service_range: &Spanned<IpNet>) -> Option<Diagnostic> {
    if find_in_family(&node.addresses, service_range.addr()).is_some() {
        return None;
    }
    let family = get_family_name(service_range.addr());
    let error = Diagnostic::create_error(format!("this node has no {family} address"))
        .with_label(&node.addresses[0].span, "")
        .with_label(&service_range.span, format!("the Service range is {service_range}"))
        .with_help("add one, or set `pod_cidr` and `service_cidr` in the families that the nodes have");
    Some(error)
}
