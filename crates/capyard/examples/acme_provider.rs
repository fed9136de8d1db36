//! An example third-party infrastructure, bootstrap and control-plane provider. It runs as a
//! separate process, and depends only on the Cluster API contract.
//!
//! Usage: `KUBECONFIG=MANAGEMENT_KUBECONFIG acme_provider CONTRACT GROUP WORKLOAD_KUBECONFIG`.
//! Every cluster uses the API server of WORKLOAD_KUBECONFIG, and each instance is a Node object in
//! it. A `*` in GROUP is replaced with the provider type, such as `bootstrap`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::{Method, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};

/// Each kind with its provider type.
const KINDS: [(&str, &str); 5] = [
    ("AcmeCluster", "infrastructure"),
    ("AcmeMachine", "infrastructure"),
    ("AcmeMachinePool", "infrastructure"),
    ("AcmeConfig", "bootstrap"),
    ("AcmeControlPlane", "controlplane"),
];
const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const POOL_NAME_LABEL: &str = "cluster.x-k8s.io/pool-name";

struct AcmeProvider {
    contract: String,
    group: String,
    management: Client,
    workload: Client,
    kubeconfig: String,
}

#[tokio::main(flavor = "current_thread")]
#[expect(clippy::print_stderr, reason = "the example logs to stderr")]
async fn main() -> Result<()> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let [contract, group, kubeconfig_path] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        bail!("usage: acme_provider v1beta1|v1beta2 GROUP WORKLOAD_KUBECONFIG");
    };
    let workload = Config::from_custom_kubeconfig(
        Kubeconfig::read_from(kubeconfig_path)?,
        &KubeConfigOptions::default(),
    )
    .await?;
    let provider = AcmeProvider {
        contract: contract.clone(),
        group: group.clone(),
        management: Client::try_default().await?,
        workload: workload.try_into()?,
        kubeconfig: std::fs::read_to_string(kubeconfig_path)?,
    };
    provider.install_crds().await?;
    loop {
        for (kind, _) in KINDS {
            if let Err(error) = provider.reconcile_all(kind).await {
                eprintln!("{kind}: {error:#}");
            }
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}

async fn send_request(
    client: &Client,
    method: Method,
    path: &str,
    media_type: &str,
    body: &Value,
) -> Result<Value> {
    let body = if body.is_null() {
        Vec::new()
    } else {
        body.to_string().into()
    };
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header("Content-Type", media_type)
        .body(body)?;
    client
        .request(request)
        .await
        .with_context(|| path.to_owned())
}

async fn get_json(client: &Client, path: &str) -> Result<Value> {
    send_request(client, Method::GET, path, "application/json", &Value::Null).await
}

async fn apply_object(client: &Client, collection: &str, object: &Value) -> Result<Value> {
    let path = format!(
        "{collection}/{}?fieldManager=acme&force=true",
        as_str(&object["metadata"]["name"])
    );
    send_request(
        client,
        Method::PATCH,
        &path,
        "application/apply-patch+yaml",
        object,
    )
    .await
}

async fn merge_patch(client: &Client, path: &str, patch: Value) -> Result<Value> {
    send_request(
        client,
        Method::PATCH,
        path,
        "application/merge-patch+json",
        &patch,
    )
    .await
}

fn as_str(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn as_array(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn build_core_object_path(kind: &str, name: &Value) -> String {
    format!(
        "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/{}s/{}",
        kind.to_lowercase(),
        as_str(name)
    )
}

fn build_owner_references(object: &Value) -> Value {
    let metadata = &object["metadata"];
    json!([{ "apiVersion": object["apiVersion"], "kind": object["kind"], "name": metadata["name"], "uid": metadata["uid"] }])
}

impl AcmeProvider {
    fn get_group(&self, kind: &str) -> String {
        let provider_type = KINDS
            .iter()
            .find(|(base_kind, _)| *base_kind == kind.trim_end_matches("Template"))
            .map_or("", |(_, provider_type)| provider_type);
        self.group.replace('*', provider_type)
    }

    fn build_collection_path(&self, kind: &str) -> String {
        format!(
            "/apis/{}/v1/namespaces/default/{}s",
            self.get_group(kind),
            kind.to_lowercase()
        )
    }

    /// Applies the CRDs. For a group outside `cluster.x-k8s.io`, also applies a ClusterRole that
    /// grants the core manager access to it.
    async fn install_crds(&self) -> Result<()> {
        let metadata = json!({ "name": "acme", "labels": { "cluster.x-k8s.io/aggregate-to-manager": "true" } });
        let rules = json!([{ "apiGroups": [self.group], "resources": ["*"], "verbs": ["*"] }]);
        let role = json!({ "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata, "rules": rules });
        if !self.group.ends_with(".cluster.x-k8s.io") {
            apply_object(
                &self.management,
                "/apis/rbac.authorization.k8s.io/v1/clusterroles",
                &role,
            )
            .await?;
        }
        for kind in KINDS
            .iter()
            .flat_map(|(kind, _)| [kind.to_string(), format!("{kind}Template")])
        {
            let group = self.get_group(&kind);
            let plural = kind.to_lowercase() + "s";
            let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
            let version = json!({ "name": "v1", "served": true, "storage": true, "schema": schema, "subresources": { "status": {} } });
            let crd = json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": { "name": format!("{plural}.{group}"), "labels": { format!("cluster.x-k8s.io/{}", self.contract): "v1" } },
                "spec": { "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": [version] },
            });
            apply_object(
                &self.management,
                "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
                &crd,
            )
            .await?;
        }
        Ok(())
    }

    /// Reconciles each object of `kind` on which the core controllers have set an owner reference.
    async fn reconcile_all(&self, kind: &str) -> Result<()> {
        let owner_kinds: &[&str] = if ["AcmeCluster", "AcmeControlPlane"].contains(&kind) {
            &["Cluster"]
        } else {
            &["Machine", "MachinePool"]
        };
        for object in
            as_array(&get_json(&self.management, &self.build_collection_path(kind)).await?["items"])
        {
            let Some(owner) = as_array(&object["metadata"]["ownerReferences"])
                .iter()
                .find(|reference| owner_kinds.contains(&as_str(&reference["kind"])))
            else {
                continue;
            };
            let owner = get_json(
                &self.management,
                &build_core_object_path(as_str(&owner["kind"]), &owner["name"]),
            )
            .await?;
            if !owner["metadata"]["deletionTimestamp"].is_null() {
                continue;
            }
            let Some((spec, status)) = self.reconcile(kind, object, &owner).await? else {
                continue;
            };
            let path = format!(
                "{}/{}",
                self.build_collection_path(kind),
                as_str(&object["metadata"]["name"])
            );
            merge_patch(&self.management, &path, json!({ "spec": spec })).await?;
            merge_patch(
                &self.management,
                &format!("{path}/status"),
                json!({ "status": status }),
            )
            .await?;
        }
        Ok(())
    }

    /// Returns the merge patches for the spec and the status, or `None` without bootstrap data.
    async fn reconcile(
        &self,
        kind: &str,
        object: &Value,
        owner: &Value,
    ) -> Result<Option<(Value, Value)>> {
        let name = as_str(&object["metadata"]["name"]);
        Ok(Some(match kind {
            "AcmeCluster" => (
                json!({ "controlPlaneEndpoint": { "host": "acme.example.com", "port": 6443 } }),
                self.build_ready_status("provisioned"),
            ),
            "AcmeControlPlane" => {
                self.apply_secret(
                    object,
                    &format!("{}-kubeconfig", as_str(&owner["metadata"]["name"])),
                    &self.kubeconfig,
                )
                .await?;
                let mut status = self.build_ready_status("controlPlaneInitialized");
                status["version"] = object["spec"]["version"].clone();
                status["externalManagedControlPlane"] = true.into();
                (json!({}), status)
            }
            "AcmeConfig" => {
                self.apply_secret(object, name, "join").await?;
                let mut status = self.build_ready_status("dataSecretCreated");
                status["dataSecretName"] = name.into();
                (json!({}), status)
            }
            "AcmeMachine" if owner["spec"]["bootstrap"]["dataSecretName"].is_string() => {
                // `scale_pool` has already created the Nodes of a MachinePool.
                let is_pool_member = !object["metadata"]["labels"][POOL_NAME_LABEL].is_null();
                let provider_id = if is_pool_member {
                    format!("acme://{name}")
                } else {
                    self.ensure_node(name, &owner["spec"]["version"]).await?
                };
                (
                    json!({ "providerID": provider_id }),
                    self.build_ready_status("provisioned"),
                )
            }
            "AcmeMachinePool"
                if owner["spec"]["template"]["spec"]["bootstrap"]["dataSecretName"].is_string() =>
            {
                self.scale_pool(object, owner).await?
            }
            _ => return Ok(None),
        }))
    }

    /// Creates one Node per replica. With the v1beta2 contract, each also gets an AcmeMachine.
    async fn scale_pool(&self, object: &Value, pool: &Value) -> Result<(Value, Value)> {
        let name = as_str(&pool["metadata"]["name"]);
        let version = &pool["spec"]["template"]["spec"]["version"];
        let instance_names = Vec::from_iter(
            (0..pool["spec"]["replicas"].as_u64().unwrap_or(0))
                .map(|index| format!("{name}-{}-{index}", as_str(version))),
        );
        let mut provider_ids = Vec::new();
        let mut status = self.build_ready_status("provisioned");
        for instance_name in &instance_names {
            provider_ids.push(self.ensure_node(instance_name, version).await?);
        }
        status["replicas"] = provider_ids.len().into();
        if self.contract == "v1beta2" {
            status["infrastructureMachineKind"] = "AcmeMachine".into();
            let collection = self.build_collection_path("AcmeMachine");
            let labels =
                json!({ POOL_NAME_LABEL: name, CLUSTER_NAME_LABEL: pool["spec"]["clusterName"] });
            for instance_name in &instance_names {
                let metadata = json!({ "name": instance_name, "labels": labels, "ownerReferences": build_owner_references(object) });
                apply_object(
                    &self.management,
                    &collection,
                    &json!({ "apiVersion": object["apiVersion"], "kind": "AcmeMachine", "metadata": metadata }),
                )
                .await?;
            }
            let machine_list = get_json(
                &self.management,
                &format!("{collection}?labelSelector={POOL_NAME_LABEL}={name}"),
            )
            .await?;
            for surplus_name in as_array(&machine_list["items"])
                .iter()
                .map(|machine| &machine["metadata"]["name"])
                .filter(|machine_name| !instance_names.iter().any(|name| *machine_name == name))
            {
                send_request(
                    &self.management,
                    Method::DELETE,
                    &build_core_object_path("Machine", surplus_name),
                    "application/json",
                    &Value::Null,
                )
                .await?;
            }
        }
        Ok((json!({ "providerIDList": provider_ids }), status))
    }

    /// Returns a status that reports `initialization_field` in the form of the contract version.
    fn build_ready_status(&self, initialization_field: &str) -> Value {
        match (self.contract.as_str(), initialization_field) {
            ("v1beta2", _) => json!({ "initialization": { initialization_field: true } }),
            (_, "controlPlaneInitialized") => json!({ "initialized": true, "ready": true }),
            _ => json!({ "ready": true }),
        }
    }

    async fn apply_secret(&self, owner: &Value, name: &str, value: &str) -> Result<Value> {
        let labels = json!({ CLUSTER_NAME_LABEL: owner["metadata"]["labels"][CLUSTER_NAME_LABEL] });
        let metadata = json!({ "name": name, "labels": labels, "ownerReferences": build_owner_references(owner) });
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": { "value": value } });
        apply_object(
            &self.management,
            "/api/v1/namespaces/default/secrets",
            &secret,
        )
        .await
    }

    /// Creates the Node `name` if it does not exist, and returns its provider ID.
    async fn ensure_node(&self, name: &str, version: &Value) -> Result<String> {
        let provider_id = format!("acme://{name}");
        if get_json(&self.workload, &format!("/api/v1/nodes/{name}"))
            .await
            .is_err()
        {
            let conditions = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"]
                .map(|name| json!({ "type": name, "status": if name == "Ready" { "True" } else { "False" } }));
            let taint =
                json!({ "key": "node.cluster.x-k8s.io/uninitialized", "effect": "NoSchedule" });
            let node = json!({
                "metadata": { "name": name },
                "spec": { "providerID": provider_id, "taints": [taint] },
                "status": { "conditions": conditions, "nodeInfo": { "kubeletVersion": version } },
            });
            send_request(
                &self.workload,
                Method::POST,
                "/api/v1/nodes",
                "application/json",
                &node,
            )
            .await?;
        }
        Ok(provider_id)
    }
}
