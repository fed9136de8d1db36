//! Evaluates one Machine against one MachineHealthCheck.

use capyard_api::builtin::Node;
use capyard_api::conditions::names::{CONTROL_PLANE_INITIALIZED, INFRASTRUCTURE_READY, reason};
use capyard_api::names::annotation;
use capyard_api::{
    Cluster, Condition, ConditionStatus, HasConditions, HealthChecks, Machine, Resource,
};
use jiff::Timestamp;

use super::expressions::ExpressionResult;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum HealthCheckResult {
    Healthy,
    /// The Machine has not started, or has been unhealthy for less than the timeout.
    Pending,
    Unhealthy {
        reason: &'static str,
        message: String,
    },
}

pub(super) struct HealthCheckTarget<'a> {
    pub cluster: &'a Cluster,
    pub machine: &'a Machine,
    pub node: Option<&'a Node>,
    pub expression_result: &'a ExpressionResult,
}

impl HealthCheckTarget<'_> {
    /// Evaluates `checks`. `has_elapsed` returns whether a number of seconds has passed since a
    /// timestamp.
    pub(super) fn evaluate_checks(
        &self,
        checks: &HealthChecks,
        mut has_elapsed: impl FnMut(Timestamp, i32) -> bool,
    ) -> HealthCheckResult {
        let Self {
            cluster,
            machine,
            node,
            expression_result,
        } = *self;
        let build_unhealthy = |reason, message| HealthCheckResult::Unhealthy { reason, message };
        if machine
            .metadata
            .annotation(annotation::REMEDIATE_MACHINE)
            .is_some()
        {
            return build_unhealthy(
                "HasRemediateAnnotation",
                format!(
                    "The Machine has the annotation {}",
                    annotation::REMEDIATE_MACHINE
                ),
            );
        }
        // The Machine cannot have a Node before the cluster's infrastructure and control plane
        // exist.
        if !cluster.is_infrastructure_provisioned()
            || !cluster.is_control_plane_initialized() && !machine.is_control_plane()
        {
            return HealthCheckResult::Pending;
        }
        // The provider applies its own timeout to a host restart.
        if machine
            .conditions()
            .get(INFRASTRUCTURE_READY)
            .is_some_and(|ready| ready.reason == reason::HOST_RESTARTED)
        {
            return HealthCheckResult::Pending;
        }

        if let ExpressionResult::Matched(messages) = expression_result {
            return build_unhealthy("UnhealthyMachine", messages.join("; "));
        }

        // Each entry is a condition reason, a description, a start time and a timeout in seconds.
        let mut failures = Vec::new();
        for check in &checks.unhealthy_machine_conditions {
            let matching_condition = machine
                .conditions()
                .get(&check.name)
                .filter(|condition| condition.status == check.status);
            let description = format!("The Machine's {} has been {:?}", check.name, check.status);
            failures.extend(matching_condition.map(|condition| {
                (
                    "UnhealthyMachine",
                    description,
                    condition.last_transition_time,
                    check.timeout_seconds,
                )
            }));
        }
        match (node, machine.node_name()) {
            (Some(node), _) => {
                failures.extend(checks.unhealthy_node_conditions.iter().filter_map(|check| {
                    let matching_condition = node
                        .condition(&check.name)
                        .filter(|condition| format!("{:?}", condition.status) == check.status)?;
                    let description =
                        format!("The Node's {} has been {}", check.name, check.status);
                    Some((
                        "UnhealthyNode",
                        description,
                        matching_condition.last_transition_time.unwrap_or_default(),
                        check.timeout_seconds,
                    ))
                }))
            }
            (None, Some(name)) => failures.push((
                "NodeDeleted",
                format!("Node {name} has been deleted"),
                Timestamp::MIN,
                0,
            )),
            (None, None) => {
                let timeout = Some(checks.node_startup_timeout_seconds.unwrap_or(600))
                    .filter(|timeout| *timeout > 0);
                failures.extend(timeout.map(|timeout| {
                    (
                        "NodeStartupTimeout",
                        "The Machine has had no Node".into(),
                        self.get_startup_time(),
                        timeout,
                    )
                }));
            }
        }
        match failures
            .iter()
            .find(|(_, _, since, timeout)| has_elapsed(*since, *timeout))
        {
            Some((reason, description, _, 0)) => build_unhealthy(reason, description.clone()),
            Some((reason, description, _, timeout)) => {
                build_unhealthy(reason, format!("{description} for more than {timeout} s"))
            }
            None if failures.is_empty()
                && node.is_some()
                && *expression_result == ExpressionResult::NoMatch =>
            {
                HealthCheckResult::Healthy
            }
            None => HealthCheckResult::Pending,
        }
    }

    /// Returns when the last prerequisite for a Node was met. The startup timeout counts from then.
    fn get_startup_time(&self) -> Timestamp {
        let (cluster, machine) = (self.cluster.conditions(), self.machine.conditions());
        let prerequisites = [
            cluster.get(INFRASTRUCTURE_READY),
            cluster.get(CONTROL_PLANE_INITIALIZED),
            machine.get(INFRASTRUCTURE_READY),
        ];
        let met_prerequisites = prerequisites
            .into_iter()
            .flatten()
            .filter(|condition: &&Condition| condition.status == ConditionStatus::True);
        met_prerequisites
            .map(|condition| condition.last_transition_time)
            .chain(self.machine.meta().creation_timestamp)
            .max()
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Returns the reason of the result when all conditions have lasted 100 s.
    fn evaluate_reason(
        checks: Value,
        has_had_node: bool,
        node_ready: Option<&str>,
    ) -> &'static str {
        let mut cluster = Cluster::default();
        cluster.status.initialization = from_value(
            json!({ "infrastructureProvisioned": true, "controlPlaneInitialized": true }),
        )
        .unwrap();
        let mut machine = Machine::default();
        machine.status.node_ref = has_had_node.then(Default::default);
        machine.status.conditions = [Condition::new("Disk", false, "")].into_iter().collect();
        let node = node_ready.map(|status| {
            from_value(
                json!({ "status": { "conditions": [{ "type": "Ready", "status": status }] } }),
            )
            .unwrap()
        });
        let target = HealthCheckTarget {
            cluster: &cluster,
            machine: &machine,
            node: node.as_ref(),
            expression_result: &ExpressionResult::NoMatch,
        };
        match target.evaluate_checks(&from_value(checks).unwrap(), |_, seconds| seconds <= 100) {
            HealthCheckResult::Healthy => "healthy",
            HealthCheckResult::Pending => "pending",
            HealthCheckResult::Unhealthy { reason, .. } => reason,
        }
    }

    fn build_node_check(timeout_seconds: i32) -> Value {
        let condition =
            json!({ "type": "Ready", "status": "Unknown", "timeoutSeconds": timeout_seconds });
        json!({ "unhealthyNodeConditions": [condition] })
    }

    #[test]
    fn machine_is_not_evaluated_while_it_boots_after_host_restart() {
        let mut cluster = Cluster::default();
        cluster.status.initialization = from_value(
            json!({ "infrastructureProvisioned": true, "controlPlaneInitialized": true }),
        )
        .unwrap();
        let is_unhealthy = |infrastructure_reason| {
            let mut machine = Machine::default();
            machine.status.conditions = [Condition::new(
                INFRASTRUCTURE_READY,
                false,
                infrastructure_reason,
            )]
            .into_iter()
            .collect();
            let target = HealthCheckTarget {
                cluster: &cluster,
                machine: &machine,
                node: None,
                expression_result: &ExpressionResult::NoMatch,
            };
            matches!(
                target.evaluate_checks(&HealthChecks::default(), |_, _| true),
                HealthCheckResult::Unhealthy { .. }
            )
        };
        assert_eq!(
            [reason::HOST_RESTARTED, reason::FAILED].map(is_unhealthy),
            [false, true]
        );
    }

    #[test]
    fn applies_node_condition_after_timeout() {
        assert_eq!(
            evaluate_reason(build_node_check(60), true, Some("False")),
            "healthy"
        );
        assert_eq!(
            evaluate_reason(build_node_check(60), true, Some("Unknown")),
            "UnhealthyNode"
        );
        assert_eq!(
            evaluate_reason(build_node_check(300), true, Some("Unknown")),
            "pending"
        );
    }

    #[test]
    fn reports_deleted_node_immediately() {
        assert_eq!(
            evaluate_reason(build_node_check(300), true, None),
            "NodeDeleted"
        );
    }

    #[test]
    fn applies_machine_condition_after_timeout() {
        let condition = json!({ "type": "Disk", "status": "False", "timeoutSeconds": 9 });
        let checks = json!({ "unhealthyMachineConditions": [condition] });
        assert_eq!(
            evaluate_reason(checks, true, Some("True")),
            "UnhealthyMachine"
        );
    }

    #[test]
    fn applies_startup_timeout_unless_zero() {
        let reasons = [90, 600, 0].map(|timeout| {
            evaluate_reason(json!({ "nodeStartupTimeoutSeconds": timeout }), false, None)
        });
        assert_eq!(reasons, ["NodeStartupTimeout", "pending", "pending"]);
    }
}
