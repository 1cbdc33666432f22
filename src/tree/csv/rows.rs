//! Splits CSV text into rows and cells, and detects quoting errors that would hide a record.

use std::ops::Range;
use std::sync::Arc;

use csv::{Reader, ReaderBuilder, StringRecord};

use super::rules::ColumnRules;
use crate::diagnostic::{Diagnostic, Source, Span};

pub const MAX_COLUMNS: usize = 200;

const LINE_BREAKS: [char; 2] = ['\r', '\n'];
const DITTO_MARKS: [&str; 6] = ["\"", "''", "〃", "“", "”", "„"];
const FORMULA_ERRORS: [&str; 10] = [
    "#N/A", "#REF!", "#NAME?", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!",
];

pub struct Row {
    pub span: Span,
    /// The non-empty cells: at least one, and at most `MAX_COLUMNS + 1`.
    pub cells: Vec<Cell>,
    delimiter: u8,
}

pub struct Cell {
    /// The 0-based column index.
    pub column: usize,
    /// The unquoted and trimmed contents.
    pub text: String,
    pub span: Span,
}

/// Returns the rows of `source` that have a non-empty cell.
pub fn read_rows(source: &Arc<Source>, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut reader = create_reader(&source.text, delimiter);
    let mut record = StringRecord::new();
    let read_next_row = move || {
        let previous_end = reader.position().byte() as usize;
        // The input is valid UTF-8 in memory and rows may have any length, so reading cannot fail.
        if !reader.read_record(&mut record).ok()? {
            return None;
        }
        let end = reader.position().byte() as usize;
        let start = end - source.text[previous_end..end].trim_start_matches(LINE_BREAKS).len();
        Some(Row {
            span: Span::from_range(source, start..end),
            cells: locate_cells(&record, source, start..end),
            delimiter,
        })
    };
    std::iter::from_fn(read_next_row).filter(|row| !row.cells.is_empty())
}

fn create_reader(text: &str, delimiter: u8) -> Reader<&[u8]> {
    ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes())
}

/// Returns the non-empty cells of `record`. The reader gives no cell offsets, so each is searched for in `row_range`.
fn locate_cells(record: &StringRecord, source: &Arc<Source>, row_range: Range<usize>) -> Vec<Cell> {
    let fields = record.iter().map(str::trim).enumerate();
    let non_empty_fields = fields.filter(|(_, text)| !text.is_empty());
    let mut cells = Vec::new();
    let mut search_start = row_range.start;
    for (column, text) in non_empty_fields.take(MAX_COLUMNS + 1) {
        let range = match source.text[search_start..row_range.end].find(text) {
            Some(offset) => {
                let start = search_start + offset;
                search_start = start + text.len();
                start..search_start
            }
            // A cell with doubled quotes differs from its source text.
            None => row_range.clone(),
        };
        cells.push(Cell {
            column,
            text: text.to_owned(),
            span: Span::from_range(source, range),
        });
    }
    cells
}

impl Row {
    pub fn has_same_cells(&self, other: &Row) -> bool {
        let texts = self.cells.iter().map(|cell| &cell.text);
        texts.eq(other.cells.iter().map(|cell| &cell.text))
    }

    pub fn starts_with_hash(&self) -> bool {
        self.cells[0].text.starts_with('#')
    }

    /// Returns whether the row starts, at or before `first_column`, with `#` and then a space, a lower-case name or
    /// an address. `#N/A` and `#12` are data.
    pub fn is_comment(&self, first_column: usize, rules: &dyn ColumnRules) -> bool {
        let first_cell = &self.cells[0];
        if !self.starts_with_hash() || first_cell.column > first_column {
            return false;
        }
        let text = first_cell.text.trim_start_matches('#');
        let is_name_character = |character: char| character.is_ascii_alphanumeric() || "-_. ".contains(character);
        let is_name =
            text.starts_with(|character: char| character.is_ascii_lowercase()) && text.chars().all(is_name_character);
        text.starts_with(char::is_whitespace) || is_name || rules.is_address(text)
    }

    /// Returns the first word of the row that is an address, and its cell.
    pub fn find_address(&self, rules: &dyn ColumnRules) -> Option<(&str, &Cell)> {
        let is_separator = |character: char| character.is_whitespace() || ",;|\"#".contains(character);
        self.cells.iter().find_map(|cell| {
            let address = cell.text.split(is_separator).find(|word| rules.is_address(word))?;
            Some((address, cell))
        })
    }

    /// Returns an error if a stray quote made the reader parse several cells or rows as one cell.
    ///
    /// `is_list_cell` returns whether a cell is in a list column, where addresses on separate lines are valid.
    pub fn check_quotes(
        &self,
        rules: &dyn ColumnRules,
        is_list_cell: impl Fn(&Cell) -> bool,
    ) -> Result<(), Diagnostic> {
        if !self.span.get_text().contains('"') {
            return Ok(());
        }
        let is_joined_cell = |cell: &Cell| self.is_joined_cell(cell, is_list_cell(cell), rules);
        let message = if self.has_unterminated_quote() {
            "unterminated quote on this row"
        } else if self.cells.iter().any(is_joined_cell) {
            "a quote on this row joins several cells or rows into one cell"
        } else {
            return Ok(());
        };
        Err(Diagnostic::create_error(message)
            .with_label(&self.span, "")
            .with_help("replace a ditto mark with the value, or close the quote on the same line"))
    }

    /// The reader accepts a quote that is still open at the end of the file. Such a quote absorbs an appended row.
    fn has_unterminated_quote(&self) -> bool {
        let is_last_row = self.span.get_range().end == self.span.get_source().text.len();
        if !is_last_row {
            return false;
        }
        let extended_text = format!("{}\nend", self.span.get_text());
        create_reader(&extended_text, self.delimiter).records().count() == 1
    }

    /// Returns whether the text of `cell` appears to consist of other cells or rows.
    fn is_joined_cell(&self, cell: &Cell, is_list: bool, rules: &dyn ColumnRules) -> bool {
        let delimiter = char::from(self.delimiter);
        if !cell.text.contains(delimiter) {
            return false;
        }
        let cell_start = cell.span.get_range().start;
        let preceding_text = self.span.get_source().text[..cell_start].trim_end_matches([' ', '\t']);
        let starts_on_next_line = preceding_text.ends_with(LINE_BREAKS) && cell_start > self.span.get_range().start;
        if cell.text.starts_with(delimiter) || starts_on_next_line {
            return true;
        }
        if is_list || !cell.text.contains(LINE_BREAKS) {
            return false;
        }
        // A row has addresses among other values. A cell of only addresses is intentional.
        let fields = cell.text.split([delimiter, '\r', '\n']).map(str::trim);
        let mut fields = fields.filter(|field| !field.is_empty());
        let has_address = fields.clone().any(|field| rules.is_address(field));
        has_address && !fields.all(|field| rules.is_address(field))
    }

    /// Returns an error if a cell is a ditto mark or a formula's error code.
    pub fn check_placeholders(&self) -> Result<(), Diagnostic> {
        for Cell { text, span, .. } in &self.cells {
            let (description, help) = if DITTO_MARKS.contains(&text.as_str()) {
                ("a ditto mark", "replace the mark with the value")
            } else if FORMULA_ERRORS.contains(&text.as_str()) {
                ("a spreadsheet error", "correct the formula, or delete the row")
            } else {
                continue;
            };
            let error = Diagnostic::create_error(format!("`{text}` is {description}, not a value"));
            return Err(error.with_label(span, "").with_help(help));
        }
        Ok(())
    }
}
