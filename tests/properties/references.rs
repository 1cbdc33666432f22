//! `{{params.NAME}}` references.

use fastrand::Rng;
use firesteel::diagnostic::Diagnostics;
use firesteel::tree::references::{look_up_path, resolve_references};
use serde_json::{Map, Value, json};

use crate::generators::{check_seeds, generate_text, parse_value};

fn resolve_params(params: Map<String, Value>) -> Result<Value, Diagnostics> {
    let params = parse_value(&params.into());
    let resolved = resolve_references(&params, &|path, _| look_up_path(&params, path))?;
    Ok(resolved.to_json())
}

/// Returns text that neither starts a reference nor escapes one that follows it.
fn generate_literal(rng: &mut Rng) -> String {
    generate_text(rng).replace('{', "{_") + "."
}

#[test]
fn substitutes_acyclic_references() {
    check_seeds(500, |rng| {
        let mut params = Map::new();
        let mut expected = Map::new();
        for index in 0..rng.usize(1..8) {
            let mut template = generate_literal(rng);
            let mut expansion = template.clone();
            // Only earlier parameters are referenced, so there is no cycle.
            for _ in 0..rng.usize(..=index.min(2)) {
                let name = format!("p{}", rng.usize(..index));
                let padding = rng.choice(["", " "]).unwrap();
                let suffix = generate_literal(rng);
                template += &format!("{{{{{padding}params.{name}{padding}}}}}{suffix}");
                expansion.extend([expected[&name].as_str().unwrap(), &suffix]);
            }
            params.insert(format!("p{index}"), json!(template));
            expected.insert(format!("p{index}"), json!(expansion));
        }
        assert_eq!(resolve_params(params).unwrap(), Value::from(expected));
    });
}

#[test]
fn does_not_expand_escaped_braces_after_substitution() {
    check_seeds(500, |rng| {
        let prefix = generate_literal(rng);
        let params = json!({
            "target": "expanded",
            "escaped": format!("{prefix}\\{{{{params.target}}}}"),
            "indirect": "<{{params.escaped}}>",
        });
        let resolved = resolve_params(params.as_object().unwrap().clone()).unwrap();
        assert_eq!(resolved["indirect"], format!("<{prefix}{{{{params.target}}}}>"));
    });
}

#[test]
fn reports_cycles_of_any_length() {
    check_seeds(100, |rng| {
        let length = rng.usize(1..20);
        let mut params = Map::new();
        for index in 0..length {
            let template = format!("{}{{{{params.p{}}}}}", generate_literal(rng), (index + 1) % length);
            params.insert(format!("p{index}"), json!(template));
        }
        let message = resolve_params(params).unwrap_err().to_string();
        assert!(message.contains("cycle"), "{message}");
    });
}
