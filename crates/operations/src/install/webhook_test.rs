//! Tests that the API server can call the admission and conversion webhooks.

use capyard_api::{Cluster, Kind, Resource};
use capyard_kube_client::{ApiError, ApplyOptions, KubeClient, ObjectRef};
use serde_json::json;

use crate::builtins::Builtins;

/// Dry-runs a `v1beta1` Cluster, which needs both admission and conversion.
pub(crate) async fn test_webhooks(api: &KubeClient, builtins: &Builtins) -> Result<(), ApiError> {
    let target = ObjectRef::new(
        Kind {
            version: "v1beta1".into(),
            ..Cluster::KIND
        },
        "kube-public",
        "capyard-doctor",
    );
    let infrastructure_kind = &builtins.local_provider.cluster_kind;
    let reference = json!({ "apiVersion": infrastructure_kind.api_version(), "kind": infrastructure_kind.name, "name": target.name });
    let cluster = json!({
        "apiVersion": target.kind.api_version(),
        "kind": "Cluster",
        "metadata": { "name": target.name },
        "spec": { "infrastructureRef": reference },
    });
    api.apply(
        &target,
        &cluster,
        ApplyOptions {
            field_manager: "capyard-doctor",
            dry_run: true,
            ..ApplyOptions::default()
        },
    )
    .await?;
    Ok(())
}
