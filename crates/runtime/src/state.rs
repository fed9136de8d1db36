//! The manager's mutable state: informers, query and action results, and the work queue.
//!
//! One lock protects all of it, so a reconcile reads a consistent snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use capyard_findings::Blocker;
use capyard_kube_client::ObjectRef;
use jiff::Timestamp;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::cache::{ChangedEntries, ClusterTarget, IndexKey, ObjectKey, Store, StoreId};
use crate::metrics::GaugeGuard;
use crate::task::ErasedResult;
use crate::{ActionKey, QueryKey};

/// Something that a reconcile has read. A change to it requeues the reconciled object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dependency {
    /// The hash of a store ID and an index key. A collision only causes a redundant reconcile.
    Objects(u64),
    /// The sync state of a store, on which every reader of that store depends.
    Store(Arc<StoreId>),
    Query(QueryKey),
    Action(ActionKey),
}

impl Dependency {
    /// Creates a dependency on the objects under `index_key`. `uses_predicate` takes effect only
    /// for a lookup by name or of all objects.
    pub(crate) fn on_objects(
        store_id: &StoreId,
        index_key: &IndexKey,
        uses_predicate: bool,
    ) -> Self {
        let uses_predicate =
            uses_predicate && matches!(index_key, IndexKey::All | IndexKey::Name(_));
        Self::Objects(store_id.hash_with_value((index_key, uses_predicate)))
    }
}

/// Identifies one object in one controller's work queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ReconcileKey {
    pub controller_index: usize,
    pub object_key: Arc<ObjectKey>,
}

#[derive(Default)]
pub(crate) struct QueueEntry {
    pub is_running: bool,
    /// Whether the object was enqueued during its reconcile, and so must be reconciled again.
    pub is_dirty: bool,
    pub dependencies: BTreeSet<Dependency>,
    pub requeue_timer: Option<AbortOnDropHandle>,
    /// The number of consecutive failed reconciles, and the time of the first.
    pub failures: Option<(u32, Instant)>,
    /// The gauge samples that the last complete reconcile recorded.
    pub gauges: Vec<GaugeGuard>,
}

/// Marks a controller that is stopped because it lacks an RBAC permission.
pub(crate) struct PermissionDenial {
    pub blocker: Blocker,
    pub _gauge: GaugeGuard,
}

/// Aborts its task when dropped.
pub(crate) struct AbortOnDropHandle(AbortHandle);

impl AbortOnDropHandle {
    pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(task).abort_handle())
    }

    /// Whether the caller runs in this handle's task. A task that another thread has aborted may
    /// still acquire the state lock, and must then change nothing.
    pub(crate) fn is_current_task(&self) -> bool {
        tokio::task::try_id() == Some(self.0.id())
    }
}

impl Drop for AbortOnDropHandle {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A store and the reflector task that fills it.
pub(crate) struct Informer {
    pub store: Store,
    pub reflector: AbortOnDropHandle,
}

pub(crate) struct QueryEntry {
    pub result: Option<ErasedResult>,
    pub poller: AbortOnDropHandle,
}

#[derive(Default)]
pub(crate) struct ActionEntry {
    pub result: Option<ErasedResult>,
    pub phase: ActionPhase,
    /// The number of consecutive failures.
    pub failure_count: u32,
    pub success_count: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum ActionPhase {
    #[default]
    Idle,
    Running,
    /// Waiting for the retry delay after a failure.
    BackingOff,
}

#[derive(Default)]
pub(crate) struct State {
    pub informers: BTreeMap<Arc<StoreId>, Informer>,
    pub queries: BTreeMap<QueryKey, QueryEntry>,
    pub actions: BTreeMap<ActionKey, ActionEntry>,
    pub work_queue: BTreeMap<ReconcileKey, QueueEntry>,
    /// For each store of a reconciled kind, the indexes of that kind's controllers.
    pub primary_stores: BTreeMap<Arc<StoreId>, Vec<usize>>,
    /// The stopped controllers, by controller index.
    pub permission_denials: BTreeMap<usize, PermissionDenial>,
    /// For each object whose status write is deferred, when that write is due.
    pub status_deadlines: BTreeMap<ReconcileKey, Instant>,
    /// The objects that have a write request in flight.
    pub writes_in_flight: BTreeSet<(ClusterTarget, ObjectRef)>,
    subscribers: BTreeMap<Dependency, BTreeSet<ReconcileKey>>,
    /// Enqueued objects whose reconcile task has not been spawned yet.
    pub ready_keys: Vec<ReconcileKey>,
    /// The start of the current period of uninterrupted observation.
    pub observed_since: Timestamp,
    /// The wall clock and the monotonic clock at the last clock skew check.
    pub last_clock_check: Option<(Timestamp, Instant)>,
}

impl State {
    /// Schedules a reconcile of `key`, after the current one if one is running.
    pub(crate) fn enqueue(&mut self, key: &ReconcileKey) {
        let entry = self.work_queue.entry(key.clone()).or_default();
        if entry.is_running {
            entry.is_dirty = true;
        } else {
            entry.is_running = true;
            self.ready_keys.push(key.clone());
        }
    }

