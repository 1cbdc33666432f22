//! QEMU processes, each identified by the lock that it holds on its `-pidfile`.
//!
//! The kernel releases the lock when the process exits, so a stale file never identifies an unrelated process.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{FlockType, Pid, Signal, fcntl_getlk, kill_process};

use super::concurrency::poll_until;
use crate::process;

pub const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);
/// The time that QEMU gets to exit after each signal.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(10);

/// The QEMU process, running or not, whose PID file and log are in one directory.
pub struct QemuProcess {
    pid_file_path: PathBuf,
    log_path: PathBuf,
}

impl QemuProcess {
    pub fn from_directory(directory: &Path) -> Self {
        Self {
            pid_file_path: directory.join("qemu.pid"),
            log_path: directory.join("qemu.log"),
        }
    }

    /// Returns the process that holds the lock on the PID file.
    fn find_pid(&self) -> Option<Pid> {
        let pid_file = File::open(&self.pid_file_path).ok()?;
        let conflicting_lock = fcntl_getlk(pid_file, &FlockType::WriteLock.into()).ok()?;
        conflicting_lock?.pid
    }

    pub fn is_running(&self) -> bool {
        self.find_pid().is_some()
    }

    pub fn add_pid_file_option(&self, qemu: &mut Command) {
        qemu.arg("-pidfile").arg(&self.pid_file_path);
    }

    /// Starts `qemu` in its own process group, so that Ctrl-C does not terminate it.
    pub fn start_in_background(&self, mut qemu: Command) -> Result<()> {
        self.add_pid_file_option(&mut qemu);
        let log_path = self.log_path.display();
        tracing::debug!("starting {} with the log {log_path}", qemu.get_program().display());
        let log = File::create(&self.log_path).with_context(|| format!("cannot write {log_path}"))?;
        qemu.process_group(0)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let spawn_result = qemu.spawn();
        let mut child = spawn_result.map_err(|error| process::create_spawn_error(&qemu, error))?;
        poll_until(STARTUP_TIMEOUT, || {
            let has_exited = !matches!(child.try_wait(), Ok(None));
            has_exited || self.is_running()
        });
        if !self.is_running() {
            child.kill()?;
            bail!("QEMU did not start\n{}", self.read_log());
        }
        Ok(())
    }

    pub fn read_log(&self) -> String {
        let log = fs::read_to_string(&self.log_path).unwrap_or_default();
        log.trim_end().into()
    }

    /// Sends SIGTERM, and SIGKILL if the process has not exited after [`SIGNAL_TIMEOUT`].
    pub fn terminate_process(&self) -> Result<()> {
        for signal in [Signal::TERM, Signal::KILL] {
            // The process can exit between the two calls, so an error from `kill_process` is ignored.
            if let Some(pid) = self.find_pid()
                && kill_process(pid, signal).is_ok()
            {
                tracing::debug!("sent {signal:?} to the QEMU process {}", pid.as_raw_nonzero());
                poll_until(SIGNAL_TIMEOUT, || !self.is_running());
            }
        }
        ensure!(
            !self.is_running(),
            "cannot terminate the QEMU process that locks {}",
            self.pid_file_path.display()
        );
        Ok(())
    }
}
