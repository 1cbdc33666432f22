//! The files, output and errors of the `vm` commands. `tests/testbed/vm.rs` boots the VMs.
//!
//! These tests require QEMU, ssh-keygen and virsh.

use std::fs;
use std::process::Command;

use firesteel::ignition::Config;

use crate::support::{HA_SITE, LAB_SITE, Site, assert_contains, assert_not_contains, read_config_text};

const STATE_DIRECTORY: &str = ".firesteel/vm/site.yaml";
const IMAGE_BYTE: u8 = 7;

fn add_disk_image(site: Site) -> Site {
    site.write_file("os.img", [IMAGE_BYTE; 512]);
    site
}

fn read_vm_config(site: &Site, machine: &str) -> Config {
    serde_json::from_str(&site.read_file(&format!("{STATE_DIRECTORY}/machines/{machine}/config.ign"))).unwrap()
}

#[test]
fn builds_qemu_command_from_machine_settings() {
    let site = add_disk_image(Site::from_text(LAB_SITE));
    let flatcar_command = site.expect_success("vm qemu cp1 --image os.img --emulate --print");
    for expected in [
        "name=opt/org.flatcar-linux/config",
        "mac=52:54:00:00:00:11",
        "-m 3072 -smp 2",
        "-192.0.2.11:6443",
        "max -accel tcg",
    ] {
        assert_contains(&flatcar_command, expected);
    }
    let fcos_command = site.expect_success("vm qemu w2 --image os.img --print --memory 999 -- -no-reboot");
    for expected in [
        "name=opt/com.coreos/config",
        "-m 999 -smp 1",
        "hostfwd=tcp:127.0.0.1:",
        " -no-reboot\n",
    ] {
        assert_contains(&fcos_command, expected);
    }
    assert_contains(&site.expect_success("vm status"), "w2       stopped");
}

/// Fails unless the disk of `machine` starts with a sector of `IMAGE_BYTE`.
#[track_caller]
fn assert_disk_has_image(site: &Site, machine: &str) {
    assert_cmd::Command::new("qemu-io")
        .args(["-r", "-c", &format!("read -P {IMAGE_BYTE} 0 512")])
        .arg(site.get_path(&format!("{STATE_DIRECTORY}/machines/{machine}/disk.qcow2")))
        .assert()
        .success();
}

fn count_backing_images(site: &Site) -> usize {
    fs::read_dir(site.get_path(&format!("{STATE_DIRECTORY}/images")))
        .into_iter()
        .flatten()
        .count()
}

fn copy_site(site: &Site) -> Site {
    let copy = Site::create_empty();
    assert_cmd::Command::new("cp")
        .arg("-a")
        .args([site.get_path("."), copy.get_path("")])
        .assert()
        .success();
    copy
}

#[test]
fn keeps_disks_after_image_removal_and_site_move() {
    let original = add_disk_image(Site::from_text(LAB_SITE));
    for machine in ["w1", "w2"] {
        original.expect_success(&format!("vm qemu {machine} --image os.img --print"));
    }
    let site = copy_site(&original);
    drop(original);
    fs::remove_file(site.get_path("os.img")).unwrap();
    site.expect_success("vm qemu w1 --print");
    assert_disk_has_image(&site, "w1");
    assert_eq!(count_backing_images(&site), 1);

    site.expect_success("vm down --wipe w1");
    assert_disk_has_image(&site, "w2");
    site.expect_success("vm down --wipe w2");
    assert_eq!(count_backing_images(&site), 0);
}

#[test]
fn migrates_external_backing_image_and_keeps_data() {
    let site = add_disk_image(Site::from_text(LAB_SITE));
    site.expect_success("vm qemu w1 --image os.img --print");
    let disk = site.get_path(&format!("{STATE_DIRECTORY}/machines/w1/disk.qcow2"));
    let run_qemu_io = |command| {
        assert_cmd::Command::new("qemu-io")
            .args(["-c", command])
            .arg(&disk)
            .assert()
            .success()
    };
    let mut rebase = assert_cmd::Command::new("qemu-img");
    rebase
        .args(["rebase", "-u", "-F", "raw", "-b"])
        .args([&site.get_path("os.img"), &disk])
        .assert()
        .success();
    run_qemu_io("write -P 42 1M 512");

    site.expect_success("vm qemu w1 --print");
    fs::remove_file(site.get_path("os.img")).unwrap();
    assert_disk_has_image(&site, "w1");
    run_qemu_io("read -P 42 1M 512");
}

