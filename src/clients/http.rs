//! HTTP downloads that resume and retry, and that are renamed to their final path only after verification.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use sha2::Digest;
use tracing::debug;
use ureq::Body;
use ureq::http::{Response, StatusCode};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig, TlsConfigBuilder};
use url::{Position, Url};

use crate::site::Sha256;

const IO_TIMEOUT: Duration = Duration::from_secs(60);
/// The delay before the first retry. The delay doubles with each further retry.
const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRIES: u32 = 4;
const HASH_BUFFER_SIZE: usize = 1 << 20;

/// A file's bytes differ from those that its digest or signature covers, so another download may succeed.
#[derive(Debug, thiserror::Error)]
pub enum ContentMismatch {
    #[error("the file has the wrong digest\nexpected sha256:{expected}\n   found sha256:{actual}")]
    Digest { expected: Sha256, actual: Sha256 },
    #[error("the file does not match its signature")]
    Signature,
}

pub struct HttpClient {
    agent: ureq::Agent,
    mirror: Option<String>,
}

impl HttpClient {
    /// With a mirror, `https://HOST/PATH` is read from `MIRROR/HOST/PATH`. Proxies come from the environment.
    pub fn from_mirror(mirror: Option<String>) -> Self {
        let agent = ureq::Agent::config_builder()
            .tls_config(
                create_tls_config_builder()
                    .root_certs(RootCerts::PlatformVerifier)
                    .build(),
            )
            .timeout_connect(Some(IO_TIMEOUT))
            .timeout_per_read(Some(IO_TIMEOUT))
            .user_agent(concat!("firesteel/", env!("CARGO_PKG_VERSION")));
        Self {
            agent: agent.build().new_agent(),
            mirror,
        }
    }

    /// Returns the body of a small text file, such as a list of checksums.
    pub fn get_text(&self, url: &str) -> Result<String> {
        Ok(String::from_utf8_lossy_owned(self.get_bytes(url)?))
    }

    /// Returns the body of a small file, such as a key.
    pub fn get_bytes(&self, url: &str) -> Result<Vec<u8>> {
        let response = self.send_request(url, 0);
        let body = response.and_then(|mut response| response.body_mut().read_to_vec());
        body.with_context(|| self.format_download_error(url))
    }

    /// Downloads `url` to `PATH.part`, renames that file to `path` if `verify_file` accepts it, and returns the result
    /// of `verify_file`.
    ///
    /// A [`ContentMismatch`] discards the partial file. Any other error keeps it, so that the next call resumes.
    pub fn download_file<T>(&self, url: &str, path: &Path, verify_file: impl Fn(&Path) -> Result<T>) -> Result<T> {
        let partial_path = path.with_added_extension("part");
        let partial_file = File::options()
            .append(true)
            .create(true)
            .open(&partial_path)
            .with_context(|| format!("cannot write {}", partial_path.display()))?;
        loop {
            let is_resumed = partial_file.metadata()?.len() > 0;
            self.complete_download(url, &partial_file)
                .with_context(|| self.format_download_error(url))?;
            match verify_file(&partial_path) {
                Ok(result) => {
                    partial_file.sync_all()?;
                    fs::rename(&partial_path, path).with_context(|| format!("cannot write {}", path.display()))?;
                    return Ok(result);
                }
                Err(error) if error.is::<ContentMismatch>() && is_resumed => {
                    debug!("the resumed download failed verification; restarting at offset 0");
                    partial_file.set_len(0)?;
                }
                Err(error) => {
                    if error.is::<ContentMismatch>() {
                        fs::remove_file(&partial_path)?;
                    }
                    return Err(error.context(format!("cannot verify {}", self.describe_url(url))));
                }
            }
        }
    }

    /// Requests `url` starting at byte `offset`. Retries a server error, a request timeout and a rate limit.
    fn send_request(&self, url: &str, offset: u64) -> Result<Response<Body>, ureq::Error> {
        let mut retry_count = 0;
        loop {
            let mut request = self.agent.get(self.resolve_url(url));
            if offset > 0 {
                request = request.header("Range", format!("bytes={offset}-"));
            }
            // The URL is not logged: any part of an add-on's URL can be a secret, which only the caller can mask.
            debug!(
                uses_mirror = self.mirror.is_some(),
                offset, retry_count, "sending GET request"
            );
            match request.call() {
                Err(ureq::Error::StatusCode(status @ (408 | 429 | 500..=599))) if retry_count < MAX_RETRIES => {
                    let delay = INITIAL_RETRY_DELAY * 2u32.pow(retry_count);
                    debug!(status, ?delay, "retrying request");
                    thread::sleep(delay);
                    retry_count += 1;
                }
                result => return result,
            }
        }
    }

