//! The site examples, command lines and links in the manual are valid.

use std::fs;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use serde_json::json;

use crate::help_examples::runner::list_commands;
use crate::support::{LAB_SITE, Site, assert_contains, list_file_names};

fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Returns the path and the text of the README and of each page in `docs/`.
fn read_manual_pages() -> Vec<(PathBuf, String)> {
    let directory = get_repository_root().join("docs");
    let mut paths = vec![get_repository_root().join("README.md")];
    for name in list_file_names(&directory) {
        if name.ends_with(".md") {
            paths.push(directory.join(name));
        }
    }
    paths
        .into_iter()
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// Returns the text of each fenced code block of `page` that is tagged with `language`.
fn extract_code_blocks<'a>(page: &'a str, language: &str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Completes `example` with a cluster name and machines if it has none, and with the files that examples reference.
fn create_site_from_fragment(example: &str) -> Site {
    let mut additions = json!({});
    if !example.lines().any(|line| line.starts_with("  name:")) {
        additions["cluster"] = json!({"name": "lab"});
    }
    if !example.contains("controller") {
        additions["machines"] = json!([{"name": "cp9", "roles": ["controller", "etcd"], "address": "192.0.2.19/24"}]);
    }
    if example.starts_with("profiles:") {
        additions["machines"][0]["extends"] = example.split([':', '\n']).nth(2).unwrap().trim().into();
    }
    if example.contains("name: annex") {
        additions["machines"] = json!([]);
    }
    let site = Site::from_text(&format!("include: [additions.yaml]\n{example}"));
    let identity = rcgen::generate_simple_self_signed([]).unwrap();
    for name in ["registry-ca.crt", "etcd/ca.crt", "etcd/client.crt"] {
        site.write_file(name, identity.cert.pem());
    }
    for name in [
        "v1_crd_projectcalico_org.yaml",
        "tigera-operator.yaml",
        "calico.yaml",
        "cilium.yaml",
    ] {
        site.write_file(name, "{apiVersion: v1, kind: Namespace, metadata: {name: example}}");
    }
    site.write_file("additions.yaml", additions.to_string())
        .write_file("etcd/client.key", identity.signing_key.serialize_pem())
        .write_file("files/sshd.conf", "PermitRootLogin no\n")
        .write_file("node-exporter.bu", "{variant: fcos, version: 1.4.0}")
        .write_file("from-terraform.ign", r#"{"ignition": {"version": "3.3.0"}}"#)
        .write_file("secrets.yaml", "user: {proxy: p%40ss, registry: correct horse}");
    site
}

#[test]
fn builds_every_site_example() {
    let mut example_count = 0;
    for (path, page) in read_manual_pages() {
        for example in extract_code_blocks(&page, "yaml") {
            let site = match example.split(':').next().unwrap() {
                "user" => Site::from_text(LAB_SITE).with_file("secrets.yaml", example),
                "apiVersion" => {
                    create_site_from_fragment("cluster: {addons: [own.yaml]}").with_file("own.yaml", example)
                }
                _ => create_site_from_fragment(example),
            };
            site.build_command("build")
                .assert()
                .append_context("page", path.display().to_string())
                .success();
            example_count += 1;
        }
        for example in extract_code_blocks(&page, "csv") {
            Site::from_text("{cluster: {name: lab}, include: [machines.csv]}")
                .with_file("machines.csv", example)
                .expect_success("build");
        }
    }
    assert!(example_count > 25, "{example_count}");
}

/// Splits `line` into shell words, up to the first operator, redirection or comment. Supports only single quotes.
fn split_shell_words(line: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut is_quoted = false;
    for character in line.chars() {
        match character {
            '\'' => is_quoted = !is_quoted,
            '|' | '<' | '>' | '#' | '&' | ')' | ';' if !is_quoted => break,
            ' ' if !is_quoted => words.push(String::new()),
            _ => words.last_mut().unwrap().push(character),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

fn parse_command_line(line: &str) -> Result<(), clap::Error> {
    match firesteel::cli::build_parser().try_get_matches_from(split_shell_words(line)) {
        Err(error) if !matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) => Err(error),
        _ => Ok(()),
    }
}

#[test]
fn accepts_every_documented_command_line() {
    let mut line_count = 0;
    for (path, page) in read_manual_pages() {
        let page = page.replace("\\\n", " ");
        let blocks = extract_code_blocks(&page, "sh").chain(extract_code_blocks(&page, "console"));
        for line in blocks.flat_map(str::lines) {
            for (offset, _) in line.match_indices("firesteel ") {
                // `--field-manager=firesteel` is an argument of another program.
                if line[..offset].ends_with('=') {
                    continue;
                }
                if let Err(error) = parse_command_line(&line[offset..]) {
                    panic!("{}: {line}\n{error}", path.display());
                }
                line_count += 1;
            }
        }
    }
    assert!(line_count > 40, "{line_count}");
}

#[test]
fn rejects_invalid_documented_command_lines() {
    for line in [
        "firesteel render",
        "firesteel build --outptu out",
        "firesteel kubeconfig --ttl 1 > admin.conf",
    ] {
        assert!(parse_command_line(line).is_err(), "{line}");
    }
}

#[test]
fn matches_error_shown_in_readme() {
    let expected_text = extract_code_blocks(include_str!("../../README.md"), "text")
        .next()
        .unwrap();
    assert_contains(
        &Site::create_lab("", "probes: {apiserver: {initial_delay: 15000}}", "").expect_build_failure(),
        expected_text,
    );
}

#[test]
fn matches_starter_site_shown_in_tutorial() {
    let site = Site::create_empty();
    site.expect_success("init lab");
    let starter = site.read_file("lab/site.yaml").replace("arm64", "amd64");
    let lines = starter
        .lines()
        .map(|line| line.split('#').next().unwrap().trim_end())
        .filter(|line| !line.is_empty());
    let expected_text = extract_code_blocks(include_str!("../../docs/tutorial.md"), "yaml")
        .next()
        .unwrap();
    assert_eq!(lines.collect::<Vec<_>>(), expected_text.lines().collect::<Vec<_>>());
}

#[test]
fn matches_generated_reference() {
    let page = fs::read_to_string(get_repository_root().join("docs/reference.md")).unwrap();
    assert!(
        page == Site::create_empty().expect_success("schema --markdown"),
        "run `firesteel schema --markdown > docs/reference.md`"
    );
}

#[test]
fn resolves_every_relative_link() {
    for (path, text) in read_manual_pages() {
        let targets = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.is_empty() && !target.contains("://")) {
            assert!(
                path.with_file_name(target).exists(),
                "{} links to {target}",
                path.display()
            );
        }
    }
}

#[test]
fn provides_man_page_and_completion_for_every_command() {
    let site = Site::create_empty();
    site.expect_success("man pages");
    let completions = site.expect_success("completions bash");
    for command in list_commands() {
        let man_page = site.read_file(&format!("pages/{}.1", command.replace(' ', "-")));
        assert_contains(&man_page, "Example");
        assert_contains(&completions, command.split(' ').next_back().unwrap());
    }
}
