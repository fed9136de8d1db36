//! A fake installation of upstream's controllers, and the recorded cluster that it manages.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_testkit::{ApiServer, Kubectl};
use serde_json::{Value, json};

use crate::installed::Installation;
use crate::third_party::{self, INFRASTRUCTURE};

/// Objects recorded from Cluster API v1.13.4 with its in-memory provider. Secret values are
/// blanked.
pub(super) const V1BETA2_OBJECTS: &str =
    include_str!("../../../upstream/running-cluster.v1beta2.jsonl");
pub(super) const V1BETA1_OBJECTS: &str =
    include_str!("../../../upstream/running-cluster.v1beta1.jsonl");

/// Installs a fake upstream release whose storage version, and latest served version, is `version`.
pub(super) fn install_upstream(installation: &Installation, version: &str) {
    let (kubectl, labels) = (
        installation.kubectl(),
        json!({ "cluster.x-k8s.io/provider": "cluster-api" }),
    );
    let client_config =
        json!({ "service": { "namespace": "capi-system", "name": "capi", "path": "/convert" } });
    let printed = installation
        .sandbox
        .run("install --print --controllers core,kubeadm")
        .assert_success();
    let mut crds =
        capyard_manifest::parse_values(&capyard_findings::Source::new("", printed)).unwrap();
    crds.retain(|object| object["kind"] == "CustomResourceDefinition");
    for crd in &mut crds {
        let (versions, group) = (crd["spec"]["versions"].take(), crd["spec"]["group"].clone());
        let served_versions = versions
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["name"].as_str() <= Some(version))
            .cloned();
        let served_versions = served_versions.map(|mut entry| {
            entry["storage"] = (entry["name"] == version).into();
            entry
        });
        crd["spec"]["versions"] = served_versions.collect();
        crd["spec"]["conversion"]["webhook"]["clientConfig"] = client_config.clone();
        crd["metadata"]["annotations"] =
            json!({ "cert-manager.io/inject-ca-from": "capi-system/capi" });
        crd["metadata"]["labels"] = labels.clone();
        if group != "cluster.x-k8s.io" {
            crd["metadata"]["labels"][format!("cluster.x-k8s.io/{version}")] = version.into();
        }
    }
    let metadata = json!({ "namespace": "capi-system", "name": "capi", "labels": labels });
    let pod = json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "manager", "image": "capi" }] } });
    let hook = json!({
        "name": "validation.cluster.x-k8s.io", "clientConfig": client_config, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "rules": [{ "apiGroups": ["cluster.x-k8s.io"], "apiVersions": ["*"], "resources": ["*"], "operations": ["CREATE", "UPDATE"] }],
        "namespaceSelector": { "matchLabels": { "loaded": "true" } },
    });
    let other_objects = [
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "capi-system" } }),
        json!({ "apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": { "selector": labels, "ports": [{ "port": 443 }] } }),
        json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": { "replicas": 2, "selector": { "matchLabels": labels }, "template": pod } }),
        json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": { "name": "capi" }, "webhooks": [hook] }),
    ];
    kubectl.apply(json!({ "apiVersion": "v1", "kind": "List", "items": ([crds, other_objects.into()].concat()) })).assert_success();
    third_party::install_crds(
        kubectl,
        "v1beta2",
        ["DevCluster", "DevMachine", "DevMachineTemplate"].map(|kind| (INFRASTRUCTURE, kind)),
    );
}

/// Creates the JSON Lines `objects` with their owners, field managers and status, plus matching
/// keys and Nodes.
pub(super) fn load_cluster(installation: &Installation, objects: &str) {
    let (kubectl, authority) = (installation.kubectl(), &installation.server.authority);
    kubectl.run("create namespace running").assert_success();
    kubectl
        .run("config set-context --current --namespace running")
        .assert_success();
    // The v1beta1 recording has only Cluster API's own kinds, so the others come from the v1beta2
    // one.
    let parse = |line: &str| serde_json::from_str::<Value>(line).unwrap();
    let other_objects = V1BETA2_OBJECTS.lines().filter(|line| {
        objects
            .lines()
            .all(|recorded| parse(recorded)["kind"] != parse(line)["kind"])
    });
    let endpoint = format!(r#""host":"{}","port":6443"#, ApiServer::ADDRESS);
    let lines = objects
        .lines()
        .chain(other_objects)
        .map(|line| line.replace(r#""host":"127.0.0.1","port":20000"#, &endpoint));
    let (mut pending, mut created_uids) = (Vec::from_iter(lines), Vec::new());
    while !pending.is_empty() {
        let has_all_owners = |object: &Value| {
            object["metadata"]["ownerReferences"]
                .as_array()
                .into_iter()
                .flatten()
                .all(|owner| created_uids.contains(&owner["uid"]))
        };
        let index = pending
            .iter()
            .position(|line| has_all_owners(&parse(line)))
            .unwrap();
        let mut object = parse(&pending.remove(index));
        let [uid, managers, _] = ["uid", "managedFields", "resourceVersion"]
            .map(|field| object["metadata"][field].take());
        let object_name = format!(
            "{}/{}",
            object["kind"].as_str().unwrap(),
            object["metadata"]["name"].as_str().unwrap()
        );
        for (key, value) in object
            .get_mut("data")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
        {
            *value = BASE64_STANDARD
                .encode(match key.as_str() {
                    "tls.crt" => authority.certificate().pem().into(),
                    "tls.key" => authority.key().to_pem(),
                    _ => std::fs::read_to_string(installation.sandbox.get_path("admin")).unwrap(),
                })
                .into();
        }
        let file = installation
            .sandbox
            .write_file("object.json", object.to_string());
        let new = kubectl
            .run(&format!("create -o json -f {}", file.display()))
            .parse_json();
        if new["status"].is_null() && object["status"].is_object() {
            kubectl
                .patch(
                    &format!("{object_name} --subresource status"),
                    &json!({ "status": object["status"] }),
                )
                .assert_success();
        }
        let (old, new) = (
            uid.as_str().unwrap(),
            new["metadata"]["uid"].as_str().unwrap(),
        );
        for line in &mut pending {
            *line = line.replace(old, new);
        }
        kubectl
            .patch(
                &object_name,
                &json!({ "metadata": { "managedFields": managers } }),
            )
            .assert_success();
        created_uids.push(new.into());
    }
    for machine in &kubectl.list_names("machines") {
        create_ready_node(kubectl, machine);
    }
    // From here on upstream's webhook rejects every request, because no pod backs it.
    kubectl
        .run("label namespace running loaded=true")
        .assert_success();
}

pub(super) fn create_ready_node(kubectl: &Kubectl, name: &str) {
    let conditions = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"]
        .map(|condition_type| json!({ "type": condition_type, "status": if condition_type == "Ready" { "True" } else { "False" } }));
    let spec = json!({ "providerID": format!("in-memory://{name}") });
    kubectl.apply(json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name }, "spec": spec })).assert_success();
    kubectl
        .patch(
            &format!("node/{name} --subresource status"),
            &json!({ "status": { "conditions": conditions } }),
        )
        .assert_success();
}
