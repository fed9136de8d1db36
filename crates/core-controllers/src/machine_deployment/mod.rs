//! The MachineDeployment controller. It keeps one MachineSet for each revision of the template, and
//! moves replicas from the old sets to the new one.

mod rollout;

use std::sync::Arc;

use capyard_api::conditions::names::{self, reason};
use capyard_api::names::{annotation, fnv32, label, to_label_value};
use capyard_api::{
    Cluster, Condition, DeploymentPhase, HasConditions, Machine, MachineDeployment, MachineSet,
    MachineSetSpec, MachineSpec, MachineTemplate, ObjectMeta, Resource,
};
use capyard_controller_util::machine_factory::{append_suffix, copy_identity};
use capyard_controller_util::ownership::{
    delete_all, ensure_cluster_metadata, set_owner, set_template_owner,
};
use capyard_controller_util::replicas::{Replicas, count_items};
use capyard_controller_util::{set_counters, status_debounce};
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};
use serde_json::json;

use self::rollout::{ReplicaCounts, RolloutLimits};
use crate::machine_template::{check_selector_matches_template, find_outdated_fields};

pub(crate) struct MachineDeploymentReconciler;

impl Controller for MachineDeploymentReconciler {
    type Object = MachineDeployment;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default()
            .adopt::<MachineDeployment>()
            .manage_providers()
            .manage::<MachineSet>()
            .read::<Machine>()
            .watch_with_predicate::<Cluster>()
    }

    fn reconcile(
        &self,
        deployment: &MachineDeployment,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let cluster = cx.get::<Cluster>(deployment.namespace(), &deployment.spec.cluster_name)?;
        cx.ensure_not_paused(cluster.as_deref(), deployment)?;
        let mut sets = cx.list_owned::<MachineSet>(deployment)?;
        if deployment.is_deleting() {
            delete_all(cx, &sets, "Deleting")?;
            cx.remove_finalizer(deployment, MachineDeployment::TOPOLOGY_FINALIZER);
            cx.remove_finalizer(deployment, MachineDeployment::FINALIZER);
            return Ok(());
        }

        let cluster =
            cx.get_required::<Cluster>(deployment.namespace(), &deployment.spec.cluster_name)?;
        ensure_cluster_metadata(cx, deployment, &cluster, MachineDeployment::FINALIZER);
        check_selector_matches_template(
            &deployment.spec.selector,
            &build_machine_template(deployment),
        )?;
        if cluster.is_deleting() || adopt_orphaned_sets(deployment, &cluster, cx)? {
            return Ok(());
        }
        // Fail here if a template is missing: a rollout would delete Machines and create none.
        let spec = &deployment.spec.template.spec;
        for reference in spec
            .bootstrap
            .config_ref
            .iter()
            .chain([&spec.infrastructure_ref])
        {
            set_template_owner(cx, &cluster, reference)?;
        }

        sets.sort_by_key(|set| (get_revision(set.as_ref()), set.metadata.creation_timestamp));
        reconcile_rollout(deployment, sets, cx)
    }

    fn can_defer_status(&self, stored: &MachineDeployment, updated: &MachineDeployment) -> bool {
        status_debounce::is_progress_only(stored, updated)
    }

    fn update_status(
        &self,
        deployment: &mut MachineDeployment,
        outcome: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let mut machines = Vec::new();
        for set in cx.list_owned::<MachineSet>(deployment)? {
            machines.extend(cx.list_owned::<Machine>(set.as_ref())?);
        }
        let replicas = Replicas {
            machines: &machines,
            desired: deployment.replicas(),
        };
        deployment.status.selector = deployment.spec.selector.to_string();
        set_counters!(deployment.status, replicas);
        deployment.status.phase = Some(match replicas.count_current_machines() {
            current if current > replicas.desired || deployment.is_deleting() => {
                DeploymentPhase::ScalingDown
            }
            current if current < replicas.desired => DeploymentPhase::ScalingUp,
            _ => DeploymentPhase::Running,
        });
        let rollout_conditions = [
            build_available_condition(deployment, replicas),
            replicas.build_rolling_out_condition(),
        ];
        for condition in rollout_conditions
            .into_iter()
            .chain(replicas.build_conditions(deployment, outcome.as_ref().err()))
        {
            cx.set_condition(deployment, condition);
        }
        Ok(())
    }
}

