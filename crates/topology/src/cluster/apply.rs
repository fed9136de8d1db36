//! Applies a Cluster's desired state, and deletes the objects that it no longer contains.

use std::collections::BTreeSet;

use capyard_api::contract::ContractObject;
use capyard_api::names::label;
use capyard_api::{
    Cluster, MachineDeployment, MachineHealthCheck, MachinePool, MachineSet, ProviderRef, Resource,
    Topology,
};
use capyard_controller_util::codes::NAME_TAKEN;
use capyard_runtime::{ReconcileContext, ReconcileError};

use super::current_state::is_topology_owned;
use crate::desired_state::{
    DesiredObject, DesiredState, get_machine_template_ref, keep_reference_version,
};
use crate::upgrade::UpgradePlan;
use crate::worker_groups::WorkerKind;

/// Upstream's field manager, so that either implementation can take over.
const FIELD_MANAGER: &str = "capi-topology";

/// Applies the components to which `plan` assigns a version. Returns an object that was skipped
/// because it is being deleted.
///
/// The Cluster's references are written before the objects exist, so that its deletion finds them.
/// Its topology label is written after they exist.
pub(super) fn apply_desired_state(
    cluster: &Cluster,
    topology: Topology,
    desired_state: &DesiredState,
    plan: &UpgradePlan,
    cx: &mut ReconcileContext,
) -> Result<Option<ProviderRef>, ReconcileError> {
    let mut names = BTreeSet::new();
    if let Some(duplicate) = desired_state
        .iter_objects()
        .find(|desired| !names.insert((&desired.object.kind, desired.object.name())))
    {
        let cause = format!(
            "the class's naming templates generate two objects with the name {}",
            duplicate.object.name()
        );
        return Err(ReconcileError::blocked(
            NAME_TAKEN,
            cause,
            "use {{ .random }} in the naming templates",
        ));
    }
    let should_apply = std::iter::once(&plan.control_plane)
        .chain(&plan.workers)
        .map(Option::is_some);
    let component_groups =
        desired_state
            .iter_components()
            .zip(should_apply)
            .map(|(component, should_apply)| {
                Vec::from_iter(
                    component
                        .dependencies
                        .iter()
                        .chain([&component.main])
                        .filter(|_| should_apply)
                        .chain(&component.health_check),
                )
            });
    // Look up every object before writing any.
    let groups = std::iter::once(vec![&desired_state.infrastructure]).chain(component_groups);
    let groups = Vec::from_iter(groups.map(|group| prepare_group(cluster, &group, cx)));
    let groups = groups.into_iter().collect::<Result<Vec<_>, _>>()?;
    let (cluster_components, workers) = groups.split_at(2);

    cx.patch(cluster, |cluster| {
        // A manifest that was copied from another cluster may already have the label.
        if cluster.spec.control_plane_ref.is_none() {
            cluster.metadata.labels.remove(label::TOPOLOGY_OWNED);
        }
        cluster.spec.topology = Some(topology);
        cluster.spec.infrastructure_ref = Some(desired_state.infrastructure.to_reference());
        cluster.spec.control_plane_ref = Some(desired_state.control_plane.main.to_reference());
    });
    for object in cluster_components.iter().flatten().flatten() {
        cx.apply(FIELD_MANAGER, object);
    }
    if cluster_components.iter().all(Result::is_ok) {
        let labels = [
            (label::CLUSTER_NAME, cluster.name()),
            (label::TOPOLOGY_OWNED, ""),
        ];
        cx.patch(cluster, |cluster| {
            cluster
                .metadata
                .labels
                .extend(labels.map(|(key, value)| (key.into(), value.into())))
        });
    }
    for object in workers.iter().flatten().flatten() {
        cx.apply(FIELD_MANAGER, object);
    }
    Ok(groups.into_iter().find_map(Result::err))
}

