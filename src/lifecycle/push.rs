//! The `push` use case: compiles the site, inspects the selected machines, plans a rollout and executes it.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::executor::{RolloutError, RolloutExecutor};
use super::inspection::{Target, create_inspection_diagnostic};
use super::job_script::JobOptions;
use super::planner::{PostponedUpgrade, plan_rollout};
use super::redaction::redact_secret_lines;
use super::rollout::RolloutPlan;
use crate::clients::ssh::SshClient;
use crate::compile::CompiledMachine;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::ignition::secret::SecretFinder;
use crate::model::Cluster;
use crate::project::{LOCK_FILE_NAME, Project, ProjectPaths, log_warnings};
use crate::site::{Lock, Name, UserSecrets};

pub struct PushOptions {
    /// The names of the machines to push to, in any case, or `None` for every machine.
    pub machine_names: Option<Vec<String>>,
    pub ssh: SshClient,
    /// The limit of each wait on a machine.
    pub timeout: Duration,
    pub should_check_health: bool,
    /// Permits changing a machine whose last push is not listed in the lock.
    pub allow_revert: bool,
}

/// A push whose preconditions hold, and that has not changed anything yet.
pub struct PushPlan {
    pub rollout: RolloutPlan,
    pub postponed_upgrades: Vec<PostponedUpgrade>,
    targets: Vec<Arc<Target>>,
    options: PushOptions,
    paths: ProjectPaths,
    cluster: Cluster,
    /// The lock that records the compiled site. It is saved when the push starts.
    lock: Lock,
    user_secrets: UserSecrets,
}

#[derive(Debug, thiserror::Error)]
pub enum PushError {
    /// No machine was changed.
    #[error(transparent)]
    NotStarted(#[from] anyhow::Error),
    /// The steps before `step_index` were applied, and those after it did not start.
    #[error("{diagnostic}")]
    StepFailed { step_index: usize, diagnostic: Diagnostic },
}

/// Inspects the selected machines and plans their changes. Fails if any machine is unreachable or cannot be updated.
pub fn plan_push(paths: &ProjectPaths, options: PushOptions) -> Result<PushPlan> {
    let project = Project::open_site(paths)?;
    let secrets = project.load_existing_secrets()?;
    let compiler = project.create_compiler(&secrets, &secrets.user)?;
    for name in options.machine_names.iter().flatten() {
        compiler.model.find_entry(name)?;
    }
    let compiled_site = compiler.compile_all_machines(|compiled| {
        let is_selected = options.is_machine_selected(&compiled.machine.name);
        is_selected.then_some(compiled)
    })?;
    log_warnings(&compiled_site.warnings);
    let lock = project.verify_lock(&compiler, &secrets, &compiled_site)?;
    let cluster = compiler.into_cluster();

    let selected_machines = compiled_site.output.into_iter().flatten();
    let targets = inspect_targets(&options.ssh, selected_machines, &project.lock.former_names)?;
    let (rollout, postponed_upgrades) = plan_rollout(&options.ssh, &cluster, &targets)?;
    if !options.allow_revert {
        check_checkout_is_current(&project.lock, &rollout)?;
    }
    Ok(PushPlan {
        rollout,
        postponed_upgrades,
        targets,
        options,
        paths: paths.clone(),
        cluster,
        lock,
        user_secrets: secrets.user,
    })
}

impl PushOptions {
    fn is_machine_selected(&self, name: &str) -> bool {
        match &self.machine_names {
            Some(names) => names.iter().any(|selected| selected.eq_ignore_ascii_case(name)),
            None => true,
        }
    }
}

impl PushPlan {
    /// Returns the names of the selected machines that already match their configs.
    pub fn list_current_machines(&self) -> Vec<&Name> {
        let mut outdated_names = BTreeSet::new();
        outdated_names.extend(self.rollout.steps.iter().map(|step| step.get_machine_name()));
        outdated_names.extend(self.postponed_upgrades.iter().map(|upgrade| &upgrade.machine_name));
        let names = self.targets.iter().map(|target| &target.machine.name);
        names.filter(|name| !outdated_names.contains(name)).collect()
    }

