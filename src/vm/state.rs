//! The private directory of a site's test VMs: their keys, and each machine's disk, config and console log.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::concurrency::poll_until;
use super::qemu_process::QemuProcess;
use crate::diagnostic::{Diagnostic, format_suggestion};
use crate::files::{self, Access};
use crate::process;
use crate::site::layer::SshKey;
use crate::site::{Name, Sha256};

const RECORD_FORMAT: u32 = 1;
const SSH_KEY_FILE_NAME: &str = "ssh-key";
/// The path of the state directory relative to a VM's directory.
pub const RELATIVE_STATE_PATH: &str = "../..";

/// The time that a guest gets to power off before its QEMU process is terminated.
const POWER_OFF_TIMEOUT: Duration = Duration::from_secs(5);

/// These isolate a login from the user's SSH agent and known hosts.
const SSH_OPTIONS: [&str; 6] = [
    "IdentityAgent=none",
    "BatchMode=yes",
    "LogLevel=ERROR",
    "StrictHostKeyChecking=accept-new",
    "UserKnownHostsFile=known_hosts",
    "HostKeyAlias=vm",
];

pub struct StateDirectory {
    pub path: PathBuf,
}

/// The VM of one machine, and the directory that holds its files.
pub struct Vm {
    pub name: Name,
    pub directory: PathBuf,
}

/// The contents of a VM's `vm.json`.
#[derive(Clone, Serialize, Deserialize)]
pub struct VmRecord {
    format: u32,
    /// The digest of the config with which the disk first booted.
    #[serde(rename = "provisioned")]
    provisioned_digest: Sha256,
    /// The disk's initial modification time. A disk that still has this time has not booted.
    #[serde(rename = "made")]
    disk_created_at: SystemTime,
    /// Whether the site's config differed from the provisioned one when the VM was last started.
    pub is_stale: bool,
    pub ports: Ports,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Ports {
    /// The port on 127.0.0.1 that is forwarded to the guest's SSH server.
    pub ssh: Option<u16>,
    /// The port on 127.0.0.1 that is forwarded to the guest's API server.
    pub api: Option<u16>,
    /// The index of the VM's socket on the private LAN.
    #[serde(rename = "lan")]
    pub lan_socket: Option<u8>,
}

impl StateDirectory {
    /// The directory is named after the site file, so it can be found even if the site no longer compiles.
    pub fn from_site_path(site_path: &Path) -> Result<Self> {
        let parent_directory = files::get_parent_directory(site_path).join(".firesteel/vm");
        let path = parent_directory.join(site_path.file_name().unwrap_or_default());
        Ok(Self {
            path: std::path::absolute(path)?,
        })
    }

    /// Creates the directory, and excludes other commands until the returned file is dropped.
    pub fn acquire_lock(&self) -> Result<File> {
        files::create_directory(&self.path)?;
        fs::set_permissions(&self.path, Permissions::from_mode(0o700))
            .with_context(|| format!("cannot set the mode of {} to 0700", self.path.display()))?;
        files::write_atomically(&self.path.join(".gitignore"), "*\n", Access::Public)?;
        tracing::debug!("locking {}", self.path.display());
        let lock_file = File::create(self.path.join("lock"))?;
        lock_file.lock()?;
        Ok(lock_file)
    }

    pub fn get_secrets_path(&self) -> PathBuf {
        self.path.join("secrets.yaml")
    }

    pub fn get_kubeconfig_path(&self) -> PathBuf {
        self.path.join("kubeconfig")
    }

    pub fn get_libvirt_kubeconfig_path(&self) -> PathBuf {
        self.path.join("libvirt-kubeconfig")
    }

    pub fn get_private_ssh_key_path(&self) -> PathBuf {
        self.path.join(SSH_KEY_FILE_NAME)
    }

    /// Returns the directory that holds the backing images of the VMs' disks.
    pub fn get_image_directory(&self) -> PathBuf {
        self.path.join("images")
    }

    fn get_machines_directory(&self) -> PathBuf {
        self.path.join("machines")
    }

