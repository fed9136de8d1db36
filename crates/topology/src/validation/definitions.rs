//! Validates the variable definitions of a ClusterClass.

use capyard_api::json::{apply_defaults, iter_items};
use capyard_api::{ClusterClass, FieldPath, PathSegment, Resource};
use capyard_findings::Finding;
use capyard_manifest::codes::{IGNORED_FIELD, UNKNOWN_FIELD};
use capyard_manifest::{Scheme, compile_go_regex, find_closest_match, validate_value};
use serde_json::{Value, json};

use crate::cel;
use crate::codes::VARIABLE_INVALID;
use crate::error::{FieldLocation, TopologyError};
use crate::variables::{normalize_schema, validate_variable};

const SCHEMA_PATH: &str = "schema.openAPIV3Schema";

pub(super) fn check_definitions(class: &ClusterClass, scheme: &Scheme) -> Vec<TopologyError> {
    let variables = FieldPath::from("spec.variables");
    let definition = scheme.find_definition(&ClusterClass::KIND.group, &ClusterClass::KIND.name);
    let meta_schema = definition
        .and_then(|definition| {
            variables
                .index(0)
                .join(SCHEMA_PATH)
                .get_schema(definition.schema())
        })
        .unwrap_or(&Value::Null);
    let mut validator = SchemaValidator {
        meta_schema,
        variable_name: "",
        errors: Vec::new(),
    };
    for (index, variable) in class.spec.variables.iter().enumerate() {
        let (path, name) = (variables.index(index), variable.name.as_str());
        validator.variable_name = name;
        if name == "builtin" || name.contains('.') {
            validator.report_invalid(
                path.key("name"),
                "has a reserved or invalid name",
                "use a name without a dot, other than builtin",
            );
        } else if class.spec.variables[..index]
            .iter()
            .any(|other| other.name == name)
        {
            validator.report_invalid(
                path.key("name"),
                "is defined twice",
                "remove or rename one of the two variables",
            );
        }
        validator.check_schema(
            &normalize_schema(&json!(variable.schema.open_api)),
            &path.join(SCHEMA_PATH),
            true,
        );
    }
    validator.errors
}

struct SchemaValidator<'a> {
    /// The schema of a variable's schema. The API server enforces it only on the outermost level.
    meta_schema: &'a Value,
    variable_name: &'a str,
    errors: Vec<TopologyError>,
}

impl SchemaValidator<'_> {
    fn report_invalid(&mut self, path: FieldPath, problem: &str, fix: impl Into<String>) {
        let cause = format!("the variable {} {problem}", self.variable_name);
        self.errors.push(TopologyError::new(
            VARIABLE_INVALID,
            FieldLocation::Class(path),
            cause,
            fix,
        ));
    }

    /// Returns whether the unknown keyword at `keyword_path` resembles one that is allowed there.
    fn is_misspelled_keyword(&self, keyword_path: &FieldPath) -> bool {
        let Some((PathSegment::Key(keyword), parent_steps)) = keyword_path.0.split_last() else {
            return false;
        };
        let parent_schema = FieldPath(parent_steps.to_vec())
            .get_schema(self.meta_schema)
            .unwrap_or(&Value::Null);
        let known_keywords = parent_schema["properties"]
            .as_object()
            .into_iter()
            .flatten();
        find_closest_match(keyword, known_keywords.map(|(name, _)| name.as_str())).is_some()
    }

    /// Validates `schema` recursively. `is_typed` is false within `anyOf` and similar keywords,
    /// which only constrain a value further.
    fn check_schema(&mut self, schema: &Value, path: &FieldPath, is_typed: bool) {
        let previous_error_count = self.errors.len();
        for mut finding in validate_value("schema", schema, self.meta_schema)
            .into_iter()
            .filter(|_| *schema != json!({}))
        {
            let keyword_path = FieldPath(
                finding
                    .path
                    .take()
                    .unwrap_or_default()
                    .0
                    .into_iter()
                    .skip(1)
                    .collect(),
            );
            let path = path.concat(&keyword_path);
            let fix = finding.help.take().unwrap_or_default();
            if finding.code != UNKNOWN_FIELD {
                self.report_invalid(
                    path,
                    &format!("has an invalid schema: {}", finding.message),
                    fix,
                );
            } else if self.is_misspelled_keyword(&keyword_path) {
                let message = format!(
                    "the variable {} has a keyword in its schema that has no effect",
                    self.variable_name
                );
                self.errors.push(TopologyError::from_finding(
                    FieldLocation::Class(path),
                    Finding::warning(IGNORED_FIELD, message).help(fix),
                ));
            }
        }
        if self.errors.len() > previous_error_count {
            return;
        }
        let allows_any_type = [
            "x-kubernetes-preserve-unknown-fields",
            "x-kubernetes-int-or-string",
        ]
        .iter()
        .any(|keyword| schema[keyword] == true);
        if is_typed && !allows_any_type && schema["type"].is_null() {
            self.report_invalid(
                path.clone(),
                "has a schema with no type",
                "add `type`, or `x-kubernetes-preserve-unknown-fields: true`",
            );
        } else if schema["type"] == "array" && schema["items"].is_null() {
            self.report_invalid(
                path.clone(),
                "has a list with no schema for its items",
                "add `items`",
            );
        }
        if let Some(Err(reason)) = schema["pattern"].as_str().map(compile_go_regex) {
            self.report_invalid(
                path.key("pattern"),
                &format!("has a pattern that cannot be used: {reason}"),
                "write the pattern in Go's regular expression syntax",
            );
        }
        self.check_rules(schema, path);
        self.check_children(schema, path, is_typed);
        if self.errors.len() == previous_error_count {
            self.check_samples(schema, path);
        }
    }

    fn check_children(&mut self, schema: &Value, path: &FieldPath, is_typed: bool) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            self.check_schema(field, &path.key("properties").key(name), is_typed);
        }
        for (keyword, is_typed) in [
            ("items", is_typed),
            ("additionalProperties", is_typed),
            ("not", false),
        ] {
            if let Some(child) = schema.get(keyword) {
                self.check_schema(child, &path.key(keyword), is_typed);
            }
        }
        for keyword in ["allOf", "anyOf", "oneOf"] {
            for (index, subschema) in iter_items(&schema[keyword]).enumerate() {
                self.check_schema(subschema, &path.key(keyword).index(index), false);
            }
        }
    }

    fn check_rules(&mut self, schema: &Value, path: &FieldPath) {
        for (index, rule) in iter_items(&schema[cel::VALIDATIONS_KEYWORD]).enumerate() {
            for field in ["rule", "messageExpression"] {
                if let Some(reason) = rule[field].as_str().and_then(cel::find_compile_error) {
                    let problem = format!("has a {field} that cannot be used: {reason}");
                    self.report_invalid(
                        path.key(cel::VALIDATIONS_KEYWORD).index(index).key(field),
                        &problem,
                        "correct the expression",
                    );
                }
            }
        }
    }

    fn check_samples(&mut self, schema: &Value, path: &FieldPath) {
        for keyword in ["default", "example"] {
            let Some(mut sample) = schema.get(keyword).cloned() else {
                continue;
            };
            apply_defaults(&mut sample, schema);
            for (relative_path, mut finding) in
                validate_variable(self.variable_name, &sample, None, schema)
            {
                finding.message = format!("with its own {keyword}, {}", finding.message);
                self.errors.push(TopologyError::from_finding(
                    FieldLocation::Class(path.key(keyword).concat(&relative_path)),
                    finding,
                ));
            }
        }
    }
}
