//! Validates objects against an OpenAPI schema as the API server does, but offline and with source
//! locations.

mod formats;
mod hints;
mod metadata;
mod placeholders;

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use capyard_api::crd::CrdDefinition;
use capyard_api::json::iter_items;
use capyard_api::{FieldPath, PathSegment, patterns};
use capyard_findings::Finding;
use regex::Regex;
use serde_json::{Map, Number, Value};

pub use self::formats::parse_duration_format;
pub use self::hints::find_closest_match;
pub(crate) use self::metadata::{validate_common_fields, validate_labels};
pub(crate) use self::placeholders::fill_placeholders;
use crate::Document;
use crate::codes::{DUPLICATE_KEY, INVALID_VALUE, MISSING_FIELD, UNKNOWN_FIELD, WRONG_TYPE};

/// Validates `value`, which is the content of `document` with or without defaults. With
/// `definition`, a finding can suggest a field of the other API version.
pub(crate) fn validate_document(
    document: &Document,
    value: &Value,
    schema: &Value,
    definition: Option<&CrdDefinition>,
) -> Vec<Finding> {
    let mut validator = SchemaValidator {
        document,
        owner_name: document.kind(),
        definition,
        findings: Vec::new(),
    };
    validator.validate_value(value, schema, &FieldPath::default());
    validator.findings
}

/// Validates `value` against a user-defined `schema`. The findings have no location, and their
/// paths start with `name`.
pub fn validate_value(name: &str, value: &Value, schema: &Value) -> Vec<Finding> {
    let document = &Document::from_value(Value::Null);
    let mut validator = SchemaValidator {
        document,
        owner_name: "the schema",
        definition: None,
        findings: Vec::new(),
    };
    validator.validate_value(value, schema, &FieldPath::default().key(name));
    validator.findings
}

/// Returns whether `text` matches the Go regular expression `pattern`. An invalid pattern matches
/// everything.
fn matches_pattern(pattern: &str, text: &str) -> bool {
    static COMPILED: LazyLock<Mutex<HashMap<String, Option<Regex>>>> =
        LazyLock::new(Mutex::default);
    let mut compiled_patterns = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    let regex = compiled_patterns
        .entry(pattern.into())
        .or_insert_with(|| crate::compile_go_regex(pattern).ok());
    regex.as_ref().is_none_or(|regex| regex.is_match(text))
}

struct SchemaValidator<'a> {
    document: &'a Document,
    /// The subject of "has no field" messages, such as the kind.
    owner_name: &'a str,
    definition: Option<&'a CrdDefinition>,
    findings: Vec<Finding>,
}

