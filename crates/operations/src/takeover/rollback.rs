//! Rolls a takeover back, so that upstream's controllers reconcile their clusters again.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use capyard_api::Resource;
use capyard_api::builtin::{CustomResourceDefinition, Namespace};
use capyard_api::conditions::format_name_list;
use capyard_kube_client::{KubeClient, ListParams, ObjectRef};
use capyard_runtime::takeover::ReplacedControllers;
use capyard_runtime::{Registry, SYSTEM_NAMESPACE};
use serde_json::Value;

use super::inventory::read_inventory;
use super::metadata_cleanup::{
    migrate_storage_versions, remove_blocked_conditions, remove_finalizers_and_hooks,
};
use super::rollback_store::RollbackStore;
use super::switchover::{
    remove_upstream_webhooks, restore_replicas, restore_webhooks_and_crds, set_deployments_retired,
};
use crate::error::user_error;
use crate::format::format_duration;
use crate::install::removal::{delete_and_wait, delete_webhook_and_crds, stop_manager};
use crate::install::{
    InstalledManager, Installer, MANAGED_BY_LABEL, build_manager_objects, build_served_scheme,
    build_shared_objects, build_takeover_rbac, list_installed_objects,
};
use crate::raw_object::{get_crd_name, get_display_name, get_name};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The effect of a rollback on capyard's CRDs and components.
struct RollbackPlan<'a> {
    /// The CRDs that upstream's originals replace.
    restored_crds: Vec<&'a Value>,
    /// The CRDs without an original, which are deleted.
    deleted_crds: Vec<&'a Value>,
    /// The components that upstream does not have. It is empty if none of them has an object.
    kept_components: BTreeSet<&'static str>,
}

