//! The objects of one watch, merged with the manager's writes that the watch has not delivered yet.
//!
//! The response to each write is stored immediately, so a reconciler always reads its own writes.
//! Where the watch and a write disagree, the higher resource version wins.
//!
//! A list overrides everything that was cached before it began, regardless of resource versions,
//! because they decrease when etcd is restored from a snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use capyard_findings::Failure;

use super::{Entry, IndexKey, ObjectKey};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum SyncState {
    /// A list is outstanding, and the entries must not be read.
    #[default]
    Pending,
    Synced,
    Failed(Failure),
}

#[derive(Default)]
pub(crate) struct Store {
    pub sync_state: SyncState,
    entries: BTreeMap<Arc<ObjectKey>, Arc<Entry>>,
    indexes: BTreeMap<IndexKey, Vec<Arc<Entry>>>,
    /// The newest resource version that the watch has delivered.
    last_watched_version: u64,
    /// The UIDs of objects that the manager deleted, until the watch delivers the deletion.
    deleted_uids: BTreeSet<String>,
    /// The keys written since [`Self::begin_list`]. `None` unless a list is in flight.
    written_during_list: Option<BTreeSet<Arc<ObjectKey>>>,
}

/// The old and the new version of each changed object, adjacent to each other. A created or
/// deleted object has only one.
pub(crate) type ChangedEntries = Vec<Arc<Entry>>;

impl Store {
    /// Returns the entries under `index_key`, sorted by namespace and name.
    pub(crate) fn lookup(&self, index_key: &IndexKey) -> Vec<Arc<Entry>> {
        match index_key {
            IndexKey::All => self.entries.values().cloned().collect(),
            IndexKey::Name(key) => Vec::from_iter(self.get(key).cloned()),
            _ => self.indexes.get(index_key).cloned().unwrap_or_default(),
        }
    }

    pub(crate) fn get(&self, key: &ObjectKey) -> Option<&Arc<Entry>> {
        self.entries.get(key)
    }

    /// Must be called before the list request is sent. The response includes every write that has
    /// completed by then.
    pub(crate) fn begin_list(&mut self) {
        self.deleted_uids.clear();
        self.written_during_list = Some(BTreeSet::new());
    }

    /// Whether a list at `list_version` is older than what the watch has delivered.
    pub(crate) fn is_rollback(&self, list_version: u64) -> bool {
        (1..self.last_watched_version).contains(&list_version)
    }

    /// Replaces the contents with a list response, but keeps newer writes made during that list.
    pub(crate) fn apply_list(
        &mut self,
        entries: Vec<Arc<Entry>>,
        resource_version: u64,
    ) -> ChangedEntries {
        let written_keys = self.written_during_list.take().unwrap_or_default();
        let listed_keys: BTreeSet<&ObjectKey> = entries.iter().map(|entry| &*entry.key).collect();
        self.deleted_uids
            .retain(|uid| entries.iter().any(|entry| entry.uid == *uid));
        let is_newer_than_list = |entry: &Entry| {
            written_keys.contains(&entry.key)
                && resource_version != 0
                && entry.resource_version > resource_version
        };
        let is_deleted =
            |entry: &&Arc<Entry>| !listed_keys.contains(&*entry.key) && !is_newer_than_list(entry);
        let deleted_entries: ChangedEntries =
            self.entries.values().filter(is_deleted).cloned().collect();
        let mut changed_entries: ChangedEntries = deleted_entries
            .iter()
            .filter_map(|entry| self.remove(&entry.key))
            .collect();
        for entry in entries {
            changed_entries.extend(if written_keys.contains(&entry.key) {
                self.insert_entry_unless_stale(entry)
            } else {
                self.replace(entry)
            });
        }
        self.last_watched_version = resource_version;
        changed_entries
    }

    pub(crate) fn apply_watch_update(&mut self, entry: Arc<Entry>) -> ChangedEntries {
        self.last_watched_version = self.last_watched_version.max(entry.resource_version);
        self.insert_entry_unless_stale(entry)
    }

