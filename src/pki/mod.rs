//! Keys and certificates. This module reads no file and no clock, and its derivations and signatures are deterministic.

mod authority;
mod certificate;
mod encoding;
mod encryption;
mod file;
mod fingerprint;
mod import;
mod key;
mod kubeconfig;
mod mask;
mod purpose;
mod secrets;
mod signer;

pub use authority::{Authority, Ca, LeafParams, Usage};
pub use certificate::{Certificate, describe_first_certificate};
pub use encryption::{EncryptionConfig, EncryptionKeys, LostKey, MissingKey};
pub use file::{StoredSecrets, replace_cluster_name};
pub use fingerprint::{Fingerprinter, LockedKey};
pub use import::{IMPORTED_FILES, ImportedSecrets};
pub use key::Key;
pub use mask::{MASK, mask_keys_and_secret_objects};
pub use purpose::KeyPurpose;
pub use secrets::{ADMIN_GROUP, ADMIN_USER, BootServerIdentity, Credential, MAX_CREDENTIAL_VALIDITY_PERIOD, Secrets};
