//! `vm up`, `vm qemu` and `vm libvirt`: the subcommands that compile the site for VMs.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use crate::cli::fetch::ImageOptions;
use crate::cli::output;
use crate::clients::ssh::format_command_line;
use crate::platform::ImagePart;
use crate::process;
use crate::project::ProjectPaths;
use crate::render::escape::escape_shell_word;
use crate::site::Name;
use crate::vm::{self, Hardware, StateDirectory, UpOptions, VmOptions};

#[derive(clap::Args)]
struct CommonArgs {
    /// Boot from this disk image instead of the operating system's official one
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// Memory in MiB [default: 3072 for a controller, 2048 for a worker, 1536 for a dedicated etcd member]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(256..))]
    memory: Option<u32>,
    /// The number of CPUs [default: 2 for a controller, otherwise 1]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..))]
    cpus: Option<u8>,
    /// Emulate the CPU, even if hardware acceleration is available
    #[arg(long)]
    emulate: bool,
    #[command(flatten)]
    image_options: ImageOptions,
}

impl CommonArgs {
    fn to_vm_options(&self) -> VmOptions<'_> {
        VmOptions {
            hardware: Hardware {
                memory_mib: self.memory,
                cpu_count: self.cpus,
                force_emulation: self.emulate,
            },
            image_path: self.image.clone(),
            fetch_official_image: Box::new(|project, os, arch| {
                self.image_options.fetch_image(project, os, arch, ImagePart::Disk)
            }),
        }
    }
}

/// Start the site in QEMU on a private LAN, and wait until its nodes are Ready
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel vm up cp1 w1 --memory 2048")]
pub struct UpArgs {
    /// The machines to start [default: all]
    machines: Vec<Name>,
    /// The condition to wait for
    #[arg(long, value_enum, default_value = "ready")]
    wait: WaitCondition,
    /// The maximum time to wait
    #[arg(long, value_name = "SECONDS", default_value_t = 1200)]
    timeout: u32,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum WaitCondition {
    /// Every node is Ready
    Ready,
    /// Every machine accepts SSH logins
    Ssh,
}

impl UpArgs {
    pub fn run_up(self, paths: &ProjectPaths, state: &StateDirectory) -> Result<()> {
        let options = UpOptions {
            machine_names: &self.machines,
            should_wait_for_nodes: self.wait == WaitCondition::Ready,
            timeout: Duration::from_secs(self.timeout.into()),
            vm_options: self.common.to_vm_options(),
        };
        let report = vm::start_vms(paths, state, &options)?;
        if !report.has_control_plane {
            output::print_message("There is no cluster until a controller and a quorum of etcd members are running.");
            return Ok(());
        }
        if !report.has_pod_network {
            output::print_message("With `cni: none`, the nodes become Ready once you install a pod network.");
        }
        let kubeconfig_path = escape_shell_word(&format_relative_path(&state.get_kubeconfig_path()));
        output::print_result(format!("kubectl --kubeconfig {kubeconfig_path} get nodes\n"))
    }
}

/// Run one machine in QEMU, with its console on this terminal (Ctrl-A X exits)
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel vm qemu w1 --memory 4096 -- -drive if=virtio,file=data.qcow2")]
pub struct QemuArgs {
    /// The machine's name
    machine: Name,
    /// Prepare the disk and config, and print the command instead of running it
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    common: CommonArgs,
    /// Additional arguments for QEMU
    #[arg(last = true)]
    qemu_args: Vec<String>,
}

impl QemuArgs {
    pub fn run_qemu(self, paths: &ProjectPaths, state: &StateDirectory) -> Result<()> {
        let mut standalone_vm = vm::prepare_standalone_vm(paths, state, &self.machine, &self.common.to_vm_options())?;
        let qemu = standalone_vm.qemu_command.args(&self.qemu_args);
        if self.print {
            let words = [qemu.get_program()].into_iter().chain(qemu.get_args());
            let command_line = format_command_line(words.map(|word| word.to_string_lossy()));
            return output::print_result(command_line + "\n");
        }
        let error = qemu.exec();
        Err(process::create_spawn_error(qemu, error))
    }
}

/// Prepare a machine's disk and config for libvirt, and print its domain XML
#[derive(clap::Args)]
#[command(after_help = "Example:
  firesteel vm libvirt --network | virsh net-create /dev/stdin
  firesteel vm libvirt w1 | virsh define /dev/stdin")]
pub struct LibvirtArgs {
    /// The machine's name
    #[arg(required_unless_present = "network")]
    machine: Option<Name>,
    /// Print the XML of the site's network instead
    #[arg(long, conflicts_with = "machine")]
    network: bool,
    /// The directory for disks and configs [default: under /var/lib/libvirt/images for root, otherwise under ~/.local/share/firesteel]
    #[arg(long)]
    dir: Option<PathBuf>,
    #[command(flatten)]
    common: CommonArgs,
}

impl LibvirtArgs {
    pub fn run_libvirt(self, paths: &ProjectPaths, state: &StateDirectory) -> Result<()> {
        let Some(name) = &self.machine else {
            return output::print_result(vm::render_libvirt_network(paths, state)?);
        };
        let options = self.common.to_vm_options();
        let domain_xml = vm::prepare_libvirt_domain(paths, state, name, self.dir.as_deref(), &options)?;
        output::print_message(format_args!(
            "Log in as core with {}; the kubeconfig is {}.",
            format_relative_path(&state.get_private_ssh_key_path()),
            format_relative_path(&state.get_libvirt_kubeconfig_path())
        ));
        output::print_result(domain_xml)
    }
}

/// Formats `path` relative to the current directory if it is under that directory.
fn format_relative_path(path: &Path) -> String {
    let current_directory = std::env::current_dir().unwrap_or_default();
    let relative_path = path.strip_prefix(current_directory).unwrap_or(path);
    relative_path.display().to_string()
}
