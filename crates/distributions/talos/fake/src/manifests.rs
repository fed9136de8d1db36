//! The bootstrap manifests, of which the fake has only a minimal kube-proxy and its ServiceAccount.

use capyard_kube_client::{ApiError, KubeClient, ObjectRef};
use capyard_testkit::node::create_if_absent;
use serde_json::{Value, json};

use super::Machine;
use super::protobuf::MessageBuilder;

const RESOURCE_NAMESPACE: &str = "controlplane";
const RESOURCE_TYPE: &str = "Manifests.kubernetes.talos.dev";

impl Machine {
    fn render_manifest_objects(&self) -> Vec<Value> {
        let metadata = json!({ "namespace": "kube-system", "name": "kube-proxy" });
        let mut objects =
            vec![json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata })];
        if let Some(image) = self.config.get_proxy_image() {
            let labels = json!({ "k8s-app": "kube-proxy" });
            let pod_spec = json!({ "hostNetwork": true, "containers": [{ "name": "kube-proxy", "image": image }] });
            let spec = json!({
                "selector": { "matchLabels": labels },
                "updateStrategy": { "type": "RollingUpdate", "rollingUpdate": { "maxUnavailable": 1 } },
                "template": { "metadata": { "labels": labels }, "spec": pod_spec },
            });
            objects.push(json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec }));
        }
        objects
    }

    /// Creates the objects that are absent. Like Talos, it never updates one.
    pub(super) async fn create_manifest_objects(&self, api: &KubeClient) -> Result<(), ApiError> {
        for object in self.render_manifest_objects() {
            create_if_absent(api, ObjectRef::from_json(&object).kind, &object).await?;
        }
        Ok(())
    }

    /// Returns the response to a COSI list `request`, or `None` if it is for another resource type.
    pub(super) fn list_manifest_resources(&self, request: &[u8]) -> Option<MessageBuilder> {
        let pointer = MessageBuilder::default()
            .text(1, RESOURCE_NAMESPACE)
            .text(2, RESOURCE_TYPE);
        if !request.starts_with(&pointer.0) {
            return None;
        }
        let objects = self.render_manifest_objects();
        let manifest = objects
            .iter()
            .fold(MessageBuilder::default(), |manifest, object| {
                manifest.message(
                    1,
                    MessageBuilder::default().message(1, MessageBuilder::from_json_object(object)),
                )
            });
        let resource = MessageBuilder::default()
            .message(1, pointer.text(3, "10-kube-proxy"))
            .message(2, MessageBuilder::default().message(1, manifest));
        Some(MessageBuilder::default().message(1, resource))
    }
}
