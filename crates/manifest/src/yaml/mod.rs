//! A YAML tree whose nodes record their byte range in the source.

mod builder;

use std::ops::Range;
use std::sync::Arc;

use capyard_api::{FieldPath, PathSegment};
use capyard_findings::{Finding, Source};
use serde_json::Value;

use self::builder::ParsedSource;
pub(crate) use self::builder::parse_source;
use crate::codes::DUPLICATE_KEY;
use crate::expansion::Expansion;

/// A YAML value and its byte range in the source.
#[derive(Clone, Debug)]
pub struct YamlNode {
    pub(crate) span: Range<usize>,
    /// The scalar or the children.
    pub content: YamlContent,
    /// The original text of a boolean or a number. Parsers other than that of Kubernetes may treat
    /// `off` or `1.10` as a string.
    pub source_text: Option<Box<str>>,
}

/// The content of a YAML node.
#[derive(Clone, Debug)]
pub enum YamlContent {
    Scalar(Value),
    List(Vec<YamlNode>),
    Map(Vec<YamlEntry>),
}

/// A key and its value in a YAML map.
#[derive(Clone, Debug)]
pub struct YamlEntry {
    pub key: String,
    pub(crate) key_span: Range<usize>,
    pub value: YamlNode,
}

impl YamlNode {
    pub(crate) fn to_value(&self) -> Value {
        match &self.content {
            YamlContent::Scalar(value) => value.clone(),
            YamlContent::List(items) => items.iter().map(Self::to_value).collect(),
            YamlContent::Map(entries) => entries
                .iter()
                .map(|entry| (entry.key.clone(), entry.value.to_value()))
                .collect(),
        }
    }

    pub(crate) fn get_field(&self, name: &str) -> Option<&Self> {
        let YamlContent::Map(entries) = &self.content else {
            return None;
        };
        entries
            .iter()
            .find(|entry| entry.key == name)
            .map(|entry| &entry.value)
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        if let YamlContent::Scalar(value) = &self.content {
            value.as_str()
        } else {
            None
        }
    }

    /// The byte range from the start of the node to the end of its last descendant.
    pub(crate) fn get_extent(&self) -> Range<usize> {
        let last_end = match &self.content {
            YamlContent::Scalar(_) => None,
            YamlContent::List(items) => items.iter().map(|item| item.get_extent().end).max(),
            YamlContent::Map(entries) => entries
                .iter()
                .map(|entry| entry.value.get_extent().end)
                .max(),
        };
        self.span.start..self.span.end.max(last_end.unwrap_or(0))
    }

    /// Counts the node and its descendants, including map keys.
    fn count_nodes(&self) -> usize {
        1 + match &self.content {
            YamlContent::Scalar(_) => 0,
            YamlContent::List(items) => items.iter().map(Self::count_nodes).sum(),
            YamlContent::Map(entries) => entries
                .iter()
                .map(|entry| 1 + entry.value.count_nodes())
                .sum(),
        }
    }

    /// Returns the spans of the key and of the value at `path`, or at its longest existing prefix.
    /// For a list or a map, both are the key's span.
    pub(crate) fn locate(&self, path: &FieldPath) -> (Range<usize>, Range<usize>) {
        let mut node = self;
        let mut key = self.get_start_span();
        for segment in &path.0 {
            let child = match (&node.content, segment) {
                (YamlContent::Map(entries), PathSegment::Key(name)) => entries
                    .iter()
                    .find(|entry| entry.key == *name)
                    .map(|entry| (&entry.value, entry.key_span.clone())),
                (YamlContent::List(items), PathSegment::Index(index)) => {
                    items.get(*index).map(|item| (item, item.get_start_span()))
                }
                _ => None,
            };
            let Some((child, child_key)) = child else {
                return (key.clone(), key);
            };
            node = child;
            key = child_key;
        }
        let is_written_scalar =
            matches!(node.content, YamlContent::Scalar(_)) && !node.span.is_empty();
        (
            key.clone(),
            if is_written_scalar {
                node.span.clone()
            } else {
                key
            },
        )
    }

