//! A Machine's summary conditions, `Ready` and `Available`.

use capyard_api::conditions::ConditionSummary;
use capyard_api::conditions::names::{self, reason};
use capyard_api::{Condition, ConditionStatus, HasConditions, Machine};
use capyard_runtime::ReconcileContext;

/// Recomputes `Ready` and `Available` on `updated_machine` if its readiness gates change them, so
/// that the controller that sets a gate writes all of them in one patch.
pub fn refresh_summary_conditions(
    stored_machine: &Machine,
    updated_machine: &mut Machine,
    cx: &mut ReconcileContext,
) {
    if changes_ready_status(stored_machine, updated_machine) {
        set_summary_conditions(updated_machine, cx);
    }
}

/// Returns whether `updated_machine` changes the status of `Ready`. Returns `false` if
/// `stored_machine` is paused or its `Ready` is already stale, which is left to the Machine
/// controller.
fn changes_ready_status(stored_machine: &Machine, updated_machine: &Machine) -> bool {
    let stored_condition = stored_machine
        .conditions()
        .get(names::READY)
        .filter(|_| !stored_machine.metadata.is_paused());
    stored_condition.is_some_and(|stored_condition| {
        stored_condition.status != build_ready_condition(updated_machine).status
            && stored_condition.has_same_state(&build_ready_condition(stored_machine))
    })
}

/// Sets `Ready` and `Available` from the Machine's other conditions.
pub fn set_summary_conditions(machine: &mut Machine, cx: &mut ReconcileContext) {
    cx.set_condition(machine, build_ready_condition(machine));
    let available_condition = build_available_condition(machine, cx);
    cx.set_condition(machine, available_condition);
}

fn build_ready_condition(machine: &Machine) -> Condition {
    let (conditions, mut summary) = (machine.conditions(), ConditionSummary::default());
    summary.add_with_healthy_status(
        names::DELETING,
        conditions.get(names::DELETING),
        ConditionStatus::False,
    );
    summary.add_conditions(
        conditions,
        &[
            names::BOOTSTRAP_CONFIG_READY,
            names::INFRASTRUCTURE_READY,
            names::NODE_HEALTHY,
        ],
    );
    if let Some(check) = conditions.get(names::HEALTH_CHECK_SUCCEEDED) {
        summary.add_condition(&check.name, Some(check));
    }
    for gate in &machine.spec.readiness_gates {
        summary.add_with_healthy_status(
            &gate.condition_type,
            conditions.get(&gate.condition_type),
            gate.healthy_status(),
        );
    }
    summary.into_condition(names::READY, reason::READY)
}

fn build_available_condition(machine: &Machine, cx: &mut ReconcileContext) -> Condition {
    match machine
        .conditions()
        .get(names::READY)
        .filter(|ready| ready.is_true())
    {
        None => Condition::new(names::AVAILABLE, false, "NotReady"),
        Some(ready)
            if cx.has_elapsed_or_requeue(
                ready.last_transition_time,
                machine.spec.min_ready_seconds.unwrap_or(0),
            ) =>
        {
            Condition::from_bool(names::AVAILABLE, true, reason::AVAILABLE)
        }
        Some(_) => Condition::new(names::AVAILABLE, false, "WaitingForMinReadySeconds"),
    }
}

#[cfg(test)]
mod tests {
    use capyard_api::names::annotation;
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;

    fn with_condition(machine: &Machine, condition: Condition) -> Machine {
        let mut machine = machine.clone();
        machine
            .conditions_mut()
            .set(condition, 0, Timestamp::UNIX_EPOCH);
        machine
    }

    #[test]
    fn gate_changes_only_current_unpaused_summary() {
        let build_gate = |status: ConditionStatus| Condition::new("Gate", status, "Probed");
        let mut machine = Machine::default();
        machine.spec.readiness_gates =
            serde_json::from_value(json!([{ "conditionType": "Gate" }])).unwrap();
        let without_summary = with_condition(&machine, build_gate(ConditionStatus::Unknown));
        let current = with_condition(&without_summary, build_ready_condition(&without_summary));
        let (stale_machine, mut paused_machine) = (
            with_condition(
                &without_summary,
                build_ready_condition(&without_summary).with_message("Old news"),
            ),
            current.clone(),
        );
        paused_machine
            .metadata
            .set_annotation(annotation::PAUSED, Some(""));
        let is_changed_by = |stored: &Machine, change| {
            changes_ready_status(stored, &with_condition(stored, change))
        };

        assert!(is_changed_by(&current, build_gate(ConditionStatus::False)));
        assert_eq!(
            [&stale_machine, &paused_machine, &without_summary]
                .map(|stored| is_changed_by(stored, build_gate(ConditionStatus::False))),
            [false; 3]
        );
        assert!(!is_changed_by(
            &current,
            build_gate(ConditionStatus::Unknown).with_message("Other words")
        ));
    }
}
