//! Installs the CRDs and the manager's RBAC objects in the API server, and migrates stored objects.

use std::time::Duration;

use capyard_kube_client::{ApiError, InstallError, KubeClient, StorageMigration};
use serde_json::Value;

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_INSTALL_ATTEMPTS: u32 = 3;
const MAX_MIGRATION_ATTEMPTS: u32 = 12;

pub(crate) async fn is_ready(api: &KubeClient) -> bool {
    api.get_path("/readyz").await.is_ok()
}

async fn wait_until_ready(api: &KubeClient) {
    while !is_ready(api).await {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Waits until the API server is ready, applies `objects`, and waits until their CRDs are served.
/// Returns the storage migrations that those CRDs need.
/// Retries after a connection error, because the supervisor restarts an API server that exits.
pub(crate) async fn install_objects(
    api: &KubeClient,
    objects: &[Value],
) -> Result<Vec<StorageMigration>, InstallError> {
    let mut attempt_count = 1;
    loop {
        wait_until_ready(api).await;
        match api.install_objects(objects).await {
            Err(InstallError::Request {
                target,
                source: error @ ApiError::Transport(_),
            }) if attempt_count < MAX_INSTALL_ATTEMPTS => {
                tracing::warn!("cannot install {target}: {error}");
                attempt_count += 1;
            }
            result => return result,
        }
    }
}

/// Runs `migrations`, and retries those that fail while the conversion webhook starts. The objects
/// stay readable without a migration, so a persistent failure is only logged.
pub(crate) async fn run_migrations(api: &KubeClient, mut migrations: Vec<StorageMigration>) {
    for _ in 0..MAX_MIGRATION_ATTEMPTS {
        if migrations.is_empty() {
            break;
        }
        tokio::time::sleep(StorageMigration::PROPAGATION_DELAY).await;
        for migration in std::mem::take(&mut migrations) {
            if let Err(error) = migration.run(api).await {
                tracing::warn!("cannot migrate the objects of {}: {error}", migration.crd);
                migrations.push(migration);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use capyard_kube_client::{Body, Transport};
    use futures::future::{BoxFuture, pending, ready};
    use futures::{StreamExt, stream};
    use http::{Method, Request, Response};
    use serde_json::json;
    use tokio::io::DuplexStream;

    use super::*;

    /// An API server that closes the connections of its first `failure_count` writes.
    struct UnreliableTransport {
        failure_count: u32,
        write_count: AtomicU32,
    }

    impl Transport for UnreliableTransport {
        fn send(
            &self,
            request: Request<Vec<u8>>,
        ) -> BoxFuture<'_, Result<Response<Body>, ApiError>> {
            if request.method() != Method::GET
                && self.write_count.fetch_add(1, Ordering::SeqCst) < self.failure_count
            {
                return Box::pin(ready(Err(ApiError::Transport("connection closed".into()))));
            }
            let body = stream::iter([Ok("{}".into())]).boxed();
            Box::pin(ready(Ok(Response::new(body))))
        }

        fn forward_port<'a>(
            &'a self,
            _: &'a str,
            _: &'a str,
            _: u16,
        ) -> BoxFuture<'a, Result<DuplexStream, ApiError>> {
            Box::pin(pending())
        }
    }

    async fn install_with_failures(failure_count: u32) -> Result<(), InstallError> {
        let api = KubeClient::new(UnreliableTransport {
            failure_count,
            write_count: AtomicU32::new(0),
        });
        let namespace =
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "system" } });
        install_objects(&api, &[namespace]).await.map(drop)
    }

    #[tokio::test]
    async fn retries_after_connection_error() {
        install_with_failures(MAX_INSTALL_ATTEMPTS - 1)
            .await
            .unwrap();
    }

    #[tokio::test]
    async fn fails_after_last_attempt() {
        let result = install_with_failures(MAX_INSTALL_ATTEMPTS).await;
        assert!(matches!(result, Err(InstallError::Request { .. })));
    }

    #[tokio::test(start_paused = true)]
    async fn does_not_retry_crd_that_is_never_established() {
        let api = KubeClient::new(UnreliableTransport {
            failure_count: 0,
            write_count: AtomicU32::new(0),
        });
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": { "name": "widgets.example.com" },
        });
        let started_at = tokio::time::Instant::now();
        let result = install_objects(&api, &[crd]).await;
        assert!(matches!(result, Err(InstallError::NotEstablished(_))));
        assert_eq!(started_at.elapsed(), Duration::from_secs(120));
    }
}
