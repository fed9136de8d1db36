//! Propagates a Machine's labels, annotations and taints to its Node.

use std::sync::Arc;

use capyard_api::builtin::{Node, Taint};
use capyard_api::conditions::names::{UP_TO_DATE, reason};
use capyard_api::names::annotation::node as annotation;
use capyard_api::names::{OUTDATED_TAINT, UNINITIALIZED_TAINT, label};
use capyard_api::{Cluster, Machine, MachineTaint, Resource, StringMap, TaintPropagation};
use capyard_runtime::{ReconcileContext, ReconcileError, WorkloadCluster};

pub(super) fn reconcile_node(
    machine: &Machine,
    cluster: &Cluster,
    is_interruptible: bool,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let Some(provider_id) = &machine.spec.provider_id else {
        return Ok(());
    };
    let workload = cx.get_workload_cluster(cluster)?;
    if let Some(node) = find_machine_node(machine, provider_id, cluster, &workload, cx)? {
        workload.patch(cx, node.as_ref(), |node| {
            sync_node(machine, node);
            if is_interruptible {
                node.metadata
                    .labels
                    .insert(label::INTERRUPTIBLE.into(), String::new());
            }
        });
    }
    Ok(())
}

/// Finds the Node with `provider_id`, unless it belongs to a Machine that is being deleted. A
/// reused host keeps its provider ID, and its previous Node may still exist.
pub(super) fn find_machine_node(
    machine: &Machine,
    provider_id: &str,
    cluster: &Cluster,
    workload: &WorkloadCluster,
    cx: &mut ReconcileContext,
) -> Result<Option<Arc<Node>>, ReconcileError> {
    let Some(node) = workload.get_node_by_provider_id(cx, provider_id)? else {
        return Ok(None);
    };
    if machine.node_name().is_some()
        || node.metadata.creation_timestamp > machine.metadata.creation_timestamp
    {
        return Ok(Some(node));
    }
    let is_predecessor = |other: &Arc<Machine>| {
        other.is_deleting()
            && other.name() != machine.name()
            && other.spec.provider_id == machine.spec.provider_id
    };
    Ok((!cx
        .list_by_cluster::<Machine>(cluster)?
        .iter()
        .any(is_predecessor))
    .then_some(node))
}

fn sync_node(machine: &Machine, node: &mut Node) {
    let metadata = &mut node.metadata;
    let (source, owner) = (&machine.metadata, machine.metadata.controller());
    let owner_annotations = [
        (annotation::CLUSTER_NAME, Some(&machine.spec.cluster_name)),
        (annotation::CLUSTER_NAMESPACE, Some(&source.namespace)),
        (annotation::MACHINE, Some(&source.name)),
        (annotation::OWNER_KIND, owner.map(|owner| &owner.kind)),
        (annotation::OWNER_NAME, owner.map(|owner| &owner.name)),
    ];
    metadata.annotations.extend(
        owner_annotations
            .into_iter()
            .filter_map(|(key, value)| Some((key.into(), value?.clone()))),
    );

    let get_annotation = |key| metadata.annotation(key).map(str::to_owned);
    let (labels, annotations, taints) = (
        get_annotation(annotation::SYNCED_LABELS),
        get_annotation(annotation::SYNCED_ANNOTATIONS),
        get_annotation(annotation::SYNCED_TAINTS),
    );
    let synced_keys = [
        (
            annotation::SYNCED_LABELS,
            sync_map(&source.labels, &mut metadata.labels, labels, is_node_label),
        ),
        (
            annotation::SYNCED_ANNOTATIONS,
            sync_map(
                &source.annotations,
                &mut metadata.annotations,
                annotations,
                is_node_annotation,
            ),
        ),
        (
            annotation::SYNCED_TAINTS,
            sync_taints(&machine.spec.taints, &mut node.spec.taints, taints),
        ),
    ];
    metadata
        .annotations
        .extend(synced_keys.map(|(key, list)| (key.into(), list)));
    let taints = &mut node.spec.taints;
    let is_outdated = !machine.is_control_plane()
        && machine.status.conditions.is_false(UP_TO_DATE)
        && machine
            .status
            .conditions
            .get(UP_TO_DATE)
            .is_some_and(|condition| condition.reason != reason::UPDATING);
    taints.retain(|taint| {
        taint.key != UNINITIALIZED_TAINT && (is_outdated || taint.key != OUTDATED_TAINT)
    });
    if is_outdated && taints.iter().all(|taint| taint.key != OUTDATED_TAINT) {
        taints.push(Taint {
            key: OUTDATED_TAINT.into(),
            effect: "PreferNoSchedule".into(),
            ..Taint::default()
        });
    }
}

