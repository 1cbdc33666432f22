//! The files that a profile cannot list, because their number or names depend on the settings.

use std::fmt::Display;

use serde_json::json;

use super::escape::format_environment_line;
use super::generated::Generated;
use super::network;
use crate::diagnostic::{Diagnostics, Span};
use crate::model::sources::{Addon, AddonContents, Registry};
use crate::model::{Cluster, Machine};
use crate::pki::{Ca, Secrets};
use crate::platform::{get_platform, paths};
use crate::site::Role;
use crate::site::cluster::Program;
use crate::tree::{Entry, Node};

const CNI_BINARY_DIRECTORY: &str = "/opt/cni/bin";

/// Returns the generated files, units and users of `machine` as Butane sections, so that any layer can override them.
pub fn build_generated_layer(cluster: &Cluster, machine: &Machine, secrets: &Secrets) -> Result<Node, Diagnostics> {
    let is_controller = machine.has_role(Role::Controller);
    let addons: &[Addon] = if is_controller { &cluster.sources.addons } else { &[] };
    let may_hold_vip = is_controller && cluster.vip.is_some();

    let mut items = network::render_network(machine.os, &machine.network, may_hold_vip);
    items.push(render_identity(cluster, machine, secrets));
    items.extend(render_program_downloads(cluster, machine)?);
    items.extend(addons.iter().filter_map(render_addon_download));
    items.extend(render_component_environments(machine));
    if machine.is_node() {
        items.extend(cluster.sources.registries.iter().flat_map(render_registry));
    }

    let span = &machine.span;
    let mut files = Vec::new();
    let mut units = Vec::new();
    for item in &items {
        match item {
            Generated::File { path, mode, contents } => files.push(create_file_node(span, path, *mode, contents)),
            Generated::Unit { name, contents } => units.push(create_unit_node(span, name, contents)),
        }
    }
    files.extend(addons.iter().filter_map(create_local_addon_node));
    let mut users = Vec::new();
    if !machine.ssh_keys.is_empty() {
        let user = json!({"name": "core", "ssh_authorized_keys": machine.ssh_keys});
        users.push(Node::from_json(span, &user));
    }

    let create_section = |key, nodes| create_map(span, [(key, Node::from_items(span, nodes))]);
    let sections = [
        ("storage", create_section("files", files)),
        ("systemd", create_section("units", units)),
        ("passwd", create_section("users", users)),
    ];
    Ok(create_map(span, sections))
}

fn create_map<const N: usize>(span: &Span, entries: [(&str, Node); N]) -> Node {
    Node::from_entries(span, entries.map(|(key, node)| Entry::from_node(key, node)))
}

fn create_file_node(span: &Span, path: &str, mode: u32, contents: &str) -> Node {
    let fields = [
        ("path", Node::from_text(span, path)),
        ("mode", Node::from_text(span, format!("0{mode:o}"))),
        (
            "contents",
            create_map(span, [("inline", Node::from_text(span, contents))]),
        ),
    ];
    create_map(span, fields)
}

fn create_unit_node(span: &Span, name: &str, contents: &str) -> Node {
    let fields = [("name", name), ("enabled", "true"), ("contents", contents)];
    create_map(span, fields.map(|(key, text)| (key, Node::from_text(span, text))))
}

/// Returns `None` for a remote `addon`.
fn create_local_addon_node(addon: &Addon) -> Option<Node> {
    let AddonContents::Local(contents) = &addon.contents else {
        return None;
    };
    let path = format!("{}{}.yaml", paths::ADDON_DIRECTORY, addon.name);
    let file = json!({"path": path, "mode": "0600", "contents": contents});
    Some(Node::from_json(&addon.span, &file))
}

fn render_identity(cluster: &Cluster, machine: &Machine, secrets: &Secrets) -> Generated {
    let identity = json!({
        "cluster": cluster.name,
        "ca": secrets.get_authority(Ca::Cluster).get_fingerprint(),
        "name": machine.name,
        "kubernetes": cluster.versions.kubernetes,
    });
    Generated::create_file(paths::IDENTITY_FILE, 0o644, format!("{identity}\n"))
}

/// Returns the environment file of `firesteel-download@.service` for each program of `machine`.
fn render_program_downloads(cluster: &Cluster, machine: &Machine) -> Result<Vec<Generated>, Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    let mut files = Vec::new();
    for program in machine.list_programs() {
        let Some(download) = diagnostics.collect_errors(cluster.sources.get_download(program, machine.arch)) else {
            continue;
        };
        let target_directory = match program {
            Program::Cni => CNI_BINARY_DIRECTORY,
            _ => get_platform(machine.os).binary_directory,
        };
        let variables: [(_, &dyn Display); 4] = [
            ("URL", &download.url),
            ("SHA256", &download.sha256),
            ("VERSION", &download.version),
            ("INTO", &target_directory),
        ];
        files.push(render_environment_file(
            &paths::format_download_path(program),
            variables,
        ));
    }
    diagnostics.convert_to_result(files)
}

/// Returns the environment file of `firesteel-download@.service`, or `None` for a local `addon`.
fn render_addon_download(addon: &Addon) -> Option<Generated> {
    let AddonContents::Remote { url, sha256 } = &addon.contents else {
        return None;
    };
    let target_directory = paths::ADDON_DIRECTORY.trim_end_matches('/');
    let variables: [(_, &dyn Display); 3] = [("URL", url), ("SHA256", sha256), ("INTO", &target_directory)];
    Some(render_environment_file(
        &paths::format_download_path(&addon.name),
        variables,
    ))
}

/// Returns the environment files of the proxy, the kubelet and etcd, omitting those without variables.
fn render_component_environments(machine: &Machine) -> Vec<Generated> {
    let mut environments = vec![(paths::PROXY_ENVIRONMENT_FILE, &machine.proxy)];
    if let Some(kubelet) = &machine.components.kubelet {
        environments.push((paths::KUBELET_ENVIRONMENT_FILE, &kubelet.env));
    }
    if let Some(etcd) = &machine.components.etcd {
        environments.push((paths::ETCD_ENVIRONMENT_FILE, &etcd.env));
    }
    environments
        .into_iter()
        .filter(|(_, variables)| !variables.is_empty())
        .map(|(path, variables)| render_environment_file(path, variables))
        .collect()
}

/// The file is private, since a URL or another value may contain a password.
fn render_environment_file(path: &str, variables: impl IntoIterator<Item = (impl Display, impl Display)>) -> Generated {
    let mut contents = String::new();
    for (name, value) in variables {
        contents += &format_environment_line(name, &value.to_string());
    }
    Generated::create_file(path, 0o600, contents)
}

/// Returns containerd's `hosts.toml` for `registry`, and its CA certificate if it has one.
fn render_registry(registry: &Registry) -> Vec<Generated> {
    let directory = format!("{}{}", paths::REGISTRY_DIRECTORY, registry.name);
    let url = registry.get_pull_url();
    // A JSON string is also a valid TOML string.
    let mut hosts_toml = format!("[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n", json!(url));
    if url.contains("/v2/") {
        hosts_toml += "override_path = true\n";
    }
    let mut files = Vec::new();
    if let Some(ca_pem) = &registry.ca {
        let ca_path = format!("{directory}/ca.crt");
        hosts_toml += &format!("ca = {}\n", json!(ca_path));
        files.push(Generated::create_file(ca_path, 0o644, ca_pem));
    }
    files.push(Generated::create_file(
        format!("{directory}/hosts.toml"),
        0o600,
        hosts_toml,
    ));
    files
}
