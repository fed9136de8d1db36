//! Scans a source before substitution for the ranges in which substitution is disabled, and for the
//! values that need quoting.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use capyard_findings::{Finding, Location, Source, split_yaml_documents};

use super::split_name;
use crate::codes::{INVALID_VALUE, VARIABLE_SYNTAX};
use crate::expansion::Expansion;
use crate::yaml::{self, YamlContent, YamlNode};

const ANNOTATION: &str = "capyard.io/substitute";
const COMMENT_PREFIX: &str = "capyard:";
const FILE_DIRECTIVE: &str = "no-substitute";

/// Ends the help of each finding about text that may not be intended as a variable.
pub(super) const DISABLE_HELP: &str = "To disable substitution, annotate the object with \
    `capyard.io/substitute: disabled`, add the line `# capyard: no-substitute` to the file, or pass --no-substitute";

/// The substitution settings that a source declares in comments and annotations.
#[derive(Default)]
pub(super) struct Directives {
    /// The byte ranges in which substitution is disabled, in ascending order.
    disabled_ranges: Vec<Range<usize>>,
    /// The spans, including any quotes, of the `stringData` values that consist of one `${NAME}`.
    pub secret_value_spans: HashSet<Range<usize>>,
    pub findings: Vec<Finding>,
}

impl Directives {
    pub(super) fn parse(source: &Arc<Source>) -> Self {
        let mut directives = Self::default();
        if directives.parse_comments(source) {
            directives.disabled_ranges.push(0..source.text.len());
            return directives;
        }
        for range in split_yaml_documents(&source.text) {
            let text = &source.text[range.clone()];
            if text.contains(ANNOTATION) || text.contains("stringData") && text.contains("${") {
                let document = Source::new("", text);
                let parsed_source =
                    yaml::parse_source(&document, &Expansion::verbatim(&document), 0);
                // Skip an annotated document that does not parse, to report only its syntax error.
                if parsed_source.has_errors && text.contains(ANNOTATION) {
                    directives.disabled_ranges.push(range);
                    continue;
                }
                for root in parsed_source.roots {
                    directives.visit_object(source, &root, range.start);
                }
            }
        }
        directives
    }

    pub(super) fn is_disabled_at_offset(&self, offset: usize) -> bool {
        let index = self
            .disabled_ranges
            .partition_point(|range| range.end <= offset);
        self.disabled_ranges
            .get(index)
            .is_some_and(|range| range.contains(&offset))
    }

    /// Returns whether a comment disables substitution for the file. Indented comments may be part
    /// of a block scalar.
    fn parse_comments(&mut self, source: &Arc<Source>) -> bool {
        let mut offset = 0;
        for line in source.text.split_inclusive('\n') {
            let directive = line
                .strip_prefix('#')
                .and_then(|comment| comment.trim().strip_prefix(COMMENT_PREFIX));
            match directive.map(str::trim) {
                Some(FILE_DIRECTIVE) => return true,
                Some(unknown) if unknown.contains("subst") => {
                    let help =
                        format!("write `# {COMMENT_PREFIX} {FILE_DIRECTIVE}` on a line of its own");
                    let finding = Finding::error(VARIABLE_SYNTAX, "unknown substitution directive")
                        .help(help);
                    self.findings
                        .push(finding.at(Location::new(source, offset..offset + line.len())));
                }
                _ => {}
            }
            offset += line.len();
        }
        false
    }

    /// `node` is an object or a list of objects. Its spans are relative to `offset` in `source`.
    fn visit_object(&mut self, source: &Arc<Source>, node: &YamlNode, offset: usize) {
        let to_absolute = |span: Range<usize>| offset + span.start..offset + span.end;
        let annotations = node
            .get_field("metadata")
            .and_then(|metadata| metadata.get_field("annotations"));
        if let Some(annotation) =
            annotations.and_then(|annotations| annotations.get_field(ANNOTATION))
        {
            if annotation.as_str() == Some("disabled") {
                return self.disabled_ranges.push(to_absolute(node.get_extent()));
            }
            let message = format!("the annotation {ANNOTATION} accepts only the value `disabled`");
            let finding = Finding::error(INVALID_VALUE, message)
                .help("set the annotation to `disabled`, or remove the annotation");
            self.findings
                .push(finding.at(Location::new(source, to_absolute(annotation.span.clone()))));
        }
        if let YamlContent::List(items) = &node.get_field("items").unwrap_or(node).content {
            for item in items {
                self.visit_object(source, item, offset);
            }
        }
        let Some(YamlContent::Map(entries)) =
            node.get_field("stringData").map(|data| &data.content)
        else {
            return;
        };
        for entry in entries
            .iter()
            .filter(|entry| entry.value.as_str().is_some_and(is_single_variable))
        {
            // A block scalar starts on a later line, and needs no quoting.
            let separator = source
                .text
                .get(to_absolute(entry.key_span.end..entry.value.span.start));
            if separator.is_some_and(|separator| !separator.contains(['|', '>'])) {
                self.secret_value_spans
                    .insert(to_absolute(entry.value.span.clone()));
            }
        }
    }
}

fn is_single_variable(text: &str) -> bool {
    text.strip_prefix("${")
        .is_some_and(|rest| split_name(rest.trim_start()).1.trim_start() == "}")
}
