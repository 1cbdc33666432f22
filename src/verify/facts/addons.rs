//! The cluster settings in the manifests of kube-proxy, CoreDNS and flannel.
//!
//! The add-on directory also contains arbitrary manifests from users, which are not analyzed.

use std::net::IpAddr;

use ipnet::IpNet;

use super::cache::ParseCache;
use super::document::{FieldAccess, parse_documents};
use super::endpoints::{OutboundConnection, Service, TlsCredentials, Url};
use super::file_tree::FileTree;
use super::kubeconfig::select_current_context;
use super::machine::{Facts, SettingRole, SharedSettingKind};
use crate::platform::paths;
use crate::tree::Node;
use crate::verify::finding::Report;
use crate::verify::location::Origin;
use crate::verify::rule_codes::FLAG_VALUE;

/// A manifest without one of these substrings is not parsed.
const KEYWORDS: [&str; 4] = ["KubeProxyConfiguration", "Corefile", "net-conf.json", "clusterIP"];
/// Larger than the manifests of the three add-ons, and smaller than those of most operators.
const MAX_MANIFEST_BYTES: usize = 64 << 10;

pub fn analyze_addons(files: &FileTree, cache: &ParseCache, facts: &mut Facts, report: &mut Report) {
    for (file, text) in files.iter_files_with_prefix(paths::ADDON_DIRECTORY) {
        let Some(text) = text else { continue };
        if text.len() >= MAX_MANIFEST_BYTES || !KEYWORDS.iter().any(|keyword| text.contains(keyword)) {
            continue;
        }
        let mut analyzer = AddonAnalyzer {
            manifest: Origin::from_path(&file.path),
            facts,
            report,
        };
        for object in cache.parse_documents(text).unwrap_or_default() {
            analyzer.analyze_object(&object);
        }
    }
}

struct AddonAnalyzer<'a, 'r> {
    manifest: Origin,
    facts: &'a mut Facts,
    report: &'a mut Report<'r>,
}

impl AddonAnalyzer<'_, '_> {
    fn analyze_object(&mut self, object: &Node) {
        let kind = object.get_string("kind").unwrap_or_default();
        let name = object.get_string("metadata.name").unwrap_or_default();
        match (kind, name) {
            ("Service", "kube-dns") => {
                let address = object.parse_field::<IpAddr>("spec.clusterIP");
                let origin = self.manifest.with_item("clusterIP");
                self.facts
                    .add_shared_setting(SharedSettingKind::DnsAddress, SettingRole::Definition, address, &origin);
            }
            ("ConfigMap", "coredns") => {
                let domain = object.get_string("data.Corefile").and_then(find_cluster_domain);
                let origin = self.manifest.with_item("Corefile");
                self.facts
                    .add_shared_setting(SharedSettingKind::Domain, SettingRole::Definition, domain, &origin);
            }
            ("ConfigMap", "kube-proxy" | "kube-flannel-cfg") => self.analyze_config_map(object),
            _ => {}
        }
    }

    fn analyze_config_map(&mut self, config_map: &Node) {
        let Some(data) = config_map.get_child("data") else {
            return;
        };
        for text in data.get_entries().iter().filter_map(|entry| entry.node.as_str()) {
            for document in parse_documents(text).unwrap_or_default() {
                self.record_pod_ranges(&document, &["clusterCIDR"]);
                self.record_pod_ranges(&document, &["Network", "IPv6Network"]);
                self.record_api_connection(&document);
            }
        }
    }

    /// Records the comma-separated ranges in `fields` of `document` as one setting.
    fn record_pod_ranges(&mut self, document: &Node, fields: &[&str]) {
        let origin = self.manifest.with_item(fields[0]);
        let lists = fields.iter().filter_map(|field| document.get_string(field));
        let mut ranges = Vec::new();
        for text in lists.flat_map(|list| list.split(',')).filter(|text| !text.is_empty()) {
            let Ok(range) = text.trim().parse::<IpNet>() else {
                let message = format!("`{text}` is not a valid CIDR range");
                self.report.add_error(FLAG_VALUE, &origin, message);
                return;
            };
            ranges.push(range.trunc());
        }
        self.facts
            .add_shared_setting(SharedSettingKind::PodRange, SettingRole::Reference, ranges, &origin);
    }

    /// Records the connection of kube-proxy, if `document` is a kubeconfig.
    fn record_api_connection(&mut self, document: &Node) {
        let context = select_current_context(document);
        let Some(server) = context.and_then(|context| context.cluster.get_string("server")) else {
            return;
        };
        let origin = self.manifest.with_item("server");
        let Some((url, _)) = Url::parse_with_path(server) else {
            let message = format!("kube-proxy has the invalid URL `{server}`");
            self.report.add_error(FLAG_VALUE, &origin, message);
            return;
        };
        let connection =
            OutboundConnection::from_url("kube-proxy", Service::Api, url, TlsCredentials::UNKNOWN, &origin);
        self.facts.connections.push(connection);
    }
}

/// Returns the first zone of the `kubernetes` plugin in `corefile`.
fn find_cluster_domain(corefile: &str) -> Option<&str> {
    let zone = corefile.lines().find_map(|line| {
        let arguments = line.trim().strip_prefix("kubernetes ")?;
        arguments.split_whitespace().next()
    })?;
    Some(zone.trim_end_matches('.'))
}
