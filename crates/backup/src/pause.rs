//! Pauses objects for a move or a restore. An annotation records what was paused and by whom, so
//! that resuming preserves a pause that the user had set.

use capyard_api::names::annotation::{PAUSE_OWNER, PAUSED, PROTECT};
use capyard_api::{Cluster, ClusterClass, Resource};
use capyard_kube_client::KubeClient;
use capyard_runtime::MoveHints;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Item;
use crate::concurrency::run_concurrently;
use crate::error::Result;

/// The operation that has paused an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PauseOwner {
    /// A move from the management cluster with this ID.
    Move(String),
    /// A restore of the backup that was taken at this time.
    Restore(Timestamp),
}

/// The JSON value of the annotation `capyard.io/held`.
#[derive(Serialize, Deserialize)]
struct PauseRecord {
    #[serde(rename = "by")]
    owner: PauseOwner,
    /// The keys of the pause annotations that `owner` has added.
    annotations: Vec<String>,
    /// Whether `owner` has set `spec.paused`.
    paused: bool,
}

impl PauseOwner {
    /// Parses the value of the annotation `capyard.io/held`.
    pub fn from_annotation(annotation: &str) -> Option<Self> {
        serde_json::from_str(annotation)
            .ok()
            .map(|record: PauseRecord| record.owner)
    }

    pub(crate) fn from_item(item: &Item) -> Option<Self> {
        Self::from_annotation(item.get_annotation(PAUSE_OWNER)?)
    }

    pub(crate) fn has_paused(&self, item: &Item) -> bool {
        Self::from_item(item).as_ref() == Some(self)
    }

    /// Builds the merge patch that pauses `item` and records this owner.
    pub(crate) fn build_pause_patch(&self, item: &Item, move_hints: &MoveHints) -> Value {
        let mut keys = Vec::from_iter(
            move_hints
                .hardware_kinds
                .iter()
                .filter(|(kind, _)| item.is_kind(kind))
                .map(|(_, key)| *key),
        );
        if !item.is_cluster() && !item.is_secret_or_config_map() {
            keys.push(PAUSED);
        }
        let record = PauseRecord {
            owner: self.clone(),
            annotations: keys
                .into_iter()
                .filter(|key| item.get_annotation(key).is_none())
                .map(Into::into)
                .collect(),
            paused: item.is_cluster() && item.object["spec"]["paused"] != true,
        };
        record.build_patch(
            &"capyard".into(),
            json!(record).to_string().into(),
            true.into(),
        )
    }
}

impl PauseRecord {
    /// Builds the merge patch that sets the recorded annotations to `annotation_value`, the
    /// record's own annotation to `record_value`, and `spec.paused`, if recorded, to
    /// `paused_value`.
    fn build_patch(
        &self,
        annotation_value: &Value,
        record_value: Value,
        paused_value: Value,
    ) -> Value {
        let pause_annotations = self
            .annotations
            .iter()
            .map(|key| (key.as_str(), annotation_value.clone()));
        let annotations = Value::from_iter(pause_annotations.chain([(PAUSE_OWNER, record_value)]));
        let mut patch = json!({ "metadata": { "annotations": annotations } });
        if self.paused {
            patch["spec"] = json!({ "paused": paused_value });
        }
        patch
    }
}

/// Builds the merge patch that reverts the recorded pause of `item`, if it has one.
pub(crate) fn build_resume_patch(item: &Item) -> Option<Value> {
    let record: PauseRecord = serde_json::from_str(item.get_annotation(PAUSE_OWNER)?).ok()?;
    Some(record.build_patch(&Value::Null, Value::Null, Value::Null))
}

/// Runs `operation` on all other objects, then on Clusters, then on ClusterClasses.
///
/// A controller that checks only its Cluster's pause then never sees a mix of paused and resumed
/// objects. A ClusterClass cannot be deleted while a Cluster uses it.
async fn run_in_dependency_order(
    items: &[&Item],
    operation: impl AsyncFn(&Item) -> Result<()>,
) -> Result<()> {
    let get_batch = |item: &Item| {
        [Cluster::KIND, ClusterClass::KIND]
            .iter()
            .position(|kind| item.is_kind(kind))
    };
    for batch in [None, Some(0), Some(1)] {
        run_concurrently(
            items
                .iter()
                .filter(|item| get_batch(item) == batch)
                .map(|item| operation(item)),
        )
        .await?;
    }
    Ok(())
}

