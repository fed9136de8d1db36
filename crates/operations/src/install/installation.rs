//! Computes and applies the installation or upgrade of one manager.

use std::collections::BTreeSet;

use anyhow::Result;
use capyard_api::contract;
use capyard_api::crd::format_contract_label;
use capyard_kube_client::{ApiError, ObjectRef};
use capyard_manifest::Scheme;
use capyard_runtime::Registry;
use serde_json::{Value, json};

use super::installer::Installer;
use super::manager::{InstalledManager, ManagerSpec, list_crd_names};
use super::names::CAPYARD_VERSION;
use super::objects::{build_manager_objects, build_shared_objects};
use super::preflight::{check_crds, check_namespaces, check_other_managers, dry_run_crds};
use crate::builtins::Builtins;
use crate::connection::Connection;
use crate::format::format_count;
use crate::manager_config::ManagerConfig;
use crate::raw_object::get_crd_name;

const DEFAULT_REPOSITORY: &str = "localhost/capyard";
const POD_FAILURE_FIX_SUFFIX: &str =
    ". No namespace can be deleted until a pod is ready or you run `capyard uninstall`";

/// The requested settings of a manager. Unset ones keep their installed values.
pub struct InstallOptions {
    /// The container image. The default is the installed repository, with this version as the tag.
    pub image: Option<String>,
    /// The manager's controllers and watch scope.
    pub config: ManagerConfig,
    /// Whether to replace the CRDs of another implementation.
    pub overwrite_crds: bool,
    /// Whether the installation is part of a takeover, which also replaces CRDs.
    pub take_over: bool,
}

/// An installation that has passed its preflight checks.
pub struct Installation {
    pub(crate) manager: ManagerSpec,
    /// The kinds that the installation serves.
    pub(crate) scheme: Scheme,
    /// The objects in apply order.
    pub(crate) objects: Vec<Value>,
    /// The CRDs of another implementation that `objects` replace.
    replaced_crds: Vec<ObjectRef>,
    is_upgrade: bool,
    /// Whether the cluster source's CRD exists while its controllers are not selected.
    has_unserved_source: bool,
}

/// Builds the objects of a new installation, without access to a cluster.
pub fn render_installation(builtins: &Builtins, options: &InstallOptions) -> Result<Vec<Value>> {
    let (manager, registry) = resolve_manager(builtins, options, &[])?;
    let scheme = build_served_scheme(builtins, &registry, &BTreeSet::new());
    Ok([
        build_shared_objects(&scheme),
        build_manager_objects(&manager, &registry),
    ]
    .concat())
}

impl Installation {
    /// Reads the cluster, computes the objects to apply, and runs the preflight checks. It writes
    /// nothing.
    pub async fn prepare(installer: &Installer<'_>, options: &InstallOptions) -> Result<Self> {
        let Installer {
            connection,
            builtins,
            ..
        } = *installer;
        let installed_managers = InstalledManager::list(&connection.api)
            .await
            .map_err(|error| connection.map_read_error(&error))?;
        let crd_names = list_crd_names(&connection.api)
            .await
            .map_err(|error| connection.map_read_error(&error))?;

        let (manager, registry) = resolve_manager(builtins, options, &installed_managers)?;
        check_other_managers(&manager, &installed_managers)?;
        let scheme = build_served_scheme(builtins, &registry, &crd_names.managed);
        let objects = [
            build_shared_objects(&scheme),
            build_manager_objects(&manager, &registry),
        ]
        .concat();
        let replaced_crds = check_crds(
            connection,
            &objects,
            &crd_names.foreign,
            options.overwrite_crds || options.take_over,
        )?;
        // A takeover first reports an unserved stored version among its other findings.
        if !options.take_over {
            dry_run_crds(connection, &objects, &replaced_crds).await?;
        }
        check_namespaces(connection, &objects).await?;

        let source = &builtins.cluster_source;
        let has_unserved_source = crd_names
            .foreign
            .contains(&format!("clusters.{}", source.group))
            && !registry.list_components().contains(&source.component);
        let is_upgrade = installed_managers
            .iter()
            .any(|installed| installed.spec.name() == manager.name());
        Ok(Self {
            manager,
            scheme,
            objects,
            replaced_crds,
            is_upgrade,
            has_unserved_source,
        })
    }

    /// Fails if the API server would reject a CRD that replaces another implementation's.
    pub(crate) async fn check_crd_replacement(&self, installer: &Installer<'_>) -> Result<()> {
        dry_run_crds(installer.connection, &self.objects, &self.replaced_crds).await
    }

