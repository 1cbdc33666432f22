//! Generates dnsmasq configuration that boots a site's machines and affects no other client.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddrV4};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use indexmap::IndexSet;
use ipnet::IpNet;

use super::boot_site::BootSite;
use super::boot_target::BootTarget;
use crate::diagnostic::Diagnostic;
use crate::model::network::{Link, LinkKind};
use crate::project::{Project, ProjectPaths};
use crate::site::{Arch, Mac};

const IPXE_DIRECTORIES: [&str; 2] = ["/usr/lib/ipxe", "/usr/share/ipxe"];

struct Firmware {
    name: &'static str,
    arch: Arch,
    /// The values of DHCP option 93.
    client_arch_codes: &'static [u8],
    /// The names of the iPXE binary in various distributions. The first is the default if none exists.
    file_names: &'static [&'static str],
}

/// Builds that use the firmware's NIC driver are preferred: Debian 12's `ipxe.efi` hangs when it exits to the disk.
const FIRMWARE_TYPES: [Firmware; 3] = [
    Firmware {
        name: "bios",
        arch: Arch::Amd64,
        client_arch_codes: &[0],
        file_names: &["undionly.kpxe"],
    },
    Firmware {
        name: "amd64",
        arch: Arch::Amd64,
        client_arch_codes: &[7, 9],
        file_names: &[
            "snponly.efi",
            "ipxe-snponly-x86_64.efi",
            "ipxe.efi",
            "ipxe-amd64.efi",
            "ipxe-x86_64.efi",
        ],
    },
    Firmware {
        name: "arm64",
        arch: Arch::Arm64,
        client_arch_codes: &[11],
        file_names: &["ipxe-arm64.efi", "arm64-efi/snponly.efi", "arm64-efi/ipxe.efi"],
    },
];

#[derive(Clone, Copy)]
pub enum DnsmasqMode {
    /// A fragment for the LAN's DHCP server, with address reservations.
    Reservations,
    /// The complete configuration of a proxyDHCP server.
    ProxyDhcp,
}

pub struct DnsmasqConfig {
    /// The address of the server that provides `/boot.ipxe`.
    pub server: SocketAddrV4,
    /// The TFTP root, which contains the iPXE binaries.
    pub ipxe_directory: PathBuf,
}

/// The DHCP options that machines on the same network share, each formatted by [`format_ipv4_list`].
#[derive(PartialEq, Eq, Hash)]
struct NetworkOptions {
    routers: String,
    dns_servers: String,
}

/// Returns the directory of the system's iPXE binaries.
pub fn find_ipxe_directory() -> PathBuf {
    let existing = IPXE_DIRECTORIES.into_iter().find(|path| Path::new(path).is_dir());
    existing.unwrap_or(IPXE_DIRECTORIES[0]).into()
}

/// Returns the dnsmasq configuration for the site at `paths`. Creates no secrets file.
pub fn export_config(paths: &ProjectPaths, config: &DnsmasqConfig, mode: DnsmasqMode) -> Result<String> {
    let project = Project::open_site(paths)?;
    let secrets = project.load_ephemeral_secrets()?;
    let site = BootSite::compile_with_secrets(&project, secrets.into())?;
    match mode {
        DnsmasqMode::Reservations => config.render_reservations(&site),
        DnsmasqMode::ProxyDhcp => config.render_proxy_config(&site),
    }
}

