//! Runs the installer configs: the install script on a disk image file, and Ignition for a diskless worker.

use firesteel::ignition::Config;

use super::boot_fixture::{BootFixture, FLATCAR_VERSION, SERVER_ADDRESS};
use super::client::{UNKNOWN_ADDRESS, create_fixture};
use super::live_system::INSTALLER_DIRECTORY;
use crate::support::boot_site::{BOOT_SITE, CP1_QUERY, DISKLESS_QUERY, INSTALL_DISK, W1_QUERY, decode_files};
use crate::support::{assert_contains, assert_not_contains, read_config_text};

const IGNITION_PATH: &str = "/usr/lib/dracut/modules.d/30ignition/ignition";

#[test]
fn installs_each_system_with_its_own_installer() {
    let fixture = create_fixture(BOOT_SITE);
    fixture.run_command("firesteel install --all");
    let _server = fixture.start_server("");
    let image_url = format!("http://{SERVER_ADDRESS}/assets/flatcar/amd64");
    for (name, query, address, expected_call) in [
        (
            "cp1",
            CP1_QUERY,
            "192.0.2.11",
            format!("flatcar-install -d {INSTALL_DISK} -b {image_url} -V {FLATCAR_VERSION} -i machine.ign"),
        ),
        (
            "w1",
            W1_QUERY,
            "192.0.2.21",
            format!("coreos-installer install --offline --ignition-file machine.ign {INSTALL_DISK}"),
        ),
    ] {
        let installer = fixture.fetch_installer_config(query);
        assert_contains(&decode_files(&installer), &format!("{address}/24"));
        assert_contains(&installer.passwd.users[0].to_string(), "ssh-ed25519");
        fixture.write_file("installer.ign", installer.to_json());
        fixture.run_command("ignition-validate installer.ign");

        fixture.simulate_machine(address);
        assert_eq!(
            fixture.run_installer(&installer, ""),
            format!("{expected_call}\nsystemctl reboot\n")
        );
        assert_eq!(
            fixture.read_file("live/machine.ign"),
            fixture.run_command(&format!("firesteel render {name}"))
        );
        assert_eq!(fixture.get_machine_status(name)["progress"], "installed");
    }
}

#[test]
fn preserves_non_empty_disk_without_wipe_flag() {
    let fixture = create_fixture(BOOT_SITE);
    let _server = fixture.start_server("");
    fixture.simulate_machine("192.0.2.21");
    for (format_command, signature) in [
        ("mkfs.ext4 -q disk", "ext4"),
        ("echo 'label: dos' | sfdisk -q disk", "dos"),
    ] {
        let expected_checksum = fixture.run_command(&format!(
            "rm -f disk; truncate -s 16M disk; {format_command}; cksum disk; firesteel install w1 >/dev/null"
        ));
        assert_eq!(fixture.fetch_and_run_installer(W1_QUERY), "systemctl reboot\n");
        assert!(!fixture.get_path("live/machine.ign").exists() && !fixture.is_live_boot_served(W1_QUERY));
        assert_eq!(fixture.run_command("cksum disk"), expected_checksum);
        let status = fixture.get_machine_status("w1");
        assert_eq!(status["progress"], "failed");
        assert_eq!(
            status["detail"],
            format!("install disk {INSTALL_DISK} is not empty ({signature})")
        );
        assert_eq!(status["remedy"], "firesteel install w1 --wipe");
    }
    fixture.run_command("firesteel install w1 --wipe");
    assert_contains(&fixture.fetch_and_run_installer(W1_QUERY), "coreos-installer");
    assert_eq!(fixture.get_machine_status("w1")["progress"], "installed");
}

#[test]
fn reports_install_failure_without_rebooting() {
    let fixture = create_fixture(BOOT_SITE);
    fixture.run_command("firesteel install w1; ln -s nowhere/disk disk");
    let _server = fixture.start_server("");
    fixture.simulate_machine("192.0.2.21");
    assert_eq!(fixture.fetch_and_run_installer(W1_QUERY), "");
    let status = fixture.get_machine_status("w1");
    assert_contains(
        status["detail"].as_str().unwrap(),
        &format!("cannot read {INSTALL_DISK}"),
    );
    assert_eq!(status["remedy"], "firesteel install w1");

    fixture.run_command("firesteel install w1; rm disk");
    let installer = fixture.fetch_installer_config(W1_QUERY);
    let calls = fixture.run_installer(&installer, "echo 'write failed & disk full' >&2; exit 1");
    assert_not_contains(&calls, "reboot");
    let status = fixture.get_machine_status("w1");
    assert_eq!(status["detail"], "coreos-installer: write failed & disk full");
    assert_eq!(status["remedy"], "firesteel install w1 --wipe");
}

#[test]
fn allows_flatcar_install_to_erase_unverified_image() {
    let fixture = create_fixture(BOOT_SITE);
    fixture.run_command("firesteel install cp1");
    let _server = fixture.start_server("");
    fixture.simulate_machine("192.0.2.11");
    let failing_installer = "mkfs.ext4 -q ../disk; wipefs --all --backup ../disk; exit 1";
    assert_contains(
        &fixture.run_installer(&fixture.fetch_installer_config(CP1_QUERY), failing_installer),
        "flatcar-install",
    );
    assert_eq!(fixture.run_command("wipefs --no-act disk"), "");
}

