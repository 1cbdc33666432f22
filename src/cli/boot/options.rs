//! The options that several network boot commands share.

use std::net::{SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use crate::project::ProjectPaths;
use crate::provision::StateStore;
use crate::provision::dnsmasq::{self, DnsmasqConfig};

#[derive(clap::Args)]
pub struct StateOption {
    /// The directory of the install state [default: .firesteel/boot beside the site]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
}

impl StateOption {
    pub fn resolve_store(&self, paths: &ProjectPaths) -> StateStore {
        let directory = match &self.state {
            Some(directory) => directory.clone(),
            None => paths.resolve_site_file().with_file_name(".firesteel/boot"),
        };
        StateStore { directory }
    }
}

#[derive(clap::Args)]
pub struct IpxeOption {
    /// The directory of the iPXE binaries; TFTP serves every file in it [default: the system's]
    #[arg(long, value_name = "DIR")]
    ipxe: Option<PathBuf>,
}

impl IpxeOption {
    pub fn into_dnsmasq_config(self, server: SocketAddrV4) -> DnsmasqConfig {
        DnsmasqConfig {
            server,
            ipxe_directory: self.ipxe.unwrap_or_else(dnsmasq::find_ipxe_directory),
        }
    }
}

/// Whether a client can use `address` as a destination.
pub fn is_connectable(address: SocketAddr) -> bool {
    !address.ip().is_unspecified() && address.port() != 0
}

pub fn parse_server_address(text: &str) -> Result<SocketAddr, &'static str> {
    match text.parse() {
        Ok(address) if is_connectable(address) => Ok(address),
        _ => Err("expected an address and a port that machines can connect to, such as 192.0.2.2:8080"),
    }
}
