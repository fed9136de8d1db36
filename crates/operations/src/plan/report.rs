//! The result of `capyard plan`.

use anyhow::Result;
use capyard_findings::Finding;
use capyard_kube_client::KubeClient;
use serde::Serialize;

use super::changes::Plan;
use super::compute::compute_plan;
use crate::apply::{ApplyRequest, Batch, DryRunResult};
use crate::builtins::Builtins;
use crate::reporter::Reporter;
use crate::serialization::serialize_findings;

/// A plan with the validation findings of its manifests.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanReport {
    /// Empty if any of `findings` is an error.
    #[serde(flatten)]
    pub plan: Plan,
    #[serde(serialize_with = "serialize_findings")]
    pub findings: Vec<Finding>,
    /// If false, the plan shows every object as new.
    pub has_management_cluster: bool,
}

impl PlanReport {
    /// Validates `request` and computes its plan, without writing any object. `connect` is awaited
    /// only if the management cluster exists and offline validation reports no error.
    pub async fn compute(
        mut request: ApplyRequest,
        connect: impl Future<Output = Result<KubeClient>>,
        builtins: &Builtins,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let options = request.options;
        let scheme = request.scheme.clone();
        let offline_findings = request.validate_offline();
        let api =
            if options.has_management_cluster && !offline_findings.iter().any(Finding::is_error) {
                Some(connect.await?)
            } else {
                None
            };
        let DryRunResult { batch, findings } = match &api {
            Some(api) => request.dry_run(api).await?,
            None => DryRunResult {
                batch: Batch::from_documents(&request.list_documents()),
                findings: offline_findings,
            },
        };
        let plan = if findings.iter().any(Finding::is_error) {
            Plan::default()
        } else {
            compute_plan(
                api.as_ref(),
                builtins,
                scheme,
                &batch,
                options.prune,
                reporter,
            )
            .await?
        };
        Ok(Self {
            plan,
            findings,
            has_management_cluster: options.has_management_cluster,
        })
    }
}
