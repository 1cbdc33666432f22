//! Removes secrets from the file contents and logs that `diff` and `push` print.

use std::collections::{BTreeSet, HashSet};

use crate::ignition::secret::SecretFinder;
use crate::pki::{self, MASK};

/// Masks keys, each line that contains one of `secrets`, and the lines whose indexes are in `marked_lines`.
pub fn redact_secret_lines(text: &str, secrets: &SecretFinder, marked_lines: Option<&BTreeSet<usize>>) -> String {
    let mut secret_indexes = secrets.find_secret_lines(text);
    secret_indexes.extend(marked_lines.into_iter().flatten());

    // Keys are identified by the surrounding lines, so they are masked first. That changes the line indexes, so the
    // public lines are then matched by their text.
    let mut public_lines = HashSet::new();
    for (index, line) in text.lines().enumerate() {
        if !secret_indexes.contains(&index) {
            public_lines.insert(line);
        }
    }
    let mut redacted_text = String::new();
    for line in pki::mask_keys_and_secret_objects(text).lines() {
        let is_public = secret_indexes.is_empty() || public_lines.contains(line);
        redacted_text += if is_public { line } else { MASK };
        redacted_text.push('\n');
    }
    redacted_text
}

/// Masks password hashes, HTTP header values and data URLs in the pretty-printed Ignition `json`.
pub fn redact_ignition_credentials(json: &str) -> String {
    let mut redacted_json = String::new();
    for line in json.lines() {
        if let Some((key, value)) = line.split_once(": ")
            && (matches!(key.trim(), "\"passwordHash\"" | "\"value\"") || value.starts_with("\"data:"))
        {
            redacted_json += &format!("{key}: {MASK}");
        } else {
            redacted_json += line;
        }
        redacted_json.push('\n');
    }
    redacted_json
}
