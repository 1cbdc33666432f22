//! Creates VM disks with `qemu-img`.
//!
//! No disk depends on a file outside its site's state directory, because caches and temporary directories are purged.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::state::{RELATIVE_STATE_PATH, StateDirectory, Vm};
use crate::diagnostic::Diagnostic;
use crate::files::{self, Access};
use crate::process;
use crate::site::Sha256;

/// Both systems grow their root file system to fill the disk, and container images need the space.
const MIN_DISK_BYTES: u64 = 20 << 30;

const COMPRESSED_FILE_EXTENSIONS: [&str; 4] = ["xz", "bz2", "gz", "zst"];

/// The output of `qemu-img info`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct DiskImage {
    #[serde(rename = "filename")]
    path: PathBuf,
    format: String,
    virtual_size: u64,
    backing_filename: Option<PathBuf>,
}

impl DiskImage {
    pub fn inspect_file(path: &Path) -> Result<Self> {
        let context = || format!("cannot read {}", path.display());
        let path = path.canonicalize().with_context(context)?;
        let extension = path.extension().unwrap_or_default();
        if COMPRESSED_FILE_EXTENSIONS
            .iter()
            .any(|compressed| extension == *compressed)
        {
            let message = format!("the disk image {} is compressed", path.display());
            bail!(Diagnostic::create_error(message).with_help("decompress it first"));
        }
        tracing::debug!("inspecting the disk image {}", path.display());
        let json = process::run_command(create_qemu_img_command(&["info", "--output=json"]).arg(path))?;
        Ok(serde_json::from_str(&json)?)
    }

    /// Creates a copy-on-write disk at `disk_path`, which must be in a VM's directory under `state`.
    pub fn create_overlay(&self, state: &StateDirectory, disk_path: &Path) -> Result<()> {
        let backing_path = self.store_backing_image(state)?;
        let mut command = create_qemu_img_command(&["create", "-q", "-f", "qcow2", "-F", "qcow2", "-b"]);
        process::run_command(command.arg(backing_path).arg(disk_path).arg(self.format_disk_size()))?;
        Ok(())
    }

    /// Creates a disk without a backing image at `disk_path`.
    pub fn create_standalone_disk(&self, disk_path: &Path) -> Result<()> {
        self.convert_to_qcow2(disk_path)?;
        let mut command = create_qemu_img_command(&["resize", "-f", "qcow2"]);
        process::run_command(command.arg(disk_path).arg(self.format_disk_size()))?;
        Ok(())
    }

    /// Copies the image into `state`, once for all of its VMs.
    ///
    /// Returns the copy's path relative to a VM's directory, so that the site can be moved.
    fn store_backing_image(&self, state: &StateDirectory) -> Result<PathBuf> {
        let directory = state.get_image_directory();
        let path = directory.join(format!("{}.qcow2", self.compute_cache_key()?));
        if !path.exists() {
            files::create_directory(&directory)?;
            let staged_image = files::stage_file(&path, "", Access::Private)?;
            self.convert_to_qcow2(staged_image.path())?;
            let context = || format!("cannot write {}", path.display());
            staged_image.as_file().sync_all().with_context(context)?;
            staged_image.persist(&path)?;
        }
        Ok(Path::new(RELATIVE_STATE_PATH).join(path.strip_prefix(&state.path)?))
    }

    /// Returns a digest of the image's path, size and modification time.
    fn compute_cache_key(&self) -> Result<Sha256> {
        let context = || format!("cannot read {}", self.path.display());
        let metadata = self.path.metadata().with_context(context)?;
        let identity = (self.path.to_string_lossy(), metadata.len(), metadata.modified()?);
        Ok(Sha256::from_contents(serde_json::to_vec(&identity)?))
    }

    fn convert_to_qcow2(&self, output_path: &Path) -> Result<()> {
        tracing::debug!("converting {} to {}", self.path.display(), output_path.display());
        let mut command = create_qemu_img_command(&["convert", "-f", &self.format, "-O", "qcow2"]);
        process::run_command(command.arg(&self.path).arg(output_path))?;
        Ok(())
    }

    /// Returns the size in bytes of a disk that is created from this image.
    fn format_disk_size(&self) -> String {
        self.virtual_size.max(MIN_DISK_BYTES).to_string()
    }
}

/// Copies the backing image of the stopped `vm` into `state` if its path is absolute, such as a path in the cache.
pub fn migrate_backing_image(state: &StateDirectory, vm: &Vm) -> Result<()> {
    let disk_path = vm.get_disk_path();
    if !disk_path.exists() {
        return Ok(());
    }
    let disk = DiskImage::inspect_file(&disk_path)?;
    let Some(external_path) = disk.backing_filename.filter(|path| path.is_absolute()) else {
        return Ok(());
    };
    let context = || format!("cannot open the backing image of {}", vm.name);
    let external_image = DiskImage::inspect_file(&external_path).with_context(context)?;
    let backing_path = external_image.store_backing_image(state)?;

    // `Vm::prepare_files` infers from the modification time whether the disk has booted.
    let modified_at = disk_path.metadata()?.modified()?;
    let mut command = create_qemu_img_command(&["rebase", "-u", "-f", "qcow2", "-F", "qcow2", "-b"]);
    process::run_command(command.arg(backing_path).arg(&disk_path))?;
    File::open(&disk_path)?.set_modified(modified_at)?;
    Ok(())
}

pub fn create_qemu_img_command(arguments: &[&str]) -> Command {
    let mut command = Command::new("qemu-img");
    command.args(arguments);
    command
}
