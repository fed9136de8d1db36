//! The defaulters and validation rules of the provider's kinds.

use capyard_findings::Finding;
use capyard_manifest::{Scheme, ValidationContext};
use capyard_provider_sdk::preserve_tracking_annotations;

use crate::api::{ExampleCluster, ExampleMachine, ExampleMachineTemplate};
use crate::codes::INSTANCE_TYPE_UNKNOWN;

const INSTANCE_TYPES: [&str; 2] = ["small", "large"];

pub(crate) fn register_rules(scheme: &mut Scheme) {
    scheme.add_defaulter(preserve_tracking_annotations::<ExampleCluster>);
    scheme.add_defaulter(preserve_tracking_annotations::<ExampleMachine>);
    scheme.add_validator(|machine: &ExampleMachine, context| {
        check_instance_type(&machine.spec.instance_type, "spec.instanceType", context);
    });
    scheme.add_validator(|template: &ExampleMachineTemplate, context| {
        let instance_type = &template.spec.template.spec.instance_type;
        check_instance_type(instance_type, "spec.template.spec.instanceType", context);
    });
}

fn check_instance_type(instance_type: &str, path: &str, context: &mut ValidationContext) {
    if !INSTANCE_TYPES.contains(&instance_type) {
        let message = format!("the instance type {instance_type:?} does not exist");
        let help = format!("use one of: {}", INSTANCE_TYPES.join(", "));
        context.report(
            path,
            Finding::refusal(INSTANCE_TYPE_UNKNOWN, message).help(help),
        );
    }
}
