//! The LocalMachine provider, which manages one machine on the host.

use std::time::Duration;

use capyard_api::conditions::names::reason;
use capyard_api::{AddressKind, KubernetesVersion, MachineAddress, Resource};
use capyard_binary_cache::{BinaryCache, Program};
use capyard_findings::Failure;
use capyard_findings::codes::{BOOTSTRAP_FAILED, MACHINE_STOPPED};
use capyard_manifest::codes::UNSUPPORTED;
use capyard_provider_sdk::{
    BootstrapData, Instance, MachineProvider, MachineScope, get_infra_cluster, get_owner_id,
};
use capyard_runtime::{
    Access, Action, ActionKey, ActionState, Query, QueryKey, ReconcileContext, ReconcileError,
};

use super::cluster::{get_dns_endpoint, is_network_running};
use super::requests::{HelperAction, MachineQuery, fetch_programs};
use crate::api::{LocalCluster, LocalMachine};
use crate::protocol::{MachineSpec, OwnerId, Request, Stage};
use crate::settings::Settings;

pub(crate) struct LocalMachineProvider(pub Settings);

impl MachineProvider for LocalMachineProvider {
    type Object = LocalMachine;

    const FINALIZER: &'static str = "localmachine.infrastructure.cluster.x-k8s.io";

    fn required_access(&self) -> Access {
        Access::default().read::<LocalCluster>()
    }

    fn find_instance(
        &self,
        _: &LocalMachine,
        scope: &MachineScope,
        cx: &mut ReconcileContext,
    ) -> Result<Option<Instance>, ReconcileError> {
        let Some(state) =
            cx.run_query(MachineQuery(OwnerId::from_annotation(scope.owner_id)?))??
        else {
            return Ok(None);
        };
        let replace_hint = format!("run `capyard replace {}`", scope.machine.name());
        let not_ready_reason = match state.stage {
            Stage::Bootstrapping => {
                Some(ReconcileError::waiting("the bootstrap commands to finish"))
            }
            Stage::Running => None,
            Stage::Failed(cause) => Some(ReconcileError::blocked(
                BOOTSTRAP_FAILED,
                cause,
                format!("correct its bootstrap configuration, or {replace_hint} to try again"),
            )),
            Stage::RestartPending => Some(request_restart(&state.id, scope, cx)?),
            Stage::Restarting => Some(ReconcileError::waiting_with_reason(
                reason::HOST_RESTARTED,
                "the kubelet to reach the API server",
            )),
            Stage::Stopped => Some(ReconcileError::blocked(
                MACHINE_STOPPED,
                "the machine's processes have exited",
                format!(
                    "{replace_hint}. If no control-plane machine runs, use `capyard down` and then `capyard up`"
                ),
            )),
        };
        let addresses = [
            (AddressKind::Hostname, state.name),
            (AddressKind::InternalIP, state.address.to_string()),
        ];
        let addresses = addresses
            .map(|(kind, address)| MachineAddress { kind, address })
            .into();
        Ok(Some(Instance {
            provider_id: format!("local://{}", scope.owner_id),
            addresses,
            not_ready_reason,
        }))
    }

    fn create_instance(
        &self,
        object: &LocalMachine,
        scope: &MachineScope,
        data: &BootstrapData,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let user_data =
            str::from_utf8(data.as_bytes()).ok().filter(|_| data.format() == "cloud-config").ok_or_else(|| {
                ReconcileError::blocked(
                    UNSUPPORTED,
                    format!(
                        "local machines support only cloud-config, and the bootstrap data's format is {}",
                        data.format()
                    ),
                    "use a KubeadmConfig with the format cloud-config",
                )
            })?;
        let version = scope.parse_kubernetes_version()?;
        let spec = MachineSpec {
            id: OwnerId::from_annotation(scope.owner_id)?,
            network: get_network_id(scope, cx)?,
            name: object.name().into(),
            user_data: user_data.to_owned().into(),
            private_directory: self.0.private_directory.clone(),
            endpoint_name: get_dns_endpoint(&scope.cluster.spec.control_plane_endpoint)
                .map(|endpoint| endpoint.host().to_string()),
            address: None,
        };
        let launch = LaunchMachine {
            spec,
            version,
            programs: self.0.programs.clone(),
        };
        cx.start_action(
            ActionKey::new(format!("local/launch/{}", scope.owner_id)),
            launch,
        )
        .or_wait("the image to be built and the machine to boot")
    }

