//! Helpers that the input tests share.

use firesteel::diagnostic::Source;
use firesteel::tree::yaml;
use serde_json::Value;

use crate::support::{Site, assert_contains};

pub const APISERVER_MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

pub fn parse_yaml(text: &str) -> Value {
    yaml::parse_document(Source::from_text("generated", text))
        .unwrap()
        .to_json()
}

/// Asserts that `build` fails with `message` at the first line of `file` that contains `line_text`.
#[track_caller]
pub fn assert_build_error_at(site: &Site, message: &str, file: &str, line_text: &str) {
    let text = site.read_file(file);
    let line_number = text.lines().position(|line| line.contains(line_text)).unwrap() + 1;
    let messages = site.expect_build_failure();
    assert_contains(&messages, message);
    assert_contains(&messages, &format!("{file}:{line_number}:"));
}
