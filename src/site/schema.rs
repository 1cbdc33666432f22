//! Derives a JSON Schema and the Markdown reference from the site types.

use std::fmt::Write;
use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::{Value as Json, json};

use super::file::SiteFile;

const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];

/// The schema of the Rust types, which is stricter than the loader.
static STRICT_SCHEMA: LazyLock<Json> = LazyLock::new(|| {
    let generator = SchemaSettings::draft07().into_generator();
    generator.into_root_schema_for::<SiteFile>().to_value()
});

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ValueKind {
    Scalar,
    /// A map or a list.
    Collection,
    /// At or below a key that accepts any data.
    FreeForm,
    UnknownKey,
}

/// Returns the kind of value that a site file accepts at `path`. List items add no component to `path`.
pub fn get_value_kind(path: &[&str]) -> ValueKind {
    let mut alternatives = vec![&*STRICT_SCHEMA];
    for key in path {
        let mut child_alternatives = Vec::new();
        for schema in alternatives {
            let item_schema = schema.get("items").unwrap_or(schema);
            for map_schema in list_alternatives(item_schema) {
                child_alternatives.extend(get_property_schema(map_schema, key).map_or_default(list_alternatives));
            }
        }
        if child_alternatives.iter().any(|schema| is_free_form(schema)) {
            return ValueKind::FreeForm;
        }
        alternatives = child_alternatives;
    }
    let is_collection = |schema: &&Json| matches!(list_types(schema)[..], ["object" | "array"]);
    if alternatives.is_empty() {
        ValueKind::UnknownKey
    } else if alternatives.iter().all(is_collection) {
        ValueKind::Collection
    } else {
        ValueKind::Scalar
    }
}

/// Returns the schema of `key` in `map_schema`, or `None` if the key is not allowed.
fn get_property_schema<'a>(map_schema: &'a Json, key: &str) -> Option<&'a Json> {
    let additional_properties = map_schema
        .get("additionalProperties")
        .filter(|schema| **schema != false);
    map_schema["properties"].get(key).or(additional_properties)
}

/// Returns the non-null alternatives of `schema`, with each `$ref` resolved.
fn list_alternatives(schema: &Json) -> Vec<&Json> {
    if let Some((_, definition)) = resolve_definition(schema) {
        return list_alternatives(definition);
    }
    match get_subschemas(schema) {
        Some(subschemas) => subschemas.iter().flat_map(list_alternatives).collect(),
        None if schema["type"] == "null" => Vec::new(),
        None => vec![schema],
    }
}

/// Returns the name and the definition that the `$ref` of `schema` refers to.
fn resolve_definition(schema: &Json) -> Option<(&str, &'static Json)> {
    let name = schema["$ref"].as_str()?.strip_prefix("#/definitions/")?;
    Some((name, STRICT_SCHEMA["definitions"].get(name)?))
}

fn get_subschemas(schema: &Json) -> Option<&Vec<Json>> {
    COMBINATORS.iter().find_map(|keyword| schema[keyword].as_array())
}

fn is_free_form(schema: &Json) -> bool {
    ["type", "enum", "const"]
        .iter()
        .all(|keyword| schema.get(keyword).is_none())
}

/// Returns the names in the `type` of `schema`, except `null`.
fn list_types(schema: &Json) -> Vec<&str> {
    let types = match &schema["type"] {
        Json::Array(types) => types.as_slice(),
        single_type => std::slice::from_ref(single_type),
    };
    types
        .iter()
        .filter_map(Json::as_str)
        .filter(|name| *name != "null")
        .collect()
}

/// Returns a schema that is as permissive as the loader, so an editor reports no error in a valid site.
pub fn generate_editor_schema() -> Json {
    let mut schema = STRICT_SCHEMA.clone();
    make_schema_permissive(&mut schema);
    if let Some(definitions) = schema["definitions"].as_object_mut() {
        definitions.values_mut().for_each(make_schema_permissive);
    }
    schema["definitions"]["Reference"] = json!({"type": ["string", "null"], "pattern": "\\{\\{"});
    schema
}

