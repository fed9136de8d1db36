//! Faults in API objects, and missing or unauthorized controllers.

use capyard_testkit::{Sandbox, wait_until};
use serde_json::{Value, json};

use crate::CAPYARD;
use crate::third_party::{self, build_cluster, build_machine_deployment};
use crate::troubleshooting::{FaultCase, assert_doctor_agrees, assert_faults_reported};

#[test]
fn reports_object_faults() {
    let sandbox = Sandbox::new(CAPYARD);
    let management = sandbox.start_management_cluster();
    third_party::install(&management);
    let build_ready_status = || json!({ "ready": true });
    let pending_status = json!({ "conditions": [
        { "type": "Ready", "status": "False", "reason": "Pending" },
        { "type": "NetworkReady", "status": "False", "message": "the VPC is pending administrator approval" },
    ] });
    let manifests = [
        build_cluster("typo", build_ready_status(), false)
            + &build_machine_deployment("typo", "typo-web", 1)
                .replace("Template, name: typo-web", "Template, name: typo-wbe"),
        build_cluster("paused", build_ready_status(), false),
        build_cluster("orphan", Value::Null, false),
        build_cluster("stuck", build_ready_status(), false),
        build_cluster(
            "failed",
            json!({ "failureMessage": "the project's network quota is exceeded" }),
            false,
        ),
        build_cluster("slow", pending_status, false),
    ];
    for manifest in &manifests {
        management.apply(manifest).assert_success();
    }
    sandbox.run("pause paused").assert_success();
    management
        .patch(
            "cluster/stuck",
            &json!({ "metadata": { "finalizers": ["backup.example.com/snapshot"] } }),
        )
        .assert_success();
    management
        .run("delete cluster stuck --wait=false")
        .assert_success();
    wait_until("the provider's condition is mirrored", || {
        sandbox.run("status slow").stdout.contains("approval")
    });

    let cases = [
        (
            "Machine template not found",
            "typo",
            "error[reference-missing]",
        ),
        ("No controller for a kind", "orphan", "error[no-controller]"),
        (
            "Deletion blocked by a third-party finalizer",
            "stuck",
            "error[finalizer-held]",
        ),
        (
            "Provider reports a terminal failure",
            "failed",
            "error[provider-failed]",
        ),
        ("Provider reports a pending condition", "slow", "not ready:"),
        ("Paused cluster", "paused", "warning[paused]"),
    ];
    let cases = cases.map(|(heading, cluster, label)| FaultCase {
        heading,
        cluster,
        label,
    });
    assert_faults_reported(&sandbox, &cases);
    for case in &cases[1..4] {
        assert_doctor_agrees(&sandbox, case);
    }

    let mut role = management.get("clusterrole/capyard-manager");
    let machine_set_rule = role["rules"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .find(|rule| rule["resources"][0] == "machinesets")
        .unwrap();
    machine_set_rule["verbs"]
        .as_array_mut()
        .unwrap()
        .retain(|verb| verb != "create");
    management
        .patch(
            "clusterrole/capyard-manager",
            &json!({ "rules": role["rules"] }),
        )
        .assert_success();
    wait_until("the RBAC change takes effect", || {
        sandbox
            .run("doctor paused")
            .stdout
            .contains("may not create machinesets")
    });
    management
        .apply(
            build_cluster("denied", build_ready_status(), false)
                + &build_machine_deployment("denied", "denied-web", 1),
        )
        .assert_success();
    assert_faults_reported(
        &sandbox,
        &[FaultCase {
            heading: "RBAC permission denied",
            cluster: "denied",
            label: "error[permission-denied]",
        }],
    );
}
