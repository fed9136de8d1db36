//! A health check's `unhealthyExpressions`: CEL over the conditions of a Machine and its Node.
//!
//! The user controls an expression's cost, so it is evaluated outside the manager's lock. The result
//! is a timeline, which does not depend on the current time and so is memoized until a condition
//! changes.

mod compile;
mod functions;
#[cfg(test)]
mod tests;

use aws_lc_rs::digest::{SHA256, digest};
use capyard_api::builtin::Node;
use capyard_api::{HasConditions, Machine, MachineHealthCheck, Resource, UnhealthyExpression};
use capyard_cel::run_with_large_stack;
use capyard_go_template::budget::is_shared_budget_exhausted;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_runtime::{ReconcileContext, ReconcileError};
use jiff::Timestamp;
use kube_cel::cel::parser::Expression;

use self::compile::compile_expression;
use self::functions::{ConditionState, Evaluator};

const INTERPRETER_FAILURE: &str = "the CEL interpreter failed";

/// The result of a health check's expressions for one Machine.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum ExpressionResult {
    NoMatch,
    /// An expression is true only because of time that the manager has not observed.
    Unconfirmed,
    /// Holds the `message` of each expression that is true.
    Matched(Vec<String>),
}

/// Each result with the time from which it holds, in chronological order. An error holds its cause.
type Timeline = Vec<(Timestamp, Result<ExpressionResult, String>)>;

/// Returns why `text` is not a valid expression, or `None` if it is valid.
pub(crate) fn find_compile_error(text: &str) -> Option<String> {
    run_with_large_stack(|| compile_expression(text, &Evaluator::new()).err())
        .unwrap_or_else(|| Some(INTERPRETER_FAILURE.into()))
}

/// Evaluates the expressions of `check`, and schedules a reconcile for when the result changes.
pub(super) fn evaluate_expressions(
    check: &MachineHealthCheck,
    machine: &Machine,
    node: Option<&Node>,
    observed_since: Timestamp,
    cx: &mut ReconcileContext,
) -> Result<ExpressionResult, ReconcileError> {
    let expressions = &check.spec.checks.unhealthy_expressions;
    if expressions.is_empty() {
        return Ok(ExpressionResult::NoMatch);
    }
    let inputs = ExpressionInputs {
        expressions: expressions.clone(),
        machine: list_machine_conditions(machine),
        node: node.map(list_node_conditions),
        observed_since,
    };
    let hash = hex::encode(digest(&SHA256, format!("{inputs:?}").as_bytes()));
    let timeline = cx.memoize_in_queue(
        format!(
            "unhealthyExpressions {}/{}",
            check.namespace(),
            check.name()
        ),
        format!("unhealthyExpressions {hash}"),
        move || inputs.compute_timeline(),
    )?;
    let current_entry = timeline
        .into_iter()
        .take_while(|(start, _)| cx.has_passed_or_requeue(*start))
        .last();
    let result = current_entry.map_or(Ok(ExpressionResult::Unconfirmed), |(_, result)| result);
    result.map_err(|cause| {
        ReconcileError::blocked(
            INVALID_VALUE,
            format!("cannot check {}: {cause}", machine.display_name()),
            "correct the expression in spec.checks.unhealthyExpressions",
        )
    })
}

fn list_machine_conditions(machine: &Machine) -> Vec<ConditionState> {
    let conditions = machine.conditions().iter().map(|condition| ConditionState {
        name: condition.name.clone(),
        status: format!("{:?}", condition.status),
        reason: condition.reason.clone(),
        since: condition.last_transition_time,
    });
    conditions.collect()
}

fn list_node_conditions(node: &Node) -> Vec<ConditionState> {
    let conditions = node
        .status
        .conditions
        .iter()
        .map(|condition| ConditionState {
            name: condition.name.clone(),
            status: format!("{:?}", condition.status),
            reason: condition.reason.clone(),
            since: condition.last_transition_time.unwrap_or_default(),
        });
    conditions.collect()
}

/// Everything that a [`Timeline`] depends on.
#[derive(Debug)]
struct ExpressionInputs {
    expressions: Vec<UnhealthyExpression>,
    machine: Vec<ConditionState>,
    node: Option<Vec<ConditionState>>,
    observed_since: Timestamp,
}

impl ExpressionInputs {
    /// Evaluates the expressions at `observed_since`, and again at each deadline that they test.
    fn compute_timeline(&self) -> Timeline {
        let timeline = run_with_large_stack(|| -> Result<Timeline, String> {
            let (evaluator, mut compiled) = (Evaluator::new(), Vec::new());
            for (index, entry) in self.expressions.iter().enumerate() {
                let expression = compile_expression(&entry.expression, &evaluator);
                compiled.push(expression.map_err(|reason| format_error(index, &reason))?);
            }
            let (mut timeline, mut next_time) = (Timeline::new(), Some(self.observed_since));
            while let Some(now) = next_time {
                timeline.push((now, self.evaluate_at(now, &compiled, &evaluator)));
                next_time = evaluator
                    .take_earliest_deadline()
                    .filter(|_| !is_shared_budget_exhausted());
            }
            timeline.dedup_by(|later, earlier| later.1 == earlier.1);
            Ok(timeline)
        });
        timeline
            .unwrap_or_else(|| Err(INTERPRETER_FAILURE.into()))
            .unwrap_or_else(|cause| vec![(self.observed_since, Err(cause))])
    }

    /// An expression matches if it is true both with each condition's actual age and with its
    /// observed age. With only the latter, a restart of the manager would make
    /// `!node.has_condition_since("Ready", "True", "30m")` true for every Machine.
    fn evaluate_at(
        &self,
        now: Timestamp,
        compiled: &[Expression],
        evaluator: &Evaluator,
    ) -> Result<ExpressionResult, String> {
        let limit_age = |conditions: &[ConditionState]| -> Vec<ConditionState> {
            let observed = conditions.iter().map(|condition| ConditionState {
                since: condition.since.max(self.observed_since),
                ..condition.clone()
            });
            observed.collect()
        };
        let observed_machine = limit_age(&self.machine);
        let observed_node = self.node.as_deref().map(limit_age);
        let (mut messages, mut is_any_true) = (Vec::new(), false);
        for (index, (expression, entry)) in compiled.iter().zip(&self.expressions).enumerate() {
            let is_true = |machine: &[ConditionState], node: Option<&[ConditionState]>| {
                evaluator
                    .evaluate_expression(expression, machine, node, now)
                    .map_err(|reason| format_error(index, &reason))
            };
            if is_true(&self.machine, self.node.as_deref())? {
                is_any_true = true;
                if is_true(&observed_machine, observed_node.as_deref())? {
                    messages.push(entry.message.clone());
                }
            }
        }
        Ok(match (is_any_true, messages.is_empty()) {
            (false, _) => ExpressionResult::NoMatch,
            (true, true) => ExpressionResult::Unconfirmed,
            (true, false) => ExpressionResult::Matched(messages),
        })
    }
}

fn format_error(index: usize, reason: &str) -> String {
    format!("spec.checks.unhealthyExpressions[{index}] cannot be evaluated: {reason}")
}
