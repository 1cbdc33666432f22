//! Secrets in units and drop-ins. `systemctl show` prints a unit's settings to every user, whatever the file's mode.

use std::collections::BTreeSet;

use super::exposure::{UNIT_SECRET_HELP, create_exposure_error};
use super::scanner::ContentScanner;
use super::uses::SecretUse;
use crate::diagnostic::{Diagnostic, Span};
use crate::ignition::{Config, File, Resource, Unit};
use crate::render::escape::format_environment_line;
use crate::site::builtin;
use crate::systemd::{Statement, parse_assignments, parse_statements};
use crate::tree::Node;

const ENVIRONMENT_DIRECTORY: &str = "/etc/firesteel/environment";

/// A unit's main file, or one of its drop-ins.
struct Fragment<'a> {
    unit_name: &'a str,
    dropin_name: Option<&'a str>,
    /// The value of its `contents` or `template` key.
    source: &'a Node,
}

/// Moves each `Environment=` setting that holds a secret to a private file. Returns an error for each unit or drop-in
/// that would still expose one.
///
/// `sections` are the resolved Butane sections from which `config` was translated.
pub fn protect_units(
    config: &mut Config,
    sections: &Node,
    uses: &[SecretUse],
    scanner: &ContentScanner,
) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for fragment in list_site_fragments(sections) {
        let Some(text) = fragment.find_text(config).cloned() else {
            continue;
        };
        let mut secret_lines = scanner.find_key_lines(&text);
        for secret_use in uses.iter().filter(|secret_use| secret_use.text == text) {
            secret_lines.extend(&secret_use.line_indexes);
        }
        if !secret_lines.is_empty() {
            diagnostics.extend(protect_fragment(config, &fragment, &text, &secret_lines));
        }
    }
    diagnostics
}

/// Returns the fragments whose text is not built in.
fn list_site_fragments(sections: &Node) -> Vec<Fragment<'_>> {
    let mut fragments = Vec::new();
    let systemd = sections.get_child("systemd");
    for unit in systemd.map_or_default(|systemd| systemd.get_child_items("units")) {
        let Some(unit_name) = get_name(unit) else {
            continue;
        };
        let mut nodes = vec![(None, unit)];
        for dropin in unit.get_child_items("dropins") {
            nodes.push((get_name(dropin), dropin));
        }
        for (dropin_name, node) in nodes {
            if let Some(source) = node.get_child("template").or(node.get_child("contents"))
                && !builtin::contains_span(&source.span)
            {
                fragments.push(Fragment {
                    unit_name,
                    dropin_name,
                    source,
                });
            }
        }
    }
    fragments
}

fn get_name(node: &Node) -> Option<&str> {
    node.get_child("name")?.as_str()
}

impl Fragment<'_> {
    fn find_text<'c>(&self, config: &'c mut Config) -> Option<&'c mut String> {
        let units = &mut config.systemd.units;
        let unit = units.iter_mut().find(|unit| unit.name == self.unit_name)?;
        let Some(dropin_name) = self.dropin_name else {
            return unit.contents.as_mut();
        };
        let dropin = unit.dropins.iter_mut().find(|dropin| dropin.name == dropin_name)?;
        dropin.contents.as_mut()
    }

    fn format_name(&self) -> String {
        match self.dropin_name {
            Some(dropin_name) => format!("{}.d/{dropin_name}", self.unit_name),
            None => self.unit_name.to_owned(),
        }
    }

    /// Returns the span of the line at `line_index` if the text is a block in the site, else that of the whole value.
    fn find_line_span(&self, text: &str, line_index: usize) -> Span {
        let span = &self.source.span;
        let source_lines: Vec<_> = span.get_text().trim_end().lines().collect();
        let has_same_lines = source_lines.len() == text.trim_end().lines().count();
        if has_same_lines
            && let Some(line) = source_lines.get(line_index)
            && let Some(range) = span.get_source().text.substr_range(line.trim())
        {
            return Span::from_range(span.get_source(), range.into());
        }
        span.clone()
    }
}

