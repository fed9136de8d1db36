//! Prepares a cluster for a control-plane Machine with a new spec: updates kubeadm's ConfigMap, and
//! creates a ClusterRoleBinding.
//!
//! These are actions instead of watches, because they are needed only once per rollout.

use capyard_api::Kind;
use capyard_api::builtin::ConfigMap;
use capyard_findings::{Failure, Source};
use capyard_kube_client::{KubeClient, ObjectRef};
use capyard_manifest::{parse_values, to_yaml};
use capyard_runtime::Action;
use capyard_runtime::codes::REFERENCE_MISSING;
use serde_json::{Value, json};

pub(super) const NAMESPACE: &str = "kube-system";
/// Marks a ConfigMap that capyard has rewritten. It may hold a spec that was reverted before any
/// Machine used it.
const REWRITTEN_ANNOTATION: &str = "capyard.io/rewritten";

/// The state of the control plane in which the configuration is published.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PublishTrigger {
    /// A Machine joins while others are outdated.
    Rollout,
    /// A Machine joins, and no Machine is outdated.
    Join,
    /// No Machine joins, and every Machine is up to date.
    Idle,
}

/// Writes the ClusterConfiguration to the ConfigMap `kubeadm-config`. A joining machine reads it
/// from there, not from its bootstrap data.
pub(super) struct PublishConfiguration {
    pub api: KubeClient,
    pub configuration: Value,
    pub trigger: PublishTrigger,
}

impl Action for PublishConfiguration {
    type Output = ();

    async fn run(mut self) -> Result<(), Failure> {
        const KEY: &str = "ClusterConfiguration";
        let config_map = self
            .api
            .get_as::<ConfigMap>(NAMESPACE, "kubeadm-config")
            .await?;
        if config_map.is_none() && self.trigger == PublishTrigger::Idle {
            return Ok(());
        }
        let config_map = config_map.ok_or_else(|| {
            let cause =
                "the cluster has no ConfigMap kube-system/kubeadm-config, so no machine can join";
            Failure::blocked(
                REFERENCE_MISSING,
                cause,
                "run `kubeadm init phase upload-config kubeadm` on a control-plane machine",
            )
        })?;
        // Until the first rollout, keep what `kubeadm init` uploaded, including changes by the
        // machine's commands.
        if self.trigger != PublishTrigger::Rollout
            && config_map
                .metadata
                .annotation(REWRITTEN_ANNOTATION)
                .is_none()
        {
            return Ok(());
        }
        let stored = config_map
            .data
            .get(KEY)
            .and_then(|text| parse_values(&Source::new("", text)).ok()?.pop())
            .unwrap_or_default();
        for immutable_field in ["networking", "controlPlaneEndpoint", "clusterName"]
            .into_iter()
            .filter(|field| !stored[field].is_null())
        {
            self.configuration[immutable_field] = stored[immutable_field].clone();
        }
        if stored != self.configuration {
            let metadata = json!({ "resourceVersion": config_map.metadata.resource_version, "annotations": { REWRITTEN_ANNOTATION: "" } });
            let patch =
                json!({ "metadata": metadata, "data": { KEY: to_yaml(&self.configuration) } });
            self.api
                .merge_patch(&ObjectRef::from_object(&config_map), "", &patch)
                .await?;
        }
        Ok(())
    }
}

/// From Kubernetes 1.33.12, 1.34.8, 1.35.5 and 1.36.1 on, the API server's kubelet client
/// certificate has no group. `kubeadm init` and `kubeadm upgrade apply` create the binding that
/// replaces it, and `kubeadm join` does not.
pub(super) struct EnsureKubeletClientBinding {
    pub api: KubeClient,
}

impl Action for EnsureKubeletClientBinding {
    type Output = ();

    async fn run(self) -> Result<(), Failure> {
        const GROUP: &str = "rbac.authorization.k8s.io";
        let kind = Kind::new(GROUP, "v1", "ClusterRoleBinding", "clusterrolebindings");
        let target = ObjectRef::new(kind.clone(), "", "kubeadm:apiserver-kubelet-client");
        if self.api.get(&target).await?.is_none() {
            let binding = json!({
                "apiVersion": kind.api_version(),
                "kind": kind.name,
                "metadata": { "name": target.name },
                "roleRef": { "apiGroup": GROUP, "kind": "ClusterRole", "name": "system:kubelet-api-admin" },
                "subjects": [{ "apiGroup": GROUP, "kind": "User", "name": "kube-apiserver-kubelet-client" }],
            });
            self.api.create(&target, &binding).await?;
        }
        Ok(())
    }
}
