//! An in-memory copy of the Cluster API objects of a management cluster.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::Result;
use capyard_api::addons::{ClusterResourceSet, ClusterResourceSetBinding};
use capyard_api::contract::ContractObject;
use capyard_api::crd::CrdDefinition;
use capyard_api::names::group;
use capyard_api::{Cluster, ClusterClass, Kind, Resource};
use capyard_kube_client::KubeClient;
use serde_json::Value;

use super::cluster_id::ClusterId;
use super::discovery::list_raw_objects;
use super::object::{ObjectId, get_object_id, has_kind, to_typed};

/// Every object of Cluster API and its providers, accessed through the provider contract.
#[derive(Default)]
pub struct Fleet {
    objects: BTreeMap<ObjectId, ContractObject>,
}

impl Fleet {
    /// Lists the objects in all namespaces of the management cluster.
    pub async fn read(api: &KubeClient) -> Result<Self> {
        Ok(Self::from_objects(list_raw_objects(api).await?))
    }

    /// Builds a fleet from JSON objects, and skips those that are malformed.
    pub fn from_objects(objects: impl IntoIterator<Item = (Kind, Value)>) -> Self {
        Self {
            objects: objects
                .into_iter()
                .filter_map(|(kind, object)| parse_object(&kind, object))
                .collect(),
        }
    }

    /// Replaces all objects of `kind` with the result of a list request.
    pub(super) fn replace_kind(&mut self, kind: &Kind, objects: Vec<Value>) {
        self.objects.retain(|_, object| object.kind != *kind);
        self.objects.extend(
            objects
                .into_iter()
                .filter_map(|object| parse_object(kind, object)),
        );
    }

    pub(super) fn insert(&mut self, kind: &Kind, object: Value) {
        self.objects.extend(parse_object(kind, object));
    }

    pub(super) fn remove(&mut self, kind: &Kind, object: Value) {
        if let Some((id, _)) = parse_object(kind, object) {
            self.objects.remove(&id);
        }
    }

    /// Returns the ID of every Cluster, in sorted order.
    pub fn list_cluster_ids(&self) -> Vec<ClusterId> {
        let clusters = self
            .iter()
            .filter(|object| has_kind(object, &Cluster::KIND));
        clusters
            .map(|cluster| ClusterId::new(cluster.namespace(), cluster.name()))
            .collect()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &ContractObject> {
        self.objects.values()
    }

    pub(crate) fn get(&self, id: &ObjectId) -> Option<&ContractObject> {
        self.objects.get(id)
    }

    /// Returns the Cluster `id`, if it exists.
    pub fn get_cluster(&self, id: &ClusterId) -> Option<&ContractObject> {
        self.get(&ObjectId::new(&Cluster::KIND, &id.namespace, &id.name))
    }

    /// Returns the target of `reference` in the namespace of `referrer`. The reference may have an
    /// `apiGroup` (v1beta2) or an `apiVersion` (v1beta1).
    pub(crate) fn resolve_reference(
        &self,
        referrer: &ContractObject,
        reference: &Value,
    ) -> Option<&ContractObject> {
        let group = match reference["apiGroup"].as_str() {
            Some(group) => group,
            None => Kind::split_api_version(reference["apiVersion"].as_str()?).0,
        };
        self.get(&ObjectId {
            namespace: referrer.namespace().into(),
            group: group.into(),
            kind: reference["kind"].as_str()?.into(),
            name: reference["name"].as_str()?.into(),
        })
    }

    /// Returns the target of `spec.infrastructureRef` of a Cluster or a Machine.
    pub(crate) fn get_infrastructure(&self, referrer: &ContractObject) -> Option<&ContractObject> {
        self.resolve_reference(referrer, &referrer.spec["infrastructureRef"])
    }

    /// Returns the target of `spec.controlPlaneRef` of `cluster`.
    pub(crate) fn get_control_plane(&self, cluster: &ContractObject) -> Option<&ContractObject> {
        self.resolve_reference(cluster, &cluster.spec["controlPlaneRef"])
    }

    /// Returns the ClusterClass of `cluster`, if it has a managed topology.
    pub(crate) fn get_class(&self, cluster: &ContractObject) -> Option<&ContractObject> {
        let reference = &cluster.spec["topology"]["classRef"];
        let namespace = reference["namespace"]
            .as_str()
            .unwrap_or(cluster.namespace());
        self.get(&ObjectId::new(
            &ClusterClass::KIND,
            namespace,
            reference["name"].as_str()?,
        ))
    }

    /// Returns the active ClusterResourceSets that select `cluster`. [`Self::group_by_cluster`]
    /// omits them, because one set may select several clusters.
    pub(crate) fn list_resource_sets(
        &self,
        cluster: &ContractObject,
    ) -> Vec<(&ContractObject, ClusterResourceSet)> {
        let range_start = ObjectId::new(&ClusterResourceSet::KIND, cluster.namespace(), "");
        self.objects
            .range(range_start..)
            .take_while(|(id, _)| id.namespace == cluster.namespace())
            .map_while(|(_, object)| Some((object, to_typed::<ClusterResourceSet>(object)?)))
            .filter(|(_, set)| {
                set.selects(&cluster.metadata) && !set.is_deleting() && !set.metadata.is_paused()
            })
            .collect()
    }

    /// Returns the ClusterResourceSetBinding of `cluster`, or an empty one if it does not exist.
    pub(crate) fn get_resource_set_binding(
        &self,
        cluster: &ContractObject,
    ) -> ClusterResourceSetBinding {
        let id = ObjectId::new(
            &ClusterResourceSetBinding::KIND,
            cluster.namespace(),
            cluster.name(),
        );
        self.get(&id).and_then(to_typed).unwrap_or_default()
    }

    /// Groups the objects by the cluster that they belong to, even if that Cluster does not exist.
    pub(crate) fn group_by_cluster(&self) -> BTreeMap<ClusterId, Vec<&ContractObject>> {
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for object in self.iter() {
            let cluster_name = if has_kind(object, &Cluster::KIND) {
                Some(object.name())
            } else {
                object.spec["clusterName"]
                    .as_str()
                    .or(object.metadata.cluster_name())
            };
            // A shared template has an owner reference to each Cluster that uses it.
            let owners = object
                .metadata
                .owner_references
                .iter()
                .filter(|owner| owner.has_kind(&Cluster::KIND));
            let owner_names = owners
                .map(|owner| owner.name.as_str())
                .filter(|name| Some(*name) != cluster_name);
            for name in cluster_name.into_iter().chain(owner_names) {
                members
                    .entry(ClusterId::new(object.namespace(), name))
                    .or_default()
                    .push(object);
            }
        }
        members
    }
}

/// Deserialises `object`. A core object in an older API version is converted to the storage
/// version.
fn parse_object(kind: &Kind, mut object: Value) -> Option<(ObjectId, ContractObject)> {
    static CORE_DEFINITIONS: LazyLock<Vec<CrdDefinition>> =
        LazyLock::new(|| capyard_api::build_crd_definitions().into_iter().collect());
    if kind.group == group::CORE && kind.version != Cluster::KIND.version {
        object = CORE_DEFINITIONS
            .iter()
            .find(|definition| definition.kind.name == kind.name)?
            .convert_to_storage_version(object)
            .0;
    }
    let object = ContractObject {
        kind: kind.clone(),
        ..serde_json::from_value(object).ok()?
    };
    Some((get_object_id(&object), object))
}
