//! Parses durations in command-line arguments.

use time::Duration;

/// Parses a duration of at least one second, such as `90m`, `12h` or `1h30m`.
///
/// Rejects the unit `M`, which humantime reads as a month but which is more likely a mistyped `m`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    const SYNTAX_ERROR: &str = "expected a number and a unit, such as 90m, 12h or 30d";
    if text.contains('M') {
        return Err("the unit M is ambiguous: use m for minutes or d for days");
    }
    let duration = humantime::parse_duration(text.trim_prefix('+')).map_err(|_| SYNTAX_ERROR)?;
    if duration.as_secs() == 0 {
        return Err("the duration is less than the minimum of 1s");
    }
    duration.try_into().map_err(|_| "the duration is too large")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_seconds_minutes_hours_and_days() {
        for (text, expected) in [
            ("1s", Duration::SECOND),
            ("90m", Duration::minutes(90)),
            ("+012h", Duration::hours(12)),
            ("1h30m", Duration::minutes(90)),
            ("365d", Duration::days(365)),
        ] {
            assert_eq!(parse_duration(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn rejects_zero_ambiguous_and_malformed_durations() {
        let overflow = "18446744073709551615s";
        for text in ["0", "0s", "0d", "500ms", "1M", "1h5M", "", "5", "-1h", "soon", overflow] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
