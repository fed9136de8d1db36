//! Lists the paths of the fields in which two values differ.

use serde::Serialize;
use serde_json::{Value, json};

/// Returns the paths, prefixed with `root`, of the deepest fields that differ between `left` and
/// `right`. Values are omitted because they may be secret.
pub fn diff_fields<T: Serialize + PartialEq>(root: &str, left: &T, right: &T) -> Vec<String> {
    let mut paths = Vec::new();
    if left != right {
        collect_differences(root, &json!(left), &json!(right), &mut paths);
    }
    paths
}

fn collect_differences(path: &str, left: &Value, right: &Value, paths: &mut Vec<String>) {
    let mut names: Vec<&String> = [left, right]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|map| map.keys())
        .collect();
    names.sort();
    names.dedup();
    if names.is_empty() && left != right {
        paths.push(path.into());
    }
    for name in names {
        collect_differences(
            format!("{path}.{name}").trim_start_matches('.'),
            &left[name],
            &right[name],
            paths,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_deepest_differing_fields() {
        let left = json!({"same": 1, "list": [1], "deep": {"a": 1, "b": 2}});
        let right = json!({"same": 1, "list": [1, 2], "deep": {"a": 1}, "new": {"x": true}});
        assert_eq!(
            diff_fields("spec", &left, &right),
            ["spec.deep.b", "spec.list", "spec.new.x"]
        );
    }

    #[test]
    fn lists_nothing_for_equal_values() {
        let value = json!({"list": [1], "deep": {"a": 1}});
        assert!(diff_fields("spec", &value, &value).is_empty());
    }
}
