//! The KubeadmConfig controller. It writes a Machine's bootstrap data once, and a MachinePool's
//! after each token rotation.

mod cloud_config;
mod discovery;
pub(crate) mod failure_report;
pub(crate) mod kubeadm_file;
mod sources;
#[cfg(test)]
mod tests;

use capyard_api::builtin::{ConfigMap, Secret};
use capyard_api::conditions::names::{self, reason};
use capyard_api::names::secret;
use capyard_api::{Cluster, Condition, Machine, MachinePool, Resource};
use capyard_control_plane::BootstrapRole;
use capyard_controller_util::bootstrap::{
    build_data_secret, find_data_secret, get_owners_allowing_pool, init_lock, is_owned_by_pool,
    parse_machine_version, set_conditions, store_data_secret,
};
use capyard_controller_util::cluster::get_endpoint;
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

use self::kubeadm_file::RenderContext;
use crate::api::{Format, KubeadmConfig, KubeadmConfigSpec};
use crate::ignition::{self, KubeadmInvocation};
use crate::pki;

pub(crate) struct KubeadmConfigReconciler;

impl Controller for KubeadmConfigReconciler {
    type Object = KubeadmConfig;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default()
            .manage::<Secret>()
            .manage::<ConfigMap>()
            .watch_with_predicate::<Cluster>()
            .set_as_owner::<Cluster>()
            .watch_with_predicate::<Machine>()
            .read::<MachinePool>()
            .read_providers()
    }

    fn reconcile(
        &self,
        config: &KubeadmConfig,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Some((machine, cluster)) = get_owners_allowing_pool(config, cx)? else {
            return Ok(());
        };
        if machine.is_control_plane() && cluster.is_control_plane_initialized() {
            init_lock::release_lock(&cluster, cx)?;
        }
        if find_data_secret(config, config.name(), cx)?.is_some() && !is_owned_by_pool(config) {
            return if machine.node_name().is_some() {
                Ok(())
            } else {
                discovery::refresh_token(config, &cluster, cx).map(drop)
            };
        }
        if !cluster.is_infrastructure_provisioned() {
            return Err(ReconcileError::waiting("the cluster's infrastructure"));
        }

        let data = generate_bootstrap_data(config, &machine, &cluster, cx);
        if matches!(data, Err(ReconcileError::Blocked(_)))
            && is_owned_by_pool(config)
            && cluster.is_control_plane_initialized()
        {
            // The existing bootstrap data stays in use, so its token must remain valid.
            discovery::refresh_token(config, &cluster, cx)?;
        }
        let format = match config.spec.format {
            Some(Format::Ignition) => "ignition",
            Some(Format::CloudConfig) | None => "cloud-config",
        };
        store_data_secret(
            build_data_secret(config, &cluster, config.name(), data?)
                .with_data(secret::FORMAT, format),
            cx,
        )
    }

    fn can_defer_status(&self, _: &KubeadmConfig, updated: &KubeadmConfig) -> bool {
        updated.status.data_secret_name.is_none()
    }

    fn update_status(
        &self,
        config: &mut KubeadmConfig,
        outcome: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let name = find_data_secret(config, config.name(), cx)?;
        set_conditions(config, name.is_some(), outcome, cx);
        if name.is_some() {
            config.status.data_secret_name = name;
            config.status.initialization.data_secret_created = Some(true);
            cx.set_condition(
                config,
                Condition::from_bool(names::CERTIFICATES_AVAILABLE, true, reason::AVAILABLE),
            );
        }
        Ok(())
    }
}

fn generate_bootstrap_data(
    config: &KubeadmConfig,
    machine: &Machine,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<String, ReconcileError> {
    if config.spec.format == Some(Format::Ignition) {
        ignition::ensure_valid_spec(&config.spec)?;
    }
    let context = RenderContext {
        cluster,
        endpoint: get_endpoint(cluster)?,
        version: parse_machine_version(machine)?,
        is_control_plane: machine.is_control_plane(),
    };
    let mut spec = sources::resolve_sources(config, cluster, cx)?;
    let role = if cluster.is_control_plane_initialized() {
        BootstrapRole::Join
    } else {
        BootstrapRole::Init
    };
    if role == BootstrapRole::Init {
        let is_configured_to_join = machine.metadata.controller().is_some()
            && config.spec.join_configuration.control_plane.is_some();
        init_lock::acquire_lock(is_configured_to_join, machine, cluster, cx)?;
        // If the cluster has a control-plane object, that object creates and owns the keys.
        if cluster.spec.control_plane_ref.is_none() {
            pki::ensure_keys(cluster, &spec.cluster_configuration, cluster, true, cx)?;
        }
    } else {
        spec.files
            .extend(discovery::prepare_discovery(config, &context, cx)?);
    }
    if machine.is_control_plane() {
        spec.files.splice(
            0..0,
            pki::read_key_files(cluster, &spec.cluster_configuration, cx)?,
        );
    }
    let kubeadm_file = kubeadm_file::render_kubeadm_config(&spec, role, &context)?;
    render_bootstrap_data(
        &spec,
        role,
        &kubeadm_file,
        failure_report::get_token_id(config),
    )
}

/// Renders `spec`, whose sources are resolved, in its format.
fn render_bootstrap_data(
    spec: &KubeadmConfigSpec,
    role: BootstrapRole,
    kubeadm_file: &str,
    token_id: Option<&str>,
) -> Result<String, ReconcileError> {
    if spec.format != Some(Format::Ignition) {
        return Ok(cloud_config::render_cloud_config(
            spec,
            role,
            kubeadm_file,
            token_id,
        ));
    }
    let kubeadm = KubeadmInvocation {
        subcommand: match role {
            BootstrapRole::Init => "init",
            BootstrapRole::Join => "join",
        },
        config_file: kubeadm_file,
        failure_script: &failure_report::render_script(),
        token_id,
    };
    ignition::render_config(spec, &kubeadm)
}
