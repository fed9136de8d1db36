//! Direct connections to an API server, and the connection pools that proxied clients also use.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use capyard_pki::DialAddress;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::UPGRADE;
use http::{Request, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt, RustlsTlsError};
use rustls::client::Resumption;
use tower::util::ServiceFn;
use tower::{BoxError, Service, ServiceBuilder};

use crate::KubeconfigSource;
use crate::resettable_pool::ResettablePool;

/// Limits the HTTP/1 buffer, which never shrinks during the lifetime of a connection.
const MAX_BUFFER_BYTES: usize = 32 << 10;

type SocketAddresses = std::vec::IntoIter<SocketAddr>;
type DialAddressResolver = ServiceFn<fn(Name) -> BoxFuture<'static, io::Result<SocketAddresses>>>;

/// Builds a client that, unlike kube's own, connects only to a `DialAddress` and sets
/// `TCP_NODELAY`.
///
/// There may be a thousand workload clusters, so the requests and watches of each share one HTTP/2
/// connection where possible.
pub(crate) fn build_direct_client(
    config: kube::Config,
    source: KubeconfigSource,
) -> Result<kube::Client, kube::Error> {
    build_client(config, source, build_tcp_connector())
}

/// Builds a connector that resolves names only to `DialAddress`es. An IP address bypasses the
/// resolver, so the caller must validate it.
pub(crate) fn build_tcp_connector() -> HttpConnector<DialAddressResolver> {
    let resolve: fn(Name) -> _ =
        |name| async move { resolve_socket_addresses(name.as_str()).await }.boxed();
    let mut tcp = HttpConnector::new_with_resolver(tower::service_fn(resolve));
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    tcp.set_connect_timeout(Some(Duration::from_secs(5)));
    tcp
}

/// Builds a client whose byte streams to the API server are opened by `tcp`.
pub(crate) fn build_client<C>(
    config: kube::Config,
    source: KubeconfigSource,
    tcp: C,
) -> Result<kube::Client, kube::Error>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let mut tls = config.rustls_client_config()?;
    tls.resumption = Resumption::in_memory_sessions(16);
    let server_name = config
        .tls_server_name
        .clone()
        .map(TryInto::try_into)
        .transpose();
    let server_name = server_name
        .map_err(|error| kube::Error::RustlsTls(RustlsTlsError::InvalidServerName(error)))?;
    let build_pool = move |allow_http2: bool| {
        let mut https = HttpsConnectorBuilder::new()
            .with_tls_config(tls.clone())
            .https_or_http();
        if let Some(server_name) = server_name.clone() {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(server_name));
        }
        let https = if allow_http2 {
            https.enable_all_versions().wrap_connector(tcp.clone())
        } else {
            https.enable_http1().wrap_connector(tcp.clone())
        };
        let mut client = Client::builder(TokioExecutor::new());
        client
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(16)
            .http1_max_buf_size(MAX_BUFFER_BYTES)
            .build(https)
    };
    let dedicated_pool = build_pool(false);
    let shared_pool = ResettablePool::new(move || build_pool(source == KubeconfigSource::Secret));
    let send = move |request: Request<Body>| {
        if needs_dedicated_connection(&request) {
            dedicated_pool.request(request).left_future()
        } else {
            shared_pool
                .track_request(|pool| pool.request(request))
                .right_future()
        }
    };

    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service_fn(send);
    Ok(kube::Client::new(service, config.default_namespace))
}

/// An upgrade takes over its connection. Watches with a field selector exist once per Node, and
/// could exhaust the streams of a shared HTTP/2 connection.
fn needs_dedicated_connection(request: &Request<Body>) -> bool {
    request.headers().contains_key(UPGRADE)
        || request
            .uri()
            .query()
            .is_some_and(|query| query.contains("fieldSelector="))
}

/// Returns the `DialAddress`es of `name`, with port 0. Every HTTP client in the manager uses this
/// resolver.
pub async fn resolve_socket_addresses(name: &str) -> io::Result<SocketAddresses> {
    Ok(Vec::from_iter(
        resolve_dial_addresses(name)
            .await?
            .iter()
            .map(|address| address.with_port(0)),
    )
    .into_iter())
}

/// Returns the `DialAddress`es of `name`, and fails if there is none.
pub(crate) async fn resolve_dial_addresses(name: &str) -> io::Result<Vec<DialAddress>> {
    let resolved_addresses = tokio::net::lookup_host((name, 0)).await?;
    let usable_addresses: Vec<_> = resolved_addresses
        .filter_map(|address| DialAddress::try_from(address.ip()).ok())
        .collect();
    if usable_addresses.is_empty() {
        return Err(io::Error::other(format!(
            "{name} resolves to no address that is a permitted connection target"
        )));
    }
    Ok(usable_addresses)
}
