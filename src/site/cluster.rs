//! The `cluster` section. The doc comments of the fields are the user's reference.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::addresses::deserialize_addresses;
use super::macros::{define_keyword_enum, impl_serde_as_string};
use super::network::Cni;
use super::values::{Arch, Endpoint, Host, Name, Role, Sha256, Url, Version, VersionRequirement};
use crate::tree::{Node, Spanned, TextOr};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    /// The cluster's name, which is also its name in kubeconfigs.
    #[schemars(with = "Option<Name>")]
    pub name: Name,
    /// An exact version, or a release such as 1.36. A release resolves to its newest known patch version, which the lock file then pins. Default: 1.36.
    pub kubernetes: Option<Spanned<VersionRequirement>>,
    /// A virtual IP address: an unused address in the controllers' subnet. It is assigned to one controller whose API server is ready.
    #[serde(default, deserialize_with = "deserialize_addresses")]
    #[schemars(!default)]
    pub vip: Option<Spanned<IpAddr>>,
    /// The `host[:port]` at which nodes connect to the API server. Default: the `vip`, or else the address of the only controller.
    pub endpoint: Option<Spanned<Endpoint>>,
    /// Additional DNS names and IP addresses for the API server's certificate.
    #[serde(default)]
    pub extra_sans: Vec<Host>,
    /// The DNS domain of Services. Default: cluster.local.
    #[schemars(with = "Option<Name>")]
    pub domain: Name,
    /// The pod address range, or one per address family. Default: 10.244.0.0/16.
    #[serde(deserialize_with = "deserialize_addresses")]
    #[schemars(with = "Option<Vec<String>>")]
    pub pod_cidr: Spanned<Vec<Spanned<IpNet>>>,
    /// The Service address range, or one per address family. The first range determines the primary family. Default: 10.96.0.0/16.
    #[serde(deserialize_with = "deserialize_addresses")]
    #[schemars(with = "Option<Vec<String>>")]
    pub service_cidr: Spanned<Vec<Spanned<IpNet>>>,
    /// The prefix length of each node's IPv4 pod block. Default: 24.
    #[schemars(with = "Option<u8>")]
    pub node_prefix: Spanned<u8>,
    /// The prefix length of each node's IPv6 pod block. Default: 64.
    #[schemars(with = "Option<u8>")]
    pub node_prefix_v6: Spanned<u8>,
    /// The pod network implementation. Default: routed.
    #[schemars(with = "Option<Cni>")]
    pub cni: Spanned<Cni>,
    /// For `cni: routed`, the range that contains the node addresses, or one per address family. Default: the controllers' subnet.
    #[serde(default, deserialize_with = "deserialize_addresses")]
    #[schemars(with = "Vec<String>")]
    pub node_range: Vec<Spanned<IpNet>>,
    /// The kube-proxy mode, or `none` if the CNI replaces kube-proxy. Default: nftables.
    #[serde(default)]
    pub kube_proxy: KubeProxy,
    /// Settings to merge into the KubeProxyConfiguration.
    pub kube_proxy_config: Option<Node>,
    /// Manifests that the controllers apply unchanged. Each is a file path, or a `url` with its `sha256`.
    #[serde(default)]
    pub addons: Vec<Spanned<TextOr<String, RemoteAddon>>>,
    /// The etcd version and topology.
    #[serde(default)]
    pub etcd: Etcd,
    /// Overrides for the URLs and digests of the programs that machines download.
    #[serde(default)]
    pub downloads: BTreeMap<Program, Spanned<Download>>,
    /// Overrides for the references of the built-in container images.
    #[serde(default)]
    pub images: BTreeMap<Image, ImageRef>,
    /// Mirrors, CA certificates and credentials, keyed by the registry name that image references use.
    #[serde(default)]
    pub registries: BTreeMap<RegistryName, Spanned<Registry>>,
}

