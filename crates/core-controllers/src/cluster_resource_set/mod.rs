//! The ClusterResourceSet controller. It adds each set to the binding of every Cluster that the set
//! selects. The binding's controller applies the resources, so an unreachable cluster delays no
//! other.

mod apply;
mod binding;
mod cause;
mod content;

use capyard_api::addons::{
    BindingSpec, BoundSet, ClusterResourceSet, ClusterResourceSetBinding as Binding,
    SetResourceKind,
};
use capyard_api::builtin::{ConfigMap, Secret};
use capyard_api::conditions::format_name_list;
use capyard_api::conditions::names::RESOURCES_APPLIED;
use capyard_api::{Cluster, Condition, HasConditions, ObjectMeta, OwnerReference, Resource};
use capyard_findings::Blocker;
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

pub(crate) use self::binding::BindingReconciler;
pub use self::cause::ResourceCause;
use self::content::ResourceSource;
pub use self::content::compute_resource_hash;
pub(crate) use self::content::parse_objects;

pub(crate) struct ClusterResourceSetReconciler;

impl Controller for ClusterResourceSetReconciler {
    type Object = ClusterResourceSet;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default()
            .watch_with_predicate::<Cluster>()
            .manage::<Binding>()
            .adopt::<ConfigMap>()
            .adopt::<Secret>()
    }

    fn reconcile(
        &self,
        set: &ClusterResourceSet,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        cx.ensure_not_paused(None, set)?;
        // This lists the namespace, so it runs only when the spec may have changed, and before
        // garbage collection.
        if set.is_deleting() || !set.is_generation_observed() {
            release_unlisted_resources::<ConfigMap>(set, SetResourceKind::ConfigMap, cx)?;
            release_unlisted_resources::<Secret>(set, SetResourceKind::Secret, cx)?;
        }
        if set.is_deleting() {
            for binding in cx.list_in_namespace::<Binding>(set.namespace())? {
                remove_from_binding(set, &binding, cx);
            }
            cx.remove_finalizer(set, ClusterResourceSet::FINALIZER);
            return Ok(());
        }
        cx.add_finalizer(set, ClusterResourceSet::FINALIZER);
        for cluster in list_selected_clusters(set, cx)?
            .iter()
            .filter(|cluster| !cluster.is_paused())
        {
            add_to_binding(set, cluster, cx)?;
        }
        // Own the resources, so that they are moved and deleted with the set. One failure skips no
        // other.
        let results = set.spec.resources.iter().map(|resource| {
            ResourceSource::load(set.namespace(), resource, cx)
                .map(|source| source.set_owner(set, cx))
        });
        Vec::from_iter(results).into_iter().collect()
    }

    fn update_status(
        &self,
        set: &mut ClusterResourceSet,
        outcome: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let (mut pending_clusters, mut failure) = (
            Vec::new(),
            outcome.as_ref().err().map(ReconcileError::to_string),
        );
        for cluster in list_selected_clusters(set, cx)? {
            let binding = cx
                .get::<Binding>(set.namespace(), cluster.name())?
                .unwrap_or_default();
            let unapplied_resources = binding.list_unapplied_resources(set);
            let is_for_set = |blocker: &Blocker| {
                ResourceCause::decode(&blocker.cause, &unapplied_resources).is_some()
            };
            failure = failure.or(Blocker::from_annotation(&binding.metadata)
                .filter(is_for_set)
                .map(|blocker| blocker.cause));
            if !unapplied_resources.is_empty() {
                pending_clusters.push(cluster.name().to_owned());
            }
        }
        let unapplied_condition = Condition::new(RESOURCES_APPLIED, false, "NotApplied");
        let condition = match failure {
            Some(cause) => unapplied_condition.with_message(cause),
            None if pending_clusters.is_empty() => {
                Condition::new(RESOURCES_APPLIED, true, "Applied")
            }
            None => unapplied_condition.with_message(format!(
                "Waiting for Cluster {}",
                format_name_list(pending_clusters)
            )),
        };
        cx.set_condition(set, condition);
        Ok(())
    }
}

/// Removes the set's owner reference from each resource of `kind` that it no longer lists.
fn release_unlisted_resources<R: Resource>(
    set: &ClusterResourceSet,
    kind: SetResourceKind,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let is_set = |owner: &OwnerReference| {
        owner.has_kind(&ClusterResourceSet::KIND) && owner.name == set.name()
    };
    for resource in cx.list_in_namespace::<R>(set.namespace())? {
        let is_listed = set
            .spec
            .resources
            .iter()
            .any(|listed| listed.kind == kind && listed.name == resource.name());
        if !is_listed && resource.meta().owner_references.iter().any(is_set) {
            cx.patch_metadata(resource.as_ref(), |metadata| {
                metadata.owner_references.retain(|owner| !is_set(owner))
            });
        }
    }
    Ok(())
}

fn list_selected_clusters(
    set: &ClusterResourceSet,
    cx: &mut ReconcileContext,
) -> Result<Vec<std::sync::Arc<Cluster>>, ReconcileError> {
    let mut clusters = cx.list_in_namespace::<Cluster>(set.namespace())?;
    clusters.retain(|cluster| set.selects(&cluster.metadata) && !cluster.is_deleting());
    Ok(clusters)
}

fn add_to_binding(
    set: &ClusterResourceSet,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let add_set = |binding: &mut Binding| {
        binding.metadata.set_owner(set.to_owner_reference());
        if binding
            .spec
            .bindings
            .iter()
            .all(|bound_set| bound_set.cluster_resource_set_name != set.name())
        {
            binding.spec.bindings.push(BoundSet {
                cluster_resource_set_name: set.name().into(),
                resources: Vec::new(),
            });
        }
    };
    match cx.get::<Binding>(cluster.namespace(), cluster.name())? {
        Some(binding) => cx.patch(binding.as_ref(), add_set),
        None => {
            let mut binding = Binding {
                metadata: ObjectMeta::new(cluster.namespace(), cluster.name()),
                spec: BindingSpec {
                    cluster_name: cluster.name().into(),
                    bindings: Vec::new(),
                },
                ..Binding::default()
            };
            add_set(&mut binding);
            cx.create(&binding);
        }
    }
    Ok(())
}

/// Removes `set` from `binding`, and deletes the binding if no set remains. The applied objects
/// stay in the workload cluster.
fn remove_from_binding(set: &ClusterResourceSet, binding: &Binding, cx: &mut ReconcileContext) {
    let is_for_set = |bound_set: &BoundSet| bound_set.cluster_resource_set_name == set.name();
    if binding.spec.bindings.iter().all(is_for_set) {
        return cx.delete(binding);
    }
    cx.patch(binding, |binding| {
        binding
            .spec
            .bindings
            .retain(|bound_set| !is_for_set(bound_set));
        binding.metadata.owner_references.retain(|owner| {
            !(owner.has_kind(&ClusterResourceSet::KIND) && owner.name == set.name())
        });
    });
}
