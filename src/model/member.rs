//! The settings of a controller or an etcd member that the configs of other machines depend on.

use std::net::IpAddr;

use ipnet::IpNet;

use super::entry::MachineEntry;
use super::flags::Flags;
use super::ranges::Ranges;
use crate::diagnostic::Diagnostics;
use crate::site::layer::Component;
use crate::site::{Endpoint, Name, Scope};
use crate::tree::Spanned;

#[derive(Clone)]
pub struct Member {
    pub name: Spanned<Name>,
    /// The address in the primary family is first.
    pub addresses: Vec<Spanned<IpNet>>,
    /// The flags that the site sets on the member's API server or etcd, which may change a port or a URL.
    pub flag_overrides: Flags,
}

impl Member {
    pub(super) fn resolve_member(
        entry: &MachineEntry,
        component: Component,
        ranges: &Ranges,
        scope: Scope,
    ) -> Result<Self, Diagnostics> {
        let layer = &entry.stack.merged;
        let scope = Scope { layer, ..scope };
        let overrides = match layer.get_descendant(["flags", component.as_str()]) {
            Some(node) => Some(scope.resolve_references(node)?),
            None => None,
        };
        Ok(Self {
            name: entry.name.clone(),
            addresses: ranges.sort_primary_first(&entry.addresses),
            flag_overrides: Flags::default().apply_overrides(component, overrides.as_ref())?,
        })
    }

    /// Returns the member's address in the primary family.
    pub fn get_ip(&self) -> IpAddr {
        self.addresses[0].addr()
    }
}

/// Returns the port on which the API server of `controller` listens.
pub fn get_api_port(controller: &Member) -> u16 {
    let port_override = controller.flag_overrides.parse_value("secure-port");
    port_override.unwrap_or(Endpoint::DEFAULT_PORT)
}
