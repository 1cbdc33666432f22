//! Verification of detached OpenPGP signatures, with `gpgv`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use tracing::debug;

use crate::clients::http::ContentMismatch;
use crate::platform::PublisherKey;
use crate::process;

const ARMOR_BEGIN: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
const ARMOR_END: &str = "-----END PGP PUBLIC KEY BLOCK-----";

/// The reasons why the signer of a file cannot be trusted. The user can resolve each with `--signing-key`.
#[derive(Debug, thiserror::Error)]
pub enum UntrustedSignature {
    #[error("firesteel has no built-in signing key for this release, which is signed by key {key_id}")]
    UnknownPublisherKey { key_id: String },
    #[error("{0:#}")]
    KeyFileUnavailable(anyhow::Error),
    #[error("the signing key {key_id} is not in {url}")]
    MissingFromKeyFile { key_id: String, url: String },
    #[error("the signer is {actual}, but the publisher's key is {expected}")]
    UnexpectedSigner { actual: String, expected: String },
}

impl UntrustedSignature {
    pub fn get_help(&self) -> String {
        const TRUST_HELP: &str =
            "to trust another key, check its fingerprint with the publisher and pass it as --signing-key FILE";
        match self {
            Self::UnknownPublisherKey { .. } | Self::UnexpectedSigner { .. } => TRUST_HELP.into(),
            Self::KeyFileUnavailable(_) => {
                "make the key file available, or pass a copy of it as --signing-key FILE".into()
            }
            Self::MissingFromKeyFile { .. } => format!("update the mirror's copy of the key file; {TRUST_HELP}"),
        }
    }
}

/// OpenPGP public keys in the binary form, which is the only one that `gpgv` reads.
#[derive(Default)]
pub struct Keyring(Vec<u8>);

enum GpgvOutcome {
    /// Holds the fingerprint of each signer's primary key.
    Valid(Vec<String>),
    /// Holds the ID of the signing key, which the keyring lacks.
    UnknownKey(String),
}

/// Checks that `signature` covers the file at `path`, and was made by a key in `user_keyring` or by `publisher_key`.
///
/// `fetch_key_file` returns the contents of `publisher_key.url`, and is called only if `user_keyring` lacks the signer.
/// Fails with [`ContentMismatch`] if the file differs from the signed one, and with [`UntrustedSignature`] if the
/// signer is neither key.
pub fn verify_signature(
    path: &Path,
    signature: &[u8],
    user_keyring: &Keyring,
    publisher_key: &PublisherKey,
    fetch_key_file: impl Fn(&str) -> Result<Vec<u8>>,
) -> Result<()> {
    let key_id = match user_keyring.run_gpgv(path, signature)? {
        GpgvOutcome::Valid(_) => return Ok(()),
        GpgvOutcome::UnknownKey(key_id) => key_id,
    };
    let PublisherKey { url, fingerprint } = *publisher_key;
    let Some(expected) = fingerprint else {
        bail!(UntrustedSignature::UnknownPublisherKey { key_id });
    };
    let publisher_keyring = fetch_key_file(url)
        .and_then(|bytes| Keyring::parse_key_file(&bytes, url))
        .map_err(UntrustedSignature::KeyFileUnavailable)?;
    let GpgvOutcome::Valid(signers) = publisher_keyring.run_gpgv(path, signature)? else {
        let url = url.into();
        bail!(UntrustedSignature::MissingFromKeyFile { key_id, url });
    };
    if let Some(actual) = signers.into_iter().find(|signer| signer != expected) {
        let expected = expected.into();
        bail!(UntrustedSignature::UnexpectedSigner { actual, expected });
    }
    Ok(())
}

impl Keyring {
    pub fn read_key_files(paths: &[PathBuf]) -> Result<Self> {
        let mut keyring = Self::default();
        for path in paths {
            let name = path.display().to_string();
            debug!(path = %name, "reading signing key");
            let bytes = fs::read(path).with_context(|| format!("cannot read the signing key {name}"))?;
            keyring.0.extend(Self::parse_key_file(&bytes, &name)?.0);
        }
        Ok(keyring)
    }

    /// Parses binary or ASCII-armored keys. `name` identifies the file in errors.
    fn parse_key_file(bytes: &[u8], name: &str) -> Result<Self> {
        // The header of a public-key packet, in the legacy and the current packet format (RFC 9580, section 4.2).
        if matches!(bytes.first(), Some(0x98..=0x9a | 0xc6)) {
            return Ok(Self(bytes.into()));
        }
        let mut packets = Vec::new();
        for block in String::from_utf8_lossy(bytes).split(ARMOR_BEGIN).skip(1) {
            let (body, _) = block
                .split_once(ARMOR_END)
                .with_context(|| format!("the key in {name} is truncated"))?;
            // Armor headers contain a colon, and the checksum starts with `=`.
            let data_lines = body
                .lines()
                .map(str::trim)
                .filter(|line| !line.contains(':') && !line.starts_with('='));
            BASE64_STANDARD
                .decode_vec(data_lines.collect::<String>(), &mut packets)
                .with_context(|| format!("the key in {name} is not valid base64"))?;
        }
        ensure!(!packets.is_empty(), "{name} holds no OpenPGP public key");
        Ok(Self(packets))
    }

    fn run_gpgv(&self, path: &Path, signature: &[u8]) -> Result<GpgvOutcome> {
        // An empty home directory excludes the user's own GnuPG keys.
        let home = tempfile::tempdir()?;
        let keyring_path = home.path().join("keyring.gpg");
        let signature_path = home.path().join("signature");
        fs::write(&keyring_path, &self.0)?;
        fs::write(&signature_path, signature)?;
        let mut command = Command::new("gpgv");
        command
            .args(["--status-fd", "1", "--homedir"])
            .arg(home.path())
            .arg("--keyring")
            .arg(keyring_path);
        command.arg("--").arg(signature_path).arg(path);
        debug!(path = %path.display(), "verifying signature with gpgv");
        let output = command
            .output()
            .map_err(|error| process::create_spawn_error(&command, error))?;

        // The status lines are specified in GnuPG's `doc/DETAILS`. The exit status alone would accept a revoked key.
        // EXPKEYSIG is accepted, because a release remains valid after its signing subkey expires.
        let mut signers = Vec::new();
        let mut unknown_key_id = None;
        for line in String::from_utf8_lossy(&output.stdout).lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                [_, "BADSIG", ..] => bail!(ContentMismatch::Signature),
                [_, "REVKEYSIG", key_id, ..] => bail!("the signing key {key_id} has been revoked"),
                [_, "NO_PUBKEY", key_id, ..] => unknown_key_id = Some(key_id.to_owned()),
                [_, "VALIDSIG", .., primary_fingerprint] => signers.push(primary_fingerprint.to_owned()),
                _ => {}
            }
        }
        match unknown_key_id {
            Some(key_id) => Ok(GpgvOutcome::UnknownKey(key_id)),
            None if output.status.success() && !signers.is_empty() => Ok(GpgvOutcome::Valid(signers)),
            None => bail!(
                "gpgv rejected the signature\n{}",
                String::from_utf8_lossy(&output.stderr).trim()
            ),
        }
    }
}
