//! Helpers that several MAAS test modules use.

use capyard_maas_simulation::lock_region;
use capyard_simulation_harness::Simulation;
use serde_json::{Value, json};

/// Merges `spec` into `spec.template.spec` of the MaasMachineTemplate `name`.
pub(crate) fn patch_machine_template(simulation: &mut Simulation, name: &str, spec: Value) {
    simulation.patch_object(
        "MaasMachineTemplate",
        name,
        json!({ "spec": { "template": { "spec": spec } } }),
    );
}

/// Lists the allocated machines and the DNS records in the fake region.
pub(crate) fn list_resources(simulation: &Simulation) -> Vec<String> {
    lock_region(simulation).list_resources()
}
