//! Configs boot into a cluster that works, is hardened and recovers. Each test shares one boot between many checks.

mod hardening;
mod nodes;

use anyhow::ensure;

use self::hardening::list_listen_addresses;
use crate::harness::{Host, Testbed, wait_until};
use crate::support::assert_contains;

/// Swaps the OS of each role relative to the lab example, and overrides settings that other components depend on.
const DEDICATED_ETCD_SITE: &str = r#"
cluster: {name: dedicated-etcd, domain: corp.internal, service_cidr: 172.20.0.0/22}
defaults:
  os: fcos
  network: {gateway: 192.0.2.1}
  proxy: {https: "http://192.0.2.1:3128"}
machines:
  - name: cp1
    roles: [controller, worker]
    mac: 52:54:00:00:00:11
    address: 192.0.2.11/24
    flags:
      apiserver: {secure-port: 7443}
      scheduler: {secure-port: 10359}
    env:
      scheduler: {GREETING: '100% $(HOME) "text"'}
      kubelet: {GREETING: '100% $(HOME) "text"'}
    mounts:
      scheduler: [/etc/ssl]
    probes:
      apiserver: {period: 5, timeout: 10, failures: 5}
    # Release 45 ships this file.
    storage:
      files: [{path: /etc/systemd/zram-generator.conf, contents: {inline: "[zram0]"}}]
  - name: e1
    roles: [etcd]
    mac: 52:54:00:00:00:31
    address: 192.0.2.31/24
    probes:
      etcd: {period: 5, timeout: 10, failures: 4}
  - name: w1
    roles: [worker]
    os: flatcar
    mac: 52:54:00:00:00:21
    address: 192.0.2.21/24
    labels: {node-role.kubernetes.io/storage: "", rack: r1}
    kubelet_config: {maxPods: 42}
"#;

#[test]
fn boots_hardened_lab_and_recovers_from_power_loss() {
    let testbed = Testbed::create_empty();
    testbed.build_site_file("examples/lab/site.yaml");
    testbed.power_on_all_hosts();
    let (cp1, w1) = (testbed.get_host("cp1"), testbed.get_host("w1"));

    testbed.wait_for_all_nodes();
    wait_for_node_roles(&testbed, "cp1 control-plane,etcd\nw1 worker\nw2 worker");
    assert_pod_connectivity(&testbed, ["w1", "w2"], "cluster.local");
    assert_eq!(count_stopped_containers(&cp1), 0);
    assert_eq!(
        testbed.run_kubectl("get node cp1 -o jsonpath='{.spec.taints[*].key}'"),
        "node-role.kubernetes.io/control-plane"
    );

    assert_eq!(
        list_listen_addresses(&cp1, "etcd"),
        ["127.0.0.1:2379", "127.0.0.1:2380", "127.0.0.1:2381"]
    );
    hardening::assert_etcd_accepts_only_api_server(&cp1, &w1, "127.0.0.1");
    hardening::assert_secrets_are_encrypted(&testbed, &cp1);
    hardening::assert_anonymous_access_is_limited_to_health(&testbed);
    hardening::assert_node_permissions_are_restricted(&testbed, &w1);
    hardening::assert_profiling_and_read_only_port_are_disabled(&testbed, &cp1);
    hardening::assert_audit_log_omits_bodies(&cp1);
    nodes::assert_hosts_run_containerd_2(&testbed);
    nodes::assert_system_resources_are_reserved(&testbed);
    hardening::assert_cis_controls_pass(&cp1);
    wait_until("the OEM copy of the config is erased", || {
        w1.try_run_script("test -d /oem && test ! -e /oem/config.ign")
    });
    nodes::assert_pods_stop_before_reboot(&testbed, &cp1);
    hardening::assert_api_server_verifies_kubelet_certificate(&testbed, &w1);

    let list_boot_ids = || testbed.try_run_kubectl("get nodes -o jsonpath='{.items[*].status.nodeInfo.bootID}'");
    let old_boot_ids = list_boot_ids().unwrap();
    // A reboot must not depend on any download.
    for name in [
        "kubelet-in-namespace",
        "kubectl",
        "etcd-v3.5.16-linux-amd64.tar.gz",
        "cni-plugins-linux-amd64.tgz",
    ] {
        testbed.serve_file(name, "invalid");
    }
    testbed.power_off_all_hosts();
    testbed.power_on_all_hosts();
    wait_until("every node reports a new boot ID", || {
        for boot_id in list_boot_ids()?.split(' ') {
            ensure!(
                !old_boot_ids.contains(boot_id),
                "a node still reports boot ID {boot_id}"
            );
        }
        Ok(())
    });
    testbed.wait_for_all_nodes();
    assert_eq!(
        testbed.run_kubectl("get secret canary -o jsonpath='{.data.text}' | base64 -d"),
        "plaintext-value"
    );
    assert_eq!(testbed.fetch_from_pod("client", "http://server:8080"), "server");
}

