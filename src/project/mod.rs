//! A site on disk with its secrets and its lock: the library's entry point for every command.
//!
//! `open`, `key_files`, `identity`, `last_build`, `lock` and `secrets` load, verify and store a project's files.
//! Each other module implements the use case of one or two commands.

mod addons;
mod build;
mod check;
mod credentials;
pub mod explain;
mod identity;
mod import;
mod init;
mod key_files;
mod last_build;
mod lock;
mod open;
mod paths;
mod rename;
mod report;
mod secrets;
mod show;

pub use build::{BuildSummary, CompiledSite};
pub use check::{CheckReport, check_site};
pub use credentials::{CredentialRequest, ListedCertificate};
pub use init::init_site;
pub use open::Project;
pub use paths::{LOCK_FILE_NAME, ProjectPaths, SECRETS_FILE_NAME, SITE_FILE_NAME};
pub use report::{DIAGNOSTICS_TARGET, extract_diagnostics, format_diagnostics, log_warnings};
pub use secrets::generate_secrets;
