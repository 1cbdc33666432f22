//! Certificates and keys, validated as Go's `crypto/tls` validates them.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use rustls::pki_types::PrivateKeyDer;
use time::OffsetDateTime;
use x509_parser::nom::Parser;
use x509_parser::prelude::{
    FromDer, GeneralName, SubjectPublicKeyInfo, X509Certificate, X509CertificateParser, X509Error,
};

use crate::site::{Host, Sha256};
use crate::verify::location::Origin;

const MAX_CHAIN_LENGTH: usize = 8;

/// The SHA-256 digest of a DER-encoded public key.
pub type KeyId = [u8; 32];
/// The certificates of one file. Never empty.
pub type CertificateBundle = Arc<[Certificate]>;

#[derive(Clone, Copy, PartialEq)]
pub enum KeyUsage {
    Server,
    Client,
}

pub enum PrivateKeyError {
    /// The text has no PEM block of a private key.
    Missing,
    /// The key is malformed, or its algorithm is not supported.
    Unsupported,
}

/// Returns the certificates in the PEM `text`, or `None` if there is none or one is malformed.
pub fn parse_certificates(text: &str) -> Option<CertificateBundle> {
    let blocks = pem::parse_many(text).ok()?;
    let bundle: CertificateBundle = blocks
        .iter()
        .filter(|block| block.tag() == "CERTIFICATE")
        .map(|block| Certificate::parse_der(block.contents()))
        .collect::<Option<_>>()?;
    (!bundle.is_empty()).then_some(bundle)
}

/// Returns the public key of each key and certificate in the PEM `text`. An unsupported key gives `None`.
pub fn parse_public_keys(text: &str) -> Vec<Option<KeyId>> {
    let mut key_ids = Vec::new();
    for block in pem::parse_many(text).unwrap_or_default() {
        key_ids.push(match block.tag() {
            "EC PARAMETERS" => continue,
            "CERTIFICATE" => Certificate::parse_der(block.contents()).map(|certificate| certificate.key_id),
            "PUBLIC KEY" => Some(compute_key_id(block.contents())),
            _ => derive_public_key(&block),
        });
    }
    key_ids
}

/// Returns the public key of the first private key in the PEM `text`.
pub fn parse_private_key(text: &str) -> Result<KeyId, PrivateKeyError> {
    let blocks = pem::parse_many(text).unwrap_or_default();
    let key_block = blocks.iter().find(|block| block.tag().ends_with("PRIVATE KEY"));
    derive_public_key(key_block.ok_or(PrivateKeyError::Missing)?).ok_or(PrivateKeyError::Unsupported)
}

fn derive_public_key(private_key_block: &pem::Pem) -> Option<KeyId> {
    let der = PrivateKeyDer::try_from(private_key_block.contents()).ok()?;
    let signing_key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&der).ok()?;
    Some(compute_key_id(&signing_key.public_key()?))
}

fn compute_key_id(public_key_der: &[u8]) -> KeyId {
    Sha256::from_contents(public_key_der).0
}

fn parse_ip_address(bytes: &[u8]) -> Option<IpAddr> {
    if let Ok(octets) = <[u8; 4]>::try_from(bytes) {
        return Some(octets.into());
    }
    let octets = <[u8; 16]>::try_from(bytes).ok()?;
    Some(IpAddr::from(octets).to_canonical())
}

pub struct Certificate {
    der: Box<[u8]>,
    subject: Box<[u8]>,
    issuer: Box<[u8]>,
    public_key: Box<[u8]>,
    pub key_id: KeyId,
    pub common_name: String,
    pub organizations: Vec<String>,
    dns_names: Vec<String>,
    ip_addresses: Vec<IpAddr>,
    pub not_before: OffsetDateTime,
    pub not_after: OffsetDateTime,
    allows_server_auth: bool,
    allows_client_auth: bool,
    /// Caches the key that verified the signature.
    issuer_key_id: OnceLock<KeyId>,
}