/// Restores upstream's CRDs, webhooks and controllers. Returns the components that capyard
/// continues to run, because they have objects and upstream has no controller for them. If there
/// are none, capyard is removed.
pub async fn roll_back_takeover(installer: &Installer<'_>) -> Result<BTreeSet<&'static str>> {
    let Installer {
        connection,
        builtins,
        reporter,
        ..
    } = *installer;
    let api = &connection.api;
    let registry = builtins.build_registry();
    let replaced = ReplacedControllers::load(api)
        .await
        .map_err(|error| connection.map_read_error(&error))?;
    if replaced.0.is_empty() {
        let cause = format!("no takeover to roll back in {}", connection.location);
        return Err(user_error(
            cause,
            "to remove capyard, run `capyard uninstall`",
        ));
    }
    let selection = ListParams {
        label_selector: format!("{MANAGED_BY_LABEL}=capyard"),
        ..ListParams::all(CustomResourceDefinition::KIND)
    };
    let managed_crds = api.list_with_type_meta(&selection).await?;
    let store = RollbackStore::read(api).await?;
    let RollbackPlan {
        restored_crds,
        deleted_crds,
        kept_components,
    } = RollbackPlan::compute(api, &registry, &managed_crds, &store).await?;
    check_controllers_remain(api, &replaced, &deleted_crds).await?;

    // Removing the annotation stops capyard's controllers. Its pods continue to serve conversion.
    let step = reporter.start_step("Stopping capyard");
    set_deployments_retired(api, &replaced, false).await?;
    if !restored_crds.is_empty() {
        if let Err(error) = remove_blocked_conditions(api, &restored_crds).await {
            reporter.report_message(&format!(
                "Some objects may keep capyard's conditions Blocked and ClassRevision; remove them with `kubectl edit --subresource=status`: {error}"
            ));
        }
        // Remove the admission webhooks of both implementations, because either may have no pod.
        remove_upstream_webhooks(api, &store).await?;
        delete_webhook_and_crds(api, &[]).await?;
        migrate_storage_versions(api, &store).await?;
        remove_finalizers_and_hooks(api, &registry.move_hints.capyard_hooks).await?;
    }
    step.finish();
    restrict_managers(installer, &kept_components).await?;

    let step = reporter.start_step("Switching the CRDs and the webhooks back");
    restore_webhooks_and_crds(api, &store).await?;
    check_controllers_remain(api, &replaced, &deleted_crds).await?;
    let is_uninstalling = kept_components.is_empty();
    if is_uninstalling {
        delete_webhook_and_crds(
            api,
            &Vec::from_iter(deleted_crds.iter().map(|crd| get_name(crd))),
        )
        .await?;
    }
    restore_replicas(api, &store).await?;
    let obsolete_objects = if is_uninstalling {
        list_installed_objects(api, None).await?
    } else {
        deleted_crds
            .into_iter()
            .chain(&build_takeover_rbac(&replaced))
            .map(ObjectRef::from_json)
            .collect()
    };
    delete_and_wait(
        api,
        obsolete_objects
            .into_iter()
            .chain([ReplacedControllers::config_map_ref()])
            .chain(store.list_config_maps()),
    )
    .await?;
    if is_uninstalling {
        api.delete(&ObjectRef::new(Namespace::KIND, "", SYSTEM_NAMESPACE), "")
            .await?;
    }
    step.finish();

    if !installer.timeout.is_zero() {
        wait_for_upstream(installer, &store).await?;
    }
    Ok(kept_components)
}

/// Restricts each manager to `kept_components`, or stops it if it has none of them, and waits for
/// its pods.
async fn restrict_managers(
    installer: &Installer<'_>,
    kept_components: &BTreeSet<&str>,
) -> Result<()> {
    let Installer {
        connection,
        builtins,
        ..
    } = *installer;
    let mut retained_registry = builtins.build_registry();
    retained_registry.retain_components(&Vec::from_iter(
        kept_components.iter().map(ToString::to_string),
    ));
    for installed_manager in InstalledManager::list(&connection.api).await? {
        let mut manager = installed_manager.spec;
        let name = manager.name();
        manager
            .config
            .controllers
            .retain(|controller| kept_components.contains(controller.as_str()));
        if manager.config.controllers.is_empty() {
            stop_manager(&connection.api, &name).await?;
            continue;
        }
        let mut objects = build_shared_objects(&build_served_scheme(
            builtins,
            &retained_registry,
            &BTreeSet::new(),
        ));
        objects.extend(build_manager_objects(
            &manager,
            &manager.config.filter_registry(builtins.build_registry())?,
        ));
        installer.apply_objects(&objects, &name).await?;
        installer.wait_for_pods(&name, "").await?;
    }
    Ok(())
}

impl<'a> RollbackPlan<'a> {
    async fn compute(
        api: &KubeClient,
        registry: &Registry,
        managed_crds: &'a [Value],
        store: &RollbackStore,
    ) -> Result<Self> {
        let get_component = |crd: &Value| {
            let definition = registry
                .scheme
                .definitions()
                .find(|definition| get_crd_name(&definition.kind) == get_name(crd))?;
            registry.find_component(&definition.kind)
        };
        let upstream_components = BTreeSet::from_iter(store.crds().map(get_component));
        let (restored_crds, added_crds): (Vec<_>, Vec<_>) = managed_crds.iter().partition(|crd| {
            store
                .crds()
                .any(|original| get_name(original) == get_name(crd))
        });
        let (mut deleted_crds, capyard_only_crds): (Vec<_>, Vec<_>) = added_crds
            .into_iter()
            .partition(|crd| upstream_components.contains(&get_component(crd)));
        let mut kept_components = BTreeSet::new();
        if read_inventory(api, capyard_only_crds.iter().copied())
            .await?
            .is_empty()
        {
            deleted_crds.extend(capyard_only_crds);
        } else {
            kept_components.extend(capyard_only_crds.into_iter().filter_map(get_component));
        }
        Ok(Self {
            restored_crds,
            deleted_crds,
            kept_components,
        })
    }
}

/// Fails if an object would have no controller after the rollback: a Deployment of
/// `replaced` no longer exists, or one of `deleted_crds` has objects.
async fn check_controllers_remain(
    api: &KubeClient,
    replaced: &ReplacedControllers,
    deleted_crds: &[&Value],
) -> Result<()> {
    for deployment in &replaced.0 {
        if api.get(deployment).await?.is_none() {
            let ObjectRef {
                namespace, name, ..
            } = deployment;
            let cause = format!(
                "Deployment {namespace}/{name} no longer exists, so its clusters would have no controller"
            );
            return Err(user_error(
                cause,
                "create it again with 0 replicas, together with its Service and its roles",
            ));
        }
    }
    let names = format_name_list(
        read_inventory(api, deleted_crds.iter().copied())
            .await?
            .values()
            .flatten()
            .map(get_display_name),
    );
    if names.is_empty() {
        return Ok(());
    }
    Err(user_error(
        format!("{names} would have no controller, since upstream had none"),
        "delete those objects first",
    ))
}

async fn wait_for_upstream(installer: &Installer<'_>, store: &RollbackStore) -> Result<()> {
    let started_at = Instant::now();
    let step = installer.reporter.start_step("Waiting for upstream's pods");
    let is_available =
        |deployment: Value| deployment["status"]["availableReplicas"].as_u64() > Some(0);
    for deployment in store.deployments() {
        while !installer
            .connection
            .api
            .get(&ObjectRef::from_json(deployment))
            .await?
            .is_some_and(is_available)
        {
            if started_at.elapsed() > installer.timeout {
                let cause = format!(
                    "the rollback is complete, but {} has no pod ready after {}",
                    get_display_name(deployment),
                    format_duration(installer.timeout)
                );
                return Err(user_error(
                    cause,
                    "check the Deployment's pods with kubectl",
                ));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
    step.finish();
    Ok(())
}
