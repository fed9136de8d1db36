//! A connection pool that is recreated when one of its requests times out.
//!
//! Cancelling a request closes an HTTP/1 connection, so the next request may reach another API
//! server behind the load balancer. On HTTP/2 it closes only the stream, so without a reset all
//! requests would keep going to a server that has lost its etcd.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A request that is cancelled sooner was no longer needed, and does not indicate a faulty server.
const MIN_PENDING_TIME_FOR_RESET: Duration = Duration::from_secs(5);

pub(crate) struct ResettablePool<T> {
    current: Mutex<T>,
    build_pool: Box<dyn Fn() -> T + Send + Sync>,
}

impl<T> ResettablePool<T> {
    pub(crate) fn new(build_pool: impl Fn() -> T + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            current: Mutex::new(build_pool()),
            build_pool: Box::new(build_pool),
        })
    }

    pub(crate) fn track_request<F: Future>(
        self: &Arc<Self>,
        send: impl FnOnce(&T) -> F,
    ) -> TrackedRequest<T, F> {
        TrackedRequest {
            future: Box::pin(send(&self.current.lock())),
            pending: Some((self.clone(), Instant::now())),
        }
    }
}

/// Resets its pool if dropped after [`MIN_PENDING_TIME_FOR_RESET`] without a response.
pub(crate) struct TrackedRequest<T, F> {
    future: Pin<Box<F>>,
    pending: Option<(Arc<ResettablePool<T>>, Instant)>,
}

impl<T, F: Future> Future for TrackedRequest<T, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<F::Output> {
        let response = ready!(self.future.as_mut().poll(cx));
        self.pending = None;
        Poll::Ready(response)
    }
}

impl<T, F> Drop for TrackedRequest<T, F> {
    fn drop(&mut self) {
        if let Some((pool, _)) = self
            .pending
            .take()
            .filter(|(_, sent_at)| sent_at.elapsed() >= MIN_PENDING_TIME_FOR_RESET)
        {
            *pool.current.lock() = (pool.build_pool)();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU8, Ordering};

    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn resets_pool_only_after_request_times_out() {
        let build_count = AtomicU8::new(0);
        let pool = ResettablePool::new(move || build_count.fetch_add(1, Ordering::Relaxed));
        for (latency_seconds, timeout_seconds, expected_reset_count) in
            [(20, 30, 0), (20, 1, 0), (40, 30, 1)]
        {
            let _ = timeout(
                Duration::from_secs(timeout_seconds),
                pool.track_request(|_| sleep(Duration::from_secs(latency_seconds))),
            )
            .await;
            assert_eq!(*pool.current.lock(), expected_reset_count);
        }
    }
}
