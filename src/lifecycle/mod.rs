//! Operations on running clusters: comparing configs, and applying changes over SSH.
//!
//! A push inspects each machine, computes a change set from the machine's actual files, and orders the change sets
//! into a [`RolloutPlan`]. The executor runs each step as a job on its machine. The job rolls back unless the machine
//! is healthy afterwards and a new login confirms the change.

mod change_set;
mod config_diff;
mod executor;
mod inspection;
mod installed;
mod job_script;
mod job_state;
mod planner;
mod pod;
mod push;
mod record;
mod redaction;
mod rollout;
mod site_diff;
mod version_policy;

pub use config_diff::{ConfigDiff, HEADING_STYLE};
pub use push::{PushError, PushOptions, PushPlan, plan_push};
pub use rollout::{RolloutPlan, Step, count_machines};
pub use site_diff::{Baseline, DiffGroup, diff_site};
