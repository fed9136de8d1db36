//! Objects of the cluster `demo`, for unit tests.

use capyard_kube_client::ObjectRef;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Item, Snapshot};

const CORE_VERSION: &str = "cluster.x-k8s.io/v1beta2";

/// Builds an item in the namespace `default` from `object`.
pub(crate) fn build_item(mut object: Value) -> Item {
    json_patch::merge(
        &mut object,
        &json!({ "metadata": { "namespace": "default" } }),
    );
    Item::new(&ObjectRef::from_json(&object).kind, object).unwrap()
}

pub(crate) fn build_snapshot(second: i64, items: Vec<Item>) -> Snapshot {
    Snapshot {
        taken_at: Timestamp::from_second(second).unwrap(),
        items,
    }
}

pub(crate) fn build_cluster(uid: &str) -> Item {
    build_item(
        json!({ "apiVersion": CORE_VERSION, "kind": "Cluster", "metadata": { "name": "demo", "uid": uid } }),
    )
}

pub(crate) fn build_machine(name: &str) -> Item {
    let metadata =
        json!({ "name": name, "ownerReferences": [{ "kind": "MachineSet", "controller": true }] });
    let spec = json!({ "clusterName": "demo", "providerID": "acme://1" });
    build_item(
        json!({ "apiVersion": CORE_VERSION, "kind": "Machine", "metadata": metadata, "spec": spec }),
    )
}

pub(crate) fn build_secret(name: &str, value: &str) -> Item {
    build_item(
        json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name }, "data": { "value": value } }),
    )
}

pub(crate) fn build_template(name: &str) -> Item {
    let api_version = "infrastructure.cluster.x-k8s.io/v1";
    build_item(
        json!({ "apiVersion": api_version, "kind": "AcmeMachineTemplate", "metadata": { "name": name } }),
    )
}
