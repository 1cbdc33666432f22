//! The merge rules of `docs/site.md`, against independent models.

use std::collections::BTreeMap;

use fastrand::Rng;
use firesteel::site::merge_layers;
use firesteel::tree::to_yaml;
use serde_json::{Map, Value, json};

use crate::generators::{check_seeds, generate_text, parse_text, parse_value};

fn merge_values(layers: &[&Value]) -> Value {
    let nodes = layers.iter().map(|layer| parse_value(layer));
    let merged = nodes.reduce(|base, overlay| merge_layers(&base, &overlay));
    merged.unwrap().to_json()
}

/// Returns a map in which a key's name fixes the type of its value, as in a site's schema.
fn generate_map(rng: &mut Rng, depth: usize) -> Value {
    let mut map = Map::new();
    for _ in 0..rng.usize(..5) {
        let index = rng.u8(..3);
        match rng.u8(..3) {
            0 if depth > 0 => map.insert(format!("map{index}"), generate_map(rng, depth - 1)),
            1 => map.insert(format!("list{index}"), json!(generate_distinct_items(rng))),
            _ => map.insert(format!("scalar{index}"), json!(generate_text(rng))),
        };
    }
    map.into()
}

fn generate_distinct_items(rng: &mut Rng) -> Vec<&'static str> {
    let mut items = vec!["a", "b", "c", "d", "e"];
    rng.shuffle(&mut items);
    items.truncate(rng.usize(..=5));
    items
}

fn compute_expected_merge(base: &Value, overlay: &Value) -> Value {
    match (base, overlay) {
        (Value::Object(base_map), Value::Object(overlay_map)) => {
            let mut merged = base_map.clone();
            for (key, value) in overlay_map {
                merged.insert(key.clone(), compute_expected_merge(&base[key], value));
            }
            merged.into()
        }
        (Value::Array(base_items), Value::Array(overlay_items)) => {
            let new_items = overlay_items.iter().filter(|item| !base_items.contains(item));
            base_items.iter().chain(new_items).cloned().collect()
        }
        _ => overlay.clone(),
    }
}

#[test]
fn merges_maps_appends_lists_and_replaces_scalars() {
    check_seeds(500, |rng| {
        let [base, overlay] = [(); 2].map(|()| generate_map(rng, 3));
        assert_eq!(
            merge_values(&[&base, &overlay]),
            compute_expected_merge(&base, &overlay)
        );
    });
}

#[test]
fn is_associative_and_idempotent() {
    check_seeds(500, |rng| {
        let [first, second, third] = [(); 3].map(|()| generate_map(rng, 3));
        let upper_layers = merge_values(&[&second, &third]);
        assert_eq!(
            merge_values(&[&first, &second, &third]),
            merge_values(&[&first, &upper_layers])
        );
        assert_eq!(merge_values(&[&first, &first]), first);
    });
}

#[test]
fn removes_null_keys_and_replaces_tilde_keys() {
    check_seeds(500, |rng| {
        let [removed, replaced, retained, replacement] = [(); 4].map(|()| generate_map(rng, 2));
        let base = json!({"removed": removed, "replaced": replaced, "retained": retained});
        let replacement_text = to_yaml(&json!({"replaced": replacement}));
        let overlay = parse_text(&format!("removed: null\n~{replacement_text}"));
        let merged = merge_layers(&parse_value(&base), &overlay).to_json();
        assert_eq!(merged, json!({"replaced": replacement, "retained": retained}));
    });
}

#[test]
fn merges_files_by_path_in_any_order() {
    check_seeds(500, |rng| {
        let mut expected_files = BTreeMap::<String, Map<String, Value>>::new();
        let mut layers = Vec::new();
        for _ in 0..3 {
            let mut files = Vec::new();
            for name in generate_distinct_items(rng) {
                let path = format!("/etc/{name}");
                let field = rng.choice(["mode", "overwrite", "contents"]).unwrap();
                let file = json!({"path": path, field: generate_text(rng)});
                let expected_file = expected_files.entry(path).or_default();
                expected_file.extend(file.as_object().unwrap().clone());
                files.push(file);
            }
            layers.push(json!({"storage": {"files": files}}));
        }

        let mut merged = merge_values(&[&layers[0], &layers[1], &layers[2]]);
        let actual_files = merged["storage"]["files"].as_array_mut().unwrap();
        actual_files.sort_by_key(|file| file["path"].to_string());
        assert_eq!(
            *actual_files,
            Vec::from_iter(expected_files.into_values().map(Value::from))
        );
    });
}
