//! Ignition's rules for disks, RAID arrays, LUKS volumes and file systems.

use serde_json::Value as Json;

use super::violations::{check_unique_keys, find_duplicate_value, find_path_violation, is_set, report_violations};
use crate::ignition::Storage;
use crate::verify::finding::Report;
use crate::verify::location::Origin;

const MAX_LABEL_BYTES_BY_FORMAT: [(&str, usize); 6] = [
    ("ext4", 16),
    ("btrfs", 256),
    ("xfs", 12),
    ("swap", 15),
    ("vfat", 11),
    ("none", usize::MAX),
];
const MAX_PARTITION_LABEL_BYTES: usize = 36;
const MAX_LUKS_LABEL_BYTES: usize = 47;
const NON_REDUNDANT_RAID_LEVELS: [&str; 4] = ["linear", "raid0", "0", "stripe"];
const REDUNDANT_RAID_LEVELS: [&str; 11] = [
    "raid1", "1", "mirror", "raid4", "4", "raid5", "5", "raid6", "6", "raid10", "10",
];

pub fn check_block_devices(storage: &Storage, report: &mut Report) {
    check_section(
        &["storage", "disks"],
        &storage.disks,
        "device",
        find_disk_violations,
        report,
    );
    check_section(
        &["storage", "raid"],
        &storage.raid,
        "name",
        find_raid_violations,
        report,
    );
    check_section(
        &["storage", "luks"],
        &storage.luks,
        "name",
        find_luks_violations,
        report,
    );
    check_section(
        &["storage", "filesystems"],
        &storage.filesystems,
        "device",
        find_filesystem_violations,
        report,
    );
}

/// Checks the `entries` of `section`, each of which is identified by its `key_field`.
fn check_section(
    section: &'static [&'static str],
    entries: &[Json],
    key_field: &str,
    find_violations: fn(&Json) -> Vec<String>,
    report: &mut Report,
) {
    let origin = Origin::from_section(section);
    check_unique_keys(entries, key_field, &origin, report);
    for entry in entries {
        let key = get_string(entry, key_field);
        let add_context = |violation| format!("in `{}`, {key}: {violation}", origin.location);
        report_violations(find_violations(entry).into_iter().map(add_context), &origin, report);
    }
}

fn get_string<'a>(entry: &'a Json, field: &str) -> &'a str {
    entry[field].as_str().unwrap_or_default()
}

fn get_list<'a>(entry: &'a Json, field: &str) -> &'a [Json] {
    entry[field].as_array().map_or(&[], Vec::as_slice)
}

fn find_disk_violations(disk: &Json) -> Vec<String> {
    let partitions = get_list(disk, "partitions");
    let mut violations = Vec::from_iter(find_path_violation(get_string(disk, "device")));
    for field in ["number", "label"] {
        if let Some(value) = find_duplicate_value(partitions, field) {
            violations.push(format!("two partitions have the {field} {value}"));
        }
    }
    if has_overlapping_partitions(partitions) {
        violations.push("two partitions overlap".into());
    }
    let deletes_partition = partitions.iter().any(|partition| partition["shouldExist"] == false);
    if deletes_partition && !partitions.iter().all(|partition| is_set(&partition["number"])) {
        violations.push("if a partition is deleted, every partition needs a number".into());
    }
    violations.extend(partitions.iter().flat_map(find_partition_violations));
    violations
}

fn has_overlapping_partitions(partitions: &[Json]) -> bool {
    let mut extents = Vec::new();
    for partition in partitions {
        // A start of 0 selects the largest free block.
        if let (Some(start @ 1..), Some(size)) = (partition["startMiB"].as_u64(), partition["sizeMiB"].as_u64()) {
            extents.push((start, size.max(1)));
        }
    }
    extents.sort_unstable();
    extents
        .array_windows()
        .any(|[(start, size), (next_start, _)]| next_start - start < *size)
}

