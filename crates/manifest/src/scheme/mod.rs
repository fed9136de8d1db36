//! The registry of served kinds, with their defaulters and validators. `check`, `up` and admission
//! all use it.

mod extensions;
mod validation;

use std::collections::HashSet;
use std::sync::Arc;

use capyard_api::conversion::ConversionWarning;
use capyard_api::crd::CrdDefinition;
use capyard_api::json::{apply_defaults, create_merge_patch, remove_all_nulls, remove_nulls};
use capyard_api::{FieldPath, Kind, Resource};
use capyard_findings::{Finding, Severity};
use serde_json::{Value, json};

pub use self::extensions::ContractExtensions;
pub use self::validation::ValidationContext;
use crate::codes::{
    ENCRYPTED, IGNORED_FIELD, INVALID_VALUE, MISSING_FIELD, UNKNOWN_KIND, UNKNOWN_VERSION,
    UNSERVED_KIND, WRONG_TYPE,
};
use crate::misspelling::get_misspelling_severity;
use crate::{Document, LoadedManifests, Object, ObjectSet, openapi};

type Defaulter = Arc<dyn Fn(&mut Value, Option<&Value>) + Send + Sync>;
type Validator = Arc<dyn Fn(&mut ValidationContext) + Send + Sync>;

/// The served kinds, and the defaulters and validators that apply to them.
#[derive(Clone, Default)]
pub struct Scheme {
    /// What the distributions declare beyond the provider contract.
    pub extensions: ContractExtensions,
    definitions: Vec<Arc<CrdDefinition>>,
    defaulters: Vec<(Kind, Defaulter)>,
    /// A validator without a kind applies to every object.
    validators: Vec<(Option<Kind>, Validator)>,
}

impl Scheme {
    /// Registers the kinds in `definitions` as served.
    pub fn add_kinds(&mut self, definitions: impl IntoIterator<Item = CrdDefinition>) {
        self.definitions
            .extend(definitions.into_iter().map(Arc::new));
    }

    /// Stops serving each kind for which `is_served` returns false.
    pub fn retain_kinds(&mut self, is_served: impl Fn(&Kind) -> bool) {
        self.definitions
            .retain(|definition| is_served(&definition.kind));
    }

    /// Registers a defaulter for `R`. `set_defaults` receives the object and, on an update, its
    /// previous version.
    pub fn add_defaulter<R: Resource>(&mut self, set_defaults: fn(&mut R, Option<&R>)) {
        let defaulter = move |value: &mut Value, previous: Option<&Value>| {
            let Ok(mut object) = R::deserialize(&*value) else {
                return;
            };
            let before = json!(object);
            set_defaults(
                &mut object,
                previous
                    .and_then(|previous| R::deserialize(previous).ok())
                    .as_ref(),
            );
            json_patch::merge(value, &create_merge_patch(&before, &json!(object)).into());
        };
        self.defaulters.push((R::KIND, Arc::new(defaulter)));
    }

    /// Registers a validator for `R`. It is skipped for an object that does not deserialize.
    pub fn add_validator<R: Resource>(&mut self, validate: fn(&R, &mut ValidationContext)) {
        let validator = move |context: &mut ValidationContext| {
            if let Some(object) = context.subject.parse::<R>() {
                validate(&object, context);
            }
        };
        self.validators.push((Some(R::KIND), Arc::new(validator)));
    }

    /// Registers a validator for objects of any kind, served or not, that reads them through the
    /// provider contract.
    pub fn add_contract_validator(&mut self, validate: fn(&mut ValidationContext)) {
        self.validators.push((None, Arc::new(validate)));
    }

    /// Iterates over the definitions of the served kinds.
    pub fn definitions(&self) -> impl Iterator<Item = &CrdDefinition> {
        self.definitions.iter().map(AsRef::as_ref)
    }

    /// Returns the definition of `kind` in `group`, if it is served.
    pub fn find_definition(&self, group: &str, kind: &str) -> Option<&Arc<CrdDefinition>> {
        self.definitions
            .iter()
            .find(|definition| definition.kind.name == kind && definition.kind.group == group)
    }

