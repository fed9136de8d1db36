//! Discovers and lists the kinds of Cluster API and its providers.

use std::collections::BTreeMap;

use anyhow::Result;
use capyard_api::builtin::CustomResourceDefinition;
use capyard_api::names::group;
use capyard_api::{Kind, Resource};
use capyard_kube_client::{KubeClient, ListParams};
use capyard_runtime::select_contract_version;
use futures::future::try_join_all;
use serde_json::Value;

/// Lists the objects of every discovered kind unmodified, including `metadata.managedFields`.
pub(crate) async fn list_raw_objects(api: &KubeClient) -> Result<Vec<(Kind, Value)>> {
    let selections: Vec<_> = discover_kinds(api)
        .await?
        .into_iter()
        .map(ListParams::all)
        .collect();
    let lists = try_join_all(selections.iter().map(|selection| api.list(selection))).await?;
    let mut objects = Vec::new();
    for (selection, list) in selections.iter().zip(lists) {
        objects.extend(
            list.items
                .into_iter()
                .map(|object| (selection.kind.clone(), object)),
        );
    }
    Ok(objects)
}

/// Returns each kind in the version that implements the provider contract. The CRD's labels give
/// the version, and API discovery gives the kind's name.
pub(super) async fn discover_kinds(api: &KubeClient) -> Result<Vec<Kind>> {
    let crd_selection = ListParams {
        metadata_only: true,
        ..ListParams::all(CustomResourceDefinition::KIND)
    };
    let mut plurals_by_version = BTreeMap::<_, Vec<_>>::new();
    // Upstream before 1.11 serves only v1beta1.
    let core_version = if api
        .discover_resources(group::CORE, "v1beta2")
        .await?
        .is_empty()
    {
        "v1beta1"
    } else {
        "v1beta2"
    };
    for crd in api
        .list_as::<CustomResourceDefinition>(&crd_selection)
        .await?
    {
        let Some((plural, api_group)) = crd.name().split_once('.') else {
            continue;
        };
        let version = if [group::CORE, group::ADDONS].contains(&api_group) {
            Some(core_version)
        } else {
            select_contract_version(&crd.metadata)
        };
        if let Some(version) = version {
            plurals_by_version
                .entry((api_group.to_owned(), version.to_owned()))
                .or_default()
                .push(plural.to_owned());
        }
    }
    let mut kinds = Vec::new();
    for ((api_group, version), plurals) in plurals_by_version {
        for resource in api.discover_resources(&api_group, &version).await? {
            if plurals.contains(&resource.name) {
                kinds.push(Kind::new_owned(
                    &api_group,
                    &version,
                    &resource.kind,
                    &resource.name,
                ));
            }
        }
    }
    Ok(kinds)
}
