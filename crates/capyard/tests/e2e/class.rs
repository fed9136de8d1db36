//! `plan` and admission for ClusterClass changes. The infrastructure provider has no controller, so
//! no instance is created.

use capyard_testkit::{Kubectl, Sandbox, wait_until};
use insta::assert_snapshot;
use serde_json::json;

use crate::third_party::{INFRASTRUCTURE, install_crds};
use crate::{CAPYARD, CLASS, mask_volatile_values};

#[test]
fn plans_and_validates_class_changes() {
    let sandbox = Sandbox::new(CAPYARD);
    let management = sandbox.start_management_cluster();
    install_crds(
        &management,
        "v1alpha1",
        [
            "AcmeCluster",
            "AcmeClusterTemplate",
            "AcmeMachine",
            "AcmeMachineTemplate",
        ]
        .map(|kind| (INFRASTRUCTURE, kind)),
    );
    let manifest = CLASS
        .replace("kind: Local", "kind: Acme")
        .replace("spec: {}", "spec: {size: small}");
    let (demo, class) = manifest.split_once("---\n").unwrap();
    let other_cluster = demo
        .replace("name: demo", "name: other\n  namespace: team")
        .replace("name: lab", "name: lab\n      namespace: default");
    sandbox.write_file(
        "all.yaml",
        format!(
            "{manifest}---\n{}",
            other_cluster.replace(
                "    variables:\n      - name: maxPods\n        value: 50\n",
                ""
            )
        ),
    );
    assert!(
        sandbox
            .run("up -f all.yaml --timeout 0s")
            .stderr
            .contains("Applied 7 changes")
    );
    wait_until("both topologies are reconciled", || {
        ["cluster/demo", "cluster/other -n team"]
            .iter()
            .all(|cluster| {
                management.get_condition(cluster, "TopologyReconciled")["status"] == "True"
            })
    });
    assert_eq!(
        management.get("cluster/other -n team")["spec"]["topology"]["variables"],
        json!([{ "name": "maxPods", "value": 110 }])
    );

    let mut output = String::new();
    let mut record_plan = |title: &str, class: String| {
        sandbox.write_file("class.yaml", class);
        let changes = sandbox.run("plan -f class.yaml").to_string();
        output += &format!("# {title}\n{changes}\n");
    };
    record_plan(
        "a new default",
        class.replace("default: 110", "default: 90"),
    );
    record_plan(
        "a patch",
        class.replace("example.com/workers", "example.com/group"),
    );
    record_plan(
        "a variable that one cluster breaks",
        class.replace("minimum: 10", "minimum: 60"),
    );
    record_plan(
        "workers that are in use",
        class.replace("class: general", "class: common"),
    );
    assert_snapshot!(mask_volatile_values(&output));

    // Moving a field from a template into a patch causes no rollout, although either edit alone
    // would.
    let template_names = management.list_names("kubeadmconfigtemplates");
    let json_patch_yaml = "          jsonPatches:\n            - {op: add, path: /spec/template/spec/joinConfiguration/nodeRegistration/imagePullPolicy, value: Never}\n";
    let (rest, _) = class.rsplit_once("Never").unwrap();
    sandbox.write_file(
        "class.yaml",
        rest.replacen("          jsonPatches:\n", json_patch_yaml, 1) + "Always\n",
    );
    let get_generation =
        || management.list("machinedeployments")[0]["metadata"]["generation"].take();
    let initial_generation = get_generation();
    assert!(
        sandbox
            .run("up -f class.yaml --timeout 0s")
            .stderr
            .contains("Applied 2 changes")
    );
    wait_until("the topology is reconciled again", || {
        management.get_condition("cluster/demo", "TopologyReconciled")["status"] == "True"
    });
    assert_eq!(
        (
            management.list_names("kubeadmconfigtemplates"),
            get_generation()
        ),
        (template_names, initial_generation)
    );
    assert_invalid_changes_rejected(&management, class);
}

/// `class` is the manifest of the ClusterClass `lab` and its templates.
fn assert_invalid_changes_rejected(management: &Kubectl, class: &str) {
    let get_patch_error =
        |object: &str, patch| management.patch(object, &json!({ "spec": patch })).stderr;
    let get_topology_error = |patch| get_patch_error("cluster/demo", json!({ "topology": patch }));
    assert!(
        get_topology_error(json!({ "variables": [{ "name": "maxPods", "value": 5 }] }))
            .contains("the minimum is 10")
    );
    assert!(
        get_topology_error(json!({ "version": "v1.33.4" })).contains("cannot change to v1.33.4")
    );
    assert!(
        get_topology_error(json!({ "version": "v1.35.0" }))
            .contains("until the whole cluster runs v1.34.3")
    );
    let get_audit_days_error =
        |days| get_topology_error(json!({ "variables": [{ "name": "auditDays", "value": days }] }));
    assert_eq!(get_audit_days_error(30), "");
    assert!(get_audit_days_error(7).contains("for less long than before"));
    let hetzner =
        json!({ "infrastructure": { "templateRef": { "kind": "HetznerClusterTemplate" } } });
    assert!(get_patch_error("clusterclass/lab", hetzner).contains("[class-incompatible]"));
    let class_document = class
        .split("---\n")
        .next()
        .unwrap()
        .replacen("name: lab", "name: far", 1);
    management
        .apply(class_document.replace("AcmeClusterTemplate", "FarClusterTemplate"))
        .assert_success();
    assert!(
        get_topology_error(json!({ "classRef": { "name": "far" } }))
            .contains("the infrastructure cannot change from AcmeClusterTemplate")
    );
    assert!(
        management
            .run("delete clusterclass lab")
            .stderr
            .contains("is used by default/demo")
    );
    management.run("delete clusterclass far").assert_success();
}
