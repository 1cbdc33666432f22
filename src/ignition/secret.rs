//! Finds user secrets in rendered text, including quoted, escaped, percent-encoded and base64 forms.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use percent_encoding::percent_decode;

use crate::cache::Cache;

/// The maximum number of nested base64 encodings. A Secret that contains a registry login has two.
const MAX_BASE64_DEPTH: usize = 3;

pub struct SecretFinder {
    patterns: Vec<String>,
    /// The results by text, because most files are identical across machines.
    cache: Cache<String, BTreeSet<usize>>,
}

impl SecretFinder {
    pub fn from_values<'v>(values: impl IntoIterator<Item = &'v String>) -> Self {
        let patterns = values
            .into_iter()
            .filter(|value| !value.is_empty())
            .flat_map(|value| build_search_patterns(value))
            .collect();
        Self {
            patterns,
            cache: Cache::with_capacity(1024),
        }
    }

    pub fn has_secrets(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// Returns the 0-based indexes of the lines of `text` that contain a secret value or one line of such a value.
    ///
    /// Only letters and digits are compared, so false positives are possible.
    pub fn find_secret_lines(&self, text: &str) -> BTreeSet<usize> {
        if !self.has_secrets() {
            return BTreeSet::new();
        }
        let matching_lines = text
            .lines()
            .enumerate()
            .filter(|(_, line)| contains_secret(line.as_bytes(), &self.patterns, MAX_BASE64_DEPTH));
        self.cache
            .get_or_compute(text, || matching_lines.map(|(index, _)| index).collect())
    }
}

/// Returns one pattern per line of `value`. A value without letters or digits gives the empty pattern, which always matches.
fn build_search_patterns(value: &str) -> Vec<String> {
    let lines: Vec<_> = value
        .lines()
        .map(|line| normalize_text(line.as_bytes()))
        .filter(|line| !line.is_empty())
        .collect();
    if lines.is_empty() { vec![String::new()] } else { lines }
}

fn contains_secret(line: &[u8], patterns: &[String], remaining_base64_depth: usize) -> bool {
    let matches_pattern = |text: &[u8]| {
        let text = normalize_text(text);
        patterns.iter().any(|pattern| text.contains(pattern))
    };
    if matches_pattern(line)
        || (line.contains(&b'\\') && matches_pattern(&remove_escape_sequences(line)))
        || (line.contains(&b'%') && matches_pattern(&percent_decode(line).collect::<Vec<_>>()))
    {
        return true;
    }
    if remaining_base64_depth == 0 {
        return false;
    }
    let tokens = line.split(|byte| !byte.is_ascii_alphanumeric() && !b"+/".contains(byte));
    let mut decoded_tokens = tokens.filter_map(|token| BASE64_STANDARD_NO_PAD.decode(token).ok());
    decoded_tokens.any(|text| text.len() > 2 && contains_secret(&text, patterns, remaining_base64_depth - 1))
}

/// Returns the ASCII letters and digits of `text`, in lower case.
fn normalize_text(text: &[u8]) -> String {
    text.iter()
        .filter(|byte| byte.is_ascii_alphanumeric())
        .map(|byte| char::from(byte.to_ascii_lowercase()))
        .collect()
}

/// Removes sequences such as `\t`, `\x27` and `\u00e9`, whose letters and digits are not part of the value.
fn remove_escape_sequences(mut line: &[u8]) -> Vec<u8> {
    let mut unescaped = Vec::new();
    while let Some(&byte) = line.first() {
        let length = match line {
            [b'\\', b'x', ..] => 4,
            [b'\\', b'u', ..] => 6,
            [b'\\', ..] => 2,
            _ => 1,
        };
        if length == 1 {
            unescaped.push(byte);
        }
        line = line.get(length..).unwrap_or_default();
    }
    unescaped
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    fn find_lines(text: &str, [value]: [&str; 1]) -> BTreeSet<usize> {
        SecretFinder::from_values([&value.to_owned()]).find_secret_lines(text)
    }

    #[test]
    fn finds_value_in_every_encoding() {
        let login = BASE64_STANDARD.encode("me:h'un\tt%er@2");
        let text = [
            "password=h'un\tt%er@2",
            r#"Environment="P=h\x27un\tt%%er@2""#,
            "P='h'\\''un\tt%er@2'",
            "http://me:h%27un%09t%25er%402@proxy",
            &format!("auth = \"{login}\""),
            &format!("data: {}", BASE64_STANDARD.encode(format!(r#"{{"auth":"{login}"}}"#))),
            "user=hunter",
        ];
        assert_eq!(find_lines(&text.join("\n"), ["h'un\tt%er@2"]), (0..6).collect());
    }

    #[test]
    fn finds_each_line_of_multiline_value() {
        assert_eq!(
            find_lines("key: |\n  first\n  second\nother: 1", ["first\n\nsecond\n"]),
            [1, 2].into()
        );
        assert_eq!(find_lines("anything", [""]), [].into());
    }
}
