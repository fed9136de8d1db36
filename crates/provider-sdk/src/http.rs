//! HTTP client construction and request execution, with the address checks and size limits that
//! apply to every external API.

use std::time::Duration;

use capyard_findings::format_error_chain;
use capyard_kube_client::resolve_socket_addresses;
use capyard_pki::{DialAddressError, Host, check_url_host};
use capyard_runtime::metrics;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, Url};

/// The timeout of one request, from connecting until the end of the response body.
pub(crate) const REQUEST_TIMEOUT_SECONDS: u32 = 30;
/// Limits a response body, because running out of memory would stop the manager for all clusters.
const MAX_RESPONSE_BYTES: usize = 64 << 20;

/// A complete HTTP response.
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    /// The body as text. Invalid UTF-8 sequences are replaced.
    pub body: String,
}

/// A DNS resolver that filters out link-local, multicast and unspecified addresses.
struct DialAddressResolver;

impl Resolve for DialAddressResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(
            async move { Ok(Box::new(resolve_socket_addresses(name.as_str()).await?) as Addrs) },
        )
    }
}

/// Rejects a `url` whose host is a link-local, multicast or unspecified IP address. An IP literal
/// bypasses the DNS resolver, so it needs this separate check.
pub fn check_url(url: &Url) -> Result<(), DialAddressError> {
    check_url_host(url.host_str().unwrap_or_default())
}

/// Follows at most `max_count` redirects, each to a URL that passes [`check_url`]. Use it only for
/// requests without credentials.
pub fn build_redirect_policy(max_count: usize) -> Policy {
    Policy::custom(move |attempt| match check_url(attempt.url()) {
        Ok(()) => Policy::limited(max_count).redirect(attempt),
        Err(error) => attempt.error(error),
    })
}

/// Returns a client builder for `url`. The client follows no redirects, which would forward the
/// credentials, and bypasses the proxy if the host is an internal IP address.
pub fn create_client_builder(url: &Url) -> ClientBuilder {
    let is_internal_address = matches!(url.host_str().unwrap_or_default().parse(), Ok(Host::Address(address)) if address.is_internal());
    let builder = Client::builder()
        .user_agent(concat!("capyard/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .dns_resolver(DialAddressResolver)
        .timeout(Duration::from_secs(REQUEST_TIMEOUT_SECONDS.into()));
    if is_internal_address {
        builder.no_proxy()
    } else {
        builder
    }
}

/// Like [`create_client_builder`]. If `ca` holds PEM certificates, the client trusts only those.
pub fn create_client_builder_with_ca(
    url: &Url,
    ca: Option<&str>,
) -> reqwest::Result<ClientBuilder> {
    Ok(match ca {
        Some(pem) => {
            create_client_builder(url).tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes())?)
        }
        None => create_client_builder(url),
    })
}

/// Sends `request`, counts it under the metric label `provider`, and reads the whole response.
pub async fn execute_request(provider: &str, request: RequestBuilder) -> Result<Response, String> {
    let (client, request) = request.build_split();
    let request = request.map_err(format_request_error)?;
    check_url(request.url()).map_err(|error| error.to_string())?;
    let response = client.execute(request).await;
    metrics::record_provider_request(
        provider,
        response
            .as_ref()
            .ok()
            .map(|response| response.status().as_u16()),
    );
    let mut response = response.map_err(format_request_error)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(format_request_error)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_RESPONSE_BYTES {
            return Err(format!(
                "the response is longer than {} MiB",
                MAX_RESPONSE_BYTES >> 20
            ));
        }
    }
    let status = response.status().as_u16();
    let headers = std::mem::take(response.headers_mut());
    Ok(Response {
        status,
        headers,
        body: String::from_utf8_lossy(&body).into(),
    })
}

/// Formats `error` and its causes without the URL, which may contain a secret.
pub fn format_request_error(error: reqwest::Error) -> String {
    format_error_chain(&error.without_url())
}
