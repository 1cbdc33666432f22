//! Parser for the syntax of systemd unit files, as specified in systemd.syntax(7).
//!
//! networkd files and NetworkManager keyfiles have the same line syntax.

use std::borrow::Cow;
use std::ops::Range;
use std::str::Chars;

/// One logical line of a unit file, with its continuation lines joined.
#[derive(Debug, PartialEq)]
pub struct Statement<'a> {
    /// Zero-based indexes of the physical lines, including comments between continuation lines.
    pub line_indexes: Range<usize>,
    pub kind: StatementKind<'a>,
}

#[derive(Debug, PartialEq)]
pub enum StatementKind<'a> {
    /// A comment or a blank line.
    Comment,
    /// `[name]`
    Section { name: Cow<'a, str> },
    /// `key=value`, without the whitespace around `key` and `value`.
    Setting { key: Cow<'a, str>, value: Cow<'a, str> },
    /// Any other text.
    Invalid,
}

impl Statement<'_> {
    /// Returns the key and the value if this statement is a setting.
    pub fn get_setting(&self) -> Option<(&str, &str)> {
        match &self.kind {
            StatementKind::Setting { key, value } => Some((key, value)),
            _ => None,
        }
    }
}

/// Returns the statements of `unit_text` in order. Every line belongs to exactly one statement.
pub fn parse_statements(unit_text: &str) -> Vec<Statement<'_>> {
    let mut statements = Vec::new();
    let mut lines = unit_text.lines().enumerate();
    while let Some((first_index, first_line)) = lines.next() {
        let mut line_indexes = first_index..first_index + 1;
        let kind = if is_comment(first_line) {
            StatementKind::Comment
        } else if ends_with_continuation(first_line) {
            let mut joined_text = first_line.to_owned();
            while ends_with_continuation(&joined_text) {
                joined_text.pop();
                joined_text.push(' ');
                for (index, line) in lines.by_ref() {
                    line_indexes.end = index + 1;
                    if !is_comment(line) {
                        joined_text.push_str(line);
                        break;
                    }
                }
            }
            classify_line(&joined_text, |part| Cow::Owned(part.to_owned()))
        } else {
            classify_line(first_line, Cow::Borrowed)
        };
        statements.push(Statement { line_indexes, kind });
    }
    statements
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with(['#', ';'])
}

/// Returns whether the last character of `line` is an unescaped backslash.
fn ends_with_continuation(line: &str) -> bool {
    let backslash_count = line.len() - line.trim_end_matches('\\').len();
    backslash_count % 2 == 1
}

/// `to_cow` borrows or copies each part of `line` that the result holds.
fn classify_line<'line, 'a>(line: &'line str, to_cow: impl Fn(&'line str) -> Cow<'a, str>) -> StatementKind<'a> {
    let line = line.trim();
    if line.is_empty() {
        StatementKind::Comment
    } else if let Some(name) = line.strip_circumfix('[', ']') {
        StatementKind::Section { name: to_cow(name) }
    } else if let Some((key, value)) = line.split_once('=') {
        StatementKind::Setting {
            key: to_cow(key.trim_end()),
            value: to_cow(value.trim_start()),
        }
    } else {
        StatementKind::Invalid
    }
}

/// The meaning of a backslash in [`split_words`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escapes {
    /// A backslash starts a C escape sequence, as in the value of `ExecStart=` or `Environment=`.
    CStyle,
    /// A backslash quotes the next character, as in the expansion of `$NAME`.
    Literal,
}

/// The result of [`split_words`].
#[derive(Debug, PartialEq)]
pub struct SplitWords {
    pub words: Vec<String>,
    /// False if the text has an unclosed quote or an unsupported escape sequence, so that systemd's words may differ.
    pub is_exact: bool,
}

