//! Renders one machine's Ignition config, as a pure function of the model and the secrets.

mod context;
pub mod escape;
mod generated;
mod generated_layer;
pub mod inventory;
mod keys;
pub mod network;
mod pod;
pub mod privacy;
mod templates;

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::ignition::secret::SecretFinder;
use crate::ignition::{Config, butane};
use crate::model::{Machine, MachineEntry, SiteModel};
use crate::pki::Secrets;
use crate::site::{Site, UserSecrets, merge_layers};
use crate::tree::Node;
pub use generated::Generated;
use generated_layer::build_generated_layer;
use privacy::{ContentScanner, UseFinder};
use templates::Templates;

/// The secrets and caches that the machines of one site share.
pub struct Renderer<'a> {
    secrets: &'a Secrets,
    secret_finder: SecretFinder,
    use_finder: UseFinder,
    scanner: ContentScanner,
    templates: Templates<'a>,
}

pub struct Rendered {
    /// The machine, after the flags that contain a secret were removed from its command lines.
    pub machine: Machine,
    pub config: Config,
    /// A diagnostic for each secret that unprivileged users could read. A site may waive these.
    pub exposures: Vec<Diagnostic>,
}

impl<'a> Renderer<'a> {
    pub fn create_renderer(site: &'a Site, secrets: &'a Secrets, user_secrets: &UserSecrets) -> Self {
        Self {
            secrets,
            secret_finder: SecretFinder::from_values(user_secrets.values()),
            use_finder: UseFinder::create_finder(site, user_secrets),
            scanner: ContentScanner::create_scanner(secrets, user_secrets),
            templates: Templates::create_registry(site),
        }
    }

    /// Renders `machine`, which must be resolved from `entry`.
    pub fn render_machine(
        &self,
        model: &SiteModel,
        entry: &MachineEntry,
        mut machine: Machine,
    ) -> Result<Rendered, Diagnostics> {
        let site_layer = &entry.stack.merged;
        let setting_uses = self.use_finder.find_in_settings(model, site_layer)?;
        let mut exposures = privacy::protect_settings(&mut machine, &setting_uses)?;

        let context = handlebars::Context::from(context::build_context(model, &machine, self.secrets));
        let sections = self.resolve_sections(model, &machine, &context)?;
        let mut config = butane::translate_layer(&sections, &|name| self.templates.render_template(name, &context))?;

        let uses = self
            .use_finder
            .find_in_sections(model, site_layer, &self.templates, &context)?;
        exposures.extend(privacy::protect_settings(&mut machine, &uses)?);
        exposures.extend(privacy::protect_units(&mut config, &sections, &uses, &self.scanner));
        exposures.extend(privacy::protect_files(
            &mut config,
            &machine,
            &sections,
            &uses,
            &self.scanner,
        ));

        inventory::add_inventory_file(&mut config, &model.cluster, &machine, &self.secret_finder);
        Ok(Rendered {
            machine,
            // A clone has no spare capacity, which matters when thousands of configs are in memory.
            config: config.clone(),
            exposures,
        })
    }

    /// Returns the Butane sections of `machine`: the generated files, overridden by the layers, then by each snippet.
    fn resolve_sections(
        &self,
        model: &SiteModel,
        machine: &Machine,
        context: &handlebars::Context,
    ) -> Result<Node, Diagnostics> {
        let unresolved = machine.tree.filter_keys(|key| butane::SECTIONS.contains(&key));
        let scope = model.create_scope(&machine.tree);
        let layer_sections = context::resolve_references(&unresolved, scope, context.data())?;
        let generated_sections = build_generated_layer(&model.cluster, machine, self.secrets)?;
        let mut sections = merge_layers(&generated_sections, &layer_sections);
        for snippet in machine.tree.get_child_items("snippets") {
            sections = merge_layers(&sections, snippet);
        }
        Ok(sections)
    }
}
