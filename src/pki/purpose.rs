//! The labels from which keys are derived. They are stored data: a changed label silently re-keys every cluster.

use super::authority::Ca;

pub(super) const BOOT_CA_LABELS: &[&[u8]] = &[b"boot", b"ca"];
pub(super) const BOOT_SERVER_LABELS: &[&[u8]] = &[b"boot", b"server"];

/// The purpose of a key on a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyPurpose {
    Kubelet,
    EtcdServer,
    EtcdPeer,
    EtcdHealthcheckClient,
    ApiServer,
    ApiServerKubeletClient,
    FrontProxyClient,
    ApiServerEtcdClient,
    ControllerManager,
    Scheduler,
    Admin,
}

impl KeyPurpose {
    /// Returns the CA that signs the key's certificates.
    pub fn get_ca(self) -> Ca {
        match self {
            Self::EtcdServer | Self::EtcdPeer | Self::EtcdHealthcheckClient | Self::ApiServerEtcdClient => Ca::Etcd,
            Self::FrontProxyClient => Ca::FrontProxy,
            Self::Kubelet
            | Self::ApiServer
            | Self::ApiServerKubeletClient
            | Self::ControllerManager
            | Self::Scheduler
            | Self::Admin => Ca::Cluster,
        }
    }

    /// Returns the labels of the derivation, in order.
    pub(super) fn get_labels<'a>(self, ca_public_key: &'a [u8], machine: &'a str) -> [&'a [u8]; 4] {
        let ca_label: &[u8] = match self.get_ca() {
            Ca::Cluster => b"cluster_ca",
            Ca::Etcd => b"etcd_ca",
            Ca::FrontProxy => b"front_proxy_ca",
        };
        let purpose_label: &[u8] = match self {
            Self::Kubelet => b"kubelet",
            Self::EtcdServer => b"etcd_server",
            Self::EtcdPeer => b"etcd_peer",
            Self::EtcdHealthcheckClient => b"etcd_healthcheck_client",
            Self::ApiServer => b"apiserver",
            Self::ApiServerKubeletClient => b"apiserver_kubelet_client",
            Self::FrontProxyClient => b"front_proxy_client",
            Self::ApiServerEtcdClient => b"apiserver_etcd_client",
            Self::ControllerManager => b"controller_manager_conf",
            Self::Scheduler => b"scheduler_conf",
            Self::Admin => b"admin_conf",
        };
        [ca_label, ca_public_key, machine.as_bytes(), purpose_label]
    }
}
