//! Takeover of a cluster that upstream's controllers created. Upstream's Deployment has no pods,
//! its CRDs have capyard's schemas, the test acts as the provider, and the management cluster's API
//! server is also the workload cluster.

use capyard_testkit::{Kubectl, wait_for, wait_until};
use serde_json::{Value, json};

use super::upstream::{
    V1BETA1_OBJECTS, V1BETA2_OBJECTS, create_ready_node, install_upstream, load_cluster,
};
use crate::installed::{Installation, assert_refused};
use crate::third_party::{self, INFRASTRUCTURE};

const TAKE_OVER: &str = "--take-over --controllers core,kubeadm";
const UPSTREAM_DEPLOYMENT: &str = "deployment/capi -n capi-system";

/// Returns the UID and data of each DevMachine and Secret.
fn capture_identities(kubectl: &Kubectl) -> Vec<Value> {
    kubectl
        .list("devmachines,secrets")
        .iter()
        .map(|object| json!([object["metadata"]["uid"], object["data"]]))
        .collect()
}

/// Returns the parts of the upstream installation that a takeover modifies.
fn capture_upstream_state(kubectl: &Kubectl) -> Value {
    let parts = kubectl
        .list("crds,validatingwebhookconfigurations,mutatingwebhookconfigurations,deployments -A");
    parts
        .iter()
        .map(|object| {
            json!([
                object["metadata"]["labels"],
                object["metadata"]["annotations"],
                object["spec"],
                object["webhooks"]
            ])
        })
        .collect()
}

fn add_worker(kubectl: &Kubectl) {
    let existing_machines = kubectl.list_names("machines");
    kubectl
        .run("scale machinedeployment/birch-workers --replicas 4")
        .assert_success();
    let name = wait_for("a new Machine has its bootstrap data", || {
        let ready = kubectl
            .list("machines")
            .into_iter()
            .filter(|machine| machine["spec"]["bootstrap"]["dataSecretName"].is_string());
        ready
            .map(|machine| machine["metadata"]["name"].as_str().unwrap().to_owned())
            .find(|name| !existing_machines.contains(name))
    });
    let status = json!({ "ready": true, "initialization": { "provisioned": true } });
    kubectl
        .patch(
            &format!("devmachine/{name}"),
            &json!({ "spec": { "providerID": format!("in-memory://{name}") }, "status": status }),
        )
        .assert_success();
    create_ready_node(kubectl, &name);
    wait_until("the new Machine is ready", || {
        kubectl.count_ready("machines -l pool=birch-workers") == 4
    });
}

fn take_over_scale_and_roll_back(
    installation: &Installation,
    while_taken_over: impl FnOnce(&capyard_testkit::Replica),
) {
    let kubectl = installation.kubectl();
    let (before, installed) = (capture_identities(kubectl), capture_upstream_state(kubectl));
    let report = installation
        .install(&format!("{TAKE_OVER} --dry-run --format json"))
        .parse_json();
    assert_eq!(
        [&report["changes"], &report["blockers"], &report["findings"]],
        [&json!([]); 3]
    );
    assert_eq!(
        [
            &report["managed"]["Machine"],
            &report["left"][INFRASTRUCTURE]["DevMachine"]
        ],
        [6, 6]
    );
    assert_eq!(capture_upstream_state(kubectl), installed);

    installation.install(TAKE_OVER).assert_success();
    assert_eq!(kubectl.get(UPSTREAM_DEPLOYMENT)["spec"]["replicas"], 0);
    assert_eq!(
        kubectl.list_names("crds -l cluster.x-k8s.io/provider"),
        [""; 0]
    );
    let service = installation.create_service();
    let replica = installation.start(&service, "capyard");
    wait_until("capyard is the leader and its webhook responds", || {
        replica.is_leader() && kubectl.run("annotate cluster/birch a=b").status == 0
    });
    add_worker(kubectl);
    while_taken_over(&replica);
    let after = capture_identities(kubectl);
    assert!(
        before.iter().all(|identity| after.contains(identity)) && after.len() == before.len() + 2
    );

    installation.install("--give-back").assert_success();
    drop(replica);
    assert_eq!(
        (capture_upstream_state(kubectl), capture_identities(kubectl)),
        (installed, after)
    );
    assert_eq!(kubectl.list_names("machines").len(), 7);
    assert_refused(
        installation.install("--give-back"),
        "no takeover to roll back",
    );
}

