//! Reads the inputs of a build: the site with every file that it references, the secrets and the lock.

mod blank_keys;
mod embed;
mod input_reader;
pub mod secrets;
mod site;

use std::path::Path;

use crate::diagnostic::Diagnostics;
use crate::site::Lock;
use crate::tree::yaml;
pub use input_reader::InputReader;
pub use site::load_site;

/// Reads the lock file at `path`. Returns an empty lock if the file does not exist.
pub fn load_lock(path: &Path, reader: &mut InputReader) -> Result<Lock, Diagnostics> {
    if !path.exists() {
        return Ok(Lock::default());
    }
    let root = yaml::parse_document(reader.read_source(path)?)?;
    Lock::from_node(&root)
}
