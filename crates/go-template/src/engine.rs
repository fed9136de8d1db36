//! Parses and renders a template within the work budget.

use gtmpl_ng::{Context, Func, Limits, Template, Value as GoValue};
use serde_json::Value;

use crate::scanner::{expand_else_with, scan_template};
use crate::{budget, metering};

/// The maximum size of a template's output, which is the size limit of a Kubernetes object.
pub(crate) const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// The fixed cost of a render, in [`budget`] units.
const RENDER_COST: usize = 20;

/// A parsed template whose execution is charged to the [`budget`].
pub struct MeteredTemplate {
    template: Template,
    source_length: usize,
}

impl MeteredTemplate {
    /// Parses `source`, the text of a scanned template. Each of `functions` must charge for its
    /// result.
    pub(crate) fn parse(source: &str, functions: &[(&str, Func)]) -> Result<Self, String> {
        // The meters return their operands, which may be as large as the variables, so only the
        // budget limits values.
        let limits = Limits::DEFAULT
            .with_output_bytes(MAX_OUTPUT_BYTES)
            .with_function_output(None);
        let mut template = Template::with_limits(limits);
        metering::register_functions(&mut template);
        template.add_funcs(functions);
        template
            .parse(metering::insert_meters(&expand_else_with(source)))
            .map_err(format_error)?;
        Ok(Self {
            template,
            source_length: source.len(),
        })
    }

    pub(crate) fn render(&self, variables: GoValue) -> Result<String, String> {
        budget::start_evaluation();
        budget::charge_cost(RENDER_COST + self.source_length / budget::BYTES_PER_UNIT)?;
        let text = self
            .template
            .render(&Context::from(variables))
            .map_err(format_error)?;
        budget::charge_cost(text.len() / budget::BYTES_PER_UNIT).map(|()| text)
    }
}

/// The engine's message begins with `template: :LINE:COLUMN:LENGTH:`, of which only the line is
/// that of the source.
fn format_error(error: impl ToString) -> String {
    let message = metering::strip_meters(&error.to_string());
    let Some(position) = message.strip_prefix("template: :") else {
        return message;
    };
    let reason = position
        .trim_start_matches(|next: char| next.is_ascii_digit() || next == ':')
        .trim_start();
    format!(
        "line {}: {reason}",
        position.split(':').next().unwrap_or_default()
    )
}

/// Renders `template` with Go's built-in functions. Fails where Go would print `<no value>`, so
/// that a misspelled variable cannot reach a name or a file.
///
/// A reconciler must use `render_in_background` instead, because this can be slow.
pub fn render_template(template: &str, variables: &Value) -> Result<String, String> {
    const NO_VALUE: &str = "<no value>";
    let text = MeteredTemplate::parse(&scan_template(template)?.text, &[])?
        .render(to_go_value(variables))?;
    if text.contains(NO_VALUE) && !template.contains(NO_VALUE) {
        return Err("the template uses a variable that does not exist".into());
    }
    Ok(text)
}

pub(crate) fn to_go_value(value: &Value) -> GoValue {
    match value {
        Value::Null => GoValue::Nil,
        Value::Bool(value) => (*value).into(),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => GoValue::Array(items.iter().map(to_go_value).collect()),
        Value::Object(fields) => GoValue::Map(
            fields
                .iter()
                .map(|(name, value)| (name.clone(), to_go_value(value)))
                .collect(),
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn metering_does_not_change_results() {
        let variables = json!({ "list": ["a", "b"], "map": { "key": 1.5 }, "empty": null });
        for source in [
            "a {{- .map.key -}} b{{-3}}{{ +1.5 }}{{ 'a' }}{{ true }}{{/* .a }} */}} {{- /* b */ -}} c",
            "{{ range $i, $item := .list -}} {{$i}}={{$item}}{{ $.map.key }} {{- end }}{{range 2}}{{.}}{{end}}",
            "{{ $a:=1 }}{{ $a = 2 }}{{ $a|printf `%03d|%s}}` 7 }}{{ (index . `map`).key }}{{ (.map).key | print }}",
            "{{ define `a` }}[{{ . }}]{{ end }}{{ template `a` .list }}{{ template `a`}}{{ block `b` 1 }}{{ . }}{{ end }}",
            "{{ if and false (len nil) }}a{{ else if eq .map.key 1.5 }}b{{ end }}{{ with $m := .map }}{{ $m.key }}{{ end }}",
            "{{ .absent.field }}{{ .empty }}{{ range .absent }}a{{ else }}b{{ end }}{{ slice `abc` 1 2 }}",
            "{{ .map.key 1 }}",
            "{{ 1 | .list }}",
            "{{ range }}{{ end }}",
        ] {
            let source = scan_template(source).unwrap().text;
            let metered = MeteredTemplate::parse(&source, &[])
                .and_then(|template| template.render(to_go_value(&variables)));
            assert_eq!(
                metered.ok(),
                gtmpl_ng::template(&source, to_go_value(&variables)).ok(),
                "{source}"
            );
        }
    }

    #[test]
    fn expensive_templates_exceed_the_budget() {
        let large_text = "{{ $a := printf `%900000d` 1 }}";
        for source in [
            format!("{large_text}{{{{ range 1000 }}}}{{{{ $b := $a }}}}{{{{ end }}}}"),
            format!("{large_text}{{{{ $a {} | len }}}}", "| and 1 ".repeat(100)),
            format!(
                "{{{{ range 10000 }}}}{{{{ $a := `{}` }}}}{{{{ end }}}}",
                "a".repeat(10_000)
            ),
            format!("{{{{ printf `{}` 1 | len }}}}", "%999999[1]d".repeat(100)),
            "{{ range 1000 }}{{ range 10000 }}{{ break }}{{ end }}{{ end }}".into(),
        ] {
            assert!(
                render_template(&source, &json!({}))
                    .unwrap_err()
                    .contains("work budget"),
                "{source}"
            );
        }
    }

    #[test]
    fn decodes_numeric_escapes() {
        let render_text = |template| render_template(template, &serde_json::json!({}));
        assert_eq!(
            render_text(r#"\x{{ "\x41bcde\u00e9 ééé\xc3\xa9\x22\\x" }}"#).unwrap(),
            r#"\xAbcdeé éééé"\x"#
        );
    }

    #[test]
    fn rejects_malformed_numeric_escapes() {
        let render_text = |template| render_template(template, &json!({}));
        for template in [
            r#"{{ "\x" }}"#,
            r#"{{ "a\u12" }}"#,
            r#"{{ "\x1é" }}"#,
            r"{{ '\u' }}",
            r#"{{ "\xff" }}"#,
        ] {
            assert!(
                render_text(template).unwrap_err().contains("escape"),
                "{template}"
            );
        }
    }
}
