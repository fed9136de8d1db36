//! The MachineSet controller. It maintains `spec.replicas` identical Machines.

use std::cmp::Reverse;
use std::sync::Arc;

use capyard_api::conditions::names;
use capyard_api::names::{annotation, fnv32, label, to_label_value};
use capyard_api::{
    Cluster, DeletionOrder, HasConditions, LabelSelector, Machine, MachineDeployment, MachineSet,
    Resource,
};
use capyard_controller_util::machine_factory::{MachineFactory, ProviderTemplate};
use capyard_controller_util::ownership::{
    delete_all, ensure_cluster_metadata, set_owner, set_template_owner,
};
use capyard_controller_util::remediation::needs_remediation;
use capyard_controller_util::replicas::Replicas;
use capyard_controller_util::{set_counters, status_debounce};
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

use crate::machine_template::{check_selector_matches_template, find_outdated_fields};
use crate::preflight;

/// Limits Machine creation, so that a mistyped replica count does not flood the work queue and can
/// be corrected in time.
const MAX_CREATES_PER_RECONCILE: usize = 25;

pub(crate) struct MachineSetReconciler;

impl Controller for MachineSetReconciler {
    type Object = MachineSet;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default()
            .adopt::<MachineSet>()
            .manage_providers()
            .manage::<Machine>()
            .watch_with_predicate::<Cluster>()
            .watch_with_predicate::<MachineDeployment>()
    }

    fn reconcile(&self, set: &MachineSet, cx: &mut ReconcileContext) -> Result<(), ReconcileError> {
        let cluster = cx.get::<Cluster>(set.namespace(), &set.spec.cluster_name)?;
        cx.ensure_not_paused(cluster.as_deref(), set)?;
        let machines = cx.list_owned::<Machine>(set)?;
        let factory = create_machine_factory(set);
        for machine in &machines {
            factory.sync_machine(cx, machine)?;
        }
        if set.is_deleting() {
            delete_all(cx, &machines, "Deleting")?;
            cx.remove_finalizer(set, MachineSet::TOPOLOGY_FINALIZER);
            cx.remove_finalizer(set, MachineSet::FINALIZER);
            return Ok(());
        }

        let cluster = cx.get_required::<Cluster>(set.namespace(), &set.spec.cluster_name)?;
        ensure_cluster_metadata(cx, set, &cluster, MachineSet::FINALIZER);
        check_selector_matches_template(&set.spec.selector, &factory.template)?;
        if adopt_orphaned_machines(set, &cluster, cx)? {
            return Ok(());
        }
        let desired_count = usize::try_from(set.replicas()).unwrap_or(0);
        let sorted_machines = sort_by_deletion_priority(&machines, set.spec.deletion.order);
        let (surplus_machines, retained_machines) =
            sorted_machines.split_at(machines.len().saturating_sub(desired_count));
        for machine in surplus_machines {
            cx.delete(machine.as_ref());
        }
        if cluster.is_deleting() || desired_count == 0 {
            return Ok(());
        }
        // With the OnDelete strategy, the new MachineSet replaces the Machines deleted from an old
        // one.
        let is_creation_disabled =
            set.metadata.annotation(annotation::DISABLE_MACHINE_CREATE) == Some("true");
        if !is_creation_disabled {
            scale_up(&factory, &cluster, &machines, desired_count, cx)?;
        }
        remediate_machines(set, &cluster, retained_machines, is_creation_disabled, cx)
    }

    fn can_defer_status(&self, stored: &MachineSet, updated: &MachineSet) -> bool {
        status_debounce::is_progress_only(stored, updated)
    }

    fn update_status(
        &self,
        set: &mut MachineSet,
        outcome: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let replicas = Replicas {
            machines: &cx.list_owned(set)?,
            desired: set.replicas(),
        };
        set.status.selector = set.spec.selector.to_string();
        set_counters!(set.status, replicas);
        for condition in replicas.build_conditions(set, outcome.as_ref().err()) {
            cx.set_condition(set, condition);
        }
        Ok(())
    }
}

fn create_machine_factory(set: &MachineSet) -> MachineFactory<'_, MachineSet> {
    let mut template = set.spec.template.clone();
    template
        .spec
        .cluster_name
        .clone_from(&set.spec.cluster_name);
    let labels = &mut template.metadata.labels;
    labels.insert(label::CLUSTER_NAME.into(), set.spec.cluster_name.clone());
    labels.insert(label::SET_NAME.into(), to_label_value(set.name()));
    labels.extend(
        set.metadata
            .label(label::DEPLOYMENT_NAME)
            .map(|name| (label::DEPLOYMENT_NAME.into(), name.into())),
    );
    MachineFactory {
        owner: set,
        field_manager: "capi-machineset",
        template,
        naming: &set.spec.machine_naming,
        deletion_hook: None,
    }
}

