//! Verifies rendered configs, individually and against each other. `docs/rules.md` lists the rules.
//!
//! The input is Ignition, never the site model, so verification covers the effects of overrides and snippets and
//! applies to the output of any tool. A property that the configs do not determine is reported as
//! [`Severity::Unchecked`], never as an error.
//!
//! There are three layers, each of which imports only those before it:
//!
//! 1. `schema` describes the flags of each component.
//! 2. `facts` extracts what a config declares, and reports input that cannot be interpreted.
//! 3. `rules` checks the extracted facts.

mod facts;
mod finding;
pub mod input;
mod location;
mod rule_codes;
mod rules;
mod schema;

use std::collections::HashSet;

use rayon::prelude::*;
use time::OffsetDateTime;

use crate::ignition::Config;
use facts::cache::ParseCache;
use facts::file_tree::FileTree;
pub use facts::machine::Facts;
pub use facts::probe::PROBE_TIMINGS;
use finding::Report;
pub use finding::{Finding, Related, Severity};
pub use location::Location;
pub use rule_codes::{RULES, Rule};
pub use rules::EXPIRY_WARNING_PERIOD;
use rules::fleet::Fleet;
pub use rules::fleet::Scope;

/// Checks individual configs, from any number of threads. Contents that configs share are decoded and parsed once.
#[derive(Default)]
pub struct Verifier {
    cache: ParseCache,
}

impl Verifier {
    /// Extracts the facts of `config` and runs the rules that need no other config.
    ///
    /// The result holds the findings of those rules; [`check_fleet`] returns them.
    pub fn check_config(&self, machine_name: &str, config: &Config) -> Facts {
        let mut report = Report::from_machine_name(machine_name);
        let files = FileTree::from_config(config, &self.cache.resources, &mut report);
        let analysis = facts::analyze_config(&files, &self.cache, &mut report);
        rules::check_config(&analysis, &mut report);
        analysis.into_facts(report.findings)
    }
}

/// Runs the rules that compare `machines`, and returns all findings without duplicates.
pub fn check_fleet(machines: &[Facts], now: OffsetDateTime, scope: Scope) -> Vec<Finding> {
    tracing::debug!("verifying {} configs in scope {scope:?}", machines.len());
    let fleet = Fleet::from_machines(machines, scope);
    let mut findings: Vec<Finding> = machines
        .par_iter()
        .flat_map_iter(|machine| rules::check_machine_in_fleet(machine, &fleet, now))
        .collect();
    findings.extend(rules::check_node_conflicts(&fleet));

    // Every client of a server repeats the findings about that server.
    let mut seen_findings = HashSet::new();
    let mut seen_unchecked_messages = HashSet::new();
    findings.retain(|finding| match finding.severity {
        Severity::Unchecked => seen_unchecked_messages.insert(finding.message.clone()),
        Severity::Error | Severity::Warning => seen_findings.insert(finding.clone()),
    });
    findings
}
