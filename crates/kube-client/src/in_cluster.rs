//! Access to a workload cluster that is the management cluster itself, as under kOps.

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use http::{Request, Response, Uri};
use serde_json::{Value, json};
use tokio::io::DuplexStream;

use crate::{ApiError, Body, KubeClient, StatusError, Transport};

/// The only kubeconfig from a Secret that may reference files. The files are never read: this text
/// selects the manager's own client. It is byte-identical to what kOps writes, so that the two
/// programs do not keep overwriting the Secret.
pub const IN_CLUSTER_KUBECONFIG: &str = "\
apiVersion: v1
clusters:
- cluster:
    certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    server: https://kubernetes.default.svc.cluster.local
  name: in-cluster
contexts:
- context:
    cluster: in-cluster
    user: in-cluster
  name: in-cluster
current-context: in-cluster
kind: Config
preferences: {}
users:
- name: in-cluster
  user:
    tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
";

/// Whether `kubeconfig` equals [`IN_CLUSTER_KUBECONFIG`], ignoring formatting and `preferences`.
pub fn is_in_cluster(kubeconfig: &str) -> bool {
    let parse_normalized_kubeconfig = |text| {
        let mut config: Value = serde_saphyr::from_str(text).ok()?;
        config
            .as_object_mut()?
            .insert("preferences".into(), json!({}));
        Some(config)
    };
    kubeconfig.contains("tokenFile")
        && parse_normalized_kubeconfig(kubeconfig)
            == parse_normalized_kubeconfig(IN_CLUSTER_KUBECONFIG)
}

impl KubeClient {
    /// Returns a client on the same connection that can only manage Nodes and their pods.
    /// Permission to write a kubeconfig Secret must not allow creating join tokens or copying
    /// credentials in the management cluster.
    pub fn restrict_to_nodes(&self) -> Self {
        Self::new(NodeScopedTransport(self.clone()))
    }
}

struct NodeScopedTransport(KubeClient);

fn is_node_management_path(path: &str) -> bool {
    matches!(
        Vec::from_iter(path.split('/').skip(1)).as_slice(),
        ["api"]
            | [
                "api",
                "v1",
                "nodes" | "pods" | "namespaces" | "persistentvolumes"
            ]
            | ["api", "v1", "nodes", _]
            | ["api", "v1", "namespaces", _, "pods"]
            | ["api", "v1", "namespaces", _, "pods", _, "eviction"]
    )
}

fn build_forbidden_error() -> ApiError {
    let message = "the in-cluster kubeconfig allows access only to Nodes and their pods".into();
    ApiError::Status(StatusError {
        code: 403,
        message,
        causes: Vec::new(),
    })
}

impl Transport for NodeScopedTransport {
    fn send(
        &self,
        mut request: Request<Vec<u8>>,
    ) -> BoxFuture<'_, Result<Response<Body>, ApiError>> {
        // Both paths verify the credentials, but `/api` needs no RBAC permission.
        if request.uri() == "/" {
            *request.uri_mut() = Uri::from_static("/api");
        }
        if is_node_management_path(request.uri().path()) {
            self.0.transport.send(request)
        } else {
            ready(Err(build_forbidden_error())).boxed()
        }
    }

    fn forward_port<'a>(
        &'a self,
        _: &'a str,
        _: &'a str,
        _: u16,
    ) -> BoxFuture<'a, Result<DuplexStream, ApiError>> {
        ready(Err(build_forbidden_error())).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recognizes_in_cluster_kubeconfig_in_any_format() {
        assert!(is_in_cluster(IN_CLUSTER_KUBECONFIG));
        assert!(is_in_cluster(
            &IN_CLUSTER_KUBECONFIG.replace("preferences: {}\n", "# none\n")
        ));
    }

    #[test]
    fn rejects_modified_in_cluster_kubeconfig() {
        let changes = [
            ("kubernetes.default.svc.cluster.local", "api.example.com"),
            ("serviceaccount/token", "other/token"),
            ("serviceaccount/ca.crt", "other/ca.crt"),
            (
                "    server:",
                "    proxy-url: http://proxy.example.com\n    server:",
            ),
            ("    tokenFile:", "    as: admin\n    tokenFile:"),
        ];
        for (from, to) in changes {
            assert!(
                !is_in_cluster(&IN_CLUSTER_KUBECONFIG.replace(from, to)),
                "{to}"
            );
        }
    }

    #[test]
    fn allows_node_and_pod_paths() {
        for path in [
            "/api/v1/nodes/a",
            "/api/v1/pods",
            "/api/v1/namespaces/a/pods/b/eviction",
        ] {
            assert!(is_node_management_path(path), "{path}");
        }
    }

    #[test]
    fn forbids_other_paths() {
        for path in [
            "/api/v1/namespaces/kube-system/secrets",
            "/api/v1/nodes/a/proxy/b",
            "/apis/apps/v1/daemonsets",
        ] {
            assert!(!is_node_management_path(path), "{path}");
        }
    }
}
