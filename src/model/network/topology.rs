//! Resolves a machine's links, their dependencies on each other, and the primary link, which has its `address`.

use ipnet::IpNet;

use super::bond::resolve_bond;
use super::interfaces::{create_unknown_link_error, find_interface, find_membership};
use super::link::{Link, LinkKind, POD_LINK_PREFIXES};
use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::site::Mac;
use crate::site::network::{self as settings, Interface};
use crate::tree::Spanned;

const ETHERNET_MTU: u16 = 1500;
const MIN_IPV4_MTU: u16 = 576;
const MIN_IPV6_MTU: u16 = 1280;
const MAX_VLAN_ID: u16 = 4094;
const MAX_LINK_NAME_LENGTH: usize = 15;
const RESERVED_LINK_NAMES: [&str; 4] = ["lo", "all", "default", "bonding_masters"];

/// Returns the links without their routes. The first is the primary link, which exists even after an error.
pub(super) fn resolve_links(
    machine_addresses: &[Spanned<IpNet>],
    machine_mac: Option<&Spanned<Mac>>,
    settings: &settings::Network,
    diagnostics: &mut Diagnostics,
) -> Vec<Link> {
    let has_machine_mac = |interface: &Interface| {
        machine_mac.is_some_and(|machine_mac| interface.mac.as_deref() == Some(&machine_mac.value))
    };
    let interface_with_machine_mac = settings
        .interfaces
        .iter()
        .find(|(_, interface)| has_machine_mac(interface));
    let primary = match (&settings.interface, interface_with_machine_mac) {
        (Some(name), _) => Some((name.as_str(), &name.span)),
        (None, Some((name, interface))) => Some((name.as_str(), &interface.span)),
        (None, None) => None,
    };
    let resolver = LinkResolver {
        settings,
        machine_mac,
        primary_name: primary.map(|(name, _)| name),
    };
    // The machine's `mac` selects the primary NIC, unless an interface declares that MAC.
    let is_mac_assigned = interface_with_machine_mac.is_some();
    let primary_mac = machine_mac.filter(|_| !is_mac_assigned);

    let mut links = Vec::new();
    for (name, interface) in &settings.interfaces {
        diagnostics.extend(check_link_name(name, &interface.span));
        let mut link = resolver.resolve_link(name, interface, diagnostics);
        if resolver.primary_name != Some(name) {
            links.push(link);
            continue;
        }
        if let LinkKind::Nic { mac, .. } = &mut link.kind
            && mac.is_none()
        {
            *mac = primary_mac.cloned();
        }
        links.insert(0, link);
    }
    check_duplicate_interfaces(settings, diagnostics);

    let is_primary_declared = primary.is_some_and(|(name, _)| settings.interfaces.contains_key(name));
    if let Some((name, span)) = primary {
        if is_primary_declared {
            diagnostics.extend(resolver.check_declared_primary(name, span));
        } else {
            diagnostics.extend(check_link_name(name, span));
            diagnostics.extend(resolver.check_undeclared_primary(name, span, is_mac_assigned));
        }
    }
    if !is_primary_declared {
        let kind = LinkKind::Nic {
            mac: primary_mac.cloned(),
            bond: None,
        };
        let mtu = settings.mtu.as_deref().copied();
        links.insert(0, create_link(resolver.primary_name, kind, &[], mtu));
    }
    links[0].addresses.splice(0..0, machine_addresses.iter().cloned());
    links[0].dhcp = settings.dhcp;
    diagnostics.extend(links.iter().filter_map(|link| resolver.check_mtu(link)));
    links
}

fn create_link(name: Option<&str>, kind: LinkKind, addresses: &[Spanned<IpNet>], mtu: Option<u16>) -> Link {
    Link {
        name: name.map(String::from),
        kind,
        addresses: addresses.to_vec(),
        dhcp: false,
        gateways: Vec::new(),
        routes: Vec::new(),
        mtu,
    }
}

struct LinkResolver<'a> {
    settings: &'a settings::Network,
    machine_mac: Option<&'a Spanned<Mac>>,
    /// `None` if the primary link is unnamed.
    primary_name: Option<&'a str>,
}

