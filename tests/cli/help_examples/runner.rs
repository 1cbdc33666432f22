//! Extracts the examples from `--help`, and runs them step by step in a sandbox.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader};
use std::process::{Output, Stdio};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use rustix::process::{Pid, Signal, kill_process};

use super::expectations::{Expected, find_expected_result};
pub use super::sandbox::USER_SECRET;
use super::sandbox::{build_shell_command, confine_step, prepare_site};
use crate::support::Site;
use crate::support::boot_server::{parse_listen_address, send_request};

#[derive(Clone, Copy, PartialEq)]
pub enum Verbosity {
    Default,
    /// Adds `-v` after the last subcommand.
    Verbose,
}

/// An example whose steps all gave the expected result.
pub struct ExampleRun {
    pub site: Site,
    pub steps: Vec<StepRun>,
}

pub struct StepRun {
    /// The command that the step runs, such as `firesteel vm up`. `None` for another program.
    pub command: Option<String>,
    pub script: String,
    pub stderr: String,
}

impl StepRun {
    pub fn has_debug_log(&self) -> bool {
        self.stderr.lines().any(|line| line.contains("DEBUG "))
    }
}

/// Returns `firesteel` and each of its subcommands, such as `firesteel vm up`. A parent precedes its subcommands.
pub fn list_commands() -> Vec<String> {
    fn collect_commands(name: String, parser: &clap::Command, commands: &mut Vec<String>) {
        commands.push(name.clone());
        for subcommand in parser.get_subcommands() {
            collect_commands(format!("{name} {}", subcommand.get_name()), subcommand, commands);
        }
    }
    let mut commands = Vec::new();
    collect_commands("firesteel".into(), &firesteel::cli::build_parser(), &mut commands);
    commands
}

/// Returns the lines below `Example:` or `Examples:` in the help of `command`, with continuation lines joined.
pub fn read_help_examples(command: &str) -> Vec<String> {
    let help = Site::create_empty().expect_success(&format!("{} --help", command.trim_prefix("firesteel")));
    let help = help.replace("\\\n", "");
    let lines = help.lines().skip_while(|line| !line.starts_with("Example")).skip(1);
    let normalize_spaces = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    lines.map(normalize_spaces).collect()
}

/// Runs the examples of every command, and panics with a list of those that fail.
pub fn run_all_examples(verbosity: Verbosity) -> Vec<ExampleRun> {
    let examples: BTreeSet<_> = list_commands()
        .iter()
        .flat_map(|command| read_help_examples(command))
        .collect();
    let results: Vec<_> = examples
        .par_iter()
        .map(|example| run_example(example, verbosity))
        .collect();
    let errors = results.iter().filter_map(|result| result.as_ref().err());
    let messages: Vec<_> = errors.map(|error| format!("{error:#}")).collect();
    assert!(
        messages.is_empty(),
        "{} examples failed:\n{}",
        messages.len(),
        messages.join("\n\n")
    );
    results.into_iter().flatten().collect()
}

/// Runs each step of `example` separately, so that a step runs even if the step before `&&` is expected to fail.
pub fn run_example(example: &str, verbosity: Verbosity) -> Result<ExampleRun> {
    let site = prepare_site(example);
    let mut steps = Vec::new();
    for step in example.split(" && ") {
        steps.push(run_step(&site, step, verbosity).with_context(|| format!("`{step}` in `{example}`"))?);
    }
    Ok(ExampleRun { site, steps })
}

fn run_step(site: &Site, step: &str, verbosity: Verbosity) -> Result<StepRun> {
    let expected = find_expected_result(step).context("add the expected result to expectations.rs")?;
    let mut script = confine_step(site, step);
    let command = list_commands()
        .into_iter()
        .rfind(|command| format!("{step} ").contains(&format!("{command} ")));
    if let Some(command) = &command
        && verbosity == Verbosity::Verbose
    {
        script = script.replacen(command, &format!("{command} -v"), 1);
    }
    if step.starts_with("source ") {
        // A process substitution has no exit status, so print the completions that the script has defined.
        script += "; complete -p firesteel";
    }
    let stderr = if let Expected::Server = expected {
        run_server(site, &script)?
    } else {
        let output = build_shell_command(site, &script).output()?;
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        check_result(site, expected, &output).with_context(|| format!("standard error:\n{stderr}"))?;
        stderr
    };
    Ok(StepRun {
        command,
        script,
        stderr,
    })
}

/// Starts the server of `script`, checks that it responds, and stops it. Returns the server's log.
fn run_server(site: &Site, script: &str) -> Result<String> {
    let mut command = build_shell_command(site, &format!("exec timeout 180 {script} 2>&1"));
    let mut server = command.stdout(Stdio::piped()).spawn()?;
    let mut log_reader = BufReader::new(server.stdout.take().unwrap());
    let mut log = String::new();
    while parse_listen_address(&log).is_none() && log_reader.read_line(&mut log)? > 0 {}
    let response = parse_listen_address(&log).map(|address| send_request(address, "GET /healthz HTTP/1.0"));
    kill_process(Pid::from_child(&server), Signal::TERM)?;
    log += &io::read_to_string(log_reader)?;
    server.wait()?;

    let response = response.with_context(|| format!("the server did not start:\n{log}"))?;
    ensure!(
        response.starts_with("HTTP/1.0 200"),
        "expected status 200, got:\n{response}"
    );
    Ok(log)
}

fn check_result(site: &Site, expected: &Expected, output: &Output) -> Result<()> {
    let expected_code = if let Expected::Error(_) = expected { 1 } else { 0 };
    ensure!(
        output.status.code() == Some(expected_code),
        "expected exit code {expected_code}, got {}",
        output.status
    );
    // The debug log is excluded, because it could contain the expected text.
    let stderr = String::from_utf8_lossy(&output.stderr);
    let messages: String = stderr
        .split_inclusive('\n')
        .filter(|line| !line.contains("DEBUG "))
        .collect();
    let (actual_text, expected_text) = match *expected {
        Expected::Output(text) => (String::from_utf8_lossy(&output.stdout).into_owned() + &messages, text),
        Expected::Error(text) => (messages, text),
        Expected::File(path, text) => {
            ensure!(site.get_path(path).is_file(), "expected the file {path}");
            (site.read_file(path), text)
        }
        Expected::Server => unreachable!("a server has no exit code"),
    };
    ensure!(
        actual_text.contains(expected_text),
        "expected `{expected_text}` in:\n{actual_text}"
    );
    Ok(())
}
