//! The cluster and an index of its machines.
//!
//! The rest of a machine is resolved on demand, so that rendering one machine of a large site is fast.

use std::collections::BTreeSet;

use serde_json::json;

use super::checks;
use super::cluster::{Cluster, apply_cluster_defaults};
use super::entry::MachineEntry;
use super::machine::{Machine, UnresolvedMachine};
use super::sources::choose_versions;
use crate::diagnostic::{Diagnostic, Diagnostics, format_suggestion};
use crate::site::cluster::{self as settings, Program};
use crate::site::versions::{Versions, format_official_url};
use crate::site::{Arch, Layers, Lock, Scope, Site, UserSecrets, merge_layers};
use crate::tree::Node;

/// The keys of `cluster` that may refer to the versions, and are therefore resolved after the versions are chosen.
const VERSION_DEPENDENT_KEYS: [&str; 5] = ["downloads", "images", "registries", "addons", "kube_proxy_config"];

pub struct SiteModel<'a> {
    pub cluster: Cluster,
    pub entries: Vec<MachineEntry>,
    pub warnings: Vec<Diagnostic>,
    pub layers: Layers<'a>,
    /// The resolved `cluster` section with its defaults, in which `{{cluster.KEY}}` is looked up.
    pub cluster_node: Node,
    pub secrets: &'a UserSecrets,
}

/// The `cluster` section after its references are resolved.
struct ClusterSection {
    node: Node,
    settings: settings::Cluster,
    versions: Versions,
}

impl<'a> SiteModel<'a> {
    pub fn resolve_site(site: &'a Site, lock: &Lock, secrets: &'a UserSecrets) -> Result<Self, Diagnostics> {
        let mut diagnostics = Diagnostics::default();
        let section = diagnostics.collect_errors(resolve_cluster_section(site, lock, secrets));
        let Some(layers) = diagnostics.collect_errors(Layers::from_site(site)) else {
            return Err(diagnostics);
        };
        let cluster_node = match &section {
            Some(section) => section.node.clone(),
            None => apply_cluster_defaults(&site.cluster),
        };
        let scope = Scope {
            layer: &site.cluster,
            cluster: &cluster_node,
            secrets,
        };

        let entries = diagnostics.map_in_parallel(&site.machines, |definition| {
            MachineEntry::decode_entry(definition, &layers, scope)
        });
        diagnostics.extend(checks::check_duplicates(&entries));
        let mut cluster = None;
        if let Some(section) = section
            && entries.len() == site.machines.len()
        {
            let result = Cluster::resolve_cluster(site, section.settings, section.versions, lock, &entries, scope);
            cluster = diagnostics.collect_errors(result);
        }
        if let Some(cluster) = &cluster {
            let downloads = collect_downloads(&entries);
            diagnostics.extend(checks::check_download_architectures(cluster, &downloads));
        }

        let Some(cluster) = cluster.filter(|_| !diagnostics.has_errors()) else {
            // Report the errors that do not depend on the cluster in the same run.
            diagnostics.map_in_parallel(&site.machines, |definition| {
                let layer = &layers.build_stack(definition, scope)?.merged;
                UnresolvedMachine::decode_machine(definition, Scope { layer, ..scope }).map(drop)
            });
            return Err(diagnostics);
        };
        let kubernetes_node = site.cluster.get_child("kubernetes").unwrap_or(&site.cluster);
        let mut warnings = checks::collect_cluster_warnings(&cluster, &kubernetes_node.span);
        warnings.extend(checks::check_unused_profiles(site, &entries));
        Ok(Self {
            cluster,
            entries,
            warnings,
            layers,
            cluster_node,
            secrets,
        })
    }

