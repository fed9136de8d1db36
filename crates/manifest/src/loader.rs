//! Parses manifest files into documents.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use capyard_api::FieldPath;
use capyard_api::names::group;
use capyard_findings::codes::SKIPPED;
use capyard_findings::{Finding, Location, Source};

use crate::codes::{ENCRYPTED, NOT_AN_OBJECT, YAML_SYNTAX};
use crate::expansion::{Expansion, Placeholder};
use crate::yaml::{self, YamlContent, YamlNode};
use crate::{Document, Variables};

/// The documents in a set of files, and the findings for the parts that could not be parsed.
pub struct LoadedManifests {
    /// The documents that are Kubernetes objects, in input order.
    pub documents: Vec<Document>,
    /// The findings from decoding, variable substitution and parsing.
    pub findings: Vec<Finding>,
    /// Whether some input could not be read, so that an object which appears to be absent may
    /// exist.
    pub is_incomplete: bool,
    variables: Option<Variables>,
    namespace: String,
    files: Vec<Arc<Source>>,
    placeholders: Vec<Placeholder>,
    /// The number of YAML nodes in the files added so far.
    node_count: usize,
}

/// How a file was selected as input.
#[derive(Clone, Copy, PartialEq)]
pub enum InputOrigin {
    /// The user named the file.
    Explicit,
    /// The file was found in a directory, so it may not be a manifest.
    Directory,
}

impl LoadedManifests {
    /// Creates an empty set. If `variables` is `None`, `${…}` is not substituted. `namespace` is
    /// the default for objects that set none.
    pub fn new(variables: Option<Variables>, namespace: &str) -> Self {
        Self {
            documents: Vec::new(),
            findings: Vec::new(),
            is_incomplete: false,
            variables,
            namespace: namespace.into(),
            files: Vec::new(),
            placeholders: Vec::new(),
            node_count: 0,
        }
    }

    /// Parses `source` and adds its documents, or records the finding if it could not be read.
    pub fn add_source(&mut self, source: Result<Arc<Source>, Finding>, origin: InputOrigin) {
        if let Err(finding) = source.and_then(|source| self.parse_source(&source, origin)) {
            self.findings.push(finding);
            self.is_incomplete = true;
        }
    }

    fn parse_source(&mut self, source: &Arc<Source>, origin: InputOrigin) -> Result<(), Finding> {
        self.files.push(source.clone());
        let expansion = self.variables.as_ref().map_or_else(
            || Ok(Expansion::verbatim(source)),
            |variables| variables.expand(source),
        )?;
        let parsed_source = yaml::parse_source(source, &expansion, self.node_count);
        self.node_count = parsed_source.node_count;
        let roots = parsed_source.roots.into_iter().flat_map(flatten_list);
        let documents: Vec<_> = roots
            .map(|root| Document::from_node(source, root, &self.namespace))
            .collect();
        // The configuration files of other tools may have a `kind`, but have no `metadata`.
        let is_object = |document: &Document| {
            !document.kind().is_empty() && !document.value["metadata"].is_null()
                || document.group().ends_with(group::CORE) && document.kind() != "Metadata"
        };
        if origin == InputOrigin::Directory
            && !parsed_source.has_errors
            && !documents.is_empty()
            && !documents.iter().any(is_object)
        {
            let finding = Finding::note(
                SKIPPED,
                "this file contains no Kubernetes objects, and is skipped",
            );
            self.findings.push(
                finding
                    .help("no action is required")
                    .at(Location::without_excerpt(source)),
            );
            return Ok(());
        }

        let is_outside_comment = |placeholder: &Placeholder| {
            let offset = placeholder.location.span.start;
            let next = parsed_source.content_spans.get(
                parsed_source
                    .content_spans
                    .partition_point(|span| span.end <= offset),
            );
            next.is_some_and(|span| span.start <= offset)
        };
        self.placeholders.extend(
            expansion
                .placeholders
                .into_iter()
                .filter(is_outside_comment),
        );
        self.findings
            .extend(expansion.findings.into_iter().chain(parsed_source.findings));
        self.is_incomplete |= parsed_source.has_errors;
        for document in documents {
            match validate_object_identity(&document) {
                Some(finding) => {
                    self.is_incomplete |= finding.is_error();
                    self.findings.push(finding);
                }
                None => self.documents.push(document),
            }
        }
        Ok(())
    }

