//! Tests that drive the real binary. They need no root and no network.

mod audit;
mod boot;
mod build;
mod butane;
mod cases;
mod compatibility;
mod diff;
mod errors;
mod etcd;
mod fetch;
mod help_examples;
mod input;
mod layers;
mod leaks;
mod manual;
mod mutation;
mod network;
mod push;
mod random;
mod secrets;
mod stock_systems;
#[path = "../support/mod.rs"]
mod support;
mod versions;
mod vm;
