//! Fingerprints by which the lock detects a changed key.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;

use super::authority::Ca;
use super::secrets::Secrets;

/// A key of secrets.yaml that a running cluster depends on. The cluster CA has its own entry in the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockedKey {
    EncryptionKey,
    EtcdCa,
    FrontProxyCa,
    Seed,
    ServiceAccountKey,
}

impl LockedKey {
    pub const ALL: [Self; 5] = [
        Self::EncryptionKey,
        Self::EtcdCa,
        Self::FrontProxyCa,
        Self::Seed,
        Self::ServiceAccountKey,
    ];

    /// Returns the name of the key in secrets.yaml and in the lock.
    pub fn get_name(self) -> &'static str {
        match self {
            Self::EncryptionKey => "encryption_key",
            Self::EtcdCa => "etcd_ca",
            Self::FrontProxyCa => "front_proxy_ca",
            Self::Seed => "seed",
            Self::ServiceAccountKey => "service_account_key",
        }
    }

    pub fn describe_effect_of_change(self) -> &'static str {
        match self {
            Self::EncryptionKey => "the Secrets in etcd and in its backups cannot be decrypted with another key",
            Self::EtcdCa => "running etcd members reject certificates from another CA",
            Self::FrontProxyCa => "running extension API servers reject certificates from another CA",
            Self::Seed => "another seed changes the key of every machine, and the CA that installers pin",
            Self::ServiceAccountKey => "another key invalidates the token of every pod",
        }
    }
}

/// Computes HMAC fingerprints. Testing a guessed secret against one requires the cluster CA's private key.
/// Fingerprints are stored in the lock, so the computation must never change.
pub struct Fingerprinter(hmac::Key);

impl Fingerprinter {
    pub fn compute_fingerprint(&self, value: impl AsRef<[u8]>) -> String {
        format!("hmac-sha256:{}", hex::encode(hmac::sign(&self.0, value.as_ref())))
    }
}

impl Secrets {
    pub fn create_fingerprinter(&self) -> Fingerprinter {
        // A deterministic signature depends on the private key, and not on how its file encodes it.
        let signature = self
            .get_authority(Ca::Cluster)
            .sign_message(b"firesteel lock fingerprint");
        Fingerprinter(hmac::Key::new(hmac::HMAC_SHA256, &signature))
    }

    /// Returns the fingerprint of each [`LockedKey`] by name.
    pub fn compute_key_fingerprints(&self) -> BTreeMap<String, String> {
        let fingerprinter = self.create_fingerprinter();
        let compute_fingerprint = |key| match key {
            LockedKey::EncryptionKey => fingerprinter.compute_fingerprint(self.encryption_key),
            LockedKey::EtcdCa => fingerprinter.compute_fingerprint(self.get_authority(Ca::Etcd).get_cert_pem()),
            LockedKey::FrontProxyCa => {
                fingerprinter.compute_fingerprint(self.get_authority(Ca::FrontProxy).get_cert_pem())
            }
            LockedKey::Seed => fingerprinter.compute_fingerprint(self.seed),
            LockedKey::ServiceAccountKey => fingerprinter.compute_fingerprint(self.encode_service_account_public_key()),
        };
        LockedKey::ALL
            .into_iter()
            .map(|key| (key.get_name().into(), compute_fingerprint(key)))
            .collect()
    }
}
