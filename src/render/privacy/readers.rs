//! Finds the unprivileged account that has to read a file.
//!
//! Ignition fails the boot on an owner that does not exist, so only accounts of the system image or the config qualify.

use std::collections::{HashMap, HashSet};

use super::units::collect_unit_settings;
use crate::ignition::{Config, File, Owner, Unit};
use crate::platform::get_platform;
use crate::site::Os;

/// Users that every platform has, each with a group of the same name.
const SYSTEM_USERS: [&str; 2] = ["core", "etcd"];

/// Settings whose files systemd itself opens, as root.
const PRIVILEGED_KEY_PREFIXES: [&str; 6] = [
    "EnvironmentFile",
    "LoadCredential",
    "Standard",
    "Condition",
    "Assert",
    "RequiresMountsFor",
];

/// A group is preferred, since it cannot change the file.
#[derive(Clone, PartialEq)]
pub enum Reader {
    Group(Owner),
    User(Owner),
}

/// The reason why no owner or group gives every reader access to a file.
#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("{program} reads it as a user that is not in `passwd.users`")]
    UnknownUser { program: String },
    #[error("{first_program} and {second_program} read it as different users")]
    DifferentUsers {
        first_program: String,
        second_program: String,
    },
}

/// A program that does not run as root.
struct Program {
    name: String,
    /// `None` if its account does not exist while Ignition runs.
    reader: Option<Reader>,
    /// The paths that its settings name, directly or through other files.
    paths: HashSet<String>,
}

pub struct ReaderIndex<'a> {
    config: &'a Config,
    os: Os,
    programs: Vec<Program>,
}

impl<'a> ReaderIndex<'a> {
    pub fn from_config(config: &'a Config, os: Os) -> Self {
        let files = config.storage.files.iter();
        let files_by_path: HashMap<_, _> = files.map(|file| (file.path.as_str(), file)).collect();
        let units = config.systemd.units.iter();
        let mut programs: Vec<_> = units
            .filter_map(|unit| analyze_unit(unit, config, &files_by_path))
            .collect();
        // For example, a .netdev names its `PrivateKeyFile=`.
        for file in &config.storage.files {
            if let Some(group) = find_daemon_group(&file.path, os) {
                let paths = extract_paths(&read_text(file)).map(String::from).collect();
                programs.push(Program {
                    name: group.into(),
                    reader: Some(Reader::Group(parse_owner(group))),
                    paths,
                });
            }
        }
        Self { config, os, programs }
    }

    /// Returns the account that needs access to `path`, or `None` if only root does.
    ///
    /// Fails if one owner and group cannot give every reader access.
    pub fn find_reader(&self, path: &str) -> Result<Option<Reader>, AccessError> {
        if let Some(group) = find_daemon_group(path, self.os) {
            return Ok(Some(Reader::Group(parse_owner(group))));
        }
        let directory = path.rsplit_once('/').map_or("", |(directory, _)| directory);
        // Programs share directories such as /etc and /opt/bin, and read few of the files in them.
        let is_dedicated_directory = directory.matches('/').count() > 1 && !directory.ends_with("bin");
        let references_file = |program: &&Program| {
            program.paths.contains(path) || (is_dedicated_directory && program.paths.contains(directory))
        };
        let programs: Vec<_> = self.programs.iter().filter(references_file).collect();
        let Some(first) = programs.first() else {
            return Ok(self.find_home_owner(path));
        };
        if let Some(program) = programs.iter().find(|program| program.reader.is_none()) {
            return Err(AccessError::UnknownUser {
                program: program.name.clone(),
            });
        }
        if let Some(other) = programs.iter().find(|program| program.reader != first.reader) {
            return Err(AccessError::DifferentUsers {
                first_program: first.name.clone(),
                second_program: other.name.clone(),
            });
        }
        Ok(first.reader.clone())
    }

    /// Returns the account whose home directory contains `path`.
    fn find_home_owner(&self, path: &str) -> Option<Reader> {
        let relative_path = path.trim_start_matches("/var").strip_prefix("/home/")?;
        let (user, _) = relative_path.split_once('/')?;
        find_user_reader(user, self.config)
    }
}

/// Returns the group of the stock daemon that reads `path` without root privileges.
fn find_daemon_group(path: &str, os: Os) -> Option<&'static str> {
    let mut rows = get_platform(os).groups_by_config_path.iter();
    let (_, group) = rows.find(|(prefix, _)| path.starts_with(prefix))?;
    Some(group)
}