fn find_partition_violations(partition: &Json) -> Vec<String> {
    let mut violations = Vec::new();
    if !is_set(&partition["number"]) && partition["label"].is_null() {
        violations.push("a partition needs a number or a label".into());
    }
    let property_fields = ["label", "typeGuid", "guid", "startMiB", "sizeMiB"];
    if partition["shouldExist"] == false && property_fields.iter().any(|field| !partition[field].is_null()) {
        violations.push("a deleted partition may have only a number".into());
    }
    let label = get_string(partition, "label");
    if label.len() > MAX_PARTITION_LABEL_BYTES || label.contains(':') {
        violations.push(format!(
            "the label `{label}` must be at most {MAX_PARTITION_LABEL_BYTES} bytes, with no colon"
        ));
    }
    let guids = [get_string(partition, "guid"), get_string(partition, "typeGuid")];
    if let Some(guid) = guids.into_iter().find(|guid| !guid.is_empty() && !is_valid_guid(guid)) {
        violations.push(format!("`{guid}` is not a GUID"));
    }
    violations
}

fn is_valid_guid(text: &str) -> bool {
    let has_valid_groups = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    has_valid_groups
        && text
            .chars()
            .all(|character| character == '-' || character.is_ascii_hexdigit())
}

fn find_raid_violations(array: &Json) -> Vec<String> {
    let mut violations = Vec::new();
    let level = get_string(array, "level");
    if NON_REDUNDANT_RAID_LEVELS.contains(&level) {
        if is_set(&array["spares"]) {
            violations.push(format!("the RAID level `{level}` does not support spares"));
        }
    } else if !REDUNDANT_RAID_LEVELS.contains(&level) {
        violations.push(format!("`{level}` is not a RAID level, such as raid1"));
    }
    let devices = get_list(array, "devices");
    if devices.is_empty() {
        violations.push("the array has no devices".into());
    }
    for device in devices {
        violations.extend(find_path_violation(device.as_str().unwrap_or_default()));
    }
    violations
}

fn find_luks_violations(volume: &Json) -> Vec<String> {
    let mut violations = Vec::from_iter(find_path_violation(get_string(volume, "device")));
    if get_string(volume, "name").contains('/') {
        violations.push("the name must not contain a slash".into());
    }
    if get_string(volume, "label").len() > MAX_LUKS_LABEL_BYTES {
        violations.push(format!("the label must be at most {MAX_LUKS_LABEL_BYTES} bytes"));
    }
    violations.extend(find_clevis_violations(&volume["clevis"]));
    violations
}

fn find_clevis_violations(clevis: &Json) -> Vec<String> {
    let mut violations = Vec::new();
    let custom_pin = get_string(&clevis["custom"], "pin");
    let has_custom_pin = !custom_pin.is_empty();
    if has_custom_pin && ["tang", "tpm2", "threshold"].iter().any(|field| is_set(&clevis[field])) {
        violations.push("`custom` cannot be combined with other fields of `clevis`".into());
    }
    if has_custom_pin != is_set(&clevis["custom"]["config"]) {
        violations.push("`custom` needs both `pin` and `config`".into());
    }
    if !matches!(custom_pin, "" | "tpm2" | "tang" | "sss") {
        violations.push("`pin` must be tpm2, tang or sss".into());
    }
    let is_valid_server =
        |server: &Json| get_string(server, "url").starts_with("http") && is_set(&server["thumbprint"]);
    if !get_list(clevis, "tang").iter().all(is_valid_server) {
        violations.push("a Tang server needs an HTTP URL and a thumbprint".into());
    }
    violations
}

fn find_filesystem_violations(filesystem: &Json) -> Vec<String> {
    let mut violations = Vec::from_iter(find_path_violation(get_string(filesystem, "device")));
    let mount_point = get_string(filesystem, "path");
    if !mount_point.is_empty() {
        violations.extend(find_path_violation(mount_point));
    }
    let format = get_string(filesystem, "format");
    if format.is_empty() {
        let property_fields = ["path", "label", "uuid", "wipeFilesystem", "options", "mountOptions"];
        if property_fields.iter().any(|field| is_set(&filesystem[field])) {
            violations.push("`format` is required".into());
        }
    } else if let Some((_, max_bytes)) = MAX_LABEL_BYTES_BY_FORMAT.into_iter().find(|(name, _)| *name == format) {
        if get_string(filesystem, "label").len() > max_bytes {
            violations.push(format!("a label on {format} must be at most {max_bytes} bytes"));
        }
    } else {
        violations.push(format!("`{format}` is not ext4, xfs, btrfs, vfat, swap or none"));
    }
    violations
}
