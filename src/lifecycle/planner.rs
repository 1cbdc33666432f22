//! Orders the changes of a push into a [`RolloutPlan`] that respects the version skew policies.

use std::fmt;
use std::sync::Arc;

use super::change_set::{ChangeSet, get_unit_name};
use super::inspection::{Target, create_inspection_diagnostic, fetch_machine_record};
use super::record::MachineRecord;
use super::rollout::{RolloutPlan, Stage, Step};
use super::version_policy::VersionChange;
use crate::clients::ssh::SshClient;
use crate::diagnostic::Diagnostic;
use crate::ignition::Entry;
use crate::model::{Cluster, Member};
use crate::platform::{paths, units};
use crate::site::{Name, Role, Version};

/// A kubelet upgrade that must wait for the upgrade of a controller that is not part of this push.
pub struct PostponedUpgrade {
    pub machine_name: Name,
    kubelet_version: Version,
    outdated_controller: MemberVersion,
}

impl fmt::Display for PostponedUpgrade {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let MemberVersion { name, version } = &self.outdated_controller;
        write!(
            formatter,
            "{}: the kubelet stays at {} while the controller {name} runs {version}",
            self.machine_name, self.kubelet_version
        )
    }
}

#[derive(Clone)]
struct MemberVersion {
    name: Name,
    version: Version,
}

/// The groups of steps, in execution order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    EtcdMembers,
    Controllers,
    ControlPlaneKubelets,
    Workers,
}

/// Returns the plan that brings `targets` to their configs, and the upgrades that the plan omits.
///
/// A minor upgrade also reads the versions of the etcd members or controllers that are not among `targets`.
pub fn plan_rollout(
    ssh: &SshClient,
    cluster: &Cluster,
    targets: &[Arc<Target>],
) -> Result<(RolloutPlan, Vec<PostponedUpgrade>), Diagnostic> {
    check_etcd_skew(ssh, cluster, targets)?;
    let outdated_controller = check_kubernetes_skew(ssh, cluster, targets)?;

    let mut steps = Vec::new();
    let mut postponed_upgrades = Vec::new();
    for step in targets.iter().flat_map(split_into_steps) {
        if let Some(controller) = &outdated_controller
            && let Stage::KubeletUpgrade(change) = step.stage
            && change.changes_minor_version()
        {
            postponed_upgrades.push(PostponedUpgrade {
                machine_name: step.get_machine_name().clone(),
                kubelet_version: change.from,
                outdated_controller: controller.clone(),
            });
        } else {
            steps.push(step);
        }
    }
    steps.sort_by_key(get_phase);
    Ok((RolloutPlan { steps }, postponed_upgrades))
}

fn get_phase(step: &Step) -> Phase {
    let machine = &step.target.machine;
    if matches!(step.stage, Stage::KubeletUpgrade(_)) {
        Phase::ControlPlaneKubelets
    } else if machine.has_role(Role::Etcd) {
        Phase::EtcdMembers
    } else if machine.has_role(Role::Controller) {
        Phase::Controllers
    } else {
        Phase::Workers
    }
}

/// Returns the main step of `target` followed by its upgrade steps, without those that change nothing.
fn split_into_steps(target: &Arc<Target>) -> Vec<Step> {
    let mut upgrade_stages = Vec::new();
    if let Some(change) = target.get_etcd_minor_upgrade() {
        upgrade_stages.push(Stage::EtcdUpgrade(change));
    }
    if let Some(change) = target.get_kubelet_change()
        && change.from < change.to
        && target.is_control_plane()
    {
        upgrade_stages.push(Stage::KubeletUpgrade(change));
    }
    let find_stage = |path: &str| {
        let upgrade_stage = upgrade_stages.iter().find(|stage| is_upgrade_path(**stage, path));
        upgrade_stage.copied().unwrap_or(Stage::Main)
    };

    let mut steps = Vec::new();
    for &stage in [Stage::Main].iter().chain(&upgrade_stages) {
        // An upgrade stage runs after the main stage has applied the desired inventory.
        let record = match stage {
            Stage::Main => &target.current,
            Stage::EtcdUpgrade(_) | Stage::KubeletUpgrade(_) => &target.desired,
        };
        let should_write = |path: &str, _: &Entry| target.outdated_paths.contains(path) && find_stage(path) == stage;
        let changes = ChangeSet::compute_changes(&record.applied, &target.config, should_write);
        if !changes.is_empty() {
            let target = Arc::clone(target);
            steps.push(Step { target, stage, changes });
        }
    }
    steps
}

