//! The pipeline that resolves, renders and verifies the machines of a site.

mod report;
mod source_map;

use std::collections::BTreeMap;

use indicatif::{ProgressBar, ProgressFinish};
use time::OffsetDateTime;

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::ignition::Config;
use crate::model::{Cluster, Machine, MachineEntry, SiteModel, check_end_of_life};
use crate::pki::{EncryptionKeys, Secrets};
use crate::render::{Rendered, Renderer};
use crate::site::{Lock, Site, UserSecrets};
use crate::verify::{self, Facts, Scope, Verifier};
pub use report::deduplicate_diagnostics;

/// The minimum number of machines for which a terminal shows a progress bar.
const PROGRESS_BAR_MIN_MACHINES: usize = 1000;

pub struct CompiledMachine {
    pub machine: Machine,
    pub config: Config,
}

/// The result of a compilation without errors.
pub struct Compiled<T> {
    pub output: T,
    pub warnings: Vec<Diagnostic>,
    /// The encryption keys of each API server, by machine name.
    pub encryption_keys: BTreeMap<String, EncryptionKeys>,
}

impl<T> Compiled<T> {
    /// Wraps an `output` that was produced without rendering a config.
    pub fn from_output(output: T) -> Self {
        Self {
            output,
            warnings: Vec::new(),
            encryption_keys: BTreeMap::new(),
        }
    }
}

pub struct Compiler<'a> {
    pub model: SiteModel<'a>,
    /// Modifies each resolved machine before rendering, for example to run the machine as a test VM.
    pub adapt_machine: Box<dyn Fn(&mut Machine) + Sync + 'a>,
    renderer: Renderer<'a>,
    verifier: Verifier,
    now: OffsetDateTime,
}

/// The result of compiling one machine, before the machines are compared.
struct MachineResult<T> {
    output: T,
    facts: Facts,
    diagnostics: Vec<Diagnostic>,
}

impl<'a> Compiler<'a> {
    /// `user_secrets` is `secrets.user`, or placeholders for its values.
    /// `now` affects only diagnostics, never a config.
    pub fn create_compiler(
        site: &'a Site,
        lock: &Lock,
        secrets: &'a Secrets,
        user_secrets: &'a UserSecrets,
        now: OffsetDateTime,
    ) -> Result<Self, Diagnostics> {
        let mut model = SiteModel::resolve_site(site, lock, user_secrets)
            .map_err(|diagnostics| deduplicate_diagnostics(diagnostics, user_secrets))?;
        let version_span = &site.cluster.get_child("kubernetes").unwrap_or(&site.cluster).span;
        let end_of_life_warning = check_end_of_life(model.cluster.versions.kubernetes, version_span, now.date());
        model.warnings.extend(end_of_life_warning);
        Ok(Self {
            model,
            adapt_machine: Box::new(|_| ()),
            renderer: Renderer::create_renderer(site, secrets, user_secrets),
            verifier: Verifier::default(),
            now,
        })
    }

    /// Compiles every machine, and returns the results of `extract_output` in the order of the site.
    ///
    /// `extract_output` runs as soon as a machine is rendered, so that the data that it drops is freed early.
    pub fn compile_all_machines<T: Send>(
        &self,
        extract_output: impl Fn(CompiledMachine) -> T + Sync,
    ) -> Result<Compiled<Vec<T>>, Diagnostics> {
        let entries: Vec<_> = self.model.entries.iter().collect();
        self.compile_entries(&entries, extract_output)
    }

    /// Compiles the machine `name`, and verifies its config against the control plane.
    pub fn compile_machine(&self, name: &str) -> Result<Compiled<CompiledMachine>, Diagnostics> {
        let requested_entry = self.model.find_entry(name)?;
        let mut entries = vec![requested_entry];
        for entry in &self.model.entries {
            if entry.is_control_plane() && !std::ptr::eq(entry, requested_entry) {
                entries.push(entry);
            }
        }
        let mut compiled = self.compile_entries(&entries, |machine| machine)?;
        Ok(Compiled {
            output: compiled.output.swap_remove(0),
            warnings: compiled.warnings,
            encryption_keys: compiled.encryption_keys,
        })
    }

    /// Renders the config of `entry` without verifying it, so that a config with findings can be displayed.
    pub fn compile_without_verification(&self, entry: &MachineEntry) -> Result<CompiledMachine, Diagnostics> {
        let Rendered { machine, config, .. } = self
            .render_machine(entry)
            .map_err(|diagnostics| report::redact_secrets(diagnostics, self.model.secrets))?;
        Ok(CompiledMachine { machine, config })
    }

    pub fn into_cluster(self) -> Cluster {
        self.model.cluster
    }

    fn render_machine(&self, entry: &MachineEntry) -> Result<Rendered, Diagnostics> {
        let mut machine = self.model.resolve_machine(entry)?;
        (self.adapt_machine)(&mut machine);
        self.renderer.render_machine(&self.model, entry, machine)
    }

    fn compile_entry<T>(
        &self,
        entry: &MachineEntry,
        extract_output: impl Fn(CompiledMachine) -> T,
    ) -> Result<MachineResult<T>, Diagnostics> {
        let Rendered {
            machine,
            config,
            exposures,
        } = self.render_machine(entry)?;
        let mut diagnostics = machine.collect_warnings();
        diagnostics.extend(exposures);
        Ok(MachineResult {
            diagnostics: report::apply_waivers(entry, diagnostics),
            facts: self.verifier.check_config(&entry.name, &config),
            output: extract_output(CompiledMachine { machine, config }),
        })
    }

    /// `entries` must include every machine of the control plane.
    fn compile_entries<T: Send>(
        &self,
        entries: &[&MachineEntry],
        extract_output: impl Fn(CompiledMachine) -> T + Sync,
    ) -> Result<Compiled<Vec<T>>, Diagnostics> {
        tracing::debug!("rendering {} of {} machines", entries.len(), self.model.entries.len());
        let progress_bar = create_progress_bar(entries.len());
        let mut diagnostics = Diagnostics(report::collect_cluster_warnings(&self.model));
        let results = diagnostics.map_in_parallel(entries, |entry| {
            progress_bar.inc(1);
            self.compile_entry(entry, &extract_output)
        });
        let mut output = Vec::with_capacity(results.len());
        let mut machine_facts = Vec::with_capacity(results.len());
        for result in results {
            output.push(result.output);
            machine_facts.push(result.facts);
            diagnostics.extend(result.diagnostics);
        }

        let are_all_rendered = machine_facts.len() == entries.len();
        let scope = if are_all_rendered && !self.model.cluster.controllers.is_empty() {
            Scope::ControlPlane
        } else {
            Scope::Partial
        };
        let findings = verify::check_fleet(&machine_facts, self.now, scope);
        diagnostics.extend(source_map::convert_findings(&self.model, findings));
        let diagnostics = deduplicate_diagnostics(diagnostics, self.model.secrets);
        if diagnostics.has_errors() {
            return Err(diagnostics);
        }

        let mut encryption_keys = BTreeMap::new();
        for (entry, facts) in entries.iter().zip(machine_facts) {
            if let Some(keys) = facts.encryption_keys {
                encryption_keys.insert(entry.name.to_string(), keys);
            }
        }
        Ok(Compiled {
            output,
            warnings: diagnostics.0,
            encryption_keys,
        })
    }
}

fn create_progress_bar(machine_count: usize) -> ProgressBar {
    if machine_count < PROGRESS_BAR_MIN_MACHINES {
        return ProgressBar::hidden();
    }
    ProgressBar::new(machine_count as u64).with_finish(ProgressFinish::AndClear)
}
