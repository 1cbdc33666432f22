//! The variables of templates, and of references in files and units. `docs/site.md` lists the stable ones.

use serde_json::{Map, Value as Json, json};

use super::{keys, pod};
use crate::diagnostic::{Diagnostics, Span};
use crate::model::components::{ControlPlane, Etcd};
use crate::model::sources::AddonContents;
use crate::model::{Cluster, Machine, SiteModel, vip};
use crate::pki::Secrets;
use crate::platform::get_platform;
use crate::site::{Role, Scope, Sha256};
use crate::tree::{Node, references, to_yaml};

pub fn build_context(model: &SiteModel, machine: &Machine, secrets: &Secrets) -> Json {
    let cluster = &model.cluster;
    let mut context = json!({
        "machine": {
            "name": machine.name,
            "ip": machine.get_ip(),
            "address": machine.addresses[0],
            "mac": machine.network.mac,
            "os": machine.os,
            "arch": machine.arch,
            "roles": machine.roles,
        },
        "cluster": {
            "name": cluster.name,
            "kubernetes": cluster.versions.kubernetes,
            "vip": cluster.vip,
            "url": cluster.endpoint.format_url(),
            "endpoint_host": cluster.endpoint.host,
            "endpoint_port": cluster.endpoint.port,
            "domain": cluster.domain,
            "dns_ip": cluster.ranges.get_dns_ip(),
            "pod_cidr": cluster.ranges.format_pod_cidrs(),
            "service_cidr": cluster.ranges.format_service_cidrs(),
        },
        "secrets": model.secrets,
        "bin": get_platform(machine.os).binary_directory,
        "images": cluster.sources.images,
        "ntp": machine.ntp,
        "announcement_targets": Etcd::list_announcement_targets(cluster),
    });
    context["params"] = match machine.tree.get_child("params") {
        Some(params) => params.to_lossless_json(),
        None => Map::new().into(),
    };
    context["pki"] = keys::issue_machine_keys(cluster, machine, secrets).into();
    if let Some(kubelet) = &machine.components.kubelet {
        context["kubelet"] = json!(kubelet);
        context["kubelet"]["config"] = to_yaml(&kubelet.config).into();
        context["pods"] = cluster.pods.build_template_context(&machine.network);
        context["logins"] = json!(cluster.sources.collect_logins());
    }
    if let Some(etcd) = &machine.components.etcd {
        context["etcd"] = json!(etcd);
    }
    if let Some(control_plane) = &machine.components.control_plane {
        add_control_plane(&mut context, control_plane);
        context["addons"] = build_addons_context(cluster, machine);
    }
    if machine.has_role(Role::Controller)
        && let Some(address) = &cluster.vip
    {
        context["vip"] = vip::build_template_context(address.value, &machine.network);
    }
    context
}

fn add_control_plane(context: &mut Json, control_plane: &ControlPlane) {
    context["apiserver"] = json!({
        "local_url": control_plane.format_local_url(),
        "manifest": pod::render_manifest(&control_plane.apiserver),
        "authentication": to_yaml(&control_plane.authentication),
    });
    context["controller_manager"] = json!({"manifest": pod::render_manifest(&control_plane.controller_manager)});
    context["scheduler"] = json!({"manifest": pod::render_manifest(&control_plane.scheduler)});

    let kube_proxy_config = to_yaml(&control_plane.kube_proxy_config);
    // kube-proxy reads its config only at startup, so a changed digest makes Kubernetes replace its pods.
    let config_digest = Sha256::from_contents(format!("{kube_proxy_config}{}", context["cluster"]["url"]));
    context["kube_proxy"] = json!({
        "config_lines": kube_proxy_config.lines().collect::<Vec<_>>(),
        "config_digest": config_digest,
    });
}

fn build_addons_context(cluster: &Cluster, machine: &Machine) -> Json {
    let addons = cluster.sources.addons.iter();
    let remote_addons = addons.filter(|addon| matches!(addon.contents, AddonContents::Remote { .. }));
    let remote_names: Vec<_> = remote_addons.map(|addon| &addon.name).collect();
    // CoreDNS exits if its config has `forward` and the node has no name server.
    let has_upstream_dns = !machine.network.dns.is_empty() || machine.network.get_primary_link().dhcp;
    json!({"downloaded": remote_names, "has_upstream_dns": has_upstream_dns})
}

/// Resolves the references in `node`. Each path is looked up in `scope`, then in `context`.
pub fn resolve_references(node: &Node, scope: Scope, context: &Json) -> Result<Node, Diagnostics> {
    references::resolve_references(node, &|path, span| match scope.look_up_path(path, span) {
        Ok(value) => Ok(value),
        Err(suggestions) => look_up_variable(context, path, span, suggestions),
    })
}

/// Returns the value at the dotted `path` in `context`.
///
/// If there is none, returns `suggestions`, extended by the paths in `context` that have the same first key.
fn look_up_variable(
    context: &Json,
    path: &str,
    span: &Span,
    mut suggestions: Vec<String>,
) -> Result<Node, Vec<String>> {
    if let Some(value) = path.split('.').try_fold(context, |value, key| value.get(key))
        && !value.is_null()
    {
        return Ok(Node::from_json(span, value));
    }
    let root_key = path.split('.').next().unwrap_or_default();
    if let Some(fields) = context[root_key].as_object() {
        let sibling_paths = fields.keys().map(|key| format!("{root_key}.{key}"));
        let new_paths: Vec<_> = sibling_paths.filter(|sibling| !suggestions.contains(sibling)).collect();
        suggestions.extend(new_paths);
    }
    Err(suggestions)
}
