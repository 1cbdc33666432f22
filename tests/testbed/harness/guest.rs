//! The Debian guest that substitutes for both operating systems under QEMU. `testbed/vm/build` builds it.
//!
//! Real Ignition runs its `fetch`, `disks`, `mount` and `files` stages in the initramfs. If the config has a keyfile,
//! the guest simulates Fedora CoreOS (NetworkManager, and its IDs for `etcd`), and otherwise Flatcar. It then prints
//! `guest: HOSTNAME is up at ADDRESSES` on its console.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tempfile::TempDir;

use super::lan::get_repository_path;
use super::wait::assert_success;

/// Maximum time to wait for console text or for a script's response.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(600);
const CONSOLE_POLL_INTERVAL: Duration = Duration::from_millis(200);
const KERNEL_ARGUMENTS: &str =
    "console=ttyS0 quiet mitigations=off no_timer_check ignition.firstboot ignition.platform.id=qemu";

static IMAGE_DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| run_build_script("testbed/vm/build", &[]));

/// Runs the repository's script at `script_path`, which builds a cache entry, and returns the directory that it prints.
pub fn run_build_script(script_path: &str, arguments: &[&str]) -> PathBuf {
    let output = Command::new(get_repository_path(script_path))
        .args(arguments)
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{script_path} failed:\n{stderr}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

pub fn get_kernel_path() -> PathBuf {
    IMAGE_DIRECTORY.join("vmlinuz")
}

pub fn get_initramfs_path() -> PathBuf {
    IMAGE_DIRECTORY.join("initrd.img")
}

/// Returns the path of the bootable raw image with the root file system. Tests share it: attach it with `snapshot=on`.
pub fn get_disk_image_path() -> PathBuf {
    IMAGE_DIRECTORY.join("disk.img")
}

/// A running guest, which is powered off when dropped.
pub struct Guest {
    qemu: Child,
    /// The lines that `guest-shell` writes to the second serial port.
    shell_responses: Receiver<String>,
    is_shell_ready: bool,
    console_directory: TempDir,
}

impl Guest {
    /// Boots the Ignition config at `config_path`, with one NIC for each of `macs`, on a hub that has no uplink.
    pub fn boot_on_hub(config_path: &Path, macs: &[&str]) -> Self {
        let mut qemu = Command::new("unshare");
        qemu.args(["--net", "qemu-system-x86_64"]);
        for (index, mac) in macs.iter().enumerate() {
            let device = format!("virtio-net-pci,netdev=nic{index},mac={mac},romfile=");
            qemu.args(["-netdev", &format!("hubport,id=nic{index},hubid=0")]);
            qemu.args(["-device", &device]);
        }
        Self::boot_config(qemu, config_path)
    }

    /// Boots the Ignition config at `config_path`. `qemu` defines only the NICs and the data disks.
    pub fn boot_config(mut qemu: Command, config_path: &Path) -> Self {
        let config_option = format!("name=opt/com.coreos/config,file={}", config_path.display());
        qemu.arg("-kernel").arg(get_kernel_path());
        qemu.arg("-initrd").arg(get_initramfs_path());
        qemu.args(["-append", KERNEL_ARGUMENTS, "-fw_cfg", &config_option]);
        Self::start_qemu(qemu)
    }

    /// Adds the root disk and the serial ports to `qemu`, which defines the boot method and the NICs, and starts it.
    pub fn start_qemu(mut qemu: Command) -> Self {
        let console_directory = TempDir::new().unwrap();
        let console = format!("file:{}/console", console_directory.path().display());
        let disk_image = get_disk_image_path();
        let root_disk = format!("file={},format=raw,if=virtio,snapshot=on", disk_image.display());
        qemu.args(["-accel", "tcg", "-m", "1024", "-nodefaults", "-display", "none"]);
        qemu.args(["-device", "virtio-rng-pci", "-drive", &root_disk]);
        qemu.args(["-serial", &console, "-serial", "stdio"]);
        let mut qemu = qemu.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let shell_responses = spawn_line_reader(qemu.stdout.take().unwrap());
        Self {
            qemu,
            shell_responses,
            is_shell_ready: false,
            console_directory,
        }
    }

    /// Waits until the console output contains `expected`, and returns all of the output.
    pub fn wait_for_console_text(&mut self, expected: &str) -> String {
        let deadline = Instant::now() + OUTPUT_TIMEOUT;
        loop {
            // Checked before the read, so that QEMU's last output is not missed.
            let is_running = self.qemu.try_wait().unwrap().is_none();
            let console = self.read_console();
            if console.contains(expected) {
                return console;
            }
            assert!(
                !console.contains("Kernel panic"),
                "the guest's kernel panicked:\n{console}"
            );
            assert!(is_running, "QEMU exited before printing {expected:?}:\n{console}");
            assert!(
                Instant::now() < deadline,
                "timed out waiting for {expected:?} on the console:\n{console}"
            );
            thread::sleep(CONSOLE_POLL_INTERVAL);
        }
    }

    /// Runs `script` as root once the guest has booted, and returns its stdout and stderr, untrimmed.
    #[track_caller]
    pub fn run_script(&mut self, script: &str) -> String {
        assert_success(self.try_run_script(script))
    }

    pub fn try_run_script(&mut self, script: &str) -> Result<String> {
        while !self.is_shell_ready {
            self.is_shell_ready = self.receive_response().ends_with("ready");
        }
        writeln!(self.qemu.stdin.as_ref().unwrap(), "{}", BASE64_STANDARD.encode(script))?;
        let response = self.receive_response();
        let (exit_status, encoded_output) = response.split_once(' ').unwrap();
        let output = BASE64_STANDARD.decode(encoded_output).unwrap();
        let output = String::from_utf8_lossy(&output).into_owned();
        ensure!(exit_status == "0", "`{script}` exited with {exit_status}:\n{output}");
        Ok(output)
    }

    fn read_console(&self) -> String {
        let bytes = fs::read(self.console_directory.path().join("console")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    }

    fn receive_response(&self) -> String {
        match self.shell_responses.recv_timeout(OUTPUT_TIMEOUT) {
            Ok(response) => response,
            Err(error) => panic!("no response from the guest's shell: {error}\n{}", self.read_console()),
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

/// Forwards the lines of `stdout` to a channel, which can be read with a timeout.
fn spawn_line_reader(stdout: ChildStdout) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        for line in BufReader::new(stdout).split(b'\n').map_while(Result::ok) {
            if sender.send(String::from_utf8_lossy(&line).into()).is_err() {
                break;
            }
        }
    });
    receiver
}
