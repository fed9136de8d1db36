//! The cache indexes on the references between Metal3's objects.

use capyard_api::ipam;
use capyard_kube_client::raw_json::RawObject;
use capyard_runtime::{FieldIndex, Registry};

use crate::api::{BareMetalHost, IPAddress, IPClaim, Metal3Data};

/// Hosts by `spec.consumerRef.name`. A host that has a BMC and no consumer has the empty value.
pub(crate) const CONSUMER: FieldIndex = FieldIndex::new("consumer", |spec| {
    get_referenced_name(spec, "consumerRef").or_else(|| spec.get_text("bmc").map(|_| String::new()))
});
/// Claims and addresses by pool: `spec.pool` in Metal3's kinds, `spec.poolRef` in Cluster API's.
pub(crate) const POOL: FieldIndex = FieldIndex::new("pool", |spec| {
    get_referenced_name(spec, "pool").or_else(|| get_referenced_name(spec, "poolRef"))
});
/// Metal3Data by `spec.claim.name`.
pub(crate) const CLAIM: FieldIndex =
    FieldIndex::new("claim", |spec| get_referenced_name(spec, "claim"));
/// Metal3Data by `spec.template.name`.
pub(crate) const TEMPLATE: FieldIndex =
    FieldIndex::new("template", |spec| get_referenced_name(spec, "template"));

fn get_referenced_name(spec: &RawObject, field: &str) -> Option<String> {
    spec.get_object(field).get("name")
}

pub(crate) fn register_indexes(registry: &mut Registry) {
    registry.add_field_index::<BareMetalHost>(CONSUMER);
    registry.add_field_index::<Metal3Data>(CLAIM);
    registry.add_field_index::<Metal3Data>(TEMPLATE);
    registry.add_field_index::<IPClaim>(POOL);
    registry.add_field_index::<IPAddress>(POOL);
    registry.add_field_index::<ipam::IPAddressClaim>(POOL);
    registry.add_field_index::<ipam::IPAddress>(POOL);
}
