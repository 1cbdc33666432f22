//! Prepares diagnostics for display: applies waivers, removes duplicates and masks secrets.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::diagnostic::redact::SecretValues;
use crate::diagnostic::{Diagnostic, Diagnostics, Severity, format_suggestion};
use crate::model::{MachineEntry, SiteModel};
use crate::render::privacy;
use crate::site::UserSecrets;
use crate::tree::Node;
use crate::verify::RULES;

/// The codes of the rules on the site itself, which can be waived like the rules on configs.
const SITE_RULES: &[&str] = &[
    "any-nic",
    "containerd-old",
    "disk-name",
    "end-of-life",
    "etcd-even",
    "name-servers",
    "no-login",
    privacy::RULE,
    "unused-profile",
];

fn iter_rule_names() -> impl Iterator<Item = &'static str> {
    RULES.iter().map(|rule| rule.name).chain(SITE_RULES.iter().copied())
}

fn get_waivers(entry: &MachineEntry) -> &[Node] {
    entry.stack.merged.get_child_items("waive")
}

pub fn is_rule_waived(entry: &MachineEntry, rule_name: &str) -> bool {
    get_waivers(entry)
        .iter()
        .any(|waiver| waiver.as_str() == Some(rule_name))
}

/// Removes the `diagnostics` that `entry` waives, and adds an error for each waiver of an unknown rule.
pub fn apply_waivers(entry: &MachineEntry, mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    diagnostics.retain(|diagnostic| !diagnostic.rule.is_some_and(|rule| is_rule_waived(entry, rule)));
    for waiver in get_waivers(entry) {
        let name = waiver.as_str().unwrap_or_default();
        if !iter_rule_names().any(|rule_name| rule_name == name) {
            let error = Diagnostic::create_error(format!("there is no rule named `{name}`"))
                .with_label(&waiver.span, "")
                .with_help(format_suggestion(name, iter_rule_names()));
            diagnostics.push(error);
        }
    }
    diagnostics
}

/// Returns the warnings about the whole cluster that no machine waives.
pub fn collect_cluster_warnings(model: &SiteModel) -> Vec<Diagnostic> {
    let is_waived_by_any_machine = |rule| model.entries.iter().any(|entry| is_rule_waived(entry, rule));
    let mut warnings = model.warnings.clone();
    warnings.retain(|warning| !warning.rule.is_some_and(is_waived_by_any_machine));
    warnings
}

/// Removes duplicates from `diagnostics`, sorts errors before warnings, and masks `secrets`.
///
/// Errors are duplicates if their messages and primary spans are equal, as for an error in a shared layer. Warnings are
/// duplicates if their messages are equal, and a note counts their other spans.
pub fn deduplicate_diagnostics(diagnostics: Diagnostics, secrets: &UserSecrets) -> Diagnostics {
    let mut groups = IndexMap::new();
    for diagnostic in diagnostics.0 {
        let primary_label = diagnostic.labels.first();
        let span_key = primary_label.map(|(span, _)| (Arc::as_ptr(span.get_source()), span.get_range()));
        let group_key = match diagnostic.severity {
            Severity::Error => (diagnostic.message.clone(), span_key.clone()),
            Severity::Warning => (diagnostic.message.clone(), None),
        };
        let (_, span_keys) = groups.entry(group_key).or_insert_with(|| (diagnostic, HashSet::new()));
        span_keys.insert(span_key);
    }

    let mut unique_diagnostics = Vec::with_capacity(groups.len());
    for (diagnostic, span_keys) in groups.into_values() {
        unique_diagnostics.push(match span_keys.len() - 1 {
            0 => diagnostic,
            1 => diagnostic.with_note("also occurs at 1 other location"),
            count => diagnostic.with_note(format!("also occurs at {count} other locations")),
        });
    }
    unique_diagnostics.sort_by_key(|diagnostic| diagnostic.severity != Severity::Error);
    redact_secrets(Diagnostics(unique_diagnostics), secrets)
}

/// Masks `secrets` in `diagnostics`, which quote the values that they reject, or parts of those values.
pub fn redact_secrets(mut diagnostics: Diagnostics, secrets: &UserSecrets) -> Diagnostics {
    if diagnostics.is_empty() || secrets.is_empty() {
        return diagnostics;
    }
    let secret_values = SecretValues::from_values(secrets.values());
    for diagnostic in &mut diagnostics.0 {
        let data = &mut **diagnostic;
        let source_text: String = data.labels.iter().map(|(span, _)| span.get_full_lines()).collect();
        let label_texts = data.labels.iter_mut().map(|(_, label)| label);
        let texts = label_texts
            .chain(&mut data.notes)
            .chain(&mut data.help)
            .chain([&mut data.message]);
        for text in texts {
            *text = secret_values.mask_message(text, &source_text);
        }
    }
    diagnostics
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documents_every_site_rule() {
        let docs = include_str!("../../docs/rules.md");
        for rule_name in SITE_RULES {
            assert!(docs.contains(&format!("\n| `{rule_name}` | ")), "{rule_name}");
        }
    }
}
