//! `show`: resolves machines and renders configs for display. User secrets are replaced with placeholders.

use anyhow::Result;
use rayon::prelude::*;

use super::open::Project;
use super::secrets::use_or_generate_keys;
use crate::compile::deduplicate_diagnostics;
use crate::diagnostic::{Diagnostic, format_suggestion, redact};
use crate::ignition::{Config, DecodeError, File, UNIT_DIRECTORY, Unit};
use crate::model::Machine;
use crate::pki::{self, MASK, Secrets};

impl Project {
    /// Resolves every machine in parallel, and returns the results of `summarize` in the site's order.
    pub fn summarize_machines<T: Send>(&self, summarize: impl Fn(&Machine) -> T + Sync) -> Result<Vec<T>> {
        let placeholders = self.create_secret_placeholders();
        let model = self.resolve_model(&placeholders)?;
        let machines = model.entries.par_iter().map(|entry| model.resolve_machine(entry));
        let summaries = machines.map(|result| result.map(|machine| summarize(&machine)));
        Ok(summaries.collect::<Result<_, _>>()?)
    }

    /// Returns the config of `machine` without verifying it. The config contains private keys.
    pub fn render_unverified_config(&self, machine: &str) -> Result<Config> {
        let secrets = use_or_generate_keys(self.read_secrets()?);
        self.compile_with_placeholders(machine, &secrets)
    }

    /// Returns the contents of a unit or file of `machine`, with keys and Secret objects masked.
    ///
    /// `name` is a unit's name or path, a file's path, or the trailing components of a file's path.
    pub fn read_masked_contents(&self, machine: &str, name: &str) -> Result<Vec<u8>> {
        let secrets = use_or_generate_keys(self.read_secrets()?);
        let config = self.compile_with_placeholders(machine, &secrets)?;
        let unit_name = name.trim_prefix(&format!("{UNIT_DIRECTORY}/"));
        let contents = match config.find_unit(unit_name) {
            Some(unit) => format_unit(unit).into(),
            None => decode_file(find_unique_file(&config, machine, name)?)?,
        };
        Ok(mask_contents(contents, &secrets.encode_encryption_key()))
    }

    fn compile_with_placeholders(&self, machine: &str, secrets: &Secrets) -> Result<Config> {
        let placeholders = self.create_secret_placeholders();
        let compiler = self.create_compiler(secrets, &placeholders)?;
        let compiled = compiler
            .compile_without_verification(compiler.model.find_entry(machine)?)
            .map_err(|diagnostics| deduplicate_diagnostics(diagnostics, &placeholders))?;
        Ok(compiled.config)
    }
}

/// Returns the only file in `config` whose path is `name` or ends with `/name`.
fn find_unique_file<'a>(config: &'a Config, machine: &str, name: &str) -> Result<&'a File, Diagnostic> {
    let files = &config.storage.files;
    let suffix = format!("/{name}");
    let is_match = |file: &&File| file.path == name || file.path.ends_with(&suffix);
    let matches: Vec<_> = files.iter().filter(is_match).collect();
    match matches[..] {
        [file] => Ok(file),
        [] => {
            let paths = files.iter().map(|file| &file.path);
            let unit_names = config.systemd.units.iter().map(|unit| &unit.name);
            let error = Diagnostic::create_error(format!("{machine} has no file or unit `{name}`"));
            Err(error.with_help(format_suggestion(name, paths.chain(unit_names))))
        }
        _ => {
            let error = Diagnostic::create_error(format!("{} files on {machine} are named `{name}`", matches.len()));
            Err(error.with_help(format_suggestion("", matches.iter().map(|file| &file.path))))
        }
    }
}

/// Returns the contents of `file`, followed by its appended parts.
fn decode_file(file: &File) -> Result<Vec<u8>, Diagnostic> {
    let mut contents = Vec::new();
    for part in std::iter::once(&file.contents).chain(&file.append) {
        let bytes = part.decode_contents().map_err(|error| {
            Diagnostic::create_error(match error {
                DecodeError::Remote => format!("cannot show {}: the machine fetches the contents at boot", file.path),
                DecodeError::Malformed(reason) => format!("{} cannot be decoded: {reason}", file.path),
            })
        })?;
        contents.extend(bytes);
    }
    Ok(contents)
}

/// Formats `unit` and its drop-ins as `systemctl cat` does.
fn format_unit(unit: &Unit) -> String {
    let mut text = unit.contents.clone().unwrap_or_default();
    for dropin in &unit.dropins {
        text += &format!("\n# {}.d/{}\n", unit.name, dropin.name);
        text += dropin.contents.as_deref().unwrap_or_default();
    }
    text
}

/// Masks the keys and Secret objects in `bytes`. Contents without any are returned unchanged, even if they are binary.
fn mask_contents(bytes: Vec<u8>, encryption_key: &str) -> Vec<u8> {
    if redact::is_binary_key(&bytes) {
        return format!("{MASK}\n").into();
    }
    let text = String::from_utf8_lossy(&bytes);
    let masked = pki::mask_keys_and_secret_objects(&text).replace(encryption_key, MASK);
    if masked == text { bytes } else { masked.into() }
}
