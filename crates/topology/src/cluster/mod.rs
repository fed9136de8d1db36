//! The Cluster controller with managed topologies. It wraps the core Cluster controller.

mod apply;
mod current_state;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use capyard_api::conditions::names::TOPOLOGY_RECONCILED;
use capyard_api::names::annotation;
use capyard_api::{
    Cluster, ClusterClass, Condition, HasConditions, KubernetesVersion, MachineHealthCheck,
    Resource, Topology, UpgradeStep,
};
use capyard_core_controllers::ClusterReconciler;
use capyard_go_template::budget::with_shared_budget;
use capyard_runtime::codes::REFERENCE_MISSING;
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};
use serde_json::json;

use self::current_state::CurrentState;
pub(crate) use self::current_state::{
    parse_class_versions, parse_running_version, parse_upgrade_concurrency,
};
use crate::blueprint::{Blueprint, check_external_patches, check_external_upgrade_plan};
use crate::desired_state::{CurrentComponent, DesiredState, DesiredStateBuilder};
use crate::error::{FieldLocation, TopologyError};
use crate::revision::{CLASS_REVISION, ClassRevision};
use crate::upgrade::UpgradePlan;
use crate::variables;

const RECONCILE_PENDING_REASON: &str = "ReconcilePending";

pub(crate) struct TopologyReconciler;

/// The result of a reconcile that has applied the class.
pub(crate) struct TopologyResult {
    plan: UpgradePlan,
    revision: ClassRevision,
    /// The outcome of the core Cluster controller.
    core_outcome: ReconcileResult,
}

impl Controller for TopologyReconciler {
    type Object = Cluster;
    type Output = Option<TopologyResult>;

    fn declare_access(&self) -> Access {
        ClusterReconciler
            .declare_access()
            .read::<ClusterClass>()
            .manage::<MachineHealthCheck>()
    }

