//! The ClusterResourceSetBinding controller. It applies the resources of each bound set to one
//! workload cluster.

use capyard_api::addons::{
    AppliedResource, ClusterResourceSet, ClusterResourceSetBinding as Binding, SetResource,
    SetStrategy,
};
use capyard_api::builtin::{ConfigMap, Secret};
use capyard_api::{Cluster, Machine, Resource};
use capyard_runtime::{
    Access, ActionKey, ActionState, Controller, ReconcileContext, ReconcileError, WorkloadCluster,
};

use super::apply::ApplyResource;
use super::cause::ResourceCause;
use super::content::ResourceSource;

pub(crate) struct BindingReconciler;

impl Controller for BindingReconciler {
    type Object = Binding;
    type Output = ();

    fn declare_access(&self) -> Access {
        let access = Access::default()
            .watch_with_predicate::<Cluster>()
            .watch_with_predicate::<ClusterResourceSet>()
            .read::<Machine>();
        access
            .read::<ConfigMap>()
            .read::<Secret>()
            .manage::<Binding>()
    }

    fn reconcile(
        &self,
        binding: &Binding,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Some(cluster) = cx.get::<Cluster>(binding.namespace(), binding.name())? else {
            cx.delete(binding);
            return Ok(());
        };
        cx.ensure_not_paused(Some(&cluster), binding)?;
        if cluster.is_deleting() {
            return Ok(());
        }
        // Wait only for the API server: a resource may be the CNI, without which no Node becomes
        // Ready.
        let (workload, mut errors) = (cx.get_workload_cluster(&cluster)?, Vec::new());
        for bound_set in &binding.spec.bindings {
            let set = cx.get::<ClusterResourceSet>(
                binding.namespace(),
                &bound_set.cluster_resource_set_name,
            )?;
            let is_active = |set: &ClusterResourceSet| {
                set.selects(&cluster.metadata) && !set.is_deleting() && !set.metadata.is_paused()
            };
            let Some(set) = set.filter(|set| is_active(set)) else {
                continue;
            };
            // Apply in order, but continue after a failure, because a later resource may be a
            // dependency.
            for resource in &set.spec.resources {
                match apply_resource(binding, &set, resource, &workload, cx) {
                    Ok(()) => {}
                    Err(error) if error.is_incomplete() => return Err(error),
                    Err(wait @ ReconcileError::Waiting(_)) => {
                        errors.push(wait);
                        break;
                    }
                    Err(error) => errors.push(error),
                }
            }
        }
        let get_priority = |error: &ReconcileError| {
            (
                !matches!(error, ReconcileError::Blocked(_)),
                !matches!(error, ReconcileError::Failed(_)),
            )
        };
        errors
            .into_iter()
            .min_by_key(get_priority)
            .map_or(Ok(()), Err)
    }
}

fn apply_resource(
    binding: &Binding,
    set: &ClusterResourceSet,
    resource: &SetResource,
    workload: &WorkloadCluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let overwrites = set.spec.strategy == Some(SetStrategy::Reconcile);
    let applied_record = binding
        .find_applied_resource(set.name(), resource)
        .filter(|record| record.applied);
    if applied_record.is_some() && !overwrites {
        return Ok(());
    }
    let source = ResourceSource::load(binding.namespace(), resource, cx)?;
    let hash = source.get_hash(cx)?;
    if applied_record.is_some_and(|record| record.hash == hash) {
        return Ok(());
    }

    let key = format!(
        "resource-set/{}/{}/{resource}",
        binding.metadata.uid,
        set.name()
    );
    // Wait for an apply of the previous content, which could otherwise overwrite the new content.
    let previous_record = binding
        .find_applied_resource(set.name(), resource)
        .filter(|record| record.hash != hash);
    if previous_record.is_some_and(|record| {
        cx.is_action_running(&ActionKey::new(format!("{key}/{}", record.hash)))
    }) {
        return Err(ReconcileError::waiting(format_args!(
            "the previous content of {resource} to be applied"
        )));
    }
    let detail = format!(
        "of {} cannot be applied to cluster {}",
        set.display_name(),
        binding.name()
    );
    let error_prefix = ResourceCause::new(resource, &detail).to_string();
    let state = cx.start_action(
        ActionKey::new(format!("{key}/{hash}")),
        ApplyResource {
            api: workload.client(),
            source,
            error_prefix,
            overwrites,
        },
    );
    let is_applied = matches!(state, ActionState::Done(()));
    let record = AppliedResource {
        name: resource.name.clone(),
        kind: resource.kind,
        hash,
        last_applied_time: is_applied.then(|| cx.now()),
        applied: is_applied,
    };
    cx.patch(binding, |binding| {
        for bound_set in binding
            .spec
            .bindings
            .iter_mut()
            .filter(|bound_set| bound_set.cluster_resource_set_name == set.name())
        {
            bound_set.resources.retain(|other| {
                !other.refers_to(resource)
                    && set
                        .spec
                        .resources
                        .iter()
                        .any(|listed| other.refers_to(listed))
            });
            bound_set.resources.push(record.clone());
            bound_set.resources.sort_by_key(|record| {
                set.spec
                    .resources
                    .iter()
                    .position(|listed| record.refers_to(listed))
            });
        }
    });
    state.or_wait(format_args!("{resource} to be applied"))
}
