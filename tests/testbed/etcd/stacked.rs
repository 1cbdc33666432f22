//! Members that run on the controllers.

use std::fs;
use std::path::Path;

use super::members::{
    BOOTSTRAP_LOG, NETWORK_DEFAULTS, assert_bootstrap_is_denied, assert_member_is_empty, assert_script_fails,
    get_cluster_id, read_etcd_log, wait_for_etcd_log, wait_for_members,
};
use crate::harness::{Host, Testbed, Writer, wait_until};
use crate::support::{assert_contains, assert_not_contains};

const CONTROLLER_NAMES: [&str; 3] = ["cp1", "cp2", "cp3"];

/// Returns a site with `member_count` controllers that each run etcd, at most three, and one worker.
fn format_stacked_site(member_count: usize) -> String {
    let machines = [
        "{name: cp1, roles: [controller, etcd], address: 192.0.2.11/24}",
        "{name: cp2, roles: [controller, etcd], address: 192.0.2.12/24, os: fcos}",
        "{name: cp3, roles: [controller, etcd], address: 192.0.2.13/24}",
    ];
    let machines = machines[..member_count].join(", ");
    let worker = "{name: w1, roles: [worker], address: 192.0.2.21/24}";
    format!("cluster: {{name: stacked, vip: 192.0.2.10}}\n{NETWORK_DEFAULTS}\nmachines: [{machines}, {worker}]")
}

#[test]
fn adds_replaces_restores_and_removes_stacked_members() {
    let testbed = Testbed::create_empty();
    let save_config = |name| testbed.write_file(name, fs::read(testbed.get_host("cp1").get_config_path()).unwrap());
    testbed.build_site(&format_stacked_site(1).replace(", vip: 192.0.2.10", ""));
    let loopback_config = save_config("loopback.ign");
    testbed.build_site(&format_stacked_site(1));
    let one_member_config = save_config("one-member.ign");
    testbed.power_on_all_hosts();
    let writer = Writer::start_writes(&testbed);
    let cluster_id = get_cluster_id(&testbed.get_host("cp1"));
    testbed.build_site(&format_stacked_site(3));

    check_new_members_wait_for_powered_off_member(&testbed);
    writer.wait_for_next_write();

    check_stale_loopback_config_waits(&testbed, &loopback_config);
    eprintln!("== cp1 is reinstalled from its one-member config");
    reinstall_member(&testbed, "cp1", &one_member_config);
    let writes = writer.stop_and_verify_writes();
    check_duplicate_cluster_is_stopped(&testbed, &one_member_config);
    writes.assert_all_stored(&testbed);

    let writer = Writer::start_writes(&testbed);
    for host in CONTROLLER_NAMES.map(|name| testbed.get_host(name)) {
        eprintln!("== {} is reinstalled", host.name);
        reinstall_member(&testbed, &host.name, &host.get_config_path());
        writer.wait_for_next_write();
    }
    assert_eq!(get_cluster_id(&testbed.get_host("cp1")), cluster_id);
    check_restore_after_loss_of_all_members(&testbed, writer);

    let writer = Writer::start_writes(&testbed);
    check_member_removal(&testbed);
    eprintln!("== one controller grows to three");
    testbed.power_on_all_hosts();
    wait_for_members(&testbed, &CONTROLLER_NAMES);
    writer.stop_and_verify_writes();
}

fn check_new_members_wait_for_powered_off_member(testbed: &Testbed) {
    eprintln!("== two controllers are added while cp1 is off");
    let [original, added @ ..] = CONTROLLER_NAMES.map(|name| testbed.get_host(name));
    original.power_off();
    added.iter().for_each(Host::power_on);
    for host in &added {
        // `$` excludes a second reason, so each added member has received the other's empty status.
        wait_for_etcd_log(
            host,
            "waiting: cp1 does not respond at https://192.0.2.11:2380, and may have data$",
        );
        assert_member_is_empty(host);
    }
    original.power_on();
    wait_for_members(testbed, &CONTROLLER_NAMES);
}

/// This config's etcd listens on loopback, where the grown cluster cannot connect to it.
fn check_stale_loopback_config_waits(testbed: &Testbed, config_path: &Path) {
    eprintln!("== cp1 is reinstalled from a config without the vip");
    let host = testbed.get_host("cp1");
    host.install_config(config_path);
    host.power_on();
    assert_bootstrap_is_denied(&host);
}

fn check_duplicate_cluster_is_stopped(testbed: &Testbed, config_path: &Path) {
    eprintln!("== cp1 is reinstalled from its one-member config while every other machine is off");
    let host = testbed.get_host("cp1");
    testbed.power_off_all_hosts();
    host.install_config(config_path);
    host.power_on();
    wait_until("the duplicate cluster is running", || {
        host.try_run_script("systemctl is-active etcd")
    });
    testbed.get_host("cp2").power_on();
    testbed.get_host("cp3").power_on();
    wait_until("the duplicate cluster is stopped", || {
        host.try_run_script("journalctl -u firesteel-etcd-fence | grep 'stopped etcd: 192.0.2.1[23] '")
    });
    assert_eq!(
        host.run_script("systemctl show --value --property ActiveState etcd"),
        "inactive"
    );

    host.run_script("etcd-admin set-aside");
    host.cycle_power();
    wait_for_members(testbed, &CONTROLLER_NAMES);
    testbed.get_host("w1").power_on();
}

