//! Evaluates the `match` of a profile against a machine.

use wildmatch::WildMatch;

use super::layer::Match;
use super::scope::Scope;
use super::values::{Os, Role};
use crate::tree::{Node, Value};

pub struct Selector {
    conditions: Match,
    /// The compiled, lower-case patterns of `conditions.name`.
    name_patterns: Vec<WildMatch>,
}

impl Selector {
    pub fn from_conditions(conditions: Match) -> Self {
        let compile_pattern = |pattern: &String| WildMatch::new(&pattern.to_lowercase());
        Self {
            name_patterns: conditions.name.iter().map(compile_pattern).collect(),
            conditions,
        }
    }

    pub fn matches_machine(&self, machine: &MachineAttributes) -> bool {
        let Match {
            role: roles,
            os,
            params,
            ..
        } = &self.conditions;
        let patterns = &self.name_patterns;
        let matches_role = roles.is_empty() || roles.iter().any(|role| machine.roles.contains(role));
        let matches_os = os.is_none_or(|os| os == machine.os);
        let matches_name = patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(&machine.name));
        if !(matches_role && matches_os && matches_name) {
            return false;
        }
        let actual_params = machine.scope.layer.get_child("params");
        params
            .as_ref()
            .is_none_or(|expected| matches_param(actual_params, expected, &machine.scope))
    }
}

/// The values that a [`Selector`] tests. An invalid value counts as unset here: decoding the machine reports it.
pub struct MachineAttributes<'a> {
    scope: Scope<'a>,
    name: String,
    roles: Vec<Role>,
    os: Os,
}

impl<'a> MachineAttributes<'a> {
    pub fn from_scope(scope: Scope<'a>) -> Self {
        let resolve_key = |key| scope.resolve_references(scope.layer.get_child(key)?).ok();
        let name = resolve_key("name").and_then(|name| name.decode_as::<String>().ok());
        let roles = resolve_key("roles").and_then(|roles| roles.decode_as().ok());
        let os = resolve_key("os").and_then(|os| os.decode_as().ok());
        Self {
            scope,
            name: name.unwrap_or_default().trim().to_lowercase(),
            roles: roles.unwrap_or_default(),
            os: os.unwrap_or_default(),
        }
    }
}

/// `expected` is a map of nested conditions, a list of alternatives, one value, or null for an absent parameter.
fn matches_param(actual: Option<&Node>, expected: &Node, scope: &Scope) -> bool {
    if let Value::Map(conditions) = &expected.value {
        return conditions.iter().all(|condition| {
            let actual_child = actual.and_then(|actual| actual.get_child(&condition.key));
            matches_param(actual_child, &condition.node, scope)
        });
    }
    let Some(actual) = actual else {
        return expected.is_null();
    };
    let resolved = scope.resolve_references(actual);
    resolved.is_ok_and(|actual| contains_value(expected.get_items(), &actual))
}

/// Booleans are compared by value, because spreadsheets export `true` as `TRUE`.
fn contains_value(alternatives: &[Node], value: &Node) -> bool {
    let boolean = value.as_bool();
    let is_equal = |alternative: &Node| alternative == value || (boolean.is_some() && alternative.as_bool() == boolean);
    alternatives.iter().any(is_equal)
}
