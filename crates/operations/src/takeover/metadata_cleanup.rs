//! Removes the metadata, conditions and storage versions of capyard that upstream does not support.

use anyhow::{Context, Result};
use capyard_api::builtin::{CustomResourceDefinition, Secret};
use capyard_api::conditions::names::BLOCKED;
use capyard_api::crd::list_versions_with_flag;
use capyard_api::json::{as_str_or_empty, iter_items};
use capyard_api::names::group;
use capyard_api::{FieldPath, Machine, Resource};
use capyard_kube_client::{KubeClient, ListParams, ObjectRef, StorageMigration};
use capyard_topology::CLASS_REVISION;
use serde_json::{Value, json};

use super::inventory::read_inventory;
use super::patch::patch_with_retry;
use super::rollback_store::RollbackStore;
use crate::raw_object::{get_annotation, get_crd_name};

/// Removes capyard's finalizers and owner references from Secrets, and `hooks` from Machines. Under
/// upstream they would block a deletion forever, or cause an unintended one.
pub(crate) async fn remove_finalizers_and_hooks(api: &KubeClient, hooks: &[&str]) -> Result<()> {
    let secrets = api
        .list_with_type_meta(&ListParams {
            metadata_only: true,
            ..ListParams::all(Secret::KIND)
        })
        .await?;
    let is_capyard_finalizer =
        |finalizer: &Value| as_str_or_empty(finalizer).starts_with("capyard.io/");
    for secret in secrets
        .iter()
        .filter(|secret| iter_items(&secret["metadata"]["finalizers"]).any(is_capyard_finalizer))
    {
        let build_patch = |current: &Value| {
            let finalizers = iter_items(&current["metadata"]["finalizers"])
                .filter(|finalizer| !is_capyard_finalizer(finalizer));
            let owners = iter_items(&current["metadata"]["ownerReferences"]);
            let owners = owners.filter(|owner| {
                !as_str_or_empty(&owner["apiVersion"]).starts_with(group::INFRASTRUCTURE)
            });
            json!({ "metadata": { "finalizers": Vec::from_iter(finalizers), "ownerReferences": Vec::from_iter(owners) } })
        };
        patch_with_retry(api, &ObjectRef::from_json(secret), build_patch).await?;
    }
    let machine_crd = api
        .get(&ObjectRef::new(
            CustomResourceDefinition::KIND,
            "",
            &get_crd_name(&Machine::KIND),
        ))
        .await?;
    let removal_patch = json!({ "metadata": { "annotations": Value::from_iter(hooks.iter().map(|hook| (*hook, Value::Null))) } });
    for machine in read_inventory(api, &machine_crd).await?.values().flatten() {
        if hooks
            .iter()
            .any(|hook| get_annotation(machine, hook).is_some())
        {
            patch_with_retry(api, &ObjectRef::from_json(machine), |_| {
                removal_patch.clone()
            })
            .await?;
        }
    }
    Ok(())
}

/// Removes the condition `Blocked` from the objects of `crds`, because upstream preserves unknown
/// conditions.
pub(crate) async fn remove_blocked_conditions(api: &KubeClient, crds: &[&Value]) -> Result<()> {
    for object in read_inventory(api, crds.iter().copied())
        .await?
        .values()
        .flatten()
    {
        if let Some(status) = build_status_patch(&object["status"]) {
            api.merge_patch(
                &ObjectRef::from_json(object),
                "/status",
                &json!({ "status": status }),
            )
            .await?;
        }
    }
    Ok(())
}

/// Returns the patch that removes the condition `Blocked` from `status`, if it has one. A kind may
/// have a second, nested list of conditions for its other API version.
fn build_status_patch(status: &Value) -> Option<Value> {
    const CONDITION_PATHS: [&str; 4] = [
        "conditions",
        "v1beta2.conditions",
        "v1beta2Status.conditions",
        "deprecated.v1beta1.conditions",
    ];
    let mut patch = None;
    for path in CONDITION_PATHS.map(FieldPath::from) {
        let (own_conditions, other_conditions): (Vec<_>, Vec<_>) = iter_items(path.get(status))
            .partition(|condition| {
                condition["type"] == BLOCKED || condition["type"] == CLASS_REVISION
            });
        if !own_conditions.is_empty() {
            path.set(
                patch.get_or_insert_with(|| json!({})),
                json!(other_conditions),
            );
        }
    }
    patch
}

/// Rewrites the objects of each CRD that has a stored version which the original CRD lacks, in the
/// original storage version. This needs capyard's conversion webhook.
pub(crate) async fn migrate_storage_versions(
    api: &KubeClient,
    store: &RollbackStore,
) -> Result<()> {
    let mut pending_migrations = Vec::new();
    for original_crd in store.crds() {
        let Some(kind) = list_versions_with_flag(original_crd, "storage").next() else {
            continue;
        };
        let crd = ObjectRef::from_json(original_crd);
        let is_unknown_version = |version: &Value| {
            iter_items(&original_crd["spec"]["versions"]).all(|entry| entry["name"] != *version)
        };
        if api.get(&crd).await?.is_some_and(|current| {
            iter_items(&current["status"]["storedVersions"]).any(is_unknown_version)
        }) {
            let build_patch = |current: &Value| {
                let mut versions =
                    Vec::from_iter(iter_items(&current["spec"]["versions"]).cloned());
                for version in &mut versions {
                    version["storage"] = (version["name"] == *kind.version).into();
                }
                json!({ "spec": { "versions": versions } })
            };
            patch_with_retry(api, &crd, build_patch).await?;
            pending_migrations.push(StorageMigration { crd, kind });
        }
    }
    if !pending_migrations.is_empty() {
        tokio::time::sleep(StorageMigration::PROPAGATION_DELAY).await;
    }
    for migration in pending_migrations {
        let kind = &migration.kind;
        migration
            .run(api)
            .await
            .with_context(|| format!("cannot convert {} to {}", kind.plural, kind.version))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_status(condition_types: &[&str]) -> Value {
        json!({ "conditions": Vec::from_iter(condition_types.iter().map(|name| json!({ "type": name }))) })
    }

    #[test]
    fn removes_blocked_condition() {
        assert_eq!(
            build_status_patch(&build_status(&["Ready", BLOCKED])),
            Some(build_status(&["Ready"]))
        );
    }

    #[test]
    fn removes_blocked_condition_from_v1beta1_status() {
        let status = json!({ "conditions": [], "v1beta2": build_status(&["Ready", BLOCKED]) });
        assert_eq!(
            build_status_patch(&status),
            Some(json!({ "v1beta2": build_status(&["Ready"]) }))
        );
    }

    #[test]
    fn removes_blocked_condition_from_talos_status() {
        let build_talos_status = |types| json!({ "v1beta2Status": build_status(types), "deprecated": { "v1beta1": build_status(types) } });
        assert_eq!(
            build_status_patch(&build_talos_status(&["Ready", BLOCKED][..])),
            Some(build_talos_status(&["Ready"][..]))
        );
    }

    #[test]
    fn skips_status_without_blocked_condition() {
        assert_eq!(build_status_patch(&build_status(&["Ready"])), None);
    }
}
