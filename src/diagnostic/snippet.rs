//! The source excerpts of a rendered diagnostic.

use std::sync::Arc;

use annotate_snippets::{Annotation, AnnotationKind, Group, Origin, Snippet};

use super::redact;
use super::span::{Span, extend_to_full_lines};

/// Appends to `group` one excerpt for each run of `labels` in the same source.
///
/// If a run has a line that may contain a secret, only its paths and line numbers are appended.
pub fn append_snippets<'a>(mut group: Group<'a>, labels: &'a [(Span, String)]) -> Group<'a> {
    let mut first_kind = AnnotationKind::Primary;
    for run in labels.chunk_by(|(left, _), (right, _)| Arc::ptr_eq(left.get_source(), right.get_source())) {
        if run.iter().any(|(span, _)| is_confidential(span)) {
            group = group.elements(run.iter().map(|(span, _)| create_origin(span)));
        } else {
            group = group.element(create_snippet(run, first_kind));
            first_kind = AnnotationKind::Context;
        }
    }
    group
}

fn is_confidential(span: &Span) -> bool {
    let source = span.get_source();
    let line = extend_to_full_lines(source, span.get_first_line_range());
    redact::is_confidential_line(line.get_text()) || redact::is_confidential_file(&source.text)
}

fn create_origin(span: &Span) -> Origin<'_> {
    Origin::path(span.get_source().path.to_string_lossy()).line(span.compute_line_number())
}

/// `labels` must be non-empty and share one source. Only the first line of each span is underlined.
fn create_snippet(labels: &[(Span, String)], first_kind: AnnotationKind) -> Snippet<'_, Annotation<'_>> {
    let source = labels[0].0.get_source();
    let ranges = labels.iter().map(|(span, _)| span.get_first_line_range());
    let covering_range = ranges.reduce(|left, right| left.start.min(right.start)..left.end.max(right.end));
    // The renderer indexes its whole input, so it gets only the annotated lines.
    let lines = extend_to_full_lines(source, covering_range.unwrap_or_default());
    let offset = lines.get_range().start;
    let mut snippet = Snippet::source(&source.text[lines.get_range()])
        .line_start(lines.compute_line_number())
        .path(source.path.to_string_lossy());
    let mut kind = first_kind;
    for (span, label) in labels {
        let range = span.get_first_line_range();
        let label = (!label.is_empty()).then_some(label.as_str());
        snippet = snippet.annotation(kind.span(range.start - offset..range.end - offset).label(label));
        kind = AnnotationKind::Context;
    }
    snippet
}
