//! The format of secrets.yaml. An error contains a line number, and never the text of that line.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::authority::{Authority, Ca};
use super::secrets::Secrets;
use super::signer::Signer;
use crate::diagnostic::{Diagnostic, Diagnostics, Source, Span};
use crate::tree::{Node, Value, yaml};

/// The top-level keys that firesteel writes, in addition to the names of the CAs.
const GENERATED_KEYS: [&str; 6] = [
    "format",
    "cluster",
    "created",
    "seed",
    "encryption_key",
    "service_account_key",
];

/// The contents of a secrets file.
pub enum StoredSecrets {
    Keys(Box<Secrets>),
    /// The file has no keys yet. Contains the values under `user`, if any.
    NoKeys(BTreeMap<String, String>),
}

impl StoredSecrets {
    pub fn parse_yaml(source: Source) -> Result<StoredSecrets, Diagnostics> {
        let path = source.path.display().to_string();
        // The parser's diagnostics are replaced, because they quote the source.
        let root = yaml::parse_document(source).map_err(|diagnostics| {
            let label = diagnostics.0.iter().find_map(|diagnostic| diagnostic.labels.first());
            let location = label.map_or(path, |(span, _)| span.to_string());
            Diagnostic::create_error(format!("{location}: invalid YAML or duplicate key"))
                .with_help("quote any value that contains punctuation")
        })?;
        check_top_level_keys(&root)?;
        let user = parse_user_secrets(&root)?;
        if !has_generated_keys(&root) {
            return Ok(StoredSecrets::NoKeys(user));
        }
        let cluster = match root.get_child("cluster") {
            Some(_) => Some(parse_field(&root, "cluster", parse_cluster_name)?),
            None => None,
        };
        Ok(StoredSecrets::Keys(Box::new(Secrets {
            cluster,
            created: parse_field(&root, "created", parse_creation_time)?,
            seed: parse_field(&root, "seed", decode_key_bytes)?,
            encryption_key: parse_field(&root, "encryption_key", decode_key_bytes)?,
            service_account: parse_field(&root, "service_account_key", Signer::parse_pem)?,
            authorities: [
                parse_authority(&root, Ca::Cluster)?,
                parse_authority(&root, Ca::Etcd)?,
                parse_authority(&root, Ca::FrontProxy)?,
            ],
            user,
        })))
    }
}

impl Secrets {
    /// Serializes every field except `user`, whose text in the file is never rewritten.
    pub fn serialize_keys(&self) -> String {
        let mut text = format!(
            "# The cluster's keys. Keep this file out of git, and keep a copy: it cannot be made again.\n\
             # Your own values go under a top-level `user:`, and a site reads them as {{{{secrets.NAME}}}}.\n\
             {}\
             created: \"{}\"\n\
             seed: \"{}\"\n\
             encryption_key: \"{}\"\n\
             service_account_key: |{}\n",
            format_header(self.cluster.as_deref()),
            self.created.format(&Rfc3339).expect("the year has four digits"),
            BASE64_STANDARD.encode(self.seed),
            self.encode_encryption_key(),
            indent_block("  ", self.get_service_account_key_pem()),
        );
        for ca in Ca::ALL {
            let authority = self.get_authority(ca);
            let [cert, key] = [authority.get_cert_pem(), authority.get_key_pem()].map(|pem| indent_block("    ", pem));
            text += &format!("{}:\n  cert: |{cert}\n  key: |{key}\n", ca.get_name());
        }
        text
    }
}

/// Prefixes each line of `text` with a newline and `indent`, to form the body of a YAML block scalar.
fn indent_block(indent: &str, text: &str) -> String {
    text.lines().flat_map(|line| ["\n", indent, line]).collect()
}

/// Format 2 is format 1 with the key `cluster`.
fn format_header(cluster: Option<&str>) -> String {
    match cluster {
        Some(cluster) => format!("format: 2\ncluster: \"{cluster}\"\n"),
        None => "format: 1\n".into(),
    }
}

