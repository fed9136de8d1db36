//! Conversion and admission webhooks, called by a real API server. The cluster is paused, so no
//! Machine is created.

use capyard_testkit::{CommandOutput, Kubectl, Sandbox, wait_until};
use insta::assert_snapshot;
use serde_json::json;

use crate::{CAPYARD, TEMPLATE};

const CONTROL_PLANE: &str =
    "kubeadmcontrolplanes.v1beta1.controlplane.cluster.x-k8s.io/lab-control-plane";
const WORKERS: &str = "machinedeployments.v1beta1.cluster.x-k8s.io/lab-md-0";

fn create_paused_cluster(sandbox: &Sandbox) -> Kubectl {
    sandbox.write_file(
        "lab.yaml",
        TEMPLATE.replace("  clusterNetwork:", "  paused: true\n  clusterNetwork:"),
    );
    sandbox.write_file("env", "CLUSTER_NAME=lab");
    assert!(
        sandbox
            .run("up -f lab.yaml --env-file env")
            .assert_success()
            .contains("is paused")
    );
    sandbox.start_management_cluster()
}

#[test]
fn applies_defaults_and_converts_losslessly() {
    let sandbox = Sandbox::new(CAPYARD);
    let management = create_paused_cluster(&sandbox);
    let get_stored_spec = || management.get("kubeadmcontrolplane/lab-control-plane")["spec"].take();
    assert_eq!(
        get_stored_spec()["machineTemplate"]["spec"]["deletion"],
        json!({ "nodeDrainTimeoutSeconds": 120 })
    );
    let workers = management.get(WORKERS)["spec"].take();
    assert_eq!(
        workers["selector"]["matchLabels"]["cluster.x-k8s.io/deployment-name"],
        "lab-md-0"
    );
    assert_eq!(
        workers["template"]["spec"]["infrastructureRef"]["apiVersion"],
        "infrastructure.cluster.x-k8s.io/v1alpha1"
    );

    let v1beta2_only_field = json!({ "timeouts": { "etcdAPICallSeconds": 7 } });
    let patch =
        json!({ "spec": { "kubeadmConfigSpec": { "initConfiguration": v1beta2_only_field } } });
    management
        .patch("kubeadmcontrolplane/lab-control-plane", &patch)
        .assert_success();
    let second_up = sandbox.run("up -f lab.yaml --env-file env");
    assert!(
        second_up.stderr.starts_with("Nothing to change"),
        "{second_up}"
    );

    sandbox.write_file(
        "exported.yaml",
        management
            .run(&format!("get {WORKERS} -o yaml --show-managed-fields"))
            .assert_success(),
    );
    sandbox.run("up -f exported.yaml").assert_success();

    // The request blocks until the supervisor has restarted the manager.
    crate::kill(sandbox.get_process_pid("manager").unwrap());
    management
        .patch(CONTROL_PLANE, &json!({ "spec": { "replicas": 3 } }))
        .assert_success();
    assert_eq!(
        get_stored_spec()["kubeadmConfigSpec"]["initConfiguration"]["timeouts"],
        v1beta2_only_field["timeouts"]
    );
    assert_eq!(get_stored_spec()["replicas"], 3);
}

#[test]
fn rejects_only_what_upstream_rejects() {
    let sandbox = Sandbox::new(CAPYARD);
    let management = create_paused_cluster(&sandbox);
    let patch_workers = |spec| management.patch(WORKERS, &json!({ "spec": spec }));
    let results: [CommandOutput; 6] = [
        management.run("scale kubeadmcontrolplane lab-control-plane --replicas=2"),
        management.patch(CONTROL_PLANE, &json!({ "spec": { "version": "1.36.0" } })),
        management.patch(
            CONTROL_PLANE,
            &json!({ "spec": { "machineTemplate": { "nodeDrainTimeout": "soon" } } }),
        ),
        patch_workers(
            json!({ "clusterName": "other", "template": { "spec": { "clusterName": "other" } } }),
        ),
        patch_workers(json!({ "revisionHistoryLimit": 3 })),
        patch_workers(json!({ "template": { "spec": { "version": "v1.35.0" } } })),
    ];
    assert_snapshot!(
        results
            .map(|result| format!("exit {}: {}", result.status, result.stderr))
            .join("\n")
    );

    // An object that was stored before a validation rule existed can still be updated.
    management
        .run("delete mutatingwebhookconfiguration capyard")
        .assert_success();
    wait_until("the invalid replica count is stored", || {
        management
            .patch(CONTROL_PLANE, &json!({ "spec": { "replicas": 2 } }))
            .status
            == 0
    });
    sandbox.run("plane stop").assert_success();
    let management = sandbox.start_management_cluster();
    let labelled = management.run(&format!("label {CONTROL_PLANE} a=b"));
    assert!(
        labelled.status == 0 && labelled.stderr.contains("[even-replicas]"),
        "{labelled}"
    );
}

#[test]
fn up_validates_manifests_against_live_objects() {
    let sandbox = Sandbox::new(CAPYARD);
    let management = create_paused_cluster(&sandbox);
    let pool = TEMPLATE
        .split("---\n")
        .nth(4)
        .unwrap()
        .replacen("-md-0", "-md-1", 1);
    let encrypted_secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: sealed}\nstringData: {a: 'ENC[x]'}\nsops: {version: 3}\n";
    let run_up = |pool: &str| {
        sandbox.write_file("pool.yaml", format!("{pool}---\n{encrypted_secret}"));
        sandbox.run("up -f pool.yaml --env-file env")
    };
    let refused = run_up(&pool.replace("v1.34.3", "v1.35.0").replace("-md-0", "-typo"));
    let errors: Vec<_> = refused
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("error[")?.split(']').next())
        .collect();
    assert_eq!(
        (refused.status, errors),
        (1, vec!["version-skew", "reference-missing"]),
        "{refused}"
    );
    assert_eq!(management.list_names("machinedeployments"), ["lab-md-0"]);

    run_up(&pool).assert_success();
    assert_eq!(
        management.list_names("machinedeployments,secrets"),
        ["lab-md-0", "lab-md-1"]
    );
}

#[test]
fn restored_object_gets_warnings_instead_of_errors() {
    let sandbox = Sandbox::new(CAPYARD);
    let create_host = |annotations| {
        let metadata = json!({ "name": "old", "annotations": annotations });
        let spec = json!({ "online": false, "firmware": { "sriovEnabled": true } });
        let host = json!({ "apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": metadata, "spec": spec });
        sandbox.start_management_cluster().apply(host)
    };
    assert_eq!(create_host(json!({})).status, 1);
    let restored = create_host(json!({ "capyard.io/held": "{}" }));
    assert!(
        restored.status == 0 && restored.stderr.contains("spec.firmware"),
        "{restored}"
    );
}
