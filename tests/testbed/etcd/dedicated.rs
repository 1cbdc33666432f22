//! Members that run on dedicated machines, with CAs imported from kubeadm.

use std::thread;
use std::time::Duration;

use anyhow::ensure;

use super::members::{
    BOOTSTRAP_LOG, NETWORK_DEFAULTS, assert_bootstrap_is_denied, assert_member_is_empty, assert_script_fails,
    get_cluster_id, wait_for_etcd_log, wait_for_members,
};
use crate::harness::{Host, Testbed, Writer, wait_until};

/// Returns a site with one controller and three etcd machines. `third_member` is the YAML of the last one's keys.
fn format_dedicated_site(third_member: &str) -> String {
    format!(
        "cluster: {{name: adopted, vip: 192.0.2.10}}
{NETWORK_DEFAULTS}
profiles:
  fast-probe: {{match: {{role: etcd}}, probes: {{etcd: {{initial_delay: 1, period: 1, timeout: 5, failures: 3}}}}}}
  small-quota: {{match: {{role: etcd}}, flags: {{etcd: {{quota-backend-bytes: 33554432}}}}}}
machines:
  - {{name: cp, roles: [controller], address: 192.0.2.11/24}}
  - {{name: e1, roles: [etcd], address: 192.0.2.31/24}}
  - {{name: e2, roles: [etcd], address: 192.0.2.32/24, os: fcos}}
  - {{roles: [etcd], {third_member}}}"
    )
}

#[test]
fn recovers_dedicated_members_that_use_kubeadm_cas() {
    let testbed = Testbed::create_empty();
    testbed.write_file("site.yaml", format_dedicated_site("name: e3, address: 192.0.2.33/24"));
    testbed.run_on_lan(
        "kubeadm init phase certs all --cert-dir $PWD/pki --kubernetes-version v1.34.3 \
           --apiserver-advertise-address 192.0.2.11
         firesteel --site $PWD secrets import pki",
    );
    testbed.build_site(&format_dedicated_site("name: e3, address: 192.0.2.33/24"));

    check_staggered_first_boot(&testbed);
    testbed.get_host("cp").power_on();
    testbed.wait_for_all_nodes();
    let readiness_request = "curl -sSf --cacert pki/ca.crt https://192.0.2.11:6443/readyz";
    wait_until("the API server presents a certificate from kubeadm's CA", || {
        testbed.try_run_on_lan(readiness_request)
    });
    let writer = Writer::start_writes(&testbed);

    check_worker_only_site_joins(&testbed);
    check_full_quota_is_reclaimed(&testbed, &writer);
    check_partitioned_member_rejoins(&testbed, &writer);
    check_member_moves_only_after_power_off(&testbed);
    check_probe_distinguishes_hang_from_quorum_loss(&testbed);
    check_restore_from_surviving_member(&testbed);
    writer.stop_and_verify_writes();
    check_running_api_server_blocks_bootstrap(&testbed);
}

/// Here the bootstrap member, e1, boots second. Other cases boot it first, or at the same time as the other members.
fn check_staggered_first_boot(testbed: &Testbed) {
    eprintln!("== three members boot a minute apart");
    for name in ["e3", "e1"] {
        let host = testbed.get_host(name);
        host.power_on();
        // The delay is the condition under test: no timeout may end the wait for the other members.
        thread::sleep(Duration::from_secs(60));
        wait_for_etcd_log(&host, "waiting: .*e2 does not respond");
        assert_member_is_empty(&host);
    }
    check_leftover_databases(&testbed.get_host("e3"));
    let request = "curl -sS --max-time 20 --cacert pki/etcd/ca.crt https://192.0.2.33:2380/members";
    let request_with_certificate = |name: &str| format!("{request} --cert pki/{name}.crt --key pki/{name}.key");
    let response = wait_until("e3 responds", || {
        testbed.try_run_on_lan(&request_with_certificate("etcd/peer"))
    });
    assert!(response.starts_with("empty"), "{response}");
    for unauthorized_request in [request, &request_with_certificate("apiserver-kubelet-client")] {
        assert!(testbed.try_run_on_lan(unauthorized_request).is_err());
    }

    testbed.get_host("e2").power_on();
    wait_for_etcd_log(&testbed.get_host("e1"), &format!("^{BOOTSTRAP_LOG}"));
    // The other members must recover from a power loss at any step of joining.
    testbed
        .get_host("e1")
        .run_script("until etcd-admin ctl member list | grep -c 'https://192.0.2.3[23]'; do sleep 0.1; done");
    for name in ["e2", "e3"] {
        testbed.get_host(name).cycle_power();
    }
    wait_for_members(testbed, &["e1", "e2", "e3"]);
    let listen_addresses = testbed
        .get_host("e3")
        .run_script("ss -Htln '( sport >= :2379 and sport <= :2381 )' | awk '{ print $4 }' | sort | xargs");
    assert_eq!(
        listen_addresses,
        "127.0.0.1:2379 127.0.0.1:2381 192.0.2.33:2379 192.0.2.33:2380"
    );
}

