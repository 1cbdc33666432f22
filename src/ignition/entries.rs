//! The file system entries that a config creates on a machine.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::config::{Config, DEFAULT_FILE_MODE, File, Owner, Unit};
use super::resource::Resource;

pub const UNIT_DIRECTORY: &str = "/etc/systemd/system";
/// The file to which Ignition writes a user's SSH keys, relative to the home directory.
pub const SSH_KEYS_FILE: &str = "/.ssh/authorized_keys.d/ignition";
const TMPFILES_DIRECTORY: &str = "/etc/tmpfiles.d/";

/// The desired state of one path. An attribute that is `None` keeps its current value.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry<'a> {
    pub body: Body<'a>,
    pub mode: Option<u32>,
    /// A name or a numeric ID, like `group`.
    pub user: Option<String>,
    pub group: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body<'a> {
    Encoded(&'a Resource),
    Text(Cow<'a, str>),
    /// A file that must exist, with any contents.
    AnyFile,
    Link(&'a str),
    Directory,
}

impl<'a> Entry<'a> {
    fn from_attributes(body: Body<'a>, mode: Option<u32>, user: &Owner, group: &Owner) -> Self {
        let format_owner = |owner: &Owner| owner.id.map(|id| id.to_string()).or_else(|| owner.name.clone());
        Self {
            body,
            mode,
            user: format_owner(user),
            group: format_owner(group),
        }
    }

    fn from_body(body: Body<'a>, mode: Option<u32>) -> Self {
        Self {
            body,
            mode,
            user: None,
            group: None,
        }
    }

    /// Fills in the mode and the owner that Ignition gives a file by default.
    fn apply_file_defaults(self) -> Self {
        let get_root_id = || Some("0".into());
        Self {
            mode: self.mode.or(Some(DEFAULT_FILE_MODE)),
            user: self.user.or_else(get_root_id),
            group: self.group.or_else(get_root_id),
            ..self
        }
    }

    /// Returns the contents of a file, if the config contains them.
    pub fn decode_contents(&self) -> Option<Cow<'_, [u8]>> {
        match &self.body {
            Body::Encoded(resource) => resource.decode_contents().ok().map(Cow::Owned),
            Body::Text(text) => Some(text.as_bytes().into()),
            Body::AnyFile | Body::Link(_) | Body::Directory => None,
        }
    }

    /// Returns the contents of a file as text, or the target of a link.
    pub fn to_text(&self) -> String {
        match &self.body {
            Body::Link(target) => format!("{target}\n"),
            _ => String::from_utf8_lossy(&self.decode_contents().unwrap_or_default()).into_owned(),
        }
    }

    /// Returns whether the config defines all of the contents, so that removing the entry loses no data.
    pub fn is_removable(&self) -> bool {
        !matches!(self.body, Body::AnyFile | Body::Directory)
    }
}

impl Config {
    /// Returns the files, directories, symbolic links, units, drop-ins and SSH key files by path.
    pub fn collect_entries(&self) -> BTreeMap<String, Entry<'_>> {
        let mut entries = BTreeMap::new();
        for file in &self.storage.files {
            if let Some(entry) = build_file_entry(file) {
                entries.insert(file.path.clone(), entry);
            }
        }
        for directory in &self.storage.directories {
            let entry = Entry::from_attributes(Body::Directory, directory.mode, &directory.user, &directory.group);
            entries.insert(directory.path.clone(), entry);
        }
        for link in self.storage.links.iter().filter(|link| link.hard != Some(true)) {
            let body = Body::Link(link.target.as_deref().unwrap_or_default());
            let entry = Entry::from_attributes(body, None, &link.user, &link.group);
            entries.insert(link.path.clone(), entry);
        }
        for unit in &self.systemd.units {
            insert_unit_entries(unit, &mut entries);
        }
        apply_tmpfiles_modes(&self.storage.files, &mut entries);
        entries.extend(self.passwd.users.iter().filter_map(build_ssh_keys_entry));
        entries
    }
}

impl File {
    /// Returns whether the config contains all of the file's contents: nothing is fetched or appended.
    pub fn is_self_contained(&self) -> bool {
        let source = self.contents.source.as_ref();
        self.append.is_empty() && source.is_none_or(|url| url.is_empty() || url.starts_with("data:"))
    }
}

