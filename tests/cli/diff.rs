//! `diff` and `addons`.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::{HA_SITE, LAB_SITE, Site, assert_contains, assert_not_contains, read_config_text};

fn build_site(site: Site) -> Site {
    site.expect_success("build");
    site
}

/// Returns the output of `diff` after `lines` are added to `section` of the lab example.
fn run_diff_after_adding(section: &str, lines: &str) -> String {
    build_site(Site::from_text(LAB_SITE))
        .edit_site(section, &format!("{section}{lines}\n"))
        .expect_success("diff")
}

#[test]
fn exits_with_1_only_if_site_changed() {
    let site = build_site(Site::from_text(LAB_SITE));
    assert_eq!(site.expect_success("diff --exit-code"), "");
    site.edit_site("  name: lab\n", "  name: lab\n  extra_sans: [api.example.org]\n");
    let before = site.read_file("out/cp1.ign");
    assert_contains(
        &site.expect_exit_code("diff --exit-code", 1),
        "1 machine would change; `firesteel push` can update 1.",
    );
    assert_eq!(site.read_file("out/cp1.ign"), before);
}

#[test]
fn warns_that_running_machines_are_not_compared() {
    let site = build_site(Site::from_text(LAB_SITE));
    site.edit_site("  name: lab\n", "  name: lab\n  extra_sans: [api.example.org]\n")
        .expect_success("build");
    let messages = site.expect_exit_code("diff", 0);
    assert_contains(
        &messages,
        "The site renders the same configs as the last build. The running machines may differ",
    );
    assert_not_contains(&messages, "Nothing would change");
}

#[test]
fn shows_new_flag_as_one_line_and_restarts_one_pod() {
    let site = build_site(Site::from_text(HA_SITE));
    let diff = site
        .edit_site("defaults:\n", "defaults:\n  flags: {apiserver: {event-ttl: 4h}}\n")
        .expect_success("diff");
    assert!(
        diff.starts_with("cp1, cp2, cp3:\n  changed /etc/kubernetes/manifests/kube-apiserver.yaml\n"),
        "{diff}"
    );
    let changes: Vec<_> = diff
        .lines()
        .filter(|line| line.starts_with("    +") || line.starts_with("    -"))
        .collect();
    assert!(
        matches!(changes[..], [line] if line.contains("--event-ttl=4h")),
        "{diff}"
    );
    assert!(
        diff.ends_with("write the files, restart firesteel-vip.service, restart kube-apiserver\n\n"),
        "{diff}"
    );

    let colored = site
        .build_command("diff cp2")
        .env("CLICOLOR_FORCE", "1")
        .env_remove("NO_COLOR")
        .output()
        .unwrap();
    assert_contains(&String::from_utf8(colored.stdout).unwrap(), "\x1b[32m    +");
}

#[test]
fn restarts_only_dependents_of_changed_file() {
    for (section, lines, effects) in [
        (
            "  name: lab\n",
            "  extra_sans: [api.example.org]",
            ", restart kube-apiserver",
        ),
        (
            "  - name: w1\n",
            "    kubelet_config: {maxPods: 50}",
            ", restart kubelet.service",
        ),
        (
            "  - name: w1\n",
            "    ntp: [192.0.2.1]",
            ", restart systemd-timesyncd.service",
        ),
        (
            "  - name: w1\n",
            "    storage: {files: [{path: /etc/motd, contents: {inline: hi}}]}",
            "",
        ),
        (
            "  - name: cp1\n",
            "    flags: {scheduler: {v: 2}}",
            ", restart kube-scheduler",
        ),
    ] {
        let diff = run_diff_after_adding(section, lines);
        assert!(
            diff.ends_with(&format!("push can apply this: write the files{effects}\n\n")),
            "{diff}"
        );
    }
}

#[test]
fn describes_certificates_and_redacts_keys() {
    let diff = run_diff_after_adding("  name: lab\n", "  extra_sans: [api.example.org]");
    let added_line = diff
        .lines()
        .find(|line| line.starts_with("    +<certificate: "))
        .expect(&diff);
    assert_contains(added_line, "api.example.org");

    let site = build_site(Site::from_text(LAB_SITE));
    let diff = site
        .edit_site("roles: [worker]", "roles: [controller, worker]")
        .edit_site("  name: lab\n", "  name: lab\n  vip: 192.0.2.10\n")
        .expect_success("diff W1");
    assert_contains(&diff, "client-certificate-data: <certificate: ");
    let config = site.render_config("w1");
    for file in ["pki/ca.key", "pki/sa.key", "admin.conf", "apiserver/encryption.yaml"] {
        let text = read_config_text(&config, &format!("/etc/kubernetes/{file}"));
        let words = text.split(|c: char| c.is_whitespace() || c == '"');
        let mut encoded = words.filter(|word| word.len() > 40 && BASE64_STANDARD.decode(word).is_ok());
        assert_not_contains(&diff, encoded.next_back().unwrap());
    }
}

