//! An API server's `EncryptionConfiguration`: the keys that encrypt objects in etcd.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::fingerprint::Fingerprinter;
use crate::diagnostic::Source;
use crate::tree::{Node, yaml};

/// A parsed `EncryptionConfiguration`. The default value encrypts nothing.
#[derive(Default)]
pub struct EncryptionConfig {
    rules: Vec<Rule>,
}

struct Rule {
    resources: Vec<String>,
    /// In file order: the API server encrypts with the first key. `None` is the `identity` provider.
    keys: Vec<Option<ProviderKey>>,
}

/// Stored objects are prefixed with `provider` and `name`, so decryption requires all three fields to match.
#[derive(PartialEq)]
struct ProviderKey {
    provider: String,
    name: String,
    /// Empty for the `kms` provider.
    secret: String,
}

/// A key that currently encrypts `resource`, and that another config lacks.
pub struct LostKey<'a> {
    pub resource: &'a str,
    pub provider: &'a str,
    pub name: &'a str,
}

impl EncryptionConfig {
    /// Returns a config without rules if `text` is not valid YAML.
    pub fn parse_yaml(text: &str) -> Self {
        yaml::parse_document(Source::from_text("", text)).map_or_default(|root| Self::from_node(&root))
    }

    fn from_node(root: &Node) -> Self {
        let mut rules = Vec::new();
        for rule in root.get_child_items("resources") {
            let resources = rule.get_child_items("resources").iter().filter_map(Node::as_str);
            rules.push(Rule {
                resources: resources.map(String::from).collect(),
                keys: rule
                    .get_child_items("providers")
                    .iter()
                    .flat_map(parse_provider)
                    .collect(),
            });
        }
        Self { rules }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Returns each resource's write key with which `desired` cannot decrypt that resource.
    ///
    /// A key that only decrypts may be removed: that is the last step of a key rotation.
    pub fn find_lost_keys(&self, desired: &Self) -> Vec<LostKey<'_>> {
        let mut lost_keys = Vec::new();
        for rule in &self.rules {
            let Some(Some(write_key)) = rule.keys.first() else {
                continue;
            };
            for resource in &rule.resources {
                if !desired.can_decrypt(resource, write_key) {
                    lost_keys.push(LostKey {
                        resource,
                        provider: &write_key.provider,
                        name: &write_key.name,
                    });
                }
            }
        }
        lost_keys
    }

    fn can_decrypt(&self, resource: &str, key: &ProviderKey) -> bool {
        let patterns = list_resource_patterns(resource);
        self.rules.iter().any(|rule| {
            let has_resource = rule.resources.iter().any(|pattern| patterns.contains(pattern));
            has_resource && rule.keys.iter().flatten().any(|listed_key| listed_key == key)
        })
    }
}

/// Returns the keys of one item of `providers`.
fn parse_provider(provider: &Node) -> Vec<Option<ProviderKey>> {
    let mut keys = Vec::new();
    for entry in provider.get_entries() {
        let parse_key = |key: &Node| {
            let get_field = |name| key.get_child(name).and_then(Node::as_str).unwrap_or_default();
            Some(ProviderKey {
                provider: entry.key.to_string(),
                name: get_field("name").into(),
                secret: get_field("secret").into(),
            })
        };
        match &*entry.key {
            "identity" => keys.push(None),
            "kms" => keys.push(parse_key(&entry.node)),
            _ => keys.extend(entry.node.get_child_items("keys").iter().map(parse_key)),
        }
    }
    keys
}

/// Returns the patterns that match `resource` in the API server's order of precedence: the name, `*.GROUP`, `*.*`.
fn list_resource_patterns(resource: &str) -> [String; 3] {
    let (_, group) = resource.split_once('.').unwrap_or_default();
    [resource.into(), format!("*.{group}"), "*.*".into()]
}

/// Maps `PROVIDER/NAME`, the prefix of a ciphertext in etcd, to a secret or its fingerprint.
type KeysByName = BTreeMap<String, String>;

