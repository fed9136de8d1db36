//! Computes the status of a control plane, and the conditions that it sets on its Machines.

use std::sync::Arc;

use capyard_api::builtin::Secret;
use capyard_api::conditions::ConditionSummary;
use capyard_api::conditions::names::{self, reason};
use capyard_api::names::{label, secret};
use capyard_api::{Cluster, Condition, ConditionStatus, HasConditions, Machine, Resource};
use capyard_controller_util::cluster::is_unreachable_past_timeout;
use capyard_controller_util::outdated_fields::OutdatedFields;
use capyard_controller_util::readiness::refresh_summary_conditions;
use capyard_controller_util::replicas::Replicas;
use capyard_etcd::Members;
use capyard_runtime::{ReconcileContext, ReconcileError, ReconcileResult};

use crate::observation::{get_members, list_outdated_fields, list_readiness_gates};
use crate::remediation::find_last_remediation;
use crate::{ControlPlane, ControlPlaneScope, ControlPlaneSpec, ControlPlaneStatus, Distribution};

type MembersResult = Result<Option<Members>, ReconcileError>;

pub(crate) fn update_status<D: Distribution>(
    distribution: &D,
    object: &mut D::ControlPlane,
    outcome: &ReconcileResult,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let cluster = cx.get_owner::<Cluster>(object)?.unwrap_or_default();
    let mut scope = ControlPlaneScope::load(&*object, &cluster, cx)?;
    let desired = object.get_desired_spec();
    let members = get_members(distribution, &scope, cx);
    if let Err(error) = &members
        && error.is_incomplete()
    {
        return Err(error.clone());
    }
    scope.machines = scope
        .machines
        .iter()
        .map(|machine| update_machine_status(distribution, &scope, &desired, machine, &members, cx))
        .collect::<Result<_, _>>()?;

    let components = distribution.list_health_condition_types(object);
    let mut conditions = vec![
        build_available_condition(&scope, &components, &members),
        build_certificates_condition(object.namespace(), &cluster, cx)?,
        Condition::from_bool(
            names::INITIALIZED,
            scope.is_initialized(),
            reason::INITIALIZED,
        ),
    ];
    conditions.extend(build_etcd_cluster_condition(&scope, &members));
    conditions.push(build_components_condition(&scope.machines, &components));

    let is_initialized = scope.is_initialized();
    let last_remediation = find_last_remediation(&scope);
    let machines = scope.machines;
    let replicas = Replicas {
        machines: &machines,
        desired: desired.replicas,
    };
    conditions.push(replicas.build_rolling_out_condition());
    conditions.extend(replicas.build_conditions(object, outcome.as_ref().err()));
    for condition in conditions {
        cx.set_condition(object, condition);
    }
    let selector = format!(
        "{}={},{}",
        label::CLUSTER_NAME,
        cluster.name(),
        label::CONTROL_PLANE
    );
    object.set_status(&ControlPlaneStatus {
        replicas,
        selector,
        is_initialized,
        last_remediation,
    });
    Ok(())
}

/// Sets the control plane's conditions on `machine`, and returns the updated Machine.
fn update_machine_status<D: Distribution>(
    distribution: &D,
    scope: &ControlPlaneScope<D::ControlPlane>,
    desired: &ControlPlaneSpec,
    machine: &Machine,
    members: &MembersResult,
    cx: &mut ReconcileContext,
) -> Result<Arc<Machine>, ReconcileError> {
    let build_gate_conditions = |status: ConditionStatus, reason, message: &str| -> Vec<_> {
        let gates = list_readiness_gates(distribution, scope.control_plane);
        gates
            .into_iter()
            .map(|gate| Condition::new(gate, status, reason).with_message(message))
            .collect()
    };
    let mut conditions = if machine.is_deleting() {
        build_gate_conditions(ConditionStatus::False, "Deleting", "Machine is deleting")
    } else if machine.node_name().is_none() {
        build_gate_conditions(
            ConditionStatus::Unknown,
            reason::INSPECTION_FAILED,
            "Waiting for a Node",
        )
    } else {
        match distribution.get_health_conditions(scope, machine, cx) {
            Ok(conditions) => conditions
                .into_iter()
                .chain(build_member_condition(machine, members))
                .collect(),
            Err(error) if error.is_incomplete() => return Err(error),
            // Keep the previous conditions during a short connection loss.
            Err(_) if !is_unreachable_past_timeout(scope.cluster, cx) => Vec::new(),
            Err(error) => build_gate_conditions(
                ConditionStatus::Unknown,
                reason::CONNECTION_DOWN,
                &error.to_string(),
            ),
        }
    };
    let outdated_fields = list_outdated_fields(distribution, scope, desired, machine, cx)?;
    conditions.push(OutdatedFields(outdated_fields).to_machine_condition(machine));

    let mut updated = machine.clone();
    for condition in conditions {
        cx.set_condition(&mut updated, condition);
    }
    refresh_summary_conditions(machine, &mut updated, cx);
    updated.update_legacy_status();
    if machine.node_name().is_some() || has_condition_changes(machine, &updated) {
        cx.replace_status(machine, &updated);
    }
    Ok(Arc::new(updated))
}

