//! Checks that systemd can load each unit, can run its programs, and starts it.

use super::files::may_be_created_at_boot;
use crate::platform::paths;
use crate::systemd::{self, Escapes};
use crate::verify::facts::ConfigAnalysis;
use crate::verify::facts::command::EXEC_PREFIXES;
use crate::verify::facts::file_tree::{FileTree, get_file_mode};
use crate::verify::facts::launch::find_download_variable;
use crate::verify::facts::path::get_parent;
use crate::verify::facts::placeholder::find_placeholder;
use crate::verify::facts::unit::Unit;
use crate::verify::finding::{Report, Severity};
use crate::verify::location::Origin;
use crate::verify::rule_codes::{FILE_ACCESS, FILE_MISSING, NEVER_STARTED, PLACEHOLDER, UNIT_INSTALL, UNIT_SYNTAX};
use crate::verify::schema::Component;

const SYSTEM_BINARY_DIRECTORIES: [&str; 3] = ["/usr/bin", "/usr/sbin", "/bin"];
/// The types of units that activate the service of the same name.
const TRIGGER_SUFFIXES: [&str; 3] = [".path", ".timer", ".socket"];
/// Substrings of the settings and commands that start another unit.
const ACTIVATION_KEYWORDS: [&str; 5] = ["Wants=", "Requires=", "Unit=", "start ", "enable "];

pub fn check_units(analysis: &ConfigAnalysis, report: &mut Report) {
    let ConfigAnalysis { units, files, .. } = analysis;
    for unit in units.iter().filter(|unit| !unit.is_masked) {
        check_ignored_lines(unit, report);
        check_exec_start_count(unit, report);
        check_install_section(unit, units, report);
        check_downloaded_program(unit, files, report);
        for key in ["ExecStart", "ExecStartPre", "ExecStartPost"] {
            for (line, origin) in unit.list_values(key) {
                check_program_mode(line, origin, files, report);
                check_firesteel_paths(line, origin, files, report);
                check_unclosed_reference(line, origin, report);
            }
        }
    }
    for (unit_index, component) in &analysis.component_units {
        check_unit_is_started(&units[*unit_index], *component, analysis, report);
    }
}

fn check_ignored_lines(unit: &Unit, report: &mut Report) {
    for fragment in unit.iter_fragments() {
        if let Some(line_number) = fragment.ignored_line_numbers.first() {
            let message = format!("systemd ignores line {line_number} of {}", fragment.origin.location);
            report
                .add_warning(UNIT_SYNTAX, &fragment.origin, message)
                .set_help("write `Key=value` under a `[Section]`, and end a continued line with a backslash");
        }
    }
}

fn check_exec_start_count(unit: &Unit, report: &mut Report) {
    let is_oneshot = matches!(unit.find_last_value("Type"), Some(("oneshot", _)));
    if unit.unit_file.is_some()
        && !is_oneshot
        && let [_, .., (_, last_origin)] = unit.list_values("ExecStart")[..]
    {
        let message = format!(
            "{} has more than one `ExecStart=`, so systemd rejects the unit",
            unit.name
        );
        report
            .add_error(UNIT_SYNTAX, &last_origin.with_item("ExecStart"), message)
            .set_help("to replace the command in a drop-in, add an empty `ExecStart=` before the new one");
    }
}

fn check_install_section(unit: &Unit, units: &[Unit], report: &mut Report) {
    if unit.enabled != Some(true) {
        return;
    }
    let definition = match unit.unit_file {
        Some(_) => Some(unit),
        None => find_template(unit.name, units),
    };
    if let Some(definition) = definition
        && definition.unit_file.is_some()
        && !definition.has_install_section()
    {
        let message = format!(
            "{} is enabled but has no [Install] section, so it does not start",
            unit.name
        );
        report
            .add_warning(UNIT_INSTALL, &Origin::from_unit(definition.name), message)
            .set_help("add `[Install]` with `WantedBy=multi-user.target`");
    }
}

/// Returns the template `PREFIX@.TYPE` of the instance `PREFIX@INSTANCE.TYPE`. `units` must be sorted by name.
fn find_template<'a>(instance_name: &str, units: &'a [Unit<'a>]) -> Option<&'a Unit<'a>> {
    let (prefix, _) = instance_name.split_once('@')?;
    let (_, unit_type) = instance_name.rsplit_once('.')?;
    let template_name = format!("{prefix}@.{unit_type}");
    let index = units
        .binary_search_by_key(&template_name.as_str(), |unit| unit.name)
        .ok()?;
    Some(&units[index])
}

fn extract_program(command_line: &str) -> &str {
    let command = command_line.trim_start_matches(EXEC_PREFIXES);
    command.split(' ').next().unwrap_or_default()
}

