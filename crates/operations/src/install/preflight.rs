//! The checks that run before an installation writes any object.

use std::collections::BTreeSet;

use anyhow::Result;
use capyard_api::Resource;
use capyard_api::builtin::{CustomResourceDefinition, Namespace};
use capyard_api::conditions::format_name_list;
use capyard_kube_client::{ApplyOptions, FIELD_MANAGER, ObjectRef};
use capyard_runtime::SYSTEM_NAMESPACE;
use semver::Version;
use serde_json::Value;

use super::manager::{InstalledManager, ManagerSpec};
use super::names::CAPYARD_VERSION;
use crate::connection::Connection;
use crate::error::user_error;

/// Returns the CRDs among `objects` that replace one of `foreign_crds`. Fails if there is one and
/// `allows_replacement` is false.
pub(super) fn check_crds(
    connection: &Connection,
    objects: &[Value],
    foreign_crds: &BTreeSet<String>,
    allows_replacement: bool,
) -> Result<Vec<ObjectRef>> {
    let replacements: Vec<_> = objects
        .iter()
        .map(ObjectRef::from_json)
        .filter(|target| {
            target.kind == CustomResourceDefinition::KIND && foreign_crds.contains(&target.name)
        })
        .collect();
    if !replacements.is_empty() && !allows_replacement {
        let names = format_name_list(replacements.iter().map(|target| &target.name));
        return Err(user_error(
            format!(
                "{} has another implementation's CRDs, so nothing was changed: {names}",
                connection.location
            ),
            "take its clusters over with --take-over, or remove its components from --controllers",
        ));
    }
    Ok(replacements)
}

/// Applies each of `replaced_crds` from `objects` as a dry run. This prevents a partial replacement,
/// because the API server rejects a CRD that drops a stored version.
pub(super) async fn dry_run_crds(
    connection: &Connection,
    objects: &[Value],
    replaced_crds: &[ObjectRef],
) -> Result<()> {
    for crd in objects {
        let target = ObjectRef::from_json(crd);
        if !replaced_crds.contains(&target) {
            continue;
        }
        let options = ApplyOptions {
            field_manager: FIELD_MANAGER,
            dry_run: true,
            ..ApplyOptions::default()
        };
        connection.api.apply(&target, crd, options).await.map_err(|error| {
            let fix =
                "upgrade that implementation first, so that it stores its objects in a version that capyard serves";
            user_error(format!("{target} cannot be replaced, so nothing was changed: {error}"), fix)
        })?;
    }
    Ok(())
}

/// Fails if one of `installed_managers` is newer, or would reconcile the same objects as `manager`.
pub(super) fn check_other_managers(
    manager: &ManagerSpec,
    installed_managers: &[InstalledManager],
) -> Result<()> {
    for installed_manager in installed_managers {
        if Version::parse(installed_manager.version()).ok() > Version::parse(CAPYARD_VERSION).ok() {
            let cause = format!(
                "capyard {} is installed, and this is the older {CAPYARD_VERSION}",
                installed_manager.version()
            );
            return Err(user_error(
                cause,
                "run `install` with that version or a later one",
            ));
        }
        let name = installed_manager.spec.name();
        let config = &installed_manager.spec.config;
        if name != manager.name()
            && config
                .to_watch_scope()
                .overlaps(&manager.config.to_watch_scope())
            && config
                .controllers
                .iter()
                .any(|controller| manager.config.controllers.contains(controller))
        {
            return Err(user_error(
                format!(
                    "the manager {name} already reconciles some of these clusters, and managers must not overlap"
                ),
                format!(
                    "choose another --namespace or --watch-filter, or first run `capyard uninstall --manager {name}`"
                ),
            ));
        }
    }
    Ok(())
}

/// Fails if a namespace of `objects` is being deleted, or is missing and not created by the
/// installation.
pub(super) async fn check_namespaces(connection: &Connection, objects: &[Value]) -> Result<()> {
    let location = &connection.location;
    for name in BTreeSet::from_iter(
        objects
            .iter()
            .filter_map(|object| object["metadata"]["namespace"].as_str()),
    ) {
        match connection
            .api
            .get_as::<Namespace>("", name)
            .await
            .map_err(|error| connection.map_read_error(&error))?
        {
            Some(namespace) if namespace.is_deleting() => {
                return Err(user_error(
                    format!("the namespace {name} of {location} is being deleted"),
                    "wait until the deletion completes",
                ));
            }
            None if name != SYSTEM_NAMESPACE => {
                return Err(user_error(
                    format!("{location} has no namespace {name}"),
                    "create it, or correct --namespace",
                ));
            }
            _ => {}
        }
    }
    Ok(())
}