    /// Merges `additional_findings` with those from parsing, and sorts them by source location.
    /// Missing variables come first.
    pub fn collect_findings(&self, additional_findings: Vec<Finding>) -> Vec<Finding> {
        let get_line_key = |location: &Location| (Arc::as_ptr(&location.source), location.line());
        let mut placeholder_spans = HashMap::<_, Vec<_>>::new();
        for Placeholder { location, .. } in &self.placeholders {
            placeholder_spans
                .entry(get_line_key(location))
                .or_default()
                .push(&location.span);
        }
        // A finding about a placeholder is only a consequence of its unresolved variable.
        let is_at_placeholder = |finding: &Finding| {
            let related_locations = finding.related.iter().map(|(location, _)| location);
            finding
                .location
                .iter()
                .chain(related_locations)
                .any(|location| {
                    let mut spans = placeholder_spans
                        .get(&get_line_key(location))
                        .into_iter()
                        .flatten();
                    spans.any(|span| {
                        finding.code == YAML_SYNTAX
                            || span.start < location.span.end && location.span.start < span.end
                    })
                })
        };
        let mut findings: Vec<_> = self
            .findings
            .iter()
            .cloned()
            .chain(additional_findings)
            .collect();
        findings.retain(|finding| !is_at_placeholder(finding));
        for finding in &mut findings {
            add_paste_error_help(finding);
        }
        findings.extend(self.report_invalid_placeholders());
        let file_indexes: HashMap<_, _> = self
            .files
            .iter()
            .enumerate()
            .map(|(index, source)| (Arc::as_ptr(source), index))
            .collect();
        findings.sort_by_key(|finding| {
            let location = finding.location.as_ref()?;
            Some((
                file_indexes.get(&Arc::as_ptr(&location.source)),
                location.span.start,
            ))
        });
        findings.dedup();
        findings.splice(0..0, self.report_missing_variables());
        findings
    }

    /// Returns one finding for each variable without a value, located at its first use.
    fn report_missing_variables(&self) -> Vec<Finding> {
        let mut first_uses = BTreeMap::new();
        for placeholder in &self.placeholders {
            first_uses
                .entry(placeholder.name.as_ref())
                .or_insert(placeholder);
        }
        first_uses
            .into_values()
            .filter(|placeholder| placeholder.name.is_some())
            .map(Placeholder::to_finding)
            .collect()
    }

    fn report_invalid_placeholders(&self) -> impl Iterator<Item = Finding> {
        self.placeholders
            .iter()
            .filter(|placeholder| placeholder.name.is_none())
            .map(Placeholder::to_finding)
    }
}

/// Replaces the help of a syntax error whose line has a non-breaking space or a Markdown fence.
/// Both come from pasting a web page, and are easy to overlook in an excerpt.
fn add_paste_error_help(finding: &mut Finding) {
    let is_syntax_error = finding.code == YAML_SYNTAX || finding.code == NOT_AN_OBJECT;
    let Some(location) = finding.location.as_ref().filter(|_| is_syntax_error) else {
        return;
    };
    let line = &location.source.text[location.first_line()];
    if line.contains('\u{a0}') {
        finding.help =
            Some("this line has a non-breaking space; replace it with an ASCII space".into());
    } else if line.starts_with("```") {
        finding.help = Some("remove the lines with ```, which belong to Markdown".into());
    }
}

/// Returns the items of a YAML sequence or of a `List` object, recursively, or else `node` itself.
fn flatten_list(node: YamlNode) -> Vec<YamlNode> {
    let is_list = |entry: &yaml::YamlEntry| {
        entry.key == "kind"
            && entry
                .value
                .as_str()
                .is_some_and(|kind| kind.ends_with("List"))
    };
    match node.content {
        YamlContent::Map(entries)
            if entries.iter().any(is_list) && entries.iter().any(|entry| entry.key == "items") =>
        {
            let lists = entries.into_iter().filter(|entry| entry.key == "items");
            lists.flat_map(|entry| flatten_list(entry.value)).collect()
        }
        YamlContent::List(nodes) => nodes.into_iter().flat_map(flatten_list).collect(),
        YamlContent::Scalar(serde_json::Value::Null) => Vec::new(),
        content => vec![YamlNode { content, ..node }],
    }
}

/// Returns a finding if `document` is not a Kubernetes object that can be applied.
fn validate_object_identity(document: &Document) -> Option<Finding> {
    if document.group() == "kustomize.config.k8s.io" {
        return Some(
            document.attach_location(Finding::for_skipped_kustomization(), &"kind".into()),
        );
    }
    if document.is_encrypted() && document.kind().starts_with("ENC[") {
        let finding = Finding::note(
            ENCRYPTED,
            "SOPS has encrypted all of this object, so it is skipped",
        );
        let finding = finding
            .help("encrypt only data and stringData, or pipe in the output of `sops --decrypt`");
        return Some(finding.at(document.locate(&"sops".into())?));
    }
    let identity = [
        ("apiVersion", document.api_version()),
        ("kind", document.kind()),
        ("metadata.name", document.name()),
    ];
    let (field, _) = identity.into_iter().find(|(_, text)| text.is_empty())?;
    let path = FieldPath::from(field);
    let mut help = "every object needs apiVersion, kind and metadata.name; `---` on a line of its own separates objects";
    let message = match path.get(&document.value) {
        _ if !document.value.is_object() => "this is not a Kubernetes object".into(),
        value if value.is_number() || value.is_boolean() => {
            help = "put the value in quotes";
            format!("`{field}` must be a string")
        }
        _ => format!("`{field}` is missing"),
    };
    Some(document.attach_location(Finding::error(NOT_AN_OBJECT, message).help(help), &path))
}
