//! The `vm qemu` use case: one machine in a foreground QEMU process.

use std::fs::File;
use std::process::Command;

use anyhow::{Result, bail};

use super::qemu::{self, PortAllocator};
use super::site::{VmOptions, VmSite, format_forwarded_api_url};
use super::state::{Ports, StateDirectory};
use crate::diagnostic::Diagnostic;
use crate::project::ProjectPaths;
use crate::site::Name;

/// A VM whose files are prepared, and that has not been started.
pub struct StandaloneVm {
    pub qemu_command: Command,
    /// Excludes other commands until this value is dropped, or this process executes QEMU.
    _state_lock: File,
}

/// Prepares the disk, config and kubeconfig of the machine `name`.
pub fn prepare_standalone_vm(
    paths: &ProjectPaths,
    state: &StateDirectory,
    name: &Name,
    options: &VmOptions,
) -> Result<StandaloneVm> {
    let (mut site, compiled) = VmSite::compile_for_machine(paths, state, name)?;
    let machine = &compiled.machine;
    let state_lock = state.acquire_lock()?;
    let vm = state.get_vm(name);
    if vm.is_running() {
        let help = format!("stop it with `firesteel vm down {name}`");
        bail!(Diagnostic::create_error(format!("{name} is already running")).with_help(help));
    }
    qemu::check_installed(machine.arch)?;

    let mut ports = Ports::default();
    // QEMU forwards ports only to IPv4 addresses.
    if machine.addresses.iter().any(|address| address.addr().is_ipv4()) {
        ports = PortAllocator::default().allocate_ports(machine, vm.read_ports()?)?;
    }
    let qemu_command = qemu::build_standalone_command(machine, &vm, &options.hardware, ports)?;
    site.prepare_overlay(options, &compiled, ports)?;
    if let Some(api_port) = ports.api {
        site.write_kubeconfig(&state.get_kubeconfig_path(), &format_forwarded_api_url(api_port))?;
    }
    Ok(StandaloneVm {
        qemu_command,
        _state_lock: state_lock,
    })
}
