//! Substitutes `${VARIABLE}` references as clusterctl does: in the text, before it is parsed as
//! YAML.

mod directives;
mod env_file;
mod operators;
mod shell;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use capyard_findings::{Finding, Location, Source};

use self::directives::{DISABLE_HELP, Directives};
use self::shell::is_shell_variable;
use crate::MAX_INPUT_BYTES;
use crate::codes::{
    DOUBLE_DOLLAR, INPUT_TOO_LARGE, MISSING_VARIABLE, SHELL_VARIABLE, VARIABLE_SYNTAX,
};
use crate::expansion::{Expansion, Placeholder};

/// The maximum nesting depth of variables inside default values.
const MAX_DEPTH: usize = 16;
/// The maximum number of `${` in one file.
const MAX_VARIABLE_COUNT: usize = 1_000_000;
/// The maximum number of `double-dollar` warnings for one file.
const MAX_WARNING_COUNT: usize = 20;

/// The variables available for substitution. It does not implement `Debug`, because values are
/// often credentials.
#[derive(Default)]
pub struct Variables(HashMap<String, String>);

impl Placeholder {
    /// Returns the error that explains why this reference could not be substituted.
    pub(crate) fn to_finding(&self) -> Finding {
        let (finding, help) = match &self.name {
            Some(name) if is_shell_variable(name) => {
                let message = format!("{name} is a shell or login variable, so it is not read from your environment");
                let help = format!("write $${{{name}}} for the shell on the machine, or set {name} in an --env-file");
                (Finding::error(SHELL_VARIABLE, message), help)
            }
            Some(name) => (
                Finding::error(MISSING_VARIABLE, format!("the variable {name} has no value")),
                format!(
                    "export {name}, or set it in an --env-file. If it is for a shell on the machine, write $${{{name}}}"
                ),
            ),
            None => (
                Finding::error(VARIABLE_SYNTAX, "this `${` does not start a valid variable reference"),
                "write ${NAME} or ${NAME:=default}. If it is for a shell on the machine, write $${ for ${".into(),
            ),
        };
        finding
            .help(format!("{help}.\n{DISABLE_HELP}"))
            .at(self.location.clone())
    }
}

impl Variables {
    /// Creates variables from `environment`. Excludes shell and login variables, such as `HOME`,
    /// which describe the operator's host and not the machine.
    pub fn from_environment(environment: impl IntoIterator<Item = (String, String)>) -> Self {
        Self(
            environment
                .into_iter()
                .filter(|(name, _)| !is_shell_variable(name))
                .collect(),
        )
    }

    /// Substitutes the variables in `source`. Fails if the result exceeds a size limit.
    pub(crate) fn expand(&self, source: &Arc<Source>) -> Result<Expansion, Finding> {
        let text = source.text.as_str();
        if !text.contains("${") {
            return Ok(Expansion::verbatim(source));
        }
        let build_limit_error = |message: String, span| {
            Finding::error(INPUT_TOO_LARGE, message)
                .help("split the file")
                .at(Location::new(source, span))
        };
        if let Some((offset, _)) = text.match_indices("${").nth(MAX_VARIABLE_COUNT) {
            let message =
                format!("this file has more than {MAX_VARIABLE_COUNT} variable references");
            return Err(build_limit_error(message, offset..offset));
        }
        let directives = Directives::parse(source);
        let mut scope = Scope {
            variables: self,
            defaults: HashMap::new(),
        };
        let mut expansion = Expansion::default();
        let mut copied_length = 0;
        let mut cursor = 0;
        while let Some(start) = text[cursor..].find("${").map(|offset| cursor + offset) {
            if directives.is_disabled_at_offset(start) {
                cursor = start + "${".len();
                continue;
            }
            // `$$` is an escape only in a run of dollar signs that ends in `{`.
            let run_start = cursor + text[cursor..start].trim_end_matches('$').len();
            let (span, value) = match (start + 1 - run_start) / 2 {
                0 => scope.substitute_variable(
                    source,
                    start,
                    &directives,
                    &mut expansion.placeholders,
                ),
                pair_count => (
                    run_start..run_start + 2 * pair_count,
                    "$".repeat(pair_count),
                ),
            };
            expansion.text += &text[copied_length..span.start];
            copied_length = span.end;
            cursor = span.end;
            let value_start = expansion.text.len();
            if value_start + value.len() > MAX_INPUT_BYTES {
                let message = format!(
                    "after variable substitution, this file is larger than {} MiB",
                    MAX_INPUT_BYTES >> 20
                );
                return Err(build_limit_error(message, span));
            }
            expansion
                .edits
                .push((value_start..value_start + value.len(), span));
            expansion.text += &value;
        }
        expansion.text += &text[copied_length..];
        expansion.findings = find_clusterctl_escapes(source, &directives);
        expansion.findings.extend(directives.findings);
        Ok(expansion)
    }
}

