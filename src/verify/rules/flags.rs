//! Checks that each flag exists in the component's release and has a valid value.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::diagnostic::format_suggestion;
use crate::platform::labels::is_reserved_label;
use crate::verify::facts::command::UNKNOWN_MARKER;
use crate::verify::facts::placeholder::{find_placeholder, reject_placeholder, report_placeholder};
use crate::verify::facts::process::{Flag, FlagSource, Process};
use crate::verify::finding::{Report, Severity};
use crate::verify::rule_codes::{FLAG_CONFLICT, FLAG_UNKNOWN, FLAG_VALUE};
use crate::verify::schema::{Component, FlagKind, Release};

/// The flags that have a fixed set of values, and those values.
const ENUM_FLAGS: [(Component, &str, &[&str]); 7] = [
    (Component::ApiServer, "storage-backend", &["etcd3"]),
    (
        Component::ApiServer,
        "authorization-mode",
        &["Node", "RBAC", "Webhook", "ABAC", "AlwaysAllow", "AlwaysDeny"],
    ),
    (Component::ApiServer, "audit-log-format", &["json", "legacy"]),
    (Component::Kubelet, "authorization-mode", &["Webhook", "AlwaysAllow"]),
    (Component::Kubelet, "cgroup-driver", &["systemd", "cgroupfs"]),
    (Component::Etcd, "initial-cluster-state", &["new", "existing"]),
    (Component::Etcd, "auto-compaction-mode", &["periodic", "revision"]),
];

/// The first release in which the kubelet rejects reserved labels in `--node-labels`.
const LABEL_RESTRICTION_RELEASE: Release = (1, 16);

/// The first release in which the API server requires [`SERVICE_ACCOUNT_FLAGS`].
const SERVICE_ACCOUNT_FLAGS_RELEASE: Release = (1, 20);
const SERVICE_ACCOUNT_FLAGS: [&str; 3] = [
    "service-account-issuer",
    "service-account-key-file",
    "service-account-signing-key-file",
];

pub fn check_flags(process: &Process, report: &mut Report) {
    if process.get_known_release().is_none() {
        report_unknown_release(process, report);
    }
    for flag in &process.flags {
        check_flag_exists(flag, process, report);
        if flag.has_known_value() {
            check_flag_value(flag, process, report);
        } else if !process.has_unknown_flags {
            let message = format!("{}'s {} is determined at boot", process.component, flag.format_name());
            report.add_unchecked(FLAG_VALUE, &flag.origin, message);
        }
    }
    // A positional argument may be the value of an unknown flag.
    if !process.has_unknown_flags {
        check_positional_arguments(process, report);
    }
    if process.component == Component::ApiServer {
        check_required_api_server_flags(process, report);
        check_authorization_flags(process, report);
    }
}

fn report_unknown_release(process: &Process, report: &mut Report) {
    let component = process.component;
    let reason = match process.launch.release {
        Some((major, minor)) => format!("there is no flag table for {component} {major}.{minor}"),
        None => format!("cannot determine the version of {component}"),
    };
    report.add_unchecked(
        FLAG_UNKNOWN,
        &process.origin,
        format!("{reason}, so flag names are not checked"),
    );
}

fn check_flag_exists(flag: &Flag, process: &Process, report: &mut Report) {
    let component = process.component;
    let Some(release @ (major, minor)) = process.launch.release else {
        return;
    };
    let Some(help) = explain_missing_flag(&flag.name, component, release) else {
        return;
    };
    let (severity, effect) = match flag.source {
        FlagSource::CommandLine => (Severity::Error, "exits on"),
        _ => (Severity::Warning, "ignores"),
    };
    let message = format!(
        "{component} {major}.{minor} {effect} the unknown flag {}",
        flag.format_name()
    );
    report
        .add_finding(severity, FLAG_UNKNOWN, &flag.origin, message)
        .set_help(help);
}

