//! Dry-runs a set of objects, and applies them in dependency order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use capyard_api::builtin::Namespace;
use capyard_api::conditions::format_name_list;
use capyard_api::names::group;
use capyard_api::{Kind, Resource};
use capyard_findings::Finding;
use capyard_kube_client::{ApiError, ApplyOptions, DiscoveredResource, KubeClient, ObjectRef};
use capyard_manifest::{Document, ObjectKey};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::FIELD_MANAGER;
use super::class_pause::PausedClasses;
use super::concurrent_change::is_reapplied;
use super::dry_run_object::DryRunObject;
use super::lock::run_with_lock;
use super::rejection::{
    build_rejection_findings, build_unknown_kind_finding, get_conflicting_manager,
};
use crate::error::user_error;
use crate::reporter::Reporter;

const APPLY_OPTIONS: ApplyOptions = ApplyOptions {
    field_manager: FIELD_MANAGER,
    dry_run: false,
    strict: true,
    fail_on_conflict: true,
};
const MAX_CONCURRENCY: usize = 16;
const MAX_APPLY_PHASE: u8 = 3;
/// Used for the dry run of objects whose namespace does not exist yet. It always exists, and has no
/// Cluster API objects.
const DRY_RUN_NAMESPACE: &str = "kube-public";

/// A set of objects that the API server has accepted in a dry run.
#[derive(Default)]
pub struct Batch<'a> {
    /// The objects to apply.
    pub objects: Vec<DryRunObject<'a>>,
    /// The keys of the encrypted documents, which are neither applied nor pruned.
    pub(crate) encrypted_keys: Vec<ObjectKey>,
    new_namespaces: BTreeSet<String>,
}

