//! The Ironic connectivity check of `capyard doctor`.

use capyard_api::Resource;
use capyard_api::contract::ContractObject;
use capyard_kube_client::KubeClient;
use capyard_runtime::{CheckResult, Diagnostics, Query};
use futures::future::BoxFuture;

use crate::api::Metal3Cluster;
use crate::client::{IronicClient, NetworkBootCountQuery};

/// Checks that Ironic accepts a request. Without a client it skips the check, because the manager
/// may have the Ironic variables even if this process does not.
pub(crate) struct IronicDiagnostics(pub Option<IronicClient>);

impl Diagnostics for IronicDiagnostics {
    fn check_credentials<'a>(
        &'a self,
        _: &'a KubeClient,
        infrastructure: &'a ContractObject,
    ) -> BoxFuture<'a, Option<CheckResult>> {
        Box::pin(async {
            let ironic = self
                .0
                .clone()
                .filter(|_| infrastructure.kind.name == Metal3Cluster::KIND.name)?;
            let result = match NetworkBootCountQuery(ironic).fetch().await {
                Ok(_) => Ok("Ironic responds".into()),
                Err(error) => Err(error.into_blocker(
                    "start Ironic, and check that this host can connect to IRONIC_ENDPOINT",
                )),
            };
            Some(CheckResult::required("provider", result))
        })
    }
}
