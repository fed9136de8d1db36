//! The health conditions of the static pods and the Node label that kubeadm creates.

use capyard_api::names::label;
use capyard_api::{Cluster, Condition, Machine};
use capyard_control_plane::pods::{
    self, Component, build_node_unreachable_condition, is_node_reporting,
};
use capyard_runtime::{ReconcileContext, ReconcileError};

const LABELS_AND_TAINTS_SET: &str = "NodeKubeadmLabelsAndTaintsSet";

pub(crate) fn list_components(has_stacked_etcd: bool) -> impl Iterator<Item = Component> {
    pods::KUBERNETES_COMPONENTS
        .into_iter()
        .chain(has_stacked_etcd.then_some(pods::ETCD_COMPONENT))
}

pub(super) fn list_condition_types(has_stacked_etcd: bool) -> Vec<&'static str> {
    [LABELS_AND_TAINTS_SET]
        .into_iter()
        .chain(list_components(has_stacked_etcd).map(|(condition, _)| condition))
        .collect()
}

pub(super) fn get_conditions(
    cluster: &Cluster,
    machine: &Machine,
    has_stacked_etcd: bool,
    cx: &mut ReconcileContext,
) -> Result<Vec<Condition>, ReconcileError> {
    let node_name = machine.node_name().unwrap_or_default();
    let label_condition = match cx
        .get_workload_cluster(cluster)?
        .get_node(cx, node_name)?
        .filter(|node| is_node_reporting(node))
    {
        None => build_node_unreachable_condition(LABELS_AND_TAINTS_SET, node_name),
        Some(node) if node.metadata.label(label::NODE_CONTROL_PLANE).is_some() => {
            Condition::new(LABELS_AND_TAINTS_SET, true, "Set")
        }
        Some(_) => Condition::new(LABELS_AND_TAINTS_SET, false, "NotSet").with_message(format!(
            "The Node lacks the label {}",
            label::NODE_CONTROL_PLANE
        )),
    };
    Ok([label_condition]
        .into_iter()
        .chain(pods::get_pod_conditions(
            cluster,
            machine,
            list_components(has_stacked_etcd),
            cx,
        )?)
        .collect())
}
