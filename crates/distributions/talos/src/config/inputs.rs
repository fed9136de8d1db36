//! The inputs from which a machine config is generated.

use capyard_api::{ClusterNetwork, KubernetesVersion};
use capyard_pki::Endpoint;

use super::error::config_error;
use super::releases::Feature;
use super::{Bundle, ConfigError, KeyPair, VersionContract};

/// The inputs of a machine config that do not come from the TalosConfig's spec.
pub struct ConfigInputs {
    /// The Cluster's name.
    pub cluster_name: String,
    /// The control-plane endpoint.
    pub endpoint: Endpoint,
    /// The Cluster's pod and service ranges, and its DNS domain.
    pub network: ClusterNetwork,
    /// The Machine's Kubernetes version.
    pub kubernetes_version: KubernetesVersion,
    /// The Talos release to generate the config for.
    pub contract: VersionContract,
    /// The cluster's keys and tokens.
    pub bundle: Bundle,
    /// The hostname for the source `MachineName`.
    pub machine_name: String,
    /// The hostname for the source `InfrastructureName`.
    pub infrastructure_name: String,
}

impl ConfigInputs {
    #[expect(clippy::expect_used, reason = "the endpoint is a constant")]
    pub(crate) fn build_sample(contract: VersionContract) -> Self {
        let mut bundle = Bundle::default();
        bundle.cluster.id = "sample".into();
        bundle.cluster.secret = "sample".into();
        bundle.certs.k8s = KeyPair::from_pem("sample", "sample");
        bundle.certs.os = KeyPair::from_pem("sample", "sample");
        Self {
            cluster_name: "sample".into(),
            endpoint: Endpoint::new("sample.invalid", 6443).expect("this is a valid endpoint"),
            network: ClusterNetwork::default(),
            kubernetes_version: KubernetesVersion::new(
                1,
                *contract.get_kubernetes_minors().end(),
                0,
            ),
            contract,
            bundle,
            machine_name: "sample".into(),
            infrastructure_name: "sample".into(),
        }
    }

    pub(super) fn resolve_hostname(&self, source: &str) -> Result<Option<&str>, ConfigError> {
        match source {
            "" => Ok(None),
            "MachineName" => Ok(Some(&self.machine_name)),
            "InfrastructureName" => Ok(Some(&self.infrastructure_name)),
            _ => config_error(
                format!("{source:?} is not a hostname source"),
                "use MachineName or InfrastructureName",
            ),
        }
    }

    /// Returns `Some(true)` if the contract has `feature`. Otherwise `None`, which omits the key.
    pub(super) fn enabled_with(&self, feature: Feature) -> Option<bool> {
        self.contract.has_feature(feature).then_some(true)
    }

    pub(super) fn enabled_without(&self, feature: Feature) -> Option<bool> {
        self.enabled_with(feature).xor(Some(true))
    }
}
