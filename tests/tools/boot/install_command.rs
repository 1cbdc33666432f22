//! The effect of `install` on a running server.

use super::client::create_fixture;
use crate::support::assert_contains;
use crate::support::boot_site::{BOOT_SITE, CP1_QUERY, DISKLESS_QUERY, W1_QUERY};

#[test]
fn requires_destroy_flag_to_wipe_only_etcd_member() {
    let fixture = create_fixture(BOOT_SITE);
    let stderr = fixture.expect_failure("firesteel install --all --wipe", 1);
    assert_contains(&stderr, "`cp1` is the only etcd member");
    assert_contains(&stderr, "--destroy-etcd-data");
    assert_eq!(fixture.run_command("ls .firesteel/boot"), "");
    fixture.run_command("firesteel install w1 db --wipe");
    assert_contains(
        &fixture.run_command("firesteel install cp1 --wipe --destroy-etcd-data 2>&1"),
        ".firesteel/boot",
    );
}

#[test]
fn skips_installed_machines_unless_mac_changed() {
    let fixture = create_fixture(BOOT_SITE);
    let server = fixture.start_server("");
    fixture.complete_install("cp1", 11);
    fixture.complete_install("w1", 21);
    drop(server);
    fixture.write_file("site.yaml", BOOT_SITE.replace("00:00:21", "00:00:99"));
    let _server = fixture.start_server("");
    let status_before = fixture.get_machine_status("w1");

    fixture.run_command("firesteel install --all");
    assert!(fixture.is_live_boot_served("mac=52:54:00:00:00:99"));
    assert_eq!(fixture.get_machine_status("cp1")["progress"], "installed");
    assert_eq!(status_before["detail"], "installed with a different MAC");
}

#[test]
fn disarms_machine_on_expiry_or_cancel() {
    let fixture = create_fixture(BOOT_SITE);
    let _server = fixture.start_server("");
    fixture.run_command("firesteel install cp1 ram --for 1s; firesteel install w1");
    fixture.wait_until("the authorization to expire", || {
        !fixture.is_live_boot_served(CP1_QUERY)
    });
    assert_eq!(fixture.request_cp1_config("").0, 503);
    assert!(fixture.is_live_boot_served(DISKLESS_QUERY));

    fixture.write_file("site.yaml", "invalid: [");
    fixture.run_command("firesteel install --cancel ram");
    assert!(!fixture.is_live_boot_served(DISKLESS_QUERY) && fixture.is_live_boot_served(W1_QUERY));
    fixture.run_command("firesteel install --cancel --all");
    assert!(!fixture.is_live_boot_served(W1_QUERY));
}
