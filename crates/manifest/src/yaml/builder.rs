//! Builds nodes from the YAML parser's events, and enforces limits on depth and size.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use capyard_findings::{Finding, Location, Source, split_yaml_documents};
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::{YamlContent, YamlEntry, YamlNode};
use crate::codes::{DUPLICATE_KEY, INPUT_TOO_LARGE, YAML_SYNTAX};
use crate::expansion::Expansion;
use crate::scalar;

/// The maximum nesting depth. It exceeds that of any kind, and is far too small to overflow the
/// stack.
const MAX_DEPTH: usize = 100;
/// The maximum number of bytes and nodes that the aliases of one file may add.
const MAX_ALIAS_EXPANSION_SIZE: usize = 4_000_000;
/// The maximum number of keys and values in all files of one run. It bounds memory, which the byte
/// limit does not.
const MAX_NODE_COUNT: usize = 4_000_000;
/// The maximum number of items in one list, or of keys and values in one map.
const MAX_CHILD_COUNT: usize = 500_000;

/// The result of parsing one source.
#[derive(Default)]
pub(crate) struct ParsedSource {
    /// The documents that are not empty.
    pub roots: Vec<YamlNode>,
    pub findings: Vec<Finding>,
    /// The source ranges of scalars and of unparsable documents, in order. Used to ignore
    /// unresolved variables in comments, so scalars are recorded only if there are any.
    pub content_spans: Vec<Range<usize>>,
    /// Whether a document could not be parsed.
    pub has_errors: bool,
    /// The number of nodes in this source and in those parsed before it.
    pub node_count: usize,
}

/// Parses each document separately, as kubectl does, so that an error in one does not hide the
/// others.
///
/// `node_count` is the number of nodes that earlier files of this run contain.
pub(crate) fn parse_source(
    source: &Arc<Source>,
    expansion: &Expansion,
    node_count: usize,
) -> ParsedSource {
    let parsed_source = ParsedSource {
        node_count,
        ..ParsedSource::default()
    };
    let mut builder = Builder {
        source,
        expansion,
        parsed: parsed_source,
        open_collections: Vec::new(),
        anchors: HashMap::new(),
        alias_expansion_size: 0,
    };
    let text = expansion.text.as_str();
    for range in split_json_documents(text).unwrap_or_else(|| split_yaml_documents(text)) {
        let is_preamble = |line: &str| {
            line.starts_with('%') || line.trim().is_empty() || line.trim().starts_with('#')
        };
        if text[range.clone()].lines().all(is_preamble) {
            continue;
        }
        if let Err(finding) = builder.parse_document(range.clone()) {
            let is_fatal = finding.code == INPUT_TOO_LARGE;
            builder.parsed.findings.push(finding);
            builder.parsed.has_errors = true;
            builder
                .parsed
                .content_spans
                .push(expansion.to_source_span(range));
            if is_fatal {
                break;
            }
        }
    }
    builder.parsed.content_spans.sort_by_key(|span| span.end);
    builder.parsed
}

/// Returns the ranges of the concatenated JSON values in `text`, or `None` if it is not JSON.
fn split_json_documents(text: &str) -> Option<Vec<Range<usize>>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut ranges = Vec::new();
    while text.trim_start().starts_with('{') {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        let Some(value) = stream.next() else {
            return Some(ranges);
        };
        ranges.push(value.map(|_| start..stream.byte_offset()).ok()?);
    }
    None
}

struct Builder<'a> {
    source: &'a Arc<Source>,
    expansion: &'a Expansion,
    parsed: ParsedSource,
    open_collections: Vec<OpenCollection>,
    anchors: HashMap<usize, YamlNode>,
    alias_expansion_size: usize,
}

/// A list or map whose end has not been parsed yet. A map's children alternate between keys and
/// values.
struct OpenCollection {
    span: Range<usize>,
    anchor: usize,
    children: Vec<YamlNode>,
}

