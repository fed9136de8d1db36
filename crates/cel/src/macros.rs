//! The macros of Kubernetes' CEL environment that the parser does not expand. The interpreter passes
//! arguments unevaluated, so each is a function that binds its variables and evaluates its body.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::mem::discriminant;
use std::sync::Arc;

use kube_cel::cel::common::ast::Expr;
use kube_cel::cel::objects::{Key, OptionalValue};
use kube_cel::cel::parser::Expression;
use kube_cel::cel::{Context, ExecutionError, FunctionContext, ResolveResult, Value};

pub(super) struct Macro {
    pub names: &'static [&'static str],
    /// The number of leading arguments that are the names of variables.
    variable_count: usize,
    pub evaluate: fn(&FunctionContext) -> ResolveResult,
}

/// The parser expands the one-variable forms of `all`, `exists` and `existsOne` itself.
pub(super) const MACROS: [Macro; 9] = [
    Macro {
        names: &["all"],
        variable_count: 2,
        evaluate: |call| evaluate_quantifier(call, false),
    },
    Macro {
        names: &["exists"],
        variable_count: 2,
        evaluate: |call| evaluate_quantifier(call, true),
    },
    Macro {
        names: &["existsOne", "exists_one"],
        variable_count: 2,
        evaluate: evaluate_exists_one,
    },
    Macro {
        names: &["transformList"],
        variable_count: 2,
        evaluate: transform_list,
    },
    Macro {
        names: &["transformMap"],
        variable_count: 2,
        evaluate: transform_map,
    },
    Macro {
        names: &["transformMapEntry"],
        variable_count: 2,
        evaluate: transform_map_entries,
    },
    Macro {
        names: &["sortBy"],
        variable_count: 1,
        evaluate: sort_by_key,
    },
    Macro {
        names: &["optMap"],
        variable_count: 1,
        evaluate: |call| {
            map_optional(call, |value| {
                Value::Opaque(Arc::new(OptionalValue::of(value)))
            })
        },
    },
    Macro {
        names: &["optFlatMap"],
        variable_count: 1,
        evaluate: |call| map_optional(call, |optional| optional),
    },
];

/// Returns how many leading arguments of the function `name` are the names of variables.
pub(super) fn get_variable_count(name: &str) -> usize {
    MACROS
        .iter()
        .find(|definition| definition.names.contains(&name))
        .map_or(0, |definition| definition.variable_count)
}

/// Creates a scope in which the leading arguments of `call` name `values`.
fn bind_variables<'a>(
    call: &'a FunctionContext,
    values: &[&Value],
) -> Result<Context<'a>, ExecutionError> {
    let mut scope = call.ptx.new_inner_scope();
    for (variable, value) in call.args.iter().zip(values) {
        let Expr::Ident(name) = &variable.expr else {
            return Err(call.error("a variable must be a simple name"));
        };
        scope.add_variable_from_value(name, *value);
    }
    Ok(scope)
}

/// Returns the items of the target with their indexes, or its entries in the order of their keys.
fn list_entries(call: &FunctionContext) -> Result<Vec<(Key, Value)>, ExecutionError> {
    match &call.this {
        Some(Value::List(items)) => Ok((0..).map(Key::Int).zip(items.iter().cloned()).collect()),
        Some(Value::Map(map)) => {
            let entries = map
                .map
                .iter()
                .map(|(key, value)| (key.clone(), value.clone()));
            Ok(BTreeMap::from_iter(entries).into_iter().collect())
        }
        _ => Err(call.error("the target is not a list or a map")),
    }
}

fn evaluate_condition(scope: &Context, condition: &Expression) -> Result<bool, ExecutionError> {
    match scope.resolve(condition)? {
        Value::Bool(flag) => Ok(flag),
        _ => Err(ExecutionError::NoSuchOverload),
    }
}

fn test_entry(call: &FunctionContext, (key, value): &(Key, Value)) -> Result<bool, ExecutionError> {
    let [_, _, condition] = call.args else {
        return Err(ExecutionError::NoSuchOverload);
    };
    evaluate_condition(&bind_variables(call, &[&key.into(), value])?, condition)
}

