//! The properties of one compiled machine that network boot uses.

use std::net::IpAddr;

use super::install_state::Disk;
use crate::artifacts::release::Release;
use crate::compile::CompiledMachine;
use crate::diagnostic::Diagnostic;
use crate::ignition::Config;
use crate::model::Machine;
use crate::model::components::Kubelet;
use crate::model::network::{LinkKind, Network};
use crate::platform::ImagePart;
use crate::site::layer::{InstallDisk, SshKey};
use crate::site::{Lock, Mac, Name, Role, UserSecrets};

/// Used until `fetch` locks a version. No image exists under it, so the server reports the images as missing.
const UNLOCKED_VERSION: &str = "current";

pub struct BootTarget {
    pub name: Name,
    pub roles: Vec<Role>,
    pub release: Release,
    pub ip: IpAddr,
    pub macs: Vec<Mac>,
    /// Excludes `post_up`, whose commands may contain secrets and depend on the installed system.
    pub network: Network,
    pub ssh_keys: Vec<SshKey>,
    pub kubelet_port: u16,
    /// Empty without the etcd role.
    pub etcd_client_urls: Vec<String>,
    /// `None` for a diskless worker.
    pub disk: Option<Disk>,
    /// The site's kernel arguments that may appear in a boot script, which is public.
    pub kernel_arguments: Vec<String>,
    /// The machine's complete config, including its keys.
    pub config: Config,
    /// The reason why the machine cannot boot from the network. A site with such machines is still valid.
    pub precondition_error: Option<Diagnostic>,
}

impl BootTarget {
    pub fn from_compiled_machine(compiled: CompiledMachine, lock: &Lock, user_secrets: &UserSecrets) -> Self {
        let CompiledMachine {
            mut machine,
            mut config,
        } = compiled;
        machine.network.post_up.clear();
        let macs: Vec<Mac> = machine.network.iter_macs().map(|mac| mac.value).collect();

        let mut kernel_arguments = config.kernel_arguments.should_exist.clone();
        kernel_arguments.retain(|argument| is_script_safe(argument) && !contains_secret(argument, user_secrets));
        let has_omitted_arguments = kernel_arguments.len() < config.kernel_arguments.should_exist.len();

        let disk = match machine.install_disk.as_deref() {
            Some(InstallDisk::Device(device)) => Some(Disk {
                device: device.clone(),
                macs: macs.clone(),
            }),
            _ => None,
        };
        if disk.is_none() {
            // Ignition cannot change the kernel arguments of a live system, and aborts the boot if the config sets any.
            config.kernel_arguments = Default::default();
        }

        let release = Release::from_lock(lock, machine.os, machine.arch).unwrap_or(Release {
            os: machine.os,
            arch: machine.arch,
            version: UNLOCKED_VERSION.into(),
        });
        let kubelet = machine.components.kubelet.as_ref();
        Self {
            precondition_error: find_precondition_error(&machine, has_omitted_arguments),
            ip: machine.get_ip(),
            kubelet_port: kubelet.map_or(Kubelet::DEFAULT_PORT, Kubelet::get_port),
            etcd_client_urls: list_etcd_client_urls(&machine),
            name: machine.name,
            roles: machine.roles,
            network: machine.network,
            ssh_keys: machine.ssh_keys,
            release,
            macs,
            disk,
            kernel_arguments,
            config,
        }
    }

    pub fn list_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.network.iter_all_addresses().map(|address| address.addr())
    }

    pub fn runs_etcd(&self) -> bool {
        self.roles.contains(&Role::Etcd)
    }

    /// Returns the location of the image `part` on the server at `base_url`.
    pub fn format_image_url(&self, base_url: &str, part: ImagePart) -> String {
        format!("{base_url}/assets/{}", self.release.get_cache_path(part))
    }
}

/// Whether both iPXE and GRUB pass `argument` to the kernel unchanged. iPXE has no quoting syntax.
fn is_script_safe(argument: &str) -> bool {
    let is_safe_byte = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\'' | b'\\');
    argument.starts_with(|first: char| first.is_ascii_alphanumeric())
        && argument.bytes().all(is_safe_byte)
        && !argument.contains("${")
}

fn contains_secret(argument: &str, user_secrets: &UserSecrets) -> bool {
    user_secrets
        .values()
        .any(|secret| !secret.is_empty() && argument.contains(secret))
}

fn list_etcd_client_urls(machine: &Machine) -> Vec<String> {
    let etcd = machine.components.etcd.as_ref();
    let Some(urls) = etcd.and_then(|etcd| etcd.args.get_value("advertise-client-urls")) else {
        return Vec::new();
    };
    urls.split(',').map(String::from).collect()
}

fn find_precondition_error(machine: &Machine, has_omitted_arguments: bool) -> Option<Diagnostic> {
    let has_mac = machine.network.iter_macs().next().is_some();
    let is_on_vlan = matches!(machine.network.get_primary_link().kind, LinkKind::Vlan { .. });
    let (problem, help) = match machine.install_disk.as_deref() {
        _ if !has_mac => (
            "has no `mac`",
            "set `mac`: network boot identifies a machine by its MAC",
        ),
        None => (
            "has no `install_disk`",
            "set `install_disk` to the target device, or to `none` for a diskless worker",
        ),
        Some(InstallDisk::None) if is_on_vlan => (
            "cannot run diskless: its address is on a tagged VLAN",
            "the initramfs fetches the config and does not support VLANs: install to a disk, or untag the network",
        ),
        Some(InstallDisk::None) if has_omitted_arguments => (
            "cannot run diskless: one of its kernel arguments is not valid in a boot script",
            "write each argument as a separate entry, with no secret, space, quote, backslash or `${`",
        ),
        Some(_) => return None,
    };
    let error = Diagnostic::create_error(format!("`{}` {problem}", machine.name));
    Some(error.with_label(&machine.span, "").with_help(help))
}

#[cfg(test)]
mod tests {
    use super::is_script_safe;

    #[test]
    fn accepts_only_arguments_that_need_no_quoting() {
        for argument in ["console=ttyS0,115200n8", "memmap=64K$0x18690000", "a=b;c&d|e#f"] {
            assert!(is_script_safe(argument), "{argument}");
        }
        for argument in [
            "", "||", ";", "#x", "a b", "a\nshell", "a=${mac}", "a='", "a=\"b\"", "a\\",
        ] {
            assert!(!is_script_safe(argument), "{argument}");
        }
    }
}
