//! The project checks for `doctor`, and the search for orphaned resources for `down`.

use std::sync::Arc;

use capyard_api::Resource;
use capyard_api::builtin::{PersistentVolume, Secret, Service};
use capyard_api::contract::ContractObject;
use capyard_findings::Failure;
use capyard_kube_client::{KubeClient, ListParams};
use capyard_provider_sdk::list_cluster_members;
use capyard_runtime::codes::REFERENCE_MISSING;
use capyard_runtime::{CheckResult, Diagnostics, Query};
use futures::future::BoxFuture;
use serde_json::json;

use crate::api::{HCloudMachine, HetznerCluster};
use crate::client::resources::{LabelledResource, LoadBalancer, Server, Volume};
use crate::client::{ClientPool, ListQuery};
use crate::controllers::ownership::OwnershipQuery;
use crate::controllers::scope::ClusterScope;
use crate::controllers::servers::format_provider_id;

/// The label with which Hetzner's cloud controller manager links a load balancer to its Service.
const SERVICE_UID_LABEL: &str = "hcloud-ccm/service-uid";

pub(crate) struct HetznerDiagnostics(pub ClientPool);

impl HetznerDiagnostics {
    async fn load_scope(
        &self,
        management: &KubeClient,
        infrastructure: &ContractObject,
    ) -> Result<ClusterScope, Failure> {
        let object: HetznerCluster = serde_json::from_value(json!(infrastructure))?;
        let name = &object.spec.hetzner_secret_ref.name;
        let secret = management
            .get_as::<Secret>(object.namespace(), name)
            .await?;
        let secret = secret.ok_or_else(|| {
            Failure::blocked(
                REFERENCE_MISSING,
                format!("Secret {name} does not exist"),
                "create the Secret with the project's API token",
            )
        })?;
        self.open_verified_scope(management, object, secret).await
    }

    async fn open_verified_scope(
        &self,
        management: &KubeClient,
        object: HetznerCluster,
        secret: Secret,
    ) -> Result<ClusterScope, Failure> {
        let scope = ClusterScope::new(&self.0, Arc::new(object), Arc::new(secret))
            .map_err(Failure::Blocked)?;
        if !scope
            .client
            .fingerprint
            .is_stored_on(scope.hetzner_cluster.as_ref())
        {
            let machines = list_cluster_members(management, scope.hetzner_cluster.as_ref()).await?;
            if let Some(query) = OwnershipQuery::new(&scope, &machines) {
                query.fetch().await?;
            }
        }
        Ok(scope)
    }
}

fn is_hetzner_cluster(infrastructure: &ContractObject) -> bool {
    infrastructure.kind.name == HetznerCluster::KIND.name
}

impl Diagnostics for HetznerDiagnostics {
    fn check_credentials<'a>(
        &'a self,
        management: &'a KubeClient,
        infrastructure: &'a ContractObject,
    ) -> BoxFuture<'a, Option<CheckResult>> {
        Box::pin(async move {
            if !is_hetzner_cluster(infrastructure) {
                return None;
            }
            let list_servers = async {
                let scope = self.load_scope(management, infrastructure).await?;
                scope.client.verify_write_access().await?;
                scope.build_list_query::<Server>().fetch().await
            };
            let result = list_servers
                .await
                .map(|servers| {
                    format!(
                        "accepts the token, and lists the servers ({})",
                        servers.len()
                    )
                })
                .map_err(|failure| {
                    failure.into_blocker("allow this host to connect to the Hetzner Cloud API")
                });
            Some(CheckResult::required("provider", result))
        })
    }

    fn verify_changed_secrets<'a>(
        &'a self,
        management: &'a KubeClient,
        infrastructure: &'a ContractObject,
        changed_secrets: &'a [Secret],
    ) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move {
            let is_referenced =
                |secret: &&Secret| infrastructure.spec["hetznerSecretRef"]["name"] == secret.name();
            if let Some(secret) = changed_secrets
                .iter()
                .find(is_referenced)
                .filter(|_| is_hetzner_cluster(infrastructure))
            {
                let object = serde_json::from_value(json!(infrastructure))?;
                let scope = self
                    .open_verified_scope(management, object, secret.clone())
                    .await?;
                if !scope
                    .client
                    .fingerprint
                    .is_stored_on(scope.hetzner_cluster.as_ref())
                {
                    scope.client.verify_write_access().await?;
                }
            }
            Ok(())
        })
    }

    /// Finds the labelled servers that have no HCloudMachine, and the volumes and load balancers
    /// that are attached to the cluster's servers. If the workload cluster is reachable, also finds
    /// those of its PersistentVolumes and Services.
    fn list_orphaned_resources<'a>(
        &'a self,
        management: &'a KubeClient,
        infrastructure: &'a ContractObject,
        workload: Option<&'a KubeClient>,
    ) -> BoxFuture<'a, Result<Vec<String>, Failure>> {
        Box::pin(async move {
            if !is_hetzner_cluster(infrastructure) {
                return Ok(Vec::new());
            }
            let machines =
                list_cluster_members::<HCloudMachine>(management, infrastructure).await?;
            if machines
                .iter()
                .all(|machine| machine.spec.provider_id.is_none())
            {
                return Ok(Vec::new());
            }
            let scope = self.load_scope(management, infrastructure).await?;
            let mut servers = scope.build_list_query::<Server>().fetch().await?.to_vec();
            let mut descriptions = Vec::from_iter(
                servers
                    .iter()
                    .filter_map(|server| describe_unmanaged_server(server, &machines)),
            );
            servers.retain(|server| {
                machines
                    .iter()
                    .any(|machine| machine.spec.provider_id == Some(format_provider_id(server)))
            });

            let persistent_volumes = list_workload_objects::<PersistentVolume>(workload).await;
            let services = list_workload_objects::<Service>(workload).await;
            let volumes = ListQuery::<Volume>::unfiltered(&scope.client)
                .fetch()
                .await?;
            let load_balancers =
                ListQuery::<LoadBalancer>::by_label(&scope.client, SERVICE_UID_LABEL)
                    .fetch()
                    .await?;

            for volume in volumes.iter() {
                descriptions.extend(describe_orphaned_volume(
                    volume,
                    persistent_volumes.as_deref(),
                    &servers,
                ));
            }
            for load_balancer in load_balancers.iter() {
                let service_uid = load_balancer.metadata.labels.get(SERVICE_UID_LABEL);
                if services
                    .iter()
                    .flatten()
                    .any(|service| service_uid == Some(&service.metadata.uid))
                    || servers
                        .iter()
                        .any(|server| load_balancer.has_target(server))
                {
                    descriptions.push(format!(
                        "{} (ID {})",
                        load_balancer.display_name(),
                        load_balancer.metadata.id
                    ));
                }
            }
            Ok(descriptions)
        })
    }
}

