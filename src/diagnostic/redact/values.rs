//! Masks known secret values in error messages.
//!
//! A parser quotes the part of its input that it rejects, often trimmed, split or in another letter case. A
//! message is therefore also compared with the values word by word.

use std::collections::HashSet;
use std::ops::Range;

use super::mask::{MASK, mask_ranges};

/// Shorter matches often occur by chance.
const MIN_MATCH_LENGTH: usize = 4;
/// The number of consecutive characters that identify a value inside a longer token.
const SUBSTRING_LENGTH: usize = 6;

pub struct SecretValues<'a> {
    /// Longest first, since one value may contain another.
    values: Vec<&'a str>,
    tokens: HashSet<String>,
    /// Every substring of the values' letters and digits, of `MIN_MATCH_LENGTH` to `SUBSTRING_LENGTH` characters.
    substrings: HashSet<String>,
}

impl<'a> SecretValues<'a> {
    pub fn from_values(values: impl IntoIterator<Item = &'a String>) -> Self {
        let mut values: Vec<_> = values.into_iter().map(|value| value.trim()).collect();
        values.retain(|value| !value.is_empty() && *value != MASK);
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        let mut substrings = HashSet::new();
        for value in &values {
            let characters = split_tokens(value).concat();
            for length in MIN_MATCH_LENGTH..=SUBSTRING_LENGTH {
                substrings.extend(list_substrings(&characters, length));
            }
        }
        Self {
            tokens: values.iter().flat_map(|value| split_tokens(value)).collect(),
            values,
            substrings,
        }
    }

    /// Returns `message` without the values or parts of them.
    ///
    /// `source_text` is the site text that `message` refers to. Its words are not masked. If it contains a reference,
    /// `message` probably quotes a resolved value, so short matches are masked too.
    pub fn mask_message(&self, message: &str, source_text: &str) -> String {
        let mut message = message.to_owned();
        for value in self.values.iter().filter(|value| value.len() >= MIN_MATCH_LENGTH) {
            let escaped_value = value.escape_debug().to_string();
            message = message.replace(value, MASK).replace(&escaped_value, MASK);
        }
        let has_reference = source_text.contains("{{");
        let public_tokens: HashSet<_> = split_tokens(source_text).into_iter().collect();

        let mut ranges = Vec::new();
        for (segment_index, segment) in message.split('`').enumerate() {
            let is_quoted = segment_index % 2 == 1;
            for word in segment.split(MASK).flat_map(str::split_whitespace) {
                let word = if is_quoted {
                    word
                } else {
                    word.trim_matches(['\'', '"', ',', '.', ':', ';', '(', ')'])
                };
                let is_prose = !is_quoted && word.chars().all(char::is_alphabetic);
                if source_text.contains(word) || (is_prose && !has_reference) {
                    continue;
                }
                let mut tokens = split_tokens(word);
                tokens.retain(|token| !public_tokens.contains(token));
                if self.has_long_match(&tokens) || (has_reference && !is_prose && self.has_short_match(word, &tokens)) {
                    ranges.extend(message.substr_range(word).map(Range::from));
                }
            }
        }
        mask_ranges(&message, ranges)
    }

    /// Returns whether the `tokens` of a word share at least `MIN_MATCH_LENGTH` characters with a secret value.
    fn has_long_match(&self, tokens: &[String]) -> bool {
        let is_secret_substring = |text: &String| self.substrings.contains(text);
        let contains_secret_token = |token: &String| {
            let mut substrings = (MIN_MATCH_LENGTH..SUBSTRING_LENGTH).flat_map(|length| list_substrings(token, length));
            substrings.any(|substring| self.tokens.contains(&substring))
        };
        let joined_tokens = tokens.concat();
        tokens.iter().any(is_secret_substring)
            || is_secret_substring(&joined_tokens)
            || list_substrings(&joined_tokens, SUBSTRING_LENGTH)
                .iter()
                .any(is_secret_substring)
            || tokens.iter().any(contains_secret_token)
    }

    /// Returns whether `word` or one of its `tokens`, of any length, occurs in a secret value.
    fn has_short_match(&self, word: &str, tokens: &[String]) -> bool {
        tokens.iter().any(|token| self.tokens.contains(token)) || self.values.iter().any(|value| value.contains(word))
    }
}

/// Returns the runs of letters and digits in `text`, in lower case.
fn split_tokens(text: &str) -> Vec<String> {
    let runs = text.split(|character: char| !character.is_alphanumeric());
    runs.filter(|run| !run.is_empty()).map(str::to_lowercase).collect()
}

fn list_substrings(text: &str, length: usize) -> Vec<String> {
    let characters: Vec<char> = text.chars().collect();
    characters.windows(length).map(String::from_iter).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_parts_of_a_value_and_keeps_other_words() {
        let value = "Xylophone7,is=Quagmire/9z".to_owned();
        let values = SecretValues::from_values([&value]);
        for (message, expected) in [
            ("`Xylophone7,is=Quagmire/9z` is not a name", "`<masked>` is not a name"),
            ("`xylophone7` is not a name", "`<masked>` is not a name"),
            ("`is` is not a key of `labels`", "`<masked>` is not a key of `labels`"),
            ("`prefixQuagmi...` is too long", "`<masked>` is too long"),
            (
                "etcd connects to quagmire:2379, not cp1",
                "etcd connects to <masked>, not cp1",
            ),
            ("the prefix 9z is invalid", "the prefix <masked> is invalid"),
        ] {
            assert_eq!(values.mask_message(message, "labels: '{{secrets.a}}'"), expected);
        }
    }
}
