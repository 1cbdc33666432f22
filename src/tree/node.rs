//! The tree type and its accessors.

use std::sync::Arc;

use crate::diagnostic::{Diagnostic, Span};

/// The plain scalars that YAML parses as null, other than the empty one.
pub(super) const NULL_KEYWORDS: [&str; 4] = ["~", "null", "Null", "NULL"];

/// A value and its source span. Clones share their children.
#[derive(Clone, Debug)]
pub struct Node {
    pub span: Span,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Text(Text),
    List(Arc<[Node]>),
    Map(Arc<[Entry]>),
}

/// A scalar. It stays a string until it is decoded, so `1.30` never becomes 1.3.
#[derive(Clone, Debug)]
pub struct Text {
    pub text: Arc<str>,
    /// The scalar was unquoted, so free-form data may convert it to a number or a boolean.
    pub is_plain: bool,
    /// `{{` in `text` does not start a reference.
    pub is_literal: bool,
}

/// A key and its value in a map.
#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Arc<str>,
    pub key_span: Span,
    /// The key was written `~key`, so `node` replaces the inherited value instead of merging with it.
    pub is_replacement: bool,
    pub node: Node,
}

impl Entry {
    /// Creates an entry whose key has the span of `node`.
    pub fn from_node(key: &str, node: Node) -> Self {
        Self {
            key: key.into(),
            key_span: node.span.clone(),
            is_replacement: false,
            node,
        }
    }

    /// Creates an entry from a key as written in a source, where the prefix `~` marks a replacement.
    pub(super) fn from_source_key(key: Arc<str>, key_span: Span, node: Node) -> Self {
        let stripped_key = key.strip_prefix('~').map(Arc::from);
        Self {
            is_replacement: stripped_key.is_some(),
            key: stripped_key.unwrap_or(key),
            key_span,
            node,
        }
    }

    /// Returns a copy of this entry with `node` as its value.
    pub fn with_node(&self, node: Node) -> Self {
        Self {
            key: self.key.clone(),
            key_span: self.key_span.clone(),
            is_replacement: self.is_replacement,
            node,
        }
    }
}

impl Node {
    pub(super) fn from_value(span: &Span, value: Value) -> Self {
        Self {
            span: span.clone(),
            value,
        }
    }

    pub fn create_null(span: &Span) -> Self {
        Self::from_value(span, Value::Null)
    }

    /// Creates a string that may contain references.
    pub fn from_text(span: &Span, text: impl Into<Arc<str>>) -> Self {
        let text = Text {
            text: text.into(),
            is_plain: false,
            is_literal: false,
        };
        Self::from_value(span, Value::Text(text))
    }

    /// Creates a string in which `{{` does not start a reference.
    pub fn from_literal(span: &Span, text: impl Into<Arc<str>>) -> Self {
        let text = Text {
            text: text.into(),
            is_plain: false,
            is_literal: true,
        };
        Self::from_value(span, Value::Text(text))
    }

    pub fn from_items(span: &Span, items: impl IntoIterator<Item = Node>) -> Self {
        Self::from_value(span, Value::List(items.into_iter().collect()))
    }

    pub fn from_entries(span: &Span, entries: impl IntoIterator<Item = Entry>) -> Self {
        Self::from_value(span, Value::Map(entries.into_iter().collect()))
    }

