//! One error or warning, with its source spans and help text.

use std::fmt;
use std::ops::{Deref, DerefMut};

use annotate_snippets::{Group, Level, Renderer};
use serde::Serialize;

use super::redact;
use super::snippet::append_snippets;
use super::span::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// The class of a diagnostic, for callers that handle some classes differently. It is not displayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiagnosticKind {
    /// The text is not well-formed YAML.
    YamlSyntax,
    /// A YAML key is a map, which is how an unquoted `{{name}}` parses.
    YamlMapAsKey,
    /// A map lacks a key that its target type requires.
    MissingKey,
    Other,
}

/// An error or a warning. The fields are boxed to keep `Result<T, Diagnostic>` small.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic(Box<DiagnosticData>);

#[derive(Clone, Debug, PartialEq)]
pub struct DiagnosticData {
    pub severity: Severity,
    pub kind: DiagnosticKind,
    /// The rule code, which a site can list under `waive`.
    pub rule: Option<&'static str>,
    pub message: String,
    /// The first label is the primary location. The others give context.
    pub labels: Vec<(Span, String)>,
    pub notes: Vec<String>,
    pub help: Option<String>,
    /// Stops `Diagnostics::map_in_parallel`. Set for a resource limit, which is slow to reach again for each item.
    pub is_fatal: bool,
}

impl Diagnostic {
    /// Creates a diagnostic. Keys and URL passwords in `message` are masked.
    pub fn from_severity(severity: Severity, message: impl Into<String>) -> Self {
        Self(Box::new(DiagnosticData {
            severity,
            kind: DiagnosticKind::Other,
            rule: None,
            message: redact::mask_credentials(&message.into()),
            labels: Vec::new(),
            notes: Vec::new(),
            help: None,
            is_fatal: false,
        }))
    }

    pub fn create_error(message: impl Into<String>) -> Self {
        Self::from_severity(Severity::Error, message)
    }

    pub fn create_warning(message: impl Into<String>) -> Self {
        Self::from_severity(Severity::Warning, message)
    }

    /// Adds `span` as a location. With an empty `label`, the span is underlined without text.
    pub fn with_label(mut self, span: &Span, label: impl Into<String>) -> Self {
        self.labels.push((span.clone(), label.into()));
        self
    }

    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Sets the help text, unless the diagnostic already has one.
    pub fn with_default_help(mut self, help: impl Into<String>) -> Self {
        self.help.get_or_insert_with(|| help.into());
        self
    }

    pub fn with_rule(mut self, rule: &'static str) -> Self {
        self.rule = Some(rule);
        self
    }

    pub fn with_kind(mut self, kind: DiagnosticKind) -> Self {
        self.kind = kind;
        self
    }

    /// Renders the diagnostic in rustc's layout, with ANSI colour codes if `is_styled`.
    pub fn render_text(&self, is_styled: bool) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let mut title = level.primary_title(&self.message);
        if let Some(rule) = self.rule {
            title = title.id(rule);
        }
        let group = append_snippets(Group::with_title(title), &self.labels)
            .elements(self.notes.iter().map(|note| Level::NOTE.message(note)))
            .elements(self.help.iter().map(|help| Level::HELP.message(help)));
        let renderer = if is_styled {
            Renderer::styled()
        } else {
            Renderer::plain()
        };
        renderer.render(&[group])
    }
}

impl Deref for Diagnostic {
    type Target = DiagnosticData;

    fn deref(&self) -> &DiagnosticData {
        &self.0
    }
}

impl DerefMut for Diagnostic {
    fn deref_mut(&mut self) -> &mut DiagnosticData {
        &mut self.0
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.render_text(false))
    }
}

impl std::error::Error for Diagnostic {}
