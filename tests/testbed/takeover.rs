//! `push` updates a cluster that an earlier release installed. `scripts/test-takeover` runs this test.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use crate::harness::{Host, Testbed, Writer, wait_until};
use crate::support::assert_contains;

const SITE: &str = r#"
cluster: {name: takeover, vip: 192.0.2.10}
defaults:
  ssh_keys: {file: id.pub}
  network: {gateway: 192.0.2.1, dns: [192.0.2.1]}
profiles:
  workers:
    match: {role: worker}
    proxy: {https: 'http://192.0.2.1:3128'}
    storage: {files: [{path: /etc/appended, append: [{inline: "{{secrets.token}}\n"}]}]}
machines:
  - {name: cp1, roles: [controller, etcd], mac: '52:54:00:00:00:11', address: 192.0.2.11/24}
  - {name: cp2, roles: [controller, etcd], mac: '52:54:00:00:00:12', address: 192.0.2.12/24, os: fcos}
  - {name: cp3, roles: [controller, etcd], mac: '52:54:00:00:00:13', address: 192.0.2.13/24}
  - {name: w1, roles: [worker], mac: '52:54:00:00:00:21', address: 192.0.2.21/24}
  - {name: w2, roles: [worker], mac: '52:54:00:00:00:22', address: 192.0.2.22/24, os: fcos}
"#;

const SWAP_UNIT_PATH: &str = "/etc/systemd/system/systemd-zram-setup.service";

/// Returns the digests of the host's keys and certificates, and the start time of its PID 1.
fn read_identity(host: &Host) -> String {
    host.run_script(
        "find /etc/kubernetes -type f '(' -path '*/pki/*' -o -name encryption.yaml ')' -exec sha256sum {} + | sort
        cut -d ' ' -f 22 /proc/1/stat",
    )
}

fn read_inventory_format(host: &Host) -> String {
    host.run_script("jq .format /etc/firesteel/inventory.json")
}

#[test]
#[ignore = "needs the earlier release's binary: run scripts/test-takeover"]
fn takes_over_cluster_of_earlier_release() {
    let earlier_binary = std::env::var("FIRESTEEL_EARLIER").expect("FIRESTEEL_EARLIER names the earlier binary");
    let testbed = Testbed::create_empty();
    let select_binary = |path: &str| {
        let link = testbed.get_lan_path("bin/firesteel");
        fs::remove_file(&link).unwrap();
        symlink(fs::canonicalize(path).unwrap(), link).unwrap();
    };
    testbed.generate_ssh_key("id");
    testbed.run_on_lan("umask 077 && echo 'user: {token: Xylophone1}' >secrets.yaml");
    select_binary(&earlier_binary);
    testbed.build_site(SITE);
    let hosts = testbed.list_hosts();
    // The earlier release's kubelet exits if it finds swap, so the hosts first boot with the swap unit masked.
    for host in &hosts {
        host.install_config(&host.get_config_path());
        symlink("/dev/null", host.get_disk_path(SWAP_UNIT_PATH)).unwrap();
    }
    testbed.power_on_all_hosts();
    testbed.wait_for_all_nodes();
    assert!(hosts.iter().all(|host| read_inventory_format(host) == "1"));
    testbed.run_kubectl("create secret generic earlier --from-literal=value=kept");
    testbed.start_pod("client", "w1");
    let server_address = testbed.start_pod("server", "w2").remove(0);
    let read_etcd_members = || hosts[0].run_script("etcd-admin ctl member list");
    let read_identities = || hosts.iter().map(read_identity).collect::<Vec<_>>();
    let identities = read_identities();
    let etcd_members = read_etcd_members();

    let writer = Writer::start_writes(&testbed);
    select_binary(env!("CARGO_BIN_EXE_firesteel"));
    assert_contains(&testbed.push_site(SITE, "--all").unwrap(), "Changed 5 machines.");
    let writes = writer.stop_and_verify_writes();
    assert!(
        writes.max_interval < Duration::from_secs(60),
        "the API was unavailable for {:?}",
        writes.max_interval
    );

    assert_eq!(read_identities(), identities);
    assert_eq!(read_etcd_members(), etcd_members);
    assert_eq!(
        testbed.run_kubectl("get secret earlier -o jsonpath={.data.value} | base64 -d"),
        "kept"
    );
    assert_eq!(testbed.run_kubectl("get pods -o jsonpath={..restartCount}"), "0 0");
    let response = testbed.try_fetch_from_pod("client", &format!("http://{server_address}:8080/"));
    assert_eq!(response.unwrap(), "server");
    let output = testbed.push_site(SITE, "--all").unwrap();
    assert_eq!(output.matches(": up to date\n").count(), hosts.len());
    for host in &hosts {
        assert_eq!(read_inventory_format(host), "2");
        assert_eq!(
            host.run_script("systemctl list-units --no-legend --state=failed"),
            "",
            "{}",
            host.name
        );
        assert_eq!(
            host.run_script("ip -4 route show default | wc -l"),
            "1",
            "{}",
            host.name
        );
    }
    assert_eq!(
        testbed
            .get_host("w1")
            .run_script("stat -c %a /etc/appended && cat /etc/appended"),
        "600\nXylophone1"
    );

    // The pushed files also boot, now with swap.
    testbed.power_off_all_hosts();
    for host in &hosts {
        fs::remove_file(host.get_disk_path(SWAP_UNIT_PATH)).unwrap();
    }
    testbed.power_on_all_hosts();
    writes.assert_all_stored(&testbed);
    for host in &hosts {
        wait_until("the kubelet is active", || {
            host.try_run_script("systemctl is-active kubelet.service")
        });
    }
}