#[test]
fn preserves_machines_and_yields_to_upstream() {
    let installation = Installation::new();
    install_upstream(&installation, "v1beta2");
    load_cluster(&installation, V1BETA2_OBJECTS);
    let kubectl = installation.kubectl();
    take_over_scale_and_roll_back(&installation, |replica| {
        kubectl
            .run(&format!("scale {UPSTREAM_DEPLOYMENT} --replicas 2"))
            .assert_success();
        replica.wait_for_log_code("rival-running");
        assert!(
            installation
                .list_doctor_errors("")
                .iter()
                .any(|finding| finding["code"] == "rival-running")
                && !replica.is_leader()
        );
        let mut empty_deployment = kubectl.get("machinedeployment/birch-workers");
        empty_deployment["metadata"] = json!({ "name": "idle", "finalizers": ["machinedeployment.topology.cluster.x-k8s.io"] });
        empty_deployment["spec"]["replicas"] = 0.into();
        kubectl
            .apply(
                empty_deployment
                    .to_string()
                    .replace(r#""pool":"birch-workers""#, r#""pool":"idle""#),
            )
            .assert_success();
        installation
            .install(&format!("{TAKE_OVER} --yes"))
            .assert_success();

        let set = wait_for("capyard reconciles again", || {
            kubectl.list_names("machinesets -l pool=idle").pop()
        });
        let finalizers = [
            "cluster.x-k8s.io/machineset",
            "machineset.topology.cluster.x-k8s.io",
        ];
        kubectl
            .patch(
                &format!("machineset/{set}"),
                &json!({ "metadata": { "finalizers": finalizers } }),
            )
            .assert_success();
        kubectl
            .run("delete machinedeployment/idle --timeout 60s")
            .assert_success();
    });
}

#[test]
fn takes_over_v1beta1_release_and_rolls_back() {
    let installation = Installation::new();
    install_upstream(&installation, "v1beta1");
    load_cluster(&installation, V1BETA1_OBJECTS);
    take_over_scale_and_roll_back(&installation, |_| {});
}

#[test]
fn rejects_unsafe_takeover() {
    let installation = Installation::new();
    let kubectl = installation.kubectl();
    assert_refused(
        installation.install(TAKE_OVER),
        "no upstream installation to take over",
    );
    install_upstream(&installation, "v1beta2");
    load_cluster(&installation, V1BETA2_OBJECTS);
    kubectl
        .run("label namespace running loaded-")
        .assert_success();

    let flux = "kustomize.toolkit.fluxcd.io";
    third_party::install_crds(
        kubectl,
        "v1",
        [(flux, "Kustomization"), (INFRASTRUCTURE, "MetalMachine")],
    );
    third_party::install_crds(kubectl, "v1alpha1", [("metal3.io", "BareMetalHost")]);
    kubectl
        .apply(json!({ "apiVersion": format!("{flux}/v1"), "kind": "Kustomization", "metadata": { "name": "capi" } }))
        .assert_success();
    kubectl
        .run(&format!(
            "label {UPSTREAM_DEPLOYMENT} {flux}/name=capi {flux}/namespace=running"
        ))
        .assert_success();
    kubectl
        .run(&format!(
            "label crd/metalmachines.{INFRASTRUCTURE} cluster.x-k8s.io/provider=cluster-api"
        ))
        .assert_success();
    let metadata =
        json!({ "name": "rack-1", "labels": { "cluster.x-k8s.io/cluster-name": "birch" } });
    kubectl
        .apply(json!({ "apiVersion": format!("{INFRASTRUCTURE}/v1"), "kind": "MetalMachine", "metadata": metadata }))
        .assert_success();
    let preserve_unknown_patch = r#"[{"op":"add","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/x-kubernetes-preserve-unknown-fields","value":true}]"#;
    kubectl
        .run(&format!(
            "patch crd/clusters.cluster.x-k8s.io --type json -p {preserve_unknown_patch}"
        ))
        .assert_success();
    wait_until("a field that capyard does not know is stored", || {
        kubectl.patch("cluster/birch", &json!({ "spec": { "teleport": true } }));
        kubectl.get("cluster/birch")["spec"]["teleport"] == true
    });
    kubectl
        .patch(
            "machinedeployment/birch-workers",
            &json!({ "spec": { "replicas": 2 } }),
        )
        .assert_success();
    let ignition = json!({ "containerLinuxConfig": { "additionalConfig": "flannel: {}" } });
    kubectl
        .patch(
            "kubeadmconfigtemplate/birch-workers",
            &json!({ "spec": { "template": { "spec": { "format": "ignition", "ignition": ignition } } } }),
        )
        .assert_success();

    let installed = capture_upstream_state(kubectl);
    insta::assert_snapshot!(crate::mask_volatile_values(
        &installation
            .install(&format!("{TAKE_OVER} --yes"))
            .to_string()
    ));
    assert_eq!(
        (
            capture_upstream_state(kubectl),
            kubectl.run("get namespace capyard-system").status
        ),
        (installed, 1)
    );

    kubectl
        .patch(
            "kustomization/capi",
            &json!({ "spec": { "suspend": true } }),
        )
        .assert_success();
    kubectl.run("delete metalmachine/rack-1").assert_success();
    kubectl
        .patch(
            "cluster/birch",
            &json!({ "spec": { "teleport": null, "paused": true } }),
        )
        .assert_success();
    installation
        .install(&format!("{TAKE_OVER} --dry-run"))
        .assert_success();
    assert_refused(
        installation.install(&format!("{TAKE_OVER},metal3-hosts")),
        "no Deployment was found that serves baremetalhosts",
    );
    assert_eq!(
        installation.install(TAKE_OVER).status,
        2,
        "warnings must require confirmation"
    );

    // capyard's pods never become ready, so upstream is left running.
    assert_refused(
        installation.run(&format!("install {TAKE_OVER} --yes --timeout 1s")),
        "controllers are unmodified",
    );
    assert_eq!(kubectl.get(UPSTREAM_DEPLOYMENT)["spec"]["replicas"], 2);
}

#[test]
fn rejects_unserved_storage_version_before_any_change() {
    let installation = Installation::new();
    let kubectl = installation.kubectl();
    install_upstream(&installation, "v1beta2");
    let schema = json!({ "openAPIV3Schema": { "type": "object" } });
    let versions = json!([
        { "name": "v1beta2", "served": true, "storage": false, "schema": schema },
        { "name": "v9", "served": true, "storage": true, "schema": schema },
    ]);
    let conversion = json!({ "strategy": "None", "webhook": null });
    kubectl
        .patch(
            "crd/machinedrainrules.cluster.x-k8s.io",
            &json!({ "spec": { "versions": versions, "conversion": conversion } }),
        )
        .assert_success();
    let installed = capture_upstream_state(kubectl);

    assert_refused(
        installation.install(&format!("{TAKE_OVER} --yes")),
        "error[unknown-version]",
    );
    assert_eq!(
        (
            capture_upstream_state(kubectl),
            kubectl.run("get namespace capyard-system").status
        ),
        (installed, 1)
    );
}

#[test]
fn rollback_preserves_existing_installation() {
    let installation = Installation::new();
    let kubectl = installation.kubectl();
    install_upstream(&installation, "v1beta2");
    load_cluster(&installation, V1BETA2_OBJECTS);
    installation.install("--controllers maas").assert_success();
    let (service, hook) = (
        installation.create_service(),
        "pre-terminate.delete.hook.machine.cluster.x-k8s.io/talos-cleanup",
    );
    let _replica = installation.start(&service, "capyard");
    let spec =
        json!({ "template": { "spec": { "image": "noble", "minCPU": 2, "minMemory": 4096 } } });
    let template = json!({ "apiVersion": format!("{INFRASTRUCTURE}/v1beta1"), "kind": "MaasMachineTemplate", "metadata": { "name": "own" }, "spec": spec });
    wait_until("the webhook responds", || {
        kubectl.apply(&template).status == 0
    });
    let get_controllers_flag = || {
        kubectl.get("deployment/capyard -n capyard-system")["spec"]["template"]["spec"]["containers"][0]["args"][6]
            .take()
    };
    let installed = (capture_upstream_state(kubectl), get_controllers_flag());

    installation.install(TAKE_OVER).assert_success();
    assert_eq!(get_controllers_flag(), "--controllers=core,kubeadm,maas");
    wait_until("the webhook admits Machine updates", || {
        kubectl
            .run(&format!("annotate machines --all {hook}= --overwrite"))
            .status
            == 0
    });
    kubectl
        .patch(
            "secret/birch-ca",
            &json!({ "metadata": { "finalizers": ["capyard.io/maas-credentials"] } }),
        )
        .assert_success();
    assert!(
        installation
            .install("--give-back")
            .assert_success()
            .contains("alongside upstream's controllers, with maas")
    );
    wait_until("the installation is restored", || {
        (capture_upstream_state(kubectl), get_controllers_flag()) == installed
    });
    let remaining = kubectl.get("machines,secrets").to_string();
    assert!(
        !remaining.contains(hook)
            && !remaining.contains("maas-credentials")
            && remaining.contains("kcp-cleanup")
    );
}
