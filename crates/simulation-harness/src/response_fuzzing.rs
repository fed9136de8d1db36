//! Corrupts the bodies of responses from a provider's API or from the API server.

use std::cell::RefCell;

use bytes::Bytes;
use capyard_kube_client::{ApiError, Body, Transport};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use http::{Request, Response};
use tokio::io::DuplexStream;

type Mutator = Box<dyn FnMut(String) -> String>;

thread_local! {
    /// `None` except in the fuzz test. A run never leaves its thread.
    static MUTATOR: RefCell<Option<(ResponseSource, Mutator)>> = const { RefCell::new(None) };
}

/// The server that sent a response.
#[derive(Clone, Copy, PartialEq)]
pub enum ResponseSource {
    Provider,
    ApiServer,
}

/// Passes each later response body from `source` on this thread through `mutate`.
pub fn set_response_mutator(
    source: ResponseSource,
    mutate: impl FnMut(String) -> String + 'static,
) {
    MUTATOR.set(Some((source, Box::new(mutate))));
}

/// Applies this thread's mutator for `source` to `body`. Without one, returns `body` unchanged.
pub fn fuzz_response(source: ResponseSource, body: String) -> String {
    MUTATOR.with_borrow_mut(|mutator| match mutator {
        Some((fuzzed_source, mutate)) if *fuzzed_source == source => mutate(body),
        _ => body,
    })
}

/// Applies [`fuzz_response`] to each body chunk from the API server.
pub(crate) struct FuzzingTransport<T>(pub T);

impl<T: Transport> Transport for FuzzingTransport<T> {
    fn send(&self, request: Request<Vec<u8>>) -> BoxFuture<'_, Result<Response<Body>, ApiError>> {
        let fuzz_chunk = |chunk: Bytes| {
            fuzz_response(
                ResponseSource::ApiServer,
                String::from_utf8(chunk.into()).unwrap(),
            )
            .into()
        };
        self.0
            .send(request)
            .map_ok(move |response| response.map(|body| body.map_ok(fuzz_chunk).boxed()))
            .boxed()
    }

    fn forward_port<'a>(
        &'a self,
        namespace: &'a str,
        pod: &'a str,
        port: u16,
    ) -> BoxFuture<'a, Result<DuplexStream, ApiError>> {
        self.0.forward_port(namespace, pod, port)
    }
}
