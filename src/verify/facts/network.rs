//! The addresses and names of a machine, from its networkd, NetworkManager and keepalived files.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::endpoints::resolve_literal_address;
use super::file_tree::{FileTree, get_file_mode};
use super::placeholder::{find_placeholder, reject_placeholder, report_placeholder};
use super::unit::{Fragment, Setting};
use crate::ignition::File;
use crate::platform::paths;
use crate::site::Host;
use crate::verify::finding::{Report, Severity};
use crate::verify::location::Origin;
use crate::verify::rule_codes::{FILE_ACCESS, NETWORK_FILE};

const SYSTEMD_PATH_PREFIXES: [&str; 3] = [
    paths::NETWORKD_DIRECTORY,
    "/etc/systemd/resolved.conf",
    "/etc/systemd/timesyncd.conf",
];
const SYSTEMD_EXTENSIONS: [&str; 4] = [".network", ".netdev", ".link", ".conf"];
/// Substrings of the paths and unit names of proxies, which can serve a port on behalf of a component.
const PROXY_KEYWORDS: [&str; 7] = ["haproxy", "nginx", "envoy", "traefik", "caddy", "socat", ".socket"];

#[derive(Default)]
pub struct Network {
    pub hostname: Option<Host>,
    pub static_addresses: Vec<IpNet>,
    /// Whether a link uses DHCP or has unknown settings, so that the machine may have any address.
    pub has_dynamic_address: bool,
    /// Other addresses and names that components bind or advertise as the machine's own.
    pub advertised_hosts: Vec<Host>,
    /// The addresses that keepalived moves between machines.
    pub virtual_addresses: Vec<IpAddr>,
    /// The ports on which a proxy may listen.
    pub proxy_ports: Vec<u16>,
}

impl Network {
    pub fn from_files(files: &FileTree, report: &mut Report) -> Self {
        let mut network = Self {
            hostname: parse_hostname(files, report),
            proxy_ports: collect_proxy_ports(files),
            ..Self::default()
        };
        for prefix in SYSTEMD_PATH_PREFIXES {
            for (file, text) in files.iter_files_with_prefix(prefix) {
                if SYSTEMD_EXTENSIONS
                    .iter()
                    .any(|extension| file.path.ends_with(extension))
                {
                    network.apply_file(file, text, report);
                }
            }
        }
        for (file, text) in files.iter_files_with_prefix(paths::KEYFILE_DIRECTORY) {
            check_keyfile_mode(file, report);
            network.apply_file(file, text, report);
        }
        let keepalived_config = files.find_text(paths::KEEPALIVED_CONFIG).unwrap_or_default();
        for text in iter_virtual_addresses(keepalived_config) {
            if let Some(address) = parse_address(text, &locate_virtual_addresses(), report) {
                network.virtual_addresses.push(address.addr());
            }
        }
        network
    }

    fn apply_file(&mut self, file: &File, text: Option<&str>, report: &mut Report) {
        let Some(text) = text else {
            self.has_dynamic_address = true;
            return;
        };
        let fragment = Fragment::parse_text(text, Origin::from_path(&file.path));
        for setting in &fragment.settings {
            self.apply_setting(setting, &fragment.origin.with_item(&setting.key), report);
        }
    }

    fn apply_setting(&mut self, setting: &Setting, origin: &Origin, report: &mut Report) {
        let value = &*setting.value;
        let items = value.split([' ', ';', ',']).filter(|item| !item.is_empty());
        // Keyfiles number their keys, as in `address1`.
        let key = setting
            .key
            .trim_end_matches(|character: char| character.is_ascii_digit());
        match (&*setting.section, key) {
            ("Network" | "Address", "Address") => {
                let addresses = items.filter_map(|item| parse_address(item, origin, report));
                self.static_addresses.extend(addresses);
            }
            ("ipv4" | "ipv6", "address" | "addresses") => {
                // The item after the address is the gateway.
                let addresses: Vec<_> = items.filter_map(|item| parse_address(item, origin, report)).collect();
                self.static_addresses.extend(addresses.first());
            }
            ("Network", "DHCP") => self.has_dynamic_address |= !matches!(value, "no" | "false" | "none" | "0" | "off"),
            ("ipv4" | "ipv6", "method") => self.has_dynamic_address |= matches!(value, "auto" | "dhcp"),
            ("Network" | "Route" | "Resolve", "Gateway" | "Destination" | "DNS")
            | ("ipv4" | "ipv6", "gateway" | "dns" | "route") => {
                // systemd has no trailing comments, but it skips their words as invalid list items.
                for item in items.take_while(|item| !item.starts_with('#')) {
                    if !has_extended_syntax(item) {
                        parse_address(item, origin, report);
                    }
                }
            }
            // These sections hold passwords, which may contain any character.
            ("wifi-security" | "802-1x" | "vpn-secrets", _) => {}
            _ => {
                reject_placeholder(value, origin, report);
            }
        }
    }

    /// Returns every name and address of the machine, except its virtual addresses.
    pub fn iter_hosts(&self) -> impl Iterator<Item = Host> {
        let static_hosts = self.static_addresses.iter().map(|address| Host::Ip(address.addr()));
        let other_hosts = self.advertised_hosts.iter().chain(&self.hostname).cloned();
        static_hosts.chain(other_hosts)
    }

