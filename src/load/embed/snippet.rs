//! Converts a Butane or Ignition file to Butane sections, preserving its spans.

use crate::diagnostic::{Diagnostic, format_suggestion};
use crate::ignition::butane::SECTIONS;
use crate::tree::{Entry, Node, Spanned, Value};

pub const COMPILE_WITH_BUTANE_HELP: &str = "compile the config with `butane`, and list the .ign file under `snippets`";

/// The supported Butane variants and their versions.
const BUTANE_VARIANTS: [(&str, &[&str]); 2] = [
    (
        "fcos",
        &["1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0", "1.5.0", "1.6.0", "1.7.0"],
    ),
    ("flatcar", &["1.0.0", "1.1.0"]),
];

/// Returns the sections of the Butane or Ignition config `root`, which was read from `path`, with Butane's keys.
pub fn extract_sections(root: &Node, path: &Spanned<String>) -> Result<Node, Diagnostic> {
    if let Some(variant) = root.get_child("variant") {
        return extract_butane_sections(root, variant);
    }
    if let Some(version) = root.get_descendant(["ignition", "version"]) {
        return extract_ignition_sections(root, version);
    }
    let error = Diagnostic::create_error(format!("{path} is neither a Butane nor an Ignition config"))
        .with_label(&path.span, "")
        .with_help("a .bu file starts with `variant` and `version`, and a .ign file has `ignition.version`");
    Err(error)
}

/// Returns an error for the first key of `sections` that is not a Butane section.
pub fn check_section_names(sections: &Node) -> Result<(), Diagnostic> {
    for Entry { key, key_span, .. } in sections.get_entries() {
        if !SECTIONS.contains(&&**key) {
            let error = Diagnostic::create_error(format!("unknown key `{key}`")).with_label(key_span, "");
            return Err(error.with_help(format_suggestion(key, SECTIONS)));
        }
    }
    Ok(())
}

/// Recursively removes the entries whose value is null or an empty map.
///
/// Butane and Ignition ignore such an entry, but in a layer it would remove the inherited value.
pub fn remove_empty_entries(node: &Node) -> Node {
    let is_empty = |node: &Node| node.is_null() || matches!(&node.value, Value::Map(entries) if entries.is_empty());
    match &node.value {
        Value::List(items) => Node::from_items(&node.span, items.iter().map(remove_empty_entries)),
        Value::Map(entries) => {
            let entries = entries
                .iter()
                .map(|entry| entry.with_node(remove_empty_entries(&entry.node)));
            Node::from_entries(&node.span, entries.filter(|entry| !is_empty(&entry.node)))
        }
        _ => node.clone(),
    }
}

fn extract_butane_sections(root: &Node, variant: &Node) -> Result<Node, Diagnostic> {
    let Some((name, supported_versions)) = BUTANE_VARIANTS.iter().find(|(name, _)| variant.as_str() == Some(name))
    else {
        let message = format!("the Butane variant {} is not supported", variant.describe_value());
        return Err(Diagnostic::create_error(message)
            .with_label(&variant.span, "expected `fcos` or `flatcar`")
            .with_help(COMPILE_WITH_BUTANE_HELP));
    };
    let Some(version) = root.get_child("version") else {
        return Err(Diagnostic::create_error("this Butane config has no `version`")
            .with_label(&variant.span, "")
            .with_help("add `version` here"));
    };
    if !supported_versions.contains(&version.as_str().unwrap_or_default()) {
        let message = format!("{name} version {} is not supported", version.describe_value());
        return Err(Diagnostic::create_error(message)
            .with_label(
                &version.span,
                format!("expected one of {}", supported_versions.join(", ")),
            )
            .with_help(COMPILE_WITH_BUTANE_HELP));
    }
    Ok(root.filter_keys(|key| key != "variant" && key != "version"))
}

fn extract_ignition_sections(root: &Node, version: &Node) -> Result<Node, Diagnostic> {
    if !version.as_str().unwrap_or_default().starts_with("3.") {
        let message = format!("Ignition spec {} is not supported", version.describe_value());
        return Err(Diagnostic::create_error(message)
            .with_label(&version.span, "")
            .with_help("convert the config to spec 3.x or to Butane"));
    }
    let ignition_section = root.get_child("ignition").unwrap_or(root);
    let root = root.with_child("ignition", ignition_section.filter_keys(|key| key != "version"));
    Ok(convert_to_butane_keys(&root))
}

fn convert_to_butane_keys(node: &Node) -> Node {
    match &node.value {
        Value::List(items) => Node::from_items(&node.span, items.iter().map(convert_to_butane_keys)),
        Value::Map(entries) => Node::from_entries(&node.span, entries.iter().map(convert_to_butane_entry)),
        _ => node.clone(),
    }
}

fn convert_to_butane_entry(entry: &Entry) -> Entry {
    // A JSON mode is decimal. The decoder would reject one such as 644 as an octal mode without its leading zero.
    let node = if &*entry.key == "mode"
        && let Some(text) = entry.node.as_str()
        && let Ok(mode) = text.parse::<u32>()
    {
        Node::from_text(&entry.node.span, format!("0{mode:o}"))
    } else {
        convert_to_butane_keys(&entry.node)
    };
    Entry {
        key: convert_to_snake_case(&entry.key).into(),
        ..entry.with_node(node)
    }
}

fn convert_to_snake_case(key: &str) -> String {
    let mut converted = String::new();
    // `sizeMiB` is `size_mib`.
    for character in key.replace("MiB", "Mib").chars() {
        if character.is_ascii_uppercase() {
            converted.push('_');
        }
        converted.push(character.to_ascii_lowercase());
    }
    converted
}
