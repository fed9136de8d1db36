//! List and watch: yields all objects first, then each change.

use std::time::Duration;

use futures::TryStreamExt;
use http::Method;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::client::{ObjectParser, build_request, parse_value, with_timeout};
use crate::{ApiError, Body, KubeClient, ListParams, ObjectList, StatusError, parse_response};

/// The `timeoutSeconds` of a watch request. A longer period without events or a close means that
/// the connection is dead.
const WATCH_TIMEOUT: Duration = Duration::from_secs(290);
const TIMEOUT_GRACE_PERIOD: Duration = Duration::from_secs(30);
/// Limits the request rate if a server closes every watch immediately.
const MIN_REOPEN_INTERVAL: Duration = Duration::from_secs(1);
/// The API server accepts no object larger than 3 MiB, so a valid event is below this limit.
const MAX_EVENT_BYTES: usize = 8 << 20;

/// One result of a watcher.
pub enum WatchEvent<T = Value> {
    /// All current objects. A previously seen object that is absent has been deleted.
    Listed(ObjectList<T>),
    /// An object was added or modified.
    Applied(T),
    /// An object was deleted.
    Deleted(T),
}

/// Lists objects and watches them, resuming the watch when the server closes it.
pub struct Watcher<T = Value> {
    api: KubeClient,
    params: ListParams,
    state: State,
    resource_version: String,
    parse_object: Box<ObjectParser<T>>,
}

enum State {
    Unlisted,
    /// The list has been returned, and no watch has been opened since.
    Listed,
    Closed {
        reopen_at: Instant,
    },
    Open {
        body: Body,
        buffer: Vec<u8>,
        opened_at: Instant,
        last_event_at: Instant,
    },
}

#[derive(Deserialize)]
struct RawEvent {
    #[serde(rename = "type")]
    kind: String,
    object: Box<RawValue>,
}

#[derive(Deserialize)]
struct VersionedObject {
    metadata: VersionMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionMetadata {
    resource_version: String,
}

impl Watcher {
    /// Creates a watcher that yields objects as JSON. Sends no request until [`Self::next`].
    pub fn new(api: KubeClient, params: ListParams) -> Self {
        Self::with_parser(api, params, parse_value)
    }
}

impl<T: 'static> Watcher<T> {
    /// Creates a watcher that converts the JSON text of each object with `parse_object`.
    pub fn with_parser(
        api: KubeClient,
        params: ListParams,
        parse_object: impl Fn(&str) -> Result<T, ApiError> + Send + Sync + 'static,
    ) -> Self {
        let parse_object = Box::new(parse_object);
        Self {
            api,
            params,
            state: State::Unlisted,
            resource_version: String::new(),
            parse_object,
        }
    }

    /// Whether the next call of [`Self::next`] sends a list request.
    pub fn needs_list(&self) -> bool {
        matches!(self.state, State::Unlisted)
    }

    /// Returns the next event. After an error, or if the future is dropped, the next call relists.
    pub async fn next(&mut self) -> Result<WatchEvent<T>, ApiError> {
        loop {
            let state = std::mem::replace(&mut self.state, State::Unlisted);
            let (state, event) = self.step(state).await?;
            self.state = state;
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }

    async fn step(&mut self, state: State) -> Result<(State, Option<WatchEvent<T>>), ApiError> {
        match state {
            State::Unlisted => {
                let list = self
                    .api
                    .list_pages(&self.params, "", &self.parse_object)
                    .await?;
                self.resource_version.clone_from(&list.resource_version);
                Ok((State::Listed, Some(WatchEvent::Listed(list))))
            }
            State::Closed { reopen_at } => {
                sleep_until(reopen_at).await;
                self.check_resource_version().await?;
                Ok((self.open_watch().await?, None))
            }
            State::Listed => Ok((self.open_watch().await?, None)),
            State::Open {
                mut body,
                mut buffer,
                opened_at,
                last_event_at,
            } => {
                if let Some(event) = take_event(&mut buffer)? {
                    return Ok((
                        State::Open {
                            body,
                            buffer,
                            opened_at,
                            last_event_at: Instant::now(),
                        },
                        self.parse_event(event)?,
                    ));
                }
                let timeout_error =
                    |_| ApiError::Transport("the watch timed out without an event".into());
                // Some servers ignore `timeoutSeconds`, so each complete event extends the
                // deadline. A partial event does not.
                let Some(chunk) = timeout_at(
                    last_event_at + WATCH_TIMEOUT + TIMEOUT_GRACE_PERIOD,
                    body.try_next(),
                )
                .await
                .map_err(timeout_error)??
                else {
                    return Ok((
                        State::Closed {
                            reopen_at: opened_at + MIN_REOPEN_INTERVAL,
                        },
                        None,
                    ));
                };
                buffer.extend_from_slice(&chunk);
                if buffer.len() > MAX_EVENT_BYTES {
                    return Err(ApiError::body_too_large(MAX_EVENT_BYTES));
                }
                Ok((
                    State::Open {
                        body,
                        buffer,
                        opened_at,
                        last_event_at,
                    },
                    None,
                ))
            }
        }
    }

    /// Fails if the server's resource version is below the last one seen, as after an etcd restore.
    /// kube-apiserver accepts a watch from a future version, and sends no event until it reaches
    /// it.
    async fn check_resource_version(&mut self) -> Result<(), ApiError> {
        let params = ListParams {
            metadata_only: true,
            ..self.params.clone()
        };
        let path = params.build_path(&[("limit", "1")]);
        let body = self
            .api
            .fetch(build_request(
                Method::GET,
                &path,
                params.get_accept_header(false),
                None,
            )?)
            .await?;
        let server_version = parse_response::<Value>(&body)?["metadata"]["resourceVersion"].take();
        let versions = [
            server_version.as_str().unwrap_or_default(),
            &self.resource_version,
        ]
        .map(str::parse::<u64>);
        match versions {
            [Ok(current), Ok(last_seen)] if current < last_seen => Err(ApiError::Transport(
                format!("the API server's resourceVersion decreased from {last_seen} to {current}"),
            )),
            _ => Ok(()),
        }
    }

    async fn open_watch(&mut self) -> Result<State, ApiError> {
        let path = self.params.build_path(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &self.resource_version),
            ("timeoutSeconds", &WATCH_TIMEOUT.as_secs().to_string()),
        ]);
        let request = build_request(
            Method::GET,
            &path,
            self.params.get_accept_header(true),
            None,
        )?;
        let body = with_timeout(self.api.open_stream(request)).await?;
        let opened_at = Instant::now();
        Ok(State::Open {
            body,
            buffer: Vec::new(),
            opened_at,
            last_event_at: opened_at,
        })
    }

    fn parse_event(
        &mut self,
        RawEvent { kind, object }: RawEvent,
    ) -> Result<Option<WatchEvent<T>>, ApiError> {
        let object = object.get();
        if let Ok(VersionedObject { metadata }) = serde_json::from_str(object) {
            self.resource_version = metadata.resource_version;
        }
        match kind.as_str() {
            "ADDED" | "MODIFIED" => Ok(Some(WatchEvent::Applied((self.parse_object)(object)?))),
            "DELETED" => Ok(Some(WatchEvent::Deleted((self.parse_object)(object)?))),
            "ERROR" => {
                let object = parse_value(object)?;
                let code = object["code"]
                    .as_u64()
                    .and_then(|code| code.try_into().ok())
                    .unwrap_or(500);
                Err(ApiError::Status(StatusError::from_status(code, &object)))
            }
            _ => Ok(None),
        }
    }
}

