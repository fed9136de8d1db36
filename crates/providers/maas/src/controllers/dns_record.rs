//! Reconciles a cluster's DNS record. Only the MaasCluster's controller writes it, because each
//! write replaces all of its addresses.

use std::collections::BTreeSet;
use std::sync::Arc;

use capyard_api::conditions::names::{READY, reason};
use capyard_api::{Cluster, HasConditions, Resource};
use capyard_provider_sdk::codes::OWNER_CONFLICT;
use capyard_provider_sdk::credentials::clear_fingerprint;
use capyard_provider_sdk::{is_create_requested, mark_create_requested};
use capyard_runtime::{Query, ReconcileContext, ReconcileError};
use http::Method;

use crate::api::annotations::{DNS_RECORD_ANNOTATION, ENDPOINT_ADDRESS_ANNOTATION};
use crate::api::{MaasCluster, MaasMachine};
use crate::client::{ApiCall, ClientPool, DnsRecord, DnsRecordQuery, Form, Mutation};
use crate::codes::DOMAIN_UNKNOWN;
use crate::controllers::lookup::{build_host_query, get_maas_cluster};

/// Formats the key of the runtime action that writes the record of the cluster with `owner_id`.
pub(super) fn format_action_key(owner_id: &str) -> String {
    format!("maas/record/{owner_id}")
}

