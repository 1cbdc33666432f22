//! Extracts the facts of one config: its processes, listeners, outbound connections and certificates.
//!
//! Extraction also reports the violations that it encounters while it interprets settings, such as a malformed URL.

mod addons;
mod analyzer;
pub mod cache;
pub mod certificate;
pub mod command;
mod components;
mod container;
mod document;
pub mod endpoints;
pub mod file_tree;
mod kubeconfig;
pub mod launch;
pub mod machine;
pub mod network;
pub mod path;
pub mod placeholder;
mod pod;
pub mod probe;
pub mod process;
pub mod setting_value;
pub mod unit;

use super::finding::{Finding, Report};
use super::rule_codes::FLAG_VALUE;
use super::schema::Component;
use analyzer::ComponentAnalyzer;
use cache::ParseCache;
use endpoints::Service;
use file_tree::FileTree;
use machine::Facts;
use network::Network;
use probe::Probe;
use process::Process;
use unit::Unit;

const MAX_COMPONENTS_PER_MACHINE: usize = 32;
const MAX_FLAG_VALUES_PER_COMPONENT: usize = 2000;

/// Everything that is extracted from one config.
pub struct ConfigAnalysis<'a> {
    pub files: &'a FileTree<'a>,
    /// Sorted by name.
    pub units: Vec<Unit<'a>>,
    /// The index in `units` of each unit that runs a component, with that component.
    pub component_units: Vec<(usize, Component)>,
    pub processes: Vec<Process>,
    pub probes: Vec<Probe>,
    pub facts: Facts,
}

impl ConfigAnalysis<'_> {
    /// Keeps only what the rules that compare machines need, together with `findings`.
    pub fn into_facts(self, findings: Vec<Finding>) -> Facts {
        let mut facts = self.facts;
        // No other machine connects to the kubelet's health ports.
        let kubelet_health = Service::Health(Component::Kubelet);
        facts.listeners.retain(|listener| listener.service != kubelet_health);
        facts.listeners.shrink_to_fit();
        facts.connections.shrink_to_fit();
        facts.findings = findings;
        facts
    }
}

pub fn analyze_config<'a>(files: &'a FileTree<'a>, cache: &ParseCache, report: &mut Report) -> ConfigAnalysis<'a> {
    let units = unit::collect_units(files);
    let mut facts = Facts {
        name: report.machine_name.into(),
        is_from_firesteel: files.is_from_firesteel,
        network: Network::from_files(files, report),
        ..Facts::default()
    };

    let mut component_units = Vec::new();
    let mut processes = Vec::new();
    for (index, unit) in units.iter().enumerate() {
        if let Some(mut process) = launch::find_unit_process(unit, files, report) {
            components::load_settings(&mut process, cache, files, report);
            component_units.push((index, process.component));
            processes.push(process);
        } else if let Some(component) = launch::infer_component_from_unit_name(unit, report) {
            facts.opaque_components.push(component);
        }
    }

    let kubelet = processes.iter().find(|process| process.component == Component::Kubelet);
    let pods = pod::collect_static_pods(kubelet, files, report);
    facts.opaque_components.extend(pods.opaque_components);
    for mut process in pods.processes {
        components::load_settings(&mut process, cache, files, report);
        processes.push(process);
    }

    enforce_process_limits(&mut processes, report);
    for process in &mut processes {
        let mut analyzer = ComponentAnalyzer::from_process(process, files, cache, &mut facts, report);
        components::analyze_component(&mut analyzer);
        process.indirect_files = analyzer.indirect_files;
    }
    addons::analyze_addons(files, cache, &mut facts, report);

    let mut probes = pods.probes;
    probes.extend(units.iter().flat_map(|unit| probe::collect_unit_probes(unit, files)));
    if files.is_from_firesteel {
        probes.extend(units.iter().filter_map(probe::convert_watchdog_to_probe));
    }

    ConfigAnalysis {
        files,
        units,
        component_units,
        processes,
        probes,
        facts,
    }
}

/// Reports the first of `processes` that exceeds a limit, and removes it and all that follow.
fn enforce_process_limits(processes: &mut Vec<Process>, report: &mut Report) {
    for (index, process) in processes.iter().enumerate() {
        let value_count: usize = process.flags.iter().map(|flag| flag.iter_items().count().max(1)).sum();
        if index == MAX_COMPONENTS_PER_MACHINE || value_count > MAX_FLAG_VALUES_PER_COMPONENT {
            let message = format!(
                "the config exceeds the limit of {MAX_COMPONENTS_PER_MACHINE} components per machine \
                 or {MAX_FLAG_VALUES_PER_COMPONENT} flag values per component"
            );
            report.add_error(FLAG_VALUE, &process.origin, message);
            processes.truncate(index);
            return;
        }
    }
}