impl Builder<'_> {
    fn parse_document(&mut self, range: Range<usize>) -> Result<(), Finding> {
        let expansion = self.expansion;
        let to_source_span = |span: Range<usize>| {
            expansion.to_source_span(range.start + span.start..range.start + span.end)
        };
        self.open_collections.clear();
        self.anchors.clear();
        Parser::new_from_str(&expansion.text[range.clone()]).try_for_each(|event| match event {
            Ok((event, span)) => {
                self.handle_event(event, to_source_span(span.byte_range().unwrap_or_default()))
            }
            Err(error) => {
                let offset = error.marker().byte_offset().unwrap_or(0);
                let message = format!("this is not valid YAML: {}", error.info());
                let help = "check the indentation and the quotes on this line and the previous one";
                Err(self.build_error(
                    YAML_SYNTAX,
                    message,
                    &to_source_span(offset..offset + 1),
                    help,
                ))
            }
        })
    }

    fn handle_event(&mut self, event: Event, span: Range<usize>) -> Result<(), Finding> {
        match event {
            Event::Scalar {
                value: text,
                style,
                anchor_id: anchor,
                tag,
                ..
            } => {
                if !self.expansion.placeholders.is_empty() {
                    self.parsed.content_spans.push(span.clone());
                }
                let value = if is_string(style, tag.as_deref()) {
                    text.as_ref().into()
                } else {
                    scalar::resolve_plain_scalar(&text)
                };
                let spelling =
                    matches!(value, Value::Bool(_) | Value::Number(_)).then(|| text.into());
                self.add_node(
                    YamlNode {
                        span,
                        content: YamlContent::Scalar(value),
                        source_text: spelling,
                    },
                    anchor,
                )?;
            }
            Event::SequenceStart {
                anchor_id: anchor, ..
            }
            | Event::MappingStart {
                anchor_id: anchor, ..
            } => {
                self.check_depth(1, &span)?;
                self.open_collections.push(OpenCollection {
                    span,
                    anchor,
                    children: Vec::new(),
                });
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(OpenCollection {
                    span,
                    anchor,
                    children,
                }) = self.open_collections.pop()
                else {
                    return Ok(());
                };
                let content = match event {
                    Event::MappingEnd { .. } => YamlContent::Map(self.build_entries(children)?),
                    _ => YamlContent::List(children),
                };
                self.add_node(
                    YamlNode {
                        span,
                        content,
                        source_text: None,
                    },
                    anchor,
                )?;
            }
            Event::Alias {
                anchor_id: anchor, ..
            } => {
                let Some(node) = self.anchors.get(&anchor).cloned() else {
                    return Err(self.build_error(
                        YAML_SYNTAX,
                        "this alias is inside the value that it refers to",
                        &span,
                        "replace the alias with a literal value",
                    ));
                };
                self.count_copy(&node, &span)?;
                self.parsed.node_count += node.count_nodes() - 1;
                self.add_node(YamlNode { span, ..node }, 0)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn add_node(&mut self, node: YamlNode, anchor: usize) -> Result<(), Finding> {
        self.parsed.node_count += 1;
        self.check_node_limits(&node.span)?;
        if anchor != 0 {
            self.count_copy(&node, &node.span)?;
            self.anchors.insert(anchor, node.clone());
        }
        match self.open_collections.last_mut() {
            Some(parent) => parent.children.push(node),
            None if matches!(node.content, YamlContent::Scalar(Value::Null)) => {}
            None => self.parsed.roots.push(node),
        }
        Ok(())
    }

    /// Counts a copy of `node` against the limits.
    fn count_copy(&mut self, node: &YamlNode, span: &Range<usize>) -> Result<(), Finding> {
        let (size, depth) = node.measure();
        self.alias_expansion_size += size;
        if self.alias_expansion_size > MAX_ALIAS_EXPANSION_SIZE {
            let message = format!(
                "aliases add more than {MAX_ALIAS_EXPANSION_SIZE} values and characters to this file"
            );
            return Err(self.build_error(
                INPUT_TOO_LARGE,
                message,
                span,
                "split the file, or use fewer aliases",
            ));
        }
        self.check_depth(depth, span)
    }

    fn check_node_limits(&self, span: &Range<usize>) -> Result<(), Finding> {
        if self.parsed.node_count > MAX_NODE_COUNT {
            let message = format!("the input has more than {MAX_NODE_COUNT} keys and values");
            return Err(self.build_error(
                INPUT_TOO_LARGE,
                message,
                span,
                "pass fewer or smaller files at a time",
            ));
        }
        match self.open_collections.last() {
            Some(parent) if parent.children.len() >= MAX_CHILD_COUNT => {
                let message =
                    format!("this list or map has more than {MAX_CHILD_COUNT} keys and values");
                Err(self.build_error(
                    INPUT_TOO_LARGE,
                    message,
                    &parent.span,
                    "split the list or map into several documents",
                ))
            }
            _ => Ok(()),
        }
    }

    fn check_depth(&self, added_depth: usize, span: &Range<usize>) -> Result<(), Finding> {
        if self.open_collections.len() + added_depth > MAX_DEPTH {
            return Err(self.build_error(
                INPUT_TOO_LARGE,
                format!("values nest more than {MAX_DEPTH} levels deep"),
                span,
                "check for an unclosed bracket",
            ));
        }
        Ok(())
    }

    /// Pairs keys with values. Entries that `<<` merges in never replace explicit ones.
    fn build_entries(&mut self, children: Vec<YamlNode>) -> Result<Vec<YamlEntry>, Finding> {
        let mut entries = Vec::<YamlEntry>::new();
        let mut merged_entries = Vec::new();
        let mut key_indexes = HashMap::new();
        let mut children = children.into_iter();
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            let name = match key.content {
                YamlContent::Scalar(Value::String(text)) => text,
                YamlContent::Scalar(other) => other.to_string(),
                _ => return Err(self.build_complex_key_error(&key.span)),
            };
            if self.source.text.get(key.span.clone()) == Some("<<") {
                self.collect_merged_entries(value, &mut merged_entries)?;
            } else if !key_indexes.contains_key(&name) {
                key_indexes.insert(name.clone(), entries.len());
                entries.push(YamlEntry {
                    key: name,
                    key_span: key.span,
                    value,
                });
            } else if let Some(first_entry) = entries.get_mut(key_indexes[&name]) {
                first_entry.value = value;
                let finding = self.build_error(
                    DUPLICATE_KEY,
                    format!("`{name}` is set twice"),
                    &key.span,
                    "remove one of the duplicate keys, or merge their values",
                );
                let first_location = Location::new(self.source, first_entry.key_span.clone());
                self.parsed
                    .findings
                    .push(finding.related(first_location, "first set here"));
            }
        }
        entries.extend(
            merged_entries
                .into_iter()
                .filter(|entry| key_indexes.insert(entry.key.clone(), 0).is_none()),
        );
        Ok(entries)
    }

    fn collect_merged_entries(
        &self,
        node: YamlNode,
        merged_entries: &mut Vec<YamlEntry>,
    ) -> Result<(), Finding> {
        match node.content {
            YamlContent::Map(entries) => merged_entries.extend(entries),
            YamlContent::List(maps) => maps
                .into_iter()
                .try_for_each(|map| self.collect_merged_entries(map, merged_entries))?,
            YamlContent::Scalar(_) => {
                return Err(self.build_error(
                    YAML_SYNTAX,
                    "`<<` can only merge maps",
                    &node.span,
                    "set `<<` to an alias of a map",
                ));
            }
        }
        Ok(())
    }

    fn build_complex_key_error(&self, span: &Range<usize>) -> Finding {
        let help = "if this is a template such as {{ name }}, put the whole value in quotes";
        self.build_error(
            YAML_SYNTAX,
            "a key must be a string, but this is a list or a map",
            span,
            help,
        )
    }

    fn build_error(
        &self,
        code: capyard_findings::Code,
        message: impl Into<String>,
        span: &Range<usize>,
        help: &str,
    ) -> Finding {
        Finding::error(code, message)
            .help(help)
            .at(Location::new(self.source, span.clone()))
    }
}

fn is_string(style: ScalarStyle, tag: Option<&Tag>) -> bool {
    match tag {
        Some(tag) => !matches!(tag.core_suffix(), Some("int" | "float" | "bool" | "null")),
        None => !matches!(style, ScalarStyle::Plain { .. }),
    }
}
