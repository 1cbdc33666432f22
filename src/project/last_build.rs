//! Reads the cluster's name and keys from `out/` if the lock has no fingerprints, as in format 1.

use std::path::Path;

use anyhow::Result;

use super::open::Project;
use crate::artifacts::output_directory;
use crate::compile::Compiler;
use crate::diagnostic::Diagnostics;
use crate::ignition::Config;
use crate::pki::{Ca, EncryptionKeys, KeyPurpose, LockedKey, Secrets};
use crate::platform::paths;
use crate::site::Name;
use crate::verify::Verifier;

impl Project {
    /// Verifies the cluster name and `secrets` against the last build with the same CA, and returns that build's
    /// encryption keys.
    pub(super) fn check_last_build(&self, compiler: &Compiler, secrets: &Secrets) -> Result<Option<EncryptionKeys>> {
        let directory = self.get_default_output_directory();
        let cluster = &compiler.model.cluster;
        let mut built_clusters = output_directory::list_clusters(&directory);
        built_clusters.retain(|name| is_built_with_ca(&directory, name, secrets));
        let Some(recorded_name) = built_clusters.first() else {
            return Ok(None);
        };
        tracing::debug!(
            "the lock has no key fingerprints: comparing with {}",
            directory.display()
        );
        let is_accepted_name = |name| name == &cluster.name || self.lock.former_names.contains(name);
        if !built_clusters.iter().any(is_accepted_name) {
            let error = self.create_name_conflict_error(&cluster.name, recorded_name, &self.secrets_path);
            return Err(error.into());
        }

        // Controllers come first, because they have every key. Any other machine has a key derived from the seed.
        let controller_names = cluster.controllers.iter().map(|controller| &controller.name.value);
        let machine_names = compiler.model.entries.iter().map(|entry| &entry.name.value);
        let read_config = |name| Some((name, output_directory::read_config(&directory, name).ok()?));
        let Some((machine, old_config)) = controller_names.chain(machine_names).find_map(read_config) else {
            return Ok(None);
        };
        // A render error is ignored here: the caller reports the error if the command needs that machine.
        if let Ok(compiled) = compiler.compile_without_verification(compiler.model.find_entry(machine)?) {
            let mut errors = Diagnostics::default();
            for key in LockedKey::ALL {
                if has_key_changed(key, secrets, machine, &old_config, &compiled.config) {
                    errors.add_diagnostic(self.create_changed_key_error(key, &format_last_build_override(&directory)));
                }
            }
            errors.convert_to_result(())?;
        }
        Ok(Verifier::default().check_config(machine, &old_config).encryption_keys)
    }
}

/// Returns the instruction by which the user disables the comparison with the build in `directory`.
pub(super) fn format_last_build_override(directory: &Path) -> String {
    format!("delete the last build, {}", directory.display())
}

/// Returns whether the configs of `cluster` in `directory` record the cluster CA of `secrets`.
fn is_built_with_ca(directory: &Path, cluster: &Name, secrets: &Secrets) -> bool {
    let file_names = output_directory::read_file_list(directory, cluster).unwrap_or_default();
    let mut machines = file_names
        .iter()
        .filter_map(|name| output_directory::parse_config_file_name(name));
    let Some(config) = machines.find_map(|machine| output_directory::read_config(directory, &machine).ok()) else {
        return false;
    };
    let fingerprint = secrets.get_authority(Ca::Cluster).get_fingerprint();
    read_text(&config, paths::IDENTITY_FILE).is_some_and(|identity| identity.contains(fingerprint))
}

/// Returns whether the file that contains `key` in `new_config` has a different value in `old_config`.
///
/// A site may replace that file, in which case `new_config` does not contain `key` and the result is `false`.
fn has_key_changed(
    key: LockedKey,
    secrets: &Secrets,
    machine: &Name,
    old_config: &Config,
    new_config: &Config,
) -> bool {
    let get_ca_pem = |ca| secrets.get_authority(ca).get_cert_pem().to_owned();
    let (path, value) = match key {
        LockedKey::EncryptionKey => (paths::ENCRYPTION_CONFIG, secrets.encode_encryption_key()),
        LockedKey::EtcdCa => (paths::ETCD_CA_CERTIFICATE, get_ca_pem(Ca::Etcd)),
        LockedKey::FrontProxyCa => (paths::FRONT_PROXY_CA_CERTIFICATE, get_ca_pem(Ca::FrontProxy)),
        LockedKey::Seed => {
            let kubelet_key = secrets.derive_machine_key(machine, KeyPurpose::Kubelet);
            (paths::KUBELET_KEY, kubelet_key.to_pem())
        }
        LockedKey::ServiceAccountKey => (
            paths::SERVICE_ACCOUNT_PUBLIC_KEY,
            secrets.encode_service_account_public_key(),
        ),
    };
    let contains_value = |config| read_text(config, path).map(|text| text.contains(&value));
    contains_value(new_config) == Some(true) && contains_value(old_config) == Some(false)
}

fn read_text(config: &Config, path: &str) -> Option<String> {
    config.find_file(path)?.contents.decode_text()
}
