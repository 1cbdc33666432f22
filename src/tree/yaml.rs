//! Parses YAML, and therefore JSON, into a [`Node`].

use std::collections::HashMap;
use std::sync::Arc;

use granit_parser::{Event, Parser, ScalarStyle, ScanError};

use super::node::{Entry, NULL_KEYWORDS, Node, Text, Value};
use crate::diagnostic::{Diagnostic, DiagnosticKind, Diagnostics, Source, Span};

// The limits apply to one file, after alias expansion.
const MAX_VALUES: usize = 2_500_000;
const MAX_TEXT_BYTES: usize = 256 << 20;
const MAX_DEPTH: usize = 64;

/// The parser's anchor ID for a node without an anchor.
const NO_ANCHOR: usize = 0;
const QUOTE_REFERENCE_HELP: &str = "quote a value that starts with a reference: \"{{params.name}}\"";

/// Returns the only non-null document in `source`, or null if there is none. A second document is an error.
pub fn parse_document(source: Source) -> Result<Node, Diagnostics> {
    let source = Arc::new(source);
    let mut documents = build_documents(&source)?;
    if let Some(second_document) = documents.get(1) {
        let error = Diagnostic::create_error(format!("expected one YAML document, found {}", documents.len()))
            .with_label(&second_document.span, "the second document starts here")
            .with_help("remove the `---` before it");
        return Err(error.into());
    }
    let create_null = || Node::create_null(&Span::from_range(&source, 0..0));
    Ok(documents.pop().unwrap_or_else(create_null))
}

/// Returns every non-null document in `source`.
pub fn parse_documents(source: Source) -> Result<Vec<Node>, Diagnostics> {
    build_documents(&Arc::new(source))
}

#[cfg(test)]
pub fn parse_test_yaml(text: &str) -> Node {
    parse_document(Source::from_text("test.yaml", text)).unwrap()
}

fn build_documents(source: &Arc<Source>) -> Result<Vec<Node>, Diagnostics> {
    let mut builder = TreeBuilder::default();
    // As in Butane and Kubernetes, a block scalar at the end of a file ends in a line feed only if the file does.
    let options = granit_parser::options! { block_scalar_eof_without_line_feed: true };
    for result in Parser::new_from_str_with_options(&source.text, options) {
        let (event, location) = result.map_err(|error| create_syntax_error(source, &error))?;
        let span = Span::from_range(source, location.byte_range().unwrap_or_default());
        builder.handle_event(event, span)?;
    }
    builder.nodes.retain(|document| !document.is_null());
    builder.diagnostics.convert_to_result(builder.nodes)
}

fn create_syntax_error(source: &Arc<Source>, error: &ScanError) -> Diagnostic {
    let text = &source.text;
    let start = text.floor_char_boundary(error.marker().byte_offset().unwrap_or(0));
    let span = Span::from_range(source, start..text.ceil_char_boundary(start + 1));
    let line = text.lines().nth(span.compute_line_number() - 1).unwrap_or_default();
    let help = if line.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces, not tabs"
    } else if line.contains('\u{a0}') {
        "replace the non-breaking space (U+00A0) on this line with an ASCII space"
    } else if line.contains("{{") {
        QUOTE_REFERENCE_HELP
    } else {
        "check the indentation, quotes and brackets on this line and the previous one"
    };
    Diagnostic::create_error(format!("this is not valid YAML: {}", error.info()))
        .with_kind(DiagnosticKind::YamlSyntax)
        .with_label(&span, "")
        .with_help(help)
}

fn create_limit_error(span: &Span) -> Diagnostic {
    let max_mebibytes = MAX_TEXT_BYTES >> 20;
    let help = format!(
        "after alias expansion, the limits are {MAX_VALUES} values, {max_mebibytes} MiB of text and a depth of {MAX_DEPTH}"
    );
    Diagnostic::create_error("this file is too large or too deeply nested")
        .with_label(span, "the limit is exceeded here")
        .with_help(help)
}

/// The size of a value after alias expansion.
#[derive(Clone, Copy, Default)]
struct ExpandedSize {
    value_count: usize,
    text_bytes: usize,
    depth: usize,
}

