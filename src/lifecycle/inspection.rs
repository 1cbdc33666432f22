//! Reads the state of a running machine over SSH, and compares it with the machine's config.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::installed::DEFAULT_SOURCE_PATHS;
use super::record::{LAST_PUSH_PATH, MachineRecord};
use super::version_policy::VersionChange;
use crate::clients::ssh::{SshClient, SshError};
use crate::compile::CompiledMachine;
use crate::diagnostic::Diagnostic;
use crate::ignition::{Body, Config, Entry};
use crate::model::Machine;
use crate::platform::paths;
use crate::site::{Name, Role, Sha256};

// The fields of `st_mode` on Linux.
const FILE_TYPE_MASK: u32 = 0o170000;
const REGULAR_FILE_TYPE: u32 = 0o100000;
const DIRECTORY_TYPE: u32 = 0o040000;
const LINK_TYPE: u32 = 0o120000;
const PERMISSION_MASK: u32 = 0o7777;

/// An inspected machine whose differences from its config `push` can apply.
pub struct Target {
    pub machine: Machine,
    pub config: Config,
    /// Read from the machine.
    pub current: MachineRecord,
    /// Read from `config`.
    pub desired: MachineRecord,
    pub last_push_id: Option<String>,
    /// The paths at which the machine differs from `config`.
    pub outdated_paths: BTreeSet<String>,
    /// The digest of the machine's record files. A job is rejected if they have changed since the inspection.
    pub records_digest: String,
}

impl Target {
    /// Inspects the machine of `compiled`, and fails if `push` cannot apply the config to it.
    ///
    /// `former_cluster_names` are the names that the cluster had before a deliberate rename.
    pub fn inspect_machine(ssh: &SshClient, compiled: CompiledMachine, former_cluster_names: &[Name]) -> Result<Self> {
        let CompiledMachine { machine, config, .. } = compiled;
        let entries = config.collect_entries();
        let entry_paths: Vec<_> = entries.keys().map(String::as_str).collect();
        let (current, response) = inspect_address(ssh, machine.get_ip(), &entry_paths)?;
        let desired = MachineRecord::from_config(&config)?;

        let (actual_cluster, expected_cluster) = (&current.identity.cluster, &desired.identity.cluster);
        let was_renamed = former_cluster_names.iter().any(|name| **name == **actual_cluster);
        ensure!(
            actual_cluster == expected_cluster || was_renamed,
            "the machine belongs to the cluster `{actual_cluster}`, expected `{expected_cluster}`"
        );
        let errors = current.find_unsupported_changes(&desired);
        ensure!(errors.is_empty(), "{}", errors.join("; "));

        let mut outdated_paths = BTreeSet::new();
        for ((path, entry), status) in entries.iter().zip(&response.path_statuses) {
            // `push` cannot restore a fetched or appended file, and must not create an empty one instead.
            let is_unrestorable = status.is_empty() && config.get_first_boot_files().any(|file| file.path == *path);
            if !is_unrestorable && !matches_expected_entry(status, entry) {
                outdated_paths.insert(path.clone());
            }
        }
        tracing::debug!(
            "{} of {} paths differ on {}",
            outdated_paths.len(),
            entries.len(),
            machine.name
        );

        let last_push_id = String::from_utf8_lossy(&response.files[LAST_PUSH_PATH]);
        let last_push_id = last_push_id.trim();
        Ok(Self {
            last_push_id: (!last_push_id.is_empty()).then(|| last_push_id.to_owned()),
            records_digest: response.records_digest,
            machine,
            config,
            current,
            desired,
            outdated_paths,
        })
    }

    /// Returns whether the machine is a controller or an etcd member.
    pub fn is_control_plane(&self) -> bool {
        Role::is_control_plane(&self.machine.roles)
    }

    pub fn get_kubelet_change(&self) -> Option<VersionChange> {
        VersionChange::from_versions(self.current.get_kubelet_version(), self.desired.get_kubelet_version())
    }

    /// Returns the kubelet's version change if its minor version changes.
    pub fn get_kubelet_minor_upgrade(&self) -> Option<VersionChange> {
        self.get_kubelet_change()
            .filter(|change| change.changes_minor_version())
    }

    /// Returns etcd's version change if its minor version changes.
    pub fn get_etcd_minor_upgrade(&self) -> Option<VersionChange> {
        let change = VersionChange::from_versions(self.current.get_etcd_version(), self.desired.get_etcd_version())?;
        change.changes_minor_version().then_some(change)
    }
}

