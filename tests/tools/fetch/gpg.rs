//! OpenPGP keys and signatures created by GnuPG.

use assert_cmd::Command;
use tempfile::TempDir;

/// A certification-only primary key with signing subkeys, like Flatcar's key.
pub struct Signer {
    home: TempDir,
    pub fingerprint: String,
}

impl Signer {
    /// Generates a primary key with no subkey.
    pub fn generate_primary_key() -> Self {
        let mut signer = Self {
            home: tempfile::tempdir().unwrap(),
            fingerprint: String::new(),
        };
        signer.run_gpg(
            "--faked-system-time 20200101T000000! --quick-generate-key publisher ed25519 cert never",
            "",
        );
        let listing = String::from_utf8(signer.run_gpg("--with-colons --list-keys", "")).unwrap();
        let fingerprint_fields = listing.lines().find_map(|line| line.strip_prefix("fpr")).unwrap();
        signer.fingerprint = fingerprint_fields.replace(':', "");
        signer
    }

    pub fn generate_with_subkey() -> Self {
        let signer = Self::generate_primary_key();
        signer.add_subkey("20200102", "never");
        signer
    }

    /// `creation_date` is YYYYMMDD. gpg signs with the newest valid subkey.
    pub fn add_subkey(&self, creation_date: &str, expiry: &str) {
        let time = format!("--faked-system-time {creation_date}T000000!");
        self.run_gpg(
            &format!("{time} --quick-add-key {} ed25519 sign {expiry}", self.fingerprint),
            "",
        );
    }

    pub fn revoke_first_subkey(&self) {
        self.run_gpg(
            &format!("--command-fd 0 --edit-key {}", self.fingerprint),
            "key 1\nrevkey\ny\n1\n\ny\nsave\n",
        );
    }

    pub fn sign_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.run_gpg("--detach-sign", bytes)
    }

    pub fn export_armored_key(&self) -> Vec<u8> {
        self.run_gpg("--comment test-key --armor --export", "")
    }

    #[track_caller]
    pub fn run_gpg(&self, arguments: &str, input: impl Into<Vec<u8>>) -> Vec<u8> {
        let result = Command::new("gpg")
            .env("GNUPGHOME", self.home.path())
            .args(["--batch", "--pinentry-mode", "loopback", "--passphrase", ""])
            .args(arguments.split(' '))
            .write_stdin(input)
            .assert()
            .success();
        result.get_output().stdout.clone()
    }
}

impl Drop for Signer {
    fn drop(&mut self) {
        let _ = Command::new("gpgconf")
            .env("GNUPGHOME", self.home.path())
            .args(["--kill", "gpg-agent"])
            .output();
    }
}