/// Returns whether `path` holds the version or the version-dependent settings of the program that `stage` upgrades.
fn is_upgrade_path(stage: Stage, path: &str) -> bool {
    const ETCD_PATHS: &[&str] = &[paths::ETCD_DOWNLOAD_FILE, paths::ETCD_ENVIRONMENT_FILE];
    const KUBELET_PATHS: &[&str] = &[
        paths::KUBELET_DOWNLOAD_FILE,
        paths::KUBELET_ENVIRONMENT_FILE,
        paths::KUBELET_CONFIG,
    ];
    let (unit, program_paths) = match stage {
        Stage::Main => return false,
        Stage::EtcdUpgrade(_) => (units::ETCD, ETCD_PATHS),
        Stage::KubeletUpgrade(_) => (units::KUBELET, KUBELET_PATHS),
    };
    get_unit_name(path) == Some(unit) || program_paths.contains(&path)
}

/// Fails if a target moves to the next etcd minor version while another member's version rules that out.
fn check_etcd_skew(ssh: &SshClient, cluster: &Cluster, targets: &[Arc<Target>]) -> Result<(), Diagnostic> {
    if targets.iter().all(|target| target.get_etcd_minor_upgrade().is_none()) {
        return Ok(());
    }
    let other_members = fetch_other_versions(ssh, &cluster.etcd_members, targets, MachineRecord::get_etcd_version)?;
    for MemberVersion { name, version } in other_members {
        let change = VersionChange {
            from: version,
            to: cluster.versions.etcd,
        };
        if let Err(error) = change.check_etcd_policy() {
            let message = format!("cannot upgrade etcd because of the member {name}: {error}");
            return Err(Diagnostic::create_error(message));
        }
    }
    Ok(())
}

/// Fails if a worker's kubelet would be newer than an API server, or two API servers two minor versions apart.
///
/// Returns the oldest controller outside `targets` if it runs an earlier minor version than the site specifies.
fn check_kubernetes_skew(
    ssh: &SshClient,
    cluster: &Cluster,
    targets: &[Arc<Target>],
) -> Result<Option<MemberVersion>, Diagnostic> {
    let upgraded_machines = targets
        .iter()
        .filter(|target| target.get_kubelet_minor_upgrade().is_some())
        .map(|target| &target.machine);
    // A machine that is not a controller has the stricter limit.
    let Some(machine) = upgraded_machines.min_by_key(|machine| machine.has_role(Role::Controller)) else {
        return Ok(None);
    };
    let other_controllers = fetch_other_versions(
        ssh,
        &cluster.controllers,
        targets,
        MachineRecord::get_kubernetes_version,
    )?;
    let Some(oldest) = other_controllers.into_iter().min_by_key(|member| member.version) else {
        return Ok(None);
    };

    let desired_version = cluster.versions.kubernetes;
    let max_minor_skew = if machine.has_role(Role::Controller) { 1 } else { 0 };
    let min_release = (desired_version.major, desired_version.minor - max_minor_skew);
    if oldest.version.get_release() < min_release {
        let MemberVersion { name, version } = oldest;
        let message = format!(
            "cannot push Kubernetes {desired_version} to {} while the controller {name} runs {version}",
            machine.name
        );
        return Err(Diagnostic::create_error(message).with_help(format!("push to {name} first")));
    }
    let is_outdated = oldest.version.get_release() < desired_version.get_release();
    Ok(is_outdated.then_some(oldest))
}

/// Returns the version on each of `members` that is not among `targets`.
fn fetch_other_versions(
    ssh: &SshClient,
    members: &[Member],
    targets: &[Arc<Target>],
    get_version: fn(&MachineRecord) -> Option<Version>,
) -> Result<Vec<MemberVersion>, Diagnostic> {
    let mut versions = Vec::new();
    for member in members {
        let name = member.name.value.clone();
        if targets.iter().any(|target| target.machine.name == name) {
            continue;
        }
        let record = fetch_machine_record(ssh, member.get_ip()).map_err(|error| {
            let context = format!("cannot check the version skew: the version on {name} is unknown");
            create_inspection_diagnostic(&context, &error)
        })?;
        if let Some(version) = get_version(&record) {
            versions.push(MemberVersion { name, version });
        }
    }
    Ok(versions)
}