/// Describes `server` if none of `machines` has its name or ID, as when it was created after a
/// restored backup. It may also belong to another cluster with the same name.
fn describe_unmanaged_server(server: &Server, machines: &[Arc<HCloudMachine>]) -> Option<String> {
    let provider_id = Some(format_provider_id(server));
    let is_managed = machines.iter().any(|machine| {
        machine.name() == server.metadata.name || machine.spec.provider_id == provider_id
    });
    if is_managed {
        return None;
    }
    Some(format!(
        "{} (ID {}), possibly: it has the label of a cluster with this name, and no HCloudMachine",
        server.display_name(),
        server.metadata.id
    ))
}

/// Describes `volume` if it belongs, or may belong, to the cluster. `persistent_volumes` is `None`
/// if the workload cluster is unreachable.
fn describe_orphaned_volume(
    volume: &Volume,
    persistent_volumes: Option<&[PersistentVolume]>,
    servers: &[Server],
) -> Option<String> {
    let description = format!(
        "{} (ID {}, {} GB)",
        volume.display_name(),
        volume.metadata.id,
        volume.size
    );
    if persistent_volumes.is_none()
        && !volume.is_attached()
        && volume.metadata.name.starts_with("pvc-")
    {
        return Some(format!(
            "{description}, possibly orphaned: it is attached to no server, and the cluster is unreachable"
        ));
    }
    let has_persistent_volume = persistent_volumes
        .into_iter()
        .flatten()
        .any(|persistent_volume| {
            let csi = &persistent_volume.spec.csi;
            csi.driver == "csi.hetzner.cloud" && csi.volume_handle == volume.metadata.id.to_string()
        });
    let is_attached = servers
        .iter()
        .any(|server| volume.get_server_id() == Some(server.metadata.id));
    (has_persistent_volume || is_attached).then_some(description)
}

/// Lists every `R` in the workload cluster. Returns `None` if the cluster is unreachable.
async fn list_workload_objects<R: Resource>(workload: Option<&KubeClient>) -> Option<Vec<R>> {
    workload?.list_as(&ListParams::all(R::KIND)).await.ok()
}

#[cfg(test)]
mod tests {
    use capyard_api::ObjectMeta;

    use super::*;

    /// Describes the server `server_name` in a cluster whose only HCloudMachine is `worker-a`.
    fn describe_server(server_name: &str) -> Option<String> {
        let server = json!({
            "id": 7,
            "name": server_name,
            "labels": {},
            "status": "running",
            "created": "2030-01-01T00:00:00Z",
            "public_net": {},
            "private_net": [],
        });
        let machine = HCloudMachine {
            metadata: ObjectMeta::new("default", "worker-a"),
            ..HCloudMachine::default()
        };
        describe_unmanaged_server(
            &serde_json::from_value(server).unwrap(),
            &[Arc::new(machine)],
        )
    }

    #[test]
    fn reports_server_without_machine() {
        assert!(describe_server("worker-b").unwrap().contains("(ID 7)"));
    }

    #[test]
    fn ignores_server_whose_machine_has_no_provider_id_yet() {
        assert_eq!(describe_server("worker-a"), None);
    }
}
