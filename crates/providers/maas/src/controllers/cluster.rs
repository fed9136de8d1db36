//! The cluster provider for MaasCluster, which selects the endpoint and manages its DNS record.

use std::collections::BTreeSet;

use capyard_api::builtin::Secret;
use capyard_api::conditions::names::reason;
use capyard_api::names::label;
use capyard_api::{ApiEndpoint, Cluster, Condition, FailureDomain, Resource};
use capyard_controller_util::codes::ENDPOINT_INVALID;
use capyard_manifest::codes::UNSUPPORTED;
use capyard_pki::{Endpoint, Host};
use capyard_provider_sdk::{
    ClusterInfrastructure, ClusterProvider, SecretFinalizer, is_create_requested,
    wait_for_pending_create,
};
use capyard_runtime::{Access, ActionKey, ReconcileContext, ReconcileError};

use crate::api::annotations::DNS_RECORD_ANNOTATION;
use crate::api::{MaasCluster, MaasMachine};
use crate::client::{ClientPool, DnsRecord, DnsRecordQuery, credentials};
use crate::controllers::dns_record::{
    build_record_deletion, build_record_update, format_action_key, reconcile_dns_record,
};
use crate::controllers::ownership::Verification;
use crate::validation::LXD_UNSUPPORTED_MESSAGE;

const SECRET_FINALIZER: SecretFinalizer = SecretFinalizer {
    finalizer: "capyard.io/maas-credentials",
    legacy_finalizers: &[],
    labels: &[],
};

pub(crate) struct MaasClusterProvider(pub ClientPool);

impl ClusterProvider for MaasClusterProvider {
    type Object = MaasCluster;

    const FINALIZER: &'static str = "maascluster.infrastructure.cluster.x-k8s.io";

    fn required_access(&self) -> Access {
        Access::default().adopt::<Secret>().read::<MaasMachine>()
    }