/// Warns of `$$NAME` and `$$(command)` at the start of a word, which templates for clusterctl use
/// as escapes.
fn find_clusterctl_escapes(source: &Arc<Source>, directives: &Directives) -> Vec<Finding> {
    let text = source.text.as_str();
    let is_escape = |offset: &usize| {
        !text[..*offset].ends_with(|previous: char| previous.is_alphanumeric() || previous == '$')
            && text[offset + 2..]
                .starts_with(|next: char| next.is_ascii_alphanumeric() || "(_".contains(next))
            && !directives.is_disabled_at_offset(*offset)
    };
    let offsets = text
        .match_indices("$$")
        .map(|(offset, _)| offset)
        .filter(is_escape);
    let locations = offsets.map(|offset| Location::new(source, offset..offset + 2));
    let warning = Finding::warning(
        DOUBLE_DOLLAR,
        "`$$` is kept as written, whereas clusterctl replaces it with `$`",
    )
    .help(format!(
        "for a single dollar sign, write `$`: only `${{` needs an escape.\n{DISABLE_HELP}"
    ));
    let outside_secrets = locations.filter(|location| !location.is_in_secret());
    outside_secrets
        .take(MAX_WARNING_COUNT)
        .map(|location| warning.clone().at(location))
        .collect()
}

/// The error is the name of a variable that has no value, or `None` for invalid syntax.
type ExpansionResult = Result<String, Option<String>>;

/// The variables and defaults in effect while one file is expanded.
struct Scope<'a> {
    variables: &'a Variables,
    /// The first default that the file gives each variable. Later references without a default use
    /// it.
    defaults: HashMap<String, String>,
}

impl Scope<'_> {
    /// Returns the span to replace for the `${` at `start`, and its replacement. An unresolved
    /// reference is added to `placeholders`.
    fn substitute_variable(
        &mut self,
        source: &Arc<Source>,
        start: usize,
        directives: &Directives,
        placeholders: &mut Vec<Placeholder>,
    ) -> (Range<usize>, String) {
        let (value, length) = self.expand_reference(&source.text[start..], 0);
        let span = start..start + length;
        let value = value.unwrap_or_else(|name| {
            let dummy_value = format!(
                "unset-{}",
                name.as_deref()
                    .unwrap_or("text")
                    .to_lowercase()
                    .replace('_', "-")
            );
            placeholders.push(Placeholder {
                location: Location::new(source, span.clone()),
                name,
            });
            dummy_value
        });
        // Without quoting, YAML would interpret a password's backslashes, quotes and ` #`.
        let quoted_span = start.saturating_sub(1)..span.end + 1;
        let secret_value_spans = &directives.secret_value_spans;
        match secret_value_spans
            .get(&span)
            .or_else(|| secret_value_spans.get(&quoted_span))
        {
            Some(scalar_span) => (
                scalar_span.clone(),
                serde_json::Value::from(value).to_string(),
            ),
            None => (span, value),
        }
    }

    /// Expands the `${…}` at the start of `text`. Returns its value and its length in bytes. The
    /// length is 2 if the reference is not terminated.
    fn expand_reference(&mut self, text: &str, depth: usize) -> (ExpansionResult, usize) {
        let mut expression = String::new();
        let mut rest = &text["${".len()..];
        let mut nested_result = Ok(());
        let length = loop {
            let Some(end) = rest.find(['}', '$', '\n']) else {
                return (Err(None), 2);
            };
            expression += &rest[..end];
            rest = &rest[end..];
            if let Some(remainder) = rest.strip_prefix('}') {
                break text.len() - remainder.len();
            } else if rest.starts_with('\n') || depth == MAX_DEPTH {
                return (Err(None), 2);
            }
            let is_variable = rest.starts_with("${");
            let (value, length) = if is_variable {
                self.expand_reference(rest, depth + 1)
            } else {
                (Ok("$".into()), 1)
            };
            if is_variable && length == 2 {
                return (Err(None), 2);
            }
            match value {
                Ok(value) => expression += &value,
                Err(name) => nested_result = nested_result.and(Err(name)),
            }
            rest = &rest[length..];
            if expression.len() > MAX_INPUT_BYTES {
                return (Err(None), 2);
            }
        };
        (
            self.evaluate(expression.trim_start(), nested_result),
            length,
        )
    }

    /// Evaluates the text between `${` and `}`. `nested_result` has the first error of the
    /// references inside it.
    fn evaluate(
        &mut self,
        expression: &str,
        nested_result: Result<(), Option<String>>,
    ) -> ExpansionResult {
        let (name, operator) = split_name(expression);
        if name.is_empty() {
            return Err(None);
        }
        let value = self.variables.0.get(name);
        // A default must not silently replace a variable that is intended for the machine's shell.
        if value.is_none() && is_shell_variable(name) {
            return Err(Some(name.into()));
        }
        if let Some(default) = [":=", ":-", "="]
            .iter()
            .find_map(|prefix| operator.strip_prefix(prefix))
        {
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                return Ok(value.clone());
            }
            nested_result?;
            self.defaults
                .entry(name.into())
                .or_insert_with(|| default.into());
            return Ok(default.into());
        }
        let value = value.or(self.defaults.get(name));
        let result =
            operators::apply_operator(value.map_or("", String::as_str), operator).ok_or(None)?;
        nested_result
            .and(value.ok_or_else(|| Some(name.into())))
            .map(|_| result)
    }
}