/// Returns the objects to apply for `group`. The inner error is a member that is being deleted.
/// Garbage collection may then delete the others, so none is applied.
fn prepare_group(
    cluster: &Cluster,
    group: &[&DesiredObject],
    cx: &mut ReconcileContext,
) -> Result<Result<Vec<ContractObject>, ProviderRef>, ReconcileError> {
    let mut objects = Vec::from_iter(group.iter().map(|desired| desired.object.clone()));
    for object in &mut objects {
        let Some(current) =
            cx.get_provider_object_as(&object.kind, object.namespace(), object.name())?
        else {
            continue;
        };
        if current.metadata.cluster_name() != Some(cluster.name())
            || !is_topology_owned(current.as_ref())
        {
            let cause = format!(
                "{} exists, and was not created from this cluster's class",
                current.display_name()
            );
            let labels = format!(
                "{}={} and {}",
                label::CLUSTER_NAME,
                cluster.name(),
                label::TOPOLOGY_OWNED
            );
            return Err(ReconcileError::blocked(
                NAME_TAKEN,
                cause,
                format!("delete the object, or allow its adoption by adding the labels {labels}"),
            ));
        } else if current.is_deleting() {
            return Ok(Err(ProviderRef::from_object(object)));
        }
        object.metadata.uid = current.metadata.uid.clone();
        keep_reference_version(object, &current, &cx.scheme());
    }
    Ok(Ok(objects))
}

/// Deletes the worker groups and health checks that the topology no longer has, and unused
/// templates.
pub(super) fn delete_orphans(
    cluster: &Cluster,
    desired_state: &DesiredState,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let desired_references = Vec::from_iter(
        desired_state
            .iter_objects()
            .map(DesiredObject::to_reference),
    );
    delete_undesired_objects::<MachineHealthCheck>(cluster, &desired_references, cx)?;
    delete_undesired_objects::<MachineDeployment>(cluster, &desired_references, cx)?;
    delete_undesired_objects::<MachinePool>(cluster, &desired_references, cx)?;

    let (deployments, sets) = (
        cx.list_by_cluster::<MachineDeployment>(cluster)?,
        cx.list_by_cluster::<MachineSet>(cluster)?,
    );
    let machine_specs = deployments
        .iter()
        .map(|deployment| &deployment.spec.template.spec)
        .chain(sets.iter().map(|set| &set.spec.template.spec));
    let mut used_references = Vec::from_iter(
        machine_specs
            .flat_map(|spec| {
                spec.bootstrap
                    .config_ref
                    .iter()
                    .chain([&spec.infrastructure_ref])
            })
            .cloned(),
    );
    let control_plane = &desired_state.control_plane.main.object;
    used_references.extend(
        cx.get_provider_object_as(
            &control_plane.kind,
            cluster.namespace(),
            control_plane.name(),
        )?
        .and_then(|control_plane| get_machine_template_ref(&control_plane, &cx.scheme())),
    );

    let kinds = BTreeSet::from_iter(
        desired_state
            .iter_objects()
            .map(|desired| &desired.object.kind)
            .filter(|kind| kind.name.ends_with("Template")),
    );
    for kind in kinds {
        for template in cx.list_provider_objects_by_cluster(kind, cluster)? {
            let reference = ProviderRef::from_object(template.as_ref());
            if is_topology_owned(template.as_ref())
                && !desired_references.contains(&reference)
                && !used_references.contains(&reference)
            {
                cx.delete(template.as_ref());
            }
        }
    }
    Ok(())
}

fn delete_undesired_objects<R: Resource>(
    cluster: &Cluster,
    desired_references: &[ProviderRef],
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let mut objects = cx.list_by_cluster::<R>(cluster)?;
    // A worker group without its topology name label is being adopted, one label at a time.
    let has_topology_name = |object: &R| {
        WorkerKind::ALL
            .iter()
            .all(|kind| kind.kind() != R::KIND || object.meta().label(kind.name_label()).is_some())
    };
    objects.retain(|object| {
        is_topology_owned(object.as_ref())
            && has_topology_name(object)
            && !desired_references.contains(&ProviderRef::from_object(object.as_ref()))
    });
    for object in objects {
        cx.delete(object.as_ref());
    }
    Ok(())
}
