//! Ignition's rules for units and drop-ins.

use std::collections::HashSet;

use super::violations::report_violations;
use crate::ignition::UNIT_DIRECTORY;
use crate::verify::facts::file_tree::FileTree;
use crate::verify::finding::Report;
use crate::verify::location::{Location, Origin};

const UNIT_TYPES: [&str; 12] = [
    "service",
    "socket",
    "device",
    "mount",
    "automount",
    "swap",
    "target",
    "path",
    "timer",
    "snapshot",
    "slice",
    "scope",
];
const MAX_LINE_BYTES: usize = 2048;

pub fn check_units(files: &FileTree, report: &mut Report) {
    let mut seen_locations = HashSet::new();
    for unit in &files.config.systemd.units {
        let origin = Origin::from_unit(&unit.name);
        let has_valid_type = unit
            .name
            .rsplit_once('.')
            .is_some_and(|(_, suffix)| UNIT_TYPES.contains(&suffix));
        if !has_valid_type {
            let message = format!("the unit name `{}` must end in a unit type such as .service", unit.name);
            report_violations([message], &origin, report);
        }
        check_fragment(&origin, unit.contents.as_deref(), &mut seen_locations, files, report);

        for dropin in &unit.dropins {
            let origin = Origin::from_dropin(&unit.name, &dropin.name);
            if !dropin.name.ends_with(".conf") {
                let message = format!("the drop-in name `{}` must end in .conf", dropin.name);
                report_violations([message], &origin, report);
            }
            check_fragment(&origin, dropin.contents.as_deref(), &mut seen_locations, files, report);
        }
    }
}

/// Checks the unit or drop-in at `origin`, and adds its location to `seen_locations`.
fn check_fragment(
    origin: &Origin,
    contents: Option<&str>,
    seen_locations: &mut HashSet<Location>,
    files: &FileTree,
    report: &mut Report,
) {
    let location = &origin.location;
    let contents = contents.unwrap_or_default();
    let mut violations = Vec::new();
    if !seen_locations.insert(location.clone()) {
        violations.push(format!("{location} is listed twice"));
    }
    if !contents.is_empty() && files.has_exact_entry(&format!("{UNIT_DIRECTORY}/{location}")) {
        violations.push(format!("{location} is defined under both `systemd` and `storage`"));
    }
    violations.extend(find_syntax_violation(location, contents));
    report_violations(violations, origin, report);
}

/// Follows Ignition's unit parser, go-systemd, which differs from systemd's and rejects lines that systemd ignores.
fn find_syntax_violation(location: &Location, contents: &str) -> Option<String> {
    let mut is_in_section = false;
    let mut is_continuation = false;
    for (untrimmed_line, line_number) in contents.lines().zip(1..) {
        if untrimmed_line.len() > MAX_LINE_BYTES {
            return Some(format!(
                "line {line_number} of {location} is longer than {MAX_LINE_BYTES} bytes"
            ));
        }
        let line = untrimmed_line.trim();
        let is_comment = line.starts_with(['#', ';']);
        if !(is_continuation || is_comment || line.is_empty()) {
            if line.starts_with('[') && line.ends_with(']') {
                is_in_section = true;
            } else if line.starts_with('[') || (is_in_section && !line.contains('=')) {
                return Some(format!(
                    "line {line_number} of {location} is neither `[Section]` nor `Key=value`"
                ));
            }
        }
        is_continuation = line.ends_with('\\') || (is_continuation && is_comment);
    }
    None
}
