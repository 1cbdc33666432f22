//! Stored formats, derived keys and documented names, which no release may change.
//!
//! The data in `compatibility/` was written by the binary of commit 2308677. Never regenerate it: add a directory for
//! each new format. The install records were written with the clock set to the year 2200, so that none expires.

mod derived_keys;
mod interface;
mod stored_files;
