//! A site directory and a private network namespace, in which tests run the boot server and its clients.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use firesteel::files::{Access, write_atomically};
use serde_json::Value as Json;
use tempfile::TempDir;

use crate::support::polling::poll_until;

pub const SERVER_ADDRESS: &str = "192.0.2.2:8080";
pub const FLATCAR_VERSION: &str = "4593.2.5";
pub const FCOS_VERSION: &str = "44.20260707.3.1";

const SERVER_LOG: &str = "serve.log";

/// Kills the child process on drop.
pub struct ChildGuard(pub Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct BootFixture {
    /// Keeps the namespace alive.
    namespace_process: ChildGuard,
    directory: TempDir,
}

impl BootFixture {
    /// Writes `site` to `site.yaml`, and runs `network_script` in a new namespace that has no route to the host.
    pub fn create_with_network(site: &str, network_script: &str) -> Self {
        let mut command = Command::new("unshare");
        command.arg("--net").env("PATH", build_search_path());
        if !is_root() {
            command.arg("--map-root-user");
        }
        let script = format!("ip link set lo up\n{network_script}\necho ready; exec cat");
        command.args(["sh", "-ec", &script]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut namespace_process = ChildGuard(command.spawn().unwrap());
        let stdout = BufReader::new(namespace_process.0.stdout.take().unwrap());
        assert!(stdout.lines().next().is_some(), "cannot create a network namespace");

        let fixture = Self {
            namespace_process,
            directory: TempDir::new().unwrap(),
        };
        fixture.write_file("site.yaml", site);
        let lock = format!("format: 1\nos: {{flatcar: {FLATCAR_VERSION}, fcos: {FCOS_VERSION}}}\n");
        fixture.write_file("firesteel.lock", lock);
        fixture
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Replaces the file atomically, so that a running server never reads partial contents.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.get_path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        write_atomically(&path, contents, Access::Public).unwrap();
    }

    /// Returns an empty string if the file does not exist.
    pub fn read_file(&self, name: &str) -> String {
        String::from_utf8_lossy_owned(fs::read(self.get_path(name)).unwrap_or_default())
    }

    /// Returns a command that runs `program` in the namespace and in the site directory.
    pub fn create_command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.namespace_process.0.id().to_string(), "--net"]);
        if !is_root() {
            command.args(["--user", "--preserve-credentials"]);
        }
        command
            .arg(program)
            .env_clear()
            .env("PATH", build_search_path())
            .env("HOME", self.get_path(""))
            .env("FIRESTEEL_CACHE", self.get_path("assets"))
            .current_dir(self.get_path(""))
            .stdin(Stdio::null());
        command
    }

    pub fn try_run_command(&self, script: &str) -> Output {
        self.create_command("bash").args(["-ec", script]).output().unwrap()
    }

    /// Asserts that `script` succeeds, and returns its standard output.
    #[track_caller]
    pub fn run_command(&self, script: &str) -> String {
        let output = self.try_run_command(script);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "`{script}` failed:\n{stderr}");
        String::from_utf8_lossy_owned(output.stdout)
    }

    /// Starts `script` with all of its output redirected to `log_name`, and waits until that file contains `ready_text`.
    pub fn start_process(&self, script: &str, log_name: &str, ready_text: &str) -> ChildGuard {
        let log_file = File::create(self.get_path(log_name)).unwrap();
        let mut command = self.create_command("bash");
        command.args(["-ec", script]);
        command.stdout(log_file.try_clone().unwrap()).stderr(log_file);
        let mut process = ChildGuard(command.spawn().unwrap());
        self.wait_until(ready_text, || {
            let has_exited = process.0.try_wait().unwrap().is_some();
            let log = self.read_file(log_name);
            assert!(!has_exited, "`{script}` exited:\n{log}");
            log.contains(ready_text)
        });
        process
    }

    pub fn start_server(&self, options: &str) -> ChildGuard {
        let script = format!("exec firesteel serve --listen {SERVER_ADDRESS} {options}");
        self.start_process(&script, SERVER_LOG, "serving ")
    }

    /// Polls `is_done` until it returns true. `description` names the condition in the timeout message.
    pub fn wait_until(&self, description: &str, is_done: impl FnMut() -> bool) {
        poll_until(description, is_done, || self.read_file(SERVER_LOG));
    }

    pub fn wait_for_log(&self, text: &str) {
        self.wait_until(text, || self.read_file(SERVER_LOG).contains(text));
    }

    pub fn get_status(&self) -> Json {
        let body = self.run_command(&format!("curl -fsS http://{SERVER_ADDRESS}/status.json"));
        serde_json::from_str(&body).unwrap()
    }

    pub fn get_machine_status(&self, name: &str) -> Json {
        let status = self.get_status();
        let machines = status["machines"].as_array().unwrap();
        machines.iter().find(|machine| machine["name"] == name).unwrap().clone()
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Returns a `PATH` that starts with the directory of the binary under test.
fn build_search_path() -> String {
    let binary_directory = Path::new(env!("CARGO_BIN_EXE_firesteel")).parent().unwrap();
    let inherited_path = std::env::var("PATH").unwrap();
    format!("{}:{inherited_path}:/usr/sbin:/sbin", binary_directory.display())
}
