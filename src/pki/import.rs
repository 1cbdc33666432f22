//! Imports the keys of a PKI directory that has kubeadm's layout.

use std::collections::BTreeMap;
use std::path::Path;

use rcgen::PublicKeyData;
use time::OffsetDateTime;

use super::authority::{Authority, Ca};
use super::secrets::{CLOCK_SKEW_ALLOWANCE, Secrets};
use super::signer::Signer;
use crate::diagnostic::{Diagnostic, Diagnostics};

/// The public and the private file of each key pair: the CAs in the order of [`Ca::ALL`], then the service-account key.
pub const IMPORTED_FILES: [[&str; 2]; 4] = [
    ["ca.crt", "ca.key"],
    ["etcd/ca.crt", "etcd/ca.key"],
    ["front-proxy-ca.crt", "front-proxy-ca.key"],
    ["sa.pub", "sa.key"],
];

pub struct ImportedSecrets {
    pub secrets: Secrets,
    /// The file names of the private keys that the directory lacks, which were generated.
    pub generated_keys: Vec<&'static str>,
}

struct PkiDirectory<'a> {
    path: &'a Path,
    /// The text of each of [`IMPORTED_FILES`] that exists.
    files: &'a BTreeMap<&'a str, String>,
}

impl Secrets {
    /// Imports `files`, which were read from `path`. Only the cluster CA is required: a site of workers needs no other key.
    pub fn import_pki(
        path: &Path,
        files: &BTreeMap<&str, String>,
        now: OffsetDateTime,
    ) -> Result<ImportedSecrets, Diagnostics> {
        let directory = PkiDirectory { path, files };
        let mut secrets = Secrets::generate_random(now);
        let mut generated_keys = Vec::new();
        let mut errors = Diagnostics::default();
        for (index, file_names) in IMPORTED_FILES.into_iter().enumerate() {
            let is_required = index == Ca::Cluster as usize;
            if !is_required && !file_names.iter().any(|name| files.contains_key(name)) {
                let [_, key_file] = file_names;
                generated_keys.push(key_file);
            } else if index < Ca::ALL.len() {
                if let Some(authority) = errors.collect_errors(directory.parse_authority(file_names, now)) {
                    secrets.authorities[index] = authority;
                }
            } else if let Some(signer) = errors.collect_errors(directory.parse_service_account_key(file_names)) {
                secrets.service_account = signer;
            }
        }
        errors.convert_to_result(ImportedSecrets {
            secrets,
            generated_keys,
        })
    }
}

impl PkiDirectory<'_> {
    fn parse_authority(&self, [cert_file, key_file]: [&str; 2], now: OffsetDateTime) -> Result<Authority, Diagnostic> {
        let authority = Authority::from_pem_bundle(self.get_file_text(cert_file)?, self.parse_signer(key_file)?)
            .map_err(|problem| self.create_error(cert_file, problem))?;
        let (not_before, not_after) = (authority.get_not_before(), authority.get_not_after());
        if not_after <= now {
            return Err(self.create_error(cert_file, &format!("expired on {}", not_after.date())));
        }
        // The CA may just have been created on a machine whose clock is ahead.
        if not_before > now + CLOCK_SKEW_ALLOWANCE {
            return Err(self.create_error(cert_file, &format!("is not valid before {}", not_before.date())));
        }
        Ok(authority)
    }

    fn parse_service_account_key(&self, [public_file, key_file]: [&str; 2]) -> Result<Signer, Diagnostic> {
        let signer = self.parse_signer(key_file)?;
        if let Some(public_pem) = self.files.get(public_file) {
            let blocks = pem::parse_many(public_pem).unwrap_or_default();
            let is_public_key = |der: &[u8]| der == signer.subject_public_key_info() || der == signer.der_bytes();
            if !blocks.iter().map(pem::Pem::contents).any(is_public_key) {
                return Err(self.create_error(public_file, "does not match its private key"));
            }
        }
        Ok(signer)
    }

    fn parse_signer(&self, name: &str) -> Result<Signer, Diagnostic> {
        Signer::parse_pem(self.get_file_text(name)?).map_err(|problem| self.create_error(name, problem))
    }

    fn get_file_text(&self, name: &str) -> Result<&str, Diagnostic> {
        self.files.get(name).map(String::as_str).ok_or_else(|| {
            self.create_error(name, "is missing").with_help(
                "copy the file from /etc/kubernetes/pki on a controller. ca.crt and ca.key are required; \
                 any other pair is generated if both of its files are absent",
            )
        })
    }

    fn create_error(&self, name: &str, problem: &str) -> Diagnostic {
        Diagnostic::create_error(format!("{} {problem}", self.path.join(name).display()))
    }
}
