//! X.509 certificates, and the certificate authorities that issue them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyUsagePurpose, PublicKeyData,
};
use time::OffsetDateTime;
use x509_parser::extensions::GeneralName;
use x509_parser::pem::Pem;
use x509_parser::prelude::FromDer;
use x509_parser::time::ASN1Time;
use x509_parser::x509::SubjectPublicKeyInfo;

use crate::{PkiError, PrivateKey, ServingNames};

/// The object identifiers of ML-DSA-44, ML-DSA-65 and ML-DSA-87.
const ML_DSA_OIDS: [&str; 3] = [
    "2.16.840.1.101.3.4.3.17",
    "2.16.840.1.101.3.4.3.18",
    "2.16.840.1.101.3.4.3.19",
];

/// A PEM certificate or certificate bundle. The expiry is that of the first certificate.
#[derive(Clone, Debug, PartialEq)]
pub struct Certificate {
    pem: String,
    /// The SubjectPublicKeyInfo of each certificate.
    public_keys: Vec<Vec<u8>>,
    expiry: Timestamp,
}

impl Certificate {
    /// Parses one or more PEM certificates.
    pub fn from_pem(pem: &str) -> Result<Self, PkiError> {
        let mut public_keys = Vec::new();
        let mut expiry = None;
        for block in Pem::iter_from_buffer(pem.as_bytes()) {
            let block = block.map_err(|_| PkiError::Certificate)?;
            let certificate = block.parse_x509().map_err(|_| PkiError::Certificate)?;
            public_keys.push(certificate.public_key().raw.to_vec());
            expiry = expiry
                .or(Timestamp::from_second(certificate.validity().not_after.timestamp()).ok());
        }
        Ok(Self {
            pem: pem.into(),
            public_keys,
            expiry: expiry.ok_or(PkiError::Certificate)?,
        })
    }

    /// Returns the PEM text that the certificate was parsed from.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// Returns the `notAfter` time of the first certificate.
    pub fn expiry(&self) -> Timestamp {
        self.expiry
    }

    /// Returns whether the first certificate has an ML-DSA public key, of any parameter set.
    pub fn has_ml_dsa_key(&self) -> bool {
        let Some(Ok((_, key))) = self
            .public_keys
            .first()
            .map(|der| SubjectPublicKeyInfo::from_der(der))
        else {
            return false;
        };
        ML_DSA_OIDS.contains(&key.algorithm.algorithm.to_id_string().as_str())
    }

    /// Returns the `sha256:…` hash of each public key, with which a joining node verifies this CA.
    pub fn public_key_pins(&self) -> Vec<String> {
        self.public_keys
            .iter()
            .map(|key| format!("sha256:{}", hex::encode(digest(&SHA256, key))))
            .collect()
    }
}

/// The parsed fields of a peer certificate from a TLS handshake.
pub struct CertificateInfo {
    /// The subject's distinguished name.
    pub subject: String,
    /// The issuer's distinguished name.
    pub issuer: String,
    /// The DNS names and IP addresses in the subject alternative names, without duplicates.
    pub subject_alt_names: Vec<String>,
    /// The start of the validity period.
    pub not_before: Timestamp,
    /// The end of the validity period.
    pub not_after: Timestamp,
}

impl CertificateInfo {
    /// Parses a DER certificate.
    pub fn from_der(der: &[u8]) -> Result<Self, PkiError> {
        let (_, certificate) =
            x509_parser::parse_x509_certificate(der).map_err(|_| PkiError::Certificate)?;
        let san_extension = certificate.subject_alternative_name().ok().flatten();
        let mut seen_names = BTreeSet::new();
        let names = san_extension
            .iter()
            .flat_map(|extension| &extension.value.general_names)
            .filter_map(format_general_name);
        let to_timestamp = |time: ASN1Time| {
            Timestamp::from_second(time.timestamp()).map_err(|_| PkiError::Certificate)
        };
        Ok(Self {
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            subject_alt_names: names
                .filter(|name| seen_names.insert(name.clone()))
                .collect(),
            not_before: to_timestamp(certificate.validity().not_before)?,
            not_after: to_timestamp(certificate.validity().not_after)?,
        })
    }
}

