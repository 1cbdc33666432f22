//! Selects the keys for a command: the stored keys, or ephemeral keys that are never saved.

use anyhow::Result;
use time::OffsetDateTime;

use super::open::Project;
use crate::pki::{Secrets, StoredSecrets};
use crate::site::UserSecrets;

impl Project {
    /// Reads the secrets file and verifies it against the lock. Standard input can be read only once.
    pub fn load_verified_secrets(&self) -> Result<StoredSecrets> {
        let stored = self.read_secrets()?;
        self.check_secrets(&stored)?;
        Ok(stored)
    }

    /// Like [`Self::load_verified_secrets`], but fails if the file has no keys: new keys would match no machine.
    pub fn load_existing_secrets(&self) -> Result<Secrets> {
        let StoredSecrets::Keys(secrets) = self.load_verified_secrets()? else {
            let help = "specify the cluster's secrets with --secrets, or create a cluster with `firesteel build`";
            return Err(self.create_missing_keys_error().with_help(help).into());
        };
        Ok(*secrets)
    }

    /// Reads the secrets file and passes its contents to [`Self::create_ephemeral_secrets`].
    pub fn load_ephemeral_secrets(&self) -> Result<Secrets> {
        Ok(self.create_ephemeral_secrets(self.read_secrets()?))
    }

    /// Returns new keys with the user secrets of `stored`, or with placeholders if `stored` is empty.
    pub fn create_ephemeral_secrets(&self, stored: StoredSecrets) -> Secrets {
        let user_secrets = match stored {
            StoredSecrets::Keys(secrets) => secrets.user,
            StoredSecrets::NoKeys(user_secrets) if user_secrets.is_empty() => self.create_secret_placeholders(),
            StoredSecrets::NoKeys(user_secrets) => user_secrets,
        };
        generate_secrets(user_secrets)
    }
}

/// Returns the keys of `stored`, or new keys if `stored` has none.
pub(super) fn use_or_generate_keys(stored: StoredSecrets) -> Secrets {
    match stored {
        StoredSecrets::Keys(secrets) => *secrets,
        StoredSecrets::NoKeys(user_secrets) => generate_secrets(user_secrets),
    }
}

/// Returns new random keys together with `user_secrets`.
pub fn generate_secrets(user_secrets: UserSecrets) -> Secrets {
    tracing::debug!("generating keys in memory");
    let mut secrets = Secrets::generate_random(OffsetDateTime::now_utc());
    secrets.user = user_secrets;
    secrets
}
