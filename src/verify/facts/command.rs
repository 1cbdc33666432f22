//! Expands the environment and the command lines of a unit as systemd does.

use std::collections::BTreeMap;

use super::file_tree::FileTree;
use super::unit::Unit;
use crate::platform::paths;
use crate::systemd::{self, Escapes};
use crate::verify::location::Origin;

/// Replaces text that is determined at boot. A real argument cannot contain a NUL character.
pub const UNKNOWN_MARKER: &str = "\0";

/// The characters that may precede the program in `ExecStart=`.
pub const EXEC_PREFIXES: [char; 5] = ['-', '@', '+', '!', ':'];

/// Variables that systemd itself may set.
const SYSTEMD_VARIABLES: [&str; 9] = [
    "HOME",
    "USER",
    "LOGNAME",
    "PATH",
    "SHELL",
    "LANG",
    "MAINPID",
    "INVOCATION_ID",
    "NOTIFY_SOCKET",
];

const MAX_EXPANSION_BYTES: usize = 1 << 20;
const MAX_HOSTNAME_LENGTH: usize = 253;

/// An argument, or the value of a variable.
#[derive(Clone, Debug)]
pub struct Word {
    pub text: String,
    pub origin: Origin,
}

impl Word {
    pub fn from_text(text: impl Into<String>, origin: &Origin) -> Self {
        Self {
            text: text.into(),
            origin: origin.clone(),
        }
    }
}

/// A reference to a file of `NAME=value` lines.
#[derive(Clone)]
pub struct EnvironmentFile {
    pub path: String,
    /// The setting that references the file.
    pub origin: Origin,
    pub is_required: bool,
}

#[derive(Clone, Default)]
pub struct Environment {
    pub variables: BTreeMap<String, Word>,
    /// The referenced files whose contents the config does not determine.
    pub unknown_files: Vec<EnvironmentFile>,
}

impl Environment {
    pub fn from_unit(unit: &Unit, files: &FileTree) -> Self {
        let mut environment = Self::default();
        for (line, origin) in unit.list_values("Environment") {
            for assignment in split_unit_value(line, files) {
                if let Some((name, value)) = assignment.split_once('=') {
                    environment.set_variable(name, value, origin);
                }
            }
        }
        for (line, origin) in unit.list_values("EnvironmentFile") {
            let file = EnvironmentFile {
                path: expand_specifiers(line.trim_start_matches('-'), files),
                origin: origin.with_item("EnvironmentFile"),
                is_required: !line.starts_with('-'),
            };
            environment.load_file(file, files, unquote_value);
        }
        environment
    }

    pub fn set_variable(&mut self, name: &str, value: &str, origin: &Origin) {
        let value = Word {
            text: value.into(),
            origin: origin.with_item(name),
        };
        self.variables.insert(name.into(), value);
    }

    /// Sets the variables of `file`. `decode_value` applies the quoting rules of the program that reads the file.
    pub fn load_file(&mut self, file: EnvironmentFile, files: &FileTree, decode_value: fn(&str) -> String) {
        let Some(text) = files.find_text(&file.path) else {
            // firesteel references its optional files in every config, but omits those that would be empty.
            let is_omitted = !file.is_required
                && files.is_from_firesteel
                && file.path.starts_with(paths::FIRESTEEL_DIRECTORY)
                && !files.contains_path(&file.path);
            if !is_omitted {
                self.unknown_files.push(file);
            }
            return;
        };
        let origin = Origin::from_path(&file.path);
        let joined_text = text.replace("\\\n", "");
        for line in joined_text.lines().map(str::trim) {
            if !line.starts_with(['#', ';'])
                && let Some((name, value)) = line.split_once('=')
            {
                self.set_variable(name.trim_end(), &decode_value(value.trim_start()), &origin);
            }
        }
    }

    pub fn get_value(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.text.as_str())
    }

    fn may_be_set_at_boot(&self, name: &str) -> bool {
        !self.unknown_files.is_empty() || SYSTEMD_VARIABLES.contains(&name) || name.ends_with("_DIRECTORY")
    }
}

/// Bounds the text that variables add to one command line, since repeated references multiply their size.
#[derive(Default)]
pub struct ExpansionBudget {
    used_bytes: usize,
}

impl ExpansionBudget {
    /// Counts the length of `text`, and returns whether the total is still below the limit.
    pub fn try_consume(&mut self, text: &str) -> bool {
        self.used_bytes = self.used_bytes.saturating_add(text.len());
        self.used_bytes < MAX_EXPANSION_BYTES
    }
}

/// The expanded value of `ExecStart=` or a similar setting.
#[derive(Default)]
pub struct Command {
    pub words: Vec<Word>,
    /// The name of each `${NAME}` that is never set, with the unexpanded word that references it.
    pub unset_variables: Vec<(String, Word)>,
    budget: ExpansionBudget,
}

