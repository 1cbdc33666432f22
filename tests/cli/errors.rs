//! Snapshots of the diagnostics for invalid sites. Each case is a modification of the lab example.

use crate::support::{HA_SITE, LAB_SITE, Site, assert_contains, assert_not_contains};

const SSH_KEY_SETTING: &str = "ssh_keys: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me";

fn create_cluster_site(lines: &str) -> Site {
    Site::create_lab(lines, "", "")
}

fn create_defaults_site(lines: &str) -> Site {
    Site::create_lab("", lines, "")
}

fn create_worker_site(lines: &str) -> Site {
    Site::create_lab("", "", lines)
}

fn edit_site(site: Site, from: &str, to: &str) -> Site {
    site.edit_site(from, to);
    site
}

fn create_edited_lab(from: &str, to: &str) -> Site {
    edit_site(Site::from_text(LAB_SITE), from, to)
}

/// Returns the title of each case, followed by the output of `run_case` for its site.
fn format_transcript<const N: usize>(cases: [(&str, Site); N], run_case: impl Fn(&Site) -> String) -> String {
    cases
        .iter()
        .map(|(title, site)| format!("### {title}\n{}", run_case(site)))
        .collect()
}

#[test]
fn reports_syntax_and_type_errors() {
    let cases = [
        (
            "unterminated reference",
            create_edited_lab("dns: [192.0.2.1]", r#"dns: ["{{params.resolver"]"#),
        ),
        (
            "shell-style reference",
            create_edited_lab("dns: [192.0.2.1]", r#"dns: ["${_param:resolver"]"#),
        ),
        (
            "unquoted reference",
            create_edited_lab("address: 192.0.2.21/24", "address: {{params.ip}}"),
        ),
        (
            "misspelled reference",
            create_worker_site("params: {rack: r1}\nlabels: {rack: '{{params.rakc}}'}"),
        ),
        ("misspelled key", create_cluster_site("service_cdir: 10.96.0.0/16")),
        ("misspelled blank key", create_worker_site("taint:")),
        ("duplicate key", create_worker_site("mac: 52:54:00:00:00:99")),
        ("tab indentation", create_edited_lab("  name: lab", "\tname: lab")),
        (
            "missing prefix length",
            create_edited_lab("192.0.2.21/24", "192.0.2.21"),
        ),
        ("missing address", create_edited_lab("    address: 192.0.2.21/24\n", "")),
        ("missing cluster name", create_edited_lab("  name: lab\n", "")),
        (
            "path traversal in a machine name",
            create_edited_lab("name: w1", "name: ../w1"),
        ),
        (
            "path instead of an SSH key",
            create_defaults_site("ssh_keys: ~/.ssh/id_ed25519.pub"),
        ),
        ("missing file", create_defaults_site("ssh_keys: {file: team.pub}")),
        (
            "decimal mode",
            create_worker_site("storage: {files: [{path: /etc/motd, mode: 644}]}"),
        ),
        ("unsupported release", create_edited_lab("1.36", "1.30")),
        ("patch version without a digest", create_edited_lab("1.36", "1.36.1")),
        ("empty file", Site::from_text("")),
    ];
    insta::assert_snapshot!(format_transcript(cases, Site::expect_build_failure));
}

#[test]
fn reports_cluster_consistency_errors() {
    let add_profiles = |site: Site, text: &str| edit_site(site, "machines:", &format!("profiles:\n{text}\nmachines:"));
    let cases = [
        (
            "misspelled profile",
            add_profiles(create_worker_site("extends: [lab-wroker]"), "  lab-worker: {}"),
        ),
        (
            "profile cycle",
            add_profiles(
                create_worker_site("extends: [a]"),
                "  a: {extends: [b]}\n  b: {extends: [a]}",
            ),
        ),
        ("duplicate name", create_edited_lab("name: w2", "name: W1")),
        (
            "duplicate MAC",
            create_edited_lab("52:54:00:00:00:22", "52-54-00-00-00-21"),
        ),
        ("duplicate address", create_edited_lab("192.0.2.22/24", "192.0.2.21/24")),
        (
            "vip equal to a machine's address",
            create_cluster_site("vip: 192.0.2.21"),
        ),
        ("vip in another subnet", create_cluster_site("vip: 198.51.100.10")),
        (
            "machine in the Service range",
            edit_site(
                Site::create_lab(
                    "service_cidr: 10.96.0.0/12\ncni: flannel",
                    "",
                    "network: {gateway: null}",
                ),
                "192.0.2.21/24",
                "10.100.0.20/24",
            ),
        ),
        (
            "too few pod blocks",
            create_cluster_site("cni: flannel\npod_cidr: 10.244.0.0/23"),
        ),
        (
            "unreachable gateway",
            create_edited_lab("gateway: 192.0.2.1", "gateway: 192.0.3.1"),
        ),
        (
            "unreachable next hop",
            create_worker_site("network: {routes: [{to: 203.0.113.0/24, via: 198.51.100.1}]}"),
        ),
        (
            "dedicated etcd on loopback",
            edit_site(Site::from_text(HA_SITE), "  vip:", "  etcd: {listen: loopback}\n  vip:"),
        ),
        (
            "two controllers without a vip or endpoint",
            create_edited_lab("roles: [worker]", "roles: [controller]"),
        ),
        ("no etcd", create_edited_lab("[controller, etcd]", "[controller]")),
        (
            "restricted label",
            create_worker_site("labels: {kubernetes.io/role: worker}"),
        ),
        ("diskless controller", create_defaults_site("install_disk: none")),
        ("waiver of an unknown rule", create_worker_site("waive: [no-logins]")),
    ];
    insta::assert_snapshot!(format_transcript(cases, Site::expect_build_failure));
}

fn indent_lines<'a>(lines: impl Iterator<Item = &'a str>, width: usize) -> String {
    lines.map(|line| format!("{:width$}{line}\n", "")).collect()
}

/// Returns a snippet that replaces the API server's manifest with one whose liveness probe uses a closed port.
fn create_invalid_probe_snippet() -> String {
    let header = "variant: flatcar
version: 1.0.0
storage:
  files:
    - path: /etc/kubernetes/manifests/kube-apiserver.yaml
      contents:
        inline: |
";
    let manifest = Site::from_text(LAB_SITE).render_file("cp1", "/etc/kubernetes/manifests/kube-apiserver.yaml");
    let (before_probe, probe) = manifest.split_once("livenessProbe").unwrap();
    let probe = probe.replacen("port: 6443", "port: 10253", 1);
    let manifest = format!("{before_probe}livenessProbe{probe}");
    format!("{header}{}", indent_lines(manifest.lines(), 10))
}

/// Returns a snippet whose drop-in makes etcd advertise an address on which it does not listen.
fn create_invalid_dropin_snippet() -> String {
    let header = "variant: flatcar
version: 1.0.0
systemd:
  units:
    - name: etcd.service
      dropins:
        - name: move.conf
          contents: |
            [Service]
            ExecStart=
";
    let unit = Site::from_text(LAB_SITE).render_file("cp1", "etcd.service");
    let is_command_line = |line: &&str| line.starts_with(['E', ' ']) && !line.starts_with("ExecStartPost");
    let command_lines = unit[unit.find("ExecStart=").unwrap()..]
        .lines()
        .take_while(is_command_line);
    let command = indent_lines(command_lines, 12).replace(
        "advertise-client-urls=https://127.0.0.1",
        "advertise-client-urls=https://192.0.2.11",
    );
    format!("{header}{command}")
}

#[test]
fn reports_component_configuration_errors() {
    let create_snippet_site = |contents: &str| {
        create_edited_lab("  - name: cp1\n", "  - name: cp1\n    snippets: [own.bu]\n").with_file("own.bu", contents)
    };
    let cases = [
        (
            "etcd2",
            create_defaults_site("flags: {apiserver: {storage-backend: etcd2}}"),
        ),
        (
            "anonymous-auth",
            create_defaults_site("flags: {apiserver: {anonymous-auth: false}}"),
        ),
        (
            "OIDC by flag",
            create_defaults_site("flags: {apiserver: {oidc-issuer-url: 'https://id.example.org'}}"),
        ),
        (
            "milliseconds instead of seconds",
            create_defaults_site("probes: {apiserver: {initial_delay: 15000}}"),
        ),
        (
            "removed flag",
            create_defaults_site("flags: {kubelet: {pod-infra-container-image: pause}}"),
        ),
        (
            "misspelled flag",
            create_defaults_site("flags: {etcd: {quota-backend-byte: 1}}"),
        ),
        (
            "range set by flag",
            create_defaults_site("flags: {apiserver: {service-cluster-ip-range: 10.32.0.0/24}}"),
        ),
        (
            "file not mounted in the pod",
            create_defaults_site("flags: {apiserver: {audit-policy-file: /etc/hostname}}"),
        ),
        (
            "snippet that probes a closed port",
            create_snippet_site(&create_invalid_probe_snippet()),
        ),
        (
            "drop-in that advertises another address",
            create_snippet_site(&create_invalid_dropin_snippet()),
        ),
        (
            "file under /usr",
            create_worker_site("storage: {files: [{path: /usr/local/bin/x, contents: {inline: x}}]}"),
        ),
    ];
    insta::assert_snapshot!(format_transcript(cases, Site::expect_build_failure));
}

#[test]
fn reports_warnings() {
    let add_ssh_key = |site: Site| edit_site(site, "defaults:\n", &format!("defaults:\n  {SSH_KEY_SETTING}\n"));
    // Appended to the last machine, so that no line number changes.
    let waive_end_of_life = |site: &Site| {
        site.write_file("site.yaml", site.read_file("site.yaml") + "    waive: [end-of-life]\n");
    };
    let cases = [
        ("no login credentials", Site::from_text(LAB_SITE)),
        (
            "even number of etcd members",
            add_ssh_key(create_edited_lab("roles: [worker]", "roles: [worker, etcd]")),
        ),
        (
            "four name servers",
            add_ssh_key(create_edited_lab(
                "[192.0.2.1]",
                "[192.0.2.1, 192.0.2.2, 192.0.2.3, 192.0.2.4]",
            )),
        ),
        (
            "no [Install]",
            add_ssh_key(create_worker_site(
                "systemd: {units: [{name: a.service, enabled: true, contents: \"[Service]\\nExecStart=/usr/bin/true\\n\"}]}",
            )),
        ),
        (
            "unused profile",
            add_ssh_key(create_edited_lab("machines:", "profiles: {spare: {}}\nmachines:")),
        ),
        (
            "unstable disk name",
            add_ssh_key(create_worker_site("install_disk: /dev/sda")),
        ),
    ];
    cases.iter().for_each(|(_, site)| waive_end_of_life(site));
    insta::assert_snapshot!(format_transcript(cases, |site| site.expect_exit_code("check --strict", 1)));
}

#[test]
fn reports_independent_errors_together_and_shared_error_once() {
    let site = Site::create_lab("dommain: x", "auto_reboot: maybe", "taints: [oops]\nlables: {}");
    let messages = site
        .edit_site("192.0.2.22/24", "192.0.2.222222/24")
        .expect_build_failure();
    for part in ["`dommain`", "found `maybe`", "`lables`", "`192.0.2.222222/24` is not"] {
        assert_eq!(messages.matches(part).count(), 1, "{part} in:\n{messages}");
    }
}

#[test]
fn waives_rule_for_one_machine_only() {
    let file = "storage: {files: [{path: /usr/lib/x, contents: {inline: x}}]}";
    let site = Site::create_lab("", "", &format!("{file}\nwaive: [read-only-path, no-login]"));
    assert_not_contains(&site.expect_exit_code("check", 0), "read-only-path");
    assert_contains(
        &Site::create_lab("", file, "waive: read-only-path").expect_build_failure(),
        "error[read-only-path]",
    );
}

#[test]
fn prints_no_config_on_verification_error() {
    let site = create_defaults_site("flags: {apiserver: {storage-backend: etcd2}}");
    site.build_command("render w1").assert().code(1).stdout("");
}

#[test]
fn rejects_input_over_limits() {
    let aliases = (1..40).fold("a0: &a0 [x, x]\n".to_owned(), |text, index| {
        format!("{text}a{index}: &a{index} [*a{0}, *a{0}]\n", index - 1)
    });
    let doubling_params: String = (1..30)
        .map(|index| format!("  p{index}: '{{{{params.p{0}}}}}{{{{params.p{0}}}}}'\n", index - 1))
        .collect();
    let profile_chain: String = (1..1000)
        .map(|index| format!("  p{index}: {{extends: p{}}}\n", index - 1))
        .collect();
    let cases = [
        (Site::from_text(&aliases), "too large or too deeply nested"),
        (
            Site::from_text(&("[".repeat(100) + &"]".repeat(100))),
            "too large or too deeply nested",
        ),
        (Site::from_text(&"#".repeat(33 << 20)), "exceeds the limit of 32 MiB"),
        (create_worker_site("snippets: /dev/zero"), "exceeds the limit of 32 MiB"),
        (
            create_worker_site(&format!("params:\n  p0: x\n{doubling_params}")),
            "reference expansion exceeds a limit",
        ),
        (
            Site::from_text(&format!("{LAB_SITE}include: all.csv"))
                .with_file("all.csv", format!("name,ntp\nw,{}", "a ".repeat(2_000_001))),
            "limit of 2000000 values",
        ),
        (
            Site::from_text(&format!("{LAB_SITE}profiles:\n  p0: {{}}\n{profile_chain}")),
            "limit of 200 ancestors",
        ),
        (
            Site::from_text(&format!("{LAB_SITE}include: all.csv"))
                .with_file("all.csv", format!("name\n{}", "w\n".repeat(100_000))),
            "limit of 100000 machines",
        ),
    ];
    for (site, message) in cases {
        assert_contains(&site.expect_build_failure(), message);
    }
}
