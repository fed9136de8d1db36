//! One reconciliation of one object: run the reconciler, execute its effects, update the status.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use capyard_api::conditions::format_name_list;
use capyard_api::conditions::names::{BLOCKED, PAUSED, reason};
use capyard_api::names::annotation;
use capyard_api::{Condition, HasConditions, Kind, Resource};
use capyard_findings::Blocker;
use capyard_findings::codes::KEEPS_FAILING;
use futures::future::BoxFuture;
use jiff::Timestamp;

use super::Manager;
use super::writer::WriteError;
use crate::cache::ObjectKey;
use crate::codes::{FINALIZER_HELD, INTERNAL_ERROR};
use crate::context::CacheMiss;
use crate::effect::Effect;
use crate::metrics::{self, GaugeSample};
use crate::state::{Dependency, ReconcileKey};
use crate::task::convert_panic;
use crate::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

/// A transient error that persists this long is reported as a blocker.
const PERSISTENT_ERROR_THRESHOLD: Duration = Duration::from_secs(20);
/// A finalizer of another controller is reported this long after the deletion timestamp.
const FINALIZER_TIMEOUT_SECONDS: i64 = 10;

pub(super) struct Reconciliation<'a> {
    manager: &'a Arc<Manager>,
    key: &'a ReconcileKey,
    access: &'a Access,
    /// The time since the first of the object's consecutive failed reconciles.
    failure_duration: Duration,
    /// False once a deferred status write is due.
    can_defer_status: bool,
    pub dependencies: BTreeSet<Dependency>,
    pub requeue_at: Option<Timestamp>,
    /// Whether any write or action was queued.
    pub has_effects: bool,
    pub is_status_deferred: bool,
    pub gauge_samples: Vec<GaugeSample>,
    /// The kind of the object whose deletion has failed.
    failed_deletion_kind: Option<Kind>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReconcileOutcome {
    Done,
    /// The reconcile stopped before the status update. One of its dependencies will requeue it.
    Incomplete,
    /// A write was based on an outdated resource version.
    Conflict,
    Failed,
    /// The object no longer exists.
    NotFound,
}

impl ReconcileOutcome {
    /// Returns the `result` label of the `reconciles` metric.
    pub(super) fn as_metric_label(self) -> &'static str {
        match self {
            Self::Done | Self::NotFound => "done",
            Self::Incomplete => "loading",
            Self::Conflict => "conflict",
            Self::Failed => "failed",
        }
    }
}

/// An object-safe wrapper of a [`Controller`].
pub(super) trait ErasedController: Send + Sync {
    fn run_reconciliation<'a>(
        &'a self,
        reconciliation: &'a mut Reconciliation,
    ) -> BoxFuture<'a, ReconcileOutcome>;
}

impl<C: Controller> ErasedController for C {
    fn run_reconciliation<'a>(
        &'a self,
        reconciliation: &'a mut Reconciliation,
    ) -> BoxFuture<'a, ReconcileOutcome> {
        Box::pin(async move {
            let (Ok(outcome) | Err(outcome)) = reconciliation.run(self).await;
            outcome
        })
    }
}

impl<'a> Reconciliation<'a> {
    pub(super) fn new(
        manager: &'a Arc<Manager>,
        key: &'a ReconcileKey,
        access: &'a Access,
        failure_duration: Duration,
        can_defer_status: bool,
    ) -> Self {
        Self {
            manager,
            key,
            access,
            failure_duration,
            can_defer_status,
            dependencies: BTreeSet::new(),
            requeue_at: None,
            has_effects: false,
            failed_deletion_kind: None,
            is_status_deferred: false,
            gauge_samples: Vec::new(),
        }
    }

    /// Returns `Err` for an early exit, which lets the steps use `?`.
    async fn run<C: Controller>(
        &mut self,
        controller: &C,
    ) -> Result<ReconcileOutcome, ReconcileOutcome> {
        let controller_index = self.key.controller_index;
        let ((generation, mut result), effects) =
            self.run_with_context(|object: &C::Object, cx| {
                let result = match cx.check_permissions(controller_index) {
                    Ok(()) => catch_panic(cx, |cx| controller.reconcile(object, cx)),
                    Err(error) => Err(error),
                };
                Ok((object.meta().generation, result))
            })?;
        let mut has_failed = matches!(result, Err(ReconcileError::Failed(_)));
        if let Err(error) = self.apply_effects::<C>(effects).await? {
            result = Err(error);
            has_failed = true;
        }
        if result.as_ref().is_err_and(ReconcileError::is_incomplete) {
            return Err(ReconcileOutcome::Incomplete);
        }

        let failure_duration = self.failure_duration;
        let can_defer_status = self.can_defer_status;
        let (is_status_deferred, effects) = self.run_with_context(|object: &C::Object, cx| {
            // `observedGeneration` must not name a spec that was not reconciled. The spec change
            // has already requeued the object.
            if object.meta().generation != generation {
                return Err(ReconcileOutcome::Incomplete);
            }
            let updated_object = compute_status(controller, object, &result, failure_duration, cx)?;
            let is_deferred =
                can_defer_status && is_deferrable(controller, object, &updated_object);
            if !is_deferred {
                queue_status_write(object, &updated_object, cx);
            }
            Ok(is_deferred)
        })?;
        self.is_status_deferred = is_status_deferred;
        has_failed |= self.apply_effects::<C>(effects).await?.is_err();
        Ok(if has_failed {
            ReconcileOutcome::Failed
        } else {
            ReconcileOutcome::Done
        })
    }

