//! The `vm libvirt` use case: the files and XML with which libvirt runs a site's machines.

use std::path::Path;

use anyhow::Result;

use super::site::{ExternalAccess, VmOptions, VmSite, warn_about_stale_disk};
use super::state::{Ports, StateDirectory};
use super::{libvirt_storage, libvirt_xml};
use crate::project::ProjectPaths;
use crate::site::Name;

/// Returns the XML of the libvirt network for all of the site's machines.
pub fn render_libvirt_network(paths: &ProjectPaths, state: &StateDirectory) -> Result<String> {
    let (site, compiled_machines) = VmSite::compile_site(paths, state, &[], ExternalAccess::SiteGateway)?;
    let machines: Vec<_> = compiled_machines.into_iter().map(|compiled| compiled.machine).collect();
    Ok(libvirt_xml::render_network(&site.cluster, &machines))
}

/// Prepares the disk, config and kubeconfig of the machine `name`, and returns the XML of its domain.
///
/// The disk and config are stored under `storage_directory`, or else under a default directory.
pub fn prepare_libvirt_domain(
    paths: &ProjectPaths,
    state: &StateDirectory,
    name: &Name,
    storage_directory: Option<&Path>,
    options: &VmOptions,
) -> Result<String> {
    let (mut site, compiled) = VmSite::compile_for_machine(paths, state, name)?;
    let machine = &compiled.machine;
    let vm = match storage_directory {
        Some(directory) => libvirt_storage::create_vm_directory(directory, name)?,
        None => libvirt_storage::create_default_vm_directory(&site.cluster.name, name)?,
    };
    let help = "choose another `cluster.name` or --dir";
    site.owner.record_ownership(&vm.directory, help)?;

    let record = vm.prepare_files(compiled.config.to_json().as_ref(), Ports::default(), |disk_path| {
        let image = site.resolve_image(options, machine)?;
        image.create_standalone_disk(disk_path)
    })?;
    if record.is_stale {
        let help = format!("delete {}, and run this command again", vm.get_disk_path().display());
        warn_about_stale_disk(&vm, help);
    }
    let cluster = &site.cluster;
    site.write_kubeconfig(&state.get_libvirt_kubeconfig_path(), &cluster.endpoint.format_url())?;
    Ok(libvirt_xml::render_domain(
        &cluster.name,
        machine,
        &vm,
        &options.hardware,
    ))
}
