//! Verifies that credentials are for the region that holds a cluster's resources, and for a user
//! who can list them.

use std::sync::Arc;
use std::time::Duration;

use capyard_api::Resource;
use capyard_api::names::fnv32;
use capyard_findings::{Blocker, Failure};
use capyard_provider_sdk::credentials::has_fingerprint;
use capyard_provider_sdk::is_create_requested;
use capyard_runtime::{Query, ReconcileContext, ReconcileError};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::api::annotations::DNS_RECORD_ANNOTATION;
use crate::api::{MaasCluster, MaasMachine};
use crate::client::{ClientPool, DnsRecord, DnsRecordQuery, HostQuery, RegionClient};
use crate::controllers::lookup::{build_host_query, get_maas_cluster};

/// Limits the length of the query string and the number of requests.
const MAX_MACHINE_COUNT: usize = 50;

/// Why credentials may be used for a cluster.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verification {
    /// The fingerprint of the credentials is stored, or they list one of the cluster's resources.
    SameAccount,
    /// The cluster has no resources, so any credentials are valid.
    NoResources,
}

/// Fails with `credentials-mismatch` unless the credentials list one of the cluster's resources.
pub(crate) struct OwnershipQuery {
    region: RegionClient,
    /// The system IDs of the deployed machines. They are random, so no other region has them.
    system_ids: Vec<String>,
    /// The queries for machines that were requested and have no provider ID yet.
    pending_machines: Vec<HostQuery>,
    record_name: Option<String>,
    mismatch: Blocker,
}

#[derive(Deserialize)]
struct User {
    is_superuser: bool,
}

impl OwnershipQuery {
    /// Returns `None` if neither `cluster` nor any of `machines` has created a resource.
    pub(crate) fn for_cluster(
        region: &RegionClient,
        cluster: &MaasCluster,
        machines: &[Arc<MaasMachine>],
    ) -> Option<Self> {
        let record_name = cluster
            .metadata
            .annotation(DNS_RECORD_ANNOTATION)
            .filter(|name| !name.is_empty());
        let record_name = record_name.filter(|_| has_fingerprint(cluster) || cluster.status.ready);
        Self::new(
            region,
            cluster,
            record_name,
            machines.iter().map(Arc::as_ref),
        )
    }

    fn new<'a>(
        region: &RegionClient,
        subject: &impl Resource,
        record_name: Option<&str>,
        machines: impl Iterator<Item = &'a MaasMachine>,
    ) -> Option<Self> {
        let requested_machines = machines
            .filter(|machine| is_create_requested(*machine) || machine.spec.provider_id.is_some());
        let (deployed_machines, mut pending_machines): (Vec<_>, Vec<_>) = requested_machines
            .map(|machine| build_host_query(region.clone(), machine))
            .partition(|host_query| host_query.system_id.is_some());
        let system_ids = Vec::from_iter(
            deployed_machines
                .into_iter()
                .filter_map(|host_query| host_query.system_id)
                .take(MAX_MACHINE_COUNT),
        );
        pending_machines.truncate(MAX_MACHINE_COUNT);
        if system_ids.is_empty() && pending_machines.is_empty() && record_name.is_none() {
            return None;
        }
        let cause = format!(
            "the key for MAAS at {} lists none of the resources of {}",
            region.get_host(),
            subject.display_name()
        );
        let mismatch =
            region
                .fingerprint
                .to_mismatch_blocker(subject, cause, "MAAS region and user");
        let record_name = record_name.map(String::from);
        Some(Self {
            region: region.clone(),
            system_ids,
            pending_machines,
            record_name,
            mismatch,
        })
    }

    async fn has_owned_resource(&self) -> Result<bool, Failure> {
        // Once a machine is deployed, the DNS record is not accepted as evidence: another region
        // may have a record of the same name.
        if !self.system_ids.is_empty() {
            let filter = self
                .system_ids
                .iter()
                .map(|system_id| ("id", system_id.clone()))
                .collect();
            let machines = self
                .region
                .get_json::<Vec<IgnoredAny>>("machines/", filter, "list machines")
                .await?;
            return Ok(!machines
                .ok_or_else(|| self.region.build_invalid_api_failure())?
                .is_empty());
        }
        for host_query in &self.pending_machines {
            if !host_query.fetch().await?.is_empty() {
                return Ok(true);
            }
        }
        let Some(name) = self.record_name.clone() else {
            return Ok(false);
        };
        if !matches!(
            DnsRecordQuery {
                region: self.region.clone(),
                name
            }
            .fetch()
            .await?,
            DnsRecord::Present { .. }
        ) {
            return Ok(false);
        }
        // Every user can read a record, but only an administrator lists the machines of other
        // users.
        let user = self
            .region
            .get_json::<User>(
                "users/",
                vec![("op", "whoami".into())],
                "read the key's user",
            )
            .await?;
        Ok(user.is_some_and(|user| user.is_superuser))
    }
}

