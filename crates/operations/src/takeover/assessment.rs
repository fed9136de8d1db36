//! Determines what a takeover changes and what prevents it, without writing any object.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use capyard_api::builtin::Secret;
use capyard_api::conditions::format_name_list;
use capyard_api::json::as_str_or_empty;
use capyard_findings::{Finding, Severity};
use capyard_kube_client::ObjectRef;
use capyard_runtime::SYSTEM_NAMESPACE;
use capyard_runtime::takeover::ReplacedControllers;
use capyard_simulation::dry_run::list_provider_crd_names;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::compatibility::{
    check_fields, check_settings, check_stored_versions, check_unserved_objects, is_ignored_field,
};
use super::gitops::GitOpsSources;
use super::inventory::{Inventory, read_inventory};
use super::upstream::{InstalledComponents, PROVIDER_LABEL, UpstreamInstallation};
use crate::codes::{CONTROLLER_UNKNOWN, MACHINES_WOULD_GO};
use crate::error::user_error;
use crate::install::{ENVIRONMENT_SECRET, Installation, Installer};
use crate::plan::{Plan, compute_takeover_plan};
use crate::raw_object::{get_crd_name, get_display_name, get_label, get_name};

/// The number of objects of each kind.
pub type KindCounts = BTreeMap<String, usize>;

/// The effects of a takeover, and the findings that prevent it or need confirmation.
pub struct TakeoverAssessment {
    /// Sorted by severity. The takeover must not be executed if any is an error.
    pub findings: Vec<Finding>,
    /// The changes that capyard's controllers make after the takeover. Empty if a CRD has a
    /// stored version that capyard does not serve.
    pub plan: Plan,
    /// The objects that capyard reconciles after the takeover.
    pub managed_counts: KindCounts,
    /// The objects that other providers continue to reconcile, by provider.
    pub unmanaged_counts: BTreeMap<String, KindCounts>,
    pub(super) upstream: UpstreamInstallation,
    /// The Deployments of `upstream`, and those of earlier takeovers.
    pub(super) replaced: ReplacedControllers,
}

impl TakeoverAssessment {
    /// Assesses a takeover by `installation`. Fails if there is no controller or CRD to take over.
    pub async fn compute(installer: &Installer<'_>, installation: &Installation) -> Result<Self> {
        let api = &installer.connection.api;
        let served_crds = BTreeSet::from_iter(
            installation
                .scheme
                .definitions()
                .map(|definition| get_crd_name(&definition.kind)),
        );
        let components = InstalledComponents::read(api).await?;
        let mut replaced_controllers = ReplacedControllers::load(api).await?;
        let upstream = components.find_upstream(&served_crds, &replaced_controllers);
        replaced_controllers
            .0
            .extend(upstream.deployments().map(ObjectRef::from_json));
        if replaced_controllers.0.is_empty() && upstream.crds.is_empty() {
            let fix = "list upstream's components in --controllers, or omit --take-over";
            return Err(user_error(
                format!(
                    "{} has no upstream installation to take over",
                    installer.connection.location
                ),
                fix,
            ));
        }

        let provider_crds = list_provider_crd_names(&components.crds);
        let has_upstream_controller = |crd_name: &str| {
            upstream
                .controllers
                .iter()
                .any(|controller| controller.crd_names.contains(crd_name))
        };
        let relevant_crds = components.crds.iter().filter(|crd| {
            let name = get_name(crd);
            served_crds.contains(name)
                || provider_crds.contains(name)
                || has_upstream_controller(name)
        });
        let (managed, other_inventory): (Inventory, Inventory) = read_inventory(api, relevant_crds)
            .await?
            .into_iter()
            .partition(|(crd_name, _)| served_crds.contains(crd_name));
        let (unserved_inventory, unmanaged): (Inventory, Inventory) = other_inventory
            .into_iter()
            .partition(|(crd_name, _)| has_upstream_controller(crd_name));

        let changed_objects = upstream
            .deployments()
            .chain(&upstream.crds)
            .chain(&upstream.webhook_configurations);
        let has_environment_secret = api
            .get_as::<Secret>(SYSTEM_NAMESPACE, ENVIRONMENT_SECRET)
            .await?
            .is_some();
        let mut findings = GitOpsSources::read(api)
            .await?
            .find_tools_and_owners(changed_objects);
        findings.extend(check_unknown_controllers(
            upstream
                .crds
                .iter()
                .map(get_name)
                .filter(|name| !has_upstream_controller(name)),
        ));
        findings.extend(
            unserved_inventory
                .values()
                .map(|objects| check_unserved_objects(objects)),
        );
        findings.extend(check_fields(
            &installation.scheme,
            managed.values().flatten(),
            unmanaged.values().flatten(),
        ));
        findings.extend(
            upstream
                .deployments()
                .flat_map(|deployment| check_settings(deployment, has_environment_secret)),
        );

        let version_findings = Vec::from_iter(
            upstream
                .crds
                .iter()
                .filter_map(|crd| check_stored_versions(&installation.scheme, crd)),
        );
        // The simulation cannot load objects of an unserved version, and its error would hide the
        // finding.
        let plan = if version_findings.is_empty() {
            compute_takeover_plan(api, installer.builtins, installer.reporter).await?
        } else {
            Plan::default()
        };
        findings.extend(version_findings);
        let is_upstream_stopped = upstream
            .deployments()
            .all(|deployment| deployment["spec"]["replicas"] == 0);
        findings.extend(check_destructive_plan(&plan, is_upstream_stopped));
        findings.sort_by_key(|finding| finding.severity);

        let mut unmanaged_counts = BTreeMap::<_, KindCounts>::new();
        for crd in &components.crds {
            if let Some(objects) = unmanaged.get(get_name(crd)) {
                let provider = get_label(crd, PROVIDER_LABEL)
                    .unwrap_or(as_str_or_empty(&crd["spec"]["group"]));
                unmanaged_counts
                    .entry(provider.into())
                    .or_default()
                    .extend(count_by_kind([objects]));
            }
        }
        Ok(Self {
            managed_counts: count_by_kind(managed.values()),
            upstream,
            replaced: replaced_controllers,
            findings,
            plan,
            unmanaged_counts,
        })
    }

