//! The directories in which libvirt VMs keep their disks and configs. libvirt's QEMU user must be able to enter them.

use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};
use rustix::process::geteuid;

use super::state::Vm;
use crate::diagnostic::Diagnostic;
use crate::files;
use crate::process;
use crate::project::log_warnings;
use crate::render::escape::escape_shell_word;
use crate::site::Name;

/// The user that libvirt runs QEMU as: on Debian and Ubuntu, and on Fedora.
const QEMU_USERS: [&str; 2] = ["libvirt-qemu", "qemu"];

/// Other users can traverse the directory, but not list it.
const DIRECTORY_MODE: u32 = 0o711;
const OTHERS_SEARCH_BIT: u32 = 0o001;

/// Creates the directory of `machine` under the default parent directory, and makes it accessible to libvirt.
pub fn create_default_vm_directory(cluster: &Name, machine: &Name) -> Result<Vm> {
    let parent_directory = find_default_directory(cluster)?;
    if let Some(legacy_directory) = find_legacy_directory(cluster, machine) {
        let vm = create_vm_directory(&legacy_directory, machine)?;
        let message = format!(
            "the disk of {machine} is in {}, a temporary directory from which the host may delete old files",
            vm.directory.display()
        );
        let help = format!(
            "shut down and undefine {cluster}-{machine}, move that directory to {}, and run this command again",
            parent_directory.join(&**machine).display()
        );
        log_warnings(&[Diagnostic::create_warning(message).with_help(help)]);
        return Ok(vm);
    }
    let vm = create_vm_directory(&parent_directory, machine)?;
    grant_search_permission(&vm.directory)?;
    Ok(vm)
}

/// Creates the directory of `machine` under `parent_directory`.
///
/// The files in it stay private. libvirt transfers their ownership to its QEMU user when the domain starts.
pub fn create_vm_directory(parent_directory: &Path, machine: &Name) -> Result<Vm> {
    let vm = Vm::from_parent_directory(&std::path::absolute(parent_directory)?, machine);
    // libvirt passes the path to QEMU without escaping its commas.
    let is_unsupported = |character: char| character == ',' || character.is_control();
    if vm.directory.to_str().is_none_or(|path| path.contains(is_unsupported)) {
        let message = format!("libvirt cannot read a config from {}", vm.directory.display());
        bail!(Diagnostic::create_error(message).with_help("choose a --dir with no comma in its path"));
    }
    for directory in [parent_directory, &vm.directory] {
        let is_new = directory.symlink_metadata().is_err();
        files::create_directory(directory)?;
        if !is_owned_by_current_user(&directory.symlink_metadata()?) {
            let message = format!("{} belongs to another user", directory.display());
            bail!(Diagnostic::create_error(message).with_help("choose another --dir"));
        }
        if is_new {
            fs::set_permissions(directory, Permissions::from_mode(DIRECTORY_MODE))?;
        }
    }
    Ok(vm)
}

fn find_default_directory(cluster: &Name) -> Result<PathBuf, Diagnostic> {
    if geteuid().is_root() {
        return Ok(format!("/var/lib/libvirt/images/firesteel-{cluster}").into());
    }
    let xdg_data_home = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from);
    let data_home = match (xdg_data_home, std::env::home_dir()) {
        (Some(path), _) if path.is_absolute() => path,
        (_, Some(home_directory)) => home_directory.join(".local/share"),
        (_, None) => {
            return Err(Diagnostic::create_error("neither XDG_DATA_HOME nor HOME is set").with_help("pass --dir"));
        }
    };
    Ok(data_home.join("firesteel/libvirt").join(&**cluster))
}

/// Returns the former default directory if it holds this user's disk of `machine`. A defined domain may reference it.
fn find_legacy_directory(cluster: &Name, machine: &Name) -> Option<PathBuf> {
    let directory = PathBuf::from(format!("/var/tmp/firesteel-{}-{cluster}", geteuid().as_raw()));
    let is_owned = is_owned_by_current_user(&directory.symlink_metadata().ok()?);
    let disk_path = Vm::from_parent_directory(&directory, machine).get_disk_path();
    (is_owned && disk_path.exists()).then_some(directory)
}

fn is_owned_by_current_user(metadata: &Metadata) -> bool {
    metadata.uid() == geteuid().as_raw()
}

/// Adds an ACL entry for libvirt's QEMU user to each of this user's private ancestors of `directory`, such as the home
/// directory. The entry permits traversal but not listing.
fn grant_search_permission(directory: &Path) -> Result<()> {
    let Some(user) = QEMU_USERS.into_iter().find(|user| does_user_exist(user)) else {
        return Ok(());
    };
    for ancestor in directory.canonicalize()?.ancestors() {
        let metadata = ancestor.metadata()?;
        let is_private = is_owned_by_current_user(&metadata) && metadata.mode() & OTHERS_SEARCH_BIT == 0;
        if is_private && !has_search_entry(ancestor, user)? {
            add_search_entry(ancestor, user)?;
        }
    }
    Ok(())
}

fn does_user_exist(user: &str) -> bool {
    process::run_command(Command::new("id").arg(user)).is_ok()
}

fn has_search_entry(directory: &Path, user: &str) -> Result<bool> {
    let acl = process::run_command(Command::new("getfacl").arg("--omit-header").arg(directory))?;
    let prefix = format!("user:{user}:");
    // An entry that the mask restricts ends with its effective permissions.
    Ok(acl
        .lines()
        .any(|entry| entry.starts_with(&prefix) && entry.ends_with('x')))
}

fn add_search_entry(directory: &Path, user: &str) -> Result<(), Diagnostic> {
    let path = escape_shell_word(&directory.to_string_lossy());
    let mut setfacl = Command::new("setfacl");
    setfacl.args(["--modify", &format!("user:{user}:x")]).arg(directory);
    if let Err(error) = process::run_command(&mut setfacl) {
        let message = format!("cannot grant {user} search permission on {path}: {error:#}");
        return Err(Diagnostic::create_error(message).with_help(format!("choose a --dir that {user} can access")));
    }
    tracing::info!("Granted {user} search permission on {path}. To revoke it: setfacl -x user:{user} {path}");
    Ok(())
}
