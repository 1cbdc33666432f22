//! Source spans, and the errors and warnings that refer to them.

mod list;
mod message;
pub mod redact;
mod snippet;
mod span;
mod suggestion;

pub use list::Diagnostics;
pub use message::{Diagnostic, DiagnosticData, DiagnosticKind, Severity};
pub use span::{Source, Span};
pub use suggestion::{find_closest_match, format_suggestion};
