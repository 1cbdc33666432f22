//! The options of every command that downloads files.

use std::path::PathBuf;

use anyhow::Result;

use crate::artifacts::images::{self, ImageFetcher};
use crate::artifacts::signature::Keyring;
use crate::clients::http::HttpClient;
use crate::platform::ImagePart;
use crate::project::Project;
use crate::site::{Arch, Os};

#[derive(clap::Args)]
pub struct DownloadOptions {
    /// Read https://HOST/PATH from URL/HOST/PATH
    #[arg(long, value_name = "URL", env = "FIRESTEEL_MIRROR", hide_env_values = true)]
    mirror: Option<url::Url>,
}

impl DownloadOptions {
    pub fn create_client(&self) -> HttpClient {
        HttpClient::from_mirror(self.mirror.clone().map(String::from))
    }

    pub fn has_mirror(&self) -> bool {
        self.mirror.is_some()
    }
}

#[derive(clap::Args)]
pub struct ImageOptions {
    #[command(flatten)]
    download: DownloadOptions,
    /// Also accept images signed by the OpenPGP keys in this file; may be repeated
    #[arg(long, value_name = "FILE", env = "FIRESTEEL_SIGNING_KEY")]
    signing_key: Vec<PathBuf>,
}

impl ImageOptions {
    /// Fetches one image, saves its version and digest in the lock of `project`, and returns its path.
    pub fn fetch_image(&self, project: &mut Project, os: Os, arch: Arch, part: ImagePart) -> Result<PathBuf> {
        let fetcher = ImageFetcher {
            cache_directory: images::find_cache_directory()?,
            client: self.download.create_client(),
            user_keyring: Keyring::read_key_files(&self.signing_key)?,
        };
        let mut lock = project.lock.clone();
        let path = fetcher.fetch_image(&mut lock, os, arch, part)?;
        project.save_lock(lock)?;
        Ok(path)
    }
}
