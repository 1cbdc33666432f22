//! A serde deserializer over [`Node`]. The target type parses each scalar, and an error gets the innermost span.
//!
//! `serde::de::Error::custom` accepts only a string, so the last line of a multi-line message becomes the help text.

use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Expected, Unexpected, Visitor};

use super::node::{Entry, Node, Value};
use super::spanned::{CURRENT_NODE, NODE_REQUEST_NAME};
use crate::diagnostic::{Diagnostic, DiagnosticKind, Diagnostics, Span, format_suggestion};

const MAX_ERRORS: usize = 20;

impl Node {
    /// Decodes this node as a `T`. A null entry counts as absent, and a single value as a one-item list.
    ///
    /// Serde stops at its first error, so decoding is repeated without each invalid value to find the other errors.
    pub fn decode_as<T: de::DeserializeOwned>(&self) -> Result<T, Diagnostics> {
        let mut diagnostics = Diagnostics::default();
        let mut skipped_ids = Vec::new();
        while diagnostics.0.len() < MAX_ERRORS {
            let decoder = Decoder {
                node: self,
                skipped_ids: &skipped_ids,
            };
            let error = match T::deserialize(decoder) {
                Ok(value) => return diagnostics.convert_to_result(value),
                Err(error) => error.attach_location(self, &self.span),
            };
            let node_id = error.node_id.unwrap_or(get_node_id(self));
            // A key that was skipped as invalid is not also reported as missing.
            let is_secondary_error =
                error.diagnostic.kind == DiagnosticKind::MissingKey && has_skipped_child(self, node_id, &skipped_ids);
            if !is_secondary_error {
                diagnostics.add_diagnostic(error.diagnostic);
            }
            if node_id == get_node_id(self) || skipped_ids.contains(&node_id) {
                break;
            }
            skipped_ids.push(node_id);
        }
        Err(diagnostics)
    }
}

/// The address of a node, which identifies it while its tree is borrowed.
type NodeId = usize;

fn get_node_id(node: &Node) -> NodeId {
    std::ptr::from_ref(node).addr()
}

/// Returns whether the node `parent_id`, in the tree `root`, has a direct child in `skipped_ids`.
fn has_skipped_child(root: &Node, parent_id: NodeId, skipped_ids: &[NodeId]) -> bool {
    let items = match &root.value {
        Value::List(items) => &**items,
        _ => &[],
    };
    let mut children = items.iter().chain(root.get_entries().iter().map(|entry| &entry.node));
    if get_node_id(root) == parent_id {
        children.any(|child| skipped_ids.contains(&get_node_id(child)))
    } else {
        children.any(|child| has_skipped_child(child, parent_id, skipped_ids))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .diagnostic.message)]
struct DecodeError {
    diagnostic: Diagnostic,
    /// The innermost node that caused the error.
    node_id: Option<NodeId>,
}

impl DecodeError {
    /// Attributes the error to `node` and labels `span`, unless a descendant of `node` already has the error.
    fn attach_location(self, node: &Node, span: &Span) -> Self {
        if self.node_id.is_some() {
            return self;
        }
        Self {
            diagnostic: self.diagnostic.with_label(span, ""),
            node_id: Some(get_node_id(node)),
        }
    }
}

impl From<Diagnostic> for DecodeError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self {
            diagnostic,
            node_id: None,
        }
    }
}

impl de::Error for DecodeError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        let message = message.to_string();
        match message.rsplit_once('\n') {
            Some((message, help)) => Diagnostic::create_error(message).with_help(help).into(),
            None => Diagnostic::create_error(message).into(),
        }
    }

    fn invalid_type(actual: Unexpected, expected: &dyn Expected) -> Self {
        Diagnostic::create_error(format!("expected {expected}, found {actual}")).into()
    }

    fn unknown_field(name: &str, valid_names: &'static [&'static str]) -> Self {
        let error = Diagnostic::create_error(format!("unknown key `{name}`"));
        error.with_help(format_suggestion(name, valid_names)).into()
    }

    fn unknown_variant(name: &str, valid_names: &'static [&'static str]) -> Self {
        let error = Diagnostic::create_error(format!("unknown value `{name}`"));
        error.with_help(format_suggestion(name, valid_names)).into()
    }

    fn missing_field(name: &'static str) -> Self {
        Diagnostic::create_error(format!("`{name}` is missing"))
            .with_kind(DiagnosticKind::MissingKey)
            .with_help(format!("add `{name}` here"))
            .into()
    }
}

#[derive(Clone, Copy)]
struct Decoder<'a> {
    node: &'a Node,
    /// The nodes that failed in earlier passes.
    skipped_ids: &'a [NodeId],
}

