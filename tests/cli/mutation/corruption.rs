//! Random corruption of the text and the structure of a config.

use fastrand::Rng;
use firesteel::ignition::Config;
use serde_json::{Value as Json, json};

use super::fixture::replace_contents;
use crate::support::read_config_text;

const CORRUPTED_ENTRY_COUNT: usize = 8;

const INVALID_VALUES: [&str; 24] = [
    "",
    "\n",
    "\0",
    "é",
    "💥",
    "\"",
    "'",
    "\\",
    "${",
    "$(",
    "{{",
    "%",
    "%H",
    "[",
    "]",
    "{",
    "}",
    ":",
    "=",
    ",",
    "/../",
    "-",
    "://",
    "99999999999999999999",
];

/// Returns the JSON of `config` with random edits to some units and files, and up to two replaced values.
pub fn corrupt_config(mut config: Config, rng: &mut Rng) -> String {
    let units = config.systemd.units.iter().filter(|unit| unit.contents.is_some());
    let mut locations: Vec<_> = units.map(|unit| unit.name.clone()).collect();
    locations.extend(config.storage.files.iter().map(|file| file.path.clone()));
    for location in rng.choose_multiple(locations.iter(), CORRUPTED_ENTRY_COUNT) {
        let text = mutate_input(&read_config_text(&config, location), rng);
        config = replace_contents(&config, location, text);
    }
    let mut json = serde_json::to_value(&config).unwrap();
    for _ in 0..rng.u8(..3) {
        replace_random_value(&mut json, rng);
    }
    json.to_string()
}

/// Replaces one to five random ranges of `text` with invalid values or with other parts of `text`.
fn mutate_input(text: &str, rng: &mut Rng) -> String {
    let mut text = text.to_owned();
    for _ in 0..rng.usize(1..6) {
        let start = text.floor_char_boundary(rng.usize(..=text.len()));
        let end = text.floor_char_boundary(start + rng.choice([0, 1, 5, 40]).unwrap());
        let copy_start = text.floor_char_boundary(rng.usize(..=start));
        let replacement: String = if rng.u8(..4) == 0 {
            text[copy_start..].chars().take(30).collect()
        } else {
            rng.choice(INVALID_VALUES).unwrap().into()
        };
        text.replace_range(start..end, &replacement);
    }
    text
}

/// Replaces `json` or a random descendant with a value of a random type.
fn replace_random_value(json: &mut Json, rng: &mut Rng) {
    let children: Vec<_> = match json {
        Json::Object(fields) => fields.values_mut().collect(),
        Json::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(child) = rng.choice(children)
        && rng.u8(..12) != 0
    {
        return replace_random_value(child, rng);
    }
    let text = mutate_input(json.as_str().unwrap_or("/a/b"), rng);
    let candidates = json!([null, true, -1, 4096, [], {}, [[]], [{}], text, text, text, text]);
    *json = rng.choice(candidates.as_array().unwrap()).unwrap().clone();
}
