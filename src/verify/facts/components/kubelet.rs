//! The kubelet.

use std::net::IpAddr;

use ipnet::IpNet;

use super::config_file::ConfigFile;
use crate::diagnostic::format_suggestion;
use crate::platform::paths;
use crate::site::Host;
use crate::verify::facts::analyzer::ComponentAnalyzer;
use crate::verify::facts::cache::ParseCache;
use crate::verify::facts::document::FieldAccess;
use crate::verify::facts::endpoints::{Service, TlsCredentials};
use crate::verify::facts::file_tree::FileTree;
use crate::verify::facts::kubeconfig::{analyze_kubeconfig, analyze_kubeconfig_flag};
use crate::verify::facts::machine::{NodeFacts, SettingRole, SharedSettingKind};
use crate::verify::facts::network::is_public_address;
use crate::verify::facts::pod::MANIFEST_PATH_FLAG;
use crate::verify::facts::process::Process;
use crate::verify::facts::setting_value::SettingValue;
use crate::verify::finding::{Report, Severity};
use crate::verify::location::Origin;
use crate::verify::rule_codes::{CERTIFICATE_NAME, FILE_FORMAT, FLAG_UNKNOWN, UNREACHABLE};
use crate::verify::schema::{Component, KUBELET_CONFIG_FIELDS};

/// The config file fields that the rules use, and their equivalent flags.
const FLAGS_BY_CONFIG_FIELD: [(&str, &str); 15] = [
    ("address", "address"),
    ("port", "port"),
    ("readOnlyPort", "read-only-port"),
    ("healthzBindAddress", "healthz-bind-address"),
    ("healthzPort", "healthz-port"),
    ("tlsCertFile", "tls-cert-file"),
    ("tlsPrivateKeyFile", "tls-private-key-file"),
    ("serverTLSBootstrap", "rotate-server-certificates"),
    ("authentication.x509.clientCAFile", "client-ca-file"),
    ("clusterDNS", "cluster-dns"),
    ("clusterDomain", "cluster-domain"),
    ("podCIDR", "pod-cidr"),
    ("resolvConf", "resolv-conf"),
    ("staticPodPath", MANIFEST_PATH_FLAG),
    ("containerRuntimeEndpoint", "container-runtime-endpoint"),
];

const DEFAULT_CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";

pub fn load_settings(process: &mut Process, cache: &ParseCache, files: &FileTree, report: &mut Report) {
    let config_paths = list_config_paths(process, files);
    process.has_unknown_flags |= process.get_flag("config").is_unknown();
    for path in config_paths {
        let Some(file) = ConfigFile::load_file(&path, process, cache, files, report) else {
            continue;
        };
        if file.root.get_string("kind") != Some("KubeletConfiguration") {
            let message = format!("{} is not a KubeletConfiguration", file.origin.location);
            report.add_error(FILE_FORMAT, &file.origin.with_item("kind"), message);
            process.has_unknown_flags = true;
            continue;
        }
        if process.get_known_release().is_some() {
            report_unknown_fields(&file, report);
        }
        for (field, flag_name) in FLAGS_BY_CONFIG_FIELD {
            file.copy_field_to_flag(field, flag_name, process);
        }
    }
}

/// Returns the file in `--config` and then the drop-ins in `--config-dir`, as `process` sees them.
fn list_config_paths(process: &Process, files: &FileTree) -> Vec<String> {
    let mut config_paths = Vec::new();
    if let Some(flag) = process.get_known_flag("config") {
        config_paths.push(flag.value.clone());
    }
    if let Some(flag) = process.get_known_flag("config-dir")
        && let SettingValue::Known(host_directory) = process.resolve_host_path(&flag.value)
    {
        for (file, _) in files.iter_files_with_prefix(&format!("{host_directory}/")) {
            if file.path.ends_with(".conf") {
                let suffix = &file.path[host_directory.len()..];
                config_paths.push(format!("{}{suffix}", flag.value));
            }
        }
    }
    config_paths
}

