//! The keys that every machine must have.

use ipnet::IpNet;

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::site::layer::Layer;
use crate::site::{Name, Role};
use crate::tree::{Node, Spanned};

/// The name becomes the value of the node's hostname label, which Kubernetes limits to this length.
const MAX_NAME_LENGTH: usize = 63;

pub(super) struct Identity {
    pub name: Spanned<Name>,
    /// In the order of [`Role::ALL`], without duplicates.
    pub roles: Vec<Role>,
    pub addresses: Vec<Spanned<IpNet>>,
}

impl Identity {
    /// Extracts the identity from `layer`, a machine's merged layers. `definition` is its item in `machines`.
    pub(super) fn from_layer(definition: &Node, layer: &Layer) -> Result<Self, Diagnostics> {
        let machine_span = layer.name.as_ref().map_or(&definition.span, |name| &name.span);
        let create_missing_key_error = |key, example| {
            Diagnostic::create_error(format!("this machine has no `{key}`"))
                .with_label(machine_span, "")
                .with_help(format!("add one, as in `{key}: {example}`"))
        };
        let mut diagnostics = Diagnostics::default();
        if layer.roles.is_empty() {
            diagnostics.add_diagnostic(create_missing_key_error("roles", "[worker]"));
        }
        if layer.address.is_empty() {
            diagnostics.add_diagnostic(create_missing_key_error("address", "192.0.2.21/24"));
        }
        let Some(name) = layer.name.clone() else {
            diagnostics.add_diagnostic(create_missing_key_error("name", "w1"));
            return Err(diagnostics);
        };
        let name_length = name.len();
        if name_length > MAX_NAME_LENGTH {
            let message = format!("`name` has {name_length} characters, but the maximum is {MAX_NAME_LENGTH}");
            let error = Diagnostic::create_error(message)
                .with_label(&name.span, "")
                .with_help("shorten the name: it becomes the value of the node's hostname label");
            diagnostics.add_diagnostic(error);
        }
        let roles = Role::ALL.iter().copied().filter(|role| layer.roles.contains(role));
        let addresses = layer.address.iter().map(|address| Spanned {
            span: address.span.clone(),
            value: address.0,
        });
        diagnostics.convert_to_result(Self {
            name,
            roles: roles.collect(),
            addresses: addresses.collect(),
        })
    }
}
