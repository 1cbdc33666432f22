//! Failover of the virtual IP and of etcd's leader, in `examples/ha`.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use crate::harness::vip::{has_address, wait_for_vip_owner};
use crate::harness::{Host, Testbed, wait_until, wait_with_timeout};

const VIP: &str = "192.0.2.10";
const CONTROLLER_NAMES: [&str; 3] = ["cp1", "cp2", "cp3"];
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(30);

#[test]
fn fails_over_after_loss_of_vip_owner_and_etcd_leader() {
    let testbed = Testbed::create_empty();
    testbed.build_site_file("examples/ha/site.yaml");
    testbed.power_on_all_hosts();
    testbed.wait_for_all_nodes();
    for name in CONTROLLER_NAMES {
        wait_until_eligible_for_vip(&testbed.get_host(name));
    }
    check_hung_api_server_releases_vip(&testbed);

    let configmap_names = ["one", "two", "three"];
    for name in configmap_names {
        wait_until("a write succeeds", || try_write_configmap(&testbed, name));
    }
    // Losing the leader is the worst case, since it requires an election.
    let etcd_leader = wait_until("etcd has a leader", || {
        let members = ["e1", "e2", "e3"].map(|name| testbed.get_host(name));
        members
            .into_iter()
            .find(is_etcd_leader)
            .context("no member is the leader")
    });
    let vip_owner = wait_for_vip_owner(&testbed, &CONTROLLER_NAMES, VIP);
    vip_owner.power_off();
    etcd_leader.power_off();
    wait_with_timeout(FAILOVER_TIMEOUT, "a write succeeds after the failover", || {
        try_write_configmap(&testbed, "after")
    });

    let new_vip_owner = wait_for_vip_owner(&testbed, &CONTROLLER_NAMES, VIP);
    assert_ne!(new_vip_owner.name, vip_owner.name);
    for name in configmap_names {
        let value = wait_until("a read succeeds", || {
            testbed.try_run_kubectl(&format!("get configmap {name} -o jsonpath={{.data.value}}"))
        });
        assert_eq!(value, name);
    }
}

fn check_hung_api_server_releases_vip(testbed: &Testbed) {
    let hung_host = wait_for_vip_owner(testbed, &CONTROLLER_NAMES, VIP);
    let pid = hung_host.run_script("pgrep -x kube-apiserver");
    hung_host.run_script(&format!("kill -STOP {pid}"));
    let mut other_names = CONTROLLER_NAMES.to_vec();
    other_names.retain(|name| *name != hung_host.name);
    wait_for_vip_owner(testbed, &other_names, VIP);
    assert!(!has_address(&hung_host, VIP));
    hung_host.run_script(&format!("kill -CONT {pid}"));
    wait_until_eligible_for_vip(&hung_host);
}

#[track_caller]
fn wait_until_eligible_for_vip(host: &Host) {
    wait_until(&format!("{} is eligible for the VIP", host.name), || {
        host.try_run_script("grep -x 0 /run/firesteel-vip/unready")
    });
}

fn is_etcd_leader(host: &Host) -> bool {
    host.try_run_script("curl -s http://127.0.0.1:2381/metrics | grep -x 'etcd_server_is_leader 1'")
        .is_ok()
}

/// Writes a ConfigMap whose `value` is its `name`.
fn try_write_configmap(testbed: &Testbed, name: &str) -> Result<String> {
    let configmap =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": name}});
    testbed.try_run_on_lan(&format!(
        "kubectl --request-timeout=3s apply --server-side --validate=false -f - <<<'{configmap}'"
    ))
}
