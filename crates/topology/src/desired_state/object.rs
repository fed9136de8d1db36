//! Builds one desired object from a class's template: a per-cluster copy, or an instance.

use capyard_api::contract::ContractObject;
use capyard_api::conversion::Direction;
use capyard_api::json::{remove_nulls, remove_zero_values};
use capyard_api::names::{annotation, label};
use capyard_api::{
    FieldPath, Kind, ObjectMeta, ProviderRef, Resource, TemplateMeta, TemplateSource,
};
use capyard_controller_util::machine_factory::append_suffix;
use capyard_kube_client::{pluralize_kind, to_request_json};
use capyard_manifest::Document;
use capyard_runtime::codes::REFERENCE_MISSING;
use serde_json::{Value, json};

use super::DesiredStateBuilder;
use super::rotation::SpecFingerprint;
use crate::blueprint::strip_template_suffix;
use crate::codes::PATCH_FAILED;
use crate::error::{FieldLocation, TopologyError};
use crate::patch::{FieldOrigin, TemplatePatcher, TemplateRole, VariableScope};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DesiredObject {
    pub object: ContractObject,
    /// The source of each field. A later entry overrides an earlier one.
    pub origins: Vec<FieldOrigin>,
    pub warnings: Vec<TopologyError>,
}

impl DesiredObject {
    /// Creates an object of a core kind, whose source is the field at `location`.
    pub(super) fn new(
        kind: Kind,
        metadata: ObjectMeta,
        spec: Value,
        location: FieldLocation,
    ) -> Self {
        let origin = FieldOrigin {
            is_copy: false,
            ..FieldOrigin::from_copy("", location)
        };
        Self {
            object: ContractObject {
                kind,
                metadata,
                spec,
                status: Value::Null,
            },
            origins: vec![origin],
            warnings: Vec::new(),
        }
    }

    /// Sets the field at the path `field` below `spec`, and records `location` as its source.
    pub(super) fn set_spec_field(
        &mut self,
        field: &str,
        value: impl Into<Value>,
        location: FieldLocation,
    ) {
        FieldPath::from(field).set(&mut self.object.spec, value);
        self.origins.push(FieldOrigin::from_copy(
            FieldPath::from("spec").join(field),
            location,
        ));
    }

    pub(crate) fn to_reference(&self) -> ProviderRef {
        ProviderRef::from_object(&self.object)
    }
}

