//! Lexical operations on the paths of a machine.

/// The maximum number of paths that [`iter_ancestors`] returns.
const MAX_ANCESTOR_COUNT: usize = 64;

/// Returns the part of `path` after `directory`, which is empty or starts with a slash.
pub fn strip_directory<'a>(path: &'a str, directory: &str) -> Option<&'a str> {
    let suffix = path.strip_prefix(directory.trim_end_matches('/'))?;
    (suffix.is_empty() || suffix.starts_with('/')).then_some(suffix)
}

/// Returns whether `path` is `directory` or one of its descendants.
pub fn is_within_directory(path: &str, directory: &str) -> bool {
    strip_directory(path, directory).is_some()
}

/// Returns `path` without its last segment. The root directory is the empty string.
pub fn get_parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// Returns `path` and then each of its ancestors, except the root directory.
pub fn iter_ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(get_parent(path)))
        .take_while(|path| !path.is_empty())
        .take(MAX_ANCESTOR_COUNT)
}

/// Returns `path` as an absolute path without `.`, `..` or repeated slashes.
pub fn normalize_path(path: &str) -> String {
    let mut normalized = String::with_capacity(path.len());
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => normalized.truncate(get_parent(&normalized).len()),
            _ => normalized.extend(["/", segment]),
        }
    }
    if normalized.is_empty() { "/".into() } else { normalized }
}
