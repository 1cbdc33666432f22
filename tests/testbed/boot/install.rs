//! Complete installs, from power-on to the first boot from disk.

use firesteel::ignition::Config;
use serde_json::Value;

use super::environment::{DhcpMode, Firmware, create_fixture, format_site, power_on_guest, start_services};
use crate::boot_fixture::BootFixture;
use crate::harness::Guest;
use crate::support::{assert_contains, read_config_text};

#[test]
fn installs_flatcar_on_bios_with_exported_dnsmasq_config() {
    check_install("flatcar", Firmware::Bios, DhcpMode::Exported);
}

#[test]
fn installs_fcos_on_uefi_with_proxy_dhcp() {
    check_install("fcos", Firmware::Uefi, DhcpMode::Proxied);
}

#[test]
#[ignore = "slow, and the other tests cover the same components in other combinations"]
fn installs_fcos_on_bios_with_proxy_dhcp() {
    check_install("fcos", Firmware::Bios, DhcpMode::Proxied);
}

#[test]
#[ignore = "slow, and the other tests cover the same components in other combinations"]
fn installs_flatcar_on_uefi_with_exported_dnsmasq_config() {
    check_install("flatcar", Firmware::Uefi, DhcpMode::Exported);
}

fn check_install(os: &str, firmware: Firmware, dhcp_mode: DhcpMode) {
    let fixture = create_fixture(&format_site(os));
    let _services = start_services(&fixture, dhcp_mode);
    let mut capture = fixture.start_process(
        "exec tcpdump -i lan -Z root -B 131072 -U -w capture",
        "tcpdump.log",
        "listening on",
    );
    fixture.run_command("firesteel install cp1");

    let is_flatcar = os == "flatcar";
    if is_flatcar {
        fixture.run_command("mkfs.ext4 -q -L ROOT other.img");
    }
    let mut guest = power_on_guest(&fixture, firmware);
    if is_flatcar {
        check_installer_failures(&fixture, &mut guest);
    }
    guest.wait_for_console_text("installed on /dev/disk/by-id/virtio-target");
    guest.wait_for_console_text("reboot: ");
    drop(guest);
    assert_eq!(fixture.get_machine_status("cp1")["progress"], "installed");
    fixture.wait_for_log("served the config to 192.0.2.11");
    let loader = match firmware {
        Firmware::Bios => "undionly.kpxe",
        Firmware::Uefi => "snponly.efi",
    };
    let log = fixture.read_file("dhcp.log") + &fixture.read_file("serve.log");
    let loader_path = fixture.get_path("ipxe").join(loader);
    assert_contains(&log, &format!("sent {} to ", loader_path.display()));

    // The first 64 MiB are the stub image's boot partition, and the OEM partition follows.
    let has_config_on_disk = || {
        fixture
            .try_run_command("tail -c +64M target.img | grep -aF '\"path\":\"/etc/'")
            .status
            .success()
    };
    assert_eq!(has_config_on_disk(), is_flatcar);

    // The network still comes first in the boot order.
    let mut guest = power_on_guest(&fixture, firmware);
    guest.wait_for_console_text("guest: cp1 is up at 192.0.2.11");
    fixture.wait_for_log("the machine is already installed; booting from disk");
    let config: Config = serde_json::from_str(&fixture.run_command("firesteel render cp1")).unwrap();
    let ca_key = read_config_text(&config, "/etc/kubernetes/pki/ca.key");
    assert_eq!(guest.run_script("cat /etc/kubernetes/pki/ca.key"), ca_key);
    if is_flatcar {
        assert_eq!(
            guest.run_script("cd /var/lib/firesteel-etcd; stat -c %a bootstrap-policy; cat bootstrap-policy"),
            "644\nallow\n"
        );
        guest.run_script("systemctl start firesteel-erase-oem-config; mountpoint /oem && test ! -e /oem/config.ign");
        assert!(!has_config_on_disk());
    }

    fixture.run_command(&format!("kill -TERM {}", capture.0.id()));
    capture.0.wait().unwrap();
    assert_capture_contains_no_key(&fixture, &config);
}

