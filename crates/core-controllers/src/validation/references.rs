//! Validates the references between objects. These rules use the provider contract, so they also
//! apply to kinds that capyard does not serve.

use capyard_api::names::{group, label};
use capyard_api::{Cluster, FieldPath, MachineHealthCheck, Resource};
use capyard_controller_util::codes::REFERENCE_KIND;
use capyard_controller_util::validation::{
    ReferenceRole, get_cluster_key, is_controlled, list_references,
};
use capyard_findings::codes::REFERENCE_SHARED;
use capyard_findings::{Finding, Severity};
use capyard_manifest::codes::IGNORED_FIELD;
use capyard_manifest::{Object, ObjectKey, ValidationContext, find_closest_match};
use capyard_runtime::codes::{REFERENCE_MISSING, REFERENCE_NAMESPACE};

use crate::codes::CLUSTER_NAME_MISMATCH;

/// The maximum number of objects that are searched for a suggestion.
const MAX_CANDIDATE_COUNT: usize = 200;

/// Describes what `role` requires if the kind of `key` is clearly wrong for it. The check is a
/// heuristic, because providers may choose any group and kind names.
fn describe_expected_kind(role: ReferenceRole, key: &ObjectKey) -> Option<String> {
    let (expected_group, description, is_template) = match role {
        ReferenceRole::ClusterInfrastructure => {
            (group::INFRASTRUCTURE, "a cluster's infrastructure", false)
        }
        ReferenceRole::ControlPlane => (group::CONTROL_PLANE, "a control plane", false),
        ReferenceRole::Bootstrap { is_template } => {
            (group::BOOTSTRAP, "a bootstrap config", is_template)
        }
        ReferenceRole::Machine { is_template } => (
            group::INFRASTRUCTURE,
            "a machine's infrastructure",
            is_template,
        ),
        ReferenceRole::Remediation => (group::INFRASTRUCTURE, "a remediation", true),
    };
    let base_kind = key.kind.strip_suffix("Template").unwrap_or(&key.kind);
    let is_other_group =
        [group::CORE, group::BOOTSTRAP, group::CONTROL_PLANE].contains(&key.group.as_str());
    let is_other_role = match role {
        ReferenceRole::ClusterInfrastructure => base_kind.ends_with("Machine"),
        ReferenceRole::ControlPlane | ReferenceRole::Bootstrap { .. } => {
            base_kind.ends_with("Machine")
                || base_kind.ends_with("Cluster") && key.group == group::INFRASTRUCTURE
        }
        ReferenceRole::Machine { .. } | ReferenceRole::Remediation => {
            base_kind.ends_with("Cluster")
        }
    };

    match (is_template, base_kind != key.kind) {
        _ if is_other_group && key.group != expected_group || is_other_role => Some(format!(
            "{}{description}, from {expected_group}",
            if is_template { "a template for " } else { "" }
        )),
        (true, false) => Some(format!("a template, such as {base_kind}Template")),
        (false, true) => Some(format!(
            "the object itself, such as {base_kind}, and not its template"
        )),
        _ => None,
    }
}

pub(super) fn check_references(context: &mut ValidationContext) {
    let subject = context.subject;
    for (path, role) in list_references(subject, context.scheme)
        .into_iter()
        .filter(|_| !is_controlled(subject))
    {
        let (Some(key), path) = (subject.get_reference(path), FieldPath::from(path)) else {
            continue;
        };
        // A hosted cluster is one object that is both its infrastructure and its control plane.
        let is_hosted = ["spec.infrastructureRef", "spec.controlPlaneRef"]
            .iter()
            .all(|path| subject.get_reference(*path).as_ref() == Some(&key));
        let is_misspelled_kind = context.objects.find(&key).is_none()
            && find_object_with_similar_kind(context, &key).is_some();
        if let Some(expected) =
            describe_expected_kind(role, &key).filter(|_| !is_hosted && !is_misspelled_kind)
        {
            let finding = Finding::error(
                REFERENCE_KIND,
                format!(
                    "{} of {} is the wrong kind for this reference",
                    key.kind, key.group
                ),
            );
            context.report(
                path.key("kind"),
                finding.help(format!("refer to {expected}")),
            );
        } else if let Some(finding) = check_cross_namespace(context, &path, &key) {
            context.report(path.key("namespace"), finding);
        } else if context.objects.find(&key).is_none() {
            report_missing_reference(context, &path, &key);
        } else if let Some(first) = context
            .objects
            .find_referring_cluster(&key)
            .filter(|cluster| cluster.document.key() != subject.document.key())
        {
            let finding = Finding::error(
                REFERENCE_SHARED,
                format!("{key} already belongs to {}", first.document.display_name()),
            );
            let finding = finding.related(first.locate(path.key("name")), "first used here");
            context.report(
                path.key("name"),
                finding.help("reference a separate object from each Cluster"),
            );
        }
    }
}