/// Whether the status of a Machine with no Node needs a write. Its spec changes twice in that
/// phase, and a new `observedGeneration` alone does not justify a write. Nothing is written until
/// the Machine controller has stored its first, debounced status.
fn has_condition_changes(stored_machine: &Machine, updated_machine: &Machine) -> bool {
    let stored_conditions = stored_machine.conditions();
    let is_changed = |condition: &Condition| {
        stored_conditions
            .get(&condition.name)
            .is_none_or(|old| !old.has_same_state(condition))
    };
    stored_conditions.get(names::READY).is_some()
        && updated_machine.conditions().iter().any(is_changed)
}

fn build_member_condition(machine: &Machine, members: &MembersResult) -> Option<Condition> {
    const CONDITION_TYPE: &str = names::ETCD_MEMBER_HEALTHY;
    let error_message = match members {
        Ok(members) => members.as_ref()?.find_health_error(machine),
        Err(error) => {
            return Some(
                Condition::new(
                    CONDITION_TYPE,
                    ConditionStatus::Unknown,
                    reason::INSPECTION_FAILED,
                )
                .with_message(error.to_string()),
            );
        }
    };
    Some(
        Condition::from_bool(CONDITION_TYPE, error_message.is_none(), reason::HEALTHY)
            .with_message(error_message.unwrap_or_default()),
    )
}

fn build_etcd_cluster_condition<C>(
    scope: &ControlPlaneScope<C>,
    members: &MembersResult,
) -> Option<Condition> {
    const CONDITION_TYPE: &str = names::ETCD_CLUSTER_HEALTHY;
    let members = match members {
        Ok(members) => members.as_ref()?,
        Err(error) => {
            return Some(
                Condition::new(
                    CONDITION_TYPE,
                    ConditionStatus::Unknown,
                    reason::INSPECTION_FAILED,
                )
                .with_message(error.to_string()),
            );
        }
    };
    let mut summary = ConditionSummary::default();
    for machine in &scope.machines {
        summary.add_condition(
            &machine.display_name(),
            machine.conditions().get(names::ETCD_MEMBER_HEALTHY),
        );
    }
    for orphan in members.list_orphaned_members(&scope.machines) {
        let condition = Condition::from_bool(CONDITION_TYPE, false, reason::HEALTHY)
            .with_message("Has no matching Machine");
        summary.add_condition(
            &format!("Member {:x} {}", orphan.id, orphan.name),
            Some(&condition),
        );
    }
    Some(summary.into_condition(CONDITION_TYPE, reason::HEALTHY))
}

fn build_components_condition(machines: &[Arc<Machine>], components: &[&str]) -> Condition {
    const CONDITION_TYPE: &str = names::CONTROL_PLANE_COMPONENTS_HEALTHY;
    if machines.is_empty() {
        return Condition::new(CONDITION_TYPE, ConditionStatus::Unknown, "HealthUnknown")
            .with_message("There are no Machines");
    }
    let mut summary = ConditionSummary::default();
    for machine in machines {
        let mut machine_summary = ConditionSummary::default();
        machine_summary.add_conditions(machine.conditions(), components);
        summary.add_condition(
            &machine.display_name(),
            Some(&machine_summary.into_condition(CONDITION_TYPE, reason::HEALTHY)),
        );
    }
    summary.into_condition(CONDITION_TYPE, reason::HEALTHY)
}

/// `namespace` is separate because `cluster` is the default value until a Cluster owns the object.
fn build_certificates_condition(
    namespace: &str,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<Condition, ReconcileError> {
    let exists = cx
        .get_metadata::<Secret>(namespace, &secret::format_ca_name(cluster.name()))?
        .is_some();
    Ok(Condition::from_bool(
        names::CERTIFICATES_AVAILABLE,
        exists,
        reason::AVAILABLE,
    ))
}

/// A control plane is available if etcd has a quorum and no alarm, and all `components` are healthy
/// on at least one Machine.
fn build_available_condition<C: ControlPlane>(
    scope: &ControlPlaneScope<C>,
    components: &[&str],
    members: &MembersResult,
) -> Condition {
    let is_healthy = |machine: &Arc<Machine>| {
        components
            .iter()
            .all(|name| machine.conditions().is_true(name))
    };
    let error_message = match members {
        _ if scope.control_plane.is_deleting() => "Deletion in progress".into(),
        _ if !scope.is_initialized() => "Control plane not yet initialized".into(),
        Err(error) => error.to_string(),
        Ok(Some(members)) if !members.alarms.is_empty() => {
            "etcd has an active alarm, and rejects writes".into()
        }
        _ if !scope.machines.iter().any(is_healthy) => {
            "No Machine has all its control-plane components healthy".into()
        }
        _ => String::new(),
    };
    Condition::from_bool(
        names::AVAILABLE,
        error_message.is_empty(),
        reason::AVAILABLE,
    )
    .with_message(error_message)
}
