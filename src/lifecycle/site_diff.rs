//! The `diff` use case: compares the configs of a site with those of a baseline. It contacts no machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use rayon::prelude::*;

use super::config_diff::{ConfigDiff, diff_configs};
use crate::artifacts::output_directory;
use crate::diagnostic::Diagnostic;
use crate::ignition::Config;
use crate::ignition::secret::SecretFinder;
use crate::pki::Secrets;
use crate::project::{Project, ProjectPaths, log_warnings};
use crate::site::{Lock, Name};

const ADDED_MACHINE_SUMMARY: &str = "new in the site: boot it with its config";
const REMOVED_MACHINE_SUMMARY: &str = "no longer in the site: retire it, and wipe its disk";

type ConfigsByName = BTreeMap<Name, Config>;

/// The configs with which a site is compared.
pub enum Baseline {
    /// The output of the last build, in `output_directory` or else in the site's default directory.
    LastBuild { output_directory: Option<PathBuf> },
    /// Another copy of the site. Both are compiled with the same ephemeral keys, so no secrets file is required.
    OtherSite { site_path: PathBuf },
}

/// Machines that have identical diffs.
pub struct DiffGroup {
    pub machine_names: Vec<Name>,
    pub diff: ConfigDiff,
}

/// Returns the differences from `baseline` of the machines in `selected_names`, or of every machine if it is empty.
pub fn diff_site(paths: &ProjectPaths, baseline: &Baseline, selected_names: &[Name]) -> Result<Vec<DiffGroup>> {
    let project = Project::open_site(paths)?;
    let mut old_configs = ConfigsByName::new();
    let secrets = match baseline {
        Baseline::LastBuild { .. } => project.load_existing_secrets()?,
        Baseline::OtherSite { site_path } => {
            let mut secrets = project.load_ephemeral_secrets()?;
            old_configs = compile_other_site(site_path, &project.lock, &mut secrets)?;
            secrets
        }
    };
    let compiler = project.create_compiler(&secrets, &secrets.user)?;
    if let Baseline::LastBuild { output_directory } = baseline {
        let default_directory = project.get_default_output_directory();
        let directory = output_directory.as_ref().unwrap_or(&default_directory);
        old_configs = read_last_build(directory, &compiler.model.cluster.name)?;
    }
    for name in selected_names {
        if !old_configs.contains_key(name) {
            compiler.model.find_entry(name)?;
        }
    }

    let secret_finder = SecretFinder::from_values(secrets.user.values());
    let compiled_site = compiler.compile_all_machines(|compiled| {
        let name = compiled.machine.name;
        let diff = match old_configs.get(&name) {
            Some(old_config) => diff_configs(old_config, &compiled.config, &secret_finder),
            None => Ok(Some(create_summary_diff(ADDED_MACHINE_SUMMARY))),
        };
        (name, diff)
    })?;
    log_warnings(&compiled_site.warnings);

    let mut diffs = compiled_site.output;
    for (name, _) in &diffs {
        old_configs.remove(name);
    }
    for removed_name in old_configs.into_keys() {
        diffs.push((removed_name, Ok(Some(create_summary_diff(REMOVED_MACHINE_SUMMARY)))));
    }
    diffs.retain(|(name, _)| selected_names.is_empty() || selected_names.contains(name));
    group_identical_diffs(diffs)
}

fn create_summary_diff(summary: &str) -> ConfigDiff {
    ConfigDiff {
        text: format!("  {summary}\n"),
        can_push: false,
    }
}

/// Orders the groups by their first machine in `diffs`, and omits machines without a difference.
fn group_identical_diffs(diffs: Vec<(Name, Result<Option<ConfigDiff>>)>) -> Result<Vec<DiffGroup>> {
    let mut names_by_diff: IndexMap<ConfigDiff, Vec<Name>> = IndexMap::new();
    for (name, result) in diffs {
        let diff = result.with_context(|| format!("cannot compare with the earlier config of {name}"))?;
        if let Some(diff) = diff {
            names_by_diff.entry(diff).or_default().push(name);
        }
    }
    let create_group = |(diff, machine_names)| DiffGroup { machine_names, diff };
    Ok(names_by_diff.into_iter().map(create_group).collect())
}

fn read_last_build(directory: &Path, cluster_name: &Name) -> Result<ConfigsByName> {
    let file_names = output_directory::read_file_list(directory, cluster_name)?;
    if file_names.is_empty() {
        let message = format!(
            "{} contains no build of {cluster_name} to compare with",
            directory.display()
        );
        let help = "pass the build's output directory with -o, or an earlier copy of the site with --against";
        return Err(Diagnostic::create_error(message).with_help(help).into());
    }
    let read_machine_config = |file_name: &String| {
        let machine_name = output_directory::parse_config_file_name(file_name)?;
        let result = output_directory::read_config_file(&directory.join(file_name));
        Some(result.map(|config| (machine_name, config)))
    };
    file_names.par_iter().filter_map(read_machine_config).collect()
}

/// Compiles the site at `site_path` with `secrets`, and with `fallback_lock` if that site has no lock.
///
/// Adds a placeholder to `secrets` for each user secret that only that site references.
fn compile_other_site(site_path: &Path, fallback_lock: &Lock, secrets: &mut Secrets) -> Result<ConfigsByName> {
    let mut project = Project::open_site(&ProjectPaths {
        site: site_path.to_owned(),
        secrets: None,
    })?;
    if project.lock == Lock::default() {
        project.lock = fallback_lock.clone();
    }
    for (name, placeholder) in project.create_secret_placeholders() {
        secrets.user.entry(name).or_insert(placeholder);
    }
    let compiler = project.create_compiler(secrets, &secrets.user)?;
    let compile_entry = |entry| {
        // The baseline is not verified, because the edit under review may be the fix for its findings.
        let compiled = compiler.compile_without_verification(entry)?;
        Ok((compiled.machine.name, compiled.config))
    };
    compiler.model.entries.par_iter().map(compile_entry).collect()
}