fn reinstall_member(testbed: &Testbed, name: &str, config_path: &Path) {
    let host = testbed.get_host(name);
    host.install_config(config_path);
    host.power_on();
    wait_for_members(testbed, &CONTROLLER_NAMES);
    let log = read_etcd_log(&host);
    assert_contains(&log, "as a learner");
    assert_not_contains(&log, BOOTSTRAP_LOG);
}

/// Follows the procedure in docs/etcd.md.
fn check_restore_after_loss_of_all_members(testbed: &Testbed, writer: Writer) {
    eprintln!("== all members are lost and restored");
    let cp2 = testbed.get_host("cp2");
    testbed.run_kubectl("create secret generic kept --from-literal=word=swordfish");
    testbed.start_pod("survivor", "w1");
    let worker = testbed.get_host("w1");
    let find_pod_pid = || worker.try_run_script("pgrep -f '^httpd -f'");
    let pod_pid = wait_until("the pod's server is running", find_pod_pid);
    let writes_before_snapshot = writer.stop_and_verify_writes();
    cp2.run_script("systemctl is-active firesteel-etcd-backup.timer");
    cp2.run_script(
        "for day in 1 2 3 4 5; do install -D /dev/null /var/lib/etcd-backups/cp2-2020010${day}T000000Z.db; done",
    );
    cp2.run_script("systemctl start firesteel-etcd-backup.service");
    let backups = cp2.run_script("ls /var/lib/etcd-backups");
    assert_eq!(backups.lines().count(), 4, "{backups}");
    assert!(backups.starts_with("cp2-20200103"), "{backups}");
    let snapshot_path = cp2.run_script("etcd-admin backup");
    let snapshot = fs::read(cp2.get_disk_path(&snapshot_path)).unwrap();

    let controllers = CONTROLLER_NAMES.map(|name| testbed.get_host(name));
    controllers.iter().for_each(Host::wipe_disk);
    testbed.power_on_all_hosts();
    controllers.iter().for_each(assert_bootstrap_is_denied);
    // cp1 may have been denied by another member's policy before its own listener received an announcement.
    wait_until("cp1 receives an announcement", || {
        controllers[0].try_run_script("journalctl -u firesteel-etcd-listen | grep announces")
    });

    fs::write(cp2.get_disk_path("/var/tmp/snapshot.db"), snapshot).unwrap();
    let restore_command = "etcd-admin restore /var/tmp/snapshot.db";
    cp2.run_script(restore_command);
    wait_for_members(testbed, &CONTROLLER_NAMES);
    testbed.apply_manifest("{apiVersion: v1, kind: ConfigMap, metadata: {name: after-the-snapshot}}");

    eprintln!("== the same snapshot is restored again, while the API servers have cached later revisions");
    cp2.run_script("etcd-admin set-aside");
    assert_script_fails(&cp2, restore_command, "cp1 still runs a cluster");
    let other_members = [testbed.get_host("cp1"), testbed.get_host("cp3")];
    for host in &other_members {
        host.run_script("etcd-admin set-aside");
    }
    cp2.run_script(restore_command);
    for host in &other_members {
        host.run_script("systemctl start etcd");
    }
    wait_for_members(testbed, &CONTROLLER_NAMES);

    let secret_value = wait_until("the Secret is readable", || {
        testbed.try_run_kubectl("get secret kept -o jsonpath={.data.word} | base64 -d")
    });
    assert_eq!(secret_value, "swordfish");
    writes_before_snapshot.assert_all_stored(testbed);
    let configmaps = wait_until("the ConfigMaps can be listed", || {
        testbed.try_run_kubectl("get configmaps")
    });
    assert_not_contains(&configmaps, "after-the-snapshot");
    testbed.wait_for_pod_log("survivor");
    assert_eq!(find_pod_pid().unwrap(), pod_pid);
}

/// Follows the procedure in docs/machines.md.
fn check_member_removal(testbed: &Testbed) {
    eprintln!("== two members are removed");
    let cp1 = testbed.get_host("cp1");
    assert_script_fails(&cp1, "etcd-admin remove cp3", "cp3 is running");
    testbed.get_host("cp3").wipe_disk();
    wait_until("cp3 is removed", || cp1.try_run_script("etcd-admin remove cp3"));
    let member_id = cp1.run_script("etcd-admin ctl member list | awk -F', ' '$3 == \"cp2\" { print $1 }'");
    wait_until("cp2 is removed", || {
        cp1.try_run_script(&format!(
            "etcd-admin ctl member remove {member_id} || ! etcd-admin ctl member list | grep {member_id}"
        ))
    });
    testbed.get_host("cp2").wipe_disk();
    wait_for_members(testbed, &["cp1"]);
}
