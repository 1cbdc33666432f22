//! `explain`: finds the value of each setting of a machine, and every layer that sets it.

use anyhow::{Result, bail};
use indexmap::IndexMap;
use serde_json::json;

use super::open::Project;
use crate::compile::deduplicate_diagnostics;
use crate::diagnostic::{Diagnostic, Span, format_suggestion, redact};
use crate::model::{Machine, MachineEntry, SiteModel};
use crate::pki;
use crate::site::{Origin, Site, builtin, get_item_key, get_set_syntax, merge_layers};
use crate::tree::{self, Node, Value};

const MAX_SUMMARY_CHARS: usize = 200;
const CREDENTIAL_KEY_SUFFIXES: [&str; 3] = [".password", ".password_hash", ".key_file.inline"];

/// One setting of a machine. All values are one-line summaries with secrets masked.
pub struct Setting {
    /// The dotted key. An item of a keyed list is written as `storage.files[/etc/motd]`.
    pub key: String,
    /// The final value, or `None` if a layer removed the setting.
    pub value: Option<String>,
    /// In order of descending precedence.
    pub assignments: Vec<Assignment>,
}

/// The value that one layer gives a setting.
pub struct Assignment {
    pub layer: LayerKind,
    /// `None` for [`LayerKind::Derived`].
    pub span: Option<Span>,
    pub value: String,
    /// The value replaces that of earlier layers, and is not merged with it.
    pub is_replacement: bool,
}

#[derive(Clone, PartialEq)]
pub enum LayerKind {
    /// Values that firesteel computes because no layer sets them.
    Derived,
    BuiltinProfile,
    Defaults,
    Profile(String),
    Machine,
    Snippet,
    Cluster,
}

type Layer = (LayerKind, Node);
/// A setting's entry in each layer that sets it, in order of ascending precedence.
type History<'a> = Vec<(&'a LayerKind, tree::Entry)>;

impl Project {
    /// Returns the settings of `machine_name` at or below `requested_key`, by default those that the site sets.
    pub fn explain_settings(&self, machine_name: &str, requested_key: Option<&str>) -> Result<Vec<Setting>> {
        let placeholders = self.create_secret_placeholders();
        let model = self.resolve_model(&placeholders)?;
        let machine_entry = model.find_entry(machine_name)?;
        let machine = model
            .resolve_machine(machine_entry)
            .map_err(|diagnostics| deduplicate_diagnostics(diagnostics, &placeholders))?;

        let layers = collect_layers(&self.site, &model, machine_entry, &machine);
        let mut histories = IndexMap::<String, History>::new();
        for (kind, layer) in &layers {
            for (key, entry) in collect_leaves(layer) {
                histories.entry(key).or_default().push((kind, entry));
            }
        }
        let final_values = compute_final_values(&layers, &machine);
        let scope = model.create_scope(&machine.tree);
        let mut settings = Vec::new();
        for (key, history) in &histories {
            let is_selected = match requested_key {
                Some(requested_key) => is_at_or_below(key, requested_key),
                None => is_set_by_site(history),
            };
            if !is_selected {
                continue;
            }
            let value = final_values.get(key).map(|entry| {
                let resolved = scope.resolve_references(&entry.node);
                summarize_setting(key, resolved.as_ref().unwrap_or(&entry.node))
            });
            let assignments = history
                .iter()
                .rev()
                .map(|(kind, entry)| describe_assignment(key, kind, entry));
            settings.push(Setting {
                key: key.clone(),
                value,
                assignments: assignments.collect(),
            });
        }
        if let Some(key) = requested_key
            && settings.is_empty()
        {
            let error = Diagnostic::create_error(format!("no layer sets `{key}` for {}", machine.name));
            bail!(error.with_help(format_suggestion(key, histories.keys())));
        }
        Ok(settings)
    }
}

