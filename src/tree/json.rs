//! Converts free-form data between [`Node`] and JSON, and formats JSON as YAML.

use serde_json::Value as Json;

use super::node::{Entry, Node, Text, Value};
use crate::diagnostic::Span;

impl Node {
    /// Converts to JSON as Kubernetes would: unquoted numbers and booleans are typed. Null entries are omitted.
    pub fn to_json(&self) -> Json {
        self.convert_to_json(&parse_plain_scalar)
    }

    /// Like [`Node::to_json`], but a number stays a string if formatting it would change its text, as for `1.30`.
    pub fn to_lossless_json(&self) -> Json {
        self.convert_to_json(&|text| {
            let value = parse_plain_scalar(text)?;
            let is_lossless = value.is_boolean() || value.to_string().as_str() == text;
            is_lossless.then_some(value)
        })
    }

    /// Returns the value of an unquoted `true` or `false` in lower, title or upper case.
    pub fn as_bool(&self) -> Option<bool> {
        match &self.value {
            Value::Text(text) if text.is_plain => parse_plain_scalar(&text.text)?.as_bool(),
            _ => None,
        }
    }

    /// `parse_scalar` returns the typed value of an unquoted scalar, or `None` to keep it a string.
    fn convert_to_json(&self, parse_scalar: &impl Fn(&str) -> Option<Json>) -> Json {
        match &self.value {
            Value::Null => Json::Null,
            Value::Text(Text { text, is_plain, .. }) => {
                let typed_value = if *is_plain { parse_scalar(text) } else { None };
                typed_value.unwrap_or_else(|| Json::from(&**text))
            }
            Value::List(items) => items.iter().map(|item| item.convert_to_json(parse_scalar)).collect(),
            Value::Map(entries) => entries
                .iter()
                .filter(|entry| !entry.node.is_null())
                .map(|entry| (entry.key.to_string(), entry.node.convert_to_json(parse_scalar)))
                .collect(),
        }
    }

    /// Converts `json` to a tree in which every node has `span` and every scalar is literal.
    pub fn from_json(span: &Span, json: &Json) -> Self {
        match json {
            Json::Null => Self::create_null(span),
            Json::String(text) => Self::from_literal(span, text.as_str()),
            Json::Bool(_) | Json::Number(_) => {
                let text = Text {
                    text: json.to_string().into(),
                    is_plain: true,
                    is_literal: true,
                };
                Self::from_value(span, Value::Text(text))
            }
            Json::Array(items) => Self::from_items(span, items.iter().map(|item| Self::from_json(span, item))),
            Json::Object(map) => {
                let entries = map
                    .iter()
                    .map(|(key, value)| Entry::from_node(key, Self::from_json(span, value)));
                Self::from_entries(span, entries)
            }
        }
    }
}

/// Returns `text` as a boolean or a number, or `None` if it is neither.
fn parse_plain_scalar(text: &str) -> Option<Json> {
    let may_be_number = text.starts_with(|character: char| character.is_ascii_digit() || character == '-');
    match text {
        "true" | "True" | "TRUE" => Some(true.into()),
        "false" | "False" | "FALSE" => Some(false.into()),
        _ if may_be_number => text.parse().ok().map(Json::Number),
        _ => None,
    }
}

/// Formats `value` as block-style YAML that has the same meaning in YAML 1.1 and 1.2.
pub fn to_yaml(value: &Json) -> String {
    let mut output = String::new();
    emit_value(value, 0, &mut output);
    output
}

/// Appends `value` to `output`. Each new line is indented by `indent` spaces.
fn emit_value(value: &Json, indent: usize, output: &mut String) {
    let indent_new_line = |output: &mut String| {
        if output.ends_with('\n') {
            output.extend(std::iter::repeat_n(' ', indent));
        }
    };
    match value {
        Json::Object(map) if !map.is_empty() => {
            for (key, child) in map {
                indent_new_line(output);
                emit_string(key, output);
                output.push_str(if is_block_collection(child) { ":\n" } else { ": " });
                emit_value(child, indent + 2, output);
            }
        }
        Json::Array(items) if !items.is_empty() => {
            for item in items {
                indent_new_line(output);
                output.push_str("- ");
                emit_value(item, indent + 2, output);
            }
        }
        Json::String(text) => {
            emit_string(text, output);
            output.push('\n');
        }
        _ => output.push_str(&format!("{value}\n")),
    }
}

fn is_block_collection(value: &Json) -> bool {
    match value {
        Json::Object(map) => !map.is_empty(),
        Json::Array(items) => !items.is_empty(),
        _ => false,
    }
}

fn emit_string(text: &str, output: &mut String) {
    if is_safe_unquoted(text) {
        output.push_str(text);
        return;
    }
    for character in Json::from(text).to_string().chars() {
        // JSON does not escape these characters, but YAML folds or rejects them.
        if character.is_control()
            || matches!(
                character,
                '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
            )
        {
            output.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            output.push(character);
        }
    }
}

/// Returns whether YAML 1.1 and 1.2 both parse the unquoted `text` as that same string.
fn is_safe_unquoted(text: &str) -> bool {
    const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_safe_start = |character: char| character.is_ascii_alphabetic() || character == '/';
    let is_safe_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"/_.-=:,".contains(&byte);
    text.trim_prefix("--").starts_with(is_safe_start)
        && text.bytes().all(is_safe_byte)
        && !text.ends_with(':')
        && !KEYWORDS.iter().any(|keyword| text.eq_ignore_ascii_case(keyword))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::yaml::parse_test_yaml;

    #[test]
    fn round_trips_json_through_yaml() {
        let strings = [
            "no", "1.30", "a: b", "x\ny", "#", "--a=b:", "", "- z", "\u{85}", "'\"", "null", "/p",
        ];
        let value = serde_json::json!({"a": [{"b": strings, "c": {}}, [1, true], []], "on": {"d": 0.5}});
        assert_eq!(parse_test_yaml(&to_yaml(&value)).to_json(), value);
    }
}
