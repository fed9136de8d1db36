//! A simulated infrastructure provider that uses the kinds of a real one.

use std::marker::PhantomData;
use std::time::Duration;

use capyard_api::{AddressKind, ApiEndpoint, Cluster, FailureDomain, MachineAddress, Resource};
use capyard_findings::Failure;
use capyard_findings::codes::{BOOTSTRAP_FAILED, MACHINE_STOPPED};
use capyard_pki::Endpoint;
use capyard_provider_sdk::{
    BootstrapData, ClusterInfrastructure, ClusterProvider, Instance, MachineProvider, MachineScope,
};
use capyard_runtime::{Action, ActionKey, Query, QueryKey, ReconcileContext, ReconcileError};

use crate::instance::InstanceState;
use crate::simulator::Simulator;
use crate::state::SimulationState;
use crate::state::boot::JOIN_TIMEOUT_SECONDS;

/// Backs the kinds of provider `P` with simulated instances and networks. It uses `P` only to
/// access the endpoint, provider ID and status fields.
pub struct SimulatedProvider<P> {
    simulator: Simulator,
    provider: PhantomData<P>,
}

impl<P> SimulatedProvider<P> {
    /// Creates a provider whose resources exist in `simulator`.
    pub fn new(simulator: &Simulator) -> Self {
        Self {
            simulator: simulator.clone(),
            provider: PhantomData,
        }
    }

    fn build_query(&self, owner_id: &str) -> InstanceQuery {
        InstanceQuery {
            simulator: self.simulator.clone(),
            owner_id: owner_id.into(),
        }
    }

    /// Runs `mutation` as an action keyed by `verb` and `owner_id`, and waits for it.
    fn run_mutation(
        &self,
        verb: &str,
        owner_id: &str,
        cx: &mut ReconcileContext,
        mutation: impl FnOnce(&mut SimulationState, &str) + Send + 'static,
    ) -> Result<(), ReconcileError> {
        let action = MutationAction {
            query: self.build_query(owner_id),
            mutation: Box::new(mutation),
        };
        cx.start_action(ActionKey::new(format!("model/{verb}/{owner_id}")), action)
            .or_wait(format_args!("the provider's {verb} request"))
    }
}

impl<P: ClusterProvider> ClusterProvider for SimulatedProvider<P> {
    type Object = P::Object;

    const FINALIZER: &'static str = P::FINALIZER;

    fn provision_infrastructure(
        &self,
        _: &P::Object,
        owner_id: &str,
        cluster: &Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<ClusterInfrastructure, ReconcileError> {
        self.run_mutation("create", owner_id, cx, |state, owner_id| {
            state.networks.insert(owner_id.into());
        })?;
        let endpoint = Endpoint::new(
            &format!("{}.{}.model", cluster.name(), cluster.namespace()),
            6443,
        )
        .map_err(Failure::from)?;
        Ok(ClusterInfrastructure {
            endpoint,
            failure_domains: ["a", "b", "c"]
                .map(FailureDomain::with_control_plane)
                .into(),
        })
    }

    fn delete_infrastructure(
        &self,
        _: &P::Object,
        owner_id: &str,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        if cx.is_action_running(&ActionKey::new(format!("model/create/{owner_id}"))) {
            return Err(ReconcileError::waiting("the network's creation to finish"));
        }
        self.run_mutation("remove", owner_id, cx, |state, owner_id| {
            state.networks.remove(owner_id);
        })
    }

    fn endpoint_mut(object: &mut P::Object) -> &mut ApiEndpoint {
        P::endpoint_mut(object)
    }

    fn set_provisioned_status(object: &mut P::Object, infrastructure: &ClusterInfrastructure) {
        P::set_provisioned_status(object, infrastructure);
    }
}

impl<P: MachineProvider> MachineProvider for SimulatedProvider<P> {
    type Object = P::Object;

    const FINALIZER: &'static str = P::FINALIZER;

    fn find_instance(
        &self,
        _: &P::Object,
        scope: &MachineScope,
        cx: &mut ReconcileContext,
    ) -> Result<Option<Instance>, ReconcileError> {
        Ok(cx
            .run_query(self.build_query(scope.owner_id))??
            .map(|(instance, _)| instance))
    }