    /// Returns the span of a map's first key, or else the node's span.
    fn get_start_span(&self) -> Range<usize> {
        match &self.content {
            YamlContent::Map(entries) => entries
                .first()
                .map_or(self.span.clone(), |entry| entry.key_span.clone()),
            _ => self.span.clone(),
        }
    }

    /// Returns the node's size, as the sum of its nodes and string bytes, and its depth.
    fn measure(&self) -> (usize, usize) {
        let add = |(size, depth): (usize, usize), (child, child_depth): (usize, usize)| {
            (size + child, depth.max(child_depth + 1))
        };
        match &self.content {
            YamlContent::Scalar(value) => (1 + value.as_str().map_or(0, str::len), 0),
            YamlContent::List(items) => items.iter().map(Self::measure).fold((1, 1), add),
            YamlContent::Map(entries) => entries.iter().fold((1, 1), |sum, entry| {
                add((sum.0 + entry.key.len(), sum.1), entry.value.measure())
            }),
        }
    }
}

/// Parses a YAML stream that is not a manifest, such as a cloud-config, into JSON values.
pub fn parse_values(source: &Arc<Source>) -> Result<Vec<Value>, Finding> {
    Ok(parse_nodes(source)?
        .iter()
        .map(YamlNode::to_value)
        .collect())
}

/// Like [`parse_values`], but the last value of a duplicate key takes precedence, as in Kubernetes
/// tools.
pub fn parse_values_leniently(source: &Arc<Source>) -> Result<Vec<Value>, Finding> {
    let ParsedSource {
        roots, findings, ..
    } = parse_source(source, &Expansion::verbatim(source), 0);
    let is_duplicate_key = |finding: &Finding| finding.code == DUPLICATE_KEY;
    let error = findings
        .into_iter()
        .find(|finding| !is_duplicate_key(finding));
    error.map_or_else(|| Ok(roots.iter().map(YamlNode::to_value).collect()), Err)
}

/// Parses a YAML stream into nodes, for a caller that resolves scalars by its own rules.
pub fn parse_nodes(source: &Arc<Source>) -> Result<Vec<YamlNode>, Finding> {
    let ParsedSource {
        roots, findings, ..
    } = parse_source(source, &Expansion::verbatim(source), 0);
    findings.into_iter().next().map_or(Ok(roots), Err)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::codes::{INPUT_TOO_LARGE, YAML_SYNTAX};

    fn parse(text: &str) -> Result<Vec<Value>, Finding> {
        parse_values(&Source::new("test.yaml", text))
    }

    #[test]
    fn explicit_keys_override_merged_keys() {
        let values =
            parse("---\n---\nbase: &base {a: 1, b: '2'}\nmore: {a: !!str 3, <<: *base}\n").unwrap();
        assert_eq!(
            values,
            [json!({"base": {"a": 1, "b": "2"}, "more": {"a": "3", "b": "2"}})]
        );
    }

    #[test]
    fn reports_both_locations_of_duplicate_key() {
        let finding = parse("é: 1\nb: 2\né: 3\n").unwrap_err();
        assert!(finding.code == DUPLICATE_KEY);
        assert_eq!(finding.location.as_ref().unwrap().line(), 3);
        assert_eq!(finding.related[0].0.line(), 1);
    }

    #[test]
    fn rejects_exponential_alias_expansion() {
        let mut yaml = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x]\n");
        for level in 1..12 {
            yaml += &format!(
                "a{level}: &a{level} [{}]\n",
                vec![format!("*a{}", level - 1); 9].join(", ")
            );
        }
        assert!(parse(&yaml).unwrap_err().code == INPUT_TOO_LARGE);
    }

    #[test]
    fn rejects_excessive_nesting() {
        assert!(parse(&format!("{}x", "- ".repeat(200))).unwrap_err().code == INPUT_TOO_LARGE);
    }

    #[test]
    fn rejects_recursive_alias() {
        assert!(parse("a: &a [*a]").unwrap_err().code == YAML_SYNTAX);
    }
}
