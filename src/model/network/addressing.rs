//! Validates addresses and name servers, and assigns gateways and routes to the links that can reach them.

use std::net::IpAddr;

use ipnet::IpNet;

use super::ip::{describe_reserved_address, find_in_family, get_family_name, is_ipv6_link_local};
use super::link::{Link, Route};
use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::site::network as settings;
use crate::tree::Spanned;

/// Checks that `addresses`, a machine's `address`, has one address per family that can appear in a URL.
pub(super) fn check_machine_addresses(
    addresses: &[Spanned<IpNet>],
    machine_span: &Span,
    diagnostics: &mut Diagnostics,
) {
    if addresses.is_empty() {
        let error = Diagnostic::create_error("this machine has no `address`")
            .with_label(machine_span, "")
            .with_help("add one with its prefix length, such as `address: 192.0.2.11/24`");
        diagnostics.add_diagnostic(error);
    }
    for (index, address) in addresses.iter().enumerate() {
        let ip = address.addr();
        if let Some(earlier) = find_in_family(&addresses[..index], ip) {
            let error = Diagnostic::create_error(format!("`address` has two {} addresses", get_family_name(ip)))
                .with_label(&address.span, "")
                .with_label(&earlier.span, "the first")
                .with_help("put additional addresses under `network.interfaces`");
            diagnostics.add_diagnostic(error);
        }
        if is_ipv6_link_local(ip) {
            let error = Diagnostic::create_error(format!("{ip} is link-local, so it cannot be the host of a URL"))
                .with_label(&address.span, "")
                .with_help("use a global address, or a private one from fd00::/8");
            diagnostics.add_diagnostic(error);
        }
    }
}

/// Checks that every address of `links` is a unique host address.
pub(super) fn check_link_addresses(links: &[Link], diagnostics: &mut Diagnostics) {
    let addresses: Vec<_> = links.iter().flat_map(|link| &link.addresses).collect();
    for (index, address) in addresses.iter().enumerate() {
        let ip = address.addr();
        let create_error = |message: String| Diagnostic::create_error(message).with_label(&address.span, "");
        let error = if let Some(description) = describe_reserved_address(ip, address.value) {
            create_error(format!("{address} is {description}"))
                .with_help("write the machine's own address, then the prefix length of its subnet")
        } else if address.prefix_len() == 0 {
            create_error(format!("{address} would put the whole address space on one link"))
                .with_help("write the prefix length of the subnet")
        } else if let Some(earlier) = addresses[..index].iter().find(|earlier| earlier.addr() == ip) {
            create_error(format!("this machine has {ip} twice"))
                .with_label(&earlier.span, "first here")
                .with_help("remove one; `network.interface` selects the link that has `address`")
        } else {
            continue;
        };
        diagnostics.add_diagnostic(error);
    }
}

/// Adds each gateway and route of `settings` to the one of `links` that can reach its next hop.
pub(super) fn assign_routes(links: &mut [Link], settings: &settings::Network, diagnostics: &mut Diagnostics) {
    for (index, gateway) in settings.gateway.iter().enumerate() {
        let mut earlier_gateways = settings.gateway[..index].iter();
        if let Some(earlier) = earlier_gateways.find(|earlier| earlier.is_ipv4() == gateway.is_ipv4()) {
            let error = Diagnostic::create_error(format!("there are two {} gateways", get_family_name(gateway.value)))
                .with_label(&gateway.span, "")
                .with_label(&earlier.span, "the first")
                .with_help("keep one; put a fallback under `routes`, with a high `metric`");
            diagnostics.add_diagnostic(error);
        } else if let Some(link) = diagnostics.collect_errors(find_next_hop_link(gateway, links, "this machine")) {
            link.gateways.push(gateway.value);
        }
    }
    for route in &settings.routes {
        diagnostics.collect_errors(assign_route(route, links, "this machine"));
    }
    for link in links {
        if let Some(name) = &link.name
            && let Some(interface) = settings.interfaces.get(name)
        {
            let owner = format!("`{name}`");
            for route in &interface.routes {
                diagnostics.collect_errors(assign_route(route, std::slice::from_mut(link), &owner));
            }
        }
    }
}

