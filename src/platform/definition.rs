//! The properties that each operating system defines.

use anyhow::Result;

use crate::site::{Arch, Os};

/// One operating system. In every function, `version` is the version of the operating system.
pub struct Platform {
    pub os: Os,
    /// The product name, for messages.
    pub display_name: &'static str,

    // The installed system.
    /// The writable directory for downloaded programs, from which systemd may execute them.
    pub binary_directory: &'static str,
    /// The writable subdirectories of the otherwise read-only `/usr`.
    pub writable_usr_directories: &'static [&'static str],
    /// The only top-level directories that can hold files, or `None` if Ignition can create others.
    pub top_level_directories: Option<&'static [&'static str]>,
    /// Directories that are symbolic links, as (link, target).
    pub directory_aliases: &'static [(&'static str, &'static str)],
    /// The directory under which the image keeps its default `etc/`, without a trailing slash.
    pub default_etc_parent: &'static str,
    pub network_backend: NetworkBackend,
    /// The configuration that stock units read only when they start, as (path prefix, unit).
    /// [`super::units::COMMON_UNITS_BY_CONFIG_PATH`] has the rows that apply to every operating system.
    pub units_by_config_path: &'static [(&'static str, &'static str)],
    /// The configuration that stock daemons read without root privileges, as (path prefix, the daemon's group).
    pub groups_by_config_path: &'static [(&'static str, &'static str)],
    /// Whether SELinux is enforcing, so that a new file needs `restorecon`.
    pub enforces_selinux: bool,
    /// Paths whose presence in a config indicates that the config targets this operating system.
    pub identifying_paths: &'static [&'static str],
    /// Units whose presence in a config indicates the same.
    pub identifying_units: &'static [&'static str],

    // Published images.
    /// The prefix of every release and image URL.
    pub base_url: &'static str,
    /// Returns the URL of the document that names the current stable version.
    pub format_current_version_url: fn(arch: Arch) -> String,
    /// Extracts the version from that document.
    pub parse_current_version: fn(document: &str, arch: Arch) -> Result<String>,
    /// Returns the URL of the directory that holds a release's images, without a trailing slash.
    pub format_release_url: fn(version: &str, arch: Arch) -> String,
    pub format_image_file_name: fn(version: &str, arch: Arch, part: ImagePart) -> String,
    pub get_publisher_key: fn(version: &str) -> PublisherKey<'static>,

    // Booting and installation.
    /// The images that a network install needs, in download order.
    pub network_boot_parts: &'static [ImagePart],
    /// The name under which iPXE must register the initramfs, or `None` to keep its file name.
    pub ipxe_initramfs_name: Option<&'static str>,
    /// Returns the kernel arguments that make the live system run Ignition. `payload_url` locates
    /// [`ImagePart::Payload`].
    pub build_live_kernel_arguments: fn(payload_url: &str) -> Vec<String>,
    pub live_nic_selector: LiveNicSelector,
    /// Returns the program and arguments that install the system from the live system.
    pub build_install_command: fn(request: &InstallRequest) -> Vec<String>,
    /// The QEMU `fw_cfg` key from which Ignition reads its config.
    pub fw_cfg_key: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetworkBackend {
    SystemdNetworkd,
    NetworkManager,
}

/// One published file of a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ImagePart {
    /// A qcow2 disk for VMs.
    Disk,
    Kernel,
    Initramfs,
    /// The image that the installer writes to disk: Fedora CoreOS's live root file system, or Flatcar's disk image.
    Payload,
    /// The detached signature of the payload, which Flatcar's installer verifies.
    Signature,
}

/// The OpenPGP key that is expected to sign a release.
pub struct PublisherKey<'a> {
    /// The URL of a key file. The file is not trusted, and may hold other keys too.
    pub url: &'a str,
    /// The primary key's fingerprint, if firesteel knows it. Subkeys that the primary key certifies are accepted.
    pub fingerprint: Option<&'a str>,
}

/// How the `ip=` kernel argument of the live system selects a NIC whose kernel name is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LiveNicSelector {
    /// By this pattern of interface names.
    NamePattern(&'static str),
    /// By its MAC, written with hyphens.
    Mac,
}

/// The inputs of [`Platform::build_install_command`].
pub struct InstallRequest<'a> {
    /// The block device to overwrite.
    pub device: &'a str,
    /// The path of the machine's Ignition config in the live system.
    pub config_path: &'a str,
    pub version: &'a str,
    /// The URL of [`ImagePart::Payload`], which must end in `/VERSION/FILE_NAME`.
    pub payload_url: &'a str,
}
