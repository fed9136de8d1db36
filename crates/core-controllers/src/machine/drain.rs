//! Drains a Node through the eviction API, so that PodDisruptionBudgets are respected.

use std::sync::Arc;

use capyard_api::builtin::{Namespace, Node, PersistentVolume, Pod};
use capyard_api::conditions::{ListMessage, format_name_list};
use capyard_api::names::label;
use capyard_api::{
    Cluster, ConditionStatus, DrainBehavior, DrainConfig, LabelSelector, Machine, MachineDrainRule,
    Resource, StringMap,
};
use capyard_findings::Failure;
use capyard_kube_client::{ApiError, KubeClient, ObjectRef};
use capyard_runtime::{
    Action, ActionKey, ActionState, ReconcileContext, ReconcileError, WorkloadCluster,
};

pub(super) const DRAINING: &str = "DrainingNode";

/// Cordons `node` and evicts its pods, in ascending drain order. Waits until they have terminated.
pub(super) fn drain_node(
    machine: &Machine,
    cluster: &Cluster,
    workload: &WorkloadCluster,
    node: &Node,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    workload.patch(cx, node, |node| node.spec.unschedulable = true);
    let mut rules = cx.list_in_namespace::<MachineDrainRule>(machine.namespace())?;
    rules.retain(|rule| applies_to_machine(rule, machine, cluster));
    let is_unreachable = is_node_unreachable(node);

    let mut remaining_pods = Vec::new();
    for pod in workload.list_pods_on_node(cx, node)? {
        let namespace = if rules.is_empty() {
            None
        } else {
            workload.get::<Namespace>(cx, "", pod.namespace())?
        };
        let drain_config = get_drain_config(
            &pod,
            &namespace
                .map(|namespace| namespace.metadata.labels.clone())
                .unwrap_or_default(),
            &rules,
        );
        let is_done = match drain_config.behavior {
            DrainBehavior::Skip => true,
            DrainBehavior::WaitCompleted => pod.has_finished() || is_unreachable,
            DrainBehavior::Drain => pod.is_deleting() && is_unreachable,
        };
        if !is_done {
            remaining_pods.push((drain_config, pod));
        }
    }

    remaining_pods.sort_by_key(|(drain_config, _)| drain_config.order.unwrap_or(0));
    let mut batches = remaining_pods
        .chunk_by(|(left, _), (right, _)| left.order.unwrap_or(0) == right.order.unwrap_or(0));
    batches.try_for_each(|batch| evict_pods(batch, workload, node, cx))
}

/// Evicts each of `pods` whose behavior is `Drain`, and waits for all of them to terminate.
fn evict_pods(
    pods: &[(DrainConfig, Arc<Pod>)],
    workload: &WorkloadCluster,
    node: &Node,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let (mut remaining_pods, mut eviction_errors) = (Vec::new(), Vec::new());
    for (drain_config, pod) in pods {
        let name = format_pod_name(pod);
        if drain_config.behavior == DrainBehavior::Drain && !pod.is_deleting() {
            let evict = EvictPod {
                api: workload.client(),
                pod: ObjectRef::from_object(pod.as_ref()),
            };
            match cx.start_action(
                ActionKey::new(format!("evict/{:?}/{name}/{}", evict.api, pod.metadata.uid)),
                evict,
            ) {
                ActionState::Done(PodExisted(false)) => continue,
                ActionState::Failed(failure) => {
                    eviction_errors.push(format!("{name}: {}", failure.cause()))
                }
                _ => {}
            }
        }
        remaining_pods.push(name);
    }
    eviction_errors.truncate(3);
    match format_name_list(remaining_pods) {
        pods if pods.is_empty() => Ok(()),
        pods => Err(ReconcileError::waiting_with_reason(
            DRAINING,
            ListMessage {
                heading: format!("pod {pods} to be evicted from Node {}", node.name()),
                items: eviction_errors,
            },
        )),
    }
}

/// Returns whether the kubelet has stopped reporting. Pod termination and volume unmounts are then
/// never confirmed.
fn is_node_unreachable(node: &Node) -> bool {
    node.condition("Ready")
        .is_some_and(|ready| ready.status == ConditionStatus::Unknown)
}

/// Lists the volumes attached to `node`, except those of pods that the drain skips.
pub(super) fn list_volumes_to_detach(
    workload: &WorkloadCluster,
    node: &Node,
    cx: &mut ReconcileContext,
) -> Result<Vec<String>, ReconcileError> {
    if is_node_unreachable(node) || node.status.volumes_attached.is_empty() {
        return Ok(Vec::new());
    }
    Ok(list_unused_volumes(
        node,
        &workload.list_pods_on_node(cx, node)?,
        &workload.list_all(cx)?,
    ))
}

fn list_unused_volumes(
    node: &Node,
    pods: &[Arc<Pod>],
    volumes: &[Arc<PersistentVolume>],
) -> Vec<String> {
    let is_used = |volume: &&Arc<PersistentVolume>| {
        let claim = &volume.spec.claim_ref;
        let remaining_pods = pods
            .iter()
            .filter(|pod| !pod.is_deleting() && pod.namespace() == claim.namespace);
        remaining_pods
            .flat_map(|pod| &pod.spec.volumes)
            .any(|volume| volume.persistent_volume_claim.claim_name == claim.name)
    };
    let used_names: Vec<_> = volumes
        .iter()
        .filter(is_used)
        .map(|volume| volume.attached_name())
        .collect();
    node.status
        .volumes_attached
        .iter()
        .map(|volume| volume.name.clone())
        .filter(|name| !used_names.contains(name))
        .collect()
}