fn report_unknown_fields(file: &ConfigFile, report: &mut Report) {
    for entry in file.root.get_entries() {
        if !KUBELET_CONFIG_FIELDS.contains(&*entry.key) {
            let message = format!("the kubelet ignores the unknown config field `{}`", entry.key);
            report
                .add_warning(FLAG_UNKNOWN, &file.origin.with_item(&entry.key), message)
                .set_help(format_suggestion(&entry.key, &*KUBELET_CONFIG_FIELDS));
        }
    }
}

pub fn analyze_kubelet(analyzer: &mut ComponentAnalyzer) {
    add_listeners(analyzer);
    check_runtime_endpoint(analyzer);
    let name = find_node_name(analyzer);
    analyze_api_connection(analyzer, name.as_ref());
    let address = record_node_addresses(analyzer);
    record_dns_settings(analyzer);
    analyzer.facts.node = Some(NodeFacts {
        name,
        address,
        pod_blocks: find_pod_blocks(analyzer.files).unwrap_or_default(),
    });

    // firesteel's units run kubectl with this kubeconfig, to apply add-ons and labels.
    if analyzer.files.is_from_firesteel {
        analyzer.program_name = "kubectl";
        analyze_kubeconfig(analyzer, paths::ADMIN_KUBECONFIG, &analyzer.process.origin);
    }
}

fn add_listeners(analyzer: &mut ComponentAnalyzer) {
    let mut identity = analyzer.load_identity("tls-cert-file", "tls-private-key-file");
    let rotation_flag = analyzer.process.get_known_flag("rotate-server-certificates");
    let requests_certificate = rotation_flag.is_some_and(|flag| flag.parse_bool() == Some(true));
    if identity.is_absent() && requests_certificate {
        identity = SettingValue::Unknown;
    }
    let tls = TlsCredentials {
        identity,
        trust_store: analyzer.load_trust_store("client-ca-file"),
    };
    let address_flag = ("address", "0.0.0.0");
    let health_address_flag = ("healthz-bind-address", "127.0.0.1");
    let health_service = Service::Health(Component::Kubelet);
    analyzer.add_listener_from_flags(Service::Kubelet, address_flag, ("port", "10250"), Some(tls));
    analyzer.add_listener_from_flags(health_service, health_address_flag, ("healthz-port", "10248"), None);
    analyzer.add_listener_from_flags(health_service, address_flag, ("read-only-port", "0"), None);
}

/// Reports a containerd socket that is neither the default nor mentioned in containerd's config.
fn check_runtime_endpoint(analyzer: &mut ComponentAnalyzer) {
    let Some(flag) = analyzer.process.get_known_flag("container-runtime-endpoint") else {
        return;
    };
    let socket_path = flag.value.trim_start_matches("unix://");
    if analyzer.files.is_from_firesteel
        && socket_path.contains("containerd")
        && !socket_path.ends_with(DEFAULT_CONTAINERD_SOCKET)
        && let Some(containerd_config) = analyzer.files.find_text(paths::CONTAINERD_CONFIG)
        && !containerd_config.contains(socket_path)
    {
        let message = format!("kubelet connects to {}, where containerd does not listen", flag.value);
        analyzer
            .report
            .add_error(UNREACHABLE, &flag.origin, message)
            .set_help(format!("containerd listens on unix://{DEFAULT_CONTAINERD_SOCKET}"));
    }
}

fn find_node_name(analyzer: &ComponentAnalyzer) -> Option<(Host, Origin)> {
    let process = analyzer.process;
    match process.get_flag("hostname-override") {
        SettingValue::Known(flag) => Some((flag.value.parse().ok()?, flag.origin.clone())),
        // A cloud provider may assign another name.
        SettingValue::Absent if process.get_known_flag("cloud-provider").is_none() => {
            let hostname = analyzer.facts.network.hostname.clone()?;
            Some((hostname, Origin::from_path(paths::HOSTNAME_FILE)))
        }
        _ => None,
    }
}

