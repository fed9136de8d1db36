//! Describes a manager, and reads the managers and other objects that are installed in a cluster.

use std::collections::BTreeSet;
use std::fmt;

use capyard_api::builtin::{CustomResourceDefinition, Pod};
use capyard_api::json::{as_str_or_empty, iter_items};
use capyard_api::names::fnv32;
use capyard_api::{Cluster, Kind, Resource};
use capyard_kube_client::rbac::Permission;
use capyard_kube_client::{ApiError, KubeClient, ListParams, ObjectRef};
use capyard_runtime::leader_election::{LEASE_KIND, LeaderElection};
use capyard_runtime::takeover::{DEPLOYMENT_KIND, ReplacedControllers};
use capyard_runtime::{Access, Registry, SYSTEM_NAMESPACE, WatchScope};
use serde_json::Value;

use super::names::{MANAGED_BY_LABEL, MANAGER_LABEL, NAME_LABEL, VERSION_LABEL};
use super::rbac;
use crate::manager_config::ManagerConfig;

/// The maximum length of the part of a manager's name that is derived from its watch scope.
const MAX_STEM_LENGTH: usize = 30;

/// The desired state of one manager.
pub(crate) struct ManagerSpec {
    pub config: ManagerConfig,
    pub image: String,
}

/// A manager that is installed in a cluster.
pub(crate) struct InstalledManager {
    pub spec: ManagerSpec,
    deployment: Value,
}

/// The reason that Kubernetes reports for a pod that does not run.
pub(crate) struct PodFailure {
    reason: String,
    message: String,
}

/// The names of the CRDs in a cluster.
#[derive(Default)]
pub(crate) struct CrdNames {
    /// The CRDs that capyard has installed.
    pub managed: BTreeSet<String>,
    /// All other CRDs.
    pub foreign: BTreeSet<String>,
}

impl ManagerSpec {
    /// Returns the name of the manager's Deployment, ServiceAccount, roles and Lease. It depends
    /// only on the watch scope, so that old and new pods compete for the same Lease during an
    /// upgrade.
    pub(crate) fn name(&self) -> String {
        let WatchScope {
            namespace,
            watch_filter,
        } = self.config.to_watch_scope();
        let parts: Vec<_> = [&*namespace, &*watch_filter]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect();
        let stem: String = parts
            .join("-")
            .to_lowercase()
            .replace(['.', '_'], "-")
            .chars()
            .take(MAX_STEM_LENGTH)
            .collect();
        if stem.is_empty() {
            return "capyard".into();
        }
        format!(
            "capyard-{stem}-{:08x}",
            fnv32(format!("{namespace}/{watch_filter}").as_bytes())
        )
    }

    /// Returns the permissions that the manager requires. `registry` must have only its
    /// controllers.
    pub(crate) fn list_permissions(&self, registry: &Registry) -> BTreeSet<Permission> {
        let scope = self.config.to_watch_scope();
        let mut access = registry.collect_access();
        if !scope.watch_filter.is_empty() {
            access = access.union(Access::default().read::<Cluster>());
        }
        access
            .list_permissions(&scope.namespace)
            .into_iter()
            .chain(LeaderElection::list_permissions(&ObjectRef::new(
                LEASE_KIND,
                SYSTEM_NAMESPACE,
                &self.name(),
            )))
            .chain(Permission::for_object(
                &ReplacedControllers::config_map_ref(),
                &["get"],
            ))
            .collect()
    }
}

impl InstalledManager {
    pub(crate) async fn list(api: &KubeClient) -> Result<Vec<Self>, ApiError> {
        let selection = ListParams {
            namespace: SYSTEM_NAMESPACE.into(),
            label_selector: format!("{NAME_LABEL}=capyard"),
            ..ListParams::all(DEPLOYMENT_KIND)
        };
        Ok(api
            .list(&selection)
            .await?
            .items
            .into_iter()
            .map(Self::from_deployment)
            .collect())
    }

    fn from_deployment(deployment: Value) -> Self {
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        let arguments: Vec<_> = iter_items(&container["args"])
            .filter_map(Value::as_str)
            .collect();
        let spec = ManagerSpec {
            config: ManagerConfig::from_arguments(&arguments),
            image: as_str_or_empty(&container["image"]).into(),
        };
        Self { spec, deployment }
    }

    pub(crate) fn version(&self) -> &str {
        as_str_or_empty(&self.deployment["metadata"]["labels"][VERSION_LABEL])
    }

    /// Returns the field `name` of the Deployment's status, such as `availableReplicas`, or 0.
    pub(crate) fn get_status_counter(&self, name: &str) -> i64 {
        self.deployment["status"][name].as_i64().unwrap_or(0)
    }

