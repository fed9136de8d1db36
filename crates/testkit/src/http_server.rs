//! An HTTP/1 server for fakes. If the handler returns an error, the connection is closed.

use std::io;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// Accepts connections on `listener`, and passes each request to `handler`.
pub async fn serve_http<F>(
    listener: TcpListener,
    handler: impl Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
) where
    F: Future<Output = io::Result<Response<String>>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        connections.spawn(serve_connection(stream, handler.clone()));
    }
}

/// Passes each request on `stream` to `handler`, until the connection closes.
pub async fn serve_connection<F>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    handler: impl Fn(Request<Bytes>) -> F + Clone,
) where
    F: Future<Output = io::Result<Response<String>>>,
{
    let service = service_fn(move |request: Request<Incoming>| {
        let handler = handler.clone();
        async move {
            let (head, body) = request.into_parts();
            handler(Request::from_parts(
                head,
                body.collect().await.map_err(io::Error::other)?.to_bytes(),
            ))
            .await
        }
    });
    let _ = hyper::server::conn::http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
