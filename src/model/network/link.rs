//! One resolved network link: a NIC, a bond or a VLAN.

use std::net::IpAddr;

use ipnet::IpNet;

use super::ip::find_in_family;
use crate::site::Mac;
use crate::site::network::{BondMode, BondOptions};
use crate::tree::Spanned;

/// The name prefixes of the links that pod networks create. The network managers must not manage those links.
pub const POD_LINK_PREFIXES: [&str; 9] = [
    "cni",
    "veth",
    "flannel",
    "cali",
    "tunl",
    "vxlan.calico",
    "cilium",
    "lxc",
    "kube-",
];

#[derive(Clone, Debug)]
pub struct Link {
    /// Only the primary link can be unnamed.
    pub name: Option<String>,
    pub kind: LinkKind,
    pub addresses: Vec<Spanned<IpNet>>,
    /// Whether the first IPv4 address is leased from a DHCP reservation.
    pub dhcp: bool,
    pub gateways: Vec<IpAddr>,
    pub routes: Vec<Route>,
    /// The declared MTU, or the one inherited from the link's bond or parent.
    pub mtu: Option<u16>,
}

#[derive(Clone, Debug)]
pub enum LinkKind {
    /// Matched by `mac`, else by the link's name, else as any wired NIC that has a carrier.
    Nic {
        mac: Option<Spanned<Mac>>,
        /// The name of the bond of which the NIC is a member.
        bond: Option<String>,
    },
    Bond {
        mode: BondMode,
        options: BondOptions,
        /// The MAC of one member, so that a DHCP reservation matches whichever member comes up first.
        mac: Option<BondMac>,
    },
    Vlan {
        id: u16,
        parent: String,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum BondMac {
    /// The `mac` of a member.
    Declared(Mac),
    /// The machine's `mac`, which is assumed to be a member's because no member declares one.
    Inferred(Mac),
}

impl BondMac {
    pub fn get_address(self) -> Mac {
        let (Self::Declared(mac) | Self::Inferred(mac)) = self;
        mac
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub to: IpNet,
    pub via: Option<IpAddr>,
    pub metric: Option<u32>,
}

impl Link {
    /// Returns the MAC by which the link is matched, if it is a NIC.
    pub fn get_mac(&self) -> Option<&Spanned<Mac>> {
        match &self.kind {
            LinkKind::Nic { mac, .. } => mac.as_ref(),
            _ => None,
        }
    }

    /// Returns whether the link matches any wired NIC, because it has neither a name nor a MAC.
    pub fn is_any_nic(&self) -> bool {
        self.name.is_none() && self.get_mac().is_none()
    }

    /// Returns whether the link has an address in the family of `address`.
    pub fn has_family_of(&self, address: IpAddr) -> bool {
        find_in_family(&self.addresses, address).is_some()
    }

    pub fn has_ipv6_address(&self) -> bool {
        self.addresses.iter().any(|address| address.addr().is_ipv6())
    }

    /// Returns the length of the longest prefix that routes `destination` over the link: 0 for a default route.
    pub(super) fn find_longest_prefix(&self, destination: IpAddr) -> Option<u8> {
        let subnets = self.addresses.iter().map(|address| address.value);
        let prefixes = subnets.chain(self.routes.iter().map(|route| route.to));
        let matching_prefixes = prefixes.filter(|prefix| prefix.contains(&destination));
        let max_length = matching_prefixes.map(|prefix| prefix.prefix_len()).max();
        let has_default_route = self
            .gateways
            .iter()
            .any(|gateway| gateway.is_ipv4() == destination.is_ipv4());
        max_length.or(has_default_route.then_some(0))
    }

    /// Returns the addresses that are not leased from DHCP.
    pub fn iter_static_addresses(&self) -> impl Iterator<Item = IpNet> {
        let addresses = self.addresses.iter().map(|address| address.value);
        let leased_address = addresses.clone().find(|address| self.dhcp && address.addr().is_ipv4());
        addresses.filter(move |address| Some(*address) != leased_address)
    }

    /// Returns whether router advertisements provide the IPv6 default route: with `dhcp`, and no IPv6 `gateway`.
    pub fn accepts_router_advertisements(&self) -> bool {
        self.dhcp && self.has_ipv6_address() && !self.gateways.iter().any(IpAddr::is_ipv6)
    }
}
