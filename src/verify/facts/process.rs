//! One instance of a component: its flags, its environment and its view of the file system.

use std::iter::Peekable;
use std::net::SocketAddr;

use super::command::{Environment, UNKNOWN_MARKER, Word};
use super::file_tree::FileTree;
use super::path::{normalize_path, strip_directory};
use super::setting_value::SettingValue;
use crate::verify::location::Origin;
use crate::verify::schema::{Component, FlagKind, Release};

/// In order of increasing precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FlagSource {
    Default,
    ConfigFile,
    Variable,
    CommandLine,
}

/// A command-line flag, or an equivalent variable or config file field.
#[derive(Clone, Debug)]
pub struct Flag {
    /// The name without leading dashes.
    pub name: String,
    pub value: String,
    pub source: FlagSource,
    pub origin: Origin,
}

impl Flag {
    pub fn has_known_value(&self) -> bool {
        !self.value.contains(UNKNOWN_MARKER)
    }

    /// Returns the name of the flag, variable or field as the config writes it, in backticks.
    pub fn format_name(&self) -> String {
        match (self.source, &self.origin.item) {
            (FlagSource::ConfigFile | FlagSource::Variable, Some(item)) => format!("`{item}`"),
            _ => format!("`--{}`", self.name),
        }
    }

    /// Parses the value as Go's `strconv.ParseBool` does.
    pub fn parse_bool(&self) -> Option<bool> {
        match self.value.as_str() {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
            _ => None,
        }
    }

    /// Returns the nonempty items of a comma-separated value.
    pub fn iter_items(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim).filter(|item| !item.is_empty())
    }
}

#[derive(Clone, Debug)]
pub struct Mount {
    pub container_path: String,
    /// `None` if the volume is not a directory of the machine.
    pub host_path: Option<String>,
}

impl Mount {
    /// Returns a mount under which the host path of every file is unknown.
    pub fn create_unknown_root() -> Self {
        Self {
            container_path: "/".into(),
            host_path: None,
        }
    }
}

pub struct PublishedPort {
    pub container_port: u16,
    pub host_address: SocketAddr,
}

/// The parameters with which systemd, a container engine or the kubelet starts a program.
#[derive(Default)]
pub struct LaunchSpec {
    pub arguments: Vec<Word>,
    pub environment: Environment,
    pub release: Option<Release>,
    /// `None` if the program does not run in a container.
    pub mounts: Option<Vec<Mount>>,
    /// `None` if the program uses the host network.
    pub published_ports: Option<Vec<PublishedPort>>,
    /// The value of the unit's `User=`.
    pub user: Option<String>,
}

/// A path in the file system of a process, and the setting that contains it.
pub struct FileReference {
    pub path: String,
    pub origin: Origin,
}

pub struct Process {
    pub component: Component,
    pub origin: Origin,
    pub launch: LaunchSpec,
    pub flags: Vec<Flag>,
    /// Arguments that are neither a flag nor the value of a flag.
    pub positional_arguments: Vec<Word>,
    /// Whether the config does not determine all flags, so that a flag missing from `flags` may still be set.
    pub has_unknown_flags: bool,
    /// The files that other files of the process reference, such as the certificates of a kubeconfig.
    pub indirect_files: Vec<FileReference>,
}

impl Process {
    /// Parses the arguments of `launch` into flags.
    pub fn from_launch(component: Component, origin: &Origin, mut launch: LaunchSpec) -> Self {
        let mut arguments = std::mem::take(&mut launch.arguments).into_iter().peekable();
        let mut process = Self {
            component,
            origin: origin.clone(),
            launch,
            flags: Vec::new(),
            positional_arguments: Vec::new(),
            has_unknown_flags: false,
            indirect_files: Vec::new(),
        };
        while let Some(argument) = arguments.next() {
            let (name, inline_value) = split_argument(&argument.text);
            if name.contains(UNKNOWN_MARKER) {
                process.has_unknown_flags = true;
            } else if argument.text.starts_with('-') && !name.is_empty() {
                // Kubernetes treats an underscore in a flag name as a dash.
                let name = match component {
                    Component::Etcd => name.to_owned(),
                    _ => name.replace('_', "-"),
                };
                let value = match inline_value {
                    Some(value) => value.to_owned(),
                    None => take_flag_value(component.get_flag_kind(&name), &mut arguments),
                };
                process.flags.push(Flag {
                    origin: argument.origin.with_item(&name),
                    name,
                    value,
                    source: FlagSource::CommandLine,
                });
            } else if !argument.text.trim_matches('-').is_empty() {
                process.positional_arguments.push(argument);
            }
        }
        process
    }

