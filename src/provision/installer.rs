//! The Ignition config that the live system fetches over plain HTTP.

use std::net::SocketAddr;

use serde_json::json;

use super::boot_target::BootTarget;
use crate::ignition::{Config, File, Resource, Unit};
use crate::platform::{ImagePart, InstallRequest, paths};
use crate::render::escape::escape_unit_argument;
use crate::render::{self, Generated};

const IGNITION_VERSION: &str = "3.3.0";
const INSTALLER_DIRECTORY: &str = "/etc/firesteel-installer";
const INSTALL_SCRIPT: &str = include_str!("../../ignition/installer/install.sh");
const UNIT_NAME: &str = "firesteel-install.service";
const UNIT_TEMPLATE: &str = include_str!("../../ignition/installer/firesteel-install.service");
/// The file name under which `install.sh` expects the machine's config.
const CONFIG_FILE_NAME: &str = "machine.ign";

/// The source from which the live system obtains the machine's config.
#[derive(Clone, Copy)]
pub enum ConfigSource<'a> {
    /// `firesteel serve`, over TLS. The installer config contains no secrets.
    Server { address: SocketAddr, ca_pem: &'a str },
    /// The installer config itself, which then contains the machine's keys.
    Embedded,
}

/// Returns the installer config of `target` as JSON. `base_url` serves `/assets`.
pub fn render_installer_config(target: &BootTarget, base_url: &str, source: ConfigSource) -> Vec<u8> {
    let mut config = Config::default();
    config.ignition.version = IGNITION_VERSION.into();
    match (&target.disk, source) {
        (Some(disk), _) => {
            add_installer_files(&mut config, target, source);
            let unit = render_install_unit(target, &disk.device, base_url, source);
            add_network_and_unit(&mut config, target, unit);
            if !target.ssh_keys.is_empty() {
                let user = json!({"name": "core", "sshAuthorizedKeys": target.ssh_keys});
                config.passwd.users.push(user);
            }
        }
        (None, ConfigSource::Embedded) => return target.config.to_json(),
        (None, ConfigSource::Server { address, ca_pem }) => {
            let config_url = format!("https://{address}/config?mac={}", target.macs[0]);
            let security = json!({"tls": {"certificateAuthorities": [Resource::from_bytes(ca_pem)]}});
            let settings = &mut config.ignition.settings;
            settings.insert("config".into(), json!({"replace": {"source": config_url}}));
            settings.insert("security".into(), security);
        }
    }
    config.to_json()
}

pub fn create_inline_file(path: String, mode: u32, contents: impl AsRef<[u8]>) -> File {
    File {
        path,
        mode: Some(mode),
        overwrite: Some(true),
        contents: Resource::from_bytes(contents),
        ..File::default()
    }
}

fn add_installer_files(config: &mut Config, target: &BootTarget, source: ConfigSource) {
    let format_path = |file_name| format!("{INSTALLER_DIRECTORY}/{file_name}");
    let source_file = match source {
        ConfigSource::Server { ca_pem, .. } => create_inline_file(format_path("ca.crt"), 0o644, ca_pem),
        ConfigSource::Embedded => create_inline_file(format_path(CONFIG_FILE_NAME), 0o600, target.config.to_json()),
    };
    config.storage.files.extend([
        create_inline_file(paths::HOSTNAME_FILE.into(), 0o644, format!("{}\n", target.name)),
        create_inline_file(format_path("install.sh"), 0o644, INSTALL_SCRIPT),
        source_file,
    ]);
}

/// Returns the unit that runs `install.sh DISK MAC SERVER INSTALLER...`.
fn render_install_unit(target: &BootTarget, device: &str, base_url: &str, source: ConfigSource) -> Generated {
    let server = match source {
        ConfigSource::Server { address, .. } => address.to_string(),
        ConfigSource::Embedded => "none".into(),
    };
    let install_command = (target.release.get_platform().build_install_command)(&InstallRequest {
        device,
        config_path: CONFIG_FILE_NAME,
        version: &target.release.version,
        payload_url: &target.format_image_url(base_url, ImagePart::Payload),
    });
    let mut arguments = vec![device.to_owned(), target.macs[0].to_string(), server];
    arguments.extend(install_command);
    let escaped_arguments: Vec<_> = arguments
        .iter()
        .map(|argument| escape_unit_argument(argument))
        .collect();
    let contents = UNIT_TEMPLATE
        .replace("{{directory}}", INSTALLER_DIRECTORY)
        .replace("{{arguments}}", &escaped_arguments.join(" "));
    Generated::create_unit(UNIT_NAME, contents)
}

fn add_network_and_unit(config: &mut Config, target: &BootTarget, install_unit: Generated) {
    let network = render::network::render_network(target.release.os, &target.network, false);
    for generated in network.into_iter().chain([install_unit]) {
        match generated {
            Generated::File { path, mode, contents } => {
                config.storage.files.push(create_inline_file(path, mode, contents));
            }
            Generated::Unit { name, contents } => config.systemd.units.push(Unit {
                name,
                enabled: Some(true),
                contents: Some(contents),
                ..Unit::default()
            }),
        }
    }
}