impl DesiredStateBuilder<'_> {
    /// Returns the class's template `source` with its patches applied. A built-in kind is
    /// converted to its stored version and defaulted.
    pub(super) fn patch_template(
        &self,
        source: &TemplateSource,
        role: TemplateRole,
        scope: &VariableScope,
    ) -> Result<DesiredObject, TopologyError> {
        let Some(template) = self.blueprint.get_template(source) else {
            return Err(TopologyError::new(
                REFERENCE_MISSING,
                FieldLocation::Class("spec".into()),
                format!("{source} does not exist"),
                "create it",
            ));
        };
        let name = source
            .reference
            .map_or(self.cluster.name(), |reference| &reference.name);
        let identity = ObjectMeta::new(self.cluster.namespace(), name);
        let mut versioned_template = to_request_json(&ContractObject {
            metadata: identity,
            status: Value::Null,
            ..template.clone()
        });
        let definition = self.scheme.find_definition(source.group(), source.kind);
        let table = definition
            .and_then(|definition| definition.conversion_table())
            .filter(|_| source.api_version != template.kind.api_version());
        if let Some(definition) = definition {
            versioned_template =
                definition.convert_to_version(versioned_template, source.api_version, &|_, _| None);
        }
        let mut patcher = TemplatePatcher {
            source,
            template: versioned_template,
            is_converted: table.is_some(),
            origins: Vec::new(),
            warnings: Vec::new(),
        };
        patcher.apply_patches(&self.blueprint.class, role, scope)?;
        let TemplatePatcher {
            template: mut patched,
            mut origins,
            warnings,
            ..
        } = patcher;

        // Only a stored template has its defaults already.
        let is_inline = source.reference.is_none();
        if let Some(definition) = definition.filter(|_| is_inline || !origins.is_empty()) {
            // A patch may add an empty list for later patches to fill, and those may all be
            // disabled.
            let inner_path = FieldPath::from("spec.template.spec");
            if let Some((spec, schema)) = inner_path
                .get_mut(&mut patched)
                .zip(inner_path.get_schema(definition.schema()))
                .filter(|_| table.is_none())
            {
                remove_zero_values(spec, schema);
            }
            let (loaded, mut findings) =
                self.scheme.load_object(Document::from_value(patched), None);
            findings.extend(self.scheme.validate_schema(&loaded));
            // An error that no patch caused is reported on the template or the generated object.
            let patch_error = findings
                .into_iter()
                .filter(|finding| finding.is_error())
                .find_map(|mut finding| {
                    finding.message =
                        format!("after patching, {source} is invalid: {}", finding.message);
                    FieldOrigin::attribute_finding(&origins, &finding.path.take()?, finding)
                });
            patched = patch_error.map_or(Ok(loaded.value), Err)?;
        } else if definition.is_some() {
            patched = to_request_json(template);
        }
        remove_nulls(
            &mut patched["spec"],
            definition.map_or(&Value::Null, |definition| {
                &definition.schema()["properties"]["spec"]
            }),
        );
        for origin in &mut origins {
            if let Some(stored_field) = table
                .and_then(|table| table.translate_path(&origin.field, Direction::Up))
                .filter(|field| *field != origin.field)
            {
                origin.field = stored_field;
                origin.is_copy = false;
            }
        }
        let location = FieldLocation::from_template(source, FieldPath::default());
        origins.insert(
            0,
            FieldOrigin {
                is_copy: !is_inline,
                ..FieldOrigin::from_copy("", location)
            },
        );

        let mut metadata = ObjectMeta {
            labels: template.metadata.labels.clone(),
            annotations: template.metadata.annotations.clone(),
            ..ObjectMeta::default()
        };
        metadata.annotations.retain(|key, _| {
            ![
                annotation::LAST_APPLIED,
                annotation::CONVERSION_DATA,
                annotation::BLOCKED,
            ]
            .contains(&key.as_str())
        });
        if !is_inline {
            metadata.annotations.extend([
                (annotation::CLONED_FROM_NAME.into(), name.into()),
                (
                    annotation::CLONED_FROM_GROUP_KIND.into(),
                    format!("{}.{}", source.kind, source.group()),
                ),
            ]);
        }
        let object = ContractObject {
            kind: template.kind.clone(),
            metadata,
            spec: patched["spec"].take(),
            status: Value::Null,
        };
        Ok(DesiredObject {
            object,
            origins,
            warnings,
        })
    }

    /// Builds metadata with the Cluster as owner, and the cluster name and topology labels.
    pub(super) fn build_owned_metadata(
        &self,
        name: &str,
        TemplateMeta {
            labels,
            annotations,
        }: TemplateMeta,
    ) -> ObjectMeta {
        ObjectMeta {
            labels,
            annotations,
            ..ObjectMeta::new(self.cluster.namespace(), name)
        }
        .with_label(label::CLUSTER_NAME, self.cluster.name())
        .with_label(label::TOPOLOGY_OWNED, "")
        .with_owner(self.cluster.to_owner_reference())
    }

    /// Builds the cluster's copy of a template. It keeps the name of `current` unless the spec
    /// differs, because a new name triggers a rollout. `purpose` distinguishes the cluster's
    /// copies.
    pub(super) fn copy_template(
        &self,
        mut patched: DesiredObject,
        current: Option<&ContractObject>,
        prefix: &str,
        purpose: &str,
    ) -> DesiredObject {
        let ContractObject {
            kind,
            metadata,
            spec,
            ..
        } = &mut patched.object;
        let fingerprint = SpecFingerprint::new(kind, spec, self.scheme);
        let is_same =
            |current: &&ContractObject| fingerprint.matches_copy(kind, spec, current, self.scheme);
        let name = current.filter(is_same).map_or_else(
            || {
                append_suffix(
                    prefix,
                    &self.generate_suffix(json!([purpose, fingerprint.digest])),
                )
            },
            |current| current.name().into(),
        );
        let ObjectMeta {
            labels,
            mut annotations,
            ..
        } = std::mem::take(metadata);
        annotations.insert(annotation::REQUESTED_SPEC.into(), fingerprint.to_string());
        *metadata = self.build_owned_metadata(
            &name,
            TemplateMeta {
                labels,
                annotations,
            },
        );
        patched
    }

    /// Builds the object `name` that a template describes.
    pub(super) fn instantiate_template(
        &self,
        DesiredObject {
            object: template,
            origins,
            warnings,
        }: DesiredObject,
        name: &str,
    ) -> DesiredObject {
        let ((mut metadata, mut spec), kind_name) = (
            template.template(),
            strip_template_suffix(&template.kind.name),
        );
        for key in [
            annotation::CLONED_FROM_NAME,
            annotation::CLONED_FROM_GROUP_KIND,
        ] {
            metadata.annotations.extend(
                template
                    .metadata
                    .annotation(key)
                    .map(|value| (key.into(), value.into())),
            );
        }
        let kind = Kind::new_owned(
            &template.kind.group,
            &template.kind.version,
            kind_name,
            &pluralize_kind(kind_name),
        );
        if spec.is_null() {
            spec = json!({});
        }
        self.remove_empty_endpoint(&kind, &mut spec);

        let (inner_path, root_path) = (FieldPath::from("spec.template"), FieldPath::default());
        let rebase_origin = |origin: FieldOrigin| match (
            origin.field.strip_prefix(&inner_path),
            inner_path.strip_prefix(&origin.field),
        ) {
            (Some(field), _) => Some(FieldOrigin { field, ..origin }),
            (None, Some(relative_path)) if origin.is_copy => Some(FieldOrigin {
                field: root_path.clone(),
                location: origin.location.join(&relative_path),
                ..origin
            }),
            (None, relative_path) => relative_path.map(|_| FieldOrigin {
                field: root_path.clone(),
                ..origin
            }),
        };
        let object = ContractObject {
            kind,
            metadata: self.build_owned_metadata(name, metadata),
            spec,
            status: Value::Null,
        };
        DesiredObject {
            object,
            origins: origins.into_iter().filter_map(rebase_origin).collect(),
            warnings,
        }
    }

    /// Removes an empty `controlPlaneEndpoint`. The provider sets it, and each apply would clear it
    /// again.
    fn remove_empty_endpoint(&self, kind: &Kind, spec: &mut Value) {
        const FIELD: &str = "controlPlaneEndpoint";
        let Some(endpoint) = spec.get_mut(FIELD).and_then(Value::as_object_mut) else {
            return;
        };
        endpoint.retain(|_, value| *value != "" && *value != 0);
        let schema = self
            .scheme
            .find_definition(&kind.group, &kind.name)
            .and_then(|definition| {
                FieldPath::from("spec")
                    .key(FIELD)
                    .get_schema(definition.schema())
            });
        let mut required_fields = schema
            .and_then(|schema| schema["required"].as_array())
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let is_incomplete =
            endpoint.is_empty() || required_fields.any(|field| !endpoint.contains_key(field));
        if is_incomplete && let Some(fields) = spec.as_object_mut() {
            fields.remove(FIELD);
        }
    }
}

/// Calls `build` with the latest `names` until they no longer change, because the objects' patches
/// may use each other's names.
pub(super) fn build_until_names_converge<const N: usize>(
    mut names: [String; N],
    build: impl Fn(&[String; N]) -> Result<[DesiredObject; N], TopologyError>,
) -> Result<[DesiredObject; N], TopologyError> {
    for _ in 0..N + 1 {
        let objects = build(&names)?;
        let new_names = objects
            .each_ref()
            .map(|desired| desired.object.name().to_owned());
        if std::mem::replace(&mut names, new_names) == names {
            return Ok(objects);
        }
    }
    let cause = "a patch writes a template's own name into the template, and each change of a template generates a new name";
    Err(TopologyError::new(
        PATCH_FAILED,
        FieldLocation::Class("spec.patches".into()),
        cause,
        "use the name of the control plane or MachineDeployment instead",
    ))
}
