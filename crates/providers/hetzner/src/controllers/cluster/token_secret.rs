//! Protects the token's Secret while a cluster uses it, and copies it to the workload cluster.

use std::collections::BTreeSet;

use capyard_api::ObjectMeta;
use capyard_api::builtin::Secret;
use capyard_pki::Endpoint;
use capyard_provider_sdk::SecretFinalizer;
use capyard_runtime::{ReconcileContext, ReconcileError, WorkloadCluster};

use crate::client::resources::Network;
use crate::controllers::scope::ClusterScope;

pub(super) const SECRET_FINALIZER: SecretFinalizer = SecretFinalizer {
    finalizer: "infrastructure.cluster.x-k8s.io/caph-secret",
    legacy_finalizers: &["hetznercluster.infrastructure.cluster.x-k8s.io/secret"],
    labels: &[("caph.environment", "owned")],
};

/// The Secret name that Hetzner's Helm charts read by default.
const CHART_SECRET_NAME: &str = "hcloud";

/// Writes the credentials, the endpoint and the network ID to Secrets in `kube-system`, for the
/// cloud controller manager and the CSI driver. Other keys in those Secrets are preserved.
pub(super) fn copy_to_workload_cluster(
    scope: &ClusterScope,
    network: Option<&Network>,
    endpoint: &Endpoint,
    workload: &WorkloadCluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let spec = &scope.hetzner_cluster.spec;
    if spec.skip_creating_hetzner_secret_in_workload_cluster {
        return Ok(());
    }
    let keys = &spec.hetzner_secret_ref.key;
    let credential_keys = [
        (&keys.hcloud_token, "token"),
        (&keys.hetzner_robot_user, "robot-user"),
        (&keys.hetzner_robot_password, "robot-password"),
    ];

    for name in BTreeSet::from([spec.hetzner_secret_ref.name.as_str(), CHART_SECRET_NAME]) {
        let mut data = vec![
            ("apiserver-host", endpoint.host().to_string()),
            ("apiserver-port", endpoint.port().to_string()),
        ];
        data.extend(network.map(|network| ("network", network.metadata.id.to_string())));
        for (key, chart_key) in credential_keys {
            let Some(value) = scope.secret.get_str(key).map(str::trim) else {
                continue;
            };
            data.push((key.as_str(), value.to_owned()));
            if name == CHART_SECRET_NAME {
                data.push((chart_key, value.to_owned()));
            }
        }
        let merge_data = |secret: &Secret| {
            data.iter().fold(secret.clone(), |secret, (key, value)| {
                secret.with_data(key, value.as_str())
            })
        };
        match workload.get::<Secret>(cx, "kube-system", name)? {
            Some(existing_secret) => workload.patch(cx, existing_secret.as_ref(), |secret| {
                *secret = merge_data(secret)
            }),
            None => {
                let empty_secret = Secret {
                    metadata: ObjectMeta::new("kube-system", name),
                    ..Secret::default()
                };
                workload.create(cx, &merge_data(&empty_secret));
            }
        }
    }
    Ok(())
}
