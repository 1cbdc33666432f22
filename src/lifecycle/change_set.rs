//! The files to write and remove, and the units and pods to restart, that bring one machine to its config.

use std::collections::{BTreeMap, BTreeSet};

use super::pod::StaticPod;
use crate::ignition::{Body, Config, Entry, SSH_KEYS_FILE, UNIT_DIRECTORY};
use crate::platform::{self, paths, units};
use crate::render::inventory::AppliedState;

/// Restarting any other unit type, such as a mount or a target, would stop every unit that depends on it.
const RESTARTABLE_UNIT_SUFFIXES: [&str; 4] = [".service", ".socket", ".timer", ".path"];

#[derive(Default)]
pub struct ChangeSet {
    pub paths_to_write: BTreeSet<String>,
    pub paths_to_remove: BTreeSet<String>,
    pub units_to_enable: BTreeSet<String>,
    pub units_to_disable: BTreeSet<String>,
    pub units_to_stop: BTreeSet<String>,
    pub units_to_restart: BTreeSet<String>,
    /// By manifest path.
    pub pods_to_restart: BTreeMap<String, StaticPod>,
}

impl ChangeSet {
    /// Computes the changes from the state `applied` to `config`. `should_write` selects among the config's entries.
    pub fn compute_changes(
        applied: &AppliedState,
        config: &Config,
        should_write: impl Fn(&str, &Entry) -> bool,
    ) -> Self {
        let entries = config.collect_entries();
        let mut changes = Self::default();
        for (path, entry) in &entries {
            if should_write(path, entry) {
                changes.paths_to_write.insert(path.clone());
            }
        }
        for path in &applied.paths {
            if !entries.contains_key(path) && config.find_file(path).is_none() {
                changes.paths_to_remove.insert(path.clone());
            }
        }
        if !changes.is_empty() {
            changes.add_restarts(&entries);
        }
        changes.add_unit_state_changes(applied, config);
        changes.add_removed_units(applied, config);
        changes.remove_needless_restarts(applied, config);
        changes
    }

    pub fn is_empty(&self) -> bool {
        self.paths_to_write.is_empty()
            && self.paths_to_remove.is_empty()
            && self.units_to_enable.is_empty()
            && self.units_to_disable.is_empty()
    }

    /// Iterates over the paths to write, and then over the paths to remove.
    pub fn iter_changed_paths(&self) -> impl Iterator<Item = &str> {
        let paths = self.paths_to_write.iter().chain(&self.paths_to_remove);
        paths.map(String::as_str)
    }

    /// `directory` ends with a slash.
    pub fn changes_directory(&self, directory: &str) -> bool {
        self.iter_changed_paths().any(|path| path.starts_with(directory))
    }

    /// networkd is reloaded rather than restarted, because after a restart it would keep the old routes as foreign.
    pub fn should_reload_networkd(&self) -> bool {
        self.changes_directory(paths::NETWORKD_DIRECTORY)
    }

    /// Returns the operations on units and pods, as (verb, name).
    pub fn list_effects(&self) -> Vec<(&'static str, &str)> {
        let mut effects = Vec::new();
        if self.should_reload_networkd() {
            effects.push(("reload", units::NETWORKD));
        }
        for (verb, unit_names) in [
            ("stop", &self.units_to_stop),
            ("disable", &self.units_to_disable),
            ("restart", &self.units_to_restart),
            ("enable", &self.units_to_enable),
        ] {
            effects.extend(unit_names.iter().map(|unit| (verb, unit.as_str())));
        }
        for pod in self.pods_to_restart.values() {
            effects.push(("restart", &pod.name));
        }
        effects
    }

    /// Restarts each unit and pod that has changed, or that references a changed file directly or transitively.
    fn add_restarts(&mut self, entries: &BTreeMap<String, Entry>) {
        let index = ReferenceIndex::from_entries(entries);
        let is_directory = |path: &str| entries.get(path).is_some_and(|entry| entry.body == Body::Directory);
        let mut pending_paths: Vec<String> = self
            .iter_changed_paths()
            .filter(|path| can_trigger_restart(path) && !is_directory(path))
            .map(str::to_owned)
            .collect();
        let mut visited_paths = BTreeSet::new();
        while let Some(path) = pending_paths.pop() {
            if !visited_paths.insert(path.clone()) {
                continue;
            }
            if let Some(unit) = get_unit_name(&path) {
                // A change to the download unit does not change the file that it has already downloaded.
                if !unit.starts_with(units::DOWNLOAD_PREFIX) {
                    self.units_to_restart.insert(unit.to_owned());
                }
            } else if path.starts_with(paths::MANIFEST_DIRECTORY) {
                if let Some(manifest) = index.texts_by_path.get(path.as_str())
                    && let Some(pod) = StaticPod::parse_manifest(manifest)
                {
                    self.pods_to_restart.insert(path, pod);
                }
            } else if let Some(download_name) = paths::parse_download_path(&path) {
                let unit = units::format_download_unit(download_name);
                pending_paths.extend(index.find_referrers(&unit));
                if entries.contains_key(&path) {
                    self.units_to_restart.insert(unit);
                }
            } else {
                let stock_units = platform::find_stock_units_by_config_path(&path);
                self.units_to_restart.extend(stock_units.map(str::to_owned));
                pending_paths.extend(index.find_file_referrers(&path));
            }
        }

        // The restart releases the virtual address, so another controller takes it before the API server stops.
        let restarts_apiserver = self.pods_to_restart.values().any(|pod| pod.name == "kube-apiserver");
        if restarts_apiserver && entries.contains_key(&get_unit_path(units::VIP)) {
            self.units_to_restart.insert(units::VIP.to_owned());
        }
    }

