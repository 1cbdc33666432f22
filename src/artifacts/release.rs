//! A release of an operating system, and the URLs and cache paths of its images.

use anyhow::{Result, bail, ensure};

use crate::diagnostic::Diagnostic;
use crate::platform::{ImagePart, Platform, PublisherKey, get_platform};
use crate::site::{Arch, Lock, Os};

/// One version of an operating system, for one architecture.
#[derive(Clone, Debug)]
pub struct Release {
    pub os: Os,
    pub arch: Arch,
    pub version: String,
}

impl Release {
    /// Fails unless `version` is a dot-separated list of numbers, since it is used in paths, URLs and boot scripts.
    pub fn from_version(os: Os, arch: Arch, version: &str) -> Result<Self> {
        let is_number = |component: &str| !component.is_empty() && component.bytes().all(|byte| byte.is_ascii_digit());
        ensure!(
            version.split('.').all(is_number),
            "`{}` is not a version of {os}",
            version.escape_debug()
        );
        Ok(Self {
            os,
            arch,
            version: version.into(),
        })
    }

    pub fn from_lock(lock: &Lock, os: Os, arch: Arch) -> Result<Self> {
        let Some(version) = lock.os.get(&os) else {
            let error = Diagnostic::create_error(format!("the lock has no version of {os}"));
            bail!(error.with_help("run `firesteel fetch`"));
        };
        Self::from_version(os, arch, version)
    }

    pub fn get_platform(&self) -> &'static Platform {
        get_platform(self.os)
    }

    /// Returns the path of `part` relative to the cache. Flatcar's installer requires the version as the last directory.
    pub fn get_cache_path(&self, part: ImagePart) -> String {
        let file_name = self.get_file_name(part);
        format!("{}/{}/{}/{file_name}", self.os, self.arch, self.version)
    }

    pub fn get_url(&self, part: ImagePart) -> String {
        let release_url = (self.get_platform().format_release_url)(&self.version, self.arch);
        format!("{release_url}/{}", self.get_file_name(part))
    }

    /// Returns the URL of the detached signature of `part`. For [`ImagePart::Signature`], that is the part's own URL.
    pub fn get_signature_url(&self, part: ImagePart) -> String {
        if part == ImagePart::Signature {
            self.get_url(part)
        } else {
            self.get_url(part) + ".sig"
        }
    }

    pub fn get_publisher_key(&self) -> PublisherKey<'static> {
        (self.get_platform().get_publisher_key)(&self.version)
    }

    pub fn get_file_name(&self, part: ImagePart) -> String {
        (self.get_platform().format_image_file_name)(&self.version, self.arch, part)
    }
}
