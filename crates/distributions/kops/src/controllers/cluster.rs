//! The controller that generates Cluster API objects from a kOps Cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use capyard_api::builtin::{ConfigMap, Secret};
use capyard_api::names::{label, secret};
use capyard_api::{Cluster, Kind, ObjectMeta, OwnerReference, ProviderRef, Resource};
use capyard_controller_util::codes::NAME_TAKEN;
use capyard_controller_util::kubeconfig;
use capyard_kube_client::IN_CLUSTER_KUBECONFIG;
use capyard_manifest::codes::{INVALID_VALUE, MISSING_FIELD, UNSUPPORTED};
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError};

use crate::api::external_types::{EndpointSlice, GCPCluster, GcpNetwork, GcpSpec};
use crate::api::{EmptySpec, KopsControlPlane, external_types};
use crate::codes::NAME_TOO_LONG;
use crate::controllers::addresses;
use crate::installation;

/// Returns the name of the Cluster API Cluster for a kOps cluster. Dots become hyphens, because GCE
/// names cannot contain dots.
pub(crate) fn to_cluster_name(kops_name: &str) -> String {
    kops_name.replace('.', "-")
}

pub(crate) struct KopsClusterReconciler;

impl Controller for KopsClusterReconciler {
    type Object = external_types::Cluster;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default()
            .write::<Secret>()
            .watch_with_predicate::<Cluster>()
            .write::<Cluster>()
            .write::<GCPCluster>()
            .write::<KopsControlPlane>()
            .patch_status::<KopsControlPlane>()
            .read_in_namespace::<ConfigMap>(installation::NAMESPACE)
            .read_in_namespace::<EndpointSlice>("default")
            // The generated kubeconfig makes the core controllers access Nodes with the manager's
            // ServiceAccount.
            .manage_local_nodes()
    }

    fn reconcile(
        &self,
        kops_cluster: &external_types::Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let name = to_cluster_name(kops_cluster.name());
        let cluster = cx.get::<Cluster>(kops_cluster.namespace(), &name)?;
        cx.ensure_not_paused(cluster.as_deref(), kops_cluster)?;
        // Recreating objects during a deletion would delay it.
        if kops_cluster.is_deleting()
            || cluster
                .as_ref()
                .is_some_and(|cluster| cluster.is_deleting())
        {
            return Ok(());
        }
        check_name(kops_cluster, &name, cluster.as_deref())?;
        let config = cx.get(installation::NAMESPACE, installation::CONTROLLER_NAME)?;
        installation::check_cluster_name(kops_cluster.name(), config.as_deref())
            .map_err(ReconcileError::Blocked)?;
        installation::check_namespace(kops_cluster.namespace(), config.as_deref())
            .map_err(ReconcileError::Blocked)?;
        let desired_gcp_spec = build_gcp_spec(kops_cluster, &name)?;

        let owner = OwnerReference {
            block_owner_deletion: None,
            ..kops_cluster.to_controller_reference()
        };
        let metadata = ObjectMeta::new(
            kops_cluster.namespace(),
            &secret::format_kubeconfig_name(&name),
        )
        .with_label(label::CLUSTER_NAME, &name);
        let secret = Secret {
            metadata: metadata.with_owner(owner.clone()),
            type_: "Opaque".into(),
            ..Secret::default()
        };
        kubeconfig::store_kubeconfig(
            cx,
            kops_cluster,
            secret.with_data(secret::VALUE, IN_CLUSTER_KUBECONFIG),
        )?;

        let endpoints = addresses::build_system_endpoints(kops_cluster, cx)?;
        if let Some(control_plane) = ensure_object(
            cx,
            kops_cluster,
            &name,
            |control_plane: &mut KopsControlPlane| control_plane.spec = Some(EmptySpec {}),
        )? {
            cx.patch_status(&control_plane, |KopsControlPlane { status, .. }| {
                status.system_endpoints = endpoints;
                status.initialization.control_plane_initialized = Some(true);
            });
        }
        cx.resolve_provider_kind(&GCPCluster::KIND.group, &GCPCluster::KIND.name)?;
        let belongs_to_other_cluster =
            |gcp_cluster: &Arc<GCPCluster>| match gcp_cluster.metadata.find_owner(&Cluster::KIND) {
                Some(owner) => owner.name != name,
                None => cluster.is_none() && gcp_cluster.spec != desired_gcp_spec,
            };
        if let Some(other) = cx
            .get(kops_cluster.namespace(), &name)?
            .filter(belongs_to_other_cluster)
        {
            return Err(build_name_taken_error(other.as_ref(), kops_cluster));
        }
        ensure_object(cx, kops_cluster, &name, |gcp_cluster: &mut GCPCluster| {
            gcp_cluster.spec = desired_gcp_spec
        })?;

        let build_reference = |kind: Kind| {
            Some(ProviderRef {
                api_group: kind.group.into(),
                kind: kind.name.into(),
                name: name.clone(),
            })
        };
        ensure_object(cx, kops_cluster, &name, |cluster: &mut Cluster| {
            cluster.metadata.set_owner(owner);
            cluster.spec.infrastructure_ref = build_reference(GCPCluster::KIND);
            cluster.spec.control_plane_ref = build_reference(KopsControlPlane::KIND);
        })
        .map(drop)
    }
}

