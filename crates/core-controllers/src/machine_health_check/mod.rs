//! The MachineHealthCheck controller. It only evaluates health and requests remediation, which the
//! Machine's owner or a provider performs.

mod evaluation;
pub(crate) mod expressions;

use std::sync::Arc;

use capyard_api::builtin::{Node, Secret};
use capyard_api::conditions::format_name_list;
use capyard_api::conditions::names::{
    EXTERNALLY_REMEDIATED, HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED, REMEDIATION_ALLOWED,
};
use capyard_api::contract::ContractObject;
use capyard_api::names::label;
use capyard_api::{
    Cluster, Condition, HasConditions, Kind, Machine, MachineHealthCheck, ObjectMeta, ProviderRef,
    RemediationTrigger, Resource,
};
use capyard_controller_util::machine_factory::ProviderTemplate;
use capyard_controller_util::ownership::{set_owner, set_template_owner};
use capyard_controller_util::remediation::needs_remediation;
use capyard_controller_util::replicas::count_items;
use capyard_findings::codes::REPAIR_HELD;
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};
use jiff::Timestamp;

use self::evaluation::{HealthCheckResult, HealthCheckTarget};
use self::expressions::evaluate_expressions;

pub(crate) struct MachineHealthCheckReconciler;

/// The results of one MachineHealthCheck, from which its status is computed.
pub(crate) struct HealthSummary {
    target_names: Vec<String>,
    healthy_count: i32,
    unhealthy_names: Vec<String>,
    /// How many more Machines may become unhealthy. `None` while `triggerIf` suspends remediation.
    remediations_allowed: Option<i32>,
}

impl Controller for MachineHealthCheckReconciler {
    type Object = MachineHealthCheck;
    type Output = HealthSummary;

    fn declare_access(&self) -> Access {
        Access::default()
            .adopt::<MachineHealthCheck>()
            .manage_providers()
            .patch_status::<Machine>()
            .read::<Cluster>()
            .read::<Secret>()
    }

    fn reconcile(
        &self,
        check: &MachineHealthCheck,
        cx: &mut ReconcileContext,
    ) -> Result<HealthSummary, ReconcileError> {
        let cluster = cx.get_required::<Cluster>(check.namespace(), &check.spec.cluster_name)?;
        cx.ensure_not_paused(Some(&cluster), check)?;
        set_owner(cx, check, cluster.name(), cluster.to_owner_reference());
        let mut machines = cx.list_by_cluster::<Machine>(&cluster)?;
        machines.retain(|machine| check.selects(machine) && !machine.metadata.is_paused());
        let observation = match NodeObservation::load(&cluster, &machines, cx) {
            Err(stop @ ReconcileError::Unreachable(_)) => {
                // An unreachable cluster gives no health information, so withdraw earlier
                // remediation requests.
                for machine in &machines {
                    record_result(cx, machine, &HealthCheckResult::Pending, None);
                }
                return Err(stop);
            }
            observation => observation?,
        };

        // Evaluate every Machine before returning an error, so that all computations start at once.
        let results: Vec<_> = machines
            .iter()
            .map(|machine| observation.evaluate_machine(machine, check, cx))
            .collect();
        let results = results.into_iter().collect::<Result<Vec<_>, _>>()?;
        let iter_results = || machines.iter().zip(&results);
        let healthy_count = count_items(
            results
                .iter()
                .filter(|result| **result == HealthCheckResult::Healthy),
        );
        let remediations_allowed = count_allowed_remediations(
            &check.spec.remediation.trigger_if,
            count_items(&machines),
            healthy_count,
        );
        let cluster_checks = cx.list_by_cluster::<MachineHealthCheck>(&cluster)?;
        for (machine, result) in iter_results().filter(|_| !cluster.is_deleting()) {
            let is_unhealthy =
                |result: &HealthCheckResult| matches!(result, HealthCheckResult::Unhealthy { .. });
            let is_external = reconcile_external_remediation(
                check,
                &cluster,
                machine,
                result,
                remediations_allowed.is_some(),
                cx,
            )?;
            // Overlapping checks must not overwrite each other's condition. Of those that fail, the
            // first by name writes it.
            let overlapping_checks = cluster_checks
                .iter()
                .filter(|other| other.name() != check.name() && other.selects(machine));
            let mut is_overridden = false;
            for other in overlapping_checks {
                match observation.evaluate_machine(machine, other, cx) {
                    Err(error) if error.is_incomplete() => return Err(error),
                    Ok(other_result) if is_unhealthy(&other_result) => {
                        is_overridden |= !is_unhealthy(result) || other.name() < check.name();
                    }
                    // A check reports its own blocker.
                    _ => {}
                }
            }
            if !is_overridden {
                let remediation_condition = if is_external {
                    EXTERNALLY_REMEDIATED
                } else {
                    OWNER_REMEDIATED
                };
                record_result(
                    cx,
                    machine,
                    result,
                    (is_unhealthy(result) && remediations_allowed.is_some())
                        .then_some(remediation_condition),
                );
            }
        }
        let unhealthy_names = iter_results().filter(|(machine, result)| {
            matches!(result, HealthCheckResult::Unhealthy { .. }) && !machine.is_deleting()
        });
        let unhealthy_names = unhealthy_names
            .map(|(machine, _)| machine.name().into())
            .collect();
        Ok(HealthSummary {
            target_names: machines
                .iter()
                .map(|machine| machine.name().into())
                .collect(),
            healthy_count,
            unhealthy_names,
            remediations_allowed,
        })
    }

