//! Queries: cached reads of external systems, refreshed while a reconciler depends on them.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use capyard_findings::Failure;
use futures::future::BoxFuture;
use tokio::time::{Instant, sleep};

use crate::rate_limit::{QueryPriority, QueryRateLimiter};
use crate::task::{ErasedResult, erase_result, run_with_timeout};
use crate::{Backoff, Environment};

/// A read of an external system. The manager repeats it while any reconcile depends on its result.
pub trait Query: Send + Sync + 'static {
    /// The result. Dependent objects are requeued when it differs from the previous one.
    type Output: Clone + PartialEq + Send + Sync + 'static;

    /// The time limit of one fetch.
    const TIMEOUT: Duration = Duration::from_secs(10);
    /// The minimum delay before a failed fetch is retried.
    const MIN_RETRY_DELAY: Duration = Duration::from_millis(500);
    /// The maximum delay before a failed fetch is retried, before jitter.
    const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
    /// Whether fetches go through the manager's rate limiter. Set this for an expensive query that
    /// runs for every cluster.
    const IS_RATE_LIMITED: bool = false;

    /// Returns an ID that covers every input of the query. Queries of the same type and ID share
    /// one cached result.
    fn format_id(&self) -> String;

    /// Returns the key by which an action invalidates this query. The manager looks results up by
    /// this key, and implementations do not override it.
    fn query_key(&self) -> QueryKey {
        QueryKey {
            id: self.format_id().into(),
            query_type: type_name::<Self>(),
        }
    }

    /// Returns how long `output` stays valid, or `None` if it never expires.
    fn get_refresh_interval(&self, output: &Self::Output) -> Option<Duration>;

    /// Whether `output` shows a healthy system, so that the rate limiter may delay the next fetch.
    fn is_healthy(&self, _output: &Self::Output) -> bool {
        false
    }

    /// Reads the external system.
    fn fetch(&self) -> impl Future<Output = Result<Self::Output, Failure>> + Send;
}

/// Identifies a query by its type and ID. It can only be obtained from a query.
///
/// The type is stored by name and not as a `TypeId`, whose order may differ between builds. The
/// order of keys therefore depends only on their text, which keeps a simulation reproducible.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueryKey {
    id: Arc<str>,
    query_type: &'static str,
}

impl fmt::Display for QueryKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id)
    }
}

/// What the polling loop of a query needs from the manager.
pub(crate) trait QueryHost: Send + Sync {
    fn environment(&self) -> &dyn Environment;
    fn rate_limiter(&self) -> &QueryRateLimiter;
    /// Caches `result` and requeues the objects that depend on `key`.
    fn store_result(self: Arc<Self>, key: &QueryKey, result: ErasedResult);
}

/// An object-safe wrapper of a query.
pub(crate) trait ErasedQuery: Send {
    /// Fetches repeatedly and stores each changed result. Returns when a result never expires.
    fn run_polling_loop(
        self: Box<Self>,
        host: Arc<dyn QueryHost>,
        key: QueryKey,
    ) -> BoxFuture<'static, ()>;
}

impl<Q: Query> ErasedQuery for Q {
    fn run_polling_loop(
        self: Box<Self>,
        host: Arc<dyn QueryHost>,
        key: QueryKey,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let backoff = Backoff::new(Q::MIN_RETRY_DELAY, Q::MAX_RETRY_DELAY);
            let mut last_result = None;
            let mut failing_since = None;
            let mut priority = QueryPriority::New;
            loop {
                let permit = if Q::IS_RATE_LIMITED {
                    host.rate_limiter().acquire(priority).await
                } else {
                    None
                };
                // Boxed, so that the task does not hold the fetch future's memory while it sleeps.
                let result = Box::pin(run_with_timeout(Q::TIMEOUT, self.fetch())).await;
                drop(permit);
                priority =
                    priority.transition(result.as_ref().ok().map(|output| self.is_healthy(output)));
                let delay = match &result {
                    Ok(output) => {
                        failing_since = None;
                        self.get_refresh_interval(output)
                    }
                    Err(_) => {
                        let failure_duration =
                            failing_since.get_or_insert_with(Instant::now).elapsed();
                        Some(
                            backoff
                                .compute_proportional_delay(failure_duration, host.environment()),
                        )
                    }
                };
                if last_result.as_ref() != Some(&result) {
                    host.clone()
                        .store_result(&key, erase_result(result.clone()));
                    last_result = Some(result);
                }
                let Some(delay) = delay else { return };
                sleep(delay).await;
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `TYPE_TAG` only makes distinct query types.
    struct FakeQuery<const TYPE_TAG: u8>(&'static str);

    impl<const TYPE_TAG: u8> Query for FakeQuery<TYPE_TAG> {
        type Output = ();

        fn format_id(&self) -> String {
            self.0.into()
        }

        fn get_refresh_interval(&self, (): &()) -> Option<Duration> {
            None
        }

        async fn fetch(&self) -> Result<(), Failure> {
            Ok(())
        }
    }

    #[test]
    fn keys_of_same_type_compare_by_id() {
        assert_eq!(
            FakeQuery::<0>("a").query_key(),
            FakeQuery::<0>("a").query_key()
        );
        assert!(FakeQuery::<0>("a").query_key() < FakeQuery::<0>("b").query_key());
    }

    #[test]
    fn keys_of_different_types_differ_for_same_id() {
        assert_ne!(
            FakeQuery::<0>("a").query_key(),
            FakeQuery::<1>("a").query_key()
        );
    }
}
