//! Resolves `{{dotted.path}}` references in scalars. `\{{` is the escape for a literal `{{`.

use super::node::{Node, Value};
use crate::diagnostic::{Diagnostic, Diagnostics, Span, format_suggestion};

const MAX_DEPTH: usize = 32;
const MAX_REFERENCES: usize = 100_000;
const MAX_EXPANDED_BYTES: usize = 16 << 20;

/// Takes the dotted path and the span of a reference. Returns the value, or the valid paths to suggest instead.
pub type Lookup<'a> = dyn Fn(&str, &Span) -> Result<Node, Vec<String>> + 'a;

/// Returns `node` with every reference replaced, recursively, by its value from `lookup`.
///
/// A scalar that consists of one reference takes the referenced value, which may be a list or a map. If that scalar
/// is a list item, a referenced list is spliced in.
pub fn resolve_references(node: &Node, lookup: &Lookup) -> Result<Node, Diagnostics> {
    let mut resolver = Resolver {
        lookup,
        active_paths: Vec::new(),
        reference_count: 0,
        expanded_bytes: 0,
        diagnostics: Diagnostics::default(),
    };
    let resolved = resolver.resolve_node(node).unwrap_or_else(|| node.clone());
    resolver.diagnostics.convert_to_result(resolved)
}

/// Implements a [`Lookup`] for the dotted `path`, whose first component denotes `root`.
pub fn look_up_path(root: &Node, path: &str) -> Result<Node, Vec<String>> {
    let mut keys = path.split('.');
    let mut prefix_length = keys.next().unwrap_or_default().len();
    let mut node = root;
    for key in keys {
        let Some(child) = node.get_child(key) else {
            let prefix = &path[..prefix_length];
            let siblings = node.get_entries().iter();
            return Err(siblings.map(|entry| format!("{prefix}.{}", entry.key)).collect());
        };
        node = child;
        prefix_length += 1 + key.len();
    }
    Ok(node.clone())
}

impl Node {
    /// Returns whether a non-literal scalar in this tree contains `{{`, escaped or not.
    pub fn has_references(&self) -> bool {
        match &self.value {
            Value::Null => false,
            Value::Text(text) => !text.is_literal && text.text.contains("{{"),
            Value::List(items) => items.iter().any(Self::has_references),
            Value::Map(entries) => entries.iter().any(|entry| entry.node.has_references()),
        }
    }
}

/// Each `resolve_*` method returns `None` after recording an error in `diagnostics`.
struct Resolver<'a> {
    lookup: &'a Lookup<'a>,
    /// The paths of the references being resolved, outermost first.
    active_paths: Vec<String>,
    reference_count: usize,
    expanded_bytes: usize,
    diagnostics: Diagnostics,
}

