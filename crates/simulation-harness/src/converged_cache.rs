//! Caches converged simulations, so that the tests in one process create each cluster size once.

use std::collections::BTreeMap;

use capyard_simulation::SimulationState;
use parking_lot::Mutex;

use crate::cluster::ClusterSize;
use crate::simulation::Simulation;

/// The converged state of each cluster size, with the state `T` of the fixture's fake API.
pub struct ConvergedCache<T>(Mutex<BTreeMap<ClusterSize, (SimulationState, T)>>);

impl<T: Clone> ConvergedCache<T> {
    /// Creates an empty cache.
    #[expect(clippy::new_without_default, reason = "only statics hold a cache")]
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// Returns a copy of the entry for `size`. On a miss, runs the result of `create_applied` until
    /// it converges, and stores its state with the result of `clone_fake`.
    pub fn get_or_converge(
        &self,
        size: ClusterSize,
        create_applied: impl FnOnce() -> Simulation,
        clone_fake: impl FnOnce(&Simulation) -> T,
    ) -> (SimulationState, T) {
        let converge = || {
            let mut simulation = create_applied();
            simulation.run_until_converged();
            let fake = clone_fake(&simulation);
            (simulation.state, fake)
        };
        self.0.lock().entry(size).or_insert_with(converge).clone()
    }
}