fn make_schema_permissive(schema: &mut Json) {
    let Some(keywords) = schema.as_object_mut() else { return };
    // Another layer may supply a required key.
    keywords.shift_remove("required");
    if keywords.contains_key("properties") {
        keywords.insert("patternProperties".into(), json!({"^~": {}, "^<<$": {}}));
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Json::Object(properties)) => properties.values_mut().for_each(make_value_permissive),
            ("additionalProperties" | "items", value @ Json::Object(_)) => make_value_permissive(value),
            (keyword, Json::Array(subschemas)) if COMBINATORS.contains(&keyword) => {
                subschemas.iter_mut().for_each(make_schema_permissive);
            }
            _ => {}
        }
    }
}

/// Also accepts a reference or null for any value, a single item for a list, and a number or boolean for a string.
fn make_value_permissive(schema: &mut Json) {
    make_schema_permissive(schema);
    let description = schema
        .as_object_mut()
        .and_then(|keywords| keywords.shift_remove("description"));
    let mut alternatives = vec![json!({"$ref": "#/definitions/Reference"})];
    alternatives.extend(schema.get("items").cloned());
    if list_types(schema).contains(&"string") {
        alternatives.push(json!({"type": ["number", "boolean"]}));
    }
    alternatives.insert(0, schema.take());
    *schema = json!({"anyOf": alternatives});
    if let Some(description) = description {
        schema["description"] = description;
    }
}

/// Returns the contents of `docs/reference.md`: a table of keys for each map type.
pub fn generate_markdown_reference() -> String {
    let mut markdown = String::from(
        "# Site reference\n\nEvery key of the site file, as `firesteel schema --markdown` prints it. \
         [The site file](site.md) explains layers, merging and references.\n",
    );
    append_key_table(&mut markdown, "Site", &STRICT_SCHEMA);
    for (name, definition) in STRICT_SCHEMA["definitions"].as_object().into_iter().flatten() {
        append_key_table(&mut markdown, name, definition);
    }
    markdown
}

/// Appends nothing if `schema` has no properties.
fn append_key_table(markdown: &mut String, title: &str, schema: &Json) {
    let Some(properties) = schema["properties"].as_object() else {
        return;
    };
    let _ = write!(markdown, "\n## {title}\n\n| Key | Value | Meaning |\n|---|---|---|\n");
    for (key, property) in properties {
        let description = property["description"].as_str().unwrap_or_default();
        let description = description.replace('\n', " ").replace('|', "\\|");
        let _ = writeln!(markdown, "| `{key}` | {} | {description} |", describe_type(property));
    }
}

/// Returns the Markdown for the "Value" column. It is empty for the null type.
fn describe_type(schema: &Json) -> String {
    if let Some((name, definition)) = resolve_definition(schema) {
        return match definition.get("properties") {
            Some(_) => format!("[{name}](#{})", name.to_lowercase()),
            None => describe_type(definition),
        };
    }
    if let Some(subschemas) = get_subschemas(schema) {
        return join_alternatives(subschemas.iter().map(describe_type));
    }
    let constant = schema.get("const").map(std::slice::from_ref);
    if let Some(values) = schema["enum"].as_array().map(Vec::as_slice).or(constant) {
        let keywords = values.iter().filter_map(Json::as_str);
        return join_alternatives(keywords.map(|keyword| format!("`{keyword}`")));
    }
    // An inline schema with properties is a map from an enum to one value type.
    if let Some(properties) = schema["properties"].as_object() {
        let keys: Vec<_> = properties.keys().map(|key| format!("`{key}`")).collect();
        let value_type = properties.values().next().map_or_default(describe_type);
        return format!("{value_type} under {}", keys.join(", "));
    }
    if schema.get("type").is_none() {
        return "free-form".into();
    }
    join_alternatives(list_types(schema).into_iter().map(|name| match name {
        "array" => format!("list of {}", describe_type(&schema["items"])),
        "object" => format!("map of {}", describe_type(&schema["additionalProperties"])),
        "string" => "text".into(),
        "integer" => "number".into(),
        other => other.into(),
    }))
}

fn join_alternatives(descriptions: impl Iterator<Item = String>) -> String {
    let descriptions: Vec<_> = descriptions.filter(|description| !description.is_empty()).collect();
    descriptions.join(" or ")
}
