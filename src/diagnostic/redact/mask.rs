//! Replaces byte ranges of a string with a placeholder.

use std::ops::Range;

/// The replacement for a secret.
pub const MASK: &str = "<masked>";

/// Returns `text` with each of `ranges` replaced by [`MASK`]. The ranges may overlap, and be in any order.
pub fn mask_ranges(text: &str, mut ranges: Vec<Range<usize>>) -> String {
    ranges.sort_by_key(|range| range.start);
    let mut masked = String::new();
    let mut offset = 0;
    for range in ranges {
        if range.start >= offset {
            masked.extend([&text[offset..range.start], MASK]);
        }
        offset = offset.max(range.end);
    }
    masked + &text[offset..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merges_overlapping_ranges() {
        assert_eq!(
            mask_ranges("abcdefgh", vec![6..7, 1..4, 2..3, 3..5]),
            "a<masked>f<masked>h"
        );
    }
}