fn is_at_or_below(key: &str, ancestor: &str) -> bool {
    key.strip_prefix(ancestor)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

fn is_set_by_site(history: &History) -> bool {
    history
        .iter()
        .any(|(kind, entry)| **kind != LayerKind::Derived && !builtin::contains_span(&entry.key_span))
}

fn describe_assignment(key: &str, layer: &LayerKind, entry: &tree::Entry) -> Assignment {
    // The value's span is preferred, because the key of a CSV cell is in the header row.
    let span = if entry.node.is_null() {
        &entry.key_span
    } else {
        &entry.node.span
    };
    Assignment {
        layer: layer.clone(),
        span: (*layer != LayerKind::Derived).then(|| span.clone()),
        value: summarize_setting(key, &entry.node),
        is_replacement: entry.is_replacement,
    }
}

/// Returns the layers of `machine` in order of ascending precedence.
fn collect_layers(site: &Site, model: &SiteModel, entry: &MachineEntry, machine: &Machine) -> Vec<Layer> {
    let nest_under_cluster =
        |node: &Node| Node::from_entries(&node.span, [tree::Entry::from_node("cluster", node.clone())]);
    let cluster_defaults = model
        .cluster_node
        .filter_keys(|key| site.cluster.get_child(key).is_none());
    let mut layers = vec![
        (LayerKind::Derived, build_derived_layer(machine)),
        (LayerKind::Derived, nest_under_cluster(&cluster_defaults)),
    ];
    for name in &machine.profiles {
        if let Some(profile) = builtin::parse_profile(name) {
            layers.push((LayerKind::BuiltinProfile, profile));
        }
    }
    for origin in &entry.stack.shared {
        let kind = match origin {
            Origin::Defaults(_) => LayerKind::Defaults,
            Origin::Profile(index) => {
                let name = site
                    .profiles
                    .get_index(*index)
                    .map_or_default(|(name, _)| name.to_string());
                LayerKind::Profile(name)
            }
        };
        let layer = model.layers.get_layer(*origin);
        layers.push((kind, layer.filter_keys(|key| !matches!(key, "match" | "extends"))));
    }
    layers.push((LayerKind::Machine, entry.definition.clone()));
    for snippet in machine.tree.get_child_items("snippets") {
        layers.push((LayerKind::Snippet, snippet.clone()));
    }
    layers.push((LayerKind::Cluster, nest_under_cluster(&site.cluster)));
    layers
}

/// Returns the settings that `machine` has although no layer sets them.
fn build_derived_layer(machine: &Machine) -> Node {
    let mut derived = json!({});
    for (key, value) in [("os", machine.os.as_str()), ("arch", machine.arch.as_str())] {
        if machine.tree.get_child(key).is_none() {
            derived[key] = value.into();
        }
    }
    for (component, flags) in machine.components.iter_flags() {
        let explicit_flags = machine.tree.get_descendant(["flags", component.as_str()]);
        for (name, value) in flags.iter_values() {
            if explicit_flags.is_none_or(|node| node.get_entry(name).is_none()) {
                derived["flags"][component.as_str()][name] = value.into();
            }
        }
    }
    Node::from_json(&machine.span, &derived)
}

/// Returns the merged value of every setting by dotted key, with references unresolved.
fn compute_final_values(layers: &[Layer], machine: &Machine) -> IndexMap<String, tree::Entry> {
    let mut merged = Node::create_null(&machine.span);
    for (_, layer) in layers {
        merged = merge_layers(&merged, layer);
    }
    let mut values = IndexMap::from_iter(collect_leaves(&merged));
    values.extend(collect_set_flags(machine));
    values
}

/// Returns the final value of each set-valued flag by dotted key. The merged layers contain only the changes to a set.
fn collect_set_flags(machine: &Machine) -> IndexMap<String, tree::Entry> {
    let mut set_flags = IndexMap::new();
    for (component, flags) in machine.components.iter_flags() {
        let component = component.as_str();
        let mut items_by_flag = IndexMap::<&str, Vec<&str>>::new();
        for (name, item) in flags.iter_values() {
            if get_set_syntax(component, name).is_some() {
                items_by_flag.entry(name).or_default().push(item);
            }
        }
        for (name, items) in items_by_flag {
            let value = Node::from_text(&machine.span, items.join(",")).to_literal();
            set_flags.insert(format!("flags.{component}.{name}"), tree::Entry::from_node(name, value));
        }
    }
    set_flags
}

/// Returns the settings of `layer` by dotted key.
fn collect_leaves(layer: &Node) -> Vec<(String, tree::Entry)> {
    let mut leaves = Vec::new();
    visit_map("", &mut Vec::new(), layer, &mut leaves);
    leaves
}

/// Appends the settings under `map` to `leaves`. `path` is `map_key` as a list of keys, without list item names.
fn visit_map<'a>(map_key: &str, path: &mut Vec<&'a str>, map: &'a Node, leaves: &mut Vec<(String, tree::Entry)>) {
    for entry in map.get_entries().iter().filter(|entry| &*entry.key != "snippets") {
        let key = if map_key.is_empty() {
            entry.key.to_string()
        } else {
            format!("{map_key}.{}", entry.key)
        };
        path.push(&entry.key);
        let mut is_keyed_list = false;
        for item in entry.node.get_items() {
            if let Some(item_key) = get_item_key(path, item) {
                is_keyed_list = true;
                visit_map(&format!("{key}[{item_key}]"), path, item, leaves);
            }
        }
        if !is_keyed_list {
            let is_flag = matches!(path[..], ["flags", _, _]);
            if is_flag || entry.node.get_entries().is_empty() {
                leaves.push((key, entry.clone()));
            } else {
                visit_map(&key, path, &entry.node, leaves);
            }
        }
        path.pop();
    }
}

/// Summarizes `node`, the value of the dotted `key`. Masks a literal password or key, but not a reference to one.
fn summarize_setting(key: &str, node: &Node) -> String {
    let is_credential_key = CREDENTIAL_KEY_SUFFIXES.iter().any(|suffix| key.ends_with(suffix));
    if is_credential_key && node.as_str().is_some() && !node.has_references() {
        return pki::MASK.into();
    }
    summarize_value(node)
}

/// Formats `node` on one line, truncated to [`MAX_SUMMARY_CHARS`].
fn summarize_value(node: &Node) -> String {
    let summary = match &node.value {
        Value::Null => "null".into(),
        Value::Text(text) if text.text.starts_with("data:") => "(embedded file)".into(),
        Value::Text(text) => {
            let masked = redact::mask_credentials(&pki::mask_keys_and_secret_objects(&text.text));
            masked.replace('\n', "\\n")
        }
        Value::List(items) => {
            let items: Vec<_> = items.iter().map(summarize_value).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Map(entries) => {
            let summarize_entry = |entry: &tree::Entry| format!("{}: {}", entry.key, summarize_value(&entry.node));
            let entries: Vec<_> = entries.iter().map(summarize_entry).collect();
            format!("{{{}}}", entries.join(", "))
        }
    };
    match summary.char_indices().nth(MAX_SUMMARY_CHARS) {
        Some((end_offset, _)) => format!("{}...", &summary[..end_offset]),
        None => summary,
    }
}