/// Splits `text` into the variable name at its start, which may be empty, and the rest.
fn split_name(text: &str) -> (&str, &str) {
    let end = text
        .find(|character: char| !character.is_ascii_alphanumeric() && character != '_')
        .unwrap_or(text.len());
    text.split_at(
        if text.starts_with(|character: char| character.is_ascii_digit()) {
            0
        } else {
            end
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> Expansion {
        let pairs = [
            ("A", "one"),
            ("EMPTY", ""),
            ("V", "v1.34.3"),
            ("NESTED", "${A}"),
        ];
        let variables =
            Variables::from_environment(pairs.map(|(name, value)| (name.into(), value.into())));
        variables.expand(&Source::new("", text)).unwrap()
    }

    #[test]
    fn substitutes_like_clusterctl() {
        let cases = [
            ("${A} ${ A } $A a$", "one one $A a$"),
            (
                "${A:=x} ${B:=x} ${C:-y} ${EMPTY:=z} [${EMPTY}] ${B}",
                "one x y z [] x",
            ),
            (
                r#"${B:=["10.0.0.0/8"]} ${C:=${A}-2} ${A:=${UNSET}}"#,
                r#"["10.0.0.0/8"] one-2 one"#,
            ),
            ("$${A} $$${A} $$$${A} ${NESTED}", "${A} $one $${A} ${A}"),
            (
                "${A} pa$$w0rd $$ $$$ ${B:=a$$b}",
                "one pa$$w0rd $$ $$$ a$$b",
            ),
            ("echo $$ in no template", "echo $$ in no template"),
            (
                "${V#v} ${V%.*} ${V%%.*} ${V//./-} ${A^^} ${V:1:4}",
                "1.34.3 v1.34 v1 v1-34-3 ONE 1.34",
            ),
        ];
        for (input, expected) in cases {
            let expansion = expand(input);
            assert_eq!(
                (expansion.text.as_str(), expansion.placeholders.len()),
                (expected, 0),
                "{input}"
            );
        }
    }

    #[test]
    fn records_unresolved_references() {
        let placeholders = expand("${B} ${C:=${D}} ${1} ${list[@]} ${A\n}").placeholders;
        let placeholders: Vec<_> = placeholders
            .iter()
            .map(|placeholder| (placeholder.location.text(), placeholder.name.as_deref()))
            .collect();
        let expected = [
            ("${B}", Some("B")),
            ("${C:=${D}}", Some("D")),
            ("${1}", None),
            ("${list[@]}", None),
            ("${", None),
        ];
        assert_eq!(placeholders, expected);
    }

    #[test]
    fn maps_spans_to_source_text() {
        let input = "a: ${V}-x b: ${EMPTY}c";
        let expansion = expand(input);
        let find_source_text = |part: &str| {
            let start = expansion.text.find(part).unwrap();
            &input[expansion.to_source_span(start..start + part.len())]
        };
        assert_eq!(
            ["a", "v1.34.3-x", "34", "b", "c"].map(find_source_text),
            ["a", "${V}-x", "${V}", "b", "c"]
        );
    }
}
