//! Finds the values of a site that depend on `{{secrets.NAME}}`.
//!
//! The site's layers are resolved twice: with the secrets, and with substitutes for them. A value that differs holds
//! a secret, however it was reached or escaped. A search for the values would also match a secret such as `admin`
//! in unrelated text.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use handlebars::Context;
use serde_json::json;

use crate::diagnostic::{Diagnostics, Span};
use crate::ignition::butane::SECTIONS;
use crate::model::SiteModel;
use crate::render::context;
use crate::render::templates::Templates;
use crate::site::{Scope, Site, UserSecrets};
use crate::tree::{Node, Spanned, Value};

/// One value that holds a secret.
pub struct SecretUse {
    /// The keys that lead to the value. The path of a file, or the name of a unit or drop-in, counts as a key.
    keys: Vec<String>,
    pub span: Span,
    /// The resolved value, or the output of the template that it names.
    pub text: String,
    /// The lines of `text` that hold a secret, counted from 0.
    pub line_indexes: BTreeSet<usize>,
}

impl SecretUse {
    pub fn get_keys(&self) -> Vec<&str> {
        self.keys.iter().map(String::as_str).collect()
    }
}

pub struct UseFinder {
    substitutes: UserSecrets,
    /// The keys of `cluster` that hold references, unresolved.
    cluster_references: Node,
}

impl UseFinder {
    pub fn create_finder(site: &Site, secrets: &UserSecrets) -> Self {
        let substitutes = secrets
            .iter()
            .map(|(name, value)| (name.clone(), create_substitute(value)));
        let cluster_references = site
            .cluster
            .filter_keys(|key| site.cluster.get_child(key).is_some_and(Node::has_references));
        Self {
            substitutes: substitutes.collect(),
            cluster_references,
        }
    }

    /// Returns the uses in `cluster`, and in the keys of `layer` that are not Butane's sections.
    pub fn find_in_settings(&self, model: &SiteModel, layer: &Node) -> Result<Vec<SecretUse>, Diagnostics> {
        if self.substitutes.is_empty() {
            return Ok(Vec::new());
        }
        let cluster = self.restore_cluster_references(model);
        let settings = layer
            .filter_keys(|key| !SECTIONS.contains(&key))
            .with_child("cluster", self.cluster_references.clone());
        let [actual, substituted] = [model.secrets, &self.substitutes].map(|secrets| Scope {
            layer,
            cluster: &cluster,
            secrets,
        });
        let actual_settings = actual.resolve_references(&settings)?;
        let substituted_settings = substituted.resolve_references(&settings)?;
        Ok(compare_trees(&actual_settings, &substituted_settings, &|_| None))
    }

    /// Returns the uses in the Butane sections of `layer`, and in the templates that they name.
    pub fn find_in_sections(
        &self,
        model: &SiteModel,
        layer: &Node,
        templates: &Templates,
        context: &Context,
    ) -> Result<Vec<SecretUse>, Diagnostics> {
        let sections = layer.filter_keys(|key| SECTIONS.contains(&key));
        if self.substitutes.is_empty() || sections.get_entries().is_empty() {
            return Ok(Vec::new());
        }
        let cluster = self.restore_cluster_references(model);
        let [actual, substituted] = [model.secrets, &self.substitutes].map(|secrets| Scope {
            layer,
            cluster: &cluster,
            secrets,
        });
        let actual_sections = context::resolve_references(&sections, actual, context.data())?;
        let substituted_sections = context::resolve_references(&sections, substituted, context.data())?;
        let substituted_context = LazyCell::new(|| {
            let mut data = context.data().clone();
            data["secrets"] = json!(self.substitutes);
            if let Some(params) = layer.get_child("params")
                && let Ok(params) = substituted.resolve_references(params)
            {
                data["params"] = params.to_lossless_json();
            }
            Context::from(data)
        });
        let render_template = |name: &Spanned<String>| {
            let actual_text = templates.render_template(name, context).ok()?;
            // If a template fails only with the substitutes, all of its output depends on a secret.
            let substituted_result = templates.render_template(name, &substituted_context);
            Some([actual_text, substituted_result.unwrap_or_default()])
        };
        Ok(compare_trees(&actual_sections, &substituted_sections, &render_template))
    }

