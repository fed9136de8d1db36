//! Charges a CEL evaluation to the work budget. The interpreter has no hook for that, so each node
//! of an expression is wrapped in a call that evaluates it and charges the size of its result.

use capyard_go_template::budget;
use capyard_go_template::budget::BYTES_PER_UNIT;
use kube_cel::cel::common::ast::{CallExpr, EntryExpr, Expr, operators};
use kube_cel::cel::objects::OptionalValue;
use kube_cel::cel::parser::Expression;
use kube_cel::cel::{Context, ExecutionError, FunctionContext, ResolveResult, Value};

use super::macros::get_variable_count;
use super::parse::{LIBRARIES, unescape_keyword};

/// No identifier in a rule can start with `@`.
pub(super) const METER: &str = "@meter";
/// The functions whose work or result is the product of their operands' sizes. They are charged
/// before they run.
const QUADRATIC_FUNCTIONS: [&str; 10] = [
    "contains",
    "distinct",
    "equivalent",
    "find",
    "findAll",
    "indexOf",
    "intersects",
    "join",
    "lastIndexOf",
    "replace",
];

/// Implements [`METER`].
pub(super) fn evaluate_meter(call: &FunctionContext) -> ResolveResult {
    match call.args {
        [expression] => evaluate_metered_expression(expression, call.ptx),
        _ => Err(ExecutionError::NoSuchOverload),
    }
}

pub(super) fn insert_meters(expression: &mut Expression) {
    insert_meters_in_children(expression);
    // The list that `map` and `filter` accumulate is charged once, as the result of each step.
    if !matches!(&expression.expr, Expr::Ident(name) if name.starts_with('@')) {
        let argument = std::mem::take(expression);
        expression.expr = Expr::Call(CallExpr {
            func_name: METER.into(),
            target: None,
            args: vec![argument],
        });
    }
}

fn insert_meters_in_children(expression: &mut Expression) {
    // Selecting from a variable borrows it, so `self.name` does not cost the size of `self`.
    let insert_unless_variable = |operand: &mut Expression| {
        if !matches!(operand.expr, Expr::Ident(_)) {
            insert_meters(operand);
        }
    };
    match &mut expression.expr {
        Expr::Call(call) => {
            if let Some(target) = call.target.as_mut().filter(|target| !is_library(target)) {
                insert_meters(target);
            }
            let is_index =
                [operators::INDEX, operators::OPT_INDEX].contains(&call.func_name.as_str());
            let variable_count = get_variable_count(&call.func_name);
            for (index, argument) in call.args.iter_mut().enumerate().skip(variable_count) {
                if is_index && index == 0 {
                    insert_unless_variable(argument)
                } else {
                    insert_meters(argument)
                }
            }
        }
        Expr::Comprehension(comprehension) => {
            insert_meters(&mut comprehension.iter_range);
            insert_meters(&mut comprehension.loop_step);
        }
        Expr::List(list) => list.elements.iter_mut().for_each(insert_meters),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    insert_meters(&mut entry.key);
                    insert_meters(&mut entry.value);
                }
            }
        }
        Expr::Select(select) => {
            select.field = unescape_keyword(&select.field).into();
            insert_unless_variable(&mut select.operand);
        }
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => {}
    }
}

/// Whether a call's target is a namespace, as in `sets.contains(a, b)`.
fn is_library(target: &Expression) -> bool {
    matches!(&target.expr, Expr::Ident(name) if LIBRARIES.contains(&name.as_str()) || name == "strings")
}

fn charge_cost(cost: usize) -> Result<(), ExecutionError> {
    budget::charge_cost(cost).map_err(|reason| ExecutionError::function_error(METER, reason))
}

fn evaluate_metered_expression(expression: &Expression, context: &Context) -> ResolveResult {
    // `||` and `&&` ignore an operand's error, so an exhausted budget must fail each later node
    // before it runs.
    charge_cost(1)?;
    let value = match &expression.expr {
        Expr::Call(call) if QUADRATIC_FUNCTIONS.contains(&call.func_name.as_str()) => {
            call_precharged_function(call, context)?
        }
        _ => context.resolve(expression)?,
    };
    charge_cost(measure_value(&value) - 1).map(|()| value)
}

/// Evaluates the operands of `call`, charges its estimated cost, and then calls it with those
/// values.
fn call_precharged_function(call: &CallExpr, context: &Context) -> ResolveResult {
    let (mut scope, mut operands) = (context.new_inner_scope(), Vec::new());
    let mut bind_operand = |operand: &Expression| {
        let (name, value) = (
            format!("@operand{}", operands.len()),
            context.resolve(operand)?,
        );
        scope.add_variable_from_value(&name, value.clone());
        operands.push(value);
        Ok::<_, ExecutionError>(Expression {
            id: operand.id,
            expr: Expr::Ident(name),
        })
    };
    let target = match call.target.as_deref() {
        Some(target) if !is_library(target) => Some(Box::new(bind_operand(target)?)),
        _ => call.target.clone(),
    };
    let args = call
        .args
        .iter()
        .map(bind_operand)
        .collect::<Result<_, _>>()?;
    charge_cost(match (call.func_name.as_str(), operands.as_slice()) {
        (
            "replace",
            [
                Value::String(text),
                Value::String(old),
                Value::String(new),
                ..,
            ],
        ) => text.matches(old.as_str()).count().saturating_mul(new.len()) / BYTES_PER_UNIT,
        ("find" | "findAll", [Value::String(text), Value::String(pattern), ..]) => {
            // Only the charge matters here: the function itself reports an invalid pattern.
            drop(budget::compile_regex(pattern, text.len()));
            0
        }
        ("contains", [Value::String(_), ..]) => 0,
        ("distinct", [list]) => measure_value(list).saturating_pow(2) / 8,
        (_, [first, second, ..]) => measure_value(first).saturating_mul(measure_value(second)),
        _ => 0,
    })?;
    scope.resolve(&Expression {
        id: 0,
        expr: Expr::Call(CallExpr {
            func_name: call.func_name.clone(),
            target,
            args,
        }),
    })
}

/// Returns the cost of copying `value`, which is at least 1.
pub fn measure_value(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / BYTES_PER_UNIT,
        Value::Bytes(bytes) => bytes.len() / BYTES_PER_UNIT,
        Value::List(items) => items.iter().map(measure_value).sum(),
        Value::Map(map) => map
            .map
            .iter()
            .map(|(key, value)| measure_value(&key.into()) + measure_value(value))
            .sum(),
        Value::Opaque(opaque) => opaque
            .downcast_ref::<OptionalValue>()
            .and_then(OptionalValue::value)
            .map_or(0, measure_value),
        _ => 0,
    }
}
