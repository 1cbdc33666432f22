//! Protocol clients, one per file. They hold no policy.

pub mod etcd;
pub mod http;
pub mod kubernetes;
pub mod ssh;
