//! Mutants with one incorrect or missing certificate or key.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use firesteel::ignition::Config;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, PublicKeyData,
    SanType, SubjectPublicKeyInfo,
};
use time::{Duration, OffsetDateTime};
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use super::fixture::{Mutant, MutationKind, replace_contents};
use crate::support::read_config_text;

/// The description of the variant that has no defect.
const VALID_COPY: &str = "valid copy";

/// A description of a defect, and PEM text with that defect.
type Variant = (&'static str, String);

/// Mutates every certificate and key, whether it is a file or is embedded in a kubeconfig.
pub fn generate_certificate_mutants(config: &Config, mutator: &CertificateMutator) -> Vec<Mutant> {
    let mut mutants = Vec::new();
    let paths = config.storage.files.iter().map(|file| &file.path);
    for path in paths.filter(|path| is_credential_path(path)) {
        let text = read_config_text(config, path);
        let create_mutant = |defect, mutated_text| Mutant {
            kind: if defect == VALID_COPY {
                MutationKind::Control
            } else {
                MutationKind::Certificate
            },
            description: format!("{path}: {defect}"),
            config: replace_contents(config, path, mutated_text),
        };
        for (_, quoted_data) in text.lines().filter_map(|line| line.split_once("-data: ")) {
            let data = quoted_data.trim_matches('"');
            let pem_text = String::from_utf8(BASE64_STANDARD.decode(data).unwrap()).unwrap();
            for (defect, mutated_pem) in mutator.generate_variants(&pem_text) {
                mutants.push(create_mutant(
                    defect,
                    text.replace(data, &BASE64_STANDARD.encode(mutated_pem)),
                ));
            }
        }
        if text.starts_with("-----BEGIN") {
            for (defect, mutated_pem) in mutator.generate_variants(&text) {
                mutants.push(create_mutant(defect, mutated_pem));
            }
            let mut config_without_file = config.clone();
            config_without_file.storage.files.retain(|file| file.path != *path);
            mutants.push(Mutant {
                kind: MutationKind::Path,
                description: format!("{path}: removed"),
                config: config_without_file,
            });
        }
    }
    mutants
}

/// Returns whether a program on the machine may read a credential at `path`.
///
/// Only operators read the health check's certificate and key, and etcd's keys under `pki/`.
fn is_credential_path(path: &str) -> bool {
    let is_for_operators =
        path.contains("healthcheck") || (path.starts_with("/etc/kubernetes/pki/etcd/") && path.ends_with(".key"));
    (path.starts_with("/etc/kubernetes/") || path.starts_with("/etc/etcd/")) && !is_for_operators
}

struct CertificateAuthority {
    certificate: pem::Pem,
    key_pem: String,
}

/// Reissues the certificates of a cluster, each time with one defect.
pub struct CertificateMutator {
    authorities: Vec<CertificateAuthority>,
}

impl CertificateMutator {
    /// Loads the CAs in `secrets_text`, the contents of `secrets.yaml`.
    pub fn from_secrets(secrets_text: &str) -> Self {
        let unindented_text: String = secrets_text.lines().map(|line| format!("{}\n", line.trim())).collect();
        let blocks = pem::parse_many(unindented_text).unwrap();
        let (certificates, keys): (Vec<_>, Vec<_>) = blocks.into_iter().partition(|block| block.tag() == "CERTIFICATE");
        let mut authorities = Vec::new();
        for certificate in certificates {
            let public_key = parse_certificate(&certificate).public_key().raw.to_vec();
            let is_matching_key =
                |key_pem: &String| KeyPair::from_pem(key_pem).unwrap().subject_public_key_info() == public_key;
            let key_pem = keys.iter().map(pem::encode).find(is_matching_key).unwrap();
            authorities.push(CertificateAuthority { certificate, key_pem });
        }
        Self { authorities }
    }

    fn generate_variants(&self, pem_text: &str) -> Vec<Variant> {
        let block = pem::parse(pem_text).unwrap();
        let mut variants = match block.tag() {
            "CERTIFICATE" => self.generate_certificate_variants(&parse_certificate(&block)),
            "PUBLIC KEY" => vec![("another key", generate_key().public_key_pem())],
            _ => vec![("another key", generate_key().serialize_pem())],
        };
        variants.push(("truncated", pem_text[..pem_text.len() / 2].into()));
        variants
    }

    fn generate_certificate_variants(&self, original: &X509Certificate) -> Vec<Variant> {
        let mut params = copy_names(original);
        if original.is_ca() {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            let other_ca = params.self_signed(&generate_key()).unwrap();
            return vec![("another CA with the same name", other_ca.pem())];
        }

        let mut authorities = self.authorities.iter();
        let ca = authorities
            .find(|ca| parse_certificate(&ca.certificate).subject() == original.issuer())
            .unwrap();
        let ca_pem = pem::encode(&ca.certificate);
        let issuer = Issuer::from_ca_cert_pem(&ca_pem, KeyPair::from_pem(&ca.key_pem).unwrap()).unwrap();
        let issuer_with_other_key = Issuer::from_ca_cert_pem(&ca_pem, generate_key()).unwrap();
        let public_key = SubjectPublicKeyInfo::from_der(original.public_key().raw).unwrap();

        let mut modifications: Vec<(_, fn(&mut CertificateParams))> = vec![
            (VALID_COPY, |_| {}),
            ("expired", |params| {
                params.not_after = OffsetDateTime::now_utc() - Duration::DAY;
            }),
            ("not yet valid", |params| {
                params.not_before = OffsetDateTime::now_utc() + Duration::DAY;
            }),
            ("another key usage", |params| {
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
            }),
        ];
        if !params.subject_alt_names.is_empty() {
            modifications.push(("no IP addresses", |params| {
                params
                    .subject_alt_names
                    .retain(|name| matches!(name, SanType::DnsName(_)));
            }));
        }
        let mut variants = Vec::new();
        for (defect, modify_params) in modifications {
            let mut modified_params = params.clone();
            modify_params(&mut modified_params);
            variants.push((defect, modified_params.signed_by(&public_key, &issuer).unwrap().pem()));
        }
        let with_other_signature = params.signed_by(&public_key, &issuer_with_other_key).unwrap();
        let with_other_key = params.signed_by(&generate_key(), &issuer).unwrap();
        variants.push(("signed with another key", with_other_signature.pem()));
        variants.push(("issued for another key", with_other_key.pem()));
        variants
    }
}

/// Returns parameters with the subject and the subject alternative names of `original`.
fn copy_names(original: &X509Certificate) -> CertificateParams {
    let mut params = CertificateParams::default();
    let common_name = original.subject().iter_common_name().next().unwrap();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name.as_str().unwrap());
    for organization in original.subject().iter_organization() {
        params
            .distinguished_name
            .push(DnType::OrganizationName, organization.as_str().unwrap());
    }
    if let Some(extension) = original.subject_alternative_name().unwrap() {
        params.subject_alt_names = extension.value.general_names.iter().map(convert_general_name).collect();
    }
    params
}

fn convert_general_name(name: &GeneralName) -> SanType {
    match *name {
        GeneralName::DNSName(dns_name) => SanType::DnsName(dns_name.try_into().unwrap()),
        GeneralName::IPAddress(bytes) => SanType::IpAddress(match <[u8; 4]>::try_from(bytes) {
            Ok(octets) => IpAddr::from(octets),
            Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).unwrap()),
        }),
        _ => panic!("unexpected subject alternative name {name:?}"),
    }
}

fn parse_certificate(block: &pem::Pem) -> X509Certificate<'_> {
    let (_, certificate) = X509Certificate::from_der(block.contents()).unwrap();
    certificate
}

fn generate_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}
