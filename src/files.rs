//! Atomic file writes, locks and permissions. A reader sees the old or the new contents, never a partial file.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::{NamedTempFile, TempPath};

/// The prefix of every temporary file's name.
pub const TEMPORARY_PREFIX: &str = ".firesteel-";

/// The mode of a new file, before the umask.
#[derive(Clone, Copy)]
pub enum Access {
    /// For a file that contains a key.
    Private = 0o600,
    Public = 0o644,
}

/// Creates or replaces the file at `path`, with `bytes` as its contents.
pub fn write_atomically(path: &Path, bytes: impl AsRef<[u8]>, access: Access) -> Result<()> {
    let pending = PendingFile::from_bytes(path, bytes.as_ref(), access)?;
    pending
        .replace_atomically(path)
        .with_context(|| format_write_error(path))
}

/// Like [`write_atomically`], and syncs the file and its directory. For data that cannot be regenerated.
pub fn write_durably(path: &Path, bytes: impl AsRef<[u8]>, access: Access) -> Result<()> {
    let format_error = || format_write_error(path);
    let pending = PendingFile::from_bytes(path, bytes.as_ref(), access)?;
    pending.file.sync_all().with_context(format_error)?;
    pending.replace_atomically(path).with_context(format_error)?;
    let directory = File::open(get_parent_directory(path))?;
    directory.sync_all().with_context(format_error)
}

/// Writes `bytes` to a hidden temporary file in the directory of `path`.
///
/// The file is deleted on drop unless it is persisted. It remains if the process is killed.
pub fn stage_file(path: &Path, bytes: impl AsRef<[u8]>, access: Access) -> Result<NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .permissions(Permissions::from_mode(access as u32))
        .tempfile_in(get_parent_directory(path))
        .with_context(|| format_write_error(path))?;
    file.write_all(bytes.as_ref())
        .with_context(|| format_write_error(path))?;
    Ok(file)
}

/// A written file that is not yet at its path. A private one has no name, so a killed process leaves no copy.
pub struct PendingFile {
    file: File,
    /// Set for a public file, and on a file system without `O_TMPFILE`.
    temporary_path: Option<TempPath>,
}

impl PendingFile {
    pub fn from_bytes(path: &Path, bytes: &[u8], access: Access) -> Result<Self> {
        if let Access::Private = access
            && let Some(mut file) = create_unnamed_file(get_parent_directory(path))
        {
            file.write_all(bytes).with_context(|| format_write_error(path))?;
            return Ok(Self {
                file,
                temporary_path: None,
            });
        }
        let (file, temporary_path) = stage_file(path, bytes, access)?.into_parts();
        Ok(Self {
            file,
            temporary_path: Some(temporary_path),
        })
    }

    /// Moves the file to `path`. An unnamed file gets no temporary name, but `path` is absent between two system calls.
    pub fn unlink_and_replace(self, path: &Path) -> io::Result<()> {
        if self.temporary_path.is_none()
            && let Err(error) = fs::remove_file(path)
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error);
        }
        self.replace_atomically(path)
    }

    fn replace_atomically(self, path: &Path) -> io::Result<()> {
        tracing::debug!("writing {}", path.display());
        if let Some(temporary_path) = self.temporary_path {
            return Ok(temporary_path.persist(path)?);
        }
        match link_unnamed_file(&self.file, path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => return result,
        }
        // Only `rename` replaces an existing file, and its source needs a name.
        let create_link = |temporary_path: &Path| link_unnamed_file(&self.file, temporary_path);
        let link = tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .make_in(get_parent_directory(path), create_link)?;
        Ok(link.into_temp_path().persist(path)?)
    }
}

#[cfg(target_os = "linux")]
fn create_unnamed_file(directory: &Path) -> Option<File> {
    use std::sync::LazyLock;

    use rustix::fs::{Mode, OFlags};

    // `link_unnamed_file` needs /proc.
    static HAS_PROCFS: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/self/fd").is_dir());
    if !*HAS_PROCFS {
        return None;
    }
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let descriptor = rustix::fs::open(directory, flags, Mode::from(Access::Private as u32)).ok()?;
    Some(File::from(descriptor))
}

#[cfg(not(target_os = "linux"))]
fn create_unnamed_file(_directory: &Path) -> Option<File> {
    None
}

fn link_unnamed_file(file: &File, path: &Path) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, linkat};

    let descriptor_path = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(linkat(CWD, descriptor_path, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

/// Creates the directory at `path`, and any missing parent.
pub fn create_directory(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

/// Returns whether the input `path` denotes standard input.
pub fn is_stdin(path: &Path) -> bool {
    path == "-"
}

/// Waits for an exclusive lock on `directory`, which lasts until the result is dropped.
pub fn lock_directory(directory: &Path) -> io::Result<File> {
    tracing::debug!("locking {}", directory.display());
    let handle = File::open(directory)?;
    handle.lock()?;
    Ok(handle)
}

/// Raises this process's limit on open files to its maximum, if that is allowed. Returns the resulting limit.
pub fn raise_open_file_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limit = Rlimit {
        current: maximum,
        maximum,
    };
    let _ = setrlimit(Resource::Nofile, limit);
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Returns whether this process has write permission for `path` and its file system is not read-only.
pub fn is_writable(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
}

/// Tries to remove the group and other permissions of the file at `path`. Returns the resulting mode.
pub fn restrict_to_owner(path: &Path) -> io::Result<u32> {
    let mode = path.metadata()?.permissions().mode();
    // Some file systems ignore the call, so only the resulting mode counts.
    let _ = fs::set_permissions(path, Permissions::from_mode(mode & 0o700));
    Ok(path.metadata()?.permissions().mode() & 0o777)
}

/// Returns the parent of `path`, or `.` if `path` has only one component.
pub fn get_parent_directory(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.is_empty())
        .unwrap_or(Path::new("."))
}

fn format_write_error(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
