//! Input files and byte ranges in them.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

/// The text of one input file.
pub struct Source {
    /// The path that diagnostics display. Relative paths in `text` are resolved against its directory.
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    pub fn from_text(path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            text: text.into(),
        }
    }
}

/// A byte range in a [`Source`]. Displays as `path:line`.
#[derive(Clone)]
pub struct Span {
    source: Arc<Source>,
    range: Range<u32>,
}

impl Span {
    pub fn from_range(source: &Arc<Source>, range: Range<usize>) -> Self {
        Self {
            source: source.clone(),
            range: range.start as u32..range.end as u32,
        }
    }

    pub fn get_source(&self) -> &Arc<Source> {
        &self.source
    }

    pub fn get_range(&self) -> Range<usize> {
        self.range.start as usize..self.range.end as usize
    }

    /// Returns the source text, including quotes and escapes. It is empty if the range is invalid.
    pub fn get_text(&self) -> &str {
        self.source.text.get(self.get_range()).unwrap_or_default()
    }

    /// Returns the 1-based number of the line on which the span starts.
    pub fn compute_line_number(&self) -> usize {
        let preceding_bytes = self.source.text.bytes().take(self.get_range().start);
        preceding_bytes.filter(|byte| *byte == b'\n').count() + 1
    }

    /// Returns the text of this span, extended to the start of its first line and the end of its last.
    pub fn get_full_lines(&self) -> &str {
        let lines = extend_to_full_lines(&self.source, self.get_prefix_range(self.get_text().len()));
        &self.source.text[lines.get_range()]
    }

    /// Returns the part of the span that is on its first line.
    pub(super) fn get_first_line_range(&self) -> Range<usize> {
        let first_line = self.get_text().lines().next().unwrap_or_default();
        self.get_prefix_range(first_line.len())
    }

    fn get_prefix_range(&self, length: usize) -> Range<usize> {
        let start = self.source.text.floor_char_boundary(self.get_range().start);
        start..start + length
    }
}

/// Returns the span from the start of the first line of `range` to the end of its last line.
pub(super) fn extend_to_full_lines(source: &Arc<Source>, range: Range<usize>) -> Span {
    let text = &source.text;
    // The end-of-file position belongs to the last line.
    let last_offset = text.len().saturating_sub(1);
    let start = text.floor_char_boundary(range.start.min(last_offset));
    let line_start = text[..start].rfind('\n').map_or(0, |offset| offset + 1);
    let line_end = match text[range.end..].find('\n') {
        Some(offset) => range.end + offset + 1,
        None => text.len(),
    };
    Span::from_range(source, line_start..line_end)
}

impl PartialEq for Span {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source) && self.range == other.range
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.source.path.display(), self.compute_line_number())
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
