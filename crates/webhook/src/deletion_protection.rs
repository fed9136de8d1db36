//! Rejects the deletion of a protected Cluster or its namespace, of the control plane or
//! infrastructure of a protected or provisioned Cluster, and of a ClusterClass that is in use.

use capyard_api::conditions::format_name_list;
use capyard_api::names::annotation::{PAUSE_OWNER, PROTECT};
use capyard_api::names::{group, label};
use capyard_api::{Cluster, ClusterClass, Kind, ObjectMeta, Resource};
use capyard_kube_client::{KubeClient, ListParams};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::review::build_denial;

/// Set by `clusterctl move` after it has copied the object and before it removes the finalizers.
const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

pub(crate) fn build_webhook(client_config: &Value) -> Value {
    let build_rule = |groups: &[&str], resource| json!({ "apiGroups": groups, "apiVersions": ["*"], "resources": [resource], "operations": ["DELETE"] });
    // Excludes InfraMachines, which share these API groups and are deleted far more often.
    let match_expression = "oldObject.kind in ['Cluster', 'ClusterClass'] || has(oldObject.metadata.ownerReferences) \
                        && oldObject.metadata.ownerReferences.exists(owner, owner.kind == 'Cluster')";
    json!({
        "name": "protection.capyard.io",
        "clientConfig": client_config,
        "rules": [
            build_rule(&[group::CORE], "clusters"),
            build_rule(&[group::CORE], "clusterclasses"),
            build_rule(&[group::CONTROL_PLANE, group::INFRASTRUCTURE], "*"),
        ],
        "matchConditions": [
            { "name": "is-part-of-a-cluster", "expression": match_expression },
        ],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
    })
}

/// Builds the webhook for providers whose kinds are outside the standard API groups. It matches
/// only custom resources that have the cluster name label and a Cluster as an owner, so that other
/// deletions do not depend on the manager.
pub(crate) fn build_custom_group_webhook(client_config: &Value) -> Value {
    let group_expression = format!(
        "request.resource.group.contains('.') && !request.resource.group.endsWith('.k8s.io') \
         && !(request.resource.group in ['{}', '{}', '{}'])",
        group::CORE,
        group::CONTROL_PLANE,
        group::INFRASTRUCTURE
    );
    let owner_expression = format!(
        "oldObject != null && has(oldObject.metadata.ownerReferences) \
         && oldObject.metadata.ownerReferences.exists(owner, owner.kind == 'Cluster' && owner.apiVersion.startsWith('{}/'))",
        group::CORE
    );
    let mut webhook = build_webhook(client_config);
    webhook["name"] = "custom-group-protection.capyard.io".into();
    webhook["rules"] = json!([
        { "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["DELETE"], "scope": "Namespaced" },
    ]);
    webhook["objectSelector"] =
        json!({ "matchExpressions": [{ "key": label::CLUSTER_NAME, "operator": "Exists" }] });
    webhook["matchConditions"] = json!([
        { "name": "is-in-a-custom-group", "expression": group_expression },
        { "name": "is-owned-by-a-cluster", "expression": owner_expression },
    ]);
    webhook
}

/// Returns the admission response for the deletion of `object`, or `None` if `object` is malformed
/// or a required read fails.
pub(crate) async fn review_deletion(api: &KubeClient, object: &Value) -> Option<Value> {
    let meta = ObjectMeta::deserialize(&object["metadata"]).ok()?;
    let kind = object["kind"].as_str()?;
    let api_group = Kind::split_api_version(object["apiVersion"].as_str()?).0;
    if (api_group, kind) == (group::CORE, &*ClusterClass::KIND.name) {
        return review_class_deletion(api, &meta).await;
    }
    let clusters: Vec<Cluster> = match (api_group, meta.find_owner(&Cluster::KIND)) {
        (group::CORE, _) => vec![Cluster {
            metadata: meta.clone(),
            ..Cluster::default()
        }],
        ("", _) => api
            .list_as(&ListParams {
                namespace: meta.name.clone(),
                ..ListParams::all(Cluster::KIND)
            })
            .await
            .ok()?,
        (_, owner) => {
            let is_referenced_by = |cluster: &Cluster| {
                let mut references = cluster
                    .spec
                    .control_plane_ref
                    .iter()
                    .chain(&cluster.spec.infrastructure_ref);
                references.any(|reference| {
                    (
                        reference.api_group.as_str(),
                        reference.kind.as_str(),
                        &reference.name,
                    ) == (api_group, kind, &meta.name)
                })
            };
            let Some(owner) = owner else {
                return Some(json!({ "allowed": true }));
            };
            api.get_as(&meta.namespace, &owner.name)
                .await
                .ok()?
                .filter(is_referenced_by)
                .into_iter()
                .collect()
        }
    };
    // A move deletes the source's objects before their Cluster.
    let is_moved = [PAUSE_OWNER, DELETE_FOR_MOVE]
        .iter()
        .any(|key| meta.annotation(key).is_some());
    let is_in_use =
        |cluster: &&Cluster| cluster.is_provisioned() && !cluster.is_deleting() && !is_moved;
    if let Some(cluster) = clusters
        .iter()
        .find(is_in_use)
        .filter(|_| !["", group::CORE].contains(&api_group))
    {
        return Some(build_denial(format!(
            "{kind} {} is in use by the provisioned {}; to delete the cluster, delete the Cluster, which deletes this object too",
            meta.name,
            cluster.display_name()
        )));
    }
    // Protection that is added during a deletion is ignored, since it would leave a partial
    // cluster.
    let is_protected = |cluster: &&Cluster| {
        cluster.metadata.annotation(PROTECT).is_some() && !cluster.is_deleting()
    };
    let Some(cluster) = clusters
        .iter()
        .find(is_protected)
        .filter(|_| meta.annotation(DELETE_FOR_MOVE).is_none())
    else {
        return Some(json!({ "allowed": true }));
    };
    Some(build_denial(format!(
        "{} is protected; to delete it, first remove its annotation {PROTECT}",
        cluster.display_name()
    )))
}

/// Denies the deletion if a Cluster that is not being deleted uses `class`.
async fn review_class_deletion(api: &KubeClient, class: &ObjectMeta) -> Option<Value> {
    let mut clusters: Vec<Cluster> = api.list_as(&ListParams::all(Cluster::KIND)).await.ok()?;
    clusters.retain(|cluster| {
        cluster.get_class_key() == Some((&class.namespace, &class.name)) && !cluster.is_deleting()
    });
    Some(
        match format_name_list(
            clusters
                .iter()
                .map(|cluster| format!("{}/{}", cluster.namespace(), cluster.name())),
        )
        .as_str()
        {
            "" => json!({ "allowed": true }),
            names => build_denial(format!(
                "ClusterClass {} is used by {names}; first assign another ClusterClass to each Cluster",
                class.name
            )),
        },
    )
}
