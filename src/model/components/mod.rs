//! The Kubernetes components and etcd, as one machine runs them.
//!
//! Each component's flags are derived first and then overridden by the site. Probes and URLs are computed from the
//! result, so they reflect the overrides.

mod control_plane;
mod etcd;
mod inputs;
mod kubelet;

pub use super::flags::Flags;
pub use super::member::get_api_port;
use super::registration::Registration;
use crate::diagnostic::Diagnostics;
use crate::site::Role;
use crate::site::layer::Component;
pub use control_plane::{ControlPlane, StaticPod};
pub use etcd::Etcd;
pub(super) use inputs::ComponentInputs;
pub use inputs::ProbeTiming;
pub use kubelet::Kubelet;

#[derive(Default)]
pub struct Components {
    pub kubelet: Option<Kubelet>,
    pub etcd: Option<Etcd>,
    pub control_plane: Option<ControlPlane>,
}

impl Components {
    pub(super) fn resolve_components(
        inputs: ComponentInputs,
        registration: &Registration,
    ) -> Result<Self, Diagnostics> {
        let mut diagnostics = Diagnostics::default();
        let mut components = Self::default();
        if Role::is_node(inputs.roles) {
            components.kubelet = diagnostics.collect_errors(Kubelet::resolve_kubelet(inputs, registration));
        }
        if inputs.roles.contains(&Role::Etcd) {
            components.etcd = diagnostics.collect_errors(Etcd::resolve_etcd(inputs));
        }
        if inputs.roles.contains(&Role::Controller) {
            components.control_plane = diagnostics.collect_errors(ControlPlane::resolve_control_plane(inputs));
        }
        diagnostics.convert_to_result(components)
    }

    /// Returns the flags of each component that the machine runs.
    pub fn iter_flags(&self) -> impl Iterator<Item = (Component, &Flags)> {
        let mut flags = Vec::new();
        if let Some(kubelet) = &self.kubelet {
            flags.push((Component::Kubelet, &kubelet.args));
        }
        if let Some(etcd) = &self.etcd {
            flags.push((Component::Etcd, &etcd.args));
        }
        if let Some(control_plane) = &self.control_plane {
            flags.push((Component::Apiserver, &control_plane.apiserver.flags));
            flags.push((Component::ControllerManager, &control_plane.controller_manager.flags));
            flags.push((Component::Scheduler, &control_plane.scheduler.flags));
        }
        flags.into_iter()
    }
}
