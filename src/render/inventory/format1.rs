//! Migration from format 1 of `inventory.json`, which stored settings as English phrases.
//!
//! Every string literal here is stored data.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::settings::{
    ApiStorage, ClusterNetwork, EtcdDirectories, ImmutableSettings, Link, LinkTopology, PodNetwork, PodRange,
};
use super::state::{AppliedState, CURRENT_FORMAT, Versions};
use crate::ignition::{File, FirstBootPart, Owner, format_first_boot_part};
use crate::site::{Sha256, Version};

const PARTS_BY_PHRASE: [(&str, FirstBootPart); 10] = [
    ("disks", FirstBootPart::Disks),
    ("RAID arrays", FirstBootPart::Raid),
    ("LUKS volumes", FirstBootPart::Luks),
    ("file systems", FirstBootPart::Filesystems),
    ("kernel arguments", FirstBootPart::KernelArguments),
    ("users", FirstBootPart::Users),
    ("groups", FirstBootPart::Groups),
    ("Ignition's settings", FirstBootPart::Ignition),
    ("hard links", FirstBootPart::HardLinks),
    ("fetched or appended files", FirstBootPart::Files),
];

/// Maximum number of attribute combinations that [`matches_files_digest`] hashes.
const MAX_COMBINATIONS: usize = 4096;

#[derive(Deserialize)]
struct Format1 {
    fixed: BTreeMap<String, String>,
    first_boot: BTreeMap<String, Sha256>,
    versions: BTreeMap<String, Version>,
    paths: BTreeSet<String>,
    units: BTreeMap<String, bool>,
    labels: BTreeMap<String, String>,
    taints: BTreeSet<String>,
    secret_lines: BTreeMap<String, BTreeSet<usize>>,
}

pub fn migrate_inventory(json: &[u8]) -> Result<AppliedState> {
    let old: Format1 = serde_json::from_slice(json)?;
    let mut first_boot = BTreeMap::new();
    for (phrase, digest) in old.first_boot {
        let part = find_part(&phrase).with_context(|| format!("unknown first-boot part `{phrase}`"))?;
        first_boot.insert(part, digest);
    }
    let mut secret_lines = BTreeMap::new();
    for (path_or_phrase, lines) in old.secret_lines {
        let key = match find_part(&path_or_phrase) {
            Some(part) => part.as_str().into(),
            None => path_or_phrase,
        };
        secret_lines.insert(key, lines);
    }
    Ok(AppliedState {
        format: CURRENT_FORMAT,
        immutable: parse_settings(&old.fixed).with_context(|| format!("invalid settings {:?}", old.fixed))?,
        first_boot,
        versions: Versions {
            kubernetes: old.versions.get("Kubernetes").copied(),
            etcd: old.versions.get("etcd").copied(),
        },
        paths: old.paths,
        units: old.units,
        labels: old.labels,
        taints: old.taints,
        secret_lines,
    })
}

/// Returns whether `digest`, a format 1 digest of [`FirstBootPart::Files`], is that of `files`.
///
/// That digest covers modes and owners, and the renderer now restricts those of files that hold a secret. A config
/// does not record which files were restricted, so each private file is tried with and without the restriction.
pub fn matches_files_digest(digest: Sha256, files: &[File]) -> bool {
    let is_match = |files: serde_json::Value| Sha256::from_contents(format_first_boot_part(&files)) == digest;
    if is_match(serde_json::json!(files)) {
        return true;
    }
    let variants_by_file: Vec<_> = files.iter().map(list_attribute_variants).collect();
    let combination_count = variants_by_file.iter().map(Vec::len).fold(1, usize::saturating_mul);
    // Each combination is a mixed-radix number, with one digit per file.
    (0..combination_count.min(MAX_COMBINATIONS)).any(|mut combination| {
        let mut selected = Vec::new();
        for variants in &variants_by_file {
            selected.push(&variants[combination % variants.len()]);
            combination /= variants.len();
        }
        is_match(serde_json::json!(selected))
    })
}

