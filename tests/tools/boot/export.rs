//! `export dnsmasq` and `export matchbox`.

use firesteel::ignition::Config;
use serde_json::{Value as Json, json};

use super::boot_fixture::{BootFixture, SERVER_ADDRESS};
use super::client::create_fixture;
use crate::support::assert_contains;
use crate::support::boot_site::{BOOT_SITE, decode_files};

#[test]
fn exports_reservations_and_proxy_config_that_dnsmasq_accepts() {
    let fixture = create_fixture(&BOOT_SITE.replace("name: w1", "name: ignore"));
    let export_config = |options| {
        fixture.run_command(&format!(
            "firesteel export dnsmasq --server {SERVER_ADDRESS} {options} | tee boot.conf; dnsmasq --test -C boot.conf"
        ))
    };
    let reservations = export_config("--ipxe 'a directory, with #'");
    assert_contains(
        &reservations,
        "\ndhcp-host=52:54:00:00:00:21,set:firesteel,id:*,set:firesteel-1,192.0.2.21 # ignore\n",
    );
    assert_contains(
        &reservations,
        "\ndhcp-host=52:54:00:ab:cd:41,52:54:00:ab:cd:42,set:firesteel,id:*,set:firesteel-1,192.0.2.41 ",
    );
    assert_contains(&reservations, "\ndhcp-option=tag:firesteel-1,option:router,192.0.2.1\n");
    assert_contains(&reservations, "tag:firesteel-arm64,ipxe-arm64.efi\n");
    // The DHCP server has other clients, so every option must be restricted by a tag.
    for line in reservations.lines() {
        if line.starts_with("dhcp-boot") || line.starts_with("dhcp-option") {
            assert_contains(line, "=tag:firesteel");
        }
    }
    assert!(!reservations.contains("dhcp-ignore") && !fixture.get_path("secrets.yaml").exists());

    let proxy_config = export_config("--proxy-dhcp");
    assert_contains(
        &proxy_config,
        "\ndhcp-ignore=tag:!firesteel\ndhcp-range=192.0.2.0,proxy,255.255.255.0\n",
    );
    assert_contains(
        &proxy_config,
        &format!("\npxe-service=tag:firesteel-ipxe,11,firesteel,http://{SERVER_ADDRESS}/boot.ipxe\n"),
    );
    assert_contains(
        &fixture.expect_failure(
            &format!("firesteel serve --listen {SERVER_ADDRESS} --proxy-dhcp --ipxe ."),
            1,
        ),
        "install the package ipxe",
    );
}

/// Returns `group`, its profile and the profile's config, resolved as Matchbox does.
fn resolve_group(fixture: &BootFixture, group: &str) -> (Json, Json, Config) {
    let read_json =
        |name: String| serde_json::from_str::<Json>(&fixture.read_file(&format!("matchbox/{name}"))).unwrap();
    let group = read_json(format!("groups/firesteel_rack_{group}.json"));
    let profile = read_json(format!("profiles/{}.json", group["profile"].as_str().unwrap()));
    let config = read_json(format!("ignition/{}", profile["ignition_id"].as_str().unwrap()));
    (group, profile, serde_json::from_value(config).unwrap())
}

#[test]
fn exports_keys_to_matchbox_only_with_expose_keys() {
    let fixture = create_fixture(BOOT_SITE);
    let export_command = "firesteel export matchbox -o matchbox --url http://matchbox.test:8080/";
    fixture.expect_failure(export_command, 2);
    fixture.write_file("matchbox/groups/others.json", "{}");

    fixture.run_command(&format!("{export_command} --expose-keys"));
    assert_contains(&fixture.read_file("matchbox/ignition/.gitignore"), "firesteel_*\n");
    let (_, _, config_with_keys) = resolve_group(&fixture, "cp1_525400000011");
    assert_eq!(fixture.run_command("stat -c %a matchbox/ignition/* | uniq"), "600\n");
    assert_contains(
        &fixture.run_installer(&config_with_keys, ""),
        "-b http://matchbox.test:8080/assets/flatcar/amd64 ",
    );
    assert_eq!(
        fixture.read_file("live/machine.ign"),
        fixture.run_command("firesteel render cp1")
    );
    fixture.run_command("mkfs.ext4 -q disk");
    assert_eq!(fixture.run_installer(&config_with_keys, ""), "");

    fixture.write_file("disk-devices", "/dev/vda ext4\n");
    fixture.write_file("disk-contents/var/lib/etcd/member/snap/db", "");
    assert_eq!(fixture.run_installer(&config_with_keys, ""), "");
    assert_contains(&fixture.read_file("installer.log"), "was not modified: found etcd data");

    fixture.write_file("site.yaml", BOOT_SITE.replace("name: w1", "name: w2"));
    fixture.run_command(&format!("{export_command} --server {SERVER_ADDRESS}"));
    assert_eq!(
        fixture.run_command("cd matchbox; find . -name '*_w1*' -o -name others.json"),
        "./groups/others.json\n"
    );
    for name in fixture.run_command("ls matchbox/ignition/*").lines() {
        fixture.run_command(&format!("ignition-validate {name}"));
        let files = decode_files(&serde_json::from_str(&fixture.read_file(name)).unwrap());
        assert!(
            !files.contains("PRIVATE KEY") && !files.contains("/machine.ign"),
            "{name}"
        );
    }
    let (group, profile, installer) = resolve_group(&fixture, "db_525400abcd42");
    assert_eq!(group["selector"], json!({"mac": "52:54:00:ab:cd:42"}));
    assert_eq!(
        profile["boot"]["args"],
        json!([
            "initrd=flatcar_production_pxe_image.cpio.gz",
            "flatcar.first_boot=1",
            "ignition.config.url=http://matchbox.test:8080/ignition?mac=52:54:00:ab:cd:41"
        ])
    );

    // An installer from Matchbox fetches its keys from a server that started after the export.
    fixture.run_command("rm disk; firesteel install db");
    let _server = fixture.start_server("");
    fixture.simulate_machine("192.0.2.41");
    fixture.run_installer(&installer, "");
    assert_eq!(fixture.get_machine_status("db")["progress"], "installed");
}
