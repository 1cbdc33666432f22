//! Verifies a compiled site against the lock, and saves the lock.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::last_build::format_last_build_override;
use super::open::Project;
use crate::compile::{Compiled, Compiler};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::files::{self, Access};
use crate::pki::{EncryptionKeys, MissingKey, Secrets};
use crate::site::Lock;

impl Project {
    /// Verifies `compiled` against the current lock, and returns the lock that records `compiled`. Writes no file.
    ///
    /// If `secrets` are ephemeral, only the names of encryption keys are compared, and the result must not be saved.
    pub fn verify_lock<T>(&self, compiler: &Compiler, secrets: &Secrets, compiled: &Compiled<T>) -> Result<Lock> {
        let name = &compiler.model.cluster.name;
        self.check_cluster_name(name, Some(secrets))?;
        let unbound_lock = compiler.model.build_lock(&self.lock);
        let mut lock = unbound_lock.bind_to_cluster(Some(name.clone()), secrets);
        let has_ephemeral_keys = self.lock.ca.is_some() && self.lock.ca != lock.ca;

        let fingerprinter = secrets.create_fingerprinter();
        let mut last_build_directory = None;
        if self.lock.keys.is_empty()
            && let Some(keys) = self.check_last_build(compiler, secrets)?
        {
            lock.encryption = keys.compute_fingerprints(&fingerprinter);
            last_build_directory = Some(self.get_default_output_directory());
        }
        for (machine, keys) in &compiled.encryption_keys {
            let fingerprints = keys.compute_fingerprints(&fingerprinter);
            let mut errors = Diagnostics::default();
            for key in lock.encryption.find_missing_keys(&fingerprints) {
                if !(key.is_replaced && has_ephemeral_keys) {
                    let error = self.create_encryption_key_error(machine, &key, last_build_directory.as_deref());
                    errors.add_diagnostic(error);
                }
            }
            errors.convert_to_result(())?;
        }
        if let Some(keys) = select_common_keys(&compiled.encryption_keys) {
            lock.encryption = keys.compute_fingerprints(&fingerprinter);
        }
        Ok(lock)
    }

    /// `last_build_directory` is set if `key` was read from the last build and not from the lock.
    fn create_encryption_key_error(
        &self,
        machine: &str,
        key: &MissingKey,
        last_build_directory: Option<&Path>,
    ) -> Diagnostic {
        let MissingKey {
            resource,
            name,
            is_replaced,
        } = *key;
        let problem = if is_replaced {
            "has a different secret for"
        } else {
            "no longer has"
        };
        let override_step = match last_build_directory {
            Some(directory) => format_last_build_override(directory),
            None => format!(
                "delete `{name}` under `encryption` in {}",
                self.get_lock_path().display()
            ),
        };
        let message = format!("the API server on {machine} {problem} the encryption key `{name}` of `{resource}`");
        let help = format!(
            "restore `encryption-provider-config` and its file, with this key among the providers; \
             if no object or backup uses the key, {override_step}"
        );
        Diagnostic::create_error(message)
            .with_note("objects in etcd that were written with that key could not be decrypted")
            .with_help(help)
    }

    /// Replaces `self.lock` with `lock`, and writes the lock file if they differ.
    pub fn save_lock(&mut self, lock: Lock) -> Result<()> {
        let path = self.get_lock_path();
        if lock == self.lock {
            tracing::debug!("{} is up to date", path.display());
            return Ok(());
        }
        // Any site may add an image or a digest, but the site of another cluster must not change the locked versions.
        if lock.versions != self.lock.versions
            && let Some(name) = self.get_literal_cluster_name()
        {
            self.check_cluster_name(&name, None)?;
        }
        // A read-only checkout still builds with a lock of format 1.
        let is_format_upgrade = lock.remove_format_2_fields() == self.lock;
        if is_format_upgrade && !files::is_writable(files::get_parent_directory(&path)) {
            tracing::info!(
                "{} is read-only, so the key fingerprints were not recorded.",
                path.display()
            );
        } else {
            files::write_durably(&path, lock.to_yaml(), Access::Public)?;
        }
        self.lock = lock;
        Ok(())
    }
}

/// Returns the keys of an API server whose keys every other API server also has. `verify` reports any difference.
fn select_common_keys(keys_by_machine: &BTreeMap<String, EncryptionKeys>) -> Option<&EncryptionKeys> {
    let is_common = |keys: &&EncryptionKeys| {
        keys_by_machine
            .values()
            .all(|other| keys.find_missing_keys(other).is_empty())
    };
    keys_by_machine.values().find(is_common)
}
