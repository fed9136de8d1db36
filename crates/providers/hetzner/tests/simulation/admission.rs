//! Objects and updates that upstream's webhooks reject.

use std::sync::{Arc, LazyLock};

use capyard_hetzner_simulation::register_kinds;
use capyard_manifest::{Document, ObjectSet, Scheme};
use capyard_simulation_harness::build_scheme;
use serde_json::{Value, json};

/// Returns the field paths that admission rejects on creating `spec`, or on updating it with
/// `patch`.
fn list_rejected_paths(kind: &str, spec: &Value, patch: Option<Value>) -> Vec<String> {
    static SCHEME: LazyLock<Arc<Scheme>> = LazyLock::new(|| build_scheme(register_kinds));
    let scheme = &*SCHEME;
    let owner = json!({ "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": "a", "uid": "1", "controller": true });
    let metadata = json!({ "namespace": "default", "name": "a", "ownerReferences": [owner] });
    let mut value = json!({ "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec });
    let previous = patch.map(|patch| {
        let previous = scheme
            .load_object(Document::from_value(value.clone()), None)
            .0;
        json_patch::merge(&mut value["spec"], &patch);
        previous
    });
    let object = scheme
        .load_object(Document::from_value(value), previous.as_ref())
        .0;
    let mut objects = ObjectSet::default();
    objects.insert_live_object(object.document.key(), previous);
    objects.add(object);
    let rejections = scheme
        .validate_objects(&objects)
        .into_iter()
        .filter(|finding| finding.is_refused);
    rejections
        .map(|finding| finding.path.as_ref().unwrap().to_string())
        .collect()
}

fn build_cluster_spec(patch: Value) -> Value {
    let mut spec = json!({
        "controlPlaneRegions": ["nbg1"],
        "controlPlaneLoadBalancer": { "region": "nbg1" },
        "hetznerSecretRef": { "name": "hetzner", "key": { "hcloudToken": "token" } },
        "sshKeys": {},
    });
    json_patch::merge(&mut spec, &patch);
    spec
}

#[test]
fn rejects_invalid_objects() {
    let no_keys =
        json!({ "hetznerSecretRef": { "key": { "hcloudToken": "", "hetznerRobotUser": "" } } });
    let two_zones = json!({ "controlPlaneRegions": ["nbg1", "ash"] });
    let image =
        |url, command| json!({ "type": "cx23", "imageURL": url, "imageURLCommand": command });
    let strategy = json!({ "strategy": { "timeout": "1m", "cooldown": "-1m" } });
    for (kind, spec, expected_path) in [
        (
            "HetznerCluster",
            build_cluster_spec(no_keys),
            "spec.hetznerSecretRef.key",
        ),
        (
            "HetznerCluster",
            build_cluster_spec(two_zones),
            "spec.controlPlaneRegions[1]",
        ),
        ("HCloudMachine", json!({ "type": "cx23" }), "spec.imageName"),
        (
            "HCloudMachine",
            image("image.raw", "write"),
            "spec.imageURL",
        ),
        (
            "HCloudMachine",
            image("oci://a/b", "bin/write"),
            "spec.imageURLCommand",
        ),
        ("HCloudRemediation", strategy, "spec.strategy.cooldown"),
    ] {
        assert_eq!(list_rejected_paths(kind, &spec, None), [expected_path]);
    }
}

#[test]
fn rejects_invalid_updates() {
    let network = |is_enabled: bool| {
        build_cluster_spec(json!({ "hcloudNetwork": { "enabled": is_enabled } }))
    };
    let template = json!({ "template": { "spec": { "type": "cx23", "imageName": "talos" } } });
    let labels = json!({ "template": { "metadata": { "labels": { "a": "b" } } } });
    for (kind, spec, patch, expected_path) in [
        (
            "HetznerCluster",
            network(true),
            json!({ "controlPlaneRegions": ["ash"] }),
            "spec.controlPlaneRegions[0]",
        ),
        (
            "HetznerCluster",
            network(false),
            json!({ "hcloudNetwork": { "networkZone": "us-east" } }),
            "spec.hcloudNetwork",
        ),
        (
            "HCloudMachineTemplate",
            template,
            labels,
            "spec.template.metadata.labels",
        ),
    ] {
        assert_eq!(
            list_rejected_paths(kind, &spec, Some(patch)),
            [expected_path]
        );
    }
}

#[test]
fn allows_removing_a_disabled_network() {
    let spec = build_cluster_spec(json!({ "hcloudNetwork": { "enabled": false } }));
    assert_eq!(
        list_rejected_paths(
            "HetznerCluster",
            &spec,
            Some(json!({ "hcloudNetwork": null }))
        ),
        [""; 0]
    );
}
