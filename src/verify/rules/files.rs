//! Checks that every file that a component reads exists, is mounted, and is readable.
//!
//! Many tools copy keys to a machine after its first boot. A missing file is therefore an error only if the config
//! is known to provide all of the component's files: firesteel generated it, or it contains one of the component's
//! private keys.

use crate::diagnostic::find_closest_match;
use crate::ignition::{File, Owner};
use crate::verify::facts::command::UNKNOWN_MARKER;
use crate::verify::facts::file_tree::{FileTree, get_file_mode};
use crate::verify::facts::path::{get_parent, is_within_directory};
use crate::verify::facts::placeholder::find_placeholder;
use crate::verify::facts::process::{Flag, Process};
use crate::verify::facts::setting_value::SettingValue;
use crate::verify::finding::Report;
use crate::verify::location::Origin;
use crate::verify::rule_codes::{FILE_ACCESS, FILE_MISSING, FILE_UNMOUNTED};
use crate::verify::schema::{Component, FlagKind};

/// Paths that the operating system or a container image provides, or that are created at runtime.
const SYSTEM_PATHS: [&str; 13] = [
    "/run",
    "/var/run",
    "/proc",
    "/sys",
    "/dev",
    "/usr/lib",
    "/usr/share",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/certs/ca-bundle.crt",
    "/etc/pki/tls",
    "/etc/pki/ca-trust",
    "/etc/resolv.conf",
    "/var/lib/kubelet/pki/kubelet-client-current.pem",
];

const MAX_SUGGESTION_CANDIDATES: usize = 30;

pub fn check_referenced_files(process: &Process, files: &FileTree, report: &mut Report) {
    let references = collect_file_references(process, files);
    let checker = FileChecker {
        process,
        files,
        provides_all_files: files.is_from_firesteel
            || references
                .iter()
                .any(|(path, _)| contains_private_key(path, process, files)),
    };
    for (path, origin) in references {
        match process.resolve_host_path(path) {
            SettingValue::Known(host_path) => checker.check_host_file(&host_path, origin, report),
            SettingValue::Absent => checker.check_unmounted_file(path, origin, report),
            SettingValue::Unknown => {
                let message = format!(
                    "{} reads {path}, whose path on the machine cannot be determined",
                    process.component
                );
                report.add_unchecked(FILE_MISSING, origin, message);
            }
        }
    }
    for file in &process.launch.environment.unknown_files {
        if file.is_required && !file.path.contains(UNKNOWN_MARKER) {
            checker.check_host_file(&file.path, &file.origin, report);
        }
    }
    check_output_paths(process, report);
}

/// Returns each path that `process` reads, as the process sees it, with the setting that contains the path.
fn collect_file_references<'a>(process: &'a Process, files: &FileTree) -> Vec<(&'a str, &'a Origin)> {
    let mut references = Vec::new();
    for flag in &process.flags {
        if process.component.get_flag_kind(&flag.name) == Some(FlagKind::File)
            && is_effective_occurrence(flag, process)
            && !is_unused_kubeconfig(&flag.name, process, files)
        {
            references.push((flag.value.as_str(), &flag.origin));
        }
    }
    for file in &process.indirect_files {
        references.push((file.path.as_str(), &file.origin));
    }
    references.retain(|(path, _)| !path.is_empty() && find_placeholder(path).is_none());
    references
}

fn is_effective_occurrence(flag: &Flag, process: &Process) -> bool {
    let mut occurrences = process.iter_flag_occurrences(&flag.name);
    occurrences.any(|occurrence| std::ptr::eq(occurrence, flag))
}

/// A kubelet needs only one of its kubeconfigs, because it uses the bootstrap kubeconfig to create the other.
fn is_unused_kubeconfig(flag_name: &str, process: &Process, files: &FileTree) -> bool {
    if process.component != Component::Kubelet {
        return false;
    }
    let has_kubeconfig = || process.can_read_flag_file("kubeconfig", files);
    match flag_name {
        "kubeconfig" => process.get_known_flag("bootstrap-kubeconfig").is_some() && !has_kubeconfig(),
        "bootstrap-kubeconfig" => has_kubeconfig(),
        _ => false,
    }
}

fn contains_private_key(path: &str, process: &Process, files: &FileTree) -> bool {
    let file = process.read_file(path, files);
    file.is_some_and(|(text, _)| text.contains("PRIVATE KEY-----") || text.contains("client-key-data"))
}

/// Checks that the paths to which `process` writes are inside its mounts.
fn check_output_paths(process: &Process, report: &mut Report) {
    if let Some(flag) = process.get_known_flag("audit-log-path")
        && process.resolve_host_path(&flag.value).is_absent()
    {
        let message = format!(
            "{} is outside kube-apiserver's mounts, so the audit log is deleted with the container",
            flag.value
        );
        report
            .add_warning(FILE_UNMOUNTED, &flag.origin, message)
            .set_help(format_mount_help(process, &flag.value));
    }
    if let Some(flag) = process.get_known_flag("data-dir")
        && process.resolve_host_path(&flag.value).is_absent()
    {
        let message = format!(
            "{} is outside etcd's mounts, so the data is deleted with the container",
            flag.value
        );
        report.add_error(FILE_UNMOUNTED, &flag.origin, message);
    }
}

struct FileChecker<'a> {
    process: &'a Process,
    files: &'a FileTree<'a>,
    /// Whether a file that the config lacks is known not to exist.
    provides_all_files: bool,
}

