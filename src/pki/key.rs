//! The P-256 keys that firesteel generates or derives.

use aws_lc_rs::hmac;
use p256::elliptic_curve::sec1::ToSec1Point;
use rcgen::{PublicKeyData, SignatureAlgorithm};

use super::encoding::encode_pem;

/// A private key and its public point, which is expensive to compute and is therefore stored.
pub struct Key {
    scalar: p256::FieldBytes,
    point: p256::Sec1Point,
}

/// A P-256 key in PKCS#8 (RFC 5958, RFC 5915) is this prefix, the scalar, [`PKCS8_POINT_PREFIX`] and the point.
/// The encoder of the p256 crate would compute the point again.
const PKCS8_SCALAR_PREFIX: &[u8] = b"\x30\x81\x87\x02\x01\x00\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
    \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x04\x6d\x30\x6b\x02\x01\x01\x04\x20";
const PKCS8_POINT_PREFIX: &[u8] = b"\xa1\x44\x03\x42\x00";

impl Key {
    pub(super) fn generate_random() -> Key {
        Key::derive_from_seed(&generate_random_bytes(), &[])
    }

    /// Derives a key from `seed` and `labels`. Any change to this algorithm changes the keys of every machine.
    pub(super) fn derive_from_seed(seed: &[u8; 32], labels: &[&[u8]]) -> Key {
        let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, seed));
        for label in labels {
            context.update(&(label.len() as u64).to_be_bytes());
            context.update(label);
        }
        // One digest in 2^32 is not a valid scalar, so an attempt counter is appended.
        let secret = (0..=u8::MAX)
            .find_map(|attempt| {
                let mut context = context.clone();
                context.update(&[attempt]);
                p256::SecretKey::from_slice(context.sign().as_ref()).ok()
            })
            .expect("one of 256 digests is a scalar");
        Key {
            scalar: secret.to_bytes(),
            point: secret.public_key().to_sec1_point(false),
        }
    }

    /// Encodes the private key as PKCS#8 PEM.
    pub fn to_pem(&self) -> String {
        let der = [
            PKCS8_SCALAR_PREFIX,
            &self.scalar,
            PKCS8_POINT_PREFIX,
            self.point.as_bytes(),
        ]
        .concat();
        encode_pem("PRIVATE KEY", der)
    }
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        self.point.as_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

pub(super) fn generate_random_bytes() -> [u8; 32] {
    let random_bytes = aws_lc_rs::rand::generate(&aws_lc_rs::rand::SystemRandom::new());
    random_bytes
        .expect("the system's random number generator is available")
        .expose()
}

#[cfg(test)]
mod tests {
    use p256::pkcs8::{EncodePrivateKey, LineEnding};

    use super::*;

    #[test]
    fn matches_pkcs8_encoding_of_p256() {
        let key = Key::generate_random();
        let expected = p256::SecretKey::from_bytes(&key.scalar)
            .unwrap()
            .to_pkcs8_pem(LineEnding::LF)
            .unwrap();
        assert_eq!(key.to_pem(), *expected);
    }

    #[test]
    fn distinguishes_label_boundaries() {
        assert_ne!(
            Key::derive_from_seed(&[7; 32], &[b"ab", b"c"]).to_pem(),
            Key::derive_from_seed(&[7; 32], &[b"a", b"bc"]).to_pem()
        );
    }

    /// The expected value is from `openssl mac -digest SHA256 -macopt hexkey:0707... HMAC`.
    #[test]
    fn derives_known_answer() {
        assert_eq!(
            hex::encode(Key::derive_from_seed(&[7; 32], &[b"w1"]).scalar),
            "1ad9c0a8cf858ebd62039e542e5c7b03faabdf3efcbafb5e5b9bb2d277a5fa71"
        );
    }
}
