//! Random inputs, and the loop over seeds.

use std::panic::{self, AssertUnwindSafe};

use fastrand::Rng;
use firesteel::diagnostic::Source;
use firesteel::tree::{self, Node, yaml};
use serde_json::Value;

/// Fragments that are syntax in a shell, a unit file, YAML, CSV or a reference.
const TEXT_FRAGMENTS: [&str; 36] = [
    "a", "Z", "0", "1.30", "true", "null", "é", "日本", " ", "  ", "\t", "\n", "\r", "'", "\"", "\\", "$", "$(id)",
    "${HOME}", "`", "%", "%n", "#", ";", ",", ":", "- ", "*", "~", "=", "{", "}", "[", "&", "\u{7f}", "\u{2028}",
];

/// Calls `check` with a generator for each seed below `seed_count`.
pub fn check_seeds(seed_count: u64, check: impl Fn(&mut Rng)) {
    for seed in 0..seed_count {
        let result = panic::catch_unwind(AssertUnwindSafe(|| check(&mut Rng::with_seed(seed))));
        assert!(result.is_ok(), "the property does not hold for seed {seed}");
    }
}

/// Returns up to eight random fragments, concatenated.
pub fn generate_text(rng: &mut Rng) -> String {
    (0..rng.usize(..=8))
        .map(|_| rng.choice(TEXT_FRAGMENTS).unwrap())
        .collect()
}

/// Converts `value` to a node by way of YAML text, as if a user had written it.
pub fn parse_value(value: &Value) -> Node {
    parse_text(&tree::to_yaml(value))
}

pub fn parse_text(text: &str) -> Node {
    yaml::parse_document(Source::from_text("generated.yaml", text)).unwrap()
}
