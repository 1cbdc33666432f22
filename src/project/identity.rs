//! Verifies that the site, the secrets and the lock describe the same cluster with the same keys.

use std::path::Path;

use anyhow::Result;

use super::open::Project;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::pki::{Ca, LockedKey, Secrets, StoredSecrets};
use crate::site::Name;

impl Project {
    /// Verifies the cluster name and the keys in `stored` against the site and the lock.
    pub fn check_secrets(&self, stored: &StoredSecrets) -> Result<()> {
        let secrets = match stored {
            StoredSecrets::Keys(secrets) => Some(&**secrets),
            StoredSecrets::NoKeys(_) => None,
        };
        // The name is checked first: the help for missing keys suggests deleting the lock, which may belong to
        // another cluster.
        if let Some(name) = self.get_literal_cluster_name() {
            self.check_cluster_name(&name, secrets)?;
        }
        self.check_keys(secrets)
    }

    /// Verifies `secrets` against the fingerprints in the lock. `None` means that the secrets file has no keys.
    pub(super) fn check_keys(&self, secrets: Option<&Secrets>) -> Result<()> {
        self.check_cluster_ca(secrets)?;
        let fingerprints = secrets.map_or_default(Secrets::compute_key_fingerprints);
        let mut errors = Diagnostics::default();
        for key in LockedKey::ALL {
            let name = key.get_name();
            if let Some(expected) = self.lock.keys.get(name)
                && fingerprints.get(name) != Some(expected)
            {
                let override_step = format!("delete `{name}` under `keys` in {}", self.get_lock_path().display());
                errors.add_diagnostic(self.create_changed_key_error(key, &override_step));
            }
        }
        Ok(errors.convert_to_result(())?)
    }

    fn check_cluster_ca(&self, secrets: Option<&Secrets>) -> Result<(), Diagnostic> {
        let Some(locked_ca) = &self.lock.ca else {
            return Ok(());
        };
        let error = match secrets.map(|secrets| secrets.get_authority(Ca::Cluster)) {
            Some(ca) if ca.get_fingerprint() == locked_ca.fingerprint => return Ok(()),
            Some(_) => Diagnostic::create_error(format!(
                "{} contains the CA of a different cluster",
                self.secrets_path.display()
            )),
            None => self.create_missing_keys_error(),
        };
        let lock_path = self.get_lock_path();
        let lock_path = lock_path.display();
        let note = format!("{lock_path} records the CA that this cluster's machines trust");
        let help = format!(
            "restore this cluster's secrets, or specify them with --secrets; \
             to create a new cluster, delete {lock_path}"
        );
        Err(error.with_note(note).with_help(help))
    }

    /// Verifies that the lock and `secrets` belong to the cluster `name`, if they record a cluster.
    pub(super) fn check_cluster_name(&self, name: &Name, secrets: Option<&Secrets>) -> Result<(), Diagnostic> {
        if let Some(recorded_name) = &self.lock.cluster
            && recorded_name != name
        {
            return Err(self.create_name_conflict_error(name, recorded_name, &self.get_lock_path()));
        }
        let Some(recorded_name) = secrets.and_then(|secrets| secrets.cluster.as_deref()) else {
            return Ok(());
        };
        // Piped or read-only secrets still contain a former name after a rename.
        let mut accepted_names = std::iter::once(name).chain(&self.lock.former_names);
        if !accepted_names.any(|accepted_name| &**accepted_name == recorded_name) {
            return Err(self.create_name_conflict_error(name, recorded_name, &self.secrets_path));
        }
        Ok(())
    }

    pub(super) fn create_missing_keys_error(&self) -> Diagnostic {
        Diagnostic::create_error(format!("{} is missing or holds no keys", self.secrets_path.display()))
    }

    /// `override_step` is the instruction by which the user accepts the new value of `key`.
    pub(super) fn create_changed_key_error(&self, key: LockedKey, override_step: &str) -> Diagnostic {
        let name = key.get_name();
        Diagnostic::create_error(format!("`{name}` in {} has changed", self.secrets_path.display()))
            .with_note(key.describe_effect_of_change())
            .with_help(format!(
                "restore `{name}` from a backup of the file; if no machine has the old value, {override_step}"
            ))
    }

    /// Reports that the file at `path` records `recorded_name`, while the site's `cluster.name` is `name`.
    pub(super) fn create_name_conflict_error(&self, name: &Name, recorded_name: &str, path: &Path) -> Diagnostic {
        let name_node = self.site.cluster.get_child("name").unwrap_or(&self.site.cluster);
        let message = format!(
            "{} belongs to the cluster `{recorded_name}`, not `{name}`",
            path.display()
        );
        let help = format!(
            "for a new cluster, put the site in a separate directory, without the secrets, firesteel.lock, out/ and \
             .firesteel/ of `{recorded_name}`; to rename the cluster, run `firesteel secrets rename {recorded_name}`"
        );
        Diagnostic::create_error(message)
            .with_label(&name_node.span, "")
            .with_note("two clusters with the same keys accept each other's credentials")
            .with_help(help)
    }
}