/// Copies the entries whose key passes `should_sync`, and removes the stale ones among the
/// comma-separated `previous_keys`. Returns the keys that it copied, in the same format.
fn sync_map(
    source: &StringMap,
    target: &mut StringMap,
    previous_keys: Option<String>,
    should_sync: fn(&str) -> bool,
) -> String {
    for key in previous_keys.unwrap_or_default().split(',') {
        target.remove(key);
    }
    let synced_entries: StringMap = source
        .iter()
        .filter(|(key, _)| should_sync(key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    let synced_keys = synced_entries.keys().cloned().collect::<Vec<_>>().join(",");
    target.extend(synced_entries);
    synced_keys
}

/// Like [`sync_map`], for taints. If `previous_keys` is `None`, the Node is new and also gets the
/// `OnInitialization` taints.
fn sync_taints(
    source: &[MachineTaint],
    target: &mut Vec<Taint>,
    previous_keys: Option<String>,
) -> String {
    let format_key = |taint: &Taint| format!("{}:{}", taint.key, taint.effect);
    let to_node = |taint: &MachineTaint| Taint {
        key: taint.key.clone(),
        value: taint.value.clone(),
        effect: format!("{:?}", taint.effect),
        time_added: None,
    };
    let is_always_propagated =
        |taint: &&MachineTaint| taint.propagation == TaintPropagation::Always;

    let is_removed = |taint: &Taint| {
        !source
            .iter()
            .any(|desired| format_key(&to_node(desired)) == format_key(taint))
    };
    target.retain(|taint| {
        !(is_removed(taint)
            && previous_keys
                .iter()
                .flat_map(|list| list.split(','))
                .any(|old| old == format_key(taint)))
    });
    for desired in source
        .iter()
        .filter(|taint| is_always_propagated(taint) || previous_keys.is_none())
        .map(to_node)
    {
        match target
            .iter_mut()
            .find(|taint| format_key(taint) == format_key(&desired))
        {
            Some(taint) => taint.value = desired.value,
            None => target.push(desired),
        }
    }
    source
        .iter()
        .filter(is_always_propagated)
        .map(|taint| format_key(&to_node(taint)))
        .collect::<Vec<_>>()
        .join(",")
}

/// Returns whether the label `key` is propagated. A kubelet may not set these labels on its own
/// Node.
fn is_node_label(key: &str) -> bool {
    key.starts_with("node-role.kubernetes.io/")
        || is_in_domain(key, "node-restriction.kubernetes.io")
        || is_node_annotation(key)
}

fn is_node_annotation(key: &str) -> bool {
    is_in_domain(key, "node.cluster.x-k8s.io")
}

fn is_in_domain(key: &str, domain: &str) -> bool {
    let rest = key
        .split('/')
        .next()
        .and_then(|prefix| prefix.strip_suffix(domain));
    rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn create_synced_pair() -> (Machine, Node) {
        let machine: Machine = from_value(json!({
            "metadata": {"name": "m", "labels": {"node-role.kubernetes.io/db": "", "a.node.cluster.x-k8s.io/b": "1", "pool": "x", "notnode.cluster.x-k8s.io/c": ""}},
            "spec": {
                "clusterName": "c", "bootstrap": {}, "infrastructureRef": {"apiGroup": "g", "kind": "K", "name": "m"},
                "taints": [
                    {"key": "always", "effect": "NoSchedule", "propagation": "Always"},
                    {"key": "once", "effect": "NoExecute", "propagation": "OnInitialization"},
                ],
            },
        }))
        .unwrap();
        let mut node: Node = from_value(json!({
            "metadata": {"labels": {"unmanaged": ""}},
            "spec": {"taints": [{"key": "unmanaged", "effect": "NoSchedule"}, {"key": UNINITIALIZED_TAINT, "effect": "NoSchedule"}]},
        }))
        .unwrap();
        sync_node(&machine, &mut node);
        (machine, node)
    }

    fn list_label_keys(node: &Node) -> Vec<&str> {
        node.metadata.labels.keys().map(String::as_str).collect()
    }

    fn list_taint_keys(node: &Node) -> Vec<&str> {
        node.spec
            .taints
            .iter()
            .map(|taint| taint.key.as_str())
            .collect()
    }

    #[test]
    fn propagates_labels_and_taints() {
        let (_, node) = create_synced_pair();
        assert_eq!(
            list_label_keys(&node),
            [
                "a.node.cluster.x-k8s.io/b",
                "node-role.kubernetes.io/db",
                "unmanaged"
            ]
        );
        assert_eq!(list_taint_keys(&node), ["unmanaged", "always", "once"]);
    }

    #[test]
    fn removes_only_stale_labels_and_taints() {
        let (mut machine, mut node) = create_synced_pair();
        node.spec.taints.retain(|taint| taint.key != "once");
        machine.spec.taints.remove(0);
        machine.metadata.labels.remove("node-role.kubernetes.io/db");
        sync_node(&machine, &mut node);
        assert_eq!(
            list_label_keys(&node),
            ["a.node.cluster.x-k8s.io/b", "unmanaged"]
        );
        assert_eq!(list_taint_keys(&node), ["unmanaged"]);
    }

    #[test]
    fn taints_node_while_machine_is_outdated() {
        let (mut machine, mut node) = create_synced_pair();
        for is_up_to_date in [false, true] {
            machine.status.conditions =
                [capyard_api::Condition::new(UP_TO_DATE, is_up_to_date, "")]
                    .into_iter()
                    .collect();
            sync_node(&machine, &mut node);
            let mut expected = vec!["unmanaged", "always", "once"];
            if !is_up_to_date {
                expected.push(OUTDATED_TAINT);
            }
            assert_eq!(list_taint_keys(&node), expected);
        }
    }
}
