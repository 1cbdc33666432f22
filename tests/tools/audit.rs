//! Compares the `ignition` rule with `ignition-validate`.

use std::process::Command;

use firesteel::diagnostic::Source;
use firesteel::tree::yaml;
use serde_json::json;

use crate::support::Site;
use crate::support::audit::audit_configs;

#[test]
fn rejects_same_configs_as_ignition_validate() {
    let format_file = |fields: &str| format!("storage: {{files: [{{path: /etc/a, {fields}}}]}}");
    let format_unit = |contents: &str| format!("systemd: {{units: [{{name: a.service, contents: \"{contents}\"}}]}}");
    let format_disk =
        |partitions: &str| format!("storage: {{disks: [{{device: /dev/vdb, partitions: [{partitions}]}}]}}");
    let cases = [
        "storage: {files: [{path: etc/a}]}".into(),
        "storage: {files: [{path: /etc//a}]}".into(),
        "storage: {files: [{path: /etc/a}], directories: [{path: /etc/a}]}".into(),
        "storage: {files: [{path: /etc/a/b}], links: [{path: /etc/a, target: /var}]}".into(),
        "storage: {links: [{path: /etc/a}]}".into(),
        format_file("mode: 99999"),
        format_file("mode: 420"),
        format_file("overwrite: true"),
        format_file("user: {id: 1, name: a}"),
        format_file("contents: {source: 'ftp://example.org/a'}"),
        format_file("contents: {source: 'data:,a b'}"),
        format_file("contents: {source: 'data:,a%20b'}"),
        format_file("contents: {source: 'data:,{a}'}"),
        format_file("contents: {source: 'data:,a=b&c;d/e?f:g@h+i$j!k*(l)~'}"),
        format_file("contents: {source: 'data:;base64,!'}"),
        format_file("contents: {source: 'data:,a', compression: xz}"),
        format_file("contents: {source: 'data:,a', verification: {hash: sha256-00}}"),
        format_file("contents: {source: 'data:,a', httpHeaders: [{name: a, value: b}]}"),
        "systemd: {units: [{name: a}]}".into(),
        "systemd: {units: [{name: a.service}, {name: a.service}]}".into(),
        "systemd: {units: [{name: a.service, dropins: [{name: b}]}]}".into(),
        format_unit("[Unit]\\nno setting\\n"),
        format_unit("[Unit\\n"),
        format_unit("stray\\n[Unit]\\nA=b \\\\\\n  c\\n"),
        format_unit(&format!("[Unit]\\nA={}\\n", "b".repeat(2000))),
        format_unit(&format!("[Unit]\\nA={}\\n", "b".repeat(2100))),
        "passwd: {users: [{name: a}, {name: a}]}".into(),
        format_disk("{number: 1, sizeMiB: 10}, {label: b}"),
        format_disk("{sizeMiB: 10}"),
        format_disk("{number: 1, label: 'a:b'}"),
        format_disk("{number: 1, startMiB: 1, sizeMiB: 10}, {number: 2, startMiB: 10, sizeMiB: 10}"),
        format_disk("{number: 1, startMiB: 1, sizeMiB: 10}, {number: 2, startMiB: 11, sizeMiB: 10}"),
        format_disk("{number: 1, typeGuid: linux}"),
        "storage: {raid: [{name: a, level: raid7, devices: [/dev/vdb]}]}".into(),
        "storage: {luks: [{name: a, device: vdb}]}".into(),
        "storage: {filesystems: [{device: /dev/vdb, format: xfs, label: thirteen-long}]}".into(),
        "storage: {filesystems: [{device: /dev/vdb, format: ext4, label: thirteen-long}]}".into(),
        "storage: {filesystems: [{device: /dev/vdb, path: /var/a}]}".into(),
    ];
    let site = Site::create_empty();
    for case in cases {
        let mut config = yaml::parse_document(Source::from_text("case.yaml", &case))
            .unwrap()
            .to_json();
        config["ignition"] = json!({"version": "3.3.0"});
        site.write_file("case.ign", config.to_string());
        let validator_output = Command::new("ignition-validate")
            .arg(site.get_path("case.ign"))
            .output()
            .expect("failed to run ignition-validate");
        let findings = audit_configs(&[config], "");
        assert_eq!(
            findings.contains("error ignition"),
            !validator_output.status.success(),
            "{case}\n{findings}"
        );
    }
}
