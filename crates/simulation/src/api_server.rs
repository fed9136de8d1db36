//! Serves the simulated stores through the transport of the real Kubernetes client.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use capyard_kube_client::{ApiError, Body, KubeClient, Transport};
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use http::{Method, Request, Response};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::io::DuplexStream;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use crate::event::SimulationEvent;
use crate::simulator::Simulator;
use crate::state::SimulationState;
use crate::store::{ErrorStatus, ObjectKey, PropagationPolicy, Store, WatchEvent};

impl Simulator {
    /// Returns a client for the management cluster.
    pub fn create_client(&self) -> KubeClient {
        KubeClient::new(self.create_transport())
    }

    /// Returns a transport to the management cluster.
    pub fn create_transport(&self) -> impl Transport + use<> {
        ApiServer {
            simulator: self.clone(),
            endpoint_host: None,
        }
    }
}

pub(crate) struct ApiServer {
    pub simulator: Simulator,
    /// The host of a workload cluster's endpoint, or `None` for the management cluster.
    pub endpoint_host: Option<String>,
}

struct ApiRequest {
    method: Method,
    key: ObjectKey,
    subresource: String,
    query: BTreeMap<String, String>,
    body: Value,
}

enum ApiResponse {
    Text(String),
    Watch(UnboundedReceiver<WatchEvent>),
}

impl ApiRequest {
    fn from_http(request: &Request<Vec<u8>>) -> Self {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let segments: Vec<_> = request.uri().path().split('/').skip(1).collect();
        let (group, rest) = match segments.as_slice() {
            ["apis", group, _, rest @ ..] => (*group, rest),
            ["api", _, rest @ ..] | rest => ("", rest),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let decode_segment = |index| decode(rest.get(index).copied().unwrap_or_default());
        let parameters = request
            .uri()
            .query()
            .unwrap_or_default()
            .split('&')
            .filter_map(|pair| pair.split_once('='));
        Self {
            method: request.method().clone(),
            key: ObjectKey {
                resource: format!("{}.{group}", decode_segment(0)),
                namespace: decode(namespace),
                name: decode_segment(1),
            },
            subresource: decode_segment(2),
            query: parameters
                .map(|(name, value)| (name.into(), decode(value)))
                .collect(),
            body: serde_json::from_slice(request.body()).unwrap_or_default(),
        }
    }

    fn get_parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    /// Returns whether `object` matches the request's namespace, label selector and field selector.
    fn matches_selectors(&self, object: &Value) -> bool {
        let get_label = |key: &str| object["metadata"]["labels"].get(key);
        let get_field = |path: &str| {
            path.split('.')
                .try_fold(object, |value, key| value.get(key))
        };
        (self.key.namespace.is_empty() || object["metadata"]["namespace"] == *self.key.namespace)
            && matches_selector(self.get_parameter("labelSelector"), get_label)
            && matches_selector(self.get_parameter("fieldSelector"), get_field)
    }

    fn execute(&mut self, store: &mut Store) -> Result<ApiResponse, ErrorStatus> {
        let body = self.body.take();
        let key = &self.key;
        let serialize = |object: Arc<Value>| object.to_string();
        Ok(ApiResponse::Text(match self.method {
            Method::GET if self.query.contains_key("watch") => {
                return store
                    .watch(
                        &key.resource,
                        self.get_parameter("resourceVersion").parse().unwrap_or(0),
                    )
                    .map(ApiResponse::Watch);
            }
            Method::GET if key.name.is_empty() => {
                let items = store
                    .list_by_resource(key.resource.clone())
                    .filter(|object| self.matches_selectors(object));
                let items = items.map(Value::to_string).collect::<Vec<_>>().join(",");
                format!(
                    r#"{{"metadata":{{"resourceVersion":"{}"}},"items":[{items}]}}"#,
                    store.resource_version()
                )
            }
            Method::GET if self.subresource == "log" => {
                store.get(key).ok_or(404_u16)?["status"]["log"]
                    .as_str()
                    .unwrap_or_default()
                    .into()
            }
            Method::GET => store.get(key).ok_or(404_u16)?.to_string(),
            Method::POST if self.subresource.is_empty() => serialize(store.create(body)?),
            Method::PATCH if self.query.contains_key("force") => {
                serialize(store.apply(self.get_parameter("fieldManager"), body)?)
            }
            Method::PATCH => {
                serialize(store.merge_patch(key, self.subresource == "status", body)?)
            }
            // DELETE, or a POST to the eviction subresource.
            _ => store
                .delete(
                    key,
                    body["preconditions"]["uid"].as_str(),
                    PropagationPolicy::Background,
                )?
                .map_or("{}".into(), serialize),
        }))
    }
}

/// Supports only the requirements `key` and `key=value`. The controllers use no others.
fn matches_selector<'a>(selector: &str, get_value: impl Fn(&str) -> Option<&'a Value>) -> bool {
    let mut requirements = selector
        .split(',')
        .filter(|requirement| !requirement.is_empty());
    requirements.all(|requirement| match requirement.split_once('=') {
        Some((key, expected)) => get_value(key).is_some_and(|actual| actual == expected),
        None => get_value(requirement).is_some(),
    })
}

