//! The provider's parts of the generic InfraCluster and InfraMachine reconcilers.

use capyard_api::{AddressKind, ApiEndpoint, Cluster, MachineAddress, Resource};
use capyard_findings::Failure;
use capyard_pki::Endpoint;
use capyard_provider_sdk::{
    BootstrapData, ClusterInfrastructure, ClusterProvider, Instance, MachineProvider, MachineScope,
};
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::api::{ExampleCluster, ExampleMachine};
use crate::client::{CloudClient, InstanceSpec, Request};

const API_SERVER_PORT: u16 = 6443;

pub(crate) struct ExampleClusterProvider(pub CloudClient);

impl ClusterProvider for ExampleClusterProvider {
    type Object = ExampleCluster;

    const FINALIZER: &'static str = "examplecluster.infrastructure.cluster.x-k8s.io";

    fn provision_infrastructure(
        &self,
        object: &ExampleCluster,
        owner_id: &str,
        cluster: &Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<ClusterInfrastructure, ReconcileError> {
        let host = format!(
            "{}.{}.{}",
            cluster.name(),
            cluster.namespace(),
            object.spec.dns_domain
        );
        let endpoint = Endpoint::new(&host, API_SERVER_PORT).map_err(Failure::from)?;
        if !self.0.get_resources(owner_id, cx)?.has_load_balancer {
            self.0
                .send_request(owner_id, Request::CreateLoadBalancer, cx)?;
        }
        Ok(ClusterInfrastructure {
            endpoint,
            failure_domains: Vec::new(),
        })
    }

    fn delete_infrastructure(
        &self,
        _: &ExampleCluster,
        owner_id: &str,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        self.0
            .send_request(owner_id, Request::DeleteLoadBalancer, cx)
    }

    fn endpoint_mut(object: &mut ExampleCluster) -> &mut ApiEndpoint {
        &mut object.spec.control_plane_endpoint
    }

    fn set_provisioned_status(object: &mut ExampleCluster, _: &ClusterInfrastructure) {
        object.status.initialization.provisioned = Some(true);
    }
}

pub(crate) struct ExampleMachineProvider(pub CloudClient);

impl MachineProvider for ExampleMachineProvider {
    type Object = ExampleMachine;

    const FINALIZER: &'static str = "examplemachine.infrastructure.cluster.x-k8s.io";

    fn find_instance(
        &self,
        _: &ExampleMachine,
        scope: &MachineScope,
        cx: &mut ReconcileContext,
    ) -> Result<Option<Instance>, ReconcileError> {
        let resources = self.0.get_resources(scope.owner_id, cx)?;
        Ok(resources.instance.map(|instance| Instance {
            provider_id: format!("example://{}", scope.owner_id),
            addresses: vec![MachineAddress {
                kind: AddressKind::InternalIP,
                address: instance.address.to_string(),
            }],
            not_ready_reason: None,
        }))
    }

    fn create_instance(
        &self,
        object: &ExampleMachine,
        scope: &MachineScope,
        bootstrap_data: &BootstrapData,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let spec = InstanceSpec {
            name: scope.machine.name().into(),
            instance_type: object.spec.instance_type.clone(),
            kubernetes_version: scope.parse_kubernetes_version()?.to_string(),
            user_data: bootstrap_data.as_bytes().to_vec(),
        };
        self.0
            .send_request(scope.owner_id, Request::CreateInstance(spec), cx)
    }

    fn set_endpoint_attachment(
        &self,
        _: &ExampleMachine,
        scope: &MachineScope,
        is_attached: bool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let instance = self.0.get_resources(scope.owner_id, cx)?.instance;
        if instance.is_none_or(|instance| instance.is_attached == is_attached) {
            return Ok(());
        }
        let request = if is_attached {
            Request::AttachInstance
        } else {
            Request::DetachInstance
        };
        self.0.send_request(scope.owner_id, request, cx)
    }

    fn delete_instance(
        &self,
        _: &ExampleMachine,
        owner_id: &str,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        // No create request can be in flight, because the in-memory cloud has no latency. A remote
        // API also needs `wait_for_pending_create`.
        self.0.send_request(owner_id, Request::DeleteInstance, cx)
    }

    fn get_provider_id(object: &ExampleMachine) -> Option<&str> {
        object.spec.provider_id.as_deref()
    }

    fn set_provider_id(object: &mut ExampleMachine, provider_id: &str) {
        object.spec.provider_id = Some(provider_id.into());
    }

    fn set_provisioned_status(object: &mut ExampleMachine, instance: &Instance) {
        object.status.initialization.provisioned = Some(true);
        object.status.addresses.clone_from(&instance.addresses);
    }
}
