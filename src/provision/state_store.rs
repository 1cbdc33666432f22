//! The state directory that `install` and `serve` share, with one JSON file per machine.
//!
//! The files are the only copy of the state. The server reads a machine's file for each request, so a change takes
//! effect immediately and a crash loses nothing. A machine without a readable file is not armed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tracing::debug;

use super::install_state::InstallState;
use crate::diagnostic::Diagnostic;
use crate::files::{self, Access};
use crate::site::Name;

/// Format 1 had no `cluster`, `history` or `destroy_etcd_data`.
const STATE_FORMAT: u32 = 2;
const STATE_FILE_SUFFIX: &str = ".json";
const TYPICAL_FILE_SIZE: usize = 1024;
const MAX_FILE_SIZE: u64 = 1 << 20;

/// The cluster that a state file belongs to. Only `ca_fingerprint` identifies it, since a cluster can be renamed.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClusterIdentity {
    pub name: String,
    pub ca_fingerprint: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StateFile {
    format: u32,
    /// `None` in format 1.
    pub cluster: Option<ClusterIdentity>,
    #[serde(rename = "record")]
    pub state: InstallState,
}

#[derive(Clone)]
pub struct StateStore {
    pub directory: PathBuf,
}

/// Write access to a store, which one thread of one process holds at a time.
pub(super) struct LockedStore<'a> {
    store: &'a StateStore,
    directory_lock: File,
}

impl StateStore {
    /// Returns the state of `machine`. Fails if its file belongs to a cluster other than `cluster`.
    pub(super) fn read_state(&self, cluster: &ClusterIdentity, machine: &Name) -> Result<InstallState> {
        let Some(file) = self.read_state_file(machine)? else {
            return Ok(InstallState::create_closed());
        };
        self.check_cluster(&file, cluster)?;
        Ok(file.state)
    }

    /// Returns every readable state of `cluster`, including those of machines that are no longer in the site.
    pub(super) fn read_all_states(&self, cluster: &ClusterIdentity) -> Result<BTreeMap<Name, InstallState>> {
        let mut states = BTreeMap::new();
        for machine in self.list_machines()? {
            if let Ok(state) = self.read_state(cluster, &machine) {
                states.insert(machine, state);
            }
        }
        Ok(states)
    }

    /// Returns `None` if `machine` has no state file.
    pub(super) fn read_state_file(&self, machine: &Name) -> Result<Option<StateFile>> {
        let path = self.get_state_path(machine);
        debug!(path = %path.display(), "reading install state");
        load_state_file(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    pub(super) fn check_cluster(&self, file: &StateFile, expected: &ClusterIdentity) -> Result<()> {
        if let Some(actual) = &file.cluster
            && actual.ca_fingerprint != expected.ca_fingerprint
        {
            bail!(self.create_ownership_error(&format!(
                "belongs to the cluster `{}`, whose CA differs from that of this site's cluster `{}`",
                actual.name, expected.name
            )));
        }
        Ok(())
    }

    /// Returns the error for a store of another cluster. `problem` completes "the install state in DIRECTORY".
    pub(super) fn create_ownership_error(&self, problem: &str) -> Diagnostic {
        let directory = self.directory.display();
        Diagnostic::create_error(format!("the install state in {directory} {problem}")).with_help(
            "delete that directory if it is a copy or its cluster no longer exists, or select another with --state",
        )
    }

    /// Returns the machines that have a state file.
    pub(super) fn list_machines(&self) -> Result<Vec<Name>> {
        let entries =
            fs::read_dir(&self.directory).with_context(|| format!("cannot read {}", self.directory.display()))?;
        let file_names = entries.flatten().map(|entry| entry.file_name());
        let machines = file_names.filter_map(|file_name| parse_state_file_name(file_name.to_str()?));
        Ok(machines.collect())
    }

    /// Only `install` calls this, so that the user owns the directory even if the server runs as root.
    pub(super) fn create_directory(&self) -> Result<()> {
        files::create_directory(&self.directory)
    }

    pub(super) fn lock_directory(&self) -> Result<LockedStore<'_>> {
        let directory_lock = files::lock_directory(&self.directory)
            .with_context(|| format!("cannot lock {}", self.directory.display()))?;
        Ok(LockedStore {
            store: self,
            directory_lock,
        })
    }

    fn get_state_path(&self, machine: &Name) -> PathBuf {
        self.directory.join([machine, STATE_FILE_SUFFIX].concat())
    }
}

impl LockedStore<'_> {
    /// Syncs the file before returning: if a power loss reverted it, the config could be served twice.
    pub fn write_state(&self, cluster: &ClusterIdentity, machine: &Name, state: &InstallState) -> Result<()> {
        let file = StateFile {
            format: STATE_FORMAT,
            cluster: Some(cluster.clone()),
            state: state.clone(),
        };
        self.write_state_file(machine, &file)
    }

    pub fn write_state_file(&self, machine: &Name, file: &StateFile) -> Result<()> {
        let state = &file.state;
        debug!(%machine, stage = ?state.stage, armed_until = ?state.armed_until, "saving install state");
        let json = serde_json::to_string(file)? + "\n";
        files::write_durably(&self.store.get_state_path(machine), json, Access::Public)
    }

    pub fn remove_state(&self, machine: &Name) -> Result<()> {
        let path = self.store.get_state_path(machine);
        debug!(path = %path.display(), "removing install state");
        match fs::remove_file(&path).and_then(|()| self.directory_lock.sync_all()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result.with_context(|| format!("cannot remove {}", path.display())),
        }
    }
}

fn load_state_file(path: &Path) -> Result<Option<StateFile>> {
    let handle = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result?,
    };
    let mut text = String::with_capacity(TYPICAL_FILE_SIZE);
    // `take` avoids the two system calls with which `File::read_to_string` determines the file's length.
    handle.take(MAX_FILE_SIZE).read_to_string(&mut text)?;
    let file: StateFile = serde_json::from_str(&text)?;
    let format = file.format;
    ensure!(
        (1..=STATE_FORMAT).contains(&format),
        "unsupported state format {format}; expected 1 to {STATE_FORMAT}"
    );
    Ok(Some(file))
}

fn parse_state_file_name(file_name: &str) -> Option<Name> {
    file_name.strip_suffix(STATE_FILE_SUFFIX)?.parse().ok()
}
