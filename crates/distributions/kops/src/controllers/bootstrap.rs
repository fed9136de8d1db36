//! The KopsConfig controller, which writes each worker's bootstrap script once.

use capyard_api::builtin::{ConfigMap, Secret};
use capyard_api::{Cluster, Machine, Resource};
use capyard_controller_util::bootstrap::{build_data_secret, find_data_secret, get_owners};
use capyard_manifest::codes::UNSUPPORTED;
use capyard_runtime::codes::REFERENCE_MISSING;
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

use crate::api::external_types::DaemonSet;
use crate::api::{KopsConfig, KopsControlPlane, external_types};
use crate::controllers::addresses;
use crate::nodeup::{BootstrapScript, Release};
use crate::{installation, versions};

pub(crate) struct KopsConfigReconciler {
    /// The value of `KOPS_BASE_URL`. If empty, nodeup comes from the official kOps release.
    pub base_url: String,
}

impl Controller for KopsConfigReconciler {
    type Object = KopsConfig;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default()
            .write::<Secret>()
            .watch_with_predicate::<Cluster>()
            .read::<Machine>()
            .read::<external_types::Cluster>()
            .read::<KopsControlPlane>()
            .read_in_namespace::<ConfigMap>(installation::NAMESPACE)
            .read_in_namespace::<DaemonSet>(installation::NAMESPACE)
    }

    fn reconcile(
        &self,
        config: &KopsConfig,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Some((machine, cluster)) = get_owners(config, cx)? else {
            return Ok(());
        };
        if find_data_secret(config, config.name(), cx)?.is_some() {
            return Ok(());
        } else if machine.is_control_plane() {
            let fix = "add control-plane nodes with kOps's own instance groups";
            return Err(ReconcileError::blocked(
                UNSUPPORTED,
                "a KopsConfig can bootstrap only worker machines",
                fix,
            ));
        }
        let kops_cluster = cx.get_owner::<external_types::Cluster>(cluster.as_ref())?.ok_or_else(|| {
            let fix = "apply the kOps Cluster in this namespace, and use the Cluster that capyard generates from it";
            ReconcileError::blocked(REFERENCE_MISSING, format!("no kOps Cluster owns {}", cluster.display_name()), fix)
        })?;
        let control_plane =
            cx.get_required::<KopsControlPlane>(cluster.namespace(), cluster.name())?;
        if control_plane.status.system_endpoints.is_empty() {
            return Err(ReconcileError::waiting("the API server addresses"));
        }
        let daemon_set =
            cx.get::<DaemonSet>(installation::NAMESPACE, installation::CONTROLLER_NAME)?;
        let version = daemon_set
            .as_deref()
            .and_then(installation::get_kops_version);
        let api_addresses = addresses::get_worker_api_addresses(
            &kops_cluster,
            &control_plane.status.system_endpoints,
        )?;
        let release = self.resolve_release(&kops_cluster, version)?;
        let script = BootstrapScript {
            cluster: &kops_cluster,
            api_addresses,
            ca: get_ca_certificate(cx)?,
            downloads: cx.run_query(release)??,
        };
        cx.create(&build_data_secret(
            config,
            &cluster,
            config.name(),
            script.render()?,
        ));
        if let Some(warning) = version.and_then(versions::check_version) {
            let message = format!("{}; {}", warning.cause, warning.fix);
            cx.record_warning_event(config, "KopsReleaseUnknown", &message);
        }
        Ok(())
    }

    fn update_status(
        &self,
        config: &mut KopsConfig,
        _: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        if let Some(name) = find_data_secret(config, config.name(), cx)? {
            config.status.data_secret_name = name;
            config.status.ready = true;
        }
        Ok(())
    }
}

impl KopsConfigReconciler {
    /// Returns the download locations of nodeup, whose version must match that of kops-controller.
    fn resolve_release(
        &self,
        kops_cluster: &external_types::Cluster,
        version: Option<&str>,
    ) -> Result<Release, ReconcileError> {
        let repository = &kops_cluster.spec.assets.file_repository;
        if !self.base_url.is_empty() {
            return Release::from_base_url(&self.base_url, version, repository);
        }
        let version = version.ok_or_else(|| {
            let cause = "the DaemonSet kube-system/kops-controller does not exist or has no `version` label";
            ReconcileError::blocked(REFERENCE_MISSING, cause, "run `kops update cluster`, or set KOPS_BASE_URL for the manager")
        })?;
        Release::from_version(version, repository)
    }
}

/// Reads the CA certificate from `kube-root-ca.crt`. The kOps state store is not used, because it
/// also holds the private key.
fn get_ca_certificate(cx: &mut ReconcileContext) -> Result<String, ReconcileError> {
    let root_ca = cx.get::<ConfigMap>(installation::NAMESPACE, "kube-root-ca.crt")?;
    root_ca
        .and_then(|config_map| config_map.data.get("ca.crt").cloned())
        .ok_or_else(|| {
            let cause = "ConfigMap kube-system/kube-root-ca.crt does not exist";
            ReconcileError::blocked(
                REFERENCE_MISSING,
                cause,
                "check that kube-controller-manager, which publishes it, is running",
            )
        })
}