impl<'a> Decoder<'a> {
    /// Returns the text of a scalar. `expected` describes the target type in the error for any other value.
    fn expect_scalar(&self, expected: &str) -> Result<&'a str, DecodeError> {
        self.node
            .as_str()
            .ok_or_else(|| self.node.create_type_error(expected).into())
    }

    fn decode_child<'de, T: DeserializeSeed<'de>>(&self, node: &Node, seed: T) -> Result<T::Value, DecodeError> {
        let result = seed.deserialize(Decoder { node, ..*self });
        result.map_err(|error| error.attach_location(node, &node.span))
    }

    fn is_skipped(&self, node: &Node) -> bool {
        self.skipped_ids.contains(&get_node_id(node))
    }
}

macro_rules! deserialize_integers {
    ($($method:ident $visit:ident $integer:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
            let Ok(value) = self.expect_scalar("a number")?.trim().parse() else {
                let expected = format!("an integer from {} to {}", <$integer>::MIN, <$integer>::MAX);
                return Err(self.node.create_type_error(&expected).into());
            };
            visitor.$visit(value)
        }
    )*};
}

impl<'de> Deserializer<'de> for Decoder<'_> {
    type Error = DecodeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        match &self.node.value {
            Value::Null => visitor.visit_unit(),
            Value::Text(text) => visitor.visit_str(&text.text),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        const EXPECTED: &str = "true or false";
        match self.expect_scalar(EXPECTED)?.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => Err(self.node.create_type_error(EXPECTED).into()),
        }
    }

    deserialize_integers!(deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32);
    deserialize_integers!(deserialize_u64 visit_u64 u64, deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64);

    /// Library types that parse a string use this method. Their errors omit the value, so they are replaced.
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        let text = self.expect_scalar("a single value")?;
        let expected = (&visitor as &dyn Expected).to_string();
        let result: Result<_, DecodeError> = visitor.visit_str(text.trim());
        result.map_err(|_| self.node.create_type_error(&expected).into())
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_str(self.expect_scalar("a single value")?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        if self.node.is_null() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, DecodeError> {
        if name == NODE_REQUEST_NAME {
            CURRENT_NODE.set(Some(self.node.clone()));
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_seq(ListDecoder {
            decoder: self,
            items: self.node.get_items().iter(),
        })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        self.deserialize_struct("", &[], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &str,
        field_names: &'static [&str],
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        match self.node.value {
            Value::Map(_) | Value::Null => visitor.visit_map(MapDecoder {
                decoder: self,
                field_names,
                entries: self.node.get_entries().iter(),
                current_value: self.node,
            }),
            _ => Err(self.node.create_map_type_error().into()),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &str,
        variants: &'static [&str],
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        let text = self.expect_scalar("a single value")?.trim();
        let variant = variants.iter().find(|variant| variant.eq_ignore_ascii_case(text));
        visitor.visit_enum(StrDeserializer::new(variant.unwrap_or(&text)))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

struct ListDecoder<'a> {
    decoder: Decoder<'a>,
    items: std::slice::Iter<'a, Node>,
}

impl<'de> de::SeqAccess<'de> for ListDecoder<'_> {
    type Error = DecodeError;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, DecodeError> {
        match self
            .items
            .find(|item| !item.is_null() && !self.decoder.is_skipped(item))
        {
            Some(item) => self.decoder.decode_child(item, seed).map(Some),
            None => Ok(None),
        }
    }
}

struct MapDecoder<'a> {
    decoder: Decoder<'a>,
    /// The fields of the target struct. It is empty if the target is a map.
    field_names: &'static [&'static str],
    entries: std::slice::Iter<'a, Entry>,
    current_value: &'a Node,
}

impl<'de> de::MapAccess<'de> for MapDecoder<'_> {
    type Error = DecodeError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, DecodeError> {
        let Self {
            decoder, field_names, ..
        } = *self;
        let is_struct = !field_names.is_empty();
        // An unknown key is an error even if its value is null.
        let is_unknown_key = |entry: &Entry| is_struct && !field_names.contains(&&*entry.key);
        let should_decode =
            |entry: &&Entry| !decoder.is_skipped(&entry.node) && (!entry.node.is_null() || is_unknown_key(entry));
        let Some(entry) = self.entries.find(should_decode) else {
            return Ok(None);
        };
        self.current_value = &entry.node;
        let result = if is_struct {
            seed.deserialize(StrDeserializer::<DecodeError>::new(&entry.key))
        } else {
            let node = &Node::from_text(&entry.key_span, entry.key.clone());
            seed.deserialize(Decoder { node, ..decoder })
        };
        match result {
            Ok(key) => Ok(Some(key)),
            Err(error) => Err(error.attach_location(&entry.node, &entry.key_span)),
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, DecodeError> {
        self.decoder.decode_child(self.current_value, seed)
    }
}
