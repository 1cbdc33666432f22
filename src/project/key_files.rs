//! Reads and writes files that contain private keys. Only the owner can read them, and git ignores them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::open::Project;
use crate::diagnostic::Diagnostic;
use crate::files::{self, Access};
use crate::load::secrets::CreatedSecrets;
use crate::pki::{Secrets, StoredSecrets};
use crate::site::Name;
use crate::{gitignore, load};

impl Project {
    /// Reads the secrets file without verifying it against the lock. Standard input can be read only once.
    pub fn read_secrets(&self) -> Result<StoredSecrets> {
        let stored = load::secrets::read_secrets(&self.secrets_path)?;
        let is_empty = matches!(&stored, StoredSecrets::NoKeys(user_secrets) if user_secrets.is_empty());
        // The mode is changed only after parsing, so that a mistyped --secrets does not affect an unrelated file.
        if !is_empty && self.has_secrets_file() {
            restrict_secrets_file(&self.secrets_path)?;
        }
        Ok(stored)
    }

    /// Writes `secrets` to the secrets file, unless the file already has keys.
    pub fn create_secrets_file(&self, secrets: &Secrets) -> Result<CreatedSecrets> {
        let path = &self.secrets_path;
        if !files::is_stdin(path) && (path.is_file() || !path.exists()) {
            self.ignore_in_git(path)?;
        }
        load::secrets::create_secrets(path, secrets)
    }

    /// Records `cluster` in an existing secrets file, and adds the file to `.gitignore`.
    ///
    /// Does nothing for piped secrets: only the lock records their cluster.
    pub(super) fn bind_secrets_file(&self, secrets: &Secrets, cluster: &Name) -> Result<()> {
        if !self.has_secrets_file() {
            return Ok(());
        }
        let path = &self.secrets_path;
        self.ignore_in_git(path)?;
        if secrets.cluster.as_deref() != Some(cluster) && load::secrets::set_cluster_name(path, cluster)? {
            tracing::info!("Recorded the cluster name `{cluster}` in {}.", path.display());
        }
        Ok(())
    }

    /// Writes `bytes`, which contain private keys, to `path` with mode 0600.
    pub fn write_key_file(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        // A device or a pipe is written to, not replaced.
        if path.exists() && !path.is_file() && !path.is_dir() {
            tracing::debug!("writing {} bytes to the special file {}", bytes.len(), path.display());
            return fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()));
        }
        if !path.is_dir() {
            self.ignore_in_git(path)?;
        }
        files::write_atomically(&resolve_symlinks(path), bytes, Access::Private)
    }

    /// If standard output is a regular file, restricts its mode and adds it to `.gitignore`.
    ///
    /// A shell creates the target of a redirection with the default mode.
    pub fn restrict_redirected_stdout(&self) -> Result<()> {
        if let Ok(path) = fs::read_link("/proc/self/fd/1")
            && path.is_file()
        {
            tracing::debug!("restricting the mode of {}, which is standard output", path.display());
            files::restrict_to_owner(&path)?;
            self.ignore_in_git(&path)?;
        }
        Ok(())
    }

    pub fn has_secrets_file(&self) -> bool {
        !files::is_stdin(&self.secrets_path) && self.secrets_path.is_file()
    }

    /// Adds `path` to the `.gitignore` of its directory.
    ///
    /// Skips a directory that is read-only, or outside both the site's directory and any git work tree (a USB drive).
    fn ignore_in_git(&self, path: &Path) -> Result<()> {
        let path = resolve_symlinks(path);
        let (Ok(directory), Some(file_name)) = (files::get_parent_directory(&path).canonicalize(), path.file_name())
        else {
            return Ok(());
        };
        let site_directory = files::get_parent_directory(&self.site_path).canonicalize()?;
        let may_be_committed = directory.starts_with(site_directory) || gitignore::is_in_work_tree(&directory);
        if may_be_committed && files::is_writable(&directory) {
            let file_pattern = gitignore::escape_file_name(&file_name.to_string_lossy());
            let temporary_file_pattern = format!("{}*", files::TEMPORARY_PREFIX);
            gitignore::add_patterns(&directory, [file_pattern, temporary_file_pattern])?;
        }
        Ok(())
    }
}

/// Returns the canonical form of `path`, or `path` itself if the file does not exist.
fn resolve_symlinks(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// Removes the group and other permissions from `path`. Fails if every user can still access the file.
fn restrict_secrets_file(path: &Path) -> Result<()> {
    let old_mode = path.metadata()?.permissions().mode() & 0o777;
    if old_mode & 0o077 == 0 {
        return Ok(());
    }
    let new_mode = files::restrict_to_owner(path)?;
    let path = path.display();
    if new_mode != old_mode {
        tracing::info!(
            "Changed the mode of {path} from {old_mode:04o} to {new_mode:04o}, because it contains secrets."
        );
    }
    // Group access is accepted: a read-only mount uses it to give the file to a CI job or a service.
    if new_mode & 0o007 != 0 {
        let message = format!("{path} has mode {new_mode:04o}, so every user can access it, and chmod failed");
        let help = "mount the file with mode 0400 or 0440, or pass it on standard input with `--secrets -`";
        return Err(Diagnostic::create_error(message).with_help(help).into());
    }
    Ok(())
}
