//! Deletes the objects of an installation, and waits until they no longer exist.

use std::time::{Duration, Instant};

use anyhow::Result;
use capyard_api::Resource;
use capyard_api::builtin::{CustomResourceDefinition, Pod};
use capyard_kube_client::{KubeClient, ObjectRef};
use capyard_runtime::SYSTEM_NAMESPACE;
use capyard_runtime::takeover::DEPLOYMENT_KIND;
use capyard_webhook::{
    build_admission_configuration, build_namespace_policy, build_service_client_config,
};

use super::manager::list_pods;
use crate::error::user_error;
use crate::format::format_duration;

const DELETION_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Deletes a manager's Deployment, and waits for its pods to be deleted. A manager that replaces it
/// has another Lease, so leader election would not exclude those pods.
pub(crate) async fn stop_manager(api: &KubeClient, manager_name: &str) -> Result<()> {
    api.delete(
        &ObjectRef::new(DEPLOYMENT_KIND, SYSTEM_NAMESPACE, manager_name),
        "",
    )
    .await?;
    let pods = list_pods(api, manager_name).await?;
    wait_until_deleted(
        api,
        pods.iter()
            .map(|pod| ObjectRef {
                kind: Pod::KIND,
                ..ObjectRef::from_json(pod)
            })
            .collect(),
    )
    .await
}

/// Deletes the admission webhook configuration, the namespace policy and `crds`. Without pods, the
/// webhook would reject every request that it matches.
pub(crate) async fn delete_webhook_and_crds(api: &KubeClient, crds: &[&str]) -> Result<()> {
    let webhook = ObjectRef::from_json(&build_admission_configuration(
        &Default::default(),
        &build_service_client_config(),
    ));
    let crds = crds
        .iter()
        .map(|name| ObjectRef::new(CustomResourceDefinition::KIND, "", name));
    let policy = build_namespace_policy().map(|object| ObjectRef::from_json(&object));
    delete_and_wait(api, [webhook].into_iter().chain(policy).chain(crds)).await
}

/// Deletes `targets`, and waits until they no longer exist.
pub(crate) async fn delete_and_wait(
    api: &KubeClient,
    targets: impl IntoIterator<Item = ObjectRef>,
) -> Result<()> {
    let mut pending_objects = Vec::new();
    for target in targets {
        if api.delete(&target, "").await?.is_some() {
            pending_objects.push(target);
        }
    }
    wait_until_deleted(api, pending_objects).await
}

async fn wait_until_deleted(api: &KubeClient, targets: Vec<ObjectRef>) -> Result<()> {
    let started_at = Instant::now();
    for target in targets {
        while api.get(&target).await?.is_some() {
            if started_at.elapsed() > DELETION_TIMEOUT {
                let cause = format!(
                    "{target} still exists {} after its deletion",
                    format_duration(DELETION_TIMEOUT)
                );
                return Err(user_error(
                    cause,
                    "check the object's finalizers with kubectl",
                ));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
    Ok(())
}
