//! Parsing, merging and references in site files, CSV machine lists and templates.

mod blank_keys;
mod csv;
pub mod fixtures;
mod set_flags;
mod templates;

use crate::support::{LAB_SITE, Site, assert_contains, assert_not_contains};
use fixtures::{APISERVER_MANIFEST, parse_yaml};

#[test]
fn resolves_version_references_to_exact_versions() {
    let cluster = "cluster:
  name: Lab
  downloads:
    kubelet: {url: 'https://mirror.example.org/{{cluster.name}}/v{{cluster.kubernetes}}/kubelet'}
    etcd: {url: 'https://mirror.example.org/v{{cluster.etcd.version}}/etcd.tar.gz'}
  images: {apiserver: 'registry.example.org/kube-apiserver:v{{cluster.kubernetes}}'}
";
    for release in ["  kubernetes: 1.35\n", "  kubernetes: v1.35\n", ""] {
        let site = Site::from_text(&format!(
            "{cluster}{release}{}",
            &LAB_SITE[LAB_SITE.find("defaults:").unwrap()..]
        ));
        for (program, prefix) in [
            ("kubelet", "mirror.example.org/lab/v"),
            ("etcd", "mirror.example.org/v"),
        ] {
            let download = site.render_file("cp1", &format!("/etc/firesteel/downloads/{program}.env"));
            let version = download.lines().find_map(|line| line.strip_prefix("VERSION=")).unwrap();
            assert_eq!(version.split('.').count(), 3);
            assert_contains(&download, &format!("{prefix}{version}/{program}"));
            if program == "kubelet" {
                let pod = parse_yaml(&site.render_file("cp1", APISERVER_MANIFEST));
                assert_eq!(
                    pod["spec"]["containers"][0]["image"],
                    format!("registry.example.org/kube-apiserver:v{version}")
                );
            }
        }
    }
}

#[test]
fn resolves_address_references_to_canonical_form() {
    let site = Site::from_text(
        "cluster: {name: six, cni: Routed, vip: '2001:DB8::0009', pod_cidr: 'fd00:1::/56', service_cidr: 'fd00:2::/112'}
machines:
  - name: cp1
    roles: [controller, etcd]
    params: {index: 11}
    mac: '52-54-00-00-00-{{params.index}}'
    address: '2001:0DB8::00{{params.index}}/64'
    storage:
      files:
        - path: /etc/example
          contents: {inline: '{{cluster.cni}} {{cluster.vip}} {{machine.mac}} {{machine.ip}} {{machine.address}}'}",
    );
    assert_eq!(
        site.render_file("cp1", "/etc/example"),
        "routed 2001:db8::9 52:54:00:00:00:11 2001:db8::11 2001:db8::11/64"
    );
}

#[test]
fn keeps_two_default_routes_that_override_one() {
    let routes = "[{to: 0.0.0.0/0, via: 192.0.2.3, metric: 2000}, {to: 0.0.0.0/0, via: 192.0.2.4, metric: 3000}]";
    let site = Site::create_lab("", "", &format!("network: {{routes: {routes}}}"));
    site.edit_site(
        "    dns:",
        "    routes: [{to: 0.0.0.0/0, via: 192.0.2.2, metric: 1500}]\n    dns:",
    );
    let config = site.render_config("w1");
    let network_files = config
        .storage
        .files
        .iter()
        .filter(|file| file.path.ends_with(".network"));
    let text: String = network_files
        .map(|file| String::from_utf8(file.contents.decode_contents().unwrap()).unwrap())
        .collect();
    assert_contains(&text, "Gateway=192.0.2.3\nMetric=2000\n");
    assert_contains(&text, "Gateway=192.0.2.4\nMetric=3000\n");
    assert_not_contains(&text, "Gateway=192.0.2.2\n");
}

#[test]
fn rejects_duplicate_overrides_of_inherited_entry() {
    for (section, list, item_template, name) in [
        (
            "storage",
            "files",
            "{path: /etc/a, contents: {inline: VALUE}}",
            "/etc/a",
        ),
        (
            "systemd",
            "units",
            "{name: a.service, contents: \"[Unit]\\nDescription=VALUE\\n\"}",
            "a.service",
        ),
        ("passwd", "users", "{name: alice, gecos: VALUE}", "alice"),
        (
            "storage",
            "filesystems",
            "{device: /dev/vdb, format: xfs, label: VALUE}",
            "/dev/vdb",
        ),
    ] {
        let create_layer = |values: &[&str]| {
            let items: Vec<_> = values
                .iter()
                .map(|value| item_template.replace("VALUE", value))
                .collect();
            format!("{section}: {{{list}: [{}]}}", items.join(", "))
        };
        Site::create_lab("", &create_layer(&["a"]), &create_layer(&["b"])).expect_success("check");
        assert_contains(
            &Site::create_lab("", &create_layer(&["a"]), &create_layer(&["b", "c"])).expect_build_failure(),
            name,
        );
    }
}

#[test]
fn adds_no_line_feed_to_block_scalar_at_end_of_file() {
    let header = "variant: flatcar\nversion: 1.0.0\nstorage:\n  files:\n    - path: /etc/token\n      contents:\n";
    for (block, expected) in [
        ("|\n          a", "a"),
        ("|+\n          a", "a"),
        (">\n          a", "a"),
        ("|\n          a\n", "a\n"),
    ] {
        let site = Site::create_lab("", "", "snippets: token.bu")
            .with_file("token.bu", format!("{header}        inline: {block}"));
        assert_eq!(site.render_file("w1", "/etc/token"), expected, "{block}");
    }
}
