//! One resolved machine. [`Machine`] and [`Cluster`] hold all the settings that rendering reads.

use std::net::IpAddr;

use indexmap::IndexMap;
use ipnet::IpNet;

use super::cluster::{Cluster, EtcdPlacement};
use super::components::{ComponentInputs, Components};
use super::identity::Identity;
use super::network::Network;
use super::registration::Registration;
use super::{proxy, vip};
use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::ignition::butane::SECTIONS;
use crate::site::cluster::{KubeProxy, Program};
use crate::site::layer::{InstallDisk, Layer, SshKey};
use crate::site::network::Cni;
use crate::site::{Arch, Host, Name, Os, Role, Scope, builtin, merge_layers};
use crate::tree::{Node, Spanned, TextOr};

pub struct Machine {
    pub name: Name,
    /// The span of the machine's `name`.
    pub span: Span,
    pub roles: Vec<Role>,
    pub os: Os,
    pub arch: Arch,
    /// The machine's `address`. The one in the primary family is first.
    pub addresses: Vec<Spanned<IpNet>>,
    pub network: Network,
    pub ssh_keys: Vec<SshKey>,
    pub ntp: Vec<Host>,
    /// Environment variables such as `HTTPS_PROXY`. Empty if the machine has no proxy.
    pub proxy: IndexMap<String, String>,
    pub install_disk: Option<Spanned<InstallDisk>>,
    pub components: Components,
    /// The names of the built-in profiles that apply, in merge order.
    pub profiles: Vec<String>,
    /// All layers, merged. References are resolved in the settings, but not yet in the Butane sections.
    pub tree: Node,
}

/// The parts of a machine that do not depend on the cluster.
pub(super) struct UnresolvedMachine {
    identity: Identity,
    network: Network,
    registration: Registration,
    layer: Layer,
    tree: Node,
}

impl UnresolvedMachine {
    /// Decodes `scope.layer`, a machine's merged layers. `definition` is the machine's item in `machines`.
    pub(super) fn decode_machine(definition: &Node, scope: Scope) -> Result<Self, Diagnostics> {
        let is_butane_section = |key: &str| key != "ignition" && SECTIONS.contains(&key);
        let settings = scope.resolve_references(&scope.layer.filter_keys(|key| !is_butane_section(key)))?;
        let layer: Layer = settings.decode_as()?;
        let identity = Identity::from_layer(definition, &layer)?;

        let mut diagnostics = Diagnostics::default();
        let network = diagnostics.collect_errors(Network::resolve_network(
            &identity.addresses,
            layer.mac.as_ref(),
            &layer.network,
            &identity.name.span,
        ));
        let registration = diagnostics.collect_errors(Registration::resolve_registration(&identity.roles, &layer));
        if let Some(disk) = &layer.install_disk
            && disk.value == InstallDisk::None
            && identity.roles != [Role::Worker]
        {
            let error = Diagnostic::create_error("only a machine with the single role `worker` can run from memory")
                .with_label(&disk.span, "")
                .with_help("set `install_disk` to a disk: a controller or etcd member keeps its data across reboots");
            diagnostics.add_diagnostic(error);
        }
        let (Some(network), Some(registration)) = (network, registration) else {
            return Err(diagnostics);
        };
        let layer_entries = scope.layer.get_entries().iter();
        let sections = layer_entries.filter(|entry| is_butane_section(&entry.key));
        let tree = Node::from_entries(&settings.span, settings.get_entries().iter().chain(sections).cloned());
        diagnostics.convert_to_result(Self {
            identity,
            network,
            registration,
            layer,
            tree,
        })
    }
}

impl Machine {
    pub(super) fn resolve_machine(cluster: &Cluster, unresolved: UnresolvedMachine) -> Result<Self, Diagnostics> {
        let UnresolvedMachine {
            identity: Identity { name, roles, addresses },
            mut network,
            registration,
            layer,
            tree,
        } = unresolved;
        if roles.contains(&Role::Controller)
            && let Some(address) = &cluster.vip
        {
            vip::check_vip_subnet(address, &network)?;
        }
        if Role::is_node(&roles) {
            network.add_service_routes(&cluster.ranges.services);
        }
        let proxy = match &layer.proxy {
            Some(settings) => proxy::build_proxy_environment(settings, cluster, &network)?,
            None => IndexMap::new(),
        };
        let addresses = cluster.ranges.sort_primary_first(&addresses);
        let profiles = select_builtin_profiles(cluster, &roles, &layer);
        let tree = merge_layers(&builtin::merge_profiles(&profiles), &tree);
        let component_inputs = ComponentInputs {
            cluster,
            name: &name,
            roles: &roles,
            addresses: &addresses,
            layer: &layer,
            tree: &tree,
        };
        let components = Components::resolve_components(component_inputs, &registration)?;
        let ssh_keys = layer.ssh_keys.into_iter().filter_map(|key| match key {
            TextOr::Text(key) => Some(key),
            TextOr::Map(_) => None,
        });
        Ok(Self {
            name: name.value,
            span: name.span,
            roles,
            os: layer.os,
            arch: layer.arch,
            addresses,
            network,
            ssh_keys: remove_duplicates(ssh_keys),
            ntp: remove_duplicates(layer.ntp),
            proxy,
            install_disk: layer.install_disk,
            components,
            profiles,
            tree,
        })
    }

