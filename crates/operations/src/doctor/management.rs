//! The checks of the management cluster: its processes, API server, managers and webhooks.

use std::collections::BTreeSet;

use anyhow::Result;
use capyard_api::Kind;
use capyard_api::conditions::format_name_list;
use capyard_api::json::{as_str_or_empty, iter_items};
use capyard_api::names::group;
use capyard_core_controllers::codes::NO_CONTROLLER;
use capyard_embedded_cluster::{EmbeddedCluster, Status};
use capyard_findings::Blocker;
use capyard_findings::codes::PLANE_UNREADY;
use capyard_kube_client::{ApiError, KubeClient, ListParams, map_api_error};
use capyard_runtime::codes::NOT_READY;
use capyard_runtime::takeover::{DEPLOYMENT_KIND, ReplacedControllers};
use capyard_runtime::{CheckResult, Registry, SYSTEM_NAMESPACE};
use capyard_webhook::WEBHOOK_CONFIGURATION_KINDS;
use serde_json::Value;

use super::permissions::{build_skipped_result, check_embedded_manager, check_installed_manager};
use crate::builtins::Builtins;
use crate::codes::WEBHOOK_FAILING;
use crate::connection::{ClusterLocation, Connection};
use crate::format::{format_count, format_time};
use crate::install::{InstalledManager, test_webhooks};

/// Appends the checks of the embedded `cluster` to `results`. Returns its client if it is ready.
pub(super) async fn check_embedded_cluster(
    cluster: &EmbeddedCluster,
    builtins: &Builtins,
    registry: &Registry,
    results: &mut Vec<CheckResult>,
) -> Result<Option<KubeClient>> {
    let status = cluster.get_status()?;
    results.push(CheckResult::required("processes", check_processes(&status)));
    if matches!(status, Status::Down { .. }) {
        return Ok(None);
    }
    let api = check_api_server(cluster.create_client().await?, results).await;
    if let Some(api) = &api {
        results.push(CheckResult::required(
            "webhooks",
            check_embedded_webhooks(api, builtins).await,
        ));
        results.push(check_embedded_manager(api, registry).await);
    }
    Ok(api)
}

/// Appends the checks of a remote management cluster to `results`. Returns its client if it is
/// ready. Read-only credentials are sufficient for every check except the RBAC one.
pub(super) async fn check_remote_cluster(
    connection: Connection,
    builtins: &Builtins,
    results: &mut Vec<CheckResult>,
) -> Option<KubeClient> {
    if let ClusterLocation::Context(context) = connection.location {
        results.push(CheckResult::required("context", Ok(context)));
    }
    let api = check_api_server(connection.api, results).await?;
    match check_managers(&api, builtins).await {
        // If capyard is not installed, upstream's controllers are expected.
        Ok(manager_results) if manager_results.is_empty() => {
            let result = check_provider_deployments(&api).await;
            results
                .push(result.unwrap_or_else(|error| build_skipped_result("controllers", &error)));
        }
        Ok(manager_results) => results.extend(manager_results),
        Err(error) => results.push(build_skipped_result("manager", &error)),
    }
    results.push(
        check_webhook_services(&api)
            .await
            .unwrap_or_else(|error| build_skipped_result("webhooks", &error)),
    );
    Some(api)
}

fn check_processes(status: &Status) -> Result<String, Blocker> {
    match status {
        Status::Down { since: None } => Ok("not started yet; `capyard up` starts them".into()),
        Status::Down { since: Some(time) } => {
            let cause = format!(
                "the management cluster has been down since {}",
                format_time(*time)
            );
            Err(Blocker::new(
                PLANE_UNREADY,
                cause,
                "run `capyard plane start`",
            ))
        }
        Status::Running { processes, .. } => {
            if let Some(process) = processes.iter().find(|process| process.pid.is_none()) {
                let fix = format!("check `capyard plane logs {}`", process.name);
                return Err(Blocker::new(
                    PLANE_UNREADY,
                    format!("the process {} is not running", process.name),
                    fix,
                ));
            }
            let restart_count = processes
                .iter()
                .map(|process| process.restarts as usize)
                .sum();
            Ok(format!(
                "all are running, after {}",
                format_count(restart_count, "restart")
            ))
        }
    }
}

/// Appends the check of the API server to `results`, and returns `api` if it has passed.
async fn check_api_server(api: KubeClient, results: &mut Vec<CheckResult>) -> Option<KubeClient> {
    // `/readyz` allows anonymous requests, so `/api` is needed to verify the credentials.
    let response = async {
        api.get_path("/api").await?;
        api.get_path("/readyz").await
    };
    let result = match response.await {
        Ok(_) => Ok("/readyz is ok".into()),
        Err(error) if matches!(error.code(), Some(401 | 403)) => {
            Err(map_api_error("use the management cluster", &error).into_management_blocker())
        }
        Err(error) => Err(Blocker::new(
            PLANE_UNREADY,
            format!("the management cluster's API server is not ready: {error}"),
            "check that the API server is running and reachable; `capyard plane logs` prints the embedded management cluster's logs",
        )),
    };
    let api = result.is_ok().then_some(api);
    results.push(CheckResult::required("API server", result));
    api
}

