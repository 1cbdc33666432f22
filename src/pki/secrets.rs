//! A cluster's secrets, from which every machine's keys are derived.

use std::collections::BTreeMap;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use time::macros::datetime;
use time::{Duration, OffsetDateTime};

use super::authority::{Authority, Ca, LeafParams};
use super::key::{Key, generate_random_bytes};
use super::purpose::{BOOT_CA_LABELS, BOOT_SERVER_LABELS, KeyPurpose};
use super::signer::Signer;

pub const ADMIN_USER: &str = "kubernetes-admin";
/// RBAC binds this group to `cluster-admin`. Unlike the privileges of `system:masters`, that binding can be removed.
pub const ADMIN_GROUP: &str = "kubeadm:cluster-admins";
pub const MAX_CREDENTIAL_VALIDITY_PERIOD: Duration = Duration::days(365);

const CA_VALIDITY_PERIOD: Duration = Duration::days(3653);
/// Certificates are backdated by this period, for machines whose clocks are behind or set to local time.
pub(super) const CLOCK_SKEW_ALLOWANCE: Duration = Duration::DAY;

pub struct Secrets {
    /// The name of the cluster. `None` in a file of format 1.
    pub cluster: Option<String>,
    pub(super) created: OffsetDateTime,
    pub(super) seed: [u8; 32],
    pub(super) encryption_key: [u8; 32],
    pub(super) service_account: Signer,
    /// In the order of [`Ca::ALL`].
    pub(super) authorities: [Authority; 3],
    /// The user-defined values, which a site reads as `{{secrets.NAME}}`.
    pub user: BTreeMap<String, String>,
}

/// The client certificate and key with which a user or a component authenticates to the API server.
pub struct Credential {
    pub user: String,
    pub cert_pem: String,
    pub key_pem: String,
}

/// The TLS certificate and key of the network-boot server, and the CA that installers pin.
pub struct BootServerIdentity {
    pub ca_pem: String,
    pub cert_pem: String,
    pub key_pem: String,
}

impl Secrets {
    pub fn generate_random(now: OffsetDateTime) -> Secrets {
        let created = now.truncate_to_second();
        Secrets {
            cluster: None,
            created,
            seed: generate_random_bytes(),
            encryption_key: generate_random_bytes(),
            service_account: Signer::from(&Key::generate_random()),
            authorities: Ca::ALL.map(|ca| {
                Authority::create_self_signed(
                    ca.get_common_name(),
                    &Key::generate_random(),
                    get_default_validity(created),
                )
            }),
            user: BTreeMap::new(),
        }
    }

    pub fn get_creation_time(&self) -> OffsetDateTime {
        self.created
    }

    pub fn get_authority(&self, ca: Ca) -> &Authority {
        &self.authorities[ca as usize]
    }

    /// Derives the key of `machine` for `purpose`. The result is reproducible, and independent of every other key.
    pub fn derive_machine_key(&self, machine: &str, purpose: KeyPurpose) -> Key {
        let ca_public_key = self.get_authority(purpose.get_ca()).get_public_key();
        Key::derive_from_seed(&self.seed, &purpose.get_labels(ca_public_key, machine))
    }

    /// Returns a PEM certificate that expires with `ca`, because a machine is configured only once.
    pub fn issue_machine_certificate(&self, ca: Ca, key: &Key, leaf: &LeafParams) -> String {
        let authority = self.get_authority(ca);
        let validity = self.created - CLOCK_SKEW_ALLOWANCE..authority.get_not_after();
        authority.issue_certificate(key, leaf, validity, &get_default_validity(self.created))
    }

    /// Issues a random key and a certificate for `user`.
    ///
    /// `validity_period` is limited to [`MAX_CREDENTIAL_VALIDITY_PERIOD`] and to the expiry of the cluster CA.
    pub fn issue_credential(
        &self,
        user: &str,
        group: Option<&str>,
        now: OffsetDateTime,
        validity_period: Duration,
    ) -> Credential {
        let authority = self.get_authority(Ca::Cluster);
        let key = Key::generate_random();
        let not_after = now + validity_period.min(MAX_CREDENTIAL_VALIDITY_PERIOD);
        let leaf = LeafParams::create_client(user, group);
        let cert_pem = authority.issue_certificate(
            &key,
            &leaf,
            now - CLOCK_SKEW_ALLOWANCE..not_after,
            &get_default_validity(self.created),
        );
        Credential {
            user: user.into(),
            cert_pem,
            key_pem: key.to_pem(),
        }
    }

    pub fn issue_admin_credential(&self, now: OffsetDateTime) -> Credential {
        self.issue_credential(ADMIN_USER, Some(ADMIN_GROUP), now, MAX_CREDENTIAL_VALIDITY_PERIOD)
    }

