//! The parts of a config that only a first boot can apply.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::config::{Config, File, Owner};

/// The serialized names are stored in `inventory.json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FirstBootPart {
    Disks,
    Raid,
    Luks,
    Filesystems,
    KernelArguments,
    Users,
    Groups,
    Ignition,
    HardLinks,
    /// Files that are fetched from a URL or appended to.
    Files,
}

impl FirstBootPart {
    /// Returns the site key that defines the part. It is stored as a key of `secret_lines` in `inventory.json`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Disks => "storage.disks",
            Self::Raid => "storage.raid",
            Self::Luks => "storage.luks",
            Self::Filesystems => "storage.filesystems",
            Self::KernelArguments => "kernel_arguments",
            Self::Users => "passwd.users",
            Self::Groups => "passwd.groups",
            Self::Ignition => "ignition",
            Self::HardLinks => "storage.links",
            Self::Files => "storage.files",
        }
    }

    /// Returns the part's name in messages.
    pub fn get_description(self) -> &'static str {
        match self {
            Self::Disks => "disks",
            Self::Raid => "RAID arrays",
            Self::Luks => "LUKS volumes",
            Self::Filesystems => "file systems",
            Self::KernelArguments => "kernel arguments",
            Self::Users => "users",
            Self::Groups => "groups",
            Self::Ignition => "Ignition settings",
            Self::HardLinks => "hard links",
            Self::Files => "fetched or appended files",
        }
    }
}

impl Config {
    /// Returns each non-empty part that [`Config::collect_entries`] omits, except the states of units, as JSON text.
    pub fn collect_first_boot_parts(&self) -> BTreeMap<&'static str, String> {
        let parts = self.serialize_first_boot_parts(File::clone);
        parts.map(|(part, text)| (part.as_str(), text)).collect()
    }

    /// Like [`Config::collect_first_boot_parts`], but without files' modes and owners, which are mutable.
    pub fn collect_immutable_parts(&self) -> impl Iterator<Item = (FirstBootPart, String)> {
        self.serialize_first_boot_parts(|file| File {
            mode: None,
            user: Owner::default(),
            group: Owner::default(),
            ..file.clone()
        })
    }

    /// Returns the files of [`FirstBootPart::Files`].
    pub fn get_first_boot_files(&self) -> impl Iterator<Item = &File> {
        self.storage.files.iter().filter(|file| !file.is_self_contained())
    }

    fn serialize_first_boot_parts(&self, map_file: fn(&File) -> File) -> impl Iterator<Item = (FirstBootPart, String)> {
        let Self {
            ignition,
            kernel_arguments,
            passwd,
            storage,
            systemd: _,
        } = self;
        let hard_links = storage.links.iter().filter(|link| link.hard == Some(true));
        let parts = [
            (FirstBootPart::Disks, json!(storage.disks)),
            (FirstBootPart::Raid, json!(storage.raid)),
            (FirstBootPart::Luks, json!(storage.luks)),
            (FirstBootPart::Filesystems, json!(storage.filesystems)),
            (FirstBootPart::KernelArguments, json!(kernel_arguments)),
            (
                FirstBootPart::Users,
                passwd.users.iter().filter_map(extract_account_settings).collect(),
            ),
            (FirstBootPart::Groups, json!(passwd.groups)),
            (FirstBootPart::Ignition, json!(ignition.settings)),
            (FirstBootPart::HardLinks, hard_links.map(|link| json!(link)).collect()),
            (
                FirstBootPart::Files,
                self.get_first_boot_files().map(|file| json!(map_file(file))).collect(),
            ),
        ];
        let non_empty_parts = parts
            .into_iter()
            .filter(|(_, json)| *json != json!([]) && *json != json!({}));
        non_empty_parts.map(|(part, json)| (part, format_first_boot_part(&json)))
    }
}

/// Machines store the digest of this text, so its layout must not change.
pub fn format_first_boot_part(part: &Json) -> String {
    format!("{part:#}\n")
}

/// Returns `user` without its SSH keys, or `None` for a stock account with no other setting.
fn extract_account_settings(user: &Json) -> Option<Json> {
    let mut account = user.as_object()?.clone();
    account.shift_remove("sshAuthorizedKeys");
    let is_stock = account.len() == 1 && matches!(user["name"].as_str(), Some("core" | "root"));
    (!is_stock).then(|| account.into())
}