/// A list or map whose end event has not been read yet.
struct OpenCollection {
    start_offset: usize,
    anchor_id: usize,
    /// An index into `TreeBuilder::nodes`.
    first_child_index: usize,
    /// `TreeBuilder::total_size` at the start event.
    initial_size: ExpandedSize,
}

#[derive(Default)]
struct TreeBuilder {
    /// The completed documents, followed by the children of each open collection.
    nodes: Vec<Node>,
    open_collections: Vec<OpenCollection>,
    anchors: HashMap<usize, (Node, ExpandedSize)>,
    /// The running totals. `depth` is that of the deepest child of the innermost open collection.
    total_size: ExpandedSize,
    /// The errors after which parsing continues.
    diagnostics: Diagnostics,
}

impl TreeBuilder {
    fn handle_event(&mut self, event: Event, span: Span) -> Result<(), Diagnostic> {
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                if let Some(tag) = &tag
                    && tag.is_custom()
                {
                    let error = Diagnostic::create_error(format!("YAML parses `{}` as a tag", tag.original()))
                        .with_label(&span, "")
                        .with_help("quote the whole value");
                    self.diagnostics.add_diagnostic(error);
                }
                let is_plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                self.add_scalar(&value, is_plain, span, anchor_id)
            }
            Event::Alias { anchor_id, .. } => self.add_alias(anchor_id, &span),
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                self.open_collection(&span, anchor_id)
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                self.close_collection(&span, matches!(event, Event::MappingEnd { .. }))
            }
            _ => Ok(()),
        }
    }

    fn add_scalar(&mut self, text: &str, is_plain: bool, span: Span, anchor_id: usize) -> Result<(), Diagnostic> {
        let value = if is_plain && (text.is_empty() || NULL_KEYWORDS.contains(&text)) {
            Value::Null
        } else {
            Value::Text(Text {
                text: text.into(),
                is_plain,
                is_literal: false,
            })
        };
        let size = ExpandedSize {
            value_count: 1,
            text_bytes: text.len(),
            depth: 0,
        };
        self.add_node(Node { span, value }, size, anchor_id)
    }

    fn add_alias(&mut self, anchor_id: usize, span: &Span) -> Result<(), Diagnostic> {
        // The parser rejects undefined anchors, so an absent one belongs to an open collection.
        let Some((node, size)) = self.anchors.get(&anchor_id).cloned() else {
            let message = format!("the alias `{}` is inside the value of its own anchor", span.get_text());
            return Err(Diagnostic::create_error(message).with_label(span, ""));
        };
        self.add_node(node, size, NO_ANCHOR)
            .map_err(|_| create_limit_error(span))
    }

    fn open_collection(&mut self, span: &Span, anchor_id: usize) -> Result<(), Diagnostic> {
        if self.open_collections.len() >= MAX_DEPTH {
            return Err(create_limit_error(span));
        }
        self.open_collections.push(OpenCollection {
            start_offset: span.get_range().start,
            anchor_id,
            first_child_index: self.nodes.len(),
            initial_size: self.total_size,
        });
        self.total_size.depth = 0;
        Ok(())
    }

    fn close_collection(&mut self, end_span: &Span, is_map: bool) -> Result<(), Diagnostic> {
        let Some(collection) = self.open_collections.pop() else {
            return Ok(());
        };
        let end_offset = end_span.get_range().end.max(collection.start_offset);
        let span = Span::from_range(end_span.get_source(), collection.start_offset..end_offset);
        let children = self.nodes.drain(collection.first_child_index..);
        let node = if is_map {
            Node::from_entries(&span, build_entries(children, &mut self.diagnostics))
        } else {
            Node::from_items(&span, children)
        };
        // `add_node` counts the children again, as part of the collection.
        let final_size = std::mem::replace(&mut self.total_size, collection.initial_size);
        let size = ExpandedSize {
            value_count: final_size.value_count - collection.initial_size.value_count + 1,
            text_bytes: final_size.text_bytes - collection.initial_size.text_bytes,
            depth: final_size.depth + 1,
        };
        self.add_node(node, size, collection.anchor_id)
    }

    fn add_node(&mut self, node: Node, size: ExpandedSize, anchor_id: usize) -> Result<(), Diagnostic> {
        let total = &mut self.total_size;
        total.value_count += size.value_count;
        total.text_bytes += size.text_bytes;
        total.depth = total.depth.max(size.depth);
        if total.value_count > MAX_VALUES || total.text_bytes > MAX_TEXT_BYTES || size.depth > MAX_DEPTH {
            return Err(create_limit_error(&node.span));
        }
        if anchor_id != NO_ANCHOR {
            self.anchors.insert(anchor_id, (node.clone(), size));
        }
        self.nodes.push(node);
        Ok(())
    }
}

