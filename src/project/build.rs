//! `build` and `render`: compile the site with the project's keys.

use std::path::PathBuf;

use anyhow::Result;
use time::OffsetDateTime;

use super::open::Project;
use super::report::log_warnings;
use super::secrets::use_or_generate_keys;
use crate::artifacts::output_directory;
use crate::compile::{Compiled, Compiler};
use crate::diagnostic::Diagnostics;
use crate::ignition::Config;
use crate::model::Cluster;
use crate::pki::{Credential, Secrets, StoredSecrets};

/// The result of [`Project::compile_site`], with the cluster and the secrets from which it was compiled.
pub struct CompiledSite<T> {
    pub output: T,
    pub cluster: Cluster,
    pub secrets: Secrets,
}

impl<T> CompiledSite<T> {
    pub(super) fn render_kubeconfig(&self, credential: &Credential) -> String {
        let server_url = self.cluster.endpoint.format_url();
        self.secrets
            .render_kubeconfig(&self.cluster.name, &server_url, credential)
    }
}

pub struct BuildSummary {
    pub output_directory: PathBuf,
    pub config_count: usize,
    /// The configs of machines that are no longer in the site.
    pub removed_paths: Vec<PathBuf>,
}

impl Project {
    /// Calls `compile` with a compiler that uses the project's secrets, and logs the warnings.
    ///
    /// Generates the keys on first use. The secrets file and the lock are written only if `compile` succeeds.
    pub fn compile_site<T>(
        &mut self,
        compile: impl Fn(&Compiler) -> Result<Compiled<T>, Diagnostics>,
    ) -> Result<CompiledSite<T>> {
        let stored = self.load_verified_secrets()?;
        let mut are_keys_stored = matches!(stored, StoredSecrets::Keys(_));
        let mut secrets = use_or_generate_keys(stored);
        loop {
            let compiler = self.create_compiler(&secrets, &secrets.user)?;
            let compiled = compile(&compiler)?;
            let lock = self.verify_lock(&compiler, &secrets, &compiled)?;
            let cluster = compiler.into_cluster();
            if !are_keys_stored {
                secrets.cluster = Some(cluster.name.to_string());
                let created = self.create_secrets_file(&secrets)?;
                let path = self.secrets_path.display();
                if !created.is_new {
                    tracing::debug!("a concurrent process created {path}: compiling again with its keys");
                    secrets = created.secrets;
                    are_keys_stored = true;
                    continue;
                }
                tracing::info!("Created {path}, which contains the cluster's keys. Back it up, and do not commit it.");
            }
            log_warnings(&compiled.warnings);
            self.save_lock(lock)?;
            self.bind_secrets_file(&secrets, &cluster.name)?;
            return Ok(CompiledSite {
                output: compiled.output,
                cluster,
                secrets,
            });
        }
    }

    /// Writes every machine's config and an administrator's kubeconfig to `directory`, by default `out/`.
    pub fn build_site(&mut self, directory: Option<PathBuf>) -> Result<BuildSummary> {
        let directory = directory.unwrap_or_else(|| self.get_default_output_directory());
        let site = self.compile_site(|compiler| {
            compiler.compile_all_machines(|compiled| (compiled.machine.name, compiled.config))
        })?;
        let credential = site.secrets.issue_admin_credential(OffsetDateTime::now_utc());
        let removed_names = output_directory::write_outputs(
            &directory,
            &site.cluster.name,
            &self.lock.former_names,
            &site.output,
            site.render_kubeconfig(&credential),
        )?;
        Ok(BuildSummary {
            config_count: site.output.len(),
            removed_paths: removed_names.iter().map(|name| directory.join(name)).collect(),
            output_directory: directory,
        })
    }

    /// Returns the config of `machine`, verified against the control plane.
    pub fn render_config(&mut self, machine: &str) -> Result<Config> {
        let site = self.compile_site(|compiler| compiler.compile_machine(machine))?;
        Ok(site.output.config)
    }
}
