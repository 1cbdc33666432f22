//! Renders a machine's network as files for its platform's network backend. They depend on no other part of a config.

mod conventions;
mod ini;
mod keyfile;
mod networkd;
#[cfg(test)]
mod tests;

use super::escape::escape_shell_word;
use super::generated::Generated;
use crate::model::network::{Link, Network};
use crate::platform::{NetworkBackend, get_platform, paths};
use crate::site::Os;
use ini::IniFile;

const POST_UP_UNIT: &str = include_str!("../../../ignition/network/post-up.service");
const LINK_MONITOR_SCRIPT: &str = include_str!("../../../ignition/network/on-link-up.sh");

/// `may_hold_vip` is whether keepalived may add an address to the primary link.
pub fn render_network(os: Os, network: &Network, may_hold_vip: bool) -> Vec<Generated> {
    let mut files = match get_platform(os).network_backend {
        NetworkBackend::SystemdNetworkd => networkd::render_networkd_files(network, may_hold_vip),
        NetworkBackend::NetworkManager => keyfile::render_keyfiles(network),
    };
    files.extend(network.links.iter().filter_map(render_link_file));
    if !network.post_up.is_empty() {
        files.extend(render_post_up(network));
    }
    files
}

/// Returns the `.link` file with which udev renames a NIC to the site's name, so that commands and add-ons can use it.
fn render_link_file(link: &Link) -> Option<Generated> {
    let name = link.name.as_ref()?;
    let mac = link.get_mac()?;
    let mut file = IniFile::default();
    file.add_section("Match").set_value("PermanentMACAddress", mac);
    file.add_section("Link").set_value("Name", name);
    Some(file.into_file(format!("{}00-{name}.link", paths::NETWORKD_DIRECTORY), 0o644))
}

fn render_post_up(network: &Network) -> [Generated; 3] {
    let mut script = String::from("# Each command runs alone, so one that fails stops no other.\n");
    for command in &network.post_up {
        // `bash -c` would expose a secret in the command to the process list.
        script += &format!("(eval -- {})\n", escape_shell_word(command));
    }
    let addresses = network.iter_all_addresses();
    let ips: Vec<_> = addresses.map(|address| address.addr().to_string()).collect();
    let unit = POST_UP_UNIT.replace("{{addresses}}", &ips.join(" "));
    [
        // Private, since a command may contain a secret.
        Generated::create_file("/etc/firesteel/post-up/commands.sh", 0o600, script),
        Generated::create_file("/etc/firesteel/post-up/on-link-up.sh", 0o644, LINK_MONITOR_SCRIPT),
        Generated::create_unit("firesteel-post-up.service", unit),
    ]
}