/// Adopts the uncontrolled worker Machines that match the selector. Returns whether there were any.
fn adopt_orphaned_machines(
    set: &MachineSet,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<bool, ReconcileError> {
    let mut orphans = cx.list_by_cluster::<Machine>(cluster)?;
    orphans.retain(|machine| {
        let is_adoptable = machine.metadata.controller().is_none()
            && !machine.is_deleting()
            && !machine.is_control_plane();
        is_adoptable
            && set.spec.selector != LabelSelector::default()
            && set.spec.selector.matches(&machine.metadata.labels)
    });
    for machine in &orphans {
        set_owner(
            cx,
            machine.as_ref(),
            cluster.name(),
            set.to_controller_reference(),
        );
    }
    Ok(!orphans.is_empty())
}

fn scale_up(
    factory: &MachineFactory<MachineSet>,
    cluster: &Cluster,
    machines: &[Arc<Machine>],
    desired_count: usize,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let spec = &factory.template.spec;
    for template in spec
        .bootstrap
        .config_ref
        .iter()
        .chain([&spec.infrastructure_ref])
    {
        set_template_owner(cx, cluster, template)?;
        let kind = ProviderTemplate::resolve_object_kind(cx, template)?;
        factory.delete_orphans(cx, &kind, machines)?;
    }
    if machines.len() < desired_count {
        preflight::run_checks(factory.owner, cluster, cx)?;
        let mut load_template =
            |template| ProviderTemplate::load(cx, cluster.namespace(), template);
        let (bootstrap, infrastructure) = (
            spec.bootstrap
                .config_ref
                .as_ref()
                .map(&mut load_template)
                .transpose()?,
            load_template(&spec.infrastructure_ref)?,
        );
        for _ in (machines.len()..desired_count).take(MAX_CREATES_PER_RECONCILE) {
            factory.create_machine(
                cx,
                bootstrap.as_ref(),
                &infrastructure,
                spec.failure_domain.clone(),
            )?;
        }
    }
    Ok(())
}

/// Deletes the Machines that need remediation, up to the deployment's `maxInFlight` at a time.
fn remediate_machines(
    set: &MachineSet,
    cluster: &Cluster,
    machines: &[Arc<Machine>],
    is_creation_disabled: bool,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let unhealthy_machines: Vec<_> = machines
        .iter()
        .filter(|machine| !machine.is_deleting() && needs_remediation(machine, cx))
        .collect();
    if unhealthy_machines.is_empty() {
        return Ok(());
    }
    let deployment = cx.get_owner::<MachineDeployment>(set)?;
    if !is_creation_disabled {
        // A rollout deletes unhealthy Machines first. Remediating here would recreate outdated
        // Machines.
        if deployment.as_ref().is_some_and(|deployment| {
            deployment.spec.paused != Some(true)
                && !find_outdated_fields(deployment, set, cx).is_empty()
        }) {
            return Ok(());
        }
        preflight::run_checks(set, cluster, cx)?;
    }
    let limit = deployment.and_then(|deployment| {
        deployment
            .spec
            .remediation
            .max_in_flight
            .as_ref()?
            .scale_rounding_up(set.replicas())
    });
    let in_flight = machines.iter().filter(|machine| {
        machine.is_deleting() && machine.conditions().is_false(names::OWNER_REMEDIATED)
    });
    let remaining_quota = limit
        .map_or(usize::MAX, |limit| usize::try_from(limit).unwrap_or(0))
        .saturating_sub(in_flight.count());
    for machine in unhealthy_machines.into_iter().take(remaining_quota) {
        cx.delete(machine.as_ref());
    }
    Ok(())
}

/// Sorts `machines` with those to delete first. The order is deterministic, so consecutive
/// reconciles choose the same Machines.
fn sort_by_deletion_priority(
    machines: &[Arc<Machine>],
    order: Option<DeletionOrder>,
) -> Vec<Arc<Machine>> {
    let mut machines = machines.to_vec();
    machines.sort_by_key(|machine| {
        let created_at = machine
            .metadata
            .creation_timestamp
            .unwrap_or_default()
            .as_second();
        let tiebreaker = match order.unwrap_or(DeletionOrder::Random) {
            DeletionOrder::Oldest => created_at,
            DeletionOrder::Newest => -created_at,
            DeletionOrder::Random => fnv32(machine.name().as_bytes()).into(),
        };
        let is_marked = machine
            .metadata
            .annotation(annotation::DELETE_MACHINE)
            .is_some();
        (
            Reverse((
                machine.is_deleting(),
                is_marked,
                !machine.conditions().is_true(names::AVAILABLE),
            )),
            tiebreaker,
        )
    });
    machines
}

#[cfg(test)]
mod tests {
    use capyard_api::{Condition, ObjectMeta};
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn deletes_terminating_marked_and_unavailable_machines_first() {
        let create_machine = |name: &str, created_at, is_available: bool| {
            let mut machine = Machine {
                metadata: ObjectMeta::new("default", name),
                ..Machine::default()
            };
            machine.metadata.creation_timestamp = Timestamp::from_second(created_at).ok();
            machine.status.conditions = [Condition::new(names::AVAILABLE, is_available, "")]
                .into_iter()
                .collect();
            machine
        };
        let mut marked_machine = create_machine("marked", 5, true);
        marked_machine
            .metadata
            .set_annotation(annotation::DELETE_MACHINE, Some(""));
        let mut deleting_machine = create_machine("deleting", 5, true);
        deleting_machine.metadata.deletion_timestamp = Some(Timestamp::default());
        let machines = [
            create_machine("new", 9, true),
            create_machine("broken", 5, false),
            create_machine("old", 1, true),
            marked_machine,
            deleting_machine,
        ]
        .map(Arc::new);
        let sort_names = |order| {
            sort_by_deletion_priority(&machines, Some(order))
                .iter()
                .map(|machine| machine.name().to_owned())
                .collect::<Vec<_>>()
        };
        assert_eq!(
            sort_names(DeletionOrder::Oldest),
            ["deleting", "marked", "broken", "old", "new"]
        );
        assert_eq!(sort_names(DeletionOrder::Newest)[3..], ["new", "old"]);
    }
}
