//! The settings of etcd's scripts, and the flag overrides that the scripts do not support.

use firesteel::ignition::Owner;

use crate::support::{HA_SITE, Site, assert_contains};

const SETTINGS_PATH: &str = "/etc/firesteel/etcd/settings";

#[test]
fn selects_bootstrap_member_by_name() {
    let site = Site::from_text(HA_SITE);
    site.edit_site("name: e3", "name: a3");
    for machine in ["e1", "e2", "a3"] {
        assert_contains(&site.render_file(machine, SETTINGS_PATH), "bootstrap_member=a3\n");
    }
}

#[test]
fn applies_overrides_to_scripts_and_probe() {
    let flags = "flags: {etcd: {data-dir: /var/etcd data, listen-metrics-urls: 'http://127.0.0.1:9379'}}";
    let site = Site::create_lab("", &format!("{flags}\nprobes: {{etcd: {{failures: 5}}}}"), "");
    assert_contains(
        &site.render_file("cp1", SETTINGS_PATH),
        "wal_dir='/var/etcd data/member/wal'\n",
    );
    let probe_unit = site.render_file("cp1", "firesteel-etcd-probe.service");
    assert_contains(&probe_unit, "http://127.0.0.1:9379/livez \\\n  10 10 15 5\n");
}

#[test]
fn rejects_overrides_that_break_membership() {
    for (flag, expected) in [
        ("initial-cluster-state: new", "is computed at boot"),
        ("force-new-cluster: true", "would split the cluster"),
        ("data-dir: null", "cannot be removed"),
        ("name: 'a,b'", "is not a valid DNS name"),
        (
            "initial-advertise-peer-urls: 'https://a:1,https://b:1'",
            "must be one URL",
        ),
    ] {
        let messages = Site::create_lab("", &format!("flags: {{etcd: {{{flag}}}}}"), "").expect_build_failure();
        assert_contains(&messages, expected);
        assert_contains(&messages, flag);
    }
}

#[test]
fn queries_every_controller_before_bootstrap() {
    let expected =
        "api_urls=(https://192.0.2.10:6443 https://192.0.2.11:6443 https://192.0.2.12:6443 https://192.0.2.13:6443)\n";
    assert_contains(&Site::from_text(HA_SITE).render_file("e1", SETTINGS_PATH), expected);
}

#[test]
fn sends_worker_announcements_to_every_member() {
    let unit = Site::from_text(HA_SITE).render_file("w1", "firesteel-announce.service");
    for address in ["192.0.2.31", "192.0.2.32", "192.0.2.33"] {
        assert_contains(&unit, &format!("UDP4-SENDTO:{address}:2380"));
    }
}

/// CIS 1.1.19.
#[test]
fn assigns_pki_files_to_root() {
    let config = Site::create_lab("", "", "").render_config("cp1");
    let mut pki_files = config.storage.files;
    pki_files.retain(|file| file.path.starts_with("/etc/kubernetes/pki/"));
    assert!(pki_files.iter().any(|file| file.path.ends_with("etcd/server.key")));
    for file in pki_files {
        assert_eq!(file.user, Owner::default(), "{}", file.path);
        assert_eq!(file.group, Owner::default(), "{}", file.path);
    }
}
