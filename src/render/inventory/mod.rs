//! `inventory.json`: a machine's record of its applied config, from which `diff` and `push` compute changes.
//!
//! It describes only that machine, so adding a worker changes no other machine's inventory.

pub mod format1;
mod settings;
mod state;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::ignition::secret::SecretFinder;
use crate::ignition::{Config, Entry, File, Resource};
use crate::model::{Cluster, Machine};
use crate::platform::paths::INVENTORY_FILE;
use crate::site::Sha256;
use crate::tree::Node;
use settings::ImmutableSettings;
use state::CURRENT_FORMAT;
pub use state::{AppliedState, Versions};

impl AppliedState {
    /// Parses an inventory of the current format, or migrates one of format 1.
    pub fn parse_json(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let format_context = || format!("failed to parse {INVENTORY_FILE}");
        let header: Header = serde_json::from_slice(json).with_context(format_context)?;
        match header.format {
            1 => format1::migrate_inventory(json).with_context(format_context),
            CURRENT_FORMAT => serde_json::from_slice(json).with_context(format_context),
            format => {
                bail!("{INVENTORY_FILE} has format {format}, and this firesteel reads formats 1 to {CURRENT_FORMAT}")
            }
        }
    }
}

/// Adds the inventory to `config`, which must be otherwise complete.
pub fn add_inventory_file(config: &mut Config, cluster: &Cluster, machine: &Machine, secret_finder: &SecretFinder) {
    let state = collect_state(config, cluster, machine, secret_finder);
    let json = serde_json::to_vec(&state).expect("every map key is a string");
    config.storage.files.push(File {
        path: INVENTORY_FILE.into(),
        mode: Some(0o600),
        overwrite: Some(true),
        contents: Resource::from_bytes(json),
        ..File::default()
    });
}

fn collect_state(config: &Config, cluster: &Cluster, machine: &Machine, secret_finder: &SecretFinder) -> AppliedState {
    let entries = config.collect_entries();
    let secret_lines = collect_secret_lines(config, &entries, secret_finder);
    let removable_entries = entries.into_iter().filter(|(_, entry)| entry.is_removable());
    let first_boot_parts = config.collect_immutable_parts();
    let units = config.systemd.units.iter();

    let mut labels = BTreeMap::new();
    let mut taints = BTreeSet::new();
    if machine.is_node() {
        for label in machine.tree.get_child_entries("labels") {
            if let Some(value) = label.node.as_str() {
                labels.insert(label.key.to_string(), value.to_owned());
            }
        }
        let taint_nodes = machine.tree.get_child_items("taints");
        taints.extend(taint_nodes.iter().filter_map(Node::as_str).map(String::from));
    }
    AppliedState {
        format: CURRENT_FORMAT,
        immutable: ImmutableSettings::collect_from_model(cluster, machine),
        first_boot: first_boot_parts
            .map(|(part, text)| (part, Sha256::from_contents(text)))
            .collect(),
        versions: Versions {
            kubernetes: machine.is_node().then_some(cluster.versions.kubernetes),
            etcd: machine.components.etcd.is_some().then_some(cluster.versions.etcd),
        },
        paths: removable_entries.map(|(path, _)| path).collect(),
        units: units
            .filter_map(|unit| Some((unit.name.clone(), unit.enabled?)))
            .collect(),
        labels,
        taints,
        secret_lines,
    }
}

/// Returns [`AppliedState::secret_lines`] for `config`, whose entries are `entries`.
fn collect_secret_lines(
    config: &Config,
    entries: &BTreeMap<String, Entry>,
    secret_finder: &SecretFinder,
) -> BTreeMap<String, BTreeSet<usize>> {
    let mut secret_lines = BTreeMap::new();
    if !secret_finder.has_secrets() {
        return secret_lines;
    }
    let mut scan_text = |name: &str, text: &str| {
        let lines = secret_finder.find_secret_lines(text);
        if !lines.is_empty() {
            secret_lines.insert(name.to_owned(), lines);
        }
    };
    for (path, entry) in entries {
        scan_text(path, &entry.to_text());
    }
    for (part, text) in config.collect_first_boot_parts() {
        scan_text(part, &text);
    }
    secret_lines
}
