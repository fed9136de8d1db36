//! kubeadm with the ignition format. Hetzner and Metal3 pass any bootstrap data through, and so
//! does the simulated `local` provider.

use capyard_api::Resource;
use capyard_api::builtin::Secret;
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::{LocalFixture, Simulation, list_machines};
use serde::Deserialize;
use serde_json::json;

fn create_simulation(additional_config: &str) -> Simulation {
    let mut simulation = LocalFixture::create_applied(3, 1);
    let ignition = json!({ "containerLinuxConfig": { "additionalConfig": additional_config } });
    let spec = json!({ "format": "ignition", "ignition": ignition });
    simulation.patch_object(
        "KubeadmControlPlane",
        "demo-control-plane",
        json!({ "spec": { "kubeadmConfigSpec": spec } }),
    );
    simulation.patch_object(
        "KubeadmConfigTemplate",
        "demo-workers",
        json!({ "spec": { "template": { "spec": spec } } }),
    );
    simulation
}

#[test]
fn every_machine_joins_with_ignition_data() {
    let mut simulation = create_simulation("storage: {directories: [{path: /a}]}");
    simulation.run_until_converged();
    let machines = list_machines(&simulation.state);
    assert_eq!(machines.len(), 4);
    for machine in machines {
        let name = machine.spec.bootstrap.data_secret_name.unwrap();
        let key = ObjectKey::new(&Secret::KIND, "default", &name);
        let secret = Secret::deserialize(simulation.state.management.get(&key).unwrap()).unwrap();
        assert_eq!(secret.get_str("format"), Some("ignition"));
    }
}

#[test]
fn invalid_additional_config_blocks_bootstrap_data() {
    let mut simulation = create_simulation("storage: {directories: [{path: a}]}");
    simulation.run_for(30, &[]);
    simulation.assert_blocker("IgnitionInvalid", "`storage.directories[0].path`");
}
