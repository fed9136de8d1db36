//! Starts the background tasks of queries and actions, and stores their results.

use std::sync::Arc;

use super::Manager;
use crate::action::ErasedAction;
use crate::query::{ErasedQuery, QueryHost};
use crate::rate_limit::QueryRateLimiter;
use crate::state::{AbortOnDropHandle, ActionPhase, Dependency, QueryEntry, State};
use crate::task::ErasedResult;
use crate::{ActionKey, Environment, QueryKey};

/// Up to this many successful actions with one key may be the steps of one operation. More indicate
/// a loop, so each further action is delayed with exponential backoff.
const MAX_UNTHROTTLED_SUCCESS_COUNT: u32 = 12;

impl Manager {
    /// Starts polling `query`, unless a query with `key` is running.
    pub(super) fn start_query(
        self: &Arc<Self>,
        state: &mut State,
        key: QueryKey,
        query: Box<dyn ErasedQuery>,
    ) {
        state
            .queries
            .entry(key.clone())
            .or_insert_with(|| QueryEntry {
                result: None,
                poller: AbortOnDropHandle::spawn(query.run_polling_loop(self.clone(), key)),
            });
    }

    /// Spawns `action`, unless an action with `key` is running or backing off.
    pub(super) fn spawn_action(self: &Arc<Self>, key: ActionKey, action: Box<dyn ErasedAction>) {
        let success_count = self.with_state(|state| {
            let entry = state.actions.entry(key.clone()).or_default();
            if entry.phase != ActionPhase::Idle {
                return None;
            }
            entry.phase = ActionPhase::Running;
            // A failure stays visible during the retry, but an earlier success does not.
            entry.result.take_if(|result| result.is_ok());
            Some(entry.success_count)
        });
        if let Some(success_count) = success_count {
            self.spawn_while_leading(self.clone().run_action(key, action, success_count));
        }
    }

    async fn run_action(
        self: Arc<Self>,
        key: ActionKey,
        action: Box<dyn ErasedAction>,
        success_count: u32,
    ) {
        let dependency = Dependency::Action(key.clone());
        let invalidated_keys = action.list_invalidated_keys();
        let backoff = action.get_backoff();
        if let Some(excess_count) = success_count.checked_sub(MAX_UNTHROTTLED_SUCCESS_COUNT) {
            backoff.sleep(excess_count, &*self.shared.environment).await;
        }
        let result = action.run_erased_action().await;
        match &result {
            Ok(_) => tracing::debug!(action = key.as_str(), "done"),
            Err(failure) => tracing::warn!(action = key.as_str(), "{}", failure.cause()),
        }
        let failure_count = self.with_state(|state| {
            let entry = state.actions.entry(key.clone()).or_default();
            if result.is_ok() {
                entry.failure_count = 0;
                entry.success_count += 1;
                entry.phase = ActionPhase::Idle;
            } else {
                entry.failure_count += 1;
                entry.phase = ActionPhase::BackingOff;
            }
            entry.result = Some(result);
            let failure_count = entry.failure_count;
            for query_key in &invalidated_keys {
                state.invalidate_query(query_key);
            }
            state.notify_subscribers(&dependency);
            state.drop_dependency_if_unused(&dependency);
            failure_count
        });
        if failure_count > 0 {
            backoff
                .sleep(failure_count - 1, &*self.shared.environment)
                .await;
            self.with_state(|state| {
                state
                    .actions
                    .entry(key)
                    .and_modify(|entry| entry.phase = ActionPhase::Idle);
                state.notify_subscribers(&dependency);
                state.drop_dependency_if_unused(&dependency);
            });
        }
    }
}

impl QueryHost for Manager {
    fn environment(&self) -> &dyn Environment {
        &*self.shared.environment
    }

    fn rate_limiter(&self) -> &QueryRateLimiter {
        &self.rate_limiter
    }

    fn store_result(self: Arc<Self>, key: &QueryKey, result: ErasedResult) {
        self.with_state(|state| {
            if let Some(entry) = state.queries.get_mut(key)
                && entry.poller.is_current_task()
            {
                entry.result = Some(result);
                state.notify_subscribers(&Dependency::Query(key.clone()));
            }
        });
    }
}