impl DnsmasqConfig {
    /// Every option is restricted by a tag, so that the DHCP server's other clients are unaffected.
    fn render_reservations(&self, site: &BootSite) -> Result<String> {
        let mut lines = vec![format_header(site, "addresses and network boot")];
        lines.extend(format_range_lines(&collect_subnets(site), "static"));
        let mut networks = IndexSet::new();
        for target in &site.targets {
            lines.extend(format_reservation_lines(target, &mut networks));
        }
        for (index, NetworkOptions { routers, dns_servers }) in networks.iter().enumerate() {
            let tag = format_network_tag(index);
            // An empty list prevents dnsmasq from advertising itself as the router.
            lines.push(format!("dhcp-option=tag:{tag},option:router{routers}"));
            if !dns_servers.is_empty() {
                lines.push(format!("dhcp-option=tag:{tag},option:dns-server{dns_servers}"));
            }
        }
        lines.extend(self.render_tftp_options()?);
        for firmware in list_firmware(site) {
            let tag = format!("firesteel-{}", firmware.name);
            for code in firmware.client_arch_codes {
                lines.push(format!("dhcp-match=set:{tag},option:client-arch,{code}"));
            }
            let ipxe_file = self.find_ipxe_file(firmware);
            lines.push(format!(
                "dhcp-boot=tag:firesteel,tag:!firesteel-ipxe,tag:{tag},{ipxe_file}"
            ));
        }
        let script_url = self.format_script_url();
        lines.push(format!("dhcp-boot=tag:firesteel,tag:firesteel-ipxe,{script_url}"));
        Ok(lines.join("\n") + "\n")
    }

    /// Returns the configuration of a dnsmasq that runs beside the LAN's DHCP server and assigns no addresses.
    pub(super) fn render_proxy_config(&self, site: &BootSite) -> Result<String> {
        let address = IpAddr::V4(*self.server.ip());
        let subnets = collect_subnets(site);
        let mut lines = vec![
            format_header(site, "proxyDHCP and TFTP, and nothing else"),
            "port=0".into(),
            format!("listen-address={address}"),
            "bind-interfaces".into(),
            "leasefile-ro".into(),
            "dhcp-ignore=tag:!firesteel".into(),
        ];
        // Relayed requests require the netmasks.
        lines.extend(format_range_lines(&subnets, "proxy"));
        if !subnets.iter().any(|subnet| subnet.contains(&address)) {
            lines.push(format!("dhcp-range={address},proxy"));
        }
        for target in &site.targets {
            lines.extend(target.macs.iter().map(|mac| format_host_line(target, &[*mac], "")));
        }
        lines.extend(self.render_tftp_options()?);
        let script_url = self.format_script_url();
        for firmware in list_firmware(site) {
            let ipxe_file = self.find_ipxe_file(firmware);
            for code in firmware.client_arch_codes {
                lines.push(format!("pxe-service=tag:!firesteel-ipxe,{code},iPXE,{ipxe_file}"));
                lines.push(format!("pxe-service=tag:firesteel-ipxe,{code},firesteel,{script_url}"));
            }
        }
        Ok(lines.join("\n") + "\n")
    }

    /// Fails unless `ipxe_directory` has a binary for every firmware type that the machines of `site` may use.
    pub(super) fn check_binaries(&self, site: &BootSite) -> Result<()> {
        for firmware in list_firmware(site) {
            let path = self.ipxe_directory.join(self.find_ipxe_file(firmware));
            if !path.is_file() {
                let help = "install the package ipxe (on Fedora, ipxe-bootimgs), or select a directory with --ipxe";
                let error = Diagnostic::create_error(format!("the iPXE binary {} does not exist", path.display()));
                bail!(error.with_help(help));
            }
        }
        Ok(())
    }

    fn render_tftp_options(&self) -> Result<[String; 3]> {
        let directory = std::path::absolute(&self.ipxe_directory)?;
        let needs_escaping = |character: char| character.is_control() || matches!(character, '"' | '\\');
        let Some(tftp_root) = directory.to_str().filter(|path| !path.contains(needs_escaping)) else {
            bail!("the iPXE directory {directory:?} contains a character that dnsmasq's configuration cannot express");
        };
        Ok([
            "enable-tftp".into(),
            format!("tftp-root=\"{tftp_root}\""),
            // This tag distinguishes iPXE from the firmware. Without it, iPXE would load itself in a loop.
            "dhcp-userclass=set:firesteel-ipxe,iPXE".into(),
        ])
    }

