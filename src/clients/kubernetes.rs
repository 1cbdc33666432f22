//! Reads objects from a Kubernetes API server, over mutual TLS.

use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;

use super::http;
use crate::pki::Credential;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct KubernetesClient {
    agent: ureq::Agent,
    server_url: String,
}

/// The fields of a Node object that firesteel reads.
#[derive(Deserialize)]
pub struct Node {
    status: NodeStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeStatus {
    conditions: Vec<NodeCondition>,
    node_info: NodeInfo,
}

#[derive(Deserialize)]
struct NodeCondition {
    #[serde(rename = "type")]
    condition_type: String,
    status: String,
}

#[derive(Deserialize)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
}

impl KubernetesClient {
    /// Returns a client that trusts only `ca_pem`, and authenticates with `credential`.
    pub fn from_credential(server_url: String, ca_pem: &str, credential: &Credential) -> Result<Self> {
        let agent = http::create_mutual_tls_agent(ca_pem, &credential.cert_pem, &credential.key_pem, REQUEST_TIMEOUT)?;
        Ok(Self { agent, server_url })
    }

    /// Fails if the node does not exist, or has not reported its status yet.
    pub fn fetch_node(&self, name: &str) -> Result<Node> {
        tracing::debug!("requesting node {name} from the API server");
        let url = format!("{}/api/v1/nodes/{name}", self.server_url);
        let mut response = self.agent.get(url).call()?;
        Ok(serde_json::from_reader(response.body_mut().as_reader())?)
    }
}

impl Node {
    pub fn is_ready(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        conditions.any(|condition| condition.condition_type == "Ready" && condition.status == "True")
    }

    /// Returns the kernel's boot ID at the time when the kubelet last reported the status.
    pub fn get_boot_id(&self) -> &str {
        &self.status.node_info.boot_id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_readiness_and_boot_id_of_node() {
        for (status, is_ready) in [("True", true), ("False", false), ("Unknown", false)] {
            let json = serde_json::json!({"kind": "Node", "status": {
                "conditions": [{"type": "DiskPressure", "status": "True"}, {"type": "Ready", "status": status}],
                "nodeInfo": {"bootID": "0123", "architecture": "amd64"},
            }});
            let node: Node = serde_json::from_value(json).unwrap();
            assert_eq!((node.is_ready(), node.get_boot_id()), (is_ready, "0123"));
        }
    }
}
