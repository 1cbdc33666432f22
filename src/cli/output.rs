//! Prints results on standard output and messages on standard error.

use std::fmt;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use crate::diagnostic::{Diagnostic, Severity};
use crate::project::{Project, extract_diagnostics, format_diagnostics};

const COLUMN_SEPARATOR: &str = "  ";

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Ends the process with exit code 1 and no further message.
#[derive(Debug, thiserror::Error)]
#[error("the errors were already reported")]
pub struct AlreadyReported;

/// The reader of standard output has exited, as `head` does. Ends the process with exit code 0.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
struct PipeClosed;

/// Writes `bytes` to standard output unchanged.
pub fn print_result(bytes: impl AsRef<[u8]>) -> Result<()> {
    write_result(io::stdout().lock(), bytes.as_ref())
}

/// Writes `text` to standard output. Its ANSI styles are removed unless the output is a colour terminal.
pub fn print_styled_result(text: &str) -> Result<()> {
    write_result(anstream::stdout().lock(), text.as_bytes())
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_result(serde_json::to_string_pretty(value)? + "\n")
}

/// Writes `bytes`, which contain private keys, to `path`. `-` and `None` select standard output.
pub fn write_private_result(project: &Project, path: Option<&Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
    if let Some(path) = path
        && path != "-"
    {
        return project.write_key_file(path, bytes.as_ref());
    }
    project.restrict_redirected_stdout()?;
    print_result(bytes)
}

fn write_result(mut stdout: impl Write, bytes: &[u8]) -> Result<()> {
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(PipeClosed.into()),
        Err(error) => Err(anyhow::Error::new(error).context("cannot write to standard output")),
    }
}

/// Writes `message` and a newline to standard error.
pub fn print_message(message: impl fmt::Display) {
    // A failure to write to standard error cannot be reported.
    let _ = writeln!(anstream::stderr(), "{message}");
}

pub fn print_diagnostics(diagnostics: &[Diagnostic]) {
    if !diagnostics.is_empty() {
        print_message(format_diagnostics(diagnostics, true));
    }
}

/// Formats `header` and `rows` as left-aligned columns.
pub fn format_table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).collect();
    let mut column_widths = [0; N];
    for row in &rows {
        for (width, cell) in column_widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let mut table = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(column_widths) {
            line += &format!("{cell:width$}{COLUMN_SEPARATOR}");
        }
        table += line.trim_end();
        table.push('\n');
    }
    table
}

/// Formats `count` with the singular or plural of `noun`: "1 machine", "2 machines".
pub fn format_count(count: usize, noun: &str) -> String {
    let suffix = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{suffix}")
}

/// Prints `error`, and returns the exit code of the process.
pub fn report_failure(error: &anyhow::Error) -> ExitCode {
    if error.is::<PipeClosed>() {
        return ExitCode::SUCCESS;
    }
    if !error.is::<AlreadyReported>() {
        // Warnings are omitted until the errors are fixed.
        let mut errors = extract_diagnostics(error);
        errors.retain(|diagnostic| diagnostic.severity == Severity::Error);
        print_diagnostics(&errors);
    }
    ExitCode::FAILURE
}
