//! Runs the examples in the `--help` text of every command, and checks their results.

mod expectations;
pub mod runner;
mod sandbox;

use runner::{Verbosity, list_commands, read_help_examples, run_all_examples, run_example};

#[test]
fn runs_every_help_example() {
    let runs = run_all_examples(Verbosity::Default);
    for step in runs.iter().flat_map(|run| &run.steps) {
        assert!(
            !step.has_debug_log(),
            "`{}` printed a debug log:\n{}",
            step.script,
            step.stderr
        );
    }
}

#[test]
fn provides_example_of_every_command() {
    let commands = list_commands();
    assert!(commands.len() > 30, "{commands:?}");
    for command in commands {
        let examples = read_help_examples(&command);
        let has_example = examples.iter().any(|example| example.contains(&command));
        assert!(
            has_example,
            "`{command} --help` has no example of that command: {examples:?}"
        );
    }
}

#[test]
fn detects_broken_examples() {
    for (example, expected_error) in [
        ("firesteel check --strikt", "unexpected argument '--strikt'"),
        ("firesteel render", "required arguments were not provided"),
        ("firesteel explain w1 network.dnss", "no layer sets `network.dnss`"),
        ("firesteel build && ls output/", "output/"),
        ("firesteel build -o elsewhere", "expected the file out/cp1.ign"),
        ("firesteel sources url | wget --input-file -", "invalid value 'url'"),
        // These commands fail in the sandbox, but the test must still notice a different failure.
        ("firesteel vm up cp9", "cp9"),
        (
            "firesteel fetch && firesteel serve --listen 192.0.2.2",
            "invalid value '192.0.2.2'",
        ),
    ] {
        let Err(error) = run_example(example, Verbosity::Default) else {
            panic!("the broken example `{example}` passed");
        };
        crate::support::assert_contains(&format!("{error:#}"), expected_error);
    }
}
