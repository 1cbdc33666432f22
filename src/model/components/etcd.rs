//! An etcd member, and the URLs of all members. Constant settings are in `profiles/etcd.yaml`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::inputs::{ComponentInputs, ProbeTiming};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::model::cluster::{Cluster, EtcdPlacement};
use crate::model::flags::Flags;
use crate::model::member::{Member, get_api_port};
use crate::site::layer::Component;
use crate::site::{Host, Name};
use crate::tree::Node;

const LOOPBACK_IP: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;
/// The UDP port to which every machine announces that the cluster has been bootstrapped.
const ANNOUNCEMENT_PORT: u16 = 2380;
const PEER_DISCOVERY_SECONDS: u32 = 3;
const PEER_URL_FLAG: &str = "initial-advertise-peer-urls";
/// The flags from which the settings of the scripts and the probe are derived.
const REQUIRED_FLAGS: [&str; 8] = [
    "name",
    "data-dir",
    "listen-client-urls",
    "listen-metrics-urls",
    PEER_URL_FLAG,
    "peer-trusted-ca-file",
    "peer-cert-file",
    "peer-key-file",
];

/// Serialized as the template variable `etcd`, so the files under `ignition/` and `profiles/` use these field names.
#[derive(Serialize)]
pub struct Etcd {
    pub args: Flags,
    #[serde(skip)]
    pub env: IndexMap<String, String>,
    pub name: String,
    pub data_dir: String,
    pub wal_dir: String,
    /// Every member of the site, in the syntax of `ETCD_INITIAL_CLUSTER`.
    pub initial_cluster: String,
    /// The only member that may bootstrap the cluster: the first by name, whatever the order of `machines`.
    pub bootstrap_member: String,
    /// Time for which an empty member accepts connections from members that its config does not list, before it may
    /// bootstrap. Zero on loopback, where no peer can connect.
    pub peer_discovery_seconds: u32,
    pub peer_url: String,
    pub peer_ca: String,
    pub peer_cert: String,
    pub peer_key: String,
    /// The URL for clients on the same machine.
    pub local_url: String,
    pub health_url: String,
    pub probe: ProbeTiming,
    /// The cluster's endpoint and each controller's URL. No controller has the `vip` while etcd is empty.
    pub api_urls: IndexSet<String>,
    /// The socat address on which the member receives announcements.
    pub announcement_listener: String,
}

impl Etcd {
    pub(super) fn resolve_etcd(inputs: ComponentInputs) -> Result<Self, Diagnostics> {
        let cluster = inputs.cluster;
        let flags = inputs.resolve_flags(Component::Etcd, derive_flags(inputs))?;
        check_flag_overrides(inputs.tree, &flags)?;
        let get_flag = |name| flags.get_value(name).unwrap_or_default().to_owned();

        let mut member_names = Vec::new();
        let mut peers = Vec::new();
        for member in &cluster.etcd_members {
            let name = resolve_member_flag(cluster, member, "name");
            let peer_url = resolve_member_flag(cluster, member, PEER_URL_FLAG);
            peers.push(format!("{name}={peer_url}"));
            member_names.push(name);
        }
        let data_dir = get_flag("data-dir");
        let wal_dir = match flags.get_value("wal-dir") {
            Some(directory) => directory.to_owned(),
            None => format!("{data_dir}/member/wal"),
        };
        let peer_url = get_flag(PEER_URL_FLAG);
        let is_loopback = peer_url.starts_with("https://127.0.0.1:") || peer_url.starts_with("https://[::1]:");
        Ok(Self {
            env: inputs.resolve_environment(Component::Etcd)?,
            name: get_flag("name"),
            data_dir,
            wal_dir,
            initial_cluster: peers.join(","),
            bootstrap_member: member_names.into_iter().min().unwrap_or_default(),
            peer_discovery_seconds: if is_loopback { 0 } else { PEER_DISCOVERY_SECONDS },
            peer_url,
            peer_ca: get_flag("peer-trusted-ca-file"),
            peer_cert: get_flag("peer-cert-file"),
            peer_key: get_flag("peer-key-file"),
            local_url: derive_local_url(&get_flag("listen-client-urls")),
            health_url: format!("{}/livez", derive_local_url(&get_flag("listen-metrics-urls"))),
            probe: inputs.resolve_probe_timing(Component::Etcd, ProbeTiming::KUBEADM)?,
            api_urls: list_api_urls(cluster),
            announcement_listener: format!("{}-RECV:{ANNOUNCEMENT_PORT}", select_udp_protocol(inputs.get_ip())),
            args: flags,
        })
    }

    /// Returns the socat address that sends to each member's [`Etcd::announcement_listener`].
    pub fn list_announcement_targets(cluster: &Cluster) -> Vec<String> {
        let format_target = |member: &Member| {
            let address = SocketAddr::new(member.get_ip(), ANNOUNCEMENT_PORT);
            format!("{}-SENDTO:{address}", select_udp_protocol(address.ip()))
        };
        cluster.etcd_members.iter().map(format_target).collect()
    }
}

fn select_udp_protocol(ip: IpAddr) -> &'static str {
    if ip.is_ipv4() { "UDP4" } else { "UDP6" }
}

fn format_https_url(ip: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(ip, port))
}

