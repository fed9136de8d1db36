//! The errors of parsing and issuing certificates and keys.

/// A failure to parse or issue a certificate or a key. It never contains key material.
#[derive(Debug, thiserror::Error)]
pub enum PkiError {
    #[error("the certificate is not X.509 in PEM form")]
    Certificate,
    #[error("the private key is not RSA, ECDSA or Ed25519 in PEM form")]
    Key,
    #[error("the private key does not belong to the certificate")]
    Mismatch,
    #[error("cannot issue a certificate: {0}")]
    Issue(rcgen::Error),
    #[error("the system random number generator failed")]
    Random,
}
