//! The result of variable substitution, which the YAML parser takes as input.

use std::ops::Range;

use capyard_findings::{Finding, Location, Source};

/// The text of a source after variable substitution, with a mapping back to the original offsets.
#[derive(Default)]
pub(crate) struct Expansion {
    pub text: String,
    /// The byte range of each replacement in `text`, and of the text that it replaced in the
    /// source.
    pub edits: Vec<(Range<usize>, Range<usize>)>,
    /// The unresolved references. `text` has a dummy value for each, so that it can still be
    /// checked.
    pub placeholders: Vec<Placeholder>,
    /// Invalid directives, and warnings about `$$`.
    pub findings: Vec<Finding>,
}

/// A `${…}` reference that could not be substituted.
pub(crate) struct Placeholder {
    pub location: Location,
    /// The variable that has no value, or `None` if the reference has invalid syntax.
    pub name: Option<String>,
}

impl Expansion {
    /// Wraps `source` without substituting anything.
    pub(crate) fn verbatim(source: &Source) -> Self {
        Self {
            text: source.text.clone(),
            ..Self::default()
        }
    }

    /// Maps `span` in `text` to the source. A span inside a replacement maps to the whole
    /// reference.
    pub(crate) fn to_source_span(&self, span: Range<usize>) -> Range<usize> {
        let map_offset = |offset: usize, is_end: bool| {
            let preceding_count = self
                .edits
                .partition_point(|(edit, _)| edit.start < offset + usize::from(!is_end));
            match preceding_count
                .checked_sub(1)
                .map(|index| &self.edits[index])
            {
                None => offset,
                Some((edit, original)) if offset >= edit.end => original.end + offset - edit.end,
                Some((_, original)) if is_end => original.end,
                Some((_, original)) => original.start,
            }
        };
        let start = map_offset(span.start, false);
        if span.is_empty() {
            start..start
        } else {
            start..map_offset(span.end, true)
        }
    }
}