    /// No machine has the key of this CA. The validity is unbounded, so that any hardware clock accepts the certificate.
    pub fn derive_boot_server_identity(&self, leaf: &LeafParams) -> BootServerIdentity {
        let validity = OffsetDateTime::UNIX_EPOCH..datetime!(9999-12-31 23:59:59 UTC);
        let [ca_key, key] =
            [BOOT_CA_LABELS, BOOT_SERVER_LABELS].map(|labels| Key::derive_from_seed(&self.seed, labels));
        let authority = Authority::create_self_signed("firesteel-boot-ca", &ca_key, validity.clone());
        BootServerIdentity {
            ca_pem: authority.get_cert_pem().to_owned(),
            cert_pem: authority.issue_certificate(&key, leaf, validity.clone(), &validity),
            key_pem: key.to_pem(),
        }
    }

    pub fn get_service_account_key_pem(&self) -> &str {
        self.service_account.get_pem()
    }

    /// Returns the public key as PEM.
    pub fn encode_service_account_public_key(&self) -> String {
        self.service_account.encode_public_key()
    }

    /// Returns the base64 of the 32-byte key that encrypts Secrets at rest.
    pub fn encode_encryption_key(&self) -> String {
        BASE64_STANDARD.encode(self.encryption_key)
    }
}

/// Returns the validity of a CA that was generated at `created`, which is also that of its machine certificates.
fn get_default_validity(created: OffsetDateTime) -> Range<OffsetDateTime> {
    created - CLOCK_SKEW_ALLOWANCE..created + CA_VALIDITY_PERIOD
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::authority::Usage;
    use crate::pki::certificate::Certificate;

    const NOW: OffsetDateTime = datetime!(2027-01-02 12:00 UTC);

    #[test]
    fn derives_distinct_keys_by_ca_machine_purpose_and_seed() {
        let secrets = Secrets::generate_random(NOW);
        let key = secrets.derive_machine_key("w1", KeyPurpose::Kubelet).to_pem();
        assert_eq!(key, secrets.derive_machine_key("w1", KeyPurpose::Kubelet).to_pem());
        assert_ne!(key, secrets.derive_machine_key("w1", KeyPurpose::EtcdPeer).to_pem());
        assert_ne!(key, secrets.derive_machine_key("w2", KeyPurpose::Kubelet).to_pem());
        assert_ne!(key, secrets.derive_machine_key("w1", KeyPurpose::Scheduler).to_pem());
        let other_secrets = Secrets {
            seed: [0; 32],
            ..secrets
        };
        assert_ne!(
            key,
            other_secrets.derive_machine_key("w1", KeyPurpose::Kubelet).to_pem()
        );
    }

    #[test]
    fn issues_reproducible_machine_certificate_with_ca_expiry() {
        let secrets = Secrets::generate_random(NOW);
        let key = secrets.derive_machine_key("e1", KeyPurpose::EtcdServer);
        let leaf = LeafParams {
            usage: Usage::ClientAndServer,
            dns_names: vec!["e1".into()],
            ip_addresses: vec!["2001:db8::11".parse().unwrap()],
            ..LeafParams::create_client("e1", Some("members"))
        };
        let pem = secrets.issue_machine_certificate(Ca::Etcd, &key, &leaf);
        assert_eq!(pem, secrets.issue_machine_certificate(Ca::Etcd, &key, &leaf));
        let certificate = &Certificate::extract_all(&pem)[0];
        assert_eq!(certificate.not_before, datetime!(2027-01-01 12:00 UTC));
        assert_eq!(certificate.not_after, secrets.get_authority(Ca::Etcd).get_not_after());
        assert_eq!(
            certificate.to_string(),
            "O=members, CN=e1 (e1, 2001:db8::11), signed by CN=etcd-ca, until 2037-01-02"
        );
    }

    #[test]
    fn derives_reproducible_boot_server_identity() {
        let secrets = Secrets::generate_random(NOW);
        let [first, second] =
            [(); 2].map(|()| secrets.derive_boot_server_identity(&LeafParams::create_client("boot", None)));
        assert_eq!(Certificate::extract_all(&first.cert_pem)[0].not_after.year(), 9999);
        assert_eq!([first.ca_pem, first.cert_pem], [second.ca_pem, second.cert_pem]);
    }

    #[test]
    fn issues_unique_credentials_limited_to_one_year_and_ca_expiry() {
        let secrets = Secrets::generate_random(NOW);
        let issue_credential = |now| secrets.issue_credential("ann", None, now, Duration::days(900));
        let get_expiry = |now| Certificate::extract_all(&issue_credential(now).cert_pem)[0].not_after;
        assert_ne!(issue_credential(NOW).key_pem, issue_credential(NOW).key_pem);
        assert_eq!(get_expiry(NOW), datetime!(2028-01-02 12:00 UTC));
        assert_eq!(
            get_expiry(datetime!(2036-12-01 0:00 UTC)),
            datetime!(2037-01-02 12:00 UTC)
        );
    }
}
