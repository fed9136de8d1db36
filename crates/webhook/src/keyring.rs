//! The webhook's admission token and serving certificates, and the steps of certificate rotation.
//!
//! ```text
//! trusted   A          A B          A B             B
//! served    A ─ add ─► A ─ switch ─► B ─ retire ─►  B
//! ```
//!
//! Each step waits until all API servers and replicas have had time to observe the previous one, so
//! no request is served with a certificate that its client does not trust.

use std::collections::BTreeMap;
use std::time::Duration;

use capyard_api::builtin::{Secret, SecretValue};
use capyard_findings::Failure;
use capyard_pki::{
    Certificate, CertificateAuthority, Endpoint, KeyAlgorithm, PrivateKey, ServingNames, Validity,
    generate_random_bytes,
};
use jiff::{SignedDuration, Timestamp};

use crate::server_state::build_acceptor;

const ADMISSION_TOKEN_KEY: &str = "admission-token";
const LIFETIME_DAYS: i32 = 365;
/// Rotation starts this long before the served certificate expires.
const RENEW_BEFORE: SignedDuration = SignedDuration::from_hours(120 * 24);
/// The time allowed for every API server to observe a new CA.
const CA_PROPAGATION_DELAY: Duration = Duration::from_secs(15);
/// The time allowed for every replica to switch certificates. A replica that takes longer has
/// already become unready.
const CA_RETIREMENT_DELAY: Duration = Duration::from_secs(300);

/// A certificate, its key and its dedicated CA. The CA's private key is discarded.
#[derive(Clone, PartialEq)]
pub(crate) struct ServingCredential {
    ca: String,
    pub certificate: Certificate,
    pub key: String,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Keyring {
    pub served: ServingCredential,
    next: Option<ServingCredential>,
    retired_ca: Option<String>,
    /// The URL path of admission requests. Empty if the Secret has none. A certificate rotation
    /// keeps it, because all replicas must accept the same token.
    pub admission_token: String,
}

/// Generates 128 random bits in lowercase hexadecimal, because each segment of a webhook's
/// `service.path` must be a DNS subdomain.
pub(crate) fn generate_admission_token() -> Result<String, Failure> {
    let bytes = generate_random_bytes().map_err(|error| Failure::Transient(error.to_string()))?;
    Ok(format!("{:032x}", u128::from_be_bytes(bytes)))
}

pub(crate) enum RotationStep {
    Wait(Duration),
    Store(Box<Keyring>),
}

impl ServingCredential {
    fn issue(host: &str, now: Timestamp) -> Result<Self, Failure> {
        let generate_key = || PrivateKey::generate(KeyAlgorithm::EcdsaP256);
        let validity = Validity::from_days(LIFETIME_DAYS, now);
        let authority = CertificateAuthority::new(
            &format!("capyard-webhook-{}", now.as_second()),
            generate_key()?,
            validity,
        )?;
        let names = ServingNames::from_endpoint(&Endpoint::new(host, 443)?);
        let issued = authority.issue_server_certificate(host, &names, generate_key()?, validity)?;
        Ok(Self {
            ca: authority.certificate().pem().into(),
            certificate: issued.certificate,
            key: issued.key.to_pem(),
        })
    }

    fn from_secret(secret: &Secret, key_prefix: &str) -> Option<Self> {
        let [ca, certificate, key] = ["-ca.crt", ".crt", ".key"]
            .map(|suffix| secret.get_str(&format!("{key_prefix}{suffix}")));
        build_acceptor(certificate?, key?)?;
        let [ca, certificate] = [ca?, certificate?].map(Certificate::from_pem);
        Some(Self {
            ca: ca.ok()?.pem().into(),
            certificate: certificate.ok()?,
            key: key?.into(),
        })
    }

    fn to_entries(&self, key_prefix: &str) -> [(String, &str); 3] {
        [
            ("-ca.crt", &*self.ca),
            (".crt", self.certificate.pem()),
            (".key", &self.key),
        ]
        .map(|(suffix, text)| (format!("{key_prefix}{suffix}"), text))
    }
}

impl Keyring {
    /// Issues a new credential. If there is a `previous` keyring, its certificate is served until
    /// the new CA is trusted. Also used when the Secret is absent or corrupt.
    pub(crate) fn with_new_credential(
        previous: Option<&Self>,
        host: &str,
        now: Timestamp,
    ) -> Result<Self, Failure> {
        let new = ServingCredential::issue(host, now)?;
        Ok(match previous {
            Some(previous) => Self {
                next: Some(new),
                ..previous.clone()
            },
            None => Self {
                served: new,
                next: None,
                retired_ca: None,
                admission_token: generate_admission_token()?,
            },
        })
    }