impl<'a> Batch<'a> {
    /// Builds a batch without an API server, in which every document is a new object.
    pub(crate) fn from_documents(documents: &[&'a Document]) -> Self {
        Self {
            objects: documents
                .iter()
                .copied()
                .map(DryRunObject::from_document)
                .collect(),
            ..Self::default()
        }
    }

    /// Dry-runs each of `documents`. The batch may be applied only if no finding is returned.
    pub(super) async fn dry_run(
        api: &KubeClient,
        documents: &[&'a Document],
        force_conflicts: bool,
    ) -> Result<(Self, Vec<Finding>)> {
        let mut batch = Self::default();
        let mut targets = Vec::new();
        let mut findings = Vec::new();
        let mut resources_by_version = BTreeMap::new();
        for &document in documents {
            if !resources_by_version.contains_key(document.api_version()) {
                let resources = api
                    .discover_resources(document.group(), document.version())
                    .await?;
                resources_by_version.insert(document.api_version(), resources);
            }
            match resolve_target(document, &resources_by_version[document.api_version()]) {
                Some(target) => targets.push((target, document)),
                None => findings.push(build_unknown_kind_finding(document)),
            }
        }
        let namespaces: BTreeSet<_> = targets
            .iter()
            .map(|(target, _)| target.namespace.clone())
            .collect();
        for name in namespaces.into_iter().filter(|name| !name.is_empty()) {
            if api.get_as::<Namespace>("", &name).await?.is_none() {
                batch.new_namespaces.insert(name);
            }
        }

        let requests = stream::iter(targets).map(async |(target, document)| {
            (
                document,
                batch
                    .dry_run_object(api, target, document, force_conflicts)
                    .await,
            )
        });
        for (document, result) in requests.buffered(MAX_CONCURRENCY).collect::<Vec<_>>().await {
            match result {
                Ok(object) => batch.objects.push(object),
                Err(ApiError::Status(status)) => {
                    findings.extend(build_rejection_findings(document, &status))
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok((batch, findings))
    }

    async fn dry_run_object(
        &self,
        api: &KubeClient,
        target: ObjectRef,
        document: &'a Document,
        force_conflicts: bool,
    ) -> Result<DryRunObject<'a>, ApiError> {
        let mut dry_run_target = target.clone();
        let mut object = document.value.clone();
        let options = ApplyOptions {
            dry_run: true,
            ..APPLY_OPTIONS
        };
        if self.new_namespaces.contains(&target.namespace) {
            // A dry run in a missing namespace fails, so the Namespace and the object run
            // separately.
            let (namespace_target, namespace) = build_namespace(&target.namespace);
            api.apply(&namespace_target, &namespace, options).await?;
            dry_run_target.namespace = DRY_RUN_NAMESPACE.into();
            object["metadata"]["namespace"] = DRY_RUN_NAMESPACE.into();
        }
        let (after, is_forced) = match api.apply(&dry_run_target, &object, options).await {
            Err(ApiError::Status(status))
                if status.code == 409
                    && (force_conflicts
                        || status
                            .causes
                            .iter()
                            .all(|cause| get_conflicting_manager(cause).is_none())) =>
            {
                (
                    api.apply(
                        &dry_run_target,
                        &object,
                        ApplyOptions {
                            fail_on_conflict: false,
                            ..options
                        },
                    )
                    .await?,
                    true,
                )
            }
            response => (response?, false),
        };
        Ok(DryRunObject {
            before: api.get(&target).await?,
            target,
            document,
            after,
            is_forced,
            applied: OnceLock::new(),
        })
    }

    /// Applies the batch and then runs `prune`, under a lock that excludes other `up` runs.
    ///
    /// Writes no object if another `up` has changed one since the dry run, because the plan is
    /// stale.
    pub async fn apply(
        &self,
        api: &KubeClient,
        reporter: &dyn Reporter,
        prune: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        for (target, object) in self.new_namespaces.iter().map(|name| build_namespace(name)) {
            api.apply(&target, &object, APPLY_OPTIONS)
                .await
                .with_context(|| format!("cannot create {target}"))?;
        }
        let namespaces = self
            .objects
            .iter()
            .map(|object| object.target.namespace.as_str());
        let locked_write = async {
            let is_stale = |object: &DryRunObject, current: Option<&Value>| {
                is_reapplied(object.before.as_ref(), current)
                    && is_reapplied(Some(&object.after), current)
            };
            if let Some(names) = self.find_objects(api, is_stale).await? {
                let cause = format!(
                    "another `up` has changed {names} since this plan was made, so nothing was applied"
                );
                return Err(user_error(
                    cause,
                    "run `capyard up` again to see the new plan",
                ));
            }
            self.write_objects(api).await?;
            prune.await
        };
        run_with_lock(
            api,
            &namespaces.filter(|name| !name.is_empty()).collect(),
            reporter,
            locked_write,
        )
        .await
    }

    /// Fails if another `up` has changed or deleted an object since [`Self::apply`].
    pub async fn verify(&self, api: &KubeClient) -> Result<()> {
        let is_superseded = |object: &DryRunObject, current: Option<&Value>| {
            object
                .applied
                .get()
                .is_some_and(|applied| is_reapplied(Some(applied), current))
        };
        match self.find_objects(api, is_superseded).await? {
            None => Ok(()),
            Some(names) => Err(user_error(
                format!(
                    "another run has changed or deleted {names} since this `up` applied its files"
                ),
                "compare with `capyard plan`, and run `up` once with the intended files",
            )),
        }
    }

    /// Gets the current state of each object, and lists the names of those that `predicate`
    /// selects.
    async fn find_objects(
        &self,
        api: &KubeClient,
        predicate: impl Fn(&DryRunObject, Option<&Value>) -> bool,
    ) -> Result<Option<String>> {
        let requests = stream::iter(&self.objects).map(|object| api.get(&object.target));
        let current_objects: Vec<_> = requests.buffered(MAX_CONCURRENCY).try_collect().await?;
        let selected_objects = self
            .objects
            .iter()
            .zip(&current_objects)
            .filter(|(object, current)| predicate(object, current.as_ref()));
        let names = format_name_list(selected_objects.map(|(object, _)| object.target.to_string()));
        Ok(Some(names).filter(|names| !names.is_empty()))
    }

    async fn write_objects(&self, api: &KubeClient) -> Result<()> {
        let paused_classes = PausedClasses::pause(api, &self.objects).await?;
        for phase in 0..=MAX_APPLY_PHASE {
            let objects = self
                .objects
                .iter()
                .filter(|object| get_apply_phase(&object.target.kind) == phase);
            let writes = stream::iter(objects).map(|object| write_object(api, object));
            writes.buffered(MAX_CONCURRENCY).try_collect::<()>().await?;
        }
        paused_classes.resume(api).await
    }
}

async fn write_object(api: &KubeClient, object: &DryRunObject<'_>) -> Result<()> {
    let options = ApplyOptions {
        fail_on_conflict: !object.is_forced,
        ..APPLY_OPTIONS
    };
    let response = api
        .apply(&object.target, &object.document.value, options)
        .await;
    let _ = object
        .applied
        .set(response.with_context(|| format!("cannot apply {}", object.target))?);
    Ok(())
}

/// Orders referenced kinds before their referrers, so that no controller sees a dangling reference.
fn get_apply_phase(kind: &Kind) -> u8 {
    match (kind.group.as_ref(), kind.name.as_ref()) {
        (group::CORE, "ClusterClass") => 1,
        (group::CORE, "Cluster") => 2,
        (group::CORE, _) => MAX_APPLY_PHASE,
        (group::CONTROL_PLANE, name) if !name.ends_with("Template") => 1,
        (group::ADDONS, _) => 1,
        _ => 0,
    }
}

fn build_namespace(name: &str) -> (ObjectRef, Value) {
    let object = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
    (ObjectRef::new(Namespace::KIND, "", name), object)
}

/// Returns `None` if the kind of `document` is not among the discovered `resources`.
fn resolve_target(document: &Document, resources: &[DiscoveredResource]) -> Option<ObjectRef> {
    let resource = resources
        .iter()
        .find(|resource| resource.kind == document.kind())?;
    let (group, version) = Kind::split_api_version(document.api_version());
    let namespace = if resource.namespaced {
        document.namespace()
    } else {
        ""
    };
    Some(ObjectRef::new(
        Kind::new_owned(group, version, &resource.kind, &resource.name),
        namespace,
        document.name(),
    ))
}
