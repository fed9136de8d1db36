//! Checks the issuer, names and validity period of a server certificate separately, because a TLS
//! library reports only the first error.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use capyard_findings::Blocker;
use capyard_pki::{CertificateInfo, Endpoint};
use jiff::Timestamp;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{ConnectionConfig, STEP_TIMEOUT, StepResult, build_closed_blocker, format_date};
use crate::codes::{CERTIFICATE_DATE, CERTIFICATE_FOREIGN, CERTIFICATE_NAME};

pub(super) struct ServerCertificate {
    leaf: CertificateDer<'static>,
    intermediates: Vec<CertificateDer<'static>>,
    info: CertificateInfo,
    name: ServerName<'static>,
}

impl ServerCertificate {
    pub(super) async fn fetch(
        stream: TcpStream,
        connection: &ConnectionConfig,
    ) -> StepResult<Self> {
        let endpoint: &Endpoint = &connection.endpoint;
        let handshake_error = || {
            build_closed_blocker(format!(
                "TCP connects to {endpoint}, but the TLS handshake fails"
            ))
        };
        let name = connection
            .config
            .tls_server_name
            .clone()
            .unwrap_or_else(|| endpoint.host().to_string());
        let name = ServerName::try_from(name).map_err(|_| handshake_error())?;

        let recorder = Arc::new(CertificateRecorder::default());
        let builder = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions();
        let config = builder
            .map_err(|_| handshake_error())?
            .dangerous()
            .with_custom_certificate_verifier(recorder.clone());
        let handshake = TlsConnector::from(Arc::new(config.with_no_client_auth()))
            .connect(name.clone(), stream);
        let _ = timeout(STEP_TIMEOUT, handshake).await;

        let (leaf, intermediates) = recorder.0.get().cloned().ok_or_else(handshake_error)?;
        let info = CertificateInfo::from_der(&leaf).map_err(|_| handshake_error())?;
        let description = format!("serves the certificate {}", info.subject);
        Ok((
            Self {
                leaf,
                intermediates,
                info,
                name,
            },
            description,
        ))
    }

    pub(super) fn check_issuer(&self, connection: &ConnectionConfig) -> StepResult<()> {
        let Some(trusted_certificates) = &connection.config.root_cert else {
            return Ok((
                (),
                "is not checked: the kubeconfig uses the system's CAs".into(),
            ));
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            trusted_certificates
                .iter()
                .map(|der| CertificateDer::from(der.as_slice())),
        );
        // Verify at the start of the validity period, since `check_dates` reports expiry.
        let issued_at = UnixTime::since_unix_epoch(Duration::from_secs(
            self.info.not_before.as_second().unsigned_abs(),
        ));
        let algorithms = default_provider().signature_verification_algorithms.all;
        let is_signed = ParsedCertificate::try_from(&self.leaf).and_then(|leaf| {
            verify_server_cert_signed_by_trust_anchor(
                &leaf,
                &roots,
                &self.intermediates,
                issued_at,
                algorithms,
            )
        });
        if is_signed.is_ok()
            || trusted_certificates
                .iter()
                .any(|pinned| *pinned == *self.leaf)
        {
            return Ok(((), "is the cluster's CA".into()));
        }
        let (endpoint, issuer) = (&connection.endpoint, &self.info.issuer);
        let cause = format!(
            "the certificate at {endpoint} is not from this cluster's CA, but from another named {issuer}"
        );
        let fix = "check that the endpoint routes to this cluster, and that its load balancer passes TLS through";
        Err(Blocker::new(CERTIFICATE_FOREIGN, cause, fix))
    }

    pub(super) fn issuer(&self) -> &str {
        &self.info.issuer
    }

    pub(super) fn check_name(&self, connection: &ConnectionConfig) -> StepResult<()> {
        let name = self.name.to_str();
        if ParsedCertificate::try_from(&self.leaf)
            .and_then(|leaf| verify_server_name(&leaf, &self.name))
            .is_ok()
        {
            return Ok(((), format!("include {name}")));
        }
        let names = if self.info.subject_alt_names.is_empty() {
            "none".into()
        } else {
            self.info.subject_alt_names.join(", ")
        };
        let cause = format!(
            "the certificate at {} lacks the name {name}. Its SANs are: {names}",
            connection.endpoint
        );
        let fix = format!(
            "add {name} to the API server's extra SANs, and replace the control-plane machines"
        );
        Err(Blocker::new(CERTIFICATE_NAME, cause, fix))
    }

    pub(super) fn check_dates(&self, now: Timestamp) -> StepResult<()> {
        let CertificateInfo {
            not_before: from,
            not_after: until,
            ..
        } = self.info;
        let (problem, fix) = if now > until {
            (
                format!("expired on {}", format_date(until)),
                "renew the certificates on each control-plane machine",
            )
        } else if now < from {
            (
                format!("is not valid before {from}"),
                "correct the clock of this host, or of the machine",
            )
        } else {
            return Ok(((), format!("valid until {}", format_date(until))));
        };
        Err(Blocker::new(
            CERTIFICATE_DATE,
            format!("the API server's certificate {problem}"),
            fix,
        ))
    }
}

/// Records the certificate chain and aborts the handshake, so no data reaches an unverified server.
#[derive(Debug, Default)]
struct CertificateRecorder(OnceLock<(CertificateDer<'static>, Vec<CertificateDer<'static>>)>);

const ABORT_HANDSHAKE: Error = Error::HandshakeNotComplete;

impl ServerCertVerifier for CertificateRecorder {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let to_owned = |der: &CertificateDer| der.clone().into_owned();
        self.0
            .get_or_init(|| (to_owned(leaf), intermediates.iter().map(to_owned).collect()));
        Err(ABORT_HANDSHAKE)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(ABORT_HANDSHAKE)
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(ABORT_HANDSHAKE)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        default_provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
