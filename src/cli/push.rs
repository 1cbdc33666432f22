//! `push`: prints the plan, asks for confirmation, and reports the result.

use std::time::Duration;

use anyhow::{Result, bail};

use super::addons::APPLY_ADDONS_COMMAND;
use super::output::{self, format_count};
use crate::clients::ssh::SshClient;
use crate::diagnostic::Diagnostic;
use crate::lifecycle::{self, PushError, PushOptions, PushPlan, Step};
use crate::platform::paths::ADDON_DIRECTORY;
use crate::project::{LOCK_FILE_NAME, ProjectPaths};

/// Update running machines to their current configs, over SSH
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  firesteel push --all\n  firesteel push cp1 w1 --ssh 'ssh -J bastion'")]
pub struct PushArgs {
    /// The names of the machines to update
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    machines: Vec<String>,
    /// Update every machine of the site
    #[arg(long)]
    all: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
    /// Print the plan, and change nothing
    #[arg(short = 'n', long, conflicts_with = "yes")]
    dry_run: bool,
    /// The ssh command, with any options; the default user is core
    #[arg(long, value_name = "COMMAND", env = "FIRESTEEL_SSH", default_value = "ssh")]
    ssh: String,
    /// The timeout of each download and health check, after which the machine is rolled back
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u32).range(10..))]
    timeout: u32,
    /// Skip the health checks, to repair a cluster that is already down
    #[arg(long)]
    no_health_checks: bool,
    /// Overwrite the changes of a push that this checkout's firesteel.lock does not list
    #[arg(long)]
    allow_revert: bool,
}

impl PushArgs {
    pub fn run_push(self, paths: &ProjectPaths) -> Result<()> {
        let options = PushOptions {
            machine_names: (!self.all).then_some(self.machines),
            ssh: SshClient { command: self.ssh },
            timeout: Duration::from_secs(self.timeout.into()),
            should_check_health: !self.no_health_checks,
            allow_revert: self.allow_revert,
        };
        let plan = lifecycle::plan_push(paths, options)?;
        output::print_result(format_plan(&plan))?;

        let steps = &plan.rollout.steps;
        if steps.is_empty() || self.dry_run {
            output::print_message("Nothing was changed.");
            return Ok(());
        }
        let question = format!("Change {}, one at a time?", format_machine_count(steps));
        if !self.yes && !prompt_confirmation(&question)? {
            bail!(
                Diagnostic::create_error("the push was not confirmed, and nothing was changed")
                    .with_help("answer y, or pass --yes")
            );
        }
        match plan.execute_push() {
            Ok(()) => {
                print_summary(&plan);
                Ok(())
            }
            Err(PushError::NotStarted(error)) => Err(error),
            Err(PushError::StepFailed { step_index, diagnostic }) => {
                let (completed_steps, remaining_steps) = (&steps[..step_index], &steps[step_index + 1..]);
                print_kubectl_commands(completed_steps);
                let progress = format!(
                    "the push changed {} before this step, and skipped the remaining steps on {}",
                    format_machine_count(completed_steps),
                    format_machine_count(remaining_steps)
                );
                Err(diagnostic.with_note(progress).into())
            }
        }
    }
}

fn format_machine_count(steps: &[Step]) -> String {
    format_count(lifecycle::count_machines(steps), "machine")
}

fn format_plan(plan: &PushPlan) -> String {
    let mut text = String::new();
    for name in plan.list_current_machines() {
        text += &format!("{name}: up to date\n");
    }
    for step in &plan.rollout.steps {
        text += &format_step(step);
    }
    for upgrade in &plan.postponed_upgrades {
        text += &format!("{upgrade}\n");
    }
    text
}

fn format_step(step: &Step) -> String {
    let changes = &step.changes;
    let mut actions = Vec::new();
    actions.extend(changes.paths_to_write.iter().map(|path| ("write", path.as_str())));
    actions.extend(changes.paths_to_remove.iter().map(|path| ("remove", path.as_str())));
    actions.extend(changes.list_effects());

    let mut text = format!("{}:\n", step.format_title());
    for (verb, object) in actions {
        text += &format!("  {verb:8} {object}\n");
    }
    text
}

/// Returns whether the user answers `question` with `y` or `yes`. The end of input counts as no.
fn prompt_confirmation(question: &str) -> Result<bool> {
    anstream::eprint!("{question} [y/N] ");
    let mut answer = String::new();
    let is_end_of_input = std::io::stdin().read_line(&mut answer)? == 0;
    if is_end_of_input {
        // Terminates the prompt's line.
        output::print_message("");
    }
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn print_summary(plan: &PushPlan) {
    let machine_count = format_machine_count(&plan.rollout.steps);
    output::print_message(format_args!(
        "Changed {machine_count}. Commit {LOCK_FILE_NAME} with the site."
    ));
    for upgrade in &plan.postponed_upgrades {
        let name = &upgrade.machine_name;
        output::print_message(format_args!(
            "{upgrade}. Push to {name} again after the other controllers."
        ));
    }
    print_kubectl_commands(&plan.rollout.steps);
}

/// Prints the commands that update the API objects affected by `steps`, since `push` changes only machines.
fn print_kubectl_commands(steps: &[Step]) {
    let mut commands = Vec::new();
    if steps.iter().any(|step| step.changes.changes_directory(ADDON_DIRECTORY)) {
        commands.push(APPLY_ADDONS_COMMAND.to_owned());
    }
    commands.extend(steps.iter().flat_map(Step::build_node_commands));
    if !commands.is_empty() {
        let commands = commands.join("\n  ");
        output::print_message(format_args!("To update the cluster's API objects, run:\n  {commands}"));
    }
}
