//! The generic InfraCluster reconciler, and the trait through which a provider extends it.

use std::sync::Arc;

use capyard_api::names::{annotation, label};
use capyard_api::{ApiEndpoint, Cluster, FailureDomain, HasConditions, Machine, Resource};
use capyard_controller_util::codes::REFERENCE_KIND;
use capyard_controller_util::ownership::wait_until_deleted;
use capyard_kube_client::{ApiError, KubeClient, ListParams};
use capyard_pki::Endpoint;
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

use crate::finalizers::{ensure_finalizer_and_owner_id, finalize};
use crate::readiness::{build_ready_condition, should_stay_ready};

/// The provisioned infrastructure that a cluster's machines depend on.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterInfrastructure {
    /// The control-plane endpoint.
    pub endpoint: Endpoint,
    /// The failure domains in which machines can be created.
    pub failure_domains: Vec<FailureDomain>,
}

/// Provisions what a cluster needs before it has machines, such as networks and the endpoint.
pub trait ClusterProvider: Send + Sync + 'static {
    /// The provider's InfraCluster kind.
    type Object: HasConditions;

    /// The finalizer that protects the external resources.
    const FINALIZER: &'static str;
    /// The finalizers that earlier upstream releases set. They are removed on deletion.
    const LEGACY_FINALIZERS: &'static [&'static str] = &[];

    /// The kinds that the provider reads or writes in addition to those of the reconciler.
    fn required_access(&self) -> Access {
        Access::default()
    }

    /// Creates or updates the external resources, tagged with `owner_id`. Returns `Waiting` until
    /// all of them exist.
    fn provision_infrastructure(
        &self,
        object: &Self::Object,
        owner_id: &str,
        cluster: &Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<ClusterInfrastructure, ReconcileError>;

    /// Deletes the external resources. Succeeds once none with `owner_id` remains.
    fn delete_infrastructure(
        &self,
        object: &Self::Object,
        owner_id: &str,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError>;

    /// Returns `spec.controlPlaneEndpoint` of `object`.
    fn endpoint_mut(object: &mut Self::Object) -> &mut ApiEndpoint;

    /// Sets the status fields of the provider contract that mark `object` as provisioned.
    fn set_provisioned_status(object: &mut Self::Object, infrastructure: &ClusterInfrastructure);

    /// Sets the provider-specific status fields of a provisioned object.
    fn set_provider_status(
        &self,
        _object: &mut Self::Object,
        _cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        Ok(())
    }
}

/// Returns the `R` that `spec.infrastructureRef` of `cluster` references. If it references another
/// kind, the blocker names `dependent` as the object that requires an `R`.
pub fn get_infra_cluster<R: Resource>(
    cluster: &Cluster,
    dependent: &str,
    cx: &mut ReconcileContext,
) -> Result<Arc<R>, ReconcileError> {
    let reference = cluster.spec.infrastructure_ref.as_ref();
    let Some(reference) = reference.filter(|reference| reference.kind == R::KIND.name) else {
        let fix = format!("set the Cluster's spec.infrastructureRef to a {}", R::KIND);
        return Err(ReconcileError::blocked(
            REFERENCE_KIND,
            format!("{dependent} needs a {}", R::KIND),
            fix,
        ));
    };
    cx.get_required(cluster.namespace(), &reference.name)
}

/// Lists the objects of kind `R` that have the same cluster-name label as `member`. It calls the
/// API server, for commands, which have no cache.
pub async fn list_cluster_members<R: Resource>(
    api: &KubeClient,
    member: &impl Resource,
) -> Result<Vec<Arc<R>>, ApiError> {
    let Some(cluster_name) = member.meta().cluster_name() else {
        return Ok(Vec::new());
    };
    let labels = format!("{}={cluster_name}", label::CLUSTER_NAME);
    let selection = ListParams {
        namespace: member.namespace().into(),
        label_selector: labels,
        ..ListParams::all(R::KIND)
    };
    Ok(api
        .list_as::<R>(&selection)
        .await?
        .into_iter()
        .map(Arc::new)
        .collect())
}

/// The controller of an InfraCluster kind, which delegates to the [`ClusterProvider`] `P`.
pub struct InfraClusterReconciler<P>(pub P);

impl<P: ClusterProvider> Controller for InfraClusterReconciler<P> {
    type Object = P::Object;
    type Output = Option<ClusterInfrastructure>;

    fn declare_access(&self) -> Access {
        self.0.required_access().read::<Cluster>().read::<Machine>()
    }

    fn reconcile(
        &self,
        object: &P::Object,
        cx: &mut ReconcileContext,
    ) -> Result<Option<ClusterInfrastructure>, ReconcileError> {
        let cluster = cx.get_owner::<Cluster>(object)?;
        cx.ensure_not_paused(cluster.as_deref(), object)?;
        if let Some(manager) = object.meta().annotation(annotation::MANAGED_BY) {
            return Err(ReconcileError::Paused(format!(
                "The annotation {} marks this object as externally managed by {manager:?}",
                annotation::MANAGED_BY
            )));
        }
        if object.is_deleting() {
            if let Some(cluster) = &cluster {
                wait_until_deleted(&cx.list_by_cluster::<Machine>(cluster)?, "Deleting")?;
            }
            finalize(
                object,
                P::FINALIZER,
                P::LEGACY_FINALIZERS,
                cx,
                |owner_id, cx| self.0.delete_infrastructure(object, owner_id, cx),
            )?;
            return Ok(None);
        }

        let cluster = cluster.ok_or_else(|| {
            ReconcileError::waiting("a Cluster whose spec.infrastructureRef names this object")
        })?;
        let owner_id = ensure_finalizer_and_owner_id(object, P::FINALIZER, cx)?;
        let infrastructure = self
            .0
            .provision_infrastructure(object, owner_id, &cluster, cx)?;
        let endpoint = ApiEndpoint {
            host: infrastructure.endpoint.host().to_string(),
            port: infrastructure.endpoint.port().into(),
        };
        cx.patch(object, |object| *P::endpoint_mut(object) = endpoint);
        Ok(Some(infrastructure))
    }

    fn update_status(
        &self,
        object: &mut P::Object,
        outcome: &ReconcileResult<Option<ClusterInfrastructure>>,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        if let Ok(Some(infrastructure)) = outcome {
            P::set_provisioned_status(object, infrastructure);
            self.0.set_provider_status(object, cx)?;
        }
        let error = outcome.as_ref().err();
        if !should_stay_ready(object, error) {
            cx.set_condition(object, build_ready_condition(object, error));
        }
        Ok(())
    }
}
