//! `check`: runs every check of `build` with ephemeral keys, and writes no file.

use anyhow::Result;
use time::OffsetDateTime;

use super::open::Project;
use super::paths::ProjectPaths;
use super::report::extract_diagnostics;
use crate::diagnostic::{Diagnostic, Severity};
use crate::pki::StoredSecrets;
use crate::site::Lock;
use crate::verify::EXPIRY_WARNING_PERIOD;

pub struct CheckReport {
    /// 0 if the site has errors.
    pub machine_count: usize,
    pub diagnostics: Vec<Diagnostic>,
}

impl CheckReport {
    pub fn count_diagnostics(&self, severity: Severity) -> usize {
        self.diagnostics
            .iter()
            .filter(|diagnostic| diagnostic.severity == severity)
            .count()
    }

    /// If `is_strict`, warnings also fail the check.
    pub fn has_passed(&self, is_strict: bool) -> bool {
        if is_strict {
            self.diagnostics.is_empty()
        } else {
            self.count_diagnostics(Severity::Error) == 0
        }
    }
}

/// Checks the site at `paths`. Every failure, including an unreadable file, is a diagnostic in the report.
pub fn check_site(paths: &ProjectPaths) -> CheckReport {
    run_checks(paths).unwrap_or_else(|error| CheckReport {
        machine_count: 0,
        diagnostics: extract_diagnostics(&error),
    })
}

fn run_checks(paths: &ProjectPaths) -> Result<CheckReport> {
    let project = Project::open_site(paths)?;
    let stored = project.read_secrets()?;
    if let StoredSecrets::Keys(_) = stored {
        project.check_secrets(&stored)?;
    }
    let secrets = project.create_ephemeral_secrets(stored);
    let compiler = project.create_compiler(&secrets, &secrets.user)?;
    let compiled = compiler.compile_all_machines(drop)?;
    project.verify_lock(&compiler, &secrets, &compiled)?;
    let mut diagnostics = compiled.warnings;
    diagnostics.extend(check_ca_expiry(&project.lock));
    Ok(CheckReport {
        machine_count: compiled.output.len(),
        diagnostics,
    })
}

/// The ephemeral CA is new, so the expiry of the cluster's CA is known only from `lock`.
fn check_ca_expiry(lock: &Lock) -> Option<Diagnostic> {
    let expiry = lock.ca.as_ref()?.expires;
    if expiry >= OffsetDateTime::now_utc() + EXPIRY_WARNING_PERIOD {
        return None;
    }
    let message = format!("the cluster CA and all of its certificates expire on {}", expiry.date());
    let warning = Diagnostic::create_warning(message).with_rule("certificate-validity");
    Some(warning.with_help("list the certificates with `firesteel certs`"))
}
