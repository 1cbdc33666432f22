//! The resources of a VM.

use crate::model::Machine;
use crate::site::Role;

/// Overrides of the defaults, which depend on a machine's roles.
#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    pub memory_mib: Option<u32>,
    pub cpu_count: Option<u8>,
    /// Disables hardware acceleration even where it is available.
    pub force_emulation: bool,
}

impl Hardware {
    pub fn get_memory_mib(&self, machine: &Machine) -> u32 {
        let role_defaults = machine.roles.iter().map(|role| match role {
            Role::Controller => 3072,
            Role::Worker => 2048,
            Role::Etcd => 1536,
        });
        self.memory_mib.or(role_defaults.max()).unwrap_or_default()
    }

    pub fn get_cpu_count(&self, machine: &Machine) -> u8 {
        let default_count = if machine.has_role(Role::Controller) { 2 } else { 1 };
        self.cpu_count.unwrap_or(default_count)
    }
}
