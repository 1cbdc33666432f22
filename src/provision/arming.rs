//! Arms and disarms machines. The boot server installs a machine only while it is armed.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use time::{Duration, OffsetDateTime};
use tracing::debug_span;

use super::boot_site::BootSite;
use super::boot_target::BootTarget;
use super::etcd::wipe::{self, SurvivingClusters};
use super::install_history::{EtcdData, InstallHistory};
use super::install_state::{InstallState, Progress};
use super::migration::bind_state;
use super::state_store::{LockedStore, StateStore};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::project::{Project, ProjectPaths};
use crate::site::Name;

#[derive(Clone, Copy)]
pub enum MachineSelection<'a> {
    All,
    Named(&'a [Name]),
}

pub struct InstallOptions {
    /// The time for which a machine with an install disk remains armed.
    pub duration: Duration,
    pub wipe: bool,
    pub destroy_etcd_data: bool,
}

pub struct ArmingResult {
    pub machines: Vec<ArmedMachine>,
    /// Does not apply to diskless machines, which remain armed until they are disarmed.
    pub armed_until: OffsetDateTime,
    /// The number of machines that [`MachineSelection::All`] skipped because their install had started.
    pub skipped_count: usize,
}

pub struct ArmedMachine {
    pub name: Name,
    /// `None` for a diskless machine.
    pub install_device: Option<String>,
}

/// Arms the machines in `selection`. If one of them fails a precondition, none is armed.
pub fn arm_machines(
    paths: &ProjectPaths,
    store: &StateStore,
    selection: MachineSelection,
    options: &InstallOptions,
) -> Result<ArmingResult> {
    let site = BootSite::compile_project(&mut Project::open_site(paths)?)?;
    let now = OffsetDateTime::now_utc();
    bind_state(&site, store)?;

    let mut targets = Vec::new();
    let mut skipped_count = 0;
    match selection {
        MachineSelection::Named(names) => {
            for name in names {
                targets.push(site.find_target(name)?);
            }
        }
        MachineSelection::All => {
            let needs_install = |target: &&BootTarget| options.wipe || !has_install_started(&site, store, target, now);
            targets.extend(site.targets.iter().filter(needs_install));
            skipped_count = site.targets.len() - targets.len();
        }
    }
    let precondition_errors = targets.iter().filter_map(|target| target.precondition_error.clone());
    Diagnostics(precondition_errors.collect()).convert_to_result(())?;
    write_armed_states(&site, store, &targets, options, now)?;

    let machines = targets.iter().map(|target| ArmedMachine {
        name: target.name.clone(),
        install_device: target.disk.as_ref().map(|disk| disk.device.clone()),
    });
    Ok(ArmingResult {
        machines: machines.collect(),
        armed_until: now + options.duration,
        skipped_count,
    })
}

/// Disarms the armed machines in `selection`, and returns their names. Works even if the site is invalid.
pub fn disarm_machines(paths: &ProjectPaths, store: &StateStore, selection: MachineSelection) -> Result<Vec<Name>> {
    if !store.directory.exists() {
        return Ok(Vec::new());
    }
    let cluster_names = read_cluster_names(paths).ok();
    let now = OffsetDateTime::now_utc();
    let locked_store = store.lock_directory()?;
    let machines = match selection {
        MachineSelection::All => store.list_machines()?,
        MachineSelection::Named(names) => names.to_vec(),
    };
    let mut disarmed_machines = Vec::new();
    for machine in machines {
        let _span = debug_span!("machine", name = %machine).entered();
        if disarm_machine(store, &locked_store, &machine, cluster_names.as_deref(), now)? {
            disarmed_machines.push(machine);
        }
    }
    Ok(disarmed_machines)
}

fn write_armed_states(
    site: &BootSite,
    store: &StateStore,
    targets: &[&BootTarget],
    options: &InstallOptions,
    now: OffsetDateTime,
) -> Result<()> {
    store.create_directory()?;
    let locked_store = store.lock_directory()?;
    let states = store.read_all_states(&site.identity)?;
    let histories = collect_histories(targets, &states);
    let clusters = if options.wipe && !options.destroy_etcd_data {
        check_wipe(site, targets, &histories, &states, now)?
    } else {
        SurvivingClusters::default()
    };
    for (target, mut history) in targets.iter().zip(histories) {
        let _span = debug_span!("machine", name = %target.name).entered();
        history.etcd_cluster_has_run |= !clusters.is_empty();
        if clusters.has_member(target) {
            history.add_evidence(EtcdData::Possible);
        }
        let armed_until = target.disk.is_some().then(|| now + options.duration);
        let wiped_disk = if options.wipe { target.disk.clone() } else { None };
        let state = InstallState {
            destroy_etcd_data: options.destroy_etcd_data,
            history,
            ..InstallState::create_armed(now, armed_until, wiped_disk)
        };
        locked_store.write_state(&site.identity, &target.name, &state)?;
    }
    Ok(())
}

