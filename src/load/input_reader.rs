//! Reads input files up to a size limit, and records their paths.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::diagnostic::{Diagnostic, Source};
use crate::site::resolve_site_path;
use crate::tree::Spanned;

const MAX_FILE_BYTES: u64 = 32 << 20;

#[derive(Default)]
pub struct InputReader {
    /// Every requested path, including those of missing files. The boot server watches them for changes.
    pub paths: Vec<PathBuf>,
}

impl InputReader {
    /// Resolves a `path` that is written in a site file.
    pub fn resolve_path(&self, path: &Spanned<String>) -> PathBuf {
        resolve_site_path(&path.span, path)
    }

    /// Reads the file at a `path` that is written in a site file. An error is labelled with the span of `path`.
    pub fn read_referenced_bytes(&mut self, path: &Spanned<String>) -> Result<Vec<u8>, Diagnostic> {
        let result = self.read_bytes(&self.resolve_path(path));
        result.map_err(|error| add_path_context(error, path))
    }

    /// Like [`Self::read_referenced_bytes`], for a text file.
    pub fn read_referenced_source(&mut self, path: &Spanned<String>) -> Result<Source, Diagnostic> {
        let result = self.read_source(&self.resolve_path(path));
        result.map_err(|error| add_path_context(error, path))
    }

    /// Reads the UTF-8 file at `path`, and removes any byte order mark.
    pub fn read_source(&mut self, path: &Path) -> Result<Source, Diagnostic> {
        let bytes = self.read_bytes(path)?;
        match str::from_utf8(&bytes) {
            Ok(text) => Ok(Source::from_text(path, text.trim_start_matches('\u{feff}'))),
            Err(error) => {
                let line_number = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
                let message = format!("{}:{line_number} is not UTF-8 text", path.display());
                Err(Diagnostic::create_error(message).with_help("save the file as UTF-8"))
            }
        }
    }

    fn read_bytes(&mut self, path: &Path) -> Result<Vec<u8>, Diagnostic> {
        tracing::debug!("reading {}", path.display());
        self.paths.push(path.to_owned());
        let mut bytes = Vec::new();
        let result = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        let message = match result {
            Ok(size) if size as u64 <= MAX_FILE_BYTES => return Ok(bytes),
            Ok(_) => format!("{} exceeds the limit of {} MiB", path.display(), MAX_FILE_BYTES >> 20),
            Err(error) => format!("cannot read {}: {error}", path.display()),
        };
        Err(Diagnostic::create_error(message))
    }
}

fn add_path_context(error: Diagnostic, path: &Spanned<String>) -> Diagnostic {
    let help = if path.contains("{{") {
        "a path cannot contain references"
    } else {
        "a path is relative to the file that contains it"
    };
    error.with_label(&path.span, "").with_default_help(help)
}