    /// Returns a copy in which every scalar is literal, so it contains no references.
    pub fn to_literal(&self) -> Self {
        match &self.value {
            Value::Null => self.clone(),
            Value::Text(text) => {
                let text = Text {
                    is_literal: true,
                    ..text.clone()
                };
                Self::from_value(&self.span, Value::Text(text))
            }
            Value::List(items) => Self::from_items(&self.span, items.iter().map(Self::to_literal)),
            Value::Map(entries) => {
                let entries = entries.iter().map(|entry| entry.with_node(entry.node.to_literal()));
                Self::from_entries(&self.span, entries)
            }
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// Returns whether this is an implicit null, as in `key:`, rather than an explicit `null` or `~`.
    pub fn is_blank(&self) -> bool {
        self.is_null() && !NULL_KEYWORDS.contains(&self.span.get_text())
    }

    /// Returns whether this node or a descendant is blank.
    pub fn contains_blank(&self) -> bool {
        match &self.value {
            Value::List(items) => items.iter().any(Self::contains_blank),
            Value::Map(entries) => entries.iter().any(|entry| entry.node.contains_blank()),
            _ => self.is_blank(),
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(&text.text),
            _ => None,
        }
    }

    /// Returns the items of a list. Null is an empty list, and a scalar or a map is a one-item list.
    pub fn get_items(&self) -> &[Node] {
        match &self.value {
            Value::Null => &[],
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Returns the entries of a map, or an empty slice for any other value.
    pub fn get_entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Returns the entries of a map, including null ones, or an error for any other value.
    pub fn as_map(&self) -> Result<&[Entry], Diagnostic> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            _ => Err(self.create_map_type_error().with_label(&self.span, "")),
        }
    }

    /// Returns the entry for `key`, even if its value is null.
    pub fn get_entry(&self, key: &str) -> Option<&Entry> {
        self.get_entries().iter().find(|entry| &*entry.key == key)
    }

    /// Returns the value of `key`, or `None` if it is absent or null.
    pub fn get_child(&self, key: &str) -> Option<&Node> {
        let child = &self.get_entry(key)?.node;
        (!child.is_null()).then_some(child)
    }

    /// Applies [`Node::get_child`] to each key of `path` in turn.
    pub fn get_descendant<'k>(&self, path: impl IntoIterator<Item = &'k str>) -> Option<&Node> {
        path.into_iter().try_fold(self, Self::get_child)
    }

    /// Returns the items of the list at `key`, or an empty slice if `key` is absent.
    pub fn get_child_items(&self, key: &str) -> &[Node] {
        self.get_child(key).map_or(&[], Self::get_items)
    }

    /// Returns the entries of the map at `key`, or an empty slice if `key` is absent or not a map.
    pub fn get_child_entries(&self, key: &str) -> &[Entry] {
        self.get_child(key).map_or(&[], Self::get_entries)
    }

    /// Returns a copy of this map with `key` set to `node`.
    pub fn with_child(&self, key: &str, node: Node) -> Self {
        let mut entries = self.get_entries().to_vec();
        match entries.iter_mut().find(|entry| &*entry.key == key) {
            Some(entry) => entry.node = node,
            None => entries.push(Entry::from_node(key, node)),
        }
        Self::from_entries(&self.span, entries)
    }

    /// Returns a copy of this map with only the keys that satisfy `predicate`.
    pub fn filter_keys(&self, predicate: impl Fn(&str) -> bool) -> Self {
        let entries = self.get_entries().iter().filter(|entry| predicate(&entry.key));
        Self::from_entries(&self.span, entries.cloned())
    }

    /// Describes the value for a diagnostic: "null", "a map", "a list", or the scalar in backticks.
    pub fn describe_value(&self) -> String {
        match &self.value {
            Value::Null => "null".into(),
            Value::Text(text) => format!("`{}`", text.text),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
        }
    }

    /// Returns an error, without a label, stating that this node is not the `expected` type.
    pub(super) fn create_type_error(&self, expected: &str) -> Diagnostic {
        Diagnostic::create_error(format!("expected {expected}, found {}", self.describe_value()))
    }

    pub(super) fn create_map_type_error(&self) -> Diagnostic {
        self.create_type_error("a map of `key: value` lines")
    }
}

/// Compares values only. Spans, quoting and the order of map entries are ignored.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        match (&self.value, &other.value) {
            (Value::Null, Value::Null) => true,
            (Value::Text(left), Value::Text(right)) => left.text == right.text,
            (Value::List(left), Value::List(right)) => left == right,
            (Value::Map(left), Value::Map(right)) => {
                let is_in_other = |entry: &Entry| {
                    let other_entry = other.get_entry(&entry.key);
                    other_entry.is_some_and(|other_entry| other_entry.node == entry.node)
                };
                left.len() == right.len() && left.iter().all(is_in_other)
            }
            _ => false,
        }
    }
}
