//! The `audit` command.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use time::OffsetDateTime;

use super::output::{self, AlreadyReported, Format, format_count};
use crate::audit::{AuditReport, verify_config_files};
use crate::diagnostic::Diagnostic;
use crate::verify::{Finding, Location, Scope, Severity};

/// Verify the addresses, certificates and flags in Ignition files from any tool
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  firesteel audit out/*.ign\n  butane node.bu | firesteel audit -")]
pub struct Audit {
    /// Ignition 3.x files, a directory of .ign files, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Assume that the files include every controller and etcd member of one cluster, so that a server address in no
    /// certificate is an error
    #[arg(long)]
    whole_cluster: bool,
    /// Treat warnings as errors
    #[arg(long)]
    strict: bool,
    /// Output format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Audit {
    pub fn run_audit(self) -> Result<()> {
        let scope = if self.whole_cluster {
            Scope::ControlPlane
        } else {
            Scope::Partial
        };
        let report = verify_config_files(&self.files, scope, OffsetDateTime::now_utc())?;
        let has_passed = report.has_passed(self.strict);
        if self.format == Format::Json {
            output::print_json(&json!({"passed": has_passed, "findings": report.findings}))?;
        } else {
            print_report(&report)?;
        }
        if has_passed {
            Ok(())
        } else {
            Err(AlreadyReported.into())
        }
    }
}

fn print_report(report: &AuditReport) -> Result<()> {
    let text: String = report.findings.iter().map(format_finding).collect();
    output::print_styled_result(&text)?;
    output::print_message(format_args!(
        "Audited {}: {}, {}, {} unchecked.",
        format_count(report.config_count, "config"),
        format_count(report.count_findings(Severity::Error), "error"),
        format_count(report.count_findings(Severity::Warning), "warning"),
        report.count_findings(Severity::Unchecked)
    ));
    Ok(())
}

fn format_finding(finding: &Finding) -> String {
    let message = sanitize_text(&finding.message);
    let diagnostic = match finding.severity {
        Severity::Error => Diagnostic::create_error(message),
        Severity::Warning => Diagnostic::create_warning(message),
        Severity::Unchecked => {
            let machine_name = sanitize_text(&finding.machine);
            return format!("unchecked[{}]: {machine_name}: {message}\n", finding.rule);
        }
    };
    let location = format_location(&finding.machine, &finding.location, finding.item.as_deref());
    let mut diagnostic = diagnostic.with_rule(finding.rule).with_note(format!("on {location}"));
    if let Some(related) = &finding.related {
        let related_location = format_location(&related.machine, &related.location, related.item.as_deref());
        diagnostic = diagnostic.with_note(format!("compare {related_location}"));
    }
    diagnostic.help = finding.help.as_deref().map(sanitize_text);
    format!("{}\n\n", diagnostic.render_text(true))
}

fn format_location(machine_name: &str, location: &Location, item: Option<&str>) -> String {
    let text = match item {
        Some(item) => format!("{machine_name}: {location}, {item}"),
        None => format!("{machine_name}: {location}"),
    };
    sanitize_text(&text)
}

/// Replaces control characters, so that an untrusted config cannot send escape sequences to the terminal.
fn sanitize_text(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