fn check_cross_namespace(
    context: &ValidationContext,
    path: &FieldPath,
    key: &ObjectKey,
) -> Option<Finding> {
    let subject = context.subject;
    let written_namespace = subject
        .get_document_value(path.key("namespace"))
        .as_str()
        .filter(|namespace| !namespace.is_empty() && *namespace != key.namespace)?;
    // An object without a namespace may be intended for `kubectl apply --namespace`.
    let is_error =
        subject.document.has_explicit_namespace() || context.objects.get_input(key).is_none();
    let message = format!(
        "the reference to {key} names namespace {written_namespace}, and this object is in {}",
        key.namespace
    );
    let finding = Finding::new(
        if is_error {
            Severity::Error
        } else {
            Severity::Warning
        },
        REFERENCE_NAMESPACE,
        message,
    );
    let namespace_location = subject
        .locate("metadata.namespace")
        .filter(|_| subject.document.has_explicit_namespace());
    Some(
        finding
            .related(namespace_location, "this object's namespace")
            .help("a reference cannot cross namespaces: remove this line, and create both objects in the same namespace"),
    )
}

/// Warns if the reference at `reference` names another namespace. v1beta1 allows that field, but
/// the name is always resolved in the object's own namespace.
pub fn check_namespace(context: &mut ValidationContext, reference: &FieldPath) {
    let (path, own_namespace) = (reference.key("namespace"), context.namespace());
    if let Some(written_namespace) = context
        .subject
        .get_document_value(&path)
        .as_str()
        .filter(|namespace| !["", own_namespace].contains(namespace))
    {
        let finding = Finding::warning(
            IGNORED_FIELD,
            format!(
                "this reference is resolved in {own_namespace}, and not in {written_namespace}"
            ),
        );
        context.report(
            path,
            finding.help("a reference cannot cross namespaces: remove this line"),
        );
    }
}

fn report_missing_reference(context: &mut ValidationContext, path: &FieldPath, key: &ObjectKey) {
    let (subject, objects) = (context.subject, context.objects);
    let has_cluster = subject.document.has_kind(&Cluster::KIND)
        || get_cluster_key(subject)
            .and_then(|cluster| objects.find(&cluster))
            .is_some()
        || objects
            .find_referring_cluster(&subject.document.key())
            .is_some();
    let (field, finding) = diagnose_missing_object(context, key, has_cluster);
    if let Some(finding) = finding {
        context.report(path.key(field), finding);
    }
}

/// Reports that `key` does not exist, for a reference at `path` that has `apiVersion` instead of
/// `apiGroup`. The finding is a warning unless `is_error`.
pub fn report_missing_object(
    context: &mut ValidationContext,
    path: &FieldPath,
    key: &ObjectKey,
    is_error: bool,
) {
    let (field, finding) = diagnose_missing_object(context, key, is_error);
    let path = path.key(if field == "apiGroup" {
        "apiVersion"
    } else {
        field
    });
    if let Some(finding) = finding {
        context.report(&path, finding);
    }
}

/// Returns the reference's field that is most likely wrong, and the finding. There is no finding if
/// the input is partial, because the object may exist elsewhere.
fn diagnose_missing_object(
    context: &ValidationContext,
    key: &ObjectKey,
    is_error: bool,
) -> (&'static str, Option<Finding>) {
    let objects = context.objects;
    if objects.is_partial {
        return ("name", None);
    }
    let candidates: Vec<_> = objects
        .list_by_kind(&key.kind)
        .take(MAX_CANDIDATE_COUNT)
        .map(|object| (object.document.key(), object))
        .collect();
    let iter_same_namespace = || {
        candidates
            .iter()
            .filter(|(candidate, _)| candidate.namespace == key.namespace)
    };
    let only_name = iter_same_namespace()
        .next()
        .filter(|_| iter_same_namespace().count() == 1)
        .map(|(candidate, _)| candidate.name.as_str());
    let name = find_closest_match(
        &key.name,
        iter_same_namespace().map(|(candidate, _)| candidate.name.as_str()),
    )
    .or(only_name);
    let same_name = candidates
        .iter()
        .find(|(candidate, _)| candidate.name == key.name);
    let (field, help, suggestion) = match (
        same_name,
        iter_same_namespace().find(|(candidate, _)| Some(candidate.name.as_str()) == name),
        find_object_with_similar_kind(context, key),
    ) {
        (Some((candidate, object)), ..) if candidate.group != key.group => (
            "apiGroup",
            format!("did you mean the group {}?", candidate.group),
            Some(*object),
        ),
        (Some((candidate, object)), ..) => (
            "name",
            format!(
                "the object exists in namespace {}; create both objects in the same namespace",
                candidate.namespace
            ),
            Some(*object),
        ),
        (_, _, Some(object)) => (
            "kind",
            format!("did you mean the kind {}?", object.document.kind()),
            Some(object),
        ),
        (_, Some((candidate, object)), _) => (
            "name",
            format!("did you mean {}?", candidate.name),
            Some(*object),
        ),
        _ => (
            "name",
            "add the referenced object to the input files, or correct the reference".into(),
            None,
        ),
    };
    let message = format!("there is no {key} in namespace {}", key.namespace);
    let finding = Finding::new(
        if is_error {
            Severity::Error
        } else {
            Severity::Warning
        },
        REFERENCE_MISSING,
        message,
    );
    (
        field,
        Some(
            finding
                .related(
                    suggestion.and_then(|object| object.locate("metadata.name")),
                    "the closest existing object",
                )
                .help(help),
        ),
    )
}

