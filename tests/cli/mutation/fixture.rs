//! A built example, in which one config at a time is replaced with a mutant.

use firesteel::ignition::{Config, Resource};
use firesteel::verify::{self, Facts, Scope, Severity, Verifier, input};
use time::OffsetDateTime;

use crate::support::Site;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MutationKind {
    Address,
    Port,
    Scheme,
    Path,
    Certificate,
    /// A valid replacement, which must produce no error.
    Control,
}

pub struct Mutant {
    pub kind: MutationKind,
    pub description: String,
    pub config: Config,
}

pub struct ClusterFixture {
    pub secrets_text: String,
    /// `machine_names`, `configs` and `facts` have the same order.
    machine_names: Vec<String>,
    configs: Vec<Config>,
    pub facts: Vec<Facts>,
    verifier: Verifier,
}

impl ClusterFixture {
    pub fn build_example(example: &str) -> Self {
        let site = Site::copy_example(example);
        site.expect_success("build");
        let mut machine_names = Vec::new();
        for entry in std::fs::read_dir(site.get_path("out")).unwrap() {
            let file_name = entry.unwrap().file_name().into_string().unwrap();
            machine_names.extend(file_name.strip_suffix(".ign").map(String::from));
        }
        machine_names.sort();

        let verifier = Verifier::default();
        let mut configs = Vec::new();
        let mut facts = Vec::new();
        for name in &machine_names {
            let json = site.read_file(&format!("out/{name}.ign"));
            let config = input::parse_config(json.as_bytes()).unwrap();
            facts.push(verifier.check_config(name, &config));
            configs.push(config);
        }
        Self {
            secrets_text: site.read_file("secrets.yaml"),
            machine_names,
            configs,
            facts,
            verifier,
        }
    }

    pub fn copy_config(&self, machine_name: &str) -> Config {
        self.configs[self.find_index(machine_name)].clone()
    }

    fn find_index(&self, machine_name: &str) -> usize {
        self.machine_names.iter().position(|name| name == machine_name).unwrap()
    }

    /// Returns whether verification of the cluster reports an error if `machine_name` has `config`.
    pub fn detects_error(&mut self, machine_name: &str, config: &Config) -> bool {
        let index = self.find_index(machine_name);
        let mutant_facts = self.verifier.check_config(machine_name, config);
        let original_facts = std::mem::replace(&mut self.facts[index], mutant_facts);
        let findings = verify::check_fleet(&self.facts, OffsetDateTime::now_utc(), Scope::Partial);
        self.facts[index] = original_facts;
        findings.iter().any(|finding| finding.severity == Severity::Error)
    }
}

/// Returns a copy of `config` in which `location`, a unit name or a file path, has the contents `text`.
pub fn replace_contents(config: &Config, location: &str, text: String) -> Config {
    let mut config = config.clone();
    if let Some(unit) = config.systemd.units.iter_mut().find(|unit| unit.name == location) {
        unit.contents = Some(text);
    } else {
        let file = config.storage.files.iter_mut().find(|file| file.path == location);
        file.unwrap().contents = Resource::from_bytes(text);
    }
    config
}
