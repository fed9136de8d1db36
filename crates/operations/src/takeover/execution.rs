//! Executes a takeover that has been assessed.

use anyhow::Result;
use capyard_api::Resource;
use capyard_api::builtin::{CustomResourceDefinition, Namespace};
use serde_json::Value;

use super::assessment::TakeoverAssessment;
use super::rollback_store::RollbackStore;
use super::switchover::{
    remove_upstream_webhooks, replace_crds, set_deployments_retired, stop_upstream,
};
use crate::install::{Installation, Installer, build_takeover_rbac};

const POD_FAILURE_FIX_SUFFIX: &str = ". Upstream's controllers are unmodified, and `capyard install --give-back` rolls back the takeover";

/// Replaces upstream's controllers with `installation`. `assessment` must have no error finding.
pub async fn execute_takeover(
    installer: &Installer<'_>,
    installation: &Installation,
    assessment: &TakeoverAssessment,
) -> Result<()> {
    let api = &installer.connection.api;
    let manager_name = installation.manager.name();
    installation.check_crd_replacement(installer).await?;
    for namespace in installation
        .objects
        .iter()
        .filter(|object| object["kind"] == *Namespace::KIND.name)
    {
        api.install_object(namespace).await?;
    }
    RollbackStore::save(api, &assessment.upstream, &assessment.replaced).await?;

    // Start the pods first, so that upstream keeps running if the image cannot be pulled.
    let mut objects = build_takeover_rbac(&assessment.replaced);
    objects.extend(
        installation
            .objects
            .iter()
            .filter(|object| !is_crd_or_webhook(object))
            .cloned(),
    );
    installer.apply_objects(&objects, &manager_name).await?;
    installer
        .wait_for_pods(&manager_name, POD_FAILURE_FIX_SUFFIX)
        .await?;

    switch_controllers(installer, installation, assessment).await.inspect_err(|_| {
        let message =
            "No controller reconciles the clusters now. They keep running. Run `capyard install --take-over` again, or `capyard install --give-back`.";
        installer.reporter.report_message(message);
    })
}

async fn switch_controllers(
    installer: &Installer<'_>,
    installation: &Installation,
    assessment: &TakeoverAssessment,
) -> Result<()> {
    let api = &installer.connection.api;
    let step = installer
        .reporter
        .start_step("Stopping upstream's controllers");
    stop_upstream(api, &assessment.upstream).await?;
    step.finish();

    let step = installer
        .reporter
        .start_step("Switching the CRDs and the webhooks");
    replace_crds(api, &assessment.upstream, &installation.objects).await?;
    installer
        .apply_objects(&installation.objects, &installation.manager.name())
        .await?;
    remove_upstream_webhooks(api, &RollbackStore::read(api).await?).await?;
    // Retry every error, because conversion fails until the pods have injected their CA into the
    // new CRDs.
    installer.wait_for_webhooks(|_| true).await?;
    set_deployments_retired(api, &assessment.replaced, true).await?;
    step.finish();
    Ok(())
}

fn is_crd_or_webhook(object: &Value) -> bool {
    object["kind"] == *CustomResourceDefinition::KIND.name || object["webhooks"].is_array()
}