impl Query for OwnershipQuery {
    type Output = ();

    const TIMEOUT: Duration = HostQuery::TIMEOUT;
    const MIN_RETRY_DELAY: Duration = Duration::from_secs(10);

    fn format_id(&self) -> String {
        let agent_names = Vec::from_iter(
            self.pending_machines
                .iter()
                .map(|host_query| &host_query.agent_name),
        );
        let inputs = format!(
            "{:?}{agent_names:?}{:?}{}",
            self.system_ids, self.record_name, self.mismatch.fix
        );
        format!(
            "maas/{}/ownership/{}",
            self.region.fingerprint,
            fnv32(inputs.as_bytes())
        )
    }

    /// Never refreshed, because the caller stores the fingerprint on success.
    fn get_refresh_interval(&self, (): &()) -> Option<Duration> {
        None
    }

    async fn fetch(&self) -> Result<(), Failure> {
        if self.has_owned_resource().await? {
            Ok(())
        } else {
            Err(Failure::Blocked(self.mismatch.clone()))
        }
    }
}

impl ClientPool {
    /// Fails unless the credentials belong to the account of `object`. Only then does an empty list
    /// prove that a resource is absent.
    pub(crate) fn open_for_cluster(
        &self,
        object: &MaasCluster,
        cx: &mut ReconcileContext,
    ) -> Result<(RegionClient, Verification), ReconcileError> {
        let region = self.open_unverified(object.namespace(), cx)?;
        if region.fingerprint.is_stored_on(object) {
            return Ok((region, Verification::SameAccount));
        }
        let machines = cx
            .get_cluster_by_label(object)?
            .map(|cluster| cx.list_by_cluster::<MaasMachine>(&cluster))
            .transpose()?;
        let Some(query) =
            OwnershipQuery::for_cluster(&region, object, &machines.unwrap_or_default())
        else {
            return Ok((region, Verification::NoResources));
        };
        cx.run_query(query)??;
        Ok((region, Verification::SameAccount))
    }

    /// Like [`Self::open_for_cluster`]. A MaasMachine stores its own fingerprint, because it can
    /// outlive its MaasCluster.
    pub(crate) fn open_for_machine(
        &self,
        object: &MaasMachine,
        cx: &mut ReconcileContext,
    ) -> Result<RegionClient, ReconcileError> {
        let region = self.open_unverified(object.namespace(), cx)?;
        if region.fingerprint.is_stored_on(object) {
            return Ok(region);
        }
        match cx
            .get_cluster_by_label(object)?
            .map(|cluster| get_maas_cluster(&cluster, cx))
        {
            Some(Ok(cluster)) => Ok(self.open_for_cluster(&cluster, cx)?.0),
            Some(Err(ReconcileError::CacheNotSynced)) => Err(ReconcileError::CacheNotSynced),
            Some(Err(_)) | None => {
                if let Some(query) =
                    OwnershipQuery::new(&region, object, None, std::iter::once(object))
                {
                    cx.run_query(query)??;
                }
                Ok(region)
            }
        }
    }
}
