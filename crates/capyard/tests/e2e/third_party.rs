//! A third-party provider that has CRDs and no controller.

use capyard_testkit::Kubectl;
use serde_json::{Value, json};

pub(crate) const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
pub(crate) const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io";

/// Installs the provider's infrastructure and control-plane CRDs.
pub(crate) fn install(management: &Kubectl) {
    let kinds =
        ["AcmeCluster", "AcmeMachine", "AcmeMachineTemplate"].map(|kind| (INFRASTRUCTURE, kind));
    install_crds(
        management,
        "v1",
        kinds
            .into_iter()
            .chain([(CONTROL_PLANE, "AcmeControlPlane")]),
    );
}

/// Installs a schemaless CRD at `version` for each `(group, kind)`, and waits until they are
/// served.
pub(crate) fn install_crds<'a>(
    management: &Kubectl,
    version: &str,
    kinds: impl IntoIterator<Item = (&'a str, &'a str)>,
) {
    for (group, kind) in kinds {
        let (plural, schema) = (
            kind.to_lowercase() + "s",
            json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true }),
        );
        let metadata = if group.ends_with("cluster.x-k8s.io") {
            json!({ "labels": { "cluster.x-k8s.io/v1beta2": version } })
        } else {
            json!({ "annotations": { "api-approved.kubernetes.io": "unapproved, test only" } })
        };
        let mut crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": metadata,
            "spec": {
                "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural },
                "versions": [{ "name": version, "served": true, "storage": true, "schema": { "openAPIV3Schema": schema } }],
            },
        });
        crd["metadata"]["name"] = format!("{plural}.{group}").into();
        management.apply(crd).assert_success();
    }
    management.wait_for_crds();
}

/// Builds a Cluster and its AcmeCluster with `status`. `is_hosted` adds an initialized
/// AcmeControlPlane.
pub(crate) fn build_cluster(name: &str, status: Value, is_hosted: bool) -> String {
    let build_reference = |group, kind| json!({ "apiGroup": group, "kind": kind, "name": name });
    let build_document = |group: &str, kind, spec: Value, status: Value| {
        let version = if kind == "Cluster" { "v1beta2" } else { "v1" };
        let mut object = json!({ "apiVersion": format!("{group}/{version}"), "kind": kind, "metadata": { "name": name }, "spec": spec, "status": status });
        capyard_api::json::remove_all_nulls(&mut object);
        format!("---\n{object}\n")
    };
    let control_plane = is_hosted.then(|| build_reference(CONTROL_PLANE, "AcmeControlPlane"));
    let spec = json!({ "infrastructureRef": build_reference(INFRASTRUCTURE, "AcmeCluster"), "controlPlaneRef": control_plane });
    let endpoint =
        json!({ "controlPlaneEndpoint": { "host": format!("{name}.example.com"), "port": 6443 } });
    let hosted = build_document(
        CONTROL_PLANE,
        "AcmeControlPlane",
        json!({ "version": "v1.34.3" }),
        json!({ "initialized": true, "version": "v1.34.3" }),
    );
    build_document(INFRASTRUCTURE, "AcmeCluster", endpoint, status)
        + if is_hosted { &hosted } else { "" }
        + &build_document("cluster.x-k8s.io", "Cluster", spec, Value::Null)
}

/// Builds a MachineDeployment and its template, both named `name`.
pub(crate) fn build_machine_deployment(cluster: &str, name: &str, replicas: u8) -> String {
    format!(
        "---
apiVersion: infrastructure.cluster.x-k8s.io/v1
kind: AcmeMachineTemplate
metadata: {{name: {name}}}
spec: {{template: {{spec: {{size: small}}}}}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {{name: {name}}}
spec:
  clusterName: {cluster}
  replicas: {replicas}
  selector: {{matchLabels: {{pool: {name}}}}}
  template:
    metadata: {{labels: {{pool: {name}}}}}
    spec:
      clusterName: {cluster}
      bootstrap: {{dataSecretName: boot}}
      infrastructureRef: {{apiGroup: infrastructure.cluster.x-k8s.io, kind: AcmeMachineTemplate, name: {name}}}
"
    )
}
