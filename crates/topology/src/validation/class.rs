//! Validates a ClusterClass, and its updates against the Clusters that use it.

use capyard_api::conditions::format_name_list;
use capyard_api::{Cluster, ClusterClass, FieldPath, KubernetesVersion, Resource, TemplateSource};
use capyard_controller_util::codes::REFERENCE_KIND;
use capyard_controller_util::validation::check_version;
use capyard_core_controllers::validation::{check_namespace, report_missing_object};
use capyard_findings::Finding;
use capyard_manifest::codes::UNKNOWN_VERSION;
use capyard_manifest::{Document, ObjectKey, Scheme, ValidationContext};
use serde_json::json;

use super::sources::SourceObjects;
use super::{compatibility, definitions, patches, settings};
use crate::blueprint::{
    check_external_patches, check_external_upgrade_plan, check_template_sources,
    strip_template_suffix,
};
use crate::codes::CLASS_INCOMPATIBLE;
use crate::desired_state::names::render_name;
use crate::error::{FieldLocation, TopologyError};
use crate::worker_groups::{WorkerGroup, WorkerKind};

pub(super) fn check_class(class: &ClusterClass, context: &mut ValidationContext) {
    let mut errors =
        Vec::from_iter(check_external_patches(class).chain(check_external_upgrade_plan(class)));
    errors.extend(
        definitions::check_definitions(class, context.scheme)
            .into_iter()
            .chain(patches::check_patches(class))
            .chain(check_naming_templates(class)),
    );
    errors.extend(check_template_sources(class));
    errors.extend(patches::check_template_variables(class));
    check_templates(class, context);
    check_machine_settings(class, context);
    check_versions(class, context);
    settings::check_variable_bounds(context);
    let workers = WorkerKind::Deployment
        .list_classes(class)
        .into_iter()
        .map(|worker_class| worker_class.path);
    settings::check_remediation_namespaces(context, workers.chain(["spec.controlPlane".into()]));
    if let Some(previous) = context
        .previous()
        .and_then(|previous| previous.parse::<ClusterClass>())
    {
        errors.extend(compatibility::check_compatibility(&previous, class));
        errors.extend(check_removals_in_use(&previous, class, context));
    }
    let sources = SourceObjects {
        cluster: None,
        class: Some(context.subject),
    };
    for error in errors {
        sources.report_error(context, error, true);
    }
}

fn check_templates(class: &ClusterClass, context: &mut ValidationContext) {
    for source in class.list_templates() {
        // `check_template_sources` reports a component without a template.
        if source.kind.is_empty() {
            continue;
        }
        let path = source.to_field_path();
        let definition = context.scheme.find_definition(source.group(), source.kind);
        check_namespace(context, &path);
        if source
            .kind
            .strip_suffix("Template")
            .is_none_or(str::is_empty)
        {
            let finding = Finding::refusal(REFERENCE_KIND, format!("{source} is not a template"));
            context.report(
                path.key("kind"),
                finding.help(format!("refer to a {}Template", source.kind)),
            );
        } else if let Some(definition) = definition
            .filter(|definition| definition.get_version_schema(source.version()).is_none())
        {
            let finding = Finding::error(
                UNKNOWN_VERSION,
                format!("{} is not served as {}", source.kind, source.api_version),
            );
            context.report(
                path.key("apiVersion"),
                finding.help(format!("write it as {}", definition.kind.api_version())),
            );
        } else if let Some(reference) = source.reference {
            let key = ObjectKey::new(
                source.group(),
                source.kind,
                context.namespace(),
                &reference.name,
            );
            if context.objects.find(&key).is_none() {
                report_missing_object(context, &path, &key, true);
            }
        } else if let Some(finding) = check_inline_kind(&source, context.scheme) {
            context.report(path.key("kind"), finding);
        }
    }
}

/// Reports an inline template whose kind is not built in, unless the kind that it generates is.
fn check_inline_kind(source: &TemplateSource, scheme: &Scheme) -> Option<Finding> {
    let declaration = json!({ "apiVersion": source.api_version, "kind": source.kind });
    let generated_kind = strip_template_suffix(source.kind);
    scheme
        .check_kind(&Document::from_value(declaration))
        .filter(|_| {
            scheme
                .find_definition(source.group(), generated_kind)
                .is_none()
        })
}

fn check_machine_settings(
    ClusterClass { spec, .. }: &ClusterClass,
    context: &mut ValidationContext,
) {
    let (control_plane, path) = (&spec.control_plane, FieldPath::from("spec.controlPlane"));
    settings::check_machine_settings(context, &"spec".into());
    if control_plane.machine_infrastructure.is_none()
        && control_plane.health_check != Default::default()
    {
        let message = "a control plane with no machineInfrastructure has no machines to check";
        context.report_invalid(
            path.key("healthCheck"),
            message,
            "remove spec.controlPlane.healthCheck",
        );
    }
}

