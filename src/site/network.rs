//! The `network` key of a layer. The doc comments of the fields are the user's reference.

use std::net::{IpAddr, Ipv4Addr};

use indexmap::IndexMap;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::addresses::deserialize_addresses;
use super::macros::define_keyword_enum;
use super::values::Mac;
use crate::tree::Spanned;

/// A machine's network configuration, other than its `address` and `mac`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// The default gateway, or one per address family.
    #[serde(deserialize_with = "deserialize_addresses")]
    pub gateway: Vec<Spanned<IpAddr>>,
    /// The IP addresses of the DNS servers. Pods use the first three.
    #[serde(deserialize_with = "deserialize_addresses")]
    pub dns: Vec<Spanned<IpAddr>>,
    /// The DNS search domains.
    pub search: Vec<Spanned<String>>,
    /// The MTU of the interface that has `address`, unless its entry in `interfaces` sets one.
    pub mtu: Option<Spanned<u16>>,
    /// Static routes. Each is added to the interface whose subnet contains its `via`.
    pub routes: Vec<Route>,
    /// Shell commands to run each time the link comes up.
    pub post_up: Vec<Spanned<String>>,
    /// Whether the IPv4 `address` comes from a DHCP reservation, and the IPv6 gateway from router advertisements.
    pub dhcp: bool,
    /// The interface that has `address`: a key of `interfaces`, or the name of a NIC.
    pub interface: Option<Spanned<String>>,
    /// NICs, bonds and VLANs, by name.
    #[schemars(with = "std::collections::BTreeMap<String, Interface>")]
    pub interfaces: IndexMap<String, Spanned<Interface>>,
}

/// A static route.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// The destination, such as `203.0.113.0/24`.
    #[serde(deserialize_with = "deserialize_addresses")]
    #[schemars(with = "String")]
    pub to: Spanned<IpNet>,
    /// The next hop. If unset, the destination is on-link.
    #[serde(default, deserialize_with = "deserialize_addresses")]
    #[schemars(!default)]
    pub via: Option<Spanned<IpAddr>>,
    /// The route's priority. Among routes to one destination, the lowest metric is preferred.
    pub metric: Option<u32>,
}

/// A NIC, unless it has `bond` or `vlan`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Interface {
    /// Selects the NIC by MAC address and renames it to this entry's key. If unset, the key must be the NIC's existing name.
    pub mac: Option<Spanned<Mac>>,
    /// Makes this interface a bond of NICs.
    pub bond: Option<Spanned<Bond>>,
    /// Makes this interface a tagged VLAN on another interface.
    pub vlan: Option<Spanned<Vlan>>,
    /// Additional addresses of the machine, each with its prefix length.
    #[serde(deserialize_with = "deserialize_addresses")]
    #[schemars(with = "Vec<String>")]
    pub address: Vec<Spanned<IpNet>>,
    /// The MTU. Bond members inherit the bond's MTU, and a VLAN inherits its parent's.
    pub mtu: Option<Spanned<u16>>,
    /// Static routes on this interface.
    pub routes: Vec<Route>,
}

/// A tagged VLAN.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Vlan {
    /// The VLAN ID, from 1 to 4094.
    pub id: Spanned<u16>,
    /// The parent interface: a key of `interfaces`.
    pub link: Spanned<String>,
}

/// An aggregation of several NICs.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bond {
    /// The member NICs: keys of `interfaces`.
    pub members: Vec<Spanned<String>>,
    /// The bonding mode. Default: `active-backup`, which needs no switch configuration.
    #[serde(default)]
    pub mode: BondMode,
    /// Options of the bonding driver, with the kernel's names.
    #[serde(default)]
    pub options: BondOptions,
}

/// Options of the bonding driver.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BondOptions {
    /// Milliseconds between checks of each member's carrier. Default: 100, unless `arp_interval` is set.
    pub miimon: Option<u32>,
    /// Milliseconds to wait before enabling a member whose carrier is restored.
    pub updelay: Option<u32>,
    /// Milliseconds to wait before disabling a member whose carrier is lost.
    pub downdelay: Option<u32>,
    /// Milliseconds between ARP probes. Replaces `miimon`.
    pub arp_interval: Option<u32>,
    /// The target addresses of the ARP probes.
    #[serde(deserialize_with = "deserialize_addresses")]
    pub arp_ip_target: Vec<Ipv4Addr>,
    /// For `802.3ad`: how often the switch should send LACP frames.
    pub lacp_rate: Option<LacpRate>,
    /// For `802.3ad`: the minimum number of active members for the bond to be up.
    pub min_links: Option<u32>,
    /// The headers that are hashed to select the member that sends a packet.
    pub xmit_hash_policy: Option<HashPolicy>,
    /// For `active-backup`, `balance-tlb` and `balance-alb`: the member to use whenever it is up.
    pub primary: Option<Spanned<String>>,
}

define_keyword_enum! {
    /// How a bond distributes traffic among its members.
    #[derive(Default)]
    BondMode {
        #[default]
        ActiveBackup = "active-backup",
        Lacp = "802.3ad",
        BalanceRr = "balance-rr",
        BalanceXor = "balance-xor",
        BalanceTlb = "balance-tlb",
        BalanceAlb = "balance-alb",
        Broadcast = "broadcast",
    }
}

define_keyword_enum! {
    /// Every 30 seconds, or every second.
    LacpRate { Slow = "slow", Fast = "fast" }
}

define_keyword_enum! {
    /// The headers that a bond hashes.
    HashPolicy {
        Layer2 = "layer2",
        Layer23 = "layer2+3",
        Layer34 = "layer3+4",
        Encap23 = "encap2+3",
        Encap34 = "encap3+4",
    }
}

define_keyword_enum! {
    /// The pod network: static routes between the nodes of one subnet, flannel's VXLAN, or none if you install a CNI yourself.
    #[derive(Default)]
    Cni { #[default] Routed = "routed", Flannel = "flannel", None = "none" }
}