/// Returns the forms that `file` can have had in format 1, the most probable first.
fn list_attribute_variants(file: &File) -> Vec<File> {
    if file.mode.is_none_or(|mode| mode & 0o007 != 0) {
        return vec![file.clone()];
    }
    let mut variants = Vec::new();
    for variant in [
        File {
            mode: None,
            ..file.clone()
        },
        file.clone(),
        File {
            mode: None,
            group: Owner::default(),
            ..file.clone()
        },
        File {
            mode: Some(0o600),
            user: Owner::default(),
            group: Owner::default(),
            ..file.clone()
        },
        File {
            mode: None,
            user: Owner::default(),
            group: Owner::default(),
            ..file.clone()
        },
    ] {
        if !variants.contains(&variant) {
            variants.push(variant);
        }
    }
    variants
}

fn find_part(phrase: &str) -> Option<FirstBootPart> {
    PARTS_BY_PHRASE
        .into_iter()
        .find_map(|(known, part)| (known == phrase).then_some(part))
}

fn parse_settings(fixed: &BTreeMap<String, String>) -> Option<ImmutableSettings> {
    let (os, arch) = fixed.get("system")?.split_once(" on ")?;
    let cluster_network = match fixed.get("pod network") {
        Some(pods) => Some(ClusterNetwork {
            pods: parse_pod_network(pods)?,
            service_ranges: parse_list(fixed.get("service range")?, parse_value)?,
            domain: parse_value(fixed.get("domain")?)?,
        }),
        None => None,
    };
    let api_storage = match fixed.get("storage") {
        Some(phrase) => Some(parse_api_storage(phrase)?),
        None => None,
    };
    Some(ImmutableSettings {
        roles: parse_list(fixed.get("roles")?, parse_enum)?,
        os: parse_enum(os)?,
        arch: parse_enum(arch)?,
        addresses: parse_list(fixed.get("address")?, parse_value)?,
        links: parse_list(fixed.get("network links")?, parse_link)?,
        cluster_network,
        etcd_directories: fixed
            .get("etcd data folder")
            .map(|phrase| parse_etcd_directories(phrase)),
        api_storage,
    })
}

fn parse_etcd_directories(phrase: &str) -> EtcdDirectories {
    match phrase.split_once(", /") {
        Some((data, wal)) => EtcdDirectories {
            data: data.into(),
            wal: Some(format!("/{wal}")),
        },
        None => EtcdDirectories {
            data: phrase.into(),
            wal: None,
        },
    }
}

fn parse_pod_network(phrase: &str) -> Option<PodNetwork> {
    let (cni, ranges) = phrase.split_once(" on ")?;
    let parse_range = |range: &str| {
        let (cidr, node_prefix) = range.split_once(" in blocks of /")?;
        Some(PodRange {
            cidr: parse_value(cidr)?,
            node_prefix: parse_value(node_prefix)?,
        })
    };
    Some(PodNetwork {
        cni: parse_enum(cni)?,
        ranges: parse_list(ranges, parse_range)?,
    })
}

fn parse_api_storage(phrase: &str) -> Option<ApiStorage> {
    let external_prefix = phrase.strip_suffix(" in an external etcd");
    let etcd_prefix = external_prefix.or(phrase.strip_suffix(" in the site's etcd"))?;
    Some(ApiStorage {
        etcd_prefix: etcd_prefix.into(),
        is_external: external_prefix.is_some(),
    })
}

fn parse_link(phrase: &str) -> Option<Link> {
    let (name, kind) = match phrase.split_once(" (") {
        Some((name, kind)) => (Some(name.into()), kind.strip_suffix(')')?),
        None => (None, phrase),
    };
    let kind = if kind == "a NIC" {
        LinkTopology::Nic
    } else if let Some(bond) = kind.strip_prefix("a member of ") {
        LinkTopology::BondMember { bond: bond.into() }
    } else if let Some(mode) = kind.strip_prefix("a bond in mode ") {
        LinkTopology::Bond {
            mode: parse_enum(mode)?,
        }
    } else {
        let (id, parent) = kind.strip_prefix("VLAN ")?.split_once(" on ")?;
        LinkTopology::Vlan {
            id: parse_value(id)?,
            parent: parent.into(),
        }
    };
    Some(Link { name, kind })
}

fn parse_list<T, L: FromIterator<T>>(phrase: &str, parse_item: impl Fn(&str) -> Option<T>) -> Option<L> {
    phrase.split(", ").map(parse_item).collect()
}

fn parse_value<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn parse_enum<T: DeserializeOwned>(word: &str) -> Option<T> {
    serde_json::from_value(word.into()).ok()
}