async fn check_embedded_webhooks(api: &KubeClient, builtins: &Builtins) -> Result<String, Blocker> {
    match test_webhooks(api, builtins).await {
        Ok(()) => Ok("admission and conversion succeed".into()),
        Err(error) => Err(Blocker::new(
            WEBHOOK_FAILING,
            format!("the management cluster rejects the dry run of a Cluster: {error}"),
            "remove or fix the webhook that the error names; `capyard plane stop` and `start` restore capyard's own",
        )),
    }
}

/// Checks the pods and the permissions of each installed manager. It is empty if there is none.
async fn check_managers(
    api: &KubeClient,
    builtins: &Builtins,
) -> Result<Vec<CheckResult>, ApiError> {
    let mut results = Vec::new();
    for manager in InstalledManager::list(api).await? {
        let name = manager.spec.name();
        let ready_count = manager.get_status_counter("availableReplicas");
        let mut message = format!(
            "{name} {} has {} ready",
            manager.version(),
            format_count(ready_count as usize, "pod")
        );
        if let Some(failure) = manager.find_pod_failure(api).await? {
            message += &format!(": {failure}");
        }
        let fix = format!("check `kubectl logs --namespace {SYSTEM_NAMESPACE} deployment/{name}`");
        results.push(match ready_count {
            0 => CheckResult::required("manager", Err(Blocker::new(NO_CONTROLLER, message, fix))),
            _ if manager.is_rolled_out() => CheckResult::required("manager", Ok(message)),
            _ => CheckResult::optional("manager", Err(Blocker::new(NOT_READY, message, fix))),
        });
        results.extend(check_installed_manager(api, builtins, &manager.spec).await);
    }
    // Read-only credentials may lack access to the takeover record.
    let replaced_controllers = ReplacedControllers::load(api).await.unwrap_or_default();
    if !replaced_controllers.0.is_empty() {
        let result = match replaced_controllers.find_running_deployment(api).await? {
            Some((_, blocker)) => Err(blocker),
            None => Ok(format!(
                "{} retired",
                format_count(replaced_controllers.0.len(), "Deployment")
            )),
        };
        results.push(CheckResult::required("upstream", result));
    }
    Ok(results)
}

/// Checks the Deployments with the provider label, which `clusterctl` and the operator both set.
async fn check_provider_deployments(api: &KubeClient) -> Result<CheckResult, ApiError> {
    let selection = ListParams {
        label_selector: "cluster.x-k8s.io/provider".into(),
        ..ListParams::all(DEPLOYMENT_KIND)
    };
    let deployments = api.list(&selection).await?.items;
    let unavailable_deployments = deployments.iter().filter(|deployment| {
        deployment["status"]["availableReplicas"]
            .as_i64()
            .unwrap_or(0)
            == 0
    });
    let unavailable_names = format_name_list(
        unavailable_deployments.map(|deployment| format_namespaced_name(&deployment["metadata"])),
    );
    let result = if unavailable_names.is_empty() {
        Ok(format!(
            "{} with a provider label, all available",
            format_count(deployments.len(), "Deployment")
        ))
    } else {
        Err(Blocker::new(
            NO_CONTROLLER,
            format!("Deployment {unavailable_names} has no pod that is ready"),
            "check the Deployment's pods and their logs",
        ))
    };
    Ok(CheckResult::required("controllers", result))
}

/// Checks that the Service of each webhook for a Cluster API group has a ready endpoint.
async fn check_webhook_services(api: &KubeClient) -> Result<CheckResult, ApiError> {
    let matches_cluster_api = |webhook: &&Value| {
        let mut api_groups =
            iter_items(&webhook["rules"]).flat_map(|rule| iter_items(&rule["apiGroups"]));
        api_groups.any(|api_group| as_str_or_empty(api_group).ends_with(group::CORE))
    };
    let mut services = BTreeSet::new();
    for kind in WEBHOOK_CONFIGURATION_KINDS {
        for configuration in api.list(&ListParams::all(kind)).await?.items {
            let webhooks = iter_items(&configuration["webhooks"]).filter(matches_cluster_api);
            services.extend(
                webhooks
                    .filter_map(|webhook| webhook["clientConfig"].get("service"))
                    .map(format_namespaced_name),
            );
        }
    }
    for (namespace, name) in services
        .iter()
        .filter_map(|service| service.split_once('/'))
    {
        let kind = Kind::new("discovery.k8s.io", "v1", "", "endpointslices");
        let labels = format!("kubernetes.io/service-name={name}");
        let slices = api
            .list(&ListParams {
                namespace: namespace.into(),
                label_selector: labels,
                ..ListParams::all(kind)
            })
            .await?
            .items;
        if slices
            .iter()
            .flat_map(|slice| iter_items(&slice["endpoints"]))
            .all(|endpoint| endpoint["conditions"]["ready"] == false)
        {
            let cause = format!(
                "no pod is ready behind the webhook's Service {namespace}/{name}, so changes are rejected"
            );
            return Ok(CheckResult::required(
                "webhooks",
                Err(Blocker::new(
                    WEBHOOK_FAILING,
                    cause,
                    "start that provider's controller",
                )),
            ));
        }
    }
    Ok(CheckResult::required(
        "webhooks",
        Ok(format!(
            "{}, each with a ready pod",
            format_count(services.len(), "Service")
        )),
    ))
}

/// Formats the fields `namespace` and `name` of `reference` as `NAMESPACE/NAME`.
fn format_namespaced_name(reference: &Value) -> String {
    format!(
        "{}/{}",
        as_str_or_empty(&reference["namespace"]),
        as_str_or_empty(&reference["name"])
    )
}
