//! The commands that handle a site's downloads: `fetch`, `pin` and `sources`.

mod images;
mod options;
mod pin;
mod sources;

pub use images::Fetch;
pub use options::{DownloadOptions, ImageOptions};
pub use pin::Pin;
pub use sources::Sources;
