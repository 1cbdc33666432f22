//! Queries and assertions on running etcd members.

use anyhow::ensure;
use serde_json::Value;

use crate::harness::{Host, Testbed, wait_until};
use crate::support::{assert_contains, assert_not_contains};

pub const NETWORK_DEFAULTS: &str = "defaults: {network: {gateway: 192.0.2.1, dns: [192.0.2.1]}}";

const BOOTSTRAP_DENIED_LOG: &str = "waiting: this cluster has run before";

pub const BOOTSTRAP_LOG: &str = "bootstrapping a new cluster";

/// Waits until the cluster consists of exactly `names`, in sorted order, and each is a healthy voting member.
#[track_caller]
pub fn wait_for_members(testbed: &Testbed, names: &[&str]) {
    let host = testbed.get_host(names[0]);
    let list_members = || -> anyhow::Result<Vec<Value>> {
        let mut response: Value = serde_json::from_str(&host.try_run_script("etcd-admin ctl member list -w json")?)?;
        Ok(serde_json::from_value(response["members"].take())?)
    };
    wait_until(&format!("the members are {names:?}"), || {
        let members = list_members()?;
        let mut member_names: Vec<_> = members
            .iter()
            .map(|member| member["name"].as_str().unwrap_or("?"))
            .collect();
        member_names.sort_unstable();
        let has_learner = members.iter().any(|member| member["isLearner"] == true);
        ensure!(member_names == names && !has_learner, "{members:?}");
        host.try_run_script("etcd-admin ctl endpoint health --cluster")?;
        // A reinstalled member's old entry can be removed between the two commands, and the others are then healthy.
        ensure!(
            list_members()? == members,
            "the membership changed during the health check"
        );
        Ok(())
    });
}

pub fn get_cluster_id(host: &Host) -> String {
    host.run_script("etcd-admin ctl endpoint status -w fields | grep ClusterID")
}

#[track_caller]
pub fn wait_for_etcd_log(host: &Host, pattern: &str) {
    wait_until(&format!("{} logs `{pattern}`", host.name), || {
        host.try_run_script(&format!("journalctl -u etcd -o cat | grep -c '{pattern}'"))
    });
}

#[track_caller]
pub fn assert_bootstrap_is_denied(host: &Host) {
    wait_for_etcd_log(host, &format!("^{BOOTSTRAP_LOG}\\|{BOOTSTRAP_DENIED_LOG}"));
    assert_not_contains(&read_etcd_log(host), BOOTSTRAP_LOG);
    assert_member_is_empty(host);
}

#[track_caller]
pub fn assert_script_fails(host: &Host, script: &str, expected_message: &str) {
    let error = host.try_run_script(script).unwrap_err();
    assert_contains(&error.to_string(), expected_message);
}

pub fn read_etcd_log(host: &Host) -> String {
    host.run_script("journalctl -u etcd -o cat")
}

#[track_caller]
pub fn assert_member_is_empty(host: &Host) {
    let data_directory = host.get_disk_path("/var/lib/etcd/member");
    assert!(!data_directory.exists(), "{} has etcd data", host.name);
}
