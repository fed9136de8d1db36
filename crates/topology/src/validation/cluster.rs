//! Validates a Cluster's topology: on its own, against its class, and as an update.

use capyard_api::names::annotation;
use capyard_api::{Cluster, ClusterClass, FieldPath, Resource};
use capyard_core_controllers::validation::report_missing_object;
use capyard_manifest::codes::{IMMUTABLE_FIELD, INVALID_VALUE};
use capyard_manifest::{Object, ObjectKey, ValidationContext};

use super::sources::SourceObjects;
use super::{compatibility, desired_state, settings, versions};
use crate::cluster::{check_pending_hooks, parse_upgrade_concurrency};
use crate::error::{FieldLocation, TopologyError};
use crate::variables::{self, apply_variable_defaults};
use crate::worker_groups::WorkerGroup;

const CLASS_REF_PATH: &str = "spec.topology.classRef";

pub(super) fn check_cluster(cluster: &Cluster, context: &mut ValidationContext) {
    let Some(topology) = cluster
        .spec
        .topology
        .as_ref()
        .filter(|_| !cluster.is_deleting())
    else {
        return;
    };
    let workers = WorkerGroup::list(topology)
        .into_iter()
        .map(|group| group.path);
    settings::check_remediation_namespaces(
        context,
        workers.chain(["spec.topology.controlPlane".into()]),
    );
    settings::check_machine_settings(context, &"spec.topology".into());
    let mut cluster = cluster.clone();
    cluster.metadata.namespace = context.namespace().into();
    let previous = context
        .previous()
        .and_then(|previous| previous.parse::<Cluster>());
    let previous_topology = previous
        .as_ref()
        .and_then(|previous| previous.spec.topology.as_ref());
    let class_object = find_class(context, &cluster);
    let sources = SourceObjects {
        cluster: Some(context.subject),
        class: class_object,
    };
    let class = class_object.and_then(Object::parse::<ClusterClass>);

    let mut errors = Vec::from_iter(
        parse_upgrade_concurrency(&cluster)
            .err()
            .into_iter()
            .chain(check_pending_hooks(&cluster)),
    );
    let pinning_errors = versions::check_pinned_versions(topology);
    let are_pins_valid = pinning_errors.is_empty();
    errors.extend(pinning_errors);
    if let Some(previous) = &previous {
        errors.extend(check_class_change(
            context,
            previous,
            &cluster,
            class.as_ref(),
        ));
    }
    let Some(mut class) = class else {
        if let Some((namespace, name)) = cluster.get_class_key().filter(|_| class_object.is_none())
        {
            // If the input has a class, the name is a typo. Otherwise the class may exist
            // elsewhere.
            let is_typo = context
                .objects
                .list_by_kind(&ClusterClass::KIND.name)
                .next()
                .is_some();
            report_missing_object(
                context,
                &CLASS_REF_PATH.into(),
                &ObjectKey::for_resource::<ClusterClass>(namespace, name),
                is_typo,
            );
        }
        for error in errors {
            sources.report_error(context, error, true);
        }
        return;
    };
    class.metadata.namespace = cluster.get_class_key().unwrap_or_default().0.into();

    let defaulted_topology = apply_variable_defaults(topology, &class);
    let mut class_errors = variables::check_variables(
        &defaulted_topology,
        previous_topology
            .map(|topology| apply_variable_defaults(topology, &class))
            .as_ref(),
        &class,
    );
    class_errors.extend(
        WorkerGroup::list(topology)
            .iter()
            .flat_map(|group| check_worker_group(group, &class)),
    );
    class_errors.extend(versions::check_versions_are_listed(topology, &class));
    if class_errors.is_empty() && are_pins_valid {
        desired_state::check_desired_state(
            context,
            sources,
            &cluster,
            &defaulted_topology,
            class.clone(),
        );
    }
    if let Some(previous) = &previous {
        errors.extend(versions::check_version_changes(
            context, previous, &cluster, &class,
        ));
    }
    for error in errors {
        sources.report_error(context, error, true);
    }
    // A change to the class must not prevent pausing or labeling an unchanged Cluster.
    let is_changed = previous_topology.is_none_or(|previous_topology| {
        apply_variable_defaults(previous_topology, &class) != defaulted_topology
    });
    for error in class_errors {
        sources.report_error(context, error, is_changed);
    }
}

fn find_class<'a>(context: &ValidationContext<'a>, cluster: &Cluster) -> Option<&'a Object> {
    let (namespace, name) = cluster.get_class_key()?;
    context
        .objects
        .find(&ObjectKey::for_resource::<ClusterClass>(namespace, name))
}

fn check_worker_group(group: &WorkerGroup, class: &ClusterClass) -> Option<TopologyError> {
    let class = match group.find_class(class) {
        Ok(class) => class,
        Err(error) => return Some(error),
    };
    let annotations =
        [&group.settings, &class.settings].map(|settings| &settings["metadata"]["annotations"]);
    let is_autoscaled = annotations.iter().any(|annotations| {
        annotations
            .get(annotation::AUTOSCALER_MIN)
            .or(annotations.get(annotation::AUTOSCALER_MAX))
            .is_some()
    });
    (is_autoscaled && !group.settings["replicas"].is_null()).then(|| {
        let cause = format!(
            "the worker group {} has both replicas and the autoscaler's annotations",
            group.name
        );
        TopologyError::new(
            INVALID_VALUE,
            FieldLocation::Cluster(group.path.key("replicas")),
            cause,
            "remove replicas",
        )
    })
}

fn check_class_change(
    context: &ValidationContext,
    previous: &Cluster,
    cluster: &Cluster,
    class: Option<&ClusterClass>,
) -> Vec<TopologyError> {
    let get_class_location = || FieldLocation::Cluster(FieldPath::from(CLASS_REF_PATH).key("name"));
    if previous.get_class_key().is_none()
        && cluster
            .metadata
            .annotation(annotation::SKIP_CLASS_CHECK)
            .is_none()
    {
        let fix = format!(
            "create a new cluster, or label its objects as topology-owned and annotate the Cluster with {}",
            annotation::SKIP_CLASS_CHECK
        );
        return vec![TopologyError::new(
            IMMUTABLE_FIELD,
            get_class_location(),
            "a ClusterClass cannot be assigned to an existing cluster",
            fix,
        )];
    }
    let old = find_class(context, previous)
        .filter(|_| previous.get_class_key() != cluster.get_class_key())
        .and_then(Object::parse::<ClusterClass>);
    let errors = old
        .zip(class)
        .map(|(old, new)| compatibility::check_compatibility(&old, new))
        .unwrap_or_default();
    let relocate = |error: TopologyError| {
        TopologyError::from_finding(get_class_location(), error.finding)
            .with_related(error.location, "in the new class")
    };
    errors.into_iter().map(relocate).collect()
}
