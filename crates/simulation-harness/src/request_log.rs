//! Captures the requests that a provider sends to its fake API.

use std::cell::RefCell;
use std::fmt::Arguments;

use capyard_simulation::SimulationState;

thread_local! {
    /// `Some` during [`capture_requests`]. A run never leaves its thread.
    static REQUESTS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Records `request` with the simulated time, if [`capture_requests`] is running on this thread.
pub fn record_request(state: &SimulationState, request: Arguments) {
    REQUESTS.with_borrow_mut(|requests| {
        if let Some(requests) = requests {
            requests.push(format!("{} {request}", state.elapsed_seconds));
        }
    });
}

/// Calls `run`, and returns the requests that were recorded during the call.
pub fn capture_requests(run: impl FnOnce()) -> Vec<String> {
    REQUESTS.set(Some(Vec::new()));
    run();
    REQUESTS.take().unwrap()
}
