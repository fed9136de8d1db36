//! A machine's address claims: an IPClaim for an IPPool, and Cluster API's IPAddressClaim for any
//! other pool.

use std::sync::Arc;

use capyard_api::conditions::names::READY;
use capyard_api::ipam::{self, ClaimSpec, IPAddressClaim};
use capyard_api::{ProviderRef, Resource};
use capyard_manifest::codes::INVALID_VALUE;
use capyard_runtime::{ReconcileContext, ReconcileError};

use super::ownership::{DATA_FINALIZER, build_owned_metadata, check_owner, delete_objects};
use crate::api::{BareMetalHost, IPAddress, IPClaim, IPClaimSpec, IPPool, Metal3Data, ObjectRef};
use crate::codes::POOL_EXHAUSTED;
use crate::controllers::pool::{
    AllocatedAddress, POOL_EXHAUSTED_REASON, is_exhaustion_message, is_ip_pool,
};

enum ClaimState {
    Allocated(AllocatedAddress),
    Pending,
    /// The pool has no free address. The value is the pool's message.
    Exhausted(String),
    /// The pool reports another error. The value is the pool's message.
    Failed(String),
}

/// Returns the address that `pool` has allocated to `data`, and creates the claim if it is missing.
pub(super) fn claim_address(
    pool: &ProviderRef,
    data: &Metal3Data,
    host: &BareMetalHost,
    cx: &mut ReconcileContext,
) -> Result<AllocatedAddress, ReconcileError> {
    let state = if is_ip_pool(pool) {
        ensure_ip_claim(pool, data, host, cx)?
    } else {
        ensure_ip_address_claim(pool, data, cx)?
    };
    let format_cause = |message: String| format!("{pool} cannot allocate an address: {message}");
    match state {
        ClaimState::Allocated(address) => Ok(address),
        ClaimState::Pending => Err(ReconcileError::waiting(format_args!(
            "an address from {pool}"
        ))),
        ClaimState::Exhausted(message) => Err(ReconcileError::blocked(
            POOL_EXHAUSTED,
            format_cause(message),
            "add a range to the pool, or delete a Machine; a rollout needs one spare address",
        )),
        ClaimState::Failed(message) => Err(ReconcileError::blocked(
            INVALID_VALUE,
            format_cause(message),
            "correct the pool's spec",
        )),
    }
}

fn ensure_ip_claim(
    pool_ref: &ProviderRef,
    data: &Metal3Data,
    host: &BareMetalHost,
    cx: &mut ReconcileContext,
) -> Result<ClaimState, ReconcileError> {
    let pool = cx.get_required::<IPPool>(data.namespace(), &pool_ref.name)?;
    // A `preAllocations` entry named `{host}-{pool}` pins an address to a host.
    let pinned_name = format!("{}-{}", host.name(), pool.name());
    let name = if pool.spec.pre_allocations.contains_key(&pinned_name) {
        pinned_name
    } else {
        format!("{}-{}", data.name(), pool.name())
    };
    let desired = IPClaim {
        metadata: build_owned_metadata(data, &name, Some(DATA_FINALIZER)),
        spec: IPClaimSpec {
            pool: ObjectRef::from_object(pool.as_ref()),
        },
        ..Default::default()
    };
    let claim = get_or_create_claim(desired, data, cx)?;
    if let Some(address) = cx.get::<IPAddress>(data.namespace(), &claim.status.address.name)? {
        return Ok(ClaimState::Allocated(AllocatedAddress::from(&address.spec)));
    }
    Ok(match claim.status.error_message.as_str() {
        "" => ClaimState::Pending,
        message if is_exhaustion_message(message) => ClaimState::Exhausted(message.into()),
        message => ClaimState::Failed(message.into()),
    })
}

fn ensure_ip_address_claim(
    pool_ref: &ProviderRef,
    data: &Metal3Data,
    cx: &mut ReconcileContext,
) -> Result<ClaimState, ReconcileError> {
    let desired = IPAddressClaim {
        metadata: build_owned_metadata(
            data,
            &format!("{}-{}", data.name(), pool_ref.name),
            Some(DATA_FINALIZER),
        ),
        spec: ClaimSpec {
            cluster_name: data.metadata.cluster_name().unwrap_or_default().into(),
            pool_ref: pool_ref.clone(),
        },
        ..Default::default()
    };
    let claim = get_or_create_claim(desired, data, cx)?;
    if let Some(address) =
        cx.get::<ipam::IPAddress>(data.namespace(), &claim.status.address_ref.name)?
    {
        return Ok(ClaimState::Allocated(AllocatedAddress::from(&address.spec)));
    }
    Ok(match claim.status.conditions.get(READY) {
        Some(ready) if ready.reason == POOL_EXHAUSTED_REASON => {
            ClaimState::Exhausted(format!("Exhausted: {}", ready.message_or_reason()))
        }
        _ => ClaimState::Pending,
    })
}

/// Returns the claim with the name of `desired`. If there is none, creates it and requeues.
fn get_or_create_claim<R: Resource>(
    desired: R,
    data: &Metal3Data,
    cx: &mut ReconcileContext,
) -> Result<Arc<R>, ReconcileError> {
    let Some(existing_claim) = cx.get::<R>(desired.namespace(), desired.name())? else {
        cx.create(&desired);
        return Err(ReconcileError::Requeue);
    };
    check_owner(existing_claim.as_ref(), data)?;
    Ok(existing_claim)
}

/// Deletes the claims of both kinds that `data` owns. Returns `Ok` once none remains.
pub(super) fn delete_address_claims(
    data: &Metal3Data,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let ip_claims = cx.list_owned::<IPClaim>(data)?;
    let ip_address_claims = cx.list_owned::<IPAddressClaim>(data)?;
    let ip_claims_result = delete_objects(&ip_claims, DATA_FINALIZER, cx);
    let ip_address_claims_result = delete_objects(&ip_address_claims, DATA_FINALIZER, cx);
    ip_claims_result.and(ip_address_claims_result)
}
