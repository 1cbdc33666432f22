//! The executor's handling of each state that a job reports.

use std::fs;

use crate::support::push_fixture::create_running_site;
use crate::support::{LAB_SITE, Site, assert_contains, assert_not_contains};

/// The stub's response files for `follow_job` with no verdict, with `confirmed`, and with `rejected REASON`.
const INITIAL_RESPONSE: &str = "responses/follow_job-1";
const CONFIRMATION_RESPONSE: &str = "responses/follow_job-2";
const REJECTION_RESPONSE: &str = "responses/follow_job-3";
const PROBE_RESPONSE: &str = "responses/probe_url-1";

fn create_site_that_accepts_jobs() -> Site {
    let site = create_running_site(LAB_SITE);
    fs::create_dir(site.get_path("jobs")).unwrap();
    site
}

#[test]
fn reports_outcome_log_and_progress_of_failed_job() {
    let site = create_site_that_accepts_jobs();
    for (state, expected_message, expected_help) in [
        (
            "absent",
            "the update job did not start, or the machine has rebooted since",
            "push again",
        ),
        ("refused", "a precondition failed, and the machine was not changed", ""),
        ("restored", "the update failed and was rolled back", ""),
        (
            "unwell",
            "the update failed, and a health check still fails after the rollback",
            "",
        ),
        (
            "irreversible",
            "the etcd upgrade failed and was not rolled back",
            "restore a snapshot",
        ),
        (
            "working",
            "the update job was terminated before it completed",
            "push again",
        ),
    ] {
        site.write_file(INITIAL_RESPONSE, format!("firesteel:{state}\nfiresteel:a log line\n"));
        let stderr = site.expect_exit_code("push w1 w2 --yes --ssh ./ssh", 1);
        assert_contains(&stderr, &format!("w1: {expected_message}"));
        assert_contains(&stderr, "  a log line\n");
        assert_contains(&stderr, expected_help);
        assert_contains(
            &stderr,
            "changed 0 machines before this step, and skipped the remaining steps on 1 machine",
        );
        assert_not_contains(&stderr, "Changing w2");
    }
}

#[test]
fn confirms_healthy_job_only_if_kubelet_port_is_reachable() {
    let site = create_site_that_accepts_jobs();
    site.write_file(INITIAL_RESPONSE, "firesteel:healthy\n");
    site.write_file(REJECTION_RESPONSE, "firesteel:restored\n");
    site.write_file(PROBE_RESPONSE, "");
    site.expect_success("push w1 --yes --ssh ./ssh");
    let calls = site.read_file("calls");
    assert_contains(&calls, "192.0.2.11 probe_url https://192.0.2.21:10250/healthz\n");
    assert!(calls.ends_with(" confirmed\n"), "{calls}");

    site.write_file(CONFIRMATION_RESPONSE, "firesteel:healthy\n");
    let stderr = site.expect_exit_code("push w1 --yes --ssh ./ssh", 1);
    assert_contains(&stderr, "w1: the update job was terminated before it completed");

    site.write_file(PROBE_RESPONSE, "firesteel:timed out\n");
    let stderr = site.expect_exit_code("push w1 --yes --ssh ./ssh", 1);
    assert_contains(&stderr, "w1: the update failed and was rolled back");
    let expected = " rejected cp1 cannot connect to the kubelet at 192.0.2.21:10250: timed out\n";
    assert_contains(&site.read_file("calls"), expected);
}

#[test]
fn omits_job_script_from_debug_log() {
    let site = create_site_that_accepts_jobs();
    let stderr = site.expect_exit_code("-v push w1 --yes --ssh ./ssh", 0);
    assert_contains(&stderr, "calling submit_job on 192.0.2.21");
    let longest_line = stderr.lines().max_by_key(|line| line.len()).unwrap();
    assert!(longest_line.len() < 300, "{longest_line}");
}
