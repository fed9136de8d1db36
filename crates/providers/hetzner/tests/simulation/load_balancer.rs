//! Settings of a load balancer that were made outside capyard.

use capyard_api::Resource;
use capyard_hetzner::api::HetznerCluster;
use capyard_hetzner_simulation::{HetznerFixture, lock_project};
use capyard_simulation_harness::{Simulation, get_by_kind, patch_spec};
use serde_json::{Value, json};

use crate::helpers::{count_requests, get_load_balancer, patch_load_balancer_spec};

fn build_https_check() -> Value {
    let http =
        json!({ "domain": null, "path": "/readyz", "status_codes": ["3??", "2??"], "tls": true });
    json!({ "protocol": "http", "port": 6443, "interval": 5, "timeout": 3, "retries": 2, "http": http })
}

fn create_simulation_with_https_check() -> Simulation {
    let simulation = HetznerFixture::create_converged(1, 0);
    let path = format!(
        "/load_balancers/{}/actions/update_service",
        get_load_balancer(&simulation)["id"]
    );
    lock_project(&simulation).execute_admin_request(
        "POST",
        &path,
        json!({ "listen_port": 6443, "health_check": build_https_check() }),
    );
    lock_project(&simulation).log.clear();
    simulation
}

#[test]
fn existing_health_check_is_kept_unless_the_spec_differs() {
    for health_check in [
        Value::Null,
        json!({ "protocol": "https", "statusCodes": ["2??", "3??"] }),
    ] {
        let mut simulation = create_simulation_with_https_check();
        patch_load_balancer_spec(&mut simulation, json!({ "healthCheck": health_check }));
        simulation.run_for(60, &[]);
        assert_eq!(
            count_requests(&simulation, "update_service"),
            0,
            "{health_check}"
        );
    }
}

#[test]
fn health_check_update_changes_only_the_specified_fields() {
    let mut simulation = create_simulation_with_https_check();
    patch_load_balancer_spec(
        &mut simulation,
        json!({ "healthCheck": { "protocol": "https", "retries": 4 } }),
    );
    simulation.run_for(60, &[]);

    let mut expected = build_https_check();
    expected["retries"] = 4.into();
    assert_eq!(
        get_load_balancer(&simulation)["services"][0]["health_check"],
        expected
    );
}

#[test]
fn disabled_public_interface_is_not_used_as_the_endpoint() {
    let mut simulation = HetznerFixture::create_applied(1, 0);
    let spec =
        json!({ "controlPlaneEndpoint": null, "controlPlaneLoadBalancer": { "name": "private" } });
    patch_spec(&mut simulation.state, &HetznerCluster::KIND, spec);
    let body = json!({ "name": "private", "load_balancer_type": "lb11", "location": "nbg1" });
    lock_project(&simulation).execute_admin_request("POST", "/load_balancers", body);
    let path = format!(
        "/load_balancers/{}/actions/disable_public_interface",
        get_load_balancer(&simulation)["id"]
    );
    lock_project(&simulation).execute_admin_request("POST", &path, Value::Null);
    simulation.run_for(60, &[]);

    assert_eq!(
        simulation.list_distinct_blocker_reasons(),
        ["EndpointInvalid"]
    );
    assert!(get_by_kind(&simulation.state, &HetznerCluster::KIND)["spec"]["controlPlaneEndpoint"]["host"].is_null());
}