    /// Enqueues every object that depends on `dependency`.
    pub(crate) fn notify_subscribers(&mut self, dependency: &Dependency) {
        for key in self
            .subscribers
            .get(dependency)
            .cloned()
            .unwrap_or_default()
        {
            self.enqueue(&key);
        }
    }

    /// Applies `update` to a store, and enqueues the objects that depend on the changed entries.
    pub(crate) fn update_store(
        &mut self,
        store_id: &Arc<StoreId>,
        update: impl FnOnce(&mut Store) -> ChangedEntries,
    ) {
        let Some(Informer { store, .. }) = self.informers.get_mut(store_id) else {
            return;
        };
        let previous_sync_state = store.sync_state.clone();
        let changed_entries = update(store);
        if store.sync_state != previous_sync_state {
            self.notify_subscribers(&Dependency::Store(store_id.clone()));
        }
        for versions in changed_entries.chunk_by(|left, right| left.key == right.key) {
            let object_key = &versions[0].key;
            let implicit_keys = [IndexKey::All, IndexKey::Name(ObjectKey::clone(object_key))];
            for index_key in implicit_keys
                .iter()
                .chain(versions.iter().flat_map(|entry| &entry.index_keys))
            {
                self.notify_subscribers(&Dependency::on_objects(store_id, index_key, false));
            }
            if !matches!(versions, [old, new] if old.predicate_hash == new.predicate_hash) {
                for index_key in &implicit_keys {
                    self.notify_subscribers(&Dependency::on_objects(store_id, index_key, true));
                }
            }
            for controller_index in self
                .primary_stores
                .get(store_id)
                .cloned()
                .unwrap_or_default()
            {
                self.enqueue(&ReconcileKey {
                    controller_index,
                    object_key: object_key.clone(),
                });
            }
        }
    }

    /// Returns the stores of `cluster` that may contain `target`.
    pub(crate) fn find_stores(
        &self,
        cluster: &ClusterTarget,
        target: &ObjectRef,
    ) -> impl Iterator<Item = (&Arc<StoreId>, &Store)> {
        self.informers
            .range(StoreId::lower_bound(cluster.clone())..)
            .take_while(move |(store_id, _)| store_id.cluster == *cluster)
            .filter(|(store_id, _)| store_id.params.may_match(target))
            .map(|(store_id, informer)| (store_id, &informer.store))
    }

    /// Adds `dependencies` to the subscriptions of `key`.
    pub(crate) fn subscribe(&mut self, key: &ReconcileKey, dependencies: &BTreeSet<Dependency>) {
        let entry = self.work_queue.entry(key.clone()).or_default();
        for dependency in dependencies {
            if entry.dependencies.insert(dependency.clone()) {
                self.subscribers
                    .entry(dependency.clone())
                    .or_default()
                    .insert(key.clone());
            }
        }
    }

    /// Unsubscribes `key` from everything except `retained_dependencies`, and drops what has no
    /// subscriber left.
    pub(crate) fn retain_subscriptions(
        &mut self,
        key: &ReconcileKey,
        retained_dependencies: &BTreeSet<Dependency>,
    ) {
        let Some(entry) = self.work_queue.get_mut(key) else {
            return;
        };
        let removed_dependencies: Vec<_> = entry
            .dependencies
            .extract_if(.., |dependency| !retained_dependencies.contains(dependency))
            .collect();
        for dependency in removed_dependencies {
            let Some(subscribers) = self.subscribers.get_mut(&dependency) else {
                continue;
            };
            if subscribers.remove(key) && subscribers.is_empty() {
                self.subscribers.remove(&dependency);
                self.drop_dependency_if_unused(&dependency);
            }
        }
    }

    /// Drops the informer, query or idle action behind `dependency` if it has no subscriber.
    pub(crate) fn drop_dependency_if_unused(&mut self, dependency: &Dependency) {
        if self.subscribers.contains_key(dependency) {
            return;
        }
        match dependency {
            Dependency::Store(store_id) if !self.primary_stores.contains_key(store_id) => {
                self.informers.remove(store_id);
            }
            Dependency::Query(key) => {
                self.queries.remove(key);
            }
            Dependency::Action(key)
                if self
                    .actions
                    .get(key)
                    .is_some_and(|entry| entry.phase == ActionPhase::Idle) =>
            {
                self.actions.remove(key);
            }
            _ => {}
        }
    }

    /// Discards the cached result of a query, cancels a fetch in flight and enqueues its
    /// subscribers.
    pub(crate) fn invalidate_query(&mut self, key: &QueryKey) {
        self.queries.remove(key);
        self.notify_subscribers(&Dependency::Query(key.clone()));
    }
}
