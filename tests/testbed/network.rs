//! Real systemd-networkd and NetworkManager apply the generated files.

use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use firesteel::ignition::Config;

use crate::harness::{Guest, Host, Testbed, ensure_contains_all, wait_until, wait_with_timeout};
use crate::support::Site;

const CONFIGURATION_TIMEOUT: Duration = Duration::from_secs(180);

/// Passes `script` to `run_script` until one output contains every text in `expected`.
#[track_caller]
fn wait_for_output(run_script: &mut impl FnMut(&str) -> Result<String>, script: &str, expected: &[&str]) {
    let condition = format!("`{script}` prints the expected output");
    wait_with_timeout(CONFIGURATION_TIMEOUT, &condition, || {
        ensure_contains_all(&run_script(script)?, expected)
    });
}

/// Only the machines under test are powered on, and they run no Kubernetes.
const LINKS_SITE: &str = r#"
cluster: {name: links}
defaults:
  roles: [worker]
profiles:
  idle:
    match: {name: "?[12]"}
    systemd:
      units: [{name: kubelet.service, mask: true}]
  static:
    network:
      gateway: [192.0.2.1, 2001:db8::1]
      dns: [192.0.2.53, 2001:db8::53]
      search: [example.org, lab.example.org]
      mtu: 1400
      routes:
        - {to: 203.0.113.0/25, via: 192.0.2.2, metric: 7}
        - {to: 203.0.113.128/25}
        - {to: 2001:db8:7::/48, via: fe80::7}
        - {to: 0.0.0.0/0, via: 192.0.2.2, metric: 10}
        - {to: "::/0", via: 2001:db8::2, metric: 10}
      post_up:
        - "false"
        - "ip route replace {{cluster.service_cidr}} via {{machine.ip}}"
        - echo "100% $((1 + 1)) it's" >>/run/post-up
  leased:
    network: {dhcp: true}
machines:
  - {name: cp1, ~roles: [controller, etcd], mac: 52:54:00:00:00:11, address: 192.0.2.11/24}
  - {name: a1, extends: [static], mac: 52:54:00:00:00:21, address: [192.0.2.21/24, 2001:db8::21/64]}
  - {name: a2, extends: [static], mac: 52:54:00:00:00:22, address: [192.0.2.22/24, 2001:db8::22/64], os: fcos}
  - {name: b1, extends: [leased], mac: 52:54:00:00:00:31, address: [192.0.2.31/24, 2001:db8::31/64]}
  - {name: b2, extends: [leased], mac: 52:54:00:00:00:32, address: [192.0.2.32/24, 2001:db8::32/64], os: fcos}
  - {name: c1, extends: [leased], address: 192.0.2.41/24, mac: 52:54:00:00:00:41, network: {gateway: 192.0.2.1}}
  - {name: c2, extends: [leased], address: 192.0.2.42/24, mac: 52:54:00:00:00:42, network: {gateway: 192.0.2.1}, os: fcos}
  - {name: d1, address: 192.0.2.51/24}
  - {name: d2, address: 192.0.2.52/24, os: fcos}
"#;

/// Offers a router other than the site's gateway, and also sends IPv6 router advertisements.
const DHCP_SERVER_SCRIPT: &str = "ip address add 192.0.2.3/24 dev lan; ip address add 2001:db8::3/64 dev lan
    exec dnsmasq --no-daemon --conf-file=/dev/null --port=0 --leasefile-ro --interface=lan \
        --dhcp-range=192.0.2.0,static,255.255.255.0 --dhcp-option=option:router,192.0.2.3 \
        --dhcp-range=2001:db8::,ra-only,64 --enable-ra";

#[test]
fn applies_addresses_and_routes_with_both_network_managers() {
    let testbed = Testbed::create_empty();
    testbed.build_site(LINKS_SITE);
    let reservations =
        [31, 32, 41, 42].map(|host_number| format!("--dhcp-host=52:54:00:00:00:{host_number},192.0.2.{host_number}"));
    testbed.spawn_on_lan("dhcp", &format!("{DHCP_SERVER_SCRIPT} {}", reservations.join(" ")));

    for (machines, check_network) in [
        ([("a1", 21), ("a2", 22)], check_static_network as fn(&Host, u8)),
        ([("b1", 31), ("b2", 32)], check_dhcp_network),
        ([("c1", 41), ("c2", 42)], check_site_gateway_overrides_dhcp),
        ([("d1", 51), ("d2", 52)], check_default_interface),
    ] {
        let hosts = machines.map(|(name, host_number)| (testbed.get_host(name), host_number));
        for (host, _) in &hosts {
            host.power_on();
        }
        for (host, host_number) in hosts {
            check_network(&host, host_number);
            host.power_off();
        }
    }
}

