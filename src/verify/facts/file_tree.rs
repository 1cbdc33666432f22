//! The files, directories and links that a config creates on its machine.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Bound;
use std::sync::Arc;

use super::path::{get_parent, is_within_directory, iter_ancestors, normalize_path, strip_directory};
use crate::cache::Cache;
use crate::ignition::{Config, DecodeError, File, Resource, UNIT_DIRECTORY};
use crate::platform::{self, Platform, paths, units};
use crate::verify::finding::Report;
use crate::verify::location::Origin;
use crate::verify::rule_codes::IGNITION;

/// The text of a larger file is discarded, because no component has a config file of that size.
const MAX_TEXT_BYTES: usize = 2 << 20;
/// The limit on the total size of one config's compressed files after decompression.
const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;
/// The size that is counted for a file whose decompression fails, to bound the number of failed attempts.
const FAILED_DECOMPRESSION_BYTES: usize = MAX_DECOMPRESSED_BYTES / 4;
const MAX_LINK_DEPTH: usize = 8;

/// Returns the mode of `file`, or Ignition's default.
pub fn get_file_mode(file: &File) -> u32 {
    file.mode.unwrap_or(0o644)
}

/// Returns whether Ignition fetches another config at boot, to merge into `config` or to replace it.
pub fn has_remote_config(config: &Config) -> bool {
    let Some(settings) = config.ignition.settings.get("config") else {
        return false;
    };
    let has_merged_config = settings["merge"].as_array().is_some_and(|list| !list.is_empty());
    has_merged_config || settings["replace"]["source"].is_string()
}

#[derive(Clone, Default)]
struct DecodedResource {
    byte_count: usize,
    /// `None` if the resource is remote or larger than [`MAX_TEXT_BYTES`].
    text: Option<Arc<str>>,
}

/// Decodes each source once for all configs that contain it.
#[derive(Default)]
pub struct ResourceCache {
    uncompressed: Cache<String, Result<DecodedResource, String>>,
    gzipped: Cache<String, Result<DecodedResource, String>>,
}

impl ResourceCache {
    fn decode_resource(&self, resource: &Resource) -> Result<DecodedResource, String> {
        let cache = if resource.is_gzipped() {
            &self.gzipped
        } else {
            &self.uncompressed
        };
        let source = resource.source.as_deref().unwrap_or_default();
        cache.get_or_compute(source, || match resource.decode_contents() {
            Ok(bytes) => Ok(DecodedResource {
                byte_count: bytes.len(),
                text: (bytes.len() <= MAX_TEXT_BYTES).then(|| String::from_utf8_lossy(&bytes).into()),
            }),
            Err(DecodeError::Remote) => Ok(DecodedResource::default()),
            Err(DecodeError::Malformed(reason)) => Err(reason),
        })
    }
}

/// Decodes the files of one config, up to [`MAX_DECOMPRESSED_BYTES`].
struct FileDecoder<'a> {
    cache: &'a ResourceCache,
    decompressed_bytes: usize,
}

impl FileDecoder<'_> {
    fn exceeds_limit(&self) -> bool {
        self.decompressed_bytes > MAX_DECOMPRESSED_BYTES
    }

    /// Returns the contents of `file` followed by its `append` entries, if all of them are known.
    fn decode_file(&mut self, file: &File, report: &mut Report) -> Option<Arc<str>> {
        let contents = self.decode_part(&file.path, &file.contents, report);
        if file.append.is_empty() {
            return contents;
        }
        let mut parts = vec![contents];
        for resource in &file.append {
            parts.push(self.decode_part(&file.path, resource, report));
        }
        let known_parts: Vec<_> = parts.into_iter().collect::<Option<_>>()?;
        Some(known_parts.concat().into())
    }

    fn decode_part(&mut self, path: &str, resource: &Resource, report: &mut Report) -> Option<Arc<str>> {
        if resource.is_gzipped() && self.exceeds_limit() {
            return None;
        }
        let result = self.cache.decode_resource(resource);
        if resource.is_gzipped() {
            self.decompressed_bytes += match &result {
                Ok(decoded) => decoded.byte_count,
                Err(_) => FAILED_DECOMPRESSION_BYTES,
            };
            if self.exceeds_limit() {
                let mebibytes = MAX_DECOMPRESSED_BYTES >> 20;
                let message = format!("the decompressed files of the config exceed the limit of {mebibytes} MiB");
                report
                    .add_error(IGNITION, &Origin::from_path(path), message)
                    .set_help("download large files at boot");
            }
        }
        match result {
            Ok(decoded) => decoded.text,
            Err(reason) => {
                let message = format!("failed to decode the contents of {path}: {reason}");
                report.add_error(IGNITION, &Origin::from_path(path), message);
                None
            }
        }
    }
}

