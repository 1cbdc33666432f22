//! A compiled site, indexed for network boot.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::boot_target::BootTarget;
use super::state_store::ClusterIdentity;
use crate::diagnostic::{Diagnostic, format_suggestion};
use crate::pki::{BootServerIdentity, Ca, LeafParams, Secrets, Usage};
use crate::project::Project;
use crate::site::{Mac, Name};

pub struct BootSite {
    pub identity: ClusterIdentity,
    pub targets: Vec<BootTarget>,
    pub secrets: Arc<Secrets>,
    indexes_by_mac: HashMap<Mac, usize>,
    etcd_member_indexes: Vec<usize>,
}

impl BootSite {
    /// Compiles `project` with its own secrets, as `build` does: creates them if needed, and saves the lock.
    pub fn compile_project(project: &mut Project) -> Result<Self> {
        let lock = project.lock.clone();
        let compiled = project.compile_site(|compiler| {
            let create_target = |machine| BootTarget::from_compiled_machine(machine, &lock, compiler.model.secrets);
            compiler.compile_all_machines(create_target)
        })?;
        let secrets = Arc::new(compiled.secrets);
        Ok(Self::from_targets(&compiled.cluster.name, compiled.output, secrets))
    }

    /// Compiles `project` with `secrets`. Writes no files and prints no warnings.
    pub fn compile_with_secrets(project: &Project, secrets: Arc<Secrets>) -> Result<Self> {
        let compiler = project.create_compiler(&secrets, &secrets.user)?;
        let create_target = |machine| BootTarget::from_compiled_machine(machine, &project.lock, &secrets.user);
        let compiled = compiler.compile_all_machines(create_target)?;
        project.verify_lock(&compiler, &secrets, &compiled)?;
        let cluster = compiler.into_cluster();
        Ok(Self::from_targets(&cluster.name, compiled.output, secrets))
    }

    fn from_targets(cluster_name: &Name, targets: Vec<BootTarget>, secrets: Arc<Secrets>) -> Self {
        let mut indexes_by_mac = HashMap::new();
        let mut etcd_member_indexes = Vec::new();
        for (index, target) in targets.iter().enumerate() {
            indexes_by_mac.extend(target.macs.iter().map(|mac| (*mac, index)));
            if target.runs_etcd() {
                etcd_member_indexes.push(index);
            }
        }
        let identity = ClusterIdentity {
            name: cluster_name.to_string(),
            ca_fingerprint: secrets.get_authority(Ca::Cluster).get_fingerprint().into(),
        };
        Self {
            identity,
            targets,
            secrets,
            indexes_by_mac,
            etcd_member_indexes,
        }
    }

    /// Returns the machines that have the etcd role.
    pub fn list_etcd_members(&self) -> impl Iterator<Item = &BootTarget> {
        self.etcd_member_indexes.iter().map(|index| &self.targets[*index])
    }

    /// Returns the machines that can boot from the network.
    pub fn list_bootable_targets(&self) -> impl Iterator<Item = &BootTarget> {
        self.targets.iter().filter(|target| target.precondition_error.is_none())
    }

    pub fn is_only_etcd_member(&self, target: &BootTarget) -> bool {
        target.runs_etcd() && self.etcd_member_indexes.len() == 1
    }

    pub fn find_target(&self, name: &Name) -> Result<&BootTarget, Diagnostic> {
        if let Some(target) = self.targets.iter().find(|target| target.name == *name) {
            return Ok(target);
        }
        let known_names = self.targets.iter().map(|target| &*target.name);
        let error = Diagnostic::create_error(format!("the site has no machine named `{name}`"));
        Err(error.with_help(format_suggestion(name, known_names)))
    }

    /// Returns the index in `targets` of the machine that has `mac`.
    pub fn find_target_index(&self, mac: Mac) -> Option<usize> {
        self.indexes_by_mac.get(&mac).copied()
    }

    /// Returns the TLS identity of the server at `address`. Its CA signs nothing else and its key is on no machine, so
    /// even a controller, which holds the cluster's CA key, cannot impersonate the server.
    pub fn issue_server_identity(&self, address: IpAddr) -> BootServerIdentity {
        let params = LeafParams {
            usage: Usage::Server,
            ip_addresses: vec![address],
            ..LeafParams::create_client("firesteel serve", None)
        };
        self.secrets.derive_boot_server_identity(&params)
    }

    /// Returns the relative path of the first image that a machine will request and that `asset_directory` lacks.
    pub fn find_missing_image(&self, asset_directory: &Path) -> Option<String> {
        let mut required_paths = BTreeSet::new();
        for target in self.list_bootable_targets() {
            let parts = target.release.get_platform().network_boot_parts;
            required_paths.extend(parts.iter().map(|part| target.release.get_cache_path(*part)));
        }
        required_paths
            .into_iter()
            .find(|path| !asset_directory.join(path).is_file())
    }
}
