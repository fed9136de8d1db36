//! Takes a management cluster over from upstream's controllers, and rolls that back.
//!
//! A takeover has six steps:
//!
//! 1. Assess the cluster.
//! 2. Save upstream's original objects for a rollback.
//! 3. Start capyard's pods, with their controllers idle.
//! 4. Stop upstream's pods.
//! 5. Switch the CRDs and the webhooks.
//! 6. Mark upstream's Deployments as retired, which starts capyard's controllers.
//!
//! Upstream stops in step 4 and capyard starts in step 6, so they never reconcile concurrently.
//! Each step derives its remaining work from the cluster's state, so an interrupted command can be
//! run again.

mod assessment;
mod compatibility;
mod execution;
mod gitops;
mod inventory;
mod metadata_cleanup;
mod patch;
mod rollback;
mod rollback_store;
mod switchover;
mod upstream;

pub use self::assessment::{KindCounts, TakeoverAssessment};
pub use self::execution::execute_takeover;
pub(crate) use self::gitops::GitOpsSources;
pub use self::rollback::roll_back_takeover;
