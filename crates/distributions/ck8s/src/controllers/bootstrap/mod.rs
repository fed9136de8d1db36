//! The CK8sConfig controller. It generates a machine's bootstrap data, and later runs in-place
//! operations on that machine.

mod cloud_config;
#[cfg(test)]
mod script_tests;

use std::sync::Arc;
use std::time::Duration;

use capyard_api::builtin::{ConfigMap, Secret};
use capyard_api::names::annotation::INITIALIZED;
use capyard_api::names::secret;
use capyard_api::{Cluster, Machine, MachineDeployment, Resource};
use capyard_controller_util::bootstrap::cloud_config::{encode_file_content, read_secret_key};
use capyard_controller_util::bootstrap::{
    build_data_secret, find_data_secret, get_owners, init_lock, parse_machine_version,
    set_conditions,
};
use capyard_controller_util::cluster::get_endpoint;
use capyard_findings::Failure;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_runtime::{
    Access, Action, ActionKey, Controller, ReconcileContext, ReconcileError, ReconcileResult,
};
use jiff::Timestamp;

use self::cloud_config::{CloudConfigInput, JoinMode};
pub(crate) use self::cloud_config::{RESERVED_SECTIONS, parse_section};
use crate::api::{CK8sConfig, CK8sControlPlane};
use crate::client::{ControlPlaneClients, K8sdTransport, Token};
use crate::controllers::secrets::Tokens;
use crate::controllers::user_config::{check_datastore, load_user_config, to_reconcile_error};
use crate::controllers::{in_place, secrets, version_check};
use crate::snap::{self, Source};

/// An annotation on a joining machine's bootstrap data Secret: when its join token was issued.
const TOKEN_ISSUED_ANNOTATION: &str = "capyard.io/token-issued";
const TOKEN_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// A Machine may wait days for an instance. Bootstrap data that is still unused after this time is
/// regenerated with a new token.
const TOKEN_RENEWAL_SECONDS: i64 = 12 * 3600;

struct BootstrapData {
    cloud_config: String,
    /// True if k8sd's version check is certain to be disabled once this control-plane machine has
    /// run `cloud_config`.
    is_version_check_disabled: bool,
}

pub(crate) struct Ck8sConfigReconciler(pub Arc<dyn K8sdTransport>);

impl Controller for Ck8sConfigReconciler {
    type Object = CK8sConfig;
    type Output = ();

    fn declare_access(&self) -> Access {
        let access = Access::default()
            .manage::<Secret>()
            .manage::<ConfigMap>()
            .watch_with_predicate::<Cluster>()
            .patch::<Machine>();
        access
            .set_as_owner::<Cluster>()
            .watch_with_predicate::<MachineDeployment>()
            .patch::<MachineDeployment>()
            .watch_with_predicate::<CK8sControlPlane>()
            .patch::<CK8sControlPlane>()
    }

    fn reconcile(
        &self,
        config: &CK8sConfig,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Some((machine, cluster)) = get_owners(config, cx)? else {
            return Ok(());
        };
        if machine.is_control_plane() && cluster.is_control_plane_initialized() {
            init_lock::release_lock(&cluster, cx)?;
        }
        if cluster.is_deleting() {
            return Ok(());
        } else if find_data_secret(config, config.name(), cx)?.is_some() {
            return match machine.spec.provider_id {
                Some(_) => in_place::reconcile(&self.0, config, &machine, &cluster, cx),
                None => self.renew_join_token(config, &machine, &cluster, cx),
            };
        } else if !cluster.is_infrastructure_provisioned() {
            return Err(ReconcileError::waiting("the cluster's infrastructure"));
        }

        let needs_initialization = !cluster.is_control_plane_initialized();
        if needs_initialization {
            init_lock::acquire_lock(
                machine.is_control_plane() && was_initialized(&cluster, cx)?,
                &machine,
                &cluster,
                cx,
            )?;
            // If there is a control-plane object, it creates and owns these Secrets.
            if cluster.spec.control_plane_ref.is_none() {
                secrets::ensure_cluster_secrets(&cluster, cluster.as_ref(), true, cx)?;
            }
        }
        let data = self.generate_bootstrap_data(
            config,
            &machine,
            &cluster,
            (!needs_initialization).then_some(config.name()),
            cx,
        )?;
        let mut secret = build_data_secret(config, &cluster, config.name(), data.cloud_config);
        if data.is_version_check_disabled {
            version_check::mark_disabled(&mut secret.metadata);
        }
        if !needs_initialization {
            secret
                .metadata
                .annotations
                .insert(TOKEN_ISSUED_ANNOTATION.into(), cx.now().to_string());
        }
        cx.create(&secret);
        Ok(())
    }

    fn update_status(
        &self,
        config: &mut CK8sConfig,
        outcome: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let name = find_data_secret(config, config.name(), cx)?;
        set_conditions(config, name.is_some(), outcome, cx);
        if name.is_some() {
            config.status.data_secret_name = name;
            config.status.ready = true;
        }
        Ok(())
    }
}