/// Formats a DNS name or an IP address. Returns `None` for any other type of name.
pub(crate) fn format_general_name(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let address = <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            Some(address.ok()?.to_string())
        }
        _ => None,
    }
}

/// A certificate and its private key.
#[derive(Clone, Debug)]
pub struct Credential {
    pub certificate: Certificate,
    pub key: PrivateKey,
}

/// The identity in a client certificate, as Kubernetes reads it.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    /// The user name, stored as the common name (CN).
    pub user: &'a str,
    /// The group, stored as the organization (O).
    pub group: Option<&'a str>,
}

/// The validity period of a certificate.
#[derive(Clone, Copy, Debug)]
pub struct Validity {
    not_before: Timestamp,
    not_after: Timestamp,
}

impl Validity {
    /// Creates a period that ends `days` after `now`. It starts five minutes before `now`, to
    /// tolerate clock skew.
    pub fn from_days(days: i32, now: Timestamp) -> Self {
        let add_to_now = |offset| now.saturating_add(offset).unwrap_or(now);
        Self {
            not_before: add_to_now(SignedDuration::from_mins(-5)),
            not_after: add_to_now(SignedDuration::from_hours(i64::from(days) * 24)),
        }
    }
}

/// A CA certificate and its private key.
#[derive(Clone, Debug)]
pub struct CertificateAuthority(Credential);

impl CertificateAuthority {
    /// Creates a self-signed CA whose common name is `name`.
    pub fn new(name: &str, key: PrivateKey, validity: Validity) -> Result<Self, PkiError> {
        Self::with_subject(
            Subject {
                user: name,
                group: None,
            },
            key,
            validity,
        )
    }

    /// Creates a self-signed CA for `subject`.
    pub fn with_subject(
        subject: Subject,
        key: PrivateKey,
        validity: Validity,
    ) -> Result<Self, PkiError> {
        let mut params = build_params(subject, validity);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let certificate = params
            .self_signed(key.0.as_ref())
            .map_err(PkiError::Issue)?;
        Ok(Self(Credential {
            certificate: Certificate::from_pem(&certificate.pem())?,
            key,
        }))
    }

    /// Loads a CA from PEM. Fails if `key` does not match the first certificate.
    pub fn from_pem(certificate: &str, key: &str) -> Result<Self, PkiError> {
        let (certificate, key) = (
            Certificate::from_pem(certificate)?,
            PrivateKey::from_pem(key)?,
        );
        if certificate.public_keys.first() != Some(&key.0.subject_public_key_info()) {
            return Err(PkiError::Mismatch);
        }
        Ok(Self(Credential { certificate, key }))
    }

    /// Returns the CA certificate.
    pub fn certificate(&self) -> &Certificate {
        &self.0.certificate
    }

    /// Returns the CA's private key.
    pub fn key(&self) -> &PrivateKey {
        &self.0.key
    }

    /// Issues a client certificate for `subject` and `key`.
    pub fn issue_client_certificate(
        &self,
        subject: Subject,
        key: PrivateKey,
        validity: Validity,
    ) -> Result<Credential, PkiError> {
        let mut params = build_params(subject, validity);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        self.sign(params, key)
    }

    /// Issues a server certificate with the common name `name` and the subject alternative `names`.
    /// It is also valid for client authentication, which etcd peers require.
    pub fn issue_server_certificate(
        &self,
        name: &str,
        names: &ServingNames,
        key: PrivateKey,
        validity: Validity,
    ) -> Result<Credential, PkiError> {
        let mut params = build_params(
            Subject {
                user: name,
                group: None,
            },
            validity,
        );
        params.subject_alt_names = CertificateParams::new(names.to_vec())
            .map_err(PkiError::Issue)?
            .subject_alt_names;
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        self.sign(params, key)
    }

    fn sign(&self, mut params: CertificateParams, key: PrivateKey) -> Result<Credential, PkiError> {
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(self.certificate().pem(), self.key().0.as_ref())
            .map_err(PkiError::Issue)?;
        let certificate = params
            .signed_by(key.0.as_ref(), &issuer)
            .map_err(PkiError::Issue)?;
        Ok(Credential {
            certificate: Certificate::from_pem(&certificate.pem())?,
            key,
        })
    }
}

