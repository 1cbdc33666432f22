//! The keys, pod blocks and program versions of a machine or a config, read from the files that define them.
//!
//! Neither the lock nor the inventory is read, so the result does not depend on which release installed the machine.
//! A missing or corrupt file yields no value, which lets `push` repair the file.

use anyhow::Result;
use ipnet::IpNet;
use serde_json::Value as Json;

use super::pod::StaticPod;
use crate::pki::{EncryptionConfig, LostKey};
use crate::platform::paths;
use crate::site::Version;

/// The files that [`InstalledState::read_files`] reads, unless the site has moved the encryption config.
pub const DEFAULT_SOURCE_PATHS: [&str; 10] = [
    paths::KUBELET_DOWNLOAD_FILE,
    paths::ETCD_DOWNLOAD_FILE,
    paths::ETCD_CA_CERTIFICATE,
    paths::FRONT_PROXY_CA_CERTIFICATE,
    paths::SERVICE_ACCOUNT_PUBLIC_KEY,
    paths::KUBELET_CLIENT_CERTIFICATE,
    paths::ETCD_PEER_CERTIFICATE,
    paths::APISERVER_MANIFEST,
    paths::ROUTED_CNI_CONFIG,
    paths::ENCRYPTION_CONFIG,
];

pub struct InstalledState {
    pub kubelet_version: Option<Version>,
    pub etcd_version: Option<Version>,
    etcd_ca: PublicKeys,
    front_proxy_ca: PublicKeys,
    service_account_key: PublicKeys,
    kubelet_key: PublicKeys,
    etcd_peer_key: PublicKeys,
    encryption: EncryptionConfig,
    pod_blocks: Vec<IpNet>,
}

/// The DER public keys in one PEM file.
struct PublicKeys(Vec<Vec<u8>>);

impl InstalledState {
    /// `read_file` returns the contents at a path, which are empty if the file does not exist.
    pub fn read_files(read_file: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Self> {
        let read_text = |path: &str| read_file(path).map(String::from_utf8_lossy_owned);
        let read_keys = |path| read_text(path).map(|text| PublicKeys::parse_pem(&text));

        let mut encryption = EncryptionConfig::default();
        if let Some(apiserver) = StaticPod::parse_manifest(&read_text(paths::APISERVER_MANIFEST)?)
            && let Some(path) = apiserver.find_flag("encryption-provider-config")
        {
            encryption = EncryptionConfig::parse_yaml(&read_text(path)?);
        }
        Ok(Self {
            kubelet_version: parse_download_version(&read_text(paths::KUBELET_DOWNLOAD_FILE)?),
            etcd_version: parse_download_version(&read_text(paths::ETCD_DOWNLOAD_FILE)?),
            etcd_ca: read_keys(paths::ETCD_CA_CERTIFICATE)?,
            front_proxy_ca: read_keys(paths::FRONT_PROXY_CA_CERTIFICATE)?,
            service_account_key: read_keys(paths::SERVICE_ACCOUNT_PUBLIC_KEY)?,
            kubelet_key: read_keys(paths::KUBELET_CLIENT_CERTIFICATE)?,
            etcd_peer_key: read_keys(paths::ETCD_PEER_CERTIFICATE)?,
            encryption,
            pod_blocks: parse_pod_blocks(&read_text(paths::ROUTED_CNI_CONFIG)?),
        })
    }

    /// Returns an error message for each key or pod block that `desired` replaces.
    ///
    /// With `has_external_etcd`, the etcd CA does not belong to the cluster and may change.
    pub fn find_unsafe_changes(&self, desired: &Self, has_external_etcd: bool) -> Vec<String> {
        let mut errors = Vec::new();
        for LostKey {
            resource,
            provider,
            name,
        } in self.encryption.find_lost_keys(&desired.encryption)
        {
            let cause = if desired.encryption.is_empty() {
                "the encryption config would be dropped"
            } else {
                "the encryption key would change"
            };
            errors.push(format!(
                "{cause}, and {resource} stored with the {provider} key `{name}` could not be decrypted"
            ));
        }
        for name in self.list_replaced_keys(desired, has_external_etcd) {
            errors.push(format!(
                "the {name} would change: restore the secrets that the machine was installed with"
            ));
        }
        for (current_block, desired_block) in self.pod_blocks.iter().zip(&desired.pod_blocks) {
            if current_block != desired_block {
                errors.push(format!(
                    "the pod block would move from {current_block} to {desired_block}: restore `cluster.node_range`"
                ));
            }
        }
        errors
    }

    fn list_replaced_keys(&self, desired: &Self, has_external_etcd: bool) -> Vec<&'static str> {
        let mut names = Vec::new();
        let is_etcd_ca_replaced = !has_external_etcd && self.etcd_ca.is_replaced_by(&desired.etcd_ca);
        if is_etcd_ca_replaced {
            names.push("etcd CA");
        }
        if self.front_proxy_ca.is_replaced_by(&desired.front_proxy_ca) {
            names.push("front-proxy CA");
        }
        if self.service_account_key.is_replaced_by(&desired.service_account_key) {
            names.push("service-account key");
        }
        // A machine's key is derived from the seed and from its CA.
        let is_peer_key_replaced = !is_etcd_ca_replaced && self.etcd_peer_key.is_replaced_by(&desired.etcd_peer_key);
        if is_peer_key_replaced || self.kubelet_key.is_replaced_by(&desired.kubelet_key) {
            names.push("seed");
        }
        names
    }
}

impl PublicKeys {
    fn parse_pem(text: &str) -> Self {
        let mut keys = Vec::new();
        for block in pem::parse_many(text).unwrap_or_default() {
            if block.tag() != "CERTIFICATE" {
                keys.push(block.into_contents());
            } else if let Ok((_, certificate)) = x509_parser::parse_x509_certificate(block.contents()) {
                keys.push(certificate.public_key().raw.to_vec());
            }
        }
        Self(keys)
    }

    /// Returns whether both have keys and share none. A bundle that keeps one key, or a reissued certificate, passes.
    fn is_replaced_by(&self, desired: &Self) -> bool {
        let has_common_key = self.0.iter().any(|key| desired.0.contains(key));
        !self.0.is_empty() && !desired.0.is_empty() && !has_common_key
    }
}

fn parse_download_version(environment: &str) -> Option<Version> {
    let mut lines = environment.lines();
    lines.find_map(|line| line.strip_prefix("VERSION=")?.parse().ok())
}

fn parse_pod_blocks(cni_config: &str) -> Vec<IpNet> {
    let config: Json = serde_json::from_str(cni_config).unwrap_or_default();
    let Some(ranges) = config["plugins"][0]["ipam"]["ranges"].as_array() else {
        return Vec::new();
    };
    let subnets = ranges.iter().filter_map(|range| range[0]["subnet"].as_str());
    subnets.filter_map(|subnet| subnet.parse().ok()).collect()
}
