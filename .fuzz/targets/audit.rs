//! The readers of Ignition, systemd units, command lines, environment files, static pods and network files.
//!
//! The input is a list of entries separated by NUL. Each is a path or a unit name on one line, then the contents.
//! Mutations would not get through the data URLs of a real config.

#![no_main]

use base64::prelude::{BASE64_STANDARD, Engine};
use firesteel::verify::{self, Scope, Verifier, input};
use libfuzzer_sys::fuzz_target;
use serde_json::json;
use time::OffsetDateTime;

fuzz_target!(|text: &str| {
    for bytes in [text.as_bytes(), build_config(text).as_bytes()] {
        if let Ok(config) = input::parse_config(bytes) {
            let facts = Verifier::default().check_config("machine", &config);
            verify::check_fleet(&[facts], OffsetDateTime::UNIX_EPOCH, Scope::ControlPlane);
        }
    }
});

fn build_config(text: &str) -> String {
    let mut files = Vec::new();
    let mut units = Vec::new();
    for (name, contents) in text.split('\0').filter_map(|entry| entry.split_once('\n')) {
        if name.starts_with('/') {
            let source = format!("data:;base64,{}", BASE64_STANDARD.encode(contents));
            files.push(json!({"path": name, "contents": {"source": source}}));
        } else {
            units.push(json!({"name": name, "enabled": true, "contents": contents}));
        }
    }
    json!({"ignition": {"version": "3.4.0"}, "storage": {"files": files}, "systemd": {"units": units}}).to_string()
}
