//! The environment variables that route downloads through a proxy and exempt the cluster's own traffic.

use indexmap::{IndexMap, IndexSet};

use super::cluster::Cluster;
use super::network::Network;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::site::layer::Proxy;

pub fn build_proxy_environment(
    proxy: &Proxy,
    cluster: &Cluster,
    network: &Network,
) -> Result<IndexMap<String, String>, Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    for value in proxy.http.iter().chain(&proxy.https).chain(&proxy.no_proxy) {
        let has_separator = value.contains(|character: char| character.is_whitespace() || character.is_control());
        if value.is_empty() || has_separator {
            let error = Diagnostic::create_error("a proxy setting cannot be empty or contain whitespace")
                .with_label(&value.span, "")
                .with_help("percent-encode a space in a URL, and write several names as a list");
            diagnostics.add_diagnostic(error);
        }
    }

    let mut environment = IndexMap::new();
    // curl reads only the lower-case `http_proxy`; other programs prefer upper case.
    let mut set_variable = |name: &str, value: &str| {
        environment.insert(name.to_uppercase(), value.to_owned());
        environment.insert(name.to_owned(), value.to_owned());
    };
    if let Some(url) = &proxy.http {
        set_variable("http_proxy", url);
    }
    if let Some(url) = &proxy.https {
        set_variable("https_proxy", url);
    }
    if proxy.http.is_some() || proxy.https.is_some() {
        set_variable("no_proxy", &format_no_proxy(proxy, cluster, network));
    }
    diagnostics.convert_to_result(environment)
}

fn format_no_proxy(proxy: &Proxy, cluster: &Cluster, network: &Network) -> String {
    let mut subnets: Vec<_> = network.iter_all_addresses().collect();
    for member in cluster.controllers.iter().chain(&cluster.etcd_members) {
        subnets.extend(&member.addresses);
    }
    subnets.extend(&cluster.ranges.pods);
    subnets.extend(&cluster.ranges.services);

    let mut destinations = IndexSet::from(["localhost", "127.0.0.1", "::1"].map(String::from));
    destinations.extend(subnets.iter().map(|subnet| subnet.trunc().to_string()));
    destinations.insert(cluster.endpoint.host.to_string());
    destinations.insert(".svc".into());
    destinations.insert(format!(".{}", cluster.domain));
    destinations.extend(proxy.no_proxy.iter().map(|name| name.value.clone()));
    Vec::from_iter(destinations).join(",")
}
