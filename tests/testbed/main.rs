//! Tests that boot configs with real programs. They require root: see `docs/testing.md`.

#[path = "../support/boot_fixture.rs"]
mod boot_fixture;
mod harness;
#[path = "../support/mod.rs"]
mod support;

mod boot;
mod closed_network;
mod cluster;
mod disks;
mod etcd;
mod examples;
mod high_availability;
mod network;
mod pod_network;
mod push;
mod secrets;
mod takeover;
mod vm;
