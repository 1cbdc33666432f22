//! Compiles one site file into an Ignition config per machine.
//!
//! Each module imports only those listed above it.

pub mod diagnostic;

pub mod files;

pub mod gitignore;

pub mod cache;

pub mod process;

pub mod tree;

pub mod systemd;

pub mod ignition;

pub mod pki;

pub mod site;

pub mod platform;

pub mod load;

pub mod model;

pub mod render;

pub mod verify;

pub mod audit;

pub mod compile;

pub mod clients;

pub mod artifacts;

pub mod project;

pub mod provision;

pub mod lifecycle;

pub mod vm;

pub mod cli;