/// A database with keys is kept, and one without keys is rereplacement. Real etcd creates both. `host` must be an empty member
/// that is waiting for the other members.
fn check_leftover_databases(host: &Host) {
    eprintln!("== a database without a write-ahead log");
    let etcd_command = "setpriv --reuid etcd --regid etcd --clear-groups etcd --data-dir /var/lib/etcd";
    host.run_script(&format!(
        "systemctl stop etcd
         {etcd_command} &>/dev/null &
         until etcdctl put key value; do sleep 0.1; done
         kill $!; wait $! || true
         rm -r /var/lib/etcd/member/wal
         systemctl start --no-block etcd"
    ));
    wait_for_etcd_log(host, "has a database but no write-ahead log");
    host.run_script("test -s /var/lib/etcd/member/snap/db; etcd-admin set-aside");

    let unreachable_cluster_flags =
        "--initial-cluster-state existing --initial-cluster default=http://localhost:2380,b=http://localhost:1";
    let database_size = host.run_script(&format!(
        "! {etcd_command} {unreachable_cluster_flags} &>/dev/null; stat -c %s /var/lib/etcd/member/snap/db"
    ));
    assert!(database_size.parse::<u64>().unwrap() > 16 << 20);
    host.run_script("systemctl start --no-block etcd");
    wait_until("the empty database is removed", || {
        host.try_run_script("test ! -e /var/lib/etcd/member")
    });
}

/// Follows the procedure in docs/etcd.md.
fn check_full_quota_is_reclaimed(testbed: &Testbed, writer: &Writer) {
    eprintln!("== the quota is full");
    let host = testbed.get_host("e1");
    wait_until("the NOSPACE alarm is active", || {
        host.try_run_script(
            "head -c 1000000 /dev/zero | tr '\\0' x >/run/value
             while etcd-admin ctl put /padding </run/value; do :; done
             etcd-admin ctl alarm list | grep NOSPACE",
        )
    });
    assert_script_fails(&host, "etcd-admin ctl put /padding x", "database space exceeded");
    host.run_script("etcd-admin backup; etcd-admin reclaim");
    assert_eq!(host.run_script("etcd-admin ctl alarm list"), "");
    writer.wait_for_next_write();
}

/// e1 is the member that may bootstrap. The API server still reaches it, and the other members do not.
fn check_partitioned_member_rejoins(testbed: &Testbed, writer: &Writer) {
    eprintln!("== e1 is partitioned from the other members");
    let [isolated, majority @ ..] = ["e1", "e2", "e3"].map(|name| testbed.get_host(name));
    let cluster_id = get_cluster_id(&isolated);
    let change_routes = |operation: &str| {
        for host in &majority {
            host.run_script(&format!("ip route {operation} blackhole 192.0.2.31"));
        }
    };
    change_routes("add");
    wait_until("e1 has no leader", || {
        isolated.try_run_script("curl -sf http://127.0.0.1:2381/metrics | grep -x 'etcd_server_has_leader 0'")
    });
    let minority_write = isolated.try_run_script("etcd-admin ctl --command-timeout 2s put /minority x");
    assert!(minority_write.is_err());
    writer.wait_for_next_write();

    eprintln!("== e1 is reinstalled during the partition");
    isolated.wipe_disk();
    isolated.power_on();
    wait_for_etcd_log(&isolated, "waiting: e2 does not respond.*e3 does not respond");
    writer.wait_for_next_write();
    assert_member_is_empty(&isolated);
    change_routes("delete");
    wait_for_members(testbed, &["e1", "e2", "e3"]);
    assert_eq!(get_cluster_id(&isolated), cluster_id);
}

fn check_worker_only_site_joins(testbed: &Testbed) {
    eprintln!("== a site with only workers joins");
    let site = format!(
        "cluster: {{name: workers, endpoint: 192.0.2.11, node_range: 192.0.2.0/24}}\n{NETWORK_DEFAULTS}\n\
         machines: [{{name: w1, roles: [worker], address: 192.0.2.21/24}}]"
    );
    let worker_site = testbed.add_site("workers");
    worker_site.write_file("site.yaml", &site);
    worker_site.run_on_lan("firesteel --site $PWD secrets import ../main/pki");
    worker_site.build_site(&site);
    worker_site.power_on_all_hosts();
    testbed.wait_for_nodes(&["w1"]);
    testbed.start_pod("guest", "w1");
    testbed.wait_for_pod_log("guest");
    worker_site.power_off_all_hosts();
}

