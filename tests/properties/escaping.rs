//! Escaped text reads back unchanged in each format that firesteel writes.

use std::process::Command;

use firesteel::render::escape::{escape_environment_value, escape_pod_value, escape_shell_word, escape_unit_argument};
use firesteel::systemd::{Escapes, parse_statements, split_words};
use serde_json::json;

use crate::generators::{check_seeds, generate_text, parse_value};

#[test]
fn round_trips_words_and_environment_values_through_sh() {
    check_seeds(20, |rng| {
        let mut script = String::new();
        let mut expected = String::new();
        for _ in 0..50 {
            let text = generate_text(rng);
            let (word, value) = (escape_shell_word(&text), escape_environment_value(&text));
            script += &format!("value={value}\nprintf '<%s>' {word} \"$value\"\n");
            expected += &format!("<{text}><{text}>");
        }
        let output = Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), expected, "{script}");
    });
}

/// Replaces each doubled `symbol` with one. A single one would start an expansion, so it fails the test.
fn collapse_doubled(text: &str, symbol: &str) -> String {
    let doubled = symbol.repeat(2);
    assert!(
        !text.replace(&doubled, "").contains(symbol),
        "{text:?} has a single {symbol}"
    );
    text.replace(&doubled, symbol)
}

#[test]
fn round_trips_arguments_through_a_unit_file() {
    check_seeds(1000, |rng| {
        let arguments: Vec<_> = (0..rng.usize(1..5)).map(|_| generate_text(rng)).collect();
        let words: Vec<_> = arguments.iter().map(|text| escape_unit_argument(text)).collect();
        let unit_text = format!("ExecStart={}\nRestart=always\n", words.join(" "));

        let statements = parse_statements(&unit_text);
        assert_eq!(statements.len(), 2, "{unit_text}");
        let (_, command_line) = statements[0].get_setting().unwrap();
        let parsed = split_words(&collapse_doubled(command_line, "%"), Escapes::CStyle);
        let actual: Vec<_> = parsed.words.iter().map(|word| collapse_doubled(word, "$")).collect();
        assert_eq!(actual, arguments, "{unit_text}");
    });
}

#[test]
fn round_trips_keys_and_values_through_a_pod_manifest() {
    check_seeds(1000, |rng| {
        let (key, text) = (format!("key{}", generate_text(rng)), generate_text(rng));
        let manifest = json!({&key: [escape_pod_value(&text)]});
        let parsed = parse_value(&manifest).to_json();
        assert_eq!(collapse_doubled(parsed[&key][0].as_str().unwrap(), "$"), text);
    });
}
