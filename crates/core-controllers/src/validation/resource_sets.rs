//! Validates ClusterResourceSets, their ConfigMaps and Secrets, and their bindings.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::addons::{
    ClusterResourceSet, ClusterResourceSetBinding, SetResource, SetResourceKind,
};
use capyard_api::{FieldPath, LabelSelector};
use capyard_findings::Finding;
use capyard_manifest::{Object, ObjectKey, ValidationContext};
use capyard_runtime::codes::REFERENCE_MISSING;

use super::policies::check_selector;
use crate::cluster_resource_set::parse_objects;
use crate::codes::RESOURCE_INVALID;

pub(super) fn check_cluster_resource_set(
    ClusterResourceSet { spec, .. }: &ClusterResourceSet,
    context: &mut ValidationContext,
) {
    check_selector(context, "spec.clusterSelector", &spec.cluster_selector);
    if spec.cluster_selector == LabelSelector::default() {
        context.report_invalid(
            "spec.clusterSelector",
            "spec.clusterSelector is empty",
            "select the Clusters by a label",
        );
    }
    for path in ["spec.clusterSelector", "spec.strategy"] {
        context.check_immutable(path, "create another ClusterResourceSet");
    }
    for (index, resource) in spec.resources.iter().enumerate() {
        let (path, objects) = (
            FieldPath::from("spec.resources").index(index).key("name"),
            context.objects,
        );
        let key = ObjectKey::new(
            "",
            &format!("{:?}", resource.kind),
            context.namespace(),
            &resource.name,
        );
        match objects.get_input(&key) {
            Some(source) if source.document.is_encrypted() => {}
            Some(source) => check_resource_source(context, resource, source),
            None if objects.is_partial || objects.get_live_object(&key).is_some() => {}
            None => {
                let finding = Finding::warning(
                    REFERENCE_MISSING,
                    format!("{resource} is not in the input files"),
                );
                context.report(
                    path,
                    finding.help(format!("create it in namespace {}", key.namespace)),
                );
            }
        }
    }
}

fn check_resource_source(context: &mut ValidationContext, resource: &SetResource, source: &Object) {
    let is_secret = resource.kind == SetResourceKind::Secret;
    if is_secret && source.get("type") != ClusterResourceSet::SECRET_TYPE {
        let finding = Finding::error(
            RESOURCE_INVALID,
            format!("a ClusterResourceSet cannot apply {resource}, which has the wrong type"),
        );
        context.report_in_object(
            source,
            "type",
            finding.help(format!(
                "set `type: {}` on the Secret",
                ClusterResourceSet::SECRET_TYPE
            )),
        );
    }
    for field in ["data", "stringData"] {
        for (key, value) in source.get(field).as_object().into_iter().flatten() {
            let text = value.as_str().unwrap_or_default();
            let bytes = if is_secret && field == "data" {
                BASE64_STANDARD.decode(text).ok()
            } else {
                Some(text.into())
            };
            if let Some(Err(reason)) = bytes.map(|bytes| parse_objects(&bytes)) {
                let finding = Finding::error(
                    RESOURCE_INVALID,
                    format!("the key {key} of {resource} is not a manifest: {reason}"),
                );
                let help = "set the value to Kubernetes objects separated by `---`";
                context.report_in_object(
                    source,
                    FieldPath::from(field).key(key),
                    finding.help(help),
                );
            }
        }
    }
}

pub(super) fn check_binding(_: &ClusterResourceSetBinding, context: &mut ValidationContext) {
    if context
        .previous()
        .is_some_and(|previous| previous.get_str("spec.clusterName").is_some())
    {
        context.check_immutable(
            "spec.clusterName",
            "restore the value; the ClusterResourceSet controller manages this binding",
        );
    }
}
