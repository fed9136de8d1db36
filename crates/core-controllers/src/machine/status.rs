//! Computes a Machine's status from its provider objects and its Node.

use std::sync::Arc;

use capyard_api::builtin::Node;
use capyard_api::conditions::names::{self, reason};
use capyard_api::conditions::{ConditionSummary, Reasons};
use capyard_api::contract::ContractObject;
use capyard_api::names::annotation;
use capyard_api::{
    Cluster, Condition, ConditionStatus, HasConditions, Machine, MachineDeployment,
    MachineHealthCheck, MachinePhase, MachineSet, NodeRef, Resource,
};
use capyard_controller_util::cluster::is_unreachable_past_timeout;
use capyard_controller_util::outdated_fields::OutdatedFields;
use capyard_controller_util::readiness::set_summary_conditions;
use capyard_runtime::{ReconcileContext, ReconcileError, ReconcileResult};

use super::{delete, drain, node};
use crate::diagnosis;
use crate::machine_template::find_outdated_fields;
use crate::node_deletion::{build_owner_deleting_condition, is_deleting_node};
use crate::provider_objects::{build_bootstrap_ready_condition, mirror_ready_condition};

pub(super) fn update_status(
    machine: &mut Machine,
    outcome: &ReconcileResult,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let config = machine
        .spec
        .bootstrap
        .config_ref
        .as_ref()
        .map(|reference| cx.get_provider_object(machine.namespace(), reference))
        .transpose()?
        .flatten();
    let infrastructure =
        cx.get_provider_object(machine.namespace(), &machine.spec.infrastructure_ref)?;
    record_provider_status(machine, config.as_deref(), infrastructure.as_deref());

    let mut conditions = vec![
        build_bootstrap_ready_condition(&machine.spec.bootstrap, config.as_deref()),
        mirror_ready_condition(
            names::INFRASTRUCTURE_READY,
            &machine.spec.infrastructure_ref,
            infrastructure.as_deref(),
            machine.is_infrastructure_provisioned(),
        ),
    ];
    conditions.extend(observe_node(machine, cx)?);
    conditions.extend(build_worker_up_to_date_condition(machine, cx)?);
    conditions.push(Condition::new(names::UPDATING, false, "NotUpdating"));
    conditions.push(build_owner_deleting_condition(machine, outcome, cx));
    for condition in conditions {
        cx.set_condition(machine, condition);
    }
    remove_stale_health_conditions(machine, cx)?;
    set_summary_conditions(machine, cx);

    record_deletion_step(machine, outcome, cx);
    let phase = Some(compute_phase(machine));
    if machine.status.phase != phase {
        machine.status.phase = phase;
        machine.status.last_updated = Some(cx.now());
    }
    check_blockers(machine, [config, infrastructure], cx)
}

/// Mirrors the blockers of the provider objects and the Node onto the Machine, where users look
/// first.
fn check_blockers(
    machine: &Machine,
    provider_objects: [Option<Arc<ContractObject>>; 2],
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let cluster = cx.get::<Cluster>(machine.namespace(), &machine.spec.cluster_name)?;
    let Some(cluster) =
        cluster.filter(|cluster| cluster.is_infrastructure_provisioned() && !machine.is_deleting())
    else {
        return Ok(());
    };
    for object in provider_objects.iter().flatten() {
        if let Some(blocker) = diagnosis::find_object_blocker(object) {
            return Err(ReconcileError::Blocked(blocker));
        }
        if machine.spec.provider_id.is_none()
            && (machine.is_control_plane() || cluster.is_control_plane_initialized())
        {
            diagnosis::check_has_controller(machine, object, cx)?;
        }
    }
    if machine.spec.provider_id.is_some() {
        diagnosis::check_node(machine, &cluster, cx)
    } else {
        Ok(())
    }
}

fn record_provider_status(
    machine: &mut Machine,
    config: Option<&ContractObject>,
    infrastructure: Option<&ContractObject>,
) {
    let status = &mut machine.status;
    if machine.spec.bootstrap.data_secret_name.is_some() {
        status.initialization.bootstrap_data_secret_created = Some(true);
    }
    if let Some(infrastructure) = infrastructure {
        status.addresses = infrastructure.addresses();
        status.failure_domain = infrastructure.failure_domain().map(Into::into);
        if infrastructure.is_provisioned() && machine.spec.provider_id.is_some() {
            status.initialization.infrastructure_provisioned = Some(true);
        }
    }
    let sources = [Some(&machine.metadata), config.map(Resource::meta)];
    let expiry = sources
        .into_iter()
        .flatten()
        .find_map(|metadata| metadata.annotation(annotation::CERTIFICATES_EXPIRY));
    status.certificates_expiry_date = expiry.and_then(|expiry| expiry.parse().ok());
}

