//! Accumulates independent diagnostics, so that one run reports all of them.

use std::fmt;

use rayon::prelude::*;

use super::message::{Diagnostic, Severity};

#[derive(Clone, Debug, Default)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    pub fn add_diagnostic(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    /// Returns the `Ok` value of `result`, or appends its diagnostics to `self` and returns `None`.
    pub fn collect_errors<T>(&mut self, result: Result<T, impl Into<Diagnostics>>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(errors) => {
                self.0.extend(errors.into().0);
                None
            }
        }
    }

    /// Applies `operation` to `items` in parallel. Returns the `Ok` values in order, and appends the errors to `self`.
    ///
    /// After a fatal diagnostic, it returns no values and appends only the diagnostics of that item.
    pub fn map_in_parallel<I: Sync, T: Send>(
        &mut self,
        items: &[I],
        operation: impl Fn(&I) -> Result<T, Diagnostics> + Sync,
    ) -> Vec<T> {
        // The outer `Err` stops the iteration.
        let process_item = |item| match operation(item) {
            Err(errors) if errors.0.iter().any(|error| error.is_fatal) => Err(errors),
            result => Ok(result),
        };
        let results: Result<Vec<_>, _> = items.par_iter().map(process_item).collect();
        let results = self.collect_errors(results).unwrap_or_default();
        results
            .into_iter()
            .filter_map(|result| self.collect_errors(result))
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_errors(&self) -> bool {
        self.0.iter().any(|diagnostic| diagnostic.severity == Severity::Error)
    }

    /// Returns `Ok(value)` if there is no diagnostic of any severity, and `Err(self)` otherwise.
    pub fn convert_to_result<T>(self, value: T) -> Result<T, Diagnostics> {
        if self.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl Extend<Diagnostic> for Diagnostics {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, diagnostics: I) {
        self.0.extend(diagnostics);
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rendered: Vec<_> = self.0.iter().map(Diagnostic::to_string).collect();
        f.write_str(&rendered.join("\n\n"))
    }
}

impl std::error::Error for Diagnostics {}