/// Returns whether `machine` was armed or had an unreadable state file, which is removed.
///
/// Fails if the file belongs to none of `cluster_names`. `cluster_names` is `None` if the site is invalid.
fn disarm_machine(
    store: &StateStore,
    locked_store: &LockedStore,
    machine: &Name,
    cluster_names: Option<&[Name]>,
    now: OffsetDateTime,
) -> Result<bool> {
    let mut file = match store.read_state_file(machine) {
        Ok(Some(file)) if file.state.is_open(now) => file,
        Ok(_) => return Ok(false),
        Err(_) => {
            locked_store.remove_state(machine)?;
            return Ok(true);
        }
    };
    let Some(cluster) = &file.cluster else {
        // A file of format 1 has no history to preserve.
        locked_store.remove_state(machine)?;
        return Ok(true);
    };
    if let Some(names) = cluster_names
        && !names.iter().any(|name| **name == *cluster.name)
    {
        bail!(store.create_ownership_error(&format!("belongs to the cluster `{}`", cluster.name)));
    }
    file.state = InstallState {
        history: file.state.history,
        ..InstallState::create_closed()
    };
    locked_store.write_state_file(machine, &file)?;
    Ok(true)
}

/// Returns the current and former names of the site's cluster.
fn read_cluster_names(paths: &ProjectPaths) -> Result<Vec<Name>> {
    let project = Project::open_site(paths)?;
    let placeholders = project.create_secret_placeholders();
    let mut names = vec![project.resolve_model(&placeholders)?.cluster.name];
    names.extend(project.lock.former_names);
    Ok(names)
}

/// Whether `target` has been installed, or is being installed, with its current MACs.
fn has_install_started(site: &BootSite, store: &StateStore, target: &BootTarget, now: OffsetDateTime) -> bool {
    let Ok(state) = store.read_state(&site.identity, &target.name) else {
        return false;
    };
    let (progress, _) = state.get_progress(target.disk.as_ref(), now);
    matches!(progress, Progress::Installing | Progress::Installed) && !state.history.has_changed_mac(&target.macs)
}

/// Returns the history of each of `targets`. A renamed machine inherits the etcd evidence of the state with its MAC.
fn collect_histories(targets: &[&BootTarget], states: &BTreeMap<Name, InstallState>) -> Vec<InstallHistory> {
    let etcd_histories: Vec<&InstallHistory> = states
        .values()
        .map(|state| &state.history)
        .filter(|history| history.get_etcd_data() > EtcdData::Unknown)
        .collect();
    let mut histories = Vec::new();
    for target in targets {
        let mut history = states.get(&target.name).map_or_default(|state| state.history.clone());
        if !history.has_any_mac(&target.macs) {
            let is_former_member = etcd_histories.iter().any(|other| other.has_any_mac(&target.macs));
            let evidence = if is_former_member {
                EtcdData::Possible
            } else {
                EtcdData::Unknown
            };
            history.add_evidence(evidence);
        }
        histories.push(history);
    }
    histories
}

/// Checks that etcd tolerates wiping `targets`. Machines that are already armed for a wipe count as wiped, so that
/// several commands cannot together remove the quorum.
fn check_wipe(
    site: &BootSite,
    targets: &[&BootTarget],
    histories: &[InstallHistory],
    states: &BTreeMap<Name, InstallState>,
    now: OffsetDateTime,
) -> Result<SurvivingClusters> {
    let mut wiped_by_name = BTreeMap::new();
    let mut data_holders = Vec::new();
    for (&target, history) in targets.iter().zip(histories) {
        if target.disk.is_none() {
            continue;
        }
        wiped_by_name.insert(&target.name, target);
        if wipe::may_contain_data(site, target, history) {
            data_holders.push(target);
        }
    }
    for target in &site.targets {
        if let Some(state) = states.get(&target.name)
            && state.is_awaiting_installer(now)
            && state.wipe.is_some()
        {
            wiped_by_name.insert(&target.name, target);
        }
    }
    let wiped: Vec<&BootTarget> = wiped_by_name.into_values().collect();
    wipe::check_wipe(site, targets, &wiped, &data_holders).map_err(|error| {
        let help = "a wipe requires a quorum of other members that are reachable from this host; \
                    add --destroy-etcd-data only if losing the cluster's data is acceptable";
        Diagnostic::create_error(error.to_string()).with_help(help).into()
    })
}
