//! Fedora CoreOS.

use anyhow::{Context, Result};

use super::definition::{ImagePart, InstallRequest, LiveNicSelector, NetworkBackend, Platform, PublisherKey};
use crate::site::{Arch, Os};

const BASE_URL: &str = "https://builds.coreos.fedoraproject.org";
const SIGNING_KEY_URL: &str = "https://fedoraproject.org/fedora.gpg";
/// From the keys in rpm-software-management/distribution-gpg-keys.
const FINGERPRINTS_BY_FEDORA_RELEASE: [(&str, &str); 6] = [
    ("42", "B0F4950458F69E1150C6C5EDC8AC4916105EF944"),
    ("43", "C6E7F081CF80E13146676E88829B606631645531"),
    ("44", "36F612DCF27F7D1A48A835E4DBFCF71C6D9F90A6"),
    ("45", "4F50A6114CD5C6976A7F1179655A4B02F577861E"),
    ("46", "D924B10D3E810DABDD8B56B596E7E91491211FCE"),
    ("47", "B2E766FA50CA6FA2D5ED06FC09D879E09488FB64"),
];

pub static PLATFORM: Platform = Platform {
    os: Os::Fcos,
    display_name: "Fedora CoreOS",

    // Its SELinux label lets systemd execute the programs.
    binary_directory: "/usr/local/bin",
    writable_usr_directories: &["/usr/local"],
    top_level_directories: Some(&[
        "etc", "var", "opt", "home", "root", "srv", "mnt", "boot", "usr", "sysroot",
    ]),
    directory_aliases: &[
        ("/opt", "/var/opt"),
        ("/home", "/var/home"),
        ("/srv", "/var/srv"),
        ("/usr/local", "/var/usrlocal"),
    ],
    default_etc_parent: "/usr",
    network_backend: NetworkBackend::NetworkManager,
    units_by_config_path: &[
        ("/etc/NetworkManager/conf.d/", "NetworkManager.service"),
        ("/etc/chrony", "chronyd.service"),
        ("/etc/zincati/", "zincati.service"),
    ],
    groups_by_config_path: &[
        ("/etc/systemd/resolved.conf", "systemd-resolve"),
        ("/etc/systemd/dnssd/", "systemd-resolve"),
        ("/etc/polkit-1/", "polkitd"),
        ("/etc/chrony", "chrony"),
    ],
    enforces_selinux: true,
    identifying_paths: &["/etc/zincati", "/etc/NetworkManager"],
    identifying_units: &["zincati.service"],

    base_url: BASE_URL,
    format_current_version_url: |_arch| format!("{BASE_URL}/streams/stable.json"),
    parse_current_version,
    format_release_url: |version, arch| format!("{BASE_URL}/prod/streams/stable/builds/{version}/{}", arch.get_uname()),
    format_image_file_name,
    get_publisher_key,

    network_boot_parts: &[ImagePart::Kernel, ImagePart::Initramfs, ImagePart::Payload],
    ipxe_initramfs_name: Some("main"),
    build_live_kernel_arguments,
    live_nic_selector: LiveNicSelector::Mac,
    build_install_command,
    fw_cfg_key: "opt/com.coreos/config",
};

fn parse_current_version(document: &str, arch: Arch) -> Result<String> {
    let stream: serde_json::Value = serde_json::from_str(document).context("the document is not JSON")?;
    let artifacts = &stream["architectures"][arch.get_uname()]["artifacts"];
    let version = artifacts["metal"]["release"].as_str();
    let version = version.with_context(|| format!("the document has no release for {arch}"))?;
    Ok(version.into())
}

fn format_image_file_name(version: &str, arch: Arch, part: ImagePart) -> String {
    let (kind, extension) = match part {
        ImagePart::Disk => ("qemu", ".qcow2.xz"),
        ImagePart::Kernel => ("live-kernel", ""),
        ImagePart::Initramfs => ("live-initramfs", ".img"),
        ImagePart::Payload => ("live-rootfs", ".img"),
        ImagePart::Signature => ("live-rootfs", ".img.sig"),
    };
    format!("fedora-coreos-{version}-{kind}.{}{extension}", arch.get_uname())
}

/// The first component of `version` is the Fedora release, and each release has its own key.
fn get_publisher_key(version: &str) -> PublisherKey<'static> {
    let fedora_release = version.split('.').next();
    let row = FINGERPRINTS_BY_FEDORA_RELEASE
        .into_iter()
        .find(|(release, _)| Some(*release) == fedora_release);
    PublisherKey {
        url: SIGNING_KEY_URL,
        fingerprint: row.map(|(_, fingerprint)| fingerprint),
    }
}

fn build_live_kernel_arguments(payload_url: &str) -> Vec<String> {
    vec![
        format!("coreos.live.rootfs_url={payload_url}"),
        "ignition.firstboot".into(),
        "ignition.platform.id=metal".into(),
    ]
}

/// The live system contains the disk image, so the installer downloads nothing.
fn build_install_command(request: &InstallRequest) -> Vec<String> {
    let command = [
        "coreos-installer",
        "install",
        "--offline",
        "--ignition-file",
        request.config_path,
        request.device,
    ];
    command.map(String::from).into()
}
