//! The list-and-watch tasks that keep the stores current.

use std::sync::Arc;
use std::time::Duration;

use capyard_api::builtin::CustomResourceDefinition;
use capyard_api::{Kind, Resource};
use capyard_findings::Failure;
use capyard_kube_client::{ApiError, ListParams, ObjectRef, WatchEvent, Watcher, map_api_error};
use capyard_manifest::codes::UNKNOWN_KIND;
use tokio::time::Instant;

use super::Manager;
use crate::Backoff;
use crate::cache::{ChangedEntries, ClusterTarget, Entry, Store, StoreId, SyncState};
use crate::state::{AbortOnDropHandle, Informer, State};

const WATCH_BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(3));
/// The backoff restarts from its minimum after this long without a failure.
const BACKOFF_RESET_INTERVAL: Duration = Duration::from_secs(30);

/// A watch event or error. An entry is `None` if its JSON is not a valid object.
type WatchResult = Result<WatchEvent<Option<Arc<Entry>>>, ApiError>;

impl Manager {
    /// Starts the informer for `store_id`, unless it is running.
    pub(super) fn start_informer(self: &Arc<Self>, state: &mut State, store_id: Arc<StoreId>) {
        state
            .informers
            .entry(store_id.clone())
            .or_insert_with(|| Informer {
                store: Store::default(),
                reflector: self.spawn_reflector(store_id),
            });
    }

    /// Restarts the reflector of `store_id`. Reads fail with `CacheNotSynced` until it has listed.
    pub(super) fn relist_store(self: &Arc<Self>, state: &mut State, store_id: &Arc<StoreId>) {
        if let Some(informer) = state.informers.get_mut(store_id) {
            informer.store.sync_state = SyncState::Pending;
            informer.reflector = self.spawn_reflector(store_id.clone());
        }
    }

    fn spawn_reflector(self: &Arc<Self>, store_id: Arc<StoreId>) -> AbortOnDropHandle {
        AbortOnDropHandle::spawn(self.clone().run_reflector(store_id))
    }

    async fn run_reflector(self: Arc<Self>, store_id: Arc<StoreId>) {
        let mut watcher = self.create_watcher(&store_id);
        let mut failure_count = 0;
        let mut last_failure_at = Instant::now();
        loop {
            if watcher.needs_list() {
                self.with_state(|state| {
                    if let Some(informer) = state.informers.get_mut(&store_id)
                        && informer.reflector.is_current_task()
                    {
                        informer.store.begin_list();
                    }
                });
            }
            let result = watcher.next().await;
            let has_failed = result.is_err();
            let is_crd_missing = result
                .as_ref()
                .is_err_and(|error| is_missing_crd_error(&store_id, error));
            self.with_state(|state| self.handle_watch_result(state, &store_id, result));
            if is_crd_missing {
                self.wait_for_crd(&store_id.params.kind).await;
            }
            if has_failed {
                if last_failure_at.elapsed() >= BACKOFF_RESET_INTERVAL {
                    failure_count = 0;
                }
                last_failure_at = Instant::now();
                WATCH_BACKOFF
                    .sleep(failure_count, &*self.shared.environment)
                    .await;
                failure_count += 1;
            }
        }
    }

    fn create_watcher(&self, store_id: &StoreId) -> Watcher<Option<Arc<Entry>>> {
        let api = self.shared.get_client(&store_id.cluster).clone();
        let cache_config = self.shared.cache_config.clone();
        let kind = store_id.params.kind.clone();
        Watcher::with_parser(api, store_id.params.clone(), move |text| {
            Ok(Entry::parse(text, cache_config.get_parse_options(&kind)))
        })
    }

    fn handle_watch_result(&self, state: &mut State, store_id: &Arc<StoreId>, result: WatchResult) {
        let Some(Informer { store, reflector }) = state.informers.get(store_id) else {
            return;
        };
        if !reflector.is_current_task() {
            return;
        }
        let has_recovered = result.is_ok() && matches!(store.sync_state, SyncState::Failed(_));
        // After an etcd restore, objects have old conditions that must not trigger a remediation.
        let is_rollback = matches!(&result, Ok(WatchEvent::Listed(list)) if store.is_rollback(list.resource_version.parse().unwrap_or(0)));
        if (has_recovered || is_rollback) && state.primary_stores.contains_key(store_id) {
            state.observed_since = self.shared.environment.now();
        }
        state.update_store(store_id, |store| {
            apply_watch_result(store, store_id, result)
        });
    }

    /// Returns when the CRD of `kind` exists, or when the watch on it fails.
    async fn wait_for_crd(&self, Kind { plural, group, .. }: &Kind) {
        let crd = ObjectRef::new(
            CustomResourceDefinition::KIND,
            "",
            &format!("{plural}.{group}"),
        );
        let mut watcher = Watcher::new(
            self.shared.api.clone(),
            ListParams {
                metadata_only: true,
                ..ListParams::for_object(&crd)
            },
        );
        while matches!(watcher.next().await, Ok(WatchEvent::Listed(list)) if list.items.is_empty())
        {
        }
    }
}

fn is_missing_crd_error(store_id: &StoreId, error: &ApiError) -> bool {
    store_id.cluster == ClusterTarget::Management && error.is_not_found()
}

fn apply_watch_result(
    store: &mut Store,
    store_id: &StoreId,
    result: WatchResult,
) -> ChangedEntries {
    match result {
        Ok(WatchEvent::Listed(list)) => {
            store.sync_state = SyncState::Synced;
            let resource_version = list.resource_version.parse().unwrap_or(0);
            store.apply_list(list.items.into_iter().flatten().collect(), resource_version)
        }
        Ok(WatchEvent::Applied(entry)) => entry
            .map(|entry| store.apply_watch_update(entry))
            .unwrap_or_default(),
        Ok(WatchEvent::Deleted(entry)) => entry
            .map(|entry| store.apply_watch_deletion(&entry))
            .unwrap_or_default(),
        // Watches fail routinely, so an error is reported only if the following relist fails too.
        Err(error) if store.sync_state == SyncState::Synced && !error.is_not_found() => {
            store.sync_state = SyncState::Pending;
            Vec::new()
        }
        Err(error) => {
            let failure = map_list_error(store_id, &error);
            if store.sync_state == SyncState::Pending {
                log_list_failure(store_id, &error, &failure);
            }
            store.sync_state = SyncState::Failed(failure);
            Vec::new()
        }
    }
}

fn map_list_error(store_id: &StoreId, error: &ApiError) -> Failure {
    let Kind { plural, group, .. } = &store_id.params.kind;
    if !is_missing_crd_error(store_id, error) {
        return map_api_error(&format!("list {plural}"), error);
    }
    Failure::blocked(
        UNKNOWN_KIND,
        format!("the management cluster has no CRD {plural}.{group} in the required version"),
        "install the CRD with capyard, or with the upstream project that defines it",
    )
}

fn log_list_failure(store_id: &StoreId, error: &ApiError, failure: &Failure) {
    match failure {
        // A kind may be legitimately absent, as kOps's are in a cluster that kOps did not create.
        _ if error.is_not_found() => {
            tracing::debug!(site = ?store_id.cluster, "{}", failure.cause())
        }
        Failure::Blocked(blocker) if store_id.cluster == ClusterTarget::Management => blocker.log(),
        _ => tracing::warn!(site = ?store_id.cluster, "{}", failure.cause()),
    }
}
