//! Assertions on authentication, authorization, encryption and open ports.

use std::fs;

use anyhow::ensure;
use serde_json::Value;

use crate::harness::{Host, Testbed, wait_until};
use crate::support::{assert_contains, assert_not_contains};

const PKI_DIRECTORY: &str = "/etc/kubernetes/pki";

/// Returns the sorted TCP addresses on which `program` listens.
pub fn list_listen_addresses(host: &Host, program: &str) -> Vec<String> {
    let addresses = host.run_script(&format!(r#"ss -Hltnp | awk '/"{program}"/ {{print $4}}' | sort"#));
    addresses.lines().map(String::from).collect()
}

/// Controls 1.1.19, 1.2.30 and 4.1.1 of the CIS Kubernetes Benchmark 1.12.
pub fn assert_cis_controls_pass(controller: &Host) {
    assert_eq!(
        controller.run_script(&format!("find {PKI_DIRECTORY} -printf '%u:%g\\n' | sort -u")),
        "root:root"
    );
    let command_line = controller.run_script("ps -o args= -C kube-apiserver");
    assert_contains(&command_line, "--service-account-extend-token-expiration=false");
    assert_eq!(
        controller.run_script("stat -c %a /etc/systemd/system/kubelet.service"),
        "600"
    );
}

pub fn assert_etcd_accepts_only_api_server(controller: &Host, worker: &Host, address: &str) {
    for name in ["kubelet-client.crt", "kubelet.key"] {
        fs::copy(
            worker.get_disk_path(&format!("{PKI_DIRECTORY}/{name}")),
            controller.get_disk_path(&format!("/var/tmp/{name}")),
        )
        .unwrap();
    }
    let request_version = |port: u16, certificate_options: &str| {
        controller.try_run_script(&format!(
            "cd {PKI_DIRECTORY}; curl -sSf --http1.1 --cacert etcd/ca.crt {certificate_options} https://{address}:{port}/version"
        ))
    };
    for port in [2379, 2380] {
        // The same request succeeds with a valid certificate, so the other requests fail because of their certificates.
        request_version(port, "--cert apiserver-etcd-client.crt --key apiserver-etcd-client.key").unwrap();
        assert!(request_version(port, "").is_err());
        assert!(request_version(port, "--cert /var/tmp/kubelet-client.crt --key /var/tmp/kubelet.key").is_err());
    }
}

/// Creates the Secret `canary`, which later checks use.
pub fn assert_secrets_are_encrypted(testbed: &Testbed, etcd_host: &Host) {
    testbed.run_kubectl("create secret generic canary --from-literal=text=plaintext-value");
    let stored_value = etcd_host.run_script(&format!(
        "cd {PKI_DIRECTORY}/etcd; etcdctl --endpoints=https://127.0.0.1:2379 --cacert=ca.crt --cert=healthcheck-client.crt \
         --key=healthcheck-client.key get --print-value-only /registry/secrets/default/canary"
    ));
    assert!(stored_value.starts_with("k8s:enc:secretbox:v1:"), "{stored_value}");
    assert_not_contains(&stored_value, "plaintext-value");
}

fn request_http_status(host: &Host, curl_arguments: &str) -> String {
    host.run_script(&format!("curl -sk -o /dev/null -w '%{{http_code}}' {curl_arguments}"))
}

pub fn assert_anonymous_access_is_limited_to_health(testbed: &Testbed) {
    let client = testbed.get_host("w2");
    for path in ["livez", "readyz", "healthz"] {
        wait_until(&format!("/{path} responds"), || {
            testbed.try_run_on_lan(&format!("curl -skf https://192.0.2.11:6443/{path}"))
        });
    }
    for path in ["version", "api", "metrics", "api/v1/secrets"] {
        assert_eq!(
            request_http_status(&client, &format!("https://192.0.2.11:6443/{path}")),
            "401",
            "/{path}"
        );
    }
    assert_eq!(request_http_status(&client, "https://192.0.2.21:10250/pods"), "401");
}

pub fn assert_node_permissions_are_restricted(testbed: &Testbed, w1: &Host) {
    let run_kubectl_as_w1 = |arguments: &str| {
        let certificate = w1.get_disk_path(&format!("{PKI_DIRECTORY}/kubelet-client.crt"));
        let key = w1.get_disk_path(&format!("{PKI_DIRECTORY}/kubelet.key"));
        testbed.try_run_kubectl(&format!(
            "--user=w1 --client-certificate={} --client-key={} {arguments}",
            certificate.display(),
            key.display()
        ))
    };
    testbed.run_on_lan("kubectl config set-credentials w1");
    run_kubectl_as_w1("label node w1 rack=r1").unwrap();
    for forbidden_command in [
        "get secret canary",
        "label node w2 rack=r1",
        "label node w1 node-role.kubernetes.io/control-plane=",
    ] {
        let error = run_kubectl_as_w1(forbidden_command).unwrap_err().to_string();
        assert_contains(&error, "Forbidden");
    }
    let key_files = w1.run_script("grep -rl 'PRIVATE KEY' /etc/kubernetes /etc/firesteel /var/lib/kubelet/config.yaml");
    assert_eq!(key_files, format!("{PKI_DIRECTORY}/kubelet.key"));
}

pub fn assert_profiling_and_read_only_port_are_disabled(testbed: &Testbed, cp1: &Host) {
    cp1.run_script(
        r#"for part in certificate key; do
             kubectl --kubeconfig=/etc/kubernetes/admin.conf config view --raw \
               -o "jsonpath={.users[0].user.client-$part-data}" | base64 -d
           done >/tmp/admin.pem"#,
    );
    let request_as_admin = |port: u16, path: &str| {
        request_http_status(cp1, &format!("--cert /tmp/admin.pem https://127.0.0.1:{port}/{path}"))
    };
    for port in [6443, 10257, 10259, 10250] {
        assert_eq!(request_as_admin(port, "healthz"), "200", "port {port}");
        let status = request_as_admin(port, "debug/pprof/cmdline");
        assert!(
            status == "404" || status == "405",
            "port {port} returned {status}, expected 404 or 405"
        );
    }
    assert_eq!(
        list_listen_addresses(&testbed.get_host("w1"), "kubelet"),
        ["*:10250", "127.0.0.1:10248"]
    );
}

pub fn assert_audit_log_omits_bodies(cp1: &Host) {
    let entry = cp1.run_script(r#"grep '"verb":"create"' /var/log/kubernetes/audit.log | grep '"name":"canary"'"#);
    let entry: Value = serde_json::from_str(&entry).unwrap();
    assert_eq!(entry["level"], "Metadata");
    assert_eq!(entry["requestObject"], Value::Null);
    let command_line = cp1.run_script("ps -o args= -C kube-apiserver");
    assert_contains(&command_line, "--audit-log-maxsize=");
    assert_contains(&command_line, "--audit-log-maxbackup=");
}

pub fn assert_api_server_verifies_kubelet_certificate(testbed: &Testbed, w1: &Host) {
    w1.run_script(&format!(
        "cd {PKI_DIRECTORY}; cp kubelet.crt /var/tmp/
         openssl req -x509 -key kubelet.key -subj /CN=w1 -addext subjectAltName=IP:192.0.2.21 -out kubelet.crt
         systemctl restart kubelet"
    ));
    wait_until("the API server rejects the self-signed certificate", || {
        let output = testbed
            .try_run_kubectl("logs client")
            .unwrap_or_else(|error| error.to_string());
        ensure!(output.contains("certificate signed by unknown authority"), "{output}");
        Ok(())
    });
    w1.run_script(&format!("cp /var/tmp/kubelet.crt {PKI_DIRECTORY}/"));
}
