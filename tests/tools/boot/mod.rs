//! Network boot in a private network namespace, in which curl simulates the machines.

#[path = "../../support/boot_fixture.rs"]
mod boot_fixture;
mod client;
mod config_access;
mod etcd;
mod export;
mod install_command;
mod installer;
mod live_system;
mod migration;
mod serving;
mod status_page;
