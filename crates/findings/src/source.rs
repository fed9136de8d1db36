//! Source files and locations in them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// The text of one input file.
#[derive(Debug, PartialEq)]
pub struct Source {
    pub name: String,
    /// The text before variable substitution.
    pub text: String,
    line_starts: OnceLock<Vec<usize>>,
    /// Byte ranges that excerpts must not quote.
    secrets: OnceLock<Vec<Range<usize>>>,
}

impl Source {
    /// Removes byte order marks from `text`, and converts CR line endings to LF.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        let mut text = text.into();
        // Files that were joined with `cat` each start with a byte order mark.
        if text.contains('\u{feff}') {
            text = text
                .trim_start_matches('\u{feff}')
                .replace("\n\u{feff}", "\n");
        }
        if !text.contains('\n') {
            text = text.replace('\r', "\n");
        }
        Arc::new(Self {
            name: name.into(),
            text,
            line_starts: OnceLock::new(),
            secrets: OnceLock::new(),
        })
    }

    /// Excludes the whole file from excerpts.
    pub fn mark_secret(&self) {
        self.secrets.get_or_init(|| Vec::from([0..usize::MAX; 1]));
    }

    fn line_starts(&self) -> &[usize] {
        let after_breaks = self.text.match_indices('\n').map(|(offset, _)| offset + 1);
        self.line_starts
            .get_or_init(|| std::iter::once(0).chain(after_breaks).collect())
    }

    /// Finds the Secret documents by a text search, since the file may not parse.
    fn secrets(&self) -> &[Range<usize>] {
        let mut is_secret = false;
        let is_redacted = |part: &Range<usize>| {
            let text = self.text[part.clone()].to_lowercase();
            let mut kinds = text
                .split("kind")
                .skip(1)
                .map(|rest| rest.trim_start_matches(['"', '\'', ':', ' ']))
                .peekable();
            // A document without a kind may continue the previous Secret after a misplaced `---`.
            if kinds.peek().is_some() {
                is_secret = kinds.any(|kind| {
                    kind.strip_prefix("secret")
                        .is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
                });
            }
            is_secret
        };
        self.secrets.get_or_init(|| {
            split_yaml_documents(&self.text)
                .into_iter()
                .filter(is_redacted)
                .collect()
        })
    }
}

/// Returns the byte range of each YAML document, split offset `---`.
pub fn split_yaml_documents(text: &str) -> Vec<Range<usize>> {
    let is_marker = |offset: &usize| {
        text[offset + 3..]
            .chars()
            .next()
            .is_none_or(char::is_whitespace)
    };
    let markers = text
        .match_indices("\n---")
        .map(|(offset, _)| offset + 1)
        .filter(is_marker);
    let bounds: Vec<_> = std::iter::once(0)
        .chain(markers)
        .chain([text.len()])
        .collect();
    bounds.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// A range of bytes in a source.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub source: Arc<Source>,
    pub span: Range<usize>,
}

impl Location {
    /// Clamps `span` to character boundaries of the text, so that slicing cannot panic.
    pub fn new(source: &Arc<Source>, span: Range<usize>) -> Self {
        let start = source.text.floor_char_boundary(span.start);
        Self {
            source: source.clone(),
            span: start..source.text.floor_char_boundary(span.end).max(start),
        }
    }

    /// Returns the start of `source`, and excludes the whole file from excerpts.
    pub fn without_excerpt(source: &Arc<Source>) -> Self {
        source.mark_secret();
        Self::new(source, 0..0)
    }

    /// The 1-based line number.
    pub fn line(&self) -> usize {
        self.source
            .line_starts()
            .partition_point(|start| *start <= self.span.start)
    }

    /// The 1-based column, in characters.
    pub fn column(&self) -> usize {
        self.source.text[self.first_line().start..self.span.start]
            .chars()
            .count()
            + 1
    }

    /// The text of the span.
    pub fn text(&self) -> &str {
        &self.source.text[self.span.clone()]
    }

    /// The byte range of the line on which the span starts, without the line break.
    pub fn first_line(&self) -> Range<usize> {
        let start = self.source.line_starts()[self.line() - 1];
        start
            ..start
                + self.source.text[start..]
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .len()
    }

    /// Whether the span starts in a range that excerpts must not quote.
    pub fn is_in_secret(&self) -> bool {
        let secrets = self.source.secrets();
        let next = secrets.get(secrets.partition_point(|secret| secret.end < self.span.start));
        next.is_some_and(|secret| secret.start <= self.span.start)
    }
}
