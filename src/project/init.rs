//! `init`: creates a starter site.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::paths::{SECRETS_FILE_NAME, SITE_FILE_NAME};
use crate::diagnostic::Diagnostic;
use crate::files::{self, Access};
use crate::gitignore;
use crate::site::layer::SshKey;
use crate::site::{Arch, Name, schema, versions};

const STARTER_TEMPLATE: &str = include_str!("starter.yaml");
const DEFAULT_CLUSTER_NAME: &str = "lab";
const GITIGNORE_PATTERNS: [&str; 4] = [SECRETS_FILE_NAME, "out/", ".firesteel/", ".firesteel-*"];
/// The files in `~/.ssh`, in order of preference.
const SSH_PUBLIC_KEY_FILES: [&str; 3] = ["id_ed25519.pub", "id_ecdsa.pub", "id_rsa.pub"];

/// Writes a site file, its JSON Schema and a `.gitignore` to `directory`, and returns the path of the site file.
pub fn init_site(directory: &Path) -> Result<PathBuf> {
    let site_path = directory.join(SITE_FILE_NAME);
    if site_path.symlink_metadata().is_ok() {
        let error = Diagnostic::create_error(format!("{} already exists", site_path.display()));
        bail!(error.with_help("`init` never overwrites a site: specify a different directory"));
    }
    tracing::debug!("creating a site in {}", directory.display());
    files::create_directory(directory)?;
    gitignore::add_patterns(directory, GITIGNORE_PATTERNS)?;
    let schema_path = directory.join("site.schema.json");
    if !schema_path.exists() {
        let schema = serde_json::to_string_pretty(&schema::generate_editor_schema())? + "\n";
        files::write_atomically(&schema_path, schema, Access::Public)?;
    }
    files::stage_file(&site_path, render_starter_site(directory)?, Access::Public)?
        .persist_noclobber(&site_path)
        .with_context(|| format!("cannot write {}", site_path.display()))?;
    Ok(site_path)
}

fn render_starter_site(directory: &Path) -> Result<String> {
    let name = derive_cluster_name(&directory.canonicalize()?);
    // The site contains the key and not its path, so that every user builds the same configs.
    let quoted_ssh_key = find_ssh_key().map(|key| json!(key).to_string());
    let variables = json!({
        "name": name.as_deref().unwrap_or(DEFAULT_CLUSTER_NAME),
        "kubernetes": versions::DEFAULT_KUBERNETES,
        "arch": Arch::HOST,
        "ssh_key": quoted_ssh_key,
    });
    let mut handlebars = handlebars::Handlebars::new();
    handlebars.register_escape_fn(handlebars::no_escape);
    Ok(handlebars.render_template(STARTER_TEMPLATE, &variables)?)
}

/// Returns the name of `directory`, if that is a valid cluster name and YAML parses it as a string.
fn derive_cluster_name(directory: &Path) -> Option<Name> {
    let name: Name = directory.file_name()?.to_str()?.parse().ok()?;
    let is_yaml_string = name.starts_with(char::is_alphabetic) && &*name != "null";
    is_yaml_string.then_some(name)
}

fn find_ssh_key() -> Option<SshKey> {
    let ssh_directory = std::env::home_dir()?.join(".ssh");
    for file_name in SSH_PUBLIC_KEY_FILES {
        let path = ssh_directory.join(file_name);
        if let Ok(text) = fs::read_to_string(&path)
            && let Ok(key) = text.trim().parse()
        {
            tracing::debug!("using the SSH public key in {}", path.display());
            return Some(key);
        }
    }
    None
}
