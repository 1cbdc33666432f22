//! `push` against simulated machines: its plan, its confirmation prompt and its preconditions.
//!
//! `tests/tools/push_job.rs` runs the jobs' health checks, and `tests/testbed/push.rs` changes real hosts.

mod keys;
mod migration;
mod outcomes;
mod upgrades;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::push_fixture::{capture_jobs, create_running_site, install_config, install_machines, simulate_job};
use crate::support::{HA_SITE, LAB_SITE, Site, assert_contains, assert_not_contains};

/// Asserts that a push to `machines` fails with `expected_error`, and changes neither a machine nor the lock.
#[track_caller]
fn assert_push_refused(site: &Site, machines: &str, expected_error: &str) {
    let read_lock = || std::fs::read(site.get_path("firesteel.lock")).ok();
    let original_lock = read_lock();
    let stderr = site.expect_exit_code(&format!("push --yes --ssh ./ssh {machines}"), 1);
    assert_contains(&stderr, expected_error);
    assert!(!site.get_path("changed").exists());
    assert_eq!(read_lock(), original_lock);
}

#[test]
fn orders_etcd_members_first_and_workers_last() {
    let plan = create_running_site(HA_SITE).expect_success("push --all --dry-run --ssh ./ssh");
    let order: Vec<_> = plan.lines().filter_map(|line| line.strip_suffix(':')).collect();
    assert_eq!(order, ["e1", "e2", "e3", "cp1", "cp2", "cp3", "w1", "w2"]);
}

#[test]
fn requires_confirmation_and_stops_at_first_failure() {
    let site = create_running_site(LAB_SITE);
    for answer in ["", "\n", "n\n"] {
        site.build_command("push --all --ssh ./ssh")
            .write_stdin(answer)
            .assert()
            .code(1);
        assert!(!site.get_path("changed").exists());
    }
    site.build_command("push --all --ssh ./ssh")
        .write_stdin("y\n")
        .assert()
        .code(1);
    assert_eq!(site.read_file("changed"), "192.0.2.11\n");
    site.expect_exit_code("push", 2);
}

#[test]
fn removes_only_files_with_managed_contents() {
    let storage = "    storage:
      files: [{path: /etc/managed, contents: {inline: x}}, {path: /var/log/unmanaged}]
      directories: [{path: /var/data}]\n";
    let site = create_running_site(&LAB_SITE.replace("  - name: w1\n", &format!("  - name: w1\n{storage}")));
    let plan = site
        .edit_site(storage, "")
        .expect_success("push w1 --dry-run --ssh ./ssh");
    assert_contains(&plan, "  remove   /etc/managed\n");
    assert_eq!(plan.matches("remove ").count(), 1);
    assert_not_contains(&plan, "cp1");
}

#[test]
fn aborts_push_if_any_precondition_fails() {
    let site = create_running_site(LAB_SITE);
    site.edit_site(
        "  - name: w2\n",
        "  - name: w2\n    storage: {disks: [{device: /dev/vdb, wipe_table: true}]}\n",
    );
    assert_push_refused(
        &site,
        "--all",
        "cannot push to w2: only a reinstall can change its disks",
    );
}

#[test]
fn refuses_changed_address() {
    let site = create_running_site(LAB_SITE);
    site.edit_site("192.0.2.21/24", "192.0.2.29/24");
    assert_push_refused(
        &site,
        "w1",
        "if the machine's address has changed in the site, it requires a reinstall",
    );
    install_config(&site, "192.0.2.29", &site.read_file("out/w1.ign"));
    assert_push_refused(&site, "w1", "only a reinstall can change its address");
}