/// Reads the record of the machine at `address`.
pub fn fetch_machine_record(ssh: &SshClient, address: IpAddr) -> Result<MachineRecord> {
    let (record, _) = inspect_address(ssh, address, &[])?;
    Ok(record)
}

/// Converts the `error` of an inspection to a diagnostic whose message starts with `context`.
pub fn create_inspection_diagnostic(context: &str, error: &anyhow::Error) -> Diagnostic {
    let diagnostic = Diagnostic::create_error(format!("{context}: {error:#}"));
    match error.downcast_ref() {
        Some(SshError::Unreachable { .. }) => {
            diagnostic.with_note("if the machine's address has changed in the site, it requires a reinstall")
        }
        _ => diagnostic,
    }
}

/// The response of `inspect_paths` in `session.sh`.
struct InspectionResponse {
    records_digest: String,
    /// Contents by path, which are empty for a missing file.
    files: BTreeMap<String, Vec<u8>>,
    /// The type, mode, owner and digest of each requested path, or an empty string if the path does not exist.
    path_statuses: Vec<String>,
}

/// Reads the machine's record and the status of `status_paths`, in one call unless the record refers to other files.
fn inspect_address(
    ssh: &SshClient,
    address: IpAddr,
    status_paths: &[&str],
) -> Result<(MachineRecord, InspectionResponse)> {
    let mut file_paths = vec![paths::IDENTITY_FILE, paths::INVENTORY_FILE, LAST_PUSH_PATH];
    file_paths.extend(DEFAULT_SOURCE_PATHS);
    let response = request_inspection(ssh, address, &file_paths, status_paths)?;
    let record = MachineRecord::read_files(|path| {
        if let Some(contents) = response.files.get(path) {
            return Ok(contents.clone());
        }
        let mut extra_response = request_inspection(ssh, address, &[path], &[])?;
        Ok(extra_response.files.remove(path).unwrap_or_default())
    })?;
    Ok((record, response))
}

fn request_inspection(
    ssh: &SshClient,
    address: IpAddr,
    file_paths: &[&str],
    status_paths: &[&str],
) -> Result<InspectionResponse> {
    let arguments = [file_paths, &["--"], status_paths].concat();
    let mut lines = ssh.call_function(address, "inspect_paths", &arguments)?;
    let expected_line_count = 1 + file_paths.len() + status_paths.len();
    ensure!(
        lines.len() == expected_line_count,
        "`{}` did not run the script on its standard input: it returned {} response lines, expected {expected_line_count}",
        ssh.command,
        lines.len()
    );
    let records_digest = lines.remove(0);
    let path_statuses = lines.split_off(file_paths.len());
    let mut files = BTreeMap::new();
    for (&path, encoded_contents) in file_paths.iter().zip(lines) {
        files.insert(path.to_owned(), BASE64_STANDARD.decode(encoded_contents)?);
    }
    Ok(InspectionResponse {
        records_digest,
        files,
        path_statuses,
    })
}

/// Returns whether `status`, a response of `print_path_status` in `session.sh`, describes `expected`.
fn matches_expected_entry(status: &str, expected: &Entry) -> bool {
    let fields: Vec<_> = status.split(':').collect();
    let [hex_mode, uid, user, gid, group, digest] = fields[..] else {
        return false;
    };
    let Ok(mode) = u32::from_str_radix(hex_mode, 16) else {
        return false;
    };
    let file_type = mode & FILE_TYPE_MASK;
    let matches_digest = |contents: &[u8]| Sha256::from_contents(contents).to_string() == digest;
    let matches_body = match &expected.body {
        Body::Link(target) => file_type == LINK_TYPE && matches_digest(target.as_bytes()),
        Body::Directory => file_type == DIRECTORY_TYPE,
        Body::AnyFile => file_type == REGULAR_FILE_TYPE,
        Body::Encoded(_) | Body::Text(_) => {
            file_type == REGULAR_FILE_TYPE && matches_digest(&expected.decode_contents().unwrap_or_default())
        }
    };
    let matches_mode = expected.mode.is_none_or(|bits| bits == mode & PERMISSION_MASK);
    let matches_user = expected
        .user
        .as_deref()
        .is_none_or(|owner| owner == uid || owner == user);
    let matches_group = expected
        .group
        .as_deref()
        .is_none_or(|owner| owner == gid || owner == group);
    matches_body && matches_mode && matches_user && matches_group
}
