//! Ignition applies disks and file systems in the QEMU guest.

use crate::harness::{Guest, Testbed};
use crate::support::assert_contains;

const EXAMPLE_SITE: &str = include_str!("../../examples/etcd-disk/site.yaml");

/// A partitioned disk, in addition to the example's unpartitioned one.
const BACKUP_DISK: &str = "
profiles:
  backup-disk:
    match: {role: etcd}
    storage:
      disks:
        - device: /dev/disk/by-id/virtio-backups
          partitions: [{number: 1, label: backups}]
      filesystems:
        - {device: /dev/disk/by-partlabel/backups, path: /var/lib/etcd-backups, format: xfs, with_mount_unit: true}
";

const ETCD_ADMIN: &str = "PATH=$PATH:/opt/bin:/usr/local/bin etcd-admin";

/// Builds the example for `os`. The controller role moves to w1, which stays off, since it is slow under emulation.
fn build_example(testbed: &Testbed, os: &str) {
    let site = EXAMPLE_SITE.replace("[controller, etcd]", &format!("[etcd]\n    os: {os}"));
    testbed.build_site(&site.replace("[worker]", "[controller]"));
}

/// Boots cp1 on a new system disk. `disks` pairs each data disk's file with its serial number.
fn install_machine(testbed: &Testbed, disks: [(&str, &str); 2]) -> Guest {
    let mut qemu = testbed.create_lan_command("qemu-system-x86_64");
    // QEMU's NAT connects to the testbed's LAN, which serves etcd's archive.
    qemu.args(["-netdev", "user,id=lan,net=192.0.2.0/24,host=192.0.2.254,dns=192.0.2.1"]);
    qemu.args(["-device", "virtio-net-pci,netdev=lan,mac=52:54:00:00:00:11,romfile="]);
    for (file, serial) in disks {
        qemu.args(["-drive", &format!("file={file},format=raw,if=none,id={serial}")]);
        qemu.args(["-device", &format!("virtio-blk-pci,drive={serial},serial={serial}")]);
    }
    Guest::boot_config(qemu, &testbed.get_path("out/cp1.ign"))
}

fn wait_for_etcd(guest: &mut Guest) {
    guest.wait_for_console_text("guest: cp1 is up at 192.0.2.11");
    // The unit restarts after a failure, so `systemctl start` would not return.
    let has_started_or_restarted =
        "systemctl show etcd -p ActiveState -p NRestarts | grep -qE '=(active|[1-9][0-9]*)$'";
    guest.run_script(&format!("until {has_started_or_restarted}; do sleep 2; done"));
    guest.run_script("systemctl is-active etcd || { journalctl -u etcd | tail -n 30; false; }");
}

#[test]
fn keeps_etcd_disk_data_across_reinstall() {
    let testbed = Testbed::create_empty();
    testbed.set_overrides(BACKUP_DISK);
    build_example(&testbed, "flatcar");
    testbed.run_on_lan("truncate -s 1G etcd.img backups.img blank.img");
    let disks = [("etcd.img", "etcd"), ("backups.img", "backups")];

    let mut guest = install_machine(&testbed, disks);
    wait_for_etcd(&mut guest);
    let mount = guest.run_script("findmnt --noheadings --raw --output FSTYPE,LABEL,VFS-OPTIONS /var/lib/etcd");
    assert_eq!(mount, "xfs etcd rw,noatime\n");
    assert_eq!(guest.run_script("stat -c '%u %a' /var/lib/etcd"), "232 700\n");
    assert_eq!(
        guest.run_script("findmnt --noheadings --output PARTLABEL /var/lib/etcd-backups"),
        "backups\n"
    );
    guest.run_script("echo kept >/var/lib/etcd-backups/marker && sync");
    guest.run_script(&format!("{ETCD_ADMIN} ctl --command-timeout 120s put key acknowledged"));
    // Simulates a power loss: etcd must have synced the write itself.
    drop(guest);

    // Fedora CoreOS has different IDs for the user `etcd`.
    build_example(&testbed, "fcos");
    let mut guest = install_machine(&testbed, disks);
    wait_for_etcd(&mut guest);
    assert_eq!(guest.run_script("stat -c '%u %a' /var/lib/etcd"), "998 700\n");
    let value = guest.run_script(&format!(
        "{ETCD_ADMIN} ctl --command-timeout 120s get key --print-value-only"
    ));
    assert_eq!(value, "acknowledged\n");
    assert_eq!(guest.run_script("cat /var/lib/etcd-backups/marker"), "kept\n");
    drop(guest);

    // `etcd_disk` names a partitioned disk by mistake.
    let checksum = testbed.run_on_lan("cksum backups.img");
    let mut guest = install_machine(&testbed, [("backups.img", "etcd"), ("blank.img", "backups")]);
    let console = guest.wait_for_console_text("guest: ");
    assert_contains(&console, "partition 1 exists but is specified as nonexist");
    drop(guest);
    assert_eq!(testbed.run_on_lan("cksum backups.img"), checksum);
}
