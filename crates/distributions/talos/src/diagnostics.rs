//! The `capyard doctor` check of a Talos cluster's etcd.

use capyard_api::Resource;
use capyard_api::builtin::Secret;
use capyard_etcd::check_etcd_health;
use capyard_runtime::{CheckResult, DiagnosticContext, Diagnostics};
use futures::future::BoxFuture;

use crate::api::TalosControlPlane;
use crate::client::TalosEtcdClient;
use crate::secrets::talosconfig::{Talosconfig, format_talosconfig_secret_name};

pub(crate) struct TalosDiagnostics;

impl Diagnostics for TalosDiagnostics {
    fn check_workload_cluster<'a>(
        &'a self,
        DiagnosticContext {
            management,
            cluster,
            control_plane,
            machines,
            ..
        }: &'a DiagnosticContext,
    ) -> BoxFuture<'a, Option<CheckResult>> {
        Box::pin(async {
            if control_plane.as_ref()?.kind.name != TalosControlPlane::KIND.name {
                return None;
            }
            let secret = management
                .get_as::<Secret>(
                    cluster.namespace(),
                    &format_talosconfig_secret_name(cluster.name()),
                )
                .await
                .ok()??;
            Some(
                check_etcd_health(
                    machines,
                    TalosEtcdClient::new(machines, Talosconfig::from_secret(&secret)?),
                )
                .await,
            )
        })
    }
}
