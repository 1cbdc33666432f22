//! Formats the difference between two configs of one machine, with secrets redacted.

use std::collections::BTreeSet;
use std::fmt::{Display, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use similar::{ChangeTag, TextDiff};

use super::change_set::ChangeSet;
use super::record::{MachineRecord, read_config_file};
use super::redaction::{redact_ignition_credentials, redact_secret_lines};
use crate::diagnostic::redact;
use crate::ignition::secret::SecretFinder;
use crate::ignition::{Body, Config, Entry};
use crate::pki::{self, MASK};
use crate::platform::paths;
use crate::render::inventory::AppliedState;

pub const HEADING_STYLE: Style = Style::new().bold();
const ADDED_STYLE: Style = AnsiColor::Green.on_default();
const REMOVED_STYLE: Style = AnsiColor::Red.on_default();
const ANNOTATION_STYLE: Style = AnsiColor::Cyan.on_default();
const WARNING_STYLE: Style = AnsiColor::Yellow.on_default().bold();

/// After this time, the line diff of one file is approximated.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);
const CONTEXT_LINE_COUNT: usize = 2;

#[derive(PartialEq, Eq, Hash)]
pub struct ConfigDiff {
    /// Contains ANSI style codes.
    pub text: String,
    pub can_push: bool,
}

/// Returns `None` if the configs are equal.
///
/// `secrets` finds the current secret values. The inventory in `old` marks the lines that hold former values.
pub fn diff_configs(old: &Config, new: &Config, secrets: &SecretFinder) -> Result<Option<ConfigDiff>> {
    if old == new {
        return Ok(None);
    }
    let old_record = MachineRecord::from_config(old)?;
    let new_record = MachineRecord::from_config(new)?;
    let mut writer = DiffWriter {
        text: String::new(),
        secrets,
        encryption_keys: [old, new].into_iter().flat_map(find_encryption_keys).collect(),
        old_state: &old_record.applied,
    };

    let (old_entries, new_entries) = (old.collect_entries(), new.collect_entries());
    let changes = ChangeSet::compute_changes(&old_record.applied, new, |path, new_entry| {
        let old_entry = old_entries.get(path);
        !old_entry.is_some_and(|old_entry| are_entries_equivalent(old_entry, new_entry))
    });
    let mut changed_paths: BTreeSet<_> = changes.iter_changed_paths().collect();
    changed_paths.remove(paths::INVENTORY_FILE);
    for path in changed_paths {
        writer.write_entry_diff(path, old_entries.get(path), new_entries.get(path));
    }
    writer.write_first_boot_diffs(old, new);

    let errors = old_record.find_unsupported_changes(&new_record);
    writer.write_push_summary(&changes, &errors);
    Ok(Some(ConfigDiff {
        text: writer.text,
        can_push: errors.is_empty(),
    }))
}

/// Returns the keys in the EncryptionConfiguration of `config`. In any other file their format does not identify them.
fn find_encryption_keys(config: &Config) -> Vec<String> {
    let text = String::from_utf8_lossy_owned(read_config_file(config, paths::ENCRYPTION_CONFIG));
    let key_ranges = redact::find_key_ranges(&text);
    key_ranges.into_iter().map(|range| text[range].to_owned()).collect()
}

/// Returns whether the entries are equal, or differ only in the encoding of their contents.
fn are_entries_equivalent(old: &Entry, new: &Entry) -> bool {
    if old == new {
        return true;
    }
    if format_attributes(old) != format_attributes(new) {
        return false;
    }
    let old_contents = old.decode_contents();
    old_contents.is_some() && old_contents == new.decode_contents()
}

fn format_attributes(entry: &Entry) -> String {
    let mut attributes = Vec::new();
    match entry.body {
        Body::Link(_) => attributes.push("link".to_owned()),
        Body::Directory => attributes.push("directory".to_owned()),
        Body::AnyFile => attributes.push("any contents".to_owned()),
        Body::Encoded(_) | Body::Text(_) => {}
    }
    if let Some(mode) = entry.mode {
        attributes.push(format!("mode {mode:04o}"));
    }
    for (label, owner) in [("user", &entry.user), ("group", &entry.group)] {
        if let Some(owner) = owner
            && owner != "0"
        {
            attributes.push(format!("{label} {owner}"));
        }
    }
    attributes.join(", ")
}

struct DiffWriter<'a> {
    text: String,
    secrets: &'a SecretFinder,
    encryption_keys: Vec<String>,
    old_state: &'a AppliedState,
}