    pub(crate) fn is_rolled_out(&self) -> bool {
        let counters = ["replicas", "updatedReplicas", "availableReplicas"];
        self.deployment["metadata"]["generation"] == self.get_status_counter("observedGeneration")
            && counters.iter().all(|counter| {
                self.deployment["spec"]["replicas"] == self.get_status_counter(counter)
            })
    }

    /// Returns the first waiting container state, or else a scheduling or creation failure.
    pub(crate) async fn find_pod_failure(
        &self,
        api: &KubeClient,
    ) -> Result<Option<PodFailure>, ApiError> {
        let pods = list_pods(api, &self.spec.name()).await?;
        let waiting_states = pods
            .iter()
            .map(|pod| &pod["status"]["containerStatuses"][0]["state"]["waiting"]);
        let failed_conditions = pods
            .iter()
            .chain([&self.deployment])
            .flat_map(|object| iter_items(&object["status"]["conditions"]))
            .filter(|condition| {
                condition["reason"] == "Unschedulable" || condition["reason"] == "FailedCreate"
            });
        Ok(waiting_states.chain(failed_conditions).find_map(|status| {
            Some(PodFailure {
                reason: status["reason"].as_str()?.into(),
                message: status["message"].as_str()?.into(),
            })
        }))
    }
}

impl PodFailure {
    pub(super) fn is_image_failure(&self) -> bool {
        matches!(
            self.reason.as_str(),
            "ImagePullBackOff" | "InvalidImageName"
        )
    }
}

impl fmt::Display for PodFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.reason, self.message)
    }
}

pub(super) async fn list_pods(
    api: &KubeClient,
    manager_name: &str,
) -> Result<Vec<Value>, ApiError> {
    let labels = format!("{MANAGER_LABEL}={manager_name}");
    Ok(api
        .list(&ListParams {
            namespace: SYSTEM_NAMESPACE.into(),
            label_selector: labels,
            ..ListParams::all(Pod::KIND)
        })
        .await?
        .items)
}

pub(crate) async fn list_crd_names(api: &KubeClient) -> Result<CrdNames, ApiError> {
    let selection = ListParams {
        metadata_only: true,
        ..ListParams::all(CustomResourceDefinition::KIND)
    };
    let mut names = CrdNames::default();
    for crd in api.list_as::<CustomResourceDefinition>(&selection).await? {
        if crd.metadata.label(MANAGED_BY_LABEL) == Some("capyard") {
            names.managed.insert(crd.name().into());
        } else {
            names.foreign.insert(crd.name().into());
        }
    }
    Ok(names)
}

/// Lists the workload and RBAC objects of the manager `manager_name`, or of all managers if it is
/// `None`. Deployments are first, so that they are deleted before their permissions.
pub(crate) async fn list_installed_objects(
    api: &KubeClient,
    manager_name: Option<&str>,
) -> Result<Vec<ObjectRef>, ApiError> {
    let labels = match manager_name {
        Some(name) => format!("{NAME_LABEL}=capyard,{MANAGER_LABEL}={name}"),
        None => format!("{NAME_LABEL}=capyard"),
    };
    let kinds = [
        (DEPLOYMENT_KIND, SYSTEM_NAMESPACE),
        (
            Kind::new(
                "policy",
                "v1",
                "PodDisruptionBudget",
                "poddisruptionbudgets",
            ),
            SYSTEM_NAMESPACE,
        ),
        (
            Kind::new("", "v1", "ServiceAccount", "serviceaccounts"),
            SYSTEM_NAMESPACE,
        ),
        (
            Kind::new(rbac::GROUP, "v1", "RoleBinding", "rolebindings"),
            "",
        ),
        (Kind::new(rbac::GROUP, "v1", "Role", "roles"), ""),
        (
            Kind::new(
                rbac::GROUP,
                "v1",
                "ClusterRoleBinding",
                "clusterrolebindings",
            ),
            "",
        ),
        (
            Kind::new(rbac::GROUP, "v1", "ClusterRole", "clusterroles"),
            "",
        ),
    ];
    let mut targets = Vec::new();
    for (kind, namespace) in kinds {
        let selection = ListParams {
            namespace: namespace.into(),
            label_selector: labels.clone(),
            ..ListParams::all(kind.clone())
        };
        let objects = api.list(&selection).await?.items;
        targets.extend(objects.iter().map(|object| ObjectRef {
            kind: kind.clone(),
            ..ObjectRef::from_json(object)
        }));
    }
    Ok(targets)
}
