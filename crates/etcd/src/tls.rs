//! TLS to the servers on control-plane machines.

use std::sync::Arc;

use capyard_findings::Failure;
use capyard_kube_client::KubeClient;
use capyard_pki::Credential;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::io::DuplexStream;
pub use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// Builds a connector that trusts only the PEM certificates in `ca`. With `client`, it presents
/// that certificate and negotiates HTTP/2.
pub fn build_connector(ca: &[u8], client: Option<&Credential>) -> Result<TlsConnector, Failure> {
    build_connector_with_verifier(build_verifier(ca)?, client)
}

/// A static pod in `kube-system`, reached by a port-forward of the workload cluster's API server.
pub struct StaticPod<'a> {
    /// The client of the workload cluster.
    pub api: &'a KubeClient,
    /// The pod's name.
    pub name: String,
    /// The container port to connect to.
    pub port: u16,
}

impl StaticPod<'_> {
    /// Builds a connector that accepts a certificate from `ca` for any of `names`. A static pod's
    /// certificate rarely contains the pod's name.
    pub fn build_connector(
        ca: &[u8],
        client: Option<&Credential>,
        names: &'static [&'static str],
    ) -> Result<TlsConnector, Failure> {
        build_connector_with_verifier(
            Arc::new(AlternateNameVerifier {
                verifier: build_verifier(ca)?,
                names,
            }),
            client,
        )
    }

    /// Connects with the pod's name as SNI, as upstream does, because one listener may serve
    /// several pods.
    pub async fn connect(
        self,
        connector: &TlsConnector,
    ) -> Result<TlsStream<DuplexStream>, Failure> {
        let stream = self
            .api
            .forward_port("kube-system", &self.name, self.port)
            .await?;
        Ok(connector
            .connect(
                ServerName::try_from(self.name).or(ServerName::try_from("localhost"))?,
                stream,
            )
            .await?)
    }
}

fn get_crypto_provider() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

fn build_verifier(ca: &[u8]) -> Result<Arc<WebPkiServerVerifier>, Failure> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca).flatten());
    Ok(WebPkiServerVerifier::builder_with_provider(roots.into(), get_crypto_provider()).build()?)
}

fn build_connector_with_verifier(
    verifier: Arc<dyn ServerCertVerifier>,
    client: Option<&Credential>,
) -> Result<TlsConnector, Failure> {
    let builder = ClientConfig::builder_with_provider(get_crypto_provider())
        .with_safe_default_protocol_versions()?;
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let Some(Credential { certificate, key }) = client else {
        return Ok(Arc::new(builder.with_no_client_auth()).into());
    };
    let certificate = CertificateDer::from_pem_slice(certificate.pem().as_bytes())?;
    let mut config = builder.with_client_auth_cert(
        vec![certificate],
        PrivateKeyDer::from_pem_slice(key.to_pem().as_bytes())?,
    )?;
    config.resumption = Resumption::disabled();
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config).into())
}

/// Fully verifies a certificate, but against `names` instead of the SNI name.
#[derive(Debug)]
struct AlternateNameVerifier {
    verifier: Arc<WebPkiServerVerifier>,
    names: &'static [&'static str],
}

impl ServerCertVerifier for AlternateNameVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let names = self
            .names
            .iter()
            .filter_map(|name| ServerName::try_from(*name).ok());
        let results = names.map(|name| {
            self.verifier
                .verify_server_cert(end_entity, intermediates, &name, ocsp, now)
        });
        results
            .reduce(|first, next| next.or(first))
            .unwrap_or(Err(Error::UnsupportedNameType))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.supported_verify_schemes()
    }
}