/// Returns `None` if only the first boot can apply `file`.
fn build_file_entry(file: &File) -> Option<Entry<'_>> {
    let create_entry = |body| Entry::from_attributes(body, file.mode, &file.user, &file.group);
    if file.is_self_contained() && file.contents.source.is_some() {
        return Some(create_entry(Body::Encoded(&file.contents)).apply_file_defaults());
    }
    let entry = create_entry(Body::AnyFile);
    // After the first boot, only the mode and the owner of a fetched or appended file can be applied.
    let has_attributes = entry != Entry::from_body(Body::AnyFile, None);
    (file.is_self_contained() || has_attributes).then_some(entry)
}

fn insert_unit_entries<'a>(unit: &'a Unit, entries: &mut BTreeMap<String, Entry<'a>>) {
    let create_entry = |text: &'a str| Entry::from_body(Body::Text(text.into()), None).apply_file_defaults();
    let path = format!("{UNIT_DIRECTORY}/{}", unit.name);
    for dropin in &unit.dropins {
        if let Some(text) = &dropin.contents {
            entries.insert(format!("{path}.d/{}", dropin.name), create_entry(text));
        }
    }
    if unit.mask == Some(true) {
        entries.insert(path, Entry::from_body(Body::Link("/dev/null"), None));
    } else if let Some(text) = &unit.contents
        && !text.is_empty()
    {
        entries.insert(path, create_entry(text));
    }
}

/// Applies the `z PATH MODE` lines of tmpfiles.d to unit files. A config has no other way to set the mode of a unit.
fn apply_tmpfiles_modes(files: &[File], entries: &mut BTreeMap<String, Entry>) {
    for file in files {
        if !file.path.starts_with(TMPFILES_DIRECTORY) || !file.path.ends_with(".conf") {
            continue;
        }
        for line in file.contents.decode_text().unwrap_or_default().lines() {
            let fields: Vec<_> = line.split_whitespace().collect();
            if let ["z", path, mode, ..] = fields[..]
                && let Ok(mode) = u32::from_str_radix(mode, 8)
                && let Some(entry) = entries.get_mut(path)
                && let Body::Text(_) = entry.body
            {
                entry.mode = Some(mode);
            }
        }
    }
}

/// Returns the path and the entry of the SSH key file of `user`, an item of `passwd.users`.
fn build_ssh_keys_entry<'a>(user: &Json) -> Option<(String, Entry<'a>)> {
    let name = user["name"].as_str()?;
    let keys = user["sshAuthorizedKeys"].as_array()?;
    let keys: Vec<_> = keys.iter().filter_map(Json::as_str).collect();
    if keys.is_empty() {
        return None;
    }
    let mut text = keys.join("\n");
    if !text.ends_with('\n') {
        text.push('\n');
    }
    let home_directory = match user["homeDir"].as_str() {
        Some(directory) => directory.to_owned(),
        None if name == "root" => "/root".to_owned(),
        None => format!("/home/{name}"),
    };
    let entry = Entry {
        user: Some(name.into()),
        ..Entry::from_body(Body::Text(text.into()), Some(0o600))
    };
    Some((home_directory + SSH_KEYS_FILE, entry))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn applies_tmpfiles_modes_to_unit_files_only() {
        let rules = "z /etc/systemd/system/a.service 0600\nz /etc/systemd/system/b.service -\nz /etc/motd 0600\n";
        let config: Config = serde_json::from_value(json!({
            "storage": {"files": [
                {"path": "/etc/tmpfiles.d/modes.conf", "contents": Resource::from_bytes(rules)},
                {"path": "/etc/motd", "contents": Resource::from_bytes("text")},
            ]},
            "systemd": {"units": [{"name": "a.service", "contents": "[Unit]"}, {"name": "b.service", "contents": "[Unit]"}]},
        }))
        .unwrap();
        let entries = config.collect_entries();
        let paths = [
            "/etc/systemd/system/a.service",
            "/etc/systemd/system/b.service",
            "/etc/motd",
        ];
        assert_eq!(paths.map(|path| entries[path].mode), [0o600, 0o644, 0o644].map(Some));
    }
}
