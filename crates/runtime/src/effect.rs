//! The side effects that a reconcile queues, and that the manager executes after it returns.

use capyard_kube_client::ObjectRef;
use serde_json::Value;

use crate::action::ErasedAction;
use crate::cache::ClusterTarget;
use crate::{ActionKey, ReconcileError};

pub(crate) enum Effect {
    Write(Write),
    StartAction(ActionKey, Box<dyn ErasedAction>),
    /// A write that failed its access check. Effects queued after it are not executed.
    Denied(ReconcileError),
}

pub(crate) struct Write {
    pub cluster: ClusterTarget,
    pub target: ObjectRef,
    pub operation: WriteOperation,
}

pub(crate) enum WriteOperation {
    Create(Value),
    Apply {
        field_manager: String,
        object: Value,
    },
    /// A JSON merge patch with `resource_version` as its precondition.
    MergePatch {
        subresource: &'static str,
        patch: Value,
        resource_version: String,
    },
    Delete {
        uid: String,
    },
}

impl WriteOperation {
    /// Returns the verb phrase that precedes the object's name in log and error messages.
    pub(crate) fn describe_verb(&self) -> &'static str {
        match self {
            Self::Create(_) => "create",
            Self::Apply { .. } => "apply",
            Self::MergePatch {
                subresource: "", ..
            } => "update",
            Self::MergePatch { .. } => "update the status of",
            Self::Delete { .. } => "delete",
        }
    }
}
