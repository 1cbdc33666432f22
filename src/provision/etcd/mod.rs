//! Prevents installs from destroying etcd's data, and from replacing its cluster with an empty one.

pub mod bootstrap_policy;
pub mod wipe;
