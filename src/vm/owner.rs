//! Binds a directory of VM disks or keys to one site, so that a copy of the site cannot use the directory.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::state::StateDirectory;
use crate::diagnostic::Diagnostic;
use crate::files::{self, Access};
use crate::site::Name;

const FORMAT: u32 = 1;
const FILE_NAME: &str = "owner.json";

#[derive(Serialize, Deserialize)]
pub struct Owner {
    format: u32,
    cluster: Name,
    /// The canonical path of the site's [`StateDirectory`].
    state_directory: PathBuf,
    /// The cluster's former names, from the lock. A record with one of them belongs to this cluster.
    #[serde(skip)]
    former_names: Vec<Name>,
}

impl Owner {
    pub fn from_site(cluster: &Name, former_names: &[Name], state: &StateDirectory) -> Result<Self> {
        let context = || format!("cannot read {}", state.path.display());
        let canonical_path = state.path.canonicalize().with_context(context)?;
        Ok(Self {
            format: FORMAT,
            cluster: cluster.clone(),
            // JSON cannot hold a path that is not UTF-8.
            state_directory: canonical_path.to_string_lossy().into_owned().into(),
            former_names: former_names.to_vec(),
        })
    }

    /// Records this owner in `directory`. If another site owns `directory`, fails and suggests `help`.
    ///
    /// A site that was moved keeps its directories. A directory without a record goes to the first site that uses it.
    pub fn record_ownership(&self, directory: &Path, help: &str) -> Result<()> {
        let record_path = directory.join(FILE_NAME);
        if let Some(recorded) = read_owner(&record_path)?
            && !self.is_same_site(&recorded)
        {
            let message = format!(
                "{} belongs to another site: the cluster `{}` of {}",
                directory.display(),
                recorded.cluster,
                recorded.state_directory.display()
            );
            let help = format!(
                "{help}; or, to transfer its VMs to this site, delete {}",
                record_path.display()
            );
            bail!(Diagnostic::create_error(message).with_help(help));
        }
        files::write_durably(&record_path, serde_json::to_vec(self)?, Access::Private)
    }

    fn is_same_site(&self, recorded: &Self) -> bool {
        let has_moved = matches!(recorded.state_directory.try_exists(), Ok(false));
        let is_same_cluster = self.cluster == recorded.cluster || self.former_names.contains(&recorded.cluster);
        is_same_cluster && (self.state_directory == recorded.state_directory || has_moved)
    }
}

fn read_owner(path: &Path) -> Result<Option<Owner>> {
    tracing::debug!("reading {}", path.display());
    let context = || format!("cannot read {}", path.display());
    let json = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result.with_context(context)?,
    };
    let owner: Owner = serde_json::from_slice(&json).with_context(context)?;
    ensure!(
        owner.format == FORMAT,
        "{} has format {}, expected {FORMAT}",
        path.display(),
        owner.format
    );
    Ok(Some(owner))
}