/// Returns a help message if `release` of `component` is known to lack the flag `name`.
fn explain_missing_flag(name: &str, component: Component, release: Release) -> Option<String> {
    let table = component.get_flag_table();
    let is_table_complete = component.get_known_releases().contains(&release);
    let Some(spec) = table.get(name) else {
        let available_flags = table.iter().filter(|(_, spec)| spec.exists_in_release(release));
        return is_table_complete.then(|| format_suggestion(name, available_flags.map(|(name, _)| *name)));
    };
    let (change, (major, minor)) = match (spec.removed_in, spec.added_in) {
        (Some(removed_in), _) if removed_in <= release => ("removed", removed_in),
        (_, Some(added_in)) if added_in > release && is_table_complete => ("added", added_in),
        _ => return None,
    };
    let explanation = format!("the flag was {change} in {major}.{minor}");
    match describe_replacement(name, component, release) {
        Some(replacement) => Some(format!("{explanation}: {replacement}")),
        None => Some(explanation),
    }
}

/// Describes the equivalent of the flag `name` in `release`.
fn describe_replacement(name: &str, component: Component, release: Release) -> Option<String> {
    if name == "pod-infra-container-image" {
        return Some("containerd selects the pause image, which a site sets with `cluster.images.pause`".into());
    }
    let replacement = match name.strip_prefix("experimental-") {
        Some(stable_name) => stable_name.to_owned(),
        None => format!("experimental-{name}"),
    };
    let has_replacement = component.has_flag_in_release(&replacement, release);
    has_replacement.then(|| format!("use `{replacement}` in this release"))
}

fn check_flag_value(flag: &Flag, process: &Process, report: &mut Report) {
    let component = process.component;
    let kind = component.get_flag_kind(&flag.name).unwrap_or(FlagKind::Text);
    if kind == FlagKind::Text {
        check_text_placeholder(flag, report);
    } else if reject_placeholder(&flag.value, &flag.origin, report) {
        return;
    }
    let is_unset = flag.value.is_empty() && flag.source != FlagSource::CommandLine;
    if !is_unset && let Some(expected) = find_type_mismatch(flag, kind) {
        report_invalid_value(flag, &flag.value, component, format!("expected {expected}"), report);
    }
    check_enum_value(flag, component, report);
    if flag.name == "node-labels"
        && process
            .launch
            .release
            .is_none_or(|release| release >= LABEL_RESTRICTION_RELEASE)
    {
        check_node_labels(flag, report);
    }
}

/// A placeholder in free text may be intentional, so it is only a warning. URLs are checked when they are parsed.
fn check_text_placeholder(flag: &Flag, report: &mut Report) {
    let is_url_list = flag.name.ends_with("-urls") || matches!(&*flag.name, "etcd-servers" | "initial-cluster");
    if !is_url_list && let Some(placeholder) = find_placeholder(&flag.value) {
        report_placeholder(
            Severity::Warning,
            placeholder,
            &flag.format_name(),
            &flag.origin,
            report,
        );
    }
}

fn report_invalid_value(flag: &Flag, value: &str, component: Component, help: String, report: &mut Report) {
    let message = format!("{component} exits when {} is `{value}`", flag.format_name());
    report.add_error(FLAG_VALUE, &flag.origin, message).set_help(help);
}

/// Returns a description of the values of type `kind`, if the value of `flag` is not one of them.
fn find_type_mismatch(flag: &Flag, kind: FlagKind) -> Option<&'static str> {
    let value = flag.value.as_str();
    let is_from_config_file = flag.source == FlagSource::ConfigFile;
    let (is_valid, expected) = match kind {
        FlagKind::Switch => {
            let is_yaml_boolean = is_from_config_file && matches!(value, "yes" | "no" | "on" | "off");
            (flag.parse_bool().is_some() || is_yaml_boolean, "true or false")
        }
        FlagKind::Integer => (
            value.replace('_', "").parse::<i128>().is_ok() || value.starts_with("0x"),
            "an integer without a unit",
        ),
        FlagKind::Number => (value.parse::<f64>().is_ok(), "a number"),
        FlagKind::Duration => (
            is_go_duration(value) || is_from_config_file,
            "a duration with a unit, such as 30s or 1h30m",
        ),
        FlagKind::Port => (value.parse::<u16>().is_ok(), "a port number from 0 to 65535"),
        FlagKind::Address => (
            value.is_empty() || value.parse::<IpAddr>().is_ok(),
            "an IP address without brackets",
        ),
        FlagKind::Addresses => (
            flag.iter_items().all(|item| item.parse::<IpAddr>().is_ok()),
            "IP addresses without brackets or prefix lengths",
        ),
        FlagKind::Ranges => (
            flag.iter_items().all(|item| item.parse::<IpNet>().is_ok()),
            "a CIDR range such as 10.96.0.0/16, or one for each address family",
        ),
        FlagKind::Name | FlagKind::File | FlagKind::Text => return None,
    };
    (!is_valid).then_some(expected)
}