fn check_static_network(host: &Host, host_number: u8) {
    let run_script = &mut |script: &str| host.try_run_script(script);
    let addresses = [
        &*format!("192.0.2.{host_number}/24"),
        &format!("2001:db8::{host_number}/64"),
        "mtu 1400",
    ];
    let routes = [
        "default via 192.0.2.1",
        "default via 2001:db8::1",
        "203.0.113.0/25 via 192.0.2.2 dev enp1s0 proto static metric 7",
        "203.0.113.128/25 dev enp1s0",
        "2001:db8:7::/48 via fe80::7",
        &format!("10.96.0.0/16 via 192.0.2.{host_number}"),
        "10.244.11.0/24 via 192.0.2.11",
        "10.244.254.0/24 via 192.0.2.254",
    ];
    wait_for_output(run_script, "ip address show enp1s0", &addresses);
    wait_for_output(run_script, "ip route; ip -6 route", &routes);
    wait_for_output(
        run_script,
        "resolvectl dns; resolvectl domain",
        &["192.0.2.53 2001:db8::53", "example.org", "lab.example.org"],
    );
    wait_for_output(run_script, "cat /run/post-up", &["100% 2 it's"]);
    let metrics = [
        ("default via 192.0.2.1", 0),
        ("default via 192.0.2.2", 10),
        ("203.0.113.128/25", 0),
        ("default via 2001:db8::1", 1),
        ("default via 2001:db8::2", 10),
        ("2001:db8:7::/48", 1024),
    ];
    wait_for_route_metrics(host, &metrics);

    // A pod's link and a foreign route persist across a restart of the manager.
    host.run_script(
        "ip link add cni0 up type bridge; ip address add 10.9.9.1/24 dev cni0
         ip route add 10.8.8.0/24 via 192.0.2.8 proto static
         if [ -e /usr/bin/nmcli ]; then systemctl restart NetworkManager; nm-online --wait-for-startup
         else systemctl restart systemd-networkd; /usr/lib/systemd/systemd-networkd-wait-online -i enp1s0; fi",
    );
    wait_for_output(
        run_script,
        "nmcli -t device 2>/dev/null | grep cni0 || networkctl list cni0",
        &["unmanaged"],
    );
    wait_for_output(
        run_script,
        "ip route; ip address show cni0",
        &["10.8.8.0/24", "10.9.9.1/24"],
    );

    // Another link flaps from here on, which must not delay `post_up` or the pod routes.
    host.run_script(
        "rm /run/post-up
         systemd-run sh -c 'while sleep 0.1; do ip link set cni0 down; ip link set cni0 up; done'",
    );
    host.set_carrier("enp1s0", false);
    wait_until("the address is removed", || {
        host.try_run_script("[ -z \"$(ip address show to 192.0.2.0/24)\" ]")
    });
    host.set_carrier("enp1s0", true);
    wait_for_output(run_script, "ip address show enp1s0", &addresses);
    wait_for_output(run_script, "ip route; ip -6 route", &routes);
    wait_for_output(run_script, "cat /run/post-up", &["100% 2 it's"]);

    // The kernel drops every route of a link that is down for even a moment.
    host.run_script("ip link set enp1s0 down; ip link set enp1s0 up");
    wait_for_output(run_script, "ip route; ip -6 route", &routes);
}

fn check_dhcp_network(host: &Host, host_number: u8) {
    let run_script = &mut |script: &str| host.try_run_script(script);
    wait_for_output(
        run_script,
        "ip -4 address show dynamic",
        &[&format!("192.0.2.{host_number}/24")],
    );
    wait_for_output(run_script, "ip -6 address", &[&format!("2001:db8::{host_number}/64")]);
    wait_for_output(
        run_script,
        "ip route; ip -6 route",
        &[
            "default via 192.0.2.3",
            "via fe80::ff:fe00:1 dev enp1s0 proto ra",
            "10.244.11.0/24",
        ],
    );
    wait_for_route_metrics(
        host,
        &[("default via 192.0.2.3", 0), ("default via fe80::ff:fe00:1", 1)],
    );
    // The router advertisement allows autoconfiguration, and the manager must add no second address.
    let filter = r#".[].addr_info[] | select(.protocol != "kernel_ra").local // empty"#;
    let addresses = host.run_script(&format!(
        "ip -json -6 address show enp1s0 scope global | jq -r '{filter}'"
    ));
    assert_eq!(addresses, format!("2001:db8::{host_number}"));
}

