//! Files for systemd-networkd.

use super::conventions::{IPV4_GATEWAY_METRIC, IPV6_GATEWAY_METRIC, WIRED_NIC_PATTERNS, get_file_stem};
use super::ini::IniFile;
use crate::model::network::{BondMac, Link, LinkKind, Network, POD_LINK_PREFIXES};
use crate::platform::paths::NETWORKD_DIRECTORY;
use crate::render::generated::Generated;

pub(super) fn render_networkd_files(network: &Network, may_hold_vip: bool) -> Vec<Generated> {
    let mut files = Vec::new();
    for (index, link) in network.links.iter().enumerate() {
        // networkd applies the first file that matches, so a file that matches any NIC must sort after the others.
        let sort_prefix = if link.is_any_nic() { "01" } else { "00" };
        let base_path = format!("{NETWORKD_DIRECTORY}{sort_prefix}-{}", get_file_stem(link));
        if let Some(netdev_file) = render_netdev_file(link) {
            files.push(netdev_file.into_file(format!("{base_path}.netdev"), 0o644));
        }
        let network_file = render_network_file(link, network, index == 0, may_hold_vip);
        files.push(network_file.into_file(format!("{base_path}.network"), 0o644));
    }

    let mut pod_links_file = IniFile::default();
    let pod_link_patterns = POD_LINK_PREFIXES.map(|prefix| format!("{prefix}*"));
    pod_links_file
        .add_section("Match")
        .set_list("Name", pod_link_patterns, " ");
    pod_links_file.add_section("Link").set_value("Unmanaged", "yes");
    files.push(pod_links_file.into_file(format!("{NETWORKD_DIRECTORY}02-pod-links.network"), 0o644));

    let mut daemon_file = IniFile::default();
    daemon_file
        .add_section("Network")
        .set_value("ManageForeignRoutes", "no")
        .set_value("ManageForeignRoutingPolicyRules", "no");
    files.push(daemon_file.into_file("/etc/systemd/networkd.conf.d/50-keep-routes.conf", 0o644));
    files
}

/// Returns the file that creates `link`, or `None` for a NIC.
fn render_netdev_file(link: &Link) -> Option<IniFile> {
    let mut file = IniFile::default();
    file.add_section("NetDev").set_value("Name", get_file_stem(link));
    match &link.kind {
        LinkKind::Nic { .. } => return None,
        LinkKind::Vlan { id, .. } => {
            file.set_value("Kind", "vlan");
            file.add_section("VLAN").set_value("Id", id);
        }
        LinkKind::Bond { mode, options, mac } => {
            let format_duration = |milliseconds: u32| format!("{milliseconds}ms");
            file.set_value("Kind", "bond")
                .set_values("MACAddress", mac.map(BondMac::get_address))
                .set_values("MTUBytes", link.mtu);
            file.add_section("Bond")
                .set_value("Mode", mode)
                .set_values("MIIMonitorSec", options.miimon.map(format_duration))
                .set_values("UpDelaySec", options.updelay.map(format_duration))
                .set_values("DownDelaySec", options.downdelay.map(format_duration))
                .set_values("ARPIntervalSec", options.arp_interval.map(format_duration))
                .set_values("ARPIPTargets", &options.arp_ip_target)
                .set_values("LACPTransmitRate", options.lacp_rate)
                .set_values("MinLinks", options.min_links)
                .set_values("TransmitHashPolicy", options.xmit_hash_policy);
        }
    }
    Some(file)
}