#[test]
fn refuses_vms_and_keys_to_copied_site() {
    let site = add_disk_image(Site::from_text(LAB_SITE));
    let start_command = "vm qemu w1 --image os.img --print";
    site.expect_success(start_command);
    let read_ca = |site: &Site| read_config_text(&read_vm_config(site, "w1"), "/etc/kubernetes/pki/ca.crt");
    for name in ["name: lab", "name: other"] {
        let copy = copy_site(&site);
        copy.edit_site("name: lab", name);
        assert_contains(
            &copy.expect_exit_code(start_command, 1),
            "belongs to another site: the cluster `lab` of ",
        );
        fs::remove_dir_all(copy.get_path(STATE_DIRECTORY)).unwrap();
        copy.expect_success(start_command);
        assert_ne!(read_ca(&copy), read_ca(&site));
    }

    let ca = read_ca(&site);
    site.expect_success("build");
    site.edit_site("name: lab", "name: other");
    assert_contains(&site.expect_exit_code(start_command, 1), "belongs to another site");
    site.expect_success("secrets rename lab");
    site.expect_success(start_command);
    assert_eq!(read_ca(&site), ca);

    // An earlier release wrote no owner record.
    fs::remove_file(site.get_path(&format!("{STATE_DIRECTORY}/owner.json"))).unwrap();
    site.expect_success(start_command);
    assert_eq!(read_ca(&site), ca);
}

#[test]
fn separates_keys_and_libvirt_disks_by_site_file() {
    let site = add_disk_image(Site::from_text(LAB_SITE)).with_file("second.yaml", LAB_SITE);
    site.expect_success("vm libvirt w1 --image os.img --dir disks");
    let config = site.read_file("disks/w1/config.ign");
    let stderr = site.expect_exit_code("--site second.yaml vm libvirt w1 --image os.img --dir disks", 1);
    assert_contains(&stderr, "disks/w1 belongs to another site");
    assert_eq!(site.read_file("disks/w1/config.ign"), config);

    site.expect_success("--site second.yaml vm libvirt w1 --image os.img --dir second");
    let read_ca = |path| {
        read_config_text(
            &serde_json::from_str(&site.read_file(path)).unwrap(),
            "/etc/kubernetes/pki/ca.crt",
        )
    };
    assert_ne!(read_ca("second/w1/config.ign"), read_ca("disks/w1/config.ign"));
}

#[test]
fn generates_separate_keys_for_vms() {
    let site = add_disk_image(Site::create_lab(
        "",
        "",
        "storage: {files: [{path: /etc/token, mode: 0600, contents: {inline: '{{secrets.token}}'}}]}",
    ));
    site.write_file("secrets.yaml", "user: {token: for-production}\n");
    let site_config = site.render_config("w1");
    let (secrets, lock) = (site.read_file("secrets.yaml"), site.read_file("firesteel.lock"));
    site.expect_success("vm qemu w1 --image os.img --print");
    let vm_config = read_vm_config(&site, "w1");
    for path in ["/etc/kubernetes/pki/ca.crt", "/etc/kubernetes/pki/kubelet.key"] {
        assert_ne!(read_config_text(&vm_config, path), read_config_text(&site_config, path));
    }
    assert_contains(
        &vm_config.passwd.users[0].to_string(),
        site.read_file(&format!("{STATE_DIRECTORY}/ssh-key.pub")).trim(),
    );
    assert_eq!(
        (secrets, lock),
        (site.read_file("secrets.yaml"), site.read_file("firesteel.lock"))
    );
    assert_eq!(site.read_mode(STATE_DIRECTORY), 0o700);

    assert_eq!(read_config_text(&vm_config, "/etc/token"), "for-production");
    let vm_secrets_path = format!("{STATE_DIRECTORY}/secrets.yaml");
    site.write_file(
        &vm_secrets_path,
        site.read_file(&vm_secrets_path) + "user: {token: for-tests}\n",
    )
    .expect_success("vm qemu w1 --image os.img --print");
    assert_eq!(
        read_config_text(&read_vm_config(&site, "w1"), "/etc/token"),
        "for-tests"
    );
}

#[test]
fn refuses_site_with_external_endpoint_or_error() {
    let external_etcd_site = Site::create_lab(
        "etcd: {external: {endpoints: ['https://192.0.2.5:2379'], ca: pem, cert: pem, key: pem}}",
        "",
        "",
    );
    external_etcd_site.edit_site("[controller, etcd]", "[controller]");
    external_etcd_site.write_file(
        "pem",
        Site::from_text(LAB_SITE).render_file("w1", "/etc/kubernetes/pki/ca.crt"),
    );
    let isolation_error = "outside their private LAN";
    for (site, expected_error) in [
        (Site::create_lab("endpoint: api.example.org", "", ""), isolation_error),
        (Site::create_lab("endpoint: 203.0.113.9", "", ""), isolation_error),
        (
            Site::create_lab(
                "",
                "waive: [certificate-name]\nflags: {apiserver: {etcd-servers: 'https://203.0.113.9:2379'}}",
                "",
            ),
            isolation_error,
        ),
        (external_etcd_site, isolation_error),
        (Site::create_lab("", "", "adress: 1"), "adress"),
    ] {
        // The image does not exist, so no VM can start, and a missing check would produce a different error.
        for command in ["vm up", "vm qemu w1", "vm libvirt w1 --dir disks"] {
            let stderr = site.expect_exit_code(&format!("{command} --image missing.img"), 1);
            assert_contains(&stderr, expected_error);
            assert_contains(&stderr, "site.yaml:");
            assert!(!site.get_path(&format!("{STATE_DIRECTORY}/machines")).exists());
        }
    }
}

