//! Serves `/healthz`, `/readyz` and `/metrics` over plain HTTP.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use capyard_findings::Blocker;
use capyard_kube_client::{ApiError, KubeClient, map_api_error};
use http::{Response, StatusCode};
use http_body_util::Full;
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::codes::NOT_READY;
use crate::http_server::{build_response, run_accept_loop, serve_connection};
use crate::metrics;

const TEXT_MEDIA_TYPE: &str = "text/plain; charset=utf-8";
const OPEN_METRICS_MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const API_SERVER_TIMEOUT: Duration = Duration::from_secs(3);

/// A component that must be ready for `/readyz` to succeed.
pub trait ReadinessCheck: Send + Sync {
    /// Returns why the component is not ready, or `None` if it is ready.
    fn not_ready_reason(&self) -> Option<&'static str>;
}

/// The HTTP server for the manager's health and metrics endpoints.
#[derive(Clone)]
pub struct HealthServer {
    /// The client of the management cluster, whose API server must respond for `/readyz` to
    /// succeed.
    pub api: KubeClient,
    /// The readiness of the webhook server, if this process runs one.
    pub webhook: Option<Arc<dyn ReadinessCheck>>,
}

impl HealthServer {
    /// Serves requests from `listener` until the future is dropped.
    pub async fn serve(self, listener: TcpListener) -> Infallible {
        run_accept_loop(listener, |stream| {
            let health = self.clone();
            async move {
                serve_connection(stream, |request| {
                    health.respond(request.uri().path().into())
                })
                .await
            }
        })
        .await
    }

    async fn respond(&self, path: String) -> Response<Full<Bytes>> {
        match path.as_str() {
            "/healthz" => build_response(StatusCode::OK, TEXT_MEDIA_TYPE, "ok\n"),
            "/readyz" => match self.check_readiness().await {
                Ok(()) => build_response(StatusCode::OK, TEXT_MEDIA_TYPE, "ok\n"),
                Err(Blocker { code, cause, fix }) => build_response(
                    StatusCode::SERVICE_UNAVAILABLE,
                    TEXT_MEDIA_TYPE,
                    format!("{cause} [{code}]\nfix: {fix}\n"),
                ),
            },
            "/metrics" => build_response(
                StatusCode::OK,
                OPEN_METRICS_MEDIA_TYPE,
                metrics::encode_metrics(),
            ),
            _ => build_response(
                StatusCode::NOT_FOUND,
                TEXT_MEDIA_TYPE,
                "use /healthz, /readyz or /metrics\n",
            ),
        }
    }

    /// Does not require leadership, because a standby replica also serves the webhooks.
    async fn check_readiness(&self) -> Result<(), Blocker> {
        let response = timeout(API_SERVER_TIMEOUT, self.api.get_path("/api")).await;
        let response =
            response.unwrap_or_else(|_| Err(ApiError::Transport("the request timed out".into())));
        response.map_err(|error| {
            map_api_error("use the API server", &error).into_management_blocker()
        })?;
        match self
            .webhook
            .as_ref()
            .and_then(|webhook| webhook.not_ready_reason())
        {
            Some(reason) => Err(Blocker::new(
                NOT_READY,
                reason,
                "wait, or check the manager's log",
            )),
            None => Ok(()),
        }
    }
}
