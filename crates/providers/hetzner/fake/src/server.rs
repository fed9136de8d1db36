//! The project's HTTP API server.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::project::{ApiResponse, Project, REQUESTS_PER_HOUR};

pub(super) async fn serve_api(listener: TcpListener, project: Arc<Mutex<Project>>) {
    capyard_testkit::http_server::serve_http(listener, move |request| {
        std::future::ready(handle_request(request, &project))
    })
    .await;
}

fn handle_request(
    request: Request<Bytes>,
    project: &Mutex<Project>,
) -> io::Result<Response<String>> {
    let (head, body) = request.into_parts();
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let token = head
        .headers
        .get(http::header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let target = head
        .uri
        .path_and_query()
        .and_then(|value| value.as_str().strip_prefix("/v1"))
        .unwrap_or_default();

    let response = project.lock().handle_request(
        token.unwrap_or_default(),
        head.method.as_str(),
        target,
        &body,
    );
    let ApiResponse {
        status,
        remaining,
        body,
    } = response.ok_or(io::ErrorKind::ConnectionReset)?;
    Response::builder()
        .status(status)
        .header(http::header::CONTENT_TYPE, "application/json")
        .header("RateLimit-Limit", REQUESTS_PER_HOUR)
        .header("RateLimit-Remaining", remaining)
        .header(
            "RateLimit-Reset",
            jiff::Timestamp::now().as_second() + i64::from(REQUESTS_PER_HOUR - remaining),
        )
        .body(if body.is_null() {
            String::new()
        } else {
            body.to_string()
        })
        .map_err(io::Error::other)
}