/// Causes three installer failures in the live system, and then restarts the installer for an install that succeeds.
fn check_installer_failures(fixture: &BootFixture, guest: &mut Guest) {
    let wait_for_failure = || {
        let mut status = Value::Null;
        fixture.wait_until("the installer has failed", || {
            status = fixture.get_machine_status("cp1");
            assert_ne!(status["progress"], "installed");
            status["progress"] == "failed"
        });
        status["detail"].as_str().unwrap().to_owned()
    };
    let restart_installer = |guest: &mut Guest, options: &str| {
        guest.run_script("/usr/bin/systemctl stop firesteel-install");
        fixture.run_command(&format!("firesteel install cp1 {options}"));
        guest
            .run_script("udevadm trigger --settle --subsystem-match block; /usr/bin/systemctl start firesteel-install");
    };

    let other_disk = guest.run_script("udevadm settle; readlink -f /dev/disk/by-id/virtio-other");
    let detail = wait_for_failure();
    assert!(
        detail.starts_with(&format!("{} has the label ROOT", other_disk.trim())),
        "{detail}"
    );
    guest.run_script("wipefs --all /dev/disk/by-id/virtio-other");

    fixture.run_command("cp signature valid-signature; echo wrong >signature");
    restart_installer(guest, "");
    let detail = wait_for_failure();
    assert_contains(&detail, "signature verification failed");
    assert_eq!(
        fixture.run_command("cat valid-signature >signature; wipefs --no-act target.img"),
        ""
    );

    // The installer reboots after a rejected wipe. A stub of `systemctl` saves the time of another boot.
    guest.run_script("ln -s /usr/bin/true /usr/local/bin/systemctl");
    fixture.write_file("old-root/var/lib/etcd/member/snap/db", "data");
    let checksum = fixture.run_command("mkfs.ext4 -q -F -d old-root target.img; cksum target.img");
    guest.run_script("blockdev --flushbufs /dev/disk/by-id/virtio-target");
    restart_installer(guest, "--wipe");
    let detail = wait_for_failure();
    assert_contains(&detail, "was not wiped: `cp1` is the only etcd member");
    assert_eq!(fixture.run_command("cksum target.img"), checksum);

    guest.run_script("/usr/bin/systemctl stop firesteel-install; rm /usr/local/bin/systemctl");
    restart_installer(guest, "--wipe --destroy-etcd-data");
}

/// Searches the packet capture for each line of each secret file in `config`, and for chunks of the file's data URL.
fn assert_capture_contains_no_key(fixture: &BootFixture, config: &Config) {
    assert_contains(&fixture.read_file("tcpdump.log"), "\n0 packets dropped by kernel");
    let mut secrets = vec!["PRIVATE KEY".to_owned()];
    for file in &config.storage.files {
        let text = String::from_utf8(file.contents.decode_contents().unwrap()).unwrap();
        if firesteel::pki::mask_keys_and_secret_objects(&text) != text {
            let data_url = file.contents.source.as_deref().unwrap();
            let (chunks, _) = data_url.as_bytes().as_chunks::<64>();
            secrets.extend(chunks.iter().map(|chunk| String::from_utf8_lossy(chunk).into()));
            secrets.extend(text.lines().filter(|line| line.len() >= 40).map(str::to_owned));
        }
    }
    assert!(secrets.len() > 50);
    fixture.write_file("secrets.txt", secrets.join("\n"));
    let find_secrets = |file| {
        fixture
            .try_run_command(&format!("LC_ALL=C grep -aoFf secrets.txt {file}"))
            .stdout
    };
    assert_eq!(String::from_utf8_lossy(&find_secrets("capture")), "");
    // Positive controls: the search finds the keys in a config, and the capture contains the plaintext traffic.
    assert!(!find_secrets("<(firesteel render cp1)").is_empty());
    fixture.run_command("grep -qaF firesteel-install.service capture");
}
