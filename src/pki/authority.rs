//! A certificate authority, and the certificates that it issues.

use std::net::IpAddr;
use std::ops::Range;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyUsagePurpose, PublicKeyData, SanType, SigningKey,
};
use sha2::{Digest, Sha256};
use time::OffsetDateTime;
use x509_parser::certificate::X509Certificate;
use x509_parser::parse_x509_certificate;

use super::encoding::encode_pem;
use super::key::Key;
use super::signer::Signer;

/// One of a cluster's three certificate authorities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ca {
    Cluster,
    Etcd,
    FrontProxy,
}

impl Ca {
    pub const ALL: [Ca; 3] = [Ca::Cluster, Ca::Etcd, Ca::FrontProxy];

    /// Returns the CA's key in secrets.yaml.
    pub fn get_name(self) -> &'static str {
        match self {
            Ca::Cluster => "cluster_ca",
            Ca::Etcd => "etcd_ca",
            Ca::FrontProxy => "front_proxy_ca",
        }
    }

    pub(super) fn get_common_name(self) -> &'static str {
        match self {
            Ca::Cluster => "kubernetes",
            Ca::Etcd => "etcd-ca",
            Ca::FrontProxy => "front-proxy-ca",
        }
    }
}

/// The extended key usage of a certificate. The discriminants are hashed into serial numbers and must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Client = 0,
    Server = 1,
    ClientAndServer = 2,
}

/// The parameters of a leaf certificate. Kubernetes maps `common_name` to a user and `organization` to a group.
#[derive(Clone, Debug)]
pub struct LeafParams {
    pub common_name: String,
    pub organization: Option<String>,
    pub usage: Usage,
    /// Each name must be ASCII.
    pub dns_names: Vec<String>,
    pub ip_addresses: Vec<IpAddr>,
}

impl LeafParams {
    pub fn create_client(user: &str, group: Option<&str>) -> LeafParams {
        LeafParams {
            common_name: user.to_owned(),
            organization: group.map(str::to_owned),
            usage: Usage::Client,
            dns_names: Vec::new(),
            ip_addresses: Vec::new(),
        }
    }
}

pub struct Authority {
    issuer: Issuer<'static, Signer>,
    cert_pem: String,
    fingerprint: String,
    validity: Range<OffsetDateTime>,
}

impl Authority {
    pub(super) fn create_self_signed(common_name: &str, key: &Key, validity: Range<OffsetDateTime>) -> Authority {
        let signer = Signer::from(key);
        let mut params = build_certificate_params(common_name, None, validity);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .key_usages
            .extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        let certificate = params.self_signed(&signer).expect("a new key can sign");
        Authority::from_pem_bundle(&certificate.pem(), signer).expect("a new CA is valid")
    }