    /// Returns the `cluster` section with its references unresolved, so that `{{cluster.KEY}}` leads to the secrets.
    fn restore_cluster_references(&self, model: &SiteModel) -> Node {
        let mut cluster = model.cluster_node.clone();
        for entry in self.cluster_references.get_entries() {
            cluster = cluster.with_child(&entry.key, entry.node.clone());
        }
        cluster
    }
}

/// Returns text with the line breaks of `value`, and every other character changed.
fn create_substitute(value: &str) -> String {
    let substitute_character = |character| match character {
        '\n' => '\n',
        'x' => 'y',
        _ => 'x',
    };
    value.chars().map(substitute_character).collect()
}

/// Returns the output of a template with the secrets, and with their substitutes.
type RenderTemplate<'a> = &'a dyn Fn(&Spanned<String>) -> Option<[String; 2]>;

fn compare_trees(actual: &Node, substituted: &Node, render_template: RenderTemplate) -> Vec<SecretUse> {
    let mut comparison = Comparison {
        render_template,
        keys: Vec::new(),
        uses: Vec::new(),
    };
    comparison.compare_nodes(actual, substituted);
    comparison.uses
}

struct Comparison<'a> {
    render_template: RenderTemplate<'a>,
    keys: Vec<&'a str>,
    uses: Vec<SecretUse>,
}

impl<'a> Comparison<'a> {
    /// Both nodes have the same shape, since a secret is always text.
    fn compare_nodes(&mut self, actual: &'a Node, substituted: &Node) {
        match &actual.value {
            Value::List(items) => {
                for (item, substituted_item) in items.iter().zip(substituted.get_items()) {
                    self.compare_nodes(item, substituted_item);
                }
            }
            Value::Map(entries) => {
                let depth = self.keys.len();
                if matches!(self.keys.last(), Some(&("files" | "units" | "dropins"))) {
                    let identifier = actual.get_child("path").or(actual.get_child("name"));
                    self.keys.extend(identifier.and_then(Node::as_str));
                }
                for (entry, substituted_entry) in entries.iter().zip(substituted.get_entries()) {
                    self.keys.push(&entry.key);
                    self.compare_nodes(&entry.node, &substituted_entry.node);
                    self.keys.pop();
                }
                self.keys.truncate(depth);
            }
            _ => self.compare_scalars(actual, substituted),
        }
    }

    /// The value of a `template` key is a path, so the template's output is compared instead.
    fn compare_scalars(&mut self, actual: &Node, substituted: &Node) {
        let text = actual.as_str().unwrap_or_default();
        if self.keys.last() == Some(&"template") {
            let path = Spanned {
                span: actual.span.clone(),
                value: text.to_owned(),
            };
            if let Some([output, substituted_output]) = (self.render_template)(&path) {
                return self.compare_texts(&output, &substituted_output, actual);
            }
        }
        self.compare_texts(text, substituted.as_str().unwrap_or_default(), actual);
    }

    fn compare_texts(&mut self, text: &str, substituted_text: &str, node: &Node) {
        if text == substituted_text {
            return;
        }
        let mut substituted_lines = substituted_text.lines();
        let changed_lines = text
            .lines()
            .enumerate()
            .filter(|(_, line)| substituted_lines.next() != Some(line));
        self.uses.push(SecretUse {
            keys: self.keys.iter().map(ToString::to_string).collect(),
            span: node.span.clone(),
            text: text.to_owned(),
            line_indexes: changed_lines.map(|(index, _)| index).collect(),
        });
    }
}