    /// Handles the units that `config` masks, enables or disables.
    fn add_unit_state_changes(&mut self, applied: &AppliedState, config: &Config) {
        for unit in &config.systemd.units {
            let name = unit.name.clone();
            let was_enabled = applied.units.get(&name).copied();
            if unit.mask == Some(true) {
                if self.paths_to_write.contains(&get_unit_path(&name)) {
                    self.units_to_stop.insert(name);
                }
            } else if unit.enabled == Some(true) && was_enabled != Some(true) {
                self.units_to_enable.insert(name);
            } else if unit.enabled == Some(false) && was_enabled != Some(false) {
                self.units_to_stop.insert(name.clone());
                self.units_to_disable.insert(name);
            }
        }
    }

    /// Stops and disables the units that an earlier config installed and `config` omits. A stock unit keeps its state.
    fn add_removed_units(&mut self, applied: &AppliedState, config: &Config) {
        for (name, &was_enabled) in &applied.units {
            let has_desired_state = config.find_unit(name).is_some_and(|unit| unit.enabled.is_some());
            if was_enabled && !has_desired_state && has_managed_unit_file(applied, name) {
                self.units_to_stop.insert(name.clone());
                self.units_to_disable.insert(name.clone());
            }
        }
        for path in &self.paths_to_remove {
            if let Some(unit) = get_unit_name(path)
                && get_unit_path(unit) == *path
                && config.find_unit(unit).is_none()
            {
                self.units_to_stop.insert(unit.to_owned());
            }
        }
    }

    fn remove_needless_restarts(&mut self, applied: &AppliedState, config: &Config) {
        self.units_to_restart.retain(|name| {
            let unit_path = get_unit_path(name);
            let is_restartable = RESTARTABLE_UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
            let is_masked = config.find_unit(name).is_some_and(|unit| unit.mask == Some(true));
            let is_new_file = self.paths_to_write.contains(&unit_path) && !applied.paths.contains(&unit_path);
            let is_first_start = is_new_file && self.units_to_enable.contains(name);
            is_restartable && !is_masked && !is_first_start && !self.units_to_stop.contains(name)
        });
    }
}

/// Finds the files of a config whose text references a path or a unit.
struct ReferenceIndex<'a> {
    texts_by_path: BTreeMap<&'a str, String>,
}

impl<'a> ReferenceIndex<'a> {
    fn from_entries(entries: &'a BTreeMap<String, Entry>) -> Self {
        let mut texts_by_path = BTreeMap::new();
        for (path, entry) in entries {
            if can_trigger_restart(path) {
                texts_by_path.insert(path.as_str(), entry.to_text());
            }
        }
        Self { texts_by_path }
    }

    /// Returns the paths of the files that contain `name`.
    fn find_referrers(&self, name: &str) -> Vec<String> {
        let mut referrers = Vec::new();
        for (&path, text) in &self.texts_by_path {
            if contains_reference(text, name) {
                referrers.push(path.to_owned());
            }
        }
        referrers
    }

    /// Returns the referrers of `path` or, if it has none, of its directory, which a program may read as a whole.
    ///
    /// A top-level directory such as `/etc` is not searched for.
    fn find_file_referrers(&self, path: &str) -> Vec<String> {
        let referrers = self.find_referrers(path);
        if referrers.is_empty()
            && let Some((directory, _)) = path.rsplit_once('/')
            && directory.rfind('/').is_some_and(|index| index > 0)
        {
            return self.find_referrers(directory);
        }
        referrers
    }
}

fn get_unit_path(unit: &str) -> String {
    format!("{UNIT_DIRECTORY}/{unit}")
}

/// Returns the unit whose file or drop-in is at `path`.
pub fn get_unit_name(path: &str) -> Option<&str> {
    let relative_path = path.strip_prefix(UNIT_DIRECTORY)?.strip_prefix('/')?;
    match relative_path.split_once(".d/") {
        Some((unit, _)) => Some(unit),
        None if relative_path.contains('/') => None,
        None => Some(relative_path),
    }
}

/// Returns whether the applied config contains the unit file of `unit`, or of its template.
fn has_managed_unit_file(applied: &AppliedState, unit: &str) -> bool {
    if let Some((prefix, _)) = unit.split_once('@')
        && let Some((_, unit_type)) = unit.rsplit_once('.')
        && applied
            .paths
            .contains(&get_unit_path(&format!("{prefix}@.{unit_type}")))
    {
        return true;
    }
    applied.paths.contains(&get_unit_path(unit))
}

/// Returns whether `path` is one of the files in which a config records its identity and its contents.
pub fn is_record_file(path: &str) -> bool {
    path == paths::IDENTITY_FILE || path == paths::INVENTORY_FILE
}

/// Excludes files that no running program caches, and that reference many paths or change often.
fn can_trigger_restart(path: &str) -> bool {
    !is_record_file(path) && !path.starts_with(paths::ADDON_DIRECTORY) && !path.ends_with(SSH_KEYS_FILE)
}

/// Returns whether `text` contains `name` other than as the prefix of a longer name or path.
fn contains_reference(text: &str, name: &str) -> bool {
    let is_name_character = |character: char| character.is_alphanumeric() || "._-".contains(character);
    text.match_indices(name).any(|(index, _)| {
        let following_text = text[index + name.len()..].trim_prefix('/');
        !following_text.starts_with(is_name_character)
    })
}
