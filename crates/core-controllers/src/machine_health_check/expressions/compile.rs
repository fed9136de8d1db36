//! Compiles an expression. The interpreter has no type checker, so this inspects each node of the
//! syntax tree, and then evaluates the expression once without conditions.

use jiff::Timestamp;
use kube_cel::cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use kube_cel::cel::parser::Expression;
use kube_cel::cel::{Context, ExecutionError};

use super::functions::{Arguments, Evaluator, METHODS, VARIABLES, check_status, parse_duration};

const LOGICAL_OPERATORS: [&str; 3] = [
    operators::LOGICAL_AND,
    operators::LOGICAL_OR,
    operators::LOGICAL_NOT,
];

pub(super) fn compile_expression(text: &str, evaluator: &Evaluator) -> Result<Expression, String> {
    let expression = capyard_cel::compile(text, &VARIABLES)?;
    check_tree(
        &capyard_cel::parse_expression(text, &VARIABLES)?,
        &evaluator.context,
    )?;
    evaluator.evaluate_expression(&expression, &[], Some(&[]), Timestamp::UNIX_EPOCH)?;
    Ok(expression)
}

fn check_tree(expression: &Expression, context: &Context) -> Result<(), String> {
    let children: Vec<&Expression> = match &expression.expr {
        Expr::Call(call) => {
            check_call(call, context)?;
            call.target
                .as_deref()
                .into_iter()
                .chain(&call.args)
                .collect()
        }
        Expr::Select(select) if is_variable(&select.operand) => {
            return Err(format!(
                "undefined field `{}`; `node` and `machine` have only the methods `{}`",
                select.field,
                METHODS.join("` and `")
            ));
        }
        Expr::Select(select) => vec![&*select.operand],
        Expr::Comprehension(comprehension) => {
            vec![&comprehension.iter_range, &comprehension.loop_step]
        }
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => map
            .entries
            .iter()
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    };
    children
        .into_iter()
        .try_for_each(|child| check_tree(child, context))
}

fn check_call(call: &CallExpr, context: &Context) -> Result<(), String> {
    let name = call.func_name.as_str();
    if METHODS.contains(&name) {
        return check_method_call(call);
    }
    let is_not_boolean = |operand: &Expression| match &operand.expr {
        Expr::Literal(literal) => !matches!(literal, LiteralValue::Boolean(_)),
        _ => is_variable(operand),
    };
    if LOGICAL_OPERATORS.contains(&name) && call.args.iter().any(is_not_boolean) {
        return Err(format!(
            "an operand of `{}` is not a boolean",
            name.trim_matches('_')
        ));
    }
    let is_operator = !name.starts_with(char::is_alphabetic);
    let is_library_function = || {
        matches!(call.target.as_deref(), Some(Expression { expr: Expr::Ident(library), .. })
            if has_function(context, &format!("{library}.{name}")))
    };
    if is_operator || has_function(context, name) || is_library_function() {
        Ok(())
    } else {
        Err(format!("undeclared function `{name}`"))
    }
}

/// Validates the argument count and the literal arguments. The others are validated on evaluation.
fn check_method_call(call: &CallExpr) -> Result<(), String> {
    let method = &call.func_name;
    if call.target.is_none() {
        return Err(format!("`{method}` is a method of `node` and `machine`"));
    }
    let get_literal = |argument: &Expression| match &argument.expr {
        Expr::Literal(LiteralValue::String(text)) => Ok(Some(text.inner().to_owned())),
        Expr::Literal(_) | Expr::List(_) | Expr::Map(_) => {
            Err(format!("an argument of `{method}` is not a string"))
        }
        _ => Ok(None),
    };
    let literals = call
        .args
        .iter()
        .map(get_literal)
        .collect::<Result<Vec<_>, _>>()?;
    let arguments = Arguments::bind(method, &literals)?;
    if let Some(status) = arguments.status {
        check_status(status)?;
    }
    if let Some(Some(duration)) = arguments.duration {
        parse_duration(duration)?;
    }
    Ok(())
}

fn is_variable(expression: &Expression) -> bool {
    matches!(&expression.expr, Expr::Ident(name) if VARIABLES.contains(&name.as_str()))
}

/// Returns whether `context` defines the function `name`. The interpreter looks up a function before
/// it resolves the target, so a call on an undefined variable fails without running the function.
fn has_function(context: &Context, name: &str) -> bool {
    let build_expression = |expr| Expression { id: 0, expr };
    let call = build_expression(Expr::Call(CallExpr {
        func_name: name.into(),
        target: Some(Box::new(build_expression(Expr::Ident("@undefined".into())))),
        args: Vec::new(),
    }));
    !matches!(context.resolve(&call), Err(ExecutionError::UndeclaredReference(undeclared)) if undeclared.as_str() == name)
}
