//! Determines which of the site's layers apply to a machine, and in what order.
//!
//! The order is `defaults`, the profiles selected by `match`, the profiles in `extends`, then the machine's entry.
//! A layer follows the profiles that it extends, and applies only at its first position.

use super::layer::Match;
use super::loaded::Site;
use super::merge_rules::merge_layers;
use super::scope::Scope;
use super::selector::{MachineAttributes, Selector};
use super::values::Role;
use crate::cache::Cache;
use crate::diagnostic::{Diagnostic, Diagnostics, format_suggestion};
use crate::tree::Node;

const MAX_ANCESTORS: usize = 200;
const MERGE_CACHE_CAPACITY: usize = 4096;

/// A shared layer, as an index into `Site::defaults` or `Site::profiles`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Origin {
    Defaults(usize),
    Profile(usize),
}

/// The layers of one machine.
pub struct LayerStack {
    /// The layers that precede the machine's entry, in order.
    pub shared: Vec<Origin>,
    /// The result of merging `shared` and the machine's entry.
    pub merged: Node,
}

/// The shared layers of a site, with their inheritance resolved.
pub struct Layers<'a> {
    site: &'a Site,
    /// For each profile index: the profile's ancestors in order, then the profile.
    linearizations: Vec<Vec<Origin>>,
    /// The `defaults` layers, each after the profiles that it extends.
    defaults: Vec<Origin>,
    /// The index and the selector of each profile that has a `match`.
    selectors: Vec<(usize, Selector)>,
    /// Most machines have the same shared layers as many others.
    merge_cache: Cache<Vec<Origin>, Node>,
}

impl<'a> Layers<'a> {
    pub fn from_site(site: &'a Site) -> Result<Self, Diagnostics> {
        let mut diagnostics = Diagnostics::default();
        let mut linearizations = vec![Vec::new(); site.profiles.len()];
        let mut selectors = Vec::new();
        for (index, profile) in site.profiles.values().enumerate() {
            diagnostics.collect_errors(compute_linearization(site, index, &mut Vec::new(), &mut linearizations));
            if let Some(node) = profile.layer.get_child("match")
                && let Some(conditions) = diagnostics.collect_errors(node.decode_as::<Match>())
            {
                selectors.push((index, Selector::from_conditions(conditions)));
            }
        }
        let mut layers = Self {
            site,
            linearizations,
            defaults: Vec::new(),
            selectors,
            merge_cache: Cache::with_capacity(MERGE_CACHE_CAPACITY),
        };
        for (index, defaults) in site.defaults.iter().enumerate() {
            let ancestors = diagnostics
                .collect_errors(layers.list_ancestors(defaults))
                .unwrap_or_default();
            append_unique(&mut layers.defaults, &ancestors);
            layers.defaults.push(Origin::Defaults(index));
        }
        diagnostics.convert_to_result(layers)
    }

    /// Selects and merges the layers of `machine`.
    ///
    /// `scope` supplies the cluster and the secrets for references in the values that a `match` tests.
    pub fn build_stack(&self, machine: &Node, scope: Scope) -> Result<LayerStack, Diagnostics> {
        let ancestors = self.list_ancestors(machine)?;
        let build_stack_with = |matched_layers: &[Origin]| {
            let mut shared = self.defaults.clone();
            append_unique(&mut shared, matched_layers);
            append_unique(&mut shared, &ancestors);
            let merged = merge_layers(&self.merge_shared_layers(&shared, machine), machine);
            LayerStack { shared, merged }
        };
        // Selectors are evaluated against this stack, so one matched profile cannot affect another's `match`.
        let base_stack = build_stack_with(&[]);
        let matched_layers = self.find_matched_layers(Scope {
            layer: &base_stack.merged,
            ..scope
        });
        if matched_layers.is_empty() {
            return Ok(base_stack);
        }
        Ok(build_stack_with(&matched_layers))
    }

