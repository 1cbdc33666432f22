//! Runs programs on the host, and names the package to install if one is missing.

use std::io::{self, ErrorKind};
use std::process::Command;

use anyhow::{Result, anyhow, ensure};

use crate::diagnostic::Diagnostic;

/// The names of one package on Debian and Ubuntu, on Fedora, and in Homebrew.
pub type PackageNames = [&'static str; 3];

fn find_package_names(program: &str) -> Option<PackageNames> {
    Some(match program {
        "getfacl" | "setfacl" => ["acl", "acl", "acl"],
        "gpgv" => ["gpgv", "gnupg2", "gnupg"],
        "qemu-img" => ["qemu-utils", "qemu-img", "qemu"],
        "qemu-system-aarch64" => ["qemu-system-arm", "qemu-system-aarch64", "qemu"],
        "qemu-system-x86_64" => ["qemu-system-x86", "qemu-system-x86", "qemu"],
        "ssh" => ["openssh-client", "openssh-clients", "openssh"],
        "ssh-keygen" => ["openssh-client", "openssh", "openssh"],
        "xz" => ["xz-utils", "xz", "xz"],
        _ => return None,
    })
}

/// Runs `command` to completion and returns its standard output. Fails if the exit status is not zero.
pub fn run_command(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    // Arguments are not logged, because they could contain secrets.
    tracing::debug!("running {program}");
    let output = command.output().map_err(|error| create_spawn_error(command, error))?;
    tracing::debug!("{program} ended with {}", output.status);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {}", stderr.trim());
    Ok(String::from_utf8_lossy_owned(output.stdout))
}

/// Converts the `error` from spawning `command`. For a missing program, the result names its package.
pub fn create_spawn_error(command: &Command, error: io::Error) -> anyhow::Error {
    let program = command.get_program().to_string_lossy();
    if error.kind() == ErrorKind::NotFound
        && let Some(package_names) = find_package_names(&program)
    {
        return create_missing_package_error(&program, package_names);
    }
    anyhow!("cannot run {program}: {error}")
}

/// Returns a [`Diagnostic`] for the missing program or file `dependency`.
pub fn create_missing_package_error(dependency: &str, package_names: PackageNames) -> anyhow::Error {
    let [debian, fedora, homebrew] = package_names;
    let help = format!("install {debian} (Debian, Ubuntu), {fedora} (Fedora) or {homebrew} (Homebrew)");
    Diagnostic::create_error(format!("{dependency} is not installed"))
        .with_help(help)
        .into()
}
