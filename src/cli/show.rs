//! `show`.

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::output::{self, Format, format_table};
use crate::ignition::{Config, DEFAULT_DIRECTORY_MODE, DEFAULT_FILE_MODE, Storage, Unit};
use crate::model::Machine;
use crate::model::network::LinkKind;
use crate::project::{Project, ProjectPaths};

/// List the machines, list one machine's files and units, or print one file or unit
#[derive(clap::Args)]
#[command(after_help = "Examples:
  firesteel show
  firesteel show cp1
  firesteel show cp1 etcd.service
  firesteel show cp1 /etc/kubernetes/manifests/kube-apiserver.yaml")]
pub struct Show {
    /// The machine's name
    machine: Option<String>,
    /// A file's path or the trailing components of that path, or a unit's name
    path: Option<String>,
    /// The output format of the machine list
    #[arg(long, value_enum, default_value_t, conflicts_with = "machine")]
    format: Format,
}

impl Show {
    pub fn run_show(self, paths: &ProjectPaths) -> Result<()> {
        let project = Project::open_site(paths)?;
        match (&self.machine, &self.path, self.format) {
            (Some(machine), Some(path), _) => output::print_result(project.read_masked_contents(machine, path)?),
            (Some(machine), None, _) => {
                output::print_result(format_config_listing(&project.render_unverified_config(machine)?))
            }
            (None, _, Format::Json) => output::print_json(&project.summarize_machines(serialize_machine)?),
            (None, _, Format::Text) => {
                let rows = project.summarize_machines(format_machine_row)?;
                output::print_result(format_table(["NAME", "ROLES", "OS", "ARCH", "ADDRESS", "MAC"], rows))
            }
        }
    }
}

fn format_machine_row(machine: &Machine) -> [String; 6] {
    [
        machine.name.to_string(),
        join_with_commas(machine.roles.iter()),
        machine.os.to_string(),
        machine.arch.to_string(),
        join_with_commas(machine.addresses.iter()),
        machine.network.mac.as_ref().map_or("-".into(), ToString::to_string),
    ]
}

fn serialize_machine(machine: &Machine) -> Json {
    let network = &machine.network;
    let mut nics = Vec::new();
    for link in &network.links {
        if let LinkKind::Nic { .. } = link.kind {
            nics.push(json!({"name": link.name, "mac": link.get_mac()}));
        }
    }
    let addresses: Vec<_> = network.iter_all_addresses().collect();
    let subnets: Vec<_> = addresses.iter().map(|address| address.trunc()).collect();
    let gateways: Vec<_> = network.iter_gateways().collect();
    json!({
        "name": machine.name,
        "roles": machine.roles,
        "os": machine.os,
        "arch": machine.arch,
        "addresses": addresses,
        "subnets": subnets,
        "gateways": gateways,
        "dns": network.dns,
        "nics": nics,
    })
}

fn format_config_listing(config: &Config) -> String {
    let path_table = format_table(["PATH", "MODE", "BYTES"], format_path_rows(&config.storage));
    let unit_rows = config.systemd.units.iter().map(format_unit_row);
    let unit_table = format_table(["UNIT", "STATE", "DROP-INS"], unit_rows);
    format!("{path_table}\n{unit_table}")
}

/// Returns a row for each file, directory and link, sorted by path.
fn format_path_rows(storage: &Storage) -> Vec<[String; 3]> {
    let mut rows = Vec::new();
    for file in &storage.files {
        let mode = file.mode.unwrap_or(DEFAULT_FILE_MODE);
        let size = match file.contents.decode_contents() {
            Ok(bytes) => bytes.len().to_string(),
            Err(_) => "remote".into(),
        };
        rows.push([file.path.clone(), format!("{mode:04o}"), size]);
    }
    for directory in &storage.directories {
        let mode = directory.mode.unwrap_or(DEFAULT_DIRECTORY_MODE);
        rows.push([format!("{}/", directory.path), format!("{mode:04o}"), String::new()]);
    }
    for link in &storage.links {
        let target = link.target.as_deref().unwrap_or_default();
        rows.push([link.path.clone(), "link".into(), format!("-> {target}")]);
    }
    rows.sort();
    rows
}

fn format_unit_row(unit: &Unit) -> [String; 3] {
    let state = match (unit.mask, unit.enabled) {
        (Some(true), _) => "masked",
        (_, Some(true)) => "enabled",
        (_, Some(false)) => "disabled",
        (_, None) => "-",
    };
    let dropin_names = unit.dropins.iter().map(|dropin| &dropin.name);
    [unit.name.clone(), state.into(), join_with_commas(dropin_names)]
}

fn join_with_commas(items: impl Iterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.map(|item| item.to_string()).collect();
    items.join(",")
}
