//! Permission bits, which a site may write in octal or in decimal.

use std::borrow::Cow;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// The mode of a file or directory.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Mode(pub u32);

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let octal_digits = text.strip_prefix("0o").or(text.starts_with('0').then_some(text));
        let mode = match octal_digits {
            Some(digits) => u32::from_str_radix(digits, 8),
            None => text.parse(),
        };
        let format_invalid_error = || format!("`{text}` is not a mode: write it in octal, such as 0644");
        let mode = mode.map_err(|_| format_invalid_error())?;
        if octal_digits.is_none() && is_probably_octal(text, mode) {
            return Err(format!("mode {text} is decimal, and would be 0{mode:o}: write 0{text}"));
        }
        match mode {
            0..=0o777 => Ok(Self(mode)),
            0o1000..=0o7777 => Err(format!(
                "mode 0{mode:o} has a setuid, setgid or sticky bit, which Ignition drops before \
                 spec 3.6: set it with a `z` line in /etc/tmpfiles.d"
            )),
            _ => Err(format_invalid_error()),
        }
    }
}

/// Returns whether `text`, which has no leading zero, is more plausible in octal than as the value `decimal`.
fn is_probably_octal(text: &str, decimal: u32) -> bool {
    let Ok(octal) = u32::from_str_radix(text, 8) else {
        return false;
    };
    let [user, group, other] = [octal >> 6 & 7, octal >> 3 & 7, octal & 7];
    let is_typical_mode = user & 4 != 0 && group & !user == 0 && other & !group == 0;
    // 511 is the decimal form of 0777 in JSON, and the mode 0511 is very rare.
    (is_typical_mode && decimal != 0o777) || (decimal > 0o777 && octal <= 0o777)
}

impl TryFrom<String> for Mode {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl JsonSchema for Mode {
    fn schema_name() -> Cow<'static, str> {
        "Mode".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["integer", "string"]})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_octal_and_decimal_notation() {
        for mode in [0, 0o400, 0o440, 0o444, 0o555, 0o600, 0o640, 0o644, 0o700, 0o755, 0o777] {
            for text in [format!("0{mode:o}"), format!("0o{mode:o}"), mode.to_string()] {
                assert_eq!(text.parse(), Ok(Mode(mode)), "{text}");
            }
        }
    }

    #[test]
    fn rejects_octal_without_leading_zero() {
        for text in [
            "400", "440", "444", "500", "600", "604", "644", "711", "755", "777", "1777",
        ] {
            let error = text.parse::<Mode>().unwrap_err();
            assert!(error.ends_with(&format!("write 0{text}")), "{error}");
        }
    }

    #[test]
    fn rejects_special_bits_and_invalid_modes() {
        assert!("04755".parse::<Mode>().unwrap_err().contains("setuid"));
        for text in ["", "rw-r--r--", "0648", "-1", "99999"] {
            assert!(text.parse::<Mode>().unwrap_err().contains("not a mode"), "{text}");
        }
    }
}
