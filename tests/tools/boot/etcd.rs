//! Wipes while no etcd member is reachable, and the bootstrap policy. `tests/testbed/boot/` has running members.

use super::boot_fixture::BootFixture;
use super::client::create_fixture;
use crate::support::boot_site::{BOOT_SITE, INSTALL_DISK, W1_QUERY, parse_config_response};
use crate::support::{assert_contains, assert_not_contains, read_config_text};

const THREE_MEMBER_SITE: &str = "
cluster: {name: rack, kubernetes: 1.34.3, vip: 192.0.2.10}
defaults: {roles: [controller, etcd], install_disk: /dev/disk/by-id/test}
machines:
  - {name: cp1, mac: '52:54:00:00:00:11', address: 192.0.2.11/24}
  - {name: cp2, mac: '52:54:00:00:00:12', address: 192.0.2.12/24}
  - {name: cp3, mac: '52:54:00:00:00:13', address: 192.0.2.13/24}
";
const POLICY_PATH: &str = "/var/lib/firesteel-etcd/bootstrap-policy";
const NO_QUORUM_MESSAGE: &str = "may hold etcd data, and no running member confirms that the cluster has a quorum";

impl BootFixture {
    #[track_caller]
    fn assert_wipe_rejected(&self, machine: &str) {
        let stderr = self.expect_failure(&format!("firesteel install {machine} --wipe"), 1);
        assert_contains(&stderr, &format!("`{machine}` {NO_QUORUM_MESSAGE}"));
    }

    /// Requests the config of the machine at 192.0.2.`host`, and returns its bootstrap policy.
    fn fetch_policy(&self, host: u8, signatures: &str) -> Option<String> {
        let (status, body) = self.request_config(host, signatures);
        let config = parse_config_response((status, body.clone()));
        assert_not_contains(&read_config_text(&config, "/etc/firesteel/inventory.json"), POLICY_PATH);
        let file = config.find_file(POLICY_PATH)?;
        assert_eq!(file.mode, Some(0o644));
        self.write_file("served.ign", &body);
        self.run_command("ignition-validate served.ign");
        Some(read_config_text(&config, POLICY_PATH))
    }
}

#[test]
fn rejects_wipe_if_no_member_responds() {
    let fixture = create_fixture(THREE_MEMBER_SITE);
    fixture.assert_wipe_rejected("cp1");

    let _server = fixture.start_server("");
    for (name, host) in [("cp1", 11), ("cp2", 12), ("cp3", 13)] {
        fixture.complete_install(name, host);
    }
    let stderr = fixture.expect_failure("firesteel install cp1 --wipe", 1);
    assert_contains(&stderr, "https://192.0.2.12:2379: ");
    assert_contains(&stderr, "--destroy-etcd-data");
    assert_eq!(fixture.get_machine_status("cp1")["progress"], "installed");
}

#[test]
fn rejects_wipe_of_former_member() {
    let fixture = create_fixture(BOOT_SITE);
    let server = fixture.start_server("");
    fixture.complete_install("cp1", 11);
    drop(server);
    let site_without_role = BOOT_SITE
        .replace("roles: [controller, etcd]", "roles: [worker]")
        .replace("w1, roles: [worker]", "w1, roles: [controller, etcd]");
    fixture.write_file("site.yaml", &site_without_role);
    fixture.assert_wipe_rejected("cp1");

    fixture.run_command("firesteel install cp1; firesteel install --cancel cp1");
    fixture.assert_wipe_rejected("cp1");

    fixture.write_file("site.yaml", site_without_role.replace("name: cp1", "name: renamed"));
    fixture.assert_wipe_rejected("renamed");
    fixture.run_command("firesteel install db --wipe");
}

#[test]
fn rejects_wipe_of_controller_without_install_state() {
    let site = BOOT_SITE
        .replace("[controller, etcd]", "[controller]")
        .replace("w1, roles: [worker]", "w1, roles: [etcd]");
    create_fixture(&site).assert_wipe_rejected("cp1");
}

#[test]
fn detects_etcd_data_missing_from_install_state() {
    let fixture = create_fixture(BOOT_SITE);
    let _server = fixture.start_server("");
    fixture.simulate_machine("192.0.2.21");
    fixture.run_command("truncate -s 16M disk; mkfs.ext4 -q disk");
    let run_wipe = |file_system: &str, path: &str, options: &str| {
        fixture.run_command(&format!("rm -rf disk-contents; firesteel install w1 --wipe {options}"));
        fixture.write_file("disk-devices", format!("/dev/vda \n/dev/vda4 {file_system}\n"));
        fixture.write_file(&format!("disk-contents/{path}/member/snap/db"), "");
        fixture.fetch_and_run_installer(W1_QUERY)
    };
    for (file_system, path) in [
        ("ext4", "var/lib/etcd"),
        ("xfs", "ostree/deploy/fedora-coreos/var/lib/etcd"),
        ("crypto_LUKS", "encrypted"),
    ] {
        assert_eq!(run_wipe(file_system, path, ""), "systemctl reboot\n", "{path}");
        assert_contains(
            &fixture.get_status_detail("w1"),
            &format!("{INSTALL_DISK} was not wiped: `w1` {NO_QUORUM_MESSAGE}"),
        );
        assert!(!fixture.get_path("live/machine.ign").exists());
    }
    assert_contains(&run_wipe("ext4", "var/lib/kubelet/volume", ""), "coreos-installer");
    assert_contains(
        &run_wipe("ext4", "var/lib/etcd", "--destroy-etcd-data"),
        "coreos-installer",
    );
}

#[test]
fn adds_no_bootstrap_policy_on_first_install_in_any_order() {
    let fixture = create_fixture(THREE_MEMBER_SITE);
    let _server = fixture.start_server("");
    // cp1 is installed twice, and its third install is retried, while cp2 has not been installed.
    for (name, host, result) in [
        ("cp3", 13, "installed"),
        ("cp1", 11, "installed"),
        ("cp1", 11, "failed"),
    ] {
        fixture.run_command(&format!("firesteel install {name}"));
        assert_eq!(fixture.fetch_policy(host, ""), None);
        fixture.report_result(host, result);
    }
    fixture.run_command("firesteel install cp1 --wipe; firesteel install cp2");
    assert_eq!(
        [fixture.fetch_policy(11, "gpt"), fixture.fetch_policy(12, "")],
        [None, None]
    );
    fixture.report_result(12, "installed");
    fixture.report_result(11, "installed");

    fixture.run_command("firesteel install cp3");
    assert_eq!(fixture.fetch_policy(13, "").as_deref(), Some("deny\n"));
}

#[test]
fn allows_later_member_to_bootstrap_only_with_destroy_flag() {
    let single_member = &THREE_MEMBER_SITE[..THREE_MEMBER_SITE.find("  - {name: cp2").unwrap()];
    let fixture = create_fixture(single_member);
    let server = fixture.start_server("");
    fixture.complete_install("cp1", 11);
    fixture.run_command("firesteel install cp1");
    assert_eq!(fixture.fetch_policy(11, "").as_deref(), Some("deny\n"));
    drop(server);

    fixture.write_file("site.yaml", THREE_MEMBER_SITE);
    let _server = fixture.start_server("");
    fixture.run_command("firesteel install cp2; firesteel install cp1 --wipe --destroy-etcd-data");
    assert_eq!(fixture.fetch_policy(12, "").as_deref(), Some("deny\n"));
    assert_eq!(fixture.fetch_policy(11, "gpt").as_deref(), Some("allow\n"));
}