/// Checks that the unit of a component that firesteel downloads runs a program that exists.
fn check_downloaded_program(unit: &Unit, files: &FileTree, report: &mut Report) {
    if let Some(stem) = unit.name.strip_suffix(".service")
        && let Some(component) = Component::from_program_path(stem)
        && let Some(download_directory) = find_download_variable(component, "INTO", files)
        && let Some((line, origin)) = unit.find_last_value("ExecStart")
    {
        let program = extract_program(line);
        let download_path = format!("{download_directory}/{component}");
        let is_system_program = !program.starts_with('/') || SYSTEM_BINARY_DIRECTORIES.contains(&get_parent(program));
        if program != download_path && !is_system_program && is_missing_path(program, files) {
            let message = format!("{} runs {program}, which the config does not create", unit.name);
            report
                .add_error(FILE_MISSING, &origin.with_item("ExecStart"), message)
                .set_help(format!("{component} is downloaded to {download_path}"));
        }
    }
}

fn is_missing_path(path: &str, files: &FileTree) -> bool {
    !files.contains_path(path) && !may_be_created_at_boot(path, files)
}

fn check_program_mode(command_line: &str, origin: &Origin, files: &FileTree, report: &mut Report) {
    let program = extract_program(command_line);
    let prefixes = &command_line[..command_line.len() - command_line.trim_start_matches(EXEC_PREFIXES).len()];
    let ignores_failure = prefixes.contains('-');
    if !ignores_failure
        && let Some(file) = files.find_file(program)
        && get_file_mode(file) & 0o111 == 0
        && !files.iter_script_lines().any(|line| line.contains("chmod"))
    {
        let machine_name = report.machine_name;
        let message = format!("{} runs {program}, which is not executable", origin.location);
        report
            .add_error(FILE_ACCESS, &Origin::from_path(&file.path), message)
            .set_related(machine_name, origin)
            .set_help("set `mode: 0755`");
    }
}

/// Checks that each literal path under firesteel's directory in `command_line` exists.
fn check_firesteel_paths(command_line: &str, origin: &Origin, files: &FileTree, report: &mut Report) {
    if !files.is_from_firesteel || !command_line.contains(paths::FIRESTEEL_DIRECTORY) {
        return;
    }
    for word in systemd::split_words(command_line, Escapes::CStyle).words {
        let is_literal_path = word.starts_with(paths::FIRESTEEL_DIRECTORY) && !word.contains(['%', '$', '*', ' ']);
        if is_literal_path && is_missing_path(&word, files) {
            let message = format!("{} requires {word}, which the config does not create", origin.location);
            report.add_error(FILE_MISSING, origin, message);
        }
    }
}

/// Reports a `${` that the rest of `command_line` does not close. A shell script may close it in a later word.
fn check_unclosed_reference(command_line: &str, origin: &Origin, report: &mut Report) {
    let Some(start) = command_line.rfind("${") else { return };
    let (before_reference, reference) = command_line.split_at(start);
    if reference.contains('}') || before_reference.ends_with('$') {
        return;
    }
    let first_word = reference.split(' ').next().unwrap_or_default();
    let placeholder = find_placeholder(first_word).unwrap_or_default();
    let message = format!("`{placeholder}` in {} has no closing brace", origin.location);
    report.add_warning(PLACEHOLDER, origin, message);
}

/// Checks that `unit`, which runs `component`, is enabled or may be started by another unit.
fn check_unit_is_started(unit: &Unit, component: Component, analysis: &ConfigAnalysis, report: &mut Report) {
    let is_enabled = match unit.unit_file {
        Some(_) => unit.enabled == Some(true) && unit.has_install_section(),
        // The operating system may enable its own unit by default.
        None => unit.enabled != Some(false),
    };
    let is_from_firesteel = analysis.files.is_from_firesteel;
    if is_enabled || (!is_from_firesteel && may_be_activated(unit, analysis)) {
        return;
    }
    let message = format!("{} is never started, so {component} does not run", unit.name);
    let severity = Severity::from_certainty(is_from_firesteel);
    report
        .add_finding(severity, NEVER_STARTED, &Origin::from_unit(unit.name), message)
        .set_help("set `enabled: true` and add an [Install] section");
}

/// Returns whether a trigger unit, a `.wants` link, a dependency or a script may start `unit`.
fn may_be_activated(unit: &Unit, analysis: &ConfigAnalysis) -> bool {
    let stem = unit.name.trim_end_matches(".service");
    let is_trigger = |other: &Unit| {
        TRIGGER_SUFFIXES
            .iter()
            .any(|suffix| other.name.strip_suffix(suffix) == Some(stem))
    };
    let activates_unit =
        |line: &str| line.contains(stem) && ACTIVATION_KEYWORDS.iter().any(|keyword| line.contains(keyword));
    let link_suffix = format!(".wants/{}", unit.name);
    let links = &analysis.files.config.storage.links;
    analysis.units.iter().any(is_trigger)
        || links.iter().any(|link| link.path.ends_with(&link_suffix))
        || analysis.files.iter_script_lines().any(activates_unit)
}