/// Reverts the recorded pause of each of `items`.
pub(crate) async fn resume_objects(api: &KubeClient, items: &[&Item]) -> Result<()> {
    run_in_dependency_order(items, async |item| {
        item.apply_patch(api, &build_resume_patch(item).unwrap_or(json!({})))
            .await
    })
    .await
}

/// Deletes paused objects without deleting their external resources. All finalizers are removed
/// before the first deletion.
pub(crate) async fn delete_paused_objects(api: &KubeClient, items: &[&Item]) -> Result<()> {
    let unprotect_patch =
        json!({ "metadata": { "finalizers": null, "annotations": { PROTECT: null } } });
    let protected_items = items.iter().filter(|item| {
        !item.get_metadata_field("finalizers").is_null() || item.get_annotation(PROTECT).is_some()
    });
    run_concurrently(protected_items.map(|item| item.apply_patch(api, &unprotect_patch))).await?;
    run_in_dependency_order(items, async |item| {
        // Upstream's controllers add their finalizers again, even to paused objects.
        let has_finalizers = item.delete(api).await?;
        if has_finalizers {
            item.apply_patch(api, &unprotect_patch).await
        } else {
            Ok(())
        }
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::build_item;

    const PAUSED_ANNOTATION_POINTER: &str = "/metadata/annotations/cluster.x-k8s.io~1paused";

    fn build_object(kind: &str, annotations: Value, spec: Value) -> Item {
        let metadata = json!({ "name": "a", "annotations": annotations });
        build_item(
            json!({ "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, "spec": spec }),
        )
    }

    /// Asserts that pausing `original` sets `pause_pointer`, and that resuming restores `original`.
    fn assert_pause_round_trip(original: &Item, pause_pointer: &str) {
        let host_kind = build_object("Host", json!({}), json!({})).target.kind;
        let move_hints = MoveHints {
            hardware_kinds: vec![(host_kind, "host-paused")],
            ..MoveHints::default()
        };
        let owner = PauseOwner::Move("source".into());
        let mut item = original.clone();
        json_patch::merge(
            &mut item.object,
            &owner.build_pause_patch(original, &move_hints),
        );
        assert!(
            owner.has_paused(&item) && item.object.pointer(pause_pointer).is_some(),
            "{item:?}"
        );

        let resume_patch = build_resume_patch(&item).unwrap();
        json_patch::merge(&mut item.object, &resume_patch);
        assert_eq!(item, *original);
    }

    #[test]
    fn pauses_cluster_in_spec() {
        assert_pause_round_trip(
            &build_object("Cluster", json!({}), json!({})),
            "/spec/paused",
        );
    }

    #[test]
    fn pauses_machine_with_annotation() {
        assert_pause_round_trip(
            &build_object("Machine", json!({}), json!({})),
            PAUSED_ANNOTATION_POINTER,
        );
    }

    #[test]
    fn pauses_hardware_with_provider_annotation() {
        assert_pause_round_trip(
            &build_object("Host", json!({}), json!({})),
            "/metadata/annotations/host-paused",
        );
    }

    #[test]
    fn preserves_pause_set_by_user() {
        assert_pause_round_trip(
            &build_object("Cluster", json!({}), json!({ "paused": true })),
            "/spec/paused",
        );
        assert_pause_round_trip(
            &build_object("Machine", json!({ PAUSED: "user" }), json!({})),
            PAUSED_ANNOTATION_POINTER,
        );
    }

    /// Another release must be able to finish an interrupted move or restore.
    #[test]
    fn annotation_format_is_stable_across_releases() {
        let cluster = build_object("Cluster", json!({}), json!({}));
        let patch =
            PauseOwner::Move("source".into()).build_pause_patch(&cluster, &MoveHints::default());
        let record: Value = serde_json::from_str(
            patch["metadata"]["annotations"][PAUSE_OWNER]
                .as_str()
                .unwrap(),
        )
        .unwrap();
        assert_eq!(
            record,
            json!({ "by": { "move": "source" }, "annotations": [], "paused": true })
        );
    }
}
