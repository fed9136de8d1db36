//! The keys by which cached objects are looked up.

use std::cmp::Ordering;

use capyard_api::{ObjectMeta, Resource};
use capyard_kube_client::ObjectRef;
use capyard_kube_client::raw_json::RawObject;

use super::to_sort_key;

/// The namespace and name of an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ObjectKey {
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    pub(crate) fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

impl From<&ObjectRef> for ObjectKey {
    fn from(target: &ObjectRef) -> Self {
        Self::new(&target.namespace, &target.name)
    }
}

impl Ord for ObjectKey {
    fn cmp(&self, other: &Self) -> Ordering {
        (to_sort_key(&self.namespace), &self.name)
            .cmp(&(to_sort_key(&other.namespace), &other.name))
    }
}

impl PartialOrd for ObjectKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A secondary index on a value in an object's `spec`.
///
/// A provider declares one as a constant, and adds it to each kind with
/// [`Registry::add_field_index`](crate::Registry::add_field_index).
#[derive(Clone, Copy)]
pub struct FieldIndex {
    pub(crate) name: &'static str,
    extract_value: fn(&RawObject) -> Option<String>,
}

impl FieldIndex {
    /// Creates an index whose `name` must be unique among the indexes of a kind. `extract_value`
    /// receives the `spec`, and returns `None` to leave the object out of the index.
    pub const fn new(name: &'static str, extract_value: fn(&RawObject) -> Option<String>) -> Self {
        Self {
            name,
            extract_value,
        }
    }
}

/// Selects objects in a store. A lookup also makes the reconcile depend on those objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum IndexKey {
    All,
    Name(ObjectKey),
    /// The objects of one Cluster, by `spec.clusterName` or the cluster name label.
    Cluster(ObjectKey),
    /// The objects whose controller owner reference has this kind and name.
    Controller {
        namespace: String,
        kind: String,
        name: String,
    },
    ProviderId(String),
    /// The objects that have `value` in the [`FieldIndex`] named `index_name`.
    Field {
        namespace: String,
        index_name: &'static str,
        value: String,
    },
}

impl IndexKey {
    pub(crate) fn by_name(namespace: &str, name: &str) -> Self {
        Self::Name(ObjectKey::new(namespace, name))
    }

    pub(crate) fn by_cluster(cluster: &impl Resource) -> Self {
        Self::Cluster(ObjectKey::new(cluster.namespace(), cluster.name()))
    }

    pub(crate) fn by_controller(owner: &impl Resource) -> Self {
        let kind = owner.kind().name.into();
        Self::Controller {
            namespace: owner.namespace().into(),
            kind,
            name: owner.name().into(),
        }
    }

    /// Returns the keys of an object, other than `All` and `Name`, which every object has.
    pub(super) fn extract_index_keys(
        metadata: &ObjectMeta,
        spec: &RawObject,
        field_indexes: &[FieldIndex],
    ) -> Box<[Self]> {
        let namespace = &metadata.namespace;
        let cluster_name = spec
            .get("clusterName")
            .or_else(|| metadata.cluster_name().map(String::from));
        let builtin_keys = [
            cluster_name.map(|name| {
                Self::Cluster(ObjectKey {
                    namespace: namespace.clone(),
                    name,
                })
            }),
            metadata.controller().map(|owner| Self::Controller {
                namespace: namespace.clone(),
                kind: owner.kind.clone(),
                name: owner.name.clone(),
            }),
            spec.get("providerID").map(Self::ProviderId),
        ];
        let field_keys = field_indexes.iter().filter_map(|index| {
            let value = (index.extract_value)(spec)?;
            Some(Self::Field {
                namespace: namespace.clone(),
                index_name: index.name,
                value,
            })
        });
        builtin_keys
            .into_iter()
            .flatten()
            .chain(field_keys)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POOL_INDEX: FieldIndex =
        FieldIndex::new("pool", |spec| spec.get_object("poolRef").get("name"));

    fn extract_keys(spec: &str, field_indexes: &[FieldIndex]) -> Vec<IndexKey> {
        let metadata = ObjectMeta::new("default", "claim");
        IndexKey::extract_index_keys(&metadata, &RawObject::parse(spec).unwrap(), field_indexes)
            .into()
    }

    #[test]
    fn extracts_key_of_registered_field_index() {
        let expected = IndexKey::Field {
            namespace: "default".into(),
            index_name: "pool",
            value: "pool-1".into(),
        };
        assert_eq!(
            extract_keys(r#"{"poolRef": {"name": "pool-1"}}"#, &[POOL_INDEX]),
            [expected]
        );
    }

    #[test]
    fn omits_object_without_indexed_field() {
        assert_eq!(extract_keys("{}", &[POOL_INDEX]), []);
    }
}
