//! Verifies Ignition files from any tool, without a site.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use time::OffsetDateTime;

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::files;
use crate::ignition::Config;
use crate::verify::input::{self, InputError};
use crate::verify::{self, Facts, Finding, Scope, Severity, Verifier};

pub struct AuditReport {
    pub config_count: usize,
    /// Errors, then warnings, then unchecked rules.
    pub findings: Vec<Finding>,
}

impl AuditReport {
    pub fn count_findings(&self, severity: Severity) -> usize {
        let matching_findings = self.findings.iter().filter(|finding| finding.severity == severity);
        matching_findings.count()
    }

    /// Returns whether there is no error and, if `is_strict`, no warning.
    pub fn has_passed(&self, is_strict: bool) -> bool {
        let has_errors = self.count_findings(Severity::Error) > 0;
        let has_warnings = self.count_findings(Severity::Warning) > 0;
        !(has_errors || (is_strict && has_warnings))
    }
}

/// Verifies the configs at `paths`, each of which is a file, a directory of `.ign` files, or `-` for standard input.
///
/// Fails if a config cannot be read or parsed.
pub fn verify_config_files(paths: &[PathBuf], scope: Scope, now: OffsetDateTime) -> Result<AuditReport> {
    let config_paths = expand_directories(paths)?;
    let machines = check_each_config(&config_paths)?;
    let mut findings = verify::check_fleet(&machines, now, scope);
    findings.sort_by_key(|finding| finding.severity);
    Ok(AuditReport {
        config_count: machines.len(),
        findings,
    })
}

/// Replaces each directory in `paths` with its `.ign` files, and removes paths that name the same file.
fn expand_directories(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut config_paths = Vec::new();
    for path in paths {
        if path.is_dir() {
            let context = || format!("failed to read directory {}", path.display());
            let entries = list_ignition_files(path).with_context(context)?;
            ensure!(
                !entries.is_empty(),
                "directory {} contains no .ign file",
                path.display()
            );
            config_paths.extend(entries);
        } else {
            config_paths.push(path.clone());
        }
    }
    let mut canonical_paths = HashSet::new();
    config_paths.retain(|path| canonical_paths.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
    Ok(config_paths)
}

fn list_ignition_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    tracing::debug!("listing {}", directory.display());
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "ign") {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

/// Each machine is named by the stem of its path, or by the whole path if the stems of `paths` are not unique.
fn check_each_config(paths: &[PathBuf]) -> Result<Vec<Facts>, Diagnostics> {
    let stems: HashSet<_> = paths.iter().map(|path| path.file_stem()).collect();
    let are_stems_unique = stems.len() == paths.len();
    let verifier = Verifier::default();
    let mut diagnostics = Diagnostics::default();
    let machines = diagnostics.map_in_parallel(paths, |path| {
        let machine_name = match path.file_stem() {
            _ if files::is_stdin(path) => "stdin".into(),
            Some(stem) if are_stems_unique => stem.to_string_lossy(),
            _ => path.to_string_lossy(),
        };
        Ok(verifier.check_config(&machine_name, &read_config(path)?))
    });
    diagnostics.convert_to_result(machines)
}

fn read_config(path: &Path) -> Result<Config, Diagnostic> {
    let input_name = if files::is_stdin(path) {
        "standard input".into()
    } else {
        path.to_string_lossy()
    };
    tracing::debug!("reading {input_name}");
    let bytes = read_limited_bytes(path)
        .map_err(|error| Diagnostic::create_error(format!("failed to read {input_name}: {error}")))?;
    input::parse_config(&bytes).map_err(|error| {
        let diagnostic = Diagnostic::create_error(format!("failed to parse {input_name}: {error}"));
        match error {
            InputError::Butane => diagnostic.with_help("convert the file with `butane` first"),
            _ => diagnostic,
        }
    })
}

/// Reads at most one byte more than the parser accepts, so that the parser rejects a larger input.
fn read_limited_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let reader: Box<dyn Read> = if files::is_stdin(path) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    reader.take(input::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
