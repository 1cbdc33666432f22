//! The `install` command.

use anyhow::Result;
use time::Duration;

use super::options::StateOption;
use crate::cli::duration::parse_duration;
use crate::cli::output::{self, format_count};
use crate::project::ProjectPaths;
use crate::provision::arming::{self, ArmedMachine, InstallOptions, MachineSelection};
use crate::provision::{StateStore, format_utc_time};
use crate::site::Name;

const MAX_ARMING_DAYS: i64 = 30;

/// Arm machines, so that `serve` installs them at their next network boot
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  firesteel install --all\n  firesteel install w1 --wipe")]
pub struct Install {
    /// The names of the machines
    #[arg(value_name = "MACHINE", required_unless_present = "all")]
    machines: Vec<Name>,
    /// Select every machine that has not been installed; with --wipe, every machine
    #[arg(long, conflicts_with = "machines")]
    all: bool,
    /// Install even if the disk is not empty, which destroys its contents
    #[arg(long)]
    wipe: bool,
    /// Wipe even if etcd's data may be lost, and allow the members to bootstrap an empty cluster
    #[arg(long, requires = "wipe")]
    destroy_etcd_data: bool,
    /// The time for which the machines remain armed, at most 30d
    #[arg(long = "for", value_name = "TIME", default_value = "1h", value_parser = parse_arming_duration)]
    duration: Duration,
    /// Disarm the machines instead
    #[arg(long, conflicts_with_all = ["wipe", "duration"])]
    cancel: bool,
    #[command(flatten)]
    state: StateOption,
}

impl Install {
    pub fn run_install(self, paths: &ProjectPaths) -> Result<()> {
        let store = self.state.resolve_store(paths);
        let selection = if self.all {
            MachineSelection::All
        } else {
            MachineSelection::Named(&self.machines)
        };
        if self.cancel {
            self.run_disarm(paths, &store, selection)
        } else {
            self.run_arm(paths, &store, selection)
        }
    }

    fn run_arm(&self, paths: &ProjectPaths, store: &StateStore, selection: MachineSelection) -> Result<()> {
        let state_directory = std::path::absolute(&store.directory)?;
        let options = InstallOptions {
            duration: self.duration,
            wipe: self.wipe,
            destroy_etcd_data: self.destroy_etcd_data,
        };
        let result = arming::arm_machines(paths, store, selection, &options)?;

        let armed_until = format_utc_time(result.armed_until);
        let machines = result.machines.iter();
        let lines: String = machines
            .map(|machine| self.format_line(machine, &armed_until))
            .collect();
        output::print_result(lines)?;
        if result.skipped_count > 0 {
            let skipped = format_count(result.skipped_count, "machine");
            output::print_message(format_args!("Skipped {skipped}: already installed or installing."));
        }
        output::print_message(format_args!(
            "Armed {}. `serve` must use the same state directory: {}",
            format_count(result.machines.len(), "machine"),
            state_directory.display()
        ));
        Ok(())
    }

    fn run_disarm(&self, paths: &ProjectPaths, store: &StateStore, selection: MachineSelection) -> Result<()> {
        let state_directory = std::path::absolute(&store.directory)?;
        let disarmed = arming::disarm_machines(paths, store, selection)?;
        for name in self.machines.iter().filter(|name| !disarmed.contains(name)) {
            output::print_message(format_args!("{name} was not armed."));
        }
        output::print_message(format_args!(
            "Disarmed {}. State directory: {}",
            format_count(disarmed.len(), "machine"),
            state_directory.display()
        ));
        Ok(())
    }

    fn format_line(&self, machine: &ArmedMachine, armed_until: &str) -> String {
        let name = &machine.name;
        let Some(device) = &machine.install_device else {
            return format!("{name}: armed until cancelled, to boot diskless\n");
        };
        let condition = if self.wipe {
            "overwriting its contents"
        } else {
            "if the disk is empty"
        };
        format!("{name}: armed until {armed_until}, to install on {device}, {condition}\n")
    }
}

fn parse_arming_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text)?;
    if duration > Duration::days(MAX_ARMING_DAYS) {
        return Err(format!("duration {text} exceeds the maximum of {MAX_ARMING_DAYS}d"));
    }
    Ok(duration)
}
