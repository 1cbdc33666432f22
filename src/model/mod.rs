//! The resolved site: typed and validated, with every derived value computed once.

mod checks;
mod cluster;
pub mod components;
mod entry;
mod flags;
mod identity;
mod machine;
mod member;
pub mod network;
pub mod pod_network;
mod proxy;
mod ranges;
mod registration;
mod site_model;
pub mod sources;
pub mod vip;

pub use checks::check_end_of_life;
pub use cluster::{Cluster, EtcdPlacement};
pub use entry::MachineEntry;
pub use machine::Machine;
pub use member::Member;
pub use ranges::Ranges;
pub use registration::Registration;
pub use site_model::SiteModel;
