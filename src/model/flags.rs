//! The command-line flags of a component.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;

use indexmap::IndexMap;

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::site::layer::Component;
use crate::site::{SetSyntax, get_set_syntax};
use crate::tree::{Entry, Node, Spanned, TextOr, Value};

/// Ignition rejects a unit with a line of more than 2048 bytes. The remainder is for the flag's name.
const MAX_VALUE_LENGTH: usize = 2000;
/// Flags whose value can be split over several arguments, because the program accumulates repeated occurrences.
const ACCUMULATING_FLAGS: [&str; 3] = ["node-labels", "feature-gates", "allowed-unsafe-sysctls"];

/// The values of each flag, by its name without dashes. A flag occurs once per value.
#[derive(Clone, Default)]
pub struct Flags(IndexMap<String, Vec<String>>);

impl Flags {
    pub fn with_flag(mut self, name: &str, value: impl Display) -> Self {
        self.0.insert(name.into(), vec![value.to_string()]);
        self
    }

    /// Applies `overrides`, the value of `flags.COMPONENT`.
    ///
    /// Each entry replaces the flag with its name, or updates the flag if its value is a set. A null removes the flag.
    pub fn apply_overrides(mut self, component: Component, overrides: Option<&Node>) -> Result<Self, Diagnostics> {
        let Some(overrides) = overrides else { return Ok(self) };
        let mut diagnostics = Diagnostics::default();
        for entry in overrides.as_map()? {
            let name = entry.key.trim_start_matches('-');
            if !is_valid_flag_name(name) {
                let message = format!("`{}` is not a valid flag name", entry.key.escape_debug());
                let error = Diagnostic::create_error(message)
                    .with_label(&entry.key_span, "")
                    .with_help("write `name: value`, as in `event-ttl: 4h`");
                diagnostics.add_diagnostic(error);
                continue;
            }
            let values = match get_set_syntax(component.as_str(), name) {
                Some(syntax) => update_set(self.0.get(name).map_or_default(Vec::as_slice), entry, syntax),
                None => decode_values(&entry.node),
            };
            if let Some(values) = diagnostics.collect_errors(values) {
                self.0.insert(name.into(), values);
            }
        }
        self.remove_disabled_plugins();
        diagnostics.convert_to_result(self)
    }

    /// The API server exits if an admission plugin is both enabled and disabled.
    fn remove_disabled_plugins(&mut self) {
        const ENABLE_FLAG: &str = "enable-admission-plugins";
        if let Some(enabled) = self.get_value(ENABLE_FLAG)
            && let Some(disabled) = self.get_value("disable-admission-plugins")
        {
            let is_disabled = |plugin: &str| disabled.split(',').any(|other| other == plugin);
            let remaining = enabled.split(',').filter(|plugin| !is_disabled(plugin));
            self.0[ENABLE_FLAG] = format_set(remaining.map(String::from).collect(), SetSyntax::Names);
        }
    }

    /// Returns the last value of the flag `name`, which is the one that takes effect.
    pub fn get_value(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.last().map(String::as_str)
    }

    /// Returns `None` if the flag `name` is unset or invalid. The verify stage reports invalid values.
    pub fn parse_value<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get_value(name)?.parse().ok()
    }

    /// Returns (name, value) for each occurrence of each flag.
    pub fn iter_values(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .flat_map(|(name, values)| values.iter().map(move |value| (name.as_str(), value.as_str())))
    }

    /// Returns the unescaped `--NAME=VALUE` arguments.
    pub fn format_arguments(&self) -> impl Iterator<Item = String> {
        self.iter_values().flat_map(|(name, value)| {
            let parts = if ACCUMULATING_FLAGS.contains(&name) {
                split_long_value(value)
            } else {
                vec![value]
            };
            parts.into_iter().map(move |part| format!("--{name}={part}"))
        })
    }
}

impl serde::Serialize for Flags {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.format_arguments())
    }
}

fn is_valid_flag_name(name: &str) -> bool {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    !name.is_empty() && name.chars().all(is_allowed)
}

/// Splits `value` at commas into parts of at most [`MAX_VALUE_LENGTH`] bytes.
fn split_long_value(mut value: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    while value.len() > MAX_VALUE_LENGTH
        && let Some(comma_offset) = value[..value.floor_char_boundary(MAX_VALUE_LENGTH)].rfind(',')
    {
        parts.push(&value[..comma_offset]);
        value = &value[comma_offset + 1..];
    }
    parts.push(value);
    parts
}