/// Returns whether Go's `time.ParseDuration` accepts `text`.
fn is_go_duration(text: &str) -> bool {
    let text = text.trim_start_matches(['+', '-']);
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut units = text.split(is_numeric).filter(|unit| !unit.is_empty());
    let has_valid_units = units.all(|unit| matches!(unit, "ns" | "us" | "µs" | "ms" | "s" | "m" | "h"));
    text == "0" || (text.starts_with(is_numeric) && !text.ends_with(is_numeric) && has_valid_units)
}

fn check_enum_value(flag: &Flag, component: Component, report: &mut Report) {
    let mut enum_flags = ENUM_FLAGS.into_iter();
    let Some((_, _, valid_values)) = enum_flags.find(|(owner, name, _)| *owner == component && *name == flag.name)
    else {
        return;
    };
    for item in flag.iter_items().filter(|item| !valid_values.contains(item)) {
        let help = match valid_values {
            [only_value] => format!("the only supported value is `{only_value}`"),
            _ => format_suggestion(item, valid_values),
        };
        report_invalid_value(flag, item, component, help, report);
    }
}

fn check_node_labels(flag: &Flag, report: &mut Report) {
    for item in flag.iter_items() {
        let key = item.split('=').next().unwrap_or_default();
        if is_reserved_label(key) {
            let message = format!("the kubelet exits because it is not allowed to set the label `{key}`");
            report
                .add_error(FLAG_VALUE, &flag.origin, message)
                .set_help("in a site, set the label under `labels`");
        }
    }
}

fn check_positional_arguments(process: &Process, report: &mut Report) {
    for argument in &process.positional_arguments {
        if argument.text.contains(UNKNOWN_MARKER) || reject_placeholder(&argument.text, &argument.origin, report) {
            continue;
        }
        let message = format!(
            "{} exits on the argument `{}`, which is not a flag",
            process.component, argument.text
        );
        report
            .add_error(FLAG_VALUE, &argument.origin, message)
            .set_help("join a boolean flag and its value with `=`, and quote a value that contains spaces");
    }
}

fn check_required_api_server_flags(process: &Process, report: &mut Report) {
    let mut required_flags = vec!["etcd-servers"];
    if process
        .launch
        .release
        .is_some_and(|release| release >= SERVICE_ACCOUNT_FLAGS_RELEASE)
        && process.is_flag_absent("service-account-signing-endpoint")
    {
        required_flags.extend(SERVICE_ACCOUNT_FLAGS);
    }
    for name in required_flags {
        if process.is_flag_absent(name) {
            let message = format!("kube-apiserver exits without `--{name}`");
            report.add_error(FLAG_CONFLICT, &process.origin.with_item(name), message);
        }
    }
}

fn check_authorization_flags(process: &Process, report: &mut Report) {
    if let Some(mode_flag) = process.get_known_flag("authorization-mode")
        && let Some(config_flag) = process.get_known_flag("authorization-config")
    {
        let message = format!(
            "kube-apiserver exits when it has both {} and {}",
            config_flag.format_name(),
            mode_flag.format_name()
        );
        report
            .add_error(FLAG_CONFLICT, &config_flag.origin, message)
            .set_help("in a site, remove the second flag with `authorization-mode: null`");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requires_unit_in_nonzero_duration() {
        assert!(["0", "1h30m", "-1.5s", "100ms"].into_iter().all(is_go_duration));
        assert!(!["", "30", "1d", "s", "5m30"].into_iter().any(is_go_duration));
    }
}