impl<'a> LinkResolver<'a> {
    fn resolve_link(&self, name: &str, interface: &Spanned<Interface>, diagnostics: &mut Diagnostics) -> Link {
        let kind_keys = [
            interface.mac.is_some(),
            interface.bond.is_some(),
            interface.vlan.is_some(),
        ];
        if kind_keys.into_iter().filter(|is_set| *is_set).count() > 1 {
            let error = Diagnostic::create_error(format!("`{name}` can have only one of `mac`, `bond` and `vlan`"))
                .with_label(&interface.span, "")
                .with_help("declare each NIC, bond and VLAN as a separate entry");
            diagnostics.add_diagnostic(error);
        }
        let kind = if let Some(bond) = &interface.bond {
            resolve_bond(name, bond, self.machine_mac, self.settings, diagnostics)
        } else if let Some(vlan) = &interface.vlan {
            diagnostics.extend(check_vlan_id(&vlan.id));
            diagnostics.collect_errors(self.check_vlan_parent(name, &vlan.link));
            LinkKind::Vlan {
                id: vlan.id.value,
                parent: vlan.link.value.clone(),
            }
        } else {
            LinkKind::Nic {
                mac: interface.mac.clone(),
                bond: self.find_bond_name(name).map(String::from),
            }
        };
        let mtu = self.find_effective_mtu(name).map(|mtu| mtu.value);
        create_link(Some(name), kind, &interface.address, mtu)
    }

    fn find_bond_name(&self, member_name: &str) -> Option<&'a str> {
        find_membership(self.settings, member_name).map(|membership| membership.bond_name)
    }

    /// Returns the link from which `name` inherits its MTU: a VLAN's parent, or a member's bond.
    fn find_mtu_source(&self, name: &str) -> Option<&'a str> {
        match &self.settings.interfaces.get(name)?.vlan {
            Some(vlan) => Some(&vlan.link),
            None => self.find_bond_name(name),
        }
    }

    /// Returns the `mtu` of the interface `name`, else `network.mtu` if that is the primary link.
    fn find_declared_mtu(&self, name: Option<&str>) -> Option<&'a Spanned<u16>> {
        let interface = name.and_then(|name| self.settings.interfaces.get(name));
        match interface.and_then(|interface| interface.mtu.as_ref()) {
            None if name == self.primary_name => self.settings.mtu.as_ref(),
            interface_mtu => interface_mtu,
        }
    }

    /// Inheritance is one level deep. No valid topology needs more, and an invalid one may have a cycle.
    fn find_effective_mtu(&self, name: &str) -> Option<&'a Spanned<u16>> {
        if let Some(mtu) = self.find_declared_mtu(Some(name)) {
            return Some(mtu);
        }
        let source_name = self.find_mtu_source(name)?;
        self.find_declared_mtu(Some(source_name))
    }

    /// Checks the MTU of `link` against the minimum of its address family and the MTU of its parent or bond.
    fn check_mtu(&self, link: &Link) -> Option<Diagnostic> {
        let mtu = match &link.name {
            Some(name) => self.find_effective_mtu(name)?,
            None => self.find_declared_mtu(None)?,
        };
        let create_error = |message: String, help: String| {
            Diagnostic::create_error(message)
                .with_label(&mtu.span, "")
                .with_help(help)
        };
        let (family, min_mtu) = if link.has_ipv6_address() {
            ("IPv6", MIN_IPV6_MTU)
        } else {
            ("IPv4", MIN_IPV4_MTU)
        };
        if mtu.value < min_mtu {
            let message = format!("an MTU of {mtu} is too small for {family}");
            let help = format!("use at least {min_mtu}; the Ethernet default is {ETHERNET_MTU}");
            return Some(create_error(message, help));
        }

        let name = link.name.as_deref()?;
        let source_name = self.find_mtu_source(name)?;
        let source_mtu = self.find_declared_mtu(Some(source_name));
        let source_mtu = source_mtu.map_or(ETHERNET_MTU, |mtu| mtu.value);
        let message = match link.kind {
            LinkKind::Vlan { .. } if mtu.value > source_mtu => {
                format!("VLAN `{name}` has an MTU of {mtu}, but its parent `{source_name}` has only {source_mtu}")
            }
            LinkKind::Nic { .. } if mtu.value != source_mtu => {
                format!("`{name}` has an MTU of {mtu}, but its bond `{source_name}` would set {source_mtu}")
            }
            _ => return None,
        };
        let help = format!("set `mtu: {mtu}` on `{source_name}`, and `{name}` inherits it");
        Some(create_error(message, help))
    }

    /// Checks that `parent_name` is a bond, or a NIC that is in no bond.
    fn check_vlan_parent(&self, vlan_name: &str, parent_name: &Spanned<String>) -> Result<(), Diagnostic> {
        let parent = find_interface(self.settings, parent_name)?;
        let (parent_kind, alternative) = if parent.vlan.is_some() {
            ("a VLAN", "a NIC or a bond".into())
        } else if let Some(bond_name) = self.find_bond_name(parent_name) {
            ("a member of a bond", format!("`{bond_name}`"))
        } else {
            return Ok(());
        };
        let message = format!("VLAN `{vlan_name}` cannot be on `{parent_name}`, which is {parent_kind}");
        Err(Diagnostic::create_error(message)
            .with_label(&parent_name.span, "")
            .with_help(format!("put it on {alternative}")))
    }

    fn check_declared_primary(&self, name: &str, span: &Span) -> Option<Diagnostic> {
        let bond_name = self.find_bond_name(name)?;
        let message = format!("`{name}` is in `{bond_name}`, so it cannot have the machine's address");
        let error = Diagnostic::create_error(message)
            .with_label(span, "")
            .with_help(format!("set `network.interface` to `{bond_name}`, or to a VLAN on it"));
        Some(error)
    }

    /// `network.interface` may name a NIC that `network.interfaces` omits. Returns an error if `name` is more likely
    /// a typo or a virtual link, or if `is_mac_assigned`: an interface declares the machine's `mac`.
    fn check_undeclared_primary(&self, name: &str, span: &Span, is_mac_assigned: bool) -> Option<Diagnostic> {
        let mut declared_names = self.settings.interfaces.keys();
        if is_mac_assigned || declared_names.any(|declared_name| is_probable_typo(name, declared_name)) {
            return Some(create_unknown_link_error(self.settings, name, span));
        }
        let is_virtual_link_name = name.starts_with("bond") || name.starts_with("vlan") || name.contains('.');
        is_virtual_link_name.then(|| {
            Diagnostic::create_error(format!("the link `{name}` is not declared"))
                .with_label(span, "")
                .with_help("declare it under `network.interfaces`, with `bond` or `vlan`")
        })
    }
}

