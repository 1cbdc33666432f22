//! Removes secrets from text before it is displayed.

mod keys;
mod mask;
mod values;

use std::ops::Range;

pub use keys::{find_key_ranges, is_binary_key};
pub use mask::{MASK, mask_ranges};
pub use values::SecretValues;

/// Masks the secrets in `message` that are recognizable by their format: keys, and passwords in URLs.
pub fn mask_credentials(message: &str) -> String {
    let mut ranges = find_key_ranges(message);
    ranges.extend(find_url_password_ranges(message));
    mask_ranges(message, ranges)
}

/// A password extends to the last `@`, because an invalid URL may have an unescaped `/` or `@` in its password.
fn find_url_password_ranges(text: &str) -> Vec<Range<usize>> {
    let find_password = |word: &str| {
        let (_, after_scheme) = word.split_once("://")?;
        let (user_info, _) = after_scheme.rsplit_once('@')?;
        let (_, password) = user_info.split_once(':')?;
        text.substr_range(password).map(Range::from)
    };
    text.split_whitespace().filter_map(find_password).collect()
}

/// Returns whether the source `line` contains a key, part of a key, or a data URL that may encode a key.
pub fn is_confidential_line(line: &str) -> bool {
    const MIN_ENCODED_LENGTH: usize = 40;
    let is_pem_body = line.trim().len() >= MIN_ENCODED_LENGTH && line.trim().chars().all(keys::is_base64);
    let is_data_url = |word: &str| word.starts_with("data:") && word.len() >= MIN_ENCODED_LENGTH;
    is_pem_body || line.split([' ', '"', '\'']).any(is_data_url) || !find_key_ranges(line).is_empty()
}

/// Returns whether `text` is a secrets file or a Secret manifest, in which any line may contain a secret.
pub fn is_confidential_file(text: &str) -> bool {
    let has_line_prefix = |prefix: &str| text.starts_with(prefix) || text.contains(&format!("\n{prefix}"));
    ["user:", "seed:", "kind: Secret"].into_iter().any(has_line_prefix)
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

    use super::*;

    #[test]
    fn masks_keys_and_keeps_their_context() {
        let key = "QUJD".repeat(11);
        let encoded_pem = BASE64_STANDARD_NO_PAD.encode("-----BEGIN PRIVATE KEY-----\nAAAA\n");
        for (template, secret) in [
            (
                "key: |\n  -----BEGIN EC PRIVATE KEY-----\n  @\n  -----END EC PRIVATE KEY-----\nnext: 1\n",
                "AAAA\n  BBBB",
            ),
            ("-----BEGIN PRIVATE KEY-----\n@\n", "AAAA"),
            (
                "-----BEGIN PGP PRIVATE KEY BLOCK-----\n\n@\n-----END PGP PRIVATE KEY BLOCK-----",
                "AAAA",
            ),
            (
                r#"{"private_key": "-----BEGIN PRIVATE KEY-----@-----END PRIVATE KEY-----\n"}"#,
                r"\nAAAA\n",
            ),
            ("client-key-data: @\nuser: a", "QUJD+/=="),
            (r#"{"client-key-data":"@"}"#, "QUJD"),
            ("current-context: a\nusers: [{user: {token: @}}]", "abc.d-e_f"),
            (
                "kind: EncryptionConfiguration\nresources: [secrets]\nkeys: [{name: a, secret: \"@\"}]",
                "QUJD",
            ),
            ("[WireGuard]\nPrivateKey = @\nPrivateKeyFile=/etc/key\n", &key),
            ("tls.key: @\n", &encoded_pem),
        ] {
            assert_eq!(
                mask_credentials(&template.replace('@', secret)),
                template.replace('@', "<masked>")
            );
        }
    }

    #[test]
    fn masks_url_passwords() {
        assert_eq!(
            mask_credentials("`http://me:a/b@c@proxy:3128` fails"),
            "`http://me:<masked>@proxy:3128` fails"
        );
        assert_eq!(
            mask_credentials("https://192.0.2.1:2379 a@b"),
            "https://192.0.2.1:2379 a@b"
        );
    }
}
