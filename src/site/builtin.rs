//! The profiles and templates that are embedded in the binary.

use std::collections::HashMap;
use std::sync::LazyLock;

use include_dir::{Dir, include_dir};

use super::merge_rules::merge_layers;
use crate::cache::Cache;
use crate::diagnostic::{Source, Span};
use crate::tree::{Node, yaml};

static PROFILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/profiles");
static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/ignition");
/// The directory that diagnostics display for a built-in profile.
const BUILTIN_DIRECTORY: &str = "<built-in>";

/// Parses `profiles/{name}.yaml`. A feature has no profile for an operating system on which it needs no settings.
pub fn parse_profile(name: &str) -> Option<Node> {
    let text = PROFILES.get_file(format!("{name}.yaml"))?.contents_utf8()?;
    let source = Source::from_text(format!("{BUILTIN_DIRECTORY}/{name}.yaml"), text);
    Some(yaml::parse_document(source).expect("built-in profiles are valid"))
}

/// Merges the profiles in `names`, in order. The result is cached, because many machines have the same list.
pub fn merge_profiles(names: &[String]) -> Node {
    static MERGED_BY_NAMES: LazyLock<Cache<Vec<String>, Node>> = LazyLock::new(Cache::default);
    MERGED_BY_NAMES.get_or_compute(names, || {
        let profiles = names.iter().filter_map(|name| parse_profile(name));
        let merged = profiles.reduce(|base, overlay| merge_layers(&base, &overlay));
        merged.expect("every machine has the profile `base`")
    })
}

/// Returns the contents of `ignition/{path}`.
pub fn get_template(path: &str) -> Option<&'static str> {
    // `Dir::get_file` searches the whole tree on each call.
    static TEMPLATES_BY_PATH: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        let files = TEMPLATES.dirs().flat_map(Dir::files);
        files
            .filter_map(|file| file.path().to_str().zip(file.contents_utf8()))
            .collect()
    });
    TEMPLATES_BY_PATH.get(path).copied()
}

/// Returns whether `span` is in a built-in profile.
pub fn contains_span(span: &Span) -> bool {
    let path = span.get_source().path.as_os_str();
    path.as_encoded_bytes().starts_with(BUILTIN_DIRECTORY.as_bytes())
}
