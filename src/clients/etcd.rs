//! Queries running etcd members for their cluster's member list, over mutual TLS.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use tracing::debug;
use ureq::Agent;
use url::{Host, Url};

use crate::clients::http;
use crate::pki::{Ca, KeyPurpose, LeafParams, Secrets};

/// A member without a quorum never responds to a linearizable request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const CLIENT_NAME: &str = "firesteel-install";

#[derive(Deserialize)]
pub struct Member {
    #[serde(rename = "ID")]
    pub id: String,
    /// Empty until the member has started.
    #[serde(default)]
    pub name: String,
    #[serde(rename = "peerURLs", default)]
    pub peer_urls: Vec<String>,
    #[serde(rename = "clientURLs", default)]
    client_urls: Vec<String>,
    #[serde(rename = "isLearner", default)]
    pub is_learner: bool,
}

/// A running cluster that has a quorum.
#[derive(Default)]
pub struct Cluster {
    pub members: Vec<Member>,
    /// The members that served a linearizable read, and therefore hold every committed write.
    pub healthy_ids: BTreeSet<String>,
}

#[derive(Default)]
pub struct QueryResult {
    /// By cluster ID.
    pub clusters: BTreeMap<String, Cluster>,
    /// One for each URL that returned no member list.
    pub errors: Vec<String>,
}

#[derive(Deserialize)]
struct MemberListResponse {
    header: ResponseHeader,
    members: Vec<Member>,
}

#[derive(Deserialize)]
struct ResponseHeader {
    cluster_id: String,
    member_id: String,
}

/// Queries `client_urls`, and then every other member that they list.
pub fn query_clusters(secrets: &Secrets, client_urls: impl IntoIterator<Item = String>) -> Result<QueryResult> {
    let agent = create_agent(secrets)?;
    let mut result = QueryResult::default();
    let initial_urls: BTreeSet<String> = client_urls.into_iter().collect();
    result.query_members(&agent, &initial_urls);
    let members = result.clusters.values().flat_map(|cluster| &cluster.members);
    let listed_urls: BTreeSet<String> = members.flat_map(|member| member.client_urls.clone()).collect();
    result.query_members(&agent, &(&listed_urls - &initial_urls));
    Ok(result)
}

/// Returns the host of `url`, if it is an IP address.
pub fn parse_url_address(url: &str) -> Option<IpAddr> {
    match Url::parse(url).ok()?.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

impl QueryResult {
    fn query_members(&mut self, agent: &Agent, urls: &BTreeSet<String>) {
        // A member's loopback address would reach the local host instead of the member.
        let remote_urls = urls.iter().filter(|url| !is_loopback_url(url));
        thread::scope(|scope| {
            let requests: Vec<_> = remote_urls
                .map(|url| (url, scope.spawn(|| list_members(agent, url))))
                .collect();
            for (url, request) in requests {
                match request.join().expect("list_members does not panic") {
                    Ok(response) => self.add_response(response),
                    Err(error) => self.errors.push(format!("{url}: {error}")),
                }
            }
        });
    }

    fn add_response(&mut self, response: MemberListResponse) {
        let MemberListResponse { header, members } = response;
        debug!(
            cluster_id = %header.cluster_id,
            member_id = %header.member_id,
            member_count = members.len(),
            "received etcd member list"
        );
        let cluster = self.clusters.entry(header.cluster_id).or_default();
        cluster.members = members;
        cluster.healthy_ids.insert(header.member_id);
    }
}

fn is_loopback_url(url: &str) -> bool {
    parse_url_address(url).is_some_and(|address| address.is_loopback())
}

fn list_members(agent: &Agent, client_url: &str) -> Result<MemberListResponse> {
    debug!(address = ?parse_url_address(client_url), "requesting etcd member list");
    let request = agent.post(format!("{client_url}/v3/cluster/member/list"));
    let mut response = request.send(r#"{"linearizable":true}"#)?;
    let body = response.body_mut().read_to_string()?;
    Ok(serde_json::from_str(&body)?)
}

fn create_agent(secrets: &Secrets) -> Result<Agent> {
    // No machine has an empty name, so no machine holds this key.
    let key = secrets.derive_machine_key("", KeyPurpose::EtcdHealthcheckClient);
    let certificate_pem =
        secrets.issue_machine_certificate(Ca::Etcd, &key, &LeafParams::create_client(CLIENT_NAME, None));
    let ca_pem = secrets.get_authority(Ca::Etcd).get_cert_pem();
    http::create_mutual_tls_agent(ca_pem, &certificate_pem, &key.to_pem(), REQUEST_TIMEOUT)
}
