//! The defaulters and validation rules of the provider's kinds.

mod cluster;
mod common;
mod machine;
mod remediation;

use capyard_manifest::Scheme;
use capyard_provider_sdk::preserve_tracking_annotations;

use crate::api::{HCloudMachine, HetznerCluster};

pub(crate) fn register_rules(scheme: &mut Scheme) {
    scheme.add_defaulter(cluster::preserve_endpoint);
    scheme.add_defaulter(preserve_tracking_annotations::<HetznerCluster>);
    scheme.add_defaulter(preserve_tracking_annotations::<HCloudMachine>);
    scheme.add_validator(cluster::validate_cluster);
    scheme.add_validator(cluster::validate_cluster_template);
    scheme.add_validator(machine::validate_machine);
    scheme.add_validator(machine::validate_machine_template);
    scheme.add_validator(remediation::validate_remediation);
    scheme.add_validator(remediation::validate_remediation_template);
    scheme.add_contract_validator(machine::validate_template_consumer);
}
