//! The API server, controller manager and scheduler. Their constant settings are in `profiles/controller.yaml`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use indexmap::IndexMap;
use serde_json::{Value as Json, json};

use super::etcd::format_etcd_servers;
use super::inputs::{ComponentInputs, ProbeTiming, overlay_config};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::model::cluster::Cluster;
use crate::model::flags::Flags;
use crate::model::network::get_family_name;
use crate::site::Endpoint;
use crate::site::cluster::Image;
use crate::site::layer::{Component, Mount, Pod};
use crate::site::network::Cni;
use crate::tree::{Spanned, TextOr};

const PKI_MOUNT_PATH: &str = "/etc/kubernetes/pki";

pub struct ControlPlane {
    pub apiserver: StaticPod,
    pub controller_manager: StaticPod,
    pub scheduler: StaticPod,
    /// The API server's AuthenticationConfiguration.
    pub authentication: Json,
    pub kube_proxy_config: Json,
}

pub struct StaticPod {
    pub name: &'static str,
    pub image: String,
    pub flags: Flags,
    pub env: IndexMap<String, String>,
    pub mounts: Vec<Mount>,
    pub cpu_request: &'static str,
    /// The address to which clients on the same machine connect.
    pub address: SocketAddr,
    pub liveness_path: &'static str,
    pub readiness_path: &'static str,
    pub liveness_timing: ProbeTiming,
}

/// The properties in which the three static pods differ.
struct PodDefaults {
    name: &'static str,
    mounts_key: Pod,
    component: Component,
    image: Image,
    port: u16,
    cpu_request: &'static str,
    liveness_path: &'static str,
    readiness_path: &'static str,
    read_only_paths: &'static [&'static str],
}

const APISERVER: PodDefaults = PodDefaults {
    name: "kube-apiserver",
    mounts_key: Pod::Apiserver,
    component: Component::Apiserver,
    image: Image::Apiserver,
    port: Endpoint::DEFAULT_PORT,
    cpu_request: "250m",
    // Restarting the API server does not fix an etcd failure.
    liveness_path: "/livez?exclude=etcd",
    readiness_path: "/readyz",
    read_only_paths: &[PKI_MOUNT_PATH, "/etc/kubernetes/apiserver"],
};

const CONTROLLER_MANAGER: PodDefaults = PodDefaults {
    name: "kube-controller-manager",
    mounts_key: Pod::ControllerManager,
    component: Component::ControllerManager,
    image: Image::ControllerManager,
    port: 10257,
    cpu_request: "200m",
    liveness_path: "/healthz",
    readiness_path: "/healthz",
    read_only_paths: &[PKI_MOUNT_PATH, "/etc/kubernetes/controller-manager.conf"],
};

const SCHEDULER: PodDefaults = PodDefaults {
    name: "kube-scheduler",
    mounts_key: Pod::Scheduler,
    component: Component::Scheduler,
    image: Image::Scheduler,
    port: 10259,
    cpu_request: "100m",
    liveness_path: "/livez",
    readiness_path: "/readyz",
    read_only_paths: &["/etc/kubernetes/scheduler.conf"],
};

impl ControlPlane {
    pub(super) fn resolve_control_plane(inputs: ComponentInputs) -> Result<Self, Diagnostics> {
        let cluster = inputs.cluster;
        let mut diagnostics = Diagnostics::default();
        let mut resolve_pod = |defaults, flags| diagnostics.collect_errors(resolve_static_pod(inputs, defaults, flags));
        let apiserver = resolve_pod(&APISERVER, derive_apiserver_flags(inputs));
        let controller_manager = resolve_pod(&CONTROLLER_MANAGER, derive_controller_manager_flags(cluster));
        let scheduler = resolve_pod(&SCHEDULER, Flags::default());
        let authentication = diagnostics.collect_errors(build_authentication_config(inputs));
        let kube_proxy_config = diagnostics.collect_errors(build_kube_proxy_config(cluster));
        if let Some(apiserver) = apiserver
            && let Some(controller_manager) = controller_manager
            && let Some(scheduler) = scheduler
            && let Some(authentication) = authentication
            && let Some(kube_proxy_config) = kube_proxy_config
        {
            return Ok(Self {
                apiserver,
                controller_manager,
                scheduler,
                authentication,
                kube_proxy_config,
            });
        }
        Err(diagnostics)
    }

    /// Returns the URL of this machine's API server. The components on a controller use it, so that they keep
    /// working when the cluster's endpoint is down.
    pub fn format_local_url(&self) -> String {
        format!("https://{}", self.apiserver.address)
    }
}

fn build_authentication_config(inputs: ComponentInputs) -> Result<Json, Diagnostic> {
    let release = inputs.cluster.versions.kubernetes.get_release();
    let api_version = if release < (1, 34) { "v1beta1" } else { "v1" };
    let derived_config = json!({
        "apiVersion": format!("apiserver.config.k8s.io/{api_version}"),
        "kind": "AuthenticationConfiguration",
    });
    inputs.resolve_config("authentication_config", derived_config)
}

