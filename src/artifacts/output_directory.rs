//! The output directory of `build`.
//!
//! Each cluster has a file list there, `.CLUSTER.files`. Files that it does not name are never replaced or removed.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, DirEntry, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rayon::prelude::*;
use tracing::debug;

use crate::diagnostic::Diagnostic;
use crate::files::{self, Access, PendingFile};
use crate::gitignore;
use crate::ignition::Config;
use crate::site::Name;

const KUBECONFIG_FILE_NAME: &str = "kubeconfig";
const RESERVED_FILE_DESCRIPTORS: u64 = 128;
/// The number of random characters in the name of a temporary file.
const TEMPORARY_SUFFIX_LENGTH: usize = 6;

struct OutputFile<'a> {
    name: String,
    contents: OutputContents<'a>,
}

enum OutputContents<'a> {
    /// Serialized only while it is staged, since configs in memory store shared contents once.
    Config(&'a Config),
    Text(String),
}

/// Writes `configs` and `kubeconfig` to `directory`, and removes the other files that were listed for `cluster` or
/// for one of its `former_names`. Returns the names of the removed files.
pub fn write_outputs(
    directory: &Path,
    cluster: &Name,
    former_names: &[Name],
    configs: &[(Name, Config)],
    kubeconfig: String,
) -> Result<Vec<String>> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    let _lock = files::lock_directory(directory).with_context(|| format!("cannot lock {}", directory.display()))?;
    migrate_file_list(directory, cluster, former_names)?;
    let mut listed_names = read_file_list(directory, cluster)?;

    let outputs = list_output_files(configs, kubeconfig);
    let output_names: BTreeSet<String> = outputs.iter().map(|output| output.name.clone()).collect();
    let is_managed =
        |name: &String| listed_names.contains(name) || parse_file_list_name(name).as_ref() == Some(cluster);
    let has_unmanaged_files = !remove_temporary_files(directory)?.iter().all(is_managed);

    // A whole batch is staged before any file is replaced, so a full disk leaves the previous build intact.
    for (batch_index, batch) in outputs.chunks(compute_batch_size()).enumerate() {
        let stage_output = |output: &OutputFile| {
            let is_listed = listed_names.contains(&output.name);
            stage_if_changed(directory, output, is_listed, cluster)
        };
        let staged_files: Vec<_> = batch.par_iter().map(stage_output).collect::<Result<_>>()?;
        if batch_index == 0 {
            ignore_outputs_in_git(directory, &output_names, has_unmanaged_files)?;
        }
        // The list is updated first, so that an interrupted build leaves no unlisted file.
        let listed_count = listed_names.len();
        listed_names.extend(batch.iter().map(|output| output.name.clone()));
        if listed_names.len() > listed_count {
            write_file_list(directory, cluster, &listed_names)?;
        }
        for (pending_file, path) in staged_files.into_iter().flatten() {
            debug!(path = %path.display(), "writing output file");
            pending_file
                .unlink_and_replace(&path)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }

    let stale_names: Vec<String> = listed_names.difference(&output_names).cloned().collect();
    for name in &stale_names {
        let path = directory.join(name);
        if path.is_file() {
            remove_file(&path)?;
        }
    }
    if !stale_names.is_empty() {
        write_file_list(directory, cluster, &output_names)?;
    }
    Ok(stale_names)
}

/// Returns the names of the files that the last build of `cluster` wrote to `directory`.
pub fn read_file_list(directory: &Path, cluster: &Name) -> Result<BTreeSet<String>> {
    let path = get_file_list_path(directory, cluster);
    debug!(path = %path.display(), "reading file list");
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeSet::new()),
        result => result.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let file_names = text.lines().filter(|name| !name.contains('/'));
    Ok(file_names.map(String::from).collect())
}

/// Returns the clusters that have a file list in `directory`.
pub fn list_clusters(directory: &Path) -> BTreeSet<Name> {
    let Ok(entries) = fs::read_dir(directory) else {
        return BTreeSet::new();
    };
    entries
        .flatten()
        .filter_map(|entry| parse_file_list_name(entry.file_name().to_str()?))
        .collect()
}

/// Reads the config that `build` wrote for `machine` to `directory`.
pub fn read_config(directory: &Path, machine: &Name) -> Result<Config> {
    read_config_file(&directory.join(format_config_file_name(machine)))
}

pub fn read_config_file(path: &Path) -> Result<Config> {
    debug!(path = %path.display(), "reading built config");
    let context = || format!("cannot read {}", path.display());
    let json = fs::read(path).with_context(context)?;
    serde_json::from_slice(&json).with_context(context)
}

/// Returns the machine whose config is named `file_name`.
pub fn parse_config_file_name(file_name: &str) -> Option<Name> {
    file_name.strip_suffix(".ign")?.parse().ok()
}

