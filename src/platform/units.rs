//! Names of systemd units on machines. Users override units by these names, so they must not change.

use super::paths;

pub const KUBELET: &str = "kubelet.service";
pub const ETCD: &str = "etcd.service";
pub const ETCD_PROBE: &str = "firesteel-etcd-probe.service";
pub const VIP: &str = "firesteel-vip.service";
/// The prefix of every instance of `firesteel-download@.service`.
pub const DOWNLOAD_PREFIX: &str = "firesteel-download@";

pub const CONTAINERD: &str = "containerd.service";
pub const LOGIND: &str = "systemd-logind.service";
pub const NETWORKD: &str = "systemd-networkd.service";

/// The configuration that stock units of every operating system read only when they start, as (path prefix, unit).
pub const COMMON_UNITS_BY_CONFIG_PATH: &[(&str, &str)] = &[
    ("/etc/modules-load.d/", "systemd-modules-load.service"),
    ("/etc/sysctl.d/", "systemd-sysctl.service"),
    ("/etc/systemd/resolved.conf", "systemd-resolved.service"),
    ("/etc/systemd/journald.conf", "systemd-journald.service"),
    ("/etc/systemd/logind.conf", LOGIND),
    (paths::CONTAINERD_CONFIG, CONTAINERD),
    ("/etc/ssh/sshd_config", "sshd.service"),
];

/// Returns the unit that downloads `name`, a program or an add-on.
pub fn format_download_unit(name: &str) -> String {
    format!("{DOWNLOAD_PREFIX}{name}.service")
}
