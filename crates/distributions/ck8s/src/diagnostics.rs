//! `doctor` checks for a Canonical Kubernetes cluster.

use std::sync::Arc;

use capyard_api::Resource;
use capyard_api::contract::ContractObject;
use capyard_etcd::check_etcd_health;
use capyard_kube_client::codes::CERTIFICATE_FOREIGN;
use capyard_runtime::{CheckResult, CheckStatus, DiagnosticContext, Diagnostics};
use futures::future::BoxFuture;
use serde::Deserialize;

use crate::api::{CK8sConfigSpec, CK8sControlPlane};
use crate::client::{ControlPlaneClients, K8sdClient, NodeProxy, Token, get_k8sd_port};
use crate::controllers::control_plane::members::Microcluster;

/// The subject of a CA that the snap generated.
const SNAP_GENERATED_CA_SUBJECT: &str = "CN=kubernetes-ca";

pub(crate) struct Ck8sDiagnostics;

fn is_ck8s_control_plane(control_plane: &ContractObject) -> bool {
    control_plane.kind.name == CK8sControlPlane::KIND.name
}

impl Diagnostics for Ck8sDiagnostics {
    fn refine_result(&self, control_plane: &ContractObject, result: &mut CheckResult) {
        if is_ck8s_control_plane(control_plane)
            && let Some(issuer) = &result.certificate_issuer
            && issuer.ends_with(SNAP_GENERATED_CA_SUBJECT)
            && let CheckStatus::Failed(blocker) = &mut result.status
            && blocker.code == CERTIFICATE_FOREIGN
        {
            blocker.cause += ". The snap generated that CA, which happens when upstream's controller passes it only a bootstrapConfig. \
                No kubeconfig from this management cluster can authenticate, and the spec's SANs, CIDRs and flags were not applied";
            blocker.fix =
                "create the cluster again, or adopt the snap's CAs as `capyard explain certificate-foreign` describes"
                    .into();
        }
    }

    fn check_workload_cluster<'a>(
        &'a self,
        DiagnosticContext {
            workload,
            control_plane,
            machines,
            ..
        }: &'a DiagnosticContext,
    ) -> BoxFuture<'a, Option<CheckResult>> {
        Box::pin(async {
            let control_plane = control_plane.filter(|object| is_ck8s_control_plane(object))?;
            let port = get_k8sd_port(
                &CK8sConfigSpec::deserialize(&control_plane.spec["spec"]).unwrap_or_default(),
            );
            // Without deleting Machines the check requests no join token, so it needs no
            // credentials and writes nothing.
            let machines = Vec::from_iter(
                machines
                    .iter()
                    .filter(|machine| machine.is_control_plane() && !machine.is_deleting())
                    .cloned(),
            );
            let api = (*workload).clone();
            let build_client = |node: &str| K8sdClient {
                transport: Arc::new(NodeProxy),
                api: api.clone(),
                node: node.into(),
                port,
                token: Token::for_cluster(String::new()),
            };
            let servers = ControlPlaneClients(
                machines
                    .iter()
                    .filter_map(|machine| machine.node_name())
                    .map(build_client)
                    .collect(),
            );
            let client = Microcluster {
                api,
                servers,
                machines: machines
                    .iter()
                    .map(|machine| (machine.clone(), false))
                    .collect(),
            };
            Some(CheckResult {
                name: "k8sd",
                ..check_etcd_health(&machines, client).await
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use capyard_findings::Blocker;

    use super::*;

    /// Returns whether the diagnostics change a failed issuer check for `issuer`.
    fn is_refined(issuer: &str) -> bool {
        let control_plane = ContractObject {
            kind: CK8sControlPlane::KIND,
            ..ContractObject::default()
        };
        let blocker = Blocker::new(CERTIFICATE_FOREIGN, "cause", "fix");
        let original = CheckResult {
            certificate_issuer: Some(issuer.into()),
            ..CheckResult::required("issuer", Err(blocker))
        };
        let mut result = original.clone();
        Ck8sDiagnostics.refine_result(&control_plane, &mut result);
        result != original
    }

    #[test]
    fn explains_certificate_from_snap_generated_ca() {
        assert!(is_refined("CN=kubernetes-ca"));
    }

    #[test]
    fn ignores_certificate_from_other_ca() {
        assert!(!is_refined("CN=load-balancer"));
    }
}
