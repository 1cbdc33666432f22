//! Executes a [`RolloutPlan`]: locks the cluster, runs each step as a job on its machine, and verifies the result.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use time::OffsetDateTime;

use super::job_script::{JobOptions, generate_job_script};
use super::job_state::{JobOutcome, JobState};
use super::rollout::{RolloutPlan, Step};
use crate::clients::ssh::{Session, SshClient, SshError};
use crate::model::{Cluster, Machine};

/// The time that a job needs, beyond its timeout, to detect a missing verdict and to roll back.
const ROLLBACK_GRACE_PERIOD: Duration = Duration::from_secs(90);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(2);

/// The failure that stopped a rollout. The steps before `step_index` were applied, and those after it did not start.
#[derive(Debug, thiserror::Error)]
#[error("{step_title}")]
pub struct RolloutError {
    pub step_index: usize,
    step_title: String,
    pub source: StepError,
}

/// Each message gives the state in which the machine was left.
#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error("cannot start the update job, and the machine was not changed")]
    NotSubmitted(#[source] SshError),
    #[error("SSH to {address} timed out after {} s, and the automatic rollback is unconfirmed", timeout.as_secs())]
    ConnectionLost {
        address: IpAddr,
        timeout: Duration,
        source: SshError,
    },
    #[error("the machine did not report the state of the update job")]
    EmptyResponse,
    #[error("{}{}", outcome.get_description(), format_log(log_lines))]
    JobFailed {
        outcome: JobOutcome,
        log_lines: Vec<String>,
    },
}

impl StepError {
    pub fn get_help(&self) -> Option<&'static str> {
        match self {
            Self::JobFailed { outcome, .. } => outcome.get_help(),
            Self::NotSubmitted(_) | Self::ConnectionLost { .. } | Self::EmptyResponse => None,
        }
    }
}

fn format_log(lines: &[String]) -> String {
    lines.iter().map(|line| format!("\n  {line}")).collect()
}

/// The client's decision on a job whose own health checks have passed.
enum Verdict {
    Confirmed,
    Rejected { reason: String },
}

pub struct RolloutExecutor<'a> {
    ssh: &'a SshClient,
    cluster: &'a Cluster,
    plan: &'a RolloutPlan,
    /// Each session holds the cluster lock on one machine until it is dropped or this process exits.
    _lock_sessions: Vec<Session>,
}

impl<'a> RolloutExecutor<'a> {
    /// Returns an executor for `plan`, which holds the cluster lock if `plan` changes an etcd member or a controller.
    ///
    /// Each machine serializes its own jobs, but two rollouts could restart two members at once and lose the quorum.
    pub fn acquire_locks(ssh: &'a SshClient, cluster: &'a Cluster, plan: &'a RolloutPlan) -> anyhow::Result<Self> {
        let mut lock_sessions = Vec::new();
        if plan.changes_control_plane() {
            lock_sessions = lock_control_plane(ssh, cluster)?;
        }
        Ok(Self {
            ssh,
            cluster,
            plan,
            _lock_sessions: lock_sessions,
        })
    }

    /// Executes the steps one at a time, and stops at the first failure.
    pub fn execute_steps(self, options: &JobOptions) -> Result<(), RolloutError> {
        let step_count = self.plan.steps.len();
        for (step_index, step) in self.plan.steps.iter().enumerate() {
            let step_title = step.format_title();
            tracing::info!("Changing {step_title} ({} of {step_count})...", step_index + 1);
            self.execute_step(step, options).map_err(|source| RolloutError {
                step_index,
                step_title,
                source,
            })?;
        }
        Ok(())
    }

    fn execute_step(&self, step: &Step, options: &JobOptions) -> Result<(), StepError> {
        let machine = &step.target.machine;
        let job_id = self.submit_job(step, options)?;
        let (mut state, mut log_lines) = self.follow_job(machine, &job_id, None, options)?;
        if state == JobState::AwaitingVerdict {
            let verdict = self.determine_verdict(machine, options);
            (state, log_lines) = self.follow_job(machine, &job_id, Some(&verdict), options)?;
        }
        let outcome = match state {
            JobState::Ended(JobOutcome::Applied) => return Ok(()),
            JobState::Ended(outcome) => outcome,
            // With a verdict, `follow_job` responds only after the job's unit has stopped.
            JobState::AwaitingVerdict => JobOutcome::Interrupted,
        };
        Err(StepError::JobFailed { outcome, log_lines })
    }

