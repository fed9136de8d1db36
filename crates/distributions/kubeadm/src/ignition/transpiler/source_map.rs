//! What a `YamlNode` does not expose: the location of each path, and the tag `!!binary`.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use capyard_api::{FieldPath, PathSegment};
use capyard_findings::{Location, Source};
use serde_saphyr::granit_parser::{Event, Parser, Tag};

/// An index of the first document of a source.
pub(super) struct SourceMap {
    source: Arc<Source>,
    /// The span of each key and list item, by its formatted path.
    spans: HashMap<String, Range<usize>>,
    /// The scalars that are tagged `!!binary`. They are indexed by text, so that an alias finds them.
    binary_scalars: HashSet<String>,
}

/// A list or a map whose end has not been parsed yet.
struct OpenCollection {
    path: FieldPath,
    is_map: bool,
    /// The number of children so far. Those of a map alternate between keys and values.
    child_count: usize,
    last_key: String,
}

impl SourceMap {
    /// Indexes `source`, which `parse_nodes` has accepted, so its depth is bounded.
    pub(super) fn new(source: &Arc<Source>) -> Self {
        let (mut spans, mut binary_scalars) = (HashMap::new(), HashSet::new());
        let mut stack: Vec<OpenCollection> = Vec::new();
        for (event, span) in Parser::new_from_str(&source.text).map_while(Result::ok) {
            let text = match &event {
                Event::Scalar { value, tag, .. } => {
                    if tag.as_deref().is_some_and(is_binary_tag) {
                        binary_scalars.insert(value.to_string());
                    }
                    value.as_ref()
                }
                Event::Alias { .. } | Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                    ""
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    stack.pop();
                    if stack.is_empty() {
                        break;
                    }
                    continue;
                }
                _ => continue,
            };
            let path = stack
                .last_mut()
                .map_or_else(FieldPath::default, |parent| parent.add_child(text));
            spans
                .entry(path.to_string())
                .or_insert_with(|| span.byte_range().unwrap_or_default());
            let is_map = matches!(event, Event::MappingStart { .. });
            if is_map || matches!(event, Event::SequenceStart { .. }) {
                stack.push(OpenCollection {
                    path,
                    is_map,
                    child_count: 0,
                    last_key: String::new(),
                });
            }
        }
        Self {
            source: source.clone(),
            spans,
            binary_scalars,
        }
    }

    /// Returns the location of `path`, or of its nearest ancestor in the text.
    pub(super) fn locate_path(&self, path: &FieldPath) -> Option<Location> {
        let segments: &[PathSegment] = &path.0;
        let span = (0..=segments.len()).rev().find_map(|length| {
            self.spans
                .get(&FieldPath(segments[..length].to_vec()).to_string())
        })?;
        Some(Location::new(&self.source, span.clone()))
    }

    pub(super) fn is_binary(&self, scalar_text: &str) -> bool {
        self.binary_scalars.contains(scalar_text)
    }
}

impl OpenCollection {
    /// Counts a child with the scalar `text`, and returns its path. A key has the path of its value.
    fn add_child(&mut self, text: &str) -> FieldPath {
        let index = self.child_count;
        self.child_count += 1;
        if !self.is_map {
            return self.path.index(index);
        }
        if index.is_multiple_of(2) {
            self.last_key = text.into();
        }
        self.path.key(&self.last_key)
    }
}

fn is_binary_tag(tag: &Tag) -> bool {
    tag.suffix_in_namespace("tag:yaml.org,2002:")
        .is_some_and(|name| name == "binary")
}
