//! Bonds: their members, and the options that the kernel accepts in each mode.

use super::interfaces::{find_interface, find_membership};
use super::link::{BondMac, Link, LinkKind};
use crate::diagnostic::{Diagnostic, Diagnostics, Span, format_suggestion};
use crate::site::Mac;
use crate::site::network::BondMode::{ActiveBackup, BalanceAlb, BalanceTlb, Lacp};
use crate::site::network::{self as settings, Bond};
use crate::tree::Spanned;

/// The kernel's default is no monitoring, with which a bond never fails over.
const DEFAULT_MIIMON_MILLISECONDS: u32 = 100;

/// The bond takes `machine_mac` if a member declares it, and otherwise the first MAC that a member declares.
pub(super) fn resolve_bond(
    name: &str,
    bond: &Spanned<Bond>,
    machine_mac: Option<&Spanned<Mac>>,
    settings: &settings::Network,
    diagnostics: &mut Diagnostics,
) -> LinkKind {
    if bond.members.is_empty() {
        let error = Diagnostic::create_error(format!("bond `{name}` has no members"))
            .with_label(&bond.span, "")
            .with_help("list its NICs under `members`");
        diagnostics.add_diagnostic(error);
    }
    let mut member_macs = Vec::new();
    for member in &bond.members {
        member_macs.extend(
            diagnostics
                .collect_errors(resolve_member_mac(member, settings))
                .flatten(),
        );
    }
    let mac = match machine_mac {
        Some(mac) if member_macs.contains(&mac.value) => Some(mac.value),
        _ => member_macs.first().copied(),
    };

    check_options(name, bond, diagnostics);
    let mut options = bond.options.clone();
    if options.arp_interval.is_none() {
        options.miimon.get_or_insert(DEFAULT_MIIMON_MILLISECONDS);
    }
    LinkKind::Bond {
        mode: bond.mode,
        options,
        mac: mac.map(BondMac::Declared),
    }
}

/// Gives `machine_mac` to the bond that sends the primary link's DHCP requests, if no member declares a MAC. Otherwise
/// networkd would generate one and NetworkManager would use any member's, and neither matches the reservation.
pub(super) fn infer_dhcp_mac(
    links: &mut [Link],
    machine_mac: Option<&Spanned<Mac>>,
    machine_span: &Span,
) -> Result<(), Diagnostic> {
    let primary_link = &links[0];
    if !primary_link.dhcp {
        return Ok(());
    }
    let device_name = match &primary_link.kind {
        LinkKind::Vlan { parent, .. } => Some(parent.clone()),
        _ => primary_link.name.clone(),
    };
    let is_assigned = |mac: Mac| links.iter().filter_map(Link::get_mac).any(|other| other.value == mac);
    let unassigned_mac = machine_mac.filter(|mac| !is_assigned(mac.value));

    if let Some(device) = links.iter_mut().find(|link| link.name == device_name)
        && let Some(name) = &device.name
        && let LinkKind::Bond { mac: bond_mac, .. } = &mut device.kind
        && bond_mac.is_none()
    {
        let Some(mac) = unassigned_mac else {
            let message = format!("bond `{name}` uses DHCP, but has no MAC for the reservation to match");
            return Err(Diagnostic::create_error(message)
                .with_label(machine_span, "")
                .with_help("set the `mac` of one member, in `network.interfaces` or as the machine's `mac`"));
        };
        *bond_mac = Some(BondMac::Inferred(mac.value));
    }
    Ok(())
}

/// Returns the MAC that `member` declares. Fails unless `member` is a NIC without addresses that is in no other bond.
fn resolve_member_mac(member: &Spanned<String>, settings: &settings::Network) -> Result<Option<Mac>, Diagnostic> {
    let interface = find_interface(settings, member)?;
    let create_error = |message: String| Diagnostic::create_error(message).with_label(&member.span, "");
    if interface.bond.is_some() || interface.vlan.is_some() {
        let error = create_error(format!("`{member}` is not a NIC, so it cannot be in a bond"));
        return Err(error.with_help("bond the NICs, and put VLANs on the bond"));
    }
    if let Some(first) = find_membership(settings, member)
        && !std::ptr::eq(first.member, member)
    {
        return Err(create_error(format!("`{member}` is already in `{}`", first.bond_name))
            .with_label(&first.member.span, "first here")
            .with_help("list each NIC once"));
    }
    let first_destination = interface.routes.first().map(|route| &route.to);
    if let Some(address_or_route) = interface.address.first().or(first_destination) {
        let message = format!("`{member}` is in a bond, so it can have no addresses or routes");
        return Err(Diagnostic::create_error(message)
            .with_label(&address_or_route.span, "")
            .with_label(&member.span, "joins the bond here")
            .with_help("move this setting to the bond"));
    }
    Ok(interface.mac.as_deref().copied())
}

/// NetworkManager rejects a whole connection profile if one option is invalid for the mode.
fn check_options(name: &str, bond: &Spanned<Bond>, diagnostics: &mut Diagnostics) {
    let mode = bond.mode;
    let options = &bond.options;
    let mut report_violation = |requirement: &str| {
        let error = Diagnostic::create_error(format!("in bond `{name}`, {requirement}"))
            .with_label(&bond.span, format!("its mode is `{mode}`"))
            .with_help("change its `mode` or its `options`");
        diagnostics.add_diagnostic(error);
    };
    let has_arp_interval = options.arp_interval.is_some();
    let has_arp_target = !options.arp_ip_target.is_empty();
    let has_delay = options.updelay.is_some() || options.downdelay.is_some();
    if options.lacp_rate.is_some() && mode != Lacp {
        report_violation("`lacp_rate` needs `mode: 802.3ad`");
    }
    if options.min_links.is_some() && mode != Lacp {
        report_violation("`min_links` needs `mode: 802.3ad`");
    }
    if options.primary.is_some() && !matches!(mode, ActiveBackup | BalanceTlb | BalanceAlb) {
        report_violation("`primary` needs mode `active-backup`, `balance-tlb` or `balance-alb`");
    }
    if has_arp_interval && matches!(mode, Lacp | BalanceTlb | BalanceAlb) {
        report_violation("this mode cannot use `arp_interval`");
    }
    if has_arp_interval != has_arp_target || options.arp_interval == Some(0) {
        report_violation("`arp_ip_target` and an `arp_interval` above 0 must be set together");
    }
    if has_arp_interval && options.miimon.is_some() {
        report_violation("`arp_interval` and `miimon` are mutually exclusive");
    }
    if has_delay && (has_arp_interval || options.miimon == Some(0)) {
        report_violation("`updelay` and `downdelay` need `miimon`");
    }

    let member_names = bond.members.iter().map(|member| member.as_str());
    if let Some(primary) = &options.primary
        && !member_names.clone().any(|member| member == primary.as_str())
    {
        let error = Diagnostic::create_error(format!("`{primary}` is not a member of `{name}`"))
            .with_label(&primary.span, "")
            .with_help(format_suggestion(primary, member_names));
        diagnostics.add_diagnostic(error);
    }
}
