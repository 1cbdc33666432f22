//! The supported components, and the flags of each of their releases.

mod component;
mod flags;

pub use component::Component;
pub use flags::{FlagKind, KUBELET_CONFIG_FIELDS, Release, parse_release};
