//! `diff`: prints what `build` would change, compared with its last output or with another copy of the site.

use std::path::PathBuf;

use anyhow::Result;

use super::output::{self, AlreadyReported, format_count};
use crate::lifecycle::{self, Baseline, DiffGroup, HEADING_STYLE};
use crate::project::ProjectPaths;
use crate::site::Name;

const MACHINES_NOT_COMPARED: &str =
    "The running machines may differ from both: `firesteel push --all --dry-run` compares them with the site.";

/// Show what `build` would change, and whether `push` can apply it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  firesteel diff\n  firesteel diff --against ../main/site.yaml --exit-code")]
pub struct DiffArgs {
    /// Show only these machines
    machines: Vec<Name>,
    /// The output directory of the last build [default: out/ next to the site file]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Compare with an earlier copy of the site; this requires no secrets
    #[arg(long, value_name = "SITE", conflicts_with = "output")]
    against: Option<PathBuf>,
    /// Exit with 1 if any config differs
    #[arg(long)]
    exit_code: bool,
}

impl DiffArgs {
    pub fn run_diff(self, paths: &ProjectPaths) -> Result<()> {
        let baseline = match self.against {
            Some(site_path) => Baseline::OtherSite { site_path },
            None => Baseline::LastBuild {
                output_directory: self.output,
            },
        };
        let groups = lifecycle::diff_site(paths, &baseline, &self.machines)?;
        let text: String = groups.iter().map(format_group).collect();
        output::print_styled_result(&text)?;
        output::print_message(format_summary(&groups, &baseline));
        if self.exit_code && !groups.is_empty() {
            return Err(AlreadyReported.into());
        }
        Ok(())
    }
}

fn format_group(group: &DiffGroup) -> String {
    let names: Vec<&str> = group.machine_names.iter().map(|name| &**name).collect();
    let names = names.join(", ");
    format!("{HEADING_STYLE}{names}:{HEADING_STYLE:#}\n{}\n", group.diff.text)
}

fn format_summary(groups: &[DiffGroup], baseline: &Baseline) -> String {
    let baseline_name = match baseline {
        Baseline::LastBuild { .. } => "the last build".to_owned(),
        Baseline::OtherSite { site_path } => site_path.display().to_string(),
    };
    if groups.is_empty() {
        return format!("The site renders the same configs as {baseline_name}. {MACHINES_NOT_COMPARED}");
    }
    let (mut changed_count, mut pushable_count) = (0, 0);
    for group in groups {
        changed_count += group.machine_names.len();
        if group.diff.can_push {
            pushable_count += group.machine_names.len();
        }
    }
    let changed_machines = format_count(changed_count, "machine");
    format!(
        "Compared with {baseline_name}, {changed_machines} would change; `firesteel push` can update {pushable_count}.\n\
         {MACHINES_NOT_COMPARED}"
    )
}
