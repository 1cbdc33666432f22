//! Builds QEMU command lines.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use ipnet::IpNet;

use super::disk::create_qemu_img_command;
use super::hardware::Hardware;
use super::lan;
use super::network::{Uplink, list_nics};
use super::state::{Ports, Vm};
use crate::diagnostic::Diagnostic;
use crate::model::Machine;
use crate::platform::get_platform;
use crate::process::{self, PackageNames};
use crate::site::Arch;

const ARM_FIRMWARE_PATHS: [&str; 5] = [
    "/usr/share/qemu-efi-aarch64/QEMU_EFI.fd",
    "/usr/share/edk2/aarch64/QEMU_EFI.fd",
    "/usr/share/qemu/edk2-aarch64-code.fd",
    "/usr/local/share/qemu/edk2-aarch64-code.fd",
    "/opt/homebrew/share/qemu/edk2-aarch64-code.fd",
];
const ARM_FIRMWARE_PACKAGES: PackageNames = ["qemu-efi-aarch64", "edk2-aarch64", "qemu"];

const GUEST_SSH_PORT: u16 = 22;

pub fn create_command(arch: Arch) -> Command {
    Command::new(format!("qemu-system-{}", arch.get_uname()))
}

/// Fails unless the host has the programs and firmware for `arch`. Call it before downloading an image.
pub fn check_installed(arch: Arch) -> Result<()> {
    process::run_command(create_command(arch).arg("--version"))?;
    process::run_command(&mut create_qemu_img_command(&["--version"]))?;
    find_firmware(arch)?;
    Ok(())
}

/// Returns `None` for amd64, where the images of both systems boot with QEMU's built-in BIOS.
fn find_firmware(arch: Arch) -> Result<Option<&'static str>> {
    if arch == Arch::Amd64 {
        return Ok(None);
    }
    match ARM_FIRMWARE_PATHS.into_iter().find(|path| Path::new(path).exists()) {
        Some(path) => Ok(Some(path)),
        None => Err(process::create_missing_package_error(
            "UEFI firmware for arm64",
            ARM_FIRMWARE_PACKAGES,
        )),
    }
}

/// Returns the value for `-accel`, or `None` if a guest of `arch` must be emulated.
pub fn detect_accelerator(arch: Arch, hardware: &Hardware) -> Option<&'static str> {
    if hardware.force_emulation || arch != Arch::HOST {
        return None;
    }
    if cfg!(target_os = "macos") {
        return Some("hvf");
    }
    let can_use_kvm = File::options().read(true).write(true).open("/dev/kvm").is_ok();
    can_use_kvm.then_some("kvm")
}

/// Returns the command that runs `machine` with its console on the terminal.
///
/// QEMU's user network acts as the machine's gateway and name server.
pub fn build_standalone_command(machine: &Machine, vm: &Vm, hardware: &Hardware, ports: Ports) -> Result<Command> {
    let mut qemu = build_base_command(machine, vm, hardware)?;
    let console_path = escape_path(&vm.get_console_path());
    let console = format!("stdio,id=console,mux=on,signal=off,logfile={console_path}");
    qemu.args(["-chardev", &console, "-serial", "chardev:console", "-mon", "console"]);

    let addresses = machine.network.get_machine_addresses();
    let mut netdev = "user,id=lan".to_owned();
    for address in addresses {
        netdev += &format_subnet_options(machine, address.value)?;
        if let IpAddr::V4(ip) = address.addr() {
            netdev += &format_port_forwards(machine, ip, ports);
        }
    }
    if addresses.iter().all(|address| address.addr().is_ipv4()) {
        netdev += ",ipv6=off";
    }
    qemu.args(["-netdev", &netdev]);
    add_nics(&mut qemu, machine);
    vm.get_process().add_pid_file_option(&mut qemu);
    Ok(qemu)
}

/// Returns the command that runs `machine` on the private LAN. Its working directory must be the state directory.
pub fn build_lan_command(
    machine: &Machine,
    vm: &Vm,
    hardware: &Hardware,
    ports: Ports,
    uplink: Uplink,
) -> Result<Command> {
    let mut qemu = build_base_command(machine, vm, hardware)?;
    let console = format!("file,id=console,path={}", escape_path(&vm.get_console_path()));
    qemu.args(["-chardev", &console, "-serial", "chardev:console"]);

    let socket_index = ports.lan_socket.context("the VM has no socket on the private LAN")?;
    let lan_netdev = format!("stream,id=lan,server=off,{}", lan::format_socket_address(socket_index));
    let uplink_netdev = format!(
        "user,id=uplink,ipv6=off,net={},host={},dns={}{}",
        uplink.subnet,
        uplink.get_router_address(),
        uplink.get_dns_address(),
        format_port_forwards(machine, uplink.get_guest_address(), ports)
    );
    qemu.args(["-netdev", &lan_netdev, "-netdev", &uplink_netdev]);
    add_nics(&mut qemu, machine);
    Ok(qemu)
}