    /// Converts `document` to its storage version and applies defaults. `previous` is the object
    /// that it updates. The findings describe fields that could not be converted.
    pub fn load_object(
        &self,
        mut document: Document,
        previous: Option<&Object>,
    ) -> (Object, Vec<Finding>) {
        let definition = self.find_definition(document.group(), document.kind());
        let Some((definition, schema)) = definition.and_then(|definition| {
            Some((
                definition,
                definition.get_version_schema(document.version())?,
            ))
        }) else {
            let mut value = document.value.clone();
            remove_all_nulls(&mut value);
            return (
                Object {
                    document,
                    value,
                    converted_by: None,
                    invalid_paths: Vec::new(),
                },
                Vec::new(),
            );
        };
        remove_nulls(&mut document.value, schema);
        let (mut value, warnings) = definition.convert_to_storage_version(document.value.clone());
        apply_defaults(&mut value, definition.schema());
        for (_, set_defaults) in self
            .defaulters
            .iter()
            .filter(|(kind, _)| document.has_kind(kind))
        {
            set_defaults(&mut value, previous.map(|previous| &previous.value));
        }
        let findings = warnings.into_iter().map(|(path, warning)| match warning {
            ConversionWarning::Ignored(advice) => {
                let finding = Finding::warning(IGNORED_FIELD, format!("`{path}` has no effect"));
                document.attach_key_location(finding.help(advice), &path)
            }
            ConversionWarning::InvalidDuration => {
                let finding =
                    Finding::refusal(INVALID_VALUE, format!("`{path}` is not a duration"));
                document.attach_location(
                    finding.help("write it with units, as 90s, 10m or 1h30m"),
                    &path,
                )
            }
        });
        let findings = findings.collect();
        let converted_by =
            (document.version() != definition.kind.version).then(|| definition.clone());
        (
            Object {
                document,
                value,
                converted_by,
                invalid_paths: Vec::new(),
            },
            findings,
        )
    }

    /// Replaces invalid and missing values with placeholders, so that validators can still check
    /// the rest of `object`.
    fn replace_invalid_values(&self, object: &mut Object, schema_errors: &[Finding]) {
        let value_errors = schema_errors
            .iter()
            .filter(|error| error.code == WRONG_TYPE || error.code == INVALID_VALUE);
        object.invalid_paths = value_errors
            .filter_map(|error| error.path.clone())
            .collect();
        if !object.invalid_paths.is_empty() {
            let mut valid_part = object.document.value.clone();
            for path in &object.invalid_paths {
                if let Some(field) = path.get_mut(&mut valid_part) {
                    *field = Value::Null;
                }
            }
            object.value = self
                .load_object(Document::from_value(valid_part), None)
                .0
                .value;
        }
        let definition = self.find_definition(object.document.group(), object.document.kind());
        let is_served = |definition: &&Arc<CrdDefinition>| {
            definition
                .get_version_schema(object.document.version())
                .is_some()
        };
        if let Some(definition) =
            definition.filter(|definition| !schema_errors.is_empty() && is_served(definition))
        {
            let mut filled_paths = Vec::new();
            openapi::fill_placeholders(
                &mut object.value,
                definition.schema(),
                &FieldPath::default(),
                &mut filled_paths,
            );
            let written_paths =
                Vec::from_iter(filled_paths.iter().map(|path| object.to_written_path(path)));
            object.invalid_paths.extend(written_paths);
        }
    }

    /// Takes the documents out of `manifests`, loads each one and validates it against its schema.
    pub fn load_objects(&self, manifests: &mut LoadedManifests) -> (ObjectSet, Vec<Finding>) {
        let mut objects = ObjectSet::default();
        let mut findings = Vec::new();
        let mut unserved_kinds = HashSet::new();
        for document in std::mem::take(&mut manifests.documents) {
            let (mut object, warnings) = self.load_object(document, None);
            let schema_errors = self.validate_schema(&object);
            self.replace_invalid_values(&mut object, &schema_errors);
            let document = &object.document;
            if document.is_encrypted() {
                let finding = Finding::note(
                    ENCRYPTED,
                    format!("SOPS has encrypted {}", document.display_name()),
                );
                let help = "the object is assumed to exist, and `up` does not apply it. To apply it, pipe in `sops --decrypt`";
                findings.push(object.attach_location(finding.help(help), "metadata.name"));
            } else {
                findings.extend(warnings.into_iter().filter(|warning| {
                    schema_errors.iter().all(|error| error.path != warning.path)
                }));
                findings.extend(
                    schema_errors
                        .into_iter()
                        .chain(openapi::validate_common_fields(document)),
                );
                if let Some(finding) = self.check_kind(document) {
                    manifests.is_incomplete |= finding.is_error();
                    if finding.is_error() || unserved_kinds.insert(document.kind().to_owned()) {
                        findings.push(object.attach_location(finding, "kind"));
                    }
                }
            }
            findings.extend(objects.add(object));
        }
        objects.is_partial = manifests.is_incomplete;
        (objects, findings)
    }

