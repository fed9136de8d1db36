//! A ClusterClass together with the templates that it references or declares inline.

use std::sync::Arc;

use capyard_api::contract::ContractObject;
use capyard_api::json::iter_items;
use capyard_api::{ClusterClass, FieldPath, Kind, Resource, TemplateSource};
use capyard_kube_client::pluralize_kind;
use capyard_manifest::Scheme;
use capyard_manifest::codes::{INVALID_VALUE, MISSING_FIELD};
use capyard_runtime::codes::REFERENCE_MISSING;
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde_json::{Value, json};

use crate::error::{FieldLocation, TopologyError};

#[derive(Clone)]
pub(crate) struct Blueprint {
    pub class: Arc<ClusterClass>,
    /// The templates, in the order of [`ClusterClass::list_templates`]. A built-in kind is in its
    /// stored version, and any other kind is in the version that the class specifies.
    pub templates: Vec<Arc<ContractObject>>,
    /// Whether a third-party control plane has the fields of the v1beta1 contract.
    pub uses_v1beta1_contract: bool,
}

impl Blueprint {
    pub(crate) fn load(
        class: Arc<ClusterClass>,
        cx: &mut ReconcileContext,
    ) -> Result<Self, ReconcileError> {
        check_template_sources(&class).try_for_each(Err)?;
        // Request every template before waiting for any, so that their watches start in parallel.
        let templates = Vec::from_iter(class.list_templates().iter().map(|source| {
            match source.reference {
                Some(reference) => read_template(&class, source, &reference.name, cx),
                // The provider needs a CRD for the generated kind, but not for the template's.
                None => cx
                    .resolve_provider_kind(source.group(), strip_template_suffix(source.kind))
                    .map(|_| Arc::new(build_inline_template(source, &cx.scheme()))),
            }
        }));
        let templates = templates.into_iter().collect::<Result<Vec<_>, _>>()?;
        let source = class.get_control_plane_template();
        let control_plane_kind =
            cx.resolve_provider_kind(source.group(), strip_template_suffix(source.kind))?;
        let is_on_older_contract = !cx
            .list_versions_for_contract("v1beta2", &control_plane_kind)?
            .iter()
            .any(|version| version == source.version());
        Ok(Self {
            class,
            templates,
            uses_v1beta1_contract: is_on_older_contract,
        })
    }

    pub(crate) fn get_template(&self, source: &TemplateSource) -> Option<&ContractObject> {
        self.iter_templates()
            .find(|(candidate, _)| candidate.component_path == source.component_path)
            .map(|(_, template)| template)
    }

    /// Iterates over the templates that are stored objects, which excludes the inline ones.
    pub(crate) fn iter_referenced_templates(&self) -> impl Iterator<Item = &ContractObject> {
        self.iter_templates()
            .filter_map(|(source, template)| source.reference.map(|_| template))
    }

    fn iter_templates(&self) -> impl Iterator<Item = (TemplateSource<'_>, &ContractObject)> {
        let templates = self.templates.iter().map(Arc::as_ref);
        self.class.list_templates().into_iter().zip(templates)
    }
}

/// Returns the kind of the template `source`: a built-in kind in its stored version, and any other
/// in the version that the class specifies.
pub(crate) fn get_template_kind(source: &TemplateSource, scheme: &Scheme) -> Kind {
    match scheme.find_definition(source.group(), source.kind) {
        Some(definition) => definition.kind.clone(),
        None => Kind::new_owned(
            source.group(),
            source.version(),
            source.kind,
            &pluralize_kind(source.kind),
        ),
    }
}

/// Builds the empty template that the inline `source` declares. It has a spec only if its kind
/// requires one.
pub(crate) fn build_inline_template(source: &TemplateSource, scheme: &Scheme) -> ContractObject {
    let is_spec_required = scheme
        .find_definition(source.group(), source.kind)
        .is_some_and(|definition| {
            iter_items(&definition.schema()["required"]).any(|field| field == "spec")
        });
    ContractObject {
        kind: get_template_kind(source, scheme),
        spec: if is_spec_required {
            json!({ "template": { "spec": {} } })
        } else {
            Value::Null
        },
        ..ContractObject::default()
    }
}

/// Returns the kind of the objects that are created from a template of `template_kind`.
pub(crate) fn strip_template_suffix(template_kind: &str) -> &str {
    template_kind
        .strip_suffix("Template")
        .unwrap_or(template_kind)
}

/// Resolves `kind_name` at the API version in which the template `source`, and the objects created
/// from it, are read and written.
pub(crate) fn resolve_kind(
    source: &TemplateSource,
    kind_name: &str,
    cx: &mut ReconcileContext,
) -> Result<Kind, ReconcileError> {
    let kind = cx.resolve_provider_kind(source.group(), kind_name)?;
    Ok(match cx.scheme().find_definition(&kind.group, kind_name) {
        Some(_) => kind,
        None => Kind {
            version: source.version().to_owned().into(),
            ..kind
        },
    })
}

/// Reads the template object `name`, which `source` references.
pub(crate) fn read_template(
    class: &ClusterClass,
    source: &TemplateSource,
    name: &str,
    cx: &mut ReconcileContext,
) -> Result<Arc<ContractObject>, ReconcileError> {
    let kind = resolve_kind(source, source.kind, cx)?;
    cx.get_provider_object_as(&kind, class.namespace(), name)?
        .ok_or_else(|| {
            let cause = format!(
                "{source}, which {} refers to, does not exist",
                class.display_name()
            );
            ReconcileError::blocked(
                REFERENCE_MISSING,
                cause,
                format!("create it in namespace {}", class.namespace()),
            )
        })
}

/// Reports each component that does not set exactly one of `templateRef` and `template`.
pub(crate) fn check_template_sources(class: &ClusterClass) -> impl Iterator<Item = TopologyError> {
    class.list_templates().into_iter().filter_map(|source| {
        let path = source.component_path;
        match (source.reference, source.inline) {
            (Some(_), Some(_)) => Some(TopologyError::new(
                INVALID_VALUE,
                FieldLocation::Class(path.key("template")),
                format!("{path} has both templateRef and template"),
                "remove one of the two fields",
            )),
            (None, None) => Some(TopologyError::new(
                MISSING_FIELD,
                FieldLocation::Class(path.clone()),
                format!("{path} has neither templateRef nor template"),
                "set templateRef to a template object, or template to an apiVersion and a kind",
            )),
            _ => None,
        }
    })
}

pub(crate) fn check_external_patches(class: &ClusterClass) -> impl Iterator<Item = TopologyError> {
    let external_patches = class
        .spec
        .patches
        .iter()
        .enumerate()
        .filter(|(_, patch)| patch.external.is_some());
    external_patches.map(|(index, patch)| {
        let location =
            FieldLocation::Class(FieldPath::from("spec.patches").index(index).key("external"));
        TopologyError::from_unsupported_extension(
            location,
            &format!("the external patch {}", patch.name),
            "replace the external patch with an inline patch",
        )
    })
}

pub(crate) fn check_external_upgrade_plan(class: &ClusterClass) -> Option<TopologyError> {
    let extension = &class.spec.upgrade.external.generate_upgrade_plan_extension;
    (!extension.is_empty()).then(|| {
        let feature = format!("upgrade plans from {extension}");
        TopologyError::from_unsupported_extension(
            FieldLocation::Class("spec.upgrade".into()),
            &feature,
            "list the steps in spec.kubernetesVersions",
        )
    })
}
