//! `down` with paused clusters and with provider objects that have no owner.

use capyard_hetzner_fake::FakeHetzner;
use capyard_testkit::{Sandbox, wait_until};
use serde_json::{Value, json};

use crate::{CAPYARD, third_party};

#[test]
fn deletes_a_cluster_that_was_created_paused() {
    let mut sandbox = Sandbox::new(CAPYARD);
    let hetzner = FakeHetzner::in_sandbox(&mut sandbox);
    let manifest = sandbox.run("new lab --provider hetzner").assert_success();
    sandbox.write_file(
        "cluster.yaml",
        manifest.replace("  clusterNetwork:", "  paused: true\n  clusterNetwork:"),
    );
    assert!(
        sandbox
            .run("up -f cluster.yaml")
            .assert_success()
            .contains("is paused")
    );

    sandbox.run("down lab --yes").assert_success();
    assert_eq!(
        sandbox.start_management_cluster().list_names("cluster-api"),
        [""; 0]
    );
    let requests = hetzner.lock_project().log.clone();
    assert!(
        requests.iter().all(|request| request.starts_with("GET ")),
        "{requests:?}"
    );
}

#[test]
fn deletes_orphaned_machines_first_and_lists_other_orphans() {
    let sandbox = Sandbox::new(CAPYARD);
    let management = sandbox.start_management_cluster();
    third_party::install(&management);
    management
        .apply(third_party::build_cluster("prod", Value::Null, false))
        .assert_success();
    let create_orphan = |kind: &str, name: &str, finalizers: &[&str]| {
        let labels = json!({ "cluster.x-k8s.io/cluster-name": "prod" });
        let metadata = json!({ "name": name, "labels": labels, "finalizers": finalizers });
        management
            .apply(json!({ "apiVersion": "infrastructure.cluster.x-k8s.io/v1", "kind": kind, "metadata": metadata }))
            .assert_success();
    };
    create_orphan("AcmeMachine", "orphan", &["acme.example.com/instance"]);
    create_orphan("AcmeMachineTemplate", "shared", &[]);
    wait_until("the AcmeCluster has an owner", || {
        management.get("acmecluster/prod")["metadata"]["ownerReferences"].is_array()
    });

    let timed_out = sandbox.run("down prod --yes --timeout 1s");
    assert!(
        timed_out.status == 1 && timed_out.stderr.contains("AcmeMachine orphan still exists"),
        "{timed_out}"
    );
    assert!(management.get("cluster/prod")["metadata"]["deletionTimestamp"].is_null());

    management
        .patch(
            "acmemachine/orphan",
            &json!({ "metadata": { "finalizers": null } }),
        )
        .assert_success();
    assert!(
        sandbox
            .run("down prod --yes")
            .assert_success()
            .contains("\n  AcmeMachineTemplate shared")
    );
    assert_eq!(
        management.list_names("clusters,acmeclusters,acmemachines,acmemachinetemplates"),
        ["shared"]
    );
}
