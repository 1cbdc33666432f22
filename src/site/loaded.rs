//! A site after loading, before its layers are merged.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::diagnostic::{Source, Span};
use crate::tree::Node;

/// A site with its includes and every referenced file in memory. Compiling it needs no further I/O.
#[derive(Clone)]
pub struct Site {
    pub cluster: Node,
    pub defaults: Vec<Node>,
    pub profiles: IndexMap<String, Profile>,
    pub machines: Vec<Node>,
    /// Templates, add-ons and certificates, keyed by the result of [`resolve_site_path`].
    pub files: HashMap<PathBuf, Arc<Source>>,
}

#[derive(Clone)]
pub struct Profile {
    pub name_span: Span,
    pub layer: Node,
}

impl Site {
    /// Returns the loaded file for the `path` that is written at `span`.
    pub fn get_file(&self, span: &Span, path: &str) -> Option<&Arc<Source>> {
        self.files.get(&resolve_site_path(span, path))
    }

    /// Returns the defaults, then the profiles, then the machines.
    pub fn iter_layers(&self) -> impl Iterator<Item = &Node> {
        let profiles = self.profiles.values().map(|profile| &profile.layer);
        self.defaults.iter().chain(profiles).chain(&self.machines)
    }

    /// Returns the `NAME` of every `secrets.NAME` in the text of the site files and the loaded files.
    pub fn collect_secret_names(&self) -> BTreeSet<String> {
        let cluster_settings = self.cluster.get_entries().iter().map(|entry| &entry.node);
        let nodes = self.iter_layers().chain(cluster_settings);
        let sources = nodes.map(|node| node.span.get_source()).chain(self.files.values());
        let unique_texts: HashMap<_, _> = sources.map(|source| (Arc::as_ptr(source), &source.text)).collect();

        let is_terminator = |character: char| character.is_whitespace() || "})".contains(character);
        let mut names = BTreeSet::new();
        for text in unique_texts.into_values() {
            for suffix in text.split("secrets.").skip(1) {
                names.extend(suffix.split(is_terminator).next().map(String::from));
            }
        }
        names
    }
}

/// Resolves `path` against the directory of the file that contains `span`. A leading `~/` is the home directory.
pub fn resolve_site_path(span: &Span, path: &str) -> PathBuf {
    if let Some(relative_path) = path.strip_prefix("~/")
        && let Some(home_directory) = std::env::home_dir()
    {
        return home_directory.join(relative_path);
    }
    span.get_source().path.with_file_name("").join(path)
}
