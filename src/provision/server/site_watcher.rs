//! Reloads the site when its files change. Unlike inotify, polling works on NFS and with replaced symbolic links.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use tracing::debug;

use crate::diagnostic::{Diagnostics, Severity};
use crate::pki::{Secrets, StoredSecrets};
use crate::project::{Project, ProjectPaths};
use crate::provision::boot_site::BootSite;
use crate::provision::migration::bind_state;
use crate::provision::state_store::StateStore;

/// An invalid site may reference files that are not watched, so a failed reload is also retried at this interval.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// The maximum time by which the kernel's coarse clock, which sets file times, lags behind the system clock.
const FILE_CLOCK_RESOLUTION: Duration = Duration::from_millis(20);
/// An invalid column in a CSV file causes an error in every row.
const MAX_LOGGED_ERRORS: usize = 10;

pub struct SiteWatcher {
    paths: ProjectPaths,
    store: StateStore,
    /// The secrets of the last valid site. `None` before the first load.
    secrets: Option<Arc<Secrets>>,
    /// The input files of the last valid site. The stamp is `None` for a missing file.
    stamps: Vec<(PathBuf, Option<FileStamp>)>,
    /// Whether a file changed during the last load.
    is_stale: bool,
    last_failure: Option<ReloadFailure>,
}

#[derive(Clone, Copy, PartialEq)]
struct FileStamp {
    inode: u64,
    change_time: SystemTime,
}

struct ReloadFailure {
    message: String,
    time: Instant,
}

pub enum ReloadEvent {
    Reloaded(BootSite),
    /// Holds the formatted errors.
    Failed(String),
}

impl SiteWatcher {
    pub fn from_paths(paths: &ProjectPaths, store: &StateStore) -> Self {
        Self {
            paths: paths.clone(),
            store: store.clone(),
            secrets: None,
            stamps: Vec::new(),
            is_stale: false,
            last_failure: None,
        }
    }

    /// Compiles the site, binds the store to it, and starts watching its input files.
    pub fn load_site(&mut self) -> Result<BootSite> {
        let start_time = SystemTime::now();
        let mut project = Project::open_site(&self.paths)?;
        let has_secrets_file = project.has_secrets_file();
        let site = self.compile_site(&mut project, has_secrets_file)?;
        bind_state(&site, &self.store)?;

        let mut input_paths = project.input_paths;
        if has_secrets_file {
            input_paths.push(project.secrets_path);
        }
        self.watch_files(input_paths, start_time);
        self.secrets = Some(site.secrets.clone());
        self.last_failure = None;
        Ok(site)
    }

    /// Reloads the site if necessary. Consecutive failures with the same message produce only one event.
    pub fn poll_changes(&mut self) -> Option<ReloadEvent> {
        if !self.check_for_changes() {
            return None;
        }
        let message = match self.load_site() {
            Ok(site) => return Some(ReloadEvent::Reloaded(site)),
            Err(error) => format_reload_error(&error),
        };
        let previous_failure = self.last_failure.replace(ReloadFailure {
            message: message.clone(),
            time: Instant::now(),
        });
        let is_repeated = previous_failure.is_some_and(|failure| failure.message == message);
        (!is_repeated).then_some(ReloadEvent::Failed(message))
    }

    /// Only the first load may create secrets. Secrets from a pipe are reused, since a pipe can be read only once.
    fn compile_site(&self, project: &mut Project, has_secrets_file: bool) -> Result<BootSite> {
        let secrets = match &self.secrets {
            None => return BootSite::compile_project(project),
            Some(secrets) if !has_secrets_file => secrets.clone(),
            Some(_) => match project.load_verified_secrets()? {
                StoredSecrets::Keys(secrets) => secrets.into(),
                StoredSecrets::NoKeys(_) => bail!("{} contains no keys", project.secrets_path.display()),
            },
        };
        BootSite::compile_with_secrets(project, secrets)
    }

    fn watch_files(&mut self, paths: Vec<PathBuf>, load_start_time: SystemTime) {
        self.stamps.clear();
        for path in paths {
            let stamp = read_file_stamp(&path);
            self.stamps.push((path, stamp));
        }
        let load_period = load_start_time - FILE_CLOCK_RESOLUTION..SystemTime::now();
        let mut stamps = self.stamps.iter().filter_map(|(_, stamp)| *stamp);
        self.is_stale = stamps.any(|stamp| load_period.contains(&stamp.change_time));
    }

    /// Updates `stamps`, and returns whether the site must be reloaded.
    fn check_for_changes(&mut self) -> bool {
        let mut needs_reload = std::mem::take(&mut self.is_stale);
        if let Some(failure) = &self.last_failure {
            needs_reload |= failure.time.elapsed() > RETRY_INTERVAL;
        }
        for (path, stamp) in &mut self.stamps {
            let current_stamp = read_file_stamp(path);
            if current_stamp != *stamp {
                debug!(path = %path.display(), "site file changed");
                *stamp = current_stamp;
                needs_reload = true;
            }
        }
        needs_reload
    }
}

fn format_reload_error(error: &anyhow::Error) -> String {
    let Some(Diagnostics(diagnostics)) = error.downcast_ref() else {
        return format!("{error:#}");
    };
    let errors = diagnostics
        .iter()
        .filter(|diagnostic| diagnostic.severity == Severity::Error);
    Diagnostics(errors.take(MAX_LOGGED_ERRORS).cloned().collect()).to_string()
}

fn read_file_stamp(path: &Path) -> Option<FileStamp> {
    let metadata = path.metadata().ok()?;
    let seconds = metadata.ctime().try_into().ok()?;
    Some(FileStamp {
        inode: metadata.ino(),
        change_time: UNIX_EPOCH + Duration::new(seconds, metadata.ctime_nsec() as u32),
    })
}