fn build_base_command(machine: &Machine, vm: &Vm, hardware: &Hardware) -> Result<Command> {
    let mut qemu = create_command(machine.arch);
    let accelerator = detect_accelerator(machine.arch, hardware);
    let (machine_type, cpu_model) = match (machine.arch, accelerator) {
        (Arch::Amd64, _) => ("q35", "max"),
        (Arch::Arm64, Some(_)) => ("virt,gic-version=max", "max"),
        // Emulating the pointer authentication of `max` makes a boot several times slower.
        (Arch::Arm64, None) => ("virt,gic-version=max", "cortex-a72"),
    };
    qemu.args(["-name", &machine.name, "-machine", machine_type, "-cpu", cpu_model]);
    if let Some(accelerator) = accelerator {
        qemu.args(["-accel", accelerator]);
    }
    // QEMU uses the first accelerator that initializes.
    qemu.args(["-accel", "tcg"]);
    if let Some(firmware_path) = find_firmware(machine.arch)? {
        qemu.args(["-bios", firmware_path]);
    }
    qemu.args(["-m", &hardware.get_memory_mib(machine).to_string()]);
    qemu.args(["-smp", &hardware.get_cpu_count(machine).to_string()]);
    qemu.args(["-nodefaults", "-display", "none", "-device", "virtio-rng-pci"]);

    let disk_path = escape_path(&vm.get_disk_path());
    qemu.args([
        "-drive",
        &format!("if=virtio,format=qcow2,discard=unmap,file={disk_path}"),
    ]);
    let fw_cfg_key = get_platform(machine.os).fw_cfg_key;
    let config_path = escape_path(&vm.get_config_path());
    qemu.args(["-fw_cfg", &format!("name={fw_cfg_key},file={config_path}")]);
    Ok(qemu)
}

/// Adds the NICs of `machine`. The site's NICs share the netdev `lan` through a hub, and the uplink has its own.
fn add_nics(qemu: &mut Command, machine: &Machine) {
    qemu.args(["-netdev", "hubport,id=hub,hubid=0,netdev=lan"]);
    for (index, nic) in list_nics(machine).into_iter().enumerate() {
        let netdev_id = if nic.is_uplink {
            "uplink".to_owned()
        } else {
            qemu.args(["-netdev", &format!("hubport,id=nic{index},hubid=0")]);
            format!("nic{index}")
        };
        let device = format!("virtio-net-pci,netdev={netdev_id},mac={},romfile=", nic.mac);
        qemu.args(["-device", &device]);
    }
}

/// Returns the options that give QEMU's user network the gateway and first name server in the subnet of `address`.
///
/// QEMU requires distinct `host` and `dns` addresses, but routes through either. A gateway that is also the name server
/// therefore becomes `dns`.
fn format_subnet_options(machine: &Machine, address: IpNet) -> Result<String, Diagnostic> {
    let (guest_ip, subnet) = (address.addr(), address.trunc());
    let gateway = machine.network.iter_gateways().find(|ip| subnet.contains(ip));
    let name_server = machine.network.dns.iter().copied().find(|ip| subnet.contains(ip));
    let used_ips = [Some(guest_ip), gateway, name_server];
    let mut free_ips = subnet.hosts().rev().filter(|ip| !used_ips.contains(&Some(*ip)));

    let distinct_gateway = if gateway == name_server { None } else { gateway };
    let host_ip = distinct_gateway.or_else(|| free_ips.next());
    let dns_ip = name_server.or_else(|| free_ips.next());
    let (Some(host_ip), Some(dns_ip)) = (host_ip, dns_ip) else {
        let message = format!("{subnet} has too few free addresses for QEMU's user network");
        return Err(Diagnostic::create_error(message).with_help("use `firesteel vm up`"));
    };
    Ok(match subnet {
        IpNet::V4(_) => format!(",net={subnet},host={host_ip},dns={dns_ip},dhcpstart={guest_ip}"),
        IpNet::V6(_) => format!(",ipv6-net={subnet},ipv6-host={host_ip},ipv6-dns={dns_ip}"),
    })
}

fn format_port_forwards(machine: &Machine, guest_ip: Ipv4Addr, ports: Ports) -> String {
    let mut options = String::new();
    for forward in [
        (ports.ssh, Some(GUEST_SSH_PORT)),
        (ports.api, find_apiserver_port(machine)),
    ] {
        if let (Some(host_port), Some(guest_port)) = forward {
            options += &format!(",hostfwd=tcp:127.0.0.1:{host_port}-{guest_ip}:{guest_port}");
        }
    }
    options
}

fn find_apiserver_port(machine: &Machine) -> Option<u16> {
    let control_plane = machine.components.control_plane.as_ref()?;
    control_plane.apiserver.flags.parse_value("secure-port")
}

/// Allocates distinct loopback ports by listening on each until this value is dropped.
#[derive(Default)]
pub struct PortAllocator {
    listeners: Vec<TcpListener>,
}

impl PortAllocator {
    /// Reuses `previous_ports` where they are free, so that a copied kubeconfig stays valid.
    pub fn allocate_ports(&mut self, machine: &Machine, previous_ports: Ports) -> Result<Ports> {
        let mut ports = Ports::default();
        if find_apiserver_port(machine).is_some() {
            ports.api = Some(self.allocate_port(previous_ports.api)?);
        }
        ports.ssh = Some(self.allocate_port(previous_ports.ssh)?);
        Ok(ports)
    }

    fn allocate_port(&mut self, preferred_port: Option<u16>) -> Result<u16> {
        const ANY_PORT: u16 = 0;
        let bind_port = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = bind_port(preferred_port.unwrap_or(ANY_PORT))
            .or_else(|_| bind_port(ANY_PORT))
            .context("cannot listen on 127.0.0.1")?;
        let port = listener.local_addr()?.port();
        self.listeners.push(listener);
        Ok(port)
    }
}

/// Escapes `path` for a QEMU option, in which a single comma ends the value.
fn escape_path(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}
