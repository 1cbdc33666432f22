//! The pod ranges: whether each node gets a block, and with `cni: routed`, each node's block and routes.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::network::{Network, add_offset, convert_to_integer, count_host_bits, find_in_family, get_family_name};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::site::network::Cni;
use crate::tree::Spanned;

/// Maximum size of `node_range`, for each address of which a node has a route.
const MAX_HOST_BITS: u8 = 16;
/// A whole IPv6 subnet exceeds [`MAX_HOST_BITS`], so the default `node_range` has this size: `::0` to `::fff`.
const DEFAULT_IPV6_HOST_BITS: u8 = 12;
/// The controller manager exits if an IPv6 range has more blocks.
const MAX_IPV6_BLOCK_BITS: u8 = 16;

/// The keys of `cluster` that define the pod network, and the `address` of each machine that uses it.
pub(super) struct Inputs<'a> {
    pub cni: Cni,
    pub pod_cidr: &'a [Spanned<IpNet>],
    pub node_range: &'a [Spanned<IpNet>],
    pub node_prefix: &'a Spanned<u8>,
    pub node_prefix_v6: &'a Spanned<u8>,
    pub controller_addresses: Vec<&'a [Spanned<IpNet>]>,
    /// Of every machine that runs a kubelet, including the controllers.
    pub node_addresses: Vec<&'a [Spanned<IpNet>]>,
}

#[derive(Clone, Debug)]
pub struct PodNetwork {
    pub cni: Cni,
    /// One per family, the primary family first.
    pub ranges: Vec<PodRange>,
}

#[derive(Clone, Copy, Debug)]
pub struct PodRange {
    pub cidr: IpNet,
    /// The prefix length of one node's block.
    pub node_prefix: u8,
    /// With `cni: routed`, the node at index N of this range owns block N of `cidr`.
    pub node_range: Option<IpNet>,
}

impl PodNetwork {
    pub(super) fn resolve_pod_network(inputs: &Inputs) -> Result<Self, Diagnostics> {
        let mut diagnostics = Diagnostics::default();
        for (index, range) in inputs.node_range.iter().enumerate() {
            diagnostics.collect_errors(check_node_range(range, &inputs.node_range[..index], inputs.pod_cidr));
        }
        if diagnostics.has_errors() {
            return Err(diagnostics);
        }
        let mut ranges = Vec::new();
        for cidr in inputs.pod_cidr {
            ranges.extend(diagnostics.collect_errors(PodRange::resolve_range(cidr, inputs)));
        }
        diagnostics.convert_to_result(Self {
            cni: inputs.cni,
            ranges,
        })
    }

    /// Returns the template variable `pods` of the node that has `network`.
    pub fn build_template_context(&self, network: &Network) -> Value {
        let cidrs = self.ranges.iter().map(|range| range.cidr);
        let mut routed_contexts = Vec::new();
        for range in &self.ranges {
            if let Some(address) = find_in_family(network.get_machine_addresses(), range.cidr.addr()) {
                routed_contexts.extend(range.build_routed_context(address.value));
            }
        }
        json!({
            "ipv4": cidrs.clone().find(|cidr| cidr.addr().is_ipv4()),
            "ipv6": cidrs.clone().find(|cidr| cidr.addr().is_ipv6()),
            "ipv6_first": self.ranges.first().is_some_and(|range| range.cidr.addr().is_ipv6()),
            "mtu": network.get_primary_link().mtu,
            "routed": routed_contexts,
        })
    }
}

