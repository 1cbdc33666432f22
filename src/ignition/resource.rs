//! The contents of a file as a URL. Inline contents are a data URL.

use std::io::{Read, Write};
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::defaults::is_default;
use crate::cache::Cache;

/// Low enough to keep a controller's config small for QEMU, and above the size of any file that differs between workers.
const MIN_COMPRESSION_BYTES: usize = 3 << 10;
const MAX_DECODED_BYTES: u64 = 64 << 20;
const CACHE_CAPACITY: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resource {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compression: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub http_headers: Vec<Json>,
    #[serde(skip_serializing_if = "is_default")]
    pub verification: Json,
}

#[derive(Debug, PartialEq)]
pub enum DecodeError {
    /// The machine fetches the contents at boot.
    Remote,
    /// The data URL or its gzip stream is invalid. Contains the reason.
    Malformed(String),
}

impl Resource {
    /// Encodes `bytes` as a data URL. The result is cached and shared, because most files are identical across machines.
    pub fn from_bytes(bytes: impl AsRef<[u8]>) -> Self {
        static CACHE: LazyLock<Cache<Vec<u8>, Resource>> = LazyLock::new(|| Cache::with_capacity(CACHE_CAPACITY));
        let bytes = bytes.as_ref();
        CACHE.get_or_compute(bytes, || Self::encode_data_url(bytes))
    }

    /// `url` is interned, because the data URL of an embedded local file can be large.
    pub fn from_url(url: &str) -> Self {
        static CACHE: LazyLock<Cache<String, Arc<str>>> = LazyLock::new(|| Cache::with_capacity(CACHE_CAPACITY));
        Self {
            source: Some(CACHE.get_or_compute(url, || url.into())),
            ..Self::default()
        }
    }

    pub fn is_gzipped(&self) -> bool {
        self.compression.as_deref() == Some("gzip")
    }

    fn encode_data_url(bytes: &[u8]) -> Self {
        let mut compressed = None;
        if bytes.len() >= MIN_COMPRESSION_BYTES {
            compressed = Some(compress_gzip(bytes)).filter(|compressed| compressed.len() < bytes.len());
        }
        let mut source = String::from("data:;base64,");
        BASE64_STANDARD.encode_string(compressed.as_deref().unwrap_or(bytes), &mut source);
        Self {
            compression: compressed.map(|_| "gzip".into()),
            source: Some(source.into()),
            ..Self::default()
        }
    }

    /// Returns the bytes that Ignition would write, which are empty if there is no `source`.
    pub fn decode_contents(&self) -> Result<Vec<u8>, DecodeError> {
        let Some(source) = self.source.as_deref().filter(|source| !source.is_empty()) else {
            return Ok(Vec::new());
        };
        let url = source.strip_prefix("data:").ok_or(DecodeError::Remote)?;
        let Some((media_type, data)) = url.split_once(',') else {
            return Err(create_malformed_error("the data URL has no comma"));
        };
        let bytes = if media_type.ends_with(";base64") {
            BASE64_STANDARD.decode(data).map_err(create_malformed_error)?
        } else {
            percent_encoding::percent_decode_str(data).collect()
        };
        if self.is_gzipped() {
            decompress_gzip(&bytes)
        } else {
            Ok(bytes)
        }
    }

    /// Returns `None` if the contents are remote, malformed or not UTF-8.
    pub fn decode_text(&self) -> Option<String> {
        String::from_utf8(self.decode_contents().ok()?).ok()
    }
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder
        .write_all(bytes)
        .and_then(|()| encoder.finish())
        .expect("writing to memory cannot fail")
}

fn decompress_gzip(bytes: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let mut decompressed = Vec::new();
    let mut decoder = MultiGzDecoder::new(bytes).take(MAX_DECODED_BYTES + 1);
    let byte_count = decoder.read_to_end(&mut decompressed).map_err(create_malformed_error)?;
    if byte_count as u64 > MAX_DECODED_BYTES {
        let reason = format!(
            "the decompressed size exceeds the limit of {} MiB",
            MAX_DECODED_BYTES >> 20
        );
        return Err(create_malformed_error(reason));
    }
    Ok(decompressed)
}

fn create_malformed_error(reason: impl std::fmt::Display) -> DecodeError {
    DecodeError::Malformed(reason.to_string())
}
