//! The schema of a site file and its lock, and the rules that order and merge its layers.

mod addresses;
pub mod builtin;
pub mod cluster;
mod column_rules;
mod file;
mod flag_sets;
pub mod layer;
mod loaded;
mod lock;
mod macros;
mod merge_rules;
pub mod network;
mod order;
pub mod schema;
mod scope;
mod selector;
mod values;
pub mod versions;

pub use column_rules::MachineColumnRules;
pub use file::SiteFile;
pub use flag_sets::{SetSyntax, get_set_syntax};
pub use loaded::{Profile, Site, resolve_site_path};
pub use lock::{Lock, LockedCa};
pub use merge_rules::{LayerMergeRules, STORAGE_PATH_LISTS, get_item_key, merge_layers};
pub use order::{LayerStack, Layers, Origin};
pub use scope::{Scope, UserSecrets};
pub use values::{Arch, Endpoint, Host, Mac, Name, Os, Role, Sha256, Url, Version, VersionRequirement};
