//! Reads and updates the secrets file, which may be standard input.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::diagnostic::{Diagnostic, Source};
use crate::files::{self, Access};
use crate::pki::{self, Secrets, StoredSecrets};

const MAX_BYTES: u64 = 16 << 20;

/// Reads the secrets at `path`. A missing file counts as empty. Standard input can be read only once.
pub fn read_secrets(path: &Path) -> Result<StoredSecrets> {
    parse_secrets(path, read_text(path)?)
}

pub struct CreatedSecrets {
    pub secrets: Secrets,
    /// False if the file already had keys. `secrets` then holds those keys.
    pub is_new: bool,
}

/// Appends the keys of `new_secrets` to the file at `path`, creating it if necessary. Existing keys are never replaced.
pub fn create_secrets(path: &Path, new_secrets: &Secrets) -> Result<CreatedSecrets> {
    // If `path` is a symbolic link, its target is replaced.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let is_special_file = target.symlink_metadata().is_ok_and(|metadata| !metadata.is_file());
    if files::is_stdin(path) || is_special_file {
        let name = format_input_name(path);
        bail!("{name} has no keys, and new keys cannot be stored there: it is not a regular file");
    }
    let _lock = lock_parent_directory(&target)?;
    let mut text = read_text(path)?;
    if let StoredSecrets::Keys(secrets) = parse_secrets(path, text.clone())? {
        return Ok(CreatedSecrets {
            secrets: *secrets,
            is_new: false,
        });
    }
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text += &new_secrets.serialize_keys();
    let Ok(StoredSecrets::Keys(secrets)) = parse_secrets(path, text.clone()) else {
        let error = Diagnostic::create_error(format!("cannot append keys to {}", format_input_name(path)))
            .with_help("write `user:` at the start of a line, and remove any `...` line after it");
        return Err(error.into());
    };
    files::write_durably(&target, text, Access::Private)?;
    Ok(CreatedSecrets {
        secrets: *secrets,
        is_new: true,
    })
}

/// Sets the cluster name in the secrets file at `path`, and preserves the rest of its text.
///
/// Returns false if the file cannot be replaced, or was reformatted so that the name cannot be edited in place.
pub fn set_cluster_name(path: &Path, cluster: &str) -> Result<bool> {
    let target = fs::canonicalize(path)?;
    let metadata = target.metadata()?;
    let directory = files::get_parent_directory(&target);
    if metadata.permissions().readonly() || !files::is_writable(&target) || !files::is_writable(directory) {
        return Ok(false);
    }
    let _lock = lock_parent_directory(&target)?;
    let Some(text) = pki::replace_cluster_name(&read_text(path)?, cluster) else {
        return Ok(false);
    };
    match files::write_durably(&target, text, Access::Private) {
        // A file that is a mount point cannot be replaced.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::ResourceBusy) => return Ok(false),
        result => result?,
    }
    // `serve` may run as root, and the file must stay readable by its owner.
    if target.metadata()?.uid() != metadata.uid() {
        chown(&target, Some(metadata.uid()), Some(metadata.gid()))
            .with_context(|| format!("cannot restore the owner of {}", path.display()))?;
    }
    Ok(true)
}

/// Locks the directory of `path`, because the file itself is about to be replaced or does not exist.
fn lock_parent_directory(path: &Path) -> Result<File> {
    files::lock_directory(files::get_parent_directory(path)).with_context(|| format!("cannot write {}", path.display()))
}

/// Returns an empty string if the file does not exist.
fn read_text(path: &Path) -> Result<String> {
    let name = format_input_name(path);
    tracing::debug!("reading secrets from {name}");
    let result = if files::is_stdin(path) {
        io::read_to_string(io::stdin().take(MAX_BYTES + 1))
    } else {
        File::open(path).and_then(|file| io::read_to_string(file.take(MAX_BYTES + 1)))
    };
    let text = match result {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        result => result.with_context(|| format!("cannot read {name}"))?,
    };
    ensure!(
        text.len() as u64 <= MAX_BYTES,
        "{name} exceeds the limit of {} MiB",
        MAX_BYTES >> 20
    );
    Ok(text)
}

fn parse_secrets(path: &Path, text: String) -> Result<StoredSecrets> {
    let source = Source::from_text(format_input_name(path), text);
    Ok(StoredSecrets::parse_yaml(source)?)
}

fn format_input_name(path: &Path) -> String {
    if files::is_stdin(path) {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn generate_secrets() -> Secrets {
        Secrets::generate_random(time::OffsetDateTime::now_utc())
    }

    #[test]
    fn creates_one_private_file_under_concurrency() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("secrets.yaml");
        let results = std::thread::scope(|scope| {
            [(); 8]
                .map(|()| scope.spawn(|| create_secrets(&path, &generate_secrets()).unwrap()))
                .map(|thread| thread.join().unwrap())
        });
        assert_eq!(results.iter().filter(|result| result.is_new).count(), 1);
        let text = fs::read_to_string(&path).unwrap();
        assert!(results.iter().all(|result| result.secrets.serialize_keys() == text));
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }

    #[test]
    fn appends_keys_to_existing_text_through_symlink() {
        let directory = tempfile::tempdir().unwrap();
        let link = directory.path().join("secrets.yaml");
        let file = directory.path().join("vault.yaml");
        let original_text = "# mine\nuser:\n  registry: 's3cret' # rotated in May";
        fs::write(&file, original_text).unwrap();
        symlink(&file, &link).unwrap();
        assert_eq!(
            create_secrets(&link, &generate_secrets()).unwrap().secrets.user["registry"],
            "s3cret"
        );
        assert!(link.is_symlink());
        assert!(fs::read_to_string(&file).unwrap().starts_with(original_text));
        assert!(matches!(read_secrets(&link).unwrap(), StoredSecrets::Keys(_)));
    }

    #[test]
    fn keeps_file_unchanged_if_keys_cannot_be_appended() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("secrets.yaml");
        for original_text in ["{user: {a: b}}\n", "format: 1\n"] {
            fs::write(&path, original_text).unwrap();
            assert!(create_secrets(&path, &generate_secrets()).is_err());
            assert_eq!(fs::read_to_string(&path).unwrap(), original_text);
        }
    }
}
