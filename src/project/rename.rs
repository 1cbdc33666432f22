//! `secrets rename`: keeps a cluster's keys after a change of `cluster.name`.

use anyhow::{Result, bail};

use super::open::Project;
use crate::diagnostic::Diagnostic;
use crate::pki::StoredSecrets;
use crate::site::Name;

impl Project {
    /// Binds the secrets and the lock of the cluster `old_name` to the site's `cluster.name`, and returns that name.
    pub fn rename_cluster(&mut self, old_name: &Name) -> Result<Name> {
        let StoredSecrets::Keys(secrets) = self.read_secrets()? else {
            bail!(self.create_missing_keys_error());
        };
        self.check_keys(Some(&secrets))?;
        let new_name = self.resolve_model(&secrets.user)?.cluster.name;
        if new_name == *old_name {
            let error = Diagnostic::create_error(format!("`cluster.name` is still `{old_name}`"));
            bail!(error.with_help("set the new name in the site first"));
        }
        let recorded_names = [self.lock.cluster.as_deref(), secrets.cluster.as_deref()];
        if let Some(recorded_name) = recorded_names.into_iter().flatten().next()
            && !recorded_names.contains(&Some(old_name))
        {
            bail!("the secrets and the lock belong to the cluster `{recorded_name}`, not `{old_name}`");
        }
        let mut lock = self.lock.clone();
        lock.cluster = Some(new_name.clone());
        lock.former_names.retain(|name| *name != new_name && name != old_name);
        lock.former_names.push(old_name.clone());
        self.save_lock(lock)?;
        self.bind_secrets_file(&secrets, &new_name)?;
        Ok(new_name)
    }
}