    /// Runs `step` on the cached object under the state lock, and starts the informers and queries
    /// that it missed. Returns the output of `step` and the effects that it queued.
    fn run_with_context<R: Resource, T>(
        &mut self,
        step: impl FnOnce(&R, &mut ReconcileContext) -> Result<T, ReconcileOutcome>,
    ) -> Result<(T, Vec<Effect>), ReconcileOutcome> {
        let manager = self.manager;
        let key = self.key;
        manager.with_state(|state| {
            manager.check_clock_skew(state);
            let started_at = Instant::now();
            let mut cx = ReconcileContext::new(
                state,
                self.access,
                &manager.shared,
                &key.object_key.namespace,
            );
            cx.failed_deletion_kind = self.failed_deletion_kind.clone();
            let output = load_object::<R>(&key.object_key, &mut cx)
                .and_then(|object| step(&object, &mut cx));
            let record = cx.into_record();
            state.subscribe(key, &record.dependencies);
            for cache_miss in record.cache_misses {
                match cache_miss {
                    CacheMiss::Store(store_id) => manager.start_informer(state, store_id),
                    CacheMiss::Query(query_key, query) => {
                        manager.start_query(state, query_key, query)
                    }
                }
            }
            self.dependencies.extend(record.dependencies);
            self.gauge_samples.extend(record.gauge_samples);
            self.requeue_at = self.requeue_at.into_iter().chain(record.requeue_at).min();
            metrics::record_compute_time(started_at.elapsed());
            output.map(|output| (output, record.effects))
        })
    }

    /// Executes `effects`. A conflict is the outer error, and any other failure is the inner one.
    async fn apply_effects<C: Controller>(
        &mut self,
        effects: Vec<Effect>,
    ) -> Result<ReconcileResult, ReconcileOutcome> {
        self.has_effects |= !effects.is_empty();
        match self.manager.apply_effects(effects).await {
            Ok(()) => Ok(Ok(())),
            Err(WriteError::Conflict) => Err(ReconcileOutcome::Conflict),
            Err(WriteError::Failed {
                error,
                deleted_kind,
            }) => {
                self.failed_deletion_kind = deleted_kind.map(|kind| *kind);
                let ObjectKey { namespace, name } = &*self.key.object_key;
                let blocker = to_blocker(&error, Duration::ZERO);
                let (code, fix) = blocker
                    .as_ref()
                    .map(|blocker| (blocker.code.name(), &*blocker.fix))
                    .unzip();
                tracing::warn!(kind = %C::Object::KIND, namespace, name, code, fix, "{error}");
                Ok(Err(error))
            }
        }
    }
}

/// Reads the object to reconcile, or returns the outcome for one that is absent or filtered out.
fn load_object<R: Resource>(
    key: &ObjectKey,
    cx: &mut ReconcileContext,
) -> Result<Arc<R>, ReconcileOutcome> {
    let ObjectKey { namespace, name } = key;
    let log_error = |error: ReconcileError| {
        tracing::debug!(kind = %R::KIND, namespace, name, "{error}");
        ReconcileOutcome::Incomplete
    };
    let object = cx
        .get::<R>(namespace, name)
        .map_err(log_error)?
        .ok_or(ReconcileOutcome::NotFound)?;
    if !cx
        .matches_watch_filter(object.as_ref())
        .map_err(log_error)?
    {
        return Err(ReconcileOutcome::Done);
    }
    Ok(object)
}

/// Converts a panic in `step` to a blocker on this object, and discards the effects queued before
/// it.
fn catch_panic<T>(
    cx: &mut ReconcileContext,
    step: impl FnOnce(&mut ReconcileContext) -> ReconcileResult<T>,
) -> ReconcileResult<T> {
    let result = catch_unwind(AssertUnwindSafe(|| step(cx)))
        .unwrap_or_else(|payload| Err(convert_panic(&*payload).into()));
    if matches!(&result, Err(ReconcileError::Blocked(blocker)) if blocker.code == INTERNAL_ERROR) {
        cx.discard_effects();
    }
    result
}

