//! Diagnostics for secrets that unprivileged users can read.

use crate::diagnostic::{Diagnostic, Span};

/// The rule code by which a site waives these diagnostics.
pub const RULE: &str = "secret-exposed";

pub(super) const UNIT_SECRET_HELP: &str = "write the secret to a file under `storage.files`, and name that file in \
                                           `EnvironmentFile=` or `LoadCredential=`";

/// Returns an error for a secret at `span` that every user of the machine could read.
pub(super) fn create_exposure_error(message: impl Into<String>, span: &Span, help: impl Into<String>) -> Diagnostic {
    let note = format!("if the value is not confidential, add `waive: [{RULE}]`");
    Diagnostic::create_error(message)
        .with_rule(RULE)
        .with_label(span, "")
        .with_note(note)
        .with_help(help)
}

pub(super) fn create_exposure_warning(message: impl Into<String>, span: &Span, help: impl Into<String>) -> Diagnostic {
    Diagnostic::create_warning(message)
        .with_rule(RULE)
        .with_label(span, "")
        .with_help(help)
}