impl DiffWriter<'_> {
    fn write_entry_diff(&mut self, path: &str, old: Option<&Entry>, new: Option<&Entry>) {
        let title = match (old.map(format_attributes), new.map(format_attributes)) {
            (Some(old), Some(new)) if old != new => format!("{path} ({old} -> {new})"),
            (None, Some(new)) => format!("{path} ({new})"),
            _ => path.to_owned(),
        };
        self.write_title(&title, old.is_some(), new.is_some());

        let old_contents = old.and_then(Entry::decode_contents).unwrap_or_default();
        let new_contents = new.and_then(Entry::decode_contents).unwrap_or_default();
        if is_text(&old_contents) && is_text(&new_contents) {
            let old_text = old.map_or_default(Entry::to_text);
            let new_text = new.map_or_default(Entry::to_text);
            self.write_text_diff(path, &old_text, &new_text, summarize_certificates);
        } else if old_contents != new_contents {
            let (old_size, new_size) = (old_contents.len(), new_contents.len());
            let line = format_args!("    binary: {old_size} bytes -> {new_size} bytes");
            self.write_line(ANNOTATION_STYLE, line);
        }
    }

    fn write_first_boot_diffs(&mut self, old: &Config, new: &Config) {
        let (old_parts, new_parts) = (old.collect_first_boot_parts(), new.collect_first_boot_parts());
        let part_names: BTreeSet<_> = old_parts.keys().chain(new_parts.keys()).collect();
        for name in part_names {
            let (old_json, new_json) = (old_parts.get(name), new_parts.get(name));
            if old_json == new_json {
                continue;
            }
            self.write_title(name, old_json.is_some(), new_json.is_some());
            let old_json = old_json.map_or("", |json| json);
            let new_json = new_json.map_or("", |json| json);
            self.write_text_diff(name, old_json, new_json, redact_ignition_credentials);
        }
    }

    /// Writes `errors`, or else the effects of pushing `changes`.
    fn write_push_summary(&mut self, changes: &ChangeSet, errors: &[String]) {
        for error in errors {
            self.write_line(WARNING_STYLE, format_args!("  push cannot apply this: {error}"));
        }
        if errors.is_empty() {
            let mut line = "  push can apply this: write the files".to_owned();
            for (verb, name) in changes.list_effects() {
                line += &format!(", {verb} {name}");
            }
            self.write_line(HEADING_STYLE, line);
        }
    }

    fn write_title(&mut self, title: &str, is_in_old: bool, is_in_new: bool) {
        let (style, status) = match (is_in_old, is_in_new) {
            (false, _) => (ADDED_STYLE.bold(), "new"),
            (true, false) => (REMOVED_STYLE.bold(), "removed"),
            (true, true) => (HEADING_STYLE, "changed"),
        };
        self.write_line(style, format_args!("  {status} {title}"));
    }

    /// Writes a unified diff of the path or first-boot part `name`. `transform` is applied to each redacted text.
    fn write_text_diff(&mut self, name: &str, old: &str, new: &str, transform: fn(&str) -> String) {
        let redacted_old = transform(&self.redact_text(old, self.old_state.secret_lines.get(name)));
        let redacted_new = transform(&self.redact_text(new, None));
        if redacted_old == redacted_new && old != new {
            let line = "    differs only in a secret, a key, a reissued certificate or line endings";
            self.write_line(ANNOTATION_STYLE, line);
            return;
        }
        let diff = TextDiff::configure()
            .timeout(DIFF_TIMEOUT)
            .diff_lines(&redacted_old, &redacted_new);
        for hunk in diff.unified_diff().context_radius(CONTEXT_LINE_COUNT).iter_hunks() {
            self.write_line(ANNOTATION_STYLE, format_args!("    {}", hunk.header()));
            for change in hunk.iter_changes() {
                let style = match change.tag() {
                    ChangeTag::Insert => ADDED_STYLE,
                    ChangeTag::Delete => REMOVED_STYLE,
                    ChangeTag::Equal => Style::new(),
                };
                let line = replace_control_characters(change.value().trim_end_matches('\n'));
                self.write_line(style, format_args!("    {}{line}", change.tag()));
            }
        }
    }

    fn redact_text(&self, text: &str, marked_lines: Option<&BTreeSet<usize>>) -> String {
        let mut text = text.to_owned();
        for key in &self.encryption_keys {
            text = text.replace(key, MASK);
        }
        redact_secret_lines(&text, self.secrets, marked_lines)
    }

    fn write_line(&mut self, style: Style, line: impl Display) {
        let _ = writeln!(self.text, "{style}{line}{style:#}");
    }
}

fn is_text(contents: &[u8]) -> bool {
    !contents.contains(&0) && str::from_utf8(contents).is_ok()
}

/// Keeps the escape sequences in a file from reaching the terminal.
fn replace_control_characters(line: &str) -> String {
    let is_unsafe = |character: char| character.is_control() && character != '\t';
    line.replace(is_unsafe, "\u{fffd}")
}

/// Replaces each certificate in `text`, in PEM or in a kubeconfig's `*-data` field, with a one-line summary.
fn summarize_certificates(text: &str) -> String {
    let mut pem_text = String::new();
    for line in text.lines() {
        pem_text += summarize_kubeconfig_field(line).as_deref().unwrap_or(line);
        pem_text.push('\n');
    }
    let mut summarized_text = String::new();
    for chunk in pem_text.split_inclusive("-----END CERTIFICATE-----") {
        if let Some(start) = chunk.rfind("-----BEGIN CERTIFICATE-----")
            && let Some(summary) = summarize_certificate(&chunk[start..])
        {
            summarized_text += &chunk[..start];
            summarized_text += &summary;
        } else {
            summarized_text += chunk;
        }
    }
    summarized_text
}

fn summarize_kubeconfig_field(line: &str) -> Option<String> {
    let (key, encoded_pem) = line.split_once("-data: ")?;
    let pem = BASE64_STANDARD.decode(encoded_pem).ok()?;
    let summary = summarize_certificate(str::from_utf8(&pem).ok()?)?;
    Some(format!("{key}-data: {summary}"))
}

fn summarize_certificate(pem: &str) -> Option<String> {
    let description = pki::describe_first_certificate(pem)?;
    Some(format!("<certificate: {description}>"))
}
