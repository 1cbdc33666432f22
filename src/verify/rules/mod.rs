//! The rules on extracted facts. [`check_config`] runs those that need one config, and the other functions run
//! those that compare machines.

mod connections;
mod consistency;
mod etcd_membership;
mod files;
mod flags;
pub mod fleet;
mod ignition;
mod listeners;
mod node_conflicts;
mod probes;
mod read_only_paths;
mod tls;
mod units;

use time::OffsetDateTime;

use super::facts::ConfigAnalysis;
use super::facts::machine::Facts;
use super::finding::{Finding, Report};
use fleet::Fleet;
pub use node_conflicts::check_node_conflicts;
pub use tls::EXPIRY_WARNING_PERIOD;

pub fn check_config(analysis: &ConfigAnalysis, report: &mut Report) {
    ignition::check_ignition_spec(analysis.files, report);
    read_only_paths::check_writable_paths(analysis.files, report);
    units::check_units(analysis, report);
    for process in &analysis.processes {
        flags::check_flags(process, report);
        files::check_referenced_files(process, analysis.files, report);
    }
    probes::check_probes(analysis, report);
    listeners::check_port_collisions(&analysis.facts, report);
}

/// Returns the findings of [`check_config`] for `machine`, and those from comparing `machine` with `fleet`.
///
/// A finding of the comparison may be attributed to another machine.
pub fn check_machine_in_fleet(machine: &Facts, fleet: &Fleet, now: OffsetDateTime) -> Vec<Finding> {
    let mut report = Report::from_machine_name(&machine.name);
    report.findings.extend_from_slice(&machine.findings);
    connections::check_connections(machine, fleet, &mut report);
    tls::check_validity_periods(machine, now, &mut report);
    etcd_membership::check_etcd_membership(machine, fleet, &mut report);
    consistency::check_consistency(machine, fleet, &mut report);
    report.findings
}
