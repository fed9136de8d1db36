//! The TLS certificate, admission token, readiness and shutdown state of one webhook replica.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use capyard_runtime::ReadinessCheck;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

/// How long a Service may keep routing to a pod after it has become unready.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(5);

/// The state that the webhook server shares with the certificate rotator and `/readyz`.
#[derive(Default)]
pub struct WebhookServerState {
    tls_acceptor: Mutex<Option<TlsAcceptor>>,
    /// The URL path of admission requests in a Kubernetes cluster. Empty until it is loaded.
    pub(crate) admission_token: Mutex<String>,
    pub(crate) is_listening: AtomicBool,
    pub(crate) is_shutting_down: AtomicBool,
}

/// The serving certificate or its key is malformed, or they do not match.
#[derive(Debug, thiserror::Error)]
#[error("the webhook's certificate and key are not a valid pair")]
pub struct InvalidCredential;

impl WebhookServerState {
    /// Uses the PEM `certificate` and `key` for all new connections.
    pub(crate) fn set_certificate(
        &self,
        certificate: &str,
        key: &str,
    ) -> Result<(), InvalidCredential> {
        *self.tls_acceptor.lock() =
            Some(build_acceptor(certificate, key).ok_or(InvalidCredential)?);
        Ok(())
    }

    pub(crate) fn get_acceptor(&self) -> Option<TlsAcceptor> {
        self.tls_acceptor.lock().clone()
    }

    /// Marks this replica unready, and waits until clients have moved to the other replicas.
    pub async fn drain_connections(&self) {
        self.is_shutting_down.store(true, Relaxed);
        tokio::time::sleep(SHUTDOWN_DELAY).await;
    }
}

impl ReadinessCheck for WebhookServerState {
    fn not_ready_reason(&self) -> Option<&'static str> {
        if self.is_shutting_down.load(Relaxed) {
            Some("the manager is stopping")
        } else if self.tls_acceptor.lock().is_none() {
            Some("the webhook has no certificate yet")
        } else if !self.is_listening.load(Relaxed) {
            Some("the webhook has not read the CRDs yet")
        } else {
            None
        }
    }
}

pub(crate) fn build_acceptor(certificate: &str, key: &str) -> Option<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(certificate.as_bytes())
        .collect::<Result<_, _>>()
        .ok()?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok()?;
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let builder = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .ok()?;
    Some(
        Arc::new(
            builder
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .ok()?,
        )
        .into(),
    )
}
