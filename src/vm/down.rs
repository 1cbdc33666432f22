//! The `vm down` use case. It does not read the site, so it works even if the site no longer compiles.

use anyhow::Result;

use super::concurrency::run_in_parallel;
use super::lan::Lan;
use super::state::{StateDirectory, Vm};
use crate::site::Name;

/// Stops the VMs in `selected_names`, or all VMs if it is empty. With `should_wipe`, also deletes their disks.
pub fn stop_vms(state: &StateDirectory, selected_names: &[Name], should_wipe: bool) -> Result<()> {
    for name in selected_names {
        state.find_vm(name)?;
    }
    // Acquiring the lock would create the directory.
    if !state.path.exists() {
        tracing::info!("This site has no VMs.");
        return Ok(());
    }
    let _state_lock = state.acquire_lock()?;
    let mut vms = state.list_vms();
    vms.retain(|vm| selected_names.is_empty() || selected_names.contains(&vm.name));
    for result in run_in_parallel(&vms, |vm| stop_vm(vm, should_wipe)) {
        result?;
    }
    state.remove_unused_images()?;
    Lan::from_state(state).stop_if_idle()
}

fn stop_vm(vm: &Vm, should_wipe: bool) -> Result<()> {
    if should_wipe {
        vm.wipe_files()?;
        tracing::info!("Removed {} and its disk.", vm.name);
    } else if vm.is_running() {
        vm.shut_down()?;
        tracing::info!("Stopped {}, and kept its disk.", vm.name);
    }
    Ok(())
}
