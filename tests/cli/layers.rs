//! The order of layers, `match`, references, includes and `explain`. `src/site/merge_rules.rs` tests the merge rules.

use crate::support::{LAB_SITE, Site, assert_contains, assert_not_contains};

/// Returns the merged `ntp` of `machine`. Each layer appends its own name, so the list shows the layer order.
fn get_layer_order(site: &Site, machine: &str) -> String {
    let explanation = site.expect_success(&format!("explain {machine} ntp"));
    explanation.lines().next().unwrap().into()
}

fn create_site_with_profiles(defaults: &str, worker_lines: &str, profiles: &str) -> Site {
    let site = Site::create_lab("", defaults, worker_lines);
    site.write_file(
        "site.yaml",
        format!("{}profiles:\n{profiles}", site.read_file("site.yaml")),
    );
    site
}

#[test]
fn orders_defaults_matches_extends_and_machine() {
    let site = create_site_with_profiles(
        "ntp: defaults",
        "extends: [named]\nntp: machine",
        "  named: {extends: [parent, other], ntp: named}
  first: {match: {role: worker}, extends: [parent], ntp: first}
  second: {match: {name: 'w*'}, ntp: second}
  parent: {ntp: parent}
  other: {ntp: other}",
    );
    assert_eq!(
        get_layer_order(&site, "w1"),
        "ntp = [defaults, parent, first, second, other, named, machine]"
    );
    assert_eq!(get_layer_order(&site, "cp1"), "ntp = defaults");
}

#[test]
fn requires_all_match_conditions_and_ignores_other_matches() {
    let site = create_site_with_profiles(
        "ntp: defaults\nparams: {rack: r1, host: '{{machine.name}}'}",
        "extends: [racked]",
        "  racked: {params: {rack: r2}}
  both: {match: {role: worker, os: fcos}, ntp: both, params: {rack: r3}}
  rack2: {match: {params: {rack: [r2, r9]}}, ntp: rack2}
  rack3: {match: {params: {rack: r3}}, ntp: rack3}
  host: {match: {params: {host: w2}}, ntp: host}",
    );
    assert_eq!(get_layer_order(&site, "w1"), "ntp = [defaults, rack2]");
    assert_eq!(get_layer_order(&site, "w2"), "ntp = [defaults, both, host]");
}

#[test]
fn resolves_references_after_merging() {
    let inline = r"'{{params.rack}} {{machine.name}} {{machine.ip}} {{cluster.service_cidr}} \{{x}} ${y}'";
    let defaults =
        format!("params: {{rack: r1}}\nstorage: {{files: [{{path: /etc/where, contents: {{inline: {inline}}}}}]}}");
    let site = Site::create_lab("", &defaults, "params: {rack: 1.30}");
    assert_eq!(
        site.render_file("w1", "/etc/where"),
        "1.30 w1 192.0.2.21 10.96.0.0/16 {{x}} ${y}"
    );
}

#[test]
fn renders_user_template_and_reports_error_location() {
    let site = Site::create_lab(
        "",
        "",
        "params: {disks: [a, b]}\nstorage: {files: [{path: /etc/disks, contents: {template: disks.hbs}}]}",
    );
    site.write_file(
        "disks.hbs",
        "{{#each params.disks}}\r\n{{../machine.name}} {{this}}\r\n{{/each}}\r\n",
    );
    assert_eq!(site.render_file("w1", "/etc/disks"), "w1 a\nw1 b\n");
    site.write_file("disks.hbs", "fine\n{{params.dsiks}}\n");
    assert_contains(&site.expect_build_failure(), "disks.hbs:2:1");
}

#[test]
fn overrides_part_of_builtin_file_or_unit() {
    let layer = "storage: {files: [{path: /etc/hostname, mode: 0444}]}
systemd: {units: [{name: kubelet.service, dropins: [{name: nice.conf, contents: \"[Service]\\nNice=-5\\n\"}]}]}";
    let site = Site::create_lab("", "", layer);
    assert_eq!(site.render_file("w1", "/etc/hostname"), "w1\n");
    assert_eq!(
        site.render_config("w1").find_file("/etc/hostname").unwrap().mode,
        Some(0o444)
    );
    let unit = site.expect_success("show w1 kubelet.service");
    assert_contains(&unit, "ExecStart=");
    assert_contains(&unit, "Nice=-5");
}

#[test]
fn includes_shared_profiles_and_rejects_shared_cluster_identity() {
    let site = Site::from_text(&format!("include: shared/profiles.yaml\n{LAB_SITE}"));
    let shared = "defaults: {os: fcos, waive: [end-of-life], ssh_keys: {file: team.pub}}\nprofiles: {unused-here: {}, workers: {match: {role: worker}, ntp: shared}}\n";
    site.write_file("shared/profiles.yaml", shared)
        .write_file("shared/team.pub", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 team\n");
    site.expect_success("check --strict");
    assert_eq!(get_layer_order(&site, "w1"), "ntp = shared");
    assert_contains(&site.expect_success("explain w1 os"), "os = flatcar");

    for key in ["name: old", "vip: 192.0.2.10", "endpoint: api.old.example.org"] {
        site.write_file("shared/profiles.yaml", format!("{shared}cluster: {{{key}}}"));
        assert_contains(&site.expect_build_failure(), "cannot be set here");
    }
}

#[test]
fn explains_each_layer_that_sets_value() {
    let site = Site::copy_example("datacenter");
    insta::assert_snapshot!(site.expect_success("explain store-1 params") + &site.expect_success("explain store-1 network.dns"), @r"
    params.rack = r2
      r2  machine, datacenter.csv:4
      r1  defaults, site.yaml:20
    params.router = 198.51.100.1
      198.51.100.1  profile rack2, site.yaml:42
      192.0.2.1  defaults, site.yaml:21
    network.dns = [198.51.100.53]
      replaced with [198.51.100.53]  profile rack2, site.yaml:44
      [192.0.2.53]  defaults, site.yaml:26
    ");
    assert_contains(
        &site.expect_success("explain cp1 flags.etcd.quota-backend-bytes"),
        "built-in profile, <built-in>/etcd.yaml:",
    );
    assert_contains(
        &site.expect_success("explain cp1 flags.apiserver.advertise-address"),
        "192.0.2.11  derived",
    );
    assert_not_contains(&site.expect_success("explain w1"), "derived");
    assert_contains(
        &site.expect_exit_code("explain w1 network.dsn", 1),
        "did you mean `network.dns`?",
    );
}
