//! The inputs that the planning steps of a HetznerCluster share.

use capyard_provider_sdk::codes::OWNER_CONFLICT;
use capyard_runtime::ReconcileError;
use serde_json::{Value, json};

use super::adoption::OwnedResources;
use crate::client::resources::LabelledResource;
use crate::client::{Mutation, MutationRequest};
use crate::controllers::scope::ClusterScope;

/// Compares a HetznerCluster's spec with the resources that it owns.
pub(super) struct ClusterPlanner<'a> {
    pub scope: &'a ClusterScope,
    pub owner_id: &'a str,
    pub owned: OwnedResources,
}

/// The next mutation to run, or `None` if the resources match the spec.
pub(super) type NextMutation = Result<Option<Mutation>, ReconcileError>;

impl ClusterPlanner<'_> {
    /// Plans the creation of a `T` with the cluster's labels. Fails if another cluster of the same
    /// name has resources, because upstream and users could not tell the two sets apart.
    pub(super) fn plan_creation<T: LabelledResource>(&self, mut body: Value) -> NextMutation {
        body["labels"] = json!(self.scope.build_labels(self.owner_id));
        self.owned.check_no_conflict()?;
        Ok(Some(
            self.scope
                .build_mutation::<T>(MutationRequest::create::<T>(body)),
        ))
    }
}

/// Returns the only element of `resources`, if any. Fails with `owner-conflict` if there are
/// several.
pub(super) fn get_at_most_one_resource<T: LabelledResource>(
    resources: &[T],
) -> Result<Option<&T>, ReconcileError> {
    let [first, second, ..] = resources else {
        return Ok(resources.first());
    };
    let cause = format!(
        "both {} and {} have this cluster's labels",
        first.display_name(),
        second.display_name()
    );
    Err(ReconcileError::blocked(
        OWNER_CONFLICT,
        cause,
        "remove the labels from the resource that the cluster does not use",
    ))
}
