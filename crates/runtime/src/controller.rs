//! The trait that every controller implements.

use capyard_api::HasConditions;

use crate::{Access, ReconcileContext, ReconcileError, ReconcileResult};

/// Reconciles the objects of one kind. It does no I/O, and takes time and randomness only from
/// `cx`.
pub trait Controller: Send + Sync + 'static {
    /// The kind that is reconciled.
    type Object: HasConditions;
    /// Data from a successful reconcile that the status needs and that is not in the cache.
    type Output: Send;

    /// Declares what the controller reads and writes in the management cluster, other than objects
    /// of its own kind.
    fn declare_access(&self) -> Access;

    /// Queues the writes and actions that move `object` towards its spec.
    fn reconcile(
        &self,
        object: &Self::Object,
        cx: &mut ReconcileContext,
    ) -> Result<Self::Output, ReconcileError>;

    /// Sets the status of `object`. Runs after the writes of `reconcile`, even if that failed. The
    /// runtime adds the `Paused` and `Blocked` conditions and `observedGeneration`.
    fn update_status(
        &self,
        _object: &mut Self::Object,
        _result: &ReconcileResult<Self::Output>,
        _cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        Ok(())
    }

    /// Whether `updated` differs from `stored` only in progress fields that no controller waits
    /// for. Such a status write is debounced for 2 to 10 s. A change of `Paused` or `Blocked` is
    /// always written immediately.
    fn can_defer_status(&self, _stored: &Self::Object, _updated: &Self::Object) -> bool {
        false
    }
}
