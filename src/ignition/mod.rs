//! Ignition configs, and the Butane sections that are translated to them.

pub mod butane;
mod config;
mod defaults;
mod entries;
mod first_boot;
mod resource;
pub mod secret;

pub use config::{
    Config, DEFAULT_DIRECTORY_MODE, DEFAULT_FILE_MODE, Directory, Dropin, File, KernelArguments, Link, Meta, Owner,
    Passwd, Storage, Systemd, Unit,
};
pub use entries::{Body, Entry, SSH_KEYS_FILE, UNIT_DIRECTORY};
pub use first_boot::{FirstBootPart, format_first_boot_part};
pub use resource::{DecodeError, Resource};
