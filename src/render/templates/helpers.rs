//! The template helpers `unit`, `shell`, `env` and `yaml`, which escape their argument.

use handlebars::{Context, Handlebars, Helper, HelperDef, RenderContext, RenderError, ScopedJson};
use serde_json::Value as Json;

use super::limits;
use crate::render::escape::{escape_environment_value, escape_shell_word, escape_unit_argument};

pub(super) fn register_helpers(registry: &mut Handlebars) {
    let mut register_helper =
        |name: &str, escape: fn(&Json) -> String| registry.register_helper(name, Box::new(EscapeHelper { escape }));
    register_helper("unit", |value| {
        escape_items(value, escape_unit_argument).join(" \\\n  ")
    });
    register_helper("shell", |value| escape_items(value, escape_shell_word).join(" "));
    register_helper("env", |value| escape_items(value, escape_environment_value).concat());
    register_helper("yaml", Json::to_string);
}

struct EscapeHelper {
    escape: fn(&Json) -> String,
}

impl HelperDef for EscapeHelper {
    fn call_inner<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
    ) -> Result<ScopedJson<'rc>, RenderError> {
        let Some(argument) = helper.param(0) else {
            return Err(RenderError::strict_error(None));
        };
        if argument.is_value_missing() {
            return Err(RenderError::strict_error(argument.relative_path()));
        }
        let escaped = (self.escape)(argument.value());
        // Nested calls double the backslashes at each level.
        limits::check_output_size(escaped.len())?;
        Ok(Json::from(escaped).into())
    }
}

/// Returns `value` escaped as one word, or as one word per item if it is a list.
fn escape_items(value: &Json, escape: fn(&str) -> String) -> Vec<String> {
    match value {
        Json::Array(items) => items.iter().flat_map(|item| escape_items(item, escape)).collect(),
        Json::String(text) => vec![escape(text)],
        other => vec![escape(&other.to_string())],
    }
}