#[test]
fn reports_label_conflict_on_other_disk() {
    let fixture = create_fixture(BOOT_SITE);
    let _server = fixture.start_server("");
    fixture.simulate_machine("192.0.2.21");
    fixture.write_file("disk-devices", "/dev/vda \n/dev/vda3 vfat\n");
    let run_with_label = |label: &str| {
        fixture.write_file(
            "all-devices",
            format!("/dev/vda  \n/dev/vda3 boot /dev/vda\n/dev/vdb  \n/dev/vdb9 {label} /dev/vdb\n"),
        );
        fixture.run_command("firesteel install w1");
        fixture.fetch_and_run_installer(W1_QUERY)
    };
    for label in ["boot", "ROOT", "OEM"] {
        assert_eq!(run_with_label(label), "");
        let status = fixture.get_machine_status("w1");
        assert_contains(
            status["detail"].as_str().unwrap(),
            &format!("/dev/vdb9 on /dev/vdb has the label {label}; another"),
        );
        assert_eq!(status["remedy"], "firesteel install w1");
        assert!(!fixture.get_path("live/machine.ign").exists());
    }
    assert_contains(&run_with_label("bootstrap"), "coreos-installer");
}

#[test]
fn overwrites_and_removes_config_on_flatcar_oem_partition() {
    let fixture = create_fixture(BOOT_SITE);
    let config = fixture.render_config("db");
    assert_eq!(
        config.find_unit("firesteel-erase-oem-config.service").unwrap().enabled,
        Some(true)
    );
    let script = read_config_text(&config, "/etc/firesteel/erase-oem-config.sh");
    fixture.write_file(
        "erase.sh",
        script
            .replace(" /oem", " oem")
            .replace(" /usr", " usr")
            .replace(" /boot", " boot"),
    );
    for path in ["oem/config.ign", "usr/share/oem/config.ign"] {
        fixture.write_file(path, "the machine's keys");
        fixture.write_file("boot/flatcar/first_boot", "");
        fixture.run_command(&format!("ln -f {path} hard-link; bash erase.sh"));
        assert_eq!(fixture.read_file(path), "the machine's keys");

        fixture.run_command("rm boot/flatcar/first_boot; bash erase.sh");
        assert!(!fixture.get_path(path).exists());
        assert!(!fixture.read_file("hard-link").contains("keys"));
    }
}

#[test]
fn trusts_only_server_of_same_site() {
    let (own_site, other_site) = (create_fixture(BOOT_SITE), create_fixture(BOOT_SITE));
    own_site.run_command("firesteel install cp1");
    let _servers = (own_site.start_server(""), other_site.start_server(""));
    let installer = own_site.fetch_installer_config(CP1_QUERY);
    let ca_pem = read_config_text(&installer, &format!("{INSTALLER_DIRECTORY}/ca.crt"));
    let run_client = |fixture: &BootFixture| {
        fixture.write_file("ca.crt", &ca_pem);
        fixture
            .try_run_command(&format!("curl --cacert ca.crt https://{SERVER_ADDRESS}/healthz"))
            .status
            .code()
    };
    assert_eq!(run_client(&own_site), Some(0));
    // 60 is curl's exit status for an untrusted certificate.
    assert_eq!(run_client(&other_site), Some(60));
    let controller_files = decode_files(&own_site.render_config("cp1"));
    assert!(!controller_files.contains(&ca_pem));
}

#[test]
fn serves_config_to_diskless_worker_at_every_boot() {
    let fixture = create_fixture(BOOT_SITE);
    fixture.run_command("firesteel install ram");
    let _server = fixture.start_server("");
    let expected = fixture.render_config("ram");
    let fetch_script = format!(
        "rm -f fetched.json; IGNITION_CONFIG_FILE=stub.ign timeout 120 {IGNITION_PATH} -platform file -stage fetch -root $PWD \
         -config-cache fetched.json -state-file $PWD/state -neednet $PWD/neednet -log-to-stdout >&2"
    );
    for _boot in 0..2 {
        assert!(fixture.is_live_boot_served(DISKLESS_QUERY));
        fixture.write_file("stub.ign", fixture.fetch_installer_config(DISKLESS_QUERY).to_json());
        fixture.simulate_machine("192.0.2.22");
        fixture.run_command(&fetch_script);
        let fetched: Config = serde_json::from_str(&fixture.read_file("fetched.json")).unwrap();
        assert_eq!(decode_files(&fetched), decode_files(&expected));
        assert!(fetched.kernel_arguments.should_exist.is_empty());
        assert_eq!(fixture.get_machine_status("ram")["progress"], "installed");
    }
    fixture.simulate_machine(UNKNOWN_ADDRESS);
    assert!(!fixture.try_run_command(&fetch_script).status.success() && !fixture.get_path("fetched.json").exists());
}
