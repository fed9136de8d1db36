//! The HTTP/1 plumbing that the health server and the webhook server share.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

use crate::{Backoff, SystemEnvironment};

const ACCEPT_BACKOFF: Backoff = Backoff::constant(Duration::from_millis(100));
/// Longer than the API server's idle timeout, so that a connection is never closed just as the API
/// server reuses it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// Accepts connections from `listener`, and spawns `serve` for each.
pub async fn run_accept_loop<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F) -> Infallible
where
    F: Future<Output = Option<()>> + Send + 'static,
{
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                tokio::spawn(serve(stream));
            }
            // The usual cause is that the process has run out of file descriptors.
            Err(_) => ACCEPT_BACKOFF.sleep(0, &SystemEnvironment).await,
        }
    }
}

/// Handles each request on `stream` with `respond`. Returns `None` if the connection fails.
pub async fn serve_connection<F: Future<Output = Response<Full<Bytes>>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    respond: impl Fn(Request<Incoming>) -> F,
) -> Option<()> {
    let service = service_fn(|request| respond(request).map(Ok::<_, Infallible>));
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .serve_connection(TokioIo::new(stream), service)
        .await
        .ok()
}

/// Builds a response whose `Content-Type` is `media_type`.
pub fn build_response(
    status: StatusCode,
    media_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    *response.status_mut() = status;
    response
}
