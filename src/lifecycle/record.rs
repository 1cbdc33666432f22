//! The identity and state recorded on a machine or in a config, and the changes to them that `push` does not support.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::installed::InstalledState;
use super::version_policy::VersionChange;
use crate::clients::ssh::format_command_line;
use crate::ignition::{Config, File, FirstBootPart};
use crate::platform::paths;
use crate::render::inventory::{AppliedState, format1};
use crate::site::Version;

/// Holds the ID of the last push that changed the machine. No config contains this file, so rendering is reproducible.
pub const LAST_PUSH_PATH: &str = "/etc/firesteel/last-push";

/// The contents of [`paths::IDENTITY_FILE`].
#[derive(Deserialize)]
pub struct Identity {
    pub cluster: String,
    #[serde(rename = "ca")]
    ca_fingerprint: String,
    name: String,
}

pub struct MachineRecord {
    pub identity: Identity,
    pub applied: AppliedState,
    installed: InstalledState,
    /// The fetched and appended files, if the record was read from a config.
    first_boot_files: Vec<File>,
}

impl MachineRecord {
    /// `read_file` returns the contents at a path, which are empty if the file does not exist.
    pub fn read_files(read_file: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Self> {
        let read_required_file = |path| {
            let contents = read_file(path)?;
            ensure!(
                !contents.is_empty(),
                "the machine is not managed by firesteel: {path} is missing or empty"
            );
            Ok(contents)
        };
        let identity_json = read_required_file(paths::IDENTITY_FILE)?;
        let inventory_json = read_required_file(paths::INVENTORY_FILE)?;
        let identity = serde_json::from_slice(&identity_json);
        Ok(Self {
            identity: identity.with_context(|| format!("failed to parse {}", paths::IDENTITY_FILE))?,
            applied: AppliedState::parse_json(&inventory_json)?,
            installed: InstalledState::read_files(read_file)?,
            first_boot_files: Vec::new(),
        })
    }

    pub fn from_config(config: &Config) -> Result<Self> {
        let mut record = Self::read_files(|path| Ok(read_config_file(config, path)))?;
        record.first_boot_files = config.get_first_boot_files().cloned().collect();
        Ok(record)
    }

    pub fn get_kubernetes_version(&self) -> Option<Version> {
        self.applied.versions.kubernetes
    }

    /// Prefers the installed version, because the inventory is written before the upgrade stage runs.
    pub fn get_kubelet_version(&self) -> Option<Version> {
        self.installed.kubelet_version.or(self.get_kubernetes_version())
    }

    /// Prefers the installed version, like [`Self::get_kubelet_version`].
    pub fn get_etcd_version(&self) -> Option<Version> {
        self.installed.etcd_version.or(self.applied.versions.etcd)
    }

    /// Returns the kubectl commands that give the registered node the labels and taints of `desired`.
    pub fn build_node_commands(&self, desired: &Self) -> Vec<String> {
        let (current, desired) = (&self.applied, &desired.applied);
        let mut label_changes = Vec::new();
        for (key, value) in &desired.labels {
            if current.labels.get(key) != Some(value) {
                label_changes.push(format!("{key}={value}"));
            }
        }
        for key in current.labels.keys() {
            if !desired.labels.contains_key(key) {
                label_changes.push(format!("{key}-"));
            }
        }
        let removed_taints = current.taints.difference(&desired.taints);
        let taint_removals = removed_taints.map(|taint| format!("{taint}-")).collect();
        let taint_additions = desired.taints.difference(&current.taints).cloned().collect();

        let mut commands = Vec::new();
        for (subcommand, arguments) in [
            ("label --overwrite", label_changes),
            ("taint", taint_removals),
            ("taint --overwrite", taint_additions),
        ] {
            if !arguments.is_empty() {
                let arguments = format_command_line(arguments);
                commands.push(format!("kubectl {subcommand} node {} {arguments}", self.identity.name));
            }
        }
        commands
    }

    /// Returns an error message for each difference from `desired` that `push` cannot apply.
    pub fn find_unsupported_changes(&self, desired: &Self) -> Vec<String> {
        if let Some(error) = self.identity.describe_mismatch(&desired.identity) {
            return vec![error];
        }
        let mut errors = Vec::new();
        for change in self.describe_immutable_changes(desired) {
            errors.push(format!("only a reinstall can change its {change}"));
        }

        let api_storage = self.applied.immutable.api_storage.as_ref();
        let has_external_etcd = api_storage.is_some_and(|storage| storage.is_external);
        errors.extend(
            self.installed
                .find_unsafe_changes(&desired.installed, has_external_etcd),
        );

        if let Some(change) =
            VersionChange::from_versions(self.get_kubernetes_version(), desired.get_kubernetes_version())
            && let Err(error) = change.check_kubernetes_policy()
        {
            errors.push(error.to_string());
        }
        if let Some(change) = VersionChange::from_versions(self.get_etcd_version(), desired.get_etcd_version())
            && let Err(error) = change.check_etcd_policy()
        {
            errors.push(error.to_string());
        }
        errors
    }

    fn describe_immutable_changes(&self, desired: &Self) -> Vec<String> {
        let mut changes = self.applied.immutable.describe_changes(&desired.applied.immutable);
        let mut parts: BTreeSet<_> = self.applied.first_boot.keys().collect();
        parts.extend(desired.applied.first_boot.keys());
        for &part in parts {
            if !self.has_same_part(desired, part) {
                changes.push(part.get_description().to_owned());
            }
        }
        changes
    }

    fn has_same_part(&self, desired: &Self, part: FirstBootPart) -> bool {
        let Some(digest) = self.applied.first_boot.get(&part) else {
            return false;
        };
        if desired.applied.first_boot.get(&part) == Some(digest) {
            return true;
        }
        part == FirstBootPart::Files && format1::matches_files_digest(*digest, &desired.first_boot_files)
    }
}

impl Identity {
    /// Returns an error message if the CA or the machine name differs from `expected`.
    fn describe_mismatch(&self, expected: &Self) -> Option<String> {
        if self.ca_fingerprint != expected.ca_fingerprint {
            Some(format!(
                "the machine belongs to another cluster named `{}`: the CA fingerprint is {}, expected {}",
                self.cluster, self.ca_fingerprint, expected.ca_fingerprint
            ))
        } else if self.name != expected.name {
            Some(format!(
                "the machine at this address is `{}`, expected `{}`",
                self.name, expected.name
            ))
        } else {
            None
        }
    }
}

/// Returns the contents of the file at `path` in `config`, which are empty if it has no such inline file.
pub fn read_config_file(config: &Config, path: &str) -> Vec<u8> {
    let file = config.find_file(path);
    file.map_or_default(|file| file.contents.decode_contents().unwrap_or_default())
}
