//! The writes that replace upstream's controllers, CRDs and webhooks, and the writes that restore
//! them.

use std::time::{Duration, Instant};

use anyhow::Result;
use capyard_api::Resource;
use capyard_api::builtin::Pod;
use capyard_api::json::{as_str_or_empty, create_merge_patch, iter_items};
use capyard_kube_client::{KubeClient, ListParams, ObjectRef};
use capyard_runtime::takeover::{RETIRED_ANNOTATION, ReplacedControllers};
use serde_json::{Value, json};

use super::patch::patch_with_retry;
use super::rollback_store::{RollbackStore, extract_crd_fields};
use super::upstream::UpstreamInstallation;
use crate::error::user_error;
use crate::format::format_duration;
use crate::raw_object::get_display_name;

/// Longer than the termination grace period of upstream's pods.
const STOP_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Scales the Deployments of `upstream` to 0, and waits until their pods have terminated.
pub(super) async fn stop_upstream(api: &KubeClient, upstream: &UpstreamInstallation) -> Result<()> {
    let started_at = Instant::now();
    let patch = json!({ "metadata": { "annotations": { RETIRED_ANNOTATION: null } }, "spec": { "replicas": 0 } });
    for deployment in upstream.deployments() {
        patch_with_retry(api, &ObjectRef::from_json(deployment), |_| patch.clone()).await?;
    }
    for deployment in upstream.deployments() {
        while has_running_pods(api, deployment).await? {
            if started_at.elapsed() > STOP_TIMEOUT {
                let cause = format!(
                    "{} still has pods after {}",
                    get_display_name(deployment),
                    format_duration(STOP_TIMEOUT)
                );
                return Err(user_error(
                    cause,
                    "check with kubectl why the pods do not terminate, and run the same `capyard install` command again",
                ));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
    Ok(())
}

/// Replaces each CRD of `upstream` with the CRD of the same name in `objects`.
pub(super) async fn replace_crds(
    api: &KubeClient,
    upstream: &UpstreamInstallation,
    objects: &[Value],
) -> Result<()> {
    let upstream_crds: Vec<_> = upstream.crds.iter().map(ObjectRef::from_json).collect();
    for crd in objects
        .iter()
        .filter(|object| upstream_crds.contains(&ObjectRef::from_json(object)))
    {
        overwrite_crd(api, crd).await?;
    }
    Ok(())
}

/// Sets or removes the retirement annotation. capyard's controllers run only while every Deployment
/// of `replaced_controllers` has it.
pub(super) async fn set_deployments_retired(
    api: &KubeClient,
    replaced_controllers: &ReplacedControllers,
    is_retired: bool,
) -> Result<()> {
    let patch =
        json!({ "metadata": { "annotations": { RETIRED_ANNOTATION: is_retired.then_some("") } } });
    for deployment in &replaced_controllers.0 {
        patch_with_retry(api, deployment, |_| patch.clone()).await?;
    }
    Ok(())
}

/// Removes upstream's webhooks from their configurations. The configurations are kept, so that the
/// tool that installed them can still uninstall them.
pub(super) async fn remove_upstream_webhooks(
    api: &KubeClient,
    store: &RollbackStore,
) -> Result<()> {
    for original_configuration in store.webhook_configurations() {
        let build_patch = |current: &Value| {
            let retained_webhooks = iter_items(&current["webhooks"])
                .filter(|webhook| !has_webhook(original_configuration, webhook));
            json!({ "webhooks": Vec::from_iter(retained_webhooks) })
        };
        patch_with_retry(
            api,
            &ObjectRef::from_json(original_configuration),
            build_patch,
        )
        .await?;
    }
    Ok(())
}

/// Restores upstream's webhooks before its CRDs, so that no object bypasses upstream's validation.
pub(super) async fn restore_webhooks_and_crds(
    api: &KubeClient,
    store: &RollbackStore,
) -> Result<()> {
    for original_configuration in store.webhook_configurations() {
        let build_patch = |current: &Value| {
            let missing_webhooks = iter_items(&original_configuration["webhooks"])
                .filter(|webhook| !has_webhook(current, webhook));
            json!({ "webhooks": Vec::from_iter(iter_items(&current["webhooks"]).chain(missing_webhooks)) })
        };
        patch_with_retry(
            api,
            &ObjectRef::from_json(original_configuration),
            build_patch,
        )
        .await?;
    }
    for crd in store.crds() {
        overwrite_crd(api, crd).await?;
    }
    Ok(())
}

pub(super) async fn restore_replicas(api: &KubeClient, store: &RollbackStore) -> Result<()> {
    for original_deployment in store.deployments() {
        patch_with_retry(
            api,
            &ObjectRef::from_json(original_deployment),
            |_| json!({ "spec": original_deployment["spec"] }),
        )
        .await?;
    }
    Ok(())
}

/// Returns whether `configuration` has a webhook with the name of `webhook`.
fn has_webhook(configuration: &Value, webhook: &Value) -> bool {
    iter_items(&configuration["webhooks"]).any(|other| other["name"] == webhook["name"])
}

async fn has_running_pods(api: &KubeClient, deployment: &Value) -> Result<bool> {
    let ObjectRef { namespace, .. } = ObjectRef::from_json(deployment);
    let match_labels = &deployment["spec"]["selector"]["matchLabels"];
    let pod_labels = deployment["spec"]["template"]["metadata"]["labels"]
        .as_object()
        .into_iter()
        .flatten();
    let requirements: Vec<_> = pod_labels
        .filter(|(key, _)| match_labels.is_null() || match_labels.get(key).is_some())
        .map(|(key, value)| format!("{key}={}", as_str_or_empty(value)))
        .collect();
    let pods = api
        .list_as::<Pod>(&ListParams {
            namespace,
            label_selector: requirements.join(","),
            ..ListParams::all(Pod::KIND)
        })
        .await?;
    Ok(pods.iter().any(|pod| !pod.has_finished()))
}

/// Uses a merge patch, because server-side apply would keep the fields of other field managers,
/// such as cert-manager's annotation and the previous CA bundle.
async fn overwrite_crd(api: &KubeClient, crd: &Value) -> Result<()> {
    let build_patch = |current: &Value| {
        create_merge_patch(&extract_crd_fields(current), &extract_crd_fields(crd)).into()
    };
    patch_with_retry(api, &ObjectRef::from_json(crd), build_patch).await
}
