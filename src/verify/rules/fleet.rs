//! Indexes of all machines, with which each machine is compared to the others in constant time.

use std::collections::HashMap;

use crate::site::Host;
use crate::verify::facts::certificate::KeyId;
use crate::verify::facts::endpoints::{Listener, Service};
use crate::verify::facts::machine::{Facts, SettingRole, SharedSetting, SharedSettingKind};

/// The machines that a set of configs is known to include.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every controller and etcd member of one cluster, and any number of its workers.
    ControlPlane,
    /// Any machines of any clusters.
    Partial,
}

pub struct Fleet<'a> {
    pub machines: &'a [Facts],
    pub scope: Scope,
    pub etcd_machines: Vec<&'a Facts>,
    machines_by_host: HashMap<Host, Vec<&'a Facts>>,
    machines_by_virtual_address: HashMap<Host, Vec<&'a Facts>>,
    /// The listeners of every API server and etcd member.
    server_listeners: Vec<(&'a Facts, &'a Listener)>,
    clusters: HashMap<Option<KeyId>, Cluster<'a>>,
    /// The cluster CA, if all machines that have one agree. Machines without one are assumed to be in that cluster.
    unanimous_ca_key: Option<KeyId>,
}

#[derive(Default)]
pub struct Cluster<'a> {
    pub api_servers: Vec<&'a Facts>,
    /// For each kind of setting, an occurrence of the value with the highest [`OccurrenceCount`], and its machine.
    pub prevailing_settings: HashMap<SharedSettingKind, (&'a Facts, &'a SharedSetting)>,
    occurrence_counts: HashMap<(SharedSettingKind, &'a str), OccurrenceCount>,
}

/// The occurrences of one value of a shared setting. Comparison is by `definitions` first.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct OccurrenceCount {
    definitions: usize,
    total: usize,
}

impl<'a> Cluster<'a> {
    fn add_machine(&mut self, machine: &'a Facts) {
        if machine.api_server.is_some() {
            self.api_servers.push(machine);
        }
        for setting in &machine.shared_settings {
            self.count_setting(machine, setting);
        }
    }

    fn count_setting(&mut self, machine: &'a Facts, setting: &'a SharedSetting) {
        let is_definition = setting.role == SettingRole::Definition;
        let count = self
            .occurrence_counts
            .entry((setting.kind, &setting.value))
            .or_default();
        count.definitions += usize::from(is_definition);
        count.total += 1;
        let count = *count;

        let (_, prevailing) = *self
            .prevailing_settings
            .entry(setting.kind)
            .or_insert((machine, setting));
        let has_higher_count = count > self.occurrence_counts[&(setting.kind, &*prevailing.value)];
        // A finding should cite the definition of the prevailing value, not a reference to it.
        let defines_prevailing_value =
            is_definition && setting.value == prevailing.value && prevailing.role == SettingRole::Reference;
        if has_higher_count || defines_prevailing_value {
            self.prevailing_settings.insert(setting.kind, (machine, setting));
        }
    }
}

impl<'a> Fleet<'a> {
    pub fn from_machines(machines: &'a [Facts], scope: Scope) -> Self {
        let mut ca_keys = machines.iter().filter_map(|machine| machine.cluster_ca_key);
        let first_ca_key = ca_keys.next();
        let is_unanimous = ca_keys.all(|key| Some(key) == first_ca_key);
        let mut fleet = Self {
            machines,
            scope,
            etcd_machines: Vec::new(),
            machines_by_host: HashMap::new(),
            machines_by_virtual_address: HashMap::new(),
            server_listeners: Vec::new(),
            clusters: HashMap::new(),
            unanimous_ca_key: first_ca_key.filter(|_| is_unanimous),
        };
        for machine in machines {
            fleet.add_machine(machine);
        }
        fleet
    }

    fn add_machine(&mut self, machine: &'a Facts) {
        for host in machine.network.iter_hosts() {
            let owners = self.machines_by_host.entry(host).or_default();
            if !owners.last().is_some_and(|owner| std::ptr::eq(*owner, machine)) {
                owners.push(machine);
            }
        }
        for ip in &machine.network.virtual_addresses {
            let candidates = self.machines_by_virtual_address.entry(Host::Ip(*ip)).or_default();
            candidates.push(machine);
        }
        for listener in &machine.listeners {
            if matches!(
                listener.service,
                Service::Api | Service::EtcdClients | Service::EtcdPeers
            ) {
                self.server_listeners.push((machine, listener));
            }
        }
        if !machine.etcd_members.is_empty() {
            self.etcd_machines.push(machine);
        }
        let cluster_key = self.get_cluster_key(machine);
        self.clusters.entry(cluster_key).or_default().add_machine(machine);
    }

    /// Returns a value that is equal for all machines of one [`Cluster`].
    pub fn get_cluster_key(&self, machine: &Facts) -> Option<KeyId> {
        match self.scope {
            Scope::ControlPlane => self.unanimous_ca_key,
            Scope::Partial => machine.cluster_ca_key.or(self.unanimous_ca_key),
        }
    }

    pub fn get_cluster(&self, machine: &Facts) -> &Cluster<'a> {
        &self.clusters[&self.get_cluster_key(machine)]
    }

    /// Returns whether two machines are known, and not only assumed, to be in the same cluster.
    pub fn is_same_cluster(&self, left: &Facts, right: &Facts) -> bool {
        let has_same_ca = left.cluster_ca_key.is_some() && left.cluster_ca_key == right.cluster_ca_key;
        self.scope == Scope::ControlPlane || std::ptr::eq(left, right) || has_same_ca
    }

    /// Returns the API servers that are known to be in the cluster of `machine`.
    pub fn iter_api_servers(&self, machine: &Facts) -> impl Iterator<Item = &'a Facts> {
        let api_servers = self.get_cluster(machine).api_servers.iter().copied();
        api_servers.filter(move |server| self.is_same_cluster(machine, server))
    }

    /// Returns the machines that share `host` as a virtual address, or else the only machine that has `host`.
    pub fn find_machines_at_host(&self, host: &Host) -> &[&'a Facts] {
        if let Some(machines) = self.machines_by_virtual_address.get(host) {
            return machines;
        }
        match self.machines_by_host.get(host) {
            Some(machines) if machines.len() == 1 => machines,
            _ => &[],
        }
    }

    pub fn iter_server_listeners(&self, service: Service) -> impl Iterator<Item = (&'a Facts, &'a Listener)> {
        let listeners = self.server_listeners.iter().copied();
        listeners.filter(move |(_, listener)| listener.service == service)
    }
}
