//! Converts the fields of a component's config file to flags.

use crate::tree::Node;
use crate::verify::facts::cache::ParseCache;
use crate::verify::facts::document::{FieldAccess, take_first_document};
use crate::verify::facts::file_tree::FileTree;
use crate::verify::facts::path::get_parent;
use crate::verify::facts::pod::MANIFEST_PATH_FLAG;
use crate::verify::facts::process::{Flag, FlagSource, Process};
use crate::verify::finding::Report;
use crate::verify::location::Origin;
use crate::verify::schema::{Component, FlagKind};

pub struct ConfigFile {
    pub root: Node,
    pub origin: Origin,
    /// The parent of the file, as the process sees it.
    directory: String,
}

impl ConfigFile {
    /// Parses the file that `process` sees at `path`. On failure, sets `process.has_unknown_flags`.
    pub fn load_file(
        path: &str,
        process: &mut Process,
        cache: &ParseCache,
        files: &FileTree,
        report: &mut Report,
    ) -> Option<Self> {
        if let Some((text, origin)) = process.read_file(path, files)
            && let Some(root) = take_first_document(cache.parse_documents(text), text, &origin, report)
        {
            let directory = get_parent(path).into();
            return Some(Self {
                root,
                origin,
                directory,
            });
        }
        process.has_unknown_flags = true;
        None
    }

    /// Adds the value of `field`, if it is set, to `process` as the flag `flag_name`.
    pub fn copy_field_to_flag(&self, field: &str, flag_name: &str, process: &mut Process) {
        if self.root.get_field(field).is_none() {
            return;
        }
        let items: Vec<_> = self.root.iter_strings(field).collect();
        let mut value = items.join(",");
        let is_path =
            process.component.get_flag_kind(flag_name) == Some(FlagKind::File) || flag_name == MANIFEST_PATH_FLAG;
        let is_relative_path = is_path && !value.is_empty() && !value.starts_with('/');
        if process.component == Component::Kubelet && is_relative_path {
            value = format!("{}/{value}", self.directory);
        }
        process.flags.push(Flag {
            name: flag_name.into(),
            value,
            source: FlagSource::ConfigFile,
            origin: self.origin.with_item(field),
        });
    }
}
