//! The reconcile context: a reconciler's only source of objects, time and randomness.

mod memoize;
mod providers;
mod reads;
mod shared;
mod workload;
mod workload_connection;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use capyard_api::names::SUFFIX_ALPHABET;
use capyard_api::{Cluster, Condition, HasConditions, Kind, Resource};
use capyard_findings::Failure;
use capyard_kube_client::ObjectRef;
use capyard_manifest::Scheme;
use capyard_pki::KeyAlgorithm;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub use self::providers::{PROVIDER_INSTALLATION_HINT, select_contract_version};
pub(crate) use self::shared::SharedContext;
pub use self::workload::WorkloadCluster;
pub use self::workload_connection::{WorkloadConnection, list_api_server_addresses};
use crate::cache::{ClusterTarget, StoreId};
use crate::codes::INTERNAL_ERROR;
use crate::effect::Effect;
use crate::metrics::GaugeSample;
use crate::query::ErasedQuery;
use crate::state::{ActionPhase, Dependency, State};
use crate::task::ErasedResult;
use crate::{
    Access, Action, ActionKey, ActionState, ClusterSecrets, KeyGenerator, MemberRemovalHooks,
    Query, QueryKey, ReconcileError,
};

/// The interface between a reconciler and the runtime.
///
/// Reads come from the cache and are recorded, so that a change requeues the reconciled object.
/// Writes and actions are queued, and executed in order after the reconciler returns.
pub struct ReconcileContext<'a> {
    state: &'a State,
    access: &'a Access,
    shared: &'a SharedContext,
    /// The namespace of the reconciled object.
    namespace: &'a str,
    now: Timestamp,
    record: ReconcileRecord,
    /// Each patched object, with the queued patches applied.
    patched_objects: BTreeMap<(ClusterTarget, ObjectRef), Value>,
    /// Memoises provider kind lookups, which a reconcile repeats for each of its Machines.
    provider_kinds: Vec<Kind>,
    /// The kind of the object that this reconcile has failed to delete.
    pub(crate) failed_deletion_kind: Option<Kind>,
}

/// What a reconciler has read and requested.
#[derive(Default)]
pub(crate) struct ReconcileRecord {
    pub dependencies: BTreeSet<Dependency>,
    pub cache_misses: Vec<CacheMiss>,
    pub effects: Vec<Effect>,
    pub requeue_at: Option<Timestamp>,
    pub gauge_samples: Vec<GaugeSample>,
}

/// A read for which the manager must start an informer or a query.
pub(crate) enum CacheMiss {
    Store(Arc<StoreId>),
    Query(QueryKey, Box<dyn ErasedQuery>),
}

impl<'a> ReconcileContext<'a> {
    pub(crate) fn new(
        state: &'a State,
        access: &'a Access,
        shared_context: &'a SharedContext,
        namespace: &'a str,
    ) -> Self {
        Self {
            state,
            access,
            shared: shared_context,
            namespace,
            now: truncate_to_second(shared_context.environment.now()),
            record: ReconcileRecord::default(),
            patched_objects: BTreeMap::new(),
            provider_kinds: Vec::new(),
            failed_deletion_kind: None,
        }
    }

    /// Whether the reconcile ended because an API server failed to delete an object of kind `R`.
    /// Only the status function can observe this, since it runs after the writes.
    pub fn has_failed_to_delete<R: Resource>(&self) -> bool {
        self.failed_deletion_kind == Some(R::KIND)
    }

    pub(crate) fn into_record(self) -> ReconcileRecord {
        self.record
    }

    pub(crate) fn discard_effects(&mut self) {
        self.record.effects.clear();
        self.patched_objects.clear();
    }

    /// Fails if the controller at `controller_index` lacks a required RBAC permission.
    pub(crate) fn check_permissions(&self, controller_index: usize) -> Result<(), ReconcileError> {
        match self.state.permission_denials.get(&controller_index) {
            Some(denial) => Err(ReconcileError::Blocked(denial.blocker.clone())),
            None => Ok(()),
        }
    }

