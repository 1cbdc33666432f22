//! Waits for VMs to boot and for their nodes to become Ready, and reports the stage at which one fails.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::concurrency::run_in_parallel;
use super::state::Vm;
use crate::clients::kubernetes::KubernetesClient;
use crate::diagnostic::Diagnostic;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const CONSOLE_TAIL_LINE_COUNT: usize = 20;

/// In chronological order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum BootStage {
    Booting,
    /// The guest accepts SSH logins.
    Up,
    Registered,
    Ready,
}

impl BootStage {
    fn get_label(self) -> &'static str {
        match self {
            Self::Booting => "booting",
            Self::Up => "up",
            Self::Registered => "registered",
            Self::Ready => "Ready",
        }
    }

    /// Describes what has not happened on a `vm` that timed out in this stage.
    fn describe_timeout(self, vm: &Vm) -> String {
        let journal_hint = format!("see `firesteel vm ssh {} journalctl -b`", vm.name);
        match self {
            Self::Booting => "the VM does not accept SSH logins".into(),
            Self::Up => format!("the VM is up, but its node has not registered; {journal_hint}"),
            Self::Registered | Self::Ready => format!("the node is not Ready; {journal_hint}"),
        }
    }
}

/// Logs each VM's progress until it reaches its target stage. Returns early if any QEMU process exits.
///
/// Without `client`, no VM gets past [`BootStage::Up`].
pub fn wait_until_stage(
    targets: &[(Vm, BootStage)],
    client: Option<&KubernetesClient>,
    timeout: Duration,
) -> Result<(), Diagnostic> {
    let monitor = BootMonitor {
        client,
        timeout,
        start_time: Instant::now(),
        name_width: targets.iter().map(|(vm, _)| vm.name.len()).max().unwrap_or_default(),
        has_any_vm_exited: AtomicBool::new(false),
    };
    let results = run_in_parallel(targets, |(vm, target_stage)| {
        let final_stage = monitor.follow_boot(vm, *target_stage);
        monitor.describe_failure(vm, final_stage, *target_stage)
    });
    let failures: Vec<_> = results.into_iter().flatten().collect();
    if failures.is_empty() {
        return Ok(());
    }
    Err(Diagnostic::create_error(failures.join("\n"))
        .with_help("`firesteel vm up` waits again, and `firesteel vm down` stops the VMs"))
}

struct BootMonitor<'a> {
    client: Option<&'a KubernetesClient>,
    timeout: Duration,
    start_time: Instant,
    /// The length of the longest machine name, to which the log lines are aligned.
    name_width: usize,
    has_any_vm_exited: AtomicBool,
}

impl BootMonitor<'_> {
    /// Returns the last stage that `vm` reached.
    fn follow_boot(&self, vm: &Vm, target_stage: BootStage) -> BootStage {
        let mut stage = BootStage::Booting;
        let mut boot_id = None;
        self.log_stage(vm, stage);
        while stage < target_stage && self.start_time.elapsed() < self.timeout && !self.is_aborted() {
            if boot_id.is_none() {
                boot_id = vm.run_ssh_command("cat /proc/sys/kernel/random/boot_id");
            }
            let observed_stage = match &boot_id {
                Some(boot_id) => self.query_node_stage(vm, boot_id.trim()).unwrap_or(BootStage::Up),
                None => BootStage::Booting,
            };
            if observed_stage > stage {
                stage = observed_stage;
                self.log_stage(vm, stage);
            } else if vm.is_running() {
                thread::sleep(POLL_INTERVAL);
            } else {
                self.has_any_vm_exited.store(true, Ordering::Relaxed);
            }
        }
        stage
    }

    fn is_aborted(&self) -> bool {
        self.has_any_vm_exited.load(Ordering::Relaxed)
    }

    /// Returns `None` until the node reports `boot_id`, because etcd can still hold the status of a previous boot.
    fn query_node_stage(&self, vm: &Vm, boot_id: &str) -> Option<BootStage> {
        let node = self.client?.fetch_node(&vm.name).ok()?;
        if node.get_boot_id() != boot_id {
            None
        } else if node.is_ready() {
            Some(BootStage::Ready)
        } else {
            Some(BootStage::Registered)
        }
    }

    fn log_stage(&self, vm: &Vm, stage: BootStage) {
        let elapsed_seconds = self.start_time.elapsed().as_secs();
        let width = self.name_width;
        tracing::info!("{elapsed_seconds:>5} s  {:width$}  {}", vm.name, stage.get_label());
    }

    /// Returns `None` if `vm` reached `target_stage`, or if the wait was aborted because of another VM.
    fn describe_failure(&self, vm: &Vm, final_stage: BootStage, target_stage: BootStage) -> Option<String> {
        let name = &vm.name;
        let summary = if !vm.is_running() {
            format!("the QEMU process of {name} has exited. {}", vm.get_process().read_log())
        } else if final_stage < target_stage && !self.is_aborted() {
            let reason = final_stage.describe_timeout(vm);
            format!(
                "timed out after {} s waiting for {name}: {reason}",
                self.timeout.as_secs()
            )
        } else {
            return None;
        };
        Some(format!("{summary}\n{}", format_console_tail(vm)))
    }
}

/// Returns the last lines of the console log of `vm`, indented and without terminal escape sequences.
fn format_console_tail(vm: &Vm) -> String {
    let console = String::from_utf8_lossy_owned(fs::read(vm.get_console_path()).unwrap_or_default());
    let plain_text = anstream::adapter::strip_str(&console).to_string();
    let mut lines: Vec<_> = plain_text.split(['\n', '\r']).collect();
    lines.retain(|line| !line.trim().is_empty());
    if lines.is_empty() {
        return "  the console log is empty".into();
    }
    let tail = &lines[lines.len().saturating_sub(CONSOLE_TAIL_LINE_COUNT)..];
    format!("  the console log ends with:\n  | {}", tail.join("\n  | "))
}
