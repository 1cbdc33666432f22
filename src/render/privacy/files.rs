//! Secrets in files.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use super::exposure::{RULE, UNIT_SECRET_HELP, create_exposure_error, create_exposure_warning};
use super::readers::{AccessError, Reader, ReaderIndex};
use super::scanner::ContentScanner;
use super::uses::SecretUse;
use crate::diagnostic::{Diagnostic, Span};
use crate::ignition::{Config, File, Owner, UNIT_DIRECTORY};
use crate::model::Machine;
use crate::platform::paths;
use crate::site::builtin;
use crate::tree::Node;

const DEFAULT_MODE: u32 = 0o644;
const OWNER_BITS: u32 = 0o700;
const GROUP_READ_BITS: u32 = 0o050;
const WORLD_READ_BIT: u32 = 0o004;

/// Removes other users' access to each file of `config` that holds a secret, unless the site gives the file's mode.
/// Returns a diagnostic for each secret that remains readable by all, or whose reader cannot be granted access.
///
/// `sections` are the resolved Butane sections from which `config` was translated.
pub fn protect_files(
    config: &mut Config,
    machine: &Machine,
    sections: &Node,
    uses: &[SecretUse],
    scanner: &ContentScanner,
) -> Vec<Diagnostic> {
    let referencing_paths: HashSet<_> = uses.iter().filter_map(find_destination_path).collect();
    let site_nodes = index_site_files(sections, machine);

    let mut diagnostics = Vec::new();
    let mut protected_files = Vec::new();
    let readers = LazyCell::new(|| ReaderIndex::from_config(config, machine.os));
    for (index, file) in config.storage.files.iter().enumerate() {
        let Some(node) = site_nodes.get(file.path.as_str()) else {
            continue;
        };
        let mut parts = std::iter::once(&file.contents).chain(&file.append);
        if !referencing_paths.contains(file.path.as_str()) && !parts.any(|part| scanner.contains_secret(part)) {
            continue;
        }
        let path_span = &node.get_child("path").unwrap_or(node).span;
        diagnostics.extend(check_published_settings(&file.path, path_span));
        if let Some(mode_span) = find_explicit_mode(node) {
            diagnostics.extend(check_explicit_mode(file, mode_span));
            continue;
        }
        let mut protected_file = file.clone();
        if let Err(error) = grant_reader_access(&mut protected_file, &readers) {
            diagnostics.push(convert_access_error(&error, &file.path, path_span));
        }
        restrict_mode(&mut protected_file);
        protected_files.push((index, protected_file));
    }
    drop(readers);
    for (index, file) in protected_files {
        config.storage.files[index] = file;
    }
    diagnostics
}

/// Returns the items of `storage.files` in `sections` that the site defines or changes, by path.
fn index_site_files<'a>(sections: &'a Node, machine: &Machine) -> HashMap<&'a str, &'a Node> {
    let storage = sections.get_child("storage");
    let mut nodes_by_path = HashMap::new();
    for node in storage.map_or_default(|storage| storage.get_child_items("files")) {
        let Some(path) = node.get_child("path").and_then(Node::as_str) else {
            continue;
        };
        // Built-in and generated files have a safe mode, except a registry's CA, which is a copy of a local file.
        if is_changed_by_site(node, machine) || path.starts_with(paths::REGISTRY_DIRECTORY) {
            nodes_by_path.insert(path, node);
        }
    }
    nodes_by_path
}

/// Returns the path of the file into which `secret_use` writes. A secret in a download's URL or headers is not written.
fn find_destination_path(secret_use: &SecretUse) -> Option<&str> {
    match secret_use.get_keys()[..] {
        ["storage", "files", path, "contents" | "append", "inline" | "template"] => Some(path),
        ["storage", "files", path, "contents" | "append", "source"] if secret_use.text.starts_with("data:") => {
            Some(path)
        }
        _ => None,
    }
}

fn is_changed_by_site(file: &Node, machine: &Machine) -> bool {
    // Generated nodes have the machine's span.
    let is_from_site = |span: &Span| !builtin::contains_span(span) && *span != machine.span;
    let mut fields = file.get_entries().iter();
    fields.any(|field| is_from_site(&field.key_span) || is_from_site(&field.node.span))
}

/// Returns the span of the `mode` of `file`, if the site sets it.
fn find_explicit_mode(file: &Node) -> Option<&Span> {
    let value_span = &file.get_child("mode")?.span;
    // A generated entry has the same span for its key and its value.
    let is_generated = *value_span == file.get_entry("mode")?.key_span;
    (!is_generated && !builtin::contains_span(value_span)).then_some(value_span)
}

fn check_explicit_mode(file: &File, mode_span: &Span) -> Option<Diagnostic> {
    let mode = file.mode.filter(|mode| mode & WORLD_READ_BIT != 0)?;
    let path = &file.path;
    let message = format!("{path} holds a secret, and its mode {mode:04o} lets every user read it");
    let help = format!("write 0{:o} with the `user` or `group` that reads it", mode & 0o770);
    Some(create_exposure_warning(message, mode_span, help))
}

/// Returns an error if systemd publishes the settings in the file at `path` over D-Bus.
fn check_published_settings(path: &str, span: &Span) -> Option<Diagnostic> {
    const DIRECTORIES: [&str; 3] = [
        UNIT_DIRECTORY,
        "/etc/systemd/timesyncd.conf",
        "/etc/containers/systemd/",
    ];
    const EXTENSIONS: [&str; 7] = [
        ".conf",
        ".service",
        ".socket",
        ".mount",
        ".timer",
        ".path",
        ".container",
    ];
    let is_published = DIRECTORIES.iter().any(|directory| path.starts_with(directory))
        && EXTENSIONS.iter().any(|extension| path.ends_with(extension));
    is_published.then(|| {
        let message = format!("{path} holds a secret, and systemd shows its settings to every user");
        create_exposure_error(message, span, UNIT_SECRET_HELP)
    })
}

/// Sets the group or owner of `file` to the account that reads it, unless the file already has one other than root.
fn grant_reader_access(file: &mut File, readers: &ReaderIndex) -> Result<(), AccessError> {
    if is_root(&file.user) && is_root(&file.group) {
        match readers.find_reader(&file.path)? {
            Some(Reader::Group(group)) => file.group = group,
            Some(Reader::User(user)) => file.user = user,
            None => {}
        }
    }
    Ok(())
}

fn convert_access_error(error: &AccessError, path: &str, span: &Span) -> Diagnostic {
    Diagnostic::create_error(format!("{path} holds a secret, and {error}"))
        .with_rule(RULE)
        .with_label(span, "")
        .with_help("give the file a `user` or `group`, or pass it to the unit with `LoadCredential=`")
}

/// Makes `file` readable only by its owner, and by its group unless that is root.
fn restrict_mode(file: &mut File) {
    let allowed_bits = if is_root(&file.group) {
        OWNER_BITS
    } else {
        OWNER_BITS | GROUP_READ_BITS
    };
    file.mode = Some(file.mode.unwrap_or(DEFAULT_MODE) & allowed_bits);
}

fn is_root(owner: &Owner) -> bool {
    owner.id.unwrap_or(0) == 0 && owner.name.as_deref().is_none_or(|name| name == "root")
}
