//! The `vm up` use case: starts a site's machines on a private LAN, and waits for them.

use std::time::Duration;

use anyhow::{Result, bail};

use super::lan::{Lan, SOCKET_COUNT};
use super::qemu::{self, PortAllocator};
use super::site::{ExternalAccess, VmOptions, VmSite, format_forwarded_api_url, prepare_qemu_files};
use super::state::{StateDirectory, Vm};
use super::wait::{BootStage, wait_until_stage};
use crate::clients::kubernetes::KubernetesClient;
use crate::compile::CompiledMachine;
use crate::diagnostic::Diagnostic;
use crate::model::Member;
use crate::pki::Ca;
use crate::project::ProjectPaths;
use crate::site::Name;
use crate::site::network::Cni;

pub struct UpOptions<'a> {
    /// The machines to start, or none to start all.
    pub machine_names: &'a [Name],
    /// If false, the wait ends once every VM accepts SSH logins.
    pub should_wait_for_nodes: bool,
    pub timeout: Duration,
    pub vm_options: VmOptions<'a>,
}

pub struct UpReport {
    /// Whether a controller and a quorum of etcd members are running. If so, the kubeconfig has been written.
    pub has_control_plane: bool,
    /// Without a pod network, the nodes register but do not become Ready.
    pub has_pod_network: bool,
}

/// Starts the selected VMs that are not running yet, and waits for all selected VMs.
pub fn start_vms(paths: &ProjectPaths, state: &StateDirectory, options: &UpOptions) -> Result<UpReport> {
    let (mut site, machines) = VmSite::compile_site(paths, state, options.machine_names, ExternalAccess::Uplink)?;
    launch_processes(&mut site, &machines, &options.vm_options)?;

    let client = connect_to_api_server(&site)?;
    let has_pod_network = site.cluster.pods.cni != Cni::None || !site.cluster.sources.addons.is_empty();
    let node_stage = if client.is_none() || !options.should_wait_for_nodes {
        BootStage::Up
    } else if has_pod_network {
        BootStage::Ready
    } else {
        BootStage::Registered
    };
    let mut targets = Vec::new();
    for CompiledMachine { machine, .. } in &machines {
        let target_stage = if machine.is_node() { node_stage } else { BootStage::Up };
        targets.push((state.get_vm(&machine.name), target_stage));
    }
    wait_until_stage(&targets, client.as_ref(), options.timeout)?;
    Ok(UpReport {
        has_control_plane: client.is_some(),
        has_pod_network,
    })
}

fn launch_processes(site: &mut VmSite, machines: &[CompiledMachine], options: &VmOptions) -> Result<()> {
    let state = site.state;
    let _state_lock = state.acquire_lock()?;
    let mut stopped_machines = Vec::new();
    for compiled in machines {
        let vm = state.get_vm(&compiled.machine.name);
        if vm.is_running() {
            update_running_vm(&vm, compiled)?;
        } else {
            stopped_machines.push(compiled);
        }
    }
    let lan = Lan::from_state(state);
    let free_sockets = lan.list_free_sockets()?;
    if stopped_machines.len() > free_sockets.len() {
        let message = format!("at most {SOCKET_COUNT} VMs can run at once");
        bail!(Diagnostic::create_error(message).with_help("name the machines to start"));
    }
    for compiled in &stopped_machines {
        qemu::check_installed(compiled.machine.arch)?;
    }

    // Every slow or fallible preparation precedes the start of the first process.
    let mut port_allocator = PortAllocator::default();
    let mut pending_starts = Vec::new();
    for (compiled, socket_index) in stopped_machines.into_iter().zip(free_sockets) {
        let machine = &compiled.machine;
        let vm = state.get_vm(&machine.name);
        let mut ports = port_allocator.allocate_ports(machine, vm.read_ports()?)?;
        ports.lan_socket = Some(socket_index);
        site.prepare_overlay(options, compiled, ports)?;
        let mut command = qemu::build_lan_command(machine, &vm, &options.hardware, ports, site.uplink)?;
        command.current_dir(&state.path);
        pending_starts.push((vm, command));
    }
    lan.start_hub(qemu::create_command(machines[0].machine.arch))?;
    // Releases the ports, so that QEMU can bind them.
    drop(port_allocator);

    let is_emulated =
        |compiled: &CompiledMachine| qemu::detect_accelerator(compiled.machine.arch, &options.hardware).is_none();
    if !options.hardware.force_emulation && machines.iter().any(is_emulated) {
        tracing::info!(
            "Emulating the CPU, which is slow: acceleration requires the host's architecture and access to /dev/kvm."
        );
    }
    for (vm, command) in pending_starts {
        vm.get_process().start_in_background(command)?;
    }
    Ok(())
}

/// Stores the current config of a running VM. Fails if the VM is not on the private LAN.
fn update_running_vm(vm: &Vm, compiled: &CompiledMachine) -> Result<()> {
    let name = &vm.name;
    let ports = vm.read_ports()?;
    if ports.lan_socket.is_none() {
        let help = format!("stop it with `firesteel vm down {name}`");
        bail!(Diagnostic::create_error(format!("{name} is running under `vm qemu`")).with_help(help));
    }
    prepare_qemu_files(vm, compiled, ports, |_| {
        bail!("{name} is running, but its disk is missing")
    })
}

/// Writes the kubeconfig and returns a client, if a controller and a quorum of etcd members are running.
fn connect_to_api_server(site: &VmSite) -> Result<Option<KubernetesClient>> {
    let etcd_members = &site.cluster.etcd_members;
    let has_quorum = list_running_vms(site.state, etcd_members).len() > etcd_members.len() / 2;
    if !has_quorum {
        return Ok(None);
    }
    let controllers = list_running_vms(site.state, &site.cluster.controllers);
    let Some(api_port) = controllers.iter().find_map(|vm| vm.read_ports().ok()?.api) else {
        return Ok(None);
    };
    let server_url = format_forwarded_api_url(api_port);
    let credential = site.write_kubeconfig(&site.state.get_kubeconfig_path(), &server_url)?;
    let ca_pem = site.secrets.get_authority(Ca::Cluster).get_cert_pem();
    KubernetesClient::from_credential(server_url, ca_pem, &credential).map(Some)
}

fn list_running_vms(state: &StateDirectory, members: &[Member]) -> Vec<Vm> {
    let vms = members.iter().map(|member| state.get_vm(&member.name));
    vms.filter(Vm::is_running).collect()
}