impl ApiServer {
    async fn serve_request(&self, mut request: ApiRequest) -> Result<Response<Body>, ApiError> {
        let is_write = request.method != Method::GET;
        let result = self
            .simulator
            .simulate_call(is_write, |state| self.dispatch_request(state, &mut request))
            .await
            .map_err(|error| ApiError::Transport(error.cause().into()))?;
        let build_body = |text: String| stream::iter([Ok(Bytes::from(text))]).boxed();
        let (status, body) = match result {
            Ok(ApiResponse::Text(text)) => (200, build_body(text)),
            Ok(ApiResponse::Watch(events)) => (200, self.stream_events(request, events)),
            Err(status) => {
                let message = format!("the simulated API server returned HTTP status {status}");
                (
                    status,
                    build_body(json!({ "message": message }).to_string()),
                )
            }
        };
        Response::builder()
            .status(status)
            .body(body)
            .map_err(|error| ApiError::Transport(error.to_string()))
    }

    /// Executes `request` on this server's store. The outer error is a connection failure.
    fn dispatch_request(
        &self,
        state: &mut SimulationState,
        request: &mut ApiRequest,
    ) -> Result<Result<ApiResponse, ErrorStatus>, &'static str> {
        let is_write = request.method != Method::GET;
        let has_injected_conflict =
            request.method == Method::PATCH && state.faults.should_inject(&mut state.rng);
        let store = match &self.endpoint_host {
            None => {
                if is_write {
                    let key = if request.key.name.is_empty() {
                        ObjectKey::from_object(&request.body)
                    } else {
                        request.key.clone()
                    };
                    let before = state.management.get(&key).cloned();
                    state
                        .pending_events
                        .push(SimulationEvent::ObjectWritten { key, before });
                }
                &mut state.management
            }
            Some(endpoint_host) => {
                let cluster = state
                    .get_reachable_cluster(endpoint_host)
                    .ok_or("connection refused")?;
                if is_write && !cluster.faults.alarms().is_empty() {
                    return Ok(Err(500));
                }
                &mut cluster.store
            }
        };
        Ok(if has_injected_conflict {
            Err(409)
        } else {
            request.execute(store)
        })
    }

    /// Returns the body of a watch response. Injected delays are independent for each watch, so the
    /// cache of one kind can be far ahead of another's.
    fn stream_events(&self, request: ApiRequest, events: UnboundedReceiver<WatchEvent>) -> Body {
        let idle_timeout = Duration::from_secs(
            request
                .get_parameter("timeoutSeconds")
                .parse()
                .unwrap_or(300),
        );
        let watch = (request, events, self.simulator.clone());
        let lines = stream::unfold(watch, move |(request, mut events, simulator)| async move {
            let line = loop {
                let (event_type, object) = timeout(idle_timeout, events.recv()).await.ok()??;
                if request.matches_selectors(&object) {
                    break format!(r#"{{"type":"{event_type}","object":{object}}}"#);
                }
            };
            if let Some(delay) =
                simulator.with_state(|state| state.faults.sample_watch_delay(&mut state.rng))
            {
                sleep(delay).await;
            }
            Some((Ok(Bytes::from(line)), (request, events, simulator)))
        });
        lines.boxed()
    }
}

impl Transport for ApiServer {
    fn send(&self, request: Request<Vec<u8>>) -> BoxFuture<'_, Result<Response<Body>, ApiError>> {
        Box::pin(self.serve_request(ApiRequest::from_http(&request)))
    }

    fn forward_port<'a>(
        &'a self,
        _: &'a str,
        _: &'a str,
        _: u16,
    ) -> BoxFuture<'a, Result<DuplexStream, ApiError>> {
        Box::pin(async {
            Err(ApiError::Transport(
                "the simulator does not support port-forwarding".into(),
            ))
        })
    }
}
