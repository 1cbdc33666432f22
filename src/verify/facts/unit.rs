//! The systemd units of a config, with their drop-ins.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::file_tree::FileTree;
use crate::ignition::UNIT_DIRECTORY;
use crate::systemd::{self, StatementKind};
use crate::verify::location::Origin;

#[derive(Debug, PartialEq)]
pub struct Setting<'a> {
    pub section: Cow<'a, str>,
    pub key: Cow<'a, str>,
    pub value: Cow<'a, str>,
}

/// One unit file, drop-in, networkd file or NetworkManager keyfile.
pub struct Fragment<'a> {
    pub origin: Origin,
    pub settings: Vec<Setting<'a>>,
    /// The one-based numbers of the lines that are invalid, or are settings outside a section.
    pub ignored_line_numbers: Vec<usize>,
}

impl<'a> Fragment<'a> {
    pub fn parse_text(text: &'a str, origin: Origin) -> Self {
        let mut settings = Vec::new();
        let mut ignored_line_numbers = Vec::new();
        let mut section = Cow::Borrowed("");
        for statement in systemd::parse_statements(text) {
            match statement.kind {
                StatementKind::Comment => {}
                StatementKind::Section { name } => section = name,
                StatementKind::Setting { key, value } if !section.is_empty() => settings.push(Setting {
                    section: section.clone(),
                    key,
                    value,
                }),
                StatementKind::Setting { .. } | StatementKind::Invalid => {
                    ignored_line_numbers.push(statement.line_indexes.start + 1);
                }
            }
        }
        Self {
            origin,
            settings,
            ignored_line_numbers,
        }
    }
}

#[derive(Default)]
pub struct Unit<'a> {
    pub name: &'a str,
    pub enabled: Option<bool>,
    pub is_masked: bool,
    /// `None` if the config does not contain the unit file, as for a unit of the operating system.
    pub unit_file: Option<Fragment<'a>>,
    dropins: BTreeMap<&'a str, Fragment<'a>>,
}

impl<'a> Unit<'a> {
    /// Returns the unit file and the drop-ins, in the order in which systemd applies them.
    pub fn iter_fragments(&self) -> impl Iterator<Item = &Fragment<'a>> {
        self.unit_file.iter().chain(self.dropins.values())
    }

    fn iter_settings(&self) -> impl Iterator<Item = (&Setting<'a>, &Origin)> {
        self.iter_fragments()
            .flat_map(|fragment| fragment.settings.iter().map(|setting| (setting, &fragment.origin)))
    }

    pub fn has_install_section(&self) -> bool {
        self.iter_settings().any(|(setting, _)| setting.section == "Install")
    }

    /// Returns the values of the repeatable setting `key`. An empty value resets the list.
    pub fn list_values(&self, key: &str) -> Vec<(&str, &Origin)> {
        let mut values = Vec::new();
        for (setting, origin) in self.iter_settings().filter(|(setting, _)| setting.key == key) {
            if setting.value.is_empty() {
                values.clear();
            } else {
                values.push((&*setting.value, origin));
            }
        }
        values
    }

    pub fn find_last_value(&self, key: &str) -> Option<(&str, &Origin)> {
        self.list_values(key).pop()
    }
}

/// Returns the units under `systemd` and those written as files under `storage`, sorted by name.
pub fn collect_units<'a>(files: &'a FileTree) -> Vec<Unit<'a>> {
    let mut units = BTreeMap::<&str, Unit>::new();
    let prefix = format!("{UNIT_DIRECTORY}/");
    for (file, text) in files.iter_files_with_prefix(&prefix) {
        let Some(text) = text else { continue };
        let relative_path = &file.path[prefix.len()..];
        let fragment = Fragment::parse_text(text, Origin::from_path(&file.path));
        if let Some((unit_name, dropin_name)) = relative_path.split_once(".d/") {
            if dropin_name.ends_with(".conf") {
                let unit = units.entry(unit_name).or_default();
                unit.dropins.insert(dropin_name, fragment);
            }
        } else if !relative_path.contains('/') {
            units.entry(relative_path).or_default().unit_file = Some(fragment);
        }
    }
    for entry in &files.config.systemd.units {
        let unit = units.entry(&entry.name).or_default();
        unit.enabled = entry.enabled;
        unit.is_masked = entry.mask == Some(true);
        if let Some(text) = &entry.contents
            && !text.is_empty()
        {
            unit.unit_file = Some(Fragment::parse_text(text, Origin::from_unit(&entry.name)));
        }
        for dropin in &entry.dropins {
            let text = dropin.contents.as_deref().unwrap_or_default();
            let origin = Origin::from_dropin(&entry.name, &dropin.name);
            unit.dropins.insert(&dropin.name, Fragment::parse_text(text, origin));
        }
    }
    units.into_iter().map(|(name, unit)| Unit { name, ..unit }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joins_continuation_lines_across_comments() {
        let text = "invalid\n[Service]\nExecStart=a \\\n# comment\nb\\\\\nUser = c\n";
        let fragment = Fragment::parse_text(text, Origin::from_unit("example.service"));
        let settings: Vec<_> = fragment
            .settings
            .iter()
            .map(|setting| (&*setting.key, &*setting.value))
            .collect();
        assert_eq!(settings, [("ExecStart", r"a  b\\"), ("User", "c")]);
        assert_eq!(fragment.ignored_line_numbers, [1]);
    }
}
