//! Cached reads and queued writes in a workload cluster.

use std::sync::Arc;

use capyard_api::Resource;
use capyard_api::builtin::{Node, Pod};
use capyard_kube_client::{KubeClient, ListParams};
use jiff::Timestamp;

use super::ReconcileContext;
use crate::ReconcileError;
use crate::access::Verb;
use crate::cache::{ClusterTarget, IndexKey, StoreId};

const KUBE_SYSTEM: &str = "kube-system";

/// A workload cluster whose API server responds. Any read may still fail with `Unreachable`.
#[derive(Clone, PartialEq)]
pub struct WorkloadCluster {
    pub(super) api: KubeClient,
    pub(super) connected_at: Timestamp,
}

impl WorkloadCluster {
    /// Returns the cluster's client, for use in queries and actions.
    pub fn client(&self) -> KubeClient {
        self.api.clone()
    }

    /// Returns since when the API server has responded without interruption.
    pub fn connected_since(&self) -> Timestamp {
        self.connected_at
    }

    /// Returns the object `name`. Starts a watch on all objects of kind `R` in `namespace`.
    pub fn get<R: Resource>(
        &self,
        cx: &mut ReconcileContext,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<R>>, ReconcileError> {
        let params = ListParams {
            namespace: namespace.into(),
            ..ListParams::all(R::KIND)
        };
        cx.get_from_store(self.get_store_id(params), namespace, name)
    }

    /// Returns the Node `name`, if it exists.
    pub fn get_node(
        &self,
        cx: &mut ReconcileContext,
        name: &str,
    ) -> Result<Option<Arc<Node>>, ReconcileError> {
        self.get(cx, "", name)
    }

    /// Lists all Nodes, sorted by name.
    pub fn list_nodes(&self, cx: &mut ReconcileContext) -> Result<Vec<Arc<Node>>, ReconcileError> {
        self.list_all(cx)
    }

    /// Lists all objects of kind `R`. The watch runs for as long as a reconcile calls this.
    pub fn list_all<R: Resource>(
        &self,
        cx: &mut ReconcileContext,
    ) -> Result<Vec<Arc<R>>, ReconcileError> {
        cx.list_from_store(self.get_store_id(ListParams::all(R::KIND)), IndexKey::All)
    }

    /// Returns the Node whose `spec.providerID` is `provider_id`, if there is one.
    pub fn get_node_by_provider_id(
        &self,
        cx: &mut ReconcileContext,
        provider_id: &str,
    ) -> Result<Option<Arc<Node>>, ReconcileError> {
        let store_id = self.get_store_id(ListParams::all(Node::KIND));
        Ok(cx
            .list_from_store(store_id, IndexKey::ProviderId(provider_id.into()))?
            .pop())
    }

    /// Returns the static pod `name` in `kube-system`, if it has the label `tier=control-plane`.
    pub fn get_control_plane_pod(
        &self,
        cx: &mut ReconcileContext,
        name: &str,
    ) -> Result<Option<Arc<Pod>>, ReconcileError> {
        let params = ListParams {
            namespace: KUBE_SYSTEM.into(),
            label_selector: "tier=control-plane".into(),
            ..ListParams::all(Pod::KIND)
        };
        cx.get_from_store(self.get_store_id(params), KUBE_SYSTEM, name)
    }

    /// Lists the pods in `kube-system`.
    pub fn list_system_pods(
        &self,
        cx: &mut ReconcileContext,
    ) -> Result<Vec<Arc<Pod>>, ReconcileError> {
        let params = ListParams {
            namespace: KUBE_SYSTEM.into(),
            ..ListParams::all(Pod::KIND)
        };
        cx.list_from_store(self.get_store_id(params), IndexKey::All)
    }

    /// Lists the pods that are scheduled on `node`.
    pub fn list_pods_on_node(
        &self,
        cx: &mut ReconcileContext,
        node: &Node,
    ) -> Result<Vec<Arc<Pod>>, ReconcileError> {
        let params = ListParams {
            field_selector: format!("spec.nodeName={}", node.name()),
            ..ListParams::all(Pod::KIND)
        };
        let mut pods: Vec<Arc<Pod>> =
            cx.list_from_store(self.get_store_id(params), IndexKey::All)?;
        // Some servers ignore field selectors, and a drain must never evict another Node's pods.
        pods.retain(|pod| pod.spec.node_name == node.name());
        Ok(pods)
    }

    /// Queues the creation of `object`.
    pub fn create(&self, cx: &mut ReconcileContext, object: &impl Resource) {
        cx.queue_create(self.to_cluster_target(), object);
    }

    /// Queues a patch with the changes that `mutate` makes to the metadata or spec of `object`.
    pub fn patch<R: Resource>(
        &self,
        cx: &mut ReconcileContext,
        object: &R,
        mutate: impl FnOnce(&mut R),
    ) {
        cx.queue_patch(self.to_cluster_target(), object, Verb::Edit, mutate);
    }

    /// Queues the deletion of `object`, unless it is already being deleted.
    pub fn delete(&self, cx: &mut ReconcileContext, object: &impl Resource) {
        cx.queue_delete(self.to_cluster_target(), object);
    }

    fn to_cluster_target(&self) -> ClusterTarget {
        ClusterTarget::Workload(self.api.clone())
    }

    fn get_store_id(&self, params: ListParams) -> StoreId {
        StoreId::new(self.to_cluster_target(), params)
    }
}
