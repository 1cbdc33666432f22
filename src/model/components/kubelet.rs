//! The kubelet. Its constant settings are in `profiles/node.yaml`.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::inputs::{ComponentInputs, ProbeTiming};
use crate::diagnostic::Diagnostics;
use crate::model::flags::Flags;
use crate::model::registration::Registration;
use crate::site::Role;
use crate::site::layer::Component;
use crate::tree::Node;

/// Maximum time for which a shutdown waits for pods.
const SHUTDOWN_GRACE_SECONDS: u32 = 45;
/// The final part of [`SHUTDOWN_GRACE_SECONDS`], which is reserved for critical pods.
const CRITICAL_PODS_GRACE_SECONDS: u32 = 15;

/// The kubelet notifies systemd's watchdog while its health checks pass, so its probe sets systemd timeouts.
const DEFAULT_PROBE_TIMING: ProbeTiming = ProbeTiming {
    initial_delay: 120,
    period: 10,
    timeout: 10,
    failures: 6,
};

/// Serialized as the template variable `kubelet`, so the files under `ignition/` and `profiles/` use these field names.
#[derive(Serialize)]
pub struct Kubelet {
    pub args: Flags,
    #[serde(skip)]
    pub env: IndexMap<String, String>,
    /// The KubeletConfiguration.
    #[serde(skip)]
    pub config: Json,
    /// The unit's `TimeoutStartSec=`.
    pub start_timeout: u64,
    /// The unit's `WatchdogSec=`.
    pub watchdog_timeout: u64,
    /// The unit's `TimeoutAbortSec=`.
    pub abort_timeout: u32,
    /// logind's `InhibitDelayMaxSec=`. The kubelet raises it if the site sets a longer grace period.
    pub inhibit_delay: u32,
}

impl Kubelet {
    /// The port of the kubelet's API when no flag or config sets one.
    pub const DEFAULT_PORT: u16 = 10250;

    /// Returns the port of the kubelet's API. The flag overrides the config.
    pub fn get_port(&self) -> u16 {
        let flag_port = self.args.parse_value("port");
        let config_port = self.config["port"].as_u64().and_then(|port| port.try_into().ok());
        flag_port.or(config_port).unwrap_or(Self::DEFAULT_PORT)
    }

    pub(super) fn resolve_kubelet(inputs: ComponentInputs, registration: &Registration) -> Result<Self, Diagnostics> {
        let args = inputs.resolve_flags(Component::Kubelet, derive_flags(inputs, registration))?;
        let derived_config = derive_config(inputs, registration, &args);
        let timing = inputs.resolve_probe_timing(Component::Kubelet, DEFAULT_PROBE_TIMING)?;
        let watchdog_timeout = u64::from(timing.period) * u64::from(timing.failures);
        Ok(Self {
            args,
            env: inputs.resolve_environment(Component::Kubelet)?,
            config: inputs.resolve_config("kubelet_config", derived_config)?,
            start_timeout: u64::from(timing.initial_delay) + watchdog_timeout,
            watchdog_timeout,
            abort_timeout: timing.timeout,
            inhibit_delay: SHUTDOWN_GRACE_SECONDS,
        })
    }
}

fn derive_flags(inputs: ComponentInputs, registration: &Registration) -> Flags {
    let mut node_ips = Vec::new();
    for address in inputs.addresses {
        if inputs.cluster.ranges.has_family_of(address.addr()) {
            node_ips.push(address.addr().to_string());
        }
    }
    let labels = registration.labels.iter();
    let label_pairs: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
    let flags = Flags::default()
        .with_flag("hostname-override", inputs.name)
        .with_flag("node-ip", node_ips.join(","))
        .with_flag("node-labels", label_pairs.join(","));

    // This flag replaces the taints in the config, so it must repeat them if the site sets it.
    let taints_override = inputs.tree.get_descendant(["flags", "kubelet", "register-with-taints"]);
    if taints_override.is_none() || registration.taints.is_empty() {
        return flags;
    }
    let taints: Vec<_> = registration.taints.iter().map(ToString::to_string).collect();
    flags.with_flag("register-with-taints", taints.join(","))
}

