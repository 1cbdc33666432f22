//! The facts of one machine that the rules compare with other machines.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::certificate::{Identity, KeyId};
use super::endpoints::{Listener, OutboundConnection, Service, TlsCredentials, Url};
use super::network::Network;
use super::process::Flag;
use crate::pki::EncryptionKeys;
use crate::site::Host;
use crate::verify::finding::Finding;
use crate::verify::location::Origin;
use crate::verify::schema::Component;

/// What one config declares, and the findings of the rules that need no other config.
#[derive(Default)]
pub struct Facts {
    pub(in crate::verify) name: String,
    pub(in crate::verify) findings: Vec<Finding>,
    /// A copy of `FileTree::is_from_firesteel`.
    pub(in crate::verify) is_from_firesteel: bool,
    /// The key of the cluster CA, which identifies the machine's cluster.
    pub(in crate::verify) cluster_ca_key: Option<KeyId>,
    pub(in crate::verify) network: Network,
    pub(in crate::verify) listeners: Vec<Listener>,
    /// Components whose listen addresses the config does not determine.
    pub(in crate::verify) opaque_components: Vec<Component>,
    pub(in crate::verify) connections: Vec<OutboundConnection>,
    /// Certificates in use that belong to no listener and no connection.
    pub(in crate::verify) other_identities: Vec<Identity>,
    pub(in crate::verify) shared_settings: Vec<SharedSetting>,
    pub(in crate::verify) node: Option<NodeFacts>,
    pub(in crate::verify) api_server: Option<Box<ApiServerFacts>>,
    /// The API server's encryption keys that the config contains, or `None` if the machine runs no API server.
    pub encryption_keys: Option<EncryptionKeys>,
    pub(in crate::verify) etcd_members: Vec<EtcdMember>,
    /// The keys that sign service account tokens.
    pub(in crate::verify) token_signing_keys: Vec<(KeyId, Origin)>,
    /// The CA with which the controller manager signs the renewed certificates of nodes.
    pub(in crate::verify) signing_ca: Option<Box<Identity>>,
}

impl Facts {
    /// Records a setting whose value is the list `values`. Does nothing if `values` is empty.
    pub(in crate::verify) fn add_shared_setting<T: ToString>(
        &mut self,
        kind: SharedSettingKind,
        role: SettingRole,
        values: impl IntoIterator<Item = T>,
        origin: &Origin,
    ) {
        let mut values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
        if values.is_empty() {
            return;
        }
        values.sort();
        self.shared_settings.push(SharedSetting {
            kind,
            role,
            value: values.join(",").into(),
            origin: origin.clone(),
        });
    }

    pub(in crate::verify) fn iter_component_listeners(&self, component: Component) -> impl Iterator<Item = &Listener> {
        let listeners = self.listeners.iter();
        listeners.filter(move |listener| listener.service.get_component() == component)
    }

    pub(in crate::verify) fn iter_service_listeners(&self, service: Service) -> impl Iterator<Item = &Listener> {
        let listeners = self.listeners.iter();
        listeners.filter(move |listener| listener.service == service)
    }
}

/// One occurrence of a setting that must have the same value throughout a cluster.
pub struct SharedSetting {
    pub kind: SharedSettingKind,
    pub role: SettingRole,
    /// A list is sorted and comma-separated.
    pub value: Box<str>,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SharedSettingKind {
    ServiceRange,
    PodRange,
    DnsAddress,
    Domain,
    VirtualAddress,
    EncryptionConfig,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingRole {
    /// The occurrence defines the value, as the DNS Service's `clusterIP` does.
    Definition,
    /// The occurrence depends on the value, as the kubelet's `clusterDNS` does.
    Reference,
}

/// The node that the kubelet registers.
pub struct NodeFacts {
    pub name: Option<(Host, Origin)>,
    pub address: Option<(IpAddr, Origin)>,
    /// The subnets of the node's pods, if the config assigns them statically.
    pub pod_blocks: Vec<(IpNet, Origin)>,
}

pub struct ApiServerFacts {
    pub kubelet_client_credentials: TlsCredentials,
    /// Whether connections to kubelets use the node's name instead of its address.
    pub prefers_node_names: bool,
    /// The keys that verify service account tokens.
    pub token_verification_keys: Option<(Vec<KeyId>, Origin)>,
    /// The only paths that allow anonymous requests, if the config restricts them.
    pub anonymous_paths: Option<(Vec<String>, Origin)>,
}

pub struct EtcdMember {
    pub advertised_peer_urls: Vec<Url>,
    /// The `NAME=URL` entries of `--initial-cluster`.
    pub initial_cluster: BTreeSet<String>,
    /// The URLs of those entries.
    pub initial_cluster_urls: Vec<Url>,
    /// Whether the member joins a running cluster, so that its list may be longer than that of the initial members.
    pub joins_existing_cluster: bool,
    pub cluster_token: Option<Flag>,
    /// The origin of `--initial-cluster`.
    pub origin: Origin,
}
