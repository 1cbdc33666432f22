//! Parses CSV as spreadsheets export it: optional title rows, a header of dotted keys, then one record per row.

mod columns;
mod rows;
mod rules;

use std::sync::Arc;

use super::node::Node;
use crate::diagnostic::{Diagnostic, Diagnostics, Source, Span};
use columns::Columns;
use rows::{Row, read_rows};
pub use rules::ColumnRules;

/// On a tie, the last delimiter is selected.
const DELIMITERS: [u8; 3] = *b"\t;,";
/// The header must be among this many first non-empty rows.
const MAX_HEADER_SEARCH_ROWS: usize = 50;
/// Each key of a dotted heading and each list item counts as a value.
const MAX_VALUES: usize = 2_000_000;
const MAX_ERRORS: usize = 20;

/// Returns a map for each data row of `source`, up to `max_records`. An empty cell sets no key.
///
/// A row that contains an address ([`ColumnRules::is_address`]) is either parsed or reported as an error, unless it is
/// unambiguously a comment.
pub fn parse_records(source: Source, max_records: usize, rules: &dyn ColumnRules) -> Result<Vec<Node>, Diagnostics> {
    let source = Arc::new(source);
    // The correct delimiter is the one that splits the header into the most columns.
    let tables = DELIMITERS
        .into_iter()
        .filter_map(|delimiter| split_at_header(read_rows(&source, delimiter), rules));
    let Some(table) = tables.max_by_key(|table| table.header.cells.len()) else {
        return Err(create_missing_header_error(&source, rules).into());
    };
    let columns = Columns::from_header(&table.header, rules)?;
    let first_column = table.header.cells[0].column;

    let mut diagnostics = Diagnostics::default();
    for row in &table.title_rows {
        diagnostics.collect_errors(check_skipped_row(row, first_column, rules, "is above the header"));
    }
    let mut records = Vec::new();
    let mut value_count = 0;
    for row in table.data_rows.filter(|row| !row.has_same_cells(&table.header)) {
        if records.len() == max_records || diagnostics.0.len() >= MAX_ERRORS {
            break;
        }
        if row.starts_with_hash() {
            diagnostics.collect_errors(check_skipped_row(&row, first_column, rules, "starts with `#`"));
            continue;
        }
        value_count += columns.count_values(&row);
        if value_count > MAX_VALUES {
            let error = Diagnostic::create_error(format!("this file exceeds the limit of {MAX_VALUES} values"));
            return Err(error.with_label(&row.span, "").into());
        }
        records.extend(diagnostics.collect_errors(columns.parse_record(&row, rules)));
    }
    diagnostics.convert_to_result(records)
}

struct Table<I> {
    title_rows: Vec<Row>,
    header: Row,
    data_rows: I,
}

fn split_at_header<I: Iterator<Item = Row>>(mut rows: I, rules: &dyn ColumnRules) -> Option<Table<I>> {
    let required_heading = rules.get_required_heading();
    let mut title_rows = Vec::new();
    while title_rows.len() < MAX_HEADER_SEARCH_ROWS {
        let row = rows.next()?;
        let has_required_heading = row
            .cells
            .iter()
            .any(|cell| cell.text.eq_ignore_ascii_case(required_heading));
        if has_required_heading && !row.is_comment(0, rules) {
            return Some(Table {
                title_rows,
                header: row,
                data_rows: rows,
            });
        }
        title_rows.push(row);
    }
    None
}

fn create_missing_header_error(source: &Arc<Source>, rules: &dyn ColumnRules) -> Diagnostic {
    let (heading, example) = (rules.get_required_heading(), rules.get_example_header());
    Diagnostic::create_error(format!("this file has no header with a `{heading}` column"))
        .with_label(&Span::from_range(source, 0..source.text.len()), "")
        .with_help(format!("start the file with a row of keys, such as `{example}`"))
}

/// Returns an error if skipping `row` could lose a record. `reason` completes the phrase "this row ...".
fn check_skipped_row(row: &Row, first_column: usize, rules: &dyn ColumnRules, reason: &str) -> Result<(), Diagnostic> {
    row.check_quotes(rules, |_| false)?;
    if row.is_comment(first_column, rules) {
        return Ok(());
    }
    row.check_placeholders()?;
    let Some((address, cell)) = row.find_address(rules) else {
        return Ok(());
    };
    let message = format!("this row has the address {address} but {reason}, so it would be skipped");
    let help = format!(
        "put the row below the header and set its `{}`; to skip it, start it with `#` and a space",
        rules.get_required_heading()
    );
    Err(Diagnostic::create_error(message)
        .with_label(&cell.span, "")
        .with_help(help))
}