fn check_member_moves_only_after_power_off(testbed: &Testbed) {
    eprintln!("== e3 moves to another machine");
    testbed.build_site(&format_dedicated_site(
        "name: e4, address: 192.0.2.34/24, flags: {etcd: {name: e3}}",
    ));
    let replacement = testbed.get_host("e4");
    replacement.power_on();
    wait_for_etcd_log(
        &replacement,
        "cannot replace member e3 at https://192.0.2.33:2380: still active",
    );
    wait_for_members(testbed, &["e1", "e2", "e3"]);
    testbed.get_host("e3").wipe_disk();
    wait_until("e4 has joined", || {
        replacement.try_run_script("systemctl is-active etcd")
    });
    wait_for_members(testbed, &["e1", "e2", "e3"]);
}

fn check_probe_distinguishes_hang_from_quorum_loss(testbed: &Testbed) {
    eprintln!("== the liveness probe");
    let host = testbed.get_host("e1");
    let get_etcd_pid = || host.run_script("systemctl show --value --property MainPID etcd");
    let hung_pid = get_etcd_pid();
    host.run_script(&format!("kill -STOP {hung_pid}"));
    wait_until("the hung member is killed", || {
        host.try_run_script(&format!("test ! -e /proc/{hung_pid}"))
    });
    wait_for_members(testbed, &["e1", "e2", "e3"]);

    // With no write in flight, the surviving member has every acknowledged write.
    testbed.get_host("cp").set_carrier("enp1s0", false);
    wait_for_members(testbed, &["e1", "e2", "e3"]);
    let initial_pid = get_etcd_pid();
    for name in ["e2", "e4"] {
        testbed.get_host(name).wipe_disk();
    }
    wait_until("the quorum is lost", || {
        host.try_run_script("! curl -sf --max-time 2 http://127.0.0.1:2381/readyz")
    });
    let count_probes = || -> u32 {
        let sum_command = "awk '/^etcd_server_healthchecks_total.*livez/ { sum += $2 } END { print sum }'";
        host.run_script(&format!("curl -sf http://127.0.0.1:2381/metrics | {sum_command}"))
            .parse()
            .unwrap()
    };
    let initial_count = count_probes();
    wait_until("the probe count exceeds twice the failure threshold", || {
        ensure!(count_probes() > initial_count + 6);
        Ok(())
    });
    assert_eq!(get_etcd_pid(), initial_pid);
    testbed.get_host("cp").set_carrier("enp1s0", true);
}

fn check_restore_from_surviving_member(testbed: &Testbed) {
    eprintln!("== two of three members are lost");
    let [survivor, lost_members @ ..] = ["e1", "e2", "e4"].map(|name| testbed.get_host(name));
    lost_members.iter().for_each(Host::power_on);
    wait_for_etcd_log(&lost_members[0], "waiting: e1 has data, but has no quorum");
    survivor.run_script("etcd-admin set-aside; etcd-admin restore /var/lib/etcd/set-aside-*/member/snap/db");
    wait_for_members(testbed, &["e1", "e2", "e3"]);
}

fn check_running_api_server_blocks_bootstrap(testbed: &Testbed) {
    eprintln!("== all members are empty, and the API server still runs");
    let members = ["e1", "e2", "e4"].map(|name| testbed.get_host(name));
    members.iter().for_each(Host::wipe_disk);
    members.iter().for_each(Host::power_on);
    assert_bootstrap_is_denied(&members[0]);

    eprintln!("== an empty cluster is requested on a member other than the bootstrap member");
    assert_script_fails(&members[1], "etcd-admin bootstrap", "usage");
    members[1].run_script("etcd-admin bootstrap --destroy-etcd-data");
    // No controller has the VIP now, so this is the controller's own address.
    wait_for_etcd_log(
        &members[0],
        "waiting: an API server responds at https://192.0.2.11:6443",
    );
    assert_member_is_empty(&members[0]);
    testbed.get_host("cp").power_off();
    wait_for_members(testbed, &["e1", "e2", "e3"]);
    for member in &members {
        assert_eq!(
            member.run_script("cat /var/lib/firesteel-etcd/bootstrap-policy"),
            "deny"
        );
    }
}
