//! The Butane fixtures: `every-section.bu` uses every section, and `every-section.ign` is Butane's output for it.

use super::Site;

pub const FIXTURE_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/butane");
pub const EVERY_SECTION_SNIPPETS: [&str; 2] = ["every-section.bu", "every-section.ign"];

/// Returns the JSON config of a worker that has the fixture `snippet`.
pub fn render_with_snippet(snippet: &str) -> String {
    let site = Site::create_lab("", "", &format!("snippets: {FIXTURE_DIRECTORY}/{snippet}"));
    site.expect_success("render w1")
}
