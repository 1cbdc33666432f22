//! The top level of a site file. The doc comments of the fields are the user's reference.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::cluster::Cluster;
use super::layer::Layer;
use crate::tree::{Node, Spanned};

/// A firesteel site: one Kubernetes cluster and its machines.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Site")]
pub struct SiteFile {
    /// Cluster-wide settings.
    #[schemars(with = "Option<Cluster>")]
    pub cluster: Option<Node>,
    /// Paths of YAML site files or CSV machine lists to include. This file's settings override theirs.
    #[serde(default)]
    pub include: Vec<Spanned<String>>,
    /// The base layer of every machine.
    #[schemars(with = "Option<Layer>")]
    pub defaults: Option<Node>,
    /// Named layers. A profile applies to each layer that lists it in `extends`, and to each machine that its `match` selects.
    #[serde(default)]
    #[schemars(with = "std::collections::BTreeMap<String, Layer>")]
    pub profiles: IndexMap<String, Node>,
    /// The machines. Each is a layer with a `name`.
    #[serde(default)]
    #[schemars(with = "Vec<Layer>")]
    pub machines: Vec<Node>,
}