/// Each of `expected` is an `ip route show` selector, and the lowest metric of its routes. If a router advertisement
/// arrives before the manager configures the link, the kernel adds a route with metric 1024 before the manager's.
#[track_caller]
fn wait_for_route_metrics(host: &Host, expected: &[(&str, u32)]) {
    for (selector, expected_metric) in expected {
        let family = if selector.contains(':') { "-6" } else { "-4" };
        let script = format!("ip -json {family} route show {selector} | jq 'map(.metric // 0) | min'");
        let condition = format!("{selector} has metric {expected_metric} on {}", host.name);
        wait_with_timeout(CONFIGURATION_TIMEOUT, &condition, || {
            let metric = host.try_run_script(&script)?;
            ensure!(metric == expected_metric.to_string(), "the metric is {metric}");
            Ok(())
        });
    }
}

fn check_site_gateway_overrides_dhcp(host: &Host, host_number: u8) {
    let run_script = &mut |script: &str| host.try_run_script(script);
    wait_for_output(
        run_script,
        "ip -4 address show dynamic",
        &[&format!("192.0.2.{host_number}/24")],
    );
    wait_for_output(run_script, "ip route show default", &["via 192.0.2.1 "]);
    assert_eq!(host.run_script("ip route show default").lines().count(), 1);
    wait_for_route_metrics(host, &[("default", 0)]);
}

fn check_default_interface(host: &Host, host_number: u8) {
    let run_script = &mut |script: &str| host.try_run_script(script);
    wait_for_output(
        run_script,
        "ip address show enp1s0",
        &[&format!("192.0.2.{host_number}/24")],
    );
    // The host has no gateway, and its programs need a route to reach Services.
    wait_for_output(
        run_script,
        "ip route get 10.96.0.1",
        &[&format!("src 192.0.2.{host_number}")],
    );
}

const BONDS_SITE: &str = r#"
cluster: {name: bonds}
machines:
  - {name: cp1, roles: [controller], mac: 52:54:00:00:00:11, address: 192.0.2.11/24}
  - name: db1
    roles: [etcd]
    os: OS
    mac: 52:54:00:00:00:42
    address: 192.0.2.41/24
    network:
      interface: bond0
      gateway: 192.0.2.1
      routes: [{to: 198.51.100.0/24, via: 203.0.113.1}]
      post_up: [ip route replace 10.7.0.0/16 dev san]
      interfaces:
        lan0: {mac: 52:54:00:00:00:41}
        lan1: {mac: 52:54:00:00:00:42}
        lan2: {mac: 52:54:00:00:00:43}
        lan3: {mac: 52:54:00:00:00:44}
        bond0: {bond: {members: [lan0, lan1], options: {primary: lan0, updelay: 200}}, mtu: 9000}
        bond1: {bond: {members: [lan2], mode: 802.3ad, options: {lacp_rate: fast, xmit_hash_policy: layer3+4}}}
        san: {vlan: {id: 100, link: bond0}, address: [203.0.113.41/24, 2001:db8:5::41/64]}
        oob: {vlan: {id: 7, link: lan3}, address: 10.1.0.41/24, mtu: 1400}
"#;

/// The NICs have these names by the time this site is applied.
const DHCP_BOND_SITE: &str = r#"
cluster: {name: bonds}
machines:
  - {name: cp1, roles: [controller], mac: 52:54:00:00:00:11, address: 192.0.2.11/24}
  - name: db1
    roles: [etcd]
    os: OS
    mac: 52:54:00:00:00:42
    address: 192.0.2.41/24
    network:
      dhcp: true
      interface: bond0
      interfaces: {lan0: {}, lan1: {}, bond0: {bond: {members: [lan0, lan1]}}}
"#;

/// Builds `site_text` with `os` in place of the placeholder `OS`.
fn build_site(site_text: &str, os: &str) -> Site {
    let site = Site::from_text(&site_text.replace("os: OS", &format!("os: {os}")));
    site.expect_success("build");
    site
}

