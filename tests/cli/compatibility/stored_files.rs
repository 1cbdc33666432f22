//! Each stored file of format 1 can be read, and no value is lost.

use serde_json::Value as Json;

use crate::support::boot_server::BootServer;
use crate::support::format_1::{create_format_1_site, get_fixture_path, read_fixture};
use crate::support::{assert_contains, list_file_names, read_config_text};

#[test]
fn opens_secrets_and_lock_and_keeps_every_value() {
    let site = create_format_1_site();
    site.edit_site("1.34.3", "1.34");
    site.edit_site(
        "defaults:\n",
        "defaults:\n  storage: {files: [{path: /etc/token, contents: {inline: '{{secrets.token}}'}}]}\n",
    );
    site.expect_success("build");
    let config = site.render_config("cp1");
    assert_eq!(read_config_text(&config, "/etc/token"), "test-value");
    assert_contains(
        &read_config_text(&config, "/etc/firesteel/downloads/kubelet.env"),
        "/v1.34.3/",
    );
    let secrets = read_fixture("secrets.yaml");
    let encryption_key = secrets
        .lines()
        .find_map(|line| line.strip_prefix("encryption_key: "))
        .unwrap();
    assert_contains(
        &read_config_text(&config, "/etc/kubernetes/apiserver/encryption.yaml"),
        encryption_key.trim_matches('"'),
    );
    for name in ["secrets.yaml", "firesteel.lock"] {
        for line in read_fixture(name).lines().filter(|line| *line != "format: 1") {
            assert_contains(&site.read_file(name), line);
        }
    }
}

/// The expected values are from Python's `hmac` and a deterministic ECDSA signature by `cryptography`.
#[test]
fn keeps_fingerprints_of_lock_format_2() {
    let site = create_format_1_site();
    site.expect_success("render cp1");
    for expected_line in include_str!("fingerprints.txt").lines() {
        assert_contains(&site.read_file("firesteel.lock"), expected_line);
    }
}

#[test]
fn opens_install_records_of_every_stage() {
    let site = create_format_1_site();
    for name in list_file_names(&get_fixture_path("boot")) {
        site.write_file(
            &format!(".firesteel/boot/{name}"),
            read_fixture(&format!("boot/{name}")),
        );
    }
    let status = BootServer::start_server(&site, "").get_status();
    for (name, expected_progress, expected_detail) in [
        ("waiting", "waiting", "wipe"),
        ("booting", "booting", ""),
        ("installing", "installing", ""),
        ("interrupted", "failed", "interrupted"),
        ("installed", "installed", ""),
        ("used-disk", "failed", "/dev/disk/by-id/test-disk holds gpt"),
        ("aborted", "failed", "no such disk"),
        ("failed", "failed", "write error"),
        ("diskless", "installed", "diskless"),
    ] {
        let machines = status["machines"].as_array().unwrap();
        let machine = machines.iter().find(|machine| machine["name"] == name).unwrap();
        assert_eq!(machine["progress"], expected_progress, "{machine}");
        assert_contains(machine["detail"].as_str().unwrap(), expected_detail);
        assert_contains(machine["since"].as_str().unwrap(), "2200-01-01T00:00:0");
    }
}

#[test]
fn opens_vm_record() {
    let site = create_format_1_site();
    site.write_file(
        ".firesteel/vm/site.yaml/machines/cp1/vm.json",
        read_fixture("vm/vm.json"),
    );
    let status = site.expect_success("vm status");
    let row: Vec<_> = status.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row, ["cp1", "stopped", "-", "-", "kept"]);
}

#[test]
fn opens_machine_records() {
    let site = create_format_1_site();
    site.write_file("ssh", include_str!("../../support/ssh_stub.sh"))
        .set_mode("ssh", 0o755);
    for (machine, address) in [("cp1", "192.0.2.11"), ("installed", "192.0.2.25")] {
        let read_record = |name: &str| read_fixture(&format!("machines/{machine}/{name}"));
        for name in ["machine.json", "inventory.json"] {
            site.write_file(&format!("hosts/{address}/etc/firesteel/{name}"), read_record(name));
        }
        let plan = site.expect_success(&format!("push {machine} --dry-run --ssh ./ssh"));
        assert_contains(&plan, &format!("{machine}:\n"));

        let expected: Json = serde_json::from_str(&read_record("machine.json")).unwrap();
        let actual: Json = serde_json::from_str(&site.render_file(machine, "/etc/firesteel/machine.json")).unwrap();
        for (key, expected_value) in expected.as_object().unwrap() {
            assert_eq!(&actual[key], expected_value, "`{key}` in machine.json");
        }
    }
}

#[test]
fn opens_output_directory_file_list() {
    let site = create_format_1_site();
    site.write_file("out/.frozen.files", "kubeconfig\nretired.ign\n")
        .write_file("out/kubeconfig", "")
        .write_file("out/retired.ign", "");
    site.expect_success("build");
    assert!(!site.get_path("out/retired.ign").exists());
    assert_contains(&site.read_file("out/.frozen.files"), "cp1.ign\n");
}