    fn update_status(
        &self,
        check: &mut MachineHealthCheck,
        outcome: &ReconcileResult<HealthSummary>,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Ok(HealthSummary {
            target_names,
            healthy_count,
            unhealthy_names,
            remediations_allowed,
        }) = outcome
        else {
            return Ok(());
        };
        let status = &mut check.status;
        status.expected_machines = Some(count_items(target_names));
        status.current_healthy = Some(*healthy_count);
        status.remediations_allowed = Some(remediations_allowed.unwrap_or(0));
        status.targets = target_names.clone();
        if remediations_allowed.is_some() {
            cx.set_condition(
                check,
                Condition::new(REMEDIATION_ALLOWED, true, "RemediationAllowed"),
            );
            return Ok(());
        }
        let cause = format!(
            "{healthy_count} of {} machines are healthy, which is outside spec.remediation.triggerIf",
            target_names.len()
        );
        cx.set_condition(
            check,
            Condition::new(REMEDIATION_ALLOWED, false, "TooManyUnhealthy").with_message(&cause),
        );
        if unhealthy_names.is_empty() {
            return Ok(());
        }
        let cause = format!(
            "Machine {} will not be remediated: {cause}",
            format_name_list(unhealthy_names)
        );
        Err(ReconcileError::blocked(
            REPAIR_HELD,
            cause,
            "look for a common cause; or run `capyard replace`, or raise the limit in spec.remediation.triggerIf",
        ))
    }
}

/// The Nodes of a workload cluster, and the time since which they have been watched continuously.
struct NodeObservation<'a> {
    cluster: &'a Cluster,
    nodes: Vec<Arc<Node>>,
    observed_since: Timestamp,
}

impl<'a> NodeObservation<'a> {
    fn load(
        cluster: &'a Cluster,
        machines: &[Arc<Machine>],
        cx: &mut ReconcileContext,
    ) -> Result<Self, ReconcileError> {
        let has_started = cluster.is_control_plane_initialized()
            || machines.iter().any(|machine| machine.node_name().is_some());
        let (nodes, since) = match cx
            .get_workload_cluster(cluster)
            .and_then(|workload| Ok((workload.list_nodes(cx)?, workload.connected_since())))
        {
            // If the first control-plane Machine never starts, there is no API server to list Nodes
            // from.
            Err(ReconcileError::Unreachable(_)) if !has_started => Default::default(),
            found => found?,
        };
        Ok(Self {
            cluster,
            nodes,
            observed_since: since.max(cx.observed_since()),
        })
    }

    fn evaluate_machine(
        &self,
        machine: &Machine,
        check: &MachineHealthCheck,
        cx: &mut ReconcileContext,
    ) -> Result<HealthCheckResult, ReconcileError> {
        let node: Option<&Node> = self
            .nodes
            .iter()
            .find(|node| Some(&node.spec.provider_id) == machine.spec.provider_id.as_ref())
            .map(AsRef::as_ref);
        let expression_result =
            evaluate_expressions(check, machine, node, self.observed_since, cx)?;
        let target = HealthCheckTarget {
            cluster: self.cluster,
            machine,
            node,
            expression_result: &expression_result,
        };
        Ok(
            target.evaluate_checks(&check.spec.checks, |since, seconds| {
                cx.has_elapsed_or_requeue(since.max(self.observed_since), seconds)
            }),
        )
    }
}

/// Returns how many more Machines may become unhealthy, or `None` if the unhealthy count is outside
/// `trigger`. As in upstream, Machines that have not started count as unhealthy.
fn count_allowed_remediations(
    trigger: &RemediationTrigger,
    total: i32,
    healthy_count: i32,
) -> Option<i32> {
    let range = trigger.unhealthy_in_range.as_ref().map(|range| {
        let (min_count, max_count) = range.trim_matches(['[', ']']).split_once('-')?;
        Some(min_count.parse().ok()?..=max_count.parse().ok()?)
    });
    let resolve_max_count = || {
        trigger
            .unhealthy_less_than_or_equal_to
            .as_ref()
            .map_or(Some(total), |limit| limit.scale_rounding_down(total))
    };
    let range = range.unwrap_or_else(|| Some(0..=resolve_max_count()?))?;
    range
        .contains(&(total - healthy_count))
        .then(|| range.end() - (total - healthy_count))
}

