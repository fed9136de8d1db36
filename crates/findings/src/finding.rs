//! Errors, warnings and notes about manifests, and their rendering.

use std::ops::{Deref, DerefMut};

use annotate_snippets::{AnnotationKind, Element, Group, Level, Origin, Renderer, Snippet};
use capyard_api::FieldPath;
use serde::Serialize;
use serde_json::{Value, json};

use crate::codes::SKIPPED;
use crate::{Code, Location, to_printable};

/// In bytes. A longer line, usually minified JSON, is omitted from excerpts.
const MAX_EXCERPT_LENGTH: usize = 2000;

/// How serious a finding is. Only an error fails a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

/// An error, a warning or a note. It is boxed, so that it is cheap to return in a `Result`.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding(Box<FindingFields>);

/// The fields of a [`Finding`].
#[derive(Clone, Debug, PartialEq)]
pub struct FindingFields {
    pub severity: Severity,
    pub code: Code,
    pub message: String,
    /// The action that the user should take.
    pub help: Option<String>,
    pub location: Option<Location>,
    /// The affected object, as `Kind/name`.
    pub object: Option<String>,
    /// The affected field of `object`.
    pub path: Option<FieldPath>,
    /// Other locations that are involved, each with a label.
    pub related: Vec<(Location, String)>,
    /// Whether admission rejects the object. Other errors are only admission warnings, because
    /// upstream accepts such objects.
    pub is_refused: bool,
}

impl Deref for Finding {
    type Target = FindingFields;

    fn deref(&self) -> &FindingFields {
        &self.0
    }
}

impl DerefMut for Finding {
    fn deref_mut(&mut self) -> &mut FindingFields {
        &mut self.0
    }
}

impl Finding {
    pub fn new(severity: Severity, code: Code, message: impl Into<String>) -> Self {
        Self(Box::new(FindingFields {
            severity,
            code,
            message: message.into(),
            help: None,
            location: None,
            object: None,
            path: None,
            related: Vec::new(),
            is_refused: false,
        }))
    }

    /// Builds an error for which admission only warns.
    pub fn error(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Error, code, message)
    }

    /// Builds a warning.
    pub fn warning(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, code, message)
    }

    /// Builds a note.
    pub fn note(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Note, code, message)
    }

    /// Builds an error for which admission rejects the object.
    pub fn refusal(code: Code, message: impl Into<String>) -> Self {
        let mut finding = Self::error(code, message);
        finding.is_refused = true;
        finding
    }

    /// Builds the note for a skipped kustomization.
    pub fn for_skipped_kustomization() -> Self {
        let finding = Self::note(
            SKIPPED,
            "a kustomization and its patches are skipped, since capyard does not build them",
        );
        finding.help(
            "pipe the build output to capyard: kubectl kustomize DIRECTORY | capyard check -f -",
        )
    }

    /// Sets the suggested fix.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Sets the source location.
    pub fn at(mut self, location: Location) -> Self {
        self.location = Some(location);
        self
    }

    /// Sets the affected object.
    pub fn about(mut self, kind: &str, name: &str) -> Self {
        self.object = Some(format!("{kind}/{name}"));
        self
    }

    /// Adds a related location, unless `location` is `None`.
    pub fn related(
        mut self,
        location: impl Into<Option<Location>>,
        label: impl Into<String>,
    ) -> Self {
        self.related
            .extend(location.into().map(|location| (location, label.into())));
        self
    }

    /// Whether the severity is [`Severity::Error`].
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Returns the documented JSON form.
    pub fn to_json(&self) -> Value {
        let location = self.location.as_ref();
        let related_locations = self
            .related
            .iter()
            .map(|(location, _)| json!({ "file": location.source.name, "line": location.line() }));
        json!({
            "severity": self.severity,
            "code": self.code,
            "message": self.message,
            "help": self.help,
            "file": location.map(|location| &location.source.name),
            "line": location.map(Location::line),
            "column": location.map(Location::column),
            "object": self.object,
            "path": self.path.as_ref().map(ToString::to_string),
            "related": related_locations.collect::<Vec<_>>(),
        })
    }

    /// Renders the finding in the style of a compiler diagnostic, with an excerpt of the file.
    pub fn render(&self, colour: bool) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
            Severity::Note => Level::NOTE,
        };
        let primary = self.location.iter().map(|location| {
            build_excerpt(location, AnnotationKind::Primary, self.object.as_deref())
        });
        let related_excerpts = self
            .related
            .iter()
            .map(|(location, label)| build_excerpt(location, AnnotationKind::Context, Some(label)));
        let help = self
            .help
            .iter()
            .map(|help| Level::HELP.message(to_printable(help)).into());
        let title = level
            .primary_title(self.message.as_str())
            .id(self.code.name());
        let group = Group::with_title(title).elements(primary.chain(related_excerpts).chain(help));
        let renderer = if colour {
            Renderer::styled()
        } else {
            Renderer::plain()
        };
        renderer.render(&[group])
    }
}

/// Quotes only the line of `location`, so that the cost is independent of the file's size.
fn build_excerpt<'a>(
    location: &'a Location,
    kind: AnnotationKind,
    label: Option<&'a str>,
) -> Element<'a> {
    let (name, line) = (location.source.name.as_str(), location.first_line());
    // NUL characters mean UTF-16 without a byte order mark, in which a Secret is not recognized.
    let is_binary = || location.source.text[line.clone()].contains('\0');
    if location.is_in_secret() || line.len() > MAX_EXCERPT_LENGTH || is_binary() {
        return Origin::path(name)
            .line(location.line())
            .char_column(location.column())
            .into();
    }
    let span = location.span.start.min(line.end) - line.start
        ..location.span.end.min(line.end) - line.start;
    let annotation = kind.span(span).label(label.map(to_printable));
    Snippet::source(&location.source.text[line])
        .line_start(location.line())
        .path(name)
        .annotation(annotation)
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    #[test]
    fn omits_excerpt_of_line_with_nul_characters() {
        let render = |text| {
            let location = Location::new(&Source::new("a.yaml", text), 0..1);
            Finding::error(Code::from_name("example"), "message")
                .at(location)
                .render(false)
        };
        assert!(render("Z").contains('Z'));
        assert!(!render("Z\0").contains('Z'));
    }
}