/// Sets `status.nodeRef`, `status.nodeInfo` and `status.version`, and returns the `NodeHealthy` and
/// `NodeReady` conditions. Returns none during a short outage, so that the stored conditions
/// stay.
fn observe_node(
    machine: &mut Machine,
    cx: &mut ReconcileContext,
) -> Result<Vec<Condition>, ReconcileError> {
    let build_conditions = |status: ConditionStatus, reason: &str, message: &str| {
        [names::NODE_HEALTHY, names::NODE_READY]
            .map(|name| Condition::new(name, status, reason).with_message(message))
            .to_vec()
    };
    let cluster = cx.get::<Cluster>(machine.namespace(), &machine.spec.cluster_name)?;
    let (Some(cluster), Some(provider_id)) = (cluster, machine.spec.provider_id.clone()) else {
        let message = format!(
            "Waiting for {} to report its provider ID",
            machine.spec.infrastructure_ref.kind
        );
        return Ok(build_conditions(
            ConditionStatus::Unknown,
            reason::INSPECTION_FAILED,
            &message,
        ));
    };
    let node_result: Result<Option<Arc<Node>>, ReconcileError> =
        cx.get_workload_cluster(&cluster).and_then(|workload| {
            node::find_machine_node(machine, &provider_id, &cluster, &workload, cx)
        });
    Ok(match (node_result, machine.node_name()) {
        (Ok(Some(node)), _) => {
            machine.status.node_ref = Some(NodeRef {
                name: node.name().into(),
            });
            machine.status.node_info.clone_from(&node.status.node_info);
            machine.status.version = node
                .status
                .node_info
                .as_ref()
                .map(|node_info| node_info.kubelet_version.clone())
                .filter(|version| (1..=256).contains(&version.len()));
            vec![
                build_node_healthy_condition(&node),
                build_node_ready_condition(&node),
            ]
        }
        (Ok(None), Some(name)) => build_conditions(
            ConditionStatus::False,
            "NodeDeleted",
            &format!("Node {name} has been deleted"),
        ),
        (Ok(None), None) => build_conditions(
            ConditionStatus::Unknown,
            "NodeDoesNotExist",
            &format!("Waiting for a Node with the provider ID {provider_id}"),
        ),
        (Err(ReconcileError::CacheNotSynced), _) => return Err(ReconcileError::CacheNotSynced),
        (Err(_), Some(_)) if !is_unreachable_past_timeout(&cluster, cx) => Vec::new(),
        (Err(error), _) => build_conditions(
            ConditionStatus::Unknown,
            reason::CONNECTION_DOWN,
            &error.to_string(),
        ),
    })
}

fn convert_node_condition(node: &Node, name: &str) -> Option<Condition> {
    node.condition(name).map(|condition| {
        Condition::new(name, condition.status, &condition.reason).with_message(&condition.message)
    })
}

fn build_node_ready_condition(node: &Node) -> Condition {
    let mut summary = ConditionSummary::default();
    summary.add_condition("Node.Ready", convert_node_condition(node, "Ready").as_ref());
    summary.into_condition(
        names::NODE_READY,
        Reasons("NodeReady", "NodeNotReady", "NodeReadyUnknown"),
    )
}

fn build_node_healthy_condition(node: &Node) -> Condition {
    let mut summary = ConditionSummary::default();
    summary.add_condition("Node.Ready", convert_node_condition(node, "Ready").as_ref());
    if node.is_uninitialized() {
        summary.add_condition(
            "Node",
            Some(
                &Condition::new("", false, "Uninitialized")
                    .with_message("Waiting for a cloud controller"),
            ),
        );
    }
    for pressure in ["MemoryPressure", "DiskPressure", "PIDPressure"] {
        summary.add_with_healthy_status(
            &format!("Node.{pressure}"),
            convert_node_condition(node, pressure).as_ref(),
            ConditionStatus::False,
        );
    }
    summary.into_condition(
        names::NODE_HEALTHY,
        Reasons("NodeHealthy", "NodeNotHealthy", "NodeHealthyUnknown"),
    )
}

