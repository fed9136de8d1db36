//! `doctor` checks for kOps: the identity of the management cluster, blockers on kOps Clusters, the
//! kOps version, and kops-controller's RBAC permissions.

use capyard_api::Resource;
use capyard_api::builtin::ConfigMap;
use capyard_api::names::group;
use capyard_findings::Blocker;
use capyard_kube_client::rbac::Permission;
use capyard_kube_client::{KubeClient, ListParams};
use capyard_runtime::{CheckResult, Diagnostics};
use futures::future::BoxFuture;

use crate::api::external_types::{Cluster, DaemonSet, GROUP};
use crate::codes::WRONG_CLUSTER;
use crate::{installation, versions};

const CHECK_NAME: &str = "kOps";
const CONTROLLER_SERVICE_ACCOUNT: &str = "kube-system/kops-controller";

pub(crate) struct KopsDiagnostics;

impl Diagnostics for KopsDiagnostics {
    fn check_management_cluster<'a>(
        &'a self,
        api: &'a KubeClient,
        account: Option<&'a str>,
    ) -> BoxFuture<'a, Vec<CheckResult>> {
        Box::pin(async move {
            let Ok(config) = api
                .get_as::<ConfigMap>(installation::NAMESPACE, installation::CONTROLLER_NAME)
                .await
            else {
                return Vec::new();
            };
            let clusters: Vec<Cluster> = api
                .list_as(&ListParams::all(Cluster::KIND))
                .await
                .unwrap_or_default();
            let check_cluster = |cluster: &Cluster| {
                installation::check_cluster_name(cluster.name(), config.as_ref())?;
                Blocker::from_annotation(&cluster.metadata).map_or(
                    Ok(format!("the management cluster is {}", cluster.name())),
                    Err,
                )
            };
            match installation::get_kops_cluster_name(config.as_ref()) {
                _ if !clusters.is_empty() => {
                    let version_warning = check_kops_version(api).await;
                    clusters
                        .iter()
                        .map(|cluster| CheckResult::required(CHECK_NAME, check_cluster(cluster)))
                        .chain(version_warning)
                        .collect()
                }
                Some(name) => {
                    vec![CheckResult::required(
                        CHECK_NAME,
                        Ok(format!(
                            "the management cluster is {name}, and contains no kOps Cluster"
                        )),
                    )]
                }
                None if account == Some(CONTROLLER_SERVICE_ACCOUNT) => {
                    let cause = "the management cluster is not a kOps cluster: it has no kops-controller ConfigMap";
                    let blocker = Blocker::new(
                        WRONG_CLUSTER,
                        cause,
                        "set --context to the kOps cluster's context",
                    );
                    vec![CheckResult::required(CHECK_NAME, Err(blocker))]
                }
                None => Vec::new(),
            }
        })
    }

    /// Returns the permissions that kops-controller needs when Cluster API support is enabled. The
    /// role that kOps installs grants none of them.
    fn list_required_permissions(&self, account: &str) -> Option<Vec<Permission>> {
        const READ_VERBS: &[&str] = &["get", "list", "watch"];
        const APPLY_VERBS: &[&str] = &["create", "patch"];
        let rules = [
            (READ_VERBS, "", "secrets", ""),
            (READ_VERBS, GROUP, "clusters", ""),
            (READ_VERBS, group::BOOTSTRAP, "kopsconfigs", ""),
            (READ_VERBS, group::CONTROL_PLANE, "kopscontrolplanes", ""),
            (&["list"], group::CORE, "machines", ""),
            (APPLY_VERBS, "", "secrets", installation::NAMESPACE),
            (
                APPLY_VERBS,
                group::INFRASTRUCTURE,
                "gcpclusters",
                installation::NAMESPACE,
            ),
            (
                APPLY_VERBS,
                group::CONTROL_PLANE,
                "kopscontrolplanes",
                installation::NAMESPACE,
            ),
            (
                &["get", "create", "patch"],
                group::CORE,
                "clusters",
                installation::NAMESPACE,
            ),
            (
                &["patch"],
                group::CONTROL_PLANE,
                "kopscontrolplanes/status",
                installation::NAMESPACE,
            ),
            (
                &["update"],
                group::BOOTSTRAP,
                "kopsconfigs/status",
                installation::NAMESPACE,
            ),
        ];
        let expand_rule = |(verbs, group, resource, namespace)| {
            Permission::for_resource(verbs, group, resource, namespace)
        };
        (account == CONTROLLER_SERVICE_ACCOUNT)
            .then(|| rules.into_iter().flat_map(expand_rule).collect())
    }
}

/// Returns a warning if kops-controller is newer than every known release.
async fn check_kops_version(api: &KubeClient) -> Option<CheckResult> {
    let daemon_set = api
        .get_as::<DaemonSet>(installation::NAMESPACE, installation::CONTROLLER_NAME)
        .await
        .ok()??;
    let warning = versions::check_version(installation::get_kops_version(&daemon_set)?)?;
    Some(CheckResult::optional(CHECK_NAME, Err(warning)))
}
