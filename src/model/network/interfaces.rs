//! Lookups in `network.interfaces`.

use crate::diagnostic::{Diagnostic, Span, format_suggestion};
use crate::site::network::{self as settings, Interface};
use crate::tree::Spanned;

/// The entry for a link in the `members` of a bond.
pub(super) struct BondMembership<'a> {
    pub bond_name: &'a str,
    pub member: &'a Spanned<String>,
}

pub(super) fn find_interface<'a>(
    settings: &'a settings::Network,
    name: &Spanned<String>,
) -> Result<&'a Spanned<Interface>, Diagnostic> {
    let interface = settings.interfaces.get(name.as_str());
    interface.ok_or_else(|| create_unknown_link_error(settings, name, &name.span))
}

/// Returns the membership of `link_name` in the first bond that lists it.
pub(super) fn find_membership<'a>(settings: &'a settings::Network, link_name: &str) -> Option<BondMembership<'a>> {
    settings.interfaces.iter().find_map(|(bond_name, interface)| {
        let bond = interface.bond.as_ref()?;
        let member = bond.members.iter().find(|member| member.as_str() == link_name)?;
        Some(BondMembership { bond_name, member })
    })
}

pub(super) fn create_unknown_link_error(settings: &settings::Network, name: &str, span: &Span) -> Diagnostic {
    let note = format!("a NIC whose kernel name is `{name}` is declared as `{name}: {{}}`");
    Diagnostic::create_error(format!("`network.interfaces` has no `{name}`"))
        .with_label(span, "")
        .with_note(note)
        .with_help(format_suggestion(name, settings.interfaces.keys()))
}
