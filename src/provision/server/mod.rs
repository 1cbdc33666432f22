//! The boot server: serves HTTP and TLS on one port, reloads the site, and supervises dnsmasq.

mod assets;
mod connections;
mod context;
mod installer_api;
mod listener;
mod probe;
mod request;
mod response;
mod routes;
mod site_watcher;
mod snapshot;
mod status;
mod unknown_machines;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use tracing::{info, warn};

use self::context::ServerContext;
pub use self::context::ServerSettings;
use self::site_watcher::{ReloadEvent, SiteWatcher};
use super::boot_site::BootSite;
use super::dhcp_proxy::{DhcpProxy, ProxyEvent};
use crate::project::ProjectPaths;

/// The interval at which the site's files and dnsmasq are checked.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Blocking threads only perform file I/O, and each allocates a stack.
const MAX_BLOCKING_THREADS: usize = 16;

/// A server that has loaded its site and is not listening yet.
pub struct BootServer {
    settings: ServerSettings,
    site: BootSite,
    watcher: SiteWatcher,
}

impl BootServer {
    /// Compiles the site at `paths`, creating its secrets if necessary.
    pub fn load_site(paths: &ProjectPaths, settings: ServerSettings) -> Result<Self> {
        let mut watcher = SiteWatcher::from_paths(paths, &settings.store);
        let site = watcher.load_site()?;
        Ok(Self {
            settings,
            site,
            watcher,
        })
    }

    /// Serves requests until SIGTERM or SIGINT. Request handlers log with `tracing`, so its output must not block.
    pub fn serve_until_shutdown(mut self) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .enable_all()
            .build()?;
        let _runtime_guard = runtime.enter();
        let shutdown = listener::register_shutdown_signal()?;
        let address = self.settings.listen_address;
        let listener = listener::bind_listener(address).with_context(|| format!("cannot listen on {address}"))?;
        self.settings.listen_address = listener.local_addr()?;
        let server = Arc::new(ServerContext::from_site(self.site, self.settings));

        let mut proxy = None;
        supervise_dhcp_proxy(&server, &mut proxy)?;
        log_startup(&server);
        let accept_task = runtime.spawn(listener::accept_connections(server.clone(), listener, shutdown));
        while !accept_task.is_finished() {
            std::thread::sleep(POLL_INTERVAL);
            let is_reloaded = reload_site_if_changed(&server, &mut self.watcher);
            let has_proxy_exited = proxy.as_ref().is_some_and(DhcpProxy::has_exited);
            if (is_reloaded || has_proxy_exited)
                && let Err(error) = supervise_dhcp_proxy(&server, &mut proxy)
            {
                // No machine can boot without dnsmasq, so the server exits and a service manager sees the failure.
                if proxy.is_none() {
                    return Err(error);
                }
                warn!("cannot update dnsmasq, which keeps its previous configuration: {error:#}");
            }
        }
        drop(proxy);
        info!("stopped");
        Ok(())
    }
}

fn log_startup(server: &ServerContext) {
    let settings = &server.settings;
    info!(
        "state directory: {}; asset directory: {}",
        settings.store.directory.display(),
        settings.asset_directory.display()
    );
    log_missing_image(server);
    let address = settings.listen_address;
    if address.ip().is_loopback() {
        info!("listening on loopback only; to boot machines, set --listen to an address on their network");
    }
    info!(
        "serving {} at http://{address}/",
        server.get_snapshot().site.identity.name
    );
}

fn log_missing_image(server: &ServerContext) {
    let site = &server.get_snapshot().site;
    if let Some(image) = site.find_missing_image(&server.settings.asset_directory) {
        warn!("warning: the asset directory has no {image}; run `firesteel fetch`");
    }
}

/// Returns whether the snapshot was replaced.
fn reload_site_if_changed(server: &ServerContext, watcher: &mut SiteWatcher) -> bool {
    match watcher.poll_changes() {
        None => false,
        Some(ReloadEvent::Reloaded(site)) => {
            server.replace_snapshot(site);
            server.has_site_error.store(false, Relaxed);
            info!("reloaded the site");
            log_missing_image(server);
            true
        }
        Some(ReloadEvent::Failed(errors)) => {
            server.has_site_error.store(true, Relaxed);
            warn!("cannot reload the site; keeping the last valid version\n{errors}");
            false
        }
    }
}

/// With `--proxy-dhcp`, starts or restarts dnsmasq unless it is running with the configuration of the current snapshot.
/// After an error, `proxy` holds the previous process if that is still running.
fn supervise_dhcp_proxy(server: &Arc<ServerContext>, proxy: &mut Option<DhcpProxy>) -> Result<()> {
    let Some(dnsmasq) = &server.settings.proxy_dhcp else {
        return Ok(());
    };
    if proxy.take_if(|proxy| proxy.has_exited()).is_some() {
        warn!("dnsmasq exited; restarting it");
    }
    let site = &server.get_snapshot().site;
    dnsmasq.check_binaries(site)?;
    let config = dnsmasq.render_proxy_config(site)?;
    if proxy.as_ref().is_some_and(|proxy| proxy.config == config) {
        return Ok(());
    }
    // The previous process must release its ports first.
    *proxy = None;
    let server = server.clone();
    let handle_event = move |event: ProxyEvent| handle_proxy_event(&server, event);
    *proxy = Some(DhcpProxy::start_dnsmasq(config, handle_event)?);
    Ok(())
}

fn handle_proxy_event(server: &ServerContext, event: ProxyEvent) {
    match event {
        ProxyEvent::LogMessage(message) => info!("dnsmasq: {message}"),
        ProxyEvent::UnknownClient(mac) => {
            server.unknown_machines.record_request(mac, None, BTreeMap::new());
            info!("ignored a proxyDHCP request from {mac}: the MAC is not in the site");
        }
    }
}
