//! Validation and rendering of a machine's network, the pod network and the `vip`.

use crate::support::{Site, assert_contains, assert_not_contains};

/// Returns a site with a controller and a worker. `cluster` and `worker` are additional keys in YAML flow style, so that
/// their errors are on [`CLUSTER_LINE`] and [`WORKER_LINE`].
fn create_site(cluster: &str, worker: &str) -> Site {
    Site::from_text(&format!(
        "cluster: {{name: lab, kubernetes: 1.34.3, {cluster}}}
machines:
  - {{name: cp1, roles: [controller, etcd], mac: 52:54:00:00:00:11, address: 192.0.2.11/24}}
  - {{name: w1, roles: [worker], {worker}}}
"
    ))
}

const WORKER_KEYS: &str = "mac: 52:54:00:00:00:21, address: 192.0.2.21/24";
const CLUSTER_LINE: usize = 1;
const WORKER_LINE: usize = 4;

fn create_site_with_network(network: &str) -> Site {
    create_site("", &format!("{WORKER_KEYS}, network: {{{network}}}"))
}

#[track_caller]
fn assert_rejected(site: Site, line: usize, expected_message: &str) {
    let errors = site.expect_build_failure();
    for expected in [expected_message, &format!("site.yaml:{line}:"), "help: "] {
        assert_contains(&errors, expected);
    }
}

#[test]
fn rejects_invalid_machine_addresses() {
    for (address, expected_message) in [
        ("192.0.2.0/24", "the network address of the subnet"),
        ("192.0.2.255/24", "the broadcast address"),
        ("127.0.0.2/8", "a loopback address"),
        ("224.0.0.5/24", "a multicast address"),
        ("192.0.2.21/0", "the whole address space"),
        ("192.0.2.21", "192.0.2.21"),
        ("[192.0.2.21/24, 192.0.2.22/24]", "two IPv4 addresses"),
        ("[192.0.2.21/24, fe80::21/64]", "link-local"),
    ] {
        assert_rejected(
            create_site("", &format!("mac: 52:54:00:00:00:21, address: {address}")),
            WORKER_LINE,
            expected_message,
        );
    }
}

