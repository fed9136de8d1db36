//! Runs every validation rule on a Cluster's desired state, and attributes each finding to the
//! manifest field that caused it.

use std::sync::Arc;

use capyard_api::contract::ContractObject;
use capyard_api::names::group;
use capyard_api::{Cluster, ClusterClass, FieldPath, ObjectMeta, Resource, Topology};
use capyard_controller_util::codes::VERSION_INVALID;
use capyard_findings::Finding;
use capyard_kube_client::to_request_json;
use capyard_manifest::{Document, ObjectKey, ObjectSet, ValidationContext};
use serde_json::Value;

use super::sources::SourceObjects;
use crate::blueprint::{
    Blueprint, build_inline_template, check_external_patches, check_template_sources,
    get_template_kind,
};
use crate::desired_state::{DesiredState, DesiredStateBuilder};
use crate::error::{FieldLocation, TopologyError};
use crate::patch::FieldOrigin;

pub(super) fn check_desired_state<'a>(
    context: &mut ValidationContext<'a>,
    sources: SourceObjects<'a>,
    cluster: &Cluster,
    topology: &Topology,
    class: ClusterClass,
) {
    // An invalid class has its own findings, which this would only repeat.
    let is_class_invalid = check_external_patches(&class).next().is_some()
        || check_template_sources(&class).next().is_some()
        || !super::patches::check_patches(&class).is_empty()
        || !super::class::check_naming_templates(&class).is_empty();
    let Some(blueprint) = build_blueprint(context, class).filter(|_| !is_class_invalid) else {
        return;
    };
    let uid = if cluster.metadata.uid.is_empty() {
        "00000000-0000-0000-0000-000000000000"
    } else {
        &cluster.metadata.uid
    };
    let cluster = &Cluster {
        metadata: ObjectMeta {
            uid: uid.into(),
            ..cluster.metadata.clone()
        },
        ..cluster.clone()
    };
    let errors = match (DesiredStateBuilder {
        scheme: context.scheme,
        blueprint: &blueprint,
        cluster,
        topology,
    })
    .build(&[])
    {
        Ok(desired_state) => validate_objects(context, sources, cluster, &desired_state),
        Err(error) => vec![error],
    };
    for mut error in errors {
        if !matches!(error.location, FieldLocation::Cluster(_)) {
            error = error.with_related(
                FieldLocation::Cluster("metadata.name".into()),
                "for this cluster",
            );
        }
        sources.report_error(context, error, false);
    }
}

/// Returns `None` if a template is missing, or is in a version that only its provider could
/// convert.
fn build_blueprint(context: &ValidationContext, class: ClusterClass) -> Option<Blueprint> {
    let templates = Vec::from_iter(class.list_templates().iter().map(|source| {
        let definition = context.scheme.find_definition(source.group(), source.kind);
        if definition
            .is_some_and(|definition| definition.get_version_schema(source.version()).is_none())
        {
            return None;
        }
        let Some(reference) = source.reference else {
            let is_template = source.kind.ends_with("Template");
            return is_template.then(|| Arc::new(build_inline_template(source, context.scheme)));
        };
        let key = ObjectKey::new(
            source.group(),
            source.kind,
            class.namespace(),
            &reference.name,
        );
        let object = context.objects.find(&key)?;
        if definition.is_none() && object.document.version() != source.version() {
            return None;
        }
        Some(Arc::new(ContractObject {
            kind: get_template_kind(source, context.scheme),
            ..object.parse()?
        }))
    }));
    let templates = templates.into_iter().collect::<Option<_>>()?;
    Some(Blueprint {
        class: Arc::new(class),
        templates,
        uses_v1beta1_contract: false,
    })
}

fn validate_objects<'a>(
    context: &ValidationContext<'a>,
    sources: SourceObjects<'a>,
    cluster: &Cluster,
    desired_state: &DesiredState,
) -> Vec<TopologyError> {
    let (scheme, mut objects) = (context.scheme, ObjectSet::default());
    let mut add_object =
        |value: Value| objects.add(scheme.load_object(Document::from_value(value), None).0);
    let mut without_topology = cluster.clone();
    without_topology.spec.topology = None;
    without_topology.spec.infrastructure_ref = Some(desired_state.infrastructure.to_reference());
    without_topology.spec.control_plane_ref = Some(desired_state.control_plane.main.to_reference());
    add_object(to_request_json(&without_topology));
    for desired in desired_state.iter_objects() {
        add_object(to_request_json(&desired.object));
    }
    // Rules also read Secrets and add-on objects.
    let is_supporting_object = |document: &Document| {
        document.namespace() == cluster.namespace()
            && (document.kind() == "Secret" || document.group() == group::ADDONS)
    };
    for object in context
        .objects
        .iter()
        .filter(|object| is_supporting_object(&object.document))
    {
        let mut value = object.value.clone();
        FieldPath::from("metadata.namespace").set(&mut value, cluster.namespace());
        add_object(value);
    }
    objects.is_partial = true;

    let mut errors = Vec::from_iter(
        desired_state
            .iter_objects()
            .flat_map(|desired| desired.warnings.clone()),
    );
    for subject in objects
        .iter()
        .filter(|object| !is_supporting_object(&object.document))
    {
        let findings = scheme
            .validate_schema(subject)
            .into_iter()
            .chain(scheme.validate_object(subject, &objects));
        errors.extend(
            findings.filter_map(|finding| attribute_finding(cluster, desired_state, finding)),
        );
    }
    errors.retain(|error| !is_already_reported(context, sources, error));
    let mut seen_findings = Vec::new();
    errors.retain(|error| {
        let key = (error.finding.code.clone(), error.location.clone());
        let is_new = !seen_findings.contains(&key);
        if is_new {
            seen_findings.push(key);
        }
        is_new
    });
    errors
}

fn attribute_finding(
    cluster: &Cluster,
    desired_state: &DesiredState,
    mut finding: Finding,
) -> Option<TopologyError> {
    let (object, path) = (
        finding.object.take()?,
        finding.path.take().unwrap_or_default(),
    );
    if object == format!("{}/{}", Cluster::KIND, cluster.name()) {
        return Some(TopologyError::from_finding(
            FieldLocation::Cluster(path),
            finding,
        ));
    }
    let desired = desired_state
        .iter_objects()
        .find(|desired| object == format!("{}/{}", desired.object.kind, desired.object.name()))?;
    FieldOrigin::attribute_finding(&desired.origins, &path, finding)
}

/// Returns whether validating the source object reports the same error.
fn is_already_reported<'a>(
    context: &ValidationContext<'a>,
    sources: SourceObjects<'a>,
    error: &TopologyError,
) -> bool {
    let Some((object, path)) = sources.resolve_location(context, &error.location) else {
        return false;
    };
    let source_findings = match &error.location {
        FieldLocation::Cluster(_) => {
            let mut without_topology = object.value.clone();
            without_topology["spec"]["topology"].take();
            let without_topology = context
                .scheme
                .load_object(Document::from_value(without_topology), None)
                .0;
            let findings = context
                .scheme
                .validate_object(&without_topology, &ObjectSet::default());
            return findings.iter().any(|finding| {
                finding.code == error.finding.code && finding.message == error.finding.message
            }) || path == "spec.topology.version".into()
                && error.finding.code == VERSION_INVALID;
        }
        _ => context
            .scheme
            .validate_schema(object)
            .into_iter()
            .chain(context.scheme.validate_object(object, context.objects)),
    };
    source_findings.into_iter().any(|finding| {
        finding.code == error.finding.code && finding.path == Some(object.to_written_path(&path))
    })
}
