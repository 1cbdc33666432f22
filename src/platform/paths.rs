//! Paths on machines that more than one module uses. Users override files by these paths, so they must not change.
//!
//! Every `*_DIRECTORY` ends with a slash, so that `path.starts_with(DIRECTORY)` tests for containment.

use std::fmt::Display;

pub const FIRESTEEL_DIRECTORY: &str = "/etc/firesteel/";
/// The cluster, CA fingerprint and name by which `push` verifies that it has connected to the right machine.
pub const IDENTITY_FILE: &str = "/etc/firesteel/machine.json";
/// The record of the config that was last applied.
pub const INVENTORY_FILE: &str = "/etc/firesteel/inventory.json";
pub const KUBELET_ENVIRONMENT_FILE: &str = "/etc/firesteel/kubelet.env";
pub const ETCD_ENVIRONMENT_FILE: &str = "/etc/firesteel/etcd.env";
pub const PROXY_ENVIRONMENT_FILE: &str = "/etc/firesteel/proxy.env";
/// The shell variables that etcd's scripts read.
pub const ETCD_SETTINGS_FILE: &str = "/etc/firesteel/etcd/settings";

/// Holds one environment file for each instance of `firesteel-download@.service`.
const DOWNLOAD_DIRECTORY: &str = "/etc/firesteel/downloads/";
pub const KUBELET_DOWNLOAD_FILE: &str = "/etc/firesteel/downloads/kubelet.env";
pub const ETCD_DOWNLOAD_FILE: &str = "/etc/firesteel/downloads/etcd.env";

/// Manifests that a controller applies to the cluster.
pub const ADDON_DIRECTORY: &str = "/etc/kubernetes/addons/";
pub const KUBE_PROXY_ADDON: &str = "/etc/kubernetes/addons/10-kube-proxy.yaml";

/// Static pod manifests.
pub const MANIFEST_DIRECTORY: &str = "/etc/kubernetes/manifests/";
pub const APISERVER_MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
pub const CONTROLLER_MANAGER_MANIFEST: &str = "/etc/kubernetes/manifests/kube-controller-manager.yaml";
pub const SCHEDULER_MANIFEST: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";

pub const AUTHENTICATION_CONFIG: &str = "/etc/kubernetes/apiserver/authentication.yaml";
pub const ENCRYPTION_CONFIG: &str = "/etc/kubernetes/apiserver/encryption.yaml";
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";

pub const ETCD_CA_CERTIFICATE: &str = "/etc/kubernetes/pki/etcd/ca.crt";
pub const ETCD_PEER_CERTIFICATE: &str = "/etc/kubernetes/pki/etcd/peer.crt";
pub const FRONT_PROXY_CA_CERTIFICATE: &str = "/etc/kubernetes/pki/front-proxy-ca.crt";
pub const KUBELET_CLIENT_CERTIFICATE: &str = "/etc/kubernetes/pki/kubelet-client.crt";
pub const KUBELET_KEY: &str = "/etc/kubernetes/pki/kubelet.key";
pub const SERVICE_ACCOUNT_PUBLIC_KEY: &str = "/etc/kubernetes/pki/sa.pub";

pub const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
/// Holds one subdirectory for each image registry.
pub const REGISTRY_DIRECTORY: &str = "/etc/containerd/certs.d/";
pub const CNI_CONFIG_DIRECTORY: &str = "/etc/cni/net.d/";
pub const ROUTED_CNI_CONFIG: &str = "/etc/cni/net.d/10-routed.conflist";

pub const KEEPALIVED_CONFIG: &str = "/etc/keepalived/keepalived.conf";
pub const HOSTNAME_FILE: &str = "/etc/hostname";
/// systemd-networkd's files, and udev's `.link` files on every operating system.
pub const NETWORKD_DIRECTORY: &str = "/etc/systemd/network/";
/// NetworkManager's connection profiles.
pub const KEYFILE_DIRECTORY: &str = "/etc/NetworkManager/system-connections/";

/// Returns the path of the environment file that describes the download of `name`, a program or an add-on.
pub fn format_download_path(name: impl Display) -> String {
    format!("{DOWNLOAD_DIRECTORY}{name}.env")
}

/// The inverse of [`format_download_path`].
pub fn parse_download_path(path: &str) -> Option<&str> {
    path.strip_circumfix(DOWNLOAD_DIRECTORY, ".env")
}
