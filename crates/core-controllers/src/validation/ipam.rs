//! Validates the kinds of the IPAM contract.

use capyard_controller_util::validation::check_ip_address;
use std::net::IpAddr;

use capyard_api::ipam;
use capyard_manifest::{ObjectKey, ValidationContext};

pub(super) fn check_address_claim(_: &ipam::IPAddressClaim, context: &mut ValidationContext) {
    context.check_immutable("spec", "create another claim");
}

pub(super) fn check_allocated_address(
    ipam::IPAddress { spec, .. }: &ipam::IPAddress,
    context: &mut ValidationContext,
) {
    context.check_immutable(
        "spec",
        "delete the IPAddressClaim, and create the claim again",
    );
    check_ip_address(context, "spec.address");
    check_ip_address(context, "spec.gateway");
    if spec
        .address
        .parse::<IpAddr>()
        .is_ok_and(|address| address.is_ipv4())
        && spec.prefix > 32
    {
        let message = format!(
            "an IPv4 address cannot have the prefix length {}",
            spec.prefix
        );
        context.report_invalid("spec.prefix", message, "set spec.prefix to at most 32");
    }
    let claim = context
        .objects
        .find(&ObjectKey::for_resource::<ipam::IPAddressClaim>(
            context.namespace(),
            &spec.claim_ref.name,
        ));
    if let Some(claim) =
        claim.filter(|claim| claim.get("spec.poolRef") != context.subject.get("spec.poolRef"))
    {
        let message = format!("{} refers to another pool", claim.document.display_name());
        context.report_invalid("spec.poolRef", message, "copy the claim's spec.poolRef");
    }
}
