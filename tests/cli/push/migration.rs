//! Format 1 of `inventory.json`. Version 0.1.0 wrote each `format-1/SITE/MACHINE.json` from the `site.yaml` in its directory.

use firesteel::ignition::{Config, Resource};
use firesteel::platform::paths::INVENTORY_FILE;
use firesteel::render::inventory::AppliedState;

use super::assert_push_refused;
use crate::support::push_fixture::install_machines;
use crate::support::{LAB_SITE, Site, assert_contains, assert_not_contains, read_config_text};

/// The name, the address and the format 1 inventory of a machine.
type Fixture = (&'static str, &'static str, &'static str);

const STACKED_MACHINES: [Fixture; 3] = [
    ("cp1", "192.0.2.11", include_str!("format-1/stacked/cp1.json")),
    ("w1", "192.0.2.21", include_str!("format-1/stacked/w1.json")),
    ("w2", "192.0.2.22", include_str!("format-1/stacked/w2.json")),
];
const EXTERNAL_MACHINES: [Fixture; 1] = [("cp1", "192.0.2.11", include_str!("format-1/external/cp1.json"))];

pub fn create_stacked_site() -> Site {
    let site = Site::from_text(include_str!("format-1/stacked/site.yaml"))
        .with_file("secrets.yaml", "user: {token: Xylophone1}\n");
    site.write_file("timeouts.ign", include_str!("format-1/stacked/timeouts.ign"));
    install_format_1(site, &STACKED_MACHINES)
}

fn create_external_site() -> Site {
    let site = Site::from_text(include_str!("format-1/external/site.yaml"));
    let etcd_client = Site::from_text(LAB_SITE).render_config("cp1");
    for (name, path) in [
        ("etcd-ca.crt", "etcd/ca.crt"),
        ("etcd-client.crt", "apiserver-etcd-client.crt"),
        ("etcd-client.key", "apiserver-etcd-client.key"),
    ] {
        site.write_file(
            name,
            read_config_text(&etcd_client, &format!("/etc/kubernetes/pki/{path}")),
        );
    }
    install_format_1(site, &EXTERNAL_MACHINES)
}

/// Builds `site`, and replaces the inventories on its machines and in its output directory with `fixtures`.
fn install_format_1(site: Site, fixtures: &[Fixture]) -> Site {
    install_machines(&site);
    for (name, address, json) in fixtures {
        site.write_file(&format!("hosts/{address}{INVENTORY_FILE}"), json);
        let config_path = format!("out/{name}.ign");
        let mut config: Config = serde_json::from_str(&site.read_file(&config_path)).unwrap();
        let file = config
            .storage
            .files
            .iter_mut()
            .find(|file| file.path == INVENTORY_FILE)
            .unwrap();
        file.contents = Resource::from_bytes(json);
        site.write_file(&config_path, config.to_json());
    }
    site
}

#[test]
fn migrates_every_field_without_precondition_errors() {
    for (site, fixtures) in [
        (create_stacked_site(), &STACKED_MACHINES[..]),
        (create_external_site(), &EXTERNAL_MACHINES),
    ] {
        let plan = site.expect_success("push --all --dry-run --ssh ./ssh");
        assert_eq!(
            plan.matches(&format!("  write    {INVENTORY_FILE}\n")).count(),
            fixtures.len()
        );
        assert_not_contains(&site.expect_success("diff"), "push cannot apply");
        for (name, _, json) in fixtures {
            let current_json = site.render_file(name, INVENTORY_FILE);
            assert!(
                current_json.starts_with(r#"{"format":2,"immutable":{"roles":["#),
                "{current_json}"
            );
            let current = AppliedState::parse_json(current_json.as_bytes()).unwrap();
            let migrated = AppliedState::parse_json(json.as_bytes()).unwrap();
            assert_eq!(migrated.immutable, current.immutable);
            assert!(migrated.first_boot.keys().eq(current.first_boot.keys()));
            assert_eq!(migrated.versions, current.versions);
            assert_eq!((migrated.labels, migrated.taints), (current.labels, current.taints));
            assert!(migrated.paths.contains("/etc/hostname") && migrated.units["kubelet.service"]);
        }
    }
}

#[test]
fn refuses_changes_to_migrated_settings() {
    let site = create_stacked_site();
    let original = site.read_file("site.yaml");
    for (machine, from, to, expected) in [
        (
            "cp1",
            "/var/etcd/wal",
            "/var/wal",
            "(WAL in /var/etcd/wal) to /var/etcd/data (WAL in /var/wal)",
        ),
        (
            "cp1",
            "prefix: /stacked",
            "prefix: /other",
            "from /stacked in the site's etcd to /other in",
        ),
        ("w1", "id: 100", "id: 101", "san (VLAN 100 on bond0) to"),
        ("w1", "802.3ad", "active-backup", "from bond0 (bond in mode 802.3ad)"),
        ("w1", "arm64", "amd64", "architecture from arm64 to amd64"),
        (
            "w1",
            "fd00:10:96::",
            "fd00:10:97::",
            "service range from 10.96.0.0/16, fd00:10:96::/112 to",
        ),
        ("w2", "[quiet, ", "[", "its kernel arguments"),
        ("w2", "\"private\\n\"", "other", "its fetched or appended files"),
    ] {
        site.write_file("site.yaml", &original).edit_site(from, to);
        assert_push_refused(&site, machine, expected);
    }
}

#[test]
fn applies_private_mode_to_appended_file_without_reinstall() {
    let site = create_stacked_site();
    site.write_file("hosts/192.0.2.22/etc/appended-secret", "Xylophone1\n");
    site.edit_site("/etc/appended-secret,", "/etc/appended-secret, mode: 0400,");
    assert_contains(
        &site.expect_success("push w2 --dry-run --ssh ./ssh"),
        "  write    /etc/appended-secret\n",
    );
}

#[test]
fn masks_removed_secret_by_migrated_line_numbers() {
    let site = create_stacked_site();
    let text = site.read_file("site.yaml");
    site.write_file("site.yaml", &text[..text.find("    snippets:").unwrap()]);
    site.write_file(
        "secrets.yaml",
        site.read_file("secrets.yaml").replace("Xylophone1", "Quagmire2"),
    );
    let diff = site.expect_success("diff w2");
    assert_contains(&diff, "removed kernel_arguments");
    assert_contains(&diff, "    -public\n    -<masked>\n");
    assert_not_contains(&diff, "Xylophone1");
}
