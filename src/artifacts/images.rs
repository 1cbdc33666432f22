//! Downloads operating system images into the cache that all of a user's sites share.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use tracing::{debug, info};

use super::release::Release;
use super::signature::{Keyring, UntrustedSignature, verify_signature};
use crate::clients::http::{ContentMismatch, HttpClient, hash_file, verify_digest};
use crate::diagnostic::Diagnostic;
use crate::files::{self, Access};
use crate::model::SiteModel;
use crate::platform::{ImagePart, get_platform, iter_platforms};
use crate::process;
use crate::site::{Arch, Lock, Os, Sha256};

/// The kinds of image that [`list_required_images`] includes.
#[derive(Clone, Copy)]
pub struct ImageSelection {
    pub includes_vm_disks: bool,
    pub includes_network_boot: bool,
}

impl ImageSelection {
    pub const ALL: Self = Self {
        includes_vm_disks: true,
        includes_network_boot: true,
    };

    /// Returns the selected images of `os`, in download order.
    pub fn list_parts(self, os: Os) -> Vec<ImagePart> {
        let mut parts = Vec::new();
        if self.includes_vm_disks {
            parts.push(ImagePart::Disk);
        }
        if self.includes_network_boot {
            parts.extend(get_platform(os).network_boot_parts);
        }
        parts
    }
}

/// Returns the images in `selection` that the machines of `model` use, in download order.
pub fn list_required_images(model: &SiteModel, selection: ImageSelection) -> Result<Vec<(Os, Arch, ImagePart)>> {
    let mut systems = BTreeSet::new();
    for entry in &model.entries {
        let machine = model.resolve_machine(entry)?;
        systems.insert((machine.os, machine.arch));
    }
    let mut images = Vec::new();
    for (os, arch) in systems {
        images.extend(selection.list_parts(os).into_iter().map(|part| (os, arch, part)));
    }
    Ok(images)
}

/// Returns the absolute path of the image cache. The cache holds no secrets, so a boot server may publish it.
pub fn find_cache_directory() -> Result<PathBuf> {
    let read_variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let directory = if let Some(directory) = read_variable("FIRESTEEL_CACHE") {
        PathBuf::from(directory)
    } else if let Some(cache_home) = read_variable("XDG_CACHE_HOME") {
        Path::new(&cache_home).join("firesteel")
    } else if let Some(home) = std::env::home_dir() {
        home.join(".cache/firesteel")
    } else {
        let error = Diagnostic::create_error("cannot locate the image cache: the home directory is unknown");
        bail!(error.with_help("set FIRESTEEL_CACHE"));
    };
    Ok(std::path::absolute(directory)?)
}

/// Removes every OS version and image digest from `lock`, so that the next fetch selects the current releases.
pub fn unlock_releases(lock: &mut Lock) {
    let is_image_url = |url: &str| iter_platforms().any(|platform| url.starts_with(platform.base_url));
    lock.os.clear();
    lock.digests.retain(|url, _| !is_image_url(url));
}

pub struct ImageFetcher {
    pub cache_directory: PathBuf,
    pub client: HttpClient,
    /// Keys that the user trusts in addition to the publishers' keys.
    pub user_keyring: Keyring,
}

impl ImageFetcher {
    /// Returns the path of the verified image in the cache, and records its version and digest in `lock`.
    ///
    /// A digest is added to `lock` only after the file's signature has been verified; a locked digest replaces that
    /// check. A compressed disk is decompressed. [`ImagePart::Signature`] is verified against the cached
    /// [`ImagePart::Payload`], which must be fetched first.
    pub fn fetch_image(&self, lock: &mut Lock, os: Os, arch: Arch, part: ImagePart) -> Result<PathBuf> {
        let release = self.resolve_release(lock, os, arch)?;
        let url = release.get_url(part);
        let path = self.cache_directory.join(release.get_cache_path(part));
        let directory = files::get_parent_directory(&path);
        files::create_directory(directory)?;
        let _directory_lock = files::lock_directory(directory)?;

        let locked_digest = lock.digests.get(&url).copied();
        let decompressed_path = url.ends_with(".xz").then(|| path.with_extension(""));
        if let Some(disk_path) = &decompressed_path
            && let Some(digest) = locked_digest
            && is_decompressed_from(disk_path, digest)
        {
            return Ok(disk_path.clone());
        }
        let digest = match locked_digest {
            Some(digest) => self.fetch_by_digest(&url, &path, digest)?,
            None => self
                .fetch_by_signature(&release, part, &path)
                .map_err(attach_signature_help)?,
        };
        lock.digests.insert(url, digest);

        let Some(disk_path) = decompressed_path else {
            return Ok(path);
        };
        if !is_decompressed_from(&disk_path, digest) {
            decompress_disk(&path, digest, &disk_path)?;
        }
        Ok(disk_path)
    }

