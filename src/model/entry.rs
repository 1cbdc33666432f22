//! The part of a machine that is resolved for every machine of a site: its name, roles, addresses and MACs.

use ipnet::IpNet;

use super::identity::Identity;
use crate::diagnostic::Diagnostics;
use crate::site::layer::Layer;
use crate::site::{Arch, LayerStack, Layers, Mac, Name, Role, Scope};
use crate::tree::{Node, Spanned};

pub struct MachineEntry {
    pub name: Spanned<Name>,
    pub roles: Vec<Role>,
    pub arch: Arch,
    /// The machine's `address`.
    pub addresses: Vec<Spanned<IpNet>>,
    /// The addresses under `network.interfaces`.
    pub other_addresses: Vec<Spanned<IpNet>>,
    pub macs: Vec<Spanned<Mac>>,
    /// The machine's item in `machines`.
    pub definition: Node,
    pub stack: LayerStack,
}

impl MachineEntry {
    pub(super) fn decode_entry(definition: &Node, layers: &Layers, scope: Scope) -> Result<Self, Diagnostics> {
        let stack = layers.build_stack(definition, scope)?;
        let merged = &stack.merged;
        let scope = Scope { layer: merged, ..scope };
        let indexed_keys = merged.filter_keys(|key| matches!(key, "name" | "roles" | "arch" | "address" | "mac"));
        let layer: Layer = scope.resolve_references(&indexed_keys)?.decode_as()?;
        let Identity { name, roles, addresses } = Identity::from_layer(definition, &layer)?;

        let mut macs = Vec::from_iter(layer.mac);
        let mut other_addresses = Vec::new();
        let interfaces = merged.get_descendant(["network", "interfaces"]);
        for interface in interfaces.map_or_default(Node::get_entries) {
            // An invalid value is reported when the machine's network is resolved.
            let resolve_key = |key| scope.resolve_references(interface.node.get_child(key)?).ok();
            if let Some(node) = resolve_key("mac") {
                macs.extend(node.decode_as().ok());
            }
            if let Some(node) = resolve_key("address") {
                other_addresses.extend(node.decode_as::<Vec<_>>().unwrap_or_default());
            }
        }
        Ok(Self {
            name,
            roles,
            arch: layer.arch,
            addresses,
            other_addresses,
            macs,
            definition: definition.clone(),
            stack,
        })
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Returns whether the machine runs a kubelet.
    pub fn is_node(&self) -> bool {
        Role::is_node(&self.roles)
    }

    /// Returns whether the machine is a controller or an etcd member, to which other machines connect.
    pub fn is_control_plane(&self) -> bool {
        Role::is_control_plane(&self.roles)
    }

    pub fn iter_all_addresses(&self) -> impl Iterator<Item = &Spanned<IpNet>> {
        self.addresses.iter().chain(&self.other_addresses)
    }
}
