//! The lifetime of one testbed directory and its LAN.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, thread};

/// Runs `testbed down` when dropped, after printing the hosts' logs if the test has failed.
pub struct Lan {
    pub directory: PathBuf,
}

impl Lan {
    /// Creates the empty directory in which `testbed new` starts the LAN.
    pub fn create_directory() -> Self {
        let directory = tempfile::Builder::new()
            .prefix("firesteel-testbed-")
            .tempdir_in("/var/tmp")
            .unwrap();
        Self {
            directory: directory.keep(),
        }
    }

    /// Returns a `testbed` command for this LAN, with no arguments.
    pub fn create_command(&self) -> Command {
        let mut command = Command::new(get_repository_path("testbed/cluster/testbed"));
        command
            .env("TESTBED", &self.directory)
            .env("FIRESTEEL", env!("CARGO_BIN_EXE_firesteel"))
            .stdin(Stdio::null());
        if !should_keep_after_failure() {
            command.env("TESTBED_OWNER_PID", std::process::id().to_string());
        }
        command
    }
}

impl Drop for Lan {
    fn drop(&mut self) {
        if thread::panicking() {
            if let Ok(report) = self.create_command().arg("report").output() {
                eprintln!("{}", String::from_utf8_lossy(&report.stdout));
            }
            if should_keep_after_failure() {
                let directory = self.directory.display();
                eprintln!("the testbed is still running: TESTBED={directory} testbed/cluster/testbed");
                return;
            }
        }
        let _ = self.create_command().arg("down").status();
        // If `testbed new` failed, `down` leaves the empty directory.
        let _ = fs::remove_dir(&self.directory);
    }
}

fn should_keep_after_failure() -> bool {
    std::env::var_os("TESTBED_KEEP").is_some()
}

/// Resolves `path` against the repository root.
pub fn get_repository_path(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
