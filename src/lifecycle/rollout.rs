//! The description of a rollout: which changes are applied to which machines, and in what order.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::change_set::ChangeSet;
use super::inspection::Target;
use super::version_policy::VersionChange;
use crate::site::Name;

pub struct RolloutPlan {
    /// In execution order. No step has an empty change set.
    pub steps: Vec<Step>,
}

/// Changes to one machine that are applied, verified and rolled back as a unit.
pub struct Step {
    pub target: Arc<Target>,
    pub stage: Stage,
    pub changes: ChangeSet,
}

/// The part of a machine's changes that a [`Step`] covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Everything that no other stage of the machine covers.
    Main,
    /// A new etcd minor version. It can be irreversible, so no other change shares its rollback.
    EtcdUpgrade(VersionChange),
    /// A newer kubelet on a controller or an etcd member, which must follow the upgrade of every API server.
    KubeletUpgrade(VersionChange),
}

impl RolloutPlan {
    pub fn changes_control_plane(&self) -> bool {
        self.steps.iter().any(|step| step.target.is_control_plane())
    }
}

impl Step {
    pub fn get_machine_name(&self) -> &Name {
        &self.target.machine.name
    }

    /// Returns the machine's name, followed by the program and version of an upgrade stage.
    pub fn format_title(&self) -> String {
        let name = self.get_machine_name();
        match self.stage {
            Stage::Main => name.to_string(),
            Stage::EtcdUpgrade(change) => format!("{name} (etcd {})", change.to),
            Stage::KubeletUpgrade(change) => format!("{name} (kubelet {})", change.to),
        }
    }

    /// Returns the kubectl commands that apply the step's label and taint changes to the Node object.
    pub fn build_node_commands(&self) -> Vec<String> {
        match self.stage {
            Stage::Main => self.target.current.build_node_commands(&self.target.desired),
            Stage::EtcdUpgrade(_) | Stage::KubeletUpgrade(_) => Vec::new(),
        }
    }
}

/// Returns the number of distinct machines that `steps` change.
pub fn count_machines(steps: &[Step]) -> usize {
    let names: BTreeSet<_> = steps.iter().map(Step::get_machine_name).collect();
    names.len()
}
