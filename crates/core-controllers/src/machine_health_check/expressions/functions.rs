//! The variables `node` and `machine`, and their methods `has_condition` and `has_condition_since`.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use capyard_api::conversion::parse_duration_nanoseconds;
use capyard_go_template::budget;
use jiff::{SignedDuration, Timestamp};
use kube_cel::cel::objects::Opaque;
use kube_cel::cel::parser::Expression;
use kube_cel::cel::{Context, ExecutionError, FunctionContext, ResolveResult, Value};

pub(super) const NODE: &str = "node";
pub(super) const MACHINE: &str = "machine";
pub(super) const VARIABLES: [&str; 2] = [NODE, MACHINE];

const HAS_CONDITION: &str = "has_condition";
const HAS_CONDITION_SINCE: &str = "has_condition_since";
pub(super) const METHODS: [&str; 2] = [HAS_CONDITION, HAS_CONDITION_SINCE];

/// The fields of a Node's or Machine's condition that an expression can test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ConditionState {
    pub name: String,
    pub status: String,
    pub reason: String,
    pub since: Timestamp,
}

/// The value of `node` or `machine`.
#[derive(Debug, PartialEq, Eq)]
struct Subject {
    conditions: Vec<ConditionState>,
    now: Timestamp,
}

impl Opaque for Subject {
    fn runtime_type_name(&self) -> &str {
        "ConditionList"
    }
}

/// The arguments of a call to one of [`METHODS`].
pub(super) struct Arguments<'a, T> {
    name: &'a T,
    pub status: &'a T,
    reason: Option<&'a T>,
    pub duration: Option<&'a T>,
}

impl<'a, T> Arguments<'a, T> {
    /// Assigns `arguments` to the parameters of `method`.
    pub(super) fn bind(method: &str, arguments: &'a [T]) -> Result<Self, String> {
        let (name, status, reason, duration) = match (method, arguments) {
            (HAS_CONDITION, [name, status]) => (name, status, None, None),
            (HAS_CONDITION, [name, status, reason]) => (name, status, Some(reason), None),
            (HAS_CONDITION, _) => {
                return Err(format!(
                    "`{method}` takes a type, a status and an optional reason"
                ));
            }
            (_, [name, status, duration]) => (name, status, None, Some(duration)),
            (_, [name, status, reason, duration]) => (name, status, Some(reason), Some(duration)),
            _ => {
                return Err(format!(
                    "`{method}` takes a type, a status, an optional reason and a duration"
                ));
            }
        };
        Ok(Self {
            name,
            status,
            reason,
            duration,
        })
    }
}

pub(super) fn check_status(status: &str) -> Result<(), String> {
    match status {
        "True" | "False" | "Unknown" => Ok(()),
        _ => Err(format!(
            "the condition status {status:?} is not True, False or Unknown"
        )),
    }
}

pub(super) fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    parse_duration_nanoseconds(text)
        .map(SignedDuration::from_nanos)
        .ok_or_else(|| format!("{text:?} is not a duration such as 5m or 1h30m"))
}

/// Evaluates expressions, and records the times at which their results can change.
pub(super) struct Evaluator {
    pub context: Context<'static>,
    deadlines: Receiver<Timestamp>,
}

impl Evaluator {
    pub(super) fn new() -> Self {
        let (mut context, (sender, deadlines)) = (capyard_cel::create_context(), channel());
        for method in METHODS {
            let sender = sender.clone();
            capyard_cel::add_function(&mut context, method, move |call| call_method(call, &sender));
        }
        Self { context, deadlines }
    }

    /// Evaluates `expression` at the time `now`. It is false if it refers to `node` and `node` is
    /// `None`.
    pub(super) fn evaluate_expression(
        &self,
        expression: &Expression,
        machine: &[ConditionState],
        node: Option<&[ConditionState]>,
        now: Timestamp,
    ) -> Result<bool, String> {
        if node.is_none() && expression.references().has_variable(NODE) {
            return Ok(false);
        }
        let mut scope = self.context.new_inner_scope();
        for (name, conditions) in [(MACHINE, machine), (NODE, node.unwrap_or_default())] {
            let conditions = conditions.to_vec();
            scope.add_variable_from_value(
                name,
                Value::Opaque(Arc::new(Subject { conditions, now })),
            );
        }
        budget::start_evaluation();
        let result = scope.resolve(expression);
        // The interpreter may have ignored the meter's error, as it does for `expensive || true`.
        budget::charge_cost(0)?;
        match result.map_err(|error| error.to_string())? {
            Value::Bool(flag) => Ok(flag),
            _ => Err("the result is not a boolean".into()),
        }
    }

    /// Returns the earliest time at which a `has_condition_since` that was evaluated after the
    /// previous call becomes true.
    pub(super) fn take_earliest_deadline(&self) -> Option<Timestamp> {
        self.deadlines.try_iter().min()
    }
}

/// Implements [`METHODS`]. Sends the deadline of a duration that has not elapsed to `deadlines`.
fn call_method(call: &FunctionContext, deadlines: &Sender<Timestamp>) -> ResolveResult {
    let subject = match &call.this {
        Some(Value::Opaque(value)) => value.downcast_ref::<Subject>(),
        _ => None,
    };
    let subject = subject.ok_or_else(|| call.error("the target is not `node` or `machine`"))?;
    let resolve_string = |argument: &Expression| -> Result<String, ExecutionError> {
        match call.ptx.resolve(argument)? {
            Value::String(text) => Ok(text.to_string()),
            _ => Err(call.error("an argument is not a string")),
        }
    };
    let values = call
        .args
        .iter()
        .map(resolve_string)
        .collect::<Result<Vec<_>, _>>()?;
    let arguments = Arguments::bind(call.name, &values).map_err(|reason| call.error(reason))?;
    check_status(arguments.status).map_err(|reason| call.error(reason))?;
    let duration = arguments
        .duration
        .map(|text| parse_duration(text))
        .transpose();
    let duration = duration.map_err(|reason| call.error(reason))?;

    let condition = subject.conditions.iter().find(|condition| {
        condition.name == *arguments.name
            && condition.status == *arguments.status
            && arguments
                .reason
                .is_none_or(|reason| condition.reason == *reason)
    });
    let (Some(condition), Some(duration)) = (condition, duration) else {
        return Ok(Value::Bool(condition.is_some()));
    };
    let Ok(deadline) = condition.since.checked_add(duration) else {
        return Ok(Value::Bool(duration.is_negative()));
    };
    if deadline > subject.now {
        deadlines
            .send(deadline)
            .map_err(|error| call.error(error))?;
    }
    Ok(Value::Bool(deadline <= subject.now))
}