/// Splits `text` at unquoted whitespace, and removes quotes and escape sequences.
pub fn split_words(text: &str, escapes: Escapes) -> SplitWords {
    let mut words = Vec::new();
    let mut is_exact = true;
    let mut current_word: Option<String> = None;
    let mut open_quote = None;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => {
                let unescaped = match escapes {
                    Escapes::CStyle => parse_escape(&mut characters),
                    Escapes::Literal => characters.next().ok_or(None),
                };
                is_exact &= unescaped.is_ok();
                let word = current_word.get_or_insert_default();
                word.extend(unescaped.map_or_else(|approximation| approximation, Some));
            }
            _ if open_quote == Some(character) => open_quote = None,
            '"' | '\'' if open_quote.is_none() => {
                open_quote = Some(character);
                current_word.get_or_insert_default();
            }
            ' ' | '\t' | '\n' | '\r' if open_quote.is_none() => words.extend(current_word.take()),
            _ => current_word.get_or_insert_default().push(character),
        }
    }
    words.extend(current_word);
    is_exact &= open_quote.is_none();
    SplitWords { words, is_exact }
}

/// Parses the escape sequence after a backslash. The error holds an approximation of an unsupported sequence.
fn parse_escape(characters: &mut Chars) -> Result<char, Option<char>> {
    match characters.next() {
        Some(character @ ('\\' | '"' | '\'')) => Ok(character),
        Some('n') => Ok('\n'),
        Some('t') => Ok('\t'),
        Some('s') => Ok(' '),
        Some('x') => {
            let digits: String = characters.take(2).collect();
            match u8::from_str_radix(&digits, 16) {
                Ok(byte @ (b'\t' | b'\n' | b' '..=b'~')) => Ok(byte.into()),
                Ok(byte) => Err(Some(byte.into())),
                Err(_) => Err(None),
            }
        }
        unsupported => Err(unsupported),
    }
}

/// Returns the names and values that `value`, the value of an `Environment=` setting, assigns.
///
/// Returns `None` if `value` is malformed or has a specifier, whose expansion depends on the machine.
pub fn parse_assignments(value: &str) -> Option<Vec<(String, String)>> {
    let SplitWords { words, is_exact } = split_words(value, Escapes::CStyle);
    if !is_exact {
        return None;
    }
    let nonempty_words = words.iter().filter(|word| !word.is_empty());
    nonempty_words.map(|word| parse_assignment(word)).collect()
}

fn parse_assignment(word: &str) -> Option<(String, String)> {
    let has_specifier = word.split("%%").any(|part| part.contains('%'));
    let (name, value) = word.split_once('=')?;
    if has_specifier || !is_variable_name(name) {
        return None;
    }
    Some((name.to_owned(), value.replace("%%", "%")))
}

/// Returns whether `name` is a nonempty sequence of ASCII letters, digits and underscores.
pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_quotes_escapes_and_continuation_lines() {
        let statements =
            parse_statements("[Service]\nEnvironment=A=1 \\\n# B=2\n  \"C=x y\\x0a100%%\" D='$\"'\nUser=a");
        assert_eq!(statements[1].line_indexes, 1..4);
        let assignments = parse_assignments(statements[1].get_setting().unwrap().1).unwrap();
        let expected = [("A", "1"), ("C", "x y\n100%"), ("D", "$\"")];
        assert_eq!(
            assignments,
            expected.map(|(name, value)| (name.to_owned(), value.to_owned()))
        );
    }

    #[test]
    fn rejects_values_that_an_environment_file_cannot_express() {
        for value in ["A=%i", "A=\"open", "A=1 word", r"A=\q"] {
            assert_eq!(parse_assignments(value), None, "{value}");
        }
    }

    #[test]
    fn continues_line_only_after_unescaped_final_backslash() {
        let statements = parse_statements("A=1 \\ \nB=2\\\\\n# C=3 \\\nD=4\\");
        let settings: Vec<_> = statements.iter().filter_map(Statement::get_setting).collect();
        assert_eq!(settings, [("A", r"1 \"), ("B", r"2\\"), ("D", "4")]);
    }

    #[test]
    fn splits_words_like_systemd() {
        let split = split_words(r#"a "b c" --d='e "f"' "" g\x41\"h"#, Escapes::CStyle);
        assert_eq!(split.words, ["a", "b c", "--d=e \"f\"", "", "gA\"h"]);
        assert!(split.is_exact);
        assert_eq!(split_words(r"a\nb\ c", Escapes::Literal).words, ["anb c"]);
    }
}
