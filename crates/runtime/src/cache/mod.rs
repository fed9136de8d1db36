//! The shared cache, which has one store per watch.

mod config;
mod entry;
mod index;
mod managed_fields;
mod store;

use std::cmp::Ordering;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use capyard_api::builtin::{ConfigMap, CustomResourceDefinition, Secret};
use capyard_api::{Kind, Resource};
use capyard_kube_client::{KubeClient, ListParams};

pub(crate) use self::config::CacheConfig;
pub(crate) use self::entry::{Decoder, Entry, ParseOptions};
pub use self::index::FieldIndex;
pub(crate) use self::index::{IndexKey, ObjectKey};
pub(crate) use self::store::{ChangedEntries, Store, SyncState};

/// The cluster that a read or a write goes to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum ClusterTarget {
    Management,
    Workload(KubeClient),
}

/// Identifies a store by its cluster and list parameters.
#[derive(Clone, Debug, Eq)]
pub(crate) struct StoreId {
    /// Compared before `params`. Every recorded read compares IDs, and this avoids most of the
    /// string comparisons.
    params_hash: u64,
    pub cluster: ClusterTarget,
    pub params: ListParams,
}

impl StoreId {
    pub(crate) fn new(cluster: ClusterTarget, params: ListParams) -> Self {
        let params = ListParams {
            metadata_only: is_watched_as_metadata(&params.kind),
            ..params
        };
        Self {
            params_hash: compute_hash(&params),
            cluster,
            params,
        }
    }

    /// Returns an ID that sorts directly before the first store of `cluster`.
    pub(crate) fn lower_bound(cluster: ClusterTarget) -> Self {
        Self {
            params_hash: 0,
            cluster,
            params: ListParams::default(),
        }
    }

    /// Hashes this ID together with `value`.
    pub(crate) fn hash_with_value(&self, value: impl Hash) -> u64 {
        compute_hash((&self.cluster, self.params_hash, value))
    }

    fn to_sort_keys(&self) -> [Option<&str>; 7] {
        // `metadata_only` is determined by `kind`.
        let ListParams {
            kind,
            namespace,
            label_selector: labels,
            field_selector: fields,
            metadata_only: _,
        } = &self.params;
        let Kind {
            group,
            version,
            name,
            plural,
        } = kind;
        [&**group, version, name, plural, namespace, labels, fields].map(to_sort_key)
    }
}

impl Ord for StoreId {
    fn cmp(&self, other: &Self) -> Ordering {
        if std::ptr::eq(self, other) {
            return Ordering::Equal;
        }
        (&self.cluster, self.params_hash)
            .cmp(&(&other.cluster, other.params_hash))
            .then_with(|| self.to_sort_keys().cmp(&other.to_sort_keys()))
    }
}

impl PartialEq for StoreId {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl PartialOrd for StoreId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Maps an empty `text` to `None`, which preserves the order. With AVX-512, `memcmp` is very slow
/// on an empty string: it reads from the dangling pointer, and the CPU must suppress the fault.
fn to_sort_key(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// Hashes `value` with fixed keys, so that the result is the same in every run.
fn compute_hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

fn is_watched_as_metadata(kind: &Kind) -> bool {
    is_fetched_on_demand(kind) || *kind == CustomResourceDefinition::KIND
}

/// Whether only the metadata of `kind` is watched, and an object is fetched when it is read. Most
/// Secrets and ConfigMaps are unrelated to Cluster API.
pub(crate) fn is_fetched_on_demand(kind: &Kind) -> bool {
    *kind == Secret::KIND || *kind == ConfigMap::KIND
}
