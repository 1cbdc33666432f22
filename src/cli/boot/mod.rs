//! The network boot commands: `serve`, `install` and `export`.

mod export;
mod install;
mod options;
mod serve;

pub use export::Export;
pub use install::Install;
pub use serve::Serve;
