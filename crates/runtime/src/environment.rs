//! The clock, randomness and network that the manager uses, which the simulator replaces.

use std::sync::Arc;

use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use capyard_findings::{Blocker, Failure};
use capyard_kube_client::{
    CheckResult, ConnectError, KubeClient, KubeconfigSource, run_connectivity_checks,
};
use capyard_pki::{KeyAlgorithm, PrivateKey};
use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::sync::Semaphore;

/// Limits concurrent RSA key generation. One thread per key of a new fleet would starve the
/// manager's workers of CPU time.
static RSA_GENERATION_PERMITS: Semaphore = Semaphore::const_new(4);

/// The manager's source of time, randomness, private keys and workload cluster clients.
pub trait Environment: Send + Sync + 'static {
    /// Returns the wall clock time.
    fn now(&self) -> Timestamp;

    /// Fills `bytes` with random data.
    fn fill_random(&self, bytes: &mut [u8]);

    /// Generates a private key of `algorithm`.
    fn generate_key(&self, algorithm: KeyAlgorithm) -> BoxFuture<'_, Result<PrivateKey, Failure>>;

    /// Builds a client for a workload cluster from the `kubeconfig` in its Secret.
    fn connect<'a>(
        &'a self,
        kubeconfig: &'a str,
    ) -> BoxFuture<'a, Result<KubeClient, ConnectError>>;

    /// Returns why requests with `kubeconfig` fail, if the cause can be determined.
    fn diagnose_connection<'a>(&'a self, _kubeconfig: &'a str) -> BoxFuture<'a, Option<Blocker>> {
        Box::pin(async { None })
    }
}

/// The real clock and network, and a cryptographically secure random source.
pub struct SystemEnvironment;

impl Environment for SystemEnvironment {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    #[expect(
        clippy::expect_used,
        reason = "secrets must never be generated without randomness"
    )]
    fn fill_random(&self, bytes: &mut [u8]) {
        SystemRandom::new()
            .fill(bytes)
            .expect("the system has a source of randomness");
    }

    /// Generates an RSA key on a blocking thread, because that takes significant CPU time.
    fn generate_key(&self, algorithm: KeyAlgorithm) -> BoxFuture<'_, Result<PrivateKey, Failure>> {
        Box::pin(async move {
            if matches!(
                algorithm,
                KeyAlgorithm::EcdsaP256 | KeyAlgorithm::EcdsaP384 | KeyAlgorithm::Ed25519
            ) {
                return Ok(PrivateKey::generate(algorithm)?);
            }
            let permit = RSA_GENERATION_PERMITS.acquire().await?;
            // The closure owns the permit, because the thread keeps running if the action is
            // cancelled.
            let (key, _permit) =
                tokio::task::spawn_blocking(move || (PrivateKey::generate(algorithm), permit))
                    .await?;
            Ok(key?)
        })
    }

    fn connect<'a>(
        &'a self,
        kubeconfig: &'a str,
    ) -> BoxFuture<'a, Result<KubeClient, ConnectError>> {
        Box::pin(KubeClient::from_kubeconfig(
            kubeconfig,
            KubeconfigSource::Secret,
        ))
    }

    fn diagnose_connection<'a>(&'a self, kubeconfig: &'a str) -> BoxFuture<'a, Option<Blocker>> {
        Box::pin(async {
            run_connectivity_checks(kubeconfig, self.now())
                .await
                .iter()
                .find_map(CheckResult::get_failure)
                .cloned()
        })
    }
}

/// Generates private keys of one algorithm. A reconciler passes it to an action.
pub struct KeyGenerator {
    pub(crate) environment: Arc<dyn Environment>,
    pub(crate) algorithm: KeyAlgorithm,
}

impl KeyGenerator {
    /// Generates a new private key.
    pub async fn generate(&self) -> Result<PrivateKey, Failure> {
        self.environment.generate_key(self.algorithm).await
    }
}