/// Builds map entries from `children`, which alternate between keys and values, and expands merge keys (`<<`).
fn build_entries(mut children: impl Iterator<Item = Node>, diagnostics: &mut Diagnostics) -> Vec<Entry> {
    let mut entries = Vec::with_capacity(children.size_hint().0 / 2);
    let mut inherited_entries = Vec::new();
    while let (Some(key), Some(node)) = (children.next(), children.next()) {
        match key.value {
            Value::Text(text) if text.is_plain && &*text.text == "<<" => {
                for item in node.get_items() {
                    if !matches!(item.value, Value::Map(_)) {
                        let error = item.create_type_error("a map after `<<`");
                        diagnostics.add_diagnostic(error.with_label(&item.span, ""));
                    }
                    inherited_entries.extend_from_slice(item.get_entries());
                }
            }
            Value::Text(text) => entries.push(Entry::from_source_key(text.text, key.span, node)),
            _ => diagnostics.add_diagnostic(create_key_type_error(&key)),
        }
    }

    // A blank key does not hide the value that `<<` supplies.
    let is_inherited = |entry: &Entry| inherited_entries.iter().any(|inherited| inherited.key == entry.key);
    entries.retain(|entry| !(entry.node.is_blank() && is_inherited(entry)));
    let explicit_count = entries.len();
    entries.append(&mut inherited_entries);
    remove_duplicate_keys(entries, explicit_count, diagnostics)
}

fn create_key_type_error(key: &Node) -> Diagnostic {
    let error = match key.value {
        Value::Map(_) => Diagnostic::create_error("YAML parses this as a map, not as a string")
            .with_kind(DiagnosticKind::YamlMapAsKey)
            .with_help(QUOTE_REFERENCE_HELP),
        _ => key.create_type_error("a string key").with_help("quote the key"),
    };
    error.with_label(&key.span, "")
}

/// Keeps the first entry for each key. A duplicate among the first `explicit_count` entries is an error.
fn remove_duplicate_keys(entries: Vec<Entry>, explicit_count: usize, diagnostics: &mut Diagnostics) -> Vec<Entry> {
    // The sort is stable, so the first occurrence of a key precedes its duplicates.
    let mut sorted_indices: Vec<usize> = (0..entries.len()).collect();
    sorted_indices.sort_by_key(|&index| &entries[index].key);
    let mut duplicate_indices = Vec::new();
    for &[previous_index, index] in sorted_indices.array_windows() {
        let (previous, entry) = (&entries[previous_index], &entries[index]);
        if previous.key != entry.key {
            continue;
        }
        if index < explicit_count {
            let error = Diagnostic::create_error(format!("duplicate key `{}`", entry.key))
                .with_label(&entry.key_span, "redefined here")
                .with_label(&previous.key_span, "first defined here")
                .with_help("remove one of the keys, or merge their values");
            diagnostics.add_diagnostic(error);
        }
        duplicate_indices.push(index);
    }
    duplicate_indices.sort_unstable();
    let indexed_entries = entries.into_iter().enumerate();
    let unique_entries = indexed_entries.filter(|(index, _)| duplicate_indices.binary_search(index).is_err());
    unique_entries.map(|(_, entry)| entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classifies_errors() {
        for (text, expected) in [
            ("a: [", DiagnosticKind::YamlSyntax),
            ("a: {{b}}", DiagnosticKind::YamlMapAsKey),
            ("a: 1\na: 2", DiagnosticKind::Other),
            ("a: !tag b", DiagnosticKind::Other),
        ] {
            let errors = parse_documents(Source::from_text("test.yaml", text)).unwrap_err();
            assert_eq!(errors.0[0].kind, expected, "{text}");
        }
    }
}