    /// Locks the cluster, records the push in the lock file, and executes the rollout.
    pub fn execute_push(&self) -> Result<(), PushError> {
        let executor = RolloutExecutor::acquire_locks(&self.options.ssh, &self.cluster, &self.rollout)?;
        let job_options = JobOptions {
            push_id: self.record_new_push_id()?,
            timeout: self.options.timeout,
            should_check_health: self.options.should_check_health,
        };
        let result = executor.execute_steps(&job_options);
        result.map_err(|error| self.redact_rollout_error(error))
    }

    /// Generates a push ID and saves the lock with it, keeping the IDs that concurrent pushes have added.
    fn record_new_push_id(&self) -> Result<String> {
        let push_id = OffsetDateTime::now_utc().format(&Rfc3339)?;
        let site_path = self.paths.resolve_site_file();
        let site_file = File::open(&site_path).with_context(|| format!("cannot open {}", site_path.display()))?;
        // Without file locks, a concurrent push can at worst lose an ID, which makes a later push fail safely.
        let _ = site_file.lock();

        let mut project = Project::open_site(&self.paths)?;
        let mut lock = self.lock.clone();
        lock.pushes = &project.lock.pushes - &self.find_unused_push_ids();
        lock.pushes.insert(push_id.clone());
        project.save_lock(lock)?;
        tracing::debug!("recorded push {push_id} in {LOCK_FILE_NAME}");
        Ok(push_id)
    }

    /// Returns the IDs in the lock that no machine has. That is known only if every machine was inspected.
    fn find_unused_push_ids(&self) -> BTreeSet<String> {
        if self.options.machine_names.is_some() {
            return BTreeSet::new();
        }
        let last_push_ids = self.targets.iter().filter_map(|target| target.last_push_id.clone());
        &self.lock.pushes - &last_push_ids.collect()
    }

    /// The error can quote a machine's logs, which can contain secrets.
    fn redact_rollout_error(&self, error: RolloutError) -> PushError {
        let (step_index, help) = (error.step_index, error.source.get_help());
        let message = format!("{:#}", anyhow::Error::new(error));
        let secrets = SecretFinder::from_values(self.user_secrets.values());
        let mut diagnostic = Diagnostic::create_error(redact_secret_lines(&message, &secrets, None).trim_end());
        if let Some(help) = help {
            diagnostic = diagnostic.with_help(help);
        }
        PushError::StepFailed { step_index, diagnostic }
    }
}

/// Inspects every machine, and reports all failures together.
fn inspect_targets(
    ssh: &SshClient,
    machines: impl Iterator<Item = CompiledMachine>,
    former_cluster_names: &[Name],
) -> Result<Vec<Arc<Target>>, Diagnostics> {
    let mut targets = Vec::new();
    let mut errors = Diagnostics::default();
    for compiled in machines {
        let context = format!("cannot push to {}", compiled.machine.name);
        match Target::inspect_machine(ssh, compiled, former_cluster_names) {
            Ok(target) => targets.push(Arc::new(target)),
            Err(error) => errors.add_diagnostic(create_inspection_diagnostic(&context, &error)),
        }
    }
    errors.convert_to_result(targets)
}

/// Fails if `rollout` changes a machine whose last push came from a checkout that `lock` does not include.
fn check_checkout_is_current(lock: &Lock, rollout: &RolloutPlan) -> Result<(), Diagnostic> {
    for step in &rollout.steps {
        if let Some(push_id) = &step.target.last_push_id
            && !lock.pushes.contains(push_id)
        {
            let message = format!(
                "cannot push to {}: this checkout is outdated, and would revert the push of {}",
                step.get_machine_name(),
                push_id.escape_debug()
            );
            return Err(Diagnostic::create_error(message)
                .with_note(format!("{LOCK_FILE_NAME} does not list that push under `pushes`"))
                .with_help(
                    "check out the site and the lock of that push; to overwrite its changes, pass --allow-revert",
                ));
        }
    }
    Ok(())
}
