//! Selects the kinds that a backup or a move includes.

use capyard_api::builtin::CustomResourceDefinition;
use capyard_api::crd::format_contract_label;
use capyard_api::names::group;
use capyard_api::{Resource, contract};
use capyard_kube_client::{KubeClient, ListParams};
use serde_json::Value;

use crate::error::{Result, TransferError};

/// clusterctl's API group, which is also its CRD label and the prefix of its other labels.
pub(crate) const CLUSTERCTL_GROUP: &str = "clusterctl.cluster.x-k8s.io";

/// Returns the CRDs of Cluster API and its providers, and the resource version of the list.
pub(crate) async fn list_cluster_api_crds(api: &KubeClient) -> Result<(Vec<Value>, String)> {
    let result = api
        .list(&ListParams::all(CustomResourceDefinition::KIND))
        .await;
    let mut crd_list = result.map_err(TransferError::from_api("list the CRDs"))?;
    crd_list.items.retain(is_cluster_api_crd);
    Ok((crd_list.items, crd_list.resource_version))
}

/// Excludes the CRDs that clusterctl installs and labels for its own use: its provider inventory
/// and cert-manager.
fn is_cluster_api_crd(crd: &Value) -> bool {
    let has_label = |label: &str| crd["metadata"]["labels"].get(label).is_some();
    let api_group = crd["spec"]["group"].as_str().unwrap_or_default();
    let is_installer_crd = has_label(&format!("{CLUSTERCTL_GROUP}/core"))
        || [CLUSTERCTL_GROUP, "operator.cluster.x-k8s.io"].contains(&api_group);
    let is_labelled = has_label(CLUSTERCTL_GROUP)
        || contract::VERSIONS
            .iter()
            .any(|version| has_label(&format_contract_label(version)));
    !is_installer_crd && (is_labelled || api_group.ends_with(group::CORE))
}
