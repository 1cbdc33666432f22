//! The private LAN: a QEMU process without a guest, whose hub connects Unix sockets that only their owner can access.
//!
//! The LAN has no external route. Each VM has a separate uplink NIC for that, on its own QEMU user network.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use super::concurrency::poll_until;
use super::qemu_process::{QemuProcess, STARTUP_TIMEOUT};
use super::state::{StateDirectory, remove_directory};
use crate::diagnostic::Diagnostic;
use crate::files;

/// The maximum number of VMs that can run at once.
pub const SOCKET_COUNT: u8 = 32;

/// Relative to the state directory.
const LAN_DIRECTORY: &str = "lan";

pub struct Lan<'a> {
    state: &'a StateDirectory,
    directory: PathBuf,
}

impl<'a> Lan<'a> {
    pub fn from_state(state: &'a StateDirectory) -> Self {
        Self {
            state,
            directory: state.path.join(LAN_DIRECTORY),
        }
    }

    /// Starts the hub unless it is running. `qemu` may be the emulator of any architecture.
    pub fn start_hub(&self, mut qemu: Command) -> Result<()> {
        let hub = QemuProcess::from_directory(&self.directory);
        if hub.is_running() {
            return Ok(());
        }
        // A VM connects only at startup, so one that outlived the previous hub would stay disconnected.
        if !self.list_used_sockets()?.is_empty() {
            let help = "run `firesteel vm down`, and then `firesteel vm up`";
            bail!(Diagnostic::create_error("the private LAN has stopped while VMs are running").with_help(help));
        }
        // Removes the sockets of a previous hub.
        self.stop_if_idle()?;
        files::create_directory(&self.directory)?;

        qemu.current_dir(&self.state.path);
        qemu.args(["-machine", "none", "-nodefaults", "-display", "none"]);
        for index in 0..SOCKET_COUNT {
            let listener = format!("stream,id=socket{index},server=on,{}", format_socket_address(index));
            let hub_port = format!("hubport,id=port{index},hubid=0,netdev=socket{index}");
            qemu.args(["-netdev", &listener, "-netdev", &hub_port]);
        }
        hub.start_in_background(qemu)?;
        poll_until(STARTUP_TIMEOUT, || self.has_all_sockets() || !hub.is_running());
        ensure!(
            self.has_all_sockets(),
            "the private LAN did not start, and requires QEMU 7.2 or later\n{}",
            hub.read_log()
        );
        Ok(())
    }

    fn has_all_sockets(&self) -> bool {
        (0..SOCKET_COUNT).all(|index| self.state.path.join(format_socket_path(index)).exists())
    }

    pub fn list_free_sockets(&self) -> Result<Vec<u8>> {
        let used_sockets = self.list_used_sockets()?;
        Ok((0..SOCKET_COUNT)
            .filter(|index| !used_sockets.contains(index))
            .collect())
    }

    fn list_used_sockets(&self) -> Result<Vec<u8>> {
        let mut sockets = Vec::new();
        for vm in self.state.list_vms() {
            if vm.is_running() {
                sockets.extend(vm.read_ports()?.lan_socket);
            }
        }
        Ok(sockets)
    }

    /// Stops the hub and deletes its directory if no running VM is connected to it.
    pub fn stop_if_idle(&self) -> Result<()> {
        if self.directory.exists() && self.list_used_sockets()?.is_empty() {
            QemuProcess::from_directory(&self.directory).terminate_process()?;
            remove_directory(&self.directory)?;
        }
        Ok(())
    }
}

/// Returns the `-netdev stream` options for socket `index`. QEMU must run in the state directory.
///
/// The path is relative, because an absolute one could exceed the limit of about 100 bytes for a socket address.
pub fn format_socket_address(index: u8) -> String {
    format!("addr.type=unix,addr.path={}", format_socket_path(index))
}

fn format_socket_path(index: u8) -> String {
    format!("{LAN_DIRECTORY}/{index}.sock")
}
