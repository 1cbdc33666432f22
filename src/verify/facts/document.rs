//! Lenient parsing of the YAML and JSON files in a config.

use std::str::FromStr;

use super::placeholder::{find_placeholder, report_placeholder};
use crate::diagnostic::{Diagnostic, DiagnosticKind, Diagnostics, Source};
use crate::tree::{Node, yaml};
use crate::verify::finding::{Report, Severity};
use crate::verify::location::Origin;
use crate::verify::rule_codes::FILE_FORMAT;

pub type ParsedDocuments = Result<Vec<Node>, ParseError>;

#[derive(Clone)]
pub struct ParseError {
    /// `Warning` if Kubernetes may accept the file.
    severity: Severity,
    line_number: usize,
    message: String,
}

impl ParseError {
    /// Selects the first of `diagnostics` that Kubernetes also rejects, or else the first.
    fn from_diagnostics(diagnostics: &Diagnostics) -> Self {
        let rejected = diagnostics.0.iter().find(|error| is_rejected_by_kubernetes(error));
        let selected = rejected.or(diagnostics.0.first());
        let first_label = selected.and_then(|error| error.labels.first());
        Self {
            severity: Severity::from_certainty(rejected.is_some()),
            line_number: first_label.map_or(1, |(span, _)| span.compute_line_number()),
            message: selected.map_or_default(|error| error.message.clone()),
        }
    }
}

/// Kubernetes accepts some input that the site parser rejects, such as a duplicate key.
fn is_rejected_by_kubernetes(diagnostic: &Diagnostic) -> bool {
    matches!(
        diagnostic.kind,
        DiagnosticKind::YamlSyntax | DiagnosticKind::YamlMapAsKey
    )
}

pub fn parse_documents(text: &str) -> ParsedDocuments {
    yaml::parse_documents(Source::from_text("", text)).map_err(|errors| ParseError::from_diagnostics(&errors))
}

/// Returns the first document of `text`, the contents of `file`. Reports a file that is empty or invalid.
pub fn parse_first_document(text: &str, file: &Origin, report: &mut Report) -> Option<Node> {
    take_first_document(parse_documents(text), text, file, report)
}

/// Like [`parse_first_document`], for a `text` that has already been `parsed`.
pub fn take_first_document(parsed: ParsedDocuments, text: &str, file: &Origin, report: &mut Report) -> Option<Node> {
    let path = &file.location;
    match parsed {
        Ok(documents) => {
            if documents.is_empty() {
                report.add_warning(FILE_FORMAT, file, format!("{path} is empty"));
            }
            documents.into_iter().next()
        }
        Err(error) => {
            if let Some(placeholder) = find_placeholder(text) {
                report_placeholder(error.severity, placeholder, &path.to_string(), file, report);
            } else {
                let message = format!(
                    "failed to parse {path} at line {}: {}",
                    error.line_number, error.message
                );
                report.add_finding(error.severity, FILE_FORMAT, file, message);
            }
            None
        }
    }
}

/// Access to fields by dotted path. A field of an unexpected type is treated as missing.
pub trait FieldAccess {
    fn get_field(&self, path: &str) -> Option<&Node>;

    fn get_string(&self, path: &str) -> Option<&str> {
        self.get_field(path)?.as_str()
    }

    fn parse_field<T: FromStr>(&self, path: &str) -> Option<T> {
        self.get_string(path)?.parse().ok()
    }

    fn get_list(&self, path: &str) -> &[Node] {
        self.get_field(path).map_or(&[], Node::get_items)
    }

    fn iter_strings(&self, path: &str) -> impl Iterator<Item = &str> {
        self.get_list(path).iter().filter_map(Node::as_str)
    }

    /// Returns the first item of the list at `path` whose `name` field equals `name`.
    fn find_named_item(&self, path: &str, name: &str) -> Option<&Node> {
        let mut items = self.get_list(path).iter();
        items.find(|item| item.get_string("name") == Some(name))
    }
}

impl FieldAccess for Node {
    fn get_field(&self, path: &str) -> Option<&Node> {
        self.get_descendant(path.split('.'))
    }
}