/// Finds an object with the name and group of `key`, and a similarly spelled kind.
fn find_object_with_similar_kind<'a>(
    context: &ValidationContext<'a>,
    key: &ObjectKey,
) -> Option<&'a Object> {
    let documents = context
        .objects
        .iter()
        .take(MAX_CANDIDATE_COUNT)
        .map(|object| &object.document);
    let same_name_documents =
        documents.filter(|document| document.name() == key.name && document.group() == key.group);
    let kind = find_closest_match(
        &key.kind,
        same_name_documents.map(|document| document.kind()),
    )?;
    context.objects.get_input(&ObjectKey {
        kind: kind.into(),
        ..key.clone()
    })
}

/// Checks that the object's Cluster exists, and that its labels name no other.
pub(super) fn check_cluster_membership(context: &mut ValidationContext) {
    let (subject, objects) = (context.subject, context.objects);
    let named_cluster = get_cluster_key(subject).filter(|_| !is_controlled(subject));
    // A distribution may derive the Cluster from an object of its own `Cluster` kind.
    let extensions = &context.scheme.extensions;
    let is_derived = |key: &ObjectKey| {
        let mut others = objects
            .list_by_kind(&key.kind)
            .take(MAX_CANDIDATE_COUNT)
            .map(|object| object.document.key());
        others.any(|candidate| {
            candidate.namespace == key.namespace
                && extensions
                    .derive_cluster_name(&candidate.group, &candidate.name)
                    .is_some_and(|name| name == key.name)
        })
    };
    if let Some(key) = named_cluster
        .as_ref()
        .filter(|key| objects.find(key).is_none() && !is_derived(key))
    {
        // If the input has a similar Cluster, the name is a typo. Otherwise the Cluster may exist
        // elsewhere.
        let is_similar = |object: &Object| {
            object.document.namespace() == key.namespace || object.document.name() == key.name
        };
        let is_typo = objects
            .list_by_kind(&key.kind)
            .take(MAX_CANDIDATE_COUNT)
            .any(|object| object.document.has_kind(&Cluster::KIND) && is_similar(object));
        if let (_, Some(finding)) = diagnose_missing_object(context, key, is_typo) {
            context.report("spec.clusterName", finding);
        }
    }

    let referencing_cluster = objects
        .find_referring_cluster(&subject.document.key())
        .map(|cluster| cluster.document.key());
    // A health check's selector has a rule of its own.
    let Some(cluster) = named_cluster
        .or(referencing_cluster)
        .filter(|_| !subject.document.has_kind(&MachineHealthCheck::KIND))
    else {
        return;
    };
    for labels in [
        "metadata.labels",
        "spec.selector.matchLabels",
        "spec.template.metadata.labels",
    ] {
        let path = FieldPath::from(labels).key(label::CLUSTER_NAME);
        if let Some(other) = subject
            .get_document_value(&path)
            .as_str()
            .filter(|name| *name != cluster.name)
        {
            let message = format!(
                "this label names cluster {other}, but the object belongs to {}",
                cluster.name
            );
            let finding = Finding::warning(CLUSTER_NAME_MISMATCH, message)
                .help("correct the label, or remove it");
            context.report(
                path,
                finding.related(
                    objects
                        .get_input(&cluster)
                        .and_then(|object| object.locate("metadata.name")),
                    "its cluster",
                ),
            );
        }
    }
}
