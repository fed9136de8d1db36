//! The machine provider for MaasMachine, which manages one machine in MAAS.
//!
//! MAAS's allocate operation is not idempotent. So each machine is allocated under an agent name
//! that contains the object's owner ID, and is searched for by that name before an allocation.

mod mutations;

use std::net::IpAddr;

use capyard_api::builtin::Secret;
use capyard_api::names::label;
use capyard_api::{AddressKind, Cluster, Condition, MachineAddress, Resource};
use capyard_manifest::codes::UNSUPPORTED;
use capyard_pki::DialAddress;
use capyard_provider_sdk::codes::{DEPLOYMENT_FAILED, MACHINE_LOST};
use capyard_provider_sdk::{
    BootstrapData, Instance, MachineProvider, MachineScope, get_owner_id, is_create_requested,
    mark_create_requested, wait_for_pending_create,
};
use capyard_runtime::{Access, ActionKey, ReconcileContext, ReconcileError};
use ipnet::IpNet;

use crate::api::annotations::{ENDPOINT_ADDRESS_ANNOTATION, ENDPOINT_SUBNET_ANNOTATION};
use crate::api::{MaasCluster, MaasMachine};
use crate::client::{ClientPool, Host, HostQuery, HostStatus, ReleaseQuery, ReleaseState};
use crate::codes::RELEASE_FAILED;
use crate::controllers::dns_record::get_dns_record;
use crate::controllers::lookup::{build_host_query, get_maas_cluster};
use crate::validation::LXD_UNSUPPORTED_MESSAGE;

pub(crate) struct MaasMachineProvider(pub ClientPool);

fn format_action_key(owner_id: &str) -> String {
    format!("maas/machine/{owner_id}")
}

impl MaasMachineProvider {
    /// Returns the query for the machine of `object`, and its result. First releases any duplicate,
    /// which a delayed allocate request can leave.
    fn find_host(
        &self,
        object: &MaasMachine,
        cx: &mut ReconcileContext,
    ) -> Result<(HostQuery, Option<Host>), ReconcileError> {
        let query = build_host_query(self.0.open_for_machine(object, cx)?, object);
        let mut hosts = cx.run_query(query.clone())??;
        hosts.sort_by_key(|host| {
            (
                host.system_id != object.spec.system_id,
                host.get_status() == HostStatus::Allocated,
                host.system_id.clone(),
            )
        });
        match hosts.get(1) {
            Some(duplicate) if duplicate.get_status() == HostStatus::Allocated => {
                Err(release_host(
                    &query,
                    duplicate,
                    get_owner_id(object).unwrap_or_default(),
                    cx,
                ))
            }
            _ => Ok((query, hosts.into_iter().next())),
        }
    }

    /// Waits until the machine's address is out of the DNS record, so that clients stop connecting
    /// before it is powered off.
    fn wait_for_dns_removal(
        &self,
        object: &MaasMachine,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Some(address) = object.metadata.annotation(ENDPOINT_ADDRESS_ANNOTATION) else {
            return Ok(());
        };
        let Some(cluster) = cx
            .get_cluster_by_label(object)?
            .filter(|cluster| !cluster.is_deleting())
        else {
            return Ok(());
        };
        let maas_cluster = match get_maas_cluster(&cluster, cx) {
            Err(ReconcileError::Blocked(_)) => return Ok(()),
            result => result?,
        };
        if maas_cluster.is_deleting() {
            return Ok(());
        }
        match get_dns_record(&self.0, &cluster, cx)? {
            Some(record) if record.contains_address(address) => Err(ReconcileError::waiting(
                "the machine's address to be removed from the DNS record",
            )),
            _ => Ok(()),
        }
    }
}

impl MachineProvider for MaasMachineProvider {
    type Object = MaasMachine;

    const FINALIZER: &'static str = "maasmachine.infrastructure.cluster.x-k8s.io";

    fn required_access(&self) -> Access {
        Access::default()
            .read::<Secret>()
            .read::<MaasMachine>()
            .read::<MaasCluster>()
    }

