//! The kinds in `ipam.cluster.x-k8s.io`. The IPAM provider of the pool that an IPAddressClaim
//! references allocates an IPAddress for it.

use serde_json::json;

use crate::conditions::LegacyCondition;
use crate::conditions::legacy::update_legacy_conditions;
use crate::conditions::names::READY;
use crate::conversion::ConversionRule;
use crate::crd::CrdDefinition;
use crate::names::group;
use crate::{Conditions, Deprecated, ObjectMeta, ProviderRef, model, resource, v1beta1};

/// Returns the CRD definitions of IPAddressClaim and IPAddress.
pub fn build_crd_definitions() -> [CrdDefinition; 2] {
    let pool_ref_rules = || {
        [
            ConversionRule::atomic("poolRef"),
            ConversionRule::optional("poolRef.apiGroup"),
        ]
    };
    let local_ref_rules = |field| {
        [
            ConversionRule::atomic(field),
            ConversionRule::nested(
                field,
                [ConversionRule::schema_keyword("name", "default", json!(""))],
            ),
        ]
    };
    let address_rules = [
        ConversionRule::nested(
            "spec",
            pool_ref_rules()
                .into_iter()
                .chain(local_ref_rules("claimRef")),
        ),
        ConversionRule::optional("spec"),
    ];
    [
        CrdDefinition::for_resource::<IPAddressClaim>()
            .with_older_version(
                "v1beta1",
                v1beta1::build_object_rules(pool_ref_rules(), local_ref_rules("addressRef")),
            )
            .string_column("Pool", ".spec.poolRef.name")
            .string_column("Address", ".status.addressRef.name"),
        CrdDefinition::for_resource::<IPAddress>()
            .with_older_version("v1beta1", address_rules.into())
            .string_column("Address", ".spec.address")
            .string_column("Pool", ".spec.poolRef.name"),
    ]
}

/// A request for one IP address from a pool.
#[model]
pub struct IPAddressClaim {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: ClaimSpec,
    pub status: ClaimStatus,
}
resource!(IPAddressClaim, group::IPAM, "v1beta2", "ipaddressclaims", conditions_in conditions, update_legacy_status);

fn update_legacy_status(IPAddressClaim { status, .. }: &mut IPAddressClaim) {
    update_legacy_conditions(
        &mut status.deprecated.v1beta1.conditions,
        &status.conditions,
        &[(READY, &[READY])],
    );
}

/// The desired state of the IPAddressClaim.
#[model]
pub struct ClaimSpec {
    /// The name of the Cluster that the claim belongs to.
    #[field(len = 1..=63)]
    pub cluster_name: String,
    #[field(required)]
    pub pool_ref: ProviderRef,
}

/// The observed state of the IPAddressClaim.
#[model(non_empty)]
pub struct ClaimStatus {
    pub conditions: Conditions,
    /// The IPAddress that was allocated for the claim.
    pub address_ref: LocalRef,
    pub deprecated: Deprecated<LegacyClaimStatus>,
}

/// The v1beta1 status fields of an IPAddressClaim.
#[model]
pub struct LegacyClaimStatus {
    /// The conditions in the v1beta1 format.
    pub conditions: Vec<LegacyCondition>,
}

/// A reference to an object in the same namespace.
#[model]
pub struct LocalRef {
    /// The object's name.
    #[field(len = 1..=253)]
    pub name: String,
}

/// An IP address that a pool has allocated for an IPAddressClaim.
#[model]
pub struct IPAddress {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: AddressSpec,
}
resource!(IPAddress, group::IPAM, "v1beta2", "ipaddresses");

/// The allocated address and its subnet.
#[model]
pub struct AddressSpec {
    /// The IPAddressClaim that the address was allocated for.
    #[field(required)]
    pub claim_ref: LocalRef,
    #[field(required)]
    pub pool_ref: ProviderRef,
    /// The IP address.
    #[field(required, len = 1..=39)]
    pub address: String,
    /// The prefix length of the subnet.
    #[field(required, range = 0..=128)]
    pub prefix: i32,
    /// The gateway address of the subnet.
    #[field(len = 1..=39)]
    pub gateway: String,
}