struct FileEntry<'a> {
    file: &'a File,
    text: Option<Arc<str>>,
}

pub struct FileTree<'a> {
    pub config: &'a Config,
    files: BTreeMap<&'a str, FileEntry<'a>>,
    link_targets: HashMap<&'a str, &'a str>,
    directories: HashSet<&'a str>,
    /// Whether firesteel generated the config and no remote config modifies it.
    ///
    /// Such a config is self-contained, so a file that it lacks does not exist on the machine.
    pub is_from_firesteel: bool,
    pub exceeds_decompression_limit: bool,
}

impl<'a> FileTree<'a> {
    pub fn from_config(config: &'a Config, cache: &ResourceCache, report: &mut Report) -> Self {
        let storage = &config.storage;
        let mut decoder = FileDecoder {
            cache,
            decompressed_bytes: 0,
        };
        let mut files = BTreeMap::new();
        for file in &storage.files {
            let text = decoder.decode_file(file, report);
            files.insert(file.path.as_str(), FileEntry { file, text });
        }
        let mut link_targets = HashMap::new();
        for link in &storage.links {
            if let Some(target) = &link.target {
                link_targets.insert(link.path.as_str(), target.as_str());
            }
        }
        let mut tree = Self {
            config,
            files,
            link_targets,
            directories: storage.directories.iter().map(|entry| entry.path.as_str()).collect(),
            is_from_firesteel: false,
            exceeds_decompression_limit: decoder.exceeds_limit(),
        };
        tree.is_from_firesteel = tree.has_file_with_prefix(paths::FIRESTEEL_DIRECTORY) && !has_remote_config(config);
        tree.discard_text_of_edited_files();
        tree
    }

    /// Discards the text of each file that a script edits with `sed -i` or `yq -i`, because it changes at boot.
    fn discard_text_of_edited_files(&mut self) {
        let mut edited_paths = Vec::new();
        let candidate_scripts = self.iter_scripts().filter(|script| script.contains(" -i"));
        for line in candidate_scripts.flat_map(str::lines) {
            if !(line.contains(" -i") && (line.contains("sed ") || line.contains("yq "))) {
                continue;
            }
            for word in line.split([' ', '"', '\'', ';']) {
                if let Some((path, _)) = self.files.get_key_value(word) {
                    edited_paths.push(*path);
                }
            }
        }
        for path in edited_paths {
            self.files.entry(path).and_modify(|entry| entry.text = None);
        }
    }

