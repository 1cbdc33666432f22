//! Test VMs: one machine under QEMU or libvirt, or a whole site on a private LAN.

mod concurrency;
mod disk;
mod down;
mod hardware;
mod lan;
mod libvirt;
mod libvirt_storage;
mod libvirt_xml;
mod network;
mod owner;
mod qemu;
mod qemu_process;
mod site;
mod standalone;
mod state;
mod up;
mod wait;

pub use down::stop_vms;
pub use hardware::Hardware;
pub use libvirt::{prepare_libvirt_domain, render_libvirt_network};
pub use site::VmOptions;
pub use standalone::prepare_standalone_vm;
pub use state::{StateDirectory, Vm};
pub use up::{UpOptions, start_vms};
