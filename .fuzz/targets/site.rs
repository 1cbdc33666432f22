//! The whole pipeline of `check`: site values, templates, Butane sections and the rules.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use firesteel::project::{Project, ProjectPaths};
use libfuzzer_sys::fuzz_target;
use tempfile::TempDir;

static SITE_DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

fuzz_target!(|bytes: &[u8]| {
    let site = SITE_DIRECTORY.path().join("site.yaml");
    fs::write(&site, bytes).unwrap();
    if let Err(error) = check_site(&ProjectPaths { site, secrets: None }) {
        // Rendering slices the source by each span.
        drop(error.to_string());
    }
});

fn check_site(paths: &ProjectPaths) -> Result<(), Box<dyn std::error::Error>> {
    let project = Project::open_site(paths)?;
    let secrets = project.load_ephemeral_secrets()?;
    project
        .create_compiler(&secrets, &secrets.user)?
        .compile_all_machines(drop)?;
    Ok(())
}
