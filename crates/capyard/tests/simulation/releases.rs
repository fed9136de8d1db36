//! Upgrades through every Kubernetes release that is newer than the test suite's binaries.

use capyard_simulation_harness::{
    CONTROL_PLANE_KIND, LocalFixture, WORKERS_KIND, list_machines, patch_spec,
};
use serde_json::json;

#[test]
fn kubeadm_upgrades_through_each_minor_version() {
    let mut simulation = LocalFixture::create_converged(1, 1);
    for minor in 34..=39 {
        let version = format!("v1.{minor}.0");
        let spec = json!({ "version": version });
        patch_spec(&mut simulation.state, &CONTROL_PLANE_KIND, spec.clone());
        let workers = json!({ "template": { "spec": spec } });
        patch_spec(&mut simulation.state, &WORKERS_KIND, workers);
        simulation.run_until_converged();
        let machines = list_machines(&simulation.state).into_iter();
        let versions = Vec::from_iter(machines.map(|machine| machine.spec.version));
        assert_eq!(versions, vec![Some(version); 2]);
    }
}
