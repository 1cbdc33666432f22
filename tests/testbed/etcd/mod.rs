//! etcd's membership, liveness probe, backups and restore. Each test takes one cluster through several cases.

mod dedicated;
mod members;
mod stacked;
