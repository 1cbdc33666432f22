//! Ignition's rules for files, directories and links.

use std::collections::HashSet;

use aws_lc_rs::digest;

use super::violations::{find_path_violation, report_violations};
use crate::ignition::{File, Link, Owner, Resource, Storage};
use crate::verify::facts::file_tree::FileTree;
use crate::verify::facts::path::{get_parent, iter_ancestors};
use crate::verify::finding::Report;
use crate::verify::location::Origin;

const URL_SCHEMES: [&str; 7] = ["data", "http", "https", "tftp", "s3", "arn", "gs"];
/// The printable characters that a data URL must percent-encode.
const RESERVED_URL_CHARACTERS: &[u8] = br##""#<>[\]^`{|}"##;
const MAX_MODE: u32 = 0o7777;

pub fn check_nodes(files: &FileTree, report: &mut Report) {
    let storage = &files.config.storage;
    let mut checker = NodeChecker {
        files,
        file_paths: storage.files.iter().map(|file| file.path.as_str()).collect(),
        seen_paths: HashSet::new(),
    };
    let mut report_node = |path: &str, violations: Vec<String>| {
        if !violations.is_empty() {
            report_violations(violations, &Origin::from_path(path), report);
        }
    };
    for file in &storage.files {
        let mut violations = checker.find_violations(&file.path, file.mode, [&file.user, &file.group]);
        violations.extend(find_file_violations(file, !files.exceeds_decompression_limit));
        report_node(&file.path, violations);
    }
    for directory in &storage.directories {
        let violations = checker.find_violations(&directory.path, directory.mode, [&directory.user, &directory.group]);
        report_node(&directory.path, violations);
    }
    for link in &storage.links {
        let mut violations = checker.find_violations(&link.path, None, [&link.user, &link.group]);
        violations.extend(find_link_violations(link, storage));
        report_node(&link.path, violations);
    }
}

/// Checks the properties that files, directories and links have in common.
struct NodeChecker<'a> {
    files: &'a FileTree<'a>,
    file_paths: HashSet<&'a str>,
    seen_paths: HashSet<&'a str>,
}

impl<'a> NodeChecker<'a> {
    fn find_violations(&mut self, path: &'a str, mode: Option<u32>, owners: [&Owner; 2]) -> Vec<String> {
        let mut violations = Vec::from_iter(find_path_violation(path));
        if !self.seen_paths.insert(path) {
            violations.push(format!("{path} is listed twice"));
        }
        if let Some(mode) = mode
            && mode > MAX_MODE
        {
            violations.push(format!(
                "the mode 0{mode:o} of {path} exceeds the maximum of 0{MAX_MODE:o}"
            ));
        }
        if owners.into_iter().any(has_id_and_name) {
            violations.push(format!("the user or group of {path} has both an id and a name"));
        }
        let parent = get_parent(path);
        if let Some((link_path, _)) = self.files.find_enclosing_link(parent) {
            violations.push(format!(
                "{path} traverses {link_path}, a link that the same config creates"
            ));
        }
        if let Some(file_path) = iter_ancestors(parent).find(|ancestor| self.file_paths.contains(ancestor)) {
            violations.push(format!("{path} is inside {file_path}, which is a file"));
        }
        violations
    }
}

fn has_id_and_name(owner: &Owner) -> bool {
    owner.id.is_some() && owner.name.as_ref().is_some_and(|name| !name.is_empty())
}

/// Hashes are compared only if `may_decode`.
fn find_file_violations(file: &File, may_decode: bool) -> Vec<String> {
    let path = &file.path;
    let mut violations = Vec::new();
    if file.overwrite == Some(true) && file.contents.source.is_none() {
        violations.push(format!("{path} has `overwrite` but no contents"));
    }
    for resource in std::iter::once(&file.contents).chain(&file.append) {
        let violation = find_source_violation(resource).or_else(|| find_hash_violation(resource, may_decode));
        if let Some(reason) = violation {
            violations.push(format!("invalid contents of {path}: {reason}"));
        }
    }
    violations
}

fn find_source_violation(resource: &Resource) -> Option<String> {
    let source = resource.source.as_deref().unwrap_or_default();
    let (scheme, after_scheme) = source.split_once(':').unwrap_or_default();
    if !source.is_empty() && !URL_SCHEMES.contains(&scheme) {
        return Some(format!("the URL scheme must be one of {}", URL_SCHEMES.join(", ")));
    }
    if scheme == "data"
        && let Some((media_type, data)) = after_scheme.split_once(',')
        && !media_type.ends_with(";base64")
        && data
            .bytes()
            .any(|byte| !byte.is_ascii_graphic() || RESERVED_URL_CHARACTERS.contains(&byte))
    {
        return Some("the data URL has characters that must be percent-encoded".into());
    }
    let compression = resource.compression.as_deref().unwrap_or_default();
    if !matches!(compression, "" | "gzip") {
        return Some(format!("unsupported compression `{compression}`, expected gzip"));
    }
    if !resource.http_headers.is_empty() && !scheme.starts_with("http") {
        return Some("HTTP headers require an HTTP source".into());
    }
    None
}

fn find_hash_violation(resource: &Resource, may_decode: bool) -> Option<String> {
    let hash = resource.verification["hash"].as_str()?;
    if resource.source.is_none() {
        return Some("a hash requires a source".into());
    }
    let Some((algorithm, expected_digest)) = parse_hash(hash) else {
        return Some("the hash must be `sha256-` or `sha512-` followed by the digest in hexadecimal".into());
    };
    if !may_decode {
        return None;
    }
    let contents = resource.decode_contents().ok()?;
    let actual_digest = digest::digest(algorithm, &contents);
    (actual_digest.as_ref() != expected_digest).then(|| "the hash does not match".into())
}

fn parse_hash(hash: &str) -> Option<(&'static digest::Algorithm, Vec<u8>)> {
    let (algorithm, hex_digest) = match hash.split_once('-')? {
        ("sha256", hex_digest) => (&digest::SHA256, hex_digest),
        ("sha512", hex_digest) => (&digest::SHA512, hex_digest),
        _ => return None,
    };
    let digest = hex::decode(hex_digest).ok()?;
    (digest.len() == algorithm.output_len()).then_some((algorithm, digest))
}

fn find_link_violations(link: &Link, storage: &Storage) -> Vec<String> {
    let path = &link.path;
    let target = link.target.as_deref().unwrap_or_default();
    let mut violations = Vec::new();
    if target.is_empty() {
        violations.push(format!("the link {path} has no target"));
    }
    if link.hard == Some(true) && storage.directories.iter().any(|directory| directory.path == target) {
        violations.push(format!("{path} is a hard link to a directory"));
    }
    violations
}
