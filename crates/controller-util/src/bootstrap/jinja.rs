//! Jinja as cloud-init uses it: the whole cloud-config is rendered, and then parsed as YAML.

use std::sync::LazyLock;

use capyard_manifest::to_yaml;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, UndefinedBehavior};
use regex::{Captures, Regex};
use serde_json::Value;

/// The first line of user data that cloud-init renders.
pub const HEADER: &str = "## template: jinja\n";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TagKind {
    /// `{% raw %}…{% endraw %}`, with its content.
    RawBlock,
    UnclosedRawBlock,
    Comment,
    Expression,
    Statement,
}

pub(crate) struct Tag<'a> {
    pub kind: TagKind,
    pub offset: usize,
    /// The tag with its delimiters. An unclosed tag extends to the end of the template.
    pub text: &'a str,
}

pub(crate) fn find_tags(template: &str) -> impl Iterator<Item = Tag<'_>> {
    const PATTERN: &str = r#"(?sx)
        \{%[-+]?\s*(?<raw>raw)\s*-?%\} .*? (?:\{%[-+]?\s*(?<endraw>endraw)\s*[-+]?%\}|\z)
      | \{\# .*? (?:\#\}|\z)
      | \{\{ (?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^"'])*? \}\}
      | \{%  (?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^"'])*? %\}
      | \{[{%] .*"#;
    static TAG: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(PATTERN).ok());
    TAG.iter()
        .flat_map(move |pattern| pattern.captures_iter(template))
        .map(|captures| {
            let tag = captures.get_match();
            let kind = match &tag.as_str()[..2] {
                "{#" => TagKind::Comment,
                "{{" => TagKind::Expression,
                _ if captures.name("endraw").is_some() => TagKind::RawBlock,
                _ if captures.name("raw").is_some() => TagKind::UnclosedRawBlock,
                _ => TagKind::Statement,
            };
            Tag {
                kind,
                offset: tag.start(),
                text: tag.as_str(),
            }
        })
}

pub(crate) fn create_environment<'source>() -> Result<Environment<'source>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .keep_trailing_newline(true)
            .build()?,
    );
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    // cloud-init prints `CI_MISSING_JINJA_VAR/name` instead, which is always a template error.
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    Ok(environment)
}

/// Renders `template`, the text after [`HEADER`], with the variables that cloud-init derives from
/// `instance_data`.
///
/// The error never quotes the template, which contains the cluster's keys.
pub fn render_template(template: &str, instance_data: &Value) -> Result<String, String> {
    let mut variables = add_aliases(instance_data);
    let standard_keys = variables["v1"].as_object().cloned().unwrap_or_default();
    if let Some(variables) = variables.as_object_mut() {
        variables.extend(standard_keys);
    }
    let render_result = create_environment()
        .and_then(|environment| environment.render_str(template, Serde(&variables)));
    render_result.map_err(|error| {
        let line_number = error.line().unwrap_or(1) + HEADER.lines().count();
        format!(
            "line {line_number} of the cloud-config has invalid Jinja ({})",
            error.kind()
        )
    })
}

/// Makes each key that contains `-` or `.` also available with `_`.
fn add_aliases(data: &Value) -> Value {
    let Value::Object(fields) = data else {
        return data.clone();
    };
    let add_alias = |(key, value): (&String, &Value)| {
        [key.clone(), key.replace(['-', '.'], "_")].map(|key| (key, add_aliases(value)))
    };
    fields.iter().flat_map(add_alias).collect()
}

/// Serializes `value` as YAML without breaking the Jinja tags in its strings.
///
/// YAML would escape the quotes in `{{ ds.meta_data["local-hostname"] }}`, which Jinja then
/// rejects. Jinja also removes the line break after `%}`, which would join a string with the next
/// YAML line.
pub fn to_template_yaml(value: &Value) -> String {
    static PLACEHOLDER: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\{\{capyard_tag_(\d+)\}\}").ok());
    let mut extractor = TagExtractor::default();
    let yaml = to_yaml(&extractor.replace_tags(value));
    let tags = extractor.tags;
    let Some(placeholder) = PLACEHOLDER.as_ref().filter(|_| !tags.is_empty()) else {
        return yaml;
    };
    let restore_tag = |captures: &Captures| {
        let tag = captures[1]
            .parse()
            .ok()
            .and_then(|index: usize| tags.get(index));
        tag.map_or(&captures[0], String::as_str).to_owned()
    };
    placeholder.replace_all(&yaml, restore_tag).into()
}

/// Replaces the tags that YAML must not escape with placeholders, which hold an index into `tags`.
#[derive(Default)]
struct TagExtractor {
    tags: Vec<String>,
    /// Whether an earlier string has opened a raw block that is not closed yet.
    is_in_raw_block: bool,
}

impl TagExtractor {
    fn replace_tags(&mut self, value: &Value) -> Value {
        const RAW_START: &str = "{% raw %}";
        match value {
            Value::String(text) if self.is_in_raw_block => {
                self.replace_tags_in_text(&format!("{RAW_START}{text}"))[RAW_START.len()..].into()
            }
            Value::String(text) => self.replace_tags_in_text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.replace_tags(item)).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(key, field)| (key, self.replace_tags(field)))
                .collect(),
            scalar => scalar.clone(),
        }
    }

    fn replace_tags_in_text(&mut self, text: &str) -> String {
        /// Prints nothing, and keeps the line break that follows it.
        const EMPTY_EXPRESSION: &str = "{{ '' }}";
        let (mut output, mut copied_length) = (String::new(), 0);
        for tag in find_tags(text) {
            output += &text[copied_length..tag.offset];
            copied_length = tag.offset + tag.text.len();
            let is_code = matches!(tag.kind, TagKind::Expression | TagKind::Statement);
            if is_code && tag.text.contains(['"', '\'', '\\']) && !tag.text.contains('\n') {
                output += &self.create_placeholder(tag.text);
            } else {
                output += tag.text;
            }
            self.is_in_raw_block = tag.kind == TagKind::UnclosedRawBlock;
            let rest = &text[copied_length..];
            let ends_raw_line = tag.kind == TagKind::RawBlock
                && rest.starts_with('\n')
                && !tag.text.ends_with("-%}");
            let trims_line_break = tag.kind != TagKind::Expression && !self.is_in_raw_block;
            if trims_line_break && (ends_raw_line || rest.trim_start().is_empty()) {
                output += &self.create_placeholder(EMPTY_EXPRESSION);
            }
        }
        output + &text[copied_length..]
    }

    fn create_placeholder(&mut self, tag: &str) -> String {
        self.tags.push(tag.into());
        format!("{{{{capyard_tag_{}}}}}", self.tags.len() - 1)
    }
}
