//! The contents of `inventory.json`. Field names are stored data.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::settings::ImmutableSettings;
use crate::ignition::FirstBootPart;
use crate::site::{Sha256, Version};

pub(super) const CURRENT_FORMAT: u32 = 2;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct AppliedState {
    pub(super) format: u32,
    pub immutable: ImmutableSettings,
    /// The digest of each of [`crate::ignition::Config::collect_immutable_parts`].
    pub first_boot: BTreeMap<FirstBootPart, Sha256>,
    pub versions: Versions,
    /// The paths to remove when a later config omits them.
    pub paths: BTreeSet<String>,
    /// The `enabled` value of each unit that has one.
    pub units: BTreeMap<String, bool>,
    /// The site's labels and taints, which a kubelet sets only when it first registers.
    pub labels: BTreeMap<String, String>,
    pub taints: BTreeSet<String>,
    /// By path or first-boot part, the lines that contain a user's secret. `diff` must redact them even after the
    /// secret's value has changed.
    pub secret_lines: BTreeMap<String, BTreeSet<usize>>,
}

/// The version of each program that the machine runs.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Versions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd: Option<Version>,
}
