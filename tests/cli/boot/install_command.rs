//! The arguments, preconditions and output of `install`.

use super::run_script;
use crate::support::boot_site::BOOT_SITE;
use crate::support::{Site, assert_contains};

#[test]
fn rejects_unbootable_machine_with_source_location() {
    let invalid_argument = "one of its kernel arguments is not valid in a boot script";
    let install_disk_line = "  install_disk: /dev/disk/by-id/test\n";
    for (original, replacement, machine, expected) in [
        (install_disk_line, "", "cp1", "`cp1` has no `install_disk`"),
        ("mac: '52:54:00:00:00:21', ", "", "w1", "`w1` has no `mac`"),
        ("console=ttyS0", "'a=${mac}'", "ram", invalid_argument),
        ("console=ttyS0", "'key={{secrets.disk}}'", "ram", invalid_argument),
    ] {
        let site = Site::from_text(&BOOT_SITE.replace(original, replacement));
        run_script(&site, "umask 077; echo 'user: {disk: hunter2}' >secrets.yaml");
        let stderr = site.expect_exit_code(&format!("install db {machine}"), 1);
        assert_contains(&stderr, expected);
        assert_contains(&stderr, "site.yaml:");
        assert!(!site.get_path(".firesteel/boot/db.json").exists());
    }
}

#[test]
fn rejects_unknown_machine_and_invalid_arguments() {
    let site = Site::from_text(BOOT_SITE);
    assert_contains(&site.expect_exit_code("install cp2", 1), "did you mean `cp1`?");
    for arguments in [
        "",
        "w1 --all",
        "w1 --destroy-etcd-data",
        "w1 --cancel --wipe",
        "w1 --for soon",
        "w1 --for 0s",
        "w1 --for 1M",
    ] {
        site.expect_exit_code(&format!("install {arguments}"), 2);
    }
    let stderr = site.expect_exit_code("install w1 --for 31d", 2);
    assert_contains(&stderr, "duration 31d exceeds the maximum of 30d");
}

#[test]
fn prints_one_line_per_armed_machine() {
    let stdout = Site::from_text(BOOT_SITE).expect_success("install w1 ram --for 30d");
    assert_contains(&stdout, "w1: armed until 20");
    assert_contains(
        &stdout,
        " UTC, to install on /dev/disk/by-id/test, if the disk is empty\n",
    );
    assert_contains(&stdout, "\nram: armed until cancelled, to boot diskless\n");
}
