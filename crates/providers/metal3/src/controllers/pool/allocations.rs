//! A pool's claims and their address objects: allocation, status updates and release.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use capyard_api::names::label;
use capyard_api::{Cluster, ObjectMeta, Resource};
use capyard_runtime::{ReconcileContext, ReconcileError};

use super::allocator::{AddressAllocator, build_address_name};
use super::claim::Claim;
use super::error::AllocationError;
use super::range::AllocatedAddress;
use crate::api::{AllocationStrategy, IPPool};
use crate::field_index;

/// The allocation result of each pending claim, by the claim's name.
type AllocationResults = BTreeMap<String, Result<AllocatedAddress, AllocationError>>;

/// Returns the offset in a range at which the search for a free address starts.
fn select_start_offset(pool: &IPPool, cx: &mut ReconcileContext) -> u128 {
    if pool.spec.allocation_strategy != Some(AllocationStrategy::Random) {
        return 0;
    }
    let hex_digits = cx.generate_random_string(32, "0123456789abcdef");
    u128::from_str_radix(&hex_digits, 16).unwrap_or_default()
}

/// A pool's claims of one kind, and their address objects.
pub(super) struct Allocations<C: Claim> {
    /// Sorted by creation time, oldest first.
    claims: Vec<Arc<C>>,
    /// Keyed by the claim's name.
    addresses: BTreeMap<String, Vec<Arc<C::Address>>>,
}

impl<C: Claim> Allocations<C> {
    pub(super) fn load(pool: &IPPool, cx: &mut ReconcileContext) -> Result<Self, ReconcileError> {
        let mut claims = cx.list_by_index::<C>(pool.namespace(), field_index::POOL, pool.name())?;
        claims.retain(|claim| claim.is_for_ip_pool());
        claims.sort_by_key(|claim| claim.meta().creation_timestamp);
        let mut addresses = BTreeMap::<_, Vec<_>>::new();
        for address in
            cx.list_by_index::<C::Address>(pool.namespace(), field_index::POOL, pool.name())?
        {
            if C::is_from_ip_pool(&address) {
                let (claim_name, _) = C::get_claim_name_and_ip(&address);
                addresses
                    .entry(claim_name.into())
                    .or_default()
                    .push(address);
            }
        }
        Ok(Self { claims, addresses })
    }

    /// Returns the names of the claims that have an address object.
    pub(super) fn list_bound_claims(&self) -> impl Iterator<Item = &str> {
        self.addresses.keys().map(String::as_str)
    }

    fn is_pending(&self, claim: &C) -> bool {
        !claim.is_deleting() && !self.addresses.contains_key(claim.name())
    }

    /// Tells `allocator` which addresses are allocated, reserved or about to be released.
    pub(super) fn mark_used_addresses(&self, allocator: &mut AddressAllocator) {
        for address in self.addresses.values().flatten() {
            let (claim_name, ip) = C::get_claim_name_and_ip(address);
            if let Ok(ip) = ip.parse::<IpAddr>() {
                allocator.allocated.insert(ip);
            }
            allocator
                .addresses_by_claim
                .insert(claim_name.into(), ip.into());
        }
        for claim in &self.claims {
            if self.is_pending(claim)
                && let Some(recorded_ip) = allocator.pool.status.indexes.get(claim.name())
                && let Ok(recorded_ip) = recorded_ip.parse::<IpAddr>()
            {
                allocator.reserved.insert(recorded_ip);
            }
            if claim.is_deleting() && self.addresses.contains_key(claim.name()) {
                allocator.has_pending_release = true;
            }
        }
    }

    /// Selects an address for each claim that has none and is not paused. It writes nothing.
    pub(super) fn allocate_pending_addresses(
        &self,
        allocator: &mut AddressAllocator,
        cx: &mut ReconcileContext,
    ) -> Result<AllocationResults, ReconcileError> {
        let namespace = allocator.pool.namespace();
        let mut results = AllocationResults::new();
        for claim in self.claims.iter().filter(|claim| self.is_pending(claim)) {
            let cluster = claim
                .cluster_name()
                .map_or(Ok(None), |name| cx.get::<Cluster>(namespace, name))?;
            // During a move, a paused claim can be created before its address object.
            if cluster.is_some_and(|cluster| cluster.is_paused()) || claim.meta().is_paused() {
                continue;
            }
            let result = if allocator.pool.is_deleting() {
                Err(AllocationError::PoolDeleting)
            } else {
                let start_offset = select_start_offset(allocator.pool, cx);
                allocator.allocate_address(claim.meta(), start_offset, |name| {
                    !matches!(cx.get::<C::Address>(namespace, name), Ok(None))
                })
            };
            results.insert(claim.name().into(), result);
        }
        Ok(results)
    }

    /// Creates the address objects in `results`, updates each claim's status, and deletes the
    /// address objects of deleted claims.
    pub(super) fn apply_results(
        &self,
        pool: &IPPool,
        mut results: AllocationResults,
        cx: &mut ReconcileContext,
    ) {
        let mut unclaimed_addresses = self.addresses.clone();
        for claim in self.claims.iter().map(Arc::as_ref) {
            let addresses = unclaimed_addresses.remove(claim.name()).unwrap_or_default();
            // Any other finalizer means that the claim's owner still uses the address.
            if claim.is_deleting()
                && claim
                    .meta()
                    .finalizers
                    .iter()
                    .all(|name| name == C::FINALIZER || name == "foregroundDeletion")
            {
                for address in &addresses {
                    Self::delete_address(address, cx);
                }
                cx.remove_finalizer(claim, C::FINALIZER);
                continue;
            }
            let address_name = match (addresses.first(), results.remove(claim.name())) {
                (Some(address), _) => Ok(address.name().to_owned()),
                (None, Some(result)) => {
                    result.map(|allocation| Self::create_address(claim, pool, allocation, cx))
                }
                (None, None) => continue,
            };
            let mut updated_claim = claim.clone();
            updated_claim.set_result(address_name.as_deref(), cx);
            cx.patch_status(claim, |claim| *claim = updated_claim);
        }
        // The garbage collector deletes an address object whose claim was deleted. Any other one
        // without a claim is kept, because its claim may not have been created yet.
        for address in unclaimed_addresses.values().flatten() {
            if address.is_deleting() || pool.is_deleting() {
                Self::delete_address(address, cx);
            }
        }
    }

    /// Creates the address object for `claim`, and returns its name.
    fn create_address(
        claim: &C,
        pool: &IPPool,
        allocation: AllocatedAddress,
        cx: &mut ReconcileContext,
    ) -> String {
        let name = build_address_name(pool, &allocation.address);
        let mut metadata =
            ObjectMeta::new(pool.namespace(), &name).with_owner(claim.to_owner_reference());
        if let Some(cluster_name) = claim.cluster_name() {
            metadata
                .labels
                .insert(label::CLUSTER_NAME.into(), cluster_name.into());
        }
        metadata.finalizers.push(C::ADDRESS_FINALIZER.into());
        cx.add_finalizer(claim, C::FINALIZER);
        cx.create(&claim.build_address(metadata, pool, allocation));
        name
    }

    fn delete_address(address: &C::Address, cx: &mut ReconcileContext) {
        cx.remove_finalizer(address, C::ADDRESS_FINALIZER);
        cx.delete(address);
    }
}