    /// Returns whether there is a change or a finding to confirm. A field that upstream ignores too
    /// does not count.
    pub fn needs_confirmation(&self) -> bool {
        !self.findings.iter().all(is_ignored_field) || !self.plan.is_empty()
    }

    /// Returns the display names of the Deployments that the takeover scales to 0.
    pub fn list_stopped_deployments(&self) -> Vec<String> {
        self.upstream.deployments().map(get_display_name).collect()
    }
}

impl Serialize for TakeoverAssessment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let stopped_deployments = self
            .upstream
            .deployments()
            .map(|deployment| &deployment["metadata"]);
        let mut report = json!(self.plan);
        report["findings"] = self.findings.iter().map(Finding::to_json).collect();
        report["stopped"] = stopped_deployments
            .map(|metadata| json!({ "namespace": metadata["namespace"], "name": metadata["name"] }))
            .collect();
        report["managed"] = json!(self.managed_counts);
        report["left"] = json!(self.unmanaged_counts);
        report.serialize(serializer)
    }
}

/// Each of `object_lists` must contain objects of one kind.
fn count_by_kind<'a>(object_lists: impl IntoIterator<Item = &'a Vec<Value>>) -> KindCounts {
    object_lists
        .into_iter()
        .filter_map(|objects| {
            Some((
                as_str_or_empty(&objects.first()?["kind"]).into(),
                objects.len(),
            ))
        })
        .collect()
}

/// Reports `crd_names` whose controller's Deployment was not found, and therefore cannot be
/// stopped.
fn check_unknown_controllers<'a>(crd_names: impl Iterator<Item = &'a str>) -> Option<Finding> {
    let names = format_name_list(crd_names);
    if names.is_empty() {
        return None;
    }
    let fix = format!(
        "set the same label {PROVIDER_LABEL} on each CRD and its controller's Deployment, or remove the component from --controllers"
    );
    Some(
        Finding::error(
            CONTROLLER_UNKNOWN,
            format!("no Deployment was found that serves {names}"),
        )
        .help(fix),
    )
}

/// Reports the unpaused clusters in which `plan` deletes machines. It is only a warning if
/// `is_upstream_stopped`, because no controller can then finish a rollout.
fn check_destructive_plan(plan: &Plan, is_upstream_stopped: bool) -> Option<Finding> {
    let destructive_sections = plan
        .sections
        .iter()
        .filter(|section| section.is_destructive() && !section.is_paused);
    let names = format_name_list(
        destructive_sections.filter_map(|section| Some(section.cluster_id.as_ref()?.to_string())),
    );
    if names.is_empty() {
        return None;
    }
    let mut finding = Finding::error(
        MACHINES_WOULD_GO,
        format!("machines of cluster {names} would be deleted"),
    );
    if is_upstream_stopped {
        finding.severity = Severity::Warning;
        return Some(finding.help(
            "continue only if this is the rollout or remediation that upstream had started",
        ));
    }
    Some(
        finding.help(
            "wait for the cluster's rollout or remediation to finish, or set its spec.paused",
        ),
    )
}