/// Returns `None` for a unit that runs as root.
fn analyze_unit(unit: &Unit, config: &Config, files_by_path: &HashMap<&str, &File>) -> Option<Program> {
    let settings = collect_unit_settings(unit);
    let get_setting = |key: &str| {
        let (_, value) = settings.iter().rfind(|(name, _)| name == key)?;
        Some(value.as_str())
    };
    let is_dynamic = matches!(get_setting("DynamicUser"), Some("yes" | "true" | "on" | "1"));
    let user = get_setting("User").filter(|user| !["", "root", "0"].contains(user));
    if user.is_none() && !is_dynamic {
        return None;
    }
    let group = get_setting("Group").filter(|group| !group.is_empty());
    let reader = match group {
        Some(group) if is_known_group(group, config) => Some(Reader::Group(parse_owner(group))),
        // `Group=` replaces the user's primary group.
        Some(_) => {
            let known_user = user.filter(|user| find_user_reader(user, config).is_some());
            known_user.map(|user| Reader::User(parse_owner(user)))
        }
        None => user.and_then(|user| find_user_reader(user, config)),
    };
    Some(Program {
        name: unit.name.clone(),
        reader,
        paths: collect_referenced_paths(&settings, files_by_path),
    })
}

/// Returns the paths that a unit's unprivileged processes may open: those in its `settings`, and transitively those in
/// the files that they name.
fn collect_referenced_paths(settings: &[(String, String)], files_by_path: &HashMap<&str, &File>) -> HashSet<String> {
    let read_file = |path: &str| files_by_path.get(path).map(|file| read_text(file));
    let mut pending_texts = Vec::new();
    for (key, value) in settings {
        if key == "EnvironmentFile" {
            pending_texts.extend(read_file(value.trim_start_matches('-')));
        }
        let is_opened_by_systemd = PRIVILEGED_KEY_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
        // A command with the prefix `+` or `!` runs as root.
        let is_privileged_command = value.trim_start_matches(['-', '@', ':']).starts_with(['+', '!']);
        if !is_opened_by_systemd && !is_privileged_command {
            pending_texts.push(value.clone());
        }
    }
    let mut paths = HashSet::new();
    while let Some(text) = pending_texts.pop() {
        for path in extract_paths(&text) {
            if paths.insert(path.to_owned()) {
                pending_texts.extend(read_file(path));
            }
        }
    }
    paths
}

/// Returns how to give `user`, a name or a UID, access to a file. Returns `None` if Ignition cannot resolve the name.
fn find_user_reader(user: &str, config: &Config) -> Option<Reader> {
    let account = config.passwd.users.iter().find(|account| account["name"] == user);
    let has_shared_group =
        account.is_some_and(|account| account.get("primaryGroup").is_some() || account["noUserGroup"] == true);
    if user.parse::<u32>().is_ok() || has_shared_group {
        Some(Reader::User(parse_owner(user)))
    } else {
        (account.is_some() || SYSTEM_USERS.contains(&user)).then(|| Reader::Group(parse_owner(user)))
    }
}

fn is_known_group(group: &str, config: &Config) -> bool {
    group.parse::<u32>().is_ok_and(|id| id != 0)
        || config.passwd.groups.iter().any(|listed| listed["name"] == group)
        || matches!(find_user_reader(group, config), Some(Reader::Group(_)))
}

fn parse_owner(name_or_id: &str) -> Owner {
    let id = name_or_id.parse().ok();
    Owner {
        id,
        name: id.is_none().then(|| name_or_id.to_owned()),
    }
}

/// Returns no text for a binary, a download or a file too large to be a script or a configuration.
fn read_text(file: &File) -> String {
    const MAX_URL_LENGTH: usize = 1 << 16;
    let mut bytes = Vec::new();
    for part in std::iter::once(&file.contents).chain(&file.append) {
        if part.source.as_ref().is_some_and(|url| url.len() <= MAX_URL_LENGTH) {
            bytes.extend(part.decode_contents().unwrap_or_default());
        }
    }
    String::from_utf8(bytes).unwrap_or_default()
}

fn extract_paths(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|character: char| character.is_whitespace() || "=:,;\"'`<>()|&*".contains(character));
    let words = words.map(|word| word.trim_start_matches(['-', '@']).trim_end_matches('/'));
    words.filter(|word| word.starts_with('/'))
}
