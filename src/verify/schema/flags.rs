//! Flag tables. Each line of a table file is `NAME KIND [since RELEASE] [removed RELEASE]`, or a `#` comment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use crate::site::VersionRequirement;

/// A major and a minor version number.
pub type Release = (u32, u32);

pub type FlagTable = BTreeMap<&'static str, FlagSpec>;

/// The top-level fields of a `KubeletConfiguration`.
pub static KUBELET_CONFIG_FIELDS: LazyLock<BTreeSet<&str>> =
    LazyLock::new(|| iter_rows(include_str!("kubelet-config.txt")).collect());

/// The type of a flag's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlagKind {
    /// A boolean, whose value is optional and must follow `=`.
    Switch,
    Integer,
    Number,
    Duration,
    Port,
    Address,
    Addresses,
    Ranges,
    Name,
    /// The path of a file that the component reads at startup.
    File,
    Text,
}

#[derive(Clone, Copy, Debug)]
pub struct FlagSpec {
    pub kind: FlagKind,
    pub added_in: Option<Release>,
    pub removed_in: Option<Release>,
}

impl FlagSpec {
    pub fn exists_in_release(&self, release: Release) -> bool {
        self.added_in.is_none_or(|added_in| added_in <= release)
            && self.removed_in.is_none_or(|removed_in| release < removed_in)
    }
}

/// Parses the release of a version or an image tag, such as `v1.35.8` or `3.6.5-0`.
pub fn parse_release(version: &str) -> Option<Release> {
    let version_without_suffix = version.split(['-', '+', '_']).next()?;
    let requirement: VersionRequirement = version_without_suffix.parse().ok()?;
    Some(requirement.release)
}

/// Parses a built-in table. Panics if `text` is malformed.
pub fn parse_flag_table(text: &'static str) -> FlagTable {
    iter_rows(text).map(parse_row).collect()
}

fn iter_rows(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.starts_with('#'))
}

fn parse_row(row: &str) -> (&str, FlagSpec) {
    let words: Vec<_> = row.split(' ').collect();
    let parse_release_after = |keyword| {
        let pair = words[2..].chunks(2).find(|pair| pair[0] == keyword)?;
        parse_release(pair[1])
    };
    let spec = FlagSpec {
        kind: parse_flag_kind(words[1]),
        added_in: parse_release_after("since"),
        removed_in: parse_release_after("removed"),
    };
    (words[0], spec)
}

fn parse_flag_kind(name: &str) -> FlagKind {
    match name {
        "switch" => FlagKind::Switch,
        "integer" => FlagKind::Integer,
        "number" => FlagKind::Number,
        "duration" => FlagKind::Duration,
        "port" => FlagKind::Port,
        "address" => FlagKind::Address,
        "addresses" => FlagKind::Addresses,
        "ranges" => FlagKind::Ranges,
        "name" => FlagKind::Name,
        "file" => FlagKind::File,
        "text" => FlagKind::Text,
        _ => unreachable!("unknown flag kind `{name}`"),
    }
}
