//! Locations in an Ignition config.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

/// An entry or a section of an Ignition config. The serialized form is the `Display` text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// The path of a file, directory or link under `storage`.
    Path(Arc<str>),
    /// The name of a unit.
    Unit(Arc<str>),
    DropIn {
        unit: Arc<str>,
        name: Arc<str>,
    },
    /// The Butane keys that lead to a section, such as `["storage", "disks"]`.
    Section(&'static [&'static str]),
}

impl Location {
    /// Returns the name of the unit, if this location is a unit or one of its drop-ins.
    pub fn get_unit_name(&self) -> Option<&str> {
        match self {
            Self::Unit(unit) | Self::DropIn { unit, .. } => Some(unit),
            Self::Path(_) | Self::Section(_) => None,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(name) | Self::Unit(name) => f.write_str(name),
            Self::DropIn { unit, name } => write!(f, "{unit}.d/{name}"),
            Self::Section(keys) => f.write_str(&keys.join(".")),
        }
    }
}

impl Serialize for Location {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The part of a config that defines a value.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Origin {
    pub location: Location,
    /// A flag without its dashes, a variable, or a dotted field path.
    pub item: Option<Arc<str>>,
}

impl Origin {
    pub fn from_location(location: Location) -> Self {
        Self { location, item: None }
    }

    pub fn from_path(path: &str) -> Self {
        Self::from_location(Location::Path(path.into()))
    }

    pub fn from_unit(name: &str) -> Self {
        Self::from_location(Location::Unit(name.into()))
    }

    pub fn from_dropin(unit: &str, name: &str) -> Self {
        Self::from_location(Location::DropIn {
            unit: unit.into(),
            name: name.into(),
        })
    }

    pub fn from_section(keys: &'static [&'static str]) -> Self {
        Self::from_location(Location::Section(keys))
    }

    /// Returns the origin of `item` at the same location.
    pub fn with_item(&self, item: &str) -> Self {
        Self {
            location: self.location.clone(),
            item: Some(item.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serializes_each_location_as_one_string() {
        let locations = [
            Origin::from_path("/etc/hostname"),
            Origin::from_unit("etcd.service"),
            Origin::from_dropin("etcd.service", "10-flags.conf"),
            Origin::from_section(&["storage", "disks"]),
        ]
        .map(|origin| origin.location);
        let expected = [
            "/etc/hostname",
            "etcd.service",
            "etcd.service.d/10-flags.conf",
            "storage.disks",
        ];
        assert_eq!(serde_json::json!(locations), serde_json::json!(expected));
    }
}
