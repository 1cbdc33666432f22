//! Converts the paths and the contents of local files.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::ignition::Resource;
use crate::tree::{Node, Spanned};

/// Decodes the path of a local file. References are rejected, because files are read before they are resolved.
pub fn decode_local_path(node: &Node) -> Result<Spanned<String>, Diagnostics> {
    let path: Spanned<String> = node.decode_as()?;
    if path.contains("{{") {
        let error = Diagnostic::create_error("the path of a local file cannot contain a reference")
            .with_label(&node.span, "")
            .with_help("set the path in the machine's own entry, or use a `template`");
        return Err(error.into());
    }
    Ok(path)
}

/// Returns `resource` with `bytes` as a data URL in `source`. If it sets `compression`, `bytes` are already compressed.
pub fn set_resource_data(resource: &Node, span: &Span, bytes: &[u8]) -> Node {
    if let Some(compression) = resource.get_child("compression")
        && compression.as_str() != Some("")
    {
        let url = format!("data:;base64,{}", BASE64_STANDARD.encode(bytes));
        return resource.with_child("source", Node::from_literal(span, url));
    }
    let encoded = Resource::from_bytes(bytes);
    let resource = resource.with_child("source", Node::from_literal(span, encoded.source.unwrap_or_default()));
    match encoded.compression {
        Some(compression) => resource.with_child("compression", Node::from_literal(span, compression)),
        None => resource,
    }
}
