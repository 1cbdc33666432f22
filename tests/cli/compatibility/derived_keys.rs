//! The same secrets derive the same keys and the same certificates.

use base64::prelude::{BASE64_STANDARD, Engine};
use firesteel::diagnostic::Source;
use firesteel::pki::{LeafParams, StoredSecrets, Usage};
use sha2::{Digest, Sha256};

use crate::support::format_1::{create_format_1_site, read_fixture};
use crate::support::read_config_text;

/// Rows of owner, path, public key and SHA-256 of the certificate, as reported by OpenSSL.
const EXPECTED_CERTIFICATES: &str = include_str!("certificates.txt");

/// Returns the public key and the digest of `text`, which is a PEM certificate or a kubeconfig.
fn describe_certificate(text: &str) -> [String; 2] {
    let embedded = text
        .lines()
        .find_map(|line| line.trim().strip_prefix("client-certificate-data: "));
    let block = match embedded {
        Some(base64) => pem::parse(BASE64_STANDARD.decode(base64).unwrap()).unwrap(),
        None => pem::parse(text).unwrap(),
    };
    let (_, certificate) = x509_parser::parse_x509_certificate(block.contents()).unwrap();
    [
        hex::encode(&certificate.public_key().subject_public_key.data),
        hex::encode(Sha256::digest(block.contents())),
    ]
}

#[test]
fn derives_released_keys_and_certificates() {
    let site = create_format_1_site();
    let (controller, worker) = (site.render_config("cp1"), site.render_config("installed"));
    let Ok(StoredSecrets::Keys(secrets)) =
        StoredSecrets::parse_yaml(Source::from_text("secrets.yaml", read_fixture("secrets.yaml")))
    else {
        panic!("the fixture has no keys")
    };
    let ip_addresses = vec!["192.0.2.2".parse().unwrap()];
    let boot_server = secrets.derive_boot_server_identity(&LeafParams {
        usage: Usage::Server,
        ip_addresses,
        ..LeafParams::create_client("firesteel serve", None)
    });

    assert_eq!(EXPECTED_CERTIFICATES.lines().count(), 16);
    for row in EXPECTED_CERTIFICATES.lines() {
        let [owner, path, expected_key, expected_digest] = row.split(' ').collect::<Vec<_>>()[..] else {
            panic!("malformed row: {row}")
        };
        let [public_key, digest] = describe_certificate(&match (owner, path) {
            ("boot", "ca") => boot_server.ca_pem.clone(),
            ("boot", _) => boot_server.cert_pem.clone(),
            ("cp1", _) => read_config_text(&controller, path),
            _ => read_config_text(&worker, path),
        });
        assert_eq!(public_key, expected_key, "the key of {path} on {owner} has changed");
        assert_eq!(digest, expected_digest, "the certificate {path} on {owner} has changed");
    }
}

/// Serial numbers hash these values.
#[test]
fn keeps_usage_discriminants() {
    assert_eq!(
        [Usage::Client, Usage::Server, Usage::ClientAndServer].map(|usage| usage as u8),
        [0, 1, 2]
    );
}
