//! Upper limits on replica counts, for every kind that has one.

use capyard_api::json::iter_items;
use capyard_api::names::{annotation, group};
use capyard_api::{Cluster, FieldPath, Resource};
use capyard_findings::Finding;
use capyard_manifest::ValidationContext;
use capyard_manifest::codes::INPUT_TOO_LARGE;

/// Twice the 5,000 nodes that Kubernetes supports in one cluster.
const MAX_WORKER_REPLICAS: u64 = 10_000;
const MAX_CONTROL_PLANE_REPLICAS: u64 = 100;

pub(super) fn check_replica_limits(context: &mut ValidationContext) {
    let subject = context.subject;
    if subject.document.has_kind(&Cluster::KIND) {
        check_replicas(
            context,
            "spec.topology.controlPlane.replicas".into(),
            MAX_CONTROL_PLANE_REPLICAS,
        );
        for list in ["machineDeployments", "machinePools"] {
            let list = FieldPath::from("spec.topology.workers").key(list);
            for index in 0..iter_items(subject.get(&list)).len() {
                check_workers(
                    context,
                    &list.index(index),
                    list.index(index).key("replicas"),
                );
            }
        }
    } else if subject.document.group() == group::CONTROL_PLANE {
        check_replicas(context, "spec.replicas".into(), MAX_CONTROL_PLANE_REPLICAS);
    } else if subject.document.group() == group::CORE {
        check_workers(context, &FieldPath::default(), "spec.replicas".into());
    }
}

/// Checks the field `replicas`, and the autoscaler's minimum in the `metadata` below `parent`,
/// which is its default.
fn check_workers(context: &mut ValidationContext, parent: &FieldPath, replicas: FieldPath) {
    check_replicas(
        context,
        parent
            .join("metadata.annotations")
            .key(annotation::AUTOSCALER_MIN),
        MAX_WORKER_REPLICAS,
    );
    check_replicas(context, replicas, MAX_WORKER_REPLICAS);
}

fn check_replicas(context: &mut ValidationContext, path: FieldPath, limit: u64) {
    let value = context.subject.get_document_value(&path);
    if let Some(count) = value
        .as_u64()
        .or_else(|| value.as_str()?.parse().ok())
        .filter(|count| *count > limit)
    {
        let finding = Finding::refusal(
            INPUT_TOO_LARGE,
            format!("{count} replicas exceed the limit of {limit}"),
        );
        context.report(
            path,
            finding.help(format!("set the replica count to at most {limit}")),
        );
    }
}