    fn find_instance(
        &self,
        object: &MaasMachine,
        scope: &MachineScope,
        cx: &mut ReconcileContext,
    ) -> Result<Option<Instance>, ReconcileError> {
        let (query, Some(host)) = self.find_host(object, cx)? else {
            return Ok(None);
        };
        query.region.fingerprint.store_on_object(object, cx);
        let Host {
            hostname,
            status_name,
            ..
        } = &host;
        let status_suffix = host
            .status_message
            .as_deref()
            .filter(|message| !message.is_empty())
            .map(|message| format!(": {message}"))
            .unwrap_or_default();
        let not_ready_reason = match host.get_status() {
            HostStatus::Allocated | HostStatus::Released => return Ok(None),
            // Powering it on would deploy it again, but bootstrap data is valid for only one boot.
            HostStatus::Deployed
                if host.is_off() && (host.ephemeral_deploy || object.spec.deploy_in_memory) =>
            {
                let cause = format!(
                    "{hostname} was deployed in memory and is powered off, so its state is lost"
                );
                Some(ReconcileError::blocked(
                    MACHINE_LOST,
                    cause,
                    format!("run `capyard replace {}`", scope.machine.name()),
                ))
            }
            HostStatus::Deployed if host.is_off() => {
                let mutation =
                    mutations::build_power_on_mutation(&query, &host, scope.machine, cx)?;
                let progress = mutation.run_until_observed(format_action_key(scope.owner_id), cx);
                // Always report `Waiting`, because a blocker would mark the machine as failed.
                Some(ReconcileError::waiting(format_args!(
                    "{hostname} to be powered on. {progress}"
                )))
            }
            HostStatus::Deployed => None,
            HostStatus::Deploying => Some(ReconcileError::waiting(format_args!(
                "MAAS to deploy {hostname}{status_suffix}"
            ))),
            HostStatus::Other => Some(ReconcileError::waiting(format_args!(
                "{hostname} to be Deployed again; its status is {status_name}"
            ))),
            HostStatus::Failed => Some(ReconcileError::blocked(
                DEPLOYMENT_FAILED,
                format!("{hostname} has the status {status_name} in MAAS{status_suffix}"),
                format!(
                    "read its installation log in MAAS, and then run `capyard replace {}`",
                    scope.machine.name()
                ),
            )),
        };
        let provider_id = object
            .spec
            .provider_id
            .clone()
            .unwrap_or_else(|| format!("maas:///{}/{}", host.zone.name, host.system_id));
        Ok(Some(Instance {
            provider_id,
            addresses: list_addresses(&host, scope.cluster, cx)?,
            not_ready_reason,
        }))
    }

    fn create_instance(
        &self,
        object: &MaasMachine,
        scope: &MachineScope,
        bootstrap_data: &BootstrapData,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        if let Some(field) = object.spec.find_lxd_field() {
            return Err(ReconcileError::blocked(
                UNSUPPORTED,
                LXD_UNSUPPORTED_MESSAGE,
                format!("remove {field}, in a template with a new name"),
            ));
        }
        // MAAS serves user data only through cloud-init's MAAS data source.
        if bootstrap_data.format() == "ignition" {
            return Err(ReconcileError::blocked(
                UNSUPPORTED,
                "MAAS machines cannot boot with bootstrap data in the ignition format",
                "use the format cloud-config, and an image with cloud-init",
            ));
        }
        let (query, host) = self.find_host(object, cx)?;
        mark_create_requested(object, cx);
        query.region.fingerprint.store_on_object(object, cx);
        let mutation = match host {
            Some(host) => mutations::build_deployment(&query, &host, &object.spec, bootstrap_data),
            None => mutations::build_allocation(&query, &object.spec, scope),
        };
        Err(mutation.run_until_observed(format_action_key(scope.owner_id), cx))
    }

    fn set_endpoint_attachment(
        &self,
        object: &MaasMachine,
        scope: &MachineScope,
        is_attached: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Some(host) = self.find_host(object, cx)?.1 else {
            return Ok(());
        };
        let addresses = list_addresses(&host, scope.cluster, cx)?;
        let Some(MachineAddress { address, .. }) = addresses
            .into_iter()
            .find(|entry| entry.kind == AddressKind::ExternalIP)
        else {
            return Err(ReconcileError::waiting(format_args!(
                "{} to have an address",
                host.hostname
            )));
        };
        let published_address = if is_attached {
            address.clone()
        } else {
            String::new()
        };
        cx.set_annotation(object, ENDPOINT_ADDRESS_ANNOTATION, published_address);
        match get_dns_record(&self.0, scope.cluster, cx)? {
            Some(record) if is_attached && !record.contains_address(&address) => Err(
                ReconcileError::waiting("the machine's address to be in the DNS record"),
            ),
            _ => Ok(()),
        }
    }

    fn delete_instance(
        &self,
        object: &MaasMachine,
        owner_id: &str,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        // Otherwise an allocation in progress would leak its machine.
        if cx.is_action_running(&ActionKey::new(format_action_key(owner_id))) {
            return Err(ReconcileError::waiting("a request to MAAS to finish"));
        } else if !is_create_requested(object) && object.spec.provider_id.is_none() {
            return Ok(());
        }
        match self.find_host(object, cx)? {
            // A machine that upstream allocated is queried by system ID, so the query still returns
            // it after a failed release.
            (query, Some(host)) if query.agent_name.is_empty() && host.has_failed_release() => {
                wait_for_shutdown(object, query, cx)
            }
            (query, Some(host)) => {
                // This machine may be the last resource that can verify a rotated key.
                query.region.fingerprint.store_on_object(object, cx);
                self.wait_for_dns_removal(object, cx)?;
                Err(release_host(&query, &host, owner_id, cx))
            }
            (_, None) if object.spec.provider_id.is_none() => wait_for_pending_create(object, cx),
            (query, None) => wait_for_shutdown(object, query, cx),
        }
    }

