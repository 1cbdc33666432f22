//! The file that specifies whether a newly installed etcd member may bootstrap an empty cluster.
//!
//! The scripts in `ignition/etcd/` read it. It depends on the install state, so no built config contains it and `push`
//! does not manage it.

use anyhow::Result;

use crate::ignition::File;
use crate::provision::boot_site::BootSite;
use crate::provision::boot_target::BootTarget;
use crate::provision::install_history::EtcdData;
use crate::provision::install_state::InstallState;
use crate::provision::installer::create_inline_file;
use crate::provision::state_store::StateStore;

const POLICY_PATH: &str = "/var/lib/firesteel-etcd/bootstrap-policy";

/// Returns the file to add to the config of `target`, whose install state is `state`. A first install has none.
pub fn create_policy_file(
    site: &BootSite,
    store: &StateStore,
    target: &BootTarget,
    state: &InstallState,
) -> Result<Option<File>> {
    if !target.runs_etcd() {
        return Ok(None);
    }
    let policy = if state.may_destroy_etcd_data(target.disk.as_ref()) {
        "allow\n"
    } else if has_cluster_run(site, store)? {
        "deny\n"
    } else {
        return Ok(None);
    };
    Ok(Some(create_inline_file(POLICY_PATH.into(), 0o644, policy)))
}

/// Whether `target` is the last member to be installed. No cluster can form until every member of `site` is running.
pub fn is_last_member(site: &BootSite, store: &StateStore, target: &BootTarget) -> bool {
    let is_installed = |member: &BootTarget| {
        let state = store.read_state(&site.identity, &member.name);
        state.is_ok_and(|state| state.history.get_etcd_data() == EtcdData::Installed)
    };
    let mut other_members = site.list_etcd_members().filter(|member| member.name != target.name);
    target.runs_etcd() && other_members.all(is_installed)
}

fn has_cluster_run(site: &BootSite, store: &StateStore) -> Result<bool> {
    let states = store.read_all_states(&site.identity)?;
    Ok(states.values().any(|state| state.history.etcd_cluster_has_run))
}
