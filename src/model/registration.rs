//! The labels and taints with which a kubelet registers its node.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::diagnostic::{Diagnostic, Diagnostics, format_suggestion};
use crate::platform::labels::is_reserved_label;
use crate::site::layer::Layer;
use crate::site::{Name, Role};
use crate::tree::{Entry, Spanned};

const ROLE_LABEL_PREFIX: &str = "node-role.kubernetes.io/";
/// A kubelet may not set a role label. It sets one with this prefix, which `ignition/controller/label-roles.sh` copies.
const REQUESTED_ROLE_LABEL_PREFIX: &str = "role.node.kubernetes.io/";
const ROLES_PENDING_LABEL: &str = "node.kubernetes.io/roles-pending";
const TAINT_EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

const VALUE_SYNTAX_HELP: &str = "use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";
const KEY_SYNTAX_HELP: &str =
    "a key is up to 63 letters, digits, `-`, `_` and `.`, optionally after a lower-case DNS name and `/`";

pub struct Registration {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

#[derive(Serialize)]
pub struct Taint {
    key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    value: String,
    effect: &'static str,
}

impl fmt::Display for Taint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let separator = if self.value.is_empty() { "" } else { "=" };
        write!(formatter, "{}{separator}{}:{}", self.key, self.value, self.effect)
    }
}

impl Registration {
    pub(super) fn resolve_registration(roles: &[Role], layer: &Layer) -> Result<Self, Diagnostics> {
        let mut diagnostics = Diagnostics::default();
        let mut labels = BTreeMap::from([(ROLES_PENDING_LABEL.to_owned(), String::new())]);
        // A controller labels its own node, so that a worker cannot request that role.
        for role in roles.iter().filter(|role| **role != Role::Controller) {
            labels.insert(format!("{REQUESTED_ROLE_LABEL_PREFIX}{role}"), String::new());
        }
        if let Some(node) = &layer.labels {
            for entry in diagnostics.collect_errors(node.as_map()).unwrap_or_default() {
                labels.extend(diagnostics.collect_errors(parse_label(entry)).flatten());
            }
        }

        let mut taints = Vec::new();
        if roles.contains(&Role::Controller) && !roles.contains(&Role::Worker) {
            taints.push(Taint {
                key: format!("{ROLE_LABEL_PREFIX}control-plane"),
                value: String::new(),
                effect: "NoSchedule",
            });
        }
        for text in &layer.taints {
            if let Some(taint) = diagnostics.collect_errors(parse_taint(text)) {
                // The API server rejects a node that has two taints with the same key and effect.
                taints.retain(|earlier| earlier.key != taint.key || earlier.effect != taint.effect);
                taints.push(taint);
            }
        }
        diagnostics.convert_to_result(Self { labels, taints })
    }
}

/// Returns the key and value that the kubelet sets for `entry`, or `None` if its value is null.
fn parse_label(entry: &Entry) -> Result<Option<(String, String)>, Diagnostics> {
    let key = &*entry.key;
    let Some(value) = entry.node.decode_as::<Option<String>>()? else {
        return Ok(None);
    };
    let create_error = |message: String, span, help: &str| {
        Diagnostics::from(Diagnostic::create_error(message).with_label(span, "").with_help(help))
    };
    if !is_valid_key(key) {
        let message = format!("`{key}` is not a valid label key");
        return Err(create_error(message, &entry.key_span, KEY_SYNTAX_HELP));
    }
    if !value.is_empty() && !is_valid_name_segment(&value) {
        let message = format!("`{}` is not a valid label value", value.escape_debug());
        return Err(create_error(message, &entry.node.span, VALUE_SYNTAX_HELP));
    }
    let help = match key.strip_prefix(ROLE_LABEL_PREFIX) {
        Some("control-plane" | "master") => "give the machine the role `controller`, which sets this label",
        Some(role) => return Ok(Some((format!("{REQUESTED_ROLE_LABEL_PREFIX}{role}"), value))),
        None if is_reserved_label(key) => {
            "use a prefix of your own, or set the label with `kubectl label` after the node has joined"
        }
        None => return Ok(Some((key.into(), value))),
    };
    let message = format!("a kubelet may not set the label `{key}`");
    Err(create_error(message, &entry.key_span, help))
}

/// Parses `KEY[=VALUE]:EFFECT`.
fn parse_taint(text: &Spanned<String>) -> Result<Taint, Diagnostic> {
    let create_error = |help: &str| {
        Diagnostic::create_error(format!("`{}` is not a taint", text.escape_debug()))
            .with_label(&text.span, "")
            .with_help(help)
    };
    let Some((key_and_value, effect_name)) = text.trim().rsplit_once(':') else {
        return Err(create_error("write it as key=value:NoSchedule"));
    };
    let effect = TAINT_EFFECTS
        .into_iter()
        .find(|effect| effect.eq_ignore_ascii_case(effect_name))
        .ok_or_else(|| create_error(&format_suggestion(effect_name, TAINT_EFFECTS)))?;
    let (key, value) = key_and_value.split_once('=').unwrap_or((key_and_value, ""));
    if !is_valid_key(key) {
        return Err(create_error(KEY_SYNTAX_HELP));
    }
    if !value.is_empty() && !is_valid_name_segment(value) {
        return Err(create_error(VALUE_SYNTAX_HELP));
    }
    Ok(Taint {
        key: key.into(),
        value: value.into(),
        effect,
    })
}

/// Returns whether `text` is valid as a label value, or as the part of a key after the prefix.
fn is_valid_name_segment(text: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    let is_allowed = |character: char| is_alphanumeric(character) || "-_.".contains(character);
    text.len() <= 63
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(is_allowed)
}

fn is_valid_key(key: &str) -> bool {
    let Some((prefix, name)) = key.split_once('/') else {
        return is_valid_name_segment(key);
    };
    let is_canonical_dns_name = prefix.parse::<Name>().is_ok_and(|canonical| *canonical == *prefix);
    is_canonical_dns_name && is_valid_name_segment(name)
}