    fn get_provider_id(object: &MaasMachine) -> Option<&str> {
        object.spec.provider_id.as_deref()
    }

    fn set_provider_id(MaasMachine { spec, .. }: &mut MaasMachine, provider_id: &str) {
        if let Some((zone, system_id)) = provider_id
            .strip_prefix("maas:///")
            .and_then(|path| path.rsplit_once('/'))
        {
            spec.failure_domain = zone.into();
            spec.system_id = system_id.into();
        }
        spec.provider_id = Some(provider_id.into());
    }

    fn set_provisioned_status(MaasMachine { status, .. }: &mut MaasMachine, instance: &Instance) {
        status.ready = true;
        status.initialization.provisioned = Some(true);
        status.addresses.clone_from(&instance.addresses);
    }

    fn set_provider_status(
        &self,
        object: &mut MaasMachine,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Some(host) = self.find_host(object, cx)?.1 else {
            return Ok(());
        };
        let status = &mut object.status;
        status.machine_powered = !host.is_off();
        status.hostname = host.hostname;
        status.machine_state = host.status_name;
        if let Some(cluster) = cx
            .get_cluster_by_label(object)?
            .filter(|_| object.metadata.label(label::CONTROL_PLANE).is_some())
        {
            let record = get_dns_record(&self.0, &cluster, cx)?;
            let is_attached = record.is_some_and(|record| {
                host.ip_addresses
                    .iter()
                    .any(|address| record.contains_address(address))
            });
            object.status.dns_attached = is_attached;
            cx.set_condition(
                object,
                Condition::new(
                    "DNSAttached",
                    is_attached,
                    if is_attached {
                        "Attached"
                    } else {
                        "NotAttached"
                    },
                ),
            );
        }
        Ok(())
    }
}

/// Uses a separate action key, because the provisioning key may be in backoff after a failure.
fn release_host(
    query: &HostQuery,
    host: &Host,
    owner_id: &str,
    cx: &mut ReconcileContext,
) -> ReconcileError {
    mutations::build_release(query, host)
        .run_until_observed(format!("{}/release", format_action_key(owner_id)), cx)
}

/// Waits until a released machine is powered off. Until then its kubelet can register a Node, which
/// would outlive the Machine.
fn wait_for_shutdown(
    object: &MaasMachine,
    HostQuery {
        region, system_id, ..
    }: HostQuery,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let Some(system_id) = system_id else {
        return Ok(());
    };
    let (hostname, status_name) = match cx.run_query(ReleaseQuery { region, system_id })?? {
        ReleaseState::Complete => return Ok(()),
        ReleaseState::PoweringOff => {
            return Err(ReconcileError::waiting("MAAS to power the machine off"));
        }
        ReleaseState::Failed {
            hostname,
            status_name,
        } => (hostname, status_name),
    };
    // The release cleared the agent name, which proved ownership, so it is not repeated.
    let cause = format!(
        "MAAS failed to release {hostname}: its status is {status_name}, and it may still be running"
    );
    let fix = "repair the BMC or power off the machine, then release the machine in MAAS or mark it as broken";
    match cx
        .get_cluster_by_label(object)?
        .filter(|cluster| !cluster.is_deleting())
    {
        // A failed BMC must not prevent the remediation of its own machine.
        Some(cluster) => {
            cx.record_warning_event(
                cluster.as_ref(),
                "ReleaseFailed",
                &format!("{cause}; {fix}"),
            );
            Ok(())
        }
        None => Err(ReconcileError::blocked(RELEASE_FAILED, cause, fix)),
    }
}

/// Lists the IP addresses of `host`, those in the cluster's endpoint subnet first, then its names.
fn list_addresses(
    host: &Host,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<Vec<MachineAddress>, ReconcileError> {
    use AddressKind::{ExternalDNS, ExternalIP, Hostname, InternalDNS, InternalIP};
    let maas_cluster = get_maas_cluster(cluster, cx)?;
    let subnet = maas_cluster
        .metadata
        .annotation(ENDPOINT_SUBNET_ANNOTATION)
        .and_then(|range| range.parse::<IpNet>().ok());
    let mut ip_addresses: Vec<IpAddr> = host
        .ip_addresses
        .iter()
        .filter_map(|text| Some(text.parse::<DialAddress>().ok()?.ip()))
        .collect();
    ip_addresses.sort_by_key(|address| subnet.is_none_or(|subnet| !subnet.contains(address)));

    let mut addresses = Vec::new();
    for ip_address in ip_addresses {
        addresses.extend([ExternalIP, InternalIP].map(|kind| MachineAddress {
            kind,
            address: ip_address.to_string(),
        }));
    }
    for (kind, name) in [
        (Hostname, &host.hostname),
        (ExternalDNS, &host.fqdn),
        (InternalDNS, &host.fqdn),
    ] {
        if !name.is_empty() {
            addresses.push(MachineAddress {
                kind,
                address: name.clone(),
            });
        }
    }
    Ok(addresses)
}
