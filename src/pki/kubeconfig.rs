//! Renders kubeconfig files.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::authority::Ca;
use super::secrets::{Credential, Secrets};

impl Secrets {
    /// Returns a self-contained kubeconfig. Entry names contain `cluster`, so the files of several clusters can be merged.
    pub fn render_kubeconfig(&self, cluster: &str, server_url: &str, credential: &Credential) -> String {
        let Credential {
            user,
            cert_pem,
            key_pem,
        } = credential;
        // Every JSON string is also a valid YAML string.
        let [cluster, server, user] = [cluster, server_url, &format!("{user}@{cluster}")].map(Value::from);
        let [ca, cert, key] =
            [self.get_authority(Ca::Cluster).get_cert_pem(), cert_pem, key_pem].map(|pem| BASE64_STANDARD.encode(pem));
        format!(
            "\
apiVersion: v1
kind: Config
clusters:
- name: {cluster}
  cluster:
    server: {server}
    certificate-authority-data: {ca}
users:
- name: {user}
  user:
    client-certificate-data: {cert}
    client-key-data: {key}
contexts:
- name: {user}
  context:
    cluster: {cluster}
    user: {user}
current-context: {user}
"
        )
    }
}
