//! Connection profiles for NetworkManager, in its keyfile format.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::conventions::{IPV4_GATEWAY_METRIC, IPV6_GATEWAY_METRIC, WIRED_NIC_PATTERNS, get_file_stem};
use super::ini::IniFile;
use crate::model::network::{BondMac, Link, LinkKind, Network, POD_LINK_PREFIXES};
use crate::platform::paths::KEYFILE_DIRECTORY;
use crate::render::generated::Generated;

/// The values in which the `[ipv4]` and `[ipv6]` sections differ.
struct Family {
    section: &'static str,
    unspecified_address: IpAddr,
    gateway_metric: u32,
    /// The kernel's metric for a route that has none, as with networkd. NetworkManager's depends on the device type.
    default_route_metric: u32,
}

const IPV4: Family = Family {
    section: "ipv4",
    unspecified_address: IpAddr::V4(Ipv4Addr::UNSPECIFIED),
    gateway_metric: IPV4_GATEWAY_METRIC,
    default_route_metric: 0,
};

const IPV6: Family = Family {
    section: "ipv6",
    unspecified_address: IpAddr::V6(Ipv6Addr::UNSPECIFIED),
    gateway_metric: IPV6_GATEWAY_METRIC,
    default_route_metric: 1024,
};

impl Family {
    fn is_ipv4(&self) -> bool {
        self.unspecified_address.is_ipv4()
    }

    fn contains_address(&self, address: IpAddr) -> bool {
        address.is_ipv4() == self.is_ipv4()
    }
}

pub(super) fn render_keyfiles(network: &Network) -> Vec<Generated> {
    let mut files = Vec::new();
    for (index, link) in network.links.iter().enumerate() {
        let is_primary = index == 0;
        let is_bond_member = matches!(link.kind, LinkKind::Nic { bond: Some(_), .. });
        let mut file = render_device_sections(link);
        if !is_bond_member {
            add_ip_section(&mut file, &IPV4, link, network, is_primary);
            add_ip_section(&mut file, &IPV6, link, network, is_primary);
        }
        let path = format!("{KEYFILE_DIRECTORY}{}.nmconnection", get_file_stem(link));
        // NetworkManager ignores a keyfile that other users can read.
        files.push(file.into_file(path, 0o600));
    }

    let mut pod_links_file = IniFile::default();
    let pod_link_patterns = POD_LINK_PREFIXES.map(|prefix| format!("interface-name:{prefix}*"));
    pod_links_file
        .add_section("device-pod-links")
        .set_list("match-device", pod_link_patterns, ",")
        .set_value("managed", "0");
    files.push(pod_links_file.into_file("/etc/NetworkManager/conf.d/50-pod-links.conf", 0o644));
    files.extend(render_inferred_mac(network));
    files
}

/// Sets a bond's inferred MAC as a connection default, which applies when the bond is next activated. In the keyfile
/// of an active bond, a new `cloned-mac-address` would make `nmcli device reapply` fail.
fn render_inferred_mac(network: &Network) -> Option<Generated> {
    let (bond_name, mac) = network.links.iter().find_map(|link| match link.kind {
        LinkKind::Bond {
            mac: Some(BondMac::Inferred(mac)),
            ..
        } => Some((get_file_stem(link), mac)),
        _ => None,
    })?;
    let mut file = IniFile::default();
    file.add_section("connection-bond-mac")
        .set_value("match-device", format_args!("interface-name:={bond_name}"))
        .set_value("ethernet.cloned-mac-address", mac);
    Some(file.into_file("/etc/NetworkManager/conf.d/50-bond-mac.conf", 0o644))
}

/// Returns the sections that match or create the device of `link`.
fn render_device_sections(link: &Link) -> IniFile {
    let connection_id = get_file_stem(link);
    let mut file = IniFile::default();
    file.add_section("connection")
        .set_value("id", connection_id)
        .set_value("uuid", derive_uuid(connection_id));
    if link.get_mac().is_none() {
        file.set_values("interface-name", &link.name);
    }
    // Zero means unlimited retries: the switch may start long after the machine.
    file.set_value("autoconnect-retries", 0);
    match &link.kind {
        LinkKind::Nic { mac, bond } => {
            file.set_value("type", "ethernet");
            if let Some(bond) = bond {
                file.set_value("master", bond).set_value("slave-type", "bond");
            }
            if link.is_any_nic() {
                file.set_value("autoconnect-priority", -1);
                file.add_section("match")
                    .set_list("interface-name", WIRED_NIC_PATTERNS, ";");
            }
            // `mac-address` matches the permanent MAC.
            file.add_section("ethernet").set_values("mac-address", mac);
        }
        LinkKind::Bond { mode, options, mac } => {
            file.set_value("type", "bond");
            file.add_section("bond")
                .set_value("mode", mode)
                .set_values("miimon", options.miimon)
                .set_values("updelay", options.updelay)
                .set_values("downdelay", options.downdelay)
                .set_values("arp_interval", options.arp_interval)
                .set_list("arp_ip_target", &options.arp_ip_target, ",")
                .set_values("lacp_rate", options.lacp_rate)
                .set_values("min_links", options.min_links)
                .set_values("xmit_hash_policy", options.xmit_hash_policy)
                .set_values("primary", &options.primary);
            file.add_section("ethernet");
            if let Some(BondMac::Declared(mac)) = mac {
                file.set_value("cloned-mac-address", mac);
            }
        }
        LinkKind::Vlan { id, parent } => {
            file.set_value("type", "vlan");
            file.add_section("vlan")
                .set_value("id", id)
                .set_value("parent", derive_uuid(parent));
            file.add_section("ethernet");
        }
    }
    file.set_values("mtu", link.mtu);
    file
}