fn build_params(subject: Subject, validity: Validity) -> CertificateParams {
    let to_date_time = |time: Timestamp| {
        OffsetDateTime::from_unix_timestamp(time.as_second()).unwrap_or(OffsetDateTime::UNIX_EPOCH)
    };
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    if let Some(group) = subject.group {
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
    }
    if !subject.user.is_empty() {
        params
            .distinguished_name
            .push(DnType::CommonName, subject.user);
    }
    params.key_usages = vec![
        KeyUsagePurpose::DigitalSignature,
        KeyUsagePurpose::KeyEncipherment,
    ];
    params.not_before = to_date_time(validity.not_before);
    params.not_after = to_date_time(validity.not_after);
    params
}

#[cfg(test)]
mod tests {
    use x509_parser::extensions::GeneralName;
    use x509_parser::pem::parse_x509_pem;

    use super::*;
    use crate::{Endpoint, KeyAlgorithm};

    fn generate_key() -> PrivateKey {
        PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap()
    }

    fn create_validity() -> Validity {
        Validity::from_days(10, "2030-01-01T00:00:00Z".parse().unwrap())
    }

    #[test]
    fn issues_server_certificate_for_endpoint() {
        let authority = CertificateAuthority::new(
            "ca",
            PrivateKey::generate(KeyAlgorithm::Rsa2048).unwrap(),
            create_validity(),
        )
        .unwrap();
        let authority = CertificateAuthority::from_pem(
            authority.certificate().pem(),
            &authority.key().to_pem(),
        )
        .unwrap();
        let names = ServingNames::from_endpoint(&Endpoint::new("api.example.com", 6443).unwrap())
            .with_names(["10.0.0.1"]);
        let server = authority
            .issue_server_certificate("api", &names, generate_key(), create_validity())
            .unwrap()
            .certificate;
        assert_eq!(server.expiry().to_string(), "2030-01-11T00:00:00Z");

        let (_, server) = parse_x509_pem(server.pem().as_bytes()).unwrap();
        let (_, ca) = parse_x509_pem(authority.certificate().pem().as_bytes()).unwrap();
        let server = server.parse_x509().unwrap();
        server
            .verify_signature(Some(ca.parse_x509().unwrap().public_key()))
            .unwrap();
        assert_eq!(
            server
                .subject_alternative_name()
                .unwrap()
                .unwrap()
                .value
                .general_names,
            [
                GeneralName::DNSName("api.example.com"),
                GeneralName::IPAddress(&[10, 0, 0, 1])
            ]
        );
    }

    #[test]
    fn rejects_invalid_or_mismatched_pem() {
        let authority = CertificateAuthority::new("ca", generate_key(), create_validity()).unwrap();
        let pem = authority.certificate().pem();
        assert!(matches!(
            CertificateAuthority::from_pem(pem, &generate_key().to_pem()),
            Err(PkiError::Mismatch)
        ));
        assert!(matches!(
            CertificateAuthority::from_pem(pem, "hunter2"),
            Err(PkiError::Key)
        ));
        assert!(matches!(
            CertificateAuthority::from_pem("", &generate_key().to_pem()),
            Err(PkiError::Certificate)
        ));
    }

    #[test]
    fn detects_ml_dsa_key() {
        let authority = CertificateAuthority::new("ca", generate_key(), create_validity()).unwrap();
        let mut certificate = authority.certificate().clone();
        assert!(!certificate.has_ml_dsa_key());
        // A SubjectPublicKeyInfo for ML-DSA-65, with a key of one byte.
        certificate.public_keys =
            vec![hex::decode("3011300b060960864801650304031203020000").unwrap()];
        assert!(certificate.has_ml_dsa_key());
    }

    #[test]
    fn debug_output_omits_private_key() {
        let authority = CertificateAuthority::new("ca", generate_key(), create_validity()).unwrap();
        assert!(!format!("{authority:?}").contains("PRIVATE"));
    }
}
