//! The settings from which a machine's components are resolved, and how they override derived values.

use std::net::IpAddr;

use indexmap::IndexMap;
use ipnet::IpNet;
use serde::Serialize;
use serde_json::Value as Json;

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::model::cluster::Cluster;
use crate::model::flags::{Flags, check_control_characters};
use crate::site::layer::{Component, Layer};
use crate::site::{Name, Role, merge_layers};
use crate::systemd;
use crate::tree::{Node, Spanned};

#[derive(Clone, Copy)]
pub(in crate::model) struct ComponentInputs<'a> {
    pub cluster: &'a Cluster,
    /// The machine's name.
    pub name: &'a Spanned<Name>,
    pub roles: &'a [Role],
    /// The machine's `address`. The one in the primary family is first.
    pub addresses: &'a [Spanned<IpNet>],
    /// The site's layers, decoded.
    pub layer: &'a Layer,
    /// The site's layers, merged over the built-in profiles.
    pub tree: &'a Node,
}

/// The timing of a probe. Durations are in seconds.
#[derive(Clone, Copy, Serialize)]
pub struct ProbeTiming {
    pub initial_delay: u32,
    pub period: u32,
    pub timeout: u32,
    /// The number of consecutive failed checks after which the probe fails.
    pub failures: u32,
}

impl ProbeTiming {
    /// The timing of kubeadm's liveness probes.
    pub(super) const KUBEADM: Self = Self {
        initial_delay: 10,
        period: 10,
        timeout: 15,
        failures: 8,
    };
}

impl ComponentInputs<'_> {
    /// Returns the machine's address in the primary family.
    pub(super) fn get_ip(&self) -> IpAddr {
        self.addresses[0].addr()
    }

    /// Returns `derived_flags` with `flags.COMPONENT` applied.
    pub(super) fn resolve_flags(&self, component: Component, derived_flags: Flags) -> Result<Flags, Diagnostics> {
        let overrides = self.tree.get_descendant(["flags", component.as_str()]);
        derived_flags.apply_overrides(component, overrides)
    }

    /// Returns the variables of `env.COMPONENT`.
    pub(super) fn resolve_environment(&self, component: Component) -> Result<IndexMap<String, String>, Diagnostics> {
        let mut environment = IndexMap::new();
        let Some(node) = self.layer.env.get(&component) else {
            return Ok(environment);
        };
        let variables: IndexMap<String, Spanned<String>> = node.decode_as()?;
        let mut diagnostics = Diagnostics::default();
        for (name, value) in variables {
            if !is_valid_variable_name(&name) {
                let error = Diagnostic::create_error(format!("`{}` is not a valid variable name", name.escape_debug()))
                    .with_label(&value.span, "")
                    .with_help("use letters, digits and `_`");
                diagnostics.add_diagnostic(error);
            }
            diagnostics.collect_errors(check_control_characters(&value));
            environment.insert(name, value.value);
        }
        diagnostics.convert_to_result(environment)
    }

    /// Returns `defaults` with `probes.COMPONENT` applied.
    pub(super) fn resolve_probe_timing(
        &self,
        component: Component,
        defaults: ProbeTiming,
    ) -> Result<ProbeTiming, Diagnostic> {
        let overrides = self.layer.probes.get(&component).copied().unwrap_or_default();
        let timing = ProbeTiming {
            initial_delay: overrides.initial_delay.unwrap_or(defaults.initial_delay),
            period: overrides.period.unwrap_or(defaults.period),
            timeout: overrides.timeout.unwrap_or(defaults.timeout),
            failures: overrides.failures.unwrap_or(defaults.failures),
        };
        // systemd and curl read zero as no limit, and Kubernetes replaces it with its own default.
        if [timing.period, timing.timeout, timing.failures].contains(&0) {
            let probe_node = self.tree.get_descendant(["probes", component.as_str()]);
            let span = probe_node.map_or(&self.name.span, |node| &node.span);
            let error = Diagnostic::create_error("a probe's `period`, `timeout` and `failures` must be at least 1");
            return Err(error.with_label(span, ""));
        }
        Ok(timing)
    }

    /// Returns `derived_config` with the machine's setting `key` merged over it.
    pub(super) fn resolve_config(&self, key: &str, derived_config: Json) -> Result<Json, Diagnostic> {
        overlay_config(derived_config, self.tree.get_child(key))
    }
}

/// Merges `overrides`, which must be a map, over `derived_config`.
pub(super) fn overlay_config(derived_config: Json, overrides: Option<&Node>) -> Result<Json, Diagnostic> {
    let Some(overrides) = overrides else {
        return Ok(derived_config);
    };
    overrides.as_map()?;
    let derived_node = Node::from_json(&overrides.span, &derived_config);
    Ok(merge_layers(&derived_node, overrides).to_json())
}

fn is_valid_variable_name(name: &str) -> bool {
    systemd::is_variable_name(name) && !name.starts_with(|first: char| first.is_ascii_digit())
}