    fn provision_infrastructure(
        &self,
        object: &MaasCluster,
        owner_id: &str,
        cluster: &Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<ClusterInfrastructure, ReconcileError> {
        if object
            .spec
            .lxd_config
            .as_ref()
            .is_some_and(|lxd| lxd.enabled)
        {
            return Err(ReconcileError::blocked(
                UNSUPPORTED,
                LXD_UNSUPPORTED_MESSAGE,
                "set spec.lxdConfig.enabled to false",
            ));
        }
        let (region, verification) = self.0.open_for_cluster(object, cx)?;
        let endpoint = resolve_endpoint(object, owner_id, cluster)?;
        // After a rejected first request, the fingerprint stays cleared until the record exists.
        if verification == Verification::SameAccount || !is_create_requested(object) {
            region.fingerprint.store_on_object(object, cx);
        }
        if let Some(secret) = cx.get::<Secret>(object.namespace(), credentials::SECRET_NAME)? {
            SECRET_FINALIZER.add_to_secret(&secret, object, cx);
        }
        if let Host::Name(name) = endpoint.host() {
            let mut control_plane_machines = cx.list_by_cluster::<MaasMachine>(cluster)?;
            control_plane_machines.retain(|machine| {
                machine.metadata.label(label::CONTROL_PLANE).is_some()
                    && machine.spec.provider_id.is_some()
            });
            reconcile_dns_record(
                object,
                owner_id,
                &DnsRecordQuery {
                    region,
                    name: name.clone(),
                },
                &control_plane_machines,
                cx,
            )?;
        }
        let failure_domains = object
            .spec
            .failure_domains
            .iter()
            .map(FailureDomain::with_control_plane)
            .collect();
        Ok(ClusterInfrastructure {
            endpoint,
            failure_domains,
        })
    }

    fn delete_infrastructure(
        &self,
        object: &MaasCluster,
        owner_id: &str,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        if cx.is_action_running(&ActionKey::new(format_action_key(owner_id))) {
            return Err(ReconcileError::waiting("a DNS request to MAAS to finish"));
        }
        let provisioned_host = object
            .status
            .ready
            .then_some(object.spec.control_plane_endpoint.host.as_str());
        let upstream_record_name = provisioned_host.filter(|name| is_generated_name(object, name));
        if let Some(name) = object
            .metadata
            .annotation(DNS_RECORD_ANNOTATION)
            .or(upstream_record_name)
            .filter(|name| !name.is_empty())
        {
            let query = DnsRecordQuery {
                region: self.0.open_for_cluster(object, cx)?.0,
                name: name.into(),
            };
            let record = cx.run_query(query.clone())??;
            let mutation = match record {
                DnsRecord::Present { id, .. }
                    if is_create_requested(object) || is_generated_name(object, name) =>
                {
                    Some(build_record_deletion(&query, id))
                }
                // The user created this record, so only its addresses are removed.
                DnsRecord::Present {
                    id,
                    addresses,
                    has_empty_entries,
                } if has_empty_entries || !addresses.is_empty() => {
                    Some(build_record_update(&query, id, &BTreeSet::new()))
                }
                DnsRecord::Absent if provisioned_host.is_none() => {
                    wait_for_pending_create(object, cx)?;
                    None
                }
                _ => None,
            };
            if let Some(mutation) = mutation {
                // The deletion leaves no resource that could verify a rotated key.
                query.region.fingerprint.store_on_object(object, cx);
                return Err(mutation
                    .run_until_observed(format!("{}/deletion", format_action_key(owner_id)), cx));
            }
            // The Secret may be deleted once its finalizer is removed, so record first that later
            // reconciles do not need the credentials.
            cx.set_annotation(object, DNS_RECORD_ANNOTATION, "");
            return Err(ReconcileError::Requeue);
        }
        SECRET_FINALIZER.remove_from_secrets(object, cx)
    }

    fn endpoint_mut(object: &mut MaasCluster) -> &mut ApiEndpoint {
        &mut object.spec.control_plane_endpoint
    }

    fn set_provisioned_status(
        MaasCluster { status, .. }: &mut MaasCluster,
        infrastructure: &ClusterInfrastructure,
    ) {
        status.ready = true;
        status.initialization.provisioned = Some(true);
        status
            .failure_domains
            .clone_from(&infrastructure.failure_domains);
        status.network.dns_name = infrastructure.endpoint.host().to_string();
    }

    fn set_provider_status(
        &self,
        object: &mut MaasCluster,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let is_available = cx
            .get_owner::<Cluster>(object)?
            .is_some_and(|cluster| cluster.is_control_plane_initialized());
        cx.set_condition(
            object,
            Condition::from_bool("APIServerAvailable", is_available, reason::AVAILABLE),
        );
        Ok(())
    }
}

/// Returns the configured endpoint. Without a host, the name is derived from `owner_id`, so that it
/// is the same after a crash.
fn resolve_endpoint(
    object: &MaasCluster,
    owner_id: &str,
    cluster: &Cluster,
) -> Result<Endpoint, ReconcileError> {
    let configured_endpoints = [
        &cluster.spec.control_plane_endpoint,
        &object.spec.control_plane_endpoint,
    ];
    let name_prefix = String::from_iter(cluster.name().replace('.', "-").chars().take(56));
    let name_suffix = String::from_iter(owner_id.chars().take(6));
    let generated_host = format!("{name_prefix}-{name_suffix}.{}", object.spec.dns_domain);
    let mut hosts = configured_endpoints
        .iter()
        .map(|endpoint| &endpoint.host)
        .chain([&object.status.network.dns_name]);
    let host = hosts
        .find(|host| !host.is_empty())
        .unwrap_or(&generated_host);
    let mut ports = configured_endpoints
        .iter()
        .map(|endpoint| endpoint.port)
        .chain(cluster.spec.cluster_network.api_server_port);
    let port = ports.find(|port| *port != 0).unwrap_or(6443);
    Endpoint::new(host, port).map_err(|error| {
        ReconcileError::blocked(
            ENDPOINT_INVALID,
            format!("the control-plane endpoint is invalid: {error}"),
            "correct spec.dnsDomain or spec.controlPlaneEndpoint",
        )
    })
}

/// Whether `name` has the form `<cluster>-<6 hex digits>.<dnsDomain>`. Upstream generates such a
/// name, and then it has also created the record.
fn is_generated_name(object: &MaasCluster, name: &str) -> bool {
    let extract_suffix = || {
        let remainder = name
            .strip_prefix(object.metadata.cluster_name()?)?
            .strip_prefix('-')?;
        remainder
            .strip_suffix(object.spec.dns_domain.as_str())?
            .strip_suffix('.')
    };
    extract_suffix().is_some_and(|suffix| {
        suffix.len() == 6 && suffix.bytes().all(|digit| digit.is_ascii_hexdigit())
    })
}