fn build_kube_proxy_config(cluster: &Cluster) -> Result<Json, Diagnostic> {
    let derived_config = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": "/var/lib/kube-proxy/kubeconfig.conf"},
        "clusterCIDR": cluster.ranges.format_pod_cidrs(),
        "mode": cluster.kube_proxy,
    });
    overlay_config(derived_config, cluster.kube_proxy_config.as_ref())
}

fn derive_apiserver_flags(inputs: ComponentInputs) -> Flags {
    let cluster = inputs.cluster;
    // The wildcard address, because keepalived adds and removes the `vip` at run time.
    let bind_address: IpAddr = if cluster.ranges.is_ipv6_primary() {
        Ipv6Addr::UNSPECIFIED.into()
    } else {
        Ipv4Addr::UNSPECIFIED.into()
    };
    let issuer = format!("https://kubernetes.default.svc.{}", cluster.domain);
    Flags::default()
        .with_flag("advertise-address", inputs.get_ip())
        .with_flag("bind-address", bind_address)
        .with_flag("etcd-servers", format_etcd_servers(cluster, inputs.name))
        .with_flag("service-cluster-ip-range", cluster.ranges.format_service_cidrs())
        .with_flag("service-account-issuer", issuer)
}

fn derive_controller_manager_flags(cluster: &Cluster) -> Flags {
    let allocates_node_cidrs = cluster.pods.cni != Cni::Routed;
    let mut flags = Flags::default()
        .with_flag("cluster-name", &cluster.name)
        .with_flag("cluster-cidr", cluster.ranges.format_pod_cidrs())
        .with_flag("service-cluster-ip-range", cluster.ranges.format_service_cidrs())
        .with_flag("allocate-node-cidrs", allocates_node_cidrs);
    if allocates_node_cidrs {
        for range in &cluster.pods.ranges {
            let family = get_family_name(range.cidr.addr()).to_lowercase();
            flags = flags.with_flag(&format!("node-cidr-mask-size-{family}"), range.node_prefix);
        }
    }
    flags
}

fn resolve_static_pod(
    inputs: ComponentInputs,
    defaults: &PodDefaults,
    derived_flags: Flags,
) -> Result<StaticPod, Diagnostics> {
    let component = defaults.component;
    let flags = inputs.resolve_flags(component, derived_flags.with_flag("secure-port", defaults.port))?;
    let ip = match flags.parse_value::<IpAddr>("bind-address") {
        Some(bind_address) if !bind_address.is_unspecified() => bind_address,
        _ => inputs.get_ip(),
    };
    let port = flags.parse_value("secure-port").unwrap_or(defaults.port);
    Ok(StaticPod {
        name: defaults.name,
        image: inputs.cluster.sources.images[&defaults.image].clone(),
        mounts: resolve_mounts(inputs, defaults, &flags)?,
        env: inputs.resolve_environment(component)?,
        cpu_request: defaults.cpu_request,
        address: SocketAddr::new(ip, port),
        liveness_path: defaults.liveness_path,
        readiness_path: defaults.readiness_path,
        liveness_timing: inputs.resolve_probe_timing(component, ProbeTiming::KUBEADM)?,
        flags,
    })
}

/// Returns the default mounts, the audit log's directory and the site's `mounts`, which override those by path.
fn resolve_mounts(inputs: ComponentInputs, defaults: &PodDefaults, flags: &Flags) -> Result<Vec<Mount>, Diagnostic> {
    let mut mounts = Vec::new();
    for path in defaults.read_only_paths {
        mounts.push(create_mount(path, false));
    }
    if let Some(log_path) = flags.get_value("audit-log-path")
        && let Some(log_directory) = Path::new(log_path).parent().and_then(Path::to_str)
        && log_directory.len() > 1
    {
        mounts.push(create_mount(log_directory, true));
    }
    for setting in inputs.layer.mounts.get(&defaults.mounts_key).into_iter().flatten() {
        let mount = parse_mount(setting)?;
        mounts.retain(|earlier| earlier.path != mount.path);
        mounts.push(mount);
    }
    Ok(mounts)
}

fn parse_mount(setting: &Spanned<TextOr<String, Mount>>) -> Result<Mount, Diagnostic> {
    let (path, is_writable) = match &setting.value {
        TextOr::Text(path) => (path, false),
        TextOr::Map(mount) => (&mount.path, mount.writable),
    };
    let path = path.trim_end_matches('/');
    let has_parent_component = path.split('/').any(|component| component == "..");
    if !path.starts_with('/') || path.contains(':') || has_parent_component {
        let message = "a mount is one absolute path, the same on the host and in the pod";
        return Err(Diagnostic::create_error(message)
            .with_label(&setting.span, "")
            .with_help("write `/etc/example`, or `{path: /var/example, writable: true}`"));
    }
    Ok(create_mount(path, is_writable))
}

fn create_mount(path: &str, writable: bool) -> Mount {
    Mount {
        path: path.into(),
        writable,
    }
}
