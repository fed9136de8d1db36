//! The shared handle through which controllers' calls reach the simulated state.

use std::sync::Arc;
use std::time::Duration;

use capyard_findings::Failure;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::event::SimulationEvent;
use crate::faults::KillSignal;
use crate::state::SimulationState;

type Observer = Box<dyn FnMut(&SimulationState, &SimulationEvent) + Send>;

struct Shared {
    state: SimulationState,
    /// When the simulated clock was last advanced to match tokio's.
    clock_synced_at: Instant,
    observer: Observer,
}

/// A shared handle to a `SimulationState`. It reads tokio's clock, so use it in one runtime only.
#[derive(Clone)]
pub struct Simulator {
    shared: Arc<Mutex<Shared>>,
    pub(crate) kill_signal: KillSignal,
}

impl Simulator {
    /// Creates a simulator that calls `observer` with each event and the state right after it.
    pub fn new(
        state: SimulationState,
        observer: impl FnMut(&SimulationState, &SimulationEvent) + Send + 'static,
    ) -> Self {
        let shared_state = Shared {
            state,
            clock_synced_at: Instant::now(),
            observer: Box::new(observer),
        };
        Self {
            shared: Arc::new(Mutex::new(shared_state)),
            kill_signal: KillSignal::default(),
        }
    }

    /// Advances the simulated clock, runs `operation` under the lock, and passes the resulting
    /// events to the observer.
    pub fn with_state<T>(&self, operation: impl FnOnce(&mut SimulationState) -> T) -> T {
        let Shared {
            state,
            clock_synced_at,
            observer,
        } = &mut *self.shared.lock();
        let now = Instant::now();
        state.advance_clock(now - *clock_synced_at);
        *clock_synced_at = now;

        let result = operation(state);
        for event in std::mem::take(&mut state.pending_events) {
            observer(state, &event);
        }
        result
    }

    /// Runs `operation` as a controller's remote call, after a latency of 1 to 19 ms. Fault
    /// injection can drop the request or the response. Every error is transient.
    pub async fn simulate_call<T>(
        &self,
        is_write: bool,
        operation: impl FnOnce(&mut SimulationState) -> Result<T, &'static str>,
    ) -> Result<T, Failure> {
        let latency = Duration::from_millis(self.with_state(|state| state.rng.u64(1..20)));
        sleep(latency).await;

        self.block_if_killed().await;
        let result = self.with_state(|state| {
            let result = state
                .faults
                .inject_request_loss(&mut state.rng)
                .and_then(|()| operation(state));
            if is_write {
                state.write_count += 1;
                state.faults.count_write();
            }
            state
                .faults
                .inject_response_loss(&mut state.rng)
                .and(result)
        });
        self.block_if_killed().await;
        result.map_err(|cause| Failure::Transient(cause.into()))
    }

    async fn block_if_killed(&self) {
        let faults = self.shared.lock().state.faults;
        self.kill_signal.block_if_killed(faults).await;
    }
}
