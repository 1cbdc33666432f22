//! Serves the OS images under `/assets/`, with support for range requests.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use anyhow::{Result, bail, ensure};
use http_body_util::Either;
use hyper::{Request, StatusCode};
use percent_encoding::percent_decode_str;
use tokio::io::AsyncReadExt;
use tower_http::services::ServeFile;

use super::response::{HttpError, HttpResponse, HttpResult};
use crate::pki;

/// Each download buffers about three chunks.
pub const CHUNK_SIZE: usize = 64 << 10;
/// A file with a NUL byte within this length is binary.
const BINARY_PREFIX_LENGTH: u64 = 4 << 10;
/// The maximum number of bytes of a text file that are searched for keys.
const MAX_SEARCH_LENGTH: u64 = 16 << 20;

/// Responds to `request` with the file at the percent-encoded `encoded_path` in `directory`. Every error is a 404.
pub async fn serve_asset(directory: &Path, encoded_path: &str, request: Request<()>) -> HttpResult {
    let result = try_serve_asset(directory, encoded_path, request).await;
    result.map_err(|error| HttpError::from_status(StatusCode::NOT_FOUND, error))
}

async fn try_serve_asset(directory: &Path, encoded_path: &str, request: Request<()>) -> Result<HttpResponse> {
    let decoded_path = percent_decode_str(encoded_path).decode_utf8_lossy();
    let relative_path = Path::new(&*decoded_path);
    ensure!(
        relative_path.components().all(is_visible_name),
        "the path is hidden or outside the asset directory"
    );
    let path = directory.join(relative_path);
    let metadata = match tokio::fs::metadata(&path).await {
        Ok(metadata) if metadata.is_file() => metadata,
        _ => bail!("the asset does not exist; `firesteel fetch` downloads the OS images"),
    };
    let is_world_readable = metadata.permissions().mode() & 0o004 != 0;
    ensure!(is_world_readable, "only world-readable files are served");
    // The mode alone is not sufficient: some copies, such as a git checkout, do not preserve it.
    ensure!(
        !is_secret_file(&path).await?,
        "files that contain keys or secrets are not served"
    );
    let mut service = ServeFile::new(path).with_buf_chunk_size(CHUNK_SIZE);
    let response = service.try_call(request).await?;
    Ok(response.map(Either::Right))
}

/// False for a hidden name, `..` and the root directory.
fn is_visible_name(component: Component) -> bool {
    matches!(component, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."))
}

/// Whether `path` is a secrets file, a machine's config, or any other text with a private key.
async fn is_secret_file(path: &Path) -> io::Result<bool> {
    // Before the first build, a secrets file has user secrets but no keys, so only its name identifies it.
    let file_name = path.file_name().unwrap_or_default();
    if file_name.as_encoded_bytes().starts_with(b"secrets.") {
        return Ok(true);
    }
    let mut file = tokio::fs::File::open(path).await?.take(BINARY_PREFIX_LENGTH);
    let mut contents = Vec::with_capacity(BINARY_PREFIX_LENGTH as usize);
    file.read_to_end(&mut contents).await?;
    if contents.contains(&0) {
        return Ok(false);
    }
    file.set_limit(MAX_SEARCH_LENGTH);
    file.read_to_end(&mut contents).await?;
    let text = String::from_utf8_lossy(&contents);
    // The keys in a config are encoded, so it is detected by this path, which users' Ignition snippets do not contain.
    let is_machine_config = text.contains(r#""ignition""#) && text.contains(r#""/etc/firesteel"#);
    Ok(is_machine_config || pki::mask_keys_and_secret_objects(&text) != text)
}