/// Reads the DNS record of `cluster`. Returns `None` if its MaasCluster manages no record.
pub(super) fn get_dns_record(
    clients: &ClientPool,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<Option<DnsRecord>, ReconcileError> {
    let object = get_maas_cluster(cluster, cx)?;
    let Some(name) = object.metadata.annotation(DNS_RECORD_ANNOTATION) else {
        return Ok(None);
    };
    let query = DnsRecordQuery {
        region: clients.open_for_cluster(&object, cx)?.0,
        name: name.into(),
    };
    Ok(Some(cx.run_query(query)??))
}

/// Creates or updates the record. Succeeds once it has the addresses that `machines`, the
/// provisioned control-plane machines, publish.
pub(super) fn reconcile_dns_record(
    object: &MaasCluster,
    owner_id: &str,
    query: &DnsRecordQuery,
    machines: &[Arc<MaasMachine>],
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let name = &query.name;
    let domain = &object.spec.dns_domain;
    let record = cx.run_query(query.clone())??;
    let desired_addresses = compute_desired_addresses(machines, &record);
    let mut mutation = match &record {
        DnsRecord::NoSuchDomain
            if name
                .split_once('.')
                .is_some_and(|(_, parent)| parent.eq_ignore_ascii_case(domain)) =>
        {
            return Err(ReconcileError::blocked(
                DOMAIN_UNKNOWN,
                format!("MAAS has no domain {domain}"),
                "create it under DNS in MAAS, or correct dnsDomain",
            ));
        }
        // The endpoint is a load balancer that the user manages.
        DnsRecord::NoSuchDomain | DnsRecord::Conflicting => return Ok(()),
        DnsRecord::Absent => {
            cx.set_annotation(object, DNS_RECORD_ANNOTATION, name);
            mark_create_requested(object, cx);
            let form = vec![
                ("fqdn", name.clone()),
                ("address_ttl", "10".into()),
                to_addresses_parameter(&desired_addresses),
            ];
            build_record_mutation(query, "create", Method::POST, "", form)
        }
        DnsRecord::Present { addresses, .. }
            if object.metadata.annotation(DNS_RECORD_ANNOTATION) != Some(name)
                && machines.is_empty()
                && !addresses.is_empty() =>
        {
            let cause = format!(
                "the DNS record {name} already has addresses that do not belong to this cluster"
            );
            let fix = "use another endpoint host, or remove the addresses from that record";
            return Err(ReconcileError::blocked(OWNER_CONFLICT, cause, fix));
        }
        DnsRecord::Present {
            id,
            addresses,
            has_empty_entries,
        } => {
            cx.set_annotation(object, DNS_RECORD_ANNOTATION, name);
            query.region.fingerprint.store_on_object(object, cx);
            if desired_addresses == *addresses && !has_empty_entries {
                return Ok(());
            }
            build_record_update(query, *id, &desired_addresses)
        }
    };
    // Add an address only while its machine is still allocated. After a release, MAAS would reserve
    // the address for the record, or may have assigned it to another user's machine.
    let is_added =
        |address: &str| desired_addresses.contains(address) && !record.contains_address(address);
    for machine in machines
        .iter()
        .filter(|machine| get_published_address(machine).is_some_and(is_added))
    {
        let host_query = build_host_query(query.region.clone(), machine);
        if let Some(system_id) = host_query.system_id.clone() {
            mutation.required_hosts.push((host_query, system_id));
        }
    }
    let error = mutation.run_until_observed(format_action_key(owner_id), cx);
    // If the first request is rejected, for example with a non-administrator's key, no resource
    // exists that could verify the next key.
    if matches!(error, ReconcileError::Blocked(_))
        && record == DnsRecord::Absent
        && machines.is_empty()
        && !object.status.ready
    {
        clear_fingerprint(object, cx);
    }
    Err(error)
}

fn get_published_address(machine: &MaasMachine) -> Option<&str> {
    machine
        .metadata
        .annotation(ENDPOINT_ADDRESS_ANNOTATION)
        .filter(|address| !address.is_empty())
}

fn has_failed(machine: &MaasMachine) -> bool {
    machine
        .conditions()
        .get(READY)
        .is_some_and(|ready| ready.reason == reason::FAILED)
}

/// Whether `machine` has failed or is powered off.
fn is_down(machine: &MaasMachine) -> bool {
    has_failed(machine)
        || (machine.status.machine_state == "Deployed" && !machine.status.machine_powered)
}

/// Returns the published addresses of `machines`. Machines that are down are included only if no
/// other has an address, and a failed one only if it is already in `record`.
fn compute_desired_addresses(
    machines: &[Arc<MaasMachine>],
    record: &DnsRecord,
) -> BTreeSet<String> {
    let (deleting_machines, active_machines): (Vec<_>, Vec<_>) = machines
        .iter()
        .map(Arc::as_ref)
        .partition(|machine| machine.is_deleting());

    let healthy_machines = active_machines
        .iter()
        .copied()
        .filter(|machine| !is_down(machine));
    let mut desired_addresses =
        BTreeSet::from_iter(healthy_machines.filter_map(get_published_address));
    if desired_addresses.is_empty() {
        for machine in &active_machines {
            if let Some(address) = get_published_address(machine)
                && (!has_failed(machine) || record.contains_address(address))
            {
                desired_addresses.insert(address);
            }
        }
    }
    // While a machine that upstream created has not published its address, any address in the
    // record may belong to it.
    let has_unknown_address = |machine: &&MaasMachine| {
        !is_create_requested(*machine)
            && machine
                .metadata
                .annotation(ENDPOINT_ADDRESS_ANNOTATION)
                .is_none()
            && !is_down(machine)
    };
    if let DnsRecord::Present { addresses, .. } = record
        && active_machines.iter().any(has_unknown_address)
    {
        let is_of_deleting_machine = |address: &str| {
            deleting_machines
                .iter()
                .flat_map(|machine| &machine.status.addresses)
                .any(|entry| entry.address == address)
        };
        desired_addresses.extend(
            addresses
                .iter()
                .map(String::as_str)
                .filter(|address| !is_of_deleting_machine(address)),
        );
    }
    desired_addresses.into_iter().map(Into::into).collect()
}

fn to_addresses_parameter(addresses: &BTreeSet<String>) -> (&'static str, String) {
    (
        "ip_addresses",
        Vec::from_iter(addresses.iter().cloned()).join(" "),
    )
}

/// Builds the mutation that replaces all addresses of the record with `addresses`.
pub(super) fn build_record_update(
    query: &DnsRecordQuery,
    record_id: i64,
    addresses: &BTreeSet<String>,
) -> Mutation {
    build_record_mutation(
        query,
        "update",
        Method::PUT,
        &format!("{record_id}/"),
        vec![to_addresses_parameter(addresses)],
    )
}

pub(super) fn build_record_deletion(query: &DnsRecordQuery, record_id: i64) -> Mutation {
    build_record_mutation(
        query,
        "delete",
        Method::DELETE,
        &format!("{record_id}/"),
        Vec::new(),
    )
}

/// `path` is relative to `dnsresources/`, and `verb` names the operation in messages.
fn build_record_mutation(
    query: &DnsRecordQuery,
    verb: &str,
    method: Method,
    path: &str,
    form: Form,
) -> Mutation {
    let call = ApiCall {
        method,
        path: format!("dnsresources/{path}"),
        form,
    };
    Mutation::new(
        &query.region,
        format!("{verb} the DNS record {}", query.name),
        call,
        query.query_key(),
    )
}