fn render_network_file(link: &Link, network: &Network, is_primary: bool, may_hold_vip: bool) -> IniFile {
    let mut file = IniFile::default();
    add_match_section(&mut file, link);
    file.add_section("Link")
        .set_values("MTUBytes", link.mtu)
        .set_value("RequiredForOnline", if is_primary { "routable" } else { "no" });

    let uses_dhcpv4 = link.dhcp && link.addresses.iter().any(|address| address.addr().is_ipv4());
    let accepts_advertisements = link.accepts_router_advertisements();
    file.add_section("Network")
        .set_values("DHCP", uses_dhcpv4.then_some("ipv4"))
        .set_values("Address", link.iter_static_addresses())
        .set_values("DNS", network.select_name_servers(link));
    if is_primary {
        file.set_list("Domains", &network.search, " ");
    }
    file.set_value(
        "LinkLocalAddressing",
        if link.has_ipv6_address() { "ipv6" } else { "no" },
    );
    file.set_value("IPv6AcceptRA", if accepts_advertisements { "yes" } else { "no" });
    if is_primary && may_hold_vip {
        file.set_value("KeepConfiguration", "static");
    }
    add_dependent_links(&mut file, link, network);

    let use_dns = (!network.dns.is_empty()).then_some("no");
    if uses_dhcpv4 {
        let has_static_gateway = network.iter_gateways().any(|gateway| gateway.is_ipv4());
        // A reservation is keyed by the MAC, which is also the identifier during network boot.
        file.add_section("DHCPv4")
            .set_value("ClientIdentifier", "mac")
            .set_value("UseHostname", "no")
            .set_value("RouteMetric", IPV4_GATEWAY_METRIC)
            .set_values("UseDNS", use_dns)
            .set_values("UseGateway", has_static_gateway.then_some("no"));
    }
    if accepts_advertisements {
        file.add_section("IPv6AcceptRA")
            .set_value("UseAutonomousPrefix", "no")
            .set_values("UseDNS", use_dns)
            .set_value("RouteMetric", IPV6_GATEWAY_METRIC);
        file.add_section("DHCPv6")
            .set_value("UseAddress", "no")
            .set_values("UseDNS", use_dns);
    }
    add_route_sections(&mut file, link);
    file
}

fn add_match_section(file: &mut IniFile, link: &Link) {
    file.add_section("Match");
    match &link.kind {
        // A bond overwrites the current MAC of its members.
        LinkKind::Nic {
            mac: Some(mac),
            bond: Some(_),
        } => file.set_value("PermanentMACAddress", mac),
        // A VLAN has its parent's MAC, but a different type.
        LinkKind::Nic { mac: Some(mac), .. } => file.set_value("MACAddress", mac).set_value("Type", "ether"),
        _ if link.is_any_nic() => file
            .set_list("Name", WIRED_NIC_PATTERNS, " ")
            .set_value("Type", "ether"),
        _ => file.set_value("Name", get_file_stem(link)),
    };
}

/// Adds the VLANs on `link`, and the bond of which it is a member, to the `[Network]` section.
fn add_dependent_links(file: &mut IniFile, link: &Link, network: &Network) {
    for other in &network.links {
        match (&link.kind, &other.kind) {
            (_, LinkKind::Vlan { parent, .. }) if parent == get_file_stem(link) => {
                file.set_value("VLAN", get_file_stem(other));
            }
            (LinkKind::Nic { bond: Some(bond), .. }, LinkKind::Bond { options, .. })
                if bond == get_file_stem(other) =>
            {
                file.set_value("Bond", bond);
                if options.primary.as_deref() == link.name.as_ref() {
                    file.set_value("PrimarySlave", "yes");
                }
            }
            _ => {}
        }
    }
}

fn add_route_sections(file: &mut IniFile, link: &Link) {
    for gateway in &link.gateways {
        let metric = if gateway.is_ipv4() {
            IPV4_GATEWAY_METRIC
        } else {
            IPV6_GATEWAY_METRIC
        };
        file.add_section("Route")
            .set_value("Gateway", gateway)
            .set_value("Metric", metric);
    }
    for route in &link.routes {
        file.add_section("Route")
            .set_value("Destination", route.to)
            .set_values("Gateway", route.via)
            .set_values("Metric", route.metric);
    }
}
