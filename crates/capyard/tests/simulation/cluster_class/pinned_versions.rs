//! Worker groups whose `version` overrides that of the topology.

use capyard_simulation_harness::{
    ClassFixture, NEW_VERSION, OLD_VERSION, RECOVERY_SECONDS, Simulation, edit_topology,
};
use serde_json::Value;

use super::{format_launches, get_topology_condition};

fn set_worker_field(simulation: &mut Simulation, field: &str, value: impl Into<Value>) {
    edit_topology(&mut simulation.state, |topology| {
        topology["workers"]["machineDeployments"][0][field] = value.into()
    });
}

/// Returns a cluster that has been upgraded to `NEW_VERSION` with its workers pinned to
/// `OLD_VERSION`.
fn create_upgraded_cluster() -> Simulation {
    let mut simulation = ClassFixture::create_converged(1, 1);
    set_worker_field(&mut simulation, "version", OLD_VERSION);
    edit_topology(&mut simulation.state, |topology| {
        topology["version"] = NEW_VERSION.into()
    });
    simulation.run_for(RECOVERY_SECONDS, &[]);
    simulation
}

#[test]
fn cluster_upgrade_skips_pinned_workers() {
    let simulation = create_upgraded_cluster();
    assert_eq!(format_launches(&simulation), "cp 34");
    assert_eq!(get_topology_condition(&simulation).0, "ReconcileSucceeded");
}

#[test]
fn raising_pinned_version_replaces_only_its_workers() {
    let mut simulation = create_upgraded_cluster();
    set_worker_field(&mut simulation, "version", NEW_VERSION);
    simulation.run_until_converged();
    assert_eq!(format_launches(&simulation), "workers 34");
}

#[test]
fn kubeadm_preflight_check_blocks_scaling_of_older_pinned_workers() {
    let mut simulation = create_upgraded_cluster();
    set_worker_field(&mut simulation, "replicas", 2);
    simulation.run_for(60, &[]);
    assert_eq!(simulation.list_distinct_blocker_reasons(), ["VersionSkew"]);
}

#[test]
fn pinned_version_below_running_version_blocks_topology() {
    let mut simulation = ClassFixture::create_converged(1, 1);
    set_worker_field(&mut simulation, "version", "v1.33.1");
    simulation.run_for(60, &[]);
    assert_eq!(simulation.list_distinct_blocker_reasons(), ["VersionSkew"]);
    assert_eq!(simulation.format_machine_operations(), "");
}
