//! Prevents the unprivileged users of a machine from reading secrets.
//!
//! A secret is moved to a private file where its reader supports that. Every other use is reported under [`RULE`].

mod exposure;
mod files;
mod readers;
mod scanner;
mod settings;
mod units;
mod uses;

pub use exposure::RULE;
pub use files::protect_files;
pub use scanner::ContentScanner;
pub use settings::protect_settings;
pub use units::protect_units;
pub use uses::UseFinder;
