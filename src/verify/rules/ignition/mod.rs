//! The validation that Ignition itself performs.

mod nodes;
mod storage;
mod units;
mod violations;

use serde_json::Value as Json;

use crate::ignition::Config;
use crate::site::Version;
use crate::verify::facts::file_tree::{FileTree, has_remote_config};
use crate::verify::facts::placeholder::reject_placeholder;
use crate::verify::finding::Report;
use crate::verify::location::Origin;
use crate::verify::rule_codes::IGNITION;
use violations::check_unique_keys;

const LATEST_SPEC_VERSION: Version = Version::from_parts(3, 6, 0);

pub fn check_ignition_spec(files: &FileTree, report: &mut Report) {
    let config = files.config;
    check_spec_version(&config.ignition.version, report);
    if has_remote_config(config) {
        let message = "a remote config is fetched at boot, and may override any setting of this config";
        report.add_unchecked(IGNITION, &Origin::from_section(&["ignition", "config"]), message);
    }
    nodes::check_nodes(files, report);
    units::check_units(files, report);
    check_accounts(config, report);
    check_kernel_arguments(config, report);
    storage::check_block_devices(&config.storage, report);
}

fn check_spec_version(text: &str, report: &mut Report) {
    let origin = Origin::from_section(&["ignition", "version"]);
    match text.trim_end_matches("-experimental").parse::<Version>() {
        Ok(version) if version.major == 3 && version.patch == 0 => {
            if version > LATEST_SPEC_VERSION {
                let message = format!("the fields that are new in spec {text} are not checked");
                report.add_unchecked(IGNITION, &origin, message);
            }
        }
        _ => {
            let message = format!("invalid Ignition spec version `{text}`, expected 3.MINOR.0");
            report.add_error(IGNITION, &origin, message);
        }
    }
}

fn check_accounts(config: &Config, report: &mut Report) {
    let users_origin = Origin::from_section(&["passwd", "users"]);
    let groups_origin = Origin::from_section(&["passwd", "groups"]);
    check_unique_keys(&config.passwd.users, "name", &users_origin, report);
    check_unique_keys(&config.passwd.groups, "name", &groups_origin, report);
    for user in &config.passwd.users {
        let keys = user["sshAuthorizedKeys"].as_array().into_iter().flatten();
        for key in keys.filter_map(Json::as_str) {
            // Quoted options and the comment are free text.
            let first_word = key.split(' ').next().unwrap_or_default();
            if !first_word.contains('"') {
                reject_placeholder(first_word, &users_origin, report);
            }
        }
    }
}

fn check_kernel_arguments(config: &Config, report: &mut Report) {
    let arguments = &config.kernel_arguments;
    for argument in &arguments.should_exist {
        if arguments.should_not_exist.contains(argument) {
            let message = format!("the kernel argument `{argument}` is in both `should_exist` and `should_not_exist`");
            report.add_error(IGNITION, &Origin::from_section(&["kernel_arguments"]), message);
        }
    }
}
