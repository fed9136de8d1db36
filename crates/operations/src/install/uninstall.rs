//! Removes one manager, or the whole installation, from a cluster.

use std::collections::BTreeSet;

use anyhow::Result;
use capyard_api::builtin::Namespace;
use capyard_api::conditions::format_name_list;
use capyard_api::contract::ContractObject;
use capyard_api::{Cluster, Resource};
use capyard_kube_client::{KubeClient, ListParams, ObjectRef};
use capyard_runtime::SYSTEM_NAMESPACE;
use capyard_runtime::leader_election::LEASE_KIND;

use super::manager::{InstalledManager, list_crd_names, list_installed_objects};
use super::removal::{delete_and_wait, delete_webhook_and_crds, stop_manager};
use crate::builtins::Builtins;
use crate::connection::Connection;
use crate::error::user_error;
use crate::fleet::{ClusterId, has_kind};
use crate::raw_object::get_crd_name;

/// The validated removal of one manager. The CRDs and their objects are kept.
pub struct ManagerRemoval {
    name: String,
    /// Whether no other manager remains to serve the webhook.
    pub is_last_manager: bool,
}

/// The validated removal of all managers and CRDs.
pub struct Uninstallation {
    /// The names of the CRDs to delete.
    pub crd_names: BTreeSet<String>,
    /// The number of objects that are deleted with the CRDs.
    pub object_count: usize,
    installed_objects: Vec<ObjectRef>,
}

impl ManagerRemoval {
    /// Fails unless the manager `name` is installed.
    pub async fn prepare(connection: &Connection, name: &str) -> Result<Self> {
        let managers = InstalledManager::list(&connection.api)
            .await
            .map_err(|error| connection.map_read_error(&error))?;
        let names: Vec<_> = managers.iter().map(|manager| manager.spec.name()).collect();
        if !names.iter().any(|installed_name| installed_name == name) {
            let cause = format!("{} has no manager {name}", connection.location);
            return Err(user_error(
                cause,
                format!("use one of: {}", names.join(", ")),
            ));
        }
        Ok(Self {
            name: name.into(),
            is_last_manager: names.len() == 1,
        })
    }

    /// Deletes the manager's Deployment, RBAC objects and Lease.
    pub async fn execute(self, api: &KubeClient) -> Result<()> {
        stop_manager(api, &self.name).await?;
        let lease = ObjectRef::new(LEASE_KIND, SYSTEM_NAMESPACE, &self.name);
        delete_and_wait(
            api,
            list_installed_objects(api, Some(&self.name))
                .await?
                .into_iter()
                .chain([lease]),
        )
        .await
    }
}

impl Uninstallation {
    /// Fails if a Cluster or an object with a finalizer exists. Returns `None` if capyard is not
    /// installed.
    pub async fn prepare(connection: &Connection, builtins: &Builtins) -> Result<Option<Self>> {
        let api = &connection.api;
        // The CRDs do not prove an installation, because the embedded management cluster has them
        // too.
        let installed_objects = list_installed_objects(api, None)
            .await
            .map_err(|error| connection.map_read_error(&error))?;
        if installed_objects.is_empty() {
            return Ok(None);
        }
        let crd_names = list_crd_names(api).await?.managed;
        let objects = list_custom_resources(api, builtins, &crd_names).await?;
        check_objects_unused(&objects)?;
        Ok(Some(Self {
            crd_names,
            object_count: objects.len(),
            installed_objects,
        }))
    }

    /// Deletes the webhook configuration, the CRDs, the namespace and the managers.
    pub async fn execute(self, api: &KubeClient, builtins: &Builtins) -> Result<()> {
        // Objects may have been created since `prepare`, for example during a confirmation prompt.
        check_objects_unused(&list_custom_resources(api, builtins, &self.crd_names).await?)?;
        delete_webhook_and_crds(
            api,
            &Vec::from_iter(self.crd_names.iter().map(String::as_str)),
        )
        .await?;
        api.delete(&ObjectRef::new(Namespace::KIND, "", SYSTEM_NAMESPACE), "")
            .await?;
        delete_and_wait(api, self.installed_objects).await
    }
}

/// Lists the metadata of the objects of `crd_names`, and of all Clusters regardless of who
/// installed their CRD.
async fn list_custom_resources(
    api: &KubeClient,
    builtins: &Builtins,
    crd_names: &BTreeSet<String>,
) -> Result<Vec<ContractObject>> {
    let scheme = builtins.build_registry().scheme;
    let known_names = BTreeSet::from_iter(
        scheme
            .definitions()
            .map(|definition| get_crd_name(&definition.kind)),
    );
    if let Some(unknown_name) = crd_names.difference(&known_names).next() {
        return Err(user_error(
            format!("a newer capyard version has installed the CRD {unknown_name}"),
            "uninstall with that version",
        ));
    }
    let mut objects = Vec::new();
    let kinds = scheme.definitions().map(|definition| &definition.kind);
    for kind in
        kinds.filter(|kind| **kind == Cluster::KIND || crd_names.contains(&get_crd_name(kind)))
    {
        let items = match api
            .list_as(&ListParams {
                metadata_only: true,
                ..ListParams::all(kind.clone())
            })
            .await
        {
            Err(error) if error.is_not_found() => Vec::new(),
            result => result?,
        };
        objects.extend(items.into_iter().map(|object| ContractObject {
            kind: kind.clone(),
            ..object
        }));
    }
    Ok(objects)
}

/// Fails if one of `objects` is a Cluster or has a finalizer.
fn check_objects_unused(objects: &[ContractObject]) -> Result<()> {
    let clusters = objects
        .iter()
        .filter(|object| has_kind(object, &Cluster::KIND));
    let cluster_names = format_name_list(
        clusters.map(|cluster| ClusterId::new(cluster.namespace(), cluster.name()).to_string()),
    );
    if !cluster_names.is_empty() {
        let cause = format!("there are still clusters, so nothing was removed: {cluster_names}");
        return Err(user_error(
            cause,
            "delete the clusters first, with `capyard down --all`",
        ));
    }
    // Deleting the CRD would run the finalizers, which for a bare-metal host erases its disks.
    let finalized_names = format_name_list(
        objects
            .iter()
            .filter(|object| !object.metadata.finalizers.is_empty())
            .map(Resource::display_name),
    );
    if !finalized_names.is_empty() {
        let cause = format!(
            "some objects still have finalizers, so nothing was removed: {finalized_names}"
        );
        return Err(user_error(
            cause,
            "delete those objects first, while the manager can still release their resources",
        ));
    }
    Ok(())
}