impl SchemaValidator<'_> {
    fn report(&mut self, path: &FieldPath, finding: Finding) {
        self.findings
            .push(self.document.attach_location(finding, path));
    }

    fn report_invalid(&mut self, path: &FieldPath, problem: String, help: impl Into<String>) {
        self.report(
            path,
            Finding::refusal(INVALID_VALUE, format!("`{path}` {problem}")).help(help),
        );
    }

    fn validate_value(&mut self, value: &Value, schema: &Value, path: &FieldPath) {
        let previous_count = self.findings.len();
        self.validate_type(value, schema, path);
        if self.findings.len() == previous_count {
            self.validate_enum_and_combinators(value, schema, path);
        }
    }

    /// Checks `enum`, `allOf`, `anyOf`, `oneOf` and `not`, which apply to values of any type.
    fn validate_enum_and_combinators(&mut self, value: &Value, schema: &Value, path: &FieldPath) {
        if let Some(allowed_values) = schema["enum"]
            .as_array()
            .filter(|allowed_values| !allowed_values.contains(value))
        {
            let format_value = |allowed: &Value| {
                allowed
                    .as_str()
                    .map_or_else(|| allowed.to_string(), Into::into)
            };
            let allowed_values: Vec<_> = allowed_values.iter().map(format_value).collect();
            self.report_invalid(
                path,
                format!("cannot be {value}"),
                format!("use one of {}", allowed_values.join(", ")),
            );
        }
        for subschema in iter_items(&schema["allOf"]) {
            self.validate_value(value, subschema, path);
        }
        let is_match = |subschema: &&Value| validate_value("", value, subschema).is_empty();
        let count_matches =
            |keyword: &str| Some(schema[keyword].as_array()?.iter().filter(is_match).count());
        let constraints = [
            (
                count_matches("anyOf") == Some(0),
                "must match at least one schema of anyOf",
            ),
            (
                count_matches("oneOf").is_some_and(|count| count != 1),
                "must match exactly one schema of oneOf",
            ),
            (
                schema.get("not").filter(is_match).is_some(),
                "must not match the schema of `not`",
            ),
        ];
        for (is_violated, problem) in constraints {
            if is_violated {
                self.report_invalid(path, problem.into(), "compare the value with its schema");
            }
        }
    }

    /// Checks `type`, and then the keywords for that type.
    fn validate_type(&mut self, value: &Value, schema: &Value, path: &FieldPath) {
        let expected_type = match schema["type"].as_str() {
            Some(expected_type) => expected_type,
            None if schema["x-kubernetes-int-or-string"] == true && value.is_string() => "string",
            None if schema["x-kubernetes-int-or-string"] == true => "integer",
            None if schema.is_null() => return,
            // A subschema of `anyOf`, `oneOf` or `allOf` can constrain a value without a `type`.
            None => match value {
                Value::Object(_) => "object",
                Value::Array(_) => "array",
                Value::String(_) => "string",
                Value::Number(_) => "number",
                _ => return,
            },
        };
        match (expected_type, value) {
            ("object", Value::Object(fields)) => self.validate_object(fields, schema, path),
            ("array", Value::Array(list)) => self.validate_list(list, schema, path),
            ("string", Value::String(text)) => self.validate_string(text, schema, path),
            ("integer", Value::Number(number)) if number.is_i64() => {
                self.validate_number(number, schema, path)
            }
            ("number", Value::Number(number)) => self.validate_number(number, schema, path),
            ("boolean", Value::Bool(_)) => {}
            _ => {
                let mut finding = build_type_error(path, expected_type, value);
                if let Some(definition) = self.definition
                    && let Some(help) =
                        hints::suggest_value_type(definition, self.document, path, value)
                {
                    finding = finding.help(help);
                }
                self.report(path, finding);
            }
        }
    }

    fn validate_object(&mut self, fields: &Map<String, Value>, schema: &Value, path: &FieldPath) {
        // The API server prunes null values before it validates.
        let iter_present_fields = || fields.iter().filter(|(_, value)| !value.is_null());
        let properties = schema["properties"].as_object();
        let allows_unknown_fields =
            schema["type"].is_null() || schema["x-kubernetes-preserve-unknown-fields"] == true;
        let mut suggested_names = Vec::new();
        // The API server ignores `status` in a create or update request.
        for (name, value) in
            iter_present_fields().filter(|(name, _)| !path.0.is_empty() || *name != "status")
        {
            match (
                properties
                    .and_then(|properties| properties.get(name))
                    .or(schema.get("additionalProperties")),
                properties,
            ) {
                (Some(schema), _) => self.validate_value(value, schema, &path.key(name)),
                (None, Some(properties)) if !allows_unknown_fields => {
                    suggested_names.extend(self.report_unknown_field(name, value, properties, path))
                }
                (None, _) => {}
            }
        }
        for name in iter_items(&schema["required"]).filter_map(Value::as_str) {
            if fields.get(name).is_none_or(Value::is_null)
                && !suggested_names.iter().any(|suggestion| suggestion == name)
            {
                let finding =
                    Finding::refusal(MISSING_FIELD, format!("`{}` is required", path.key(name)));
                let description = schema["properties"][name]["description"]
                    .as_str()
                    .unwrap_or_default();
                self.report(
                    &path.key(name),
                    finding.help(format!("set `{name}`. {description}").trim_end()),
                );
            }
        }
        if schema["minProperties"] == 1 && iter_present_fields().next().is_none() {
            self.report_invalid(
                path,
                "is empty".into(),
                "remove the object, or set one of its fields",
            );
        } else {
            self.validate_size(
                iter_present_fields().count(),
                schema,
                ["minProperties", "maxProperties"],
                "fields",
                path,
            );
        }
    }

    /// Reports the unknown field `name`. Returns the suggested sibling field, so that the caller
    /// does not also report that as missing.
    fn report_unknown_field(
        &mut self,
        name: &str,
        value: &Value,
        properties: &Map<String, Value>,
        parent: &FieldPath,
    ) -> Option<String> {
        let path = parent.key(name);
        let rename_hint = self.definition.and_then(|definition| {
            hints::suggest_renamed_field(definition, self.document, &path, value)
        });
        let (help, suggestion) = match (
            rename_hint,
            find_closest_match(name, properties.keys().map(String::as_str)),
        ) {
            (Some((help, renamed_path)), _) => {
                match renamed_path
                    .as_ref()
                    .and_then(|renamed_path| renamed_path.0.strip_prefix(&*parent.0))
                {
                    Some([PathSegment::Key(sibling), ..]) => (help, Some(sibling.clone())),
                    _ => (help, None),
                }
            }
            (None, Some(suggestion)) => (
                format!("did you mean `{suggestion}`?"),
                Some(suggestion.into()),
            ),
            (None, None) => {
                let nesting_help = self.definition.and_then(|definition| {
                    hints::suggest_nesting_level(definition, self.document, parent, name)
                });
                let list_fields = || {
                    format!(
                        "the valid fields are {}",
                        properties.keys().cloned().collect::<Vec<_>>().join(", ")
                    )
                };
                (nesting_help.unwrap_or_else(list_fields), None)
            }
        };
        let finding = Finding::refusal(
            UNKNOWN_FIELD,
            format!("{} has no field `{path}`", self.owner_name),
        );
        self.findings
            .push(self.document.attach_key_location(finding.help(help), &path));
        suggestion
    }

    fn validate_list(&mut self, list: &[Value], schema: &Value, path: &FieldPath) {
        self.validate_size(list.len(), schema, ["minItems", "maxItems"], "items", path);
        let keys: Vec<&str> = iter_items(&schema["x-kubernetes-list-map-keys"])
            .filter_map(Value::as_str)
            .collect();
        let mut seen_items = HashMap::new();
        for (index, item) in list.iter().enumerate() {
            self.validate_value(item, &schema["items"], &path.index(index));
            let unique_item = (schema["uniqueItems"] == true).then_some(item);
            let identity: Vec<&Value> = keys
                .iter()
                .filter_map(|key| item.get(key))
                .chain(unique_item)
                .collect();
            if !identity.is_empty()
                && let Some(first_index) = seen_items.insert(identity, index)
            {
                let key_names = if keys.is_empty() {
                    "value".into()
                } else {
                    keys.join(" and ")
                };
                let message = format!("two items of `{path}` have the same {key_names}");
                let first_location = self.document.locate(&path.index(first_index));
                let finding = Finding::refusal(DUPLICATE_KEY, message)
                    .related(first_location, "first defined here")
                    .help("remove one of the two items");
                self.report(&path.index(index), finding);
            }
        }
    }

    fn validate_string(&mut self, text: &str, schema: &Value, path: &FieldPath) {
        if !self.validate_size(
            text.chars().count(),
            schema,
            ["minLength", "maxLength"],
            "characters",
            path,
        ) {
            return;
        }
        if let Some(pattern) = schema["pattern"]
            .as_str()
            .filter(|pattern| !matches_pattern(pattern, text))
        {
            let help = match pattern {
                patterns::DNS_SUBDOMAIN | patterns::DNS_LABEL => metadata::NAME_HELP.into(),
                _ => format!("the value must match {pattern}"),
            };
            self.report_invalid(path, format!("cannot be {text:?}"), help);
        } else if let Some((description, help)) =
            formats::validate_format(schema["format"].as_str().unwrap_or_default(), text)
        {
            self.report_invalid(path, format!("is not {description}"), help);
        }
    }

    fn validate_number(&mut self, number: &Number, schema: &Value, path: &FieldPath) {
        let get_int32_bound =
            |bound: i32| (schema["format"] == "int32").then_some(f64::from(bound));
        let minimum = schema["minimum"].as_f64().or(get_int32_bound(i32::MIN));
        let maximum = schema["maximum"].as_f64().or(get_int32_bound(i32::MAX));
        let bounds = [
            (
                minimum,
                "exclusiveMinimum",
                Ordering::Less,
                "minimum",
                "greater than",
            ),
            (
                maximum,
                "exclusiveMaximum",
                Ordering::Greater,
                "maximum",
                "less than",
            ),
        ];
        for (bound, exclusive_keyword, invalid_ordering, bound_name, comparison) in bounds {
            let Some(bound) = bound else { continue };
            let is_exclusive = schema[exclusive_keyword] == true;
            let ordering = number
                .as_f64()
                .and_then(|number| number.partial_cmp(&bound));
            if ordering == Some(invalid_ordering)
                || is_exclusive && ordering == Some(Ordering::Equal)
            {
                let help = if is_exclusive {
                    format!("the value must be {comparison} {bound}")
                } else {
                    format!("the {bound_name} is {bound}")
                };
                self.report_invalid(path, format!("cannot be {number}"), help);
            }
        }
    }

    /// Checks `size` against two schema keywords, and returns whether it is within their limits.
    fn validate_size(
        &mut self,
        size: usize,
        schema: &Value,
        [min_keyword, max_keyword]: [&str; 2],
        unit: &str,
        path: &FieldPath,
    ) -> bool {
        let get_limit = |keyword: &str| {
            schema[keyword]
                .as_u64()
                .and_then(|limit| usize::try_from(limit).ok())
        };
        match (get_limit(min_keyword), get_limit(max_keyword)) {
            (Some(1..), _) if size == 0 => self.report_invalid(
                path,
                "is empty".into(),
                "remove the field, or set a non-empty value",
            ),
            (Some(minimum), _) if size < minimum => self.report_invalid(
                path,
                format!("has {size} {unit}"),
                format!("the minimum is {minimum}"),
            ),
            (_, Some(maximum)) if size > maximum => self.report_invalid(
                path,
                format!("has {size} {unit}"),
                format!("the maximum is {maximum}"),
            ),
            _ => return true,
        }
        false
    }
}

fn build_type_error(path: &FieldPath, expected_type: &str, value: &Value) -> Finding {
    let actual_type = match value {
        Value::Null => "empty",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    };
    let (expected_type, help) = match (expected_type, value) {
        ("string", Value::Object(_)) => (
            "a string",
            "put the value in quotes: `: ` or a leading `{` makes it a map",
        ),
        ("string", Value::Array(_)) => (
            "a string",
            "set a single value, and quote it if it begins with `[`",
        ),
        ("string", _) => ("a string", "put the value in quotes"),
        ("array", _) => ("a list", "start each item on its own line with `- `"),
        ("object", _) => (
            "a map",
            "write the object's fields as `name: value` on indented lines",
        ),
        ("boolean", _) => ("a boolean", "write true or false, without quotes"),
        ("number", _) => ("a number", "write the number without quotes"),
        _ => ("an integer", "write digits only, without quotes"),
    };
    Finding::refusal(
        WRONG_TYPE,
        format!("`{path}` must be {expected_type}, but is {actual_type}"),
    )
    .help(help)
}
