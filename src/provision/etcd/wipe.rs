//! Determines whether etcd tolerates losing the disks of some machines. Only running members count towards its quorum.

use std::net::SocketAddr;

use anyhow::{Result, bail};

use crate::clients::etcd::{self, Cluster, Member};
use crate::provision::boot_site::BootSite;
use crate::provision::boot_target::BootTarget;
use crate::provision::install_history::{EtcdData, InstallHistory};
use crate::site::Role;

const DEFAULT_CLIENT_PORT: u16 = 2379;

/// The clusters that keep a quorum after a wipe.
#[derive(Default)]
pub struct SurvivingClusters(Vec<Cluster>);

impl SurvivingClusters {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_member(&self, target: &BootTarget) -> bool {
        self.0.iter().any(|cluster| has_member(cluster, target))
    }
}

/// Whether the install disk of `target` may contain etcd data, according to `site` and `history`.
pub fn may_contain_data(site: &BootSite, target: &BootTarget, history: &InstallHistory) -> bool {
    match history.get_etcd_data() {
        EtcdData::Absent => false,
        // The etcd role may have just been removed from a controller.
        EtcdData::Unknown => {
            let has_members = site.list_etcd_members().next().is_some();
            target.runs_etcd() || (target.roles.contains(&Role::Controller) && has_members)
        }
        EtcdData::Possible | EtcdData::Installed => true,
    }
}

/// Fails unless every running cluster that has a member among `requested` keeps a quorum without all of `wiped`.
/// `data_holders` are those of `requested` whose disks may hold etcd data: if there is one, a cluster must respond.
pub fn check_wipe(
    site: &BootSite,
    requested: &[&BootTarget],
    wiped: &[&BootTarget],
    data_holders: &[&BootTarget],
) -> Result<SurvivingClusters> {
    let mut client_urls = Vec::new();
    for member in site.list_etcd_members() {
        client_urls.extend(member.etcd_client_urls.iter().cloned());
    }
    for former_member in data_holders.iter().filter(|target| !target.runs_etcd()) {
        let address = SocketAddr::new(former_member.ip, DEFAULT_CLIENT_PORT);
        client_urls.push(format!("https://{address}"));
    }
    let result = etcd::query_clusters(&site.secrets, client_urls)?;

    if result.clusters.is_empty() && !data_holders.is_empty() {
        if let Some(member) = data_holders.iter().find(|target| site.is_only_etcd_member(target)) {
            bail!(
                "`{}` is the only etcd member, so its disk holds all of the cluster's data",
                member.name
            );
        }
        let details: String = result.errors.iter().map(|error| format!("; {error}")).collect();
        bail!(
            "{} may hold etcd data, and no running member confirms that the cluster has a quorum{details}",
            format_names(data_holders)
        );
    }
    for cluster in result.clusters.values() {
        if requested.iter().any(|target| has_member(cluster, target)) {
            check_quorum(cluster, wiped)?;
            check_former_members(cluster, requested)?;
        }
    }
    Ok(SurvivingClusters(result.clusters.into_values().collect()))
}

fn check_quorum(cluster: &Cluster, wiped: &[&BootTarget]) -> Result<()> {
    let wiped_members: Vec<&BootTarget> = wiped
        .iter()
        .copied()
        .filter(|target| has_member(cluster, target))
        .collect();
    let voters: Vec<&Member> = cluster.members.iter().filter(|member| !member.is_learner).collect();
    let remaining_count = voters
        .iter()
        .filter(|member| cluster.healthy_ids.contains(&member.id))
        .filter(|member| !wiped_members.iter().any(|target| is_hosted_on(member, target)))
        .count();
    let quorum = voters.len() / 2 + 1;
    if remaining_count < quorum {
        bail!(
            "etcd needs {quorum} of its {} members, and would keep {remaining_count} healthy with {} wiped",
            voters.len(),
            format_names(&wiped_members)
        );
    }
    Ok(())
}

/// A machine without the etcd role would not rejoin, and the cluster would count it as a failed member indefinitely.
fn check_former_members(cluster: &Cluster, requested: &[&BootTarget]) -> Result<()> {
    for target in requested.iter().filter(|target| !target.runs_etcd()) {
        if let Some(member) = cluster.members.iter().find(|member| is_hosted_on(member, target)) {
            bail!(
                "`{}` has no etcd role but is still a member: power it off, and \
                 run `etcd-admin remove {}` on another member",
                target.name,
                member.name
            );
        }
    }
    Ok(())
}

fn has_member(cluster: &Cluster, target: &BootTarget) -> bool {
    cluster.members.iter().any(|member| is_hosted_on(member, target))
}

/// The address identifies a machine that has been renamed, and the name one whose address has changed.
fn is_hosted_on(member: &Member, target: &BootTarget) -> bool {
    let is_target_address = |peer| target.list_addresses().any(|address| address == peer);
    let mut peer_addresses = member.peer_urls.iter().filter_map(|url| etcd::parse_url_address(url));
    member.name == *target.name || peer_addresses.any(is_target_address)
}

fn format_names(targets: &[&BootTarget]) -> String {
    let names: Vec<String> = targets.iter().map(|target| format!("`{}`", target.name)).collect();
    names.join(", ")
}
