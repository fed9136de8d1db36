//! The Cluster controller. It owns the infrastructure cluster and the control plane, copies their
//! endpoint, and orders their deletion.

mod connection;
mod status;

use std::sync::Arc;

use capyard_api::addons::ClusterResourceSetBinding;
use capyard_api::builtin::{ConfigMap, Secret};
use capyard_api::conditions::names::reason;
use capyard_api::names::secret;
use capyard_api::{
    Cluster, ConditionGate, Machine, MachineDeployment, MachinePool, MachineSet, Resource,
};
use capyard_controller_util::ownership::{delete_all, wait_until_deleted};
use capyard_controller_util::{kubeconfig, status_debounce};
use capyard_pki::KeyAlgorithm;
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

use crate::codes::SELF_HOSTED;
use crate::provider_objects::{adopt_provider_object, delete_provider_object};

/// Reconciles a Cluster, apart from its `spec.topology`.
pub struct ClusterReconciler;

impl Controller for ClusterReconciler {
    type Object = Cluster;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default()
            .manage_providers()
            .manage::<Secret>()
            .read::<ConfigMap>()
            .manage::<MachineDeployment>()
            .manage::<MachinePool>()
            .manage::<MachineSet>()
            .manage::<ClusterResourceSetBinding>()
            .manage::<Machine>()
    }

    fn reconcile(
        &self,
        cluster: &Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        cx.ensure_not_paused(Some(cluster), cluster)?;
        if cluster.is_deleting() {
            return reconcile_delete(cluster, cx);
        }
        cx.add_finalizer(cluster, Cluster::FINALIZER);
        if cluster.spec.topology.is_some() && cluster.spec.control_plane_ref.is_none() {
            return Err(ReconcileError::waiting(
                "its infrastructure and control plane to be created from its ClusterClass",
            ));
        }

        // Own both before failing on a missing one, so that whichever exists is deleted with the
        // Cluster.
        let mut adopt = |reference| {
            adopt_provider_object(
                cx,
                cluster,
                reference,
                cluster.name(),
                cluster.to_owner_reference(),
            )
        };
        let infrastructure = cluster
            .spec
            .infrastructure_ref
            .as_ref()
            .map(&mut adopt)
            .transpose();
        let control_plane = cluster
            .spec
            .control_plane_ref
            .as_ref()
            .map(&mut adopt)
            .transpose();
        let (infrastructure, control_plane) = (infrastructure?, control_plane?);
        let has_control_plane_provider = control_plane.is_some();
        let endpoint_sources = infrastructure
            .filter(|infrastructure| infrastructure.is_provisioned())
            .into_iter()
            .chain(control_plane);
        if !cluster.spec.control_plane_endpoint.is_set()
            && let Some(endpoint) = endpoint_sources
                .into_iter()
                .find_map(|source| source.endpoint())
        {
            cx.patch(cluster, |cluster| {
                cluster.spec.control_plane_endpoint = endpoint
            });
            return Ok(());
        }
        if has_control_plane_provider {
            Ok(())
        } else {
            kubeconfig::ensure_kubeconfig(cx, cluster, cluster, KeyAlgorithm::default())
        }
    }

    fn can_defer_status(&self, stored: &Cluster, updated: &Cluster) -> bool {
        let (before, after) = (&stored.status, &updated.status);
        status_debounce::is_progress_only(stored, updated)
            && (&before.initialization, &before.failure_domains)
                == (&after.initialization, &after.failure_domains)
    }

    fn update_status(
        &self,
        cluster: &mut Cluster,
        outcome: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let gates = cluster.spec.availability_gates.clone();
        Self::update_status_with_gates(cluster, &gates, outcome, cx)
    }
}

impl ClusterReconciler {
    /// Updates the status of `cluster` with the availability `gates`, which may come from its
    /// class.
    pub fn update_status_with_gates(
        cluster: &mut Cluster,
        gates: &[ConditionGate],
        outcome: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        status::update_status(cluster, gates, outcome, cx)
    }
}

/// Deletes the workers while the control plane can still serve their drain, then the control plane,
/// and the infrastructure last.
fn reconcile_delete(cluster: &Cluster, cx: &mut ReconcileContext) -> Result<(), ReconcileError> {
    const WORKERS_REASON: &str = reason::WAITING_FOR_WORKERS_DELETION;
    const CONTROL_PLANE_REASON: &str = "WaitingForControlPlaneDeletion";

    if is_self_hosted(cluster, cx)? {
        let fix = "move the Cluster to another management cluster with `capyard move`, and delete it there";
        return Err(ReconcileError::blocked(
            SELF_HOSTED,
            "this is the cluster that the manager runs in",
            fix,
        ));
    }
    let deployments = cx.list_by_cluster::<MachineDeployment>(cluster)?;
    let (pools, sets) = (
        cx.list_by_cluster::<MachinePool>(cluster)?,
        cx.list_by_cluster::<MachineSet>(cluster)?,
    );
    let (control_plane, workers): (Vec<_>, Vec<_>) = cx
        .list_by_cluster::<Machine>(cluster)?
        .into_iter()
        .partition(|machine| machine.is_control_plane());
    // An object with a controller is left to that controller, which would otherwise recreate it.
    let deletion_results = [
        delete_all(cx, &deployments, WORKERS_REASON),
        delete_all(cx, &pools, WORKERS_REASON),
        delete_all(cx, &filter_uncontrolled_objects(&sets), WORKERS_REASON),
        delete_all(cx, &filter_uncontrolled_objects(&workers), WORKERS_REASON),
    ];
    wait_until_deleted(&workers, WORKERS_REASON)?;
    wait_until_deleted(&sets, WORKERS_REASON)?;
    deletion_results
        .into_iter()
        .collect::<Result<(), ReconcileError>>()?;

    delete_provider_object(
        cx,
        cluster,
        cluster.spec.control_plane_ref.as_ref(),
        CONTROL_PLANE_REASON,
    )?;
    delete_all(cx, &control_plane, CONTROL_PLANE_REASON)?;
    delete_provider_object(
        cx,
        cluster,
        cluster.spec.infrastructure_ref.as_ref(),
        reason::WAITING_FOR_INFRASTRUCTURE_DELETION,
    )?;
    // A later Cluster with this name must have every ClusterResourceSet applied again.
    for binding in cx.list_by_cluster::<ClusterResourceSetBinding>(cluster)? {
        cx.delete(binding.as_ref());
    }
    cx.remove_finalizer(cluster, Cluster::FINALIZER);
    Ok(())
}

/// Returns whether `cluster` is the management cluster, whose CA Kubernetes publishes in every
/// namespace as `kube-root-ca.crt`.
fn is_self_hosted(cluster: &Cluster, cx: &mut ReconcileContext) -> Result<bool, ReconcileError> {
    let Some(root_ca) = cx.get::<ConfigMap>(cluster.namespace(), "kube-root-ca.crt")? else {
        return Ok(false);
    };
    let ca_secret =
        cx.get::<Secret>(cluster.namespace(), &secret::format_ca_name(cluster.name()))?;
    let cluster_ca = ca_secret
        .as_ref()
        .and_then(|secret| secret.get_str(secret::CERTIFICATE));
    Ok(cluster_ca
        .zip(root_ca.data.get("ca.crt"))
        .is_some_and(|(cluster_ca, bundle)| bundle.contains(cluster_ca.trim())))
}

fn filter_uncontrolled_objects<R: Resource>(objects: &[Arc<R>]) -> Vec<Arc<R>> {
    objects
        .iter()
        .filter(|object| object.meta().controller().is_none())
        .cloned()
        .collect()
}