    /// Deletes the backing images if no VM remains.
    pub fn remove_unused_images(&self) -> Result<()> {
        let directory = self.get_image_directory();
        if directory.exists() && self.list_vms().is_empty() {
            remove_directory(&directory)?;
        }
        Ok(())
    }

    /// Generates the VMs' SSH key pair unless it exists, and returns the public key.
    pub fn ensure_ssh_key(&self) -> Result<SshKey> {
        let key_path = self.get_private_ssh_key_path();
        if !key_path.exists() {
            let mut generate_key = Command::new("ssh-keygen");
            generate_key.args(["-q", "-t", "ed25519", "-N", "", "-C", "firesteel-vm", "-f"]);
            process::run_command(generate_key.arg(&key_path))?;
        }
        let public_key = process::run_command(Command::new("ssh-keygen").args(["-y", "-f"]).arg(&key_path))?;
        public_key.trim().parse().map_err(anyhow::Error::msg)
    }

    /// Returns the VM of the machine `name`, whether or not its directory exists.
    pub fn get_vm(&self, name: &Name) -> Vm {
        Vm::from_parent_directory(&self.get_machines_directory(), name)
    }

    /// Returns every VM that has a directory, sorted by name, whether or not the site still lists its machine.
    pub fn list_vms(&self) -> Vec<Vm> {
        let Ok(entries) = fs::read_dir(self.get_machines_directory()) else {
            return Vec::new();
        };
        let parse_name = |entry: fs::DirEntry| entry.file_name().to_str()?.parse().ok();
        let mut names: Vec<Name> = entries.flatten().filter_map(parse_name).collect();
        names.sort();
        names.iter().map(|name| self.get_vm(name)).collect()
    }

    /// Returns the VM of the machine `name`, or fails if it has no directory.
    pub fn find_vm(&self, name: &Name) -> Result<Vm, Diagnostic> {
        let existing_vms = self.list_vms();
        if existing_vms.is_empty() {
            return Err(Diagnostic::create_error("this site has no VMs").with_help("start them with `firesteel vm up`"));
        }
        let vm = self.get_vm(name);
        if !vm.directory.is_dir() {
            let suggestion = format_suggestion(name, existing_vms.iter().map(|vm| &*vm.name));
            return Err(Diagnostic::create_error(format!("there is no VM named `{name}`")).with_help(suggestion));
        }
        Ok(vm)
    }
}

impl Vm {
    pub fn from_parent_directory(parent_directory: &Path, name: &Name) -> Self {
        Self {
            name: name.clone(),
            directory: parent_directory.join(&**name),
        }
    }

    pub fn get_disk_path(&self) -> PathBuf {
        self.directory.join("disk.qcow2")
    }

    pub fn get_config_path(&self) -> PathBuf {
        self.directory.join("config.ign")
    }

    pub fn get_console_path(&self) -> PathBuf {
        self.directory.join("console.log")
    }

    fn get_record_path(&self) -> PathBuf {
        self.directory.join("vm.json")
    }

    pub fn get_process(&self) -> QemuProcess {
        QemuProcess::from_directory(&self.directory)
    }

    pub fn is_running(&self) -> bool {
        self.get_process().is_running()
    }

    /// Returns `None` if the VM has not been prepared yet.
    pub fn read_record(&self) -> Result<Option<VmRecord>> {
        let path = self.get_record_path();
        tracing::debug!("reading {}", path.display());
        let Ok(json) = fs::read(&path) else {
            return Ok(None);
        };
        if let Ok(record) = serde_json::from_slice::<VmRecord>(&json)
            && record.format == RECORD_FORMAT
        {
            return Ok(Some(record));
        }
        let message = format!("{} is not a VM record of format {RECORD_FORMAT}", path.display());
        let help = format!("delete the VM with `firesteel vm down --wipe {}`", self.name);
        bail!(Diagnostic::create_error(message).with_help(help))
    }

    /// Returns the ports of the VM's current or last run.
    pub fn read_ports(&self) -> Result<Ports> {
        let record = self.read_record()?;
        Ok(record.map_or_default(|record| record.ports))
    }