    /// Starts the job of `step`, and returns its ID.
    fn submit_job(&self, step: &Step, options: &JobOptions) -> Result<String, StepError> {
        let target = &step.target;
        let job_id = format!("push-{}", OffsetDateTime::now_utc().unix_timestamp_nanos());
        let script = BASE64_STANDARD.encode(generate_job_script(step, options));
        let arguments: [&str; _] = [&job_id, &options.push_id, &target.records_digest, &script];
        tracing::debug!("submitting job {job_id} to {}", target.machine.name);
        match self
            .ssh
            .call_function(target.machine.get_ip(), "submit_job", &arguments)
        {
            // The job may have started before the connection was lost. If not, `follow_job` reports that.
            Ok(_) | Err(SshError::Unreachable { .. }) => Ok(job_id),
            Err(error) => Err(StepError::NotSubmitted(error)),
        }
    }

    /// Delivers `verdict`, if any, and waits until the job ends or requires one. Returns the job's state and log.
    ///
    /// Reconnects after an error, because a job that breaks SSH restores it by rolling back.
    fn follow_job(
        &self,
        machine: &Machine,
        job_id: &str,
        verdict: Option<&Verdict>,
        options: &JobOptions,
    ) -> Result<(JobState, Vec<String>), StepError> {
        let arguments = match verdict {
            None => vec![job_id],
            Some(Verdict::Confirmed) => vec![job_id, "confirmed"],
            Some(Verdict::Rejected { reason }) => vec![job_id, "rejected", reason],
        };
        let address = machine.get_ip();
        let timeout = options.timeout + ROLLBACK_GRACE_PERIOD;
        let start_time = Instant::now();
        let response = loop {
            match self.ssh.call_function(address, "follow_job", &arguments) {
                Ok(response) => break response,
                Err(_) if start_time.elapsed() < timeout => thread::sleep(RECONNECT_INTERVAL),
                Err(source) => {
                    return Err(StepError::ConnectionLost {
                        address,
                        timeout,
                        source,
                    });
                }
            }
        };
        let (state, log_lines) = response.split_first().ok_or(StepError::EmptyResponse)?;
        let state = JobState::parse_state_file(state);
        tracing::debug!("job {job_id} on {} is in state {state:?}", machine.name);
        Ok((state, log_lines.to_vec()))
    }

    fn determine_verdict(&self, machine: &Machine, options: &JobOptions) -> Verdict {
        if options.should_check_health
            && let Some(reason) = self.find_kubelet_port_error(machine)
        {
            return Verdict::Rejected { reason };
        }
        Verdict::Confirmed
    }

    /// Returns why an API server cannot connect to the kubelet of `machine`, as `kubectl logs` and `exec` require.
    fn find_kubelet_port_error(&self, machine: &Machine) -> Option<String> {
        let kubelet_socket = find_kubelet_socket(machine)?;
        let url = format!("https://{kubelet_socket}/healthz");

        let mut sources = Vec::new();
        for controller in &self.cluster.controllers {
            if *controller.name != machine.name {
                sources.push((&*controller.name, controller.get_ip()));
            }
        }
        // A firewall rarely filters loopback traffic, so `machine` is used only if no other controller is reachable.
        sources.push((&machine.name, machine.get_ip()));

        for (source_name, source_address) in sources {
            if let Ok(errors) = self.ssh.call_function(source_address, "probe_url", &[&url]) {
                let error = errors.first()?;
                return Some(format!(
                    "{source_name} cannot connect to the kubelet at {kubelet_socket}: {error}"
                ));
            }
        }
        None
    }
}

/// Locks every reachable etcd member and controller, in address order so that one of two concurrent rollouts succeeds.
fn lock_control_plane(ssh: &SshClient, cluster: &Cluster) -> anyhow::Result<Vec<Session>> {
    let members = cluster.etcd_members.iter().chain(&cluster.controllers);
    let names_by_address: BTreeMap<_, _> = members.map(|member| (member.get_ip(), &member.name)).collect();
    let mut sessions = Vec::new();
    for (address, name) in names_by_address {
        match ssh.open_session(address, "hold_cluster_lock") {
            Ok(session) => sessions.push(session),
            // A machine that is down must not prevent a repair of the others.
            Err(SshError::Unreachable { .. }) => tracing::debug!("not locking {name}, which is unreachable"),
            Err(error) => return Err(error).context(format!("nothing was changed: cannot lock {name}")),
        }
    }
    Ok(sessions)
}

/// Returns the address of the kubelet's HTTPS server, or `None` if `machine` has no such server.
fn find_kubelet_socket(machine: &Machine) -> Option<SocketAddr> {
    let kubelet = machine.components.kubelet.as_ref()?;
    if kubelet.config["enableServer"] == false {
        return None;
    }
    let node_ips = kubelet.args.get_value("node-ip");
    let primary_node_ip = node_ips.and_then(|list| list.split(',').next()?.parse().ok());
    let ip = primary_node_ip.unwrap_or(machine.get_ip());
    Some(SocketAddr::new(ip, kubelet.get_port()))
}