/// Returns a copy of `object` with the status that follows from the reconcile's `result`.
fn compute_status<C: Controller>(
    controller: &C,
    object: &C::Object,
    result: &ReconcileResult<C::Output>,
    failure_duration: Duration,
    cx: &mut ReconcileContext,
) -> Result<C::Object, ReconcileOutcome> {
    let mut updated_object = object.clone();
    if let Err(ReconcileError::Paused(message)) = result {
        cx.set_condition(
            &mut updated_object,
            Condition::from_bool(PAUSED, true, reason::PAUSED).with_message(message),
        );
    } else {
        let status_result = catch_panic(cx, |cx| {
            controller.update_status(&mut updated_object, result, cx)
        });
        if status_result
            .as_ref()
            .is_err_and(ReconcileError::is_incomplete)
        {
            return Err(ReconcileOutcome::Incomplete);
        }
        cx.set_condition(
            &mut updated_object,
            Condition::from_bool(PAUSED, false, reason::PAUSED),
        );
        updated_object.set_observed_generation(object.meta().generation);
        let errors = [result.as_ref().err(), status_result.as_ref().err()];
        let blocker = errors
            .into_iter()
            .flatten()
            .find_map(|error| to_blocker(error, failure_duration));
        let blocker =
            blocker.or_else(|| find_finalizer_blocker(object, cx).filter(|_| result.is_ok()));
        set_blocked_condition(&mut updated_object, blocker, cx);
    }
    updated_object.update_legacy_status();
    Ok(updated_object)
}

/// Sets the `Blocked` condition from `blocker`, or removes it if `blocker` is `None`.
fn set_blocked_condition(
    object: &mut impl HasConditions,
    blocker: Option<Blocker>,
    cx: &mut ReconcileContext,
) {
    let Some(blocker) = blocker else {
        object.conditions_mut().remove(BLOCKED);
        return;
    };
    cx.record_gauge(GaugeSample::Blocked {
        code: blocker.code.to_string(),
    });
    let condition = blocker.to_condition();
    // A new reason resets `lastTransitionTime`, which then shows how long this blocker has lasted.
    if object
        .conditions()
        .get(BLOCKED)
        .is_some_and(|existing| existing.reason != condition.reason)
    {
        object.conditions_mut().remove(BLOCKED);
    }
    cx.set_condition(object, condition);
}

/// Returns the reason and message of the `Blocked` condition.
fn get_blocked_state(object: &impl HasConditions) -> Option<(&str, &str)> {
    object
        .conditions()
        .get(BLOCKED)
        .map(|condition| (&*condition.reason, &*condition.message))
}

/// Whether the status change from `stored` to `updated` may be debounced.
fn is_deferrable<C: Controller>(controller: &C, stored: &C::Object, updated: &C::Object) -> bool {
    updated != stored
        && get_blocked_state(updated) == get_blocked_state(stored)
        && updated.conditions().is_true(PAUSED) == stored.conditions().is_true(PAUSED)
        && controller.can_defer_status(stored, updated)
}

/// Queues the status of `updated`. A new blocker is also logged and recorded as an Event.
fn queue_status_write<R: HasConditions>(stored: &R, updated: &R, cx: &mut ReconcileContext) {
    if R::STORES_CONDITIONS && updated == stored {
        return;
    }
    let mut new_blocked_state =
        get_blocked_state(updated).filter(|&state| Some(state) != get_blocked_state(stored));
    cx.replace_status(stored, updated);
    let decode_blocker = |(reason, message): (&str, &str)| {
        Blocker::from_condition(&Condition::new(BLOCKED, true, reason).with_message(message))
    };
    // A kind without conditions stores its blocker in an annotation.
    if !R::STORES_CONDITIONS {
        let value = new_blocked_state.map(|state| decode_blocker(state).to_annotation());
        if value.as_deref() == stored.meta().annotation(annotation::BLOCKED) {
            new_blocked_state = None;
        }
        cx.patch(stored, |object| {
            object.meta_mut().set_annotation(annotation::BLOCKED, value)
        });
    }
    if let Some((reason, message)) = new_blocked_state {
        let Blocker { code, cause, fix } = decode_blocker((reason, message));
        tracing::warn!(kind = %R::KIND, namespace = stored.namespace(), name = stored.name(), %code, fix, "{cause}");
        cx.record_warning_event(stored, reason, message);
    }
}

/// Returns a blocker if finalizers still delay the deletion of `object`. It applies only after the
/// object's own controller has succeeded, so the finalizers belong to other controllers.
fn find_finalizer_blocker(object: &impl Resource, cx: &mut ReconcileContext) -> Option<Blocker> {
    let metadata = object.meta();
    if !cx.has_elapsed_or_requeue(metadata.deletion_timestamp?, FINALIZER_TIMEOUT_SECONDS) {
        return None;
    }
    let finalizers = format_name_list(
        metadata
            .finalizers
            .iter()
            .filter(|name| *name != "foregroundDeletion"),
    );
    if finalizers.is_empty() {
        return None;
    }
    let cause = format!(
        "the deletion of {} is blocked by the finalizer {finalizers}",
        object.display_name()
    );
    let fix = "start the controller that added the finalizer; if that controller is uninstalled, remove the finalizer";
    Some(Blocker::new(FINALIZER_HELD, cause, fix))
}

fn to_blocker(error: &ReconcileError, failure_duration: Duration) -> Option<Blocker> {
    match error {
        ReconcileError::Blocked(blocker) => Some(blocker.clone()),
        ReconcileError::Failed(cause) if failure_duration >= PERSISTENT_ERROR_THRESHOLD => {
            Some(Blocker::new(
                KEEPS_FAILING,
                cause,
                "resolve the reported error; capyard retries automatically",
            ))
        }
        _ => None,
    }
}
