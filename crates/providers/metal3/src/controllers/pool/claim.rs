//! The two kinds of claim that an IPPool handles, each with its own kind of address object.

use capyard_api::conditions::names::READY;
use capyard_api::ipam::{self, IPAddressClaim, LocalRef};
use capyard_api::{Condition, HasConditions, ObjectMeta, ProviderRef, Resource};
use capyard_runtime::ReconcileContext;

use super::error::AllocationError;
use super::range::AllocatedAddress;
use crate::api::{IPAM_GROUP, IPAddress, IPAddressSpec, IPClaim, IPPool, ObjectRef};

/// The reason of an IPAddressClaim's `Ready` condition when its pool has no free address.
pub(crate) const POOL_EXHAUSTED_REASON: &str = "PoolExhausted";

/// Metal3's IPClaim or Cluster API's IPAddressClaim.
pub(super) trait Claim: Resource {
    type Address: Resource;

    const FINALIZER: &str;
    const ADDRESS_FINALIZER: &str;

    /// Returns whether the claim references an IPPool in its own namespace.
    fn is_for_ip_pool(&self) -> bool;

    fn is_from_ip_pool(address: &Self::Address) -> bool;

    fn cluster_name(&self) -> Option<&str> {
        self.meta().cluster_name()
    }

    /// Returns the name of the claim that `address` belongs to, and its IP address.
    fn get_claim_name_and_ip(address: &Self::Address) -> (&str, &str);

    fn build_address(
        &self,
        metadata: ObjectMeta,
        pool: &IPPool,
        allocation: AllocatedAddress,
    ) -> Self::Address;

    /// Stores the name of the claim's address object, or the allocation error, in its status.
    fn set_result(&mut self, result: Result<&str, &AllocationError>, cx: &ReconcileContext);
}

pub(crate) fn is_ip_pool(pool: &ProviderRef) -> bool {
    pool.api_group == IPAM_GROUP && pool.kind == IPPool::KIND.name
}

impl Claim for IPClaim {
    type Address = IPAddress;

    const FINALIZER: &str = "ipclaim.ipam.metal3.io";
    const ADDRESS_FINALIZER: &str = "ipaddress.ipam.metal3.io";

    fn is_for_ip_pool(&self) -> bool {
        ["", self.namespace()].contains(&self.spec.pool.namespace.as_str())
    }

    fn is_from_ip_pool(_: &IPAddress) -> bool {
        true
    }

    fn get_claim_name_and_ip(address: &IPAddress) -> (&str, &str) {
        (&address.spec.claim.name, &address.spec.address)
    }

    fn build_address(
        &self,
        metadata: ObjectMeta,
        pool: &IPPool,
        allocation: AllocatedAddress,
    ) -> IPAddress {
        let AllocatedAddress {
            address,
            prefix,
            gateway,
            dns_servers,
        } = allocation;
        let claim = ObjectRef::from_object(self);
        let pool = ObjectRef::from_object(pool);
        IPAddress {
            metadata,
            spec: IPAddressSpec {
                claim,
                pool,
                address,
                prefix,
                gateway,
                dns_servers,
            },
        }
    }

    fn set_result(&mut self, result: Result<&str, &AllocationError>, _: &ReconcileContext) {
        self.status.address = match result {
            Ok(name) => ObjectRef {
                name: name.into(),
                namespace: self.namespace().into(),
                ..Default::default()
            },
            Err(_) => ObjectRef::default(),
        };
        self.status.error_message = result.err().map(ToString::to_string).unwrap_or_default();
    }
}

impl Claim for IPAddressClaim {
    type Address = ipam::IPAddress;

    const FINALIZER: &str = "ipam.metal3.io/ipaddressclaim";
    const ADDRESS_FINALIZER: &str = "ipam.metal3.io/ipaddress";

    fn is_for_ip_pool(&self) -> bool {
        is_ip_pool(&self.spec.pool_ref)
    }

    fn is_from_ip_pool(address: &ipam::IPAddress) -> bool {
        is_ip_pool(&address.spec.pool_ref)
    }

    fn cluster_name(&self) -> Option<&str> {
        Some(self.spec.cluster_name.as_str())
            .filter(|name| !name.is_empty())
            .or(self.metadata.cluster_name())
    }

    fn get_claim_name_and_ip(address: &ipam::IPAddress) -> (&str, &str) {
        (&address.spec.claim_ref.name, &address.spec.address)
    }

    fn build_address(
        &self,
        metadata: ObjectMeta,
        pool: &IPPool,
        allocation: AllocatedAddress,
    ) -> ipam::IPAddress {
        let AllocatedAddress {
            address,
            prefix,
            gateway,
            ..
        } = allocation;
        let claim_ref = LocalRef {
            name: self.name().into(),
        };
        let pool_ref = ProviderRef::from_object(pool);
        ipam::IPAddress {
            metadata,
            spec: ipam::AddressSpec {
                claim_ref,
                pool_ref,
                address,
                prefix,
                gateway,
            },
        }
    }

    fn set_result(&mut self, result: Result<&str, &AllocationError>, cx: &ReconcileContext) {
        self.status.address_ref.name = result.unwrap_or_default().into();
        let ready_condition = match result {
            Ok(_) => Condition::new(READY, true, "Ready"),
            Err(error @ AllocationError::Exhausted { .. }) => {
                Condition::new(READY, false, POOL_EXHAUSTED_REASON).with_message(error.to_string())
            }
            Err(error) => {
                Condition::new(READY, false, "AllocationFailed").with_message(error.to_string())
            }
        };
        cx.set_condition(self, ready_condition);
        self.update_legacy_status();
    }
}

impl From<&IPAddressSpec> for AllocatedAddress {
    fn from(spec: &IPAddressSpec) -> Self {
        let IPAddressSpec {
            address,
            prefix,
            gateway,
            dns_servers,
            ..
        } = spec.clone();
        Self {
            address,
            prefix,
            gateway,
            dns_servers,
        }
    }
}

impl From<&ipam::AddressSpec> for AllocatedAddress {
    fn from(spec: &ipam::AddressSpec) -> Self {
        Self {
            address: spec.address.clone(),
            prefix: spec.prefix,
            gateway: spec.gateway.clone(),
            dns_servers: Vec::new(),
        }
    }
}