/// Moves the settings on `secret_lines` of `text`, the contents of `fragment`, to an environment file where possible.
/// Returns an error for the first line whose secret remains readable.
fn protect_fragment(
    config: &mut Config,
    fragment: &Fragment,
    text: &str,
    secret_lines: &BTreeSet<usize>,
) -> Option<Diagnostic> {
    let name = fragment.format_name();
    // `EnvironmentFile=` expands specifiers and wildcards in its path.
    let file_name = name.replace(['\\', '%', '*', '?', '[', ' '], "_");
    let path = format!("{ENVIRONMENT_DIRECTORY}/{file_name}.env");
    let unit_settings = collect_unit_settings(config.find_unit(fragment.unit_name)?);
    let lines: Vec<_> = text.lines().collect();

    let mut unit_text = String::new();
    let mut environment = String::new();
    let mut exposed_line = None;
    for statement in parse_statements(text) {
        let secret_line = secret_lines.range(statement.line_indexes.clone()).next().copied();
        let assignments = secret_line.and_then(|_| parse_movable_assignments(&statement, &unit_settings, config));
        let Some(assignments) = assignments else {
            exposed_line = exposed_line.or(secret_line);
            unit_text.extend(lines[statement.line_indexes].iter().flat_map(|line| [line, "\n"]));
            continue;
        };
        if environment.is_empty() {
            unit_text += &format!("EnvironmentFile={path}\n");
        }
        for (variable, value) in assignments {
            environment += &format_environment_line(&variable, &value);
            if is_on_command_line(&variable, &unit_settings) {
                exposed_line = exposed_line.or(secret_line);
            }
        }
    }
    if !environment.is_empty() {
        *fragment.find_text(config)? = unit_text;
        let contents = Resource::from_bytes(environment);
        config.storage.files.push(File {
            path,
            mode: Some(0o600),
            overwrite: Some(true),
            contents,
            ..File::default()
        });
    }
    let line_index = exposed_line?;
    let message = format!(
        "line {} of {name} holds a secret, and every user can read a unit's settings and command lines",
        line_index + 1
    );
    let span = fragment.find_line_span(text, line_index);
    Some(create_exposure_error(message, &span, UNIT_SECRET_HELP))
}

/// Returns the keys and values of `unit`, in the order in which systemd applies them.
pub(super) fn collect_unit_settings(unit: &Unit) -> Vec<(String, String)> {
    let mut dropins: Vec<_> = unit.dropins.iter().collect();
    dropins.sort_by_key(|dropin| &dropin.name);
    let dropin_texts = dropins.into_iter().flat_map(|dropin| &dropin.contents);
    let mut settings = Vec::new();
    for text in unit.contents.iter().chain(dropin_texts) {
        for statement in parse_statements(text) {
            if let Some((key, value)) = statement.get_setting() {
                settings.push((key.to_owned(), value.to_owned()));
            }
        }
    }
    settings
}

/// Returns the assignments of an `Environment=` statement, if they have the same effect in an environment file.
///
/// Such a file takes precedence over every `Environment=`, so nothing else may set or reset the variables.
fn parse_movable_assignments(
    statement: &Statement,
    unit_settings: &[(String, String)],
    config: &Config,
) -> Option<Vec<(String, String)>> {
    let (_, value) = statement.get_setting().filter(|(key, _)| *key == "Environment")?;
    let assignments = parse_assignments(value)?;
    let later_settings = unit_settings
        .iter()
        .skip_while(|(_, other_value)| other_value != value)
        .skip(1);
    let mut overrides = Vec::new();
    for (key, other_value) in later_settings.filter(|(key, _)| key.starts_with("Environment")) {
        if other_value.is_empty() {
            return None;
        }
        if key == "Environment" {
            overrides.push(other_value.clone());
        }
    }
    for (_, path) in unit_settings.iter().filter(|(key, _)| key == "EnvironmentFile") {
        if let Some(file) = config.find_file(path.trim_start_matches('-'))
            && let Ok(bytes) = file.contents.decode_contents()
        {
            overrides.push(String::from_utf8_lossy_owned(bytes));
        }
    }
    let words = overrides
        .iter()
        .flat_map(|text| text.split([' ', '\t', '\n', '"', '\'']));
    let mut overridden_variables = words.filter_map(|word| Some(word.split_once('=')?.0));
    let is_overridden = overridden_variables.any(|variable| assignments.iter().any(|(name, _)| name == variable));
    (!is_overridden).then_some(assignments)
}

/// Returns whether systemd substitutes `variable` into the arguments of a command.
fn is_on_command_line(variable: &str, unit_settings: &[(String, String)]) -> bool {
    let mut commands = unit_settings.iter().filter(|(key, _)| key.starts_with("Exec"));
    commands.any(|(_, command)| {
        let command = command.replace("$$", "");
        // Inside quotes, `$NAME` is passed on to a shell unexpanded.
        let mut unquoted_words = command.split(['"', '\'']).step_by(2).flat_map(str::split_whitespace);
        command.contains(&format!("${{{variable}}}")) || unquoted_words.any(|word| word == format!("${variable}"))
    })
}