/// Removes the first complete event from `buffer`. Splits at JSON value boundaries, because some
/// servers print an event on several lines.
fn take_event(buffer: &mut Vec<u8>) -> Result<Option<RawEvent>, ApiError> {
    // serde_json reports a truncated number as a syntax error and not as end of input.
    let ends_inside_number = buffer.last().is_some_and(|last| b"-+.eE".contains(last));
    let mut events = serde_json::Deserializer::from_slice(buffer).into_iter::<RawEvent>();
    match events.next() {
        Some(Ok(event)) => {
            *buffer = buffer[events.byte_offset()..].to_vec();
            Ok(Some(event))
        }
        Some(Err(error)) if !error.is_eof() && !ends_inside_number => {
            Err(ApiError::malformed(error))
        }
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering};

    use capyard_api::{Cluster, Resource};
    use futures::future::{BoxFuture, pending};
    use futures::{StreamExt, stream};
    use http::{Request, Response};
    use serde_json::json;
    use tokio::io::DuplexStream;
    use tokio::time::timeout;

    use super::*;
    use crate::Transport;

    /// Returns empty lists at the stored resource version, and closes each watch without an event.
    struct FakeServer(Arc<AtomicU64>);

    impl Transport for FakeServer {
        fn send(
            &self,
            request: Request<Vec<u8>>,
        ) -> BoxFuture<'_, Result<Response<Body>, ApiError>> {
            let list = json!({ "metadata": { "resourceVersion": self.0.load(Ordering::SeqCst).to_string() } });
            let is_watch = request.uri().to_string().contains("watch=true");
            let chunks = if is_watch {
                Vec::new()
            } else {
                vec![Ok(list.to_string().into())]
            };
            Box::pin(async { Ok(Response::new(stream::iter(chunks).boxed())) })
        }

        fn forward_port<'a>(
            &'a self,
            _: &'a str,
            _: &'a str,
            _: u16,
        ) -> BoxFuture<'a, Result<DuplexStream, ApiError>> {
            Box::pin(pending())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn closed_watch_resumes_unless_resource_version_decreased() {
        for (server_version, expected_resume) in [(101, true), (100, true), (99, false)] {
            let version = Arc::new(AtomicU64::new(100));
            let mut watch = Watcher::new(
                KubeClient::new(FakeServer(version.clone())),
                ListParams::all(Cluster::KIND),
            );
            assert!(matches!(watch.next().await, Ok(WatchEvent::Listed(_))));

            version.store(server_version, Ordering::SeqCst);
            let outcome = timeout(Duration::from_secs(60), watch.next()).await;
            assert_eq!(
                outcome.is_err(),
                expected_resume,
                "server version {server_version}"
            );
            let Ok(WatchEvent::Listed(list)) = watch.next().await else {
                panic!("expected a list")
            };
            assert_eq!(list.resource_version, server_version.to_string());
        }
    }

    #[test]
    fn parses_events_for_every_chunk_size() {
        let stream = "{\"type\":\"ADDED\",\"object\":{\"é\":-1.5e+3}}\n{\n \"type\": \"DELETED\",\n \"object\": {}\n}\n";
        for chunk_size in 1..stream.len() {
            let (mut buffer, mut kinds) = (Vec::new(), Vec::new());
            for chunk in stream.as_bytes().chunks(chunk_size) {
                buffer.extend_from_slice(chunk);
                while let Some(event) = take_event(&mut buffer).unwrap() {
                    kinds.push(event.kind);
                }
            }
            assert_eq!(kinds, ["ADDED", "DELETED"], "chunks of {chunk_size}");
        }
    }
}
