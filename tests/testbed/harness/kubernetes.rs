//! Access to the site's cluster from the LAN, with the administrator's kubeconfig.

use anyhow::{Result, ensure};
use serde_json::json;

use super::testbed::Testbed;
use super::wait::{assert_success, wait_until};

const WEB_SERVER_SCRIPT: &str = r#"mkdir -p /www/cgi-bin; cd /www; hostname >index.html
printf '#!/bin/sh\necho; echo $REMOTE_ADDR' >cgi-bin/peer; chmod +x cgi-bin/peer
echo serving; exec httpd -f -p 8080"#;

impl Testbed {
    #[track_caller]
    pub fn run_kubectl(&self, arguments: &str) -> String {
        assert_success(self.try_run_kubectl(arguments))
    }

    pub fn try_run_kubectl(&self, arguments: &str) -> Result<String> {
        self.try_run_on_lan(&format!("kubectl --request-timeout=20s {arguments}"))
    }

    /// Applies `manifest`, and retries until the API server accepts it.
    #[track_caller]
    pub fn apply_manifest(&self, manifest: &str) {
        wait_until("kubectl apply succeeds", || {
            self.try_run_kubectl(&format!("apply -f - <<'END'\n{manifest}\nEND"))
        });
    }

    /// Waits until every controller and worker of the site is Ready.
    #[track_caller]
    pub fn wait_for_all_nodes(&self) {
        let machines = self.read_machines();
        let node_names: Vec<_> = machines
            .iter()
            .filter(|machine| machine["roles"] != json!(["etcd"]))
            .map(|machine| machine["name"].as_str().unwrap())
            .collect();
        self.wait_for_nodes(&node_names);
    }

    /// Waits until every node in `node_names` is Ready.
    #[track_caller]
    pub fn wait_for_nodes(&self, node_names: &[&str]) {
        let node_names = node_names.join(" ");
        wait_until(&format!("nodes {node_names} are Ready"), || {
            let table = self.try_run_kubectl(&format!("get nodes --no-headers {node_names}"))?;
            for row in table.lines() {
                let status = row.split_whitespace().nth(1);
                ensure!(status == Some("Ready"), "{table}");
            }
            Ok(())
        });
    }

    /// Starts a busybox pod on `node_name`, and returns the pod's addresses.
    ///
    /// The pod has the label `app=POD_NAME`, logs `serving`, and serves HTTP on port 8080: `/` returns its name, and
    /// `/cgi-bin/peer` returns the client's address. It can be Ready before it logs or listens.
    #[track_caller]
    pub fn start_pod(&self, pod_name: &str, node_name: &str) -> Vec<String> {
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod_name, "labels": {"app": pod_name}},
            "spec": {
                "nodeSelector": {"kubernetes.io/hostname": node_name}, "tolerations": [{"operator": "Exists"}],
                "terminationGracePeriodSeconds": 1,
                "containers": [{"name": "web", "image": "busybox:testbed", "command": ["sh", "-c", WEB_SERVER_SCRIPT]}],
            },
        });
        self.apply_manifest(&pod.to_string());
        self.wait_for_pod(pod_name);
        let addresses = self.run_kubectl(&format!("get pod {pod_name} -o jsonpath='{{.status.podIPs[*].ip}}'"));
        addresses.split(' ').map(String::from).collect()
    }

    #[track_caller]
    pub fn wait_for_pod(&self, pod_name: &str) {
        wait_until(&format!("pod {pod_name} is Ready"), || {
            self.try_run_kubectl(&format!("wait --for=condition=Ready pod/{pod_name}"))
        });
    }

    /// Waits until `kubectl logs` returns the line that a pod from [`Self::start_pod`] logs.
    #[track_caller]
    pub fn wait_for_pod_log(&self, pod_name: &str) {
        wait_until(&format!("pod {pod_name} logs `serving`"), || {
            let log = self.try_run_kubectl(&format!("logs {pod_name}"))?;
            ensure!(log == "serving", "the log is {log:?}");
            Ok(())
        });
    }

    /// Requests `url` from inside the pod `pod_name`, and returns the response body.
    pub fn try_fetch_from_pod(&self, pod_name: &str, url: &str) -> Result<String> {
        self.try_run_kubectl(&format!("exec {pod_name} -- wget -qO- -T 5 '{url}'"))
    }

    /// Like [`Self::try_fetch_from_pod`], but retries until the request succeeds.
    #[track_caller]
    pub fn fetch_from_pod(&self, pod_name: &str, url: &str) -> String {
        wait_until(&format!("pod {pod_name} can fetch {url}"), || {
            self.try_fetch_from_pod(pod_name, url)
        })
    }
}
