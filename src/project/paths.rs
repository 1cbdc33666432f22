//! The locations of a project's files.

use std::path::PathBuf;

pub const SITE_FILE_NAME: &str = "site.yaml";
pub const SECRETS_FILE_NAME: &str = "secrets.yaml";
pub const LOCK_FILE_NAME: &str = "firesteel.lock";
pub const OUTPUT_DIRECTORY_NAME: &str = "out";

/// The paths that the user specified, before defaults are applied.
#[derive(Clone, Debug)]
pub struct ProjectPaths {
    /// The site file, or a directory that contains `site.yaml`.
    pub site: PathBuf,
    /// The secrets file, or `-` for standard input. `None` selects `secrets.yaml` in the site's directory.
    pub secrets: Option<PathBuf>,
}

impl ProjectPaths {
    pub fn resolve_site_file(&self) -> PathBuf {
        if self.site.is_dir() {
            self.site.join(SITE_FILE_NAME)
        } else {
            self.site.clone()
        }
    }
}
