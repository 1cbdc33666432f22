//! `secrets import`: creates the secrets file from the PKI directory of an existing cluster.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use time::OffsetDateTime;

use super::open::Project;
use crate::pki::{IMPORTED_FILES, ImportedSecrets, Secrets, StoredSecrets};
use crate::site::Name;

impl Project {
    /// Imports the keys in `directory`, which has kubeadm's layout. Fails if the secrets file already has keys.
    ///
    /// Returns the file names of the private keys that `directory` lacks, which were generated.
    pub fn import_keys(&mut self, directory: &Path) -> Result<Vec<&'static str>> {
        let existing_keys_message = format!(
            "{} already contains keys, which are never replaced",
            self.secrets_path.display()
        );
        if let StoredSecrets::Keys(_) = self.load_verified_secrets()? {
            bail!(existing_keys_message);
        }
        let files = read_pki_files(directory)?;
        let ImportedSecrets {
            mut secrets,
            generated_keys,
        } = Secrets::import_pki(directory, &files, OffsetDateTime::now_utc())?;
        // The site need not be valid yet. If `cluster.name` is invalid, the first build records the name.
        let cluster = self.get_literal_cluster_name();
        secrets.cluster = cluster.as_ref().map(Name::to_string);
        ensure!(self.create_secrets_file(&secrets)?.is_new, existing_keys_message);
        self.save_lock(self.lock.bind_to_cluster(cluster, &secrets))?;
        Ok(generated_keys)
    }
}

/// Returns the text of each of [`IMPORTED_FILES`] that exists in `directory`.
fn read_pki_files(directory: &Path) -> Result<BTreeMap<&'static str, String>> {
    ensure!(directory.is_dir(), "{} is not a directory", directory.display());
    let mut files = BTreeMap::new();
    for name in IMPORTED_FILES.into_iter().flatten() {
        let path = directory.join(name);
        tracing::debug!("reading {}", path.display());
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            result => result.with_context(|| format!("cannot read {} as PEM", path.display()))?,
        };
        files.insert(name, text);
    }
    Ok(files)
}
