//! Butane's sections as types. Every field is optional, because a layer may contain only part of an entry.
//!
//! Fields are deserialized with Butane's names, and serialized with Ignition's names.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mode::Mode;
use crate::tree::Spanned;

type OptionalString = Option<Spanned<String>>;

/// Gives each struct of a section the same derives and serde rules.
macro_rules! sections {
    ($($item:item)*) => {$(
        #[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
        #[serde(default, deny_unknown_fields, rename_all(serialize = "camelCase"))]
        $item
    )*};
}

sections! {
    /// Files and disks, as in Butane.
    pub struct Storage {
        /// Files to write, merged by `path`.
        pub files: Vec<Spanned<File>>,
        /// Directories to create, merged by `path`.
        pub directories: Vec<Spanned<Directory>>,
        /// Links to create, merged by `path`.
        pub links: Vec<Spanned<Link>>,
        /// Local directories to copy to the machine.
        pub trees: Vec<Spanned<Tree>>,
        /// Disks to partition, merged by `device`.
        pub disks: Vec<Spanned<Disk>>,
        /// Software RAID arrays, merged by `name`.
        pub raid: Vec<Spanned<Raid>>,
        /// Encrypted volumes, merged by `name`.
        pub luks: Vec<Spanned<Luks>>,
        /// File systems to create, merged by `device`.
        pub filesystems: Vec<Spanned<Filesystem>>,
    }

    /// A file on the machine.
    pub struct File {
        /// The absolute path.
        pub path: Option<String>,
        /// The contents.
        pub contents: Option<Spanned<Resource>>,
        /// Contents to append.
        pub append: Vec<Spanned<Resource>>,
        /// The permission bits; 0644 by default.
        pub mode: Option<Mode>,
        /// Whether to replace an existing entry at the path. The default is true for a file with contents.
        pub overwrite: Option<bool>,
        /// The owner; root by default.
        pub user: Option<Owner>,
        /// The group; root by default.
        pub group: Option<Owner>,
    }

    /// A directory on the machine.
    pub struct Directory {
        /// The absolute path.
        pub path: Option<String>,
        /// The permission bits; 0755 by default.
        pub mode: Option<Mode>,
        /// Whether to delete an existing entry at the path first.
        pub overwrite: Option<bool>,
        /// The owner; root by default.
        pub user: Option<Owner>,
        /// The group; root by default.
        pub group: Option<Owner>,
    }

    /// A link on the machine.
    pub struct Link {
        /// The absolute path.
        pub path: Option<String>,
        /// The link's target.
        pub target: Option<String>,
        /// True for a hard link; the default is a symbolic link.
        pub hard: Option<bool>,
        /// Whether to delete an existing entry at the path first.
        pub overwrite: Option<bool>,
        /// The owner; root by default.
        pub user: Option<Owner>,
        /// The group; root by default.
        pub group: Option<Owner>,
    }

    /// A local directory whose files and symbolic links are copied to the machine.
    pub struct Tree {
        /// The local directory, relative to the file that references it.
        pub local: OptionalString,
        /// The destination on the machine; `/` by default.
        pub path: Option<String>,
        /// The mode of the files; by default 0755 for executables and 0644 for other files.
        pub file_mode: Option<Mode>,
        /// The mode of the directories; 0755 by default.
        pub dir_mode: Option<Mode>,
        /// The owner of every entry.
        pub user: Option<Owner>,
        /// The group of every entry.
        pub group: Option<Owner>,
    }

    /// A user or group, by numeric ID or by name.
    pub struct Owner {
        /// The numeric ID.
        pub id: Option<u32>,
        /// The name.
        pub name: Option<String>,
    }

    /// The contents of a file. Set one of `inline`, `local`, `template` and `source`.
    pub struct Resource {
        /// The contents as a string.
        pub inline: OptionalString,
        /// A file to embed unchanged, relative to the file that references it.
        pub local: OptionalString,
        /// A Handlebars template to render, relative to the file that references it.
        pub template: OptionalString,
        /// A URL that the machine fetches at first boot.
        pub source: OptionalString,
        /// `gzip` if the contents are already compressed.
        pub compression: Option<String>,
        /// Headers to send with an `http` or `https` request.
        pub http_headers: Vec<Spanned<HttpHeader>>,
        /// The digest with which the machine verifies the contents.
        pub verification: Option<Verification>,
    }

    /// A header of an HTTP request.
    pub struct HttpHeader {
        /// The header's name.
        pub name: Option<String>,
        /// The header's value.
        pub value: Option<String>,
    }

    /// The expected digest of a file's contents.
    pub struct Verification {
        /// `sha256-HEX` or `sha512-HEX`, computed after decompression.
        pub hash: Option<String>,
    }

    /// A disk and its partition table.
    pub struct Disk {
        /// The device, preferably a path under /dev/disk/by-id or /dev/disk/by-path.
        pub device: Option<String>,
        /// Whether to erase the partition table first.
        pub wipe_table: Option<bool>,
        /// The partitions, merged by `number`, or else by `label`.
        pub partitions: Vec<Spanned<Partition>>,
    }

    /// A GPT partition.
    pub struct Partition {
        /// The partition label, which appears under /dev/disk/by-partlabel.
        pub label: Option<String>,
        /// The index in the partition table, from 1; 0 selects the next free index.
        pub number: Option<u32>,
        /// The size in MiB; 0 uses all available space.
        #[serde(rename(serialize = "sizeMiB"))]
        pub size_mib: Option<u64>,
        /// The start offset in MiB; 0 selects the largest free block.
        #[serde(rename(serialize = "startMiB"))]
        pub start_mib: Option<u64>,
        /// The GPT partition type.
        pub type_guid: Option<String>,
        /// The partition's unique GUID.
        pub guid: Option<String>,
        /// Whether to replace an existing partition that does not match.
        pub wipe_partition_entry: Option<bool>,
        /// False to require that no partition has this number.
        pub should_exist: Option<bool>,
        /// Whether to resize an existing partition that differs only in size.
        pub resize: Option<bool>,
    }

    /// A software RAID array.
    pub struct Raid {
        /// The array's name, which appears under /dev/md.
        pub name: Option<String>,
        /// The RAID level, such as raid1.
        pub level: Option<String>,
        /// The member devices.
        pub devices: Vec<String>,
        /// The number of spare devices.
        pub spares: Option<u32>,
        /// Additional arguments for mdadm.
        pub options: Vec<String>,
    }

    /// An encrypted volume.
    pub struct Luks {
        /// The volume's name, which appears under /dev/mapper.
        pub name: Option<String>,
        /// The underlying device.
        pub device: Option<String>,
        /// The encryption key.
        #[serde(skip_serializing)]
        pub key_file: Option<Spanned<Resource>>,
        /// The label.
        pub label: Option<String>,
        /// The UUID.
        pub uuid: Option<String>,
        /// Additional arguments for `cryptsetup luksFormat`.
        pub options: Vec<String>,
        /// Whether to pass discard requests to the device. Requires Ignition spec 3.4.0.
        pub discard: Option<bool>,
        /// Additional arguments for `cryptsetup luksOpen`. Requires Ignition spec 3.4.0.
        pub open_options: Vec<String>,
        /// Whether to erase the existing contents of the device.
        pub wipe_volume: Option<bool>,
        /// The Clevis settings that unlock the volume at boot.
        pub clevis: Option<Clevis>,
    }

    /// Unlocking with Clevis.
    pub struct Clevis {
        /// Tang servers, merged by `url`.
        pub tang: Vec<Spanned<Tang>>,
        /// Whether to use the TPM.
        pub tpm2: Option<bool>,
        /// The number of `tang` and `tpm2` pins that must succeed; 1 by default.
        pub threshold: Option<u32>,
        /// A pin and its configuration, instead of `tang`, `tpm2` and `threshold`.
        pub custom: Option<ClevisCustom>,
    }

    /// A Tang server.
    pub struct Tang {
        /// The server's URL.
        pub url: Option<String>,
        /// The thumbprint of the server's signing key.
        pub thumbprint: Option<String>,
        /// The server's advertisement as JSON, for offline binding. Requires Ignition spec 3.4.0.
        pub advertisement: Option<String>,
    }

    /// A Clevis pin, configured directly.
    pub struct ClevisCustom {
        /// The pin: tpm2, tang or sss.
        pub pin: Option<String>,
        /// The pin's configuration, as JSON.
        pub config: Option<String>,
        /// Whether unlocking requires the network.
        pub needs_network: Option<bool>,
    }

    /// A file system.
    pub struct Filesystem {
        /// The underlying device.
        pub device: Option<String>,
        /// ext4, btrfs, xfs, vfat, swap or none.
        pub format: Option<String>,
        /// The mount point while Ignition writes files.
        pub path: Option<String>,
        /// Whether to erase the existing contents of the device.
        pub wipe_filesystem: Option<bool>,
        /// The label.
        pub label: Option<String>,
        /// The UUID.
        pub uuid: Option<String>,
        /// Additional arguments for mkfs.
        pub options: Vec<String>,
        /// The mount options.
        pub mount_options: Vec<String>,
        /// Whether to add a unit that mounts the file system, or enables the swap device, at every boot.
        #[serde(skip_serializing)]
        pub with_mount_unit: Option<bool>,
    }

    /// systemd's units, as in Butane.
    pub struct Systemd {
        /// Units, merged by `name`.
        pub units: Vec<Spanned<Unit>>,
    }

    /// A systemd unit.
    pub struct Unit {
        /// The unit's name, with a suffix such as .service.
        pub name: Option<String>,
        /// Whether the unit starts at boot. Requires an `[Install]` section.
        pub enabled: Option<bool>,
        /// True to prevent the unit from starting.
        pub mask: Option<bool>,
        /// The contents as a string.
        pub contents: Option<String>,
        /// A file with the contents, relative to the file that references it.
        pub contents_local: OptionalString,
        /// A Handlebars template of the contents, relative to the file that references it.
        pub template: OptionalString,
        /// The drop-ins, merged by `name`.
        pub dropins: Vec<Spanned<Dropin>>,
    }

    /// A drop-in of a unit.
    pub struct Dropin {
        /// The drop-in's name, ending in .conf.
        pub name: Option<String>,
        /// The contents as a string.
        pub contents: Option<String>,
        /// A file with the contents, relative to the file that references it.
        pub contents_local: OptionalString,
        /// A Handlebars template of the contents, relative to the file that references it.
        pub template: OptionalString,
    }

    /// Accounts, as in Butane.
    pub struct Passwd {
        /// Users, merged by `name`.
        pub users: Vec<Spanned<User>>,
        /// Groups, merged by `name`.
        pub groups: Vec<Spanned<Group>>,
    }

    /// A user account.
    pub struct User {
        /// The login name.
        pub name: Option<String>,
        /// The password, hashed as for /etc/shadow.
        pub password_hash: Option<String>,
        /// Public keys that may log in.
        pub ssh_authorized_keys: Vec<String>,
        /// Files of public keys, relative to the file that references them.
        #[serde(skip_serializing)]
        pub ssh_authorized_keys_local: Vec<String>,
        /// The numeric user ID.
        pub uid: Option<u32>,
        /// The full name.
        pub gecos: Option<String>,
        /// The home directory.
        pub home_dir: Option<String>,
        /// True to skip creating the home directory.
        pub no_create_home: Option<bool>,
        /// The primary group.
        pub primary_group: Option<String>,
        /// The supplementary groups.
        pub groups: Vec<String>,
        /// True to skip creating a group with the user's name.
        pub no_user_group: Option<bool>,
        /// True to omit the user from lastlog and faillog.
        pub no_log_init: Option<bool>,
        /// The login shell.
        pub shell: Option<String>,
        /// False to delete the account.
        pub should_exist: Option<bool>,
        /// True for a system account.
        pub system: Option<bool>,
    }

    /// A group of users.
    pub struct Group {
        /// The group's name.
        pub name: Option<String>,
        /// The numeric group ID.
        pub gid: Option<u32>,
        /// The password, hashed as for /etc/gshadow.
        pub password_hash: Option<String>,
        /// False to delete the group.
        pub should_exist: Option<bool>,
        /// True for a system group.
        pub system: Option<bool>,
    }

    /// The kernel's command line, as in Butane.
    pub struct KernelArguments {
        /// Arguments to add.
        pub should_exist: Vec<String>,
        /// Arguments to remove.
        pub should_not_exist: Vec<String>,
    }

    /// Ignition's own settings, which only snippets may set.
    pub struct Settings {
        pub config: Includes,
        pub timeouts: Timeouts,
        pub security: Security,
        pub proxy: Proxy,
    }

    pub struct Includes {
        pub merge: Vec<Spanned<Resource>>,
    }

    pub struct Timeouts {
        pub http_response_headers: Option<u32>,
        pub http_total: Option<u32>,
    }

    pub struct Security {
        pub tls: Tls,
    }

    pub struct Tls {
        pub certificate_authorities: Vec<Spanned<Resource>>,
    }

    pub struct Proxy {
        pub http_proxy: Option<String>,
        pub https_proxy: Option<String>,
        pub no_proxy: Vec<String>,
    }
}
