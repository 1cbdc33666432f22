//! The keys, certificates and kubeconfigs of one machine, which profiles reference as `pki.NAME`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde_json::{Map, Value as Json};

use crate::model::components::ControlPlane;
use crate::model::{Cluster, EtcdPlacement, Machine};
use crate::pki::{Ca, Credential, KeyPurpose, LeafParams, Secrets, Usage};
use crate::site::{Host, Role};

const LOOPBACK_IPS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

struct KeyIssuer<'a> {
    cluster: &'a Cluster,
    machine: &'a Machine,
    secrets: &'a Secrets,
    variables: Map<String, Json>,
}

/// Returns the template variable `pki` of `machine`.
pub fn issue_machine_keys(cluster: &Cluster, machine: &Machine, secrets: &Secrets) -> Map<String, Json> {
    let mut issuer = KeyIssuer {
        cluster,
        machine,
        secrets,
        variables: Map::new(),
    };
    if machine.is_node() {
        issuer.add_kubelet_keys();
    }
    if machine.has_role(Role::Etcd) {
        issuer.add_etcd_keys();
    }
    if let Some(control_plane) = &machine.components.control_plane {
        issuer.add_cluster_secrets();
        issuer.add_apiserver_keys(control_plane);
        issuer.add_kubeconfigs(&control_plane.format_local_url());
    }
    issuer.variables
}