    fn find_ipxe_file(&self, firmware: &Firmware) -> &'static str {
        let mut file_names = firmware.file_names.iter();
        let existing = file_names.find(|name| self.ipxe_directory.join(name).is_file());
        existing.unwrap_or(&firmware.file_names[0])
    }

    fn format_script_url(&self) -> String {
        format!("http://{}/boot.ipxe", self.server)
    }
}

fn format_header(site: &BootSite, purpose: &str) -> String {
    format!(
        "# Written by firesteel for the cluster {}: {purpose}.",
        site.identity.name
    )
}

fn format_range_lines(subnets: &BTreeSet<IpNet>, mode: &str) -> Vec<String> {
    let format_line = |subnet: &IpNet| format!("dhcp-range={},{mode},{}", subnet.addr(), subnet.netmask());
    subnets.iter().map(format_line).collect()
}

fn format_network_tag(network_index: usize) -> String {
    format!("firesteel-{}", network_index + 1)
}

/// Returns the `dhcp-host` lines of `target`, and adds the options of each reserved link to `networks`.
fn format_reservation_lines(target: &BootTarget, networks: &mut IndexSet<NetworkOptions>) -> Vec<String> {
    let mut lines = Vec::new();
    let mut unreserved_macs = target.macs.clone();
    for link in &target.network.links {
        let macs = list_untagged_macs(target, link);
        if macs.is_empty() {
            continue;
        }
        let mut addresses = link.addresses.iter().map(|address| address.addr());
        let Some(address) = addresses.find(IpAddr::is_ipv4) else {
            continue;
        };
        let (network_index, _) = networks.insert_full(NetworkOptions {
            routers: format_ipv4_list(&link.gateways),
            dns_servers: format_ipv4_list(&target.network.dns),
        });
        // `id:*` ignores the client identifier, which differs between the firmware, the installer and the system.
        let fields = format!(",id:*,set:{},{address}", format_network_tag(network_index));
        lines.push(format_host_line(target, &macs, &fields));
        unreserved_macs.retain(|mac| !macs.contains(mac));
    }
    lines.extend(unreserved_macs.iter().map(|mac| format_host_line(target, &[*mac], "")));
    lines
}

/// The machine's name is only a comment: in a field, dnsmasq would parse a name such as `12h` as a lease time.
fn format_host_line(target: &BootTarget, macs: &[Mac], extra_fields: &str) -> String {
    let macs: Vec<String> = macs.iter().map(Mac::to_string).collect();
    format!(
        "dhcp-host={},set:firesteel{extra_fields} # {}",
        macs.join(","),
        target.name
    )
}

/// Returns the MACs of the NICs that carry the traffic of `link` without a VLAN tag. Firmware sends only untagged frames.
fn list_untagged_macs(target: &BootTarget, link: &Link) -> Vec<Mac> {
    let is_bond_member =
        |nic: &&Link| matches!(&nic.kind, LinkKind::Nic { bond: bond @ Some(_), .. } if *bond == link.name);
    let nics = target.network.links.iter().filter(is_bond_member).chain([link]);
    nics.filter_map(Link::get_mac).map(|mac| mac.value).collect()
}

/// Formats the IPv4 addresses among `addresses`, each preceded by a comma.
fn format_ipv4_list(addresses: &[IpAddr]) -> String {
    let ipv4_addresses = addresses.iter().filter(|address| address.is_ipv4());
    ipv4_addresses.map(|address| format!(",{address}")).collect()
}

/// Returns the IPv4 subnets of all machines.
fn collect_subnets(site: &BootSite) -> BTreeSet<IpNet> {
    let addresses = site
        .targets
        .iter()
        .flat_map(|target| target.network.iter_all_addresses());
    let ipv4_addresses = addresses.filter(|address| address.addr().is_ipv4());
    ipv4_addresses.map(|address| address.trunc()).collect()
}

/// Returns the firmware types of the architectures in `site`.
fn list_firmware(site: &BootSite) -> impl Iterator<Item = &'static Firmware> {
    let has_arch = |arch: Arch| site.targets.iter().any(|target| target.release.arch == arch);
    FIRMWARE_TYPES.iter().filter(move |firmware| has_arch(firmware.arch))
}