/// Records the connection to the API server, and checks that its client certificate identifies `node_name`.
fn analyze_api_connection(analyzer: &mut ComponentAnalyzer, node_name: Option<&(Host, Origin)>) {
    if !analyzer.process.can_read_flag_file("kubeconfig", analyzer.files) {
        analyze_kubeconfig_flag(analyzer, "bootstrap-kubeconfig");
        return;
    }
    let identity = analyze_kubeconfig_flag(analyzer, "kubeconfig");
    let (Some(identity), Some((name, name_origin))) = (identity, node_name) else {
        return;
    };
    let certificate = identity.get_leaf();
    let actual_user = &certificate.common_name;
    let expected_user = format!("system:node:{name}");
    let is_in_nodes_group = certificate.organizations.iter().any(|group| group == "system:nodes");
    if is_in_nodes_group && *actual_user == expected_user {
        return;
    }
    let message = format!(
        "node {name} must authenticate as `{expected_user}` in `system:nodes`, but {identity} is for `{actual_user}`"
    );
    // Other tools may give all nodes one user with custom permissions.
    let is_certain = analyzer.files.is_from_firesteel || actual_user.starts_with("system:node:");
    analyzer
        .report
        .add_finding(
            Severity::from_certainty(is_certain),
            CERTIFICATE_NAME,
            name_origin,
            message,
        )
        .set_related(&analyzer.facts.name, &identity.origin)
        .set_help("in a site, change the machine's `name`, which also updates the certificate");
}

/// Records the addresses in `--node-ip`, and returns the first.
fn record_node_addresses(analyzer: &mut ComponentAnalyzer) -> Option<(IpAddr, Origin)> {
    let flag = analyzer.process.get_known_flag("node-ip")?;
    let mut first_ip = None;
    for item in flag.iter_items() {
        if let Ok(ip) = item.parse::<IpAddr>()
            && !ip.is_unspecified()
        {
            analyzer.record_own_address(ip, "registers", &flag.origin);
            first_ip.get_or_insert(ip);
        }
    }
    Some((first_ip?, flag.origin.clone()))
}

fn record_dns_settings(analyzer: &mut ComponentAnalyzer) {
    let facts = &mut *analyzer.facts;
    if let Some(flag) = analyzer.process.get_known_flag("cluster-dns")
        && let Some(first_server) = flag.iter_items().next()
        && let Ok(ip) = first_server.parse()
    {
        // Neither a node-local cache nor a public resolver is the cluster's DNS Service.
        let is_node_local = is_link_local(ip) || facts.network.is_own_host(&Host::Ip(ip));
        let is_public_resolver = !facts.is_from_firesteel && is_public_address(ip);
        if !is_node_local && !is_public_resolver {
            facts.add_shared_setting(
                SharedSettingKind::DnsAddress,
                SettingRole::Reference,
                [ip],
                &flag.origin,
            );
        }
    }
    if let Some(flag) = analyzer.process.get_known_flag("cluster-domain")
        && flag.value.parse::<Host>().is_ok()
    {
        let domain = flag.value.trim_end_matches('.');
        facts.add_shared_setting(
            SharedSettingKind::Domain,
            SettingRole::Reference,
            [domain],
            &flag.origin,
        );
    }
}

fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

/// Returns the subnets of the first CNI config, which is the one that containerd loads.
fn find_pod_blocks(files: &FileTree) -> Option<Vec<(IpNet, Origin)>> {
    let mut cni_files = files.iter_files_with_prefix(paths::CNI_CONFIG_DIRECTORY);
    let (file, text) = cni_files.find(|(file, _)| !file.path.contains("podman"))?;
    let config: serde_json::Value = serde_json::from_str(text?).ok()?;
    let first_plugin = config["plugins"].get(0).unwrap_or(&config);
    let ipam = &first_plugin["ipam"];
    let range_sets = ipam["ranges"].as_array().into_iter().flatten();
    let origin = Origin::from_path(&file.path).with_item("subnet");
    let mut blocks = Vec::new();
    for range in range_sets.map(|range_set| &range_set[0]).chain([ipam]) {
        if let Some(text) = range["subnet"].as_str()
            && let Ok(subnet) = text.parse()
        {
            blocks.push((subnet, origin.clone()));
        }
    }
    Some(blocks)
}
