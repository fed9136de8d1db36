//! Verifies that changed credentials can manage a cluster's existing resources.

use std::collections::BTreeMap;

use anyhow::Result;
use capyard_api::Resource;
use capyard_api::builtin::Secret;
use capyard_findings::Finding;
use capyard_kube_client::KubeClient;
use capyard_runtime::Registry;

use super::batch::Batch;
use crate::fleet::{Fleet, list_raw_objects};

const UNREACHABLE_FIX: &str =
    "allow this host to connect to the provider's API, or update the Secret with kubectl";

/// Verifies each changed Secret in `batch` for every cluster that uses it, including clusters
/// outside `batch`. The batch must not be applied if any finding is returned.
pub async fn verify_changed_secrets(
    api: &KubeClient,
    registry: &Registry,
    batch: &Batch<'_>,
) -> Result<Vec<Finding>> {
    let mut secrets_by_namespace = BTreeMap::<&str, Vec<Secret>>::new();
    for object in batch
        .objects
        .iter()
        .filter(|object| object.document.has_kind(&Secret::KIND))
    {
        if object
            .before
            .as_ref()
            .is_none_or(|before| before["data"] != object.after["data"])
        {
            let secret = serde_json::from_value(object.after.clone())?;
            secrets_by_namespace
                .entry(&object.target.namespace)
                .or_default()
                .push(secret);
        }
    }
    if secrets_by_namespace.is_empty() {
        return Ok(Vec::new());
    }

    // An update may change which Secret or key an object refers to.
    let updates = batch
        .objects
        .iter()
        .filter(|object| object.before.is_some());
    let updates =
        Vec::from_iter(updates.map(|object| (object.target.kind.clone(), object.after.clone())));
    let fleet = Fleet::from_objects(list_raw_objects(api).await?.into_iter().chain(updates));
    let mut findings = Vec::new();
    for id in fleet.list_cluster_ids() {
        let infrastructure = fleet
            .get_cluster(&id)
            .and_then(|cluster| fleet.get_infrastructure(cluster));
        let Some((infrastructure, secrets)) =
            infrastructure.zip(secrets_by_namespace.get(id.namespace.as_str()))
        else {
            continue;
        };
        for diagnostics in &registry.diagnostics {
            if let Err(error) = diagnostics
                .verify_changed_secrets(api, infrastructure, secrets)
                .await
            {
                findings.push(
                    error
                        .into_blocker(UNREACHABLE_FIX)
                        .to_finding(infrastructure),
                );
            }
        }
    }
    Ok(findings)
}
