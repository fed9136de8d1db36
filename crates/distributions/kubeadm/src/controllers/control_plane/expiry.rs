//! Reads when the certificates of a control-plane machine expire.

use std::sync::Arc;

use capyard_api::builtin::Secret;
use capyard_api::names::secret;
use capyard_etcd::tls::StaticPod;
use capyard_findings::Failure;
use capyard_kube_client::KubeClient;
use capyard_pki::CertificateInfo;
use capyard_runtime::Action;
use jiff::Timestamp;

/// Reads the expiry time of one API server's serving certificate. kubeadm issues all certificates
/// of a machine with the same validity period.
pub(super) struct ReadExpiry {
    pub api: KubeClient,
    pub ca: Arc<Secret>,
    pub node: String,
    pub port: u16,
}

impl Action for ReadExpiry {
    type Output = Timestamp;

    async fn run(self) -> Result<Timestamp, Failure> {
        let ca = self.ca.get_bytes(secret::CERTIFICATE).unwrap_or_default();
        let pod = StaticPod {
            api: &self.api,
            name: format!("kube-apiserver-{}", self.node),
            port: self.port,
        };
        let stream = pod
            .connect(&StaticPod::build_connector(
                ca,
                None,
                &["kubernetes", "localhost"],
            )?)
            .await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        Ok(CertificateInfo::from_der(chain.first().map_or(&[], |leaf| leaf.as_ref()))?.not_after)
    }
}
