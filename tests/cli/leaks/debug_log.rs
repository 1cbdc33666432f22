//! Every command accepts `-v` and prints a debug log, which contains no key and no user secret.

use std::collections::BTreeSet;
use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use firesteel::ignition::Config;
use firesteel::ignition::secret::SecretFinder;

use super::fixture::{TOKEN, create_site};
use crate::help_examples::runner::{USER_SECRET, Verbosity, list_commands, run_all_examples};
use crate::support::push_fixture::install_machines;
use crate::support::{Site, assert_contains};

/// Text that occurs in any private key, kubeconfig or config, including those that no file stores.
const KEY_MARKERS: [&str; 3] = ["PRIVATE KEY", "client-key-data", "data:;base64"];
/// Shorter base64 strings, such as the last line of a PEM block, could occur in a log by chance.
const MIN_SECRET_LENGTH: usize = 40;

/// Returns the base64 strings in the secrets files, private key files and kubeconfigs under `site`, and in the
/// private keys of its configs.
fn collect_secrets(site: &Site) -> Vec<String> {
    let mut texts = Vec::new();
    for entry in walkdir::WalkDir::new(site.get_path("")).into_iter().flatten() {
        if !entry.file_type().is_file() {
            continue;
        }
        let text = String::from_utf8_lossy_owned(fs::read(entry.path()).unwrap());
        match serde_json::from_str::<Config>(&text) {
            Ok(config) => texts.extend(
                config
                    .storage
                    .files
                    .iter()
                    .filter_map(|file| file.contents.decode_text()),
            ),
            Err(_) => texts.push(text),
        }
    }
    texts.retain(|text| text.contains("-----BEGIN PRIVATE KEY") || text.contains("client-key-data: "));

    let mut secrets = BTreeSet::new();
    for word in texts.iter().flat_map(|text| text.split(['\n', ' ', '"'])) {
        if word.len() >= MIN_SECRET_LENGTH
            && let Ok(bytes) = BASE64_STANDARD.decode(word)
        {
            secrets.insert(word.to_owned());
            // The seed and the encryption key could also be logged as bytes.
            if bytes.len() == 32 {
                secrets.extend([hex::encode(&bytes), format!("{bytes:?}")]);
            }
        }
    }
    secrets.into_iter().collect()
}

/// Returns the lines of `log` that contain, in any encoding, a key of `site` or one of `user_secrets`.
fn find_leaked_lines<'a>(site: &Site, user_secrets: &[&str], log: &'a str) -> Vec<&'a str> {
    let mut secrets = collect_secrets(site);
    secrets.extend(user_secrets.iter().map(|secret| secret.to_string()));
    let leaked_indexes = SecretFinder::from_values(&secrets).find_secret_lines(log);
    let mut leaked_lines = Vec::new();
    for (index, line) in log.lines().enumerate() {
        if leaked_indexes.contains(&index) || KEY_MARKERS.iter().any(|marker| line.contains(marker)) {
            leaked_lines.push(line);
        }
    }
    leaked_lines
}

#[track_caller]
fn assert_no_leak(site: &Site, user_secrets: &[&str], log: &str) {
    let leaked_lines = find_leaked_lines(site, user_secrets, log);
    assert!(
        leaked_lines.is_empty(),
        "the log contains secrets:\n{}",
        leaked_lines.join("\n")
    );
}

#[test]
fn prints_debug_log_without_secrets_for_every_command() {
    let commands = list_commands();
    let has_subcommands = |parent: &str| {
        commands
            .iter()
            .any(|command| command.starts_with(&format!("{parent} ")))
    };
    let mut untested_commands: BTreeSet<_> = commands.iter().filter(|command| !has_subcommands(command)).collect();
    for run in run_all_examples(Verbosity::Verbose) {
        for step in &run.steps {
            if let Some(command) = &step.command {
                assert!(
                    step.has_debug_log(),
                    "`{}` printed no debug log:\n{}",
                    step.script,
                    step.stderr
                );
                assert_no_leak(&run.site, &[USER_SECRET], &step.stderr);
                untested_commands.remove(command);
            }
        }
    }
    assert!(untested_commands.is_empty(), "no example runs {untested_commands:?}");
}

#[test]
fn logs_no_secret_while_pushing_changed_secret() {
    let site = create_site("storage: {files: [{path: /etc/token.env, contents: {inline: '{{secrets.token}}'}}]}");
    install_machines(&site);
    site.write_file(
        "secrets.yaml",
        site.read_file("secrets.yaml").replace(TOKEN, "Jacaranda8"),
    );
    fs::create_dir(site.get_path("jobs")).unwrap();

    let result = site.build_command("push -v w1 --yes --ssh ./ssh").assert().success();
    let output = result.get_output();
    let log = String::from_utf8([&*output.stdout, &*output.stderr].concat()).unwrap();
    assert_contains(&log, "DEBUG ");
    assert_contains(&site.read_file("jobs/0"), "/etc/token.env");
    assert_no_leak(&site, &[TOKEN, "Jacaranda8"], &log);
}

#[test]
fn logs_no_piped_secret() {
    let site = create_site("");
    site.expect_success("build");
    let mut command = site.build_command("-v --secrets - build");
    let result = command.write_stdin(site.read_file("secrets.yaml")).assert().success();
    assert_no_leak(&site, &[TOKEN], &String::from_utf8_lossy(&result.get_output().stderr));
}

/// Shows that the other tests of this file can fail.
#[test]
fn detects_each_kind_of_secret_in_log() {
    let site = create_site("");
    site.expect_success("build");
    let secrets = site.read_file("secrets.yaml");
    let seed = secrets.lines().find_map(|line| line.strip_prefix("seed: ")).unwrap();
    let seed_bytes = BASE64_STANDARD.decode(seed.trim_matches('"')).unwrap();
    let kubelet_key = site.render_file("w1", "/etc/kubernetes/pki/kubelet.key");
    let leaks = [
        format!("DEBUG seed={seed}"),
        format!("DEBUG seed={seed_bytes:?}"),
        format!("DEBUG key={}", kubelet_key.lines().nth(2).unwrap()),
        format!(
            "DEBUG Authorization: Basic {}",
            BASE64_STANDARD.encode(format!("me:{TOKEN}"))
        ),
    ];
    let log = format!("DEBUG reading secrets.yaml\n{}", leaks.join("\n"));
    assert_eq!(find_leaked_lines(&site, &[TOKEN], &log), leaks);
}
