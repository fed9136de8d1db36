//! Reconciles one enqueued object until it is no longer dirty, and schedules its next reconcile.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::reconcile::{ReconcileOutcome, Reconciliation};
use super::{MAX_CONCURRENT_WRITES, Manager};
use crate::Backoff;
use crate::metrics::{self, GaugeGuard, GaugeSample};
use crate::state::{AbortOnDropHandle, ReconcileKey, State};

const RECONCILE_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(200), Duration::from_secs(60));
/// Up to this many writes in flight do not delay a reconcile.
const WRITE_BACKLOG_THRESHOLD: usize = 2;
/// The delay of a reconcile for each write in flight above [`WRITE_BACKLOG_THRESHOLD`].
const DELAY_PER_PENDING_WRITE: Duration = Duration::from_millis(25);
/// Delayed reconciles start at multiples of this interval, so that they run in batches with warm
/// CPU caches.
const BATCH_INTERVAL: Duration = Duration::from_millis(50);

impl Manager {
    pub(super) async fn process_queue_entry(
        self: Arc<Self>,
        key: ReconcileKey,
        _queue_gauge: GaugeGuard,
    ) {
        let registered_controller = &self.controllers[key.controller_index];
        loop {
            self.wait_for_write_backlog().await;
            let (failure_duration, can_defer_status) = self.with_state(|state| {
                let entry = state.work_queue.entry(key.clone()).or_default();
                entry.is_dirty = false;
                entry.requeue_timer = None;
                let failure_duration = entry
                    .failures
                    .map(|(_, since)| since.elapsed())
                    .unwrap_or_default();
                (
                    failure_duration,
                    state
                        .status_deadlines
                        .get(&key)
                        .is_none_or(|deadline| Instant::now() < *deadline),
                )
            });
            let mut reconciliation = Reconciliation::new(
                &self,
                &key,
                &registered_controller.access,
                failure_duration,
                can_defer_status,
            );
            let started_at = Instant::now();
            let outcome = registered_controller
                .controller
                .run_reconciliation(&mut reconciliation)
                .await;
            metrics::record_reconcile(
                &registered_controller.format_kind(),
                outcome.as_metric_label(),
                started_at.elapsed(),
            );
            if !self.with_state(|state| {
                self.finish_reconciliation(state, &key, &reconciliation, outcome)
            }) {
                return;
            }
            tokio::task::yield_now().await;
        }
    }

    /// Delays a reconcile while writes to the management cluster are backed up, so that it handles
    /// several changes at once.
    async fn wait_for_write_backlog(&self) {
        let in_flight_count =
            MAX_CONCURRENT_WRITES.saturating_sub(self.write_permits.available_permits());
        if let Ok(backlog @ 1..) =
            u32::try_from(in_flight_count.saturating_sub(WRITE_BACKLOG_THRESHOLD))
        {
            let start_offset =
                self.started_at.elapsed() + DELAY_PER_PENDING_WRITE * backlog + BATCH_INTERVAL / 2;
            let batch_index = start_offset.div_duration_f64(BATCH_INTERVAL).floor();
            sleep_until(self.started_at + BATCH_INTERVAL.mul_f64(batch_index)).await;
            drop(self.write_permits.acquire().await);
        }
    }

    /// Updates the subscriptions, gauges and requeue timer of `key`. Returns whether to reconcile
    /// it again immediately.
    fn finish_reconciliation(
        self: &Arc<Self>,
        state: &mut State,
        key: &ReconcileKey,
        reconciliation: &Reconciliation,
        outcome: ReconcileOutcome,
    ) -> bool {
        match outcome {
            // An interrupted reconcile has not read all of its dependencies, such as the result of
            // an action, so none of them may be dropped.
            ReconcileOutcome::Incomplete | ReconcileOutcome::Conflict => {}
            ReconcileOutcome::Done | ReconcileOutcome::Failed => {
                state.retain_subscriptions(key, &reconciliation.dependencies);
            }
            ReconcileOutcome::NotFound => state.retain_subscriptions(key, &BTreeSet::new()),
        }
        let status_deadline = update_status_deadline(state, key, reconciliation, outcome);
        let Some(entry) = state.work_queue.get_mut(key) else {
            return false;
        };

        let is_complete = matches!(outcome, ReconcileOutcome::Done | ReconcileOutcome::Failed);
        if is_complete
            && !entry
                .gauges
                .iter()
                .map(GaugeGuard::sample)
                .eq(&reconciliation.gauge_samples)
        {
            entry.gauges.clear();
            entry.gauges.extend(
                reconciliation
                    .gauge_samples
                    .iter()
                    .cloned()
                    .map(GaugeSample::record),
            );
        }

        let environment = &*self.shared.environment;
        let retry_delay = match outcome {
            ReconcileOutcome::Failed | ReconcileOutcome::Conflict => {
                let (failure_count, _) = entry.failures.get_or_insert((0, Instant::now()));
                *failure_count += 1;
                Some(RECONCILE_BACKOFF.compute_delay(*failure_count - 1, environment))
            }
            ReconcileOutcome::Done | ReconcileOutcome::NotFound => {
                entry.failures = None;
                None
            }
            ReconcileOutcome::Incomplete => None,
        };
        // The status write that reports a failure marks the object dirty, which must not bypass the
        // backoff.
        if entry.is_dirty && !(outcome == ReconcileOutcome::Failed && reconciliation.has_effects) {
            return true;
        }

        entry.is_running = false;
        let requested_delay = reconciliation.requeue_at.map(|requeue_at| {
            Duration::try_from(requeue_at.duration_since(environment.now())).unwrap_or_default()
        });
        let status_delay = status_deadline.map(|deadline| deadline - Instant::now());
        if outcome == ReconcileOutcome::NotFound {
            state.work_queue.remove(key);
        } else if let Some(delay) = [requested_delay, status_delay, retry_delay]
            .into_iter()
            .flatten()
            .min()
        {
            entry.requeue_timer = Some(self.spawn_requeue_timer(key.clone(), delay));
        }
        false
    }

    fn spawn_requeue_timer(
        self: &Arc<Self>,
        key: ReconcileKey,
        delay: Duration,
    ) -> AbortOnDropHandle {
        let manager = self.clone();
        AbortOnDropHandle::spawn(async move {
            sleep(delay).await;
            manager.with_state(|state| state.enqueue(&key));
        })
    }
}

/// Returns when the status of `key` must be written, if `reconciliation` has deferred it.
fn update_status_deadline(
    state: &mut State,
    key: &ReconcileKey,
    reconciliation: &Reconciliation,
    outcome: ReconcileOutcome,
) -> Option<Instant> {
    if reconciliation.is_status_deferred {
        let delay = compute_status_delay(state.status_deadlines.len());
        return Some(
            *state
                .status_deadlines
                .entry(key.clone())
                .or_insert_with(|| Instant::now() + delay),
        );
    }
    if !matches!(
        outcome,
        ReconcileOutcome::Incomplete | ReconcileOutcome::Conflict
    ) {
        state.status_deadlines.remove(key);
    }
    None
}

/// Returns 2 to 10 s, growing with `deferred_count`, the number of deferred status writes. A single
/// cluster then reports progress promptly, and a large fleet does not overload the API server.
fn compute_status_delay(deferred_count: usize) -> Duration {
    Duration::from_secs(2)
        + Duration::from_millis(250) * u32::try_from(deferred_count.min(32)).unwrap_or_default()
}