    /// Exports `sample` until a later reconcile of this object no longer records it.
    pub(crate) fn record_gauge(&mut self, sample: GaugeSample) {
        self.record.gauge_samples.push(sample);
    }

    /// Exports the `expires_at` time of the `certificate` of `cluster` as a metric.
    pub fn record_certificate_expiry(
        &mut self,
        cluster: &Cluster,
        certificate: &'static str,
        expires_at: Timestamp,
    ) {
        self.record_gauge(GaugeSample::CertificateExpiry {
            namespace: cluster.namespace().into(),
            name: cluster.name().into(),
            certificate,
            expires_at,
        });
    }

    /// Returns the current time in whole seconds, for use in timestamps. To compare it with a
    /// deadline, use `has_passed_or_requeue`.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Whether `deadline` has passed. If not, schedules a reconcile of this object for that time.
    pub fn has_passed_or_requeue(&mut self, deadline: Timestamp) -> bool {
        if deadline > self.now {
            let rounded_deadline = Timestamp::from_second(
                deadline.as_second() + i64::from(deadline.subsec_nanosecond() > 0),
            );
            self.record.requeue_at = self
                .record
                .requeue_at
                .into_iter()
                .chain(rounded_deadline)
                .min();
        }
        deadline <= self.now
    }

    /// Whether `seconds` have elapsed since `start`. If not, schedules a reconcile for that time.
    pub fn has_elapsed_or_requeue(&mut self, start: Timestamp, seconds: impl Into<i64>) -> bool {
        start
            .checked_add(SignedDuration::from_secs(seconds.into()))
            .is_ok_and(|deadline| self.has_passed_or_requeue(deadline))
    }

    /// Returns since when the manager has watched the management cluster without interruption.
    ///
    /// A restart, a suspend, a clock jump and a lost connection each reset this time. A timeout
    /// that triggers a remediation must not start before it.
    pub fn observed_since(&self) -> Timestamp {
        truncate_to_second(self.state.observed_since)
    }

    /// Returns the schemas, defaults and versions of the built-in kinds.
    pub fn scheme(&self) -> Arc<Scheme> {
        self.shared.scheme.clone()
    }