    /// Stores `config` and `ports` for the next boot. If the VM has no disk, `create_disk` writes one to a given path.
    pub fn prepare_files(
        &self,
        config: &[u8],
        ports: Ports,
        create_disk: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<VmRecord> {
        files::create_directory(&self.directory)?;
        let config_digest = Sha256::from_contents(config);
        let disk_path = self.get_disk_path();
        let read_disk_time = || disk_path.metadata()?.modified();

        let (provisioned_digest, disk_created_at);
        if let Some(record) = self.read_record()?
            && disk_path.exists()
        {
            let has_booted = record.disk_created_at != read_disk_time()? || self.is_running();
            provisioned_digest = if has_booted {
                record.provisioned_digest
            } else {
                config_digest
            };
            disk_created_at = record.disk_created_at;
        } else {
            // The new disk will have a new SSH host key.
            files::write_atomically(&self.directory.join("known_hosts"), "", Access::Private)?;
            // qemu-img keeps the mode of an existing file.
            let staged_disk = files::stage_file(&disk_path, "", Access::Private)?;
            create_disk(staged_disk.path())?;
            staged_disk.persist(&disk_path)?;
            tracing::debug!("created {}", disk_path.display());
            provisioned_digest = config_digest;
            disk_created_at = read_disk_time()?;
        }
        let record = VmRecord {
            format: RECORD_FORMAT,
            provisioned_digest,
            disk_created_at,
            is_stale: provisioned_digest != config_digest,
            ports,
        };
        files::write_atomically(&self.get_config_path(), config, Access::Private)?;
        files::write_atomically(&self.get_record_path(), serde_json::to_vec(&record)?, Access::Private)?;
        Ok(record)
    }

    /// Returns an `ssh` command that logs in as `core` with `extra_options`, and ignores the user's SSH configuration.
    pub fn build_ssh_command(&self, extra_options: &[&str]) -> Result<Command> {
        let name = &self.name;
        if !self.is_running() {
            let help = format!("start it with `firesteel vm up {name}`");
            bail!(Diagnostic::create_error(format!("{name} is not running")).with_help(help));
        }
        let Some(port) = self.read_ports()?.ssh else {
            bail!("{name} has no forwarded SSH port");
        };
        // The paths are relative, because ssh interprets spaces and `%` in a path.
        let key_path = format!("{RELATIVE_STATE_PATH}/{SSH_KEY_FILE_NAME}");
        let mut ssh = Command::new("ssh");
        ssh.current_dir(&self.directory);
        ssh.args(["-F", "none", "-i", &key_path, "-p", &port.to_string()]);
        for option in SSH_OPTIONS.iter().chain(extra_options) {
            ssh.args(["-o", option]);
        }
        ssh.args(["--", "core@127.0.0.1"]);
        Ok(ssh)
    }

    /// Runs `command` in the guest. Returns its standard output, or `None` if the login or the command fails.
    pub fn run_ssh_command(&self, command: &str) -> Option<String> {
        let timeout_options = ["ConnectTimeout=10", "ServerAliveInterval=5"];
        let mut ssh = self.build_ssh_command(&timeout_options).ok()?;
        process::run_command(ssh.arg(command).stdin(Stdio::null())).ok()
    }

    /// Powers off the guest if it is reachable, so that it flushes its disk, and then terminates QEMU.
    pub fn shut_down(&self) -> Result<()> {
        // The connection is lost before the command can report success.
        self.run_ssh_command("sync; sudo systemctl poweroff --force");
        poll_until(POWER_OFF_TIMEOUT, || !self.is_running());
        self.get_process().terminate_process()
    }

    /// Terminates QEMU, and deletes the VM's directory with its disk.
    pub fn wipe_files(&self) -> Result<()> {
        self.get_process().terminate_process()?;
        remove_directory(&self.directory)
    }
}

pub fn remove_directory(path: &Path) -> Result<()> {
    tracing::debug!("removing {}", path.display());
    fs::remove_dir_all(path).with_context(|| format!("cannot remove {}", path.display()))
}