/// Creates or updates the object `name`, copying the watch-filter label of `kops_cluster` so that
/// the same manager reconciles both. Returns the object if it already existed.
fn ensure_object<R: Resource + Default>(
    cx: &mut ReconcileContext,
    kops_cluster: &external_types::Cluster,
    name: &str,
    mutate: impl FnOnce(&mut R),
) -> Result<Option<R>, ReconcileError> {
    let mutate = |object: &mut R| {
        let watch_filter = kops_cluster
            .metadata
            .labels
            .get_key_value(label::WATCH_FILTER);
        object
            .meta_mut()
            .labels
            .extend(watch_filter.map(|(key, value)| (key.clone(), value.clone())));
        mutate(object);
    };
    let existing_object = cx.get::<R>(kops_cluster.namespace(), name)?;
    match &existing_object {
        Some(existing_object) => cx.patch(existing_object.as_ref(), mutate),
        None => {
            let mut object = R::default();
            *object.meta_mut() = ObjectMeta::new(kops_cluster.namespace(), name);
            mutate(&mut object);
            cx.create(&object);
        }
    }
    Ok(existing_object.as_deref().cloned())
}

fn check_name(
    kops_cluster: &external_types::Cluster,
    name: &str,
    existing_cluster: Option<&Cluster>,
) -> Result<(), ReconcileError> {
    if name.len() > 63 {
        let cause = format!(
            "{name} has {} characters, and the cluster-name label allows at most 63",
            name.len()
        );
        return Err(ReconcileError::blocked(
            NAME_TOO_LONG,
            cause,
            "create the kOps cluster with a shorter name",
        ));
    }
    let is_managed = |cluster: &Cluster| match cluster.metadata.controller() {
        Some(_) => cluster.metadata.is_controlled_by(kops_cluster),
        None => cluster
            .spec
            .control_plane_ref
            .as_ref()
            .is_some_and(|reference| reference.kind == KopsControlPlane::KIND.name),
    };
    match existing_cluster {
        Some(cluster) if !is_managed(cluster) => Err(build_name_taken_error(cluster, kops_cluster)),
        _ => Ok(()),
    }
}

fn build_name_taken_error(
    other: &impl Resource,
    kops_cluster: &external_types::Cluster,
) -> ReconcileError {
    let cause = format!(
        "{} already exists and does not belong to {}",
        other.display_name(),
        kops_cluster.name()
    );
    ReconcileError::blocked(
        NAME_TAKEN,
        cause,
        "delete the existing object if it is unused, or move the object to another namespace",
    )
}

fn build_gcp_spec(
    kops_cluster: &external_types::Cluster,
    name: &str,
) -> Result<GcpSpec, ReconcileError> {
    const FIX: &str = "apply the Cluster as `kops get cluster -o yaml` prints it";
    let spec = &kops_cluster.spec;
    if spec.cloud_provider != "gce" {
        let cause = format!(
            "kOps supports Cluster API workers only on gce, and spec.cloudProvider is {:?}",
            spec.cloud_provider
        );
        return Err(ReconcileError::blocked(
            UNSUPPORTED,
            cause,
            "add workers with kOps's own instance groups",
        ));
    } else if spec.project.is_empty() {
        return Err(ReconcileError::blocked(
            MISSING_FIELD,
            "the kOps Cluster has no spec.project",
            FIX,
        ));
    }
    let regions = Vec::from_iter(BTreeSet::from_iter(
        spec.subnets.iter().map(|subnet| subnet.region.as_str()),
    ));
    let region = match regions.as_slice() {
        [region] if !region.is_empty() => region.to_string(),
        _ => {
            return Err(ReconcileError::blocked(
                INVALID_VALUE,
                format!("spec.subnets must name exactly one region, found {regions:?}"),
                FIX,
            ));
        }
    };
    let network = if spec.network_id.is_empty() {
        name
    } else {
        &spec.network_id
    };
    Ok(GcpSpec {
        project: spec.project.clone(),
        region,
        network: GcpNetwork {
            name: network.into(),
        },
    })
}
