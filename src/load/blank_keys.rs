//! Handles blank keys, which are written without a value. A blank map or list is ignored. A blank scalar is an error.
//!
//! YAML parses a blank key as null, and a merge treats null as a removal, so blank keys are removed before any merge.

use std::collections::HashMap;

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::site::schema::{self, ValueKind};
use crate::site::{Site, get_set_syntax};
use crate::tree::{Entry, Node, Value};

/// The map and list keys of KubeletConfiguration, AuthenticationConfiguration and KubeProxyConfiguration.
const KUBERNETES_COLLECTIONS: &str = "allowedUnsafeSysctls anonymous audiences authentication authorization \
    claimMappings claimValidationRules clientConnection clusterDNS conditions conntrack cpuManagerPolicyOptions \
    crashLoopBackOff detectLocal enforceNodeAllocatable evictionHard evictionMinimumReclaim evictionSoft \
    evictionSoftGracePeriod excludeCIDRs extra featureGates groups iptables ipvs issuer jwt kubeReserved linux logging \
    memorySwap nftables nodePortAddresses options preloadedImagesVerificationAllowlist qosReserved registerWithTaints \
    reservedMemory shutdownGracePeriodByPodPriority staticPodURLHeader systemReserved tlsCipherSuites \
    topologyManagerPolicyOptions tracing uid userNamespaces username userValidationRules vmodule webhook x509";

#[derive(Default)]
pub struct BlankKeyFilter {
    errors: Diagnostics,
    /// The blank keys under `params`, by their path within a layer. Their type depends on the other layers.
    blank_params: HashMap<Vec<String>, Entry>,
}

impl BlankKeyFilter {
    /// Returns the site file `root` without its blank keys and blank list items.
    pub fn filter_site_file(&mut self, root: &Node) -> Node {
        self.filter_node(&mut Vec::new(), root)
    }

    /// Like [`Self::filter_site_file`], for the Butane `sections` of a snippet.
    pub fn filter_snippet(&mut self, sections: &Node) -> Node {
        self.filter_node(&mut vec!["defaults"], sections)
    }

    /// Returns an error for each blank scalar. A `params` key is a scalar unless it is a map or list in some layer.
    pub fn into_errors(mut self, site: &Site) -> Diagnostics {
        let mut blank_params = Vec::from_iter(self.blank_params);
        blank_params.sort_by_key(|(_, entry)| entry.key_span.get_range().start);
        for (path, entry) in blank_params {
            let keys = path.iter().map(String::as_str);
            let mut values = site
                .iter_layers()
                .filter_map(|layer| layer.get_descendant(keys.clone()));
            if !values.any(|node| matches!(node.value, Value::Map(_) | Value::List(_))) {
                self.errors.add_diagnostic(create_blank_key_error(&entry));
            }
        }
        self.errors
    }

    fn filter_node<'a>(&mut self, path: &mut Vec<&'a str>, node: &'a Node) -> Node {
        if !node.contains_blank() {
            return node.clone();
        }
        match &node.value {
            Value::List(items) => {
                let non_blank_items = items.iter().filter(|item| !item.is_blank());
                Node::from_items(&node.span, non_blank_items.map(|item| self.filter_node(path, item)))
            }
            Value::Map(entries) => {
                let mut filtered_entries = Vec::new();
                for entry in entries.iter() {
                    path.push(&entry.key);
                    // A list of only blank items counts as blank.
                    let is_blank = entry.node.contains_blank() && entry.node.get_items().iter().all(Node::is_blank);
                    let value = if is_blank {
                        self.resolve_blank_entry(path, entry)
                    } else {
                        Some(self.filter_node(path, &entry.node))
                    };
                    filtered_entries.extend(value.map(|value| entry.with_node(value)));
                    path.pop();
                }
                Node::from_entries(&node.span, filtered_entries)
            }
            _ => node.clone(),
        }
    }

    /// Returns the value to substitute for the blank `entry` at `path`, or `None` to remove the entry.
    fn resolve_blank_entry(&mut self, path: &[&str], entry: &Entry) -> Option<Node> {
        let span = &entry.node.span;
        let layer_path = match path {
            ["defaults" | "machines", layer_path @ ..] | ["profiles", _, layer_path @ ..] => layer_path,
            _ => &[],
        };
        let kind = schema::get_value_kind(path);
        match (path, layer_path) {
            // The key is kept so that the decoder reports it as unknown.
            _ if kind == ValueKind::UnknownKey => return Some(Node::create_null(span)),
            (["profiles", _], _) => return Some(Node::from_entries(span, [])),
            (_, ["labels", key]) if key.starts_with("node-role.kubernetes.io/") => {
                return Some(Node::from_text(span, ""));
            }
            (_, ["params", _, ..]) if !entry.is_replacement => {
                let owned_path = layer_path.iter().map(ToString::to_string).collect();
                self.blank_params.entry(owned_path).or_insert_with(|| entry.clone());
                return None;
            }
            _ => {}
        }
        if entry.is_replacement || !may_be_blank(path, layer_path, kind) {
            let error = create_blank_key_error(entry);
            // An alias repeats the same entry.
            if self.errors.0.last() != Some(&error) {
                self.errors.add_diagnostic(error);
            }
        }
        None
    }
}

/// Returns whether the key at `path`, which is `layer_path` within its layer, is a collection that may be blank.
fn may_be_blank(path: &[&str], layer_path: &[&str], kind: ValueKind) -> bool {
    match (path, layer_path) {
        // Ignoring a condition would select more machines.
        (_, ["match", _, ..]) => false,
        // These lists have one value per address family.
        (["cluster", "pod_cidr" | "service_cidr" | "node_range"], _) => false,
        (_, ["address"] | ["network", "gateway"]) => false,
        (_, ["flags", component, flag]) => get_set_syntax(component, flag).is_some(),
        (_, ["flags" | "env", _] | ["params" | "kubelet_config" | "authentication_config"]) => true,
        (["cluster", "kube_proxy_config"], _) => true,
        (["cluster", "kube_proxy_config", .., key], _) | (_, ["kubelet_config" | "authentication_config", .., key]) => {
            KUBERNETES_COLLECTIONS.split(' ').any(|name| name == *key)
        }
        _ => kind == ValueKind::Collection,
    }
}

fn create_blank_key_error(entry: &Entry) -> Diagnostic {
    let help =
        "set a value (`\"\"` is the empty string), delete the key, or write `null` to remove the inherited value";
    Diagnostic::create_error(format!("`{}` has no value", entry.key))
        .with_label(&entry.key_span, "")
        .with_help(help)
}
