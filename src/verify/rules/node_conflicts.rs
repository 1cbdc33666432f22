//! Checks that no two nodes of a cluster have the same name, address or pod block.

use std::collections::HashMap;

use super::fleet::Fleet;
use crate::verify::facts::machine::NodeFacts;
use crate::verify::finding::{Finding, Report};
use crate::verify::location::Origin;
use crate::verify::rule_codes::NODE_CLASH;

pub fn check_node_conflicts(fleet: &Fleet) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut first_uses = HashMap::new();
    for machine in fleet.machines {
        let Some(node) = &machine.node else { continue };
        let mut report = Report::from_machine_name(&machine.name);
        for (property, value, origin) in list_unique_properties(node) {
            let key = (fleet.get_cluster_key(machine), property, value.clone());
            let (first_machine, first_origin) = *first_uses.entry(key).or_insert((machine, origin));
            if !std::ptr::eq(first_machine, machine) && fleet.is_same_cluster(first_machine, machine) {
                let message = format!(
                    "{} and {} have the same {property}, {value}",
                    first_machine.name, machine.name
                );
                report
                    .add_error(NODE_CLASH, origin, message)
                    .set_related(&first_machine.name, first_origin);
            }
        }
        findings.extend(report.findings);
    }
    findings
}

/// Returns the name, value and origin of each property of `node` that must be unique in its cluster.
fn list_unique_properties(node: &NodeFacts) -> Vec<(&'static str, String, &Origin)> {
    let mut properties = Vec::new();
    if let Some((name, origin)) = &node.name {
        properties.push(("name", name.to_string(), origin));
    }
    if let Some((ip, origin)) = &node.address {
        properties.push(("address", ip.to_string(), origin));
    }
    for (block, origin) in &node.pod_blocks {
        properties.push(("pod block", block.trunc().to_string(), origin));
    }
    properties
}