/// Checks `range`, an item of `node_range`, against the items before it and against `pod_cidr`.
fn check_node_range(
    range: &Spanned<IpNet>,
    earlier_ranges: &[Spanned<IpNet>],
    pod_cidr: &[Spanned<IpNet>],
) -> Result<(), Diagnostic> {
    let family = get_family_name(range.addr());
    let create_error = |message: String, help: &str| {
        Diagnostic::create_error(message)
            .with_label(&range.span, "")
            .with_help(help)
    };
    if range.addr() != range.network() {
        let message = format!("{range} is not the start of a range");
        return Err(create_error(message, &format!("write {}", range.trunc())));
    }
    if find_in_family(earlier_ranges, range.addr()).is_some() {
        let message = format!("`node_range` has two {family} ranges");
        return Err(create_error(message, "keep one per family"));
    }
    if find_in_family(pod_cidr, range.addr()).is_none() {
        let message = format!("`pod_cidr` has no {family} range");
        return Err(create_error(message, "add one to `pod_cidr`, or remove this range"));
    }
    Ok(())
}

impl PodRange {
    fn resolve_range(cidr: &Spanned<IpNet>, inputs: &Inputs) -> Result<Self, Diagnostics> {
        let (prefix_key, node_prefix) = match cidr.value {
            IpNet::V4(_) => ("node_prefix", inputs.node_prefix),
            IpNet::V6(_) => ("node_prefix_v6", inputs.node_prefix_v6),
        };
        let max_prefix = cidr.max_prefix_len() - 2;
        if !(cidr.prefix_len()..=max_prefix).contains(node_prefix) {
            let help = format!("`{prefix_key}` must be at least the prefix of `pod_cidr`, and at most {max_prefix}");
            let error = Diagnostic::create_error(format!("{cidr} cannot be divided into blocks of /{node_prefix}"))
                .with_label(&cidr.span, "")
                .with_label(&node_prefix.span, format!("`{prefix_key}` is {node_prefix}"))
                .with_help(help);
            return Err(error.into());
        }
        let mut range = Self {
            cidr: cidr.trunc(),
            node_prefix: node_prefix.value,
            node_range: None,
        };
        if inputs.cni == Cni::Routed {
            range.node_range = range.resolve_node_range(cidr, inputs)?;
        } else {
            range.check_block_count(cidr, prefix_key, inputs.node_addresses.len())?;
        }
        Ok(range)
    }

    /// Returns the base 2 logarithm of the number of blocks.
    fn count_block_bits(&self) -> u8 {
        self.node_prefix - self.cidr.prefix_len()
    }

    /// Checks that the controller manager can allocate a block to each of `node_count` nodes.
    fn check_block_count(&self, cidr: &Spanned<IpNet>, prefix_key: &str, node_count: usize) -> Result<(), Diagnostic> {
        let create_error = |message: String, help: String| {
            Diagnostic::create_error(message)
                .with_label(&cidr.span, "")
                .with_help(help)
        };
        let block_bits = self.count_block_bits();
        let node_prefix = self.node_prefix;
        if cidr.addr().is_ipv6() && block_bits > MAX_IPV6_BLOCK_BITS {
            let message = format!("{cidr} has more blocks of /{node_prefix} than Kubernetes can allocate");
            let min_prefix = node_prefix - MAX_IPV6_BLOCK_BITS;
            return Err(create_error(message, format!("narrow `pod_cidr` to /{min_prefix}")));
        }
        let block_count = 1_u64 << block_bits;
        if node_count as u64 > block_count {
            let message = format!("{cidr} has a /{node_prefix} block for only {block_count} of the {node_count} nodes");
            let help = format!("widen `pod_cidr`, or raise `{prefix_key}`");
            return Err(create_error(message, help));
        }
        Ok(())
    }

