//! Embeds the local files that a layer references into the layer, so that no later stage reads from disk.

mod local_file;
mod snippet;
mod trees;

use std::collections::HashMap;
use std::path::PathBuf;

use super::blank_keys::BlankKeyFilter;
use super::input_reader::InputReader;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::tree::{Node, Value, yaml};
use local_file::{decode_local_path, set_resource_data};
use snippet::COMPILE_WITH_BUTANE_HELP;

/// The converted snippets, by path. Every machine of a large site may reference the same one.
pub type SnippetCache = HashMap<PathBuf, Node>;

/// The paths at which Butane accepts a resource, which may have a `local` key.
const RESOURCE_PATHS: [&[&str]; 5] = [
    &["storage", "files", "contents"],
    &["storage", "files", "append"],
    &["storage", "luks", "key_file"],
    &["ignition", "config", "merge"],
    &["ignition", "security", "tls", "certificate_authorities"],
];

/// The Butane keys that firesteel does not support, each with its help text.
const UNSUPPORTED_PATHS: [(&[&str], &str); 5] = [
    (&["boot_device"], COMPILE_WITH_BUTANE_HELP),
    (&["grub"], COMPILE_WITH_BUTANE_HELP),
    (&["systemd", "quadlets"], COMPILE_WITH_BUTANE_HELP),
    (
        &["storage", "luks", "cex"],
        "`cex` needs Ignition spec 3.5, and firesteel writes 3.4 at most",
    ),
    (
        &["ignition", "config", "replace"],
        "`replace` would discard the machine's whole config: use `merge`",
    ),
];

pub struct Embedder<'a> {
    pub reader: &'a mut InputReader,
    pub snippet_cache: &'a mut SnippetCache,
    pub blank_keys: &'a mut BlankKeyFilter,
    pub diagnostics: Diagnostics,
}

