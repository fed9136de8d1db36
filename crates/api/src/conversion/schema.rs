//! Derives the older version's schema from that of the storage version.

use serde_json::{Value, json};

use super::rule::{ConversionRule, Operation, Transform};
use super::tree::{Direction, FieldSchema, Tree, move_fields};

pub(super) fn derive_older_schema(storage_schema: &Value, rules: &[ConversionRule]) -> Value {
    let mut schema = storage_schema.clone();
    allow_zero_values(&mut schema);
    apply_rules(&mut schema, rules);
    schema
}

fn apply_rules(schema: &mut Value, rules: &[ConversionRule]) {
    if let Some(items) = schema.get_mut("items") {
        return apply_rules(items, rules);
    }
    let mut object = FieldSchema::optional(schema.take());
    move_fields(
        &mut object,
        rules,
        Direction::Down,
        |rule, field| match &rule.operation {
            Operation::Within(rules) => apply_rules(&mut field.schema, rules),
            Operation::Move(transform) => apply_transform(*transform, &mut field.schema),
            _ => {}
        },
    );
    for rule in rules {
        let field = match &rule.operation {
            Operation::Dropped { schema, .. } | Operation::Derived { schema, .. } => {
                Some(FieldSchema::optional(schema.clone()))
            }
            Operation::Optional => object
                .take(rule.old)
                .map(|field| FieldSchema::optional(field.schema)),
            Operation::Keyword(keyword, value) => object
                .take(rule.old)
                .map(|field| field.with_keyword(keyword, value.clone())),
            Operation::Atomic => object.take(rule.old).map(mark_field_atomic),
            Operation::Negated => {
                let description =
                    format!("The negation of {}, which replaces this field.", rule.new);
                Some(FieldSchema::optional(
                    json!({ "type": "boolean", "description": description }),
                ))
            }
            _ => None,
        };
        if let Some(field) = field {
            object.put(rule.old, field);
        }
    }
    *schema = object.schema;
}

fn mark_field_atomic(field: FieldSchema) -> FieldSchema {
    if field.schema["type"] == "array" {
        field
            .with_keyword("x-kubernetes-list-type", "atomic")
            .with_keyword("x-kubernetes-list-map-keys", ())
    } else {
        field.with_keyword("x-kubernetes-map-type", "atomic")
    }
}

fn apply_transform(transform: Transform, schema: &mut Value) {
    let mut description = schema["description"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    *schema = match transform {
        Transform::Identity | Transform::Text => return,
        Transform::Seconds => {
            description += " Write it as a duration, such as 90s or 5m.";
            json!({ "type": "string" })
        }
        Transform::Pairs(field) => {
            let value = match &schema["items"]["properties"][field]["type"] {
                Value::Null => json!({ "x-kubernetes-preserve-unknown-fields": true }),
                type_ => json!({ "type": type_ }),
            };
            json!({ "type": "object", "additionalProperties": value })
        }
        Transform::Named => {
            let mut item = FieldSchema::optional(schema["items"].take());
            item.take("name");
            json!({ "type": "object", "additionalProperties": item.schema })
        }
        Transform::GroupReference | Transform::TrimmedReference | Transform::NodeReference => {
            build_object_reference_schema()
        }
    };
    schema["description"] = description.into();
}

fn build_object_reference_schema() -> Value {
    let string_schema = |description: &str| json!({ "type": "string", "description": description });
    json!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "apiVersion": string_schema("The object's API group and version."),
            "kind": string_schema("The object's kind."),
            "name": string_schema("The object's name."),
            "namespace": string_schema("The object's namespace, which must be that of the referring object."),
            "uid": string_schema("Ignored."),
            "resourceVersion": string_schema("Ignored."),
            "fieldPath": string_schema("Ignored."),
        },
    })
}

/// Removes the minimums that reject empty values, which the older version treats as absent.
fn allow_zero_values(schema: &mut Value) {
    let required_fields = schema["required"].clone();
    for (name, field) in schema
        .get_mut("properties")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flatten()
    {
        let is_required = required_fields
            .as_array()
            .is_some_and(|names| names.iter().any(|required_name| required_name == name));
        if let Some(keywords) = field.as_object_mut() {
            keywords.remove("minProperties");
            if !is_required {
                keywords.retain(|keyword, minimum| !(keyword.starts_with("min") && *minimum == 1));
            }
        }
        allow_zero_values(field);
    }
    if let Some(item_schema) = schema.get_mut("items") {
        allow_zero_values(item_schema);
    }
}
