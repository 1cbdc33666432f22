//! Suggestions for a misspelled name.

/// Bounds the cost of the edit distance.
const MAX_COMPARED_CHARACTERS: usize = 100;
/// With more valid names than this, the closest one is suggested at any distance.
const MAX_LISTED_NAMES: usize = 30;

/// Returns the name among `valid_names` to suggest for the unknown `name`, if any. Letter case is ignored.
pub fn find_closest_match<S: AsRef<str>>(name: &str, valid_names: impl IntoIterator<Item = S>) -> Option<String> {
    let valid_names: Vec<S> = valid_names.into_iter().collect();
    let name: String = name.to_lowercase().chars().take(MAX_COMPARED_CHARACTERS).collect();
    let candidates = valid_names.iter().map(AsRef::as_ref);
    let distances = candidates.map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate));
    let (distance, closest_name) = distances.min()?;
    let max_distance = (name.len() / 3).max(1);
    let is_match = distance <= max_distance || valid_names.len() > MAX_LISTED_NAMES;
    is_match.then(|| closest_name.to_owned())
}

/// Returns help text for the unknown `name`: its closest match among `valid_names`, or else all of them.
pub fn format_suggestion<S: AsRef<str>>(name: &str, valid_names: impl IntoIterator<Item = S>) -> String {
    let valid_names: Vec<String> = valid_names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    match find_closest_match(name, &valid_names) {
        Some(closest_name) => format!("did you mean `{closest_name}`?"),
        None if valid_names.is_empty() => "none is defined".into(),
        None => format!("choose from `{}`", valid_names.join("`, `")),
    }
}
