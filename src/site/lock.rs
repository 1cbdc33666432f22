//! `firesteel.lock`: the non-secret values that must stay the same between builds.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::values::{Name, Os, Sha256};
use super::versions::Versions;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::pki::{Ca, EncryptionKeys, Secrets};
use crate::tree::{Node, to_yaml};

/// Format 2 adds fields to format 1.
const FORMAT: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lock {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Name>,
    /// The names before each `secrets rename`. Records on machines and on disk may still use them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<LockedCa>,
    /// The fingerprint of each [`crate::pki::LockedKey`], by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub keys: BTreeMap<String, String>,
    /// The fingerprint of each key that data in etcd may be encrypted with.
    #[serde(skip_serializing_if = "EncryptionKeys::is_empty")]
    pub encryption: EncryptionKeys,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub versions: Option<Versions>,
    /// The release of each operating system that `fetch` downloaded.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub os: BTreeMap<Os, String>,
    /// The digests of programs, keyed by their official URL.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub digests: BTreeMap<String, Sha256>,
    /// The IDs of the pushes that this checkout includes. `push` rejects a machine whose last push is not among them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub pushes: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockedCa {
    pub fingerprint: String,
    #[serde(with = "time::serde::rfc3339")]
    pub expires: OffsetDateTime,
}

impl Lock {
    /// Decodes the parsed lock file `root`, which may have any supported format.
    pub fn from_node(root: &Node) -> Result<Self, Diagnostics> {
        let format = root.get_child("format");
        if !matches!(format.map(Node::decode_as::<u32>), Some(Ok(1..=FORMAT))) {
            let actual = format.map_or_else(|| "none".into(), Node::describe_value);
            let error = Diagnostic::create_error(format!("expected lock format 1 or {FORMAT}, found {actual}"))
                .with_label(&format.unwrap_or(root).span, "")
                .with_help("use the firesteel version that wrote the file, or restore the file from git");
            return Err(error.into());
        }
        root.filter_keys(|key| key != "format").decode_as()
    }

    /// Returns a copy of this lock with the name `cluster` and the fingerprints of `secrets`.
    pub fn bind_to_cluster(&self, cluster: Option<Name>, secrets: &Secrets) -> Self {
        let ca = secrets.get_authority(Ca::Cluster);
        let ca = Some(LockedCa {
            fingerprint: ca.get_fingerprint().into(),
            expires: ca.get_not_after(),
        });
        Self {
            cluster,
            ca,
            keys: secrets.compute_key_fingerprints(),
            ..self.clone()
        }
    }

    /// Returns a copy of this lock with only the fields that format 1 stores.
    pub fn remove_format_2_fields(&self) -> Self {
        Self {
            cluster: None,
            former_names: Vec::new(),
            keys: BTreeMap::new(),
            encryption: Default::default(),
            ..self.clone()
        }
    }

    pub fn to_yaml(&self) -> String {
        let mut text = format!("# Written by firesteel. Commit it: it holds no secret.\nformat: {FORMAT}\n");
        if *self != Self::default()
            && let Ok(fields) = serde_json::to_value(self)
        {
            text += &to_yaml(&fields);
        }
        text
    }
}