    /// Returns the file at `path`, following links.
    pub fn find_file(&self, path: &str) -> Option<&'a File> {
        self.resolve_entry(path).map(|entry| entry.file)
    }

    /// Returns the text of the file at `path`, or `None` if the file is missing, remote, too large or edited at boot.
    pub fn find_text(&self, path: &str) -> Option<&str> {
        self.resolve_entry(path)?.text.as_deref()
    }

    /// Returns whether the config creates `path`, a descendant of `path`, or a link at an ancestor of `path`.
    pub fn contains_path(&self, path: &str) -> bool {
        let path = path.trim_end_matches('/');
        self.resolve_entry(path).is_some()
            || self.has_exact_entry(path)
            || self.find_enclosing_link(path).is_some()
            || self.has_file_with_prefix(&format!("{path}/"))
    }

    /// Returns whether `storage` has an entry whose path equals `path`.
    pub fn has_exact_entry(&self, path: &str) -> bool {
        self.files.contains_key(path) || self.directories.contains(path) || self.link_targets.contains_key(path)
    }

    pub fn has_file_with_prefix(&self, prefix: &str) -> bool {
        self.iter_files_with_prefix(prefix).next().is_some()
    }

    /// Returns each file whose path starts with `prefix`, in path order, with its text if that is known.
    pub fn iter_files_with_prefix<'p>(
        &self,
        prefix: &'p str,
    ) -> impl Iterator<Item = (&'a File, Option<&str>)> + use<'_, 'a, 'p> {
        self.files
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(move |(path, _)| path.starts_with(prefix))
            .map(|(_, entry)| (entry.file, entry.text.as_deref()))
    }

    pub fn find_hostname(&self) -> Option<&str> {
        let mut lines = self.find_text(paths::HOSTNAME_FILE)?.lines().map(str::trim);
        lines.find(|line| !line.is_empty() && !line.starts_with('#'))
    }

    /// Returns the platform that the config targets, unless the config indicates none or several.
    pub fn detect_platform(&self) -> Option<&'static Platform> {
        if self.is_from_firesteel
            && let Some(platform) = platform::iter_platforms().find(|platform| self.uses_binary_directory(platform))
        {
            return Some(platform);
        }
        let mut candidates = platform::iter_platforms().filter(|platform| self.has_identifying_entry(platform));
        match (candidates.next(), candidates.next()) {
            (Some(platform), None) => Some(platform),
            _ => None,
        }
    }

    fn uses_binary_directory(&self, platform: &Platform) -> bool {
        let command_prefix = format!("ExecStart={}/", platform.binary_directory);
        [units::KUBELET, units::ETCD]
            .into_iter()
            .filter_map(|name| self.config.find_unit(name)?.contents.as_deref())
            .any(|unit_text| unit_text.contains(&command_prefix))
    }

    fn has_identifying_entry(&self, platform: &Platform) -> bool {
        let has_unit = |name: &&str| self.config.find_unit(name).is_some();
        platform.identifying_paths.iter().any(|path| self.contains_path(path))
            || platform.identifying_units.iter().any(has_unit)
    }

    /// Returns the lines of every unit and script, any of which may modify the machine after Ignition.
    pub fn iter_script_lines(&self) -> impl Iterator<Item = &str> {
        self.iter_scripts().flat_map(str::lines)
    }

    fn iter_scripts(&self) -> impl Iterator<Item = &str> {
        let unit_texts = self.config.systemd.units.iter().flat_map(|unit| {
            let dropin_texts = unit.dropins.iter().flat_map(|dropin| &dropin.contents);
            unit.contents.iter().chain(dropin_texts).map(String::as_str)
        });
        let file_texts = self
            .iter_files_with_prefix("/")
            .filter_map(|(file, text)| text.filter(|text| is_script(file, text)));
        unit_texts.chain(file_texts)
    }

    fn resolve_entry(&self, path: &str) -> Option<&FileEntry<'a>> {
        if let Some(entry) = self.files.get(path) {
            return Some(entry);
        }
        let mut path = normalize_path(path);
        for _ in 0..MAX_LINK_DEPTH {
            if let Some(entry) = self.files.get(path.as_str()) {
                return Some(entry);
            }
            if let Some(alias) = find_path_alias(&path)
                && let Some(entry) = self.files.get(alias.as_str())
            {
                return Some(entry);
            }
            let (link_path, target) = self.find_enclosing_link(&path)?;
            let base_directory = if target.starts_with('/') {
                ""
            } else {
                get_parent(link_path)
            };
            let suffix = &path[link_path.len()..];
            path = normalize_path(&format!("{base_directory}/{target}{suffix}"));
        }
        None
    }

    /// Returns the path and the target of the link at `path` or at its nearest ancestor.
    pub fn find_enclosing_link(&self, path: &str) -> Option<(&'a str, &'a str)> {
        let (link_path, target) =
            iter_ancestors(path).find_map(|ancestor| self.link_targets.get_key_value(ancestor))?;
        Some((link_path, target))
    }
}

fn is_script(file: &File, text: &str) -> bool {
    get_file_mode(file) & 0o111 != 0
        || text.starts_with("#!")
        || is_within_directory(&file.path, UNIT_DIRECTORY)
        || is_within_directory(&file.path, "/etc/tmpfiles.d")
}

/// Returns the other name of `path`, if a platform has a symbolic link to or at one of its ancestors.
fn find_path_alias(path: &str) -> Option<String> {
    for (link, target) in platform::iter_platforms().flat_map(|platform| platform.directory_aliases) {
        for (directory, alias) in [(link, target), (target, link)] {
            if let Some(suffix) = strip_directory(path, directory) {
                return Some(format!("{alias}{suffix}"));
            }
        }
    }
    None
}