    pub(crate) fn apply_watch_deletion(&mut self, entry: &Entry) -> ChangedEntries {
        self.last_watched_version = self.last_watched_version.max(entry.resource_version);
        self.deleted_uids.remove(&entry.uid);
        self.remove_entry_with_uid(&entry.key, &entry.uid)
    }

    /// Stores the response to one of the manager's writes.
    pub(crate) fn record_write(&mut self, entry: Arc<Entry>) -> ChangedEntries {
        if let Some(written_keys) = &mut self.written_during_list {
            // No watch is open, and after a rollback neither `last_watched_version` nor the version
            // of an older entry is comparable.
            return if written_keys.insert(entry.key.clone()) {
                self.replace(entry)
            } else {
                self.insert_entry_unless_stale(entry)
            };
        }
        // If the watch is past this write, the object may have changed or been deleted since.
        if entry.resource_version <= self.last_watched_version {
            Vec::new()
        } else {
            self.insert_entry_unless_stale(entry)
        }
    }

    /// Removes an object that the manager has deleted, and ignores later events for its `uid`.
    pub(crate) fn record_deletion(&mut self, key: &ObjectKey, uid: &str) -> ChangedEntries {
        let changed_entries = self.remove_entry_with_uid(key, uid);
        if !changed_entries.is_empty() && !uid.is_empty() {
            self.deleted_uids.insert(uid.into());
        }
        changed_entries
    }

    fn insert_entry_unless_stale(&mut self, new: Arc<Entry>) -> ChangedEntries {
        let is_stale = self
            .get(&new.key)
            .is_some_and(|cached| cached.resource_version > new.resource_version);
        if is_stale {
            Vec::new()
        } else {
            self.replace(new)
        }
    }

    /// Like [`Self::insert_entry_unless_stale`], but also replaces an entry with a higher resource
    /// version.
    fn replace(&mut self, new: Arc<Entry>) -> ChangedEntries {
        if self.deleted_uids.contains(&new.uid) || self.get(&new.key) == Some(&new) {
            return Vec::new();
        }
        let old = self.remove(&new.key);
        if let Some(old) = &old {
            new.inherit_noop_applies(old);
        }
        for index_key in &new.index_keys {
            let bucket = self.indexes.entry(index_key.clone()).or_default();
            bucket.insert(
                bucket.partition_point(|other| other.key < new.key),
                new.clone(),
            );
        }
        self.entries.insert(new.key.clone(), new.clone());
        old.into_iter().chain([new]).collect()
    }

    fn remove_entry_with_uid(&mut self, key: &ObjectKey, uid: &str) -> ChangedEntries {
        if self.get(key).is_none_or(|cached| cached.uid != uid) {
            return Vec::new();
        }
        Vec::from_iter(self.remove(key))
    }

