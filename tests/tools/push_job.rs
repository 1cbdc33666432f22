//! The health checks and rollback conditions of a generated push job, against stubs of the machine's services.
//!
//! The job requires jq, grep and find.

use crate::support::push_fixture::{UPGRADE_SITE, capture_jobs, create_running_site, install_machines, simulate_job};
use crate::support::{HA_SITE, LAB_SITE, Site, assert_not_contains};

#[test]
fn fails_if_kubelet_is_inactive_or_lease_is_stale() {
    let site = create_running_site(LAB_SITE);
    let job = capture_jobs(&site, "w1").remove(0);
    let stubs = r#"
        systemctl() {
          local state=active
          [ "${*: -1}" != kubelet.service ] || state=$kubelet_state
          if [ "$1" = show ]; then echo "ActiveState=$state"; else [ "$state" = active ]; fi
        }
        read_kubeconfig_value() { :; }
        curl() {
          echo '{"status": {"conditions": [{"type": "Ready", "status": "True"}]},' \
            "\"spec\": {\"renewTime\": \"$(date -u -d "$renewal" +%FT%T.%6NZ)\"}}"
        }"#;
    for (settings, expected) in [
        (
            "kubelet_state=inactive renewal=now",
            "unwell\nkubelet.service is inactive\nrolled back\n",
        ),
        (
            "kubelet_state=active renewal=-30sec",
            "unwell\nthe kubelet has not renewed the lease of node w1\nrolled back\n",
        ),
        ("kubelet_state=active renewal=now", "applied\n"),
    ] {
        let result = simulate_job(&site, &job, &format!("{stubs}\n{settings}"));
        assert!(result.starts_with(expected), "{settings}: {result}");
    }
}

#[test]
fn tolerates_only_preexisting_space_alarm() {
    let site = create_running_site(HA_SITE);
    let job = capture_jobs(&site, "e1").remove(0);
    let stubs = r#"
        apply_changes() { alarm=$later_alarm; }
        etcd-admin() {
          [ -n "$alarm" ] || { echo '[{"health": true}]'; return; }
          echo "[{\"endpoint\": \"e1:2379\", \"health\": false, \"error\": \"Active Alarm(s): $alarm \"}]"
          return 1
        }"#;
    for (settings, expected) in [
        ("alarm=NOSPACE later_alarm=NOSPACE", "applied\n"),
        (
            "alarm= later_alarm=NOSPACE",
            "unwell\netcd is unhealthy: e1:2379: Active Alarm(s): NOSPACE",
        ),
        (
            "alarm=CORRUPT later_alarm=CORRUPT",
            "unwell\netcd is unhealthy: e1:2379: Active Alarm(s): CORRUPT",
        ),
    ] {
        let result = simulate_job(&site, &job, &format!("{stubs}\n{settings}"));
        assert!(result.starts_with(expected), "{settings}: {result}");
    }
}

#[test]
fn rolls_etcd_minor_back_only_if_old_binary_can_start() {
    let site = Site::create_empty();
    let data_directory = site.get_path("etcd-data");
    let flags = format!(
        "defaults:\n  flags: {{etcd: {{data-dir: '{}'}}}}\n",
        data_directory.display()
    );
    site.write_file("site.yaml", UPGRADE_SITE.replace("defaults:\n", &flags));
    install_machines(&site);
    site.edit_site("3.5.33", "3.6.14");
    let job = capture_jobs(&site, "cp3")
        .into_iter()
        .find(|job| job.contains("write_file /etc/firesteel/downloads/etcd.env "))
        .unwrap();
    let stubs = r#"
        mkdir -p etcd-data/member && touch -d -1hour etcd-data/member/db etcd-data/member
        check_preconditions() { :; }
        apply_changes() { restart_units && { [ "$has_written" = no ] || touch -d +1hour etcd-data/member/db; }; }
        check_health() { fail_health_check "etcd is down"; }
        curl() { [[ ${*: -1} == https://192.0.2.12:2380/version ]] && echo "{\"etcdserver\": \"$cp2_version\"}"; }"#;
    for (settings, is_rolled_back) in [
        ("has_written=yes cp2_version=3.6.14", false),
        ("has_written=yes cp2_version=", false),
        ("has_written=yes cp2_version=3.5.33", true),
        ("has_written=no cp2_version=3.6.14", true),
    ] {
        let result = simulate_job(&site, &job, &format!("{stubs}\n{settings}"));
        assert_eq!(result.contains("rolled back"), is_rolled_back, "{settings}: {result}");
        assert_eq!(
            result.starts_with("irreversible\n"),
            !is_rolled_back,
            "{settings}: {result}"
        );
    }
    assert_not_contains(&job, "write_file /etc/hostname ");
}

#[test]
fn refuses_etcd_restart_only_if_another_member_is_unhealthy() {
    let site = create_running_site(HA_SITE);
    let job = capture_jobs(&site, "e1").remove(0);
    let stubs = r#"
        check_health() { :; }
        etcd-admin() {
          local members="{\"endpoint\": \"e1:2379\", \"health\": $is_e1_healthy, \"error\": \"timeout\"}"
          if [ "${*: -1}" = --cluster ]; then
            members+=", {\"endpoint\": \"e2:2379\", \"health\": $is_e2_healthy, \"error\": \"timeout\"}"
          fi
          echo "[$members]"
        }"#;
    for (settings, expected) in [
        ("is_e1_healthy=true is_e2_healthy=true", "applied\n"),
        ("is_e1_healthy=false is_e2_healthy=false", "applied\n"),
        (
            "is_e1_healthy=true is_e2_healthy=false",
            "refused\ncannot restart etcd while another member is unhealthy: e2:2379: timeout\n",
        ),
    ] {
        assert_eq!(simulate_job(&site, &job, &format!("{stubs}\n{settings}")), expected);
    }
}
