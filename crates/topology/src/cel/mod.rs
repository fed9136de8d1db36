//! Evaluates the CEL rules of a variable's schema, with Kubernetes' function libraries.

mod values;

use std::collections::HashMap;
use std::rc::Rc;

use capyard_api::json::iter_items;
use capyard_api::{FieldPath, ValidationReason, ValidationRule};
use capyard_cel::{compile, create_context, measure_value, run_with_large_stack};
use capyard_findings::Finding;
use capyard_go_template::budget;
use capyard_manifest::codes::UNSUPPORTED;
use kube_cel::cel::parser::Expression;
use kube_cel::cel::{Context, ExecutionError, Value as CelValue};
use serde::Deserialize;
use serde_json::Value;

use self::values::{get_field_schema, to_cel_value};
use crate::codes::VARIABLE_INVALID;

pub(crate) const VALIDATIONS_KEYWORD: &str = "x-kubernetes-validations";

const VARIABLES: [&str; 2] = ["self", "oldSelf"];

/// Returns why the expression `text` cannot be compiled, if it cannot.
pub(crate) fn find_compile_error(text: &str) -> Option<String> {
    run_with_large_stack(|| compile(text, &VARIABLES).err())
        .unwrap_or_else(|| Some("the expression cannot be parsed".into()))
}

/// Evaluates the rules of `schema` on `value`, with `old` as `oldSelf`. Returns each violation with
/// its path relative to `value`.
pub(crate) fn evaluate_rules(
    schema: &Value,
    value: &Value,
    old: Option<&Value>,
) -> Vec<(FieldPath, Finding)> {
    if !schema.to_string().contains(VALIDATIONS_KEYWORD) {
        return Vec::new();
    }
    let violations = run_with_large_stack(|| {
        let mut evaluator = RuleEvaluator {
            functions: create_context(),
            expressions: HashMap::new(),
            violations: Vec::new(),
        };
        evaluator.visit_value(schema, value, old, &FieldPath::default());
        evaluator.violations
    });
    violations.unwrap_or_else(|| {
        vec![(
            FieldPath::default(),
            Finding::error(
                VARIABLE_INVALID,
                "the schema's CEL rules cannot be evaluated",
            )
            .help("simplify the rules"),
        )]
    })
}

struct RuleEvaluator {
    functions: Context<'static>,
    /// The compiled expressions by source text, because a rule runs once for each item of a list.
    /// `None` if the text is invalid.
    expressions: HashMap<String, Option<Rc<Expression>>>,
    violations: Vec<(FieldPath, Finding)>,
}

impl RuleEvaluator {
    fn visit_value(
        &mut self,
        schema: &Value,
        value: &Value,
        old: Option<&Value>,
        path: &FieldPath,
    ) {
        for rule in iter_items(&schema[VALIDATIONS_KEYWORD])
            .filter_map(|rule| ValidationRule::deserialize(rule).ok())
        {
            let field_path = path.join(&rule.field_path.replace("['", "[").replace("']", "]"));
            // Report an exhausted budget once, and skip the remaining rules.
            if budget::is_shared_budget_exhausted() && !self.violations.is_empty() {
                return;
            }
            let finding = self.evaluate_rule(&rule, schema, value, old);
            self.violations
                .extend(finding.map(|finding| (field_path, finding)));
        }
        // A list item has no `oldSelf`, because items cannot be matched across versions.
        for (index, item) in iter_items(value).enumerate() {
            self.visit_value(&schema["items"], item, None, &path.index(index));
        }
        for (name, field) in value.as_object().into_iter().flatten() {
            self.visit_value(
                get_field_schema(schema, name),
                field,
                old.and_then(|old| old.get(name)),
                &path.key(name),
            );
        }
    }

    fn get_expression(&mut self, text: &str) -> Option<Rc<Expression>> {
        self.expressions
            .entry(text.into())
            .or_insert_with(|| compile(text, &VARIABLES).ok().map(Rc::new))
            .clone()
    }

    fn evaluate_expression(
        &self,
        expression: &Expression,
        schema: &Value,
        value: &Value,
        old: Option<&Value>,
    ) -> Result<CelValue, ExecutionError> {
        budget::start_evaluation();
        let mut scope = self.functions.new_inner_scope();
        for (name, value) in [("self", value)]
            .into_iter()
            .chain(old.map(|old| ("oldSelf", old)))
        {
            let value = to_cel_value(value, schema);
            budget::charge_cost(measure_value(&value))
                .map_err(|reason| ExecutionError::function_error(name, reason))?;
            scope.add_variable_from_value(name, value);
        }
        scope.resolve(expression)
    }

