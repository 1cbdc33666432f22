//! Renders libvirt's XML for a machine and for the site's network.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;

use super::hardware::Hardware;
use super::network::{Nic, list_nics};
use super::state::Vm;
use crate::model::{Cluster, Machine};
use crate::platform::get_platform;
use crate::site::{Arch, Name};

/// The host may prefer firmware with Secure Boot keys, and those keys reject Flatcar's boot loader.
/// With only the keys disabled, Debian 12 selects a Secure Boot build that its package does not contain.
const UEFI_WITHOUT_SECURE_BOOT: &str = "<os firmware='efi'>
    <firmware>
      <feature enabled='no' name='enrolled-keys'/>
      <feature enabled='no' name='secure-boot'/>
    </firmware>";

pub fn render_domain(cluster: &Name, machine: &Machine, vm: &Vm, hardware: &Hardware) -> String {
    // libvirt opens /dev/kvm, so the current user needs no access to it.
    let has_kvm = !hardware.force_emulation && machine.arch == Arch::HOST && Path::new("/dev/kvm").exists();
    let (domain_type, cpu_element) = match (has_kvm, machine.arch) {
        (true, _) => ("kvm", "<cpu mode='host-passthrough'/>"),
        (false, Arch::Amd64) => ("qemu", "<cpu mode='maximum'/>"),
        (false, Arch::Arm64) => ("qemu", "<cpu><model>cortex-a72</model></cpu>"),
    };
    let (machine_type, os_start_tag) = match machine.arch {
        Arch::Amd64 => ("q35", "<os>"),
        Arch::Arm64 => ("virt", UEFI_WITHOUT_SECURE_BOOT),
    };
    let nics = list_nics(machine);
    let interfaces: String = nics.iter().map(|nic| render_interface(cluster, nic)).collect();
    let name = &machine.name;
    let arch = machine.arch.get_uname();
    let fw_cfg_key = get_platform(machine.os).fw_cfg_key;
    let memory_mib = hardware.get_memory_mib(machine);
    let cpu_count = hardware.get_cpu_count(machine);
    let config_path = escape_path(&vm.get_config_path());
    let disk_path = escape_path(&vm.get_disk_path());
    format!(
        "<domain type='{domain_type}'>
  <name>{cluster}-{name}</name>
  <memory unit='MiB'>{memory_mib}</memory>
  <vcpu>{cpu_count}</vcpu>
  {cpu_element}
  {os_start_tag}
    <type arch='{arch}' machine='{machine_type}'>hvm</type>
  </os>
  <features>
    <acpi/>
  </features>
  <sysinfo type='fwcfg'>
    <entry name='{fw_cfg_key}' file='{config_path}'/>
  </sysinfo>
  <devices>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2' discard='unmap'/>
      <source file='{disk_path}'/>
      <target dev='vda' bus='virtio'/>
    </disk>
{interfaces}    <console type='pty'/>
    <rng model='virtio'>
      <backend model='random'>/dev/urandom</backend>
    </rng>
  </devices>
</domain>
"
    )
}

fn render_interface(cluster: &Name, nic: &Nic) -> String {
    let mac = nic.mac;
    format!(
        "    <interface type='network'>
      <source network='firesteel-{cluster}'/>
      <mac address='{mac}'/>
      <model type='virtio'/>
    </interface>
"
    )
}

/// Renders a NAT network on which the host has the addresses of the site's gateways and name servers.
pub fn render_network(cluster: &Cluster, machines: &[Machine]) -> String {
    let mut guest_ips = BTreeSet::new();
    guest_ips.extend(cluster.vip.as_deref());
    for machine in machines {
        guest_ips.extend(machine.network.iter_all_addresses().map(|address| address.addr()));
    }

    // The `<host>` elements of the DHCP reservations, by the host's address.
    let mut reservations_by_address = BTreeMap::<IpNet, String>::new();
    for machine in machines {
        for address in machine.network.get_machine_addresses() {
            let host_ips = select_host_ips(machine, address.value, &guest_ips);
            for (index, host_ip) in host_ips.into_iter().enumerate() {
                let host_address = IpNet::new_assert(host_ip, address.prefix_len());
                let reservations = reservations_by_address.entry(host_address).or_default();
                if index == 0 && host_ip.is_ipv4() {
                    reservations.extend(render_dhcp_reservation(machine, address.addr()));
                }
            }
        }
    }

    let mut xml = format!(
        "<network>\n  <name>firesteel-{}</name>\n  <forward mode='nat'/>\n",
        cluster.name
    );
    for (host_address, reservations) in reservations_by_address {
        xml += &render_ip_element(host_address, &reservations);
    }
    xml + "</network>\n"
}

/// Returns the gateways and name servers of `machine` that are in `subnet`, or else the last free address in `subnet`.
fn select_host_ips(machine: &Machine, subnet: IpNet, guest_ips: &BTreeSet<IpAddr>) -> Vec<IpAddr> {
    let is_free = |ip: &IpAddr| subnet.contains(ip) && !guest_ips.contains(ip);
    let mut host_ips: Vec<_> = machine.network.iter_gateways().collect();
    host_ips.extend(&machine.network.dns);
    host_ips.retain(is_free);
    if host_ips.is_empty() {
        host_ips.extend(subnet.hosts().rev().find(is_free));
    }
    host_ips
}

/// Returns `None` unless `machine` uses DHCP and has a known MAC.
fn render_dhcp_reservation(machine: &Machine, ip: IpAddr) -> Option<String> {
    let link = machine.network.get_primary_link();
    if !link.dhcp {
        return None;
    }
    let mac = link.get_mac().or(machine.network.mac.as_ref())?;
    Some(format!("      <host mac='{mac}' ip='{ip}'/>\n"))
}

fn render_ip_element(address: IpNet, reservations: &str) -> String {
    let (ip, prefix_length) = (address.addr(), address.prefix_len());
    let family = if ip.is_ipv4() { "ipv4" } else { "ipv6" };
    let attributes = format!("family='{family}' address='{ip}' prefix='{prefix_length}'");
    if reservations.is_empty() {
        format!("  <ip {attributes}/>\n")
    } else {
        format!("  <ip {attributes}>\n    <dhcp>\n{reservations}    </dhcp>\n  </ip>\n")
    }
}

/// Escapes `path` for a single-quoted XML attribute.
fn escape_path(path: &Path) -> String {
    path.to_string_lossy()
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('\'', "&apos;")
}
