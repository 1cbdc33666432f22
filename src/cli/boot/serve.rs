//! The `serve` command.

use std::net::{SocketAddr, SocketAddrV4};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::options::{IpxeOption, StateOption, is_connectable, parse_server_address};
use crate::artifacts::images;
use crate::cli::logging;
use crate::diagnostic::Diagnostic;
use crate::project::{ProjectPaths, SITE_FILE_NAME};
use crate::provision::server::{BootServer, ServerSettings};
use crate::render::escape::escape_shell_word;

/// Boot and install armed machines over the network
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel fetch && firesteel serve --listen 192.0.2.2:8080")]
pub struct Serve {
    /// The address on which to serve HTTP and TLS
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// The address that machines connect to, if a port is forwarded [default: each connection's local address]
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_server_address)]
    advertise: Option<SocketAddr>,
    /// Also run dnsmasq, for proxyDHCP and TFTP beside the LAN's DHCP server; requires root
    #[arg(long, conflicts_with = "advertise")]
    proxy_dhcp: bool,
    #[command(flatten)]
    ipxe: IpxeOption,
    /// The directory to serve as /assets/ [default: the image cache of `fetch`]
    #[arg(long, value_name = "DIR")]
    assets: Option<PathBuf>,
    #[command(flatten)]
    state: StateOption,
}

impl Serve {
    pub fn run_serve(self, paths: &ProjectPaths) -> Result<()> {
        let proxy_dhcp = if self.proxy_dhcp {
            Some(self.ipxe.into_dnsmasq_config(require_lan_address(self.listen)?))
        } else {
            None
        };
        let settings = ServerSettings {
            listen_address: self.listen,
            advertised_address: self.advertise,
            store: self.state.resolve_store(paths),
            asset_directory: self.assets.map_or_else(images::find_cache_directory, Ok)?,
            proxy_dhcp,
            install_command: format_install_command(paths, &self.state),
        };
        let server = BootServer::load_site(paths, settings)?;
        let _flush_guard = logging::start_server_log();
        server.serve_until_shutdown()
    }
}

/// dnsmasq sends `listen_address` to machines, so it must be a specific IPv4 address other than loopback.
fn require_lan_address(listen_address: SocketAddr) -> Result<SocketAddrV4> {
    if let SocketAddr::V4(address) = listen_address
        && !address.ip().is_loopback()
        && is_connectable(listen_address)
    {
        return Ok(address);
    }
    let message = format!("--proxy-dhcp requires an IPv4 address that machines can reach, not {listen_address}");
    bail!(Diagnostic::create_error(message).with_help("set --listen to this host's address on the machines' network"));
}

/// Returns the `install` command that selects the same site and state from the server's working directory.
fn format_install_command(paths: &ProjectPaths, state: &StateOption) -> String {
    let site = (paths.site != Path::new(SITE_FILE_NAME)).then_some(&paths.site);
    let options = [
        ("site", site),
        ("secrets", paths.secrets.as_ref()),
        ("state", state.state.as_ref()),
    ];
    let mut command = "firesteel install".to_owned();
    for (name, path) in options {
        if let Some(path) = path {
            command += &format!(" --{name} {}", escape_shell_word(&path.to_string_lossy()));
        }
    }
    command
}