define_keyword_enum! {
    #[derive(Default)]
    KubeProxy { #[default] Nftables = "nftables", Iptables = "iptables", None = "none" }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoteAddon {
    /// The URL from which the controllers download the manifest.
    pub url: Url,
    /// The SHA-256 digest of the manifest.
    pub sha256: Sha256,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Etcd {
    /// An exact version. Default: the version in the lock file, or for a new site the version paired with the Kubernetes release.
    pub version: Option<Spanned<Version>>,
    /// The addresses on which members listen. Default: `auto`, which is `loopback` for a single controller that runs the only member, and `node` otherwise.
    pub listen: Option<Spanned<Listen>>,
    /// An existing etcd cluster that this site does not manage.
    pub external: Option<Spanned<ExternalEtcd>>,
}

define_keyword_enum! {
    Listen { Auto = "auto", Loopback = "loopback", Node = "node" }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExternalEtcd {
    /// The members' client URLs.
    pub endpoints: Vec<Url>,
    /// The path of the CA certificate that signed the members' certificates.
    pub ca: Spanned<String>,
    /// The path of the API servers' client certificate.
    pub cert: Spanned<String>,
    /// The path of the client certificate's private key.
    pub key: Spanned<String>,
}

define_keyword_enum! {
    Program { Kubelet = "kubelet", Kubectl = "kubectl", Etcd = "etcd", Cni = "cni" }
}

impl Program {
    /// Returns every combination of a program and an architecture.
    pub fn list_builds() -> impl Iterator<Item = (Self, Arch)> {
        Self::ALL
            .iter()
            .flat_map(|program| Arch::ALL.iter().map(|arch| (*program, *arch)))
    }

    /// Returns the programs that a machine with `roles` downloads at boot.
    pub fn list_for_roles(roles: &[Role]) -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|program| match program {
            Self::Kubelet | Self::Cni => Role::is_node(roles),
            Self::Kubectl => roles.contains(&Role::Controller),
            Self::Etcd => roles.contains(&Role::Etcd),
        })
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Download {
    /// One URL, or one per architecture. Default: the official download URL.
    pub url: Option<PerArch<Url>>,
    /// One SHA-256 digest, or one per architecture. Default: the digest of the official build.
    pub sha256: Option<PerArch<Sha256>>,
}

pub type PerArch<T> = TextOr<T, BTreeMap<Arch, T>>;

impl<T> PerArch<T> {
    pub fn get_for_arch(&self, arch: Arch) -> Option<&T> {
        match self {
            Self::Text(value) => Some(value),
            Self::Map(values) => values.get(&arch),
        }
    }
}

define_keyword_enum! {
    Image {
        Pause = "pause",
        Apiserver = "apiserver",
        ControllerManager = "controller_manager",
        Scheduler = "scheduler",
        Proxy = "proxy",
        Coredns = "coredns",
        Keepalived = "keepalived",
        Flannel = "flannel",
        FlannelCniPlugin = "flannel_cni_plugin",
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    /// The URL of a mirror to try before the registry.
    pub mirror: Option<Url>,
    /// The path of the CA certificate for the mirror, or for the registry if there is no mirror.
    pub ca: Option<Spanned<String>>,
    /// The user name for the mirror, or for the registry if there is no mirror.
    pub username: Option<String>,
    /// The password for `username`. Write `"{{secrets.NAME}}"` to keep it out of git.
    pub password: Option<String>,
}

/// An image reference, such as `registry.k8s.io/pause:3.10.1`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(inline, description = "")]
pub struct ImageRef(pub String);

impl<'de> Deserialize<'de> for ImageRef {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"./:@_-[]".contains(&byte);
        if text.is_empty() || text.contains("://") || !text.bytes().all(is_allowed) {
            let help = "write the reference as for `docker pull`: registry.example.org/name:tag";
            return Err(D::Error::custom(format!(
                "`{}` is not an image reference\n{help}",
                text.escape_debug()
            )));
        }
        Ok(Self(text))
    }
}

/// A registry's `host[:port]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RegistryName(String);
impl_serde_as_string!(RegistryName);

impl std::str::FromStr for RegistryName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<Endpoint>() {
            Ok(_) if !text.contains('/') => Ok(Self(text.to_ascii_lowercase())),
            _ => Err(format!(
                "`{text}` is not a registry name\nwrite only `host[:port]`, as in docker.io or 192.0.2.5:5000"
            )),
        }
    }
}

impl std::fmt::Display for RegistryName {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
