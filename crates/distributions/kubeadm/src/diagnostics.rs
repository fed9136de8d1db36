//! The `capyard doctor` check of a kubeadm cluster's stacked etcd.

use capyard_api::Resource;
use capyard_api::builtin::Secret;
use capyard_control_plane::secrets::format_secret_name;
use capyard_etcd::{StaticPodClient, check_etcd_health};
use capyard_runtime::{CheckResult, DiagnosticContext, Diagnostics};
use futures::future::BoxFuture;

use crate::api::KubeadmControlPlane;

pub(crate) struct KubeadmDiagnostics;

impl Diagnostics for KubeadmDiagnostics {
    fn check_workload_cluster<'a>(
        &'a self,
        context: &'a DiagnosticContext,
    ) -> BoxFuture<'a, Option<CheckResult>> {
        Box::pin(async {
            let control_plane = context
                .control_plane
                .filter(|object| object.kind.name == KubeadmControlPlane::KIND.name)?;
            if !control_plane.spec["kubeadmConfigSpec"]["clusterConfiguration"]["etcd"]["external"]
                .is_null()
            {
                return None;
            }
            // The control plane reports a missing Secret as its own blocker.
            let name = format_secret_name(context.cluster, "etcd");
            let ca = context
                .management
                .get_as::<Secret>(context.cluster.namespace(), &name)
                .await
                .ok()??;
            Some(
                check_etcd_health(
                    context.machines,
                    StaticPodClient::new(context.workload.clone(), ca.into()),
                )
                .await,
            )
        })
    }
}
