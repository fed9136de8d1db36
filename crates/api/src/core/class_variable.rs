//! The variables of a ClusterClass.

use crate::{AnyJson, TemplateMeta, model};

/// The definition of a variable that Clusters can set.
#[model]
pub struct ClassVariable {
    /// The name that Clusters and patches refer to the variable by.
    #[field(required, len = 1..=256)]
    pub name: String,
    /// Whether each Cluster must have a value, either set explicitly or from the schema's default.
    #[field(required)]
    pub required: bool,
    pub deprecated_v1_beta1_metadata: TemplateMeta,
    #[field(required)]
    pub schema: VariableSchema,
}

/// The schema of the variable's value.
#[model]
pub struct VariableSchema {
    #[field(required, rename = "openAPIV3Schema")]
    pub open_api: SchemaKeywords,
}

/// An OpenAPI v3 schema, as in a CustomResourceDefinition.
#[model(non_empty)]
pub struct SchemaKeywords {
    /// A human-readable description of the value.
    #[field(len = 1..=4096)]
    pub description: String,
    /// An example value.
    pub example: Option<AnyJson>,
    /// The value's type.
    #[field(rename = "type")]
    pub type_: Option<SchemaType>,
    /// The schema of each field of an object.
    pub properties: Option<AnyJson>,
    /// The schema of each value of a map.
    pub additional_properties: Option<AnyJson>,
    /// The maximum number of fields.
    pub max_properties: Option<i64>,
    /// The minimum number of fields.
    pub min_properties: Option<i64>,
    /// The names of the required fields.
    #[field(items = 1..=1000, each = 1..=256)]
    pub required: Vec<String>,
    /// The schema of each item of a list.
    pub items: Option<AnyJson>,
    /// The maximum number of items.
    pub max_items: Option<i64>,
    /// The minimum number of items.
    pub min_items: Option<i64>,
    /// Whether the items must be unique.
    pub unique_items: Option<bool>,
    /// The format of a string, such as ipv4 or date-time.
    #[field(len = 1..=32)]
    pub format: String,
    /// The maximum length of a string.
    pub max_length: Option<i64>,
    /// The minimum length of a string.
    pub min_length: Option<i64>,
    /// A regular expression that a string must match.
    #[field(len = 1..=512)]
    pub pattern: String,
    /// The upper bound of a number.
    pub maximum: Option<i64>,
    /// Whether the upper bound is exclusive.
    pub exclusive_maximum: Option<bool>,
    /// The lower bound of a number.
    pub minimum: Option<i64>,
    /// Whether the lower bound is exclusive.
    pub exclusive_minimum: Option<bool>,
    /// Whether fields that `properties` does not declare are allowed.
    #[field(rename = "x-kubernetes-preserve-unknown-fields")]
    pub preserves_unknown_fields: Option<bool>,
    /// The allowed values.
    #[field(rename = "enum", items = ..=100)]
    pub choices: Vec<AnyJson>,
    /// The value to use if the Cluster sets none.
    pub default: Option<AnyJson>,
    /// Validation rules in the Common Expression Language (CEL).
    #[field(rename = "x-kubernetes-validations", items = 1..=100, keys = ["rule"])]
    pub validations: Vec<ValidationRule>,
    #[field(rename = "x-metadata")]
    pub metadata: TemplateMeta,
    /// Whether the value can be either an integer or a string.
    #[field(rename = "x-kubernetes-int-or-string")]
    pub is_int_or_string: Option<bool>,
    /// The value must match all of these schemas.
    pub all_of: Option<AnyJson>,
    /// The value must match exactly one of these schemas.
    pub one_of: Option<AnyJson>,
    /// The value must match at least one of these schemas.
    pub any_of: Option<AnyJson>,
    /// The value must not match this schema.
    pub not: Option<AnyJson>,
}

/// The JSON type of a variable.
#[model]
#[serde(rename_all = "lowercase")]
pub enum SchemaType {
    Object,
    Array,
    String,
    Integer,
    Number,
    Boolean,
}

/// A CEL validation rule.
#[model]
pub struct ValidationRule {
    /// A CEL expression that must evaluate to true. `self` is the value, and `oldSelf` is the
    /// previous value.
    #[field(required, len = 1..=4096)]
    pub rule: String,
    /// The error message if the rule fails.
    #[field(len = 1..=512)]
    pub message: String,
    /// A CEL expression that evaluates to the error message.
    #[field(len = 1..=1024)]
    pub message_expression: String,
    /// The machine-readable failure reason, which prefixes the message.
    #[field(default = "FieldValueInvalid")]
    pub reason: Option<ValidationReason>,
    /// The path of the field to report the failure on, relative to this value.
    #[field(len = 1..=512)]
    pub field_path: String,
}

/// The machine-readable reason that a CEL validation rule failed.
#[model]
pub enum ValidationReason {
    FieldValueInvalid,
    FieldValueForbidden,
    FieldValueRequired,
    FieldValueDuplicate,
}

/// The definitions of one variable.
#[model]
pub struct VariableStatus {
    /// The variable's name.
    #[field(required, len = 1..=256)]
    pub name: String,
    /// Whether the variable has conflicting definitions.
    pub definitions_conflict: Option<bool>,
    /// The variable's definitions, one for each source.
    #[field(required, items = 1..=100)]
    pub definitions: Vec<VariableDefinition>,
}

/// The definition of a variable from one source.
#[model]
pub struct VariableDefinition {
    /// The source of the definition: `inline` for the spec of the ClusterClass.
    #[field(required, len = 1..=256)]
    pub from: String,
    /// Whether each Cluster must have a value.
    #[field(required)]
    pub required: bool,
    pub deprecated_v1_beta1_metadata: TemplateMeta,
    #[field(required)]
    pub schema: VariableSchema,
}
