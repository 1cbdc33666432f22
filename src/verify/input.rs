//! Parses an Ignition file from any tool, and merges its embedded configs as Ignition does.

use std::collections::HashMap;

use serde_json::{Value as Json, json};

use crate::diagnostic::redact;
use crate::ignition::{Config, DecodeError, Resource};

/// The limits apply to one file together with all the configs that it embeds.
pub const MAX_BYTES: usize = 64 << 20;
const MAX_VALUES: usize = 1_000_000;
const MAX_NESTING_DEPTH: usize = 10;

const NODE_LISTS: [&str; 3] = ["files", "directories", "links"];
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error(
        "the config exceeds the limit of {mebibytes} MiB, {MAX_VALUES} values \
         or {MAX_NESTING_DEPTH} levels of nested configs",
        mebibytes = MAX_BYTES >> 20
    )]
    LimitExceeded,
    #[error("the config starts with a byte order mark, which Ignition rejects")]
    ByteOrderMark,
    #[error("expected Ignition JSON, found Butane YAML")]
    Butane,
    #[error("invalid JSON: {0}")]
    InvalidJson(serde_json::Error),
    #[error("not an Ignition config: `ignition.version` is missing")]
    MissingVersion,
    #[error("unsupported Ignition spec version {}, expected 3.x", .0.escape_debug())]
    UnsupportedVersion(String),
    #[error("the config violates the Ignition spec: {}", format_masked_error(.0))]
    SpecViolation(serde_json::Error),
    #[error("invalid reference to another config: {}", format_masked_error(.0))]
    InvalidReference(serde_json::Error),
    #[error("failed to decode an embedded config: {0}")]
    UndecodableEmbeddedConfig(String),
    #[error("in an embedded config: {0}")]
    InEmbeddedConfig(Box<InputError>),
}

/// Formats `error` without the string that it quotes, which may be the contents of a file.
fn format_masked_error(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let mut quoted_ranges = Vec::new();
    if let (Some(start), Some(end)) = (message.find('"'), message.rfind('"')) {
        quoted_ranges.push(start..end + 1);
    }
    redact::mask_ranges(&message, quoted_ranges)
}

/// Parses `bytes`, and applies the `merge` and `replace` entries whose configs are embedded as data URLs.
pub fn parse_config(bytes: &[u8]) -> Result<Config, InputError> {
    let mut limits = RemainingLimits {
        byte_count: MAX_BYTES,
        value_count: MAX_VALUES,
    };
    let json = flatten_config(bytes, 0, &mut limits)?;
    serde_json::from_value(json).map_err(InputError::SpecViolation)
}

struct RemainingLimits {
    byte_count: usize,
    value_count: usize,
}

impl RemainingLimits {
    /// Subtracts the size of the JSON text `bytes`, and an upper bound of the number of values in it.
    fn consume_text(&mut self, bytes: &[u8]) -> Result<(), InputError> {
        let value_count = bytes.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
        if bytes.len() > self.byte_count || value_count > self.value_count {
            return Err(InputError::LimitExceeded);
        }
        self.byte_count -= bytes.len();
        self.value_count -= value_count;
        Ok(())
    }
}

/// Returns the config in `bytes` with its embedded configs applied. `depth` is 0 for the outermost config.
fn flatten_config(bytes: &[u8], depth: usize, limits: &mut RemainingLimits) -> Result<Json, InputError> {
    if depth > MAX_NESTING_DEPTH {
        return Err(InputError::LimitExceeded);
    }
    limits.consume_text(bytes)?;
    let mut config = parse_json(bytes)?;
    remove_nulls(&mut config);
    match config["ignition"]["version"].as_str() {
        Some(version) if version.starts_with("3.") => {}
        Some(version) => return Err(InputError::UnsupportedVersion(version.into())),
        None => return Err(InputError::MissingVersion),
    }

    let replacement = &config["ignition"]["config"]["replace"];
    if replacement["source"].is_string() {
        let embedded_config = flatten_embedded_config(replacement, depth, limits)?;
        // A remote replacement discards every other section of this config.
        return Ok(embedded_config.unwrap_or_else(|| json!({"ignition": config["ignition"]})));
    }

    let Some(merge_list) = config.pointer_mut("/ignition/config/merge") else {
        return Ok(config);
    };
    let Json::Array(references) = std::mem::replace(merge_list, json!([])) else {
        return Ok(config);
    };
    for reference in references {
        let embedded_config = flatten_embedded_config(&reference, depth, limits)?;
        // A remote reference stays in the `merge` list.
        let child = embedded_config.unwrap_or_else(|| json!({"ignition": {"config": {"merge": [reference]}}}));
        merge_values("", &mut config, child);
    }
    Ok(config)
}