impl Resolver<'_> {
    /// Visits every child even after an error, so that independent errors are reported together.
    fn resolve_node(&mut self, node: &Node) -> Option<Node> {
        if !node.has_references() {
            return Some(node.clone());
        }
        let mut has_error = false;
        let resolved = match &node.value {
            Value::List(items) => {
                let mut resolved_items = Vec::new();
                for item in items.iter() {
                    match self.resolve_node(item) {
                        Some(value) if item.as_str().is_some() => resolved_items.extend_from_slice(value.get_items()),
                        Some(value) => resolved_items.push(value),
                        None => has_error = true,
                    }
                }
                Node::from_items(&node.span, resolved_items)
            }
            Value::Map(entries) => {
                let mut resolved_entries = Vec::with_capacity(entries.len());
                for entry in entries.iter() {
                    match self.resolve_node(&entry.node) {
                        Some(value) => resolved_entries.push(entry.with_node(value)),
                        None => has_error = true,
                    }
                }
                Node::from_entries(&node.span, resolved_entries)
            }
            _ => self.resolve_text(node.as_str()?, &node.span)?,
        };
        (!has_error).then_some(resolved)
    }

    fn resolve_text(&mut self, text: &str, span: &Span) -> Option<Node> {
        let mut output = String::new();
        let mut remainder = text;
        while let Some((prefix, after_opening)) = remainder.split_once("{{") {
            if let Some(prefix) = prefix.strip_suffix('\\') {
                output.extend([prefix, "{{"]);
                remainder = after_opening;
                continue;
            }
            let Some((untrimmed_path, after_closing)) = after_opening.split_once("}}") else {
                let error = Diagnostic::create_error("unterminated reference")
                    .with_label(span, "")
                    .with_help("end the reference with `}}`, or write `\\{{` for a literal `{{`");
                return self.record_error(error);
            };
            let path = untrimmed_path.trim();
            let value = self.resolve_path(path, span)?;
            let is_whole_scalar = untrimmed_path.len() + "{{}}".len() == text.len();
            if is_whole_scalar {
                return Some(value);
            }
            let Some(value_text) = get_single_scalar(&value) else {
                let message = format!(
                    "cannot interpolate `{path}` into a string: it is {}",
                    value.describe_value()
                );
                let error = Diagnostic::create_error(message)
                    .with_label(span, "")
                    .with_help("use the reference as the whole value");
                return self.record_error(error);
            };
            output.extend([prefix, value_text]);
            remainder = after_closing;
        }
        output.push_str(remainder);
        Some(Node::from_literal(span, output))
    }

    fn resolve_path(&mut self, path: &str, span: &Span) -> Option<Node> {
        if let Some(start) = self.active_paths.iter().position(|active_path| active_path == path) {
            let cycle = self.active_paths[start..].join(" -> ");
            let error = Diagnostic::create_error(format!("reference cycle: {cycle} -> {path}"))
                .with_label(span, "")
                .with_help("replace one of these references with a value");
            return self.record_error(error);
        }
        if self.exceeds_limit() {
            // Every remaining reference would exceed the limit too.
            if self.diagnostics.is_empty() {
                self.diagnostics.add_diagnostic(create_limit_error(span));
            }
            return None;
        }
        self.reference_count += 1;
        let value = match (self.lookup)(path, span) {
            Ok(value) => value,
            Err(valid_paths) => {
                let error = Diagnostic::create_error(format!("undefined reference `{{{{{path}}}}}`"))
                    .with_label(span, "")
                    .with_note("write `\\{{` for a literal `{{`")
                    .with_help(format_suggestion(path, valid_paths));
                return self.record_error(error);
            }
        };
        self.expanded_bytes += estimate_size(&value);
        self.active_paths.push(path.to_owned());
        let resolved = self.resolve_node(&value);
        self.active_paths.pop();
        resolved
    }

    fn exceeds_limit(&self) -> bool {
        self.active_paths.len() >= MAX_DEPTH
            || self.reference_count >= MAX_REFERENCES
            || self.expanded_bytes > MAX_EXPANDED_BYTES
    }

    /// Records `error` unless it is a duplicate. Always returns `None`.
    fn record_error(&mut self, error: Diagnostic) -> Option<Node> {
        if !self.diagnostics.0.contains(&error) {
            self.diagnostics.add_diagnostic(error);
        }
        None
    }
}

fn create_limit_error(span: &Span) -> Diagnostic {
    let max_mebibytes = MAX_EXPANDED_BYTES >> 20;
    let help = format!(
        "the limits per machine are {MAX_REFERENCES} references, a depth of {MAX_DEPTH} and {max_mebibytes} MiB of text"
    );
    let mut error = Diagnostic::create_error("reference expansion exceeds a limit")
        .with_label(span, "")
        .with_help(help);
    error.is_fatal = true;
    error
}

/// Returns the text of a scalar, or of the only item of a list.
fn get_single_scalar(node: &Node) -> Option<&str> {
    match node.get_items() {
        [item] => item.as_str(),
        _ => None,
    }
}

/// Returns the total length of the scalars in `node`, plus one byte per node.
fn estimate_size(node: &Node) -> usize {
    let content_size = match &node.value {
        Value::Null => 0,
        Value::Text(text) => text.text.len(),
        Value::List(items) => items.iter().map(estimate_size).sum(),
        Value::Map(entries) => entries.iter().map(|entry| estimate_size(&entry.node)).sum(),
    };
    content_size + 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::yaml::parse_test_yaml;

    /// Returns the resolved `value`, or the first error message.
    fn resolve_yaml(params: &str, value: &str) -> Result<Node, String> {
        let params = parse_test_yaml(params);
        let result = resolve_references(&parse_test_yaml(value), &|path, _| look_up_path(&params, path));
        result.map_err(|errors| errors.0[0].message.clone())
    }

    #[test]
    fn resolves_nested_references_and_splices_lists() {
        let params = "{a: 'x{{params.b}}', b: 1.30, servers: [p, q]}";
        assert_eq!(
            resolve_yaml(params, "['{{ params.a }}!', '{{params.servers}}']"),
            Ok(parse_test_yaml("['x1.30!', p, q]"))
        );
    }

    #[test]
    fn preserves_escaped_braces_and_shell_variables() {
        assert_eq!(
            resolve_yaml("{}", r"'\{{a}} ${b}'"),
            Ok(parse_test_yaml("'{{a}} ${b}'"))
        );
    }

    #[test]
    fn rejects_cyclic_undefined_and_unterminated_references() {
        let cyclic_params = "{a: '{{params.b}}', b: '{{params.a}}'}";
        for (params, value, expected) in [
            (
                cyclic_params,
                "'{{params.a}}'",
                "reference cycle: params.a -> params.b -> params.a",
            ),
            ("{}", "'{{params.a}}'", "undefined reference `{{params.a}}`"),
            ("{}", "'{{params.a'", "unterminated reference"),
        ] {
            assert_eq!(resolve_yaml(params, value).unwrap_err(), expected);
        }
    }
}
