//! gRPC over mutual TLS to the servers on control-plane machines.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::{Arc, Weak};
use std::time::Duration;

use capyard_findings::{Failure, format_error_chain};
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{sleep, timeout};
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
pub use tonic::{Code, Status};
use tonic_prost::ProstCodec;

const CALL_TIMEOUT: Duration = Duration::from_secs(6);
const DEFAULT_LIMITS: ResponseLimits = ResponseLimits {
    message_count: 16,
    message_bytes: 4 << 20,
};
const STREAM_LIMITS: ResponseLimits = ResponseLimits {
    message_count: 1024,
    message_bytes: 32 << 20,
};
/// How long an idle channel stays open. Exceeds the refresh interval of a stable etcd cluster.
const IDLE_TIMEOUT: Duration = Duration::from_secs(25);
/// The idle timeout of a channel without a permit. Covers the calls of a single health query.
const OVERFLOW_IDLE_TIMEOUT: Duration = Duration::from_millis(500);

/// Limits how many channels in the process stay open for [`IDLE_TIMEOUT`]. Each uses about 100 kB.
static IDLE_CHANNEL_PERMITS: Semaphore = Semaphore::const_new(256);

/// A message with no fields, or one whose fields are all ignored.
#[derive(Clone, PartialEq, Message)]
pub struct Empty {}

/// Opens connections to one gRPC server.
pub trait Dialer: Clone + Send + Sync + 'static {
    /// Names the server in error messages, and is its key in a channel pool.
    fn display_name(&self) -> String;

    /// The HTTP/2 `:authority` of requests.
    fn authority(&self) -> String {
        "localhost".into()
    }

    /// Opens a connection and completes its TLS handshake.
    fn dial(
        self,
    ) -> impl Future<Output = Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static, Failure>> + Send;
}

/// Reuses channels by server name, which avoids a port-forward and a TLS handshake for each call.
#[derive(Default)]
pub struct ChannelPool(Mutex<BTreeMap<String, Weak<PooledChannel>>>);

struct PooledChannel {
    channel: Channel,
    idle_permit: Option<SemaphorePermit<'static>>,
}

/// The messages of a response, up to the limit of the call, or the server's error status.
pub type GrpcResult<Response> = Result<Vec<Response>, Status>;

/// Calls `method` on a new connection, and closes the connection afterwards.
pub async fn call_once<Response: Message + Default + 'static>(
    dialer: impl Dialer,
    method: &'static str,
    request: impl Message + 'static,
) -> Result<GrpcResult<Response>, Failure> {
    run_with_timeout(&dialer.display_name(), async {
        send_request(connect(dialer).await?, method, request, DEFAULT_LIMITS).await
    })
    .await
}

/// Like [`call_once`], for a response stream that may be long and has large messages. It has no
/// timeout, so call it from an action.
pub async fn collect_stream<Response: Message + Default + 'static>(
    dialer: impl Dialer,
    method: &'static str,
    request: impl Message + 'static,
) -> Result<GrpcResult<Response>, Failure> {
    let response = send_request(connect(dialer).await?, method, request, STREAM_LIMITS).await?;
    match &response {
        Ok(messages) if messages.len() == STREAM_LIMITS.message_count => {
            Err(Failure::Transient(format!(
                "the response to {method} reached the limit of {} messages",
                STREAM_LIMITS.message_count
            )))
        }
        _ => Ok(response),
    }
}

impl ChannelPool {
    /// Calls `method` on the pooled channel of `dialer`, or on a new one if there is none.
    pub async fn call<Response: Message + Default + 'static>(
        &self,
        dialer: impl Dialer,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<GrpcResult<Response>, Failure> {
        let name = dialer.display_name();
        // The channel returns to the pool only if the call succeeds.
        let cached_channel = self.0.lock().remove(&name).as_ref().and_then(Weak::upgrade);
        let call = async {
            let pooled_channel = match cached_channel {
                Some(pooled_channel) => pooled_channel,
                None => Arc::new(PooledChannel {
                    channel: connect(dialer).await?,
                    idle_permit: IDLE_CHANNEL_PERMITS.try_acquire().ok(),
                }),
            };
            let response = send_request(
                pooled_channel.channel.clone(),
                method,
                request,
                DEFAULT_LIMITS,
            )
            .await?;
            if response.is_ok() {
                self.return_to_pool(&name, pooled_channel);
            }
            Ok(response)
        };
        run_with_timeout(&name, call).await
    }

    fn return_to_pool(&self, name: &str, pooled_channel: Arc<PooledChannel>) {
        let mut channels = self.0.lock();
        channels.retain(|_, other| other.strong_count() > 0);
        channels.insert(name.into(), Arc::downgrade(&pooled_channel));
        tokio::spawn(async move {
            sleep(if pooled_channel.idle_permit.is_some() {
                IDLE_TIMEOUT
            } else {
                OVERFLOW_IDLE_TIMEOUT
            })
            .await;
            drop(pooled_channel);
        });
    }
}

/// The maximum number of messages that are read from a response, and the maximum size of each.
#[derive(Clone, Copy)]
struct ResponseLimits {
    message_count: usize,
    message_bytes: usize,
}

async fn run_with_timeout<T>(
    name: &str,
    call: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|_| {
        Err(Failure::Transient(format!(
            "the request to {name} timed out"
        )))
    })
}

async fn send_request<Response: Message + Default + 'static>(
    channel: Channel,
    method: &'static str,
    request: impl Message + 'static,
    limits: ResponseLimits,
) -> Result<GrpcResult<Response>, Failure> {
    let mut grpc = Grpc::new(channel).max_decoding_message_size(limits.message_bytes);
    grpc.ready().await?;
    let response = async {
        let path = PathAndQuery::from_static(method);
        let mut messages = Vec::new();
        let mut stream = grpc
            .server_streaming(tonic::Request::new(request), path, ProstCodec::default())
            .await?;
        while messages.len() < limits.message_count
            && let Some(message) = stream.get_mut().message().await?
        {
            messages.push(message);
        }
        Ok(messages)
    };
    Ok(response.await)
}

/// Wraps a dialer's error as a `std::error::Error`, so that it can be recovered from tonic's error.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.cause())]
struct DialError(Failure);

async fn connect(dialer: impl Dialer) -> Result<Channel, Failure> {
    let name = dialer.display_name();
    let endpoint = Endpoint::from_shared(format!("http://{}", dialer.authority()))?;
    let connector = tower::service_fn(move |_| {
        let dial = dialer.clone().dial();
        async { dial.await.map(TokioIo::new).map_err(DialError) }
    });
    endpoint
        .connect_with_connector(connector)
        .await
        .map_err(|error| {
            match std::iter::successors(error.source(), |source| (*source).source())
                .find_map(|source| source.downcast_ref())
            {
                Some(DialError(blocked @ Failure::Blocked(_))) => blocked.clone(),
                _ => Failure::Transient(format!(
                    "cannot reach {name}: {}",
                    format_error_chain(&error).replace("transport error: ", "")
                )),
            }
        })
}