impl Certificate {
    fn parse_der(der: &[u8]) -> Option<Self> {
        let (_, parsed) = X509Certificate::from_der(der).ok()?;
        let mut dns_names = Vec::new();
        let mut ip_addresses = Vec::new();
        if let Some(extension) = parsed.subject_alternative_name().ok()? {
            for name in &extension.value.general_names {
                match name {
                    GeneralName::DNSName(name) => dns_names.push(name.to_ascii_lowercase()),
                    GeneralName::IPAddress(bytes) => ip_addresses.push(parse_ip_address(bytes)?),
                    _ => {}
                }
            }
        }
        let usage = parsed.extended_key_usage().ok()?.map(|extension| extension.value);
        let subject = parsed.subject();
        let common_name = subject.iter_common_name().find_map(|name| name.as_str().ok());
        let organizations = subject.iter_organization().filter_map(|name| name.as_str().ok());
        Some(Self {
            der: der.into(),
            subject: subject.as_raw().into(),
            issuer: parsed.issuer().as_raw().into(),
            public_key: parsed.public_key().raw.into(),
            key_id: compute_key_id(parsed.public_key().raw),
            common_name: common_name.unwrap_or_default().into(),
            organizations: organizations.map(String::from).collect(),
            dns_names,
            ip_addresses,
            not_before: parsed.validity().not_before.to_datetime(),
            not_after: parsed.validity().not_after.to_datetime(),
            allows_server_auth: usage.is_none_or(|usage| usage.any || usage.server_auth),
            allows_client_auth: usage.is_none_or(|usage| usage.any || usage.client_auth),
            issuer_key_id: OnceLock::new(),
        })
    }

    /// Returns whether a subject alternative name matches `host`.
    pub fn matches_host(&self, host: &Host) -> bool {
        match host {
            Host::Ip(ip) => self.ip_addresses.contains(ip),
            Host::Name(host_name) => self
                .dns_names
                .iter()
                .any(|pattern| matches_dns_name(pattern, host_name)),
        }
    }

    /// Describes the subject alternative names, for help messages.
    pub fn describe_valid_hosts(&self) -> String {
        let mut hosts: Vec<_> = self.ip_addresses.iter().map(IpAddr::to_string).collect();
        hosts.extend_from_slice(&self.dns_names);
        if hosts.is_empty() {
            "the certificate has no subject alternative name".into()
        } else {
            format!("the certificate is valid for {}", hosts.join(", "))
        }
    }

    pub fn allows_usage(&self, usage: KeyUsage) -> bool {
        match usage {
            KeyUsage::Server => self.allows_server_auth,
            KeyUsage::Client => self.allows_client_auth,
        }
    }

    fn is_signed_by(&self, ca: &Self) -> bool {
        if self.issuer != ca.subject {
            return false;
        }
        if let Some(issuer_key_id) = self.issuer_key_id.get() {
            return *issuer_key_id == ca.key_id;
        }
        let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
        let Ok((_, certificate)) = parser.parse(&self.der) else {
            return false;
        };
        let Ok((_, ca_key)) = SubjectPublicKeyInfo::from_der(&ca.public_key) else {
            return false;
        };
        match certificate.verify_signature(Some(&ca_key)) {
            Ok(()) => *self.issuer_key_id.get_or_init(|| ca.key_id) == ca.key_id,
            // Go supports more algorithms. For those, only the issuer name is compared.
            Err(error) => error == X509Error::SignatureUnsupportedAlgorithm,
        }
    }
}

/// A leading `*.` in `pattern` matches exactly one label of `host_name`.
fn matches_dns_name(pattern: &str, host_name: &str) -> bool {
    match pattern.strip_prefix("*.") {
        Some(domain) => host_name.split_once('.').is_some_and(|(_, parent)| parent == domain),
        None => pattern == host_name,
    }
}

/// The certificate that a component presents, followed by any intermediate certificates.
#[derive(Clone)]
pub struct Identity {
    pub chain: CertificateBundle,
    pub file: Origin,
    /// The setting that references `file`.
    pub origin: Origin,
}

impl Identity {
    pub fn get_leaf(&self) -> &Certificate {
        &self.chain[0]
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the certificate in {}", self.file.location)
    }
}

/// The CAs that a component trusts.
#[derive(Clone)]
pub struct TrustStore {
    pub ca_certificates: CertificateBundle,
    pub file: Origin,
    /// The setting that references `file`.
    pub origin: Origin,
}

impl TrustStore {
    pub fn get_first_key_id(&self) -> KeyId {
        self.ca_certificates[0].key_id
    }

    /// Returns whether the chain of `identity` leads to one of the CAs.
    pub fn trusts_identity(&self, identity: &Identity) -> bool {
        for (index, certificate) in identity.chain.iter().enumerate().take(MAX_CHAIN_LENGTH) {
            let is_trust_anchor = |ca: &Certificate| ca.der == certificate.der || certificate.is_signed_by(ca);
            if self.ca_certificates.iter().any(is_trust_anchor) {
                return true;
            }
            let intermediate = identity.chain.get(index + 1);
            if !intermediate.is_some_and(|intermediate| certificate.is_signed_by(intermediate)) {
                break;
            }
        }
        false
    }
}
