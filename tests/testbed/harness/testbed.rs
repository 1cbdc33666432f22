//! One site on a LAN: its directory, its builds, and commands in the LAN's namespaces.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::lan::{Lan, get_repository_path};
use super::wait::assert_success;

/// Runs the script that follows with a timeout, so that no script blocks a test indefinitely.
const SHELL_COMMAND: [&str; 7] = ["timeout", "--verbose", "900", "bash", "-eo", "pipefail", "-c"];

/// One site on one LAN. The LAN is destroyed when its last site is dropped.
pub struct Testbed {
    lan: Arc<Lan>,
    site_name: String,
}

impl Testbed {
    /// Starts a LAN whose site has not been built.
    pub fn create_empty() -> Self {
        let lan = Lan::create_directory();
        // `new` requires an empty directory, so the site directory cannot exist yet.
        assert_success(read_stdout(lan.create_command(), &["new"]));
        Self {
            lan: Arc::new(lan),
            site_name: "main".into(),
        }
    }

    /// Adds a site with separate secrets to the same LAN. Machine names must be unique across the LAN.
    pub fn add_site(&self, site_name: &str) -> Self {
        Self {
            lan: self.lan.clone(),
            site_name: site_name.into(),
        }
    }

    /// Builds or rebuilds the site from `site_text`. Existing hosts keep their disks, and new hosts are powered off.
    pub fn build_site(&self, site_text: &str) {
        self.build_site_file(self.write_site(site_text));
    }

    /// Builds the site file at `path`, absolute or relative to the repository root. Writes nothing in its directory.
    pub fn build_site_file(&self, path: impl AsRef<Path>) {
        let path = get_repository_path(path);
        assert_success(self.run_subcommand(&["build", path.to_str().unwrap()]));
    }

    /// Replaces the text that [`Self::build_site`] was given, without building it.
    pub(super) fn write_site(&self, site_text: &str) -> PathBuf {
        self.write_file("input.yaml", site_text)
    }

    /// Sets YAML that overrides the site and the testbed's keys (`downloads`, `registries`...) in later builds.
    pub fn set_overrides(&self, yaml: &str) {
        self.write_file("overrides.yaml", yaml);
    }

    /// Resolves `name` against the site directory, which has `site.yaml`, `secrets.yaml` and `out/`.
    pub fn get_path(&self, name: &str) -> PathBuf {
        self.get_lan_path("sites").join(&self.site_name).join(name)
    }

    /// Resolves `name` against the testbed directory, `$TESTBED`.
    pub fn get_lan_path(&self, name: &str) -> PathBuf {
        self.lan.directory.join(name)
    }

    /// Writes a file in the site directory, and returns its path.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.get_path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Reads a file in the site directory.
    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.get_path(name)).unwrap()
    }

    /// Returns the output of `firesteel show` for each machine of the last build, in the site's order.
    pub(super) fn read_machines(&self) -> Vec<Value> {
        serde_json::from_str(&self.read_file("machines.json")).unwrap()
    }

    /// Serves `contents` at `http://lan.test/NAME`.
    pub fn serve_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.get_lan_path("downloads").join(name);
        // The default downloads are symlinks into the cache, which must not be modified.
        let _ = fs::remove_file(&path);
        fs::write(path, contents).unwrap();
    }

    /// Adds a record to the LAN's DNS server, which listens on every `dns` address of the site.
    pub fn add_dns_record(&self, name: &str, address: &str) {
        fs::write(self.get_lan_path("names").join(name), format!("{address} {name}\n")).unwrap();
    }

    /// Runs `script` in the site directory and the LAN's network namespace, with the real machine's file system.
    ///
    /// The bridge is `lan`. `firesteel`, `kubectl` and the programs of `testbed/cluster/assets/tools` are on the PATH.
    #[track_caller]
    pub fn run_on_lan(&self, script: &str) -> String {
        assert_success(self.try_run_on_lan(script))
    }

    pub fn try_run_on_lan(&self, script: &str) -> Result<String> {
        self.run_shell(&["lan"], script)
    }

    /// Runs `script` on the LAN in the background, with its output in `NAME.log` in the site directory.
    pub fn spawn_on_lan(&self, name: &str, script: &str) {
        self.write_file(&format!("{name}.sh"), script);
        self.run_on_lan(&format!("setsid --fork bash {name}.sh </dev/null &>{name}.log"));
    }

    /// Returns a command that runs `program` as [`Self::run_on_lan`] would.
    pub fn create_lan_command(&self, program: &str) -> Command {
        let mut command = self.create_site_command();
        command.args(["lan", program]);
        command
    }

    /// Runs `script` through the subcommand `lan` or `run HOST`.
    pub(super) fn run_shell(&self, subcommand: &[&str], script: &str) -> Result<String> {
        self.run_subcommand(&[subcommand, &SHELL_COMMAND, &[script]].concat())
    }

    pub(super) fn run_subcommand(&self, arguments: &[&str]) -> Result<String> {
        read_stdout(self.create_site_command(), arguments)
    }

    fn create_site_command(&self) -> Command {
        let site_directory = self.get_path("");
        fs::create_dir_all(&site_directory).unwrap();
        let mut command = self.lan.create_command();
        command.current_dir(site_directory).env("TESTBED_SITE", &self.site_name);
        command
    }
}

/// Runs the `testbed` command with `arguments`, and returns its trimmed standard output.
fn read_stdout(mut command: Command, arguments: &[&str]) -> Result<String> {
    let output = command.args(arguments).output()?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "testbed {}: {}\n{stdout}{stderr}",
        arguments.join(" "),
        output.status
    );
    Ok(stdout.trim().into())
}
