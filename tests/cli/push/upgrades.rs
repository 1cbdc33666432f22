//! The order of an upgrade, and its preconditions.

use super::assert_push_refused;
use crate::support::push_fixture::{UPGRADE_SITE, capture_jobs, create_running_site, install_config};
use crate::support::{Site, assert_contains, assert_not_contains};

const WRITE_KUBELET_DOWNLOAD: &str = "write_file /etc/firesteel/downloads/kubelet.env ";

fn list_step_titles(site: &Site, machines: &str) -> Vec<String> {
    let plan = site.expect_success(&format!("push {machines} --dry-run --ssh ./ssh"));
    plan.lines()
        .filter_map(|line| line.strip_suffix(':'))
        .map(String::from)
        .collect()
}

#[test]
fn refuses_skipped_minor_version_and_worker_ahead_of_controllers() {
    let site = create_running_site(UPGRADE_SITE);
    assert_push_refused(
        site.edit_site("1.34.3", "1.36.4"),
        "--all",
        "Kubernetes cannot skip from 1.34.3 to 1.36.4: push 1.35 first",
    );
    assert_push_refused(
        site.edit_site("1.36.4", "1.35.8"),
        "w1",
        "while the controller cp1 runs 1.34.3",
    );
}

#[test]
fn upgrades_every_api_server_before_any_kubelet() {
    let site = create_running_site(UPGRADE_SITE);
    site.edit_site("1.34.3", "1.35.8");
    let expected = [
        "cp1",
        "cp2",
        "cp3",
        "cp1 (kubelet 1.35.8)",
        "cp2 (kubelet 1.35.8)",
        "cp3 (kubelet 1.35.8)",
        "w1",
    ];
    assert_eq!(list_step_titles(&site, "--all"), expected);
    for (index, job) in capture_jobs(&site, "--all").iter().enumerate() {
        assert_eq!(
            job.contains("write_file /etc/kubernetes/manifests/kube-apiserver.yaml "),
            index < 3
        );
        assert_eq!(job.contains(WRITE_KUBELET_DOWNLOAD), index >= 3);
        assert_eq!(job.contains("check_api_server_version 35 &&"), index >= 3);
    }
}

#[test]
fn postpones_kubelet_while_another_api_server_is_older() {
    let site = create_running_site(UPGRADE_SITE);
    let download_path = "hosts/192.0.2.11/etc/firesteel/downloads/kubelet.env";
    let old_download = site.read_file(download_path);
    site.edit_site("1.34.3", "1.35.8");
    assert_not_contains(&capture_jobs(&site, "cp1").concat(), WRITE_KUBELET_DOWNLOAD);

    install_config(&site, "192.0.2.11", &site.expect_success("render cp1"));
    site.write_file(download_path, old_download);
    let plan = site.expect_success("push cp1 --dry-run --ssh ./ssh");
    assert_contains(
        &plan,
        "cp1: the kubelet stays at 1.34.3 while the controller cp2 runs 1.34.3\n",
    );

    install_config(&site, "192.0.2.12", &site.expect_success("render cp2"));
    install_config(&site, "192.0.2.13", &site.expect_success("render cp3"));
    assert_eq!(list_step_titles(&site, "cp1"), ["cp1", "cp1 (kubelet 1.35.8)"]);
}

#[test]
fn requires_minimum_etcd_patch_on_every_member() {
    let site = create_running_site(UPGRADE_SITE);
    let download_path = "hosts/192.0.2.13/etc/firesteel/downloads/etcd.env";
    site.write_file(download_path, site.read_file(download_path).replace("3.5.33", "3.5.31"));
    site.edit_site("3.5.33", "3.6.14");
    let expected = "etcd cannot be upgraded from 3.5.31 to 3.6.14: push 3.5.32 or a later patch to every member first";
    assert_push_refused(&site, "--all", &format!("cannot push to cp3: {expected}"));
    assert_push_refused(&site, "cp1", &format!("because of the member cp3: {expected}"));

    site.write_file(download_path, site.read_file(download_path).replace("3.5.31", "3.5.32"));
    assert_eq!(list_step_titles(&site, "cp1"), ["cp1", "cp1 (etcd 3.6.14)"]);
}