    pub fn is_own_host(&self, host: &Host) -> bool {
        is_local_host(host) || self.iter_hosts().any(|own_host| own_host == *host)
    }

    /// Returns whether the config proves that `ip` is never assigned to the machine.
    pub fn excludes_address(&self, ip: IpAddr, files: &FileTree) -> bool {
        let is_assigned = is_local_host(&Host::Ip(ip))
            || self.virtual_addresses.contains(&ip)
            || self.static_addresses.iter().any(|address| address.addr() == ip);
        if is_assigned || self.has_dynamic_address {
            return false;
        }
        // Unconfigured links use DHCP, which is assumed not to serve a statically configured subnet.
        let is_subnet_static = self
            .static_addresses
            .iter()
            .any(|subnet| files.is_from_firesteel || subnet.contains(&ip));
        let address_with_slash = format!("{ip}/");
        let adds_address = |line: &str| line.contains("ip a") && line.contains(&address_with_slash);
        is_subnet_static && !files.iter_script_lines().any(adds_address)
    }
}

/// Returns whether `host` is `localhost`, a loopback address or the unspecified address.
pub fn is_local_host(host: &Host) -> bool {
    resolve_literal_address(host).is_some_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

pub fn is_public_address(ip: IpAddr) -> bool {
    match ip {
        // 100.0.0.0/8 contains the shared address space of carrier-grade NAT.
        IpAddr::V4(ip) => !(ip.is_private() || ip.is_loopback() || ip.is_documentation() || ip.octets()[0] == 100),
        IpAddr::V6(ip) => !(ip.is_unique_local() || ip.is_loopback()),
    }
}

pub fn locate_virtual_addresses() -> Origin {
    Origin::from_path(paths::KEEPALIVED_CONFIG).with_item("virtual_ipaddress")
}

/// Returns whether `item` is a keyword such as `_dhcp4`, a route metric, or a name server with a port, link or name.
fn has_extended_syntax(item: &str) -> bool {
    item.starts_with('_')
        || item.parse::<u32>().is_ok()
        || item.contains(['#', '%', '[', '+'])
        || item.parse::<SocketAddr>().is_ok()
}

/// Parses an address with an optional prefix length, and reports a `text` that is invalid.
fn parse_address(text: &str, origin: &Origin, report: &mut Report) -> Option<IpNet> {
    let address = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok();
    if address.is_none() && !reject_placeholder(text, origin, report) {
        let key = origin.item.as_deref().unwrap_or_default();
        let message = format!("`{text}` is not an IP address, so this `{key}` setting is ignored");
        report.add_error(NETWORK_FILE, origin, message);
    }
    address
}

fn check_keyfile_mode(file: &File, report: &mut Report) {
    let mode = get_file_mode(file);
    if mode & 0o077 != 0 {
        let message = format!(
            "NetworkManager ignores {}, because its mode {mode:04o} gives access to users other than root",
            file.path
        );
        report
            .add_error(FILE_ACCESS, &Origin::from_path(&file.path), message)
            .set_help("set `mode: 0600`");
    }
}

fn parse_hostname(files: &FileTree, report: &mut Report) -> Option<Host> {
    let hostname = files.find_hostname()?;
    if let Some(placeholder) = find_placeholder(hostname) {
        let origin = Origin::from_path(paths::HOSTNAME_FILE);
        report_placeholder(Severity::Error, placeholder, "the hostname", &origin, report);
    }
    hostname.parse().ok()
}

/// Returns the first word of each line in each `virtual_ipaddress { ... }` block.
fn iter_virtual_addresses(keepalived_config: &str) -> impl Iterator<Item = &str> {
    let blocks = keepalived_config
        .split("virtual_ipaddress")
        .skip(1)
        .filter_map(|suffix| {
            let after_brace = suffix.trim_start().strip_prefix('{')?;
            after_brace.split('}').next()
        });
    let first_words = blocks
        .flat_map(str::lines)
        .filter_map(|line| line.split_whitespace().next());
    // `#` and `!` start comments, `$` a parameter, and `@` a condition.
    first_words.filter(|word| !word.starts_with(['#', '!', '$', '@']))
}

/// Returns every number in the files and units of proxies, since their formats are not parsed.
fn collect_proxy_ports(files: &FileTree) -> Vec<u16> {
    let is_proxy_name = |name: &str| PROXY_KEYWORDS.iter().any(|keyword| name.contains(keyword));
    let mut texts = Vec::new();
    for (file, text) in files.iter_files_with_prefix("/") {
        if is_proxy_name(&file.path) && !file.path.starts_with(paths::ADDON_DIRECTORY) {
            texts.extend(text);
        }
    }
    for unit in &files.config.systemd.units {
        if let Some(text) = unit.contents.as_deref()
            && (is_proxy_name(&unit.name) || text.contains("socat "))
        {
            texts.push(text);
        }
    }
    let mut ports: Vec<u16> = texts
        .into_iter()
        .flat_map(|text| text.split(|character: char| !character.is_ascii_digit()))
        .filter_map(|digits| digits.parse().ok())
        .collect();
    ports.sort_unstable();
    ports.dedup();
    ports
}
