//! Shared fixtures and assertions. [`Site`] is a temporary directory in which tests run the `firesteel` binary.
#![allow(dead_code, reason = "each test target uses a different subset")]

pub mod audit;
pub mod boot_server;
pub mod boot_site;
pub mod butane;
pub mod format_1;
pub mod mirror_server;
pub mod polling;
pub mod push_fixture;
pub mod random_site;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Output;

use assert_cmd::Command;
use firesteel::ignition::Config;
use tempfile::TempDir;

pub const LAB_SITE: &str = include_str!("../../examples/lab/site.yaml");
pub const HA_SITE: &str = include_str!("../../examples/ha/site.yaml");

/// The files that commands create in a site's directory.
const GENERATED_FILES: [&str; 4] = ["out", ".firesteel", "secrets.yaml", "firesteel.lock"];

pub struct Site {
    directory: TempDir,
}

impl Site {
    pub fn create_empty() -> Self {
        Self {
            directory: tempfile::tempdir().unwrap(),
        }
    }

    /// Creates a site whose site.yaml is `text`.
    pub fn from_text(text: &str) -> Self {
        let site = Self::create_empty();
        site.write_file("site.yaml", text);
        site
    }

    /// Creates the lab example, with lines added to its `cluster` and `defaults` sections and to the machine `w1`.
    pub fn create_lab(cluster_lines: &str, defaults_lines: &str, w1_lines: &str) -> Self {
        let mut text = LAB_SITE.to_owned();
        for (anchor, indent, lines) in [
            ("  name: lab\n", "  ", cluster_lines),
            ("defaults:\n", "  ", defaults_lines),
            ("  - name: w1\n", "    ", w1_lines),
        ] {
            text = text.replacen(anchor, &format!("{anchor}{}", indent_lines(indent, lines)), 1);
        }
        Self::from_text(&text)
    }