    /// Returns the entry of the machine named `name`, ignoring case.
    pub fn find_entry(&self, name: &str) -> Result<&MachineEntry, Diagnostic> {
        let entry = self.entries.iter().find(|entry| entry.name.eq_ignore_ascii_case(name));
        entry.ok_or_else(|| {
            let known_names = self.entries.iter().map(|entry| &**entry.name);
            Diagnostic::create_error(format!("the site has no machine named `{name}`"))
                .with_help(format_suggestion(name, known_names))
        })
    }

    pub fn resolve_machine(&self, entry: &MachineEntry) -> Result<Machine, Diagnostics> {
        let scope = self.create_scope(&entry.stack.merged);
        let unresolved = UnresolvedMachine::decode_machine(&entry.definition, scope)?;
        Machine::resolve_machine(&self.cluster, unresolved)
    }

    /// Returns every build of a program that some machine downloads.
    pub fn list_downloads(&self) -> BTreeSet<(Program, Arch)> {
        collect_downloads(&self.entries)
    }

    /// Returns a copy of `previous` in which the current versions and official digests replace the superseded ones.
    pub fn build_lock(&self, previous: &Lock) -> Lock {
        let Cluster { versions, sources, .. } = &self.cluster;
        let mut lock = previous.clone();
        lock.versions = Some(versions.clone());
        if let Some(previous_versions) = &previous.versions {
            for (program, arch) in Program::list_builds() {
                let previous_version = previous_versions.get_program_version(program);
                if previous_version != versions.get_program_version(program) {
                    let previous_url = format_official_url(program, previous_version, arch);
                    lock.digests.remove(&previous_url);
                }
            }
        }
        for (program, arch) in self.list_downloads() {
            if let Ok(download) = sources.get_download(program, arch)
                && download.is_official
            {
                let url = format_official_url(program, download.version, arch);
                lock.digests.insert(url, download.sha256);
            }
        }
        lock
    }

    /// Returns the scope for references in `layer`, a machine's merged layers.
    pub fn create_scope<'s>(&'s self, layer: &'s Node) -> Scope<'s> {
        Scope {
            layer,
            cluster: &self.cluster_node,
            secrets: self.secrets,
        }
    }
}

fn collect_downloads(entries: &[MachineEntry]) -> BTreeSet<(Program, Arch)> {
    let mut downloads = BTreeSet::new();
    for entry in entries {
        downloads.extend(Program::list_for_roles(&entry.roles).map(|program| (program, entry.arch)));
    }
    downloads
}

fn resolve_cluster_section(site: &Site, lock: &Lock, secrets: &UserSecrets) -> Result<ClusterSection, Diagnostics> {
    let unresolved = apply_cluster_defaults(&site.cluster);
    let empty_layer = Node::create_null(&unresolved.span);
    let resolve_references = |node: &Node, cluster: &Node| {
        let scope = Scope {
            layer: &empty_layer,
            cluster,
            secrets,
        };
        scope.resolve_references(node)
    };

    let is_deferred = |key: &str| {
        VERSION_DEPENDENT_KEYS.contains(&key) && unresolved.get_child(key).is_some_and(Node::has_references)
    };
    let first_pass = resolve_references(&unresolved.filter_keys(|key| !is_deferred(key)), &unresolved)?;
    let settings: settings::Cluster = first_pass.decode_as()?;
    let versions = choose_versions(&settings, lock)?;

    // References return these values in canonical form, however the site spells them.
    let mut canonical_values = json!({
        "name": settings.name,
        "kubernetes": versions.kubernetes,
        "etcd": {"version": versions.etcd},
        "domain": settings.domain,
        "cni": settings.cni,
        "kube_proxy": settings.kube_proxy,
    });
    if let Some(vip) = &settings.vip {
        canonical_values["vip"] = json!(vip);
    }
    let canonical_node = Node::from_json(&unresolved.span, &canonical_values);
    let resolved = resolve_references(&unresolved, &merge_layers(&unresolved, &canonical_node))?;
    Ok(ClusterSection {
        node: merge_layers(&resolved, &canonical_node),
        settings: resolved.decode_as()?,
        versions,
    })
}
