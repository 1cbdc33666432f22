//! Compiles a site for test VMs, with separate keys and an isolated network, and prepares the VMs' files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use time::OffsetDateTime;

use super::disk::{self, DiskImage};
use super::hardware::Hardware;
use super::network::{self, Uplink, VmNetwork};
use super::owner::Owner;
use super::state::{Ports, StateDirectory, Vm};
use crate::compile::{CompiledMachine, deduplicate_diagnostics};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::files::{self, Access};
use crate::load;
use crate::model::{Cluster, Machine};
use crate::pki::{Credential, Secrets, StoredSecrets};
use crate::project::{self, Project, ProjectPaths, log_warnings};
use crate::site::{Arch, Name, Os, UserSecrets};

/// Fetches and verifies an official disk image, records it in the project's lock, and returns its path.
type FetchImage<'a> = dyn Fn(&mut Project, Os, Arch) -> Result<PathBuf> + 'a;

pub struct VmOptions<'a> {
    pub hardware: Hardware,
    /// A disk image that replaces the official image of every machine.
    pub image_path: Option<PathBuf>,
    pub fetch_official_image: Box<FetchImage<'a>>,
}

/// How the VMs reach hosts outside the site.
#[derive(Clone, Copy, PartialEq)]
pub enum ExternalAccess {
    /// QEMU or libvirt acts as the site's gateway.
    SiteGateway,
    /// Each VM gets an additional NIC.
    Uplink,
}

pub struct VmSite<'a> {
    pub cluster: Cluster,
    pub secrets: Secrets,
    pub uplink: Uplink,
    pub owner: Owner,
    pub state: &'a StateDirectory,
    project: Project,
    /// The paths of the official images that have been fetched and verified.
    official_images: BTreeMap<(Os, Arch), PathBuf>,
}

impl<'a> VmSite<'a> {
    /// Compiles and verifies every machine. Also returns those in `selected_names`, or all of them if it is empty.
    pub fn compile_site(
        paths: &ProjectPaths,
        state: &'a StateDirectory,
        selected_names: &[Name],
        external_access: ExternalAccess,
    ) -> Result<(Self, Vec<CompiledMachine>)> {
        let project = Project::open_site(paths)?;
        let _state_lock = state.acquire_lock()?;
        let secrets = load_vm_secrets(&project, state)?;
        let ssh_key = state.ensure_ssh_key()?;

        let mut compiler = project.create_compiler(&secrets, &secrets.user)?;
        for name in selected_names {
            compiler.model.find_entry(name)?;
        }
        let owner = Owner::from_site(&compiler.model.cluster.name, &project.lock.former_names, state)?;
        let help = "in a copy of a site, delete that directory to get new VMs and keys";
        owner.record_ownership(&state.path, help)?;

        let vm_network = VmNetwork::isolate_site(&mut compiler.model)?;
        let uplink = vm_network.select_uplink()?;
        compiler.adapt_machine = Box::new({
            let vm_network = vm_network.clone();
            move |machine| {
                machine.ssh_keys.push(ssh_key.clone());
                vm_network.adapt_machine(machine);
                if external_access == ExternalAccess::Uplink {
                    network::add_uplink(machine, uplink);
                }
            }
        });
        let compiled_site = compiler.compile_all_machines(|compiled| compiled)?;
        let mut machines = compiled_site.output;

        let mut isolation_errors = Diagnostics::default();
        for compiled in &machines {
            isolation_errors.collect_errors(vm_network.check_flags(&compiled.machine));
        }
        deduplicate_diagnostics(isolation_errors, &secrets.user).convert_to_result(())?;
        log_warnings(&compiled_site.warnings);

        machines.retain(|compiled| selected_names.is_empty() || selected_names.contains(&compiled.machine.name));
        let site = Self {
            cluster: compiler.into_cluster(),
            secrets,
            uplink,
            owner,
            state,
            project,
            official_images: BTreeMap::new(),
        };
        Ok((site, machines))
    }

