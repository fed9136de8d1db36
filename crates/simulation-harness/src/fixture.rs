//! The interface between the harness and a provider under test.

use std::any::Any;
use std::sync::Arc;

use capyard_manifest::Scheme;
use capyard_runtime::Registry;
use capyard_simulation::{SimulationState, Simulator};
use serde_json::Value;

/// An infrastructure provider and a distribution, with the fake API that backs the provider.
pub trait ProviderFixture: Any + Send + Sync {
    /// Registers the provider's and the distribution's controllers. Called at each manager start.
    fn register_controllers(&self, registry: &mut Registry, simulator: &Simulator);

    /// Returns the objects that the user applies to create the cluster.
    fn get_manifest(&self) -> &'static [Value];

    /// Returns the kinds that the management cluster serves, with their validation rules.
    fn get_scheme(&self) -> Arc<Scheme>;

    /// Updates the instances in `state` from the fake API. Called once per simulated second.
    ///
    /// An instance may have failed while the API still reports it as running, as a real one can.
    fn sync_instances(&self, _state: &mut SimulationState) {}

    /// Returns the violations of provider-specific invariants since the previous call.
    fn take_violations(&self) -> Vec<String> {
        Vec::new()
    }

    /// Returns whether `object` belongs to the user, and so may remain after the cluster's
    /// deletion.
    fn is_user_owned(&self, _object: &Value) -> bool {
        false
    }
}
