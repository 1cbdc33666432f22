//! Configs with Butane snippets pass `ignition-validate`.

use assert_cmd::Command;

use crate::support::butane::{EVERY_SECTION_SNIPPETS, render_with_snippet};

#[test]
fn validates_configs_with_every_butane_section() {
    for snippet in EVERY_SECTION_SNIPPETS {
        let config = render_with_snippet(snippet);
        Command::new("ignition-validate")
            .arg("-")
            .write_stdin(config)
            .assert()
            .success();
    }
}