/// Returns the secrets file `text` in format 2 with the name `cluster`, and otherwise unchanged.
///
/// Returns `None` if `text` cannot be edited line by line, for example because the user converted it to a flow map.
pub fn replace_cluster_name(text: &str, cluster: &str) -> Option<String> {
    let mut new_text = String::new();
    for line in text.split_inclusive('\n') {
        if line.starts_with("format:") {
            new_text += &format_header(Some(cluster));
        } else if !line.starts_with("cluster:") {
            new_text += line;
        }
    }
    let parse_keys = |text: &str| match StoredSecrets::parse_yaml(Source::from_text("", text)) {
        Ok(StoredSecrets::Keys(secrets)) => Some(secrets),
        _ => None,
    };
    let mut expected = parse_keys(text)?;
    expected.cluster = Some(cluster.into());
    let actual = parse_keys(&new_text)?;
    let is_equivalent = actual.serialize_keys() == expected.serialize_keys() && actual.user == expected.user;
    is_equivalent.then_some(new_text)
}

/// Messages display the name, so any other text, which could be a secret, is rejected.
fn parse_cluster_name(text: &str) -> Result<String, &'static str> {
    let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
    if text.is_empty() || !text.bytes().all(is_name_byte) {
        return Err("is not a valid cluster name");
    }
    Ok(text.to_ascii_lowercase())
}

fn parse_creation_time(text: &str) -> Result<OffsetDateTime, &'static str> {
    match OffsetDateTime::parse(text, &Rfc3339) {
        Ok(time) if time.unix_timestamp() > 0 => Ok(time),
        _ => Err("is not an RFC 3339 timestamp after the Unix epoch"),
    }
}

fn check_top_level_keys(root: &Node) -> Result<(), Diagnostic> {
    if !matches!(root.value, Value::Map(_) | Value::Null) {
        return Err(create_error(&root.span, "secrets must be a map"));
    }
    if let Some(entry) = root.get_entry("sops") {
        let error = create_error(&entry.key_span, "the secrets are encrypted with sops");
        return Err(error.with_help("pass them on standard input: sops -d FILE | firesteel --secrets - ..."));
    }
    // A later format may have other keys, so `format` is checked first.
    if has_generated_keys(root) {
        parse_field(root, "format", |format| {
            matches!(format, "1" | "2").ok_or("is not 1 or 2: the file may require a newer firesteel")
        })?;
    }
    for entry in root.get_entries() {
        if &*entry.key != "user" && !is_generated_key(&entry.key) {
            let error = create_error(&entry.key_span, "unknown key");
            return Err(error.with_help("put your own values under `user:`, indented"));
        }
    }
    Ok(())
}

fn has_generated_keys(root: &Node) -> bool {
    root.get_entries().iter().any(|entry| is_generated_key(&entry.key))
}

fn is_generated_key(key: &str) -> bool {
    GENERATED_KEYS.contains(&key) || Ca::ALL.iter().any(|ca| ca.get_name() == key)
}

fn parse_user_secrets(root: &Node) -> Result<BTreeMap<String, String>, Diagnostic> {
    let mut values = BTreeMap::new();
    let Some(user) = root.get_child("user") else {
        return Ok(values);
    };
    if !matches!(user.value, Value::Map(_)) {
        return Err(create_error(&user.span, "`user` must be a map of names to strings"));
    }
    for entry in user.get_entries() {
        let Some(value) = entry.node.as_str() else {
            let error = create_error(&entry.key_span, "a value under `user` must be a string");
            return Err(error.with_help("quote the value"));
        };
        values.insert(entry.key.to_string(), value.to_owned());
    }
    Ok(values)
}

fn parse_authority(root: &Node, ca: Ca) -> Result<Authority, Diagnostic> {
    let key_pair = get_required_field(root, ca.get_name())?;
    let signer = parse_field(key_pair, "key", Signer::parse_pem)?;
    parse_field(key_pair, "cert", |pem| Authority::from_pem_bundle(pem, signer))
}

