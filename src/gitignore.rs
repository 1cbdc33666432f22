//! Adds files that contain keys to `.gitignore`. Git is not run, so this also covers a repository created later.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};

pub const FILE_NAME: &str = ".gitignore";
pub const MATCH_ALL: &str = "*";

/// Appends each of `patterns` to the `.gitignore` in `directory`, unless the file already has or negates it.
pub fn add_patterns(directory: &Path, patterns: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
    let path = directory.join(FILE_NAME);
    let patterns: Vec<_> = patterns.into_iter().collect();
    // Read first, since a file that needs no change may be read-only.
    if format_missing_lines(&fs::read(&path).unwrap_or_default(), &patterns).is_empty() {
        return Ok(());
    }
    tracing::debug!("appending to {}", path.display());
    append_missing_lines(&path, &patterns)
        .with_context(|| format!("cannot write {}, which keeps keys out of git", path.display()))
}

/// Reads the file again under a lock, because another process may append the same `patterns`.
fn append_missing_lines(path: &Path, patterns: &[impl AsRef<str>]) -> io::Result<()> {
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    file.lock()?;
    let mut contents = Vec::new();
    file.read_to_end(&mut contents)?;
    let mut text = format_missing_lines(&contents, patterns);
    if !contents.is_empty() && !contents.ends_with(b"\n") {
        text.insert(0, '\n');
    }
    file.write_all(text.as_bytes())
}

/// Returns the pattern that matches only the file `name` in the directory of the `.gitignore`.
pub fn escape_file_name(name: &str) -> String {
    let mut pattern = String::from("/");
    for character in name.chars() {
        match character {
            '\\' | '*' | '?' | '[' | ' ' => pattern.extend(['\\', character]),
            // A pattern cannot contain a line break, and the bytes of an invalid name are unknown here.
            '\n' | '\r' | char::REPLACEMENT_CHARACTER => pattern.push('*'),
            _ => pattern.push(character),
        }
    }
    pattern
}

/// Returns whether `absolute_directory` or one of its ancestors contains `.git`.
pub fn is_in_work_tree(absolute_directory: &Path) -> bool {
    absolute_directory
        .ancestors()
        .any(|ancestor| ancestor.join(".git").exists())
}

fn format_missing_lines(contents: &[u8], patterns: &[impl AsRef<str>]) -> String {
    let contents = String::from_utf8_lossy(contents);
    if contents.lines().next_back() == Some(MATCH_ALL) {
        return String::new();
    }
    let existing_patterns: HashSet<_> = contents
        .lines()
        .map(|line| line.trim_start_matches(['!', '/']))
        .collect();
    let mut missing_lines = String::new();
    for pattern in patterns.iter().map(AsRef::as_ref) {
        if !existing_patterns.contains(pattern.trim_start_matches('/')) {
            missing_lines.extend([pattern, "\n"]);
        }
    }
    missing_lines
}
