//! Warns when the selectors of two objects match the same Machines.

use capyard_api::names::label;
use capyard_api::{
    LabelSelector, MachineDeployment, MachineHealthCheck, MachineSet, Resource, StringMap,
};
use capyard_controller_util::validation::is_controlled;
use capyard_findings::Finding;
use capyard_manifest::{Object, ValidationContext};
use serde::Deserialize;

use crate::codes::SELECTOR_OVERLAP;

/// Bounds the pairwise comparisons for one object.
const MAX_SIBLING_COUNT: usize = 200;

const SELECTOR_PATH: &str = "spec.selector";

/// Returns the given objects of kind `R` in the subject's cluster that no controller manages, in
/// input order.
fn find_siblings<'a, R: Resource>(context: &ValidationContext<'a>) -> Vec<&'a Object> {
    let cluster_name = context
        .subject
        .get_str("spec.clusterName")
        .unwrap_or_default();
    let mut siblings = context.objects.find_by_field(
        &R::KIND.name,
        "spec.clusterName",
        cluster_name,
        MAX_SIBLING_COUNT,
    );
    siblings.retain(|other| {
        other.document.has_kind(&R::KIND)
            && other.document.namespace() == context.namespace()
            && !is_controlled(other)
    });
    siblings
}

/// Returns each MachineDeployment and MachineSet of the subject's cluster, with the labels of its
/// Machines.
fn find_machine_owners<'a>(context: &ValidationContext<'a>) -> Vec<(&'a Object, StringMap)> {
    let deployments = find_siblings::<MachineDeployment>(context)
        .into_iter()
        .map(|owner| (owner, label::DEPLOYMENT_NAME));
    let sets = find_siblings::<MachineSet>(context)
        .into_iter()
        .map(|set| (set, label::SET_NAME));
    let add_labels = |(owner, name_label): (&'a Object, &str)| {
        let mut labels =
            StringMap::deserialize(owner.get("spec.template.metadata.labels")).unwrap_or_default();
        labels.insert(name_label.into(), owner.document.name().into());
        labels.insert(
            label::CLUSTER_NAME.into(),
            owner.get_str("spec.clusterName").unwrap_or_default().into(),
        );
        (owner, labels)
    };
    deployments.chain(sets).map(add_labels).collect()
}

/// Warns if the `selector` of a MachineDeployment or MachineSet also matches the Machines of
/// another.
pub(super) fn check_owner_overlap(context: &mut ValidationContext, selector: &LabelSelector) {
    let subject = context.subject;
    if is_controlled(subject) {
        return;
    }
    let owners = find_machine_owners(context);
    let overlapping_owner = owners
        .iter()
        .find(|(other, labels)| !std::ptr::eq(*other, subject) && selector.matches(labels));
    if let Some((other, _)) = overlapping_owner {
        let message = format!(
            "this selector also matches the Machines of {}",
            other.document.display_name()
        );
        let help = "add a label that only this object uses to its selector and its template, \
                    or it can count and adopt the other's Machines";
        let finding = Finding::warning(SELECTOR_OVERLAP, message);
        context.report(
            SELECTOR_PATH,
            finding
                .related(other.locate("spec.template.metadata.labels"), "its labels")
                .help(help),
        );
    }
}

/// Warns if an earlier MachineHealthCheck matches Machines that the subject's `selector` matches.
pub(super) fn check_health_check_overlap(
    context: &mut ValidationContext,
    selector: &LabelSelector,
) {
    let subject = context.subject;
    let siblings = find_siblings::<MachineHealthCheck>(context);
    let earlier_count = siblings
        .iter()
        .position(|other| std::ptr::eq(*other, subject))
        .unwrap_or(0);
    if earlier_count == 0 {
        return;
    }
    let cluster_name = subject.get_str("spec.clusterName").unwrap_or_default();
    let control_plane_labels = [
        (label::CONTROL_PLANE, ""),
        (label::CLUSTER_NAME, cluster_name),
    ];
    let mut label_sets = Vec::from_iter(
        find_machine_owners(context)
            .into_iter()
            .map(|(_, labels)| labels),
    );
    label_sets.push(
        control_plane_labels
            .map(|(key, value)| (key.into(), value.into()))
            .into(),
    );
    label_sets.retain(|labels| selector.matches(labels));

    let overlapping_check = siblings[..earlier_count].iter().find(|other| {
        LabelSelector::deserialize(other.get(SELECTOR_PATH)).is_ok_and(|other| {
            other == *selector || label_sets.iter().any(|labels| other.matches(labels))
        })
    });
    if let Some(other) = overlapping_check {
        let message = format!(
            "this selector matches Machines that {} matches too",
            other.document.display_name()
        );
        let help = "select each Machine with only one MachineHealthCheck: multiple checks overwrite each other's HealthCheckSucceeded condition";
        let finding = Finding::warning(SELECTOR_OVERLAP, message).related(
            other.locate(SELECTOR_PATH),
            "the other MachineHealthCheck's selector",
        );
        context.report(SELECTOR_PATH, finding.help(help));
    }
}