    /// Returns the release in `lock`. If `lock` has none for `os`, locks the current stable release.
    fn resolve_release(&self, lock: &mut Lock, os: Os, arch: Arch) -> Result<Release> {
        if lock.os.contains_key(&os) {
            return Release::from_lock(lock, os, arch);
        }
        let platform = get_platform(os);
        let url = (platform.format_current_version_url)(arch);
        debug!(%url, "fetching current version");
        let document = self.client.get_text(&url)?;
        let version = (platform.parse_current_version)(&document, arch);
        let version = version.with_context(|| format!("cannot read the current version of {os} from {url}"))?;
        let release = Release::from_version(os, arch, &version)?;
        debug!(%os, %version, "selected the current stable release");
        lock.os.insert(os, version);
        Ok(release)
    }

    fn fetch_by_digest(&self, url: &str, path: &Path, expected: Sha256) -> Result<Sha256> {
        self.fetch_file(url, path, |file| {
            verify_digest(file, expected)?;
            Ok(expected)
        })
    }

    fn fetch_by_signature(&self, release: &Release, part: ImagePart, path: &Path) -> Result<Sha256> {
        let url = release.get_url(part);
        let signature_url = release.get_signature_url(part);
        debug!(url = %signature_url, "fetching signature");
        let signature = self.client.get_bytes(&signature_url)?;
        let publisher_key = release.get_publisher_key();
        let fetch_key_file = |url: &str| {
            debug!(%url, "fetching publisher key");
            self.client.get_bytes(url)
        };
        let verify_file =
            |file: &Path| verify_signature(file, &signature, &self.user_keyring, &publisher_key, fetch_key_file);
        if part == ImagePart::Signature {
            let payload_path = self.cache_directory.join(release.get_cache_path(ImagePart::Payload));
            verify_file(&payload_path).with_context(|| format!("cannot verify {url}"))?;
            return self.fetch_by_digest(&url, path, Sha256::from_contents(&signature));
        }
        self.fetch_file(&url, path, |file| {
            verify_file(file)?;
            hash_file(file)
        })
    }

    /// Downloads `url` to `path`, unless `verify_file` accepts the existing file. Returns the file's digest.
    fn fetch_file(&self, url: &str, path: &Path, verify_file: impl Fn(&Path) -> Result<Sha256>) -> Result<Sha256> {
        if path.exists() {
            debug!(path = %path.display(), "verifying cached image");
            match verify_file(path) {
                Err(error) if error.is::<ContentMismatch>() => {
                    info!("The cached file {} failed verification.", path.display());
                }
                result => return result.with_context(|| format!("cannot verify {}", path.display())),
            }
        }
        info!("Downloading {url}");
        let digest = self.client.download_file(url, path, verify_file)?;
        set_public_mode(path)?;
        Ok(digest)
    }
}

/// Converts an [`UntrustedSignature`] to a diagnostic that has the context of `error` and a help text.
fn attach_signature_help(error: anyhow::Error) -> anyhow::Error {
    let Some(cause) = error.downcast_ref::<UntrustedSignature>() else {
        return error;
    };
    let diagnostic = Diagnostic::create_error(format!("{error:#}"));
    diagnostic.with_help(cause.get_help()).into()
}

/// Whether `disk_path` still holds the bytes that [`decompress_disk`] wrote from the archive with `archive_digest`.
fn is_decompressed_from(disk_path: &Path, archive_digest: Sha256) -> bool {
    let digests = fs::read_to_string(get_digests_path(disk_path)).unwrap_or_default();
    let Some(disk_digest) = digests.strip_prefix(&format!("{archive_digest} ")) else {
        return false;
    };
    disk_digest
        .parse()
        .is_ok_and(|expected| verify_digest(disk_path, expected).is_ok())
}

/// Decompresses `archive_path` to `disk_path`. Keeps the archive, since other sites must verify its signature.
fn decompress_disk(archive_path: &Path, archive_digest: Sha256, disk_path: &Path) -> Result<()> {
    let partial_path = disk_path.with_added_extension("part");
    let partial_file =
        File::create(&partial_path).with_context(|| format!("cannot write {}", partial_path.display()))?;
    let mut command = Command::new("xz");
    command.args(["--decompress", "--stdout"]).arg(archive_path);
    process::run_command(command.stdout(partial_file))?;

    let digests = format!("{archive_digest} {}", hash_file(&partial_path)?);
    set_public_mode(&partial_path)?;
    fs::rename(&partial_path, disk_path).with_context(|| format!("cannot write {}", disk_path.display()))?;
    files::write_atomically(&get_digests_path(disk_path), digests, Access::Public)
}

/// Returns the path of the file that holds the digests of the archive and of `disk_path`.
fn get_digests_path(disk_path: &Path) -> PathBuf {
    disk_path.with_added_extension("digests")
}

fn set_public_mode(path: &Path) -> Result<()> {
    let permissions = Permissions::from_mode(Access::Public as u32);
    fs::set_permissions(path, permissions).with_context(|| format!("cannot set the mode of {}", path.display()))
}