/// Builds `UpToDate`, or returns `None` if a controller other than a MachineSet sets it. A Machine
/// without a MachineDeployment has no outdated fields.
fn build_worker_up_to_date_condition(
    machine: &Machine,
    cx: &mut ReconcileContext,
) -> Result<Option<Condition>, ReconcileError> {
    if machine
        .metadata
        .controller()
        .is_some_and(|owner| !owner.has_kind(&MachineSet::KIND))
    {
        return Ok(None);
    }
    let Some(set) = cx.get_owner::<MachineSet>(machine)? else {
        return Ok(Some(
            OutdatedFields::default().to_machine_condition(machine),
        ));
    };
    let deployment = cx.get_owner::<MachineDeployment>(set.as_ref())?;
    let outdated_fields = deployment
        .map(|deployment| find_outdated_fields(&deployment, &set, cx))
        .unwrap_or_default();
    Ok(Some(
        OutdatedFields(outdated_fields).to_machine_condition(machine),
    ))
}

/// Removes the health check conditions if no MachineHealthCheck selects `machine` any more.
fn remove_stale_health_conditions(
    machine: &mut Machine,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    if machine
        .conditions()
        .get(names::HEALTH_CHECK_SUCCEEDED)
        .is_some()
        && !machine.is_deleting()
        && let Some(cluster) = cx.get::<Cluster>(machine.namespace(), &machine.spec.cluster_name)?
        && !cx
            .list_by_cluster::<MachineHealthCheck>(&cluster)?
            .iter()
            .any(|check| check.selects(machine))
    {
        for name in [
            names::HEALTH_CHECK_SUCCEEDED,
            names::OWNER_REMEDIATED,
            names::EXTERNALLY_REMEDIATED,
        ] {
            machine.conditions_mut().remove(name);
        }
    }
    Ok(())
}

/// Records when the current deletion step started, from which its timeout counts. If a move loses
/// these times, the deletion only waits longer.
fn record_deletion_step(machine: &mut Machine, outcome: &ReconcileResult, cx: &ReconcileContext) {
    let is_last_step = is_deleting_node(&*machine);
    let deletion = &mut machine.status.deletion;
    let start_time = match outcome.as_ref().err().map(|error| error.reason_or("")) {
        _ if is_last_step => &mut deletion.node_deletion_start_time,
        Some(delete::PRE_DRAIN_HOOK_REASON) => &mut deletion.wait_for_pre_drain_hook_start_time,
        Some(drain::DRAINING) => &mut deletion.node_drain_start_time,
        // An error without a reason, such as a rejected cordon, starts the drain timeout.
        Some("")
            if machine.metadata.is_deleting()
                && matches!(
                    outcome,
                    Err(ReconcileError::Blocked(_)
                        | ReconcileError::Failed(_)
                        | ReconcileError::Unreachable(_))
                ) =>
        {
            &mut deletion.node_drain_start_time
        }
        Some(delete::VOLUME_DETACH_REASON) => &mut deletion.wait_for_node_volume_detach_start_time,
        Some(delete::PRE_TERMINATE_HOOK_REASON) => {
            &mut deletion.wait_for_pre_terminate_hook_start_time
        }
        _ => return,
    };
    start_time.get_or_insert(cx.now());
}

fn compute_phase(machine: &Machine) -> MachinePhase {
    match &machine.spec {
        _ if machine.is_deleting() => MachinePhase::Deleting,
        _ if machine.node_name().is_some() && machine.is_infrastructure_provisioned() => {
            MachinePhase::Running
        }
        spec if spec.provider_id.is_some() => MachinePhase::Provisioned,
        spec if spec.bootstrap.data_secret_name.is_some() => MachinePhase::Provisioning,
        _ => MachinePhase::Pending,
    }
}

/// Returns whether a status update can be debounced: the Machine has no Node or is being deleted,
/// and no field that a provider, hook or timeout reads has changed.
pub(super) fn is_progress_only(stored: &Machine, updated: &Machine) -> bool {
    let (before, after) = (&stored.status, &updated.status);
    (updated.node_name().is_none() || updated.is_deleting())
        && stored.is_infrastructure_provisioned() == updated.is_infrastructure_provisioned()
        && stored.has_failed() == updated.has_failed()
        && (&before.node_ref, &before.addresses, &before.deletion)
            == (&after.node_ref, &after.addresses, &after.deletion)
}
