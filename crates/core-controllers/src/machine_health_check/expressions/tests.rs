//! Unit tests of the compilation and the timelines of `unhealthyExpressions`.

use super::ExpressionResult::{Matched, NoMatch, Unconfirmed};
use super::*;

/// Returns inputs in which the Machine's `InfrastructureReady` and the Node's `Ready` have been
/// false since 0 s, and observed since `observed_second`.
fn build_inputs(expression: &str, observed_second: i64) -> ExpressionInputs {
    let build_conditions = |name: &str| {
        vec![ConditionState {
            name: name.into(),
            status: "False".into(),
            reason: "Down".into(),
            since: Timestamp::UNIX_EPOCH,
        }]
    };
    ExpressionInputs {
        expressions: vec![UnhealthyExpression {
            expression: expression.into(),
            message: "failed".into(),
        }],
        machine: build_conditions("InfrastructureReady"),
        node: Some(build_conditions("Ready")),
        observed_since: Timestamp::from_second(observed_second).unwrap(),
    }
}

fn list_results(inputs: &ExpressionInputs) -> Vec<(i64, ExpressionResult)> {
    let timeline = inputs.compute_timeline().into_iter();
    timeline
        .map(|(start, result)| (start.as_second(), result.unwrap()))
        .collect()
}

fn build_match() -> ExpressionResult {
    Matched(vec!["failed".into()])
}

#[test]
fn matches_condition_by_type_status_and_reason() {
    for (expression, expected) in [
        ("node.has_condition('Ready', 'False')", build_match()),
        (
            "node.has_condition('Ready', 'False', 'Down')",
            build_match(),
        ),
        (
            "machine.has_condition('InfrastructureReady', 'False')",
            build_match(),
        ),
        (
            "['A', 'Ready'].exists(name, node.has_condition(name, 'False'))",
            build_match(),
        ),
        ("node.has_condition('Ready', 'False', 'Other')", NoMatch),
        ("node.has_condition('Ready', 'Unknown')", NoMatch),
        ("machine.has_condition('Ready', 'False')", NoMatch),
    ] {
        assert_eq!(
            list_results(&build_inputs(expression, 0)),
            [(0, expected)],
            "{expression}"
        );
    }
}

#[test]
fn result_changes_at_each_deadline() {
    let expression = "node.has_condition_since('Ready', 'False', '5m') \
        && !machine.has_condition_since('InfrastructureReady', 'False', 'Down', '1h')";
    assert_eq!(
        list_results(&build_inputs(expression, 0)),
        [(0, NoMatch), (300, build_match()), (3600, NoMatch)]
    );
}

#[test]
fn duration_counts_only_observed_time() {
    let inputs = build_inputs("node.has_condition_since('Ready', 'False', '5m')", 1000);
    assert_eq!(
        list_results(&inputs),
        [(1000, Unconfirmed), (1300, build_match())]
    );
}

#[test]
fn restart_does_not_match_negated_duration() {
    let inputs = build_inputs("!node.has_condition_since('Ready', 'False', '5m')", 1000);
    assert_eq!(list_results(&inputs), [(1000, NoMatch)]);
}

#[test]
fn without_node_only_machine_expressions_match() {
    for (expression, expected) in [
        ("!node.has_condition('Ready', 'True')", NoMatch),
        (
            "machine.has_condition('InfrastructureReady', 'False')",
            build_match(),
        ),
    ] {
        let inputs = ExpressionInputs {
            node: None,
            ..build_inputs(expression, 0)
        };
        assert_eq!(list_results(&inputs), [(0, expected)], "{expression}");
    }
}

#[test]
fn evaluation_error_names_expression_index() {
    let expression = "node.has_condition('Ready', 'False') && node.has_condition('A', 'Tr' + 'ee')";
    let cause = build_inputs(expression, 0)
        .compute_timeline()
        .remove(0)
        .1
        .unwrap_err();
    assert!(
        cause.contains("unhealthyExpressions[0]") && cause.contains("Tree"),
        "{cause}"
    );
}

#[test]
fn compiles_kubernetes_library_functions() {
    let expression =
        "sets.contains(['a'], ['a']) && node.has_condition('ready'.upperAscii(), 'True')";
    assert_eq!(find_compile_error(expression), None);
}

#[test]
fn rejects_invalid_expressions() {
    for (expression, expected_error) in [
        ("node", "not a boolean"),
        ("'a'", "not a boolean"),
        ("false && machine", "not a boolean"),
        (
            "self.has_condition('A', 'True')",
            "undeclared variable `self`",
        ),
        (
            "false && machine.spec.clusterName == 'a'",
            "undefined field `spec`",
        ),
        (
            "false && node.hasCondition('A', 'True')",
            "undeclared function `hasCondition`",
        ),
        ("false && has_condition('A', 'True')", "is a method"),
        ("false && node.has_condition('A')", "takes a type"),
        ("false && node.has_condition('A', true)", "not a string"),
        (
            "false && node.has_condition('A', 'false')",
            "not True, False or Unknown",
        ),
        (
            "false && node.has_condition_since('A', 'True', '5 minutes')",
            "not a duration",
        ),
        (
            "lists.range(1000).map(a, lists.range(1000)).size() > 0",
            "work budget",
        ),
    ] {
        let error = find_compile_error(expression).unwrap_or_default();
        assert!(error.contains(expected_error), "{expression}: {error}");
    }
}
