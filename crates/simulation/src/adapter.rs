//! The part of a distribution's descriptor that runs it in the simulator.

use std::sync::Arc;

use capyard_runtime::Registry;

use crate::bootstrap::BootstrapSimulator;
use crate::simulator::Simulator;

/// Runs a distribution's real controllers against simulated instances.
#[derive(Clone)]
pub struct SimulatorAdapter {
    /// Registers the controllers, with the simulator instead of their network clients.
    pub register_controllers: fn(&mut Registry, &Simulator),
    /// Simulates what the distribution does on an instance.
    pub bootstrap_simulator: Arc<dyn BootstrapSimulator>,
}
