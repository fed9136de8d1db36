//! Reads the kops-controller configuration that kOps installed in the management cluster.

use capyard_api::builtin::ConfigMap;
use capyard_findings::Blocker;
use capyard_runtime::codes::REFERENCE_NAMESPACE;
use serde_json::Value;

use crate::api::external_types::DaemonSet;
use crate::codes::WRONG_CLUSTER;

pub(crate) const NAMESPACE: &str = "kube-system";
/// The name of kops-controller's ConfigMap, DaemonSet and ServiceAccount.
pub(crate) const CONTROLLER_NAME: &str = "kops-controller";

/// Returns `clusterName` from kops-controller's ConfigMap, or `None` if there is no valid config.
pub(crate) fn get_kops_cluster_name(config: Option<&ConfigMap>) -> Option<String> {
    Some(
        parse_controller_config(config)?["clusterName"]
            .as_str()
            .unwrap_or_default()
            .into(),
    )
}

/// Returns the kOps version, without its `v` prefix, from the label of kops-controller's DaemonSet.
pub(crate) fn get_kops_version(daemon_set: &DaemonSet) -> Option<&str> {
    Some(
        daemon_set
            .metadata
            .label("version")?
            .trim_start_matches('v'),
    )
}

fn parse_controller_config(config: Option<&ConfigMap>) -> Option<Value> {
    serde_json::from_str(config?.data.get("config.yaml")?).ok()
}

/// Requires `namespace` to be `kube-system` if kops-controller's own Cluster API controllers are
/// enabled. They write to `kube-system` regardless of the owner's namespace. Kubernetes then
/// garbage-collects their Cluster, and deleting its GCPCluster deletes the real cluster's GCE
/// resources.
pub(crate) fn check_namespace(namespace: &str, config: Option<&ConfigMap>) -> Result<(), Blocker> {
    if namespace == NAMESPACE
        || parse_controller_config(config)
            .is_none_or(|settings| settings["capi"]["enabled"] != true)
    {
        return Ok(());
    }
    let cause = format!(
        "kops-controller creates the same objects in {NAMESPACE}, and the kOps Cluster is in {namespace}"
    );
    Err(Blocker::new(
        REFERENCE_NAMESPACE,
        cause,
        format!("move the kOps Cluster and its MachineDeployments to {NAMESPACE}"),
    ))
}

/// Requires the management cluster to be the kOps cluster `expected_name`. The generated kubeconfig
/// is in-cluster, so in any other cluster the wrong Nodes would be drained.
pub(crate) fn check_cluster_name(
    expected_name: &str,
    config: Option<&ConfigMap>,
) -> Result<(), Blocker> {
    let detail = match get_kops_cluster_name(config) {
        Some(name) if name == expected_name || name.is_empty() => return Ok(()),
        Some(name) => format!("its name is {name}"),
        None => format!("ConfigMap {NAMESPACE}/{CONTROLLER_NAME} does not exist"),
    };
    Err(Blocker::new(
        WRONG_CLUSTER,
        format!("the management cluster is not the kOps cluster {expected_name}: {detail}"),
        "use that cluster's context, both to install capyard and to apply the kOps Cluster",
    ))
}