/// Adds `route` to one of `links`. `owner` describes `links` in error messages.
fn assign_route(route: &settings::Route, links: &mut [Link], owner: &str) -> Result<(), Diagnostic> {
    let destination = &route.to;
    let ip = destination.addr();
    let family = get_family_name(ip);
    let create_error = |message: String| Diagnostic::create_error(message).with_label(&destination.span, "");
    if ip != destination.network() {
        let (subnet, host) = (destination.trunc(), IpNet::from(ip));
        let error = create_error(format!("the destination {destination} has host bits set"));
        return Err(error.with_help(format!("write {subnet} for the subnet, or {host} for the host")));
    }
    let link = match &route.via {
        Some(next_hop) if next_hop.is_ipv4() != ip.is_ipv4() => {
            let error = create_error(format!("{destination} cannot be reached through {next_hop}"))
                .with_label(&next_hop.span, get_family_name(next_hop.value))
                .with_help(format!("use an {family} next hop"));
            return Err(error);
        }
        Some(next_hop) => find_next_hop_link(next_hop, links, owner)?,
        None => {
            let Some(link) = links.iter_mut().find(|link| link.has_family_of(ip)) else {
                let message = format!("{owner} has no {family} address from which to reach {destination}");
                return Err(create_error(message).with_help("add an address, or remove the route"));
            };
            link
        }
    };
    let resolved_route = Route {
        to: destination.value,
        via: route.via.as_deref().copied(),
        metric: route.metric,
    };
    if !link.routes.contains(&resolved_route) {
        link.routes.push(resolved_route);
    }
    Ok(())
}

/// Returns the first of `links` on which `next_hop` is on-link. `owner` describes `links` in error messages.
fn find_next_hop_link<'a>(
    next_hop: &Spanned<IpAddr>,
    links: &'a mut [Link],
    owner: &str,
) -> Result<&'a mut Link, Diagnostic> {
    let ip = next_hop.value;
    let create_error = |message: String| Diagnostic::create_error(message).with_label(&next_hop.span, "");
    let addresses = links.iter().flat_map(|link| &link.addresses);
    if let Some(address) = addresses.clone().find(|address| address.addr() == ip) {
        return Err(create_error(format!("{ip} is this machine's own address"))
            .with_label(&address.span, "set here")
            .with_help("use the router's address; an on-link route has no `via`"));
    }

    let is_on_link =
        |address: &&Spanned<IpNet>| address.contains(&ip) || (is_ipv6_link_local(ip) && address.addr().is_ipv6());
    let first_match = links.iter().enumerate().find_map(|(index, link)| {
        let address = link.addresses.iter().find(is_on_link)?;
        Some((index, address.value))
    });
    let Some((link_index, subnet)) = first_match else {
        let mut error = create_error(format!("{ip} is outside every subnet of {owner}, so it is unreachable"));
        for address in addresses {
            let label = format!("reaches {} to {}", address.network(), address.broadcast());
            error = error.with_label(&address.span, label);
        }
        return Err(error.with_help("use a router in one of those subnets, or correct the address's prefix"));
    };
    // In IPv6, the network address is the anycast address of the subnet's routers (RFC 4291).
    if ip.is_ipv4()
        && let Some(description) = describe_reserved_address(ip, subnet)
    {
        return Err(create_error(format!("{ip} is {description}")).with_help("use the router's address"));
    }
    Ok(&mut links[link_index])
}

/// Checks the name servers and search domains of `settings`.
pub(super) fn check_dns(links: &[Link], settings: &settings::Network, diagnostics: &mut Diagnostics) {
    for server in &settings.dns {
        let ip = server.value;
        let (reason, help) = if let Some(description) = describe_reserved_address(ip, ip.into()) {
            (format!("it is {description}"), "use an address that pods can reach too")
        } else if !links.iter().any(|link| link.has_family_of(ip)) {
            let reason = format!("this machine has no {} address", get_family_name(ip));
            (reason, "replace the inherited list on this machine with `~dns`")
        } else {
            continue;
        };
        let error = Diagnostic::create_error(format!("{ip} cannot be a name server: {reason}"))
            .with_label(&server.span, "")
            .with_help(help);
        diagnostics.add_diagnostic(error);
    }
    for domain in settings.search.iter().filter(|domain| !is_domain_name(domain)) {
        let error = Diagnostic::create_error(format!("{:?} is not a domain name", domain.value))
            .with_label(&domain.span, "")
            .with_help("write a list of names, such as `[example.org, lab.example.org]`");
        diagnostics.add_diagnostic(error);
    }
}

fn is_domain_name(text: &str) -> bool {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "-_".contains(character);
    let is_label = |label: &str| (1..=63).contains(&label.len()) && label.chars().all(is_allowed);
    let relative_name = text.strip_suffix('.').unwrap_or(text);
    text.len() <= 253 && relative_name.split('.').all(is_label)
}
