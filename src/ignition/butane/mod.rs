//! Translates Butane's sections to the Ignition config that Butane would produce.
//!
//! `load` has already embedded the local files of a layer, and `verify` checks Ignition's own rules afterwards.

mod mode;
mod mount;
mod schema;
#[cfg(test)]
mod tests;
mod translate;

pub use schema::{KernelArguments, Passwd, Storage, Systemd, Tree};
pub use translate::{SECTIONS, TemplateRenderer, translate_layer};
