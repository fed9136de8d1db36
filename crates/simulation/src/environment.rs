//! The manager's clock, random numbers, keys and workload-cluster connections in a simulation.

use std::sync::LazyLock;

use capyard_findings::Failure;
use capyard_kube_client::{ConnectError, KubeClient};
use capyard_pki::{KeyAlgorithm, PrivateKey};
use capyard_runtime::Environment;
use futures::future::BoxFuture;
use jiff::Timestamp;

use crate::api_server::ApiServer;
use crate::simulator::Simulator;

impl Environment for Simulator {
    fn now(&self) -> Timestamp {
        self.with_state(|state| state.now())
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.with_state(|state| state.rng.fill(bytes));
    }

    /// Returns the same key on every call, because key generation is slow.
    fn generate_key(&self, _: KeyAlgorithm) -> BoxFuture<'_, Result<PrivateKey, Failure>> {
        static SHARED_KEY: LazyLock<Result<PrivateKey, Failure>> =
            LazyLock::new(|| Ok(PrivateKey::generate(KeyAlgorithm::EcdsaP256)?));
        Box::pin(async { SHARED_KEY.clone() })
    }

    fn connect<'a>(
        &'a self,
        kubeconfig: &'a str,
    ) -> BoxFuture<'a, Result<KubeClient, ConnectError>> {
        Box::pin(async move {
            let host = parse_server_host(kubeconfig).ok_or(ConnectError::Syntax)?;
            Ok(KubeClient::new(ApiServer {
                simulator: self.clone(),
                endpoint_host: Some(host.into()),
            }))
        })
    }
}

/// Returns the host of the first `https://host:port` URL in `kubeconfig`.
fn parse_server_host(kubeconfig: &str) -> Option<&str> {
    let (_, after_scheme) = kubeconfig.split_once("https://")?;
    let (host, _port) = after_scheme.lines().next()?.rsplit_once(':')?;
    Some(host)
}
