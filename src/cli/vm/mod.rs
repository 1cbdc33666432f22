//! `vm`: test VMs. The subcommands in this file work on existing VMs, even if the site no longer compiles.

mod start;

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::unix::process::CommandExt;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::output;
use crate::process;
use crate::project::ProjectPaths;
use crate::site::Name;
use crate::vm::{self, StateDirectory, Vm};

const CONSOLE_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Run the site in test VMs, with separate secrets
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel vm up && firesteel vm ssh cp1")]
pub struct VmArgs {
    #[command(subcommand)]
    command: VmCommand,
}

#[derive(clap::Subcommand)]
enum VmCommand {
    Up(start::UpArgs),
    /// List the VMs, with their ports on 127.0.0.1
    #[command(after_help = "Example:\n  firesteel vm status")]
    Status,
    Ssh(SshArgs),
    Console(ConsoleArgs),
    Down(DownArgs),
    Qemu(start::QemuArgs),
    Libvirt(start::LibvirtArgs),
}

impl VmArgs {
    pub fn run_vm(self, paths: &ProjectPaths) -> Result<()> {
        let state = StateDirectory::from_site_path(&paths.resolve_site_file())?;
        match self.command {
            VmCommand::Up(args) => args.run_up(paths, &state),
            VmCommand::Status => run_status(&state),
            VmCommand::Ssh(args) => args.run_ssh(&state),
            VmCommand::Console(args) => args.run_console(&state),
            VmCommand::Down(args) => vm::stop_vms(&state, &args.machines, args.wipe),
            VmCommand::Qemu(args) => args.run_qemu(paths, &state),
            VmCommand::Libvirt(args) => args.run_libvirt(paths, &state),
        }
    }
}

fn run_status(state: &StateDirectory) -> Result<()> {
    let vms = state.list_vms();
    if vms.is_empty() {
        output::print_message("This site has no VMs. `firesteel vm up` starts them.");
        return Ok(());
    }
    let rows: Vec<_> = vms.iter().map(format_status_row).collect::<Result<_>>()?;
    output::print_result(output::format_table(["MACHINE", "STATE", "SSH", "API", "DISK"], rows))
}

fn format_status_row(vm: &Vm) -> Result<[String; 5]> {
    let record = vm.read_record()?;
    let is_running = vm.is_running();
    let disk_status = match &record {
        Some(record) if record.is_stale => "from an older config",
        Some(_) => "kept",
        None => "-",
    };
    let ports = record.map_or_default(|record| record.ports);
    let format_port = |port: Option<u16>| match port {
        Some(port) if is_running => format!("127.0.0.1:{port}"),
        _ => "-".to_owned(),
    };
    let process_status = if is_running { "running" } else { "stopped" };
    Ok([
        vm.name.to_string(),
        process_status.to_owned(),
        format_port(ports.ssh),
        format_port(ports.api),
        disk_status.to_owned(),
    ])
}

/// Log in to a VM as core, or run a command in it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel vm ssh cp1 -- journalctl -u kubelet")]
struct SshArgs {
    /// The machine's name
    machine: Name,
    /// The command for the VM's shell, as with ssh
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

impl SshArgs {
    fn run_ssh(self, state: &StateDirectory) -> Result<()> {
        let mut ssh = state.find_vm(&self.machine)?.build_ssh_command(&[])?;
        let error = ssh.args(self.command).exec();
        Err(process::create_spawn_error(&ssh, error))
    }
}

/// Print the output of a VM's serial console since its last start
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel vm console cp1 | grep -i ignition")]
struct ConsoleArgs {
    /// The machine's name
    machine: Name,
    /// Keep printing until the VM stops [default on a terminal]
    #[arg(short, long)]
    follow: bool,
}

impl ConsoleArgs {
    fn run_console(self, state: &StateDirectory) -> Result<()> {
        let vm = state.find_vm(&self.machine)?;
        let context = || format!("cannot open the console log of {}, which has never run", vm.name);
        let mut console_log = File::open(vm.get_console_path()).with_context(context)?;
        let should_follow = self.follow || io::stdout().is_terminal();
        loop {
            // Checked before the read, so that the last output of a VM that is stopping is printed.
            let expects_more_output = should_follow && vm.is_running();
            let mut new_output = Vec::new();
            console_log.read_to_end(&mut new_output)?;
            output::print_result(new_output)?;
            if !expects_more_output {
                return Ok(());
            }
            thread::sleep(CONSOLE_POLL_INTERVAL);
        }
    }
}

/// Stop the VMs, and keep their disks
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel vm down --wipe w1 && firesteel vm up")]
struct DownArgs {
    /// The machines to stop [default: all]
    machines: Vec<Name>,
    /// Also delete their disks, so that the next start provisions them again
    #[arg(long)]
    wipe: bool,
}
