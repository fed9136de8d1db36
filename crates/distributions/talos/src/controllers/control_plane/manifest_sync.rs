//! Applies Talos's bootstrap manifests after a Kubernetes upgrade, as `talosctl upgrade-k8s` does.
//! Talos itself creates the objects that are absent, and never updates one.

use std::sync::Arc;
use std::time::Duration;

use capyard_api::json::{as_str_or_empty, iter_items};
use capyard_api::{FieldPath, Machine, Resource};
use capyard_findings::Failure;
use capyard_kube_client::{
    ApiError, ApplyOptions, KubeClient, ObjectRef, TargetResolver, sort_dependencies_first,
};
use capyard_runtime::{Action, ActionKey, ReconcileContext, ReconcileError};
use serde_json::Value;

use super::Scope;
use crate::client::{MachineApi, MachineTarget};
use crate::codes::TALOS_MANIFEST_REJECTED;
use crate::secrets::talosconfig::Talosconfig;

/// The control plane's annotation for a pending sync. It is stored before the first Machine of the
/// new version is created.
const SYNC_ANNOTATION: &str = "capyard.io/sync-manifests";
/// The control plane's annotation with which a user disables the sync.
const SKIP_ANNOTATION: &str = "capyard.io/skip-manifest-sync";

/// Talos's field manager, so that a field which a new manifest omits is removed.
const FIELD_MANAGER: &str = "talos";
/// An object's annotation for the inventory, and so the tool, that owns it.
const INVENTORY_ANNOTATION: &str = "config.k8s.io/owning-inventory";
const TALOS_INVENTORY: &str = "talos-bootstrap-manifests-inventory";
/// The field managers of Helm, Flux and Argo CD. An inline manifest often bootstraps a CNI that one
/// of them upgrades later, and applying that manifest again would downgrade it.
const DEPLOYMENT_TOOL_MANAGERS: [&str; 4] = [
    "helm",
    "helm-controller",
    "kustomize-controller",
    "argocd-controller",
];

fn has_other_version(scope: &Scope, machine: &Machine) -> bool {
    machine.spec.version.as_ref() != Some(&scope.control_plane.spec.version)
}

/// Records a pending sync if a Machine has another Kubernetes version than the spec.
pub(super) fn request_sync_if_upgrading(scope: &Scope, cx: &mut ReconcileContext) {
    if scope
        .machines
        .iter()
        .any(|machine| has_other_version(scope, machine))
    {
        cx.set_annotation(scope.control_plane, SYNC_ANNOTATION, "");
    }
}

/// Runs a pending sync, once every Machine has the Kubernetes version of the spec.
pub(super) fn sync_if_requested(
    machine_api: &Arc<dyn MachineApi>,
    scope: &Scope,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let metadata = &scope.control_plane.metadata;
    // With the strategy `OnDelete`, outdated Machines remain although no rollout is in progress.
    if metadata.annotation(SYNC_ANNOTATION).is_none()
        || scope
            .machines
            .iter()
            .any(|machine| has_other_version(scope, machine))
    {
        return Ok(());
    }
    if metadata.annotation(SKIP_ANNOTATION).is_none() {
        let mut machines = scope.machines.iter();
        let newest_machine = machines
            .rfind(|machine| machine.node_name().is_some() && !machine.is_deleting())
            .ok_or_else(|| ReconcileError::waiting("a control-plane Machine with a Node"))?;
        let action = SyncManifests {
            machine_api: machine_api.clone(),
            target: MachineTarget::new(
                newest_machine,
                &Talosconfig::get_required(scope.cluster, cx)?,
            ),
            api: cx.get_workload_cluster(scope.cluster)?.client(),
        };
        let key = format!(
            "talos/manifests/{}/{}",
            newest_machine.namespace(),
            newest_machine.name()
        );
        cx.start_action(ActionKey::new(key), action)
            .or_wait("Talos's bootstrap manifests to be applied")?;
    }
    cx.remove_annotation(scope.control_plane, SYNC_ANNOTATION);
    Ok(())
}

struct SyncManifests {
    machine_api: Arc<dyn MachineApi>,
    target: MachineTarget,
    api: KubeClient,
}

impl Action for SyncManifests {
    type Output = ();

    const TIMEOUT: Duration = Duration::from_secs(300);

    async fn run(self) -> Result<(), Failure> {
        let objects = self.machine_api.list_manifest_objects(&self.target).await?;
        apply_objects(&self.api, objects).await
    }
}

/// Continues after the API server rejects an object, and returns the first such failure.
async fn apply_objects(api: &KubeClient, mut objects: Vec<Value>) -> Result<(), Failure> {
    sort_dependencies_first(&mut objects);
    let (mut resolver, mut first_failure) = (TargetResolver::default(), None);
    for mut object in objects {
        let manifest_target = ObjectRef::from_json(&object);
        let result = match resolver.resolve_target(api, &mut object).await {
            Ok(Some(target)) => apply_object(api, &target, object).await,
            Ok(None) => {
                let reason = format!(
                    "the cluster does not serve its kind in {}",
                    manifest_target.kind.api_version()
                );
                first_failure.get_or_insert(build_rejection(&manifest_target, &reason));
                continue;
            }
            Err(error) => Err(error),
        };
        let Err(error) = result else {
            continue;
        };
        // A manifest is part of the machine config, and may contain a secret in any kind.
        let reason = error.describe_without_values();
        let failure = if error.is_object_rejected() {
            build_rejection(&manifest_target, &reason)
        } else {
            Failure::Transient(format!(
                "cannot apply {manifest_target} of Talos's bootstrap manifests: {reason}"
            ))
        };
        if !matches!(error, ApiError::Status(_)) {
            return Err(failure);
        }
        first_failure.get_or_insert(failure);
    }
    first_failure.map_or(Ok(()), Err)
}