    pub fn get_layer(&self, origin: Origin) -> &'a Node {
        match origin {
            Origin::Defaults(index) => &self.site.defaults[index],
            Origin::Profile(index) => &self.site.profiles[index].layer,
        }
    }

    /// Returns the profiles that `layer` extends, directly or indirectly, in order.
    fn list_ancestors(&self, layer: &Node) -> Result<Vec<Origin>, Diagnostic> {
        let mut ancestors = Vec::new();
        for name in layer.get_child_items("extends") {
            let index = find_profile_index(self.site, name)?;
            append_unique(&mut ancestors, &self.linearizations[index]);
        }
        Ok(ancestors)
    }

    /// Returns the profiles whose `match` selects the machine in `scope`, each after its ancestors.
    fn find_matched_layers(&self, scope: Scope) -> Vec<Origin> {
        let mut matched_layers = Vec::new();
        if self.selectors.is_empty() {
            return matched_layers;
        }
        let attributes = MachineAttributes::from_scope(scope);
        for (index, selector) in &self.selectors {
            if selector.matches_machine(&attributes) {
                matched_layers.extend_from_slice(&self.linearizations[*index]);
            }
        }
        matched_layers
    }

    /// `machine` only supplies the span of the result if `origins` is empty.
    fn merge_shared_layers(&self, origins: &[Origin], machine: &Node) -> Node {
        self.merge_cache.get_or_compute(origins, || {
            let mut merged = Node::from_entries(&machine.span, []);
            for origin in origins {
                let settings = self
                    .get_layer(*origin)
                    .filter_keys(|key| !matches!(key, "match" | "extends"));
                merged = merge_layers(&merged, &settings);
            }
            merged
        })
    }
}

/// Appends each of `additions` that is not yet in `origins`.
fn append_unique(origins: &mut Vec<Origin>, additions: &[Origin]) {
    for origin in additions {
        if !origins.contains(origin) {
            origins.push(*origin);
        }
    }
}

fn find_profile_index(site: &Site, name: &Node) -> Result<usize, Diagnostic> {
    let text = name.as_str().unwrap_or_default().trim();
    if let Some(index) = site.profiles.get_index_of(text) {
        return Ok(index);
    }
    let help = match name.decode_as::<Role>() {
        Ok(role) => format!("`{role}` is a role: write `roles: [{role}]`"),
        Err(_) => format_suggestion(text, site.profiles.keys()),
    };
    let error = Diagnostic::create_error(format!("there is no profile named {}", name.describe_value()));
    Err(error.with_label(&name.span, "").with_help(help))
}

/// Computes `linearizations[index]`. `call_stack` holds the indices of the profiles being linearized, outermost first.
fn compute_linearization(
    site: &Site,
    index: usize,
    call_stack: &mut Vec<usize>,
    linearizations: &mut [Vec<Origin>],
) -> Result<(), Diagnostic> {
    if !linearizations[index].is_empty() {
        return Ok(());
    }
    // Marks the profile as visited, so that an error in it is reported only once.
    linearizations[index] = vec![Origin::Profile(index)];
    call_stack.push(index);
    let mut linearization = Vec::new();
    for name in site.profiles[index].layer.get_child_items("extends") {
        let parent_index = find_profile_index(site, name)?;
        if let Some(start) = call_stack.iter().position(|index| *index == parent_index) {
            return Err(create_cycle_error(site, &call_stack[start..]).with_label(&name.span, ""));
        }
        if call_stack.len() + linearizations[parent_index].len() <= MAX_ANCESTORS {
            compute_linearization(site, parent_index, call_stack, linearizations)?;
        }
        append_unique(&mut linearization, &linearizations[parent_index]);
        if call_stack.len() + linearization.len() > MAX_ANCESTORS {
            let error = Diagnostic::create_error(format!("a profile exceeds the limit of {MAX_ANCESTORS} ancestors"));
            return Err(error.with_label(&name.span, ""));
        }
    }
    linearization.push(Origin::Profile(index));
    linearizations[index] = linearization;
    call_stack.pop();
    Ok(())
}

/// `cycle` holds profile indices. Each extends the next, and the last extends the first.
fn create_cycle_error(site: &Site, cycle: &[usize]) -> Diagnostic {
    let profiles = cycle
        .iter()
        .chain(cycle.first())
        .filter_map(|index| site.profiles.get_index(*index));
    let names: Vec<_> = profiles.map(|(name, _)| name.as_str()).collect();
    Diagnostic::create_error(format!("these profiles extend each other: {}", names.join(" -> ")))
        .with_help("move their common settings into a profile that both extend")
}
