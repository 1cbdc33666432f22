//! Tests that need system programs such as `ignition-validate`, `dnsmasq` and `qemu-img`. See `docs/testing.md`.

mod audit;
mod boot;
mod butane;
mod etcd_probe;
mod fetch;
mod key_files;
mod labels;
mod push_job;
mod random;
mod secrets;
#[path = "../support/mod.rs"]
mod support;
mod vm;
