//! The settings and the in-memory state that all connections share.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, RwLock};
use std::time::Instant;

use hyper::body::Bytes;

use super::snapshot::SiteSnapshot;
use super::unknown_machines::UnknownMachineCache;
use crate::provision::boot_site::BootSite;
use crate::provision::dnsmasq::DnsmasqConfig;
use crate::provision::state_store::StateStore;

pub struct ServerSettings {
    pub listen_address: SocketAddr,
    /// The server address in boot scripts and configs. Defaults to the local address of each connection.
    pub advertised_address: Option<SocketAddr>,
    pub store: StateStore,
    pub asset_directory: PathBuf,
    pub proxy_dhcp: Option<DnsmasqConfig>,
    /// `firesteel install` with the options that select this site and `store`, for the status page's retry commands.
    pub install_command: String,
}

pub struct ServerContext {
    pub settings: ServerSettings,
    snapshot: RwLock<Arc<SiteSnapshot>>,
    /// Whether the last reload failed, so that `snapshot` is older than the site's files.
    pub has_site_error: AtomicBool,
    pub unknown_machines: UnknownMachineCache,
    pub cached_status: tokio::sync::Mutex<Option<CachedStatus>>,
}

/// The most recent body of `/status.json`.
pub struct CachedStatus {
    /// The time at which rendering started.
    pub start_time: Instant,
    pub body: Bytes,
}

impl ServerContext {
    pub fn from_site(site: BootSite, settings: ServerSettings) -> Self {
        Self {
            settings,
            snapshot: RwLock::new(Arc::new(SiteSnapshot::from_site(site))),
            has_site_error: AtomicBool::new(false),
            unknown_machines: UnknownMachineCache::default(),
            cached_status: Default::default(),
        }
    }

    pub fn get_snapshot(&self) -> Arc<SiteSnapshot> {
        let snapshot = self.snapshot.read().expect("no code panics while holding this lock");
        snapshot.clone()
    }

    pub fn replace_snapshot(&self, site: BootSite) {
        let new_snapshot = Arc::new(SiteSnapshot::from_site(site));
        let mut guard = self.snapshot.write().expect("no code panics while holding this lock");
        let old_snapshot = std::mem::replace(&mut *guard, new_snapshot);
        // Deallocating a large site must not block requests.
        drop(guard);
        drop(old_snapshot);
    }
}
