//! Detects gaps in observation: a host suspend, a stopped process or a wall clock jump.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use tokio::time::{Instant, sleep};

use super::Manager;
use crate::state::State;

const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// The most that the monotonic clock may advance between two checks.
const MAX_CHECK_GAP: Duration = Duration::from_secs(40);
/// The most that the wall clock may drift from the monotonic clock between two checks.
const MAX_CLOCK_DRIFT: SignedDuration = SignedDuration::from_secs(10);

impl Manager {
    pub(super) async fn monitor_clock_skew(self: &Arc<Self>) -> Infallible {
        loop {
            sleep(CLOCK_CHECK_INTERVAL).await;
            self.with_state(|state| self.check_clock_skew(state));
        }
    }

    /// After a gap, relists every store, invalidates every query and requeues every object.
    ///
    /// Also runs before each reconcile, because an overdue requeue timer may fire before the
    /// periodic check.
    pub(super) fn check_clock_skew(self: &Arc<Self>, state: &mut State) {
        let wall_time = self.shared.environment.now();
        let monotonic_time = Instant::now();
        let previous_check = state.last_clock_check.replace((wall_time, monotonic_time));
        let Some((previous_wall_time, previous_monotonic_time)) = previous_check else {
            return;
        };
        let elapsed = monotonic_time - previous_monotonic_time;
        let drift = wall_time.duration_since(previous_wall_time)
            - SignedDuration::try_from(elapsed).unwrap_or_default();
        if elapsed <= MAX_CHECK_GAP && drift.abs() <= MAX_CLOCK_DRIFT {
            return;
        }
        tracing::warn!("the clock has jumped, or this host was suspended; relisting all objects");
        state.observed_since = wall_time;
        for store_id in Vec::from_iter(state.informers.keys().cloned()) {
            self.relist_store(state, &store_id);
        }
        for query_key in Vec::from_iter(state.queries.keys().cloned()) {
            state.invalidate_query(&query_key);
        }
        for reconcile_key in Vec::from_iter(state.work_queue.keys().cloned()) {
            state.enqueue(&reconcile_key);
        }
    }
}