/// The decryption keys by resource pattern. Values are secrets after [`Self::parse_config`], and fingerprints in the lock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EncryptionKeys(BTreeMap<String, KeysByName>);

/// A key that objects in etcd may be encrypted with, and that a config lacks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct MissingKey<'a> {
    pub resource: &'a str,
    pub name: &'a str,
    /// The config has a key with this name, but with a different secret.
    pub is_replaced: bool,
}

impl EncryptionKeys {
    /// Collects the named keys of the `EncryptionConfiguration` in `config`.
    pub fn parse_config(config: &Node) -> Self {
        let mut keys_by_resource = BTreeMap::<String, KeysByName>::new();
        for rule in EncryptionConfig::from_node(config).rules {
            for resource in rule.resources {
                let keys = keys_by_resource.entry(resource).or_default();
                for key in rule.keys.iter().flatten().filter(|key| !key.name.is_empty()) {
                    keys.insert(format!("{}/{}", key.provider, key.name), key.secret.clone());
                }
            }
        }
        Self(keys_by_resource)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn compute_fingerprints(&self, fingerprinter: &Fingerprinter) -> Self {
        let mut fingerprints = self.clone();
        for value in fingerprints.0.values_mut().flat_map(BTreeMap::values_mut) {
            *value = fingerprinter.compute_fingerprint(&value);
        }
        fingerprints
    }

    /// Returns the keys of `self` that `other` lacks for a resource to which they apply.
    pub fn find_missing_keys<'a>(&'a self, other: &Self) -> BTreeSet<MissingKey<'a>> {
        let mut missing_keys = BTreeSet::new();
        for requested_resource in self.0.keys().chain(other.0.keys()) {
            let Some((resource, expected_keys)) = self.find_entry(requested_resource) else {
                continue;
            };
            let actual_keys = other.find_entry(requested_resource).map(|(_, keys)| keys);
            for (name, expected) in expected_keys {
                let actual = actual_keys.and_then(|keys| keys.get(name));
                if actual != Some(expected) {
                    missing_keys.insert(MissingKey {
                        resource,
                        name,
                        is_replaced: actual.is_some(),
                    });
                }
            }
        }
        missing_keys
    }

    fn find_entry(&self, resource: &str) -> Option<(&String, &KeysByName)> {
        let patterns = list_resource_patterns(resource);
        patterns.iter().find_map(|pattern| self.0.get_key_value(pattern))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD_KEY: &str = "{secretbox: {keys: [{name: old, secret: a}]}}";
    const NEW_KEY: &str = "{aescbc: {keys: [{name: new, secret: b}]}}";

    fn parse_rule(resource: &str, providers: &[&str]) -> EncryptionConfig {
        let providers = providers.join(", ");
        EncryptionConfig::parse_yaml(&format!(
            "resources: [{{resources: ['{resource}'], providers: [{providers}]}}]"
        ))
    }

    #[test]
    fn reports_only_lost_write_keys() {
        let current = parse_rule("secrets", &[NEW_KEY, OLD_KEY]);
        for (desired, expected_names) in [
            (parse_rule("secrets", &[NEW_KEY]), &[][..]),
            (parse_rule("*.", &["{identity: {}}", NEW_KEY]), &[]),
            (parse_rule("*.*", &[NEW_KEY]), &[]),
            (parse_rule("secrets", &[OLD_KEY]), &["new"]),
            (
                parse_rule("secrets", &[&NEW_KEY.replace("secret: b", "secret: c")]),
                &["new"],
            ),
            (parse_rule("*.apps", &[NEW_KEY]), &["new"]),
            (EncryptionConfig::default(), &["new"]),
        ] {
            let names: Vec<_> = current.find_lost_keys(&desired).iter().map(|key| key.name).collect();
            assert_eq!(names, expected_names);
        }
        let unencrypted = parse_rule("secrets", &["{identity: {}}", OLD_KEY]);
        assert!(unencrypted.find_lost_keys(&EncryptionConfig::default()).is_empty());
    }
}
