use std::assert_matches;

use serde::Deserialize;

use super::*;

#[derive(Deserialize)]
struct NetworkKeys {
    address: Vec<Spanned<IpNet>>,
    mac: Option<Spanned<Mac>>,
    #[serde(default)]
    network: settings::Network,
}

/// Resolves `yaml`, which has a machine's `address`, `mac` and `network`.
pub fn resolve_sample_network(yaml: &str) -> Network {
    let node = crate::tree::parse_test_yaml(yaml);
    let keys: NetworkKeys = node.decode_as().unwrap();
    Network::resolve_network(&keys.address, keys.mac.as_ref(), &keys.network, &node.span)
        .unwrap_or_else(|diagnostics| panic!("{diagnostics}"))
}

pub const BONDED_MACHINE: &str = "
mac: 52:54:00:00:00:42
address: [192.0.2.41/24, 2001:db8::41/64]
network:
  interface: bond0
  gateway: [192.0.2.1, fe80::1]
  dns: [192.0.2.53, 2001:db8::53]
  search: [example.org]
  routes: [{to: 198.51.100.0/24, via: 203.0.113.1, metric: 7}]
  interfaces:
    lan0: {mac: 52:54:00:00:00:41}
    lan1: {mac: 52:54:00:00:00:42}
    bond0: {bond: {members: [lan0, lan1], mode: 802.3ad, options: {lacp_rate: fast}}, mtu: 9000}
    san: {vlan: {id: 100, link: bond0}, address: 203.0.113.41/24}
";

#[test]
fn inherits_bond_mtu_in_members_and_vlans() {
    let network = resolve_sample_network(BONDED_MACHINE);
    let mtus: Vec<_> = network.links.iter().map(|link| link.mtu).collect();
    assert_eq!(mtus, [Some(9000); 4]);
}

#[test]
fn assigns_machine_mac_to_bond_and_lists_each_nic_once() {
    let network = resolve_sample_network(BONDED_MACHINE);
    let macs: Vec<_> = network.iter_macs().map(ToString::to_string).collect();
    assert_eq!(macs, ["52:54:00:00:00:42", "52:54:00:00:00:41"]);
    assert_matches!(
        network.get_primary_link().kind,
        LinkKind::Bond {
            mac: Some(BondMac::Declared(Mac([.., 0x42]))),
            ..
        }
    );
}

#[test]
fn assigns_route_to_link_of_next_hop() {
    let network = resolve_sample_network(BONDED_MACHINE);
    let links_with_routes = network.links.iter().filter(|link| !link.routes.is_empty());
    let names: Vec<_> = links_with_routes.map(|link| link.name.as_deref()).collect();
    assert_eq!(names, [Some("san")]);
}

#[test]
fn selects_primary_link_by_machine_mac() {
    let network = resolve_sample_network(
        "{address: 192.0.2.5/24, mac: 52:54:00:00:00:02, network: {mtu: 1400, interfaces:
           {a: {mac: 52:54:00:00:00:01}, b: {mac: 52:54:00:00:00:02, address: 192.0.2.6/24}}}}",
    );
    assert_eq!(network.get_primary_link().name.as_deref(), Some("b"));
    assert_eq!(network.links[0].mtu, Some(1400));
    assert_eq!(network.links[1].mtu, None);
    assert_eq!(network.get_machine_addresses().len(), 1);
    assert_eq!(network.iter_all_addresses().count(), 2);
}

#[test]
fn accepts_both_addresses_of_point_to_point_subnet() {
    let network = resolve_sample_network("{address: 192.0.2.0/31, network: {interface: eno1, gateway: 192.0.2.1}}");
    assert_eq!(network.iter_gateways().count(), 1);
    assert_eq!(network.warnings, []);
}

#[test]
fn assigns_name_server_to_link_with_route() {
    let network = resolve_sample_network(
        "{address: 192.0.2.5/24, network: {interface: a, gateway: 203.0.113.1,
           dns: [192.0.2.53, 198.51.100.53], interfaces: {b: {address: 203.0.113.5/24}}}}",
    );
    let list_servers = |link_index: usize| Vec::from_iter(network.select_name_servers(&network.links[link_index]));
    assert_eq!(list_servers(0), [network.dns[0]]);
    assert_eq!(list_servers(1), [network.dns[1]]);
}
