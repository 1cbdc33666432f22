//! One valid version of the site, and the responses that have been rendered from it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use hyper::body::Bytes;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::pki::BootServerIdentity;
use crate::provision::boot_script::BootLoader;
use crate::provision::boot_site::BootSite;
use crate::provision::installer::{ConfigSource, render_installer_config};

/// In every method, `target_index` is an index into `site.targets`, and `server` is the address that the client uses.
pub struct SiteSnapshot {
    pub site: BootSite,
    tls_identity: AddressCache<TlsIdentity>,
    /// Parallel to `site.targets`.
    responses: Vec<ResponseCache>,
}

#[derive(Clone)]
struct TlsIdentity {
    ca_pem: Arc<str>,
    config: Arc<ServerConfig>,
}

#[derive(Default)]
struct ResponseCache {
    ipxe_script: AddressCache<Bytes>,
    grub_script: AddressCache<Bytes>,
    installer_config: AddressCache<Bytes>,
}

/// Caches the value for the most recent server address. On a wildcard socket, each connection determines that address.
struct AddressCache<T>(Mutex<Option<(SocketAddr, T)>>);

impl<T> Default for AddressCache<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> AddressCache<T> {
    fn get_or_compute(&self, server: SocketAddr, compute_value: impl FnOnce() -> T) -> T {
        let mut entry = self.0.lock().expect("rendering does not panic");
        entry.take_if(|(cached_server, _)| *cached_server != server);
        let (_, value) = entry.get_or_insert_with(|| (server, compute_value()));
        value.clone()
    }
}

impl SiteSnapshot {
    pub fn from_site(site: BootSite) -> Self {
        Self {
            responses: site.targets.iter().map(|_| ResponseCache::default()).collect(),
            tls_identity: AddressCache::default(),
            site,
        }
    }

    pub fn get_boot_script(&self, target_index: usize, loader: BootLoader, server: SocketAddr) -> Bytes {
        let responses = &self.responses[target_index];
        let cache = match loader {
            BootLoader::Ipxe => &responses.ipxe_script,
            BootLoader::Grub => &responses.grub_script,
        };
        let target = &self.site.targets[target_index];
        cache.get_or_compute(server, || loader.render_live_boot_script(target, server).into())
    }

    pub fn get_installer_config(&self, target_index: usize, server: SocketAddr) -> Bytes {
        self.responses[target_index]
            .installer_config
            .get_or_compute(server, || {
                let source = ConfigSource::Server {
                    address: server,
                    ca_pem: &self.get_tls_identity(server).ca_pem,
                };
                let target = &self.site.targets[target_index];
                let config = render_installer_config(target, &format!("http://{server}"), source);
                // Boxing frees the vector's unused capacity.
                config.into_boxed_slice().into()
            })
    }

    pub fn get_tls_config(&self, server: SocketAddr) -> Arc<ServerConfig> {
        self.get_tls_identity(server).config
    }

    fn get_tls_identity(&self, server: SocketAddr) -> TlsIdentity {
        self.tls_identity.get_or_compute(server, || {
            let identity = self.site.issue_server_identity(server.ip());
            TlsIdentity {
                config: build_tls_config(&identity).into(),
                ca_pem: identity.ca_pem.into(),
            }
        })
    }
}

fn build_tls_config(identity: &BootServerIdentity) -> ServerConfig {
    let certificate = CertificateDer::from_pem_slice(identity.cert_pem.as_bytes()).expect("generated PEM is valid");
    let key = PrivateKeyDer::from_pem_slice(identity.key_pem.as_bytes()).expect("generated PEM is valid");
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .expect("aws-lc-rs supports the default TLS versions")
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .expect("aws-lc-rs supports P-256")
}
