//! The stored files of the site `frozen`, in format 1. See `tests/cli/compatibility.rs`.

use std::fs;
use std::path::{Path, PathBuf};

use super::Site;

pub fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/cli/compatibility/format-1")
        .join(name)
}

pub fn read_fixture(name: &str) -> String {
    fs::read_to_string(get_fixture_path(name)).unwrap()
}

/// Copies the site `frozen`, with its secrets and its lock in format 1.
pub fn create_format_1_site() -> Site {
    let site = Site::create_empty();
    for name in ["site.yaml", "secrets.yaml", "firesteel.lock"] {
        site.write_file(name, read_fixture(name));
    }
    // Git does not store this mode.
    site.set_mode("secrets.yaml", 0o600);
    site
}
