//! Generates, parses and encodes private keys.

use std::fmt;
use std::sync::Arc;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1_SIGNING, ECDSA_P384_SHA384_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair,
};
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{KeyPair, RsaKeySize};
use x509_parser::der_parser::parse_der;

use crate::PkiError;

/// The algorithm and size of a private key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyAlgorithm {
    #[default]
    Rsa2048,
    Rsa3072,
    Rsa4096,
    EcdsaP256,
    EcdsaP384,
    Ed25519,
}

/// A private key that is redacted from `Debug` output.
#[derive(Clone)]
pub struct PrivateKey(pub(crate) Arc<KeyPair>);

impl PrivateKey {
    /// Generates a key. It uses system randomness and takes tens of milliseconds for RSA, so
    /// controllers must call it from an action.
    pub fn generate(algorithm: KeyAlgorithm) -> Result<Self, PkiError> {
        let generate_rsa = |size| KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size);
        let pair = match algorithm {
            KeyAlgorithm::Rsa2048 => generate_rsa(RsaKeySize::_2048),
            KeyAlgorithm::Rsa3072 => generate_rsa(RsaKeySize::_3072),
            KeyAlgorithm::Rsa4096 => generate_rsa(RsaKeySize::_4096),
            KeyAlgorithm::EcdsaP256 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
            KeyAlgorithm::EcdsaP384 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384),
            // OpenSSL accepts only PKCS#8 v1.
            KeyAlgorithm::Ed25519 => Ed25519KeyPair::generate_pkcs8v1(&SystemRandom::new())
                .map_err(|_| rcgen::Error::KeyGenerationUnavailable)
                .and_then(|key| KeyPair::try_from(key.as_ref())),
        };
        Ok(Self(Arc::new(pair.map_err(PkiError::Issue)?)))
    }

    /// Parses a PKCS#1, SEC1 or PKCS#8 key.
    pub fn from_pem(pem: &str) -> Result<Self, PkiError> {
        // The parser's error may quote the key, so it is dropped.
        KeyPair::from_pem(pem)
            .map(|pair| Self(Arc::new(pair)))
            .map_err(|_| PkiError::Key)
    }

    /// Encodes the key as PEM.
    pub fn to_pem(&self) -> String {
        self.0.serialize_pem()
    }

    /// Encodes the key with a PEM label that names its algorithm, such as `RSA PRIVATE KEY`, as Go
    /// programs do. It supports only keys from [`Self::generate`].
    pub fn to_traditional_pem(&self) -> Result<String, PkiError> {
        let algorithm = self.0.algorithm();
        let pkcs8 = self.0.serialized_der();
        let (label, der) = if algorithm == &rcgen::PKCS_ED25519 {
            ("ED25519", Some(pkcs8.to_vec()))
        } else if algorithm == &rcgen::PKCS_RSA_SHA256 {
            let extract_pkcs1 = || {
                Some(
                    parse_der(pkcs8)
                        .ok()?
                        .1
                        .as_sequence()
                        .ok()?
                        .get(2)?
                        .as_slice()
                        .ok()?
                        .to_vec(),
                )
            };
            ("RSA", extract_pkcs1())
        } else {
            let signing_algorithm = if algorithm == &rcgen::PKCS_ECDSA_P384_SHA384 {
                &ECDSA_P384_SHA384_ASN1_SIGNING
            } else {
                &ECDSA_P256_SHA256_ASN1_SIGNING
            };
            let pair = EcdsaKeyPair::from_pkcs8(signing_algorithm, pkcs8).ok();
            (
                "EC",
                pair.and_then(|pair| Some(pair.private_key().as_der().ok()?.as_ref().to_vec())),
            )
        };
        let block = Pem::new(format!("{label} PRIVATE KEY"), der.ok_or(PkiError::Key)?);
        Ok(pem::encode_config(
            &block,
            EncodeConfig::new().set_line_ending(LineEnding::LF),
        ))
    }

    /// Returns whether this is an RSA key.
    pub fn is_rsa(&self) -> bool {
        self.0.is_compatible(&rcgen::PKCS_RSA_SHA256)
    }

    /// Encodes the public key as PEM.
    pub fn to_public_pem(&self) -> String {
        self.0.public_key_pem()
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<private key>")
    }
}
