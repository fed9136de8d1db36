//! Field types that need Kubernetes' extensions to JSON Schema.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A count, or a percentage such as `25%`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum IntOrString {
    Int(i32),
    String(String),
}

impl IntOrString {
    /// Returns the count, or the percentage of `total` rounded up. Returns `None` for a string that
    /// is not a percentage, and on overflow.
    pub fn scale_rounding_up(&self, total: i32) -> Option<i32> {
        self.scale(total, 99)
    }

    /// Returns the count, or the percentage of `total` rounded down. Returns `None` for a string
    /// that is not a percentage, and on overflow.
    pub fn scale_rounding_down(&self, total: i32) -> Option<i32> {
        self.scale(total, 0)
    }

    fn scale(&self, total: i32, rounding_offset: i64) -> Option<i32> {
        match self {
            Self::Int(count) => Some(*count),
            Self::String(text) => {
                let percent: i32 = text.strip_suffix('%')?.parse().ok()?;
                ((i64::from(percent) * i64::from(total) + rounding_offset) / 100)
                    .try_into()
                    .ok()
            }
        }
    }
}

impl JsonSchema for IntOrString {
    fn schema_name() -> Cow<'static, str> {
        "IntOrString".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "x-kubernetes-int-or-string": true })
    }
}

/// An arbitrary JSON value, which the API server does not prune.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AnyJson(pub serde_json::Value);

impl JsonSchema for AnyJson {
    fn schema_name() -> Cow<'static, str> {
        "AnyJson".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_percentage_up_or_down() {
        let quarter = IntOrString::String("25%".into());
        assert_eq!(
            (
                quarter.scale_rounding_down(10),
                quarter.scale_rounding_up(10),
                quarter.scale_rounding_up(8)
            ),
            (Some(2), Some(3), Some(2))
        );
    }

    #[test]
    fn returns_count_unscaled() {
        assert_eq!(IntOrString::Int(4).scale_rounding_up(1), Some(4));
    }

    #[test]
    fn rejects_invalid_or_overflowing_percentage() {
        assert_eq!(
            IntOrString::String("many".into()).scale_rounding_up(1),
            None
        );
        assert_eq!(
            IntOrString::String("2000000000%".into()).scale_rounding_up(i32::MAX),
            None
        );
    }
}