fn list_api_urls(cluster: &Cluster) -> IndexSet<String> {
    let mut urls = IndexSet::from([cluster.endpoint.format_url()]);
    for controller in &cluster.controllers {
        urls.insert(format_https_url(controller.get_ip(), get_api_port(controller)));
    }
    urls
}

/// Rejects the entries of `flags.etcd` in `tree` that etcd's scripts do not support. `flags` has them applied.
fn check_flag_overrides(tree: &Node, flags: &Flags) -> Result<(), Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    let overrides = tree.get_descendant(["flags", "etcd"]);
    for entry in overrides.map_or_default(Node::get_entries) {
        let name = entry.key.trim_start_matches('-');
        let value = flags.get_value(name).filter(|value| !value.is_empty());
        let (problem, help) = match value {
            None if REQUIRED_FLAGS.contains(&name) => (
                "cannot be removed",
                "set a value: etcd's units and scripts depend on this flag",
            ),
            Some(_) if name.starts_with("initial-cluster") => (
                "is computed at boot",
                "remove the flag: the members are the machines with the `etcd` role",
            ),
            Some("true") if name == "force-new-cluster" => (
                "would split the cluster at every start",
                "remove the flag, and use `etcd-admin restore` on the machine",
            ),
            Some(value) if name == "name" && value.parse::<Name>().is_err() => {
                ("is not a valid DNS name", "use lower-case letters, digits, `-` and `.`")
            }
            Some(value) if name == PEER_URL_FLAG && !is_single_peer_url(value) => {
                ("must be one URL", "write it as in `https://192.0.2.11:2380`")
            }
            _ => continue,
        };
        let error = Diagnostic::create_error(format!("etcd's `{name}` {problem}"))
            .with_label(&entry.key_span, "")
            .with_help(help);
        diagnostics.add_diagnostic(error);
    }
    diagnostics.convert_to_result(())
}

/// Returns whether `text` has the form `https://HOST:PORT`.
fn is_single_peer_url(text: &str) -> bool {
    let authority = text.strip_prefix("https://");
    let Some((host, port)) = authority.and_then(|authority| authority.rsplit_once(':')) else {
        return false;
    };
    host.trim_matches(['[', ']']).parse::<Host>().is_ok() && port.parse::<u16>().is_ok()
}

/// Returns `--etcd-servers` for the controller `controller_name`: the external endpoints, else the member on the same
/// machine, else every member.
pub(super) fn format_etcd_servers(cluster: &Cluster, controller_name: &Name) -> String {
    if let EtcdPlacement::External { endpoints, .. } = &cluster.etcd {
        let urls: Vec<_> = endpoints.iter().map(ToString::to_string).collect();
        return urls.join(",");
    }
    let members = &cluster.etcd_members;
    if let Some(local_member) = members.iter().find(|member| *member.name == *controller_name) {
        return derive_local_url(&resolve_member_flag(cluster, local_member, "listen-client-urls"));
    }
    let urls: Vec<_> = members
        .iter()
        .map(|member| resolve_member_flag(cluster, member, "advertise-client-urls"))
        .collect();
    urls.join(",")
}

fn derive_flags(inputs: ComponentInputs) -> Flags {
    let flags = derive_address_flags(inputs.cluster, inputs.name, inputs.get_ip());
    if inputs.cluster.versions.etcd.get_release() < (3, 6) {
        flags
            .with_flag("experimental-initial-corrupt-check", true)
            .with_flag("experimental-watch-progress-notify-interval", "5s")
    } else {
        flags
            .with_flag("feature-gates", "InitialCorruptCheck=true")
            .with_flag("watch-progress-notify-interval", "5s")
    }
}

/// Returns the flags that give the name and URLs of the member at `machine_ip`.
fn derive_address_flags(cluster: &Cluster, name: &str, machine_ip: IpAddr) -> Flags {
    let mut advertised_ip = LOOPBACK_IP;
    let mut listen_client_urls = vec![format_https_url(LOOPBACK_IP, CLIENT_PORT)];
    if !matches!(cluster.etcd, EtcdPlacement::Loopback) {
        advertised_ip = machine_ip;
        listen_client_urls.push(format_https_url(machine_ip, CLIENT_PORT));
    }
    let peer_url = format_https_url(advertised_ip, PEER_PORT);
    Flags::default()
        .with_flag("name", name)
        .with_flag("listen-client-urls", listen_client_urls.join(","))
        .with_flag("advertise-client-urls", format_https_url(advertised_ip, CLIENT_PORT))
        .with_flag("listen-peer-urls", &peer_url)
        .with_flag(PEER_URL_FLAG, &peer_url)
}

/// Returns the value of `flag_name`, one of [`derive_address_flags`], after the overrides of `member`.
fn resolve_member_flag(cluster: &Cluster, member: &Member, flag_name: &str) -> String {
    if let Some(value) = member.flag_overrides.get_value(flag_name) {
        return value.to_owned();
    }
    let derived_flags = derive_address_flags(cluster, &member.name, member.get_ip());
    derived_flags.get_value(flag_name).unwrap_or_default().to_owned()
}

/// Returns the first of the comma-separated `listen_urls`, with a wildcard address replaced by loopback.
fn derive_local_url(listen_urls: &str) -> String {
    let first_url = listen_urls.split(',').next().unwrap_or_default();
    first_url
        .replace("//0.0.0.0:", "//127.0.0.1:")
        .replace("//[::]:", "//[::1]:")
}
