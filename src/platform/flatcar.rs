//! Flatcar Container Linux.

use anyhow::{Context, Result};

use super::definition::{ImagePart, InstallRequest, LiveNicSelector, NetworkBackend, Platform, PublisherKey};
use super::{paths, units};
use crate::site::{Arch, Os};

const BASE_URL: &str = "https://stable.release.flatcar-linux.net";
const SIGNING_KEY_URL: &str = "https://www.flatcar.org/security/image-signing-key/Flatcar_Image_Signing_Key.asc";
/// From `flatcar-install` and flatcar.org. The primary key does not change when its signing subkeys rotate.
const SIGNING_KEY_FINGERPRINT: &str = "F88CFEDEFF29A5B4D9523864E25D9AED0593B34A";

pub static PLATFORM: Platform = Platform {
    os: Os::Flatcar,
    display_name: "Flatcar",

    binary_directory: "/opt/bin",
    // The mount point of the OEM partition.
    writable_usr_directories: &["/usr/share/oem"],
    top_level_directories: None,
    directory_aliases: &[],
    default_etc_parent: "/usr/share/flatcar",
    network_backend: NetworkBackend::SystemdNetworkd,
    units_by_config_path: &[
        ("/etc/systemd/networkd.conf", units::NETWORKD),
        ("/etc/systemd/timesyncd.conf", "systemd-timesyncd.service"),
        ("/etc/flatcar/update.conf", "update-engine.service"),
        ("/etc/flatcar/update.conf", "locksmithd.service"),
    ],
    groups_by_config_path: &[
        (paths::NETWORKD_DIRECTORY, "systemd-network"),
        ("/etc/systemd/networkd.conf", "systemd-network"),
        ("/etc/systemd/resolved.conf", "systemd-resolve"),
        ("/etc/systemd/dnssd/", "systemd-resolve"),
        ("/etc/polkit-1/", "polkitd"),
    ],
    enforces_selinux: false,
    identifying_paths: &["/etc/flatcar"],
    identifying_units: &["locksmithd.service", "update-engine.service"],

    base_url: BASE_URL,
    format_current_version_url: |arch| format!("{BASE_URL}/{arch}-usr/current/version.txt"),
    parse_current_version,
    format_release_url: |version, arch| format!("{BASE_URL}/{arch}-usr/{version}"),
    format_image_file_name,
    get_publisher_key: |_version| PublisherKey {
        url: SIGNING_KEY_URL,
        fingerprint: Some(SIGNING_KEY_FINGERPRINT),
    },

    network_boot_parts: &[
        ImagePart::Kernel,
        ImagePart::Initramfs,
        ImagePart::Payload,
        ImagePart::Signature,
    ],
    ipxe_initramfs_name: None,
    build_live_kernel_arguments: |_payload_url| vec!["flatcar.first_boot=1".into()],
    // The initramfs cannot match a NIC by its MAC. An empty name would also match `lo`.
    live_nic_selector: LiveNicSelector::NamePattern("e*"),
    build_install_command,
    fw_cfg_key: "opt/org.flatcar-linux/config",
};

fn parse_current_version(document: &str, _arch: Arch) -> Result<String> {
    let version = document.lines().find_map(|line| line.strip_prefix("FLATCAR_VERSION="));
    let version = version.context("the document has no FLATCAR_VERSION")?;
    Ok(version.into())
}

fn format_image_file_name(_version: &str, arch: Arch, part: ImagePart) -> String {
    let suffix = match part {
        ImagePart::Disk if arch == Arch::Arm64 => "qemu_uefi_image.img",
        ImagePart::Disk => "qemu_image.img",
        ImagePart::Kernel => "pxe.vmlinuz",
        ImagePart::Initramfs => "pxe_image.cpio.gz",
        ImagePart::Payload => "image.bin.bz2",
        ImagePart::Signature => "image.bin.bz2.sig",
    };
    format!("flatcar_production_{suffix}")
}

fn build_install_command(request: &InstallRequest) -> Vec<String> {
    // flatcar-install appends the version and the file name to the base URL.
    let base_url = request.payload_url.rsplitn(3, '/').last().unwrap_or_default();
    let options = [
        ["-d", request.device],
        ["-b", base_url],
        ["-V", request.version],
        ["-i", request.config_path],
    ];
    let mut command = vec!["flatcar-install".to_owned()];
    command.extend(options.into_iter().flatten().map(String::from));
    command
}