    fn remove(&mut self, key: &ObjectKey) -> Option<Arc<Entry>> {
        let entry = self.entries.remove(key)?;
        for index_key in &entry.index_keys {
            let Some(bucket) = self.indexes.get_mut(index_key) else {
                continue;
            };
            bucket.retain(|other| !Arc::ptr_eq(other, &entry));
            if bucket.is_empty() {
                self.indexes.remove(index_key);
            }
        }
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::ParseOptions;

    fn build_entry(name: &str, uid: &str, resource_version: u64) -> Arc<Entry> {
        let resource_version = resource_version.to_string();
        let metadata = json!({"namespace": "n", "name": name, "uid": uid, "resourceVersion": resource_version});
        let object = json!({"metadata": metadata, "spec": {"clusterName": "c"}});
        Entry::parse(&object.to_string(), ParseOptions::default()).unwrap()
    }

    /// Returns `<name>@<resource version>` for each object.
    fn list_versions(store: &Store) -> Vec<String> {
        let entries = store.lookup(&IndexKey::Cluster(ObjectKey::new("n", "c")));
        entries
            .iter()
            .map(|entry| format!("{}@{}", entry.key.name, entry.resource_version))
            .collect()
    }

    #[test]
    fn stale_watch_event_does_not_overwrite_own_write() {
        let mut store = Store::default();
        store.apply_list(vec![build_entry("a", "1", 5)], 5);
        store.record_write(build_entry("a", "1", 9));
        assert!(
            store
                .apply_watch_update(build_entry("a", "1", 7))
                .is_empty()
        );
        assert!(
            store
                .apply_watch_update(build_entry("a", "1", 9))
                .is_empty()
        );
        assert_eq!(list_versions(&store), ["a@9"]);
    }

    #[test]
    fn stale_write_response_does_not_restore_deleted_object() {
        let mut store = Store::default();
        store.apply_watch_update(build_entry("a", "1", 6));
        store.apply_watch_deletion(&build_entry("a", "1", 7));
        store.record_write(build_entry("a", "1", 6));
        assert!(list_versions(&store).is_empty());
    }

    #[test]
    fn stale_watch_event_does_not_restore_own_deletion() {
        let mut store = Store::default();
        store.apply_list(vec![build_entry("a", "1", 5)], 5);
        store.record_deletion(&ObjectKey::new("n", "a"), "1");
        store.apply_watch_update(build_entry("a", "1", 6));
        assert!(list_versions(&store).is_empty());
    }

    #[test]
    fn stale_deletion_event_does_not_remove_recreated_object() {
        let mut store = Store::default();
        store.apply_list(vec![build_entry("a", "1", 5)], 5);
        store.record_deletion(&ObjectKey::new("n", "a"), "1");
        store.record_write(build_entry("a", "2", 9));
        store.apply_watch_deletion(&build_entry("a", "1", 7));
        assert_eq!(list_versions(&store), ["a@9"]);
    }

    #[test]
    fn relist_removes_absent_objects_and_keeps_newer_writes() {
        let mut store = Store::default();
        store.apply_list(
            vec![build_entry("deleted", "1", 3), build_entry("same", "2", 4)],
            5,
        );
        store.begin_list();
        store.record_write(build_entry("new", "3", 12));
        assert_eq!(
            store
                .apply_list(vec![build_entry("same", "2", 4)], 10)
                .len(),
            1
        );
        assert_eq!(list_versions(&store), ["new@12", "same@4"]);
    }

    #[test]
    fn list_at_lower_resource_version_replaces_cached_entries() {
        let mut store = Store::default();
        store.apply_list(
            vec![
                build_entry("deleted", "1", 3),
                build_entry("updated", "2", 4),
            ],
            5,
        );
        store.apply_watch_update(build_entry("updated", "2", 20));
        store.record_write(build_entry("created", "3", 21));
        store.record_deletion(&ObjectKey::new("n", "deleted"), "1");

        store.begin_list();
        assert!(store.is_rollback(5));
        store.apply_list(
            vec![
                build_entry("deleted", "1", 3),
                build_entry("updated", "2", 4),
            ],
            5,
        );
        assert_eq!(list_versions(&store), ["deleted@3", "updated@4"]);
        store.record_write(build_entry("updated", "2", 6));
        assert_eq!(list_versions(&store), ["deleted@3", "updated@6"]);
    }

    #[test]
    fn write_during_list_at_lower_resource_version_is_kept() {
        let mut store = Store::default();
        store.apply_list(
            vec![
                build_entry("deleted", "1", 3),
                build_entry("updated", "2", 20),
            ],
            20,
        );

        store.begin_list();
        store.record_write(build_entry("updated", "2", 6));
        store.record_deletion(&ObjectKey::new("n", "deleted"), "1");
        store.apply_list(
            vec![
                build_entry("deleted", "1", 3),
                build_entry("updated", "2", 4),
            ],
            5,
        );
        assert_eq!(list_versions(&store), ["updated@6"]);
    }
}
