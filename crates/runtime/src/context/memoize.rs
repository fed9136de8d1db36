//! Memoised computations, which run outside the manager's lock.

use std::sync::Arc;
use std::time::Duration;

use capyard_api::builtin::Secret;
use capyard_findings::Failure;

use super::ReconcileContext;
use crate::task::run_in_queue;
use crate::{Query, ReconcileError, run_blocking};

impl ReconcileContext<'_> {
    /// Returns `parse(secret)`, memoised per resource version of `secret`. `parser_name` must be
    /// unique to `parse`.
    pub fn parse_secret<T>(
        &mut self,
        secret: &Arc<Secret>,
        parser_name: &'static str,
        parse: fn(&Secret) -> T,
    ) -> Result<T, ReconcileError>
    where
        T: Clone + PartialEq + Send + Sync + 'static,
    {
        let id = format!(
            "parse/{parser_name}/{}@{}",
            secret.metadata.uid, secret.metadata.resource_version
        );
        let secret = secret.clone();
        self.memoize(id, move || parse(&secret))
    }

    /// Memoises a function that is too slow to run in every reconcile. `compute` runs outside the
    /// manager's lock, once per `id`, which must cover all of its inputs.
    pub fn memoize<T, F>(&mut self, id: String, compute: F) -> Result<T, ReconcileError>
    where
        T: Clone + PartialEq + Send + Sync + 'static,
        F: Fn() -> T + Send + Sync + 'static,
    {
        Ok(self.run_query(Computation {
            queue_name: None,
            id,
            compute,
        })??)
    }

    /// Like `memoize`, for a function whose cost the user controls, such as a template.
    /// Computations with the same `queue_name` run sequentially, so a slow template occupies one
    /// thread however many objects use it.
    pub fn memoize_in_queue<T, F>(
        &mut self,
        queue_name: String,
        id: String,
        compute: F,
    ) -> Result<T, ReconcileError>
    where
        T: Clone + PartialEq + Send + Sync + 'static,
        F: Fn() -> T + Send + Sync + 'static,
    {
        Ok(self.run_query(Computation {
            queue_name: Some(queue_name),
            id,
            compute,
        })??)
    }
}

/// Runs a pure function as a query whose result never expires.
struct Computation<F> {
    queue_name: Option<String>,
    id: String,
    compute: F,
}

impl<T, F> Query for Computation<F>
where
    T: Clone + PartialEq + Send + Sync + 'static,
    F: Fn() -> T + Send + Sync + 'static,
{
    type Output = T;

    /// Effectively unlimited. Only the wait in the queue can time out, and a retry would start at
    /// the end of the queue.
    const TIMEOUT: Duration = Duration::from_hours(24);

    fn format_id(&self) -> String {
        self.id.clone()
    }

    fn get_refresh_interval(&self, _: &T) -> Option<Duration> {
        None
    }

    async fn fetch(&self) -> Result<T, Failure> {
        Ok(match &self.queue_name {
            Some(queue_name) => run_in_queue(queue_name, &self.compute).await,
            None => run_blocking(&self.compute),
        })
    }
}
