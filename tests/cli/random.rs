//! A site with random mutations builds or is rejected, and never causes a panic.

use std::panic::{self, AssertUnwindSafe};

use fastrand::Rng;
use firesteel::project::{Project, ProjectPaths};

use crate::support::random_site::generate_site;
use crate::support::{Site, list_examples};

const INVALID_VALUES: [&str; 24] = [
    "",
    "null",
    "~",
    "[]",
    "{}",
    "[[1]]",
    "{a: b}",
    "0",
    "-1",
    "4294967296",
    "255",
    "é",
    "\u{0}",
    "'{{",
    "'{{machine.ip}}'",
    "'{{cluster}}'",
    "*a",
    "&a",
    "0.0.0.0/0",
    "'::/0'",
    "255.255.255.255/32",
    "\n",
    "\"\\n\"",
    "worker",
];

/// Swaps, copies or replaces one or two tokens of `text`.
fn mutate_text(text: &str, rng: &mut Rng) -> String {
    let delimiters = [' ', '\n', '[', ']', ',', '{', '}', '/'];
    let mut tokens: Vec<&str> = text.split_inclusive(delimiters).collect();
    for _ in 0..rng.usize(1..3) {
        let index = rng.usize(..tokens.len());
        let other_index = rng.usize(..tokens.len());
        match rng.u8(..4) {
            0 => tokens.swap(index, other_index),
            1 => tokens[index] = tokens[other_index],
            _ => {
                let token = tokens[index];
                let delimiter = &token[token.trim_end_matches(delimiters).len()..];
                tokens[index] = rng.choice(INVALID_VALUES).unwrap();
                tokens.insert(index + 1, delimiter);
            }
        }
    }
    tokens.concat()
}

#[test]
fn builds_or_rejects_mutated_site_without_panic() {
    let mut site_texts: Vec<_> = (0..10).map(generate_site).collect();
    for name in list_examples() {
        site_texts.push(Site::copy_example(&name).read_file("site.yaml"));
    }
    site_texts.sort();

    let site = Site::copy_example("datacenter");
    let paths = ProjectPaths {
        site: site.get_path("site.yaml"),
        secrets: None,
    };
    let secrets = Project::open_site(&paths).unwrap().load_ephemeral_secrets().unwrap();
    let check_site = || -> anyhow::Result<()> {
        let project = Project::open_site(&paths)?;
        let compiler = project.create_compiler(&secrets, &secrets.user)?;
        compiler.compile_all_machines(drop)?;
        Ok(())
    };

    let mut rejected_count = 0;
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let text = mutate_text(rng.choice(&site_texts).unwrap(), rng);
        site.write_file("site.yaml", &text);
        // Formatting the error is part of the test, since it slices the source by each span.
        let check_and_format = || check_site().map_err(|error| error.to_string());
        let Ok(result) = panic::catch_unwind(AssertUnwindSafe(check_and_format)) else {
            panic!("seed {seed} caused a panic with this site:\n{text}");
        };
        rejected_count += usize::from(result.is_err());
    }
    assert!(
        (500..1000).contains(&rejected_count),
        "{rejected_count} of 1000 sites were rejected"
    );
}