    fn create_instance(
        &self,
        object: &P::Object,
        scope: &MachineScope,
        data: &BootstrapData,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let name = object.name().to_owned();
        let endpoint_host = scope.cluster.spec.control_plane_endpoint.host.clone();
        let version = scope.machine.spec.version.clone().unwrap_or_default();
        let data = data.as_bytes().to_vec();
        self.run_mutation("launch", scope.owner_id, cx, move |state, owner_id| {
            state.launch_instance(
                owner_id,
                &name,
                &endpoint_host,
                &version,
                state.bootstrap_simulator.parse_bootstrap_data(&data),
            )
        })
    }

    fn set_endpoint_attachment(
        &self,
        _: &P::Object,
        scope: &MachineScope,
        should_attach: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        if cx
            .run_query(self.build_query(scope.owner_id))??
            .is_none_or(|(_, is_attached)| is_attached == should_attach)
        {
            return Ok(());
        }
        let verb = if should_attach { "attach" } else { "detach" };
        self.run_mutation(verb, scope.owner_id, cx, move |state, owner_id| {
            if let Some(instance) = state.instances.get_mut(owner_id) {
                instance.is_attached = should_attach;
            }
        })
    }

    fn delete_instance(
        &self,
        _: &P::Object,
        owner_id: &str,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        if cx.is_action_running(&ActionKey::new(format!("model/launch/{owner_id}"))) {
            return Err(ReconcileError::waiting("the instance's launch to finish"));
        }
        self.run_mutation("destroy", owner_id, cx, SimulationState::destroy_instance)
    }

    fn get_provider_id(object: &P::Object) -> Option<&str> {
        P::get_provider_id(object)
    }

    fn set_provider_id(object: &mut P::Object, provider_id: &str) {
        P::set_provider_id(object, provider_id);
    }

    fn set_provisioned_status(object: &mut P::Object, instance: &Instance) {
        P::set_provisioned_status(object, instance);
    }
}

struct InstanceQuery {
    simulator: Simulator,
    owner_id: String,
}

impl Query for InstanceQuery {
    /// The instance, and whether it is a backend of the control-plane endpoint.
    type Output = Option<(Instance, bool)>;

    fn format_id(&self) -> String {
        format!("model/instance/{}", self.owner_id)
    }

    fn get_refresh_interval(&self, _: &Self::Output) -> Option<Duration> {
        Some(Duration::from_secs(5))
    }

    async fn fetch(&self) -> Result<Self::Output, Failure> {
        let (instance, elapsed_seconds) = self
            .simulator
            .simulate_call(false, |state| {
                Ok((
                    state.instances.get(&self.owner_id).cloned(),
                    state.elapsed_seconds,
                ))
            })
            .await?;
        let Some(instance) = instance else {
            return Ok(None);
        };
        let not_ready_reason = match instance.state {
            InstanceState::Running | InstanceState::KubeletUnresponsive => None,
            InstanceState::Stopped => Some(ReconcileError::blocked(
                MACHINE_STOPPED,
                "the instance has stopped",
                "delete the Machine",
            )),
            _ if instance.faults.has_defect()
                && elapsed_seconds - instance.state_changed_at >= JOIN_TIMEOUT_SECONDS =>
            {
                Some(ReconcileError::blocked(
                    BOOTSTRAP_FAILED,
                    instance.read_log("bootstrap"),
                    "revert the bootstrap config",
                ))
            }
            InstanceState::Booting | InstanceState::EtcdLearner | InstanceState::EtcdVoter => {
                Some(ReconcileError::waiting("the bootstrap to finish"))
            }
        };
        let addresses = vec![MachineAddress {
            kind: AddressKind::InternalIP,
            address: instance.address,
        }];
        let provider_id = format!("model://{}", self.owner_id);
        Ok(Some((
            Instance {
                provider_id,
                addresses,
                not_ready_reason,
            },
            instance.is_attached,
        )))
    }
}

/// Changes the simulated resource whose owner ID is the second argument.
type Mutation = Box<dyn FnOnce(&mut SimulationState, &str) + Send>;

struct MutationAction {
    /// The query that the mutation invalidates.
    query: InstanceQuery,
    mutation: Mutation,
}

impl Action for MutationAction {
    type Output = ();

    fn invalidated_keys(&self) -> Vec<QueryKey> {
        vec![self.query.query_key()]
    }

    async fn run(self) -> Result<(), Failure> {
        let Self {
            query:
                InstanceQuery {
                    simulator,
                    owner_id,
                },
            mutation,
        } = self;
        simulator
            .simulate_call(true, |state| {
                mutation(state, &owner_id);
                Ok(())
            })
            .await
    }
}