    fn set_endpoint_attachment(
        &self,
        _: &LocalMachine,
        scope: &MachineScope,
        is_attached: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let id = OwnerId::from_annotation(scope.owner_id)?;
        if cx
            .run_query(MachineQuery(id.clone()))??
            .is_some_and(|state| state.is_attached != is_attached)
        {
            cx.start_action(
                ActionKey::new(format!("local/attach/{id}/{is_attached}")),
                HelperAction(Request::Attach(id, is_attached)),
            )
            .or_wait("the load balancer to be updated")?;
        }
        Ok(())
    }

    fn delete_instance(
        &self,
        _: &LocalMachine,
        id: &str,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        // Wait for a running launch, which would otherwise recreate the machine after its removal.
        if cx.is_action_running(&ActionKey::new(format!("local/launch/{id}"))) {
            return Err(ReconcileError::waiting("the machine's launch to finish"));
        }
        cx.start_action(
            ActionKey::new(format!("local/remove/{id}")),
            HelperAction(Request::RemoveMachine(OwnerId::from_annotation(id)?)),
        )
        .or_wait("the machine to be removed")
    }

    fn get_provider_id(object: &LocalMachine) -> Option<&str> {
        object.spec.provider_id.as_deref()
    }

    fn set_provider_id(object: &mut LocalMachine, provider_id: &str) {
        object.spec.provider_id = Some(provider_id.into());
    }

    fn set_provisioned_status(object: &mut LocalMachine, instance: &Instance) {
        object.status.initialization.provisioned = Some(true);
        object.status.addresses.clone_from(&instance.addresses);
    }
}

/// Boots the machine once its network is running. Returns the reason why it is not yet ready.
fn request_restart(
    id: &OwnerId,
    scope: &MachineScope,
    cx: &mut ReconcileContext,
) -> Result<ReconcileError, ReconcileError> {
    if is_network_running(get_network_id(scope, cx)?, cx)?
        && let ActionState::Failed(failure) = cx.start_action(
            ActionKey::new(format!("local/restart/{id}")),
            HelperAction(Request::Restart(id.clone())),
        )
    {
        return Err(failure.into());
    }
    Ok(ReconcileError::waiting_with_reason(
        reason::HOST_RESTARTED,
        "the machine to boot after the restart of its host",
    ))
}

fn get_network_id(
    scope: &MachineScope,
    cx: &mut ReconcileContext,
) -> Result<OwnerId, ReconcileError> {
    let network = get_infra_cluster::<LocalCluster>(scope.cluster, "a LocalMachine", cx)?;
    OwnerId::from_annotation(
        get_owner_id(network.as_ref())
            .ok_or_else(|| ReconcileError::waiting("the cluster's network"))?,
    )
}

struct LaunchMachine {
    spec: MachineSpec,
    version: KubernetesVersion,
    programs: BinaryCache,
}

impl Action for LaunchMachine {
    type Output = ();

    /// Allows for downloading a Kubernetes release over a slow connection.
    const TIMEOUT: Duration = Duration::from_secs(1800);

    fn invalidated_keys(&self) -> Vec<QueryKey> {
        vec![MachineQuery(self.spec.id.clone()).query_key()]
    }

    async fn run(self) -> Result<(), Failure> {
        let programs = fetch_programs(&self.programs, Program::MACHINE, &self.version).await?;
        HelperAction(Request::Launch(self.spec, programs))
            .run()
            .await
    }
}
