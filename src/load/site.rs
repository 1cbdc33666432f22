//! Loads a site file and its includes into one [`Site`].

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use super::blank_keys::BlankKeyFilter;
use super::embed::{Embedder, SnippetCache};
use super::input_reader::InputReader;
use crate::diagnostic::{Diagnostic, Diagnostics, Source};
use crate::site::{MachineColumnRules, Profile, Site, SiteFile, merge_layers};
use crate::tree::{Entry, Node, Spanned, csv, yaml};

const MAX_MACHINES: usize = 100_000;
const MAX_PROFILES: usize = 10_000;
const MAX_INCLUDE_DEPTH: usize = 32;

const MATCH_HELP: &str = "set `match` in a profile";

/// Loads the site file at `path`, its includes, and every local file that they reference.
pub fn load_site(path: &Path, reader: &mut InputReader) -> Result<Site, Diagnostics> {
    let read_help = "pass the site file with --site, or create one with `firesteel init`";
    let source = reader
        .read_source(path)
        .map_err(|error| error.with_default_help(read_help))?;
    let root = yaml::parse_document(source)?;
    let cluster_span = root.get_entry("cluster").map_or(&root.span, |entry| &entry.key_span);
    let mut loader = SiteLoader {
        reader,
        snippet_cache: SnippetCache::new(),
        blank_keys: BlankKeyFilter::default(),
        site: Site {
            cluster: Node::from_entries(cluster_span, []),
            defaults: Vec::new(),
            profiles: IndexMap::new(),
            machines: Vec::new(),
            files: HashMap::new(),
        },
        visited_paths: path.canonicalize().into_iter().collect(),
        diagnostics: Diagnostics::default(),
    };
    loader.add_site_file(&root, 0);
    // A merge gives the section the span of its value, but errors about the whole section refer to its key.
    loader.site.cluster.span = cluster_span.clone();
    loader.read_cluster_files();

    let SiteLoader {
        site,
        blank_keys,
        mut diagnostics,
        ..
    } = loader;
    diagnostics.extend(blank_keys.into_errors(&site).0);
    if diagnostics.is_empty() && site.cluster.get_entries().is_empty() {
        let error = Diagnostic::create_error("this site has no `cluster` section")
            .with_label(&root.span, "")
            .with_help("add `cluster: {name: lab}`, or run `firesteel init` for an example");
        diagnostics.add_diagnostic(error);
    }
    diagnostics.convert_to_result(site)
}

struct SiteLoader<'a> {
    reader: &'a mut InputReader,
    snippet_cache: SnippetCache,
    blank_keys: BlankKeyFilter,
    site: Site,
    /// The canonical paths of the site files read so far. Each is included once, which also breaks cycles.
    visited_paths: HashSet<PathBuf>,
    diagnostics: Diagnostics,
}

