//! The HTTP transport that all providers use, and that a simulation replaces with a fake.

use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Identity, Method, RequestBuilder, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::credentials::Fingerprint;
pub use crate::http::Response;
use crate::http::{create_client_builder_with_ca, execute_request, format_request_error};

/// A client that is unused for this long is evicted with its connections. Every query refreshes at
/// a shorter interval.
const CLIENT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// Sends HTTP requests to a provider's API, or to a fake of it.
pub trait Transport: Send + Sync + 'static {
    /// Sends `request` once and returns the response, whatever its status. An error means that no
    /// complete response arrived, so the server may or may not have applied the request.
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, String>>;
}

/// An HTTP request with its credentials.
pub struct Request {
    pub method: Method,
    /// The absolute URL, including the query string.
    pub url: Url,
    /// All headers except `Authorization`.
    pub headers: HeaderMap,
    pub body: Option<String>,
    pub authorization: Option<Authorization>,
    pub tls: TlsConfig,
}

/// The credentials for the `Authorization` header.
#[derive(Clone)]
pub enum Authorization {
    /// A token for the `Bearer` scheme.
    Bearer(SecretString),
    /// A username and password for the `Basic` scheme.
    Basic {
        username: String,
        password: SecretString,
    },
    /// The complete header value, for any other scheme.
    Raw(SecretString),
}

/// The TLS settings of a request. The default trusts the system's CAs.
#[derive(Clone, Default)]
pub struct TlsConfig {
    /// PEM-encoded CA certificates that replace the system's.
    pub ca: Option<String>,
    /// A PEM-encoded client certificate and its private key.
    pub identity: Option<SecretString>,
}

impl Request {
    /// Creates a request without headers, body or credentials.
    pub fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            body: None,
            authorization: None,
            tls: TlsConfig::default(),
        }
    }

    /// Sets the body and its `Content-Type` header.
    pub fn with_body(mut self, content_type: &'static str, body: String) -> Self {
        self.headers
            .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        self.body = Some(body);
        self
    }

    /// Sets a JSON body, unless `body` is null.
    pub fn with_json(self, body: &Value) -> Self {
        if body.is_null() {
            self
        } else {
            self.with_body("application/json", body.to_string())
        }
    }
}

impl TlsConfig {
    fn to_fingerprint(&self) -> Fingerprint {
        let identity = self.identity.as_ref().map(ExposeSecret::expose_secret);
        // An empty CA bundle trusts nothing, so it must not share a client with an absent one.
        let presence = format!("{} {}", self.ca.is_some(), identity.is_some());
        Fingerprint::new(&[
            &presence,
            self.ca.as_deref().unwrap_or_default(),
            identity.unwrap_or_default(),
        ])
    }
}

/// The [`Transport`] that uses the network. It stores no token or password.
pub struct HttpTransport {
    provider: &'static str,
    /// One client for each origin and TLS configuration. Each is built on first use, because that
    /// reads the system's CAs and most commands send no request.
    clients: Mutex<Vec<CachedClient>>,
}

struct CachedClient {
    origin: String,
    tls_fingerprint: Fingerprint,
    has_identity: bool,
    client: Client,
    last_used_at: Instant,
}

impl HttpTransport {
    /// Creates a transport whose requests are counted under the metric label `provider`.
    pub fn new(provider: &'static str) -> Self {
        Self {
            provider,
            clients: Mutex::default(),
        }
    }

    fn get_client(&self, url: &Url, tls: &TlsConfig) -> reqwest::Result<Client> {
        let origin = url.origin().ascii_serialization();
        let tls_fingerprint = tls.to_fingerprint();
        let mut clients = self.clients.lock();
        clients.retain(|cached| cached.last_used_at.elapsed() < CLIENT_IDLE_TIMEOUT);
        if let Some(cached_client) = clients
            .iter_mut()
            .find(|cached| cached.origin == origin && cached.tls_fingerprint == tls_fingerprint)
        {
            cached_client.last_used_at = Instant::now();
            return Ok(cached_client.client.clone());
        }
        // Drop a rotated client key at once. Clients that differ only in their CA may coexist.
        let has_identity = tls.identity.is_some();
        clients.retain(|cached| cached.origin != origin || !(cached.has_identity || has_identity));
        let mut builder = create_client_builder_with_ca(url, tls.ca.as_deref())?;
        if let Some(identity) = &tls.identity {
            builder = builder.identity(Identity::from_pem(identity.expose_secret().as_bytes())?);
        }
        let client = builder.build()?;
        clients.push(CachedClient {
            origin,
            tls_fingerprint,
            has_identity,
            client: client.clone(),
            last_used_at: Instant::now(),
        });
        Ok(client)
    }
}

impl Transport for HttpTransport {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, String>> {
        Box::pin(async move {
            let client = self
                .get_client(&request.url, &request.tls)
                .map_err(format_request_error)?;
            let mut builder = client
                .request(request.method, request.url)
                .headers(request.headers);
            if let Some(authorization) = &request.authorization {
                builder = add_authorization(builder, authorization)?;
            }
            if let Some(body) = request.body {
                builder = builder.body(body);
            }
            execute_request(self.provider, builder).await
        })
    }
}

/// Adds the `Authorization` header, marked as sensitive.
fn add_authorization(
    builder: RequestBuilder,
    authorization: &Authorization,
) -> Result<RequestBuilder, String> {
    Ok(match authorization {
        Authorization::Bearer(token) => builder.bearer_auth(token.expose_secret()),
        Authorization::Basic { username, password } => {
            builder.basic_auth(username, Some(password.expose_secret()))
        }
        Authorization::Raw(value) => {
            let mut header =
                HeaderValue::try_from(value.expose_secret()).map_err(|error| error.to_string())?;
            header.set_sensitive(true);
            builder.header(AUTHORIZATION, header)
        }
    })
}

#[cfg(test)]
mod tests {
    use capyard_pki::{CertificateAuthority, KeyAlgorithm, PrivateKey, Validity};

    use super::*;

    /// Generates a self-signed client certificate with a new key.
    fn generate_tls_config() -> TlsConfig {
        let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
        let validity = Validity::from_days(1, "2030-01-01T00:00:00Z".parse().unwrap());
        let authority = CertificateAuthority::new("client", key, validity).unwrap();
        let pem = format!(
            "{}\n{}",
            authority.certificate().pem(),
            authority.key().to_pem()
        );
        TlsConfig {
            ca: Some(authority.certificate().pem().into()),
            identity: Some(pem.into()),
        }
    }

    #[test]
    fn evicts_client_whose_key_was_rotated() {
        let transport = HttpTransport::new("test");
        let url = Url::parse("https://ironic.test:6385").unwrap();
        let original = generate_tls_config();
        let rotated = TlsConfig {
            identity: generate_tls_config().identity,
            ..original.clone()
        };

        transport.get_client(&url, &original).unwrap();
        transport.get_client(&url, &rotated).unwrap();

        let clients = transport.clients.lock();
        assert_eq!(clients.len(), 1);
        assert!(clients[0].tls_fingerprint == rotated.to_fingerprint());
    }
}
