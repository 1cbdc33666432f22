//! Runs a site's machines as hosts in namespaces on a private LAN, through `testbed/cluster/testbed`, or as QEMU guests.
//!
//! ```ignore
//! let testbed = Testbed::boot_site(SITE);
//! testbed.wait_for_all_nodes();
//! let worker = testbed.get_host("w1");
//! worker.cycle_power();
//! wait_until("the kubelet is active", || worker.try_run_script("systemctl is-active kubelet"));
//! ```
//!
//! Scripts are shell text, and return their trimmed standard output. Each `run_` method panics on failure, and has a
//! `try_run_` variant for polling and for expected failures.

pub mod guest;
mod host;
mod kubernetes;
mod lan;
mod push;
mod testbed;
pub mod vip;
mod wait;
mod writer;

pub use guest::Guest;
pub use host::Host;
pub use lan::get_repository_path;
pub use testbed::Testbed;
pub use wait::{ensure_contains_all, wait_until, wait_with_timeout};
pub use writer::Writer;
