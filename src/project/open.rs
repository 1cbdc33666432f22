//! Loads a site and its lock.

use std::path::PathBuf;

use anyhow::Result;
use time::OffsetDateTime;

use super::paths::{LOCK_FILE_NAME, OUTPUT_DIRECTORY_NAME, ProjectPaths, SECRETS_FILE_NAME};
use crate::compile::{Compiler, deduplicate_diagnostics};
use crate::diagnostic::Diagnostics;
use crate::load::{self, InputReader};
use crate::model::SiteModel;
use crate::pki::{MASK, Secrets};
use crate::site::{Lock, Name, Site, UserSecrets};

pub struct Project {
    pub site_path: PathBuf,
    pub secrets_path: PathBuf,
    pub site: Site,
    pub lock: Lock,
    /// Every file that was read to load `site` and `lock`.
    pub input_paths: Vec<PathBuf>,
}

impl Project {
    /// Loads the site and the lock. The secrets are loaded on demand, because some commands do not need them.
    pub fn open_site(paths: &ProjectPaths) -> Result<Self> {
        let site_path = paths.resolve_site_file();
        let secrets_path = match &paths.secrets {
            Some(path) => path.clone(),
            None => site_path.with_file_name(SECRETS_FILE_NAME),
        };
        tracing::debug!(
            "opening the site {} with the secrets in {}",
            site_path.display(),
            secrets_path.display()
        );
        let mut input_reader = InputReader::default();
        let site = load::load_site(&site_path, &mut input_reader)?;
        let lock = load::load_lock(&site_path.with_file_name(LOCK_FILE_NAME), &mut input_reader)?;
        Ok(Self {
            site_path,
            secrets_path,
            site,
            lock,
            input_paths: input_reader.paths,
        })
    }

    /// Returns the path of `name` in the site's directory.
    pub fn get_sibling_path(&self, name: &str) -> PathBuf {
        self.site_path.with_file_name(name)
    }

    pub(super) fn get_lock_path(&self) -> PathBuf {
        self.get_sibling_path(LOCK_FILE_NAME)
    }

    pub fn get_default_output_directory(&self) -> PathBuf {
        self.get_sibling_path(OUTPUT_DIRECTORY_NAME)
    }

    /// Returns `cluster.name`, or `None` if the value is invalid or contains a reference.
    pub fn get_literal_cluster_name(&self) -> Option<Name> {
        self.site.cluster.get_child("name")?.decode_as().ok()
    }

    /// Returns a compiler that uses the keys of `secrets`, which need not be the project's. Writes no file.
    pub fn create_compiler<'a>(
        &'a self,
        secrets: &'a Secrets,
        user_secrets: &'a UserSecrets,
    ) -> Result<Compiler<'a>, Diagnostics> {
        Compiler::create_compiler(&self.site, &self.lock, secrets, user_secrets, OffsetDateTime::now_utc())
    }

    /// Resolves the site without rendering a config, for commands that need no keys.
    pub fn resolve_model<'a>(&'a self, user_secrets: &'a UserSecrets) -> Result<SiteModel<'a>, Diagnostics> {
        SiteModel::resolve_site(&self.site, &self.lock, user_secrets)
            .map_err(|diagnostics| deduplicate_diagnostics(diagnostics, user_secrets))
    }

    /// Maps the name of every `{{secrets.NAME}}` in the site to [`MASK`].
    pub fn create_secret_placeholders(&self) -> UserSecrets {
        let names = self.site.collect_secret_names();
        names.into_iter().map(|name| (name, MASK.into())).collect()
    }
}
