//! Network boot tests that need only plain HTTP on loopback.
//!
//! Tests that need a machine's source address are in `tests/tools/boot/`. `tests/testbed/boot/` boots VMs.

mod assets;
mod install_command;
mod logging;
mod serving;
mod state;

use crate::support::Site;

/// Runs `script` in the directory of `site`, and asserts that it succeeds.
#[track_caller]
fn run_script(site: &Site, script: &str) {
    let mut command = assert_cmd::Command::new("sh");
    command.args(["-ec", script]).current_dir(site.get_path(""));
    command.assert().success();
}
