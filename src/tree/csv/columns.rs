//! Maps the cells of a row to nested keys.

use std::sync::Arc;

use super::rows::{Cell, MAX_COLUMNS, Row};
use super::rules::ColumnRules;
use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::tree::node::{Entry, Node, Text, Value};

const MAX_KEY_DEPTH: usize = 16;

struct Column {
    index: usize,
    /// The keys that the column sets. They keep any `~` prefix.
    path: Vec<Arc<str>>,
    heading_span: Span,
    /// The characters that separate list items in a cell. It is empty for a scalar column.
    separators: &'static [char],
}

/// The columns that have a heading, sorted by index. No path is a prefix of another.
pub struct Columns(Vec<Column>);

impl Columns {
    pub fn from_header(header: &Row, rules: &dyn ColumnRules) -> Result<Self, Diagnostics> {
        let mut columns: Vec<Column> = Vec::new();
        let mut diagnostics = Diagnostics::default();
        for cell in &header.cells {
            let path: Vec<Arc<str>> = rules.parse_heading(&cell.text).into_iter().map(Arc::from).collect();
            if columns.len() == MAX_COLUMNS || path.len() > MAX_KEY_DEPTH {
                let help = format!("the limits are {MAX_COLUMNS} columns and {MAX_KEY_DEPTH} dotted keys per heading");
                let error = Diagnostic::create_error("this header is too large")
                    .with_label(&cell.span, "")
                    .with_help(help);
                return Err(error.into());
            }
            let overlaps_path = |other: &&Column| other.path.starts_with(&path) || path.starts_with(&other.path);
            if let Some(other) = columns.iter().find(overlaps_path) {
                let error = Diagnostic::create_error(format!("two columns set `{}`", other.path.join(".")))
                    .with_label(&cell.span, "")
                    .with_label(&other.heading_span, "first set here")
                    .with_help("remove one of the columns");
                diagnostics.add_diagnostic(error);
            }
            let unprefixed_path: Vec<&str> = path.iter().map(|key| key.trim_start_matches('~')).collect();
            let separators = rules.get_separators(&unprefixed_path);
            columns.push(Column {
                index: cell.column,
                path,
                heading_span: cell.span.clone(),
                separators,
            });
        }
        diagnostics.convert_to_result(Self(columns))
    }

    /// Returns the number of keys and additional list items in `row`, without building its record.
    pub fn count_values(&self, row: &Row) -> usize {
        let count_cell_values = |cell: &Cell| match self.find_column(cell) {
            Some(column) => column.path.len() + cell.text.matches(column.separators).count(),
            None => 1,
        };
        row.cells.iter().map(count_cell_values).sum()
    }

    /// Converts `row` to a map.
    pub fn parse_record(&self, row: &Row, rules: &dyn ColumnRules) -> Result<Node, Diagnostic> {
        let is_list_cell = |cell: &Cell| {
            self.find_column(cell)
                .is_some_and(|column| column.separators.contains(&','))
        };
        row.check_quotes(rules, is_list_cell)?;
        row.check_placeholders()?;
        let mut fields = Vec::new();
        for cell in &row.cells {
            // After a space, the reader treats a quote as part of the cell's text.
            if cell.text.starts_with('"') && row.span.get_text().contains(&format!(" {}", cell.text)) {
                return Err(Diagnostic::create_error("a quoted cell has a space before its quote")
                    .with_label(&cell.span, "")
                    .with_help("remove the space"));
            }
            let Some(column) = self.find_column(cell) else {
                let message = format!("`{}` is in a column that has no heading", cell.text);
                return Err(Diagnostic::create_error(message)
                    .with_label(&cell.span, "")
                    .with_help("add a heading to the column, or quote a cell that lists several values"));
            };
            let value = parse_cell(cell, column.separators);
            fields.push(Field { column, value });
        }
        let fields: Vec<&Field> = fields.iter().collect();
        Ok(build_nested_map(&row.span, &fields, 0))
    }

    fn find_column(&self, cell: &Cell) -> Option<&Column> {
        let position = self.0.binary_search_by_key(&cell.column, |column| column.index).ok()?;
        Some(&self.0[position])
    }
}

struct Field<'a> {
    column: &'a Column,
    value: Node,
}

/// Returns a scalar if `separators` is empty, and a list otherwise.
fn parse_cell(cell: &Cell, separators: &[char]) -> Node {
    let create_scalar = |text: &str| {
        let text = Text {
            text: text.replace("\r\n", "\n").into(),
            is_plain: true,
            is_literal: false,
        };
        Node::from_value(&cell.span, Value::Text(text))
    };
    if separators.is_empty() {
        return create_scalar(&cell.text);
    }
    // A reference may have spaces inside its braces.
    let has_reference = cell.text.contains("{{");
    let is_separator = |character| separators.contains(&character) && !(character == ' ' && has_reference);
    let items = cell
        .text
        .split(is_separator)
        .map(str::trim)
        .filter(|item| !item.is_empty());
    Node::from_items(&cell.span, items.map(create_scalar))
}

/// Builds the map of `fields`, whose paths share their first `depth` keys.
fn build_nested_map(span: &Span, fields: &[&Field], depth: usize) -> Node {
    let mut entries = Vec::new();
    for (index, Field { column, value }) in fields.iter().enumerate() {
        let key = &column.path[depth];
        let has_same_key = |other: &&Field| other.column.path[depth] == *key;
        if fields[..index].iter().any(has_same_key) {
            continue;
        }
        let node = if column.path.len() == depth + 1 {
            value.clone()
        } else {
            let child_fields: Vec<&Field> = fields.iter().copied().filter(has_same_key).collect();
            build_nested_map(&value.span, &child_fields, depth + 1)
        };
        entries.push(Entry::from_source_key(key.clone(), column.heading_span.clone(), node));
    }
    Node::from_entries(span, entries)
}