    fn reconcile(
        &self,
        cluster: &Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<Option<TopologyResult>, ReconcileError> {
        let Some(topology) = cluster
            .spec
            .topology
            .as_ref()
            .filter(|_| !cluster.is_deleting())
        else {
            return ClusterReconciler.reconcile(cluster, cx).map(|()| None);
        };
        cx.ensure_not_paused(Some(cluster), cluster)?;
        cx.add_finalizer(cluster, Cluster::FINALIZER);
        // Run the core controller first, so that it also runs for a Cluster whose class is invalid.
        let core_outcome = ClusterReconciler.reconcile(cluster, cx);
        let (plan, revision) = reconcile_topology(cluster, topology, cx)?;
        match core_outcome {
            Err(
                stop @ (ReconcileError::CacheNotSynced
                | ReconcileError::Requeue
                | ReconcileError::Failed(_)),
            ) => Err(stop),
            core_outcome => Ok(Some(TopologyResult {
                plan,
                revision,
                core_outcome,
            })),
        }
    }

    fn can_defer_status(&self, stored: &Cluster, updated: &Cluster) -> bool {
        ClusterReconciler.can_defer_status(stored, updated)
    }

    fn update_status(
        &self,
        cluster: &mut Cluster,
        outcome: &ReconcileResult<Option<TopologyResult>>,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let mut gates = cluster.spec.availability_gates.clone();
        if let Some((namespace, name)) = cluster.get_class_key().filter(|_| !cluster.is_deleting())
        {
            let class = cx
                .get::<ClusterClass>(namespace, name)?
                .filter(|_| gates.is_empty());
            gates.extend(
                class
                    .iter()
                    .flat_map(|class| class.spec.availability_gates.clone()),
            );
        }
        if cluster.get_class_key().is_some() {
            cx.set_condition(cluster, build_topology_reconciled_condition(outcome));
        }
        match outcome {
            Ok(Some(result)) => cx.set_condition(cluster, result.revision.to_condition()),
            _ => cluster.conditions_mut().remove(CLASS_REVISION),
        }
        let status_result = ClusterReconciler::update_status_with_gates(
            cluster,
            &gates,
            &outcome.as_ref().map(drop).map_err(Clone::clone),
            cx,
        );
        let Ok(Some(TopologyResult {
            plan, core_outcome, ..
        })) = outcome
        else {
            return status_result;
        };

        let to_steps = |plan: &[KubernetesVersion]| {
            plan.iter()
                .take(32)
                .map(|version| UpgradeStep {
                    version: version.to_string(),
                })
                .collect()
        };
        if let Some(summary) = &mut cluster.status.control_plane {
            summary.upgrade_plan = to_steps(&plan.control_plane_plan);
        }
        if let Some(summary) = &mut cluster.status.workers {
            summary.upgrade_plan = to_steps(&plan.workers_plan);
        }
        match core_outcome {
            Err(blocker @ ReconcileError::Blocked(_))
                if !status_result
                    .as_ref()
                    .is_err_and(ReconcileError::is_incomplete) =>
            {
                Err(blocker.clone())
            }
            _ => status_result,
        }
    }
}

fn build_topology_reconciled_condition(
    outcome: &ReconcileResult<Option<TopologyResult>>,
) -> Condition {
    let build_false_condition = |reason| Condition::new(TOPOLOGY_RECONCILED, false, reason);
    match outcome {
        Ok(Some(TopologyResult {
            plan:
                UpgradePlan {
                    wait: Some((reason, message)),
                    ..
                },
            revision,
            ..
        })) => build_false_condition(reason).with_message(format!("{message}\n{revision}")),
        Ok(Some(TopologyResult { revision, .. })) => {
            Condition::new(TOPOLOGY_RECONCILED, true, "ReconcileSucceeded")
                .with_message(revision.to_string())
        }
        Ok(None) => build_false_condition("Deleting"),
        Err(stop @ ReconcileError::Blocked(_)) => {
            build_false_condition("ReconcileFailed").with_message(stop.to_string())
        }
        Err(stop) => build_false_condition(RECONCILE_PENDING_REASON).with_message(stop.to_string()),
    }
}

fn reconcile_topology(
    cluster: &Cluster,
    topology: &Topology,
    cx: &mut ReconcileContext,
) -> Result<(UpgradePlan, ClassRevision), ReconcileError> {
    let (namespace, name) = cluster.get_class_key().unwrap_or_default();
    let class = cx.get::<ClusterClass>(namespace, name)?.ok_or_else(|| {
        let cause = format!("there is no ClusterClass {name} in namespace {namespace}");
        ReconcileError::blocked(
            REFERENCE_MISSING,
            cause,
            "create it, or correct spec.topology.classRef",
        )
    })?;
    match class.metadata.annotation(annotation::PAUSED) {
        Some(annotation::PAUSED_BY_UP) => {
            return Err(ReconcileError::waiting(format_args!(
                "`capyard up` to finish with {}. If it was interrupted, run it again",
                class.display_name()
            )));
        }
        Some(_) if !class.is_generation_observed() => {
            return Err(ReconcileError::waiting(format_args!(
                "{}, which has changed, to be resumed",
                class.display_name()
            )));
        }
        _ => {}
    }
    if let Some(error) = check_external_patches(&class)
        .chain(check_pending_hooks(cluster))
        .next()
    {
        return Err(error.into());
    }
    let (topology, blueprint) = (
        variables::apply_variable_defaults(topology, &class),
        Blueprint::load(class, cx)?,
    );
    let current_state = CurrentState::load(cluster, &topology, &blueprint.class, cx)?;
    let is_upgrade_pending = current_state
        .planner
        .control_plane
        .as_ref()
        .is_some_and(|control_plane| control_plane.version != current_state.planner.target_version);
    if let Some(error) =
        check_external_upgrade_plan(&blueprint.class).filter(|_| is_upgrade_pending)
    {
        return Err(error.into());
    }
    let mut plan = current_state.planner.compute_plan()?;
    let desired_state = get_desired_state(
        cluster,
        &topology,
        &blueprint,
        current_state.into_components(&plan),
        cx,
    )?;

    if let Some(deleting_object) =
        apply::apply_desired_state(cluster, topology, &desired_state, &plan, cx)?
    {
        plan.wait = Some((
            RECONCILE_PENDING_REASON,
            format!("Waiting for {deleting_object} to be deleted"),
        ));
    }
    apply::delete_orphans(cluster, &desired_state, cx)?;
    Ok((
        plan,
        ClassRevision::new(&blueprint.class, blueprint.iter_referenced_templates()),
    ))
}

pub(crate) fn check_pending_hooks(cluster: &Cluster) -> Option<TopologyError> {
    let hooks = cluster
        .metadata
        .annotation(annotation::PENDING_HOOKS)
        .filter(|hooks| !hooks.is_empty())?;
    let location = FieldLocation::Cluster(
        capyard_api::FieldPath::from("metadata.annotations").key(annotation::PENDING_HOOKS),
    );
    Some(TopologyError::from_unsupported_extension(
        location,
        &format!("the lifecycle hook {hooks}"),
        "perform the hook's action manually, and remove the annotation",
    ))
}

/// Returns the desired state, memoized by a hash of its inputs. Every Machine change requeues the
/// Cluster, and almost none changes the desired state.
fn get_desired_state(
    cluster: &Cluster,
    topology: &Topology,
    blueprint: &Blueprint,
    components: Vec<CurrentComponent>,
    cx: &mut ReconcileContext,
) -> Result<Arc<DesiredState>, ReconcileError> {
    let (mut hasher, metadata) = (DefaultHasher::new(), &cluster.metadata);
    (
        &metadata.uid,
        metadata.generation,
        &metadata.labels,
        &metadata.annotations,
        blueprint.uses_v1beta1_contract,
    )
        .hash(&mut hasher);
    let current_objects = components
        .iter()
        .flat_map(|component| component.bootstrap.iter().chain(&component.infrastructure));
    for metadata in blueprint
        .templates
        .iter()
        .chain(current_objects)
        .map(|object| object.meta())
        .chain([blueprint.class.meta()])
    {
        (
            &metadata.uid,
            metadata.generation,
            &metadata.labels,
            &metadata.annotations,
        )
            .hash(&mut hasher);
    }
    json!(Vec::from_iter(
        components
            .iter()
            .map(|component| (&component.name, &component.version))
    ))
    .hash(&mut hasher);
    let key = format!(
        "expand/{}/{}/{:x}",
        metadata.namespace,
        metadata.name,
        hasher.finish()
    );

    let cluster = Cluster {
        metadata: metadata.clone(),
        spec: cluster.spec.clone(),
        ..Cluster::default()
    };
    let (scheme, topology, blueprint) = (cx.scheme(), topology.clone(), blueprint.clone());
    let queue_name = format!(
        "expand/{}/{}",
        blueprint.class.namespace(),
        blueprint.class.name()
    );
    let desired_state = cx.memoize_in_queue(queue_name, key, move || {
        with_shared_budget(|| {
            variables::check_variables(&topology, None, &blueprint.class)
                .into_iter()
                .try_for_each(Err)?;
            DesiredStateBuilder {
                scheme: &scheme,
                blueprint: &blueprint,
                cluster: &cluster,
                topology: &topology,
            }
            .build(&components)
            .map(Arc::new)
        })
    })?;
    Ok(desired_state?)
}