/// Adopts the uncontrolled MachineSets that match the selector. Returns whether there were any.
fn adopt_orphaned_sets(
    deployment: &MachineDeployment,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<bool, ReconcileError> {
    let selector = &deployment.spec.selector;
    let mut orphans = cx.list_by_cluster::<MachineSet>(cluster)?;
    orphans.retain(|set| {
        set.metadata.controller().is_none()
            && *selector != Default::default()
            && selector.matches(&set.metadata.labels)
    });
    for set in &orphans {
        set_owner(
            cx,
            set.as_ref(),
            cluster.name(),
            deployment.to_controller_reference(),
        );
    }
    Ok(!orphans.is_empty())
}

/// Scales, creates and deletes MachineSets for the next rollout step. `sets` are in ascending order
/// of revision.
fn reconcile_rollout(
    deployment: &MachineDeployment,
    mut sets: Vec<Arc<MachineSet>>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let limits = RolloutLimits::from_deployment(deployment)?;
    let is_paused = deployment.spec.paused == Some(true);
    let index = sets.iter().rposition(|set| {
        !set.is_deleting() && (is_paused || find_outdated_fields(deployment, set, cx).is_empty())
    });
    let current_set = index.map(|index| sets.remove(index));

    let mut old_counts = sets
        .iter()
        .map(|set| count_replicas(set, cx))
        .collect::<Result<Vec<_>, _>>()?;
    let mut new_counts = current_set
        .as_deref()
        .map(|set| count_replicas(set, cx))
        .transpose()?
        .unwrap_or_default();
    if is_paused {
        limits.plan_paused_scaling(&mut new_counts, &mut old_counts)
    } else {
        limits.plan_rollout_step(&mut new_counts, &mut old_counts)
    }

    let max_old_revision = sets
        .iter()
        .map(|set| get_revision(set.as_ref()))
        .max()
        .unwrap_or(0);
    let current_revision = current_set
        .as_deref()
        .map_or(0, get_revision)
        .max(max_old_revision.saturating_add(1));
    if current_set.is_some() || !is_paused {
        let set = current_set
            .unwrap_or_else(|| Arc::new(build_new_set(deployment, &cx.generate_name_suffix())));
        cx.apply(
            FIELD_MANAGER,
            &build_desired_set(
                deployment,
                &set,
                new_counts.desired,
                current_revision,
                &limits,
                false,
            ),
        );
        cx.set_annotation(
            deployment,
            annotation::REVISION,
            current_revision.to_string(),
        );
    }
    for (set, counts) in sets
        .iter()
        .zip(old_counts)
        .filter(|(set, _)| !set.is_deleting())
    {
        if set.replicas() == 0 && counts.existing == 0 {
            cx.delete(set.as_ref());
        } else {
            cx.apply(
                FIELD_MANAGER,
                &build_desired_set(
                    deployment,
                    set,
                    counts.desired,
                    get_revision(set.as_ref()),
                    &limits,
                    limits.is_on_delete,
                ),
            );
        }
    }
    Ok(())
}

const FIELD_MANAGER: &str = "capi-machinedeployment";

fn count_replicas(
    set: &MachineSet,
    cx: &mut ReconcileContext,
) -> Result<ReplicaCounts, ReconcileError> {
    let machines = cx.list_owned::<Machine>(set)?;
    let list_active = || machines.iter().filter(|machine| !machine.is_deleting());
    Ok(ReplicaCounts {
        desired: if set.is_deleting() { 0 } else { set.replicas() },
        existing: count_items(&machines),
        active: count_items(list_active()),
        available: count_items(
            list_active().filter(|machine| machine.conditions().is_true(names::AVAILABLE)),
        ),
    })
}

fn get_revision(object: &impl Resource) -> i64 {
    object
        .meta()
        .annotation(annotation::REVISION)
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}

fn build_machine_template(deployment: &MachineDeployment) -> MachineTemplate {
    let mut template = deployment.spec.template.clone();
    template.metadata.labels.insert(
        label::CLUSTER_NAME.into(),
        deployment.spec.cluster_name.clone(),
    );
    template
}

/// Builds the immutable fields of a new MachineSet: its name, template hash and Machine spec.
fn build_new_set(deployment: &MachineDeployment, suffix: &str) -> MachineSet {
    let template = build_machine_template(deployment);
    let hash = format!(
        "{}-{suffix}",
        fnv32(json!(template.spec).to_string().as_bytes())
    );
    let mut selector = deployment.spec.selector.clone();
    selector.match_labels.extend([
        (label::TEMPLATE_HASH.into(), hash),
        (
            label::CLUSTER_NAME.into(),
            deployment.spec.cluster_name.clone(),
        ),
    ]);
    MachineSet {
        metadata: ObjectMeta::new(
            deployment.namespace(),
            &append_suffix(deployment.name(), suffix),
        ),
        spec: MachineSetSpec {
            selector,
            template,
            ..MachineSetSpec::default()
        },
        ..MachineSet::default()
    }
}

/// Builds the apply configuration of `set`, with the fields that `deployment` propagates in place.
fn build_desired_set(
    deployment: &MachineDeployment,
    set: &MachineSet,
    replicas: i32,
    revision: i64,
    limits: &RolloutLimits,
    is_creation_disabled: bool,
) -> MachineSet {
    let (mut template, set_spec) = (
        build_machine_template(deployment),
        set.spec.template.spec.clone(),
    );
    template
        .metadata
        .labels
        .extend(set.spec.selector.match_labels.clone());
    template.spec = MachineSpec {
        version: set_spec.version,
        bootstrap: set_spec.bootstrap,
        infrastructure_ref: set_spec.infrastructure_ref,
        failure_domain: set_spec.failure_domain,
        ..template.spec
    };
    let mut annotations = deployment.metadata.annotations.clone();
    annotations.retain(|key, _| {
        key != annotation::CONVERSION_DATA
            && !key.starts_with("machinedeployment.clusters.x-k8s.io/")
    });
    annotations.extend([
        (annotation::REVISION.into(), revision.to_string()),
        (
            annotation::DESIRED_REPLICAS.into(),
            limits.replicas.to_string(),
        ),
        (
            annotation::MAX_REPLICAS.into(),
            limits.max_replicas().to_string(),
        ),
        (
            annotation::DISABLE_MACHINE_CREATE.into(),
            is_creation_disabled.to_string(),
        ),
    ]);
    let metadata = ObjectMeta {
        labels: template.metadata.labels.clone(),
        annotations,
        finalizers: vec![MachineSet::FINALIZER.into()],
        ..copy_identity(&set.metadata)
    };
    MachineSet {
        metadata: metadata
            .with_label(label::DEPLOYMENT_NAME, &to_label_value(deployment.name()))
            .with_owner(deployment.to_controller_reference()),
        spec: MachineSetSpec {
            cluster_name: deployment.spec.cluster_name.clone(),
            replicas: Some(replicas),
            selector: set.spec.selector.clone(),
            template,
            machine_naming: deployment.spec.machine_naming.clone(),
            deletion: deployment.spec.deletion.clone(),
        },
        ..MachineSet::default()
    }
}

fn build_available_condition(deployment: &MachineDeployment, replicas: Replicas) -> Condition {
    let required_count = RolloutLimits::from_deployment(deployment)
        .map_or(replicas.desired, |limits| limits.min_available());
    let unavailable_condition = Condition::from_bool(names::AVAILABLE, false, reason::AVAILABLE);
    match replicas.count_available_machines() {
        _ if deployment.is_deleting() => unavailable_condition.with_message("Deletion in progress"),
        available_count if available_count < required_count => unavailable_condition.with_message(
            format!("{available_count} available replicas, at least {required_count} required"),
        ),
        _ => Condition::from_bool(names::AVAILABLE, true, reason::AVAILABLE),
    }
}