pub(crate) fn remove_file(path: &Path) -> Result<()> {
    debug!(path = %path.display(), "removing file");
    fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))
}

fn list_output_files(configs: &[(Name, Config)], kubeconfig: String) -> Vec<OutputFile<'_>> {
    let config_files = configs.iter().map(|(machine, config)| OutputFile {
        name: format_config_file_name(machine),
        contents: OutputContents::Config(config),
    });
    let kubeconfig_file = OutputFile {
        name: KUBECONFIG_FILE_NAME.into(),
        contents: OutputContents::Text(kubeconfig),
    };
    config_files.chain([kubeconfig_file]).collect()
}

/// Returns the maximum number of staged files, each of which holds a file descriptor.
fn compute_batch_size() -> usize {
    let available_descriptors = files::raise_open_file_limit().saturating_sub(RESERVED_FILE_DESCRIPTORS);
    available_descriptors.max(1).try_into().unwrap_or(usize::MAX)
}

/// Stages `output`, unless its file is already up to date. Fails if a different file exists and `is_listed` is false.
fn stage_if_changed(
    directory: &Path,
    output: &OutputFile,
    is_listed: bool,
    cluster: &Name,
) -> Result<Option<(PendingFile, PathBuf)>> {
    let path = directory.join(&output.name);
    let contents = match &output.contents {
        OutputContents::Config(config) => config.to_json(),
        OutputContents::Text(text) => text.clone().into_bytes(),
    };
    // Reading a file is much faster than replacing it.
    match fs::read(&path) {
        Ok(existing) if existing == contents && is_private(&path.metadata()?) => return Ok(None),
        Ok(existing) if existing != contents && !is_listed => {
            let message = format!("{} was not written by `build` for {cluster}", path.display());
            bail!(Diagnostic::create_error(message).with_help("move the file, or select another directory with -o"));
        }
        Err(error) if error.kind() != ErrorKind::NotFound => bail!("cannot replace {}: {error}", path.display()),
        _ => {}
    }
    let pending_file = PendingFile::from_bytes(&path, &contents, Access::Private)?;
    Ok(Some((pending_file, path)))
}

/// Ignores all of `directory`, or only `output_names` if it `has_unmanaged_files`.
fn ignore_outputs_in_git(directory: &Path, output_names: &BTreeSet<String>, has_unmanaged_files: bool) -> Result<()> {
    if has_unmanaged_files {
        let patterns = output_names.iter().map(|name| gitignore::escape_file_name(name));
        gitignore::add_patterns(directory, patterns)
    } else {
        gitignore::add_patterns(directory, [gitignore::MATCH_ALL])
    }
}

/// Removes the private temporary files of a killed build, and returns the names of all other entries.
fn remove_temporary_files(directory: &Path) -> Result<Vec<String>> {
    let mut other_names = Vec::new();
    for entry in fs::read_dir(directory).with_context(|| format!("cannot read {}", directory.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if is_private_temporary_file(&entry, &name) {
            remove_file(&entry.path())?;
        } else {
            other_names.push(name);
        }
    }
    Ok(other_names)
}

fn is_private_temporary_file(entry: &DirEntry, name: &str) -> bool {
    let Some(suffix) = name.strip_prefix(files::TEMPORARY_PREFIX) else {
        return false;
    };
    suffix.len() == TEMPORARY_SUFFIX_LENGTH
        && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && entry
            .metadata()
            .is_ok_and(|metadata| metadata.is_file() && is_private(&metadata))
}

fn is_private(metadata: &Metadata) -> bool {
    metadata.permissions().mode() & 0o077 == 0
}

/// Renames the first file list among those of `former_names` to that of `cluster`, unless `cluster` has one.
fn migrate_file_list(directory: &Path, cluster: &Name, former_names: &[Name]) -> Result<()> {
    let list_path = get_file_list_path(directory, cluster);
    for name in former_names {
        let former_path = get_file_list_path(directory, name);
        if former_path.exists() && !list_path.exists() {
            fs::rename(&former_path, &list_path).with_context(|| format!("cannot rename {}", former_path.display()))?;
        }
    }
    Ok(())
}

fn write_file_list(directory: &Path, cluster: &Name, file_names: &BTreeSet<String>) -> Result<()> {
    let text: String = file_names.iter().flat_map(|name| [name, "\n"]).collect();
    files::write_atomically(&get_file_list_path(directory, cluster), text, Access::Public)
}

fn format_config_file_name(machine: &Name) -> String {
    format!("{machine}.ign")
}

fn get_file_list_path(directory: &Path, cluster: &Name) -> PathBuf {
    directory.join(format!(".{cluster}.files"))
}

fn parse_file_list_name(file_name: &str) -> Option<Name> {
    file_name.strip_circumfix('.', ".files")?.parse().ok()
}