fn add_ip_section(file: &mut IniFile, family: &Family, link: &Link, network: &Network, is_primary: bool) {
    file.add_section(family.section);
    if !link.has_family_of(family.unspecified_address) {
        file.set_value("method", "disabled");
        return;
    }
    let is_automatic = if family.is_ipv4() {
        link.dhcp
    } else {
        link.accepts_router_advertisements()
    };
    file.set_value("method", if is_automatic { "auto" } else { "manual" });
    // The absence of router advertisements must not deactivate a link whose address is static.
    file.set_value("may-fail", is_automatic && !family.is_ipv4());
    let static_addresses = link.iter_static_addresses();
    let family_addresses = static_addresses.filter(|address| family.contains_address(address.addr()));
    for (number, address) in (1..).zip(family_addresses) {
        file.set_value(format_args!("address{number}"), address);
    }
    add_routes(file, family, link, is_automatic);

    let name_servers = network.select_name_servers(link);
    file.set_list(
        "dns",
        name_servers.filter(|server| family.contains_address(*server)),
        ";",
    );
    if is_primary {
        file.set_list("dns-search", &network.search, ";");
    }
    if is_automatic {
        add_autoconfiguration(file, family, link, network);
    }
}

/// Adds the gateway and the routes of `link` in `family`. `is_automatic` is whether the section has `method=auto`.
fn add_routes(file: &mut IniFile, family: &Family, link: &Link, is_automatic: bool) {
    let mut routes = Vec::new();
    let gateway = link.gateways.iter().find(|gateway| family.contains_address(**gateway));
    if let Some(gateway) = gateway {
        if is_automatic {
            // NetworkManager accepts `gateway` only with a static address.
            routes.push(format!("0.0.0.0/0,{gateway}"));
        } else {
            file.set_value("gateway", gateway);
        }
    }
    if gateway.is_some() || is_automatic {
        file.set_value("route-metric", family.gateway_metric);
    }
    for route in &link.routes {
        if family.contains_address(route.to.addr()) {
            let next_hop = route.via.unwrap_or(family.unspecified_address);
            let metric = route.metric.unwrap_or(family.default_route_metric);
            routes.push(format!("{},{next_hop},{metric}", route.to));
        }
    }
    for (number, route) in (1..).zip(routes) {
        file.set_value(format_args!("route{number}"), route);
    }
}

/// Adds the settings for DHCPv4, or for IPv6 router advertisements.
fn add_autoconfiguration(file: &mut IniFile, family: &Family, link: &Link, network: &Network) {
    let has_static_gateway = network.iter_gateways().any(|gateway| family.contains_address(gateway));
    file.set_value("ignore-auto-dns", !network.dns.is_empty())
        .set_value("never-default", has_static_gateway);
    if family.is_ipv4() {
        file.set_value("dhcp-client-id", "mac")
            .set_value("dhcp-timeout", i32::MAX);
        return;
    }
    // NetworkManager cannot disable SLAAC separately. With this token, SLAAC derives the static address.
    let token = link
        .addresses
        .iter()
        .find_map(|address| get_interface_identifier(address.addr()));
    file.set_value("dhcp-duid", "ll")
        .set_value("ra-timeout", i32::MAX)
        .set_value("ip6-privacy", 0)
        .set_value("addr-gen-mode", "eui64")
        .set_values("token", token);
}

/// Returns the last 64 bits of an IPv6 `address`, unless they are all zero.
fn get_interface_identifier(address: IpAddr) -> Option<Ipv6Addr> {
    let IpAddr::V6(address) = address else { return None };
    let identifier = address & Ipv6Addr::from_bits(u64::MAX.into());
    (!identifier.is_unspecified()).then_some(identifier)
}

/// Encodes `link_name`, which has at most 15 bytes, as a connection UUID. A VLAN refers to its parent by UUID, which
/// does not depend on the parent's kernel name.
fn derive_uuid(link_name: &str) -> String {
    let digits = format!("{:0<32}", hex::encode(link_name));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..digits.len()];
    groups.map(|range| &digits[range]).join("-")
}
