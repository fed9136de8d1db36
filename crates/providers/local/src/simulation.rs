//! Runs the provider in the simulator.

use capyard_provider_sdk::{InfraClusterReconciler, InfraMachineReconciler};
use capyard_runtime::Registry;
use capyard_simulation::{SimulatedProvider, Simulator};

use crate::controllers::{cluster, machine};

/// Registers the controllers with simulated instances instead of machines on this host.
pub fn register(registry: &mut Registry, model: &Simulator) {
    registry.add_controller(
        "local",
        InfraClusterReconciler(SimulatedProvider::<cluster::LocalClusterProvider>::new(
            model,
        )),
    );
    registry.add_controller(
        "local",
        InfraMachineReconciler(SimulatedProvider::<machine::LocalMachineProvider>::new(
            model,
        )),
    );
}