    /// Selects the certificate of `signer` from `bundle`: the controller manager rejects a bundle of several.
    ///
    /// The error is the predicate of a sentence whose subject is the certificate's name.
    pub(super) fn from_pem_bundle(bundle: &str, signer: Signer) -> Result<Authority, &'static str> {
        let blocks = pem::parse_many(bundle).map_err(|_| "is not valid PEM")?;
        let mut certificates = Vec::new();
        for der in blocks.iter().map(pem::Pem::contents) {
            if let Ok((_, certificate)) = parse_x509_certificate(der) {
                certificates.push((der, certificate));
            }
        }
        if certificates.is_empty() {
            return Err("contains no PEM certificate");
        }
        let (der, certificate) = certificates
            .into_iter()
            .find(|(_, certificate)| *certificate.public_key().subject_public_key.data == *signer.der_bytes())
            .ok_or("does not match its private key")?;
        check_ca_certificate(&certificate)?;
        let validity = certificate.validity();
        Ok(Authority {
            issuer: Issuer::from_ca_cert_der(&der.into(), signer).map_err(|_| "has a subject that is not supported")?,
            cert_pem: encode_pem("CERTIFICATE", der),
            fingerprint: format!("sha256:{}", hex::encode(Sha256::digest(der))),
            validity: validity.not_before.to_datetime()..validity.not_after.to_datetime(),
        })
    }

    pub fn get_cert_pem(&self) -> &str {
        &self.cert_pem
    }

    pub fn get_key_pem(&self) -> &str {
        self.issuer.key().get_pem()
    }

    /// Returns `sha256:` followed by the certificate's digest in hexadecimal.
    pub fn get_fingerprint(&self) -> &str {
        &self.fingerprint
    }

    pub fn get_not_before(&self) -> OffsetDateTime {
        self.validity.start
    }

    pub fn get_not_after(&self) -> OffsetDateTime {
        self.validity.end
    }

    pub(super) fn get_public_key(&self) -> &[u8] {
        self.issuer.key().der_bytes()
    }

    pub(super) fn sign_message(&self, message: &[u8]) -> Vec<u8> {
        self.issuer.key().sign(message).expect("a parsed key can sign")
    }

    /// Returns a PEM certificate that is valid for the intersection of `requested` and the authority's validity.
    ///
    /// The serial number does not hash a validity that equals `default_validity`, so that certificates issued by
    /// earlier releases keep their serial numbers.
    pub(super) fn issue_certificate(
        &self,
        key: &Key,
        leaf: &LeafParams,
        requested: Range<OffsetDateTime>,
        default_validity: &Range<OffsetDateTime>,
    ) -> String {
        let validity = requested.start.max(self.validity.start)..requested.end.min(self.validity.end);
        let hashed_validity = (validity != *default_validity).then_some(&validity);
        let serial_number = compute_serial_number(key, leaf, hashed_validity);
        let mut params = build_certificate_params(&leaf.common_name, leaf.organization.as_deref(), validity);
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = match leaf.usage {
            Usage::Client => vec![ExtendedKeyUsagePurpose::ClientAuth],
            Usage::Server => vec![ExtendedKeyUsagePurpose::ServerAuth],
            Usage::ClientAndServer => {
                vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth]
            }
        };
        for name in &leaf.dns_names {
            let name = name.parse().expect("host names are ASCII");
            params.subject_alt_names.push(SanType::DnsName(name));
        }
        for address in &leaf.ip_addresses {
            params.subject_alt_names.push(SanType::IpAddress(*address));
        }
        params.serial_number = Some(serial_number);
        let certificate = params.signed_by(key, &self.issuer).expect("a parsed key can sign");
        certificate.pem()
    }
}

fn check_ca_certificate(certificate: &X509Certificate) -> Result<(), &'static str> {
    let can_sign_certificates = match certificate.key_usage() {
        Ok(Some(usage)) => usage.value.key_cert_sign(),
        Ok(None) => true,
        Err(_) => false,
    };
    if !certificate.is_ca() || !can_sign_certificates {
        return Err("is not a CA certificate");
    }
    // rcgen keeps one value per attribute type, so every leaf would have an incorrect issuer name.
    let mut attribute_types = Vec::new();
    for attribute in certificate.subject().iter_attributes() {
        if attribute_types.contains(&attribute.attr_type()) {
            return Err("repeats an attribute in its subject, which is not supported");
        }
        attribute_types.push(attribute.attr_type());
    }
    Ok(())
}

fn build_certificate_params(
    common_name: &str,
    organization: Option<&str>,
    validity: Range<OffsetDateTime>,
) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    if let Some(organization) = organization {
        params.distinguished_name.push(DnType::OrganizationName, organization);
    }
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    (params.not_before, params.not_after) = (validity.start, validity.end);
    params
}

/// Hashes every field that can differ between two certificates, because one key may have several certificates.
fn compute_serial_number(
    key: &Key,
    leaf: &LeafParams,
    validity: Option<&Range<OffsetDateTime>>,
) -> rcgen::SerialNumber {
    let mut digest = Sha256::new_with_prefix(key.der_bytes());
    digest.update([leaf.usage as u8]);
    let mut names = vec![leaf.common_name.clone()];
    names.extend(leaf.organization.clone());
    names.extend_from_slice(&leaf.dns_names);
    names.extend(leaf.ip_addresses.iter().map(IpAddr::to_string));
    for name in names {
        digest.update(name);
        digest.update([0]);
    }
    if let Some(validity) = validity {
        digest.update(validity.start.unix_timestamp().to_be_bytes());
        digest.update(validity.end.unix_timestamp().to_be_bytes());
    }
    rcgen::SerialNumber::from_slice(&digest.finalize()[..16])
}
