//! The schema-specific part of CSV parsing.

pub trait ColumnRules {
    /// Returns the heading that identifies the header row. It is compared case-insensitively.
    fn get_required_heading(&self) -> &str;

    /// Returns a valid header row, for help text.
    fn get_example_header(&self) -> &str;

    /// Returns the non-empty path of keys that `heading` sets. A key may have the replacement prefix `~`.
    fn parse_heading(&self, heading: &str) -> Vec<String>;

    /// Returns the characters that separate list items in a cell of the column `path`. It is empty for a scalar.
    fn get_separators(&self, path: &[&str]) -> &'static [char];

    /// Returns whether `word` is an address that identifies a record. A row with one is never skipped silently.
    fn is_address(&self, word: &str) -> bool;
}