/// Returns whether `name` differs from `declared_name` by one edit of a letter. `eno1` and `eno2` are two NICs.
fn is_probable_typo(name: &str, declared_name: &str) -> bool {
    let remove_digits = |name: &str| name.replace(|character: char| character.is_ascii_digit(), "");
    name.len() > 3
        && strsim::osa_distance(name, declared_name) == 1
        && remove_digits(name) != remove_digits(declared_name)
}

fn check_vlan_id(id: &Spanned<u16>) -> Option<Diagnostic> {
    if (1..=MAX_VLAN_ID).contains(&id.value) {
        return None;
    }
    let error = Diagnostic::create_error(format!("{id} is not a VLAN id"))
        .with_label(&id.span, "")
        .with_help(format!("use 1 to {MAX_VLAN_ID}"));
    Some(error)
}

fn check_link_name(name: &str, span: &Span) -> Option<Diagnostic> {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    let has_valid_syntax = name.len() <= MAX_LINK_NAME_LENGTH
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(is_allowed);
    let help = if !has_valid_syntax {
        "use a letter, then up to 14 letters, digits, `-`, `_` or `.`".into()
    } else if RESERVED_LINK_NAMES.contains(&name) {
        "the kernel reserves this name: choose another".into()
    } else {
        let prefix = POD_LINK_PREFIXES.iter().find(|prefix| name.starts_with(**prefix))?;
        format!("names that start with `{prefix}` are reserved for the pod network: choose another")
    };
    let error = Diagnostic::create_error(format!("{name:?} is not a valid link name"))
        .with_label(span, "")
        .with_help(help);
    Some(error)
}

/// Reports each interface that declares the same NIC or VLAN as an earlier one.
fn check_duplicate_interfaces(settings: &settings::Network, diagnostics: &mut Diagnostics) {
    for (index, (name, interface)) in settings.interfaces.iter().enumerate() {
        for (earlier_name, earlier) in &settings.interfaces[..index] {
            let (device, span, earlier_span) = if let Some(mac) = &interface.mac
                && let Some(earlier_mac) = &earlier.mac
                && mac.value == earlier_mac.value
            {
                (format!("the NIC {mac}"), &mac.span, &earlier_mac.span)
            } else if let Some(vlan) = &interface.vlan
                && let Some(earlier_vlan) = &earlier.vlan
                && vlan.id.value == earlier_vlan.id.value
                && vlan.link.value == earlier_vlan.link.value
            {
                let device = format!("VLAN {} on `{}`", vlan.id, vlan.link);
                (device, &vlan.id.span, &earlier_vlan.id.span)
            } else {
                continue;
            };
            let error = Diagnostic::create_error(format!("`{earlier_name}` and `{name}` are both {device}"))
                .with_label(span, "")
                .with_label(earlier_span, "first here")
                .with_help("correct one of them, or merge the two entries");
            diagnostics.add_diagnostic(error);
            break;
        }
    }
}
