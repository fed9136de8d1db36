//! Coordinates an in-place upgrade of a control plane or MachineDeployment: one machine at a time,
//! oldest first.
//!
//! Each machine derives from the annotations whether it is next, so no separate lock is needed.

use std::sync::Arc;

use capyard_api::conditions::names::READY;
use capyard_api::contract::ContractObject;
use capyard_api::names::label;
use capyard_api::{
    Cluster, HasConditions, KubernetesVersion, Machine, MachineDeployment, ObjectMeta, Resource,
};
use capyard_runtime::{ReconcileContext, ReconcileError};

use super::certificates::REFRESH_ANNOTATION;
use super::scope::{DONE, FAILED, IN_PROGRESS, set_annotations};
use super::upgrade::{
    RELEASE_ANNOTATION, STATUS_ANNOTATION, UPGRADE_TO_ANNOTATION, UPGRADED_AT_ANNOTATION,
    is_in_progress, parse_release,
};
use crate::api::CK8sControlPlane;
use crate::snap::Source;

/// Marks a Machine whose `in-place-upgrade-to` annotation was copied from its owner. The copy is
/// removed when the owner's value changes.
const FOR_POOL_ANNOTATION: &str = "capyard.io/upgrade-for-pool";

/// Records the owner's `spec.version` at its last in-place upgrade, because a revision or a local
/// path does not identify a Kubernetes version.
const BASE_VERSION_ANNOTATION: &str = "capyard.io/upgrade-base-version";

/// The delay between the upgrades of two machines. It exceeds the time that Kubernetes takes to
/// detect a failed kubelet.
const SOAK_SECONDS: i64 = 60;

