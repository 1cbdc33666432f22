//! Detects a running system at a machine's address. Its pods use that source address, and could request the config.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::{JoinError, JoinSet};
use tracing::debug;

use crate::provision::boot_target::BootTarget;

/// Well below Ignition's response timeout of 10 seconds.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// etcd, the API server, the kubelet and kube-proxy. The installed system's roles may differ from the site's.
const DEFAULT_PORTS: [u16; 5] = [2379, 2380, 6443, 10250, 10256];
/// The live installer runs sshd, but the initramfs of a diskless worker does not.
const SSH_PORT: u16 = 22;

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error("the installed system still accepts connections at {0}")]
    SystemRunning(SocketAddr),
    #[error(
        "cannot determine whether the installed system has stopped: connecting to {address} failed ({cause}); \
         allow that connection from the boot server"
    )]
    Inconclusive { address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    TaskFailed(#[from] JoinError),
}

/// Fails if an installed system accepts a connection at `client_address` or at the primary address of `target`.
///
/// A live installer refuses connections. If `may_be_installed`, the kubelet port at `client_address` must refuse the
/// connection too, since a timeout may be caused by the installed system's firewall.
pub async fn check_system_is_stopped(
    target: &BootTarget,
    client_address: IpAddr,
    may_be_installed: bool,
) -> Result<(), ProbeError> {
    let mut attempts = JoinSet::new();
    for address in list_probe_addresses(target, client_address) {
        attempts.spawn(async move { (address, connect_with_timeout(address).await) });
    }
    let kubelet_address = SocketAddr::new(client_address, target.kubelet_port);
    let mut result = Ok(());
    while let Some(attempt) = attempts.join_next().await {
        let (address, connection) = attempt?;
        let Err(cause) = connection else {
            return Err(ProbeError::SystemRunning(address));
        };
        debug!(%address, error = %cause, "probed port");
        if may_be_installed && address == kubelet_address && cause.kind() != ErrorKind::ConnectionRefused {
            result = Err(ProbeError::Inconclusive { address, cause });
        }
    }
    result
}

fn list_probe_addresses(target: &BootTarget, client_address: IpAddr) -> BTreeSet<SocketAddr> {
    let mut ports = DEFAULT_PORTS.to_vec();
    ports.push(target.kubelet_port);
    if target.disk.is_none() {
        ports.push(SSH_PORT);
    }
    let mut addresses = BTreeSet::new();
    for ip in [client_address, target.ip] {
        addresses.extend(ports.iter().map(|port| SocketAddr::new(ip, *port)));
    }
    addresses
}

async fn connect_with_timeout(address: SocketAddr) -> io::Result<TcpStream> {
    let result = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await;
    result.unwrap_or_else(|_elapsed| Err(ErrorKind::TimedOut.into()))
}
