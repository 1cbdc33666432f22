//! The INI syntax of systemd-networkd's and NetworkManager's files.

use std::fmt::{Display, Write};

use crate::render::generated::Generated;

/// Values are not escaped: the model rejects every name that would need it.
#[derive(Default)]
pub(super) struct IniFile {
    text: String,
}

impl IniFile {
    pub(super) fn add_section(&mut self, name: &str) -> &mut Self {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.text.extend(["[", name, "]\n"]);
        self
    }

    pub(super) fn set_value(&mut self, key: impl Display, value: impl Display) -> &mut Self {
        writeln!(self.text, "{key}={value}").expect("writing to a String cannot fail");
        self
    }

    /// Adds one line for each of `values`, which may be an `Option`.
    pub(super) fn set_values(&mut self, key: &str, values: impl IntoIterator<Item: Display>) -> &mut Self {
        for value in values {
            self.set_value(key, value);
        }
        self
    }

    /// Adds one line that lists `items`, unless there are none.
    pub(super) fn set_list(
        &mut self,
        key: &str,
        items: impl IntoIterator<Item: Display>,
        separator: &str,
    ) -> &mut Self {
        let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
        if !items.is_empty() {
            self.set_value(key, items.join(separator));
        }
        self
    }

    pub(super) fn into_file(self, path: impl Into<String>, mode: u32) -> Generated {
        Generated::create_file(path, mode, self.text)
    }
}
