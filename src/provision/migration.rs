//! Binds a state directory to one cluster, and converts state files from format 1, which named no cluster.

use anyhow::{Result, bail};

use super::boot_site::BootSite;
use super::boot_target::BootTarget;
use super::install_history::EtcdData;
use super::install_state::{InstallState, Stage};
use super::state_store::StateStore;

/// Fails if `store` belongs to a cluster other than that of `site`. Otherwise converts every readable file to format 2.
pub fn bind_state(site: &BootSite, store: &StateStore) -> Result<()> {
    if !store.directory.exists() {
        return Ok(());
    }
    let locked_store = store.lock_directory()?;
    let mut unbound_states = Vec::new();
    for name in store.list_machines()? {
        // A machine with an unreadable file remains disarmed.
        let Ok(Some(file)) = store.read_state_file(&name) else {
            continue;
        };
        store.check_cluster(&file, &site.identity)?;
        if file.cluster.is_none() {
            unbound_states.push((name, file.state));
        }
    }
    let Some(last_change_time) = unbound_states.iter().map(|(_, state)| state.since).max() else {
        return Ok(());
    };
    if last_change_time < site.secrets.get_creation_time() {
        bail!(store.create_ownership_error(&format!(
            "is older than the secrets of `{}`, so it belongs to another cluster",
            site.identity.name
        )));
    }

    let targets_by_name: foldhash::HashMap<_, _> = site.targets.iter().map(|target| (&target.name, target)).collect();
    let is_installed = |member: &BootTarget| {
        unbound_states
            .iter()
            .any(|(name, state)| *name == member.name && state.stage == Stage::Installed)
    };
    let has_cluster_run = site.list_etcd_members().all(is_installed);
    for (name, mut state) in unbound_states {
        if let Some(target) = targets_by_name.get(&name) {
            infer_history(&mut state, target);
            state.history.etcd_cluster_has_run = has_cluster_run && target.runs_etcd();
        }
        locked_store.write_state(&site.identity, &name, &state)?;
    }
    Ok(())
}

/// Format 1 stored no roles, and MACs only with `--wipe`, so the current values of `target` are used instead.
fn infer_history(state: &mut InstallState, target: &BootTarget) {
    let etcd_data = match state.stage {
        Stage::Installed => EtcdData::Installed,
        Stage::Installing | Stage::Interrupted | Stage::Failed(_) => EtcdData::Possible,
        Stage::Waiting | Stage::Booting | Stage::DiskInUse(_) | Stage::Aborted(_) => return,
    };
    state.history.macs = match &state.wipe {
        Some(disk) => disk.macs.clone(),
        None => target.macs.clone(),
    };
    if target.runs_etcd() {
        state.history.add_evidence(etcd_data);
    }
}
