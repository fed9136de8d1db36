//! The interface between the client and the network, which the simulator also implements.

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use http::{Request, Response, StatusCode};
use tokio::io::DuplexStream;

use crate::{ApiError, StatusError};

/// Limits the body of an error response, and of a response proxied from a Node.
pub(crate) const MAX_SHORT_RESPONSE_BYTES: usize = 1 << 20;

/// A streamed response body.
pub type Body = BoxStream<'static, Result<Bytes, ApiError>>;

/// Carries requests to one API server.
pub trait Transport: Send + Sync + 'static {
    /// Sends `request`. An HTTP error status is returned as a response and not as an `ApiError`.
    fn send(&self, request: Request<Vec<u8>>) -> BoxFuture<'_, Result<Response<Body>, ApiError>>;

    /// Opens a port-forward to `port` of `pod`.
    fn forward_port<'a>(
        &'a self,
        namespace: &'a str,
        pod: &'a str,
        port: u16,
    ) -> BoxFuture<'a, Result<DuplexStream, ApiError>>;
}

/// Builds the error for a failed request. `status` is reported even if `body` cannot be read.
pub(crate) async fn read_status_error(status: StatusCode, body: Body) -> ApiError {
    ApiError::Status(StatusError::from_body(
        status.as_u16(),
        &read_body(body, MAX_SHORT_RESPONSE_BYTES)
            .await
            .unwrap_or_default(),
    ))
}

pub(crate) async fn read_body(mut body: Body, max_bytes: usize) -> Result<Vec<u8>, ApiError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.try_next().await? {
        if bytes.len() + chunk.len() > max_bytes {
            return Err(ApiError::body_too_large(max_bytes));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}
