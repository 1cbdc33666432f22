//! Checks that shared settings are equal throughout a cluster, and that addresses are inside their ranges.

use std::net::IpAddr;

use ipnet::IpNet;

use super::fleet::{Cluster, Fleet};
use crate::verify::facts::endpoints::Service;
use crate::verify::facts::machine::{Facts, SharedSetting, SharedSettingKind};
use crate::verify::finding::{Report, Severity};
use crate::verify::location::Origin;
use crate::verify::rule_codes::{CERTIFICATE_TRUST, CLUSTER_AGREEMENT, KEY_MISMATCH};

/// A value that contradicts the prevailing value of a shared setting.
struct Conflict<'a> {
    kind: SharedSettingKind,
    origin: &'a Origin,
    message: String,
    prevailing: (&'a Facts, &'a SharedSetting),
}

pub fn check_consistency(machine: &Facts, fleet: &Fleet, report: &mut Report) {
    let cluster = fleet.get_cluster(machine);
    let settings = machine.shared_settings.iter();
    let setting_conflicts = settings.filter_map(|setting| find_setting_conflict(setting, cluster));
    let pod_blocks = machine.node.iter().flat_map(|node| &node.pod_blocks);
    let block_conflicts = pod_blocks.filter_map(|(block, origin)| find_pod_block_conflict(block, origin, cluster));
    for conflict in setting_conflicts.chain(block_conflicts) {
        let (other_machine, other_setting) = conflict.prevailing;
        let severity = Severity::from_certainty(fleet.is_same_cluster(machine, other_machine));
        report
            .add_finding(severity, CLUSTER_AGREEMENT, conflict.origin, conflict.message)
            .set_related(&other_machine.name, &other_setting.origin)
            .set_help(format_help(conflict.kind));
    }
    for server in fleet.iter_api_servers(machine) {
        check_token_signing_keys(machine, server, report);
        check_signing_ca(machine, server, report);
    }
}

fn find_setting_conflict<'a>(setting: &'a SharedSetting, cluster: &Cluster<'a>) -> Option<Conflict<'a>> {
    let SharedSetting {
        kind, value, origin, ..
    } = setting;
    let create_conflict = |message, prevailing| Conflict {
        kind: *kind,
        origin,
        message,
        prevailing,
    };
    let service_range = cluster.prevailing_settings.get(&SharedSettingKind::ServiceRange);

    if *kind == SharedSettingKind::DnsAddress
        && let Some(&prevailing @ (_, ranges)) = service_range
        && let Ok(ip) = value.parse::<IpAddr>()
        && !iter_ranges(ranges).any(|range| range.contains(&ip))
    {
        let message = format!("the DNS address {value} is outside the service range, {}", ranges.value);
        return Some(create_conflict(message, prevailing));
    }
    if let Some(&prevailing @ (other_machine, expected)) = cluster.prevailing_settings.get(kind)
        && expected.value != *value
    {
        let message = describe_difference(setting, expected, &other_machine.name);
        return Some(create_conflict(message, prevailing));
    }
    if *kind == SharedSettingKind::PodRange
        && let Some(&prevailing @ (_, ranges)) = service_range
        && has_overlapping_ranges(setting, ranges)
    {
        let message = format!("the pod range {value} overlaps the service range, {}", ranges.value);
        return Some(create_conflict(message, prevailing));
    }
    None
}

fn find_pod_block_conflict<'a>(block: &IpNet, origin: &'a Origin, cluster: &Cluster<'a>) -> Option<Conflict<'a>> {
    let kind = SharedSettingKind::PodRange;
    let prevailing @ (_, ranges) = *cluster.prevailing_settings.get(&kind)?;
    if iter_ranges(ranges).any(|range| range.contains(block)) {
        return None;
    }
    Some(Conflict {
        kind,
        origin,
        message: format!(
            "the node's pod block {block} is outside the pod range, {}",
            ranges.value
        ),
        prevailing,
    })
}

fn iter_ranges(setting: &SharedSetting) -> impl Iterator<Item = IpNet> {
    setting.value.split(',').filter_map(|range| range.parse().ok())
}

fn has_overlapping_ranges(left: &SharedSetting, right: &SharedSetting) -> bool {
    iter_ranges(left).any(|left_range| {
        iter_ranges(right).any(|right_range| left_range.contains(&right_range) || right_range.contains(&left_range))
    })
}

fn describe_difference(actual: &SharedSetting, expected: &SharedSetting, other_machine_name: &str) -> String {
    let other_location = format!("{} on {other_machine_name}", expected.origin.location);
    let setting_name = match actual.kind {
        SharedSettingKind::ServiceRange => "service range",
        SharedSettingKind::PodRange => "pod range",
        SharedSettingKind::DnsAddress => "DNS address",
        SharedSettingKind::Domain => "cluster domain",
        SharedSettingKind::VirtualAddress => "virtual address",
        // The values are digests of a secret file.
        SharedSettingKind::EncryptionConfig => return format!("the encryption config differs from {other_location}"),
    };
    format!(
        "the {setting_name} is {} here, but {} in {other_location}",
        actual.value, expected.value
    )
}

fn format_help(kind: SharedSettingKind) -> String {
    let site_key = match kind {
        SharedSettingKind::ServiceRange | SharedSettingKind::DnsAddress => "service_cidr",
        SharedSettingKind::PodRange => "pod_cidr",
        SharedSettingKind::Domain => "domain",
        SharedSettingKind::VirtualAddress => "vip",
        SharedSettingKind::EncryptionConfig => {
            return "use the same file on every controller, so that each can decrypt what the others write".into();
        }
    };
    format!("in a site, set only `cluster.{site_key}`, from which the other values are derived")
}

/// Checks that `server` accepts the service account tokens that `machine` signs.
fn check_token_signing_keys(machine: &Facts, server: &Facts, report: &mut Report) {
    let Some(api_server) = &server.api_server else { return };
    let Some((verification_keys, verification_origin)) = &api_server.token_verification_keys else {
        return;
    };
    for (key_id, origin) in &machine.token_signing_keys {
        if !verification_keys.contains(key_id) {
            let message = format!(
                "kube-apiserver on {} rejects service account tokens signed with this key",
                server.name
            );
            report
                .add_error(KEY_MISMATCH, origin, message)
                .set_related(&server.name, verification_origin)
                .set_help("add the public key to `--service-account-key-file`");
        }
    }
}

/// Checks that `server` trusts the node certificates that `machine` signs.
fn check_signing_ca(machine: &Facts, server: &Facts, report: &mut Report) {
    let Some(signing_ca) = &machine.signing_ca else { return };
    let mut listeners = server.iter_service_listeners(Service::Api);
    let Some(trust_store) = listeners.find_map(|listener| listener.tls.as_ref()?.trust_store.as_known()) else {
        return;
    };
    let signing_key_id = signing_ca.get_leaf().key_id;
    let has_ca_with_same_key = trust_store.ca_certificates.iter().any(|ca| ca.key_id == signing_key_id);
    if has_ca_with_same_key || trust_store.trusts_identity(signing_ca) {
        return;
    }
    let message = format!(
        "kube-controller-manager signs node certificates with {}, which kube-apiserver on {} does not trust",
        signing_ca.file.location, server.name
    );
    let severity = Severity::from_certainty(machine.is_from_firesteel);
    report
        .add_finding(severity, CERTIFICATE_TRUST, &signing_ca.origin, message)
        .set_related(&server.name, &trust_store.origin);
}
