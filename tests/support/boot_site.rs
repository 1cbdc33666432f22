//! The site that the network boot tests use, and assertions on the boot server's responses.

use firesteel::ignition::Config;

/// A Flatcar controller `cp1`, an arm64 worker `w1`, a diskless worker `ram`, and a worker `db` with a bond.
pub const BOOT_SITE: &str = "
cluster: {name: rack, kubernetes: 1.34.3}
defaults:
  install_disk: /dev/disk/by-id/test
  ssh_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGdkZ2RnZGdkZ2RnZGdkZ2RnZGdkZ2RnZGdkZ2RnZGdk test]
  network: {gateway: 192.0.2.1, dns: [192.0.2.53]}
machines:
  - {name: cp1, roles: [controller, etcd], mac: '52:54:00:00:00:11', address: 192.0.2.11/24}
  - {name: w1, roles: [worker], os: fcos, arch: arm64, mac: '52:54:00:00:00:21', address: 192.0.2.21/24}
  - name: ram
    roles: [worker]
    os: fcos
    mac: '52:54:00:00:00:22'
    address: 192.0.2.22/24
    install_disk: none
    kernel_arguments: {should_exist: [console=ttyS0]}
  - name: db
    roles: [worker]
    mac: '52:54:00:ab:cd:41'
    address: 192.0.2.41/24
    network:
      interface: bond0
      post_up: ['logger not-for-the-installer']
      interfaces:
        lan0: {mac: '52:54:00:ab:cd:41'}
        lan1: {mac: '52:54:00:ab:cd:42'}
        bond0: {bond: {members: [lan0, lan1]}}
";
pub const INSTALL_DISK: &str = "/dev/disk/by-id/test";
pub const CP1_QUERY: &str = "mac=52:54:00:00:00:11";
pub const W1_QUERY: &str = "mac=52:54:00:00:00:21";
pub const DISKLESS_QUERY: &str = "mac=52:54:00:00:00:22";

/// Whether a response from `/ipxe` boots the live system. Asserts that it otherwise exits to the next boot device.
#[track_caller]
pub fn is_live_boot_response((status, script): (u16, String)) -> bool {
    assert_eq!(status, 200);
    let is_live_boot = script.contains("\nkernel ");
    assert_ne!(is_live_boot, script.ends_with("\nexit 1\n"), "{script}");
    is_live_boot
}

/// Asserts that a response has status 200, and parses its body.
#[track_caller]
pub fn parse_config_response((status, body): (u16, String)) -> Config {
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

/// Concatenates the path and the decoded contents of every file in `config`.
pub fn decode_files(config: &Config) -> String {
    let mut text = String::new();
    for file in &config.storage.files {
        let contents = String::from_utf8_lossy_owned(file.contents.decode_contents().unwrap());
        text += &format!("{}\n{contents}", file.path);
    }
    text
}
