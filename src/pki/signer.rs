//! Signing keys: the P-256 keys of firesteel, and every key type that kubeadm generates.

use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use p256::ecdsa::signature::Signer as _;
use rcgen::{PublicKeyData, SignatureAlgorithm};

use super::encoding::encode_pem;
use super::key::Key;

/// Every scheme is deterministic. aws-lc-rs is used only for RSA, because its ECDSA signatures are randomized.
enum Scheme {
    P256(p256::ecdsa::SigningKey),
    P384(p384::ecdsa::SigningKey),
    Rsa(RsaKeyPair),
}

impl Scheme {
    fn from_der(der: &[u8]) -> Option<Self> {
        if let Ok(key) = p256::SecretKey::from_der(der) {
            return Some(Self::P256(key.into()));
        }
        if let Ok(key) = p384::SecretKey::from_der(der) {
            return Some(Self::P384(key.into()));
        }
        let key = RsaKeyPair::from_der(der).or_else(|_| RsaKeyPair::from_pkcs8(der));
        key.ok().map(Self::Rsa)
    }

    /// Returns the uncompressed SEC1 point of an ECDSA key, or the PKCS#1 DER of an RSA key.
    fn compute_public_key(&self) -> Vec<u8> {
        match self {
            Self::P256(key) => key.verifying_key().to_sec1_point(false).as_bytes().to_vec(),
            Self::P384(key) => key.verifying_key().to_sec1_point(false).as_bytes().to_vec(),
            Self::Rsa(key) => key.public_key().as_ref().to_vec(),
        }
    }
}

pub(super) struct Signer {
    scheme: Scheme,
    public_key: Vec<u8>,
    pem: String,
}

impl From<&Key> for Signer {
    fn from(key: &Key) -> Signer {
        Signer::parse_pem(&key.to_pem()).expect("a generated key is valid PKCS#8")
    }
}

impl Signer {
    /// Parses a PKCS#1, SEC1 or PKCS#8 key.
    ///
    /// The error is the predicate of a sentence whose subject is the key's name. It never quotes `text`.
    pub fn parse_pem(text: &str) -> Result<Signer, &'static str> {
        let blocks = pem::parse_many(text).map_err(|_| "is not valid PEM")?;
        let block = blocks
            .iter()
            .find(|block| block.tag().ends_with("PRIVATE KEY"))
            .ok_or("contains no PEM private key")?;
        if block.tag().starts_with("ENCRYPTED") || block.headers().get("DEK-Info").is_some() {
            return Err("is encrypted: remove its passphrase with `openssl pkey`");
        }
        let scheme = Scheme::from_der(block.contents())
            .ok_or("is not an RSA key of 2048, 3072 or 4096 bits, nor an ECDSA key on P-256 or P-384")?;
        Ok(Signer {
            public_key: scheme.compute_public_key(),
            scheme,
            pem: encode_pem(block.tag(), block.contents()),
        })
    }

    pub fn get_pem(&self) -> &str {
        &self.pem
    }

    /// Encodes the public key as SubjectPublicKeyInfo PEM.
    pub fn encode_public_key(&self) -> String {
        encode_pem("PUBLIC KEY", self.subject_public_key_info())
    }
}

impl PublicKeyData for Signer {
    fn der_bytes(&self) -> &[u8] {
        &self.public_key
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        match self.scheme {
            Scheme::P256(_) => &rcgen::PKCS_ECDSA_P256_SHA256,
            Scheme::P384(_) => &rcgen::PKCS_ECDSA_P384_SHA384,
            Scheme::Rsa(_) => &rcgen::PKCS_RSA_SHA256,
        }
    }
}

impl rcgen::SigningKey for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        match &self.scheme {
            Scheme::P256(key) => {
                let signature: p256::ecdsa::DerSignature = key.sign(message);
                Ok(signature.as_bytes().to_vec())
            }
            Scheme::P384(key) => {
                let signature: p384::ecdsa::DerSignature = key.sign(message);
                Ok(signature.as_bytes().to_vec())
            }
            Scheme::Rsa(key) => {
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(
                    &RSA_PKCS1_SHA256,
                    &aws_lc_rs::rand::SystemRandom::new(),
                    message,
                    &mut signature,
                )
                .map_err(|_| rcgen::Error::RingUnspecified)?;
                Ok(signature)
            }
        }
    }
}