fn decode_key_bytes(base64: &str) -> Result<[u8; 32], &'static str> {
    let decoded = BASE64_STANDARD.decode(base64).unwrap_or_default();
    decoded.try_into().map_err(|_| "is not 32 bytes of base64")
}

/// Applies `parse` to the value of `key` in `map`. The error of `parse` is static, so it cannot contain a secret.
fn parse_field<T>(map: &Node, key: &str, parse: impl FnOnce(&str) -> Result<T, &'static str>) -> Result<T, Diagnostic> {
    let node = get_required_field(map, key)?;
    let value = node.as_str().ok_or("must be a string").and_then(parse);
    value.map_err(|problem| create_error(&node.span, &format!("`{key}` {problem}")))
}

fn get_required_field<'a>(map: &'a Node, key: &str) -> Result<&'a Node, Diagnostic> {
    map.get_child(key).ok_or_else(|| {
        create_error(&map.span, &format!("`{key}` is missing")).with_help("restore the file from a backup")
    })
}

fn create_error(span: &Span, message: &str) -> Diagnostic {
    Diagnostic::create_error(format!("{span}: {message}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::authority::LeafParams;
    use crate::pki::purpose::KeyPurpose;

    fn parse_secrets(text: &str) -> Result<StoredSecrets, String> {
        StoredSecrets::parse_yaml(Source::from_text("secrets.yaml", text))
            .map_err(|diagnostics| diagnostics.to_string())
    }

    fn generate_secrets() -> Secrets {
        Secrets::generate_random(time::macros::datetime!(2027-01-02 12:00:00.5 UTC))
    }

    #[test]
    fn issues_same_certificates_after_round_trip() {
        let generated = generate_secrets();
        let text = format!("user:\n  pin: 0012\n{}", generated.serialize_keys());
        let Ok(StoredSecrets::Keys(parsed)) = parse_secrets(&text) else {
            panic!("the parsed file has no keys")
        };
        let issue_certificate = |secrets: &Secrets, ca| {
            secrets.issue_machine_certificate(
                ca,
                &secrets.derive_machine_key("m", KeyPurpose::Kubelet),
                &LeafParams::create_client("m", None),
            )
        };
        for ca in Ca::ALL {
            assert_eq!(issue_certificate(&parsed, ca), issue_certificate(&generated, ca));
        }
        assert_eq!(parsed.serialize_keys(), generated.serialize_keys());
        assert_eq!(parsed.user["pin"], "0012");
    }

    #[test]
    fn reports_line_number_without_line_text() {
        let keys = generate_secrets().serialize_keys();
        for (text, expected) in [
            ("user:\n  a: \"hunter2".into(), "secrets.yaml:2: invalid YAML"),
            ("user:\n  a: !hunter2\n".into(), "secrets.yaml:2: invalid YAML"),
            (
                "user:\n  a: [hunter2]\n".into(),
                "secrets.yaml:2: a value under `user` must be a string",
            ),
            ("user: hunter2\n".into(), "secrets.yaml:1: `user` must be a map"),
            ("hunter2: a\n".into(), "secrets.yaml:1: unknown key"),
            ("hunter2\n".into(), "secrets.yaml:1: secrets must be a map"),
            (
                "seed: hunter2\nsops: {}\n".into(),
                "secrets.yaml:2: the secrets are encrypted",
            ),
            ("seed: hunter2\n".into(), "`format` is missing"),
            (
                keys.replace("format: 1", "format: 3\nnew: a"),
                "secrets.yaml:3: `format` is not 1 or 2",
            ),
            (
                keys.replace("seed: \"", "seed: \"hunter2"),
                "secrets.yaml:5: `seed` is not 32 bytes",
            ),
            (keys.replacen("MIGH", "hunter2", 1), "`service_account_key` is not"),
            (keys[..keys.find("etcd_ca").unwrap()].into(), "`etcd_ca` is missing"),
        ] {
            let Err(message) = parse_secrets(&text) else {
                panic!("parsing succeeded, expected the error: {expected}")
            };
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
