//! A control plane with its Cluster and Machines, and the adoption and deletion of those Machines.

use std::sync::Arc;

use capyard_api::conditions::names::reason;
use capyard_api::names::annotation;
use capyard_api::{Cluster, Machine, Resource};
use capyard_controller_util::ownership::{delete_all, set_owner, wait_until_deleted};
use capyard_etcd::{EtcdClient, EtcdHealthQuery};
use capyard_findings::codes::REFERENCE_SHARED;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::ControlPlane;

/// The objects that one reconcile of a control plane works on.
pub struct ControlPlaneScope<'a, C> {
    /// The control-plane object.
    pub control_plane: &'a C,
    /// The Cluster that owns the control plane.
    pub cluster: &'a Cluster,
    /// The cluster's control-plane Machines, oldest first.
    pub machines: Vec<Arc<Machine>>,
}

impl<'a, C: ControlPlane> ControlPlaneScope<'a, C> {
    pub(crate) fn load(
        object: &'a C,
        cluster: &'a Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<Self, ReconcileError> {
        let mut machines = cx.list_by_cluster::<Machine>(cluster)?;
        machines.retain(|machine| machine.is_control_plane());
        machines.sort_by_key(|machine| machine.metadata.creation_timestamp);
        Ok(Self {
            control_plane: object,
            cluster,
            machines,
        })
    }

    /// Builds the health query for the etcd members on the Machines, which `client` reaches.
    pub fn build_etcd_query<E: EtcdClient>(&self, client: E) -> EtcdHealthQuery<E> {
        EtcdHealthQuery::new(&self.machines, self.control_plane.meta().generation, client)
    }

    /// Reads an annotation instead of the status, because a move or a restore drops the status.
    pub(crate) fn is_initialized(&self) -> bool {
        self.control_plane
            .meta()
            .annotation(annotation::INITIALIZED)
            .is_some()
    }

    /// Whether the control plane has no Machine and is not initialized, so no key is in use.
    pub(crate) fn is_new(&self) -> bool {
        self.machines.is_empty() && !self.is_initialized()
    }
}

/// Adopts one control-plane Machine that has no controller. Succeeds only if the control plane
/// already controls every Machine.
pub(crate) fn adopt_machines<C: ControlPlane>(
    scope: &ControlPlaneScope<C>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let Some(machine) = scope
        .machines
        .iter()
        .find(|machine| !machine.metadata.is_controlled_by(scope.control_plane))
    else {
        return Ok(());
    };
    if let Some(owner) = machine.metadata.controller() {
        let cause = format!(
            "control-plane {} belongs to {} {}",
            machine.display_name(),
            owner.kind,
            owner.name
        );
        return Err(ReconcileError::blocked(
            REFERENCE_SHARED,
            cause,
            "use one control plane per cluster, and remove the control-plane label from other owners' Machines",
        ));
    }
    set_owner(
        cx,
        machine.as_ref(),
        scope.cluster.name(),
        scope.control_plane.to_controller_reference(),
    );
    Err(ReconcileError::Requeue)
}

pub(crate) fn remove_pre_terminate_hook<C: ControlPlane>(
    machine: &Machine,
    cx: &mut ReconcileContext,
) {
    cx.patch_metadata(machine, |metadata| {
        // Admission rejects the removal of the hook unless `MEMBER_REMOVED` is set.
        if metadata.annotations.remove(C::PRE_TERMINATE_HOOK).is_some() {
            metadata.set_annotation(annotation::MEMBER_REMOVED, Some(""));
        }
    });
}

/// Deletes all Machines concurrently once the workers are deleted. No etcd member is removed first,
/// because the whole etcd cluster is discarded.
pub(crate) fn reconcile_delete<C: ControlPlane>(
    object: &C,
    cluster: Option<&Cluster>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let mut workers: Vec<Arc<Machine>> = cluster
        .map(|cluster| cx.list_by_cluster(cluster))
        .transpose()?
        .unwrap_or_default();
    workers.retain(|machine| !machine.is_control_plane());
    wait_until_deleted(&workers, reason::WAITING_FOR_WORKERS_DELETION)?;

    let machines = cx.list_owned::<Machine>(object)?;
    for machine in &machines {
        remove_pre_terminate_hook::<C>(machine, cx);
    }
    delete_all(cx, &machines, "WaitingForMachineDeletion")?;
    cx.remove_finalizer(object, C::FINALIZER);
    Ok(())
}