/// The members of a flag whose value is a set.
///
/// A member that is added again moves to the end, so a layer that lists every member determines their order.
struct MemberSet {
    syntax: SetSyntax,
    /// By key, the sequence number of the member's last addition, and its text.
    members: HashMap<String, (usize, String)>,
    addition_count: usize,
}

impl MemberSet {
    /// Adds the members that `values` lists.
    fn add_members(&mut self, values: &[String]) {
        let is_comma_separated = self.syntax != SetSyntax::Repeated;
        let is_separator = |character| is_comma_separated && character == ',';
        let members = values.iter().flat_map(|value| value.split(is_separator));
        for member in members.map(str::trim).filter(|member| !member.is_empty()) {
            let key = match member.split_once('=') {
                Some((key, _)) if self.syntax == SetSyntax::Pairs => key.trim(),
                _ => member,
            };
            self.members.insert(key.into(), (self.addition_count, member.into()));
            self.addition_count += 1;
        }
    }

    fn into_values(self) -> Vec<String> {
        let mut numbered_members: Vec<_> = self.members.into_values().collect();
        numbered_members.sort_unstable();
        let members = numbered_members.into_iter().map(|(_, member)| member);
        format_set(members.collect(), self.syntax)
    }
}

/// Returns the values of a set-valued flag after the items of `entry` are applied, in order, to `inherited_values`.
fn update_set(inherited_values: &[String], entry: &Entry, syntax: SetSyntax) -> Result<Vec<String>, Diagnostics> {
    let mut set = MemberSet {
        syntax,
        members: HashMap::new(),
        addition_count: 0,
    };
    if !entry.is_replacement && !entry.node.is_null() {
        set.add_members(inherited_values);
    }
    for item in entry.node.get_items() {
        let Value::Map(pairs) = &item.value else {
            set.add_members(&decode_values(item)?);
            continue;
        };
        for pair in pairs.iter() {
            let key = &*pair.key;
            if pair.node.is_null() {
                set.members.remove(key);
            } else if syntax == SetSyntax::Pairs {
                let single_pair = Node::from_entries(&item.span, [pair.clone()]);
                set.add_members(&decode_values(&single_pair)?);
            } else {
                let help = format!("write `[{key}]` to add the member, or `{{{key}: null}}` to remove it");
                let error = Diagnostic::create_error(format!("`{}` takes names, not `key: value` pairs", entry.key))
                    .with_label(&pair.key_span, "")
                    .with_help(help);
                return Err(error.into());
            }
        }
    }
    Ok(set.into_values())
}

/// Returns the values of a flag that has `members`. An empty set has no values, which removes the flag.
fn format_set(members: Vec<String>, syntax: SetSyntax) -> Vec<String> {
    if syntax == SetSyntax::Repeated || members.is_empty() {
        members
    } else {
        vec![members.join(",")]
    }
}

/// Returns one value for each item of `node`. A map becomes `a=1,b=2`.
fn decode_values(node: &Node) -> Result<Vec<String>, Diagnostics> {
    let items: Vec<Spanned<TextOr<String, IndexMap<String, String>>>> = node.decode_as()?;
    let mut values = Vec::with_capacity(items.len());
    for Spanned { span, value } in items {
        let value = match value {
            TextOr::Text(text) => text,
            TextOr::Map(map) => {
                let pairs: Vec<_> = map.iter().map(|(key, value)| format!("{key}={value}")).collect();
                pairs.join(",")
            }
        };
        let text = Spanned { span, value };
        check_control_characters(&text)?;
        values.push(text.value);
    }
    Ok(values)
}

/// Rejects control characters other than tab and newline, which are the only ones that every output format preserves.
pub(super) fn check_control_characters(text: &Spanned<String>) -> Result<(), Diagnostic> {
    let is_unsupported = |character: &char| character.is_control() && !matches!(character, '\t' | '\n');
    let Some(character) = text.chars().find(is_unsupported) else {
        return Ok(());
    };
    let message = format!("this value contains the control character {character:?}");
    Err(Diagnostic::create_error(message)
        .with_label(&text.span, "")
        .with_help("remove the character"))
}