#[test]
fn reports_changes_that_require_reinstall() {
    for (from, to, expected_change) in [
        (
            "192.0.2.21/24",
            "192.0.2.29/24",
            "its address from 192.0.2.21/24 to 192.0.2.29/24",
        ),
        (
            "  - name: w1\n",
            "  - name: w1\n    storage: {disks: [{device: /dev/vdb, wipe_table: true}]}\n",
            "its disks",
        ),
        (
            "  - name: w1\n",
            "  - name: w1\n    kernel_arguments: {should_exist: [quiet]}\n",
            "its kernel arguments",
        ),
        (
            "  - name: cp1\n",
            "  - name: cp1\n    flags: {etcd: {data-dir: /var/etcd}}\n",
            "its etcd data directory",
        ),
        (
            "  name: lab\n",
            "  name: lab\n  service_cidr: 10.97.0.0/16\n",
            "its service range",
        ),
    ] {
        let diff = build_site(Site::from_text(LAB_SITE))
            .edit_site(from, to)
            .expect_success("diff");
        assert_contains(
            &diff,
            &format!("push cannot apply this: only a reinstall can change {expected_change}"),
        );
    }
}

#[test]
fn reports_only_added_and_removed_machines() {
    let diff = build_site(Site::from_text(LAB_SITE))
        .edit_site("name: w2", "name: w3")
        .expect_success("diff");
    assert_eq!(
        diff,
        "w3:\n  new in the site: boot it with its config\n\nw2:\n  no longer in the site: retire it, and wipe its disk\n\n"
    );
}

#[test]
fn redacts_old_new_and_removed_secrets() {
    let site = Site::create_lab(
        "registries: {registry.k8s.io: {username: me, password: '{{secrets.a}}'}}",
        "proxy: {https: 'http://me:{{secrets.a}}@192.0.2.1:3128'}
flags: {kubelet: {provider-id: '{{secrets.b}}'}}
kernel_arguments: {should_exist: ['token={{secrets.a}}']}
storage:
  files: [{path: /etc/open, mode: 0644, contents: {inline: \"shown\\n{{secrets.b}}\\n\"}}]
  luks: [{name: v, device: /dev/vdb, key_file: {inline: '{{secrets.a}}'}}]",
        "",
    );
    site.write_file("secrets.yaml", "user: {a: Xylophone1, b: 'Zucchini%\"1'}\n");
    site.expect_success("build");
    site.write_file(
        "secrets.yaml",
        site.read_file("secrets.yaml")
            .replace("Xylophone1", "Quagmire2")
            .replace("Zucchini", "Jacaranda"),
    );
    let rotated = site.expect_success("diff");
    assert_contains(&rotated, "changed /etc/open\n    differs only in a secret");

    site.write_file("site.yaml", LAB_SITE);
    let removed = site.expect_success("diff");
    assert_contains(&removed, "    -shown\n    -<masked>\n");
    for secret in ["Xylophone1", "Zucchini", "Quagmire2", "Jacaranda"] {
        for encoding in [
            secret.into(),
            BASE64_STANDARD.encode(secret),
            BASE64_STANDARD.encode(format!("me:{secret}")),
        ] {
            assert_not_contains(&format!("{rotated}{removed}"), &encoding[..8]);
        }
    }
}

#[test]
fn compares_two_site_copies_without_secrets() {
    let site = Site::create_lab(
        "registries: {registry.k8s.io: {username: me, password: '{{secrets.new}}'}}",
        "",
        "ntp: [192.0.2.1]",
    );
    site.write_file(
        "main/site.yaml",
        site.read_file("site.yaml")
            .replace("ntp: [192.0.2.1]", "ntp: [192.0.2.2]"),
    );
    let diff = site.expect_success("diff --against main");
    assert!(diff.starts_with("w1:\n"), "{diff}");
    assert_contains(&diff, "    -NTP=192.0.2.2\n    +NTP=192.0.2.1\n");
    assert!(!site.get_path("secrets.yaml").exists() && !site.get_path("firesteel.lock").exists());
    assert_contains(&site.expect_exit_code("diff", 1), "secrets.yaml is missing");
}

#[test]
fn prints_addon_manifests_in_order() {
    let site = Site::create_lab("cni: flannel\naddons: [custom.yaml]", "", "");
    site.write_file(
        "custom.yaml",
        "apiVersion: v1\nkind: Namespace\nmetadata: {name: custom}",
    );
    let manifests = site.expect_success("addons");
    let names: Vec<_> = manifests
        .lines()
        .filter_map(|line| line.strip_prefix("# ")?.strip_suffix(".yaml"))
        .collect();
    assert_eq!(
        names,
        ["00-rbac", "10-kube-proxy", "20-coredns", "30-flannel", "50-addon-001"]
    );
    assert!(manifests.ends_with("metadata: {name: custom}\n"));
}
