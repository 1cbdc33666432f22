//! Masks keys and the values of Kubernetes Secret objects in the contents of a file.

use std::ops::Range;

use crate::diagnostic::Source;
pub use crate::diagnostic::redact::MASK;
use crate::diagnostic::redact::{find_key_ranges, mask_ranges};
use crate::tree::{Node, Value, yaml};

const DATA_FIELDS: [&str; 2] = ["data", "stringData"];

/// Masks the private keys in `text`, and the values of its Secret objects in YAML or JSON.
pub fn mask_keys_and_secret_objects(text: &str) -> String {
    let mut ranges = find_key_ranges(text);
    if text.contains("Secret") {
        ranges.extend(find_secret_object_ranges(text));
    }
    mask_ranges(text, ranges)
}

/// Parses each document separately. A probable Secret that fails to parse is masked entirely.
fn find_secret_object_ranges(text: &str) -> Vec<Range<usize>> {
    let mut values = Vec::new();
    for document in split_documents(text) {
        if !document.contains("Secret") {
            continue;
        }
        match yaml::parse_documents(Source::from_text("", document)) {
            Ok(roots) => {
                let mut ranges = Vec::new();
                for root in &roots {
                    collect_value_ranges(root, false, &mut ranges);
                }
                values.extend(ranges.into_iter().map(|range| document.get(range).unwrap_or(document)));
            }
            Err(_) if is_probable_secret_object(document) => values.push(document),
            Err(_) => {}
        }
    }
    let ranges = values.into_iter().filter_map(|value| text.substr_range(value.trim()));
    ranges.map(Range::from).collect()
}

fn split_documents(text: &str) -> Vec<&str> {
    let is_separator = |offset: &usize| text[offset + "\n---".len()..].starts_with(char::is_whitespace);
    let separator_offsets = text
        .match_indices("\n---")
        .map(|(offset, _)| offset)
        .filter(is_separator);
    let offsets: Vec<_> = [0].into_iter().chain(separator_offsets).chain([text.len()]).collect();
    offsets.array_windows().map(|&[start, end]| &text[start..end]).collect()
}

/// `is_secret_list_item` is true for the items of a SecretList, which need no `kind`.
fn collect_value_ranges(node: &Node, is_secret_list_item: bool, ranges: &mut Vec<Range<usize>>) {
    match &node.value {
        Value::List(items) => {
            for item in items.iter() {
                collect_value_ranges(item, is_secret_list_item, ranges);
            }
        }
        Value::Map(entries) => {
            let kind = node.get_child("kind").and_then(Node::as_str);
            let is_secret = is_secret_list_item || kind == Some("Secret");
            for entry in entries.iter() {
                if is_secret && DATA_FIELDS.contains(&&*entry.key) {
                    let values = list_data_values(&entry.node);
                    ranges.extend(values.iter().map(|value| value.span.get_range()));
                } else {
                    let has_secret_items = kind == Some("SecretList") && &*entry.key == "items";
                    collect_value_ranges(&entry.node, has_secret_items, ranges);
                }
            }
        }
        // A manifest inside a string, as in kubectl's last-applied-configuration annotation or a script.
        _ if node.as_str().is_some_and(is_probable_secret_object) => ranges.push(node.span.get_range()),
        _ => {}
    }
}

fn list_data_values(data: &Node) -> Vec<&Node> {
    let mut values = match &data.value {
        Value::Map(entries) => entries.iter().map(|entry| &entry.node).collect(),
        _ => vec![data],
    };
    values.retain(|value| !value.is_null());
    values
}

fn is_probable_secret_object(text: &str) -> bool {
    let words = text.split(|character: char| !character.is_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let has_kind = words
        .array_windows()
        .any(|pair| matches!(pair, ["kind", "Secret" | "SecretList"]));
    has_kind && words.iter().any(|word| DATA_FIELDS.contains(word))
}

#[cfg(test)]
mod tests {
    use super::mask_keys_and_secret_objects;

    #[test]
    fn masks_only_the_values_of_secret_objects() {
        let text = "kind: ConfigMap\ndata: {é: visible}\n---\ndata:\n  a: QUJD\n  b: \"x\n    y\"\nkind: Secret\ntype: Opaque\n";
        let expected = "kind: ConfigMap\ndata: {é: visible}\n---\ndata:\n  a: <masked>\n  b: <masked>\nkind: Secret\ntype: Opaque\n";
        assert_eq!(mask_keys_and_secret_objects(text), expected);
    }

    #[test]
    fn keeps_references_to_secret_objects() {
        let text = "kind: Gateway\nspec: {certificateRefs: [{kind: Secret, name: tls}]}\ndata: visible\n";
        assert_eq!(mask_keys_and_secret_objects(text), text);
    }
}