    /// Returns the Secrets that belong to a cluster by name, in any distribution.
    pub fn cluster_secrets(&self) -> &'a ClusterSecrets {
        &self.shared.cluster_secrets
    }

    /// Returns the hooks that wait for the removal of an etcd member, in any distribution.
    pub fn member_removal_hooks(&self) -> &'a MemberRemovalHooks {
        &self.shared.member_removal_hooks
    }

    /// Returns a generator of `algorithm` keys, for use in an action.
    pub fn create_key_generator(&self, algorithm: KeyAlgorithm) -> KeyGenerator {
        KeyGenerator {
            environment: self.shared.environment.clone(),
            algorithm,
        }
    }

    /// Returns `length` cryptographically random characters of `alphabet`, which must be non-empty
    /// ASCII.
    pub fn generate_random_string(&mut self, length: usize, alphabet: &str) -> String {
        let mut random_bytes = vec![0; length * 4];
        self.shared.environment.fill_random(&mut random_bytes);
        let select_character = |chunk: &[u8; 4]| {
            char::from(alphabet.as_bytes()[u32::from_le_bytes(*chunk) as usize % alphabet.len()])
        };
        random_bytes
            .as_chunks()
            .0
            .iter()
            .map(select_character)
            .collect()
    }

    /// Returns five random characters to append to an object name.
    pub fn generate_name_suffix(&mut self) -> String {
        self.generate_random_string(5, SUFFIX_ALPHABET)
    }

    /// Returns a random Kubernetes bootstrap token, in the form `<ID>.<secret>`.
    pub fn generate_bootstrap_token(&mut self) -> String {
        [6, 16]
            .map(|length| {
                self.generate_random_string(length, "abcdefghijklmnopqrstuvwxyz0123456789")
            })
            .join(".")
    }

    /// Sets `condition` on `object` with the current time and generation. Queues no write.
    pub fn set_condition(&self, object: &mut impl HasConditions, condition: Condition) {
        let generation = object.meta().generation;
        object.conditions_mut().set(condition, generation, self.now);
    }

    /// Fails with `Paused` if `cluster` or `object` is paused.
    pub fn ensure_not_paused(
        &self,
        cluster: Option<&Cluster>,
        object: &impl Resource,
    ) -> Result<(), ReconcileError> {
        if cluster.is_some_and(Cluster::is_paused) {
            return Err(ReconcileError::Paused(
                "Cluster spec.paused is set to true".into(),
            ));
        }
        if object.meta().is_paused() {
            return Err(ReconcileError::Paused(format!(
                "{} has the cluster.x-k8s.io/paused annotation",
                object.kind()
            )));
        }
        Ok(())
    }

    /// Returns the cached result of `query`. If there is none, starts the query and fails with
    /// `CacheNotSynced`.
    pub fn run_query<Q: Query>(
        &mut self,
        query: Q,
    ) -> Result<Result<Q::Output, Failure>, ReconcileError> {
        let key = query.query_key();
        self.record
            .dependencies
            .insert(Dependency::Query(key.clone()));
        match self
            .state
            .queries
            .get(&key)
            .and_then(|entry| entry.result.as_ref())
        {
            Some(result) => Ok(downcast_result(&key, result)),
            None => {
                self.record
                    .cache_misses
                    .push(CacheMiss::Query(key, Box::new(query)));
                Err(ReconcileError::CacheNotSynced)
            }
        }
    }

    /// Whether an action with `key` is running. Its completion requeues this object.
    pub fn is_action_running(&mut self, key: &ActionKey) -> bool {
        self.record
            .dependencies
            .insert(Dependency::Action(key.clone()));
        self.state
            .actions
            .get(key)
            .is_some_and(|entry| entry.phase == ActionPhase::Running)
    }

    /// Starts `action` after the writes queued so far, unless an action with `key` is running or
    /// has succeeded. Returns the state of that action.
    pub fn start_action<A: Action>(&mut self, key: ActionKey, action: A) -> ActionState<A::Output> {
        self.queue_action(key, action, false)
    }

    /// Starts `action` even if an earlier one with `key` has succeeded, and returns its last
    /// failure or "Waiting for `subject`".
    ///
    /// Call this while a query shows an undesired state. `action` must invalidate that query, so
    /// that only a fresh result ends the wait. Different actions may use one `key` in sequence.
    pub fn run_action_until_observed<A: Action>(
        &mut self,
        key: ActionKey,
        action: A,
        subject: impl Display,
    ) -> ReconcileError {
        match self.queue_action(key, action, true) {
            ActionState::Failed(failure) => failure.into(),
            ActionState::Pending | ActionState::Done(_) => ReconcileError::waiting(subject),
        }
    }

    fn queue_action<A: Action>(
        &mut self,
        key: ActionKey,
        action: A,
        repeat_after_success: bool,
    ) -> ActionState<A::Output> {
        self.record
            .dependencies
            .insert(Dependency::Action(key.clone()));
        let entry = self.state.actions.get(&key);
        let action_state = match entry.and_then(|entry| entry.result.as_ref()) {
            Some(result) => {
                downcast_result(&key, result).map_or_else(ActionState::Failed, ActionState::Done)
            }
            None => ActionState::Pending,
        };
        let should_run = repeat_after_success || !matches!(action_state, ActionState::Done(_));
        if should_run && entry.is_none_or(|entry| entry.phase == ActionPhase::Idle) {
            self.record
                .effects
                .push(Effect::StartAction(key, Box::new(action)));
        }
        action_state
    }
}

/// Kubernetes stores whole seconds, so a more precise `time` would change when it is read back.
fn truncate_to_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or_default()
}

fn downcast_result<T: Clone + 'static>(
    key: impl Display,
    result: &ErasedResult,
) -> Result<T, Failure> {
    let output = result
        .as_ref()
        .map_err(Clone::clone)?
        .downcast_ref::<T>()
        .cloned();
    output.ok_or_else(|| {
        let cause = format!("two tasks with different output types share the key {key}");
        Failure::blocked(INTERNAL_ERROR, cause, "report this as a bug")
    })
}