impl SiteLoader<'_> {
    /// Adds the includes of the site file `root`, then its sections. `depth` is 0 for the main file.
    fn add_site_file(&mut self, root: &Node, depth: usize) {
        let root = self.blank_keys.filter_site_file(root);
        let Some(file) = self.diagnostics.collect_errors(root.decode_as::<SiteFile>()) else {
            return;
        };
        for path in &file.include {
            self.include_file(path, depth + 1);
        }
        if let Some(cluster) = &file.cluster {
            self.check_cluster_identity(cluster, depth > 0);
            self.site.cluster = merge_layers(&self.site.cluster, cluster);
        }
        if let Some(defaults) = &file.defaults
            && let Some(defaults) = self.load_shared_layer(defaults)
        {
            self.reject_key(&defaults, "match", MATCH_HELP);
            self.site.defaults.push(defaults);
        }
        for entry in root.get_child_entries("profiles") {
            self.add_profile(entry);
        }
        self.add_machines(&file.machines);
    }

    /// Prevents a copy of a site from inheriting the original cluster's identity from a file that both include.
    fn check_cluster_identity(&mut self, cluster: &Node, is_included: bool) {
        if cluster.get_child("name").is_some() {
            if let Some(first_name) = self.site.cluster.get_child("name") {
                let help = format!(
                    "{} already sets `name`; set it in one file only, and never in a shared file",
                    first_name.span
                );
                self.reject_key(cluster, "name", &help);
            }
        } else if is_included {
            for key in ["vip", "endpoint"] {
                self.reject_key(
                    cluster,
                    key,
                    &format!("set `{key}` in the file that sets `cluster.name`"),
                );
            }
        }
    }

    fn include_file(&mut self, path: &Spanned<String>, depth: usize) {
        if depth > MAX_INCLUDE_DEPTH {
            let error = Diagnostic::create_error(format!("includes exceed the depth limit of {MAX_INCLUDE_DEPTH}"));
            self.diagnostics.add_diagnostic(error.with_label(&path.span, ""));
            return;
        }
        let Some(source) = self
            .diagnostics
            .collect_errors(self.reader.read_referenced_source(path))
        else {
            return;
        };
        let canonical_path = source.path.canonicalize().unwrap_or_else(|_| source.path.clone());
        if !self.visited_paths.insert(canonical_path) {
            return;
        }
        let extension = source.path.extension().unwrap_or_default();
        if extension.eq_ignore_ascii_case("csv") || extension.eq_ignore_ascii_case("tsv") {
            // One extra record lets `add_machines` report the limit.
            let result = csv::parse_records(source, MAX_MACHINES + 1, &MachineColumnRules);
            let machines = self.diagnostics.collect_errors(result).unwrap_or_default();
            self.add_machines(&machines);
        } else if let Some(root) = self.diagnostics.collect_errors(yaml::parse_document(source)) {
            self.add_site_file(&root, depth);
        }
    }

    fn add_profile(&mut self, entry: &Entry) {
        let Some(layer) = self.load_shared_layer(&entry.node) else {
            return;
        };
        let profile = Profile {
            name_span: entry.key_span.clone(),
            layer,
        };
        if let Some(previous) = self.site.profiles.insert(entry.key.to_string(), profile) {
            let error = Diagnostic::create_error(format!("the profile `{}` is defined twice", entry.key))
                .with_label(&entry.key_span, "redefined here")
                .with_label(&previous.name_span, "first defined here")
                .with_help("rename one profile, and make it extend the other");
            self.diagnostics.add_diagnostic(error);
        }
        if self.site.profiles.len() == MAX_PROFILES + 1 {
            let error = Diagnostic::create_error(format!("the site exceeds the limit of {MAX_PROFILES} profiles"));
            self.diagnostics.add_diagnostic(error.with_label(&entry.key_span, ""));
        }
    }

    fn add_machines(&mut self, machines: &[Node]) {
        let remaining_capacity = MAX_MACHINES - self.site.machines.len();
        if let Some(excess_machine) = machines.get(remaining_capacity) {
            let error = Diagnostic::create_error(format!("the site exceeds the limit of {MAX_MACHINES} machines"))
                .with_label(&excess_machine.span, "the limit is exceeded here");
            self.diagnostics.add_diagnostic(error);
            return;
        }
        for machine in machines {
            self.reject_key(machine, "match", MATCH_HELP);
            let layer = self.load_layer(machine);
            self.site.machines.extend(layer);
        }
    }

    /// Loads `defaults` or a profile. Null is an empty layer.
    fn load_shared_layer(&mut self, layer: &Node) -> Option<Node> {
        if layer.is_null() {
            return Some(Node::from_entries(&layer.span, []));
        }
        self.reject_key(layer, "name", "set `name` on a machine");
        self.load_layer(layer)
    }

    /// Reads the templates of `layer` and embeds its local files. Returns `None` after recording an error.
    fn load_layer(&mut self, layer: &Node) -> Option<Node> {
        self.diagnostics.collect_errors(layer.as_map())?;
        for path in list_template_paths(layer) {
            self.read_referenced_file(path);
        }
        let embedder = Embedder {
            reader: self.reader,
            snippet_cache: &mut self.snippet_cache,
            blank_keys: &mut self.blank_keys,
            diagnostics: Diagnostics::default(),
        };
        self.diagnostics.collect_errors(embedder.embed_layer(layer))
    }

    /// Reads the add-ons, certificates and keys that the `cluster` section references.
    fn read_cluster_files(&mut self) {
        let cluster = self.site.cluster.clone();
        let mut paths = Vec::from_iter(cluster.get_child_items("addons"));
        for key in ["ca", "cert", "key"] {
            paths.extend(cluster.get_descendant(["etcd", "external", key]));
        }
        for registry in cluster.get_child_entries("registries") {
            paths.extend(registry.node.get_child("ca"));
        }
        for path in paths {
            self.read_referenced_file(path);
        }
    }

    /// Adds the file at `path` to `Site::files`. A `path` that is not a string is validated later, by its type.
    fn read_referenced_file(&mut self, path: &Node) {
        let Ok(path) = path.decode_as::<Spanned<String>>() else {
            return;
        };
        if self.site.get_file(&path.span, &path).is_some() {
            return;
        }
        if let Some(source) = self
            .diagnostics
            .collect_errors(self.reader.read_referenced_source(&path))
        {
            let source = Source::from_text(source.path, source.text.replace("\r\n", "\n"));
            self.site.files.insert(source.path.clone(), Arc::new(source));
        }
    }

    /// Records an error with `help` if `map` has `key`.
    fn reject_key(&mut self, map: &Node, key: &str, help: &str) {
        if let Some(entry) = map.get_entry(key) {
            let error = Diagnostic::create_error(format!("`{key}` cannot be set here"))
                .with_label(&entry.key_span, "")
                .with_help(help);
            self.diagnostics.add_diagnostic(error);
        }
    }
}

/// Returns the `template` values of the files, units and drop-ins in `layer`.
fn list_template_paths(layer: &Node) -> Vec<&Node> {
    let get_items = |path: [&str; 2]| layer.get_descendant(path).map_or(&[][..], Node::get_items);
    let mut parents = Vec::new();
    for file in get_items(["storage", "files"]) {
        parents.extend(file.get_child("contents"));
        parents.extend(file.get_child_items("append"));
    }
    for unit in get_items(["systemd", "units"]) {
        parents.push(unit);
        parents.extend(unit.get_child_items("dropins"));
    }
    parents
        .into_iter()
        .filter_map(|parent| parent.get_child("template"))
        .collect()
}
