//! The hooks by which providers and distributions add checks to `capyard doctor` and other
//! commands.

use std::sync::Arc;

use capyard_api::builtin::Secret;
use capyard_api::contract::ContractObject;
use capyard_api::{Cluster, Machine};
use capyard_findings::Failure;
use capyard_kube_client::rbac::Permission;
use capyard_kube_client::{CheckResult, KubeClient};
use futures::future::BoxFuture;

/// The inputs of a check on a workload cluster whose API server responds.
pub struct DiagnosticContext<'a> {
    /// The client of the management cluster.
    pub management: &'a KubeClient,
    /// The client of the workload cluster.
    pub workload: &'a KubeClient,
    pub cluster: &'a Cluster,
    /// The object that `cluster.spec.controlPlaneRef` names.
    pub control_plane: Option<&'a ContractObject>,
    /// The Machines of `cluster`.
    pub machines: &'a [Arc<Machine>],
}

/// The read-only checks of one provider or distribution. By default each method reports nothing.
pub trait Diagnostics: Send + Sync {
    /// Checks the prerequisites on the host that runs the manager.
    fn check_host(&self) -> BoxFuture<'_, Vec<CheckResult>> {
        Box::pin(async { Vec::new() })
    }

    /// Checks the prerequisites in the management cluster. `account` is the ServiceAccount that the
    /// user passed to `doctor`.
    fn check_management_cluster<'a>(
        &'a self,
        _: &'a KubeClient,
        _account: Option<&'a str>,
    ) -> BoxFuture<'a, Vec<CheckResult>> {
        Box::pin(async { Vec::new() })
    }

    /// Returns the permissions that a third-party program needs, if `account`, given as
    /// `NAMESPACE/NAME`, is a ServiceAccount that this component knows.
    fn list_required_permissions(&self, _account: &str) -> Option<Vec<Permission>> {
        None
    }

    /// Checks that the provider accepts the credentials of `infrastructure`. Returns `None` if that
    /// object belongs to another provider.
    fn check_credentials<'a>(
        &'a self,
        _management: &'a KubeClient,
        _infrastructure: &'a ContractObject,
    ) -> BoxFuture<'a, Option<CheckResult>> {
        Box::pin(async { None })
    }

    /// Fails if `changed_secrets`, which are not applied yet, would give `infrastructure`
    /// credentials that cannot list its resources. The Secrets are in the namespace of
    /// `infrastructure`.
    fn verify_changed_secrets<'a>(
        &'a self,
        _management: &'a KubeClient,
        _infrastructure: &'a ContractObject,
        _changed_secrets: &'a [Secret],
    ) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async { Ok(()) })
    }

    /// Describes, one per line, the provider resources that the workload cluster itself created and
    /// that its deletion will not remove.
    fn list_orphaned_resources<'a>(
        &'a self,
        _management: &'a KubeClient,
        _infrastructure: &'a ContractObject,
        _workload: Option<&'a KubeClient>,
    ) -> BoxFuture<'a, Result<Vec<String>, Failure>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    /// Makes the `result` of a connectivity check more specific to `control_plane`.
    fn refine_result(&self, _control_plane: &ContractObject, _result: &mut CheckResult) {}

    /// Checks a running workload cluster. Returns `None` if this component has no check for it.
    fn check_workload_cluster<'a>(
        &'a self,
        _: &'a DiagnosticContext,
    ) -> BoxFuture<'a, Option<CheckResult>> {
        Box::pin(async { None })
    }
}