impl KeyIssuer<'_> {
    /// Both certificates use one key, because deriving a key takes a third of a worker's signing time.
    fn add_kubelet_keys(&mut self) {
        let secrets = self.secrets;
        let name = &self.machine.name;
        let key = secrets.derive_machine_key(name, KeyPurpose::Kubelet);
        let client_leaf = LeafParams::create_client(&format!("system:node:{name}"), Some("system:nodes"));
        let server_leaf = self.build_server_leaf(name, Usage::Server);
        let issue_certificate = |leaf| secrets.issue_machine_certificate(Ca::Cluster, &key, leaf);
        self.add_ca_certificate("ca_crt", Ca::Cluster);
        self.set_variable("kubelet_client_crt", issue_certificate(&client_leaf));
        self.set_variable("kubelet_crt", issue_certificate(&server_leaf));
        self.set_variable("kubelet_key", key.to_pem());
    }

    fn add_etcd_keys(&mut self) {
        let mut member_leaf = self.build_server_leaf(&self.machine.name, Usage::ClientAndServer);
        member_leaf.dns_names.push("localhost".into());
        member_leaf.ip_addresses.extend(LOOPBACK_IPS);
        self.add_ca_certificate("etcd_ca_crt", Ca::Etcd);
        self.add_pair("etcd_server", KeyPurpose::EtcdServer, &member_leaf);
        self.add_pair("etcd_peer", KeyPurpose::EtcdPeer, &member_leaf);
        let client_leaf = LeafParams::create_client("kube-etcd-healthcheck-client", None);
        self.add_pair(
            "etcd_healthcheck_client",
            KeyPurpose::EtcdHealthcheckClient,
            &client_leaf,
        );
    }

    /// Adds the values that are the same on every controller.
    fn add_cluster_secrets(&mut self) {
        let secrets = self.secrets;
        self.set_variable("ca_key", secrets.get_authority(Ca::Cluster).get_key_pem());
        self.add_ca_certificate("front_proxy_ca_crt", Ca::FrontProxy);
        self.set_variable("sa_key", secrets.get_service_account_key_pem());
        self.set_variable("sa_pub", secrets.encode_service_account_public_key());
        self.set_variable("encryption_key", secrets.encode_encryption_key());
    }

    fn add_apiserver_keys(&mut self, control_plane: &ControlPlane) {
        let server_leaf = self.build_apiserver_leaf(control_plane);
        self.add_pair("apiserver", KeyPurpose::ApiServer, &server_leaf);
        let kubelet_leaf = LeafParams::create_client("kube-apiserver-kubelet-client", None);
        self.add_pair(
            "apiserver_kubelet_client",
            KeyPurpose::ApiServerKubeletClient,
            &kubelet_leaf,
        );
        let front_proxy_leaf = LeafParams::create_client("front-proxy-client", None);
        self.add_pair("front_proxy_client", KeyPurpose::FrontProxyClient, &front_proxy_leaf);

        if let EtcdPlacement::External { ca, cert, key, .. } = &self.cluster.etcd {
            self.set_variable("etcd_ca_crt", ca);
            self.set_variable("apiserver_etcd_client_crt", cert);
            self.set_variable("apiserver_etcd_client_key", key);
        } else {
            self.add_ca_certificate("etcd_ca_crt", Ca::Etcd);
            let etcd_leaf = LeafParams::create_client("kube-apiserver-etcd-client", None);
            self.add_pair("apiserver_etcd_client", KeyPurpose::ApiServerEtcdClient, &etcd_leaf);
        }
    }

    fn add_kubeconfigs(&mut self, server_url: &str) {
        let admin_user = format!("firesteel:{}", self.machine.name);
        let mut add_kubeconfig = |variable: &str, purpose: KeyPurpose, user: &str, group: Option<&str>| {
            let (cert_pem, key_pem) = self.issue_pair(purpose, &LeafParams::create_client(user, group));
            let credential = Credential {
                user: user.into(),
                cert_pem,
                key_pem,
            };
            let kubeconfig = self
                .secrets
                .render_kubeconfig(&self.cluster.name, server_url, &credential);
            self.set_variable(variable, kubeconfig);
        };
        let user = "system:kube-controller-manager";
        add_kubeconfig("controller_manager_conf", KeyPurpose::ControllerManager, user, None);
        add_kubeconfig("scheduler_conf", KeyPurpose::Scheduler, "system:kube-scheduler", None);
        // This user creates the role bindings, so its group must be authorized without any.
        add_kubeconfig("admin_conf", KeyPurpose::Admin, &admin_user, Some("system:masters"));
    }

    fn build_apiserver_leaf(&self, control_plane: &ControlPlane) -> LeafParams {
        let cluster = self.cluster;
        let apiserver = &control_plane.apiserver;
        let mut leaf = self.build_server_leaf("kube-apiserver", Usage::Server);
        let standard_names = [
            "localhost",
            "kubernetes",
            "kubernetes.default",
            "kubernetes.default.svc",
        ];
        leaf.dns_names.extend(standard_names.map(String::from));
        leaf.dns_names
            .push(format!("kubernetes.default.svc.{}", cluster.domain));

        let mut ips = Vec::from(LOOPBACK_IPS);
        ips.push(cluster.ranges.get_api_ip());
        ips.push(apiserver.address.ip());
        ips.extend(apiserver.flags.parse_value::<IpAddr>("advertise-address"));
        ips.extend(cluster.vip.as_deref());
        let mut hosts: Vec<_> = ips.into_iter().map(Host::Ip).collect();
        hosts.push(cluster.endpoint.host.clone());
        hosts.extend_from_slice(&cluster.extra_sans);
        for host in hosts {
            match host {
                Host::Ip(ip) if !leaf.ip_addresses.contains(&ip) => leaf.ip_addresses.push(ip),
                Host::Name(name) if !leaf.dns_names.iter().any(|listed| *listed == *name) => {
                    leaf.dns_names.push(name.to_string());
                }
                _ => {}
            }
        }
        leaf
    }

    /// The SANs are the machine's name and its addresses on every link, so that a flag can bind to any of them.
    fn build_server_leaf(&self, common_name: &str, usage: Usage) -> LeafParams {
        let addresses = self.machine.network.iter_all_addresses();
        LeafParams {
            common_name: common_name.into(),
            organization: None,
            usage,
            dns_names: vec![self.machine.name.to_string()],
            ip_addresses: addresses.map(|address| address.addr()).collect(),
        }
    }

    /// Returns the certificate and the private key, in PEM.
    fn issue_pair(&self, purpose: KeyPurpose, leaf: &LeafParams) -> (String, String) {
        let key = self.secrets.derive_machine_key(&self.machine.name, purpose);
        let cert_pem = self.secrets.issue_machine_certificate(purpose.get_ca(), &key, leaf);
        (cert_pem, key.to_pem())
    }

    /// Sets the variables `PREFIX_crt` and `PREFIX_key`.
    fn add_pair(&mut self, prefix: &str, purpose: KeyPurpose, leaf: &LeafParams) {
        let (cert_pem, key_pem) = self.issue_pair(purpose, leaf);
        self.set_variable(&format!("{prefix}_crt"), cert_pem);
        self.set_variable(&format!("{prefix}_key"), key_pem);
    }

    fn add_ca_certificate(&mut self, variable: &str, ca: Ca) {
        self.set_variable(variable, self.secrets.get_authority(ca).get_cert_pem());
    }

    fn set_variable(&mut self, name: &str, value: impl Into<String>) {
        self.variables.insert(name.into(), Json::String(value.into()));
    }
}
