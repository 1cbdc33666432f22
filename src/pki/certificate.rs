//! Summaries of X.509 certificates, for display.

use std::fmt;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use time::OffsetDateTime;
use x509_parser::extensions::GeneralName;

/// The displayed fields of a certificate. The field names are keys in the JSON output of `certs`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Certificate {
    pub subject: String,
    pub issuer: String,
    /// The DNS names and IP addresses among the subject alternative names.
    pub names: Vec<String>,
    #[serde(with = "time::serde::rfc3339")]
    pub not_before: OffsetDateTime,
    #[serde(with = "time::serde::rfc3339")]
    pub not_after: OffsetDateTime,
}

impl Certificate {
    /// Returns the client certificates of `text` if `text` is a kubeconfig, followed by its PEM certificates.
    pub fn extract_all(text: &str) -> Vec<Certificate> {
        let mut blocks = Vec::new();
        for line in text.lines() {
            if let Some(encoded_pem) = line.trim().strip_prefix("client-certificate-data: ")
                && let Ok(pem) = BASE64_STANDARD.decode(encoded_pem)
            {
                blocks.extend(pem::parse_many(pem).unwrap_or_default());
            }
        }
        blocks.extend(pem::parse_many(text).unwrap_or_default());
        blocks
            .iter()
            .filter_map(|block| Certificate::from_der(block.contents()))
            .collect()
    }

    fn from_der(der: &[u8]) -> Option<Certificate> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let extension = certificate.subject_alternative_name().ok()?;
        let names = extension.iter().flat_map(|extension| &extension.value.general_names);
        Some(Certificate {
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            names: names.filter_map(format_general_name).collect(),
            not_before: certificate.validity().not_before.to_datetime(),
            not_after: certificate.validity().not_after.to_datetime(),
        })
    }
}

fn format_general_name(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let address = match <[u8; 4]>::try_from(bytes) {
                Ok(octets) => IpAddr::from(octets),
                Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
            };
            Some(address.to_string())
        }
        _ => None,
    }
}

impl fmt::Display for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.subject)?;
        if !self.names.is_empty() {
            write!(f, " ({})", self.names.join(", "))?;
        }
        write!(f, ", signed by {}, until {}", self.issuer, self.not_after.date())
    }
}

/// Formats the first certificate in `pem` as one line.
pub fn describe_first_certificate(pem: &str) -> Option<String> {
    Certificate::extract_all(pem).first().map(Certificate::to_string)
}