fn format_pod_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace(), pod.name())
}

fn matches_selector(selector: &Option<LabelSelector>, labels: &StringMap) -> bool {
    selector
        .as_ref()
        .is_none_or(|selector| selector.matches(labels))
}

fn applies_to_machine(rule: &MachineDrainRule, machine: &Machine, cluster: &Cluster) -> bool {
    let entries = &rule.spec.machines;
    entries.is_empty()
        || entries.iter().any(|entry| {
            matches_selector(&entry.selector, &machine.metadata.labels)
                && matches_selector(&entry.cluster_selector, &cluster.metadata.labels)
        })
}

/// Returns how to drain `pod`. Its owner and its drain label override `rules`, of which the first
/// match by name applies.
fn get_drain_config(
    pod: &Pod,
    namespace_labels: &StringMap,
    rules: &[Arc<MachineDrainRule>],
) -> DrainConfig {
    let metadata = &pod.metadata;
    let is_bound_to_node = metadata.annotation("kubernetes.io/config.mirror").is_some()
        || metadata
            .controller()
            .is_some_and(|owner| owner.kind == "DaemonSet");
    let applies_to_pod = |rule: &&Arc<MachineDrainRule>| {
        let entries = &rule.spec.pods;
        entries.is_empty()
            || entries.iter().any(|entry| {
                matches_selector(&entry.selector, &metadata.labels)
                    && matches_selector(&entry.namespace_selector, namespace_labels)
            })
    };
    let behavior = match metadata
        .label(label::DRAIN)
        .map(str::to_lowercase)
        .as_deref()
    {
        _ if is_bound_to_node => DrainBehavior::Skip,
        Some("skip") => DrainBehavior::Skip,
        Some("wait-completed") => DrainBehavior::WaitCompleted,
        _ => {
            return rules
                .iter()
                .find(applies_to_pod)
                .map(|rule| rule.spec.drain.clone())
                .unwrap_or_default();
        }
    };
    DrainConfig {
        behavior,
        order: None,
    }
}

struct EvictPod {
    api: KubeClient,
    pod: ObjectRef,
}

/// Whether the API server found the pod. If not, it is deleted, even if it is still cached.
#[derive(Clone)]
struct PodExisted(bool);

impl Action for EvictPod {
    type Output = PodExisted;

    async fn run(self) -> Result<PodExisted, Failure> {
        self.api
            .evict_pod(&self.pod)
            .await
            .map(PodExisted)
            .map_err(|error| match error {
                // The status cause names the PodDisruptionBudget, and the status message does not.
                ApiError::Status(status) => Failure::Transient(
                    status
                        .causes
                        .into_iter()
                        .next()
                        .map_or(status.message, |cause| cause.message),
                ),
                other => other.into(),
            })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn skips_volume_of_remaining_pod() {
        let attached_volumes =
            ["a", "b"].map(|handle| json!({ "name": format!("kubernetes.io/csi/disks^{handle}") }));
        let node =
            from_value(json!({ "status": { "volumesAttached": attached_volumes } })).unwrap();
        let volumes = ["a", "b"].map(
            |name| json!({ "spec": { "claimRef": { "name": name }, "csi": { "driver": "disks", "volumeHandle": name } } }),
        );
        let pod = json!({ "spec": { "volumes": [{ "persistentVolumeClaim": { "claimName": "a" } }, {}] } });
        let unused_volumes = list_unused_volumes(
            &node,
            &[from_value(pod).unwrap()],
            &volumes.map(|volume| from_value(volume).unwrap()),
        );
        assert_eq!(unused_volumes, ["kubernetes.io/csi/disks^b"]);
    }

    #[test]
    fn pod_label_and_owner_override_drain_rules() {
        let rule = json!({"spec": {
            "drain": {"behavior": "Drain", "order": 5},
            "pods": [{"selector": {"matchLabels": {"app": "db"}}, "namespaceSelector": {"matchLabels": {"team": "a"}}}],
        }});
        let rules = [Arc::new(from_value(rule).unwrap())];
        let get_behavior = |metadata: Value, team: &str| {
            let pod = from_value(json!({ "metadata": metadata })).unwrap();
            let config = get_drain_config(&pod, &[("team".into(), team.into())].into(), &rules);
            (config.behavior, config.order)
        };
        assert_eq!(
            get_behavior(json!({"labels": {"app": "db"}}), "a"),
            (DrainBehavior::Drain, Some(5))
        );
        assert_eq!(
            get_behavior(json!({"labels": {"app": "db"}}), "b"),
            (DrainBehavior::Drain, None)
        );
        assert_eq!(
            get_behavior(json!({"labels": {"app": "db", label::DRAIN: "Skip"}}), "a"),
            (DrainBehavior::Skip, None)
        );
        let daemon = json!({"labels": {"app": "db"}, "ownerReferences": [{"kind": "DaemonSet", "controller": true}]});
        assert_eq!(get_behavior(daemon, "a"), (DrainBehavior::Skip, None));
    }
}
