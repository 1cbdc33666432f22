//! Deserializable types that need access to the source node.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::node::{Node, Value};
use crate::diagnostic::Span;

/// The newtype struct name that makes the decoder store its node in [`CURRENT_NODE`].
pub(super) const NODE_REQUEST_NAME: &str = "$Node";

thread_local! {
    /// Passes a node from the decoder to a visitor, because serde's data model cannot represent one.
    pub(super) static CURRENT_NODE: Cell<Option<Node>> = const { Cell::new(None) };
}

/// A decoded value and its source span.
#[derive(Clone, Debug)]
pub struct Spanned<T> {
    pub span: Span,
    pub value: T,
}

impl<T> std::ops::Deref for Spanned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: fmt::Display> fmt::Display for Spanned<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl<T: Serialize> Serialize for Spanned<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

/// Produces the current node and its value decoded as a `T`.
struct NodeVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for NodeVisitor<T> {
    type Value = (Node, T);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value from a source file")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        let node = CURRENT_NODE
            .take()
            .ok_or_else(|| D::Error::custom("a source span is available only in `Node::decode_as`"))?;
        Ok((node, T::deserialize(deserializer)?))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Spanned<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (node, value) = deserializer.deserialize_newtype_struct(NODE_REQUEST_NAME, NodeVisitor(PhantomData))?;
        Ok(Self { span: node.span, value })
    }
}

/// A field of type `Node` receives free-form data unchanged.
impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let visitor = NodeVisitor::<serde::de::IgnoredAny>(PhantomData);
        let (node, _) = deserializer.deserialize_newtype_struct(NODE_REQUEST_NAME, visitor)?;
        Ok(node)
    }
}

impl<T: JsonSchema> JsonSchema for Spanned<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

impl JsonSchema for Node {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Any".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({})
    }
}

/// A value that is written either as a scalar or as a map.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(inline, untagged, description = "")]
pub enum TextOr<T, M> {
    Text(T),
    Map(M),
}

impl<'de, T: Deserialize<'de>, M: Deserialize<'de>> Deserialize<'de> for TextOr<T, M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrVisitor<T, M>(PhantomData<(T, M)>);

        impl<'de, T: Deserialize<'de>, M: Deserialize<'de>> Visitor<'de> for TextOrVisitor<T, M> {
            type Value = TextOr<T, M>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a single value or a map")
            }

            fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
                match CURRENT_NODE.take().map(|node| node.value) {
                    Some(Value::Map(_)) => M::deserialize(deserializer).map(TextOr::Map),
                    _ => T::deserialize(deserializer).map(TextOr::Text),
                }
            }
        }

        deserializer.deserialize_newtype_struct(NODE_REQUEST_NAME, TextOrVisitor(PhantomData))
    }
}