/// Returns the config that `reference` embeds, or `None` if its source is remote.
fn flatten_embedded_config(
    reference: &Json,
    parent_depth: usize,
    limits: &mut RemainingLimits,
) -> Result<Option<Json>, InputError> {
    let resource: Resource = serde_json::from_value(reference.clone()).map_err(InputError::InvalidReference)?;
    let bytes = match resource.decode_contents() {
        Ok(bytes) => bytes,
        Err(DecodeError::Remote) => return Ok(None),
        Err(DecodeError::Malformed(reason)) => return Err(InputError::UndecodableEmbeddedConfig(reason)),
    };
    match flatten_config(&bytes, parent_depth + 1, limits) {
        Ok(config) => Ok(Some(config)),
        Err(error) if parent_depth == 0 => Err(InputError::InEmbeddedConfig(Box::new(error))),
        Err(error) => Err(error),
    }
}

fn parse_json(bytes: &[u8]) -> Result<Json, InputError> {
    serde_json::from_slice(bytes).map_err(|error| {
        let text = String::from_utf8_lossy(bytes);
        if bytes.starts_with(BYTE_ORDER_MARK) {
            InputError::ByteOrderMark
        } else if text.lines().any(|line| line.starts_with("variant:")) {
            InputError::Butane
        } else {
            InputError::InvalidJson(error)
        }
    })
}

/// Ignition treats a null field as absent.
fn remove_nulls(json: &mut Json) {
    match json {
        Json::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Json::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

/// Merges `child` into `parent`, both of which are values of the field `field_name`.
fn merge_values(field_name: &str, parent: &mut Json, child: Json) {
    if field_name == "storage" {
        remove_overridden_entries(parent, &child);
    }
    match (parent, child) {
        (Json::Object(parent_fields), Json::Object(child_fields)) => {
            for (name, value) in child_fields {
                merge_values(&name, parent_fields.entry(&name).or_insert(Json::Null), value);
            }
        }
        (Json::Array(parent_items), Json::Array(child_items)) => merge_lists(field_name, parent_items, child_items),
        (parent, child) => *parent = child,
    }
}

fn merge_lists(list_name: &str, parent_items: &mut Vec<Json>, child_items: Vec<Json>) {
    let mut indexes_by_key = HashMap::new();
    for (index, item) in parent_items.iter().enumerate() {
        if let Some(key) = extract_merge_key(list_name, item) {
            indexes_by_key.insert(key, index);
        }
    }
    for item in child_items {
        let parent_index = extract_merge_key(list_name, &item).and_then(|key| indexes_by_key.get(&key));
        match parent_index {
            Some(index) => merge_values(list_name, &mut parent_items[*index], item),
            None => parent_items.push(item),
        }
    }
}

/// Returns the value that identifies `item` in the list `list_name` across configs.
fn extract_merge_key(list_name: &str, item: &Json) -> Option<String> {
    let key_field = match list_name {
        "files" | "directories" | "links" => "path",
        "disks" | "filesystems" => "device",
        "partitions" if item["number"].as_u64().is_some_and(|number| number != 0) => "number",
        "partitions" => "label",
        _ => "name",
    };
    item.get(key_field).map(Json::to_string)
}

/// Removes each file, directory and link of `parent_storage` whose path has another type in `child_storage`.
fn remove_overridden_entries(parent_storage: &mut Json, child_storage: &Json) {
    let mut child_lists_by_path = HashMap::new();
    for list_name in NODE_LISTS {
        for node in child_storage[list_name].as_array().into_iter().flatten() {
            child_lists_by_path.insert(&node["path"], list_name);
        }
    }
    for list_name in NODE_LISTS {
        if let Some(Json::Array(nodes)) = parent_storage.get_mut(list_name) {
            nodes.retain(|node| {
                let child_list = child_lists_by_path.get(&node["path"]);
                child_list.is_none_or(|child_list| *child_list == list_name)
            });
        }
    }
}