impl Command {
    pub fn parse_line(line: &str, origin: &Origin, environment: &Environment, files: &FileTree) -> Self {
        let command_line = line.trim_start_matches(EXEC_PREFIXES);
        let prefixes = &line[..line.len() - command_line.len()];
        let expands_variables = !prefixes.contains(':');
        let mut command = Self::default();
        for text in split_unit_value(command_line, files) {
            let word = Word::from_text(text, origin);
            if !expands_variables || !word.text.contains('$') {
                command.words.push(word);
            } else if let Some(name) = word.text.strip_prefix('$')
                && systemd::is_variable_name(name)
            {
                command.expand_unbraced_variable(name, origin, environment);
            } else {
                command.expand_braced_variables(word, environment);
            }
        }
        command
    }

    /// Expands the word `$name`, which becomes zero or more words.
    fn expand_unbraced_variable(&mut self, name: &str, origin: &Origin, environment: &Environment) {
        match environment.variables.get(name) {
            Some(value) if self.budget.try_consume(&value.text) => {
                for text in systemd::split_words(&value.text, Escapes::Literal).words {
                    self.words.push(Word::from_text(text, &value.origin));
                }
            }
            None if !environment.may_be_set_at_boot(name) => {}
            _ => self.words.push(Word::from_text(UNKNOWN_MARKER, origin)),
        }
    }

    /// Expands each `${NAME}` in `word`, which remains one word.
    fn expand_braced_variables(&mut self, word: Word, environment: &Environment) {
        let text = substitute_variables(&word.text, ['{', '}'], |name| match environment.get_value(name) {
            Some(value) if self.budget.try_consume(value) => value.into(),
            Some(_) => UNKNOWN_MARKER.into(),
            None => {
                if !environment.may_be_set_at_boot(name) && self.budget.try_consume(&word.text) {
                    self.unset_variables.push((name.into(), word.clone()));
                }
                UNKNOWN_MARKER.into()
            }
        });
        self.words.push(Word { text, ..word });
    }
}

/// Replaces each `$` and name between `brackets` with the result of `look_up_value`, and each `$$` with `$`.
pub fn substitute_variables(text: &str, brackets: [char; 2], mut look_up_value: impl FnMut(&str) -> String) -> String {
    let mut result = String::new();
    let mut remainder = text;
    while let Some((before_dollar, after_dollar)) = remainder.split_once('$') {
        result.push_str(before_dollar);
        if let Some((name, after_reference)) = split_reference(after_dollar, brackets) {
            result.push_str(&look_up_value(name));
            remainder = after_reference;
        } else {
            result.push('$');
            remainder = after_dollar.trim_prefix('$');
        }
    }
    result + remainder
}

/// Returns the bracketed name at the start of `text`, and the text after the closing bracket.
fn split_reference(text: &str, [opening_bracket, closing_bracket]: [char; 2]) -> Option<(&str, &str)> {
    let after_opening = text.strip_prefix(opening_bracket)?;
    let name_length = after_opening.find([closing_bracket, '$'])?;
    let (name, after_name) = after_opening.split_at(name_length);
    Some((name, after_name.strip_prefix(closing_bracket)?))
}

fn split_unit_value(value: &str, files: &FileTree) -> Vec<String> {
    systemd::split_words(&expand_specifiers(value, files), Escapes::CStyle).words
}

/// Expands `%%` and `%H`, and replaces every other specifier with [`UNKNOWN_MARKER`].
fn expand_specifiers(text: &str, files: &FileTree) -> String {
    let mut result = String::new();
    let mut remainder = text;
    while let Some((before_percent, after_percent)) = remainder.split_once('%') {
        result.push_str(before_percent);
        let mut characters = after_percent.chars();
        match (characters.next(), files.find_hostname()) {
            (Some('%') | None, _) => result.push('%'),
            (Some('H'), Some(hostname)) if hostname.len() <= MAX_HOSTNAME_LENGTH => result.push_str(hostname),
            (Some(specifier), _) if specifier.is_ascii_alphabetic() => result.push_str(UNKNOWN_MARKER),
            (Some(character), _) => result.extend(['%', character]),
        }
        remainder = characters.as_str();
    }
    result + remainder
}

/// Decodes a value in an `EnvironmentFile=`, where quotes are special only if the value starts with one.
pub fn unquote_value(value: &str) -> String {
    if value.starts_with(['"', '\'']) {
        systemd::split_words(value, Escapes::Literal).words.join(" ")
    } else {
        value.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preserves_escaped_dollar_and_unclosed_reference() {
        let result = substitute_variables("${a}$${b}$c${d", ['{', '}'], str::to_uppercase);
        assert_eq!(result, "A${b}$c${d");
    }
}
