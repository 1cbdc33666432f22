//! The fields of a static pod manifest that `push` reads.

use crate::diagnostic::Source;
use crate::tree::{Node, yaml};

pub struct StaticPod {
    pub name: String,
    /// Includes init containers.
    pub container_count: usize,
    /// The URL of each container's readiness probe, or else its liveness probe, if the host can reach the URL.
    pub probe_urls: Vec<String>,
    /// The `command` and `args` of every container.
    arguments: Vec<String>,
}

impl StaticPod {
    /// Returns `None` if `manifest` is not YAML, or lacks `spec` or `metadata.name`.
    pub fn parse_manifest(manifest: &str) -> Option<Self> {
        let root = yaml::parse_document(Source::from_text("", manifest)).ok()?;
        let name = root.get_descendant(["metadata", "name"])?.as_str()?;
        let spec = root.get_child("spec")?;
        let containers = spec.get_child_items("containers");
        let uses_host_network = spec.get_child("hostNetwork").and_then(Node::as_str) == Some("true");

        let mut arguments = Vec::new();
        let mut probe_urls = Vec::new();
        for container in containers {
            for key in ["command", "args"] {
                let words = container.get_child_items(key).iter().filter_map(Node::as_str);
                arguments.extend(words.map(String::from));
            }
            if uses_host_network {
                probe_urls.extend(build_probe_url(container));
            }
        }
        Some(Self {
            name: name.to_owned(),
            container_count: containers.len() + spec.get_child_items("initContainers").len(),
            probe_urls,
            arguments,
        })
    }

    /// Returns the value of the last `--NAME=VALUE` among the arguments.
    pub fn find_flag(&self, name: &str) -> Option<&str> {
        let prefix = format!("--{name}=");
        let mut arguments = self.arguments.iter().rev();
        arguments.find_map(|argument| argument.strip_prefix(&prefix))
    }
}

fn build_probe_url(container: &Node) -> Option<String> {
    let find_request = |probe| container.get_descendant([probe, "httpGet"]);
    let request = find_request("readinessProbe").or_else(|| find_request("livenessProbe"))?;
    let get_field = |key| request.get_child(key).and_then(Node::as_str);

    let ports = container.get_child_items("ports");
    let named_port = ports
        .iter()
        .find(|port| port.get_child("name") == request.get_child("port"))
        .and_then(|port| port.get_child("containerPort")?.as_str());
    let port: u16 = named_port.or(get_field("port"))?.parse().ok()?;

    let scheme = get_field("scheme").unwrap_or("http").to_lowercase();
    let host = get_field("host")?;
    let path = get_field("path").unwrap_or("/");
    if host.contains(':') {
        Some(format!("{scheme}://[{host}]:{port}{path}"))
    } else {
        Some(format!("{scheme}://{host}:{port}{path}"))
    }
}
