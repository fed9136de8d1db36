//! Guards against upstream controllers that capyard has replaced. The manager stays idle while one
//! of them may be running.

use std::collections::BTreeSet;
use std::time::Duration;

use capyard_api::builtin::ConfigMap;
use capyard_api::{Kind, ObjectMeta, Resource};
use capyard_findings::Blocker;
use capyard_kube_client::rbac::Permission;
use capyard_kube_client::{
    ApiError, KubeClient, ListParams, ObjectRef, WatchEvent, Watcher, map_api_error,
};
use futures::future::{pending, select_all};
use serde_json::Value;
use tokio::time::timeout;

use crate::codes::RIVAL_RUNNING;
use crate::{Backoff, SYSTEM_NAMESPACE, SystemEnvironment};

/// The `apps/v1` Deployment kind.
pub const DEPLOYMENT_KIND: Kind = Kind::new("apps", "v1", "Deployment", "deployments");
/// Marks a Deployment whose pods have stopped and whose CRDs and webhooks capyard now serves.
/// Setting it is the last write of a takeover.
pub const RETIRED_ANNOTATION: &str = "capyard.io/retired";

const RECORD_FORMAT_VERSION: &str = "1";
const WARNING_INTERVAL: Duration = Duration::from_secs(20);
const API_BACKOFF: Backoff = Backoff::constant(Duration::from_secs(2));

/// The Deployments of the controllers that a takeover has replaced.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplacedControllers(pub BTreeSet<ObjectRef>);

impl ReplacedControllers {
    /// Returns a reference to the ConfigMap that lists the Deployments.
    pub fn config_map_ref() -> ObjectRef {
        ObjectRef::new(ConfigMap::KIND, SYSTEM_NAMESPACE, "capyard-takeover")
    }

    /// Reads the list from its ConfigMap. It is empty if there has been no takeover.
    pub async fn load(api: &KubeClient) -> Result<Self, ApiError> {
        let Some(config_map) = api
            .get_as::<ConfigMap>(SYSTEM_NAMESPACE, &Self::config_map_ref().name)
            .await?
        else {
            return Ok(Self::default());
        };
        let get_field = |key: &str| config_map.data.get(key).map_or("", String::as_str);
        if get_field("format") != RECORD_FORMAT_VERSION {
            return Err(ApiError::Malformed(format!(
                "{} was written by a newer capyard version",
                Self::config_map_ref()
            )));
        }
        let names = get_field("deployments")
            .lines()
            .filter_map(|line| line.split_once('/'));
        Ok(Self(
            names
                .map(|(namespace, name)| ObjectRef::new(DEPLOYMENT_KIND, namespace, name))
                .collect(),
        ))
    }

    /// Builds the ConfigMap that stores the list.
    pub fn to_config_map(&self) -> ConfigMap {
        let lines = self
            .0
            .iter()
            .map(|target| format!("{}/{}\n", target.namespace, target.name));
        let data = [
            ("format".into(), RECORD_FORMAT_VERSION.into()),
            ("deployments".into(), lines.collect()),
        ]
        .into();
        ConfigMap {
            metadata: ObjectMeta::new(SYSTEM_NAMESPACE, &Self::config_map_ref().name),
            data,
        }
    }

    /// Returns the permissions to watch the Deployments. They are cluster-wide and limited by name,
    /// so that they survive the deletion of the Deployments' namespaces.
    pub fn list_permissions(&self) -> BTreeSet<Permission> {
        let cluster_wide_targets = self.0.iter().map(|target| ObjectRef {
            namespace: String::new(),
            ..target.clone()
        });
        cluster_wide_targets
            .flat_map(|target| Permission::for_object(&target, &["get", "list", "watch"]))
            .collect()
    }

    /// Returns the first Deployment that is not retired, with the blocker to report for it.
    pub async fn find_running_deployment(
        &self,
        api: &KubeClient,
    ) -> Result<Option<(&ObjectRef, Blocker)>, ApiError> {
        for target in &self.0 {
            if !is_retired(api.get(target).await?.as_ref()) {
                let ObjectRef {
                    namespace, name, ..
                } = target;
                let cause = format!(
                    "capyard is not reconciling, because the replaced Deployment {namespace}/{name} is active again"
                );
                let fix = "stop the tool that restored the Deployment, and run `capyard install --take-over`; or \
                           return the clusters to that Deployment with `capyard install --give-back`";
                return Ok(Some((target, Blocker::new(RIVAL_RUNNING, cause, fix))));
            }
        }
        Ok(None)
    }

    /// Waits until every replaced controller is retired, and returns the list.
    pub async fn wait_until_stopped(api: &KubeClient) -> Self {
        loop {
            let attempt = async {
                let controllers = match Self::load(api).await {
                    // A user-written role may lack this permission if there has been no takeover.
                    Err(error) if error.code() == Some(403) => Self::default(),
                    result => result?,
                };
                let Some((target, blocker)) = controllers.find_running_deployment(api).await?
                else {
                    return Ok(Some(controllers));
                };
                blocker.log();
                // Reload periodically, because `install --give-back` deletes the ConfigMap.
                let _ = timeout(
                    WARNING_INTERVAL,
                    wait_for_retirement_state(api, target, true),
                )
                .await;
                Ok(None)
            };
            match attempt.await {
                Ok(Some(controllers)) => return controllers,
                Ok(None) => {}
                Err(error) => {
                    map_api_error("check for replaced controllers", &error)
                        .into_management_blocker()
                        .log();
                    API_BACKOFF.sleep(0, &SystemEnvironment).await;
                }
            }
        }
    }

    /// Returns when one of the Deployments is scaled up, which happens before its pods can start.
    pub async fn wait_until_restarted(&self, api: &KubeClient) {
        if self.0.is_empty() {
            return pending().await;
        }
        select_all(
            self.0
                .iter()
                .map(|target| Box::pin(wait_for_retirement_state(api, target, false))),
        )
        .await;
    }
}

fn is_retired(deployment: Option<&Value>) -> bool {
    deployment.is_none_or(|deployment| {
        let has_pods = deployment["spec"]["replicas"] != 0
            || deployment["status"]["replicas"].as_u64() > Some(0);
        !has_pods && deployment["metadata"]["annotations"][RETIRED_ANNOTATION].is_string()
    })
}

async fn wait_for_retirement_state(api: &KubeClient, target: &ObjectRef, should_be_retired: bool) {
    let mut watch = Watcher::new(api.clone(), ListParams::for_object(target));
    loop {
        let deployment = match watch.next().await {
            Ok(WatchEvent::Listed(mut list)) => list.items.pop(),
            Ok(WatchEvent::Applied(deployment)) => Some(deployment),
            Ok(WatchEvent::Deleted(_)) => None,
            // Return, so that the caller repeats its read and reports the missing permission.
            Err(error) if error.code() == Some(403) => {
                return API_BACKOFF.sleep(0, &SystemEnvironment).await;
            }
            Err(_) => {
                API_BACKOFF.sleep(0, &SystemEnvironment).await;
                continue;
            }
        };
        if is_retired(deployment.as_ref()) == should_be_retired {
            return;
        }
    }
}
