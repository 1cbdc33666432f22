//! A file or unit that is generated in Rust rather than listed in a profile.

#[derive(Debug)]
pub enum Generated {
    File {
        path: String,
        mode: u32,
        contents: String,
    },
    /// An enabled unit.
    Unit {
        name: String,
        contents: String,
    },
}

impl Generated {
    pub fn create_file(path: impl Into<String>, mode: u32, contents: impl Into<String>) -> Self {
        Self::File {
            path: path.into(),
            mode,
            contents: contents.into(),
        }
    }

    pub fn create_unit(name: impl Into<String>, contents: impl Into<String>) -> Self {
        Self::Unit {
            name: name.into(),
            contents: contents.into(),
        }
    }
}
