//! The names, metadata and errors that all of a cluster's key Secrets share.

use capyard_api::names::annotation;
use capyard_api::{Cluster, ObjectMeta, Resource};
use capyard_controller_util::secrets::build_secret_metadata;
use capyard_runtime::ReconcileError;

use crate::codes::SECRET_LOST;

/// Returns the Secret name `<cluster>-<suffix>`.
pub fn format_secret_name(cluster: &Cluster, suffix: &str) -> String {
    format!("{}-{suffix}", cluster.name())
}

/// Builds the metadata of a Secret with generated keys. Its annotation marks the Secret as
/// generated even after the owner reference is removed.
pub fn build_key_metadata(cluster: &Cluster, name: &str, owner: &impl Resource) -> ObjectMeta {
    let mut metadata = build_secret_metadata(cluster, name, owner);
    metadata
        .annotations
        .insert(annotation::CLUSTER_KEY.into(), String::new());
    metadata
}

/// Builds the blocker for the missing Secret `name`, whose keys Machines already use. `manual_fix`
/// says how to recover the Secret without a backup.
pub fn build_secret_lost_error(name: &str, manual_fix: &str) -> ReconcileError {
    let cause =
        format!("Secret {name} is missing, and the existing Machines would not trust new keys");
    let fix = format!("run `capyard restore --only-missing`. Without a backup, {manual_fix}");
    ReconcileError::blocked(SECRET_LOST, cause, fix)
}