pub(crate) fn get_control_plane(
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<Option<Arc<CK8sControlPlane>>, ReconcileError> {
    cx.get_by_reference(cluster.namespace(), cluster.spec.control_plane_ref.as_ref())
}

/// Returns the metadata and desired replica count of the machine's CK8sControlPlane or
/// MachineDeployment.
fn get_owner(
    machine: &Machine,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<Option<(ContractObject, i32)>, ReconcileError> {
    fn to_metadata_only(object: &impl Resource) -> ContractObject {
        ContractObject {
            kind: object.kind(),
            metadata: object.meta().clone(),
            ..ContractObject::default()
        }
    }
    Ok(match machine.metadata.label(label::DEPLOYMENT_NAME) {
        _ if machine.is_control_plane() => get_control_plane(cluster, cx)?.map(|control_plane| {
            (
                to_metadata_only(control_plane.as_ref()),
                control_plane.spec.replicas.unwrap_or(1),
            )
        }),
        Some(name) => cx
            .get::<MachineDeployment>(machine.namespace(), name)?
            .map(|deployment| (to_metadata_only(deployment.as_ref()), deployment.replicas())),
        None => None,
    })
}

/// Lists the Machines in the same pool as `machine`, including it, oldest first.
fn list_siblings(
    machine: &Machine,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<Vec<Arc<Machine>>, ReconcileError> {
    let get_pool_key = |sibling: &Machine| {
        (
            sibling.is_control_plane(),
            sibling
                .metadata
                .label(label::DEPLOYMENT_NAME)
                .map(String::from),
        )
    };
    let mut siblings = cx.list_by_cluster::<Machine>(cluster)?;
    siblings.retain(|other| get_pool_key(other) == get_pool_key(machine));
    siblings.sort_by_key(|sibling| sibling.metadata.creation_timestamp);
    Ok(siblings)
}

/// Returns the release from an earlier in-place upgrade, which a new machine installs instead of
/// the one in its spec, and records it on the Machine.
pub(crate) fn inherit_release(
    machine: &Machine,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<Option<Source>, ReconcileError> {
    let owner = get_owner(machine, cluster, cx)?;
    let inherited_release = owner
        .as_ref()
        .and_then(|(owner, _)| get_current_release(&owner.metadata, machine));
    let release = machine
        .metadata
        .annotation(RELEASE_ANNOTATION)
        .or(inherited_release);
    set_annotations(machine, &[(RELEASE_ANNOTATION, release)], cx);
    release.map(|text| parse_release(machine, text)).transpose()
}

/// Returns the owner's release, unless a later rollout requested a newer Kubernetes version.
fn get_current_release<'a>(owner: &'a ObjectMeta, machine: &Machine) -> Option<&'a str> {
    let parse_version = |text: Option<&str>| text?.parse::<KubernetesVersion>().ok();
    let release = owner.annotation(RELEASE_ANNOTATION)?;
    let version = parse_version(machine.spec.version.as_deref());
    let is_superseded = version.is_some_and(|version| {
        match Source::parse(release).and_then(|source| source.minor_version()) {
            Some(channel) => channel < version.major_minor(),
            None => parse_version(owner.annotation(BASE_VERSION_ANNOTATION))
                .is_some_and(|base| base < version),
        }
    });
    (!is_superseded).then_some(release)
}

/// Copies the owner's upgrade request to `machine` if it is the oldest outdated machine, and the
/// pool is healthy and idle.
pub(super) fn start_upgrade_if_next(
    machine: &Machine,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let Some((owner, replicas)) = get_owner(machine, cluster, cx)? else {
        return Ok(());
    };
    let Some(desired) = owner.metadata.annotation(UPGRADE_TO_ANNOTATION) else {
        return Ok(());
    };
    let is_outdated =
        |sibling: &Machine| sibling.metadata.annotation(RELEASE_ANNOTATION) != Some(desired);
    if !is_outdated(machine) {
        return Ok(());
    }
    let siblings = list_siblings(machine, cluster, cx)?;
    let is_next = siblings
        .iter()
        .find(|sibling| is_outdated(sibling) && !sibling.is_deleting())
        .is_some_and(|sibling| sibling.name() == machine.name());
    // Stop a faulty release from spreading: upgraded workers, or all control-plane machines, must
    // be Ready.
    let must_be_ready = |sibling: &&Arc<Machine>| {
        machine.is_control_plane() || !is_outdated(sibling) && !sibling.is_deleting()
    };
    let is_pool_healthy = siblings
        .iter()
        .filter(must_be_ready)
        .all(|sibling| sibling.conditions().is_true(READY) && !sibling.is_deleting());
    let is_busy = |sibling: &Machine| {
        [UPGRADE_TO_ANNOTATION, REFRESH_ANNOTATION]
            .iter()
            .any(|key| sibling.metadata.annotation(key).is_some())
            || is_in_progress(sibling)
    };
    let last_upgraded_at = siblings
        .iter()
        .filter_map(|sibling| {
            sibling
                .metadata
                .annotation(UPGRADED_AT_ANNOTATION)?
                .parse()
                .ok()
        })
        .max();
    let is_pool_idle = !siblings.iter().any(|sibling| is_busy(sibling))
        && last_upgraded_at
            .is_none_or(|upgraded_at| cx.has_elapsed_or_requeue(upgraded_at, SOAK_SECONDS));
    if is_next
        && is_pool_healthy
        && is_pool_idle
        && (!machine.is_control_plane() || i32::try_from(siblings.len()) == Ok(replicas))
    {
        parse_release(&owner, desired)?;
        set_annotations(
            machine,
            &[
                (UPGRADE_TO_ANNOTATION, Some(desired)),
                (FOR_POOL_ANNOTATION, Some("")),
            ],
            cx,
        );
    }
    Ok(())
}

/// Serializes certificate refreshes on the control plane, because each restarts an API server.
pub(super) fn wait_for_refresh_slot(
    machine: &Machine,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let siblings = if machine.is_control_plane() {
        list_siblings(machine, cluster, cx)?
    } else {
        Vec::new()
    };
    let mut active_machines = siblings
        .iter()
        .filter(|sibling| sibling.node_name().is_some() && !sibling.is_deleting());
    let next_machine = active_machines
        .clone()
        .find(|sibling| is_in_progress(sibling))
        .or_else(|| {
            active_machines
                .find(|sibling| sibling.metadata.annotation(REFRESH_ANNOTATION).is_some())
        });
    match next_machine.filter(|sibling| sibling.name() != machine.name()) {
        Some(other) => Err(ReconcileError::waiting(format_args!(
            "{} to finish its in-place upgrade or certificate refresh",
            other.display_name()
        ))),
        None => Ok(()),
    }
}

/// Writes the upgrade status to the owner's annotations, and cancels a copied request that no
/// longer matches the owner's.
pub(super) fn update_owner_status(
    machine: &Machine,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let Some((owner, _)) = get_owner(machine, cluster, cx)? else {
        return Ok(());
    };
    let desired = owner.metadata.annotation(UPGRADE_TO_ANNOTATION);
    let requested_release = machine.metadata.annotation(UPGRADE_TO_ANNOTATION);
    if machine.metadata.annotation(FOR_POOL_ANNOTATION).is_some()
        && (requested_release.is_none() || requested_release != desired)
    {
        set_annotations(
            machine,
            &[(UPGRADE_TO_ANNOTATION, None), (FOR_POOL_ANNOTATION, None)],
            cx,
        );
        return Err(ReconcileError::Requeue);
    }
    let Some(desired) = desired else {
        return Ok(());
    };
    let siblings = list_siblings(machine, cluster, cx)?;
    let mut active_machines = siblings.iter().filter(|sibling| !sibling.is_deleting());
    if active_machines
        .clone()
        .find(|sibling| sibling.node_name().is_some())
        .is_none_or(|reporter| reporter.name() != machine.name())
    {
        return Ok(());
    }
    let has_failed = |sibling: &Arc<Machine>| {
        sibling.metadata.annotation(UPGRADE_TO_ANNOTATION) == Some(desired)
            && sibling.metadata.annotation(STATUS_ANNOTATION) == Some(FAILED)
    };
    if active_machines
        .clone()
        .all(|sibling| sibling.metadata.annotation(RELEASE_ANNOTATION) == Some(desired))
    {
        let base_version = (BASE_VERSION_ANNOTATION, machine.spec.version.as_deref());
        set_annotations(
            &owner,
            &[
                (STATUS_ANNOTATION, Some(DONE)),
                (RELEASE_ANNOTATION, Some(desired)),
                base_version,
                (UPGRADE_TO_ANNOTATION, None),
            ],
            cx,
        );
    } else {
        set_annotations(
            &owner,
            &[(
                STATUS_ANNOTATION,
                Some(if active_machines.any(has_failed) {
                    FAILED
                } else {
                    IN_PROGRESS
                }),
            )],
            cx,
        );
    }
    Ok(())
}