fn is_managed_by_deployment_tool(object: &Value) -> bool {
    iter_items(&object["metadata"]["managedFields"])
        .any(|entry| DEPLOYMENT_TOOL_MANAGERS.contains(&as_str_or_empty(&entry["manager"])))
}

/// Skips an object that belongs to another inventory, or that a deployment tool has written.
async fn apply_object(
    api: &KubeClient,
    target: &ObjectRef,
    mut object: Value,
) -> Result<(), ApiError> {
    let path = FieldPath::from("metadata.annotations").key(INVENTORY_ANNOTATION);
    let has_other_inventory = |object: &Value| {
        path.get(object)
            .as_str()
            .is_some_and(|inventory| inventory != TALOS_INVENTORY)
    };
    if has_other_inventory(&object)
        || api.get(target).await?.is_some_and(|current| {
            has_other_inventory(&current) || is_managed_by_deployment_tool(&current)
        })
    {
        return Ok(());
    }
    path.set(&mut object, TALOS_INVENTORY);
    let options = ApplyOptions {
        field_manager: FIELD_MANAGER,
        ..ApplyOptions::default()
    };
    api.apply(target, &object, options).await.map(drop)
}

fn build_rejection(target: &ObjectRef, reason: &str) -> Failure {
    Failure::blocked(
        TALOS_MANIFEST_REJECTED,
        format!("cannot apply {target} of Talos's bootstrap manifests: {reason}"),
        format!(
            "correct the manifest, or delete the object if an immutable field changed; to skip the sync, add the annotation {SKIP_ANNOTATION} to the TalosControlPlane"
        ),
    )
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use capyard_kube_client::{Body, Transport};
    use futures::future::{BoxFuture, pending, ready};
    use futures::{StreamExt, stream};
    use http::{Method, Request, Response};
    use serde_json::json;
    use tokio::io::DuplexStream;

    use super::*;

    /// An API server that serves ConfigMaps, and records the URI and body of each accepted write.
    /// The ConfigMap `foreign` has another inventory, Helm has written `adopted`, and a write to
    /// `invalid` is rejected.
    #[derive(Clone, Default)]
    struct FakeApiServer(Arc<Mutex<Vec<(String, Value)>>>);

    impl Transport for FakeApiServer {
        fn send(
            &self,
            request: Request<Vec<u8>>,
        ) -> BoxFuture<'_, Result<Response<Body>, ApiError>> {
            let is_read = request.method() == Method::GET;
            let (status, body) = match request.uri().path().rsplit('/').next().unwrap() {
                "v1" => (
                    200,
                    json!({ "resources": [{ "name": "configmaps", "kind": "ConfigMap", "namespaced": true }] }),
                ),
                "foreign" if is_read => (
                    200,
                    json!({ "metadata": { "annotations": { INVENTORY_ANNOTATION: "other" } } }),
                ),
                "adopted" if is_read => (
                    200,
                    json!({ "metadata": { "managedFields": [{ "manager": "talos" }, { "manager": "helm" }] } }),
                ),
                _ if is_read => (404, json!({ "kind": "Status", "code": 404 })),
                "invalid" => (
                    422,
                    json!({ "kind": "Status", "code": 422, "message": "invalid value hunter2" }),
                ),
                _ => {
                    let object: Value = serde_json::from_slice(request.body()).unwrap();
                    self.0
                        .lock()
                        .unwrap()
                        .push((request.uri().to_string(), object.clone()));
                    (200, object)
                }
            };
            let body: Body = stream::iter([Ok(body.to_string().into())]).boxed();
            Box::pin(ready(Ok(Response::builder()
                .status(status)
                .body(body)
                .unwrap())))
        }

        fn forward_port<'a>(
            &'a self,
            _: &'a str,
            _: &'a str,
            _: u16,
        ) -> BoxFuture<'a, Result<DuplexStream, ApiError>> {
            Box::pin(pending())
        }
    }

    async fn apply_config_maps(names: &[&str]) -> (Result<(), Failure>, Vec<(String, Value)>) {
        let server = FakeApiServer::default();
        let objects = names.iter().map(
            |name| json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name } }),
        );
        let result = apply_objects(&KubeClient::new(server.clone()), objects.collect()).await;
        let writes = server.0.lock().unwrap().clone();
        (result, writes)
    }

    #[tokio::test]
    async fn applies_with_field_manager_and_inventory_of_talos() {
        let (result, writes) = apply_config_maps(&["coredns"]).await;
        assert_eq!(result, Ok(()));
        let (uri, object) = &writes[0];
        assert!(
            uri.contains("/namespaces/default/configmaps/coredns")
                && uri.contains("fieldManager=talos"),
            "{uri}"
        );
        assert_eq!(
            object["metadata"]["annotations"][INVENTORY_ANNOTATION],
            TALOS_INVENTORY
        );
    }

    #[tokio::test]
    async fn skips_object_of_another_inventory() {
        assert_eq!(apply_config_maps(&["foreign"]).await, (Ok(()), Vec::new()));
    }

    #[tokio::test]
    async fn skips_object_that_helm_manages() {
        assert_eq!(apply_config_maps(&["adopted"]).await, (Ok(()), Vec::new()));
    }

    #[tokio::test]
    async fn continues_after_rejected_object() {
        let (result, writes) = apply_config_maps(&["invalid", "coredns"]).await;
        assert!(matches!(result, Err(Failure::Blocked(_))), "{result:?}");
        assert_eq!(writes.len(), 1);
    }

    #[tokio::test]
    async fn rejection_omits_field_values() {
        let failure = apply_config_maps(&["invalid"]).await.0.unwrap_err();
        assert!(!failure.cause().contains("hunter2"), "{failure:?}");
    }
}