    /// Returns the occurrence of the flag `name` that takes precedence. An empty value counts as absent.
    pub fn get_flag(&self, name: &str) -> SettingValue<&Flag> {
        let occurrences = self.flags.iter().filter(|flag| flag.name == name);
        match occurrences.max_by_key(|flag| flag.source) {
            Some(flag) if !flag.has_known_value() => SettingValue::Unknown,
            Some(flag) if !flag.value.is_empty() => SettingValue::Known(flag),
            None if self.has_unknown_flags => SettingValue::Unknown,
            _ => SettingValue::Absent,
        }
    }

    pub fn get_known_flag(&self, name: &str) -> Option<&Flag> {
        self.get_flag(name).into_known()
    }

    /// Returns whether the flag `name` is certainly not set.
    pub fn is_flag_absent(&self, name: &str) -> bool {
        self.get_flag(name).is_absent()
    }

    /// Returns the flag `name`, or one with `default_value` if it is absent. Returns `None` if the value is unknown.
    pub fn get_flag_or_default(&self, name: &str, default_value: &str) -> Option<Flag> {
        match self.get_flag(name) {
            SettingValue::Known(flag) => Some(flag.clone()),
            SettingValue::Absent => Some(Flag {
                name: name.into(),
                value: default_value.into(),
                source: FlagSource::Default,
                origin: self.origin.with_item(name),
            }),
            SettingValue::Unknown => None,
        }
    }

    /// Returns the known occurrences of the repeatable flag `name` from the source that takes precedence.
    pub fn iter_flag_occurrences(&self, name: &str) -> impl Iterator<Item = &Flag> {
        let effective_source = self.get_known_flag(name).map(|flag| flag.source);
        self.flags
            .iter()
            .filter(move |flag| flag.name == name && Some(flag.source) == effective_source && flag.has_known_value())
    }

    /// Returns the release of the process, if the flag table is complete for that release.
    pub fn get_known_release(&self) -> Option<Release> {
        let known_releases = self.component.get_known_releases();
        self.launch.release.filter(|release| known_releases.contains(release))
    }

    /// Maps `path` in the file system of the process to the machine's. Returns `Absent` if no mount contains `path`.
    pub fn resolve_host_path(&self, path: &str) -> SettingValue<String> {
        if !path.starts_with('/') || path.contains(UNKNOWN_MARKER) {
            return SettingValue::Unknown;
        }
        let path = normalize_path(path);
        let Some(mounts) = &self.launch.mounts else {
            return SettingValue::Known(path);
        };
        let innermost_mount = mounts
            .iter()
            .filter_map(|mount| Some((mount, strip_directory(&path, &mount.container_path)?)))
            .min_by_key(|(_, suffix)| suffix.len());
        let Some((mount, suffix)) = innermost_mount else {
            return SettingValue::Absent;
        };
        match &mount.host_path {
            Some(host_path) if !host_path.contains(UNKNOWN_MARKER) => {
                SettingValue::Known(normalize_path(&format!("{host_path}{suffix}")))
            }
            _ => SettingValue::Unknown,
        }
    }

    /// Returns the text and the location of the file that the process sees at `path`.
    pub fn read_file<'f>(&self, path: &str, files: &'f FileTree) -> Option<(&'f str, Origin)> {
        let host_path = self.resolve_host_path(path).into_known()?;
        Some((files.find_text(&host_path)?, Origin::from_path(&host_path)))
    }

    /// Returns whether the config determines the contents of the file in the flag `name`.
    pub fn can_read_flag_file(&self, name: &str, files: &FileTree) -> bool {
        let flag = self.get_known_flag(name);
        flag.is_some_and(|flag| self.read_file(&flag.value, files).is_some())
    }
}

/// Splits `--name=value` or `-vLEVEL` into the name and the value.
fn split_argument(argument: &str) -> (&str, Option<&str>) {
    if let Some(level) = argument.strip_prefix("-v")
        && level.parse::<u8>().is_ok()
    {
        return ("v", Some(level));
    }
    let assignment = argument.trim_start_matches('-');
    match assignment.split_once('=') {
        Some((name, value)) => (name, Some(value)),
        None => (assignment, None),
    }
}

/// Returns the value of a flag of type `kind` that has no `=`, and removes that value from `arguments`.
fn take_flag_value(kind: Option<FlagKind>, arguments: &mut Peekable<impl Iterator<Item = Word>>) -> String {
    let value = match kind {
        Some(FlagKind::Switch) => return "true".into(),
        Some(_) => arguments.next(),
        None => arguments.next_if(|argument| !argument.text.starts_with('-')),
    };
    value.map_or_default(|argument| argument.text)
}
