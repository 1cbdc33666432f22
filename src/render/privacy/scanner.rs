//! Detects secrets by their contents, for text that has no `{{secrets.NAME}}` reference.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cache::Cache;
use crate::diagnostic::redact;
use crate::ignition::Resource;
use crate::pki::{self, Secrets};
use crate::site::UserSecrets;

/// A shorter value may occur in a file by chance.
const MIN_COPIED_VALUE_LENGTH: usize = 12;
const MAX_CACHED_RESULTS: usize = 1 << 14;

pub struct ContentScanner {
    encryption_key: String,
    user_values: Vec<String>,
    /// By data URL, since most files are the same on many machines.
    results: Cache<Arc<str>, bool>,
}

impl ContentScanner {
    pub fn create_scanner(secrets: &Secrets, user_secrets: &UserSecrets) -> Self {
        let trimmed_values = user_secrets.values().map(|value| value.trim());
        let long_values = trimmed_values.filter(|value| value.len() >= MIN_COPIED_VALUE_LENGTH);
        Self {
            encryption_key: secrets.encode_encryption_key(),
            user_values: long_values.map(String::from).collect(),
            results: Cache::with_capacity(MAX_CACHED_RESULTS),
        }
    }

    /// Returns the indexes of the lines of `text` on which a key starts.
    pub(super) fn find_key_lines(&self, text: &str) -> BTreeSet<usize> {
        let key_offsets = redact::find_key_ranges(text).into_iter().map(|range| range.start);
        let encryption_key_offsets = text.match_indices(&self.encryption_key).map(|(offset, _)| offset);
        let compute_line_index = |offset| text[..offset].matches('\n').count();
        key_offsets
            .chain(encryption_key_offsets)
            .map(compute_line_index)
            .collect()
    }

    /// Returns whether `resource` contains a key, a Secret object, or a copy of one of the user's secrets.
    pub(super) fn contains_secret(&self, resource: &Resource) -> bool {
        let Some(url) = &resource.source else {
            return false;
        };
        self.results.get_or_compute(url, || {
            let bytes = resource.decode_contents().unwrap_or_default();
            if redact::is_binary_key(&bytes) {
                return true;
            }
            // Executables contain PEM headers and test keys.
            if bytes.contains(&0) {
                return false;
            }
            let text = String::from_utf8_lossy(&bytes);
            let mut values = self.user_values.iter().chain([&self.encryption_key]);
            values.any(|value| text.contains(value)) || pki::mask_keys_and_secret_objects(&text) != text
        })
    }
}
