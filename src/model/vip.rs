//! The API server's virtual IP address, and the VRRP settings with which keepalived elects its holder.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::entry::MachineEntry;
use super::network::{Network, convert_to_integer, describe_reserved_address, find_in_family};
use crate::diagnostic::Diagnostic;
use crate::tree::Spanned;

/// Returns an error if one of `entries` has `vip` as an address.
pub(super) fn check_vip_unassigned(vip: &Spanned<IpAddr>, entries: &[MachineEntry]) -> Option<Diagnostic> {
    entries.iter().find_map(|entry| {
        let address = entry.iter_all_addresses().find(|address| address.addr() == vip.value)?;
        let error = Diagnostic::create_error(format!("the `vip` {vip} is also the address of {}", entry.name))
            .with_label(&vip.span, "")
            .with_label(&address.span, "")
            .with_help("choose an unused address: keepalived moves it between the controllers");
        Some(error)
    })
}

/// Checks that `vip` is a usable host address in the subnet of the controller that has `network`.
pub(super) fn check_vip_subnet(vip: &Spanned<IpAddr>, network: &Network) -> Result<(), Diagnostic> {
    const HELP: &str = "choose an unused address in the controllers' subnet";
    let addresses = network.get_machine_addresses();
    let address = find_in_family(addresses, vip.value).unwrap_or(&addresses[0]);
    if !address.contains(&vip.value) {
        let message = format!("the `vip` {vip} is outside the subnet of the controller at {address}");
        let subnet_label = format!("its subnet is {} to {}", address.network(), address.broadcast());
        return Err(Diagnostic::create_error(message)
            .with_label(&vip.span, "")
            .with_label(&address.span, subnet_label)
            .with_help(format!("{HELP}, or set `endpoint` to a load balancer")));
    }
    let is_gateway = network.iter_gateways().any(|gateway| gateway == vip.value);
    let description = match describe_reserved_address(vip.value, address.value) {
        Some(description) => description,
        None if is_gateway => "the gateway",
        None => return Ok(()),
    };
    Err(Diagnostic::create_error(format!("the `vip` {vip} is {description}"))
        .with_label(&vip.span, "")
        .with_help(HELP))
}

/// Returns the template variable `vip` of the controller that has `network`.
///
/// keepalived accepts any advertisement with its router ID, whatever address it carries, and there are only 255 IDs.
/// To separate the clusters on one LAN, the IPv4 password and the IPv6 multicast group encode `vip`.
pub fn build_template_context(vip: IpAddr, network: &Network) -> Value {
    let own_address = find_in_family(network.get_machine_addresses(), vip).map(|address| address.addr());
    let (password, group) = match vip {
        IpAddr::V4(vip) => (Some(format!("{:08x}", vip.to_bits())), None),
        IpAddr::V6(vip) => (None, Some(derive_multicast_group(vip))),
    };
    // Unequal priorities stagger the timers, so that two controllers seldom become master at the same time.
    let priority_level = own_address.map_or(0, get_last_byte) % 8;
    json!({
        "address": IpNet::from(vip),
        "own_address": own_address,
        "router_id": get_last_byte(vip).max(1),
        "priority": 1 + priority_level * 32,
        "password": password,
        "group": group,
    })
}

/// Returns `vip` with its first segment replaced by the prefix of transient link-local multicast groups.
fn derive_multicast_group(vip: Ipv6Addr) -> Ipv6Addr {
    let mut segments = vip.segments();
    segments[0] = 0xff12;
    segments.into()
}

fn get_last_byte(address: IpAddr) -> u8 {
    convert_to_integer(address) as u8
}
