//! Label selectors.

use std::fmt;

use crate::{StringMap, model};

/// Selects objects by their labels. All requirements must match, so an empty selector matches every
/// object.
#[model(atomic)]
pub struct LabelSelector {
    /// The labels that an object must have, with these values.
    pub match_labels: StringMap,
    /// Additional requirements on an object's labels.
    pub match_expressions: Vec<LabelRequirement>,
}

/// A requirement on one label.
#[model]
pub struct LabelRequirement {
    /// The label's key.
    #[field(required)]
    pub key: String,
    /// One of In, NotIn, Exists and DoesNotExist.
    #[field(required)]
    pub operator: String,
    /// The values for In and NotIn.
    pub values: Vec<String>,
}

impl LabelSelector {
    /// Returns whether `labels` satisfy every requirement.
    pub fn matches(&self, labels: &StringMap) -> bool {
        self.match_labels
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.matches(labels))
    }
}

impl LabelRequirement {
    fn matches(&self, labels: &StringMap) -> bool {
        let value = labels.get(&self.key);
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            _ => false,
        }
    }
}

/// Formats the selector in the query syntax of `kubectl get -l`.
impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equalities = self
            .match_labels
            .iter()
            .map(|(key, value)| (key, format!("{key}={value}")));
        let expressions = self.match_expressions.iter().map(
            |LabelRequirement {
                 key,
                 operator,
                 values,
             }| {
                let text = match operator.as_str() {
                    "Exists" => key.clone(),
                    "DoesNotExist" => format!("!{key}"),
                    _ => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
                };
                (key, text)
            },
        );
        let mut requirements: Vec<_> = equalities.chain(expressions).collect();
        requirements.sort();
        f.write_str(
            &requirements
                .into_iter()
                .map(|(_, text)| text)
                .collect::<Vec<_>>()
                .join(","),
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn create_selector() -> LabelSelector {
        from_value(json!({
            "matchLabels": {"pool": "a"},
            "matchExpressions": [
                {"key": "zone", "operator": "NotIn", "values": ["x", "y"]},
                {"key": "old", "operator": "DoesNotExist"},
            ],
        }))
        .unwrap()
    }

    #[test]
    fn formats_as_sorted_query() {
        assert_eq!(
            create_selector().to_string(),
            "!old,pool=a,zone notin (x,y)"
        );
    }

    #[test]
    fn matches_only_if_every_requirement_matches() {
        let selector = create_selector();
        let matches = |labels| selector.matches(&from_value(labels).unwrap());
        assert!(matches(json!({"pool": "a"})));
        assert!(matches(json!({"pool": "a", "zone": "z"})));
        assert!(!matches(json!({"pool": "a", "zone": "x"})));
        assert!(!matches(json!({"pool": "a", "old": ""})));
        assert!(!matches(json!({"pool": "b"})));
    }
}
