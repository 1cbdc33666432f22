//! Pod networks other than the lab's: dual stack, IPv6 only, flannel, and a CNI from add-ons.

use std::net::SocketAddr;

use anyhow::ensure;
use serde_json::{Value, json};

use crate::harness::vip::assert_vips_are_stable;
use crate::harness::{Testbed, wait_until};

/// Returns the source address of a request from `pod_name`, as the server at `server_address` port 8080 reports it.
#[track_caller]
fn query_source_address(testbed: &Testbed, pod_name: &str, server_address: &str) -> String {
    let socket_address = SocketAddr::new(server_address.parse().unwrap(), 8080);
    let response = testbed.fetch_from_pod(pod_name, &format!("http://{socket_address}/cgi-bin/peer"));
    response.trim_matches(['[', ']']).trim_start_matches("::ffff:").into()
}

#[test]
fn routes_dual_stack_pods_in_both_address_families() {
    let testbed = Testbed::boot_site(
        "
cluster:
  name: dual
  pod_cidr: [10.244.0.0/16, fd00:10:244::/56]
  service_cidr: [10.96.0.0/16, fd00:10:96::/112]
defaults:
  network: {gateway: [192.0.2.1, 2001:db8::1], dns: [192.0.2.1], mtu: 1450}
machines:
  - {name: cp1, roles: [controller, etcd, worker], mac: 52:54:00:00:00:11, address: [192.0.2.11/24, 2001:db8::11/64]}
  - {name: w1, roles: [worker], os: fcos, mac: 52:54:00:00:00:21, address: [192.0.2.21/24, 2001:db8::21/64]}
",
    );
    testbed.wait_for_all_nodes();
    let server_addresses = testbed.start_pod("server", "cp1");
    let client_addresses = testbed.start_pod("client", "w1");
    assert!(
        client_addresses[0].starts_with("10.244.21.") && client_addresses[1].starts_with("fd00:10:244:21:"),
        "{client_addresses:?}"
    );
    assert_eq!(
        testbed.run_kubectl("exec client -- cat /sys/class/net/eth0/mtu"),
        "1450"
    );
    let assert_source_addresses_are_preserved = || {
        for family in 0..2 {
            assert_eq!(
                query_source_address(&testbed, "server", &client_addresses[family]),
                server_addresses[family]
            );
            assert_eq!(
                query_source_address(&testbed, "client", &server_addresses[family]),
                client_addresses[family]
            );
        }
    };
    assert_source_addresses_are_preserved();

    testbed
        .run_kubectl(r#"expose pod server --port 8080 --overrides '{"spec": {"ipFamilyPolicy": "RequireDualStack"}}'"#);
    let service_addresses = testbed.run_kubectl("get service server -o jsonpath='{.spec.clusterIPs[*]}'");
    let source_addresses: Vec<_> = service_addresses
        .split(' ')
        .map(|address| query_source_address(&testbed, "client", address))
        .collect();
    assert_eq!(source_addresses, client_addresses);

    // Traffic that leaves the cluster is masqueraded as the node's address.
    testbed.write_file("www/cgi-bin/peer", "#!/bin/sh\necho; echo $REMOTE_ADDR");
    testbed.spawn_on_lan(
        "outside",
        "chmod +x www/cgi-bin/peer; exec busybox httpd -f -p 8080 -h www",
    );
    assert_eq!(query_source_address(&testbed, "client", "192.0.2.1"), "192.0.2.21");
    assert_eq!(query_source_address(&testbed, "client", "2001:db8::1"), "2001:db8::21");

    for host in testbed.list_hosts() {
        host.run_script("ip link set enp1s0 down; ip link set enp1s0 up");
    }
    assert_source_addresses_are_preserved();
}

#[test]
fn boots_two_ipv6_only_sites_with_same_vrrp_router_id() {
    let format_site = |name: &str, subnet: &str, other_machines: &str| {
        format!(
            "
cluster: {{name: {name}, vip: '{subnet}::10', pod_cidr: fd00:10:244::/56, service_cidr: fd00:10:96::/112}}
defaults:
  network: {{gateway: '{subnet}::1', dns: ['{subnet}::1']}}
machines:
  - {{name: {name}1, roles: [controller, etcd], mac: '52:54:00:00:0{name}:11', address: {subnet}::11/64}}
{other_machines}"
        )
    };
    let worker = "  - {name: a2, roles: [worker], os: fcos, mac: 52:54:00:00:0a:21, address: 2001:db8:a::21/64}";
    let testbed = Testbed::boot_site(&format_site("a", "2001:db8:a", worker));
    let other_site = testbed.add_site("b");
    other_site.build_site(&format_site("b", "2001:db8:b", ""));
    other_site.power_on_all_hosts();

    testbed.wait_for_all_nodes();
    let server_addresses = testbed.start_pod("server", "a1");
    let client_addresses = testbed.start_pod("client", "a2");
    assert_eq!(
        query_source_address(&testbed, "client", &server_addresses[0]),
        client_addresses[0]
    );
    testbed.run_kubectl("expose pod server --port 8080");
    assert_eq!(testbed.fetch_from_pod("client", "http://server:8080"), "server");
    assert_vips_are_stable([
        (&testbed.get_host("a1"), "2001:db8:a::10"),
        (&other_site.get_host("b1"), "2001:db8:b::10"),
    ]);
}

/// A typical pod network add-on: a DaemonSet that writes each node's CNI config.
const CUSTOM_CNI_MANIFEST: &str = r#"
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: custom-cni, namespace: kube-system}
spec:
  selector: {matchLabels: {app: custom-cni}}
  template:
    metadata: {labels: {app: custom-cni}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      volumes: [{name: networks, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}]
      containers:
        - name: install
          image: busybox:testbed
          volumeMounts: [{name: networks, mountPath: /networks}]
          command: [sh, -c, 'echo "$CONFIG" >/networks/custom.conflist; sleep inf']
          env:
            - name: CONFIG
              value: >-
                {"cniVersion": "1.0.0", "name": "custom", "plugins": [{"type": "bridge", "isDefaultGateway": true,
                "ipam": {"type": "host-local", "subnet": "10.244.200.0/24"}}]}
"#;

const WIDGET_MANIFEST: &str = "{apiVersion: example.org/v1, kind: Widget, metadata: {name: first, namespace: default}}";

/// Returns a CRD that, like many real ones, exceeds the 256 KB annotation limit of a client-side apply.
fn generate_widget_crd() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let description: String = (0..1_000_000).map(|_| random.alphabetic()).collect();
    let schema = json!({"openAPIV3Schema": {"type": "object", "description": description}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.org"},
        "spec": {
            "group": "example.org", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
    .to_string()
}

#[track_caller]
fn assert_manifests_pass_strict_validation(testbed: &Testbed, controller: &str) {
    let validate_command = "kubectl apply --server-side --force-conflicts --dry-run=server --validate=strict -f -";
    wait_until("the add-ons pass validation", || {
        testbed.try_run_on_lan(&format!("firesteel addons | {validate_command}"))
    });
    let pods = testbed
        .get_host(controller)
        .run_script("for pod in /etc/kubernetes/manifests/*; do echo ---; cat $pod; echo; done");
    testbed.write_file("pods.yaml", pods);
    let validated_pods = testbed.run_on_lan(&format!("{validate_command} <pods.yaml"));
    assert_eq!(validated_pods.lines().count(), 4, "{validated_pods}");
}

#[test]
fn boots_addon_cni_and_flannel_sites_with_same_vrrp_router_id() {
    let format_site = |name: &str, subnet: &str, cluster_keys: &str| {
        format!(
            "
cluster: {{name: {name}, vip: {subnet}.10, {cluster_keys}}}
machines:
  - name: {name}1
    roles: [controller, etcd, worker]
    mac: 52:54:00:00:0{name}:11
    address: {subnet}.11/24
    network: {{gateway: {subnet}.1, dns: [{subnet}.1]}}
"
        )
    };
    let custom_cni = Testbed::create_empty();
    custom_cni.write_file("cni.yaml", CUSTOM_CNI_MANIFEST);
    custom_cni.write_file("widget.yaml", WIDGET_MANIFEST);
    custom_cni.write_file("crd.json", generate_widget_crd());
    custom_cni.build_site(&format_site(
        "a",
        "192.0.2",
        "cni: none, kube_proxy: none, addons: [widget.yaml, crd.json, cni.yaml]",
    ));
    let flannel = custom_cni.add_site("b");
    flannel.build_site(&format_site(
        "b",
        "198.51.100",
        "cni: flannel, pod_cidr: 10.40.0.0/16, node_prefix: 26",
    ));
    custom_cni.power_on_all_hosts();
    flannel.power_on_all_hosts();

    custom_cni.wait_for_all_nodes();
    assert!(custom_cni.start_pod("web", "a1")[0].starts_with("10.244.200."));
    let node = custom_cni.get_host("a1");
    assert_eq!(node.run_script("ls /etc/cni/net.d"), "custom.conflist");
    assert_eq!(node.run_script("ip route show proto 70"), "");
    assert_eq!(
        custom_cni.run_kubectl("get daemonsets --all-namespaces -o name"),
        "daemonset.apps/custom-cni"
    );
    wait_until("the object that precedes its CRD exists", || {
        custom_cni.try_run_kubectl("get widget first")
    });
    assert_manifests_pass_strict_validation(&custom_cni, "a1");

    // The testbed has no flannel image, so the checks end at the creation of flannel's pod.
    let config = wait_until("flannel's ConfigMap exists", || {
        flannel.try_run_kubectl(r"-n kube-flannel get configmap kube-flannel-cfg -o jsonpath='{.data.net-conf\.json}'")
    });
    assert_eq!(
        serde_json::from_str::<Value>(&config).unwrap()["Network"],
        "10.40.0.0/16"
    );
    wait_until("the node has flannel's pod and a pod CIDR", || {
        let node_name = flannel.try_run_kubectl("-n kube-flannel get pods -o jsonpath={..nodeName}")?;
        let pod_cidr = flannel.try_run_kubectl("get node b1 -o jsonpath={.spec.podCIDR}")?;
        ensure!(node_name == "b1", "flannel's pod is on {node_name:?}");
        ensure!(pod_cidr == "10.40.0.0/26", "the pod CIDR is {pod_cidr:?}");
        Ok(())
    });
    assert_manifests_pass_strict_validation(&flannel, "b1");
    assert_vips_are_stable([
        (&custom_cni.get_host("a1"), "192.0.2.10"),
        (&flannel.get_host("b1"), "198.51.100.10"),
    ]);
}
