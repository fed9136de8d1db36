//! The HTTPS server that receives admission and conversion reviews.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use capyard_kube_client::{KubeClient, Watcher};
use capyard_manifest::Scheme;
use capyard_runtime::http_server::{build_response, run_accept_loop, serve_connection};
use capyard_runtime::{Backoff, SystemEnvironment};
use futures::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::io::BufReader;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::authentication::{TokenScope, authenticate_by_path};
use crate::review::{ReviewRequest, ReviewResponse};
use crate::{
    ContractVersions, InvalidCredential, WebhookServerState, WebhookTokens, admission, conversion,
    crd_protection, deletion_protection,
};

/// Large, because one conversion review may contain a whole list.
const MAX_REQUEST_BYTES: usize = 256 << 20;
const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_READ_TIMEOUT: Duration = Duration::from_secs(60);
const CRD_WATCH_BACKOFF: Backoff = Backoff::constant(Duration::from_millis(250));

/// Serves the admission and conversion webhooks for the kinds of a scheme.
pub struct WebhookServer {
    api: KubeClient,
    scheme: Scheme,
    contracts: Mutex<Arc<ContractVersions>>,
    state: Arc<WebhookServerState>,
    /// `None` in a Kubernetes cluster, where `state` has the admission token.
    tokens: Option<WebhookTokens>,
}

impl WebhookServer {
    /// Creates a server with a fixed PEM `certificate` and `key`, for the embedded management
    /// cluster. It rejects every request that has none of `tokens`.
    pub fn new(
        api: KubeClient,
        scheme: Scheme,
        certificate: &str,
        key: &str,
        tokens: WebhookTokens,
    ) -> Result<Self, InvalidCredential> {
        let state = Arc::new(WebhookServerState::default());
        state.set_certificate(certificate, key)?;
        Ok(Self {
            tokens: Some(tokens),
            ..Self::with_state(state, api, scheme)
        })
    }

    /// Creates a server for a Kubernetes cluster. It accepts connections once `state` has a
    /// certificate, and admission reviews only with the admission token of `state`.
    pub fn with_state(state: Arc<WebhookServerState>, api: KubeClient, scheme: Scheme) -> Self {
        Self {
            api,
            scheme,
            contracts: Mutex::default(),
            state,
            tokens: None,
        }
    }

    /// Serves requests from `listener` until the future is dropped.
    pub async fn serve(self, listener: TcpListener) -> Infallible {
        let mut watcher = Watcher::new(self.api.clone(), ContractVersions::build_list_params());
        let webhook = Arc::new(self);
        // Accept no request before the CRDs are listed, because the API server would cache a wrong
        // conversion.
        webhook.apply_next_crd_event(&mut watcher).await;
        webhook.state.is_listening.store(true, Relaxed);
        let watch_crds = async {
            loop {
                webhook.apply_next_crd_event(&mut watcher).await;
            }
        };
        tokio::select! {
            never = watch_crds => never,
            never = run_accept_loop(listener, |stream| webhook.clone().serve_tls_connection(stream)) => never,
        }
    }

    /// Waits for one CRD event, and updates the contract versions from it.
    async fn apply_next_crd_event(&self, watcher: &mut Watcher) {
        loop {
            match watcher.next().await {
                Ok(event) => return Arc::make_mut(&mut self.contracts.lock()).apply_event(event),
                Err(_) => CRD_WATCH_BACKOFF.sleep(0, &SystemEnvironment).await,
            }
        }
    }

    async fn serve_tls_connection(self: Arc<Self>, stream: TcpStream) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        // Without a buffer, rustls would read the socket 4 KiB at a time.
        let stream = BufReader::with_capacity(32 << 10, stream);
        let stream = timeout(
            TLS_HANDSHAKE_TIMEOUT,
            self.state.get_acceptor()?.accept(stream),
        )
        .await
        .ok()?
        .ok()?;
        serve_connection(stream, |request| self.respond(request)).await
    }

    async fn respond(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let scope = match &self.tokens {
            Some(tokens) => tokens.authenticate(&request),
            None => Some(authenticate_by_path(
                &request,
                &self.state.admission_token.lock(),
            )),
        };
        let Some(scope) = scope else {
            return build_response(
                StatusCode::UNAUTHORIZED,
                "text/plain",
                "this webhook serves only its kube-apiserver",
            );
        };
        let (status, body) = match AssertUnwindSafe(self.handle_review(request.into_body(), scope))
            .catch_unwind()
            .await
        {
            Ok(Some(review)) => (StatusCode::OK, review),
            Ok(None) => (
                StatusCode::BAD_REQUEST,
                "capyard cannot process this review".into(),
            ),
            Err(_) => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "capyard panicked; the manager's log has the details".into(),
            ),
        };
        let mut response = build_response(status, "application/json", body);
        if self.state.is_shutting_down.load(Relaxed) {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    /// Returns the response body, or `None` if the review is malformed or cannot be decided.
    async fn handle_review(&self, body: Incoming, scope: TokenScope) -> Option<Vec<u8>> {
        let bytes = timeout(
            BODY_READ_TIMEOUT,
            Limited::new(body, MAX_REQUEST_BYTES).collect(),
        )
        .await
        .ok()?
        .ok()?
        .to_bytes();
        let ReviewRequest {
            api_version,
            kind,
            mut request,
        } = serde_json::from_str(str::from_utf8(&bytes).ok()?).ok()?;
        if scope == TokenScope::Conversion && kind != "ConversionReview" {
            return None;
        }
        let uid = std::mem::take(&mut request.uid);
        let contracts = self.contracts.lock().clone();
        let mut response = match kind {
            "AdmissionReview" if request.resource["group"] == crd_protection::CRD_GROUP => {
                crd_protection::review_deletion(&self.api, &self.scheme, &request.name).await
            }
            "AdmissionReview" if request.operation == "DELETE" => {
                deletion_protection::review_deletion(
                    &self.api,
                    &request.old_object?.to_value().ok()?,
                )
                .await?
            }
            "AdmissionReview" => {
                admission::review_write(&self.api, &self.scheme, &contracts, request).await?
            }
            "ConversionReview" => conversion::convert_objects(&self.scheme, &contracts, request),
            _ => return None,
        };
        response["uid"] = uid.into();
        serde_json::to_vec(&ReviewResponse {
            api_version,
            kind,
            response,
        })
        .ok()
    }
}
