//! Prepares errors and warnings for display.

use crate::diagnostic::{Diagnostic, Diagnostics};

/// The `tracing` target of events whose message is a list of diagnostics with ANSI styles.
pub const DIAGNOSTICS_TARGET: &str = "diagnostics";

const MAX_DISPLAYED_DIAGNOSTICS: usize = 50;

/// Emits `warnings` as one `tracing` event, which the command line prints on standard error.
pub fn log_warnings(warnings: &[Diagnostic]) {
    if !warnings.is_empty() {
        tracing::warn!(target: DIAGNOSTICS_TARGET, "{}", format_diagnostics(warnings, true));
    }
}

/// Renders the first [`MAX_DISPLAYED_DIAGNOSTICS`] of `diagnostics`, and counts the rest.
pub fn format_diagnostics(diagnostics: &[Diagnostic], is_styled: bool) -> String {
    let mut paragraphs = Vec::new();
    for diagnostic in diagnostics.iter().take(MAX_DISPLAYED_DIAGNOSTICS) {
        paragraphs.push(diagnostic.render_text(is_styled) + "\n");
    }
    let omitted_count = diagnostics.len() - paragraphs.len();
    if omitted_count > 0 {
        paragraphs.push(format!("... and {omitted_count} more"));
    }
    paragraphs.join("\n")
}

/// Returns the diagnostics that `error` wraps, or converts its chain of causes to one diagnostic.
pub fn extract_diagnostics(error: &anyhow::Error) -> Vec<Diagnostic> {
    if let Some(diagnostics) = error.downcast_ref::<Diagnostics>() {
        diagnostics.0.clone()
    } else if let Some(diagnostic) = error.downcast_ref::<Diagnostic>() {
        vec![diagnostic.clone()]
    } else {
        vec![Diagnostic::create_error(format!("{error:#}"))]
    }
}
