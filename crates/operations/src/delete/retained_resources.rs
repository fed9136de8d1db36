//! Finds the provider resources that a workload cluster has created itself, such as volumes, and
//! its instances that have no Machine. Deleting the cluster does not delete them, and they are
//! still billed.

use capyard_api::Resource;
use capyard_api::builtin::Node;
use capyard_api::names::annotation;
use capyard_kube_client::{KubeClient, ListParams};
use capyard_runtime::Registry;
use futures::future::join_all;

use crate::fleet::{ClusterId, Fleet};

/// The provider resources that remain after one cluster is deleted.
pub struct RetainedResources {
    pub cluster_id: ClusterId,
    /// A description of each resource, or the reason why they cannot be listed.
    pub descriptions: Result<Vec<String>, String>,
}

/// Returns an entry for each of `cluster_ids` that has such resources, or whose provider query
/// fails.
pub async fn find_retained_resources(
    api: &KubeClient,
    registry: &Registry,
    fleet: &Fleet,
    cluster_ids: &[ClusterId],
) -> Vec<RetainedResources> {
    let queries = cluster_ids
        .iter()
        .map(|id| find_cluster_resources(api, registry, fleet, id));
    join_all(queries).await.into_iter().flatten().collect()
}

async fn find_cluster_resources(
    api: &KubeClient,
    registry: &Registry,
    fleet: &Fleet,
    id: &ClusterId,
) -> Option<RetainedResources> {
    let infrastructure = fleet.get_infrastructure(fleet.get_cluster(id)?)?;
    let workload = id.connect(api).await;
    let mut descriptions = Vec::new();
    if let Some(workload) = &workload
        && let Ok(nodes) = workload.list_as::<Node>(&ListParams::all(Node::KIND)).await
    {
        descriptions.extend(
            nodes
                .iter()
                .filter_map(|node| describe_unmanaged_node(fleet, node)),
        );
    }
    for diagnostics in &registry.diagnostics {
        match diagnostics
            .list_orphaned_resources(api, infrastructure, workload.as_ref())
            .await
        {
            Ok(resources) => descriptions.extend(resources),
            Err(error) => {
                return Some(RetainedResources {
                    cluster_id: id.clone(),
                    descriptions: Err(error.cause().into()),
                });
            }
        }
    }
    if descriptions.is_empty() {
        return None;
    }
    Some(RetainedResources {
        cluster_id: id.clone(),
        descriptions: Ok(descriptions),
    })
}

/// Describes `node` if it had a Machine and no object in `fleet` has its provider ID, as when it
/// was created after a restored backup. A MachinePool's provider deletes its own instances.
fn describe_unmanaged_node(fleet: &Fleet, node: &Node) -> Option<String> {
    let machine_name = node.metadata.annotation(annotation::node::MACHINE)?;
    let provider_id = node.spec.provider_id.as_str();
    let is_managed = node
        .metadata
        .annotation(annotation::node::LISTED_BY)
        .is_some()
        || fleet
            .iter()
            .any(|object| object.spec["providerID"] == provider_id);
    if is_managed || provider_id.is_empty() {
        return None;
    }
    Some(format!(
        "instance {provider_id} of Node {}, whose Machine {machine_name} does not exist",
        node.name()
    ))
}

#[cfg(test)]
mod tests {
    use capyard_api::Machine;
    use serde_json::{Value, json};

    use super::*;

    /// Describes a Node in a fleet whose only Machine has the provider ID `x://managed`.
    fn describe_node(provider_id: &str, annotations: Value) -> Option<String> {
        let machine = json!({
            "apiVersion": Machine::KIND.api_version(),
            "kind": "Machine",
            "metadata": { "name": "worker", "namespace": "default" },
            "spec": { "clusterName": "demo", "providerID": "x://managed" },
        });
        let fleet = Fleet::from_objects([(Machine::KIND, machine)]);
        let node = json!({ "metadata": { "name": "node", "annotations": annotations }, "spec": { "providerID": provider_id } });
        describe_unmanaged_node(&fleet, &serde_json::from_value(node).unwrap())
    }

    #[test]
    fn reports_node_whose_machine_is_absent() {
        let description = describe_node("x://new", json!({ annotation::node::MACHINE: "new" }));
        assert!(description.unwrap().contains("x://new"));
    }

    #[test]
    fn ignores_managed_and_manually_joined_nodes() {
        assert_eq!(
            describe_node(
                "x://managed",
                json!({ annotation::node::MACHINE: "worker" })
            ),
            None
        );
        assert_eq!(describe_node("x://manual", json!({})), None);
    }
}