    fn evaluate_rule(
        &mut self,
        rule: &ValidationRule,
        schema: &Value,
        value: &Value,
        old: Option<&Value>,
    ) -> Option<Finding> {
        let text = &rule.rule;
        budget::start_evaluation();
        // Skip a rule that does not compile: the class's validation reports it.
        let expression = self
            .get_expression(text)
            .filter(|expression| old.is_some() || !expression.references().has_variable("oldSelf"));
        let result =
            expression.map(|expression| self.evaluate_expression(&expression, schema, value, old));
        // The interpreter may have ignored the meter's error, as it does for `expensive || true`.
        if let Err(reason) = budget::charge_cost(0) {
            let help = format!("simplify the class's rule `{text}`, or make the value smaller");
            return Some(
                Finding::error(
                    VARIABLE_INVALID,
                    format!("the CEL rule cannot be evaluated: {reason}"),
                )
                .help(help),
            );
        }
        let (code, message, fix) = match result? {
            Ok(CelValue::Bool(true)) => return None,
            Ok(CelValue::Bool(false)) => {
                let message_expression = self.get_expression(&rule.message_expression);
                let evaluated_message = message_expression.and_then(|expression| {
                    self.evaluate_expression(&expression, schema, value, old)
                        .ok()
                });
                let message = match evaluated_message {
                    Some(CelValue::String(message)) => message.to_string(),
                    _ if rule.message.is_empty() => "the value violates a CEL rule".into(),
                    _ => rule.message.clone(),
                };
                let reason = match rule.reason {
                    Some(ValidationReason::FieldValueForbidden) => "it is forbidden: ",
                    Some(ValidationReason::FieldValueRequired) => "it is required: ",
                    Some(ValidationReason::FieldValueDuplicate) => "it is a duplicate: ",
                    Some(ValidationReason::FieldValueInvalid) | None => "",
                };
                (
                    VARIABLE_INVALID,
                    format!("{reason}{message}"),
                    format!("set a value that satisfies `{text}`"),
                )
            }
            Err(ExecutionError::UndeclaredReference(name)) => (
                UNSUPPORTED,
                format!("the CEL rule uses `{name}`, which capyard does not implement"),
                format!("write the class's rule `{text}` without `{name}`"),
            ),
            result => {
                let reason = result.map_or_else(
                    |error| error.to_string(),
                    |_| "the result is not a boolean".into(),
                );
                (
                    VARIABLE_INVALID,
                    format!("the CEL rule cannot be evaluated: {reason}"),
                    format!("correct the class's rule `{text}`, or the value"),
                )
            }
        };
        Some(Finding::error(code, message).help(fix))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn get_rule_error(rule: &str) -> String {
        let fields = json!({ "ratio": { "type": "number" }, "until": { "format": "date" }, "max-pods": {}, "names": {}, "namespace": {} });
        let schema = json!({ "properties": fields, VALIDATIONS_KEYWORD: [{ "rule": rule, "messageExpression": "'not ' + self.namespace" }] });
        let value = json!({ "ratio": 1, "until": "2030-01-01", "max-pods": 5, "names": vec!["é"; 200], "namespace": "a" });
        find_compile_error(rule)
            .or_else(|| {
                Some(
                    evaluate_rules(&schema, &value, None)
                        .pop()?
                        .1
                        .message
                        .clone(),
                )
            })
            .unwrap_or_default()
    }

    #[test]
    fn evaluates_rules_like_kubernetes() {
        for rule in [
            "self.?absent.orValue('a') == self.namespace",
            "type(self.max__dash__pods) == int && dyn(self.ratio) + 0.5 > 1.0",
            "self.until > timestamp('2029-01-01T00:00:00Z')",
            r"self.names.all(name, name.size() == 1 && !name.matches('^\\w$'))",
            "cidr('10.0.0.0/8').containsIP('10.1.0.1') && quantity('1Gi').isGreaterThan(quantity('1Mi'))",
            "self.ratio < oldSelf.ratio",
            "!!true && ! ! !false && --1 == 1 && 2 --1 == 3 && '!!--'.replace('!', '') == '-' + '-'",
            "self.names.all(a, self.names.exists(b, a != b) || sets.contains([a], [a]))",
            "lists.range(1000).map(a, a + 1).filter(a, a > 1).distinct().size() == 999",
        ] {
            assert_eq!(get_rule_error(rule), "", "{rule}");
        }
    }

    #[test]
    fn evaluates_macros_that_bind_variables() {
        for rule in [
            "[1, 2, 3].all(i, v, i < v) && !{'a': 'a', 'b': 'c'}.all(k, v, k != v)",
            "{'a': 1, 'b': 2}.exists(k, v, k == 'b' && v == 2) && ![].exists(i, v, true)",
            "[0, 1].exists(i, v, 1 / v == 1) && ![0, 1].all(i, v, 1 / v == 2)",
            "[1, 2, 2].existsOne(i, v, v == 1) && ![1, 2, 2].exists_one(i, v, v == 2)",
            "[1, 2, 3].transformList(i, v, i * v + v) == [1, 4, 9]",
            "[1, 2, 3].transformList(i, v, i % 2 == 0, i * v + v) == [1, 9]",
            "{'a': 1, 'b': 2}.transformMap(k, v, v > 1, v + 1) == {'b': 3}",
            "{'a': 'b'}.transformMapEntry(k, v, {v: k}) == {'b': 'a'}",
            "['ccc', 'a', 'bb'].sortBy(text, text.size()) == ['a', 'bb', 'ccc']",
            "self.?ratio.optMap(ratio, ratio + 1.0).value() == 2.0",
            "!self.?absent.optFlatMap(list, list[?0]).hasValue()",
        ] {
            assert_eq!(get_rule_error(rule), "", "{rule}");
        }
    }

    #[test]
    fn evaluates_functions_that_the_library_lacks() {
        for rule in [
            "bool('true') && string(false) == 'false' && string(ip('::1')) == '::1'",
            "int(timestamp(60)) == 60 && int('7') == 7 && string(duration('1m')) == '60s'",
            "[1, 2].includes(2) && 'a'.includes('a') && !'ab'.includes('a')",
            "[duration('1m'), duration('1s')].sum() == duration('61s') && [1, 2].sum() == 3",
            "optional.unwrap([optional.of(1), optional.none()]) == [optional.of(1)].unwrapOpt()",
            "self.until.getHours('Asia/Tokyo') == 9 && self.until.getFullYear('-01:30') == 2029",
            "timestamp('2030-01-01T01:00:00+01:00').getHours() == 0 && duration('2h').getHours() == 2",
            "self.__namespace__ == 'a' && self.?__namespace__.hasValue()",
        ] {
            assert_eq!(get_rule_error(rule), "", "{rule}");
        }
    }

    #[test]
    fn evaluates_message_expression() {
        assert_eq!(get_rule_error("has(self.absent)"), "not a");
    }

    #[test]
    fn accepts_expressions_at_nesting_limits() {
        let nest = |depth| format!("{}true{}", "(".repeat(depth), ")".repeat(depth));
        assert_eq!(
            [
                nest(32),
                format!("{}1 > 0", "1+".repeat(990)),
                format!("{}true", "false?false:".repeat(340))
            ]
            .map(|rule| get_rule_error(&rule)),
            [""; 3]
        );
    }

    #[test]
    fn rejects_invalid_and_expensive_rules() {
        let nest = |depth| format!("{}true{}", "(".repeat(depth), ")".repeat(depth));
        for (rule, expected_error) in [
            (&*nest(33), "too deeply"),
            ("slef == 1", "undeclared variable `slef`"),
            (
                "lists.range(2000000000).size() > 0",
                "the maximum length is 1000",
            ),
            (
                "self.names.all(a, self.names.all(b, self.names.all(c, a == c))) || true",
                "work budget",
            ),
            (
                &format!(
                    "'aaaaaaaaaa'{}.size() > 0",
                    ".replace('a', 'aaaaaaaaaa')".repeat(12)
                ),
                "work budget",
            ),
            (
                &format!("['aa']{}.size() > 0", ".map(a, a + a)".repeat(40)),
                "work budget",
            ),
            (
                "lists.range(1000).map(a, lists.range(1000)).size() > 0",
                "work budget",
            ),
            ("self.names.frob()", "`frob`"),
            (
                "self.names.all(i, a, self.names.all(j, b, self.names.all(k, c, a == c)))",
                "work budget",
            ),
            (
                "[1, 1].transformMapEntry(i, v, {v: i}).size() > 0",
                "same key",
            ),
            ("[1, 'a'].sortBy(key, key).size() > 0", "cannot be compared"),
            (
                "self.until.getHours('Mars/Olympus') == 0",
                "not a time zone",
            ),
        ] {
            assert!(
                get_rule_error(rule).contains(expected_error),
                "{rule}: {}",
                get_rule_error(rule)
            );
        }
    }
}