    pub(crate) fn from_secret(secret: &Secret) -> Option<Self> {
        let retired_ca = secret
            .get_str("retired-ca.crt")
            .filter(|pem| Certificate::from_pem(pem).is_ok())
            .map(Into::into);
        Some(Self {
            served: ServingCredential::from_secret(secret, "served")?,
            next: ServingCredential::from_secret(secret, "next"),
            retired_ca,
            admission_token: secret
                .get_str(ADMISSION_TOKEN_KEY)
                .unwrap_or_default()
                .into(),
        })
    }

    pub(crate) fn to_data(&self) -> BTreeMap<String, SecretValue> {
        let entries = self.served.to_entries("served").into_iter().chain(
            self.next
                .iter()
                .flat_map(|credential| credential.to_entries("next")),
        );
        let entries = entries.chain(
            self.retired_ca
                .as_deref()
                .map(|ca| ("retired-ca.crt".into(), ca)),
        );
        entries
            .chain([(ADMISSION_TOKEN_KEY.into(), self.admission_token.as_str())])
            .map(|(name, text)| (name, SecretValue(text.into())))
            .collect()
    }

    /// Returns the CAs to trust, in PEM form. Switching the served certificate does not change
    /// them.
    pub(crate) fn build_ca_bundle(&self) -> String {
        let credentials = [Some(&self.served), self.next.as_ref()]
            .into_iter()
            .flatten();
        self.retired_ca
            .iter()
            .chain(credentials.map(|credential| &credential.ca))
            .map(String::as_str)
            .collect()
    }

    /// Returns the next rotation step. `trusted_for` is how long every `caBundle` has matched this
    /// keyring.
    pub(crate) fn plan_step(
        &self,
        host: &str,
        now: Timestamp,
        trusted_for: Duration,
    ) -> Result<RotationStep, Failure> {
        let until_renewal = self.served.certificate.expiry().duration_since(now) - RENEW_BEFORE;
        let (delay, next_keyring) = match (&self.next, &self.retired_ca) {
            (Some(next), _) => (
                CA_PROPAGATION_DELAY,
                Self {
                    served: next.clone(),
                    next: None,
                    retired_ca: Some(self.served.ca.clone()),
                    admission_token: self.admission_token.clone(),
                },
            ),
            (None, Some(_)) => (
                CA_RETIREMENT_DELAY,
                Self {
                    retired_ca: None,
                    ..self.clone()
                },
            ),
            (None, None) if until_renewal.is_positive() => {
                return Ok(RotationStep::Wait(until_renewal.unsigned_abs()));
            }
            (None, None) => (
                Duration::ZERO,
                Self::with_new_credential(Some(self), host, now)?,
            ),
        };
        Ok(if trusted_for < delay {
            RotationStep::Wait(delay - trusted_for)
        } else {
            RotationStep::Store(next_keyring.into())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotates_before_expiry_with_overlapping_trust() {
        let host = "hook.example.svc";
        let mut now = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(500_000);
        let end_time = now + SignedDuration::from_hours(3 * 365 * 24);
        let mut keyring = Keyring::with_new_credential(None, host, now).unwrap();
        let mut age = Duration::ZERO;
        let mut rotation_count = 0;
        while now < end_time {
            match keyring.plan_step(host, now, age).unwrap() {
                RotationStep::Wait(delay) => {
                    now += delay;
                    age += delay;
                }
                RotationStep::Store(next_keyring) => {
                    assert!(
                        next_keyring.build_ca_bundle().contains(&keyring.served.ca),
                        "the previously served CA must stay trusted"
                    );
                    if next_keyring.served != keyring.served {
                        assert!(
                            keyring.build_ca_bundle().contains(&next_keyring.served.ca)
                                && age >= CA_PROPAGATION_DELAY
                        );
                        rotation_count += 1;
                    }
                    let stored = Keyring::from_secret(&Secret {
                        data: next_keyring.to_data(),
                        ..Secret::default()
                    })
                    .unwrap();
                    assert!(stored == *next_keyring);
                    keyring = stored;
                    age = Duration::ZERO;
                }
            }
            assert!(
                keyring.served.certificate.expiry() > now + SignedDuration::from_hours(100 * 24)
            );
        }
        assert_eq!(
            (rotation_count, keyring.build_ca_bundle()),
            (4, keyring.served.ca)
        );
    }

    #[test]
    fn keeps_admission_token_during_rotation() {
        let host = "hook.example.svc";
        let now = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(500_000);
        let first = Keyring::with_new_credential(None, host, now).unwrap();
        let second = Keyring::with_new_credential(Some(&first), host, now).unwrap();
        let RotationStep::Store(third) = second.plan_step(host, now, CA_PROPAGATION_DELAY).unwrap()
        else {
            panic!("the rotation did not switch certificates");
        };
        assert_eq!(first.admission_token.len(), 32);
        assert_eq!(third.admission_token, first.admission_token);
    }
}
