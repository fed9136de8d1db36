//! The credential checks for `doctor`, and for a manifest that changes the credentials Secret.

use capyard_api::Resource;
use capyard_api::builtin::Secret;
use capyard_api::contract::ContractObject;
use capyard_findings::Failure;
use capyard_kube_client::KubeClient;
use capyard_provider_sdk::list_cluster_members;
use capyard_runtime::{CheckResult, Diagnostics, Query};
use futures::future::BoxFuture;
use serde_json::json;

use crate::api::MaasCluster;
use crate::client::{ClientPool, DnsRecordQuery, HostQuery, RegionClient, credentials};
use crate::controllers::ownership::OwnershipQuery;

pub(crate) struct MaasDiagnostics(pub ClientPool);

impl Diagnostics for MaasDiagnostics {
    /// Returns no result if this process has no credentials, because the manager may have them in
    /// its own environment.
    fn check_credentials<'a>(
        &'a self,
        management: &'a KubeClient,
        infrastructure: &'a ContractObject,
    ) -> BoxFuture<'a, Option<CheckResult>> {
        Box::pin(async move {
            if infrastructure.kind.name != MaasCluster::KIND.name {
                return None;
            }
            let secret = management
                .get_as::<Secret>(infrastructure.namespace(), credentials::SECRET_NAME)
                .await
                .ok()?;
            let region = self.0.create_client(secret.as_ref())?;
            let check_access = async {
                let region = region.map_err(Failure::Blocked)?;
                let object: MaasCluster = serde_json::from_value(json!(infrastructure))?;
                HostQuery::for_connectivity_check(region.clone())
                    .fetch()
                    .await?;
                // With TLS enabled, the HTTP port serves `machines/` and redirects everything else.
                DnsRecordQuery {
                    region: region.clone(),
                    name: format!("capyard.{}", object.spec.dns_domain),
                }
                .fetch()
                .await?;
                verify_account(management, &region, &object).await
            };
            let result = check_access.await.map_err(|failure| {
                failure.into_blocker("allow this host to connect to MAAS_ENDPOINT")
            });
            Some(CheckResult::required(
                "provider",
                result.map(|()| "accepts the API key".into()),
            ))
        })
    }

    fn verify_changed_secrets<'a>(
        &'a self,
        management: &'a KubeClient,
        infrastructure: &'a ContractObject,
        changed_secrets: &'a [Secret],
    ) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move {
            let secret = changed_secrets
                .iter()
                .find(|secret| secret.name() == credentials::SECRET_NAME);
            let secret = secret.filter(|_| infrastructure.kind.name == MaasCluster::KIND.name);
            let Some(region) = secret.and_then(|secret| self.0.create_client(Some(secret))) else {
                return Ok(());
            };
            let object: MaasCluster = serde_json::from_value(json!(infrastructure))?;
            verify_account(management, &region.map_err(Failure::Blocked)?, &object).await
        })
    }
}

/// Fails with `credentials-mismatch` unless `region` is the account that holds the cluster.
async fn verify_account(
    management: &KubeClient,
    region: &RegionClient,
    object: &MaasCluster,
) -> Result<(), Failure> {
    if region.fingerprint.is_stored_on(object) {
        return Ok(());
    }
    let machines = list_cluster_members(management, object).await?;
    match OwnershipQuery::for_cluster(region, object, &machines) {
        Some(query) => query.fetch().await,
        None => Ok(()),
    }
}
