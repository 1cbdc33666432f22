//! The iPXE and GRUB scripts that boot the live system or exit to the next boot device.

use std::net::{IpAddr, SocketAddr};

use super::boot_target::BootTarget;
use crate::model::network::{Link, LinkKind, find_in_family};
use crate::platform::{ImagePart, LiveNicSelector};

/// iPXE does not escape every character that is invalid in a URL, so the second request omits the labels.
const IPXE_CHAIN_SCRIPT: &str = "#!ipxe\n\
    chain --replace ipxe?mac=${mac:hexhyp}&arch=${buildarch:uristring}&uuid=${uuid}\
    &domain=${domain:uristring}&hostname=${hostname:uristring}&serial=${serial:uristring} \
    || chain ipxe?mac=${mac:hexhyp}\n";
const DEFAULT_HTTP_PORT: u16 = 80;

#[derive(Clone, Copy)]
pub enum BootLoader {
    Ipxe,
    Grub,
}

impl BootLoader {
    /// Returns a script that requests the machine's own script, with the machine's labels in the query. `mac` is the
    /// first parameter, since the others may contain an unescaped `&`.
    pub fn render_chain_script(self, server: SocketAddr) -> String {
        match self {
            Self::Ipxe => IPXE_CHAIN_SCRIPT.into(),
            Self::Grub => {
                let device = format_grub_device(server);
                format!("source \"{device}/grub?mac=${{net_default_mac}}&arch=${{grub_cpu}}\"\n")
            }
        }
    }

    /// The exit status is 1, because many UEFI firmwares open their menu on status 0 instead of trying the next device.
    pub fn get_local_boot_script(self) -> &'static str {
        match self {
            Self::Ipxe => "#!ipxe\necho firesteel: nothing to install, booting from disk\nexit 1\n",
            Self::Grub => "echo 'firesteel: nothing to install, booting from disk'\nexit 1\n",
        }
    }

    pub fn render_live_boot_script(self, target: &BootTarget, server: SocketAddr) -> String {
        let base_url = format!("http://{server}");
        let arguments = list_kernel_arguments(target, &base_url, server.ip());
        match self {
            Self::Ipxe => render_ipxe_script(target, &base_url, &arguments),
            Self::Grub => render_grub_script(target, &format_grub_device(server), &arguments),
        }
    }
}

/// Returns the live system's kernel arguments, except `initrd=`. `base_url` serves `/assets` and `/ignition`.
pub fn list_kernel_arguments(target: &BootTarget, base_url: &str, server: IpAddr) -> Vec<String> {
    let payload_url = target.format_image_url(base_url, ImagePart::Payload);
    let mut arguments = (target.release.get_platform().build_live_kernel_arguments)(&payload_url);
    let mac = target.macs[0];
    arguments.push(format!("ignition.config.url={base_url}/ignition?mac={mac}"));
    if target.disk.is_none() {
        arguments.extend(format_ip_argument(target, server));
    }
    arguments.extend(target.kernel_arguments.iter().cloned());
    arguments
}

fn render_ipxe_script(target: &BootTarget, base_url: &str, arguments: &[String]) -> String {
    let kernel_url = target.format_image_url(base_url, ImagePart::Kernel);
    let initramfs_url = target.format_image_url(base_url, ImagePart::Initramfs);
    // Under UEFI, the kernel requests its initramfs from iPXE by name.
    let (initramfs_name, name_option) = match target.release.get_platform().ipxe_initramfs_name {
        Some(name) => (name.into(), format!("--name {name} ")),
        None => (target.release.get_file_name(ImagePart::Initramfs), String::new()),
    };
    let arguments = arguments.join(" ");
    format!(
        "#!ipxe\n\
         kernel {kernel_url} initrd={initramfs_name} {arguments}\n\
         initrd {name_option}{initramfs_url}\n\
         boot\n"
    )
}

fn render_grub_script(target: &BootTarget, device: &str, arguments: &[String]) -> String {
    let kernel_path = target.format_image_url(device, ImagePart::Kernel);
    let initramfs_path = target.format_image_url(device, ImagePart::Initramfs);
    let arguments = arguments.join("' '");
    format!("linux '{kernel_path}' '{arguments}'\ninitrd '{initramfs_path}'\nboot\n")
}

/// Returns the `ip=` argument of a diskless machine, whose initramfs must request the config from the declared address.
/// Returns `None` if DHCP assigns that address, or if the primary link has none in the address family of `server`.
fn format_ip_argument(target: &BootTarget, server: IpAddr) -> Option<String> {
    let link = target.network.get_primary_link();
    if link.dhcp && server.is_ipv4() {
        return None;
    }
    let subnet = find_in_family(&link.addresses, server)?;
    let address = format_bracketed_address(subnet.addr());
    let mut gateways = link.gateways.iter().copied();
    let gateway = gateways.find(|gateway| gateway.is_ipv4() == server.is_ipv4());
    let gateway = gateway.map_or_default(format_bracketed_address);
    let netmask = if server.is_ipv4() {
        subnet.netmask().to_string()
    } else {
        subnet.prefix_len().to_string()
    };
    let interface = select_interface(target, link).unwrap_or_default();
    let hostname = &target.name;
    Some(format!("ip={address}::{gateway}:{netmask}:{hostname}:{interface}:none"))
}

/// Returns the interface field of the `ip=` argument, or `None` to match any interface.
fn select_interface(target: &BootTarget, link: &Link) -> Option<String> {
    let is_nic_without_mac = matches!(link.kind, LinkKind::Nic { mac: None, .. });
    if is_nic_without_mac && link.name.is_some() {
        return link.name.clone();
    }
    match target.release.get_platform().live_nic_selector {
        LiveNicSelector::NamePattern(pattern) => Some(pattern.into()),
        LiveNicSelector::Mac if is_nic_without_mac => None,
        LiveNicSelector::Mac => Some(target.macs.first()?.to_string().replace(':', "-")),
    }
}

fn format_bracketed_address(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => format!("[{address}]"),
    }
}

/// Omits the default port, since upstream GRUB accepts a port only from version 2.12.
fn format_grub_device(server: SocketAddr) -> String {
    if server.port() == DEFAULT_HTTP_PORT {
        format!("(http,{})", server.ip())
    } else {
        format!("(http,{server})")
    }
}