    /// Validates `object` against its CRD schema. Returns no findings for a kind that is not
    /// served.
    pub fn validate_schema(&self, object: &Object) -> Vec<Finding> {
        let document = &object.document;
        let Some(definition) = self.find_definition(document.group(), document.kind()) else {
            return Vec::new();
        };
        let Some(written_schema) = definition.get_version_schema(document.version()) else {
            let message = format!(
                "{} is not served as {}",
                document.kind(),
                document.api_version()
            );
            let versions: Vec<_> = definition
                .versions()
                .map(|version| format!("{}/{version}", document.group()))
                .collect();
            let finding = Finding::error(UNKNOWN_VERSION, message)
                .help(format!("write it as {}", versions.join(" or ")));
            return vec![object.attach_location(finding, "apiVersion")];
        };
        if object.converted_by.is_none() {
            return openapi::validate_document(
                document,
                &object.value,
                written_schema,
                Some(definition),
            );
        }
        let findings =
            openapi::validate_document(document, &document.value, written_schema, Some(definition));
        // The older schema does not require every field that the storage version needs.
        let storage_findings =
            openapi::validate_document(document, &object.value, definition.schema(), None);
        let missing_field_findings = storage_findings
            .into_iter()
            .filter(|finding| finding.code == MISSING_FIELD)
            .filter_map(|mut finding| {
                let path = finding.path.take()?;
                // A reported error in or beside this field may be the reason that conversion left
                // it out.
                let mut parent_path = object.to_written_path(&path);
                parent_path.0.pop();
                if findings
                    .iter()
                    .filter_map(|reported| reported.path.as_ref())
                    .any(|other| other.overlaps(&parent_path))
                {
                    return None;
                }
                finding.message = format!("`{}` is required", object.to_written_path(&path));
                if path.to_string().ends_with(".apiGroup") {
                    finding.message += ", with both a group and a version";
                    finding.help = Some("copy the apiVersion of the referenced object".into());
                }
                Some(object.attach_location(finding, path))
            });
        let missing_field_findings = Vec::from_iter(missing_field_findings);
        [findings, missing_field_findings].concat()
    }

    /// Returns an error for a misspelled kind, and a note or warning for a kind that another
    /// provider may serve.
    pub fn check_kind(&self, document: &Document) -> Option<Finding> {
        let (api_group, kind) = (document.group(), document.kind());
        let is_builtin_group = !api_group.contains('.') || api_group.ends_with(".k8s.io");
        if self.find_definition(api_group, kind).is_some()
            || is_builtin_group && !api_group.is_empty()
        {
            return None;
        }
        if !kind.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Some(
                Finding::error(UNKNOWN_KIND, format!("{kind:?} is not a valid kind"))
                    .help("use ASCII letters and digits"),
            );
        }
        let candidates = self
            .definitions()
            .filter_map(|served| Some((get_misspelling_severity(document, served)?, &served.kind)));
        match candidates.min_by_key(|(severity, _)| *severity) {
            Some((Severity::Error, suggestion)) => {
                let finding = Finding::error(
                    UNKNOWN_KIND,
                    format!("there is no kind {kind} in the group {api_group:?}"),
                );
                Some(finding.help(format!(
                    "did you mean {suggestion} in {}?",
                    suggestion.group
                )))
            }
            Some((severity, suggestion)) => {
                let message =
                    format!("capyard does not serve {kind}, so its fields are not checked");
                let help = format!(
                    "did you mean {suggestion}? If not, the management cluster needs the provider of {kind}"
                );
                Some(Finding::new(severity, UNSERVED_KIND, message).help(help))
            }
            None if api_group.is_empty() => None,
            None => {
                let message =
                    format!("capyard does not serve {kind}, so its fields are not checked");
                Some(
                    Finding::note(UNSERVED_KIND, message)
                        .help("install the provider of this kind in the management cluster"),
                )
            }
        }
    }

    /// Runs the validators on each input object that is not encrypted.
    pub fn validate_objects(&self, objects: &ObjectSet) -> Vec<Finding> {
        let unencrypted_objects = objects
            .iter()
            .filter(|object| !object.document.is_encrypted());
        unencrypted_objects
            .flat_map(|subject| self.validate_object(subject, objects))
            .collect()
    }

    /// Runs the validators on `subject`, which may refer to other `objects`.
    pub fn validate_object(&self, subject: &Object, objects: &ObjectSet) -> Vec<Finding> {
        let mut context = ValidationContext {
            subject,
            objects,
            scheme: self,
            findings: Vec::new(),
        };
        // A kind's validators run first, so that a contract validator can skip a field that has a
        // more specific error.
        let kind_validators = self.validators.iter().filter(|(kind, _)| {
            kind.as_ref()
                .is_some_and(|kind| subject.document.has_kind(kind))
        });
        let contract_validators = self.validators.iter().filter(|(kind, _)| kind.is_none());
        for (_, validate) in kind_validators.chain(contract_validators) {
            validate(&mut context);
        }
        context
            .findings
            .retain(|finding| !subject.is_follow_up_finding(finding));
        context.findings
    }
}
