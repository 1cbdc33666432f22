//! `push` over real SSH to three controllers, while a client writes through the virtual IP.

use std::time::Duration;

use crate::harness::{Host, Testbed, Writer, wait_until};
use crate::support::{assert_contains, assert_not_contains};

const SITE: &str = "
cluster: {name: push, vip: 192.0.2.10}
defaults:
  roles: [controller, etcd]
  ssh_keys: {file: id.pub}
  network: {gateway: 192.0.2.1, dns: [192.0.2.1]}
  flags: {etcd: {quota-backend-bytes: 33554432}, apiserver: {event-ttl: 1h}}
machines:
  - {name: cp1, mac: '52:54:00:00:00:11', address: 192.0.2.11/24, network: {routes: [{to: 198.51.100.0/24, via: 192.0.2.2}]}}
  - {name: cp2, mac: '52:54:00:00:00:12', address: 192.0.2.12/24, os: fcos, extends: [old]}
  - {name: cp3, mac: '52:54:00:00:00:13', address: 192.0.2.13/24}
profiles:
  old:
    storage: {files: [{path: /etc/old.conf, contents: {inline: old}}]}
    systemd:
      units:
        - name: old.service
          enabled: true
          contents: \"[Service]\\nExecStart=/usr/bin/sleep infinity\\n[Install]\\nWantedBy=multi-user.target\"
";