    /// Resumes the download after each error, as long as the failed attempt extended `partial_file`.
    fn complete_download(&self, url: &str, partial_file: &File) -> Result<()> {
        loop {
            let offset = partial_file.metadata()?.len();
            match self.append_remaining_bytes(url, partial_file, offset) {
                Err(_) if partial_file.metadata()?.len() > offset => {}
                result => return result,
            }
        }
    }

    fn append_remaining_bytes(&self, url: &str, mut partial_file: &File, mut offset: u64) -> Result<()> {
        let response = match self.send_request(url, offset) {
            // Range Not Satisfiable: the file has no bytes past `offset`.
            Err(ureq::Error::StatusCode(416)) if offset > 0 => return Ok(()),
            response => response?,
        };
        match response.status() {
            StatusCode::PARTIAL_CONTENT => {}
            StatusCode::OK => {
                partial_file.set_len(0)?;
                offset = 0;
            }
            status => bail!("unexpected HTTP status {status}"),
        }
        let total_length = offset + response.body().content_length().unwrap_or(0);
        let progress_bar = create_progress_bar(url, total_length)?.with_position(offset);
        let mut reader = progress_bar.wrap_read(response.into_body().into_reader());
        io::copy(&mut reader, &mut partial_file)?;
        Ok(())
    }

    fn resolve_url(&self, url: &str) -> String {
        match (&self.mirror, Url::parse(url)) {
            // The origin's credentials are not sent to the mirror.
            (Some(mirror), Ok(url)) => format!("{}/{}", mirror.trim_end_matches('/'), &url[Position::BeforeHost..]),
            _ => url.into(),
        }
    }

    /// Describes `url` for messages. Omits the mirror's own URL, which may contain a password.
    fn describe_url(&self, url: &str) -> String {
        let url = redact_url(url);
        if self.mirror.is_some() {
            format!("the mirror's copy of {url}")
        } else {
            url
        }
    }

    fn format_download_error(&self, url: &str) -> String {
        format!("cannot download {}", self.describe_url(url))
    }
}

fn create_progress_bar(url: &str, total_length: u64) -> Result<ProgressBar> {
    let redacted_url = redact_url(url);
    let file_name = redacted_url.rsplit('/').next().unwrap_or_default().to_owned();
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")?;
    Ok(ProgressBar::new(total_length).with_style(style).with_message(file_name))
}

/// Returns `url` without its credentials and query, for messages.
fn redact_url(url: &str) -> String {
    match Url::parse(url) {
        Ok(url) => format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath]),
        Err(_) => url.into(),
    }
}

/// Whether `error` was caused by an HTTP 404 response.
pub fn is_not_found(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ureq::Error::StatusCode(404)))
}

/// Returns an agent that trusts only `ca_pem`, authenticates with a client certificate, and uses no proxy.
/// `timeout` applies to each whole request.
pub fn create_mutual_tls_agent(
    ca_pem: &str,
    certificate_pem: &str,
    key_pem: &str,
    timeout: Duration,
) -> Result<ureq::Agent> {
    let ca_certificate = Certificate::from_pem(ca_pem.as_bytes())?;
    let certificate = Certificate::from_pem(certificate_pem.as_bytes())?;
    let key = PrivateKey::from_pem(key_pem.as_bytes())?;
    let tls_config = create_tls_config_builder()
        .root_certs(RootCerts::new_with_certs(&[ca_certificate]))
        .client_cert(Some(ClientCert::new_with_certs(&[certificate], key)))
        .build();
    let config = ureq::Agent::config_builder()
        .tls_config(tls_config)
        .proxy(None)
        .timeout_global(Some(timeout))
        .build();
    Ok(config.new_agent())
}

fn create_tls_config_builder() -> TlsConfigBuilder {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    TlsConfig::builder().unversioned_rustls_crypto_provider(Arc::new(provider))
}

pub fn hash_file(path: &Path) -> Result<Sha256> {
    let format_error = || format!("cannot read {}", path.display());
    debug!(path = %path.display(), "hashing file");
    let mut file = File::open(path).with_context(format_error)?;
    let mut hasher = sha2::Sha256::new();
    let mut buffer = vec![0; HASH_BUFFER_SIZE];
    loop {
        match file.read(&mut buffer).with_context(format_error)? {
            0 => return Ok(Sha256(hasher.finalize().into())),
            length => hasher.update(&buffer[..length]),
        }
    }
}

/// Fails with [`ContentMismatch`] unless the file at `path` has the digest `expected`.
pub fn verify_digest(path: &Path, expected: Sha256) -> Result<()> {
    let actual = hash_file(path)?;
    ensure!(actual == expected, ContentMismatch::Digest { expected, actual });
    Ok(())
}
