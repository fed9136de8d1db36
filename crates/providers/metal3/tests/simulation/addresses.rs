//! An IPPool that serves both Metal3's IPClaims and Cluster API's IPAddressClaims.

use capyard_api::ipam::{IPAddress, IPAddressClaim};
use capyard_api::{Cluster, Resource};
use capyard_metal3::api::IPPool;
use capyard_metal3_simulation::Metal3Fixture;
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::{Event, Simulation};
use serde_json::{Value, json};

use crate::helpers::{find_free_host, patch_host};

fn build_claim(name: &str) -> Value {
    let pool = json!({ "apiGroup": "ipam.metal3.io", "kind": "IPPool", "name": "demo" });
    json!({ "apiVersion": IPAddressClaim::KIND.api_version(), "kind": "IPAddressClaim", "metadata": { "name": name }, "spec": { "poolRef": pool } })
}

/// Returns `claim-name address` for each address that is allocated to an IPAddressClaim.
fn list_claim_allocations(simulation: &Simulation) -> Vec<String> {
    let format_allocation = |allocation: &Value| {
        format!(
            "{} {}",
            allocation["spec"]["claimRef"]["name"].as_str().unwrap(),
            allocation["spec"]["address"].as_str().unwrap()
        )
    };
    simulation
        .state
        .management
        .list_by_kind(&IPAddress::KIND)
        .map(format_allocation)
        .collect()
}

#[test]
fn both_claim_kinds_share_pool_and_pending_claim_gets_released_address() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    simulation.patch_object(
        "IPPool",
        "demo",
        json!({ "spec": { "pools": [{ "start": "192.168.122.100", "end": "192.168.122.101" }] } }),
    );
    simulation.apply_object(build_claim("first"));
    simulation.run_for(30, &[(5, Event::ScaleWorkers(1))]);
    assert_eq!(
        (
            list_claim_allocations(&simulation),
            simulation.list_blocker_reasons()
        ),
        (
            vec!["first 192.168.122.101".into()],
            vec!["PoolExhausted"; 2]
        )
    );

    simulation.delete_object(&ObjectKey::new(&IPAddressClaim::KIND, "default", "first"));
    simulation.run_until_converged();
    assert_eq!(
        simulation
            .state
            .get_instance(&simulation.list_worker_names()[0])
            .unwrap()
            .address,
        "192.168.122.101"
    );

    simulation.apply_object(build_claim("second"));
    simulation.run_for(10, &[]);
    assert_eq!(list_claim_allocations(&simulation), [""; 0]);
    simulation.run_for(10, &[(0, Event::ScaleWorkers(0))]);
    simulation.run_until_converged();
    assert_eq!(
        list_claim_allocations(&simulation),
        ["second 192.168.122.101"]
    );
}

#[test]
fn claim_waits_while_its_cluster_is_paused() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let mut claim = build_claim("first");
    claim["spec"]["clusterName"] = "other".into();
    simulation.apply_object(json!({ "apiVersion": Cluster::KIND.api_version(), "kind": "Cluster", "metadata": { "name": "other" }, "spec": { "paused": true } }));
    simulation.apply_object(claim);
    simulation.run_for(10, &[]);
    assert_eq!(list_claim_allocations(&simulation), [""; 0]);
    simulation.patch_object("Cluster", "other", json!({ "spec": { "paused": false } }));
    simulation.run_for(10, &[]);
    assert_eq!(
        list_claim_allocations(&simulation),
        ["first 192.168.122.101"]
    );
}

#[test]
fn preallocated_address_goes_to_each_machine_on_its_host() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let index = find_free_host(&simulation);
    patch_host(
        &mut simulation,
        index,
        json!({ "metadata": { "labels": { "only": "this" } } }),
    );
    let selector = json!({ "hostSelector": { "matchLabels": { "only": "this" } } });
    simulation.patch_object(
        "Metal3MachineTemplate",
        "demo-workers",
        json!({ "spec": { "template": { "spec": selector } } }),
    );
    simulation.patch_object(
        "IPPool",
        "demo",
        json!({ "spec": { "preAllocations": { format!("host-{index}-demo"): "192.168.122.107" } } }),
    );
    for event in [
        Event::ScaleWorkers(1),
        Event::RollWorkers {
            surge: 0,
            unavailable: 1,
        },
    ] {
        simulation.run_for(10, &[(1, event)]);
        simulation.run_until_converged();
        assert_eq!(
            simulation
                .state
                .get_instance(&simulation.list_worker_names()[0])
                .unwrap()
                .address,
            "192.168.122.107"
        );
    }
}

/// Returns `capacity`, `availableIPCount` and `capacityCapped` of the pool, after `spec_patch` and
/// with one allocated address.
fn compute_pool_counts(spec_patch: Value) -> Value {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    simulation.patch_object("IPPool", "demo", json!({ "spec": spec_patch }));
    simulation.run_for(15, &[]);
    let key = ObjectKey::new(&IPPool::KIND, "default", "demo");
    let status = &simulation.state.management.get(&key).unwrap()["status"];
    json!([
        status["capacity"],
        status["availableIPCount"],
        status["capacityCapped"]
    ])
}

#[test]
fn available_count_excludes_allocated_and_reserved_addresses() {
    let spec_patch = json!({ "preAllocations": { "later": "192.168.122.109" } });
    assert_eq!(compute_pool_counts(spec_patch), json!([10, 8, null]));
}

#[test]
fn caps_capacity_of_large_pool() {
    let ranges = json!([{ "start": "192.168.122.100", "end": "192.168.122.109" }, { "subnet": "fd00::/48", "prefix": 48 }]);
    assert_eq!(
        compute_pool_counts(json!({ "pools": ranges })),
        json!([i64::MAX, null, true])
    );
}

#[test]
fn random_strategy_does_not_allocate_lowest_address() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let spec = json!({ "namePrefix": "random", "allocationStrategy": "random", "pools": [{ "subnet": "172.16.0.0/12" }] });
    simulation.apply_object(json!({ "apiVersion": IPPool::KIND.api_version(), "kind": "IPPool", "metadata": { "name": "random" }, "spec": spec }));
    let mut claim = build_claim("first");
    claim["spec"]["poolRef"]["name"] = "random".into();
    simulation.apply_object(claim);
    simulation.run_for(15, &[]);
    let allocations = list_claim_allocations(&simulation);
    assert!(allocations[0].starts_with("first 172."), "{allocations:?}");
    assert_ne!(allocations, ["first 172.16.0.1"]);
}