/// Returns the KubeletConfiguration over which `kubelet_config` is merged. `flags` include the site's overrides.
fn derive_config(inputs: ComponentInputs, registration: &Registration, flags: &Flags) -> Json {
    let mut config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "clusterDNS": [inputs.cluster.ranges.get_dns_ip()],
        "clusterDomain": inputs.cluster.domain,
    });
    if !registration.taints.is_empty() {
        config["registerWithTaints"] = json!(registration.taints);
    }
    let overrides = Overrides {
        config: inputs.tree.get_child("kubelet_config"),
        flags,
    };
    if !overrides.has_reservation() {
        config["systemReserved"] = build_system_reservation(inputs.roles.contains(&Role::Etcd));
    }
    if !overrides.has_shutdown_policy() {
        config["shutdownGracePeriod"] = json!(format!("{SHUTDOWN_GRACE_SECONDS}s"));
        config["shutdownGracePeriodCriticalPods"] = json!(format!("{CRITICAL_PODS_GRACE_SECONDS}s"));
    }
    config
}

/// Returns the resources that are reserved for systemd units, including etcd. A controller with 1 CPU and 2 GiB can
/// still run its pods.
fn build_system_reservation(runs_etcd: bool) -> Json {
    let (cpu, memory) = if runs_etcd {
        ("200m", "640Mi")
    } else {
        ("100m", "384Mi")
    };
    json!({"cpu": cpu, "memory": memory, "ephemeral-storage": "256Mi", "pid": "1000"})
}

/// The site's kubelet settings. The kubelet validates some fields against each other, so a site that sets one field of
/// such a group gets no default for the others.
struct Overrides<'a> {
    config: Option<&'a Node>,
    flags: &'a Flags,
}

impl Overrides<'_> {
    /// The kubelet sums the reservations, and its static CPU and memory managers depend on the exact sum.
    fn has_reservation(&self) -> bool {
        let flag_names = ["system-reserved", "kube-reserved", "reserved-memory"];
        self.has_any_field(&["systemReserved", "kubeReserved", "reservedMemory"])
            || flag_names.iter().any(|name| self.flags.get_value(name).is_some())
    }

    /// The period for critical pods must not exceed the total. Both need the feature gate, and conflict with periods
    /// by priority.
    fn has_shutdown_policy(&self) -> bool {
        let is_enabled = self
            .get_feature_gate("GracefulNodeShutdown")
            .or_else(|| self.get_feature_gate("AllBeta"));
        is_enabled == Some(false) || self.has_any_field(&["shutdownGracePeriod", "shutdownGracePeriodByPodPriority"])
    }

    /// A null field counts as set, so that it removes the whole group of defaults.
    fn has_any_field(&self, names: &[&str]) -> bool {
        self.config
            .is_some_and(|config| names.iter().any(|name| config.get_entry(name).is_some()))
    }

    /// Returns the site's value for the feature gate `name`. A flag overrides the config.
    fn get_feature_gate(&self, name: &str) -> Option<bool> {
        let gate_node = self
            .config
            .and_then(|config| config.get_descendant(["featureGates", name]));
        let mut value = gate_node.and_then(Node::as_str);
        let gate_lists = self.flags.iter_values().filter(|(flag, _)| *flag == "feature-gates");
        for pair in gate_lists.flat_map(|(_, list)| list.split(',')) {
            if let Some((gate, flag_value)) = pair.split_once('=')
                && gate.trim() == name
            {
                value = Some(flag_value.trim());
            }
        }
        let is_disabled = matches!(value?.to_ascii_lowercase().as_str(), "false" | "f" | "0");
        Some(!is_disabled)
    }
}
