//! Selects a free address for a claim.

use std::collections::BTreeSet;
use std::net::IpAddr;

use capyard_api::{ObjectMeta, StringMap};

use super::error::AllocationError;
use super::range::{AddressRange, AllocatedAddress, RangeError};
use crate::api::{IPPool, IPPoolStatus};

/// On a claim: the specific address that it requests.
pub(crate) const REQUESTED_ADDRESS_ANNOTATION: &str = "ipAddress";

/// The allocation state of one pool, for one reconcile.
pub(super) struct AddressAllocator<'a> {
    pub pool: &'a IPPool,
    /// The valid ranges of `spec.pools`.
    ranges: Vec<AddressRange>,
    /// The error of the first invalid range.
    pub range_error: Option<RangeError>,
    /// The addresses that have an address object, or get one in this reconcile.
    pub allocated: BTreeSet<IpAddr>,
    /// The addresses that `spec.preAllocations` or `status.indexes` reserves for a specific claim.
    pub reserved: BTreeSet<IpAddr>,
    /// Whether a claim that is being deleted still has an address.
    pub has_pending_release: bool,
    /// The new value of `status.indexes`.
    pub addresses_by_claim: StringMap,
}

impl<'a> AddressAllocator<'a> {
    pub(super) fn new(pool: &'a IPPool) -> Self {
        let mut parsed_ranges = pool
            .spec
            .pools
            .iter()
            .map(|range| AddressRange::parse(range, &pool.spec));
        Self {
            pool,
            ranges: parsed_ranges.clone().flatten().collect(),
            range_error: parsed_ranges.find_map(Result::err),
            allocated: BTreeSet::new(),
            reserved: pool
                .spec
                .pre_allocations
                .values()
                .filter_map(|ip| ip.parse().ok())
                .collect(),
            has_pending_release: false,
            addresses_by_claim: StringMap::new(),
        }
    }

    /// Allocates to `claim` the address recorded in `status.indexes`, or else its preallocated or
    /// requested address, or else a free one from the first range that has any. The search in each
    /// range starts at `start_offset`.
    ///
    /// `address_object_exists` receives an object name. It detects an allocation by another pool
    /// with the same `namePrefix`.
    pub(super) fn allocate_address(
        &mut self,
        claim: &ObjectMeta,
        start_offset: u128,
        mut address_object_exists: impl FnMut(&str) -> bool,
    ) -> Result<AllocatedAddress, AllocationError> {
        let IPPool { spec, status, .. } = self.pool;
        let mut is_free = |ip: IpAddr| {
            !self.allocated.contains(&ip)
                && !address_object_exists(&build_address_name(self.pool, &ip.to_string()))
        };
        let preallocated_address = spec.pre_allocations.get(&claim.name).map(String::as_str);
        let recorded_address = status
            .indexes
            .get(&claim.name)
            .and_then(|ip| self.find_range(ip))
            .filter(|(ip, _)| is_free(*ip));

        let (ip, range) = match (
            recorded_address,
            preallocated_address.or(claim.annotation(REQUESTED_ADDRESS_ANNOTATION)),
        ) {
            (Some(recorded_address), _) => recorded_address,
            (None, Some(requested)) => match self.find_range(requested) {
                Some((ip, range))
                    if is_free(ip)
                        && (preallocated_address.is_some() || !self.reserved.contains(&ip)) =>
                {
                    (ip, range)
                }
                Some(_) => return Err(AllocationError::AddressInUse(requested.into())),
                None => return Err(AllocationError::AddressOutOfRange(requested.into())),
            },
            (None, None) => self
                .ranges
                .iter()
                .flat_map(|range| {
                    range
                        .iter_addresses(start_offset)
                        .map(move |ip| (ip, range))
                })
                .find(|(ip, _)| !self.reserved.contains(ip) && is_free(*ip))
                .ok_or_else(|| self.build_no_address_error())?,
        };
        let allocation = range.build_allocation(ip);
        self.allocated.insert(ip);
        self.addresses_by_claim
            .insert(claim.name.clone(), allocation.address.clone());
        Ok(allocation)
    }

    /// Sets `capacity`, `capacityCapped` and `availableIPCount` in `status`.
    pub(super) fn set_address_counts(&self, status: &mut IPPoolStatus) {
        let address_counts = self.ranges.iter().map(AddressRange::count_addresses);
        let capacity = i64::try_from(address_counts.fold(0, u128::saturating_add)).ok();
        let used_count = self
            .allocated
            .union(&self.reserved)
            .filter(|ip| self.ranges.iter().any(|range| range.is_allocatable(**ip)))
            .count();
        let is_valid = self.range_error.is_none();
        status.capacity = is_valid.then_some(capacity.unwrap_or(i64::MAX));
        status.capacity_capped = is_valid && capacity.is_none();
        status.available_ip_count = capacity
            .filter(|_| is_valid)
            .map(|capacity| capacity - used_count as i64);
    }

    /// Parses `address`, and returns it with the first range in which it is allocatable.
    fn find_range(&self, address: &str) -> Option<(IpAddr, &AddressRange)> {
        let ip = address.parse().ok()?;
        self.ranges
            .iter()
            .find(|range| range.is_allocatable(ip))
            .map(|range| (ip, range))
    }

    fn build_no_address_error(&self) -> AllocationError {
        if self.has_pending_release {
            AllocationError::ReleasePending
        } else if let Some(error) = &self.range_error {
            AllocationError::InvalidRange(error.message.clone())
        } else {
            AllocationError::Exhausted {
                address_count: self.allocated.union(&self.reserved).count(),
            }
        }
    }
}

/// Returns upstream's name for the address object of `ip`. The name is deterministic, so the API
/// server rejects a second object for the same address.
pub(super) fn build_address_name(pool: &IPPool, ip: &str) -> String {
    format!("{}-{}", pool.spec.name_prefix, ip.replace(['.', ':'], "-"))
        .trim_end_matches('-')
        .into()
}