impl FileChecker<'_> {
    /// Checks the file at `path` on the machine, which the setting at `origin` references.
    fn check_host_file(&self, path: &str, origin: &Origin, report: &mut Report) {
        let component = self.process.component;
        if let Some(file) = self.files.find_file(path) {
            if self.files.find_text(path).is_some() {
                self.check_read_permission(file, origin, report);
            } else {
                let message = format!("{component} reads {path}, whose contents cannot be determined from the config");
                report.add_unchecked(FILE_MISSING, origin, message);
            }
            return;
        }
        if is_system_path(path) {
            return;
        }
        let may_exist = !self.provides_all_files
            || self.files.find_enclosing_link(path).is_some()
            || may_be_created_at_boot(path, self.files);
        if may_exist {
            let message = format!("{component} reads {path}, which must be provided outside the config");
            report.add_unchecked(FILE_MISSING, origin, message);
        } else {
            let message = format!("{component} reads {path}, which the config does not create");
            let help = self.format_missing_file_help(path);
            report.add_error(FILE_MISSING, origin, message).set_help(help);
        }
    }

    fn format_missing_file_help(&self, path: &str) -> String {
        let prefix = format!("{}/", get_parent(path));
        let sibling_names = self
            .files
            .iter_files_with_prefix(&prefix)
            .map(|(file, _)| &file.path[prefix.len()..])
            .take(MAX_SUGGESTION_CANDIDATES);
        match find_closest_match(path.trim_prefix(&prefix), sibling_names) {
            Some(name) => format!("did you mean `{name}`?"),
            None => "add the file under `storage.files`, or correct the path".into(),
        }
    }

    /// Checks a `path` in the container that no mount contains.
    fn check_unmounted_file(&self, path: &str, origin: &Origin, report: &mut Report) {
        let component = self.process.component;
        let exists_on_machine = self.files.find_file(path).is_some();
        if is_system_path(path) && !exists_on_machine {
            return;
        }
        if self.provides_all_files || exists_on_machine {
            let message = format!("{component} reads {path}, which is outside its container's mounts");
            report
                .add_error(FILE_UNMOUNTED, origin, message)
                .set_help(format_mount_help(self.process, path));
        } else {
            let message = format!("{component} reads {path}, which must be in its image");
            report.add_unchecked(FILE_UNMOUNTED, origin, message);
        }
    }

    fn check_read_permission(&self, file: &File, origin: &Origin, report: &mut Report) {
        let user = match self.process.launch.user.as_deref() {
            None | Some("root" | "0") => return,
            Some(user) => user,
        };
        if !is_readable_only_by_root(file)
            || self
                .files
                .iter_script_lines()
                .any(|line| changes_permissions(line, file))
        {
            return;
        }
        let machine_name = report.machine_name;
        let message = format!(
            "{} runs as `{user}`, but only root can read {}",
            self.process.component, file.path
        );
        report
            .add_error(FILE_ACCESS, &Origin::from_path(&file.path), message)
            .set_related(machine_name, origin)
            .set_help(format!("set `user: {{name: {user}}}` on the file"));
    }
}

fn is_readable_only_by_root(file: &File) -> bool {
    let is_root = |owner: &Owner| owner.id.unwrap_or(0) == 0 && owner.name.as_deref().is_none_or(|name| name == "root");
    let mode = get_file_mode(file);
    let is_world_readable = mode & 0o004 != 0;
    let is_readable_by_other_group = mode & 0o040 != 0 && !is_root(&file.group);
    is_root(&file.user) && !is_world_readable && !is_readable_by_other_group
}

/// Returns whether `script_line` changes the owner, mode or ACL of `file` or of one of its ancestors.
fn changes_permissions(script_line: &str, file: &File) -> bool {
    let runs_tool = ["chown", "chmod", "setfacl"]
        .iter()
        .any(|tool| script_line.contains(tool));
    let mut paths = script_line.split_whitespace().filter(|word| word.starts_with('/'));
    runs_tool && paths.any(|path| is_within_directory(&file.path, path.trim_end_matches('*')))
}

fn format_mount_help(process: &Process, path: &str) -> String {
    let site_key = process.component.to_site_key();
    format!(
        "mount {}: in a site, list it under `mounts.{site_key}`",
        get_parent(path)
    )
}

fn is_system_path(path: &str) -> bool {
    SYSTEM_PATHS
        .iter()
        .any(|system_path| is_within_directory(path, system_path))
}

/// Returns whether a unit or a script mentions `path` or its parent directory, other than as an input.
pub fn may_be_created_at_boot(path: &str, files: &FileTree) -> bool {
    // If the config has files in the directory, a script is assumed not to add more.
    let directory = get_parent(path);
    let is_directory_empty = !files.has_file_with_prefix(&format!("{directory}/"));
    files.iter_script_lines().any(|line| {
        let separators = [' ', '\t', '=', '"', '\'', ';', '>'];
        let words: Vec<_> = line.split(separators).filter(|word| !word.is_empty()).collect();
        words.array_windows().any(|[previous_word, word]| {
            let word = word.trim_end_matches('/');
            let is_mention = word == path || (is_directory_empty && word == directory);
            is_mention && !is_input_keyword(previous_word)
        })
    })
}

/// Returns whether `word` is a command, option or setting that reads the path after it.
fn is_input_keyword(word: &str) -> bool {
    let word = word.to_lowercase();
    let base_name = word.rsplit('/').next().unwrap_or_default();
    let has_file_suffix = ["cert", "key", "ca", "config", "file"]
        .iter()
        .any(|suffix| word.ends_with(suffix));
    word.starts_with("exec")
        || ["source", "bash", "sh", "-f", "environmentfile"].contains(&base_name)
        || (has_file_suffix && !word.starts_with('/'))
}
