//! Validation of Clusters that use the local provider.

use capyard_api::{Cluster, FieldPath, Resource};
use capyard_manifest::ValidationContext;
use capyard_runtime::ReconcileError;
use ipnet::IpNet;

use crate::api::LocalCluster;
use crate::controllers::cluster::{POD_CIDR_FIELD, SERVICE_CIDR_FIELD, get_ipv4_range};

/// Reports a pod or Service CIDR list that is not a single IPv4 range.
pub(crate) fn validate_cidr_blocks(cluster: &Cluster, context: &mut ValidationContext) {
    let network = &cluster.spec.cluster_network;
    let is_local = context
        .subject
        .get_reference("spec.infrastructureRef")
        .is_some_and(|reference| reference.has_kind(&LocalCluster::KIND));
    for (ranges, field) in [
        (&network.pods, POD_CIDR_FIELD),
        (&network.services, SERVICE_CIDR_FIELD),
    ] {
        let are_valid_cidrs = ranges
            .cidr_blocks
            .iter()
            .all(|text| text.parse::<IpNet>().is_ok());
        if is_local
            && are_valid_cidrs
            && let Err(ReconcileError::Blocked(blocker)) = get_ipv4_range(ranges, field)
        {
            context.report_unsupported(
                FieldPath::from("spec.clusterNetwork").key(field.0),
                &blocker.cause,
                &blocker.fix,
            );
        }
    }
}
