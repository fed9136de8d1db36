//! The IPPool controller, which allocates one address to each claim and no address twice.
//!
//! One reconcile handles all claims of a pool, and a change to any claim requeues the pool. An
//! address is recorded in `status.indexes` before its object is created, so it stays reserved if
//! the response to the create is lost.

mod allocations;
mod allocator;
mod claim;
mod error;
mod range;

use capyard_api::conditions::format_name_list;
use capyard_api::ipam::{self, IPAddressClaim};
use capyard_api::{Cluster, Resource};
use capyard_controller_util::ownership::ensure_cluster_metadata;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError};

use self::allocations::Allocations;
use self::allocator::AddressAllocator;
pub(crate) use self::allocator::REQUESTED_ADDRESS_ANNOTATION;
pub(crate) use self::claim::{POOL_EXHAUSTED_REASON, is_ip_pool};
pub(crate) use self::error::is_exhaustion_message;
pub(crate) use self::range::{AddressRange, AllocatedAddress, RangeError};
use crate::api::{IPAddress, IPClaim, IPPool};

const FINALIZER: &str = "ippool.ipam.metal3.io";

pub(crate) struct IPPoolReconciler;

impl Controller for IPPoolReconciler {
    type Object = IPPool;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default()
            .adopt::<IPPool>()
            .patch::<IPClaim>()
            .patch_status::<IPClaim>()
            .manage::<IPAddress>()
            .patch::<IPAddressClaim>()
            .patch_status::<IPAddressClaim>()
            .manage::<ipam::IPAddress>()
            .watch_with_predicate::<Cluster>()
    }

    fn reconcile(&self, pool: &IPPool, cx: &mut ReconcileContext) -> Result<(), ReconcileError> {
        let cluster = cx.get::<Cluster>(pool.namespace(), &pool.spec.cluster_name)?;
        cx.ensure_not_paused(cluster.as_deref(), pool)?;
        let metal3_allocations = Allocations::<IPClaim>::load(pool, cx)?;
        let capi_allocations = Allocations::<IPAddressClaim>::load(pool, cx)?;
        match cluster {
            _ if pool.is_deleting() => {}
            Some(cluster) => ensure_cluster_metadata(cx, pool, &cluster, FINALIZER),
            None => cx.add_finalizer(pool, FINALIZER),
        }

        let mut allocator = AddressAllocator::new(pool);
        metal3_allocations.mark_used_addresses(&mut allocator);
        capi_allocations.mark_used_addresses(&mut allocator);
        let metal3_results = metal3_allocations.allocate_pending_addresses(&mut allocator, cx)?;
        let capi_results = capi_allocations.allocate_pending_addresses(&mut allocator, cx)?;
        let now = cx.now();
        cx.patch_status(pool, |IPPool { status, .. }| {
            if status.indexes != allocator.addresses_by_claim {
                status.indexes.clone_from(&allocator.addresses_by_claim);
                status.last_updated = Some(now);
            }
            allocator.set_address_counts(status);
        });
        metal3_allocations.apply_results(pool, metal3_results, cx);
        capi_allocations.apply_results(pool, capi_results, cx);

        if !pool.is_deleting() {
            return match allocator.range_error {
                Some(error) => Err(ReconcileError::blocked(
                    INVALID_VALUE,
                    error.message,
                    error.fix,
                )),
                None => Ok(()),
            };
        }
        let claim_names = format_name_list(
            metal3_allocations
                .list_bound_claims()
                .chain(capi_allocations.list_bound_claims()),
        );
        if !claim_names.is_empty() {
            return Err(ReconcileError::waiting(format_args!(
                "the claims {claim_names} to be deleted"
            )));
        }
        cx.remove_finalizer(pool, FINALIZER);
        Ok(())
    }
}
