//! Remediation by a health check's `unhealthyExpressions`.

use capyard_api::builtin::Node;
use capyard_api::{MachineHealthCheck, Resource};
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::{ENDPOINT_HOST, LocalFixture, Simulation, patch_spec};
use serde_json::json;

/// Returns a cluster that is checked with `expression`, and the name of its worker, whose Node has
/// just reported `DiskPressure`.
fn create_with_disk_pressure(expression: &str) -> (Simulation, String) {
    let mut simulation = LocalFixture::create_converged(1, 1);
    let expressions = json!([{ "expression": expression, "message": "The disk is full" }]);
    let spec = json!({ "checks": { "unhealthyExpressions": expressions } });
    patch_spec(&mut simulation.state, &MachineHealthCheck::KIND, spec);
    let name = simulation.list_worker_names().remove(0);
    let key = ObjectKey::new(
        &Node::KIND,
        "",
        simulation.get_machine(&name).node_name().unwrap(),
    );
    let conditions = json!([
        { "type": "Ready", "status": "True" },
        { "type": "DiskPressure", "status": "True", "lastTransitionTime": simulation.state.now() },
    ]);
    let cluster = simulation
        .state
        .workload_clusters
        .get_mut(ENDPOINT_HOST)
        .unwrap();
    let patch = json!({ "status": { "conditions": conditions } });
    cluster.store.merge_patch(&key, true, patch).unwrap();
    (simulation, name)
}

/// Runs for `seconds`, and returns whether the Machine `name` remains.
fn is_retained_after(simulation: &mut Simulation, name: &str, seconds: u64) -> bool {
    let ignored_invariants = ["no unnecessary remediation", "availability", "surge"];
    simulation.run_ignoring_invariants(&ignored_invariants, seconds, &[]);
    simulation
        .list_worker_names()
        .iter()
        .any(|worker| worker == name)
}

#[test]
fn remediates_machine_after_expression_duration() {
    let (mut simulation, name) =
        create_with_disk_pressure("node.has_condition_since('DiskPressure', 'True', '1m')");
    assert!(is_retained_after(&mut simulation, &name, 50));
    assert!(!is_retained_after(&mut simulation, &name, 150));
}

#[test]
fn evaluation_error_blocks_health_check() {
    let (mut simulation, name) = create_with_disk_pressure(
        "node.has_condition('DiskPressure', 'True') && node.has_condition('A', 'Tr' + 'ee')",
    );
    assert!(is_retained_after(&mut simulation, &name, 20));
    simulation.assert_blocker("InvalidValue", "unhealthyExpressions[0]");
}