#[test]
fn rejects_unreachable_gateways_routes_and_name_servers() {
    for (network, expected_message) in [
        ("gateway: 192.0.3.1", "192.0.3.1 is outside every subnet"),
        ("gateway: fe80::1", "fe80::1 is outside every subnet"),
        ("gateway: 192.0.2.21", "this machine's own address"),
        ("gateway: 192.0.2.255", "the broadcast address"),
        ("gateway: [192.0.2.1, 192.0.2.2]", "two IPv4 gateways"),
        (
            "routes: [{to: 10.0.0.0/8, via: 10.0.0.1}]",
            "10.0.0.1 is outside every subnet",
        ),
        ("routes: [{to: 10.0.0.1/8, via: 192.0.2.1}]", "write 10.0.0.0/8"),
        ("routes: [{to: 2001:db8::/32, via: 192.0.2.1}]", "use an IPv6 next hop"),
        ("routes: [{to: 2001:db8::/32}]", "no IPv6 address"),
        (
            "interfaces: {eno2: {address: 10.0.0.2/24, routes: [{to: 10.1.0.0/16, via: 192.0.2.1}]}}",
            "subnet of `eno2`",
        ),
        ("interfaces: {eno2: {address: 192.0.2.21/24}}", "has 192.0.2.21 twice"),
        ("dns: [2001:db8::53]", "no IPv6 address"),
        ("dns: [127.0.0.53]", "a loopback address"),
        ("search: ['a.example b.example']", "not a domain name"),
        (r#"search: ["a\n[Route]"]"#, "not a domain name"),
        ("mtu: 150", "too small for IPv4"),
    ] {
        assert_rejected(create_site_with_network(network), WORKER_LINE, expected_message);
    }
    let errors = create_site_with_network("dns: ['${_param:resolver']").expect_build_failure();
    assert_contains(&errors, "`${_param:resolver` is not a valid IP address");
}

#[test]
fn rejects_invalid_link_topology() {
    let format_bond = |bond_keys: &str| {
        format!("interfaces: {{a: {{}}, b: {{}}, bond0: {{bond: {{members: [a, b], {bond_keys}}}}}}}")
    };
    for (interfaces, expected_message) in [
        ("lan0: {}, bond0: {bond: {members: [lna0]}}", "did you mean `lan0`"),
        ("bond0: {bond: {members: []}}", "has no members"),
        ("bond0: {bond: {members: [bond0]}}", "is not a NIC"),
        (
            "a: {}, b0: {bond: {members: [a]}}, b1: {bond: {members: [a]}}",
            "already in `b0`",
        ),
        (
            "a: {address: 10.0.0.2/24}, b0: {bond: {members: [a]}}",
            "no addresses or routes",
        ),
        (
            "a: {mac: 52:54:00:00:00:21}, b0: {bond: {members: [a]}}",
            "set `network.interface` to `b0`",
        ),
        ("a: {mtu: 9000}, b0: {bond: {members: [a]}}", "would set 1500"),
        ("a: {}, v: {vlan: {id: 5, link: a}, mtu: 9000}", "`a` has only 1500"),
        ("a: {}, v: {vlan: {id: 4095, link: a}}", "not a VLAN id"),
        ("v: {vlan: {id: 5, link: eno1}}", "`eno1: {}`"),
        ("v: {vlan: {id: 5, link: v}}", "which is a VLAN"),
        (
            "a: {}, b0: {bond: {members: [a]}}, v: {vlan: {id: 5, link: a}}",
            "put it on `b0`",
        ),
        (
            "a: {}, v: {vlan: {id: 5, link: a}}, w: {vlan: {id: 5, link: a}}",
            "both VLAN 5 on `a`",
        ),
        (
            "a: {mac: 52:54:00:00:00:77}, b: {mac: 52-54-00-00-00-77}",
            "both the NIC",
        ),
        (
            "a: {}, b: {mac: 52:54:00:00:00:77, vlan: {id: 5, link: a}}",
            "only one of",
        ),
        ("a-name-of-16-chr: {}", "is not a valid link name"),
        ("../x: {}", "is not a valid link name"),
        ("'eth*': {}", "is not a valid link name"),
        ("lo: {}", "the kernel reserves"),
        ("cni0: {}", "reserved for the pod network"),
    ] {
        assert_rejected(
            create_site_with_network(&format!("interfaces: {{{interfaces}}}")),
            WORKER_LINE,
            expected_message,
        );
    }
    for (network, expected_message) in [
        ("interface: bond0".into(), "the link `bond0` is not declared"),
        (format!("interface: bnod0, {}", format_bond("")), "did you mean `bond0`"),
        (format_bond("mode: lacp"), "802.3ad"),
        (format_bond("options: {lacp_rate: fast}"), "needs `mode: 802.3ad`"),
        (format_bond("options: {miimom: 50}"), "did you mean `miimon`"),
        (format_bond("options: {primary: c}"), "not a member"),
        (format_bond("options: {arp_interval: 100}"), "must be set together"),
    ] {
        assert_rejected(create_site_with_network(&network), WORKER_LINE, expected_message);
    }
}

#[test]
fn rejects_mac_or_address_shared_between_machines() {
    for network in [
        "interfaces: {b: {mac: 52:54:00:00:00:11}}",
        "interfaces: {b: {address: 192.0.2.11/24}}",
    ] {
        let errors = create_site_with_network(network).expect_build_failure();
        assert!(errors.contains("name: cp1") && errors.contains("name: w1"), "{errors}");
    }
}

#[test]
fn rejects_pod_network_without_block_for_each_node() {
    for (cluster, expected_message) in [
        (
            "cni: flannel, pod_cidr: 10.244.0.0/24",
            "a /24 block for only 1 of the 2 nodes",
        ),
        (
            "cni: none, pod_cidr: 10.244.0.0/24",
            "a /24 block for only 1 of the 2 nodes",
        ),
        ("pod_cidr: 10.244.0.0/20", "set `node_range` to a /28"),
        ("node_prefix: 12", "cannot be divided into blocks of /12"),
        ("node_prefix: 31", "cannot be divided into blocks of /31"),
        ("node_range: 192.0.2.8/24", "write 192.0.2.0/24"),
        ("node_range: 2001:db8::/120", "no IPv6 range"),
    ] {
        assert_rejected(create_site(cluster, WORKER_KEYS), CLUSTER_LINE, expected_message);
    }
    for (cluster, address, expected_message) in [
        ("", "198.51.100.21/24", "choose `cni: flannel`"),
        ("", "192.0.2.21/25", "needs all of 192.0.2.0/24"),
        (
            "node_range: 192.0.2.0/28",
            "192.0.2.21/24",
            "192.0.2.0 to 192.0.2.15, but not for 192.0.2.21",
        ),
    ] {
        assert_rejected(
            create_site(cluster, &format!("mac: 52:54:00:00:00:21, address: {address}")),
            WORKER_LINE,
            expected_message,
        );
    }
}

#[test]
fn rejects_vip_that_is_assigned_or_outside_controller_subnet() {
    for (vip, expected_message) in [
        ("198.51.100.10", "`endpoint`"),
        ("2001:db8::10", "`endpoint`"),
        ("192.0.2.255", "the broadcast address"),
    ] {
        assert_rejected(
            create_site(&format!("vip: {vip}"), WORKER_KEYS),
            CLUSTER_LINE,
            expected_message,
        );
    }
    let errors = create_site("vip: 192.0.2.21", WORKER_KEYS).expect_build_failure();
    assert!(
        errors.contains("vip: 192.0.2.21") && errors.contains("name: w1"),
        "{errors}"
    );
}

#[test]
fn warns_about_excess_name_servers_and_unspecified_nic() {
    let site_with_four_servers = create_site_with_network("dns: [192.0.2.1, 192.0.2.2, 192.0.2.3, 192.0.2.4]");
    let warnings = site_with_four_servers.expect_exit_code("check", 0);
    assert_contains(&warnings, "more than three name servers");
    let site_without_mac = create_site("", "address: 192.0.2.21/24");
    assert_contains(&site_without_mac.expect_exit_code("check", 0), "which NIC");
}

#[test]
fn inherits_bond_mtu_and_matches_members_by_permanent_mac() {
    let network = "network: {interface: bond0, interfaces: {lan0: {mac: 5254.00ab.CDEF}, \
        bond0: {bond: {members: [lan0]}, mtu: 9000}, san: {vlan: {id: 100, link: bond0}}}}";
    let flatcar_site = create_site("", &format!("{WORKER_KEYS}, {network}"));
    let render_network_file = |name| flatcar_site.render_file("w1", &format!("/etc/systemd/network/00-{name}.network"));
    assert_contains(&render_network_file("san"), "MTUBytes=9000");
    assert_contains(&render_network_file("lan0"), "PermanentMACAddress=52:54:00:ab:cd:ef");
    let cni_config = flatcar_site.render_file("w1", "/etc/cni/net.d/10-routed.conflist");
    assert_contains(&cni_config, r#""mtu": 9000"#);

    let fcos_site = create_site("", &format!("{WORKER_KEYS}, os: fcos, {network}"));
    let render_keyfile = |name| {
        let path = format!("/etc/NetworkManager/system-connections/{name}.nmconnection");
        fcos_site.render_file("w1", &path)
    };
    assert_contains(&render_keyfile("san"), "mtu=9000");
    assert_contains(&render_keyfile("lan0"), "\nmac-address=52:54:00:ab:cd:ef");
}

#[test]
fn resolves_references_in_post_up() {
    let command = "ip route replace {{cluster.service_cidr}} via {{machine.ip}}";
    let site = create_site(
        "service_cidr: 172.20.0.0/22",
        &format!("{WORKER_KEYS}, network: {{post_up: ['{command}']}}"),
    );
    let script = site.render_file("w1", "/etc/firesteel/post-up/commands.sh");
    assert!(
        script.contains("'ip route replace 172.20.0.0/22 via 192.0.2.21'"),
        "{script}"
    );
}

#[test]
fn keeps_routed_config_size_independent_of_node_range() {
    let measure_config = |cluster: &str, prefix: u8| {
        let site = Site::from_text(&format!(
            "cluster: {{name: lab, kubernetes: 1.34.3, {cluster}}}
machines:
  - {{name: cp1, roles: [controller, etcd], mac: 52:54:00:00:00:11, address: 172.16.0.11/{prefix}}}
  - {{name: w1, roles: [worker], mac: 52:54:00:00:00:21, address: 172.16.0.21/{prefix}}}"
        ));
        site.expect_success("render w1").len()
    };
    let small_size = measure_config("", 24);
    let large_size = measure_config("pod_cidr: 100.64.0.0/10, node_prefix: 26", 16);
    assert!(
        large_size < 32_000 && large_size.abs_diff(small_size) < 200,
        "{small_size}, {large_size}"
    );
}

const NAMED_MEMBERS: &str = "eno1: {}, eno2: {}, bond0: {bond: {members: [eno1, eno2]}}";

#[test]
fn gives_machine_mac_to_dhcp_bond_with_named_members() {
    for primary in ["bond0", "tagged"] {
        let interfaces = format!("{NAMED_MEMBERS}, tagged: {{vlan: {{id: 5, link: bond0}}}}");
        let worker =
            format!("{WORKER_KEYS}, network: {{dhcp: true, interface: {primary}, interfaces: {{{interfaces}}}}}");
        let netdev = create_site("", &worker).render_file("w1", "/etc/systemd/network/00-bond0.netdev");
        assert_contains(&netdev, "MACAddress=52:54:00:00:00:21\n");
        let defaults = create_site("", &format!("{worker}, os: fcos"))
            .render_file("w1", "/etc/NetworkManager/conf.d/50-bond-mac.conf");
        assert_contains(
            &defaults,
            "match-device=interface-name:=bond0\nethernet.cloned-mac-address=52:54:00:00:00:21\n",
        );
    }
}

#[test]
fn keeps_mac_of_static_bond_with_named_members() {
    let site = create_site_with_network(&format!("interface: bond0, interfaces: {{{NAMED_MEMBERS}}}"));
    assert_not_contains(
        &site.render_file("w1", "/etc/systemd/network/00-bond0.netdev"),
        "MACAddress",
    );
}

#[test]
fn rejects_dhcp_bond_without_member_mac() {
    let network = format!("dhcp: true, interface: bond0, interfaces: {{{NAMED_MEMBERS}}}");
    let without_mac = create_site("", &format!("address: 192.0.2.21/24, network: {{{network}}}"));
    let with_mac_outside_bond =
        create_site_with_network(&network.replace("eno1: {}", "pxe: {mac: 52:54:00:00:00:21}, eno1: {}"));
    for site in [without_mac, with_mac_outside_bond] {
        assert_rejected(site, WORKER_LINE, "bond `bond0` uses DHCP, but has no MAC");
    }
}

#[test]
fn routes_service_range_only_on_node_without_route_to_it() {
    let route = "[Route]\nDestination=10.96.0.0/16\nMetric=2048\n";
    let read_settings =
        |network| create_site_with_network(network).render_file("w1", "/etc/systemd/network/00-_primary.network");
    assert_contains(&read_settings("mtu: 1500"), route);
    for network in [
        "gateway: 192.0.2.1",
        "dhcp: true",
        "routes: [{to: 10.0.0.0/8, via: 192.0.2.1}]",
    ] {
        assert_not_contains(&read_settings(network), route);
    }
}
