//! Limits expensive queries, so that their load grows neither with the number of clusters nor with
//! the failures that an overload causes.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;

/// The limit on concurrent fetches in each of the `New` and `Unresponsive` queues. Without it, the
/// queries of all clusters would start together after a restart and time out.
const MAX_CONCURRENT_FETCHES: usize = 64;
/// The minimum interval between two fetches in each of the `Healthy` and `Degraded` queues.
const FETCH_INTERVAL: Duration = Duration::from_millis(100);

/// Classifies a query by its earlier results. Each class has its own queue, so that failing queries
/// do not delay healthy ones, and a transient failure is retried without waiting for all clusters.
#[derive(Clone, Copy)]
pub(crate) enum QueryPriority {
    /// No result has been healthy yet.
    New,
    /// No result has been healthy yet, and the last fetch failed.
    Unresponsive,
    /// The last result was healthy.
    Healthy,
    /// An earlier result was healthy, but the last one was not.
    Degraded,
}

impl QueryPriority {
    /// Returns the priority after a fetch. `is_healthy` is `None` if the fetch failed.
    pub(crate) fn transition(self, is_healthy: Option<bool>) -> Self {
        match (self, is_healthy) {
            (_, Some(true)) => Self::Healthy,
            (Self::Healthy | Self::Degraded, _) => Self::Degraded,
            (_, Some(false)) => Self::New,
            (_, None) => Self::Unresponsive,
        }
    }
}

/// One queue per [`QueryPriority`], in declaration order.
pub(crate) struct QueryRateLimiter([Semaphore; 4]);

impl Default for QueryRateLimiter {
    fn default() -> Self {
        Self([MAX_CONCURRENT_FETCHES, MAX_CONCURRENT_FETCHES, 1, 1].map(Semaphore::new))
    }
}

impl QueryRateLimiter {
    /// Waits until a query of `priority` may fetch. Hold the returned permit until the fetch ends.
    pub(crate) async fn acquire(&self, priority: QueryPriority) -> Option<SemaphorePermit<'_>> {
        let permit = self.0[priority as usize].acquire().await.ok();
        match priority {
            QueryPriority::New | QueryPriority::Unresponsive => permit,
            QueryPriority::Healthy | QueryPriority::Degraded => {
                sleep(FETCH_INTERVAL).await;
                None
            }
        }
    }
}
