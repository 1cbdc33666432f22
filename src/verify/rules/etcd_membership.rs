//! Checks that etcd members that list each other have the same initial cluster and the same token.

use std::cmp::Reverse;

use super::fleet::Fleet;
use crate::verify::facts::machine::{EtcdMember, Facts};
use crate::verify::facts::network::is_local_host;
use crate::verify::finding::Report;
use crate::verify::rule_codes::ETCD_MEMBERSHIP;

/// The largest recommended cluster size. It bounds the quadratic search for the most common value.
const MAX_CANDIDATE_COUNT: usize = 7;

/// A member and its machine.
type Peer<'a> = (&'a Facts, &'a EtcdMember);

pub fn check_etcd_membership(machine: &Facts, fleet: &Fleet, report: &mut Report) {
    for member in &machine.etcd_members {
        if !member.joins_existing_cluster {
            let peers = collect_initial_peers(member, fleet);
            check_initial_cluster(member, &peers, report);
            check_cluster_token(member, &peers, report);
        }
    }
}

/// Returns `member` and the members that bootstrap a cluster with it.
fn collect_initial_peers<'a>(member: &EtcdMember, fleet: &Fleet<'a>) -> Vec<Peer<'a>> {
    let mut peers = Vec::new();
    for machine in &fleet.etcd_machines {
        for other in &machine.etcd_members {
            let is_related = std::ptr::eq(member, other) || lists_member(member, other) || lists_member(other, member);
            if is_related && !other.joins_existing_cluster {
                peers.push((*machine, other));
            }
        }
    }
    peers
}

fn lists_member(member: &EtcdMember, other: &EtcdMember) -> bool {
    let mut other_urls = other.advertised_peer_urls.iter();
    other_urls.any(|url| !is_local_host(&url.host) && member.initial_cluster_urls.contains(url))
}

fn check_initial_cluster(member: &EtcdMember, peers: &[Peer], report: &mut Report) {
    let Some((peer_machine, peer)) = find_majority_peer(peers, |peer| &peer.initial_cluster) else {
        return;
    };
    let mut differences = Vec::new();
    for (machine_name, left, right) in [(report.machine_name, member, peer), (&peer_machine.name, peer, member)] {
        let extra_entries: Vec<_> = left
            .initial_cluster
            .difference(&right.initial_cluster)
            .cloned()
            .collect();
        if !extra_entries.is_empty() {
            differences.push(format!("only {machine_name} lists {}", extra_entries.join(", ")));
        }
    }
    if !differences.is_empty() {
        let message = format!("etcd's member lists differ: {}", differences.join(", and "));
        report
            .add_error(ETCD_MEMBERSHIP, &member.origin, message)
            .set_related(&peer_machine.name, &peer.origin)
            .set_help("give every member the same list");
    }
}

fn check_cluster_token(member: &EtcdMember, peers: &[Peer], report: &mut Report) {
    let majority_peer = find_majority_peer(peers, |peer| peer.cluster_token.as_ref().map(|flag| &flag.value));
    if let Some((peer_machine, peer)) = majority_peer
        && let (Some(token), Some(peer_token)) = (&member.cluster_token, &peer.cluster_token)
        && token.value != peer_token.value
    {
        let message = format!(
            "etcd's cluster token differs from the token on {}, so the members reject each other",
            peer_machine.name
        );
        report
            .add_error(ETCD_MEMBERSHIP, &token.origin, message)
            .set_related(&peer_machine.name, &peer_token.origin);
    }
}

/// Returns the first of `peers` for which `get_value` returns the most common value.
fn find_majority_peer<'a, T: PartialEq>(
    peers: &[Peer<'a>],
    get_value: impl Fn(&'a EtcdMember) -> T,
) -> Option<Peer<'a>> {
    let count_equal_peers = |member| {
        let value = get_value(member);
        peers.iter().filter(|(_, other)| get_value(other) == value).count()
    };
    let candidates = peers.iter().copied().take(MAX_CANDIDATE_COUNT);
    candidates.min_by_key(|(_, member)| Reverse(count_equal_peers(member)))
}
