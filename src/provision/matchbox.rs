//! Exports groups, profiles and Ignition configs for a Matchbox server.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde_json::{Value as Json, json};

use super::boot_script::list_kernel_arguments;
use super::boot_site::BootSite;
use super::boot_target::BootTarget;
use super::installer::{ConfigSource, render_installer_config};
use crate::artifacts::output_directory::remove_file;
use crate::diagnostic::Diagnostic;
use crate::files::{self, Access};
use crate::gitignore;
use crate::platform::ImagePart;
use crate::project::{Project, ProjectPaths};
use crate::site::Name;

const CONFIG_SUBDIRECTORY: &str = "ignition";
const PROFILE_SUBDIRECTORY: &str = "profiles";
const GROUP_SUBDIRECTORY: &str = "groups";
const ASSET_SUBDIRECTORY: &str = "assets";

pub struct MatchboxOptions {
    /// Matchbox's data directory, which may also contain unrelated files.
    pub data_directory: PathBuf,
    /// The URL at which machines reach Matchbox.
    pub base_url: String,
    /// The address of `firesteel serve`, which provides the keys. If `None`, the exported configs contain them.
    pub config_server: Option<SocketAddr>,
}

pub struct ExportResult {
    pub profile_count: usize,
    /// One error for each machine that was skipped because it cannot boot from the network.
    pub precondition_errors: Vec<Diagnostic>,
    /// The first required image that Matchbox's assets lack.
    pub missing_image: Option<String>,
}

/// File contents by file name.
type FileSet = BTreeMap<String, Vec<u8>>;

#[derive(Default)]
struct MatchboxFiles {
    configs: FileSet,
    profiles: FileSet,
    groups: FileSet,
}

/// Writes the site's files, and removes those of removed machines and of the cluster's former names.
pub fn export_profiles(paths: &ProjectPaths, options: &MatchboxOptions) -> Result<ExportResult> {
    let mut project = Project::open_site(paths)?;
    let site = BootSite::compile_project(&mut project)?;
    let directory = &options.data_directory;
    let prefix = format_file_prefix(&site.identity.name);
    let exported = render_files(&site, &prefix, options);
    let owned_prefixes = list_owned_prefixes(directory, &prefix, &project.lock.former_names, &exported.groups);

    let config_directory = directory.join(CONFIG_SUBDIRECTORY);
    let mut config_access = Access::Public;
    if options.config_server.is_none() {
        config_access = Access::Private;
        files::create_directory(&config_directory)?;
        gitignore::add_patterns(&config_directory, ["firesteel_*"])?;
    }
    // Groups are written last, so that a running Matchbox never selects a profile that does not exist yet.
    for (subdirectory, file_set, access) in [
        (CONFIG_SUBDIRECTORY, &exported.configs, config_access),
        (PROFILE_SUBDIRECTORY, &exported.profiles, Access::Public),
        (GROUP_SUBDIRECTORY, &exported.groups, Access::Public),
    ] {
        replace_files(&directory.join(subdirectory), &owned_prefixes, file_set, access)?;
    }

    let precondition_errors = site
        .targets
        .iter()
        .filter_map(|target| target.precondition_error.clone());
    Ok(ExportResult {
        profile_count: exported.profiles.len(),
        precondition_errors: precondition_errors.collect(),
        missing_image: site.find_missing_image(&directory.join(ASSET_SUBDIRECTORY)),
    })
}

/// Names cannot contain an underscore, so no cluster's prefix is a prefix of another's.
fn format_file_prefix(cluster_name: &str) -> String {
    format!("firesteel_{cluster_name}_")
}

fn render_files(site: &BootSite, prefix: &str, options: &MatchboxOptions) -> MatchboxFiles {
    let server_identity;
    let source = match options.config_server {
        Some(address) => {
            server_identity = site.issue_server_identity(address.ip());
            let ca_pem = &server_identity.ca_pem;
            ConfigSource::Server { address, ca_pem }
        }
        None => ConfigSource::Embedded,
    };
    let mut exported = MatchboxFiles::default();
    for target in site.list_bootable_targets() {
        let id = format!("{prefix}{}", target.name);
        let config_name = format!("{id}.ign");
        let boot = build_boot_settings(target, options);
        let profile = json!({"id": id, "name": target.name, "ignition_id": config_name, "boot": boot});
        let config = render_installer_config(target, &options.base_url, source);
        exported.configs.insert(config_name, config);
        insert_json_file(&mut exported.profiles, &id, &profile);
        for mac in &target.macs {
            let group_id = format!("{id}_{}", hex::encode(mac.0));
            let group = json!({"id": group_id, "name": target.name, "profile": id, "selector": {"mac": mac}});
            insert_json_file(&mut exported.groups, &group_id, &group);
        }
    }
    exported
}

/// Returns the `boot` object of the profile of `target`.
fn build_boot_settings(target: &BootTarget, options: &MatchboxOptions) -> Json {
    let kernel_path = target.format_image_url("", ImagePart::Kernel);
    let initramfs_path = target.format_image_url("", ImagePart::Initramfs);
    // iPXE's `--name` option would break Matchbox's GRUB script, so the initramfs keeps its file name.
    let initramfs_name = target.release.get_file_name(ImagePart::Initramfs);
    let server_address = options.config_server.map_or(target.ip, |server| server.ip());
    let mut arguments = vec![format!("initrd={initramfs_name}")];
    arguments.extend(list_kernel_arguments(target, &options.base_url, server_address));
    json!({"kernel": kernel_path, "initrd": [initramfs_path], "args": arguments})
}

fn insert_json_file(file_set: &mut FileSet, id: &str, contents: &Json) {
    file_set.insert(format!("{id}.json"), format!("{contents:#}\n").into_bytes());
}

/// Returns `prefix`, and the prefix of each of `former_names` under which this cluster was exported to `directory`.
fn list_owned_prefixes(directory: &Path, prefix: &str, former_names: &[Name], groups: &FileSet) -> Vec<String> {
    let group_directory = directory.join(GROUP_SUBDIRECTORY);
    let mut prefixes = vec![prefix.to_owned()];
    for name in former_names {
        let former_prefix = format_file_prefix(name);
        // Another cluster may now use the former name, but has no group for any of this cluster's MACs.
        let has_former_file = |file_name: &String| {
            let former_file_name = file_name.replacen(prefix, &former_prefix, 1);
            group_directory.join(former_file_name).exists()
        };
        if groups.keys().any(has_former_file) {
            prefixes.push(former_prefix);
        }
    }
    prefixes
}

/// Writes `file_set` to `directory`, and removes every other file whose name starts with one of `prefixes`, so that
/// Matchbox stops serving removed machines.
fn replace_files(directory: &Path, prefixes: &[String], file_set: &FileSet, access: Access) -> Result<()> {
    let is_stale = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix)) && !file_set.contains_key(name);
    let entries = fs::create_dir_all(directory)
        .and_then(|()| fs::read_dir(directory))
        .with_context(|| format!("cannot write to {}", directory.display()))?;
    for entry in entries {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(is_stale) {
            remove_file(&entry.path())?;
        }
    }
    file_set
        .par_iter()
        .try_for_each(|(name, contents)| files::write_atomically(&directory.join(name), contents, access))
}
