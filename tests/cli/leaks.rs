//! Secrets stay out of world-readable files, messages and the debug log.

mod debug_log;
mod fixture;
mod masking;
mod permissions;
mod site_keys;
