//! The states of a job on a machine, as `follow_job` in `session.sh` reports them.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobState {
    /// The health checks have passed, and the job waits for a verdict from a new SSH login.
    AwaitingVerdict,
    Ended(JobOutcome),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobOutcome {
    Applied,
    /// The job did not start, or a reboot has deleted its state.
    NotFound,
    /// The job ended before its first change.
    PreconditionFailed,
    RolledBack,
    UnhealthyAfterRollback,
    /// An etcd upgrade failed after the previous version became unable to read the data.
    Irreversible,
    /// The job's unit stopped before the job recorded an outcome.
    Interrupted,
}

impl JobState {
    /// Parses the contents of `/run/firesteel-push/state`, which `job.sh` writes.
    pub fn parse_state_file(state: &str) -> Self {
        let outcome = match state {
            "healthy" => return Self::AwaitingVerdict,
            "applied" => JobOutcome::Applied,
            "absent" => JobOutcome::NotFound,
            "refused" => JobOutcome::PreconditionFailed,
            "restored" => JobOutcome::RolledBack,
            "unwell" => JobOutcome::UnhealthyAfterRollback,
            "irreversible" => JobOutcome::Irreversible,
            // `follow_job` reports `working` only if the unit is no longer active.
            _ => JobOutcome::Interrupted,
        };
        Self::Ended(outcome)
    }
}

impl JobOutcome {
    /// Describes the state in which the job left the machine.
    pub fn get_description(self) -> &'static str {
        match self {
            Self::Applied => "the update was applied",
            Self::NotFound => "the update job did not start, or the machine has rebooted since",
            Self::PreconditionFailed => "a precondition failed, and the machine was not changed",
            Self::RolledBack => "the update failed and was rolled back",
            Self::UnhealthyAfterRollback => "the update failed, and a health check still fails after the rollback",
            Self::Irreversible => {
                "the etcd upgrade failed and was not rolled back, because the previous version may be unable to \
                 read the data"
            }
            Self::Interrupted => "the update job was terminated before it completed",
        }
    }

    pub fn get_help(self) -> Option<&'static str> {
        match self {
            Self::NotFound | Self::Interrupted => Some("push again"),
            Self::Irreversible => Some("correct the cause and push again, or restore a snapshot"),
            Self::Applied | Self::PreconditionFailed | Self::RolledBack | Self::UnhealthyAfterRollback => None,
        }
    }
}