#[test]
fn refuses_machine_with_different_identity() {
    let site = create_running_site(LAB_SITE);
    for (config, expected_error) in [
        (
            site.read_file("out/w2.ign"),
            "the machine at this address is `w2`, expected `w1`",
        ),
        (
            Site::from_text(HA_SITE).expect_success("render w1"),
            "the machine belongs to the cluster `ha`, expected `lab`",
        ),
        (
            Site::from_text(LAB_SITE).expect_success("render w1"),
            "another cluster named `lab`: the CA fingerprint is ",
        ),
    ] {
        install_config(&site, "192.0.2.21", &config);
        assert_push_refused(&site, "w1", expected_error);
    }
    site.write_file("hosts/192.0.2.21/etc/firesteel/inventory.json", r#"{"format": 3}"#);
    assert_push_refused(&site, "w1", "has format 3");
    std::fs::remove_dir_all(site.get_path("hosts/192.0.2.21/etc")).unwrap();
    assert_push_refused(
        &site,
        "w1",
        "not managed by firesteel: /etc/firesteel/machine.json is missing",
    );
}

#[test]
fn refuses_node_range_that_moves_pod_blocks() {
    let site = create_running_site(&LAB_SITE.replace("192.0.2.11/", "192.0.2.17/"));
    // A range with the same first address keeps every block.
    site.edit_site("  name: lab\n", "  name: lab\n  node_range: 192.0.2.0/25\n")
        .expect_success("push w1 --dry-run --ssh ./ssh");

    site.edit_site("192.0.2.0/25", "192.0.2.16/28");
    let expected = "the pod block would move from 10.244.21.0/24 to 10.244.5.0/24";
    assert_push_refused(&site, "w1", expected);
    assert_contains(
        &site.expect_success("diff w1"),
        &format!("push cannot apply this: {expected}"),
    );
}

#[test]
fn accepts_machine_with_former_cluster_name() {
    let site = create_running_site(LAB_SITE);
    site.edit_site("name: lab", "name: renamed")
        .expect_success("secrets rename lab");
    assert_contains(
        &site.expect_success("push w1 --dry-run --ssh ./ssh"),
        "  write    /etc/firesteel/machine.json\n",
    );
}

#[test]
fn refuses_checkout_that_lacks_last_push() {
    let site = create_running_site(LAB_SITE);
    let outdated_lock = site.read_file("firesteel.lock");
    let job = capture_jobs(&site, "w1").remove(0);
    let encoded_id = job
        .lines()
        .find_map(|line| line.strip_prefix("write_file /etc/firesteel/last-push 644 0:0 "));
    let push_id = BASE64_STANDARD
        .decode(encoded_id.unwrap().trim_matches(['\'', ' ', '&']))
        .unwrap();
    site.write_file("hosts/192.0.2.21/etc/firesteel/last-push", push_id);

    // The ID survives other commands, and pushes to other machines.
    site.expect_success("build");
    capture_jobs(&site, "w2");
    assert_eq!(capture_jobs(&site, "--all").len(), 3);
    assert_contains(&site.expect_success("push w1 --dry-run --ssh ./ssh"), "w1:\n");

    site.write_file("firesteel.lock", outdated_lock);
    assert_push_refused(&site, "--all", "cannot push to w1: this checkout is outdated");
    assert_eq!(capture_jobs(&site, "w1 --allow-revert").len(), 1);
}

#[test]
fn relabels_files_on_fedora_coreos_only() {
    let site = create_running_site(LAB_SITE);
    let stubs = r#"restorecon() { echo "restorecon $1"; }
        apply_changes() { touch staged && commit_staged_file staged written; }"#;
    for (machine, is_relabelled) in [("w1", false), ("w2", true)] {
        let job = capture_jobs(&site, &format!("{machine} --no-health-checks")).remove(0);
        let expected = if is_relabelled {
            "applied\nrestorecon written\n"
        } else {
            "applied\n"
        };
        assert_eq!(simulate_job(&site, &job, stubs), expected);
    }
}

#[test]
fn restores_default_of_removed_file_from_os_image() {
    let storage = "storage: {files: [{path: /etc/a, contents: {inline: a}}, {path: /var/b, contents: {inline: b}}]}";
    let site = Site::create_lab("", storage, "");
    install_machines(&site);
    site.edit_site(storage, "");
    for (machine, default_path) in [("w1", "/usr/share/flatcar/etc/a"), ("w2", "/usr/etc/a")] {
        let job = capture_jobs(&site, machine).remove(0);
        assert_contains(&job, &format!("\nremove_file /etc/a {default_path} &&\n"));
        assert_contains(&job, "\nremove_file /var/b '' &&\n");
    }
}
