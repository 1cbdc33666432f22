//! The checks and the reporting that all sections of the Ignition spec share.

use std::collections::HashSet;

use serde_json::Value as Json;

use crate::verify::facts::path::normalize_path;
use crate::verify::finding::Report;
use crate::verify::location::Origin;
use crate::verify::rule_codes::IGNITION;

/// Reports each of `messages` as a violation of the Ignition spec at `origin`.
pub fn report_violations(messages: impl IntoIterator<Item = String>, origin: &Origin, report: &mut Report) {
    for message in messages {
        report
            .add_error(IGNITION, origin, message)
            .set_help("Ignition aborts the boot on this error");
    }
}

/// Returns a message if `path` is not absolute and normalized.
pub fn find_path_violation(path: &str) -> Option<String> {
    if path.is_empty() {
        return Some("a required path is missing".into());
    }
    if !path.starts_with('/') {
        return Some(format!("the path {path} must start with `/`"));
    }
    let normalized_path = normalize_path(path);
    (normalized_path != path).then(|| format!("the path {path} must be written as {normalized_path}"))
}

/// Reports the first value of the field `key` that two `entries` of the section at `origin` share.
pub fn check_unique_keys(entries: &[Json], key: &str, origin: &Origin, report: &mut Report) {
    if let Some(value) = find_duplicate_value(entries, key) {
        report_violations([format!("`{}` lists {value} twice", origin.location)], origin, report);
    }
}

pub fn find_duplicate_value<'a>(entries: &'a [Json], key: &str) -> Option<&'a Json> {
    let mut seen_values = HashSet::new();
    let mut values = entries.iter().map(|entry| &entry[key]);
    values.find(|value| is_set(value) && !seen_values.insert(*value))
}

/// Returns whether `value` differs from the zero value of its Go type.
pub fn is_set(value: &Json) -> bool {
    let is_empty_list = value.as_array().is_some_and(Vec::is_empty);
    !(value.is_null() || *value == "" || *value == 0 || *value == false || is_empty_list)
}
