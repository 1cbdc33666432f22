//! `build`, `render` and `check`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::output::{self, AlreadyReported, Format, format_count};
use crate::diagnostic::{Diagnostic, Severity};
use crate::project::{CheckReport, Project, ProjectPaths, check_site};

/// Write every machine's config, and a kubeconfig
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel build && ls out/")]
pub struct Build {
    /// The directory for MACHINE.ign and kubeconfig [default: out/ in the site's directory]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

impl Build {
    pub fn run_build(self, paths: &ProjectPaths) -> Result<()> {
        let summary = Project::open_site(paths)?.build_site(self.output)?;
        for path in &summary.removed_paths {
            output::print_message(format_args!(
                "Removed {}: the machine is no longer in the site.",
                path.display()
            ));
        }
        output::print_message(format_args!(
            "Wrote {} and a kubeconfig to {}.",
            format_count(summary.config_count, "config"),
            summary.output_directory.display()
        ));
        Ok(())
    }
}

/// Print one machine's config, checked against the control plane
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel render w1 -o /media/usb/w1.ign")]
pub struct Render {
    /// The machine's name
    machine: String,
    /// Write the config to this file, with mode 0600
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Render {
    pub fn run_render(self, paths: &ProjectPaths) -> Result<()> {
        let mut project = Project::open_site(paths)?;
        let config = project.render_config(&self.machine)?;
        output::write_private_result(&project, self.output.as_deref(), config.to_json())
    }
}

/// Run every check of `build` with ephemeral keys, and write no file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel check --strict")]
pub struct Check {
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// The output format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Check {
    pub fn run_check(self, paths: &ProjectPaths) -> Result<()> {
        let report = check_site(paths);
        let has_passed = report.has_passed(self.strict);
        match self.format {
            Format::Json => {
                let findings: Vec<_> = report.diagnostics.iter().map(serialize_diagnostic).collect();
                output::print_json(&json!({"passed": has_passed, "findings": findings}))?;
            }
            Format::Text => {
                output::print_diagnostics(&report.diagnostics);
                output::print_message(summarize_report(&report));
            }
        }
        if has_passed {
            Ok(())
        } else {
            Err(AlreadyReported.into())
        }
    }
}

fn summarize_report(report: &CheckReport) -> String {
    let warnings = format_count(report.count_diagnostics(Severity::Warning), "warning");
    match report.count_diagnostics(Severity::Error) {
        0 => format!(
            "Checked {}: no errors, {warnings}.",
            format_count(report.machine_count, "machine")
        ),
        error_count => format!("Found {}, {warnings}.", format_count(error_count, "error")),
    }
}

fn serialize_diagnostic(diagnostic: &Diagnostic) -> Json {
    let span = diagnostic.labels.first().map(|(span, _)| span);
    json!({
        "severity": diagnostic.severity,
        "rule": diagnostic.rule,
        "message": diagnostic.message,
        "file": span.map(|span| span.get_source().path.to_string_lossy()),
        "line": span.map(|span| span.compute_line_number()),
        "notes": diagnostic.notes,
        "help": diagnostic.help,
    })
}