pub(super) fn check_naming_templates(class: &ClusterClass) -> Vec<TopologyError> {
    let find_error = |naming, path: &FieldPath, worker_group| {
        render_name(naming, path, "cluster", worker_group, "x7k2p").err()
    };
    let mut errors = Vec::new();
    errors.extend(find_error(
        &class.spec.infrastructure.naming,
        &"spec.infrastructure".into(),
        None,
    ));
    errors.extend(find_error(
        &class.spec.control_plane.naming,
        &"spec.controlPlane".into(),
        None,
    ));
    for kind in WorkerKind::ALL {
        for worker_class in kind.list_classes(class) {
            errors.extend(find_error(
                worker_class.naming,
                &worker_class.path,
                Some((kind, "workers")),
            ));
        }
    }
    errors
}

fn check_versions(class: &ClusterClass, context: &mut ValidationContext) {
    let mut previous: Option<KubernetesVersion> = None;
    for (index, text) in class.spec.kubernetes_versions.iter().enumerate() {
        let path = FieldPath::from("spec.kubernetesVersions").index(index);
        check_version(context, &path, text);
        let Ok(version) = text.parse::<KubernetesVersion>() else {
            continue;
        };
        match previous.replace(version.clone()) {
            Some(previous) if version == previous || version.is_older_than(&previous) => {
                context.report_invalid(
                    path,
                    format!("{version} is not newer than {previous}"),
                    "list the oldest version first",
                );
            }
            Some(previous)
                if version.major_minor().1 > previous.major_minor().1.saturating_add(1) =>
            {
                let message =
                    format!("a minor version is missing between {previous} and {version}");
                context.report_invalid(
                    path,
                    message,
                    "list at least one version of each minor release, because an upgrade cannot skip one",
                );
            }
            _ => {}
        }
    }
}

/// Reports each version or worker class that `class` removes while a Cluster still uses it.
fn check_removals_in_use(
    previous: &ClusterClass,
    class: &ClusterClass,
    context: &ValidationContext,
) -> Vec<TopologyError> {
    let (old, new) = (&previous.spec, &class.spec);
    let has_removed_class = |kind: &WorkerKind| {
        kind.list_classes(previous).iter().any(|old| {
            kind.list_classes(class)
                .iter()
                .all(|new| new.name != old.name)
        })
    };
    if old.kubernetes_versions == new.kubernetes_versions
        && !WorkerKind::ALL.iter().any(has_removed_class)
    {
        return Vec::new();
    }
    let mut removals = std::collections::BTreeMap::<_, Vec<_>>::new();
    for object in context.objects.list_all::<Cluster>() {
        let Some(mut cluster) = object
            .parse::<Cluster>()
            .filter(|cluster| !cluster.is_deleting())
        else {
            continue;
        };
        cluster.metadata.namespace = object.document.namespace().into();
        let Some(topology) = cluster
            .spec
            .topology
            .as_ref()
            .filter(|_| cluster.get_class_key() == Some((context.namespace(), class.name())))
        else {
            continue;
        };
        let offers_version = |class: &ClusterClass, version: &str| {
            let versions = &class.spec.kubernetes_versions;
            versions.is_empty() || versions.iter().any(|listed| listed == version)
        };
        let groups = WorkerGroup::list(topology);
        let versions = groups
            .iter()
            .filter_map(|group| group.pinned_version)
            .chain([topology.version.as_str()])
            .filter(|version| offers_version(previous, version) && !offers_version(class, version))
            .map(|version| ("spec.kubernetesVersions", format!("the version {version}")));
        let workers = groups
            .iter()
            .filter(|group| group.find_class(previous).is_ok() && group.find_class(class).is_err());
        for removal in workers
            .map(|group| ("spec.workers", format!("the worker class {}", group.class)))
            .chain(versions)
        {
            removals
                .entry(removal)
                .or_default()
                .push(cluster.name().to_owned());
        }
    }
    let to_error = |((path, description), mut cluster_names): ((&str, String), Vec<String>)| {
        cluster_names.dedup();
        let cause = format!(
            "{description} cannot be removed, because Cluster {} uses it",
            format_name_list(cluster_names)
        );
        TopologyError::new(
            CLASS_INCOMPATIBLE,
            FieldLocation::Class(path.into()),
            cause,
            "remove it from the spec.topology of those Clusters first",
        )
    };
    removals.into_iter().map(to_error).collect()
}
