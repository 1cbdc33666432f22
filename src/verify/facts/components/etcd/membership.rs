//! An etcd member's view of its initial cluster.

use crate::verify::facts::analyzer::ComponentAnalyzer;
use crate::verify::facts::endpoints::Url;
use crate::verify::facts::machine::EtcdMember;
use crate::verify::facts::process::Flag;
use crate::verify::location::Origin;
use crate::verify::rule_codes::ETCD_MEMBERSHIP;

pub const PEER_URLS_FLAG: &str = "initial-advertise-peer-urls";
const DISCOVERY_FLAGS: [&str; 3] = ["discovery", "discovery-srv", "discovery-endpoints"];
/// Bounds the quadratic search for duplicates.
const MAX_COMPARED_URLS: usize = 100;

/// The parsed value of `--initial-cluster`.
struct InitialCluster<'a> {
    flag: &'a Flag,
    /// The name and the peer URL of each member.
    entries: Vec<(&'a str, Url)>,
}

/// Checks that `--initial-cluster` lists this member with its `advertised_peer_urls`.
///
/// Returns `None` if the member uses discovery, or if the config does not determine its name or its list.
pub fn analyze_membership(analyzer: &mut ComponentAnalyzer, advertised_peer_urls: Vec<Url>) -> Option<EtcdMember> {
    let process = analyzer.process;
    let name_flag = process.get_flag_or_default("name", "default")?;
    if DISCOVERY_FLAGS
        .iter()
        .any(|name| process.get_known_flag(name).is_some())
    {
        return None;
    }
    let default_entries: Vec<_> = advertised_peer_urls
        .iter()
        .map(|url| format!("{}={url}", name_flag.value))
        .collect();
    let cluster_flag = process.get_flag_or_default("initial-cluster", &default_entries.join(","))?;
    let cluster = parse_initial_cluster(analyzer, &cluster_flag)?;
    let peer_urls_origin = &process.get_known_flag(PEER_URLS_FLAG)?.origin;
    check_own_entries(analyzer, &cluster, &name_flag, &advertised_peer_urls, peer_urls_origin);

    let initial_cluster_urls: Vec<_> = cluster.entries.iter().map(|(_, url)| url.clone()).collect();
    if let Some(url) = find_duplicate_url(&initial_cluster_urls) {
        let message = format!("{} lists {url} twice", cluster_flag.format_name());
        analyzer
            .report
            .add_error(ETCD_MEMBERSHIP, &cluster_flag.origin, message);
    }

    // firesteel sets `existing` on every member, and selects the bootstrap member from the list at boot.
    let state_flag = process.get_flag_or_default("initial-cluster-state", "new");
    let joins_existing_cluster = !analyzer.files.is_from_firesteel && state_flag.is_none_or(|flag| flag.value != "new");
    Some(EtcdMember {
        advertised_peer_urls,
        initial_cluster: cluster
            .entries
            .iter()
            .map(|(name, url)| format!("{name}={url}"))
            .collect(),
        initial_cluster_urls,
        joins_existing_cluster,
        cluster_token: process.get_flag_or_default("initial-cluster-token", "etcd-cluster"),
        origin: cluster_flag.origin.clone(),
    })
}

fn parse_initial_cluster<'a>(analyzer: &mut ComponentAnalyzer, flag: &'a Flag) -> Option<InitialCluster<'a>> {
    let mut entries = Vec::new();
    for item in flag.iter_items() {
        let (name, url) = item.split_once('=').unwrap_or(("", item));
        entries.push((name, analyzer.parse_url(url, &flag.origin)?));
    }
    Some(InitialCluster { flag, entries })
}

fn check_own_entries(
    analyzer: &mut ComponentAnalyzer,
    cluster: &InitialCluster,
    name_flag: &Flag,
    advertised_urls: &[Url],
    advertised_urls_origin: &Origin,
) {
    let member_name = &name_flag.value;
    let own_entries = cluster.entries.iter().filter(|(name, _)| name == member_name);
    let listed_urls: Vec<_> = own_entries.map(|(_, url)| url).collect();
    let Some(first_listed_url) = listed_urls.first() else {
        let message = format!(
            "{} does not list this member's name `{member_name}`",
            cluster.flag.format_name()
        );
        analyzer
            .report
            .add_error(ETCD_MEMBERSHIP, &name_flag.origin, message)
            .set_related(&analyzer.facts.name, &cluster.flag.origin)
            .set_help("etcd exits unless its initial cluster includes its own name");
        return;
    };
    let is_listed = |url: &Url| listed_urls.iter().any(|listed_url| may_be_same_url(listed_url, url));
    if let Some(url) = advertised_urls.iter().find(|url| !is_listed(url)) {
        let message = format!(
            "etcd advertises {url} to its peers, but {} lists `{member_name}` at {first_listed_url}",
            cluster.flag.format_name()
        );
        analyzer
            .report
            .add_error(ETCD_MEMBERSHIP, advertised_urls_origin, message)
            .set_related(&analyzer.facts.name, &cluster.flag.origin)
            .set_help("etcd exits unless the two URLs are equal");
    }
}

/// etcd resolves host names before it compares URLs, so a name may equal any other host.
fn may_be_same_url(left: &Url, right: &Url) -> bool {
    let has_host_name = left.host.get_ip().is_none() || right.host.get_ip().is_none();
    left.is_https == right.is_https && left.port == right.port && (has_host_name || left.host == right.host)
}

fn find_duplicate_url(urls: &[Url]) -> Option<&Url> {
    let mut indexed_urls = urls.iter().enumerate().take(MAX_COMPARED_URLS);
    indexed_urls.find_map(|(index, url)| urls[..index].contains(url).then_some(url))
}