/// Replaces the profile `old` on cp2.
const NEW_PROFILE: &str = "
  new:
    network: {routes: [{to: 203.0.113.0/24, via: 192.0.2.1}]}
    storage:
      directories: [{path: /var/new, mode: 0750, user: {name: core}}]
      files: [{path: \"/var/new/it's $(here)\", mode: 0640, user: {name: core}, contents: {inline: new}}]
      links: [{path: /etc/new, target: /var/new}]
    systemd:
      units:
        - name: new.service
          enabled: true
          contents: \"[Service]\\nExecStart=/usr/bin/sleep infinity\\n[Install]\\nWantedBy=multi-user.target\"
";

/// Profiles for cp1 and cp3. `gate` blocks a push until /run/gate-open exists.
const EXTRA_PROFILES: &str = r#"
  gate:
    match: {name: cp1}
    systemd:
      units:
        - name: gate.service
          enabled: true
          contents: |
            [Service]
            Type=oneshot
            ExecStart=/usr/bin/bash -c 'until [ -e /run/gate-open ]; do sleep 1; done'
            [Install]
            WantedBy=multi-user.target
  firewall:
    systemd:
      units:
        - name: firewall.service
          enabled: true
          contents: |
            [Service]
            Type=oneshot
            RemainAfterExit=yes
            ExecStart=nft 'add table inet firewall; add chain inet firewall input { type filter hook input priority 0; }'
            ExecStart=nft 'add rule inet firewall input iifname != lo tcp dport 10250 drop'
            ExecStop=nft delete table inet firewall
            [Install]
            WantedBy=multi-user.target
  motd:
    storage: {files: [{path: /etc/motd.d/push.conf, contents: {inline: changed}}]}
"#;

/// Labels the testbed's etcd as a patch from which a minor upgrade is allowed.
const ETCD_VERSION: &str = "etcd: {version: 3.5.33}";

#[track_caller]
fn assert_push_fails(result: Result<String, String>, expected_messages: &[&str]) {
    let output = result.unwrap_err();
    for expected_message in expected_messages {
        assert_contains(&output, expected_message);
    }
}

/// Returns the PIDs of the processes called `name` in the host's PID namespace, one per line.
fn find_pids(host: &Host, name: &str) -> String {
    host.run_script(&format!(
        "grep -lx {name} /proc/[0-9]*/comm 2>/dev/null | cut -d / -f 3 || true"
    ))
}

fn read_command_line(host: &Host, name: &str) -> String {
    let pid = find_pids(host, name);
    host.run_script(&format!("tr '\\0' ' ' </proc/{pid}/cmdline"))
}

#[test]
fn updates_and_rolls_back_running_controllers() {
    let testbed = Testbed::create_empty();
    testbed.generate_ssh_key("id");
    testbed.set_overrides(&format!("cluster: {{{ETCD_VERSION}}}"));
    testbed.build_site(SITE);
    testbed.power_on_all_hosts();
    testbed.wait_for_all_nodes();
    let hosts = testbed.list_hosts();
    let [cp1, cp2, cp3] = &hosts[..] else {
        panic!("expected 3 hosts")
    };
    let find_all_pids = |name| hosts.iter().map(|host| find_pids(host, name)).collect::<Vec<_>>();
    let assert_up_to_date = |site| {
        let expected = "cp1: up to date\ncp2: up to date\ncp3: up to date\nNothing was changed.";
        let output = testbed.push_site(site, "--all").unwrap();
        assert!(output.ends_with(expected), "{output}");
    };
    assert_up_to_date(SITE);
    let writer = Writer::start_writes(&testbed);
    let etcd_and_kubelet_pids = [find_all_pids("etcd"), find_all_pids("kubelet")];

    // Changes a flag on all three, changes cp1's route, and adds and removes files and units on cp2.
    let outdated_lock = testbed.read_file("firesteel.lock");
    let (site_without_profiles, _) = SITE.split_once("\n  old:").unwrap();
    let edited_site = site_without_profiles
        .replace("1h", "4h")
        .replace("[old]", "[new]")
        .replace("via: 192.0.2.2", "via: 192.0.2.3");
    let site = edited_site + NEW_PROFILE + EXTRA_PROFILES;
    std::thread::scope(|scope| {
        let first_push = scope.spawn(|| testbed.push_site(&site, "--all"));
        // A second push is rejected while the first is running on another machine.
        wait_until("the first push is blocked", || {
            cp1.try_run_script("[ $(systemctl is-active gate.service) = activating ]")
        });
        let second_push = testbed.push_site(&site, "cp3");
        cp1.run_script("touch /run/gate-open");
        assert_push_fails(second_push, &["nothing was changed", "another push is in progress"]);
        first_push.join().unwrap().unwrap();
    });
    assert_eq!(
        cp1.run_script("ip route show 198.51.100.0/24 | cut -d ' ' -f 3"),
        "192.0.2.3"
    );
    cp1.run_script("[ ! -e /var/log/restorecon.log ]");
    cp2.run_script("grep -qx /etc/systemd/system/new.service /var/log/restorecon.log");
    for host in &hosts {
        assert_contains(&read_command_line(host, "kube-apiserver"), "--event-ttl=4h");
    }
    assert_eq!([find_all_pids("etcd"), find_all_pids("kubelet")], etcd_and_kubelet_pids);
    cp2.run_script("[ ! -e /etc/old.conf -a ! -L /etc/systemd/system/multi-user.target.wants/old.service ]");
    assert_eq!(
        cp2.run_script("systemctl is-active old.service new.service || true"),
        "inactive\nactive"
    );
    assert_eq!(
        cp2.run_script("stat -c '%a %U' /var/new /etc/new/it*; cat /etc/new/it*"),
        "750 core\n640 core\nnew"
    );
    assert_contains(&cp2.run_script("ip route show 203.0.113.0/24"), "via 192.0.2.1");
    let api_server_pids = find_all_pids("kube-apiserver");
    assert_up_to_date(&site);
    assert_eq!(find_all_pids("kube-apiserver"), api_server_pids);

    // A checkout from before that push cannot revert it.
    let current_lock = testbed.read_file("firesteel.lock");
    testbed.write_file("firesteel.lock", outdated_lock);
    assert_push_fails(
        testbed.push_site(SITE, "--all"),
        &["cannot push to cp1: this checkout is outdated"],
    );
    testbed.write_file("firesteel.lock", current_lock);

    // No build check detects the unknown admission plugin, which makes the API server exit.
    let broken_site = site.replace(
        "event-ttl: 4h",
        "event-ttl: 4h, enable-admission-plugins: 'NodeRestriction,Absent'",
    );
    assert_push_fails(
        testbed.push_site(&broken_site, "--all"),
        &["cp1: the update failed and was rolled back\n", "Absent"],
    );
    assert_not_contains(&read_command_line(cp1, "kube-apiserver"), "Absent");
    assert_eq!(find_all_pids("kube-apiserver")[1..], api_server_pids[1..]);
    assert_up_to_date(&site);

    // etcd restarts with a new flag. Then another build of the kubelet, labelled as the next patch, is downloaded and run.
    let digest = testbed.run_on_lan(
        "{ cat $TESTBED/downloads/kubelet; echo; } | tee $TESTBED/downloads/kubelet2 | sha256sum | head -c 64",
    );
    let images = ["apiserver", "controller_manager", "scheduler"]
        .map(|key| format!("{key}: 'registry.k8s.io/kube-{}:v1.34.3'", key.replace('_', "-")));
    testbed.set_overrides(&format!(
        "cluster:
          {ETCD_VERSION}
          kubernetes: 1.34.4
          images: {{{}}}
          downloads: {{kubelet: {{url: 'http://lan.test/kubelet2', sha256: {digest}}}}}",
        images.join(", ")
    ));
    let site_with_etcd_flag = site.replace("etcd: {", "etcd: {snapshot-count: 5000, ");
    let output = testbed.push_site(&site_with_etcd_flag, "cp2").unwrap();
    assert_contains(&output, "Changing cp2 (kubelet 1.34.4) (2 of 2)");
    let kubelet_pid = find_pids(cp2, "kubelet");
    let checksum_line = cp2.run_script(&format!("sha256sum /proc/{kubelet_pid}/exe"));
    assert!(checksum_line.starts_with(&digest), "{checksum_line}");
    assert_contains(&read_command_line(cp2, "etcd"), "--snapshot-count=5000");

    // Labelled as 3.6, the testbed's etcd exits on that version's flags. The other members run 3.5, so it is rolled back.
    testbed.set_overrides("cluster: {etcd: {version: 3.6.14}}");
    assert_push_fails(
        testbed.push_site(&site, "cp3 --timeout 60"),
        &[
            "cp3 (etcd 3.6.14): the update failed and was rolled back\n",
            "status=2/INVALIDARGUMENT",
        ],
    );
    testbed.set_overrides(&format!("cluster: {{{ETCD_VERSION}}}"));

    // A blocked kubelet port and a stopped kubelet both fail a push.
    let extend_cp3 = |profile| site.replace("13/24}", &format!("13/24, extends: [{profile}]}}"));
    assert_push_fails(
        testbed.push_site(&extend_cp3("firewall"), "cp3"),
        &[
            "cp3: the update failed and was rolled back\n",
            "cp1 cannot connect to the kubelet at 192.0.2.13:10250",
        ],
    );
    cp3.run_script("! nft list table inet firewall && systemctl stop kubelet.service");
    assert_push_fails(
        testbed.push_site(&extend_cp3("motd"), "cp3 --timeout 10"),
        &["kubelet.service is inactive"],
    );
    cp3.run_script("[ ! -e /etc/motd.d/push.conf ] && systemctl start kubelet.service");

    // The machine itself rolls back a change that breaks SSH logins.
    testbed.generate_ssh_key("other");
    let lockout_result = testbed.push_site(&site.replace("id.pub", "other.pub"), "cp3 --timeout 30");
    assert_push_fails(
        lockout_result,
        &["cp3: the update failed and was rolled back", "no new SSH login"],
    );

    let writes = writer.stop_and_verify_writes();
    assert!(
        writes.max_interval < Duration::from_secs(30),
        "the API was unavailable for {:?}",
        writes.max_interval
    );

    let site_with_disk = site.replace("  roles:", "  storage: {disks: [{device: /dev/vdb}]}\n  roles:");
    assert_push_fails(
        testbed.push_site(&site_with_disk, "cp1"),
        &["only a reinstall can change its disks"],
    );

    // A higher quota is kept although etcd's alarm is set, and writes resume once the alarm is cleared.
    cp1.run_script("for _ in {1..60}; do printf %01000000d 0 | etcd-admin ctl put /fill >/dev/null || break; done");
    assert_contains(&cp1.run_script("etcd-admin ctl alarm list"), "NOSPACE");
    let site = site.replace("33554432", "268435456");
    testbed.push_site(&site, "--all").unwrap();
    for host in &hosts {
        assert_contains(&read_command_line(host, "etcd"), "--quota-backend-bytes=268435456");
    }
    cp1.run_script("etcd-admin reclaim");
    testbed.apply_manifest("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: after-quota}");

    // With one member down, restarting a second would lose the quorum.
    let etcd_pid = find_pids(cp1, "etcd");
    cp3.power_off();
    assert_push_fails(
        testbed.push_site(&site_with_etcd_flag, "cp1"),
        &[
            "cp1: a precondition failed, and the machine was not changed",
            "cannot restart etcd while another member is unhealthy",
        ],
    );
    assert_eq!(find_pids(cp1, "etcd"), etcd_pid);
}
