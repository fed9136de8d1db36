//! Prevents a new cluster from using the keys of an earlier cluster with the same name.
//! User-supplied keys are not affected.

use std::collections::BTreeSet;

use capyard_api::builtin::Secret;
use capyard_api::names::annotation::{CLUSTER_KEY, GENERATED_KEYS};
use capyard_api::names::group;
use capyard_api::{Cluster, Resource};
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::codes::SECRET_INHERITED;
use crate::secrets::format_secret_name;
use crate::{ControlPlane, ControlPlaneScope};

pub(crate) fn reconcile_key_provenance<C: ControlPlane>(
    scope: &ControlPlaneScope<C>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    if scope.is_new() {
        reject_inherited_secrets(scope.cluster, scope.control_plane, cx)
    } else {
        mark_recreated_secrets(scope, cx)
    }
}

/// Fails if a key Secret of `cluster`, which has not booted a Machine yet, belongs to an earlier
/// cluster or another control plane. `owner` is the control plane, or the Cluster if it has none.
pub fn reject_inherited_secrets(
    cluster: &Cluster,
    owner: &impl Resource,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    for suffix in cx.cluster_secrets().list_suffixes() {
        let name = format_secret_name(cluster, suffix);
        let Some(secret) = cx.get_metadata::<Secret>(cluster.namespace(), &name)? else {
            continue;
        };
        let metadata = &secret.metadata;
        let (previous_owner, metadata_to_remove) = match metadata.controller() {
            Some(controller)
                if [&cluster.metadata.uid, &owner.meta().uid].contains(&&controller.uid) =>
            {
                continue;
            }
            // The same kind and name with another UID: the owner was deleted and created again.
            Some(_) if metadata.is_controlled_by(owner) || metadata.is_controlled_by(cluster) => {
                return Err(ReconcileError::waiting(format_args!(
                    "garbage collection of Secret {name}, whose owner was deleted"
                )));
            }
            Some(controller) if controller.group() == group::CONTROL_PLANE => (
                format!("{} {}", controller.kind, controller.name),
                format!("its ownerReferences and its annotation {CLUSTER_KEY}"),
            ),
            None if metadata.annotation(CLUSTER_KEY).is_some() => (
                "an earlier cluster".into(),
                format!("its annotation {CLUSTER_KEY}"),
            ),
            _ => continue,
        };
        let cause = format!(
            "Secret {name} belongs to {previous_owner}, whose credentials would be valid in this cluster"
        );
        let fix = format!(
            "run `kubectl delete secret {name} --namespace {}`; or, to reuse the Secret, remove {metadata_to_remove}",
            cluster.namespace()
        );
        return Err(ReconcileError::blocked(SECRET_INHERITED, cause, fix));
    }
    Ok(())
}

/// Records which Secrets were generated, and annotates a recreated one with [`CLUSTER_KEY`].
/// A generated Secret that the user recreates after a loss has no owner, so it outlives the cluster
/// and would otherwise appear user-supplied.
fn mark_recreated_secrets<C: ControlPlane>(
    scope: &ControlPlaneScope<C>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let recorded_keys = scope
        .control_plane
        .meta()
        .annotation(GENERATED_KEYS)
        .unwrap_or_default();
    let mut generated_keys = BTreeSet::from_iter(recorded_keys.split_terminator(','));
    for &suffix in &cx.cluster_secrets().key_suffixes {
        let name = format_secret_name(scope.cluster, suffix);
        let Some(secret) = cx.get_metadata::<Secret>(scope.cluster.namespace(), &name)? else {
            continue;
        };
        if secret.metadata.is_controlled_by(scope.control_plane)
            || secret.metadata.is_controlled_by(scope.cluster)
        {
            generated_keys.insert(suffix);
        } else if secret.metadata.controller().is_none() && generated_keys.contains(suffix) {
            cx.set_annotation(secret.as_ref(), CLUSTER_KEY, "");
        }
    }
    let generated_keys = Vec::from_iter(generated_keys).join(",");
    if generated_keys != recorded_keys {
        cx.set_annotation(scope.control_plane, GENERATED_KEYS, generated_keys);
    }
    Ok(())
}