/// Returns `decisive_result` if any entry gives it, even if another entry gives an error.
fn evaluate_quantifier(call: &FunctionContext, decisive_result: bool) -> ResolveResult {
    let mut result = Ok(Value::Bool(!decisive_result));
    for entry in list_entries(call)? {
        match test_entry(call, &entry) {
            Ok(flag) if flag == decisive_result => return Ok(Value::Bool(flag)),
            Ok(_) => {}
            Err(error) => result = result.and(Err(error)),
        }
    }
    result
}

fn evaluate_exists_one(call: &FunctionContext) -> ResolveResult {
    let mut match_count = 0;
    for entry in list_entries(call)? {
        match_count += usize::from(test_entry(call, &entry)?);
    }
    Ok(Value::Bool(match_count == 1))
}

/// Returns the key and the transformed value of each entry that passes the optional filter.
fn transform_entries(call: &FunctionContext) -> Result<Vec<(Key, Value)>, ExecutionError> {
    let (filter, transform) = match call.args {
        [_, _, transform] => (None, transform),
        [_, _, filter, transform] => (Some(filter), transform),
        _ => return Err(ExecutionError::NoSuchOverload),
    };
    let mut entries = Vec::new();
    for (key, value) in list_entries(call)? {
        let scope = bind_variables(call, &[&Value::from(&key), &value])?;
        if filter.map_or(Ok(true), |filter| evaluate_condition(&scope, filter))? {
            entries.push((key, scope.resolve(transform)?));
        }
    }
    Ok(entries)
}

fn transform_list(call: &FunctionContext) -> ResolveResult {
    Ok(Vec::from_iter(transform_entries(call)?.into_iter().map(|(_, value)| value)).into())
}

fn transform_map(call: &FunctionContext) -> ResolveResult {
    Ok(HashMap::<Key, Value>::from_iter(transform_entries(call)?).into())
}

fn transform_map_entries(call: &FunctionContext) -> ResolveResult {
    let mut merged = HashMap::<Key, Value>::new();
    for (_, entries) in transform_entries(call)? {
        let Value::Map(entries) = entries else {
            return Err(call.error("the transform does not return a map"));
        };
        for (key, value) in entries.map.iter() {
            if merged.insert(key.clone(), value.clone()).is_some() {
                return Err(call.error("two entries have the same key"));
            }
        }
    }
    Ok(merged.into())
}

fn sort_by_key(call: &FunctionContext) -> ResolveResult {
    let (Some(Value::List(items)), [_, get_key]) = (&call.this, call.args) else {
        return Err(ExecutionError::NoSuchOverload);
    };
    let mut pairs = Vec::<(Value, &Value)>::new();
    for item in items.iter() {
        let key = bind_variables(call, &[item])?.resolve(get_key)?;
        // `sort_by` may panic unless the order is total.
        let first_key = pairs.first().map_or(&key, |(first_key, _)| first_key);
        if discriminant(first_key) != discriminant(&key) || compare_keys(first_key, &key).is_none()
        {
            return Err(call.error("the keys cannot be compared"));
        }
        pairs.push((key, item));
    }
    pairs.sort_by(|(left, _), (right, _)| compare_keys(left, right).unwrap_or(Ordering::Equal));
    Ok(Vec::from_iter(pairs.into_iter().map(|(_, item)| item.clone())).into())
}

fn compare_keys(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::Bytes(left), Value::Bytes(right)) => Some(left.cmp(right)),
        _ => left.partial_cmp(right),
    }
}

/// Evaluates the body on the optional target's value, if it has one, and applies `wrap`.
fn map_optional(call: &FunctionContext, wrap: fn(Value) -> Value) -> ResolveResult {
    let (Some(target), [_, body]) = (&call.this, call.args) else {
        return Err(ExecutionError::NoSuchOverload);
    };
    match <&OptionalValue>::try_from(target)?.value() {
        Some(value) => bind_variables(call, &[value])?.resolve(body).map(wrap),
        None => Ok(target.clone()),
    }
}
