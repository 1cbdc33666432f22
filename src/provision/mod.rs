//! Network boot: a server that installs armed machines, and configuration for existing DHCP and Matchbox servers.
//!
//! The firmware loads iPXE (`dnsmasq`), iPXE runs a script that boots the live system (`boot_script`), and the live
//! system fetches an installer config (`installer`). These steps use plain HTTP and transfer no secrets. The installer
//! then requests the machine's config over TLS, and the machine's `install_state` determines the response.

pub mod arming;
mod boot_script;
mod boot_site;
mod boot_target;
mod dhcp_proxy;
pub mod dnsmasq;
mod etcd;
mod install_history;
mod install_state;
mod installer;
pub mod matchbox;
mod migration;
pub mod server;
mod state_store;

pub use install_state::format_utc_time;
pub use state_store::StateStore;
