//! Wraps a real distribution so that it uses the simulated etcd.

use capyard_api::{Condition, Kind, Machine};
use capyard_control_plane::{BootstrapRole, ControlPlaneScope, DesiredEtcd, Distribution};
use capyard_controller_util::machine_factory::ProviderTemplate;
use capyard_etcd::{Alarm, EtcdClient, EtcdHealthQuery, Member, MemberStatus, Members};
use capyard_findings::Failure;
use capyard_kube_client::KubeClient;
use capyard_runtime::{Access, ReconcileContext, ReconcileError};
use jiff::{SignedDuration, Timestamp};

use crate::simulator::Simulator;
use crate::state::SimulationState;

/// Delegates to distribution `D`, except for the calls that connect to a machine: etcd requests
/// and the certificate expiry query.
pub struct SimulatedDistribution<D>(pub D, pub Simulator);

impl<D: Distribution> SimulatedDistribution<D> {
    fn build_health_query(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        cx: &mut ReconcileContext,
    ) -> Result<EtcdHealthQuery<SimulatedEtcdClient>, ReconcileError> {
        let client = SimulatedEtcdClient {
            simulator: self.1.clone(),
            workload_client: cx.get_workload_cluster(scope.cluster)?.client(),
            endpoint_host: scope.cluster.spec.control_plane_endpoint.host.clone(),
        };
        Ok(scope.build_etcd_query(client))
    }
}

impl<D: Distribution> Distribution for SimulatedDistribution<D> {
    type ControlPlane = D::ControlPlane;

    const BOOTSTRAP_CONFIG_KIND: Kind = D::BOOTSTRAP_CONFIG_KIND;

    fn get_members(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        cx: &mut ReconcileContext,
    ) -> Result<Members, ReconcileError> {
        self.build_health_query(scope, cx)?.get_members(cx)
    }

    fn remove_member(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        member: &Member,
        leader_candidate: &Member,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        self.build_health_query(scope, cx)?
            .remove_member(member, leader_candidate, cx)
    }

    fn disarm_stale_alarms(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        self.build_health_query(scope, cx)?.disarm_stale_alarms(cx)
    }

    fn read_join_failure(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Option<String> {
        self.0.read_join_failure(scope, machine, cx)
    }

    fn read_service_log(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        machine: &Machine,
        service: &'static str,
        cx: &mut ReconcileContext,
    ) -> Option<String> {
        self.0.read_service_log(scope, machine, service, cx)
    }

    fn get_certificates_expiry(
        &self,
        _: &ControlPlaneScope<D::ControlPlane>,
        machine: &Machine,
        _: &mut ReconcileContext,
    ) -> Option<Timestamp> {
        machine
            .metadata
            .creation_timestamp?
            .checked_add(SignedDuration::from_hours(365 * 24))
            .ok()
    }

    fn declare_access(&self) -> Access {
        self.0.declare_access()
    }

    fn ensure_secrets(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        may_create: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        self.0.ensure_secrets(scope, may_create, cx)
    }

    fn build_bootstrap_config(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        role: BootstrapRole,
    ) -> ProviderTemplate {
        self.0.build_bootstrap_config(scope, role)
    }

    fn list_outdated_fields(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Result<Vec<String>, ReconcileError> {
        self.0.list_outdated_fields(scope, machine, cx)
    }

    fn initialize_cluster(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        self.0.initialize_cluster(scope, cx)
    }

    fn is_initialized(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        cx: &mut ReconcileContext,
    ) -> Result<bool, ReconcileError> {
        self.0.is_initialized(scope, cx)
    }

    fn prepare_join(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        is_rolling: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        self.0.prepare_join(scope, is_rolling, cx)
    }

    fn get_desired_etcd(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        cx: &mut ReconcileContext,
    ) -> Result<Option<DesiredEtcd>, ReconcileError> {
        self.0.get_desired_etcd(scope, cx)
    }

    fn finish_rollout(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        self.0.finish_rollout(scope, cx)
    }

    fn list_health_condition_types(&self, control_plane: &D::ControlPlane) -> Vec<&'static str> {
        self.0.list_health_condition_types(control_plane)
    }

    fn get_health_conditions(
        &self,
        scope: &ControlPlaneScope<D::ControlPlane>,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Result<Vec<Condition>, ReconcileError> {
        self.0.get_health_conditions(scope, machine, cx)
    }

    fn can_list_members(&self, control_plane: &D::ControlPlane) -> bool {
        self.0.can_list_members(control_plane)
    }
}

struct SimulatedEtcdClient {
    simulator: Simulator,
    workload_client: KubeClient,
    endpoint_host: String,
}

impl SimulatedEtcdClient {
    /// Runs `operation` with the cluster's endpoint host, if the member on `node_name` responds.
    async fn call_member<T>(
        &self,
        node_name: &str,
        is_write: bool,
        operation: impl FnOnce(&mut SimulationState, &str) -> T,
    ) -> Result<T, Failure> {
        self.simulator
            .simulate_call(is_write, |state| {
                state.get_member_status(&self.endpoint_host, node_name)?;
                Ok(operation(state, &self.endpoint_host))
            })
            .await
    }
}

impl EtcdClient for SimulatedEtcdClient {
    fn cache_key(&self) -> String {
        format!("{:?}", self.workload_client)
    }

    async fn get_status(&self, node_name: &str) -> Result<MemberStatus, Failure> {
        self.simulator
            .simulate_call(false, |state| {
                state.get_member_status(&self.endpoint_host, node_name)
            })
            .await
    }

    async fn list_members(&self, node_name: &str) -> Result<Vec<Member>, Failure> {
        self.call_member(node_name, false, |state, endpoint_host| {
            state.list_members(endpoint_host)
        })
        .await
    }

    async fn move_leader(&self, leader: &str, member_id: u64) -> Result<(), Failure> {
        self.call_member(leader, true, |state, endpoint_host| {
            state.move_leader(endpoint_host, member_id)
        })
        .await
    }

    async fn remove_member(&self, node_name: &str, member_id: u64) -> Result<(), Failure> {
        self.call_member(node_name, true, |state, endpoint_host| {
            state.remove_member(endpoint_host, member_id)
        })
        .await
    }

    async fn list_alarms(&self, node_name: &str) -> Result<Vec<Alarm>, Failure> {
        self.call_member(node_name, false, |state, endpoint_host| {
            state.workload_clusters[endpoint_host]
                .faults
                .alarms()
                .to_vec()
        })
        .await
    }

    async fn disarm_alarms(&self, node_name: &str, alarms: &[Alarm]) -> Result<(), Failure> {
        self.call_member(node_name, true, |state, endpoint_host| {
            if let Some(cluster) = state.workload_clusters.get_mut(endpoint_host) {
                cluster.faults.disarm_alarms(alarms);
            }
        })
        .await
    }
}
