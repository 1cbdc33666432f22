//! The readers of `secrets.yaml` and `firesteel.lock`, and the search for private keys in text.

#![no_main]

use firesteel::diagnostic::{Source, redact};
use firesteel::pki::StoredSecrets;
use firesteel::site::Lock;
use firesteel::tree::yaml;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| {
    redact::mask_ranges(text, redact::find_key_ranges(text));
    redact::mask_credentials(text);

    if let Err(diagnostics) = StoredSecrets::parse_yaml(Source::from_text("secrets.yaml", text)) {
        // Rendering slices the source by each span.
        drop(diagnostics.to_string());
    }
    let read_lock = |text: &str| Lock::from_node(&yaml::parse_document(Source::from_text("firesteel.lock", text))?);
    if let Ok(lock) = read_lock(text) {
        let written = lock.to_yaml();
        let reread = read_lock(&written).unwrap_or_else(|diagnostics| panic!("{diagnostics}\n{written}"));
        assert_eq!(reread.to_yaml(), written);
    }
});