    /// Copies the example `name`, without the files that an earlier build generated.
    pub fn copy_example(name: &str) -> Self {
        let site = Self::create_empty();
        let directory = get_examples_directory().join(name);
        for file_name in list_file_names(&directory) {
            if !GENERATED_FILES.contains(&file_name.as_str()) {
                site.write_file(&file_name, fs::read(directory.join(&file_name)).unwrap());
            }
        }
        site
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.get_path(name).parent().unwrap()).unwrap();
        fs::write(self.get_path(name), contents).unwrap();
        self
    }

    pub fn with_file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.write_file(name, contents);
        self
    }

    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.get_path(name)).unwrap()
    }

    /// Returns the permission bits of the file `name`.
    pub fn read_mode(&self, name: &str) -> u32 {
        self.get_path(name).metadata().unwrap().permissions().mode() & 0o777
    }

    pub fn set_mode(&self, name: &str, mode: u32) -> &Self {
        fs::set_permissions(self.get_path(name), Permissions::from_mode(mode)).unwrap();
        self
    }

    /// Replaces the first occurrence of `from` in site.yaml with `to`.
    #[track_caller]
    pub fn edit_site(&self, from: &str, to: &str) -> &Self {
        let text = self.read_file("site.yaml");
        assert!(text.contains(from), "the site has no `{from}`");
        self.write_file("site.yaml", text.replacen(from, to, 1))
    }

    /// Returns `firesteel` with the whitespace-separated `arguments`. The site is its working and home directory.
    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_firesteel"));
        command
            .current_dir(&self.directory)
            .env("HOME", self.directory.path())
            .args(arguments.split_whitespace());
        command
    }

    /// Runs `firesteel`, asserts that it succeeds, and returns its standard output.
    #[track_caller]
    pub fn expect_success(&self, arguments: &str) -> String {
        self.capture_stdout(arguments, 0)
    }

    /// Runs `firesteel`, asserts its exit code, and returns its standard output.
    #[track_caller]
    pub fn capture_stdout(&self, arguments: &str, expected_code: i32) -> String {
        let result = self.build_command(arguments).assert().code(expected_code);
        String::from_utf8(result.get_output().stdout.clone()).unwrap()
    }

    /// Runs `firesteel`, asserts its exit code, and returns its standard error.
    #[track_caller]
    pub fn expect_exit_code(&self, arguments: &str, expected_code: i32) -> String {
        let result = self.build_command(arguments).assert().code(expected_code);
        String::from_utf8(result.get_output().stderr.clone()).unwrap()
    }

    /// Runs `build`, asserts that it fails without creating a file, and returns its standard error.
    #[track_caller]
    pub fn expect_build_failure(&self) -> String {
        let expected_files = list_file_names(self.directory.path());
        let stderr = self.expect_exit_code("build", 1);
        assert_eq!(
            list_file_names(self.directory.path()),
            expected_files,
            "the failed build created a file"
        );
        stderr
    }

    /// Runs the bash `script` in the site's directory, with `firesteel` as `$0`. `launcher` is a command prefix.
    pub fn try_run_script(&self, launcher: &[&str], script: &str) -> Output {
        let mut command = std::process::Command::new("env");
        command
            .args(launcher)
            .args(["bash", "-ec", script, env!("CARGO_BIN_EXE_firesteel")])
            .current_dir(&self.directory)
            .env("HOME", self.directory.path())
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env_remove("XDG_CONFIG_HOME");
        command.output().unwrap()
    }

    /// Like [`Self::try_run_script`], but asserts that `script` succeeds, and returns its standard output.
    #[track_caller]
    pub fn run_script(&self, script: &str) -> String {
        let output = self.try_run_script(&[], script);
        assert!(
            output.status.success(),
            "{script}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// Returns the paths of the hidden files under the site that contain a private key or a config.
    pub fn list_hidden_key_files(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for entry in walkdir::WalkDir::new(self.directory.path()) {
            let entry = entry.unwrap();
            if entry.file_type().is_file() && entry.file_name().to_string_lossy().starts_with('.') {
                let text = String::from_utf8_lossy_owned(fs::read(entry.path()).unwrap());
                if ["PRIVATE KEY", "client-key-data", "\"ignition\""]
                    .iter()
                    .any(|marker| text.contains(marker))
                {
                    paths.push(entry.into_path());
                }
            }
        }
        paths
    }

    #[track_caller]
    pub fn render_config(&self, machine: &str) -> Config {
        serde_json::from_str(&self.expect_success(&format!("render {machine}"))).unwrap()
    }

    /// Returns the contents of the file or unit `path` in the config of `machine`.
    #[track_caller]
    pub fn render_file(&self, machine: &str, path: &str) -> String {
        read_config_text(&self.render_config(machine), path)
    }
}

/// Returns the contents of the file or unit `path` in `config`.
#[track_caller]
pub fn read_config_text(config: &Config, path: &str) -> String {
    match (config.find_unit(path), config.find_file(path)) {
        (Some(unit), _) => unit.contents.clone().unwrap(),
        (_, Some(file)) => String::from_utf8(file.contents.decode_contents().unwrap()).unwrap(),
        _ => panic!("the config has no {path}"),
    }
}

/// Prefixes each line of `text` with `indent`, and terminates each with a newline.
pub fn indent_lines(indent: &str, text: &str) -> String {
    text.lines().map(|line| format!("{indent}{line}\n")).collect()
}

/// Returns the sorted names of the entries of `directory`.
pub fn list_file_names(directory: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        names.push(entry.unwrap().file_name().into_string().unwrap());
    }
    names.sort();
    names
}

pub fn list_examples() -> Vec<String> {
    list_file_names(&get_examples_directory())
}

fn get_examples_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected `{expected}` in:\n{text}");
}

#[track_caller]
pub fn assert_not_contains(text: &str, unexpected: &str) {
    assert!(!text.contains(unexpected), "unexpected `{unexpected}` in:\n{text}");
}