impl Embedder<'_> {
    /// Returns `layer` with its local files, trees and SSH keys embedded, and each snippet as Butane sections.
    pub fn embed_layer(mut self, layer: &Node) -> Result<Node, Diagnostics> {
        let layer = self.embed_sections(layer);
        let layer = self.transform_at(&layer, &["snippets"], Self::embed_snippet);
        let layer = self.embed_ssh_keys(layer);
        self.diagnostics.convert_to_result(layer)
    }

    /// Embeds the local files in the Butane sections of `layer`.
    fn embed_sections(&mut self, layer: &Node) -> Node {
        for (path, help) in UNSUPPORTED_PATHS {
            self.transform_at(layer, path, |_, node| {
                let error = Diagnostic::create_error(format!("`{}` is not supported", path.join(".")));
                Err(error.with_label(&node.span, "").with_help(help).into())
            });
        }
        let mut layer = layer.clone();
        for path in RESOURCE_PATHS {
            layer = self.transform_at(&layer, path, Self::embed_resource);
        }
        layer = self.transform_at(&layer, &["systemd", "units"], Self::embed_unit_contents);
        layer = self.transform_at(&layer, &["systemd", "units", "dropins"], Self::embed_unit_contents);
        layer = self.transform_at(&layer, &["passwd", "users"], Self::embed_user_keys);
        self.transform_at(&layer, &["storage"], |embedder, storage| {
            Ok(trees::expand_trees(storage, embedder.reader, &mut embedder.diagnostics))
        })
    }

    /// Applies `transform` to each value at `path` in `node`, descending into every list item.
    ///
    /// If `transform` fails, its errors are recorded and the value is unchanged.
    fn transform_at(
        &mut self,
        node: &Node,
        path: &[&str],
        transform: impl Fn(&mut Self, &Node) -> Result<Node, Diagnostics> + Copy,
    ) -> Node {
        if let Value::List(items) = &node.value {
            let items = items.iter().map(|item| self.transform_at(item, path, transform));
            return Node::from_items(&node.span, items);
        }
        let Some((key, child_path)) = path.split_first() else {
            let result = transform(self, node);
            return self.diagnostics.collect_errors(result).unwrap_or_else(|| node.clone());
        };
        match node.get_child(key) {
            Some(child) => node.with_child(key, self.transform_at(child, child_path, transform)),
            None => node.clone(),
        }
    }

    /// Replaces the path `path_node` with the Butane sections of that file.
    fn embed_snippet(&mut self, path_node: &Node) -> Result<Node, Diagnostics> {
        let path = decode_local_path(path_node)?;
        let resolved_path = self.reader.resolve_path(&path);
        if let Some(sections) = self.snippet_cache.get(&resolved_path) {
            return Ok(sections.clone());
        }
        let root = yaml::parse_document(self.reader.read_referenced_source(&path)?)?;
        let sections = snippet::extract_sections(&root, &path)?;
        let sections = self.blank_keys.filter_snippet(&sections);
        let sections = snippet::remove_empty_entries(&sections).to_literal();
        let initial_error_count = self.diagnostics.0.len();
        let sections = self.embed_sections(&sections);
        // An unsupported section has just been reported, and must not be reported again as unknown.
        if self.diagnostics.0.len() == initial_error_count {
            snippet::check_section_names(&sections)?;
        }
        self.snippet_cache.insert(resolved_path, sections.clone());
        Ok(sections)
    }

    /// Replaces the `local` of `resource` with a data URL.
    fn embed_resource(&mut self, resource: &Node) -> Result<Node, Diagnostics> {
        let Some(path) = resource.get_child("local") else {
            return Ok(resource.clone());
        };
        check_exclusive_key(resource, "local", &["inline", "source", "template"])?;
        let bytes = self.reader.read_referenced_bytes(&decode_local_path(path)?)?;
        let resource = resource.filter_keys(|key| key != "local");
        Ok(set_resource_data(&resource, &path.span, &bytes))
    }

    /// Replaces the `contents_local` of a unit or drop-in with `contents`.
    fn embed_unit_contents(&mut self, unit: &Node) -> Result<Node, Diagnostics> {
        let Some(path) = unit.get_child("contents_local") else {
            return Ok(unit.clone());
        };
        check_exclusive_key(unit, "contents_local", &["contents", "template"])?;
        let source = self.reader.read_referenced_source(&decode_local_path(path)?)?;
        let unit = unit.filter_keys(|key| key != "contents_local");
        Ok(unit.with_child("contents", Node::from_literal(&path.span, source.text)))
    }

    /// Appends the keys in the `ssh_authorized_keys_local` files of `user` to its `ssh_authorized_keys`.
    fn embed_user_keys(&mut self, user: &Node) -> Result<Node, Diagnostics> {
        let Some(paths) = user.get_child("ssh_authorized_keys_local") else {
            return Ok(user.clone());
        };
        let mut public_keys = user.get_child_items("ssh_authorized_keys").to_vec();
        for path in paths.get_items() {
            public_keys.extend(self.read_public_keys(path)?);
        }
        let user = user.filter_keys(|key| key != "ssh_authorized_keys_local");
        Ok(user.with_child("ssh_authorized_keys", Node::from_items(&paths.span, public_keys)))
    }

    /// Replaces each `{file: PATH}` in the `ssh_keys` of `layer` with the keys in that file.
    fn embed_ssh_keys(&mut self, layer: Node) -> Node {
        let Some(list) = layer.get_child("ssh_keys") else {
            return layer;
        };
        if list.get_items().iter().all(|item| item.get_child("file").is_none()) {
            return layer;
        }
        let mut public_keys = Vec::new();
        for item in list.get_items() {
            match item.get_child("file") {
                Some(path) if item.get_entries().len() == 1 => {
                    let result = self.read_public_keys(path);
                    public_keys.extend(self.diagnostics.collect_errors(result).unwrap_or_default());
                }
                // The decoder reports a map with other keys.
                _ => public_keys.push(item.clone()),
            }
        }
        layer.with_child("ssh_keys", Node::from_items(&list.span, public_keys))
    }

    /// Returns the lines of the file at `path_node`, except empty lines and comments.
    fn read_public_keys(&mut self, path_node: &Node) -> Result<Vec<Node>, Diagnostics> {
        let path = decode_local_path(path_node)?;
        let text = self.reader.read_referenced_source(&path)?.text;
        let lines = text.lines().map(str::trim);
        let key_lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        let public_keys: Vec<_> = key_lines.map(|line| Node::from_literal(&path.span, line)).collect();
        let message = if text.contains("PRIVATE KEY-----") {
            format!("{path} contains a private key")
        } else if public_keys.is_empty() {
            format!("{path} contains no key")
        } else {
            return Ok(public_keys);
        };
        let error = Diagnostic::create_error(message)
            .with_label(&path.span, "")
            .with_help("use the public key file, whose name usually ends in .pub");
        Err(error.into())
    }
}

/// Returns an error if `map`, which has `key`, also has one of `conflicting_keys`.
fn check_exclusive_key(map: &Node, key: &str, conflicting_keys: &[&str]) -> Result<(), Diagnostic> {
    let Some(other_key) = conflicting_keys
        .iter()
        .find(|other_key| map.get_child(other_key).is_some())
    else {
        return Ok(());
    };
    let error = Diagnostic::create_error(format!("`{key}` and `{other_key}` are mutually exclusive"));
    Err(error.with_label(&map.span, "").with_help("remove one of the keys"))
}