    /// Like [`Self::compile_site`], for the machine `name` without an uplink.
    pub fn compile_for_machine(
        paths: &ProjectPaths,
        state: &'a StateDirectory,
        name: &Name,
    ) -> Result<(Self, CompiledMachine)> {
        let names = std::slice::from_ref(name);
        let (site, mut machines) = Self::compile_site(paths, state, names, ExternalAccess::SiteGateway)?;
        Ok((site, machines.pop().expect("compile_site fails for an unknown name")))
    }

    /// Returns the image from which the disk of `machine` is created. Fetches each official image at most once.
    pub fn resolve_image(&mut self, options: &VmOptions, machine: &Machine) -> Result<DiskImage> {
        if let Some(path) = &options.image_path {
            return DiskImage::inspect_file(path);
        }
        let image_key = (machine.os, machine.arch);
        if !self.official_images.contains_key(&image_key) {
            let path = (options.fetch_official_image)(&mut self.project, machine.os, machine.arch)?;
            self.official_images.insert(image_key, path);
        }
        DiskImage::inspect_file(&self.official_images[&image_key])
    }

    /// Gives the stopped VM of `compiled` its config, its ports and a copy-on-write disk.
    pub fn prepare_overlay(&mut self, options: &VmOptions, compiled: &CompiledMachine, ports: Ports) -> Result<()> {
        let state = self.state;
        let vm = state.get_vm(&compiled.machine.name);
        disk::migrate_backing_image(state, &vm)?;
        prepare_qemu_files(&vm, compiled, ports, |disk_path| {
            let image = self.resolve_image(options, &compiled.machine)?;
            image.create_overlay(state, disk_path)
        })
    }

    /// Writes an administrator's kubeconfig for `server_url` to `path`, and returns its credential.
    pub fn write_kubeconfig(&self, path: &Path, server_url: &str) -> Result<Credential> {
        let credential = self.secrets.issue_admin_credential(OffsetDateTime::now_utc());
        // The suffix keeps a merge with the real cluster's kubeconfig from replacing that cluster's entries.
        let context_name = format!("{}-vm", self.cluster.name);
        let kubeconfig = self.secrets.render_kubeconfig(&context_name, server_url, &credential);
        files::write_atomically(path, kubeconfig, Access::Private)?;
        Ok(credential)
    }
}

/// Loads or generates the VMs' keys. The site's secrets contribute only user values, such as a registry password.
fn load_vm_secrets(project: &Project, state: &StateDirectory) -> Result<Secrets> {
    let new_secrets = project::generate_secrets(UserSecrets::default());
    let mut secrets = load::secrets::create_secrets(&state.get_secrets_path(), &new_secrets)?.secrets;
    let mut user_secrets = match project.read_secrets()? {
        StoredSecrets::Keys(site_secrets) => site_secrets.user,
        StoredSecrets::NoKeys(user_secrets) => user_secrets,
    };
    // The values in the VMs' secrets file take precedence.
    user_secrets.append(&mut secrets.user);
    secrets.user = user_secrets;
    Ok(secrets)
}

/// Calls [`Vm::prepare_files`] for a VM in the state directory, and warns if its disk is stale.
pub fn prepare_qemu_files(
    vm: &Vm,
    compiled: &CompiledMachine,
    ports: Ports,
    create_disk: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let record = vm.prepare_files(compiled.config.to_json().as_ref(), ports, create_disk)?;
    if record.is_stale {
        let help = format!("run `firesteel vm down --wipe {}`, and start the VM again", vm.name);
        warn_about_stale_disk(vm, help);
    }
    Ok(())
}

pub fn warn_about_stale_disk(vm: &Vm, help: String) {
    let message = format!("the disk of {} was provisioned from an older config", vm.name);
    let warning = Diagnostic::create_warning(message)
        .with_note("Ignition runs only on a disk's first boot")
        .with_help(help);
    log_warnings(&[warning]);
}

/// Returns the URL of an API server that is forwarded to `host_port`.
pub fn format_forwarded_api_url(host_port: u16) -> String {
    format!("https://127.0.0.1:{host_port}")
}
