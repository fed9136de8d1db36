//! The validation rules of ClusterClasses and of Clusters with a topology.

mod class;
mod cluster;
mod compatibility;
mod definitions;
mod desired_state;
mod patches;
mod settings;
mod sources;
mod versions;

use capyard_go_template::budget::with_shared_budget;
use capyard_manifest::{Scheme, ValidationContext};

pub(crate) fn register(scheme: &mut Scheme) {
    scheme
        .add_validator(|class, context| with_shared_budget(|| class::check_class(class, context)));
    scheme.add_validator(|cluster, context| {
        with_shared_budget(|| cluster::check_cluster(cluster, context))
    });
    scheme.add_contract_validator(check_runtime_extension);
}

fn check_runtime_extension(context: &mut ValidationContext) {
    if context.subject.document.group() == "runtime.cluster.x-k8s.io" {
        let message = "capyard does not call runtime extensions: external patches, lifecycle hooks and in-place update hooks";
        context.report_unsupported(
            "kind",
            message,
            "use inline patches, and the annotations that block an upgrade or a deletion",
        );
    }
}
