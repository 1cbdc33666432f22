//! Converts `ETCD_*` variables and etcd's config file to flags.

use crate::verify::facts::cache::ParseCache;
use crate::verify::facts::components::config_file::ConfigFile;
use crate::verify::facts::file_tree::FileTree;
use crate::verify::facts::process::{Flag, FlagSource, Process};
use crate::verify::finding::Report;
use crate::verify::location::Origin;
use crate::verify::rule_codes::{FLAG_CONFLICT, FLAG_UNKNOWN};
use crate::verify::schema::{Component, Release};

/// The first release that exits if a flag and its variable are both set. In earlier ones the flag takes precedence.
const STRICT_VARIABLES_RELEASE: Release = (3, 4);
/// Bounds the cost of the edit distance.
const MAX_COMPARED_NAME_LENGTH: usize = 100;

/// The TLS sections of the config file, and the prefix of their equivalent flags.
const TLS_SECTIONS: [(&str, &str); 2] = [("client-transport-security", ""), ("peer-transport-security", "peer-")];
const TLS_FIELDS: [&str; 5] = [
    "cert-file",
    "key-file",
    "trusted-ca-file",
    "client-cert-auth",
    "auto-tls",
];

pub fn load_settings(process: &mut Process, cache: &ParseCache, files: &FileTree, report: &mut Report) {
    let mut unknown_files = process.launch.environment.unknown_files.iter();
    process.has_unknown_flags |= unknown_files.any(|file| file.is_required || !files.is_from_firesteel);
    load_variables(process, report);
    load_config_file(process, cache, files, report);
}

fn load_variables(process: &mut Process, report: &mut Report) {
    for (variable, value) in &process.launch.environment.variables {
        let Some(suffix) = variable.strip_prefix("ETCD_") else {
            continue;
        };
        if value.text.is_empty() {
            continue;
        }
        let name = suffix.to_lowercase().replace('_', "-");
        if Component::Etcd.get_flag_kind(&name).is_none() {
            report_misspelled_variable(variable, &name, &value.origin, report);
        } else if let Some(flag) = process.flags.iter().find(|flag| flag.name == name) {
            if process
                .launch
                .release
                .is_none_or(|release| release >= STRICT_VARIABLES_RELEASE)
            {
                let machine_name = report.machine_name;
                let message = format!("etcd exits when it has both `--{name}` and `{variable}`");
                report
                    .add_error(FLAG_CONFLICT, &flag.origin, message)
                    .set_related(machine_name, &value.origin)
                    .set_help("remove the flag or the variable");
            }
        } else if name != "version" {
            process.flags.push(Flag {
                name,
                value: value.text.clone(),
                source: FlagSource::Variable,
                origin: value.origin.clone(),
            });
        }
    }
}

/// Reports `variable` only if `flag_name` resembles a flag, because units also define variables such as `ETCD_IMAGE`.
fn report_misspelled_variable(variable: &str, flag_name: &str, origin: &Origin, report: &mut Report) {
    if flag_name.len() >= MAX_COMPARED_NAME_LENGTH {
        return;
    }
    let max_distance = (flag_name.len() / 6).min(2);
    let mut known_names = Component::Etcd.get_flag_table().keys();
    if let Some(similar_name) = known_names.find(|name| strsim::osa_distance(name, flag_name) <= max_distance) {
        let similar_suffix = similar_name.to_uppercase().replace('-', "_");
        report
            .add_warning(
                FLAG_UNKNOWN,
                origin,
                format!("etcd ignores the unknown variable `{variable}`"),
            )
            .set_help(format!("did you mean `ETCD_{similar_suffix}`?"));
    }
}

/// With a config file, etcd ignores all other flags and variables.
fn load_config_file(process: &mut Process, cache: &ParseCache, files: &FileTree, report: &mut Report) {
    let Some(flag) = process.get_known_flag("config-file") else {
        return;
    };
    let path = flag.value.clone();
    process.flags.retain(|flag| flag.name == "config-file");
    let Some(file) = ConfigFile::load_file(&path, process, cache, files, report) else {
        return;
    };
    for entry in file.root.get_entries() {
        if Component::Etcd.get_flag_kind(&entry.key).is_some() {
            file.copy_field_to_flag(&entry.key, &entry.key, process);
        }
    }
    for (section, flag_prefix) in TLS_SECTIONS {
        for field in TLS_FIELDS {
            file.copy_field_to_flag(&format!("{section}.{field}"), &format!("{flag_prefix}{field}"), process);
        }
    }
}