    /// Returns the `node_range` in the family of `cidr`, which defaults to the first controller's subnet.
    ///
    /// Fails unless every node is in that range, and has the whole range in its subnet.
    fn resolve_node_range(&self, cidr: &Spanned<IpNet>, inputs: &Inputs) -> Result<Option<IpNet>, Diagnostics> {
        let find_same_family = |networks| find_in_family(networks, cidr.addr());
        let declared_range = find_same_family(inputs.node_range);
        let controller_address = inputs.controller_addresses.iter().copied().find_map(find_same_family);
        let Some(origin) = declared_range.or(controller_address) else {
            return Ok(None);
        };
        let mut range = origin.trunc();
        if declared_range.is_none() && cidr.addr().is_ipv6() {
            let max_default_bits = self.count_block_bits().min(DEFAULT_IPV6_HOST_BITS);
            let host_bits = count_host_bits(range).min(max_default_bits);
            range = IpNet::new_assert(origin.addr(), 128 - host_bits).trunc();
        }
        let origin_label = match declared_range {
            Some(_) => "`node_range`",
            None => "`node_range` defaults to this controller's subnet",
        };
        let create_error = |message: String, cause: &Spanned<IpNet>, help: &str| {
            Diagnostic::create_error(message)
                .with_label(&cause.span, "")
                .with_label(&origin.span, origin_label)
                .with_help(help)
        };

        let max_host_bits = self.count_block_bits().min(MAX_HOST_BITS);
        if count_host_bits(range) > max_host_bits {
            let node_prefix = self.node_prefix;
            let min_prefix = range.max_prefix_len() - max_host_bits;
            let message = format!("`cni: routed` cannot assign a /{node_prefix} of {cidr} to every address in {range}");
            let help = format!(
                "set `node_range` to a /{min_prefix} that contains the nodes, widen `pod_cidr`, \
                 or choose `cni: flannel`"
            );
            return Err(create_error(message, cidr, &help).into());
        }

        let mut diagnostics = Diagnostics::default();
        for address in inputs.node_addresses.iter().copied().filter_map(find_same_family) {
            let ip = address.addr();
            if !range.contains(&ip) {
                let (first_ip, last_ip) = (range.network(), range.broadcast());
                let message = format!("`cni: routed` has blocks for {first_ip} to {last_ip}, but not for {ip}");
                let help = "if the nodes share one subnet, set `node_range` to cover them and widen `pod_cidr` to \
                            match; if not, choose `cni: flannel`";
                diagnostics.add_diagnostic(create_error(message, address, help));
            } else if !address.contains(&range) {
                let message = format!("`cni: routed` needs all of {range} on the subnet of {address}");
                let help = "correct the address's prefix, narrow `node_range`, or choose `cni: flannel`";
                diagnostics.add_diagnostic(create_error(message, address, help));
            }
        }
        diagnostics.convert_to_result(Some(range))
    }

    /// Returns the pod block of the node at `address`, or `None` if `node_range` is unset or does not contain it.
    pub fn compute_node_block(&self, address: IpAddr) -> Option<IpNet> {
        let node_index = self.compute_node_index(address)?;
        let offset = node_index.checked_shl(self.count_block_host_bits().into())?;
        IpNet::new(add_offset(self.cidr.network(), offset), self.node_prefix).ok()
    }

    /// Returns the base 2 logarithm of the number of addresses in one block.
    fn count_block_host_bits(&self) -> u8 {
        self.cidr.max_prefix_len() - self.node_prefix
    }

    /// Returns the index of `address` in `node_range`.
    fn compute_node_index(&self, address: IpAddr) -> Option<u128> {
        let range = self.node_range.filter(|range| range.contains(&address))?;
        Some(convert_to_integer(address) - convert_to_integer(range.network()))
    }

    /// Returns the block of the node at `address`, and the arguments with which `routes.sh` enumerates its routes.
    fn build_routed_context(&self, address: IpNet) -> Option<Value> {
        let range = self.node_range?;
        let ip = address.addr();
        // The kernel rejects a subnet's network or broadcast address as a next hop.
        let has_reserved_addresses = count_host_bits(address) > 1;
        let skips_first = has_reserved_addresses && range.network() == address.network();
        let skips_last = has_reserved_addresses && ip.is_ipv4() && range.broadcast() == address.broadcast();
        Some(json!({
            "family": if ip.is_ipv4() { "ip" } else { "ip6" },
            "multicast": if ip.is_ipv4() { "224.0.0.0/4" } else { "ff00::/8" },
            "cidr": self.cidr,
            "address": ip,
            "block": self.compute_node_block(ip)?,
            "node_prefix": self.node_prefix,
            "own_index": self.compute_node_index(ip)?,
            "first_index": u8::from(skips_first),
            "last_index": self.compute_node_index(range.broadcast())? - u128::from(skips_last),
            "block_sequence": format_address_sequence(self.cidr.network(), self.count_block_host_bits()),
            "next_hop_sequence": format_address_sequence(range.network(), 0),
        }))
    }
}