#[test]
fn replaces_endpoint_name_with_vip() {
    let site = add_disk_image(Site::from_text(HA_SITE));
    site.edit_site("  vip:", "  endpoint: api.example.org:443\n  vip:")
        .expect_success("vm qemu w1 --image os.img --print");
    let kubeconfig = read_config_text(&read_vm_config(&site, "w1"), "/etc/kubernetes/kubelet.conf");
    assert_contains(&kubeconfig, "https://192.0.2.10:6443");
    assert_not_contains(&kubeconfig, "example.org");
}

#[test]
fn warns_about_stale_disk_until_wiped() {
    let site = add_disk_image(Site::from_text(LAB_SITE));
    let prepare_vm = || site.expect_exit_code("vm qemu w1 --image os.img --print", 0);
    prepare_vm();
    site.edit_site("gateway: 192.0.2.1", "gateway: 192.0.2.2");
    assert_not_contains(&prepare_vm(), "older config");
    // Simulates a boot, which modifies the disk.
    site.write_file(&format!("{STATE_DIRECTORY}/machines/w1/disk.qcow2"), "written");
    assert_not_contains(&prepare_vm(), "older config");
    site.edit_site("192.0.2.21/24", "192.0.2.29/24");
    assert_contains(&prepare_vm(), "vm down --wipe w1");
    site.expect_success("vm down");
    assert_contains(&prepare_vm(), "older config");
    assert_contains(&site.expect_success("vm status"), "from an older config");
    site.expect_success("vm down --wipe w1");
    assert_not_contains(&prepare_vm(), "older config");
}

#[test]
fn does_not_kill_process_in_stale_pid_file() {
    let site = add_disk_image(Site::from_text(LAB_SITE));
    site.expect_success("vm qemu w1 --image os.img --print");
    let mut unrelated_process = Command::new("sleep").arg("600").spawn().unwrap();
    site.write_file(
        &format!("{STATE_DIRECTORY}/machines/w1/qemu.pid"),
        unrelated_process.id().to_string(),
    )
    .expect_success("vm down --wipe");
    assert!(unrelated_process.try_wait().unwrap().is_none());
    unrelated_process
        .kill()
        .and_then(|()| unrelated_process.wait())
        .unwrap();
}

#[test]
fn reports_package_name_for_missing_qemu() {
    let site = add_disk_image(Site::from_text(LAB_SITE));
    fs::create_dir(site.get_path("bin")).unwrap();
    std::os::unix::fs::symlink("/usr/bin/ssh-keygen", site.get_path("bin/ssh-keygen")).unwrap();
    let result = site
        .build_command("vm up --image os.img")
        .env("PATH", site.get_path("bin"))
        .assert()
        .code(1);
    assert_contains(
        &String::from_utf8_lossy(&result.get_output().stderr),
        "install qemu-system-x86 (Debian",
    );
}

#[test]
fn generates_xml_that_virsh_validates() {
    let site = add_disk_image(Site::copy_example("datacenter"));
    site.edit_site("  - name: db1\n", "  - name: db1\n    arch: arm64\n");
    let validate_xml = |command: &str, xml: String| {
        let path = site.write_file("input.xml", xml).get_path("input.xml");
        assert_cmd::Command::new("virsh")
            .args(["-c", "test:///default", command, "--validate"])
            .arg(path)
            .assert()
            .success();
    };
    validate_xml("net-define", site.expect_success("vm libvirt --network"));
    validate_xml(
        "define",
        site.expect_success("vm libvirt cp1 --image os.img --dir it's<&>"),
    );
    validate_xml(
        "define",
        site.expect_success("vm libvirt db1 --image os.img --dir disks"),
    );
    assert_eq!(
        ["disks/db1", "disks/db1/config.ign", "disks/db1/disk.qcow2"].map(|path| site.read_mode(path)),
        [0o711, 0o600, 0o600]
    );
    assert_contains(
        &site.expect_exit_code("vm libvirt cp1 --image os.img --dir a,b", 1),
        "no comma",
    );
}