    /// Returns the components that the manager runs.
    pub fn controllers(&self) -> &[String] {
        &self.manager.config.controllers
    }

    /// Applies the objects, waits for the manager's pods and webhooks, and migrates stored objects.
    pub async fn apply(&self, installer: &Installer<'_>) -> Result<()> {
        let Installer {
            connection,
            builtins,
            reporter,
            ..
        } = *installer;
        let verb = if self.is_upgrade {
            "Upgrading to"
        } else {
            "Installing"
        };
        reporter.report_message(&format!(
            "{verb} capyard {CAPYARD_VERSION} in {}",
            connection.location
        ));
        for crd in &self.replaced_crds {
            remove_foreign_metadata(connection, crd).await?;
        }
        let migrations = installer
            .apply_objects(&self.objects, &self.manager.name())
            .await?;
        reporter.report_message(&format!(
            "Applied {}",
            format_count(self.objects.len(), "object")
        ));
        if self.has_unserved_source {
            let source = &builtins.cluster_source;
            reporter.report_message(&format!(
                "This cluster has {}'s kinds. To serve them, add `{}` to --controllers.",
                source.display_name, source.component
            ));
        }
        installer
            .wait_for_pods(&self.manager.name(), POD_FAILURE_FIX_SUFFIX)
            .await?;
        // A pod is ready shortly before its Service routes requests to it.
        installer
            .wait_for_webhooks(ApiError::is_webhook_failure)
            .await?;
        installer.run_migrations(&migrations).await;
        Ok(())
    }
}

/// Merges `options` with the installed manager that has the same watch scope. Returns the result,
/// and a registry with only its controllers.
fn resolve_manager(
    builtins: &Builtins,
    options: &InstallOptions,
    installed_managers: &[InstalledManager],
) -> Result<(ManagerSpec, Registry)> {
    let mut installed_specs = installed_managers.iter().map(|installed| &installed.spec);
    let previous = installed_specs
        .clone()
        .find(|spec| spec.config.to_watch_scope() == options.config.to_watch_scope());
    let mut config = options.config.clone();
    // A takeover keeps the installed components too, because no other controller reconciles their
    // objects.
    if let Some(previous) = previous
        && (config.controllers.is_empty() || options.take_over)
    {
        for controller in &previous.config.controllers {
            if !config.controllers.contains(controller) {
                config.controllers.push(controller.clone());
            }
        }
    }
    let repository = previous
        .or(installed_specs.next())
        .map_or(DEFAULT_REPOSITORY, |spec| get_repository(&spec.image));
    let image = options
        .image
        .clone()
        .unwrap_or_else(|| format!("{repository}:{CAPYARD_VERSION}"));
    let config = config.resolve_for_pod(builtins)?;
    let registry = config.filter_registry(builtins.build_registry())?;
    Ok((ManagerSpec { config, image }, registry))
}

/// Returns the kinds that `registry` serves, and those of `installed_crds`, which may still have
/// objects.
pub(crate) fn build_served_scheme(
    builtins: &Builtins,
    registry: &Registry,
    installed_crds: &BTreeSet<String>,
) -> Scheme {
    let mut scheme = builtins.build_registry().scheme;
    scheme.retain_kinds(|kind| {
        registry.is_served(kind) || installed_crds.contains(&get_crd_name(kind))
    });
    scheme
}

/// Returns the reference `image` without its tag and digest.
fn get_repository(image: &str) -> &str {
    let without_digest = image.split('@').next().unwrap_or(image);
    match without_digest.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => repository,
        _ => without_digest,
    }
}

/// Removes the contract labels and the cert-manager annotation from `crd`. Server-side apply keeps
/// the fields of other field managers, so cert-manager would continue to inject its CA.
async fn remove_foreign_metadata(connection: &Connection, crd: &ObjectRef) -> Result<()> {
    let labels = Value::from_iter(
        contract::VERSIONS.map(|version| (format_contract_label(version), Value::Null)),
    );
    let patch = json!({ "metadata": { "labels": labels, "annotations": { "cert-manager.io/inject-ca-from": null } } });
    connection
        .api
        .merge_patch(crd, "", &patch)
        .await
        .map_err(|error| connection.map_error(&format!("change {crd} in"), &error))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strips_tag_and_digest_but_keeps_registry_port() {
        let images = [
            "r.test:5000/c",
            "r.test:5000/c:0.1.0",
            "r.test:5000/c:0.1.0@sha256:ab",
            "r.test:5000/c@sha256:ab",
        ];
        assert_eq!(images.map(get_repository), ["r.test:5000/c"; 4]);
    }
}
