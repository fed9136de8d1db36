//! The steps that an installation, a takeover and a rollback share.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use capyard_kube_client::{ApiError, InstallError, ObjectRef, StorageMigration};
use capyard_runtime::SYSTEM_NAMESPACE;
use serde_json::Value;

use super::manager::{InstalledManager, list_installed_objects};
use super::names::WEBHOOK_PORT;
use super::webhook_test::test_webhooks;
use crate::builtins::Builtins;
use crate::connection::Connection;
use crate::error::user_error;
use crate::format::format_duration;
use crate::reporter::Reporter;

/// An image pull failure is tolerated for this period, because a registry may fail transiently.
const IMAGE_PULL_GRACE_PERIOD: Duration = Duration::from_secs(30);
const POD_POLL_INTERVAL: Duration = Duration::from_millis(500);
const WEBHOOK_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The inputs of an installation, a takeover or a rollback.
pub struct Installer<'a> {
    /// The cluster to change.
    pub connection: &'a Connection,
    pub builtins: &'a Builtins,
    pub reporter: &'a dyn Reporter,
    /// The timeout of each wait for pods or webhooks. Zero skips the waits.
    pub timeout: Duration,
}

impl Installer<'_> {
    /// Applies `objects`, and then deletes the objects of the manager `manager_name` that are not
    /// among them. Returns the storage migrations that the applied CRDs need.
    pub(crate) async fn apply_objects(
        &self,
        objects: &[Value],
        manager_name: &str,
    ) -> Result<Vec<StorageMigration>> {
        let api = &self.connection.api;
        let migrations = api
            .install_objects(objects)
            .await
            .map_err(|error| match &error {
                InstallError::Request { target, source } => self
                    .connection
                    .map_error(&format!("apply {target} in"), source),
                InstallError::NotEstablished(_) => user_error(
                    error.to_string(),
                    "check the log of kube-apiserver, and run this command again",
                ),
            })?;
        let desired = BTreeSet::from_iter(objects.iter().map(ObjectRef::from_json));
        for target in list_installed_objects(api, Some(manager_name)).await? {
            if !desired.contains(&target) {
                api.delete(&target, "").await?;
            }
        }
        Ok(migrations)
    }

    /// Runs `migrations`, which need the conversion webhook. The objects stay readable without a
    /// migration, so a failure is only reported.
    pub(crate) async fn run_migrations(&self, migrations: &[StorageMigration]) {
        if self.timeout.is_zero() || migrations.is_empty() {
            return;
        }
        tokio::time::sleep(StorageMigration::PROPAGATION_DELAY).await;
        for migration in migrations {
            let (plural, version) = (&migration.kind.plural, &migration.kind.version);
            self.reporter.report_message(&match migration.run(&self.connection.api).await {
                Ok(()) => format!("Migrated {plural} to {version}"),
                Err(error) => format!("Cannot migrate {plural} to {version}; run `capyard install` again to retry: {error}"),
            });
        }
    }

    /// Waits until the manager `manager_name` is rolled out. `fix_suffix` is appended to the fix of
    /// an error.
    pub(crate) async fn wait_for_pods(&self, manager_name: &str, fix_suffix: &str) -> Result<()> {
        if self.timeout.is_zero() {
            return Ok(());
        }
        let api = &self.connection.api;
        let started_at = Instant::now();
        let step = self.reporter.start_step("Waiting for the manager's pods");
        loop {
            let managers = InstalledManager::list(api).await?;
            let detail = match managers
                .iter()
                .find(|manager| manager.spec.name() == manager_name)
            {
                Some(manager) if manager.is_rolled_out() => break,
                Some(manager) => match manager.find_pod_failure(api).await? {
                    Some(failure)
                        if failure.is_image_failure()
                            && started_at.elapsed() > IMAGE_PULL_GRACE_PERIOD =>
                    {
                        let fix = format!(
                            "build the image with scripts/image, push it to a registry, and set --image{fix_suffix}"
                        );
                        return Err(user_error(
                            format!("the nodes cannot pull the image: {failure}"),
                            fix,
                        ));
                    }
                    Some(failure) => format!(": {failure}"),
                    None => String::new(),
                },
                None => ": their Deployment has been deleted".into(),
            };
            if started_at.elapsed() > self.timeout {
                return Err(user_error(
                    format!(
                        "the manager's pods are not ready after {}{detail}",
                        format_duration(self.timeout)
                    ),
                    format!(
                        "check `kubectl logs --namespace {SYSTEM_NAMESPACE} deployment/{manager_name}`{fix_suffix}"
                    ),
                ));
            }
            tokio::time::sleep(POD_POLL_INTERVAL).await;
        }
        step.finish();
        Ok(())
    }

    /// Repeats a dry run through the webhooks while it fails with an error that `is_retryable`
    /// selects.
    pub(crate) async fn wait_for_webhooks(
        &self,
        is_retryable: fn(&ApiError) -> bool,
    ) -> Result<()> {
        if self.timeout.is_zero() {
            return Ok(());
        }
        let started_at = Instant::now();
        while let Err(error) = test_webhooks(&self.connection.api, self.builtins).await
            && is_retryable(&error)
        {
            if started_at.elapsed() > self.timeout {
                let fix = format!(
                    "check that the API server can reach port {WEBHOOK_PORT} of the pods in {SYSTEM_NAMESPACE}"
                );
                return Err(user_error(
                    format!("capyard's webhooks do not work: {error}"),
                    fix,
                ));
            }
            tokio::time::sleep(WEBHOOK_POLL_INTERVAL).await;
        }
        Ok(())
    }
}
