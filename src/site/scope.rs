//! The namespaces of references in a machine's settings: `params`, `machine`, `cluster` and `secrets`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::json;

use super::values::{Arch, Mac, Name, Os, Role};
use crate::diagnostic::{Diagnostics, Span};
use crate::tree::{Node, references};

/// The values under `user:` in the secrets file, or placeholders for them.
pub type UserSecrets = BTreeMap<String, String>;

const NAMESPACES: [&str; 4] = ["params", "machine", "cluster", "secrets"];
const MACHINE_KEYS: [&str; 7] = ["name", "ip", "address", "mac", "os", "arch", "roles"];

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// The machine's merged layers.
    pub layer: &'a Node,
    pub cluster: &'a Node,
    pub secrets: &'a UserSecrets,
}

impl Scope<'_> {
    pub fn resolve_references(&self, node: &Node) -> Result<Node, Diagnostics> {
        references::resolve_references(node, &|path, span| self.look_up_path(path, span))
    }

    /// Implements [`references::Lookup`].
    pub fn look_up_path(&self, path: &str, span: &Span) -> Result<Node, Vec<String>> {
        let (namespace, key) = path.split_once('.').unwrap_or((path, ""));
        match namespace {
            "params" => {
                let params = self.layer.get_child("params").ok_or_else(Vec::new)?;
                references::look_up_path(params, path)
            }
            "cluster" => references::look_up_path(self.cluster, path),
            "secrets" => match self.secrets.get(key) {
                // The value gets the span of the reference, so no diagnostic displays a line of the secrets file.
                Some(value) => Ok(Node::from_literal(span, value.as_str())),
                None => Err(self.secrets.keys().map(|name| format!("secrets.{name}")).collect()),
            },
            "machine" => self.look_up_machine_key(key, span),
            _ => Err(NAMESPACES.map(|namespace| format!("{namespace}.{key}")).into()),
        }
    }

    fn look_up_machine_key(&self, key: &str, span: &Span) -> Result<Node, Vec<String>> {
        match (key, self.layer.get_child(key)) {
            ("ip", _) => {
                let ip = self.find_primary_ip().ok_or_else(Vec::new)?;
                Ok(Node::from_literal(span, ip))
            }
            ("os", None) => Ok(Node::from_literal(span, Os::default().as_str())),
            ("arch", None) => Ok(Node::from_literal(span, Arch::default().as_str())),
            (_, Some(value)) if MACHINE_KEYS.contains(&key) => {
                // A reference to `machine` may be a cycle, which only the caller's resolver can report.
                let resolved = self.resolve_excluding(value, |path| path.starts_with("machine."));
                let normalized = resolved.and_then(|resolved| normalize_machine_value(key, &resolved));
                Ok(normalized.unwrap_or_else(|| value.clone()))
            }
            _ => {
                let other_keys = MACHINE_KEYS.iter().filter(|other_key| **other_key != key);
                Err(other_keys.map(|key| format!("machine.{key}")).collect())
            }
        }
    }

    /// Resolves the references in `node`. Returns `None` on an error, or if `is_excluded` accepts a referenced path.
    fn resolve_excluding(&self, node: &Node, is_excluded: fn(&str) -> bool) -> Option<Node> {
        let lookup = |path: &str, span: &Span| {
            if is_excluded(path) {
                Err(Vec::new())
            } else {
                self.look_up_path(path, span)
            }
        };
        references::resolve_references(node, &lookup).ok()
    }

    /// Returns the machine's IP address in the cluster's primary family, or else its first one.
    fn find_primary_ip(&self) -> Option<String> {
        let addresses = self.resolve_excluding(self.layer.get_child("address")?, |path| path == "machine.ip")?;
        let address_texts = addresses.get_items().iter().filter_map(Node::as_str);
        let ips: Vec<_> = address_texts.filter_map(|address| address.split('/').next()).collect();

        let primary_range = self
            .cluster
            .get_child_items("service_cidr")
            .first()
            .and_then(Node::as_str);
        let is_primary_ipv6 = primary_range.is_some_and(|range| range.contains(':'));
        let primary_ip = ips.iter().find(|ip| ip.contains(':') == is_primary_ipv6);
        let text = primary_ip.or(ips.first())?.trim();
        match text.parse::<IpAddr>() {
            Ok(ip) => Some(ip.to_string()),
            Err(_) => Some(text.to_owned()),
        }
    }
}

/// Returns the canonical form of the `value` of `machine.{key}`, such as `w1` for `W1`, or `None` if it is invalid.
fn normalize_machine_value(key: &str, value: &Node) -> Option<Node> {
    let normalized = match key {
        "name" => json!(value.decode_as::<Name>().ok()?),
        "mac" => json!(value.decode_as::<Mac>().ok()?),
        "address" if value.as_str().is_some() => json!(value.decode_as::<IpNet>().ok()?),
        "address" => json!(value.decode_as::<Vec<IpNet>>().ok()?),
        "os" => json!(value.decode_as::<Os>().ok()?),
        "arch" => json!(value.decode_as::<Arch>().ok()?),
        "roles" => json!(value.decode_as::<Vec<Role>>().ok()?),
        _ => return None,
    };
    Some(Node::from_json(&value.span, &normalized))
}