/// Formats the addresses `start + (index << shift)` as `FORMAT BASE SHIFT`, since shell integers are too small for IPv6.
///
/// `FORMAT` is a printf format for the 32 bits that vary with the index, and `BASE` is their value in `start`.
fn format_address_sequence(start: IpAddr, shift: u8) -> String {
    let IpAddr::V6(start) = start else {
        return format!("%d.%d.%d.%d {} {shift}", convert_to_integer(start));
    };
    let constant_low_segments = (shift / 16).min(6);
    let constant_low_bits = constant_low_segments * 16;
    let first_variable_segment = usize::from(6 - constant_low_segments);
    let mut segments = start.segments().map(|segment| format!("{segment:x}"));
    segments[first_variable_segment..first_variable_segment + 2].fill("%x".into());
    let base = (start.to_bits() >> constant_low_bits) as u32;
    format!("{} {base} {}", segments.join(":"), shift - constant_low_bits)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Runs `routes.sh` for the node at `address` with a stub for `ip`, and returns the batch commands.
    fn run_routes_script(range: &PodRange, address: IpNet) -> Vec<String> {
        let context = range.build_routed_context(address).unwrap();
        let variables = [
            "first_index",
            "last_index",
            "own_index",
            "node_prefix",
            "block_sequence",
            "next_hop_sequence",
        ];
        let arguments = variables.map(|name| context[name].to_string().replace('"', ""));
        let functions = include_str!("../../ignition/routed/routes.sh");
        let script = format!("ip() {{ cat; }}\n{functions}\nroute_blocks {}", arguments.join(" "));
        let output = Command::new("bash").args(["-c", &script]).output().unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        stdout.lines().map(String::from).collect()
    }

    #[test]
    fn routes_each_block_via_its_node_address() {
        for (cidr, node_prefix, node_range, address, expected_route_count) in [
            ("10.244.0.0/16", 24, "192.0.2.0/24", "192.0.2.11/24", 253),
            ("10.128.0.0/16", 26, "172.16.4.0/22", "172.16.5.0/16", 1023),
            ("10.244.0.0/16", 24, "192.0.2.128/26", "192.0.2.128/24", 63),
            ("fd00:10:244::/56", 64, "2001:db8::/120", "2001:db8::11/64", 254),
            ("fd00:10:244::/60", 68, "2001:db8::1:100/120", "2001:db8::1:111/64", 255),
            ("fd00::a:0/112", 120, "2001:db8::/120", "2001:db8::ff/64", 254),
        ] {
            let range = PodRange {
                cidr: cidr.parse().unwrap(),
                node_prefix,
                node_range: node_range.parse().ok(),
            };
            let address: IpNet = address.parse().unwrap();
            let routes = run_routes_script(&range, address);
            assert_eq!(routes.len(), expected_route_count, "{address}");
            for route in routes {
                let words: Vec<_> = route.split(' ').collect();
                let destination = words[2].parse().ok();
                let next_hop: IpAddr = words[4].parse().unwrap();
                assert_eq!(destination, range.compute_node_block(next_hop), "{route}");
                assert_ne!(next_hop, address.addr());
            }
        }
    }

    #[test]
    fn derives_block_from_host_bits() {
        let range = PodRange {
            cidr: "10.244.0.0/16".parse().unwrap(),
            node_prefix: 24,
            node_range: "192.0.2.0/24".parse().ok(),
        };
        let expected_block = "10.244.21.0/24".parse().ok();
        assert_eq!(range.compute_node_block([192, 0, 2, 21].into()), expected_block);
        assert_eq!(range.compute_node_block([192, 0, 3, 21].into()), None);
    }
}
