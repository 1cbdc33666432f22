//! Recognizes key material by its format.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

/// The length of 32 bytes in base64.
const ENCODED_KEY_LENGTH: usize = 44;
/// `-----BEGIN` in base64.
const ENCODED_PEM_PREFIX: &str = "LS0tLS1CRUdJT";

/// A configuration field whose value is a credential.
struct CredentialField {
    name: &'static str,
    /// Text that identifies the file format, for a `name` that other formats also use. Empty matches any format.
    format_marker: &'static str,
    min_value_length: usize,
}

impl CredentialField {
    const fn from_parts(name: &'static str, format_marker: &'static str, min_value_length: usize) -> Self {
        Self {
            name,
            format_marker,
            min_value_length,
        }
    }
}

const CREDENTIAL_FIELDS: [CredentialField; 8] = [
    CredentialField::from_parts("client-key-data", "", 1),
    CredentialField::from_parts("token", "current-context", 1),
    CredentialField::from_parts("secret", "EncryptionConfiguration", 1),
    CredentialField::from_parts("auth", "\"auths\"", 1),
    CredentialField::from_parts("PrivateKey", "", ENCODED_KEY_LENGTH),
    CredentialField::from_parts("PresharedKey", "", ENCODED_KEY_LENGTH),
    CredentialField::from_parts("seed", "", ENCODED_KEY_LENGTH),
    CredentialField::from_parts("encryption_key", "", ENCODED_KEY_LENGTH),
];

/// Returns the byte ranges of private keys (PEM, PEM in base64, age, WireGuard), and of the credentials in
/// kubeconfigs, registry logins and EncryptionConfigurations.
pub fn find_key_ranges(text: &str) -> Vec<Range<usize>> {
    let mut values = find_pem_bodies(text);
    let encoded_pems = find_tokens(text, ENCODED_PEM_PREFIX).into_iter();
    values.extend(encoded_pems.filter(|token| is_encoded_pem_key(token)));
    let age_keys = find_tokens(text, "AGE-SECRET-KEY-1").into_iter();
    values.extend(age_keys.filter(|token| token.len() > ENCODED_KEY_LENGTH));
    for field in &CREDENTIAL_FIELDS {
        if text.contains(field.format_marker) {
            values.extend(find_field_values(text, field));
        }
    }
    let ranges = values.into_iter().filter_map(|value| text.substr_range(value));
    ranges.map(Range::from).collect()
}

/// Returns whether `bytes` are a Java key store, or a DER private key: PKCS #1, #8 or #12, or SEC 1.
pub fn is_binary_key(bytes: &[u8]) -> bool {
    let (declared_length, contents) = match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] => return true,
        [0x30, 0x82, high, low, contents @ ..] => (u16::from_be_bytes([*high, *low]).into(), contents),
        [0x30, 0x81, length, contents @ ..] | [0x30, length, contents @ ..] => (usize::from(*length), contents),
        _ => return false,
    };
    // These sequences start with a version number. Certificates and public keys do not.
    declared_length == contents.len() && matches!(contents, [0x02, 0x01, 0..=3, ..])
}

pub(super) fn is_base64(character: char) -> bool {
    character.is_ascii_alphanumeric() || "+/=".contains(character)
}

fn find_pem_bodies(mut remainder: &str) -> Vec<&str> {
    let mut bodies = Vec::new();
    while let Some((before, after)) = remainder.split_once("PRIVATE KEY") {
        remainder = after;
        let label = before.rsplit("-----").next().unwrap_or_default();
        if !label.starts_with("BEGIN") {
            continue;
        }
        let Some(after_header) = after.trim_start_matches(" BLOCK").strip_prefix("-----") else {
            continue;
        };
        // A truncated key is still a secret.
        let body_length = after_header.find("-----END").unwrap_or(after_header.len());
        let (body, after_body) = after_header.split_at(body_length);
        remainder = after_body;
        // A script may contain the header without a key.
        let starts_with_data = body.trim_start().trim_start_matches("\\n").starts_with(is_base64);
        let has_data_line = body
            .split(|character| !is_base64(character))
            .any(|run| run.len() >= ENCODED_KEY_LENGTH);
        if starts_with_data || has_data_line {
            bodies.push(body.trim());
        }
    }
    bodies
}

fn is_encoded_pem_key(token: &str) -> bool {
    let decoded = BASE64_STANDARD_NO_PAD
        .decode(token.trim_end_matches('='))
        .unwrap_or_default();
    !find_pem_bodies(&String::from_utf8_lossy(&decoded)).is_empty()
}

/// Splits `text` after its leading run of base64, base64url or JWT characters.
fn split_token(text: &str) -> (&str, &str) {
    let end = text.find(|character| !is_base64(character) && !"._-".contains(character));
    text.split_at(end.unwrap_or(text.len()))
}

fn find_tokens<'t>(mut remainder: &'t str, prefix: &str) -> Vec<&'t str> {
    let mut tokens = Vec::new();
    while let Some(start) = remainder.find(prefix) {
        let (token, after_token) = split_token(&remainder[start..]);
        tokens.push(token);
        remainder = after_token;
    }
    tokens
}

fn find_field_values<'t>(mut remainder: &'t str, field: &CredentialField) -> Vec<&'t str> {
    let is_padding = |character: char| character.is_whitespace() || "\"'\\|>-".contains(character);
    let mut values = Vec::new();
    while let Some((_, after_name)) = remainder.split_once(field.name) {
        remainder = after_name;
        if let Some(after_separator) = after_name.trim_start_matches(is_padding).strip_prefix([':', '=']) {
            let (value, after_value) = split_token(after_separator.trim_start_matches(is_padding));
            if value.len() >= field.min_value_length {
                values.push(value);
            }
            remainder = after_value;
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignores_public_text() {
        let text = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\nsecret: name\né PRIVATE KEY-----\n\
                    grep -- '-----BEGIN PRIVATE KEY-----' file\ntoken: a\n";
        assert!(find_key_ranges(text).is_empty());
    }

    #[test]
    fn distinguishes_der_keys_from_certificates() {
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate = rcgen::CertificateParams::default().self_signed(&key).unwrap();
        assert!(is_binary_key(&key.serialize_der()));
        assert!(!is_binary_key(certificate.der()));
    }
}
