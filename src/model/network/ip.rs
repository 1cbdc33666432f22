//! Arithmetic and classification for addresses of either IP family.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::tree::Spanned;

/// Returns the first of `networks` that is in the family of `address`.
pub fn find_in_family(networks: &[Spanned<IpNet>], address: IpAddr) -> Option<&Spanned<IpNet>> {
    networks
        .iter()
        .find(|network| network.addr().is_ipv4() == address.is_ipv4())
}

pub fn get_family_name(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}

pub fn count_host_bits(network: IpNet) -> u8 {
    network.max_prefix_len() - network.prefix_len()
}

pub fn convert_to_integer(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// Returns the address that is `offset` after `start`. The sum must be within the family's address space.
pub fn add_offset(start: IpAddr, offset: u128) -> IpAddr {
    let sum = convert_to_integer(start) + offset;
    match start {
        IpAddr::V4(_) => Ipv4Addr::from_bits(sum as u32).into(),
        IpAddr::V6(_) => Ipv6Addr::from_bits(sum).into(),
    }
}

pub fn is_ipv6_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// Returns a description of `address`, such as "a loopback address", if no host in `subnet` can have it.
pub fn describe_reserved_address(address: IpAddr, subnet: IpNet) -> Option<&'static str> {
    // Point-to-point subnets reserve no address (RFC 3021, RFC 6164).
    let has_reserved_addresses = count_host_bits(subnet) > 1;
    let is_network_address = has_reserved_addresses && address == subnet.network();
    let is_subnet_broadcast = has_reserved_addresses && address.is_ipv4() && address == subnet.broadcast();
    if address.is_unspecified() {
        Some("the unspecified address")
    } else if address.is_loopback() {
        Some("a loopback address")
    } else if address.is_multicast() {
        Some("a multicast address")
    } else if address != address.to_canonical() {
        Some("an IPv4-mapped IPv6 address")
    } else if is_network_address {
        Some("the network address of the subnet")
    } else if is_subnet_broadcast || address == Ipv4Addr::BROADCAST {
        Some("the broadcast address")
    } else {
        None
    }
}