/// Replaces the guest's links with those of [`DHCP_BOND_SITE`], and serves the reservation from another NIC on the hub.
fn assert_bond_gets_reserved_address(guest: &mut Guest, os: &str) {
    let manager = if os == "fcos" {
        "NetworkManager"
    } else {
        "systemd-networkd"
    };
    guest.run_script(&format!(
        "systemctl stop {manager} systemd-networkd.socket
         for link in bond0 bond1 oob; do ip link delete $link; done
         rm -rf /etc/systemd/network/00-* /etc/NetworkManager/system-connections/* /run/NetworkManager/*
         ip netns add dhcp; ip link set lan3 netns dhcp
         ip -n dhcp address add 192.0.2.3/24 dev lan3; ip -n dhcp link set lan3 up
         printf '%s\\n' 'interface lan3' 'start 192.0.2.200' 'end 192.0.2.210' 'option subnet 255.255.255.0' \\
           'lease_file /run/leases' 'static_lease 52:54:00:00:00:42 192.0.2.41' >/run/udhcpd.conf
         systemd-run --property=NetworkNamespacePath=/run/netns/dhcp busybox udhcpd -f /run/udhcpd.conf"
    ));
    let site = build_site(DHCP_BOND_SITE, os);
    let config: Config = serde_json::from_str(&site.read_file("out/db1.ign")).unwrap();
    for file in &config.storage.files {
        if !file.path.to_lowercase().contains("/network") {
            continue;
        }
        let contents = BASE64_STANDARD.encode(file.contents.decode_contents().unwrap());
        let mode = file.mode.unwrap();
        guest.run_script(&format!(
            "echo {contents} | base64 -d | install -D -m {mode:o} /dev/stdin {}",
            file.path
        ));
    }
    guest.run_script(&format!("systemctl start {manager}"));
    let run_script = &mut |script: &str| guest.try_run_script(script);
    wait_for_output(
        run_script,
        "ip address show bond0",
        &["ether 52:54:00:00:00:42", "192.0.2.41/24", "dynamic"],
    );
}

/// Uses a VM, since the kernel that runs the tests may support neither bonds nor VLANs.
fn check_bonds_and_vlans(os: &str) {
    let site = build_site(BONDS_SITE, os);
    let macs = [
        "52:54:00:00:00:41",
        "52:54:00:00:00:42",
        "52:54:00:00:00:43",
        "52:54:00:00:00:44",
    ];
    let mut guest = Guest::boot_on_hub(&site.get_path("out/db1.ign"), &macs);
    guest.wait_for_console_text("db1 is up");
    let run_script = &mut |script: &str| guest.try_run_script(script);
    let bond_details = [
        "192.0.2.41/24",
        "mtu 9000",
        "ether 52:54:00:00:00:42",
        "mode active-backup",
        "miimon 100 updelay 200",
    ];
    wait_for_output(run_script, "ip -details address show bond0", &bond_details);
    wait_for_output(
        run_script,
        "cat /proc/net/bonding/bond0",
        &["Primary Slave: lan0", "Currently Active Slave: lan0"],
    );
    for member in ["lan0", "lan1"] {
        wait_for_output(
            run_script,
            &format!("ip link show {member}"),
            &["mtu 9000", "master bond0"],
        );
    }
    wait_for_output(
        run_script,
        "ip -details link show bond1",
        &["mode 802.3ad", "lacp_rate fast", "xmit_hash_policy layer3+4"],
    );
    wait_for_output(run_script, "ip link show lan2", &["master bond1"]);
    let vlan_details = [
        "san@bond0",
        "mtu 9000",
        "802.1Q id 100",
        "203.0.113.41/24",
        "2001:db8:5::41/64",
    ];
    wait_for_output(run_script, "ip -details address show san", &vlan_details);
    wait_for_output(
        run_script,
        "ip -details address show oob",
        &["oob@lan3", "mtu 1400", "802.1Q id 7", "10.1.0.41/24"],
    );
    let routes = [
        "default via 192.0.2.1 dev bond0",
        "198.51.100.0/24 via 203.0.113.1 dev san",
        "10.7.0.0/16 dev san",
    ];
    wait_for_output(run_script, "ip route", &routes);

    wait_for_output(
        run_script,
        "ip link set lan0 down; cat /proc/net/bonding/bond0",
        &["Currently Active Slave: lan1"],
    );
    run_script("ip link set san down; ip link set san up").unwrap();
    wait_for_output(run_script, "ip route", &routes);

    assert_bond_gets_reserved_address(&mut guest, os);
}

#[test]
fn creates_bonds_and_vlans_with_networkd() {
    check_bonds_and_vlans("flatcar");
}

#[test]
fn creates_bonds_and_vlans_with_network_manager() {
    check_bonds_and_vlans("fcos");
}