impl Ck8sConfigReconciler {
    fn renew_join_token(
        &self,
        config: &CK8sConfig,
        machine: &Machine,
        cluster: &Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Some(stored) = cx.get::<Secret>(config.namespace(), config.name())? else {
            return Ok(());
        };
        let issued_at = stored
            .metadata
            .annotation(TOKEN_ISSUED_ANNOTATION)
            .and_then(|text| text.parse::<Timestamp>().ok());
        let Some(issued_at) = issued_at
            .filter(|issued_at| cx.has_elapsed_or_requeue(*issued_at, TOKEN_RENEWAL_SECONDS))
        else {
            return Ok(());
        };
        // Use a new token name, because k8sd returns the existing token for a known name.
        let name = format!("renewed-{}.{}", issued_at.as_second(), config.name());
        let data = self.generate_bootstrap_data(config, machine, cluster, Some(&name), cx)?;
        let now = cx.now();
        cx.patch(stored.as_ref(), |data_secret| {
            *data_secret = data_secret
                .clone()
                .with_data(secret::VALUE, data.cloud_config);
            data_secret
                .metadata
                .annotations
                .insert(TOKEN_ISSUED_ANNOTATION.into(), now.to_string());
        });
        Ok(())
    }

    /// Renders the cloud-config. `token_name` names the join token, and is `None` for the machine
    /// that initializes the cluster.
    fn generate_bootstrap_data(
        &self,
        config: &CK8sConfig,
        machine: &Machine,
        cluster: &Cluster,
        token_name: Option<&str>,
        cx: &mut ReconcileContext,
    ) -> Result<BootstrapData, ReconcileError> {
        let mut spec = config.spec.clone();
        for file in &mut spec.files {
            if let Some(source) = file.content_from.take() {
                file.content = encode_file_content(
                    read_secret_key(config.namespace(), &source.secret, cx)?,
                    &mut file.encoding,
                );
            }
        }
        let source = match (
            in_place::inherit_release(machine, cluster, cx)?,
            Source::list_from_spec(&spec).as_slice(),
        ) {
            (Some(release), _) => release,
            (None, []) => Source::default_for_version(&parse_machine_version(machine)?),
            (None, [source]) => source.clone(),
            (None, _) => {
                return Err(ReconcileError::blocked(
                    INVALID_VALUE,
                    "only one of channel, revision and localPath may be set",
                    "remove all but one of these fields",
                ));
            }
        };
        let tokens = Tokens::load(cluster, cx)?;
        let node_token = tokens.ensure_node_token(machine, cx)?;

        let user_config = load_user_config(config, machine, cx)?;
        let names = snap::build_serving_names(&get_endpoint(cluster)?, &spec, &user_config);
        let should_skip_version_check =
            machine.is_control_plane() && snap::should_skip_version_check(&spec, &user_config);
        let (join_mode, snap_config) = match token_name {
            None => {
                let keys = secrets::load_secret_settings(cluster, &spec, &user_config, cx)?;
                let snap_config = snap::build_bootstrap_config(
                    &spec,
                    &user_config,
                    &cluster.spec.cluster_network,
                    &names,
                    keys,
                )
                .map_err(to_reconcile_error)?;
                check_datastore(&spec, &user_config)?;
                (
                    JoinMode::Bootstrap {
                        cluster_token: tokens.get_cluster_token()?,
                    },
                    snap_config,
                )
            }
            Some(name) => {
                let api = cx.get_workload_cluster(cluster)?.client();
                let machines = cx.list_by_cluster::<Machine>(cluster)?;
                let servers = ControlPlaneClients::from_machines(
                    &self.0,
                    &api,
                    &Token::for_cluster(tokens.get_cluster_token()?),
                    &machines,
                    cx,
                )?;
                if servers.0.is_empty() {
                    return Err(ReconcileError::waiting("a control-plane Node"));
                }
                let disables_version_check = should_skip_version_check && {
                    let control_plane = in_place::get_control_plane(cluster, cx)?;
                    !version_check::is_disabled(control_plane.as_deref(), &machines, cx)?
                };
                let action = CreateJoinToken {
                    servers,
                    name: machine.is_control_plane().then(|| name.into()),
                };
                let join_token = cx
                    .start_action(
                        ActionKey::new(format!("ck8s/token/{}/{name}", config.metadata.uid)),
                        action,
                    )
                    .or_wait("k8sd to issue a join token")?;
                // A control-plane token's name must be among the joining machine's SANs. The host
                // name is not known yet, so add the token's name.
                let snap_config = if machine.is_control_plane() {
                    snap::build_control_plane_join_config(
                        &spec,
                        &user_config,
                        &names.with_names([name]),
                    )
                } else {
                    snap::build_worker_join_config(&spec)
                };
                (
                    JoinMode::Join {
                        join_token,
                        disables_version_check,
                    },
                    snap_config,
                )
            }
        };
        let cloud_config = cloud_config::render_cloud_config(&CloudConfigInput {
            spec: &spec,
            source,
            node_token,
            join_mode,
            snap_config,
            is_control_plane: machine.is_control_plane(),
        })?;
        Ok(BootstrapData {
            cloud_config,
            is_version_check_disabled: should_skip_version_check,
        })
    }
}

/// Returns whether the control plane has the initialized annotation, which survives the loss of the
/// Cluster's status.
fn was_initialized(cluster: &Cluster, cx: &mut ReconcileContext) -> Result<bool, ReconcileError> {
    Ok(in_place::get_control_plane(cluster, cx)?
        .is_some_and(|control_plane| control_plane.metadata.annotation(INITIALIZED).is_some()))
}

struct CreateJoinToken {
    servers: ControlPlaneClients,
    /// The token name, or `None` for a worker.
    name: Option<String>,
}

impl Action for CreateJoinToken {
    type Output = String;

    async fn run(self) -> Result<String, Failure> {
        self.servers
            .find_reachable()
            .await?
            .create_join_token(
                self.name.as_deref().unwrap_or_default(),
                self.name.is_none(),
                TOKEN_LIFETIME,
            )
            .await
    }
}