/// Writes `result` to the Machine's conditions. `remediation_condition` is the type of the
/// condition that requests remediation, or `None` to withdraw any request.
fn record_result(
    cx: &mut ReconcileContext,
    machine: &Machine,
    result: &HealthCheckResult,
    remediation_condition: Option<&str>,
) {
    let mut updated_machine = machine.clone();
    match result {
        _ if machine.is_deleting() => return,
        HealthCheckResult::Healthy => cx.set_condition(
            &mut updated_machine,
            Condition::new(HEALTH_CHECK_SUCCEEDED, true, "HealthCheckSucceeded"),
        ),
        HealthCheckResult::Pending => {}
        HealthCheckResult::Unhealthy { reason, message } => {
            cx.set_condition(
                &mut updated_machine,
                Condition::new(HEALTH_CHECK_SUCCEEDED, false, reason).with_message(message),
            );
        }
    }
    // A provider whose remediation has failed also sets `OwnerRemediated`, which must be kept.
    if remediation_condition.is_none() || !needs_remediation(machine, cx) {
        updated_machine.conditions_mut().remove(OWNER_REMEDIATED);
    }
    if remediation_condition != Some(EXTERNALLY_REMEDIATED) {
        updated_machine
            .conditions_mut()
            .remove(EXTERNALLY_REMEDIATED);
    }
    if let Some(remediation_condition) = remediation_condition.filter(|remediation_condition| {
        !updated_machine.conditions().is_false(remediation_condition)
    }) {
        cx.set_condition(
            &mut updated_machine,
            Condition::new(remediation_condition, false, "WaitingForRemediation")
                .with_message("Waiting for remediation"),
        );
    }
    updated_machine.update_legacy_status();
    cx.patch_status(machine, |machine| *machine = updated_machine);
}

/// Creates or deletes the provider's remediation request, which has the Machine's name. The
/// provider remediates while it exists. Returns whether `check` has a remediation template.
fn reconcile_external_remediation(
    check: &MachineHealthCheck,
    cluster: &Cluster,
    machine: &Machine,
    result: &HealthCheckResult,
    is_allowed: bool,
    cx: &mut ReconcileContext,
) -> Result<bool, ReconcileError> {
    let Some(template) = &check.spec.remediation.template_ref else {
        return Ok(false);
    };
    let api_group = Kind::split_api_version(&template.api_version).0.into();
    let template = ProviderRef {
        api_group,
        kind: template.kind.clone(),
        name: template.name.clone(),
    };
    set_template_owner(cx, cluster, &template)?;
    let ProviderTemplate {
        kind,
        metadata,
        spec,
    } = ProviderTemplate::load(cx, cluster.namespace(), &template)?;
    let request = ProviderRef {
        kind: kind.name.to_string(),
        name: machine.name().into(),
        ..template
    };
    match (
        result,
        cx.get_provider_object(cluster.namespace(), &request)?,
    ) {
        (HealthCheckResult::Healthy, Some(request)) => cx.delete(request.as_ref()),
        (HealthCheckResult::Unhealthy { .. }, None) if is_allowed && !machine.is_deleting() => {
            let identity = ObjectMeta::new(cluster.namespace(), machine.name());
            let metadata = ObjectMeta {
                labels: metadata.labels,
                annotations: metadata.annotations,
                ..identity
            };
            let metadata = metadata
                .with_label(label::CLUSTER_NAME, cluster.name())
                .with_owner(machine.to_owner_reference());
            cx.create(&ContractObject {
                kind,
                metadata,
                spec,
                ..ContractObject::default()
            });
        }
        _ => {}
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// Evaluates `trigger` for 10 Machines, of which 0, 2, 4 and 5 are unhealthy.
    fn evaluate_trigger(trigger: serde_json::Value) -> [Option<i32>; 4] {
        let trigger = from_value(trigger).unwrap();
        [10, 8, 6, 5].map(|healthy_count| count_allowed_remediations(&trigger, 10, healthy_count))
    }

    #[test]
    fn allows_all_remediations_by_default() {
        assert_eq!(evaluate_trigger(json!({})), [10, 8, 6, 5].map(Some));
    }

    #[test]
    fn rounds_percentage_down() {
        let trigger = json!({ "unhealthyLessThanOrEqualTo": "45%" });
        assert_eq!(evaluate_trigger(trigger), [Some(4), Some(2), Some(0), None]);
    }

    #[test]
    fn range_overrides_limit() {
        let trigger = json!({ "unhealthyLessThanOrEqualTo": 0, "unhealthyInRange": "[1-4]" });
        assert_eq!(evaluate_trigger(trigger), [None, Some(2), Some(0), None]);
    }
}