#[test]
fn boots_in_reverse_dependency_order_and_recovers_from_hangs() {
    let testbed = Testbed::create_empty();
    testbed.build_site(DEDICATED_ETCD_SITE);
    let (cp1, e1, w1) = (testbed.get_host("cp1"), testbed.get_host("e1"), testbed.get_host("w1"));

    // Each host starts before the hosts that it depends on.
    nodes::assert_download_with_wrong_digest_is_rejected(&testbed, &w1);
    cp1.power_on();
    nodes::assert_kubelet_starts_with_swap(&cp1);
    wait_until("the API server runs without etcd", || {
        cp1.try_run_script("pidof kube-apiserver")
    });
    e1.power_on();

    testbed.wait_for_all_nodes();
    wait_for_node_roles(&testbed, "cp1 control-plane,worker\nw1 storage,worker");
    assert_pod_connectivity(&testbed, ["w1", "cp1"], "corp.internal");
    assert_eq!(count_stopped_containers(&cp1), 0);
    assert_overrides_are_applied(&testbed, &cp1);
    for host in [&cp1, &e1] {
        nodes::assert_updaters_use_proxy(host, &["zincati", "rpm-ostreed", "rpm-ostree-countme"]);
        assert_eq!(
            host.run_script("systemctl is-active systemd-oomd.{service,socket} || true"),
            "inactive\ninactive"
        );
    }
    nodes::assert_updaters_use_proxy(&w1, &["update-engine"]);

    assert_eq!(
        list_listen_addresses(&e1, "etcd"),
        ["127.0.0.1:2379", "127.0.0.1:2381", "192.0.2.31:2379", "192.0.2.31:2380"]
    );
    assert_eq!(e1.run_script("ps -o user= -C etcd"), "etcd");
    hardening::assert_etcd_accepts_only_api_server(&cp1, &w1, "192.0.2.31");
    hardening::assert_secrets_are_encrypted(&testbed, &e1);

    let hung_programs = [(&e1, "etcd"), (&w1, "kubelet"), (&cp1, "kube-apiserver")];
    let pids = hung_programs
        .map(|(host, program)| host.run_script(&format!("pid=$(pidof {program}); kill -STOP $pid; echo $pid")));
    for ((host, program), pid) in hung_programs.iter().zip(pids) {
        wait_until(&format!("{program} is restarted"), || {
            host.try_run_script(&format!("! test -e /proc/{pid} && pidof {program}"))
        });
    }
    assert_ne!(count_stopped_containers(&cp1), 0);
    // `kubectl exec` requires all three programs.
    let hostname = wait_until("kubectl exec succeeds", || {
        testbed.try_run_kubectl("exec client -- hostname")
    });
    assert_eq!(hostname, "client");
    testbed.run_kubectl("create configmap after-the-hang");
}

fn wait_for_node_roles(testbed: &Testbed, expected: &str) {
    wait_until("the nodes have their role labels", || {
        let roles = testbed.try_run_kubectl("get nodes --no-headers | awk '{print $1, $3}'")?;
        ensure!(roles == expected, "{roles}");
        Ok(())
    });
}

/// Creates the pods `client` and `server` on `nodes`, and the Service `server`. Later checks use them.
fn assert_pod_connectivity(testbed: &Testbed, nodes: [&str; 2], domain: &str) {
    let client_address = testbed.start_pod("client", nodes[0]).remove(0);
    let server_address = testbed.start_pod("server", nodes[1]).remove(0);
    testbed.wait_for_pod_log("server");

    let source_address = testbed.fetch_from_pod("client", &format!("http://{server_address}:8080/cgi-bin/peer"));
    assert!(
        source_address.contains(&format!(":{client_address}]")) || source_address == client_address,
        "the source address is {source_address}, expected {client_address}"
    );
    testbed.run_kubectl("expose pod server --port=8080");
    let service_url = format!("http://server.default.svc.{domain}:8080");
    assert_eq!(testbed.fetch_from_pod("client", &service_url), "server");

    // busybox cannot verify TLS, so the host's curl runs with the pod's network, resolver and service account.
    let version = wait_until("kubernetes.default responds", || {
        testbed.get_host(nodes[0]).try_run_script(
            r#"for pid in $(pidof httpd); do pod=/proc/$pid/root; done
               account=$pod/var/run/secrets/kubernetes.io/serviceaccount
               nsenter --target $pid --net unshare --mount sh -c "cat $pod/etc/resolv.conf >/tmp/resolv.conf
                 mount --bind /tmp/resolv.conf /etc/resolv.conf
                 curl -sSf -m 5 --cacert $account/ca.crt --oauth2-bearer $(cat $account/token) https://kubernetes.default/version""#,
        )
    });
    assert_contains(&version, "v1.34.3");
}

/// Counts the kubelet's requests to stop a container. A failed liveness probe causes one.
fn count_stopped_containers(host: &Host) -> usize {
    host.run_script("journalctl --unit containerd")
        .matches("StopContainer for")
        .count()
}

fn assert_overrides_are_applied(testbed: &Testbed, cp1: &Host) {
    assert_eq!(list_listen_addresses(cp1, "kube-apiserver"), ["*:7443"]);
    assert_eq!(list_listen_addresses(cp1, "kube-scheduler"), ["127.0.0.1:10359"]);
    wait_until("the probes pass on the overridden ports", || {
        testbed.try_run_kubectl("-n kube-system wait --for=condition=Ready pod/kube-{apiserver,scheduler}-cp1")
    });
    for program in ["kube-scheduler", "kubelet"] {
        let variable = cp1.run_script(&format!(
            "tr '\\0' '\\n' </proc/$(pidof {program})/environ | grep ^GREETING="
        ));
        assert_eq!(variable, r#"GREETING=100% $(HOME) "text""#);
    }
    cp1.run_script("test -e /proc/$(pidof kube-scheduler)/root/etc/ssl/openssl.cnf");
    assert_eq!(
        testbed.run_kubectl("get node w1 -o jsonpath='{.status.capacity.pods} {.metadata.labels.rack}'"),
        "42 r1"
    );
}
