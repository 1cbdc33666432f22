//! The settings that a running machine cannot change. Field and variant names are stored data.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::model::network::{self, LinkKind};
use crate::model::{Cluster, EtcdPlacement, Machine};
use crate::site::network::{BondMode, Cni};
use crate::site::{Arch, Name, Os, Role};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ImmutableSettings {
    pub roles: BTreeSet<Role>,
    pub os: Os,
    pub arch: Arch,
    pub addresses: Vec<IpNet>,
    pub links: BTreeSet<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_network: Option<ClusterNetwork>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd_directories: Option<EtcdDirectories>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_storage: Option<ApiStorage>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Link {
    pub name: Option<String>,
    #[serde(flatten)]
    pub kind: LinkTopology,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum LinkTopology {
    Nic,
    BondMember { bond: String },
    Bond { mode: BondMode },
    Vlan { id: u16, parent: String },
}

/// Recorded on every machine that runs a kubelet.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterNetwork {
    pub pods: PodNetwork,
    pub service_ranges: Vec<IpNet>,
    pub domain: Name,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct PodNetwork {
    pub cni: Cni,
    pub ranges: Vec<PodRange>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct PodRange {
    pub cidr: IpNet,
    pub node_prefix: u8,
}

/// Recorded on etcd members, which would restart empty with other directories.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct EtcdDirectories {
    pub data: String,
    pub wal: Option<String>,
}

/// Recorded on controllers, whose API server would find no objects in other storage.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ApiStorage {
    pub etcd_prefix: String,
    pub is_external: bool,
}

impl ImmutableSettings {
    pub fn collect_from_model(cluster: &Cluster, machine: &Machine) -> Self {
        let components = &machine.components;
        let etcd_directories = components.etcd.as_ref().map(|etcd| EtcdDirectories {
            data: etcd.data_dir.clone(),
            wal: etcd.args.get_value("wal-dir").map(String::from),
        });
        let api_storage = components.control_plane.as_ref().map(|control_plane| {
            let etcd_prefix = control_plane.apiserver.flags.get_value("etcd-prefix");
            ApiStorage {
                etcd_prefix: etcd_prefix.unwrap_or("/registry").into(),
                is_external: matches!(cluster.etcd, EtcdPlacement::External { .. }),
            }
        });
        Self {
            roles: machine.roles.iter().copied().collect(),
            os: machine.os,
            arch: machine.arch,
            addresses: machine.addresses.iter().map(|address| address.value).collect(),
            links: machine.network.links.iter().map(Link::from).collect(),
            cluster_network: machine.is_node().then(|| collect_cluster_network(cluster)),
            etcd_directories,
            api_storage,
        }
    }

    /// Returns each difference from `desired` as "SETTING from OLD to NEW".
    pub fn describe_changes(&self, desired: &Self) -> Vec<String> {
        let mut changes = vec![
            describe_list_change("roles", &self.roles, &desired.roles),
            describe_change("system", &self.os, &desired.os),
            describe_change("architecture", &self.arch, &desired.arch),
            describe_list_change("address", &self.addresses, &desired.addresses),
            describe_list_change("network links", &self.links, &desired.links),
        ];
        if let (Some(old), Some(new)) = (&self.cluster_network, &desired.cluster_network) {
            changes.push(describe_change("pod network", &old.pods, &new.pods));
            changes.push(describe_list_change(
                "service range",
                &old.service_ranges,
                &new.service_ranges,
            ));
            changes.push(describe_change("domain", &old.domain, &new.domain));
        }
        if let (Some(old), Some(new)) = (&self.etcd_directories, &desired.etcd_directories) {
            changes.push(describe_change("etcd data directory", old, new));
        }
        if let (Some(old), Some(new)) = (&self.api_storage, &desired.api_storage) {
            changes.push(describe_change("storage", old, new));
        }
        changes.into_iter().flatten().collect()
    }
}

fn collect_cluster_network(cluster: &Cluster) -> ClusterNetwork {
    let pod_ranges = cluster.pods.ranges.iter().map(|range| PodRange {
        cidr: range.cidr,
        node_prefix: range.node_prefix,
    });
    ClusterNetwork {
        pods: PodNetwork {
            cni: cluster.pods.cni,
            ranges: pod_ranges.collect(),
        },
        service_ranges: cluster.ranges.services.iter().map(|range| range.value).collect(),
        domain: cluster.domain.clone(),
    }
}

fn describe_change<T: PartialEq + Display>(setting: &str, old: &T, new: &T) -> Option<String> {
    (old != new).then(|| format!("{setting} from {old} to {new}"))
}

fn describe_list_change<L: PartialEq + IntoIterator<Item: Display>>(setting: &str, old: L, new: L) -> Option<String> {
    (old != new).then(|| format!("{setting} from {} to {}", format_list(old), format_list(new)))
}

fn format_list(items: impl IntoIterator<Item: Display>) -> String {
    let texts: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    texts.join(", ")
}

impl From<&network::Link> for Link {
    fn from(link: &network::Link) -> Self {
        let kind = match &link.kind {
            LinkKind::Nic { bond: None, .. } => LinkTopology::Nic,
            LinkKind::Nic { bond: Some(bond), .. } => LinkTopology::BondMember { bond: bond.clone() },
            LinkKind::Bond { mode, .. } => LinkTopology::Bond { mode: *mode },
            LinkKind::Vlan { id, parent } => LinkTopology::Vlan {
                id: *id,
                parent: parent.clone(),
            },
        };
        Self {
            name: link.name.clone(),
            kind,
        }
    }
}

impl Display for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let name = self.name.as_deref().unwrap_or("unnamed");
        match &self.kind {
            LinkTopology::Nic => write!(formatter, "{name} (NIC)"),
            LinkTopology::BondMember { bond } => write!(formatter, "{name} (member of {bond})"),
            LinkTopology::Bond { mode } => write!(formatter, "{name} (bond in mode {mode})"),
            LinkTopology::Vlan { id, parent } => write!(formatter, "{name} (VLAN {id} on {parent})"),
        }
    }
}

impl Display for PodNetwork {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let ranges = self
            .ranges
            .iter()
            .map(|range| format!("{} in blocks of /{}", range.cidr, range.node_prefix));
        write!(formatter, "{} on {}", self.cni, format_list(ranges))
    }
}

impl Display for EtcdDirectories {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.data)?;
        if let Some(wal) = &self.wal {
            write!(formatter, " (WAL in {wal})")?;
        }
        Ok(())
    }
}

impl Display for ApiStorage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let owner = if self.is_external { "an external" } else { "the site's" };
        write!(formatter, "{} in {owner} etcd", self.etcd_prefix)
    }
}