    /// Returns the machine's address in the primary family.
    pub fn get_ip(&self) -> IpAddr {
        self.addresses[0].addr()
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Returns whether the machine runs a kubelet.
    pub fn is_node(&self) -> bool {
        Role::is_node(&self.roles)
    }

    /// Returns the programs that the machine downloads.
    pub fn list_programs(&self) -> impl Iterator<Item = Program> {
        Program::list_for_roles(&self.roles)
    }

    pub fn collect_warnings(&self) -> Vec<Diagnostic> {
        let mut warnings = self.network.warnings.clone();
        if !self.has_login_credentials() {
            let warning = Diagnostic::create_warning("no user can log in to this machine")
                .with_rule("no-login")
                .with_label(&self.span, "")
                .with_help("add `ssh_keys: [{file: ~/.ssh/id_ed25519.pub}]` under `defaults`");
            warnings.push(warning);
        }
        if let Some(disk) = &self.install_disk
            && disk.to_string().starts_with("/dev/sd")
        {
            let warning = Diagnostic::create_warning(format!("{disk} may be another disk on the next boot"))
                .with_rule("disk-name")
                .with_label(&disk.span, "")
                .with_help("use a path under /dev/disk/by-id or /dev/disk/by-path");
            warnings.push(warning);
        }
        warnings
    }

    /// Returns whether `ssh_keys`, `passwd.users` or a snippet gives any user an SSH key or a password.
    fn has_login_credentials(&self) -> bool {
        let layers = std::iter::once(&self.tree).chain(self.tree.get_child_items("snippets"));
        let passwd_sections = layers.filter_map(|layer| layer.get_child("passwd"));
        let mut users = passwd_sections.flat_map(|passwd| passwd.get_child_items("users"));
        let can_log_in =
            |user: &Node| user.get_child("ssh_authorized_keys").is_some() || user.get_child("password_hash").is_some();
        !self.ssh_keys.is_empty() || users.any(can_log_in)
    }
}

/// Returns `FEATURE` and `OS/FEATURE` for each feature that applies. A name need not have a file under `profiles/`.
fn select_builtin_profiles(cluster: &Cluster, roles: &[Role], layer: &Layer) -> Vec<String> {
    let is_controller = roles.contains(&Role::Controller);
    let is_node = Role::is_node(roles);
    let has_single_reachable_member = cluster.etcd_members.len() == 1 && matches!(cluster.etcd, EtcdPlacement::Node);
    let features = [
        ("base", true),
        ("no-reboot", !layer.auto_reboot),
        ("ntp", !layer.ntp.is_empty()),
        ("proxy", layer.proxy.is_some()),
        ("node", is_node),
        ("controller", is_controller),
        ("worker", roles.contains(&Role::Worker)),
        ("etcd", roles.contains(&Role::Etcd)),
        ("etcd-fence", roles.contains(&Role::Etcd) && has_single_reachable_member),
        ("announce", !cluster.etcd_members.is_empty()),
        ("kube-proxy", is_controller && cluster.kube_proxy != KubeProxy::None),
        ("routed", is_node && cluster.pods.cni == Cni::Routed),
        ("flannel", is_controller && cluster.pods.cni == Cni::Flannel),
        ("vip", is_controller && cluster.vip.is_some()),
    ];
    let mut profiles = Vec::new();
    for (feature, is_enabled) in features {
        if is_enabled {
            profiles.push(feature.to_owned());
            profiles.push(format!("{}/{feature}", layer.os));
        }
    }
    profiles
}

/// Keeps the first occurrence of each of `items`.
fn remove_duplicates<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut unique_items = Vec::new();
    for item in items {
        if !unique_items.contains(&item) {
            unique_items.push(item);
        }
    }
    unique_items
}
