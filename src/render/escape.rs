//! Escapes text for each format that firesteel writes. YAML and JSON strings are escaped by `serde_json`.

use std::fmt::Display;

fn is_safe_unquoted(text: &str) -> bool {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"/_.-=:,@+".contains(&byte);
    !text.is_empty() && text.bytes().all(is_safe)
}

/// Escapes `text` as one argument on a unit's `ExecStart=` line.
pub fn escape_unit_argument(text: &str) -> String {
    if is_safe_unquoted(text) {
        return text.into();
    }
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '%' | '$' => quoted.extend([character, character]),
            '"' | '\\' => quoted.extend(['\\', character]),
            _ if character.is_ascii_control() => quoted += &format!("\\x{:02x}", character as u8),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

/// Escapes `text` as a value in an `EnvironmentFile=`. A shell parses the result to the same value.
pub fn escape_environment_value(text: &str) -> String {
    if is_safe_unquoted(text) {
        return text.into();
    }
    let mut quoted = String::from('"');
    for character in text.chars() {
        if matches!(character, '"' | '\\' | '$' | '`') {
            quoted.push('\\');
        }
        quoted.push(character);
    }
    quoted + "\""
}

/// Returns the line of an environment file, with its newline, that sets the variable `name` to `value`.
pub(super) fn format_environment_line(name: impl Display, value: &str) -> String {
    format!("{name}={}\n", escape_environment_value(value))
}

/// Escapes `text` as one word of a POSIX shell command.
pub fn escape_shell_word(text: &str) -> String {
    if is_safe_unquoted(text) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Escapes `text` as a container's argument or environment value, in which Kubernetes expands `$(NAME)`.
pub fn escape_pod_value(text: &str) -> String {
    text.replace('$', "$$")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const SPECIAL_CHARACTERS: &str = "a 'b' \"c\" $HOME `id` \\n 100% #d\nExecStart=e";

    #[test]
    fn round_trips_words_and_environment_values_through_shell() {
        for escape in [escape_shell_word, escape_environment_value] {
            let script = format!("value={}; printf %s \"$value\"", escape(SPECIAL_CHARACTERS));
            let output = Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(output.stdout, SPECIAL_CHARACTERS.as_bytes());
        }
    }

    #[test]
    fn escapes_newlines_specifiers_and_variables_in_unit_argument() {
        assert_eq!(escape_unit_argument("p%40ss $x\n\"y\""), r#""p%%40ss $$x\x0a\"y\"""#);
    }
}
