//! Simulates Talos on an instance.

use std::sync::Arc;

use capyard_control_plane::{ControlPlaneReconciler, pods};
use capyard_findings::Failure;
use capyard_runtime::Registry;
use capyard_simulation::{
    BootstrapInfo, BootstrapSimulator, Instance, InstanceState, NodeRole, SimulatedDistribution,
    SimulationState, Simulator, Store,
};
use futures::future::BoxFuture;
use jiff::Timestamp;
use serde_json::Value;

use crate::client::{MachineApi, MachineTarget};
use crate::controllers::{Talos, TalosConfigReconciler, register_names};

/// Registers the controllers, with the simulator instead of the Talos API client.
pub fn register(registry: &mut Registry, simulator: &Simulator) {
    registry.add_controller("talos", TalosConfigReconciler);
    registry.add_controller(
        "talos",
        ControlPlaneReconciler(SimulatedDistribution(
            Talos(Arc::new(simulator.clone())),
            simulator.clone(),
        )),
    );
    register_names(registry);
}

/// Simulates how Talos initializes or joins a cluster from its machine config.
pub struct TalosBootstrapSimulator;

impl BootstrapSimulator for TalosBootstrapSimulator {
    /// A `controlplane` machine waits for a cluster to join, unless it receives a bootstrap
    /// request.
    fn parse_bootstrap_data(&self, data: &[u8]) -> BootstrapInfo {
        let text = String::from_utf8_lossy(data);
        let role = if text.contains("\n  type: init\n") {
            NodeRole::Init
        } else if text.contains("\n  type: controlplane\n") {
            NodeRole::ControlPlane
        } else {
            NodeRole::Worker
        };
        BootstrapInfo {
            role,
            has_etcd: role != NodeRole::Worker,
            token: String::new(),
        }
    }

    fn can_join(&self, _: &Instance, _: &Store, _: Timestamp) -> bool {
        true
    }

    fn build_cluster_objects(&self, _: &Instance) -> Vec<Value> {
        Vec::new()
    }

    fn build_static_pods(&self, instance: &Instance) -> Vec<Value> {
        pods::KUBERNETES_COMPONENTS
            .map(|component| pods::build_mirror_pod(component, &instance.name))
            .into()
    }
}

/// Finds the instance by ID or name. A dry run uses the Machine's name as the ID, and the Node's
/// name may differ.
fn find_instance<'a>(
    state: &'a mut SimulationState,
    target: &MachineTarget,
) -> Result<&'a mut Instance, &'static str> {
    let matching_instance = state
        .instances
        .iter_mut()
        .find(|(id, instance)| [id, &instance.name].contains(&&target.machine));
    matching_instance
        .map(|(_, instance)| instance)
        .filter(|instance| instance.state != InstanceState::Stopped)
        .ok_or("connection refused")
}

impl MachineApi for Simulator {
    fn has_etcd_data<'a>(
        &'a self,
        target: &'a MachineTarget,
    ) -> BoxFuture<'a, Result<bool, Failure>> {
        Box::pin(self.simulate_call(false, |state| {
            Ok(find_instance(state, target)?.state != InstanceState::Booting)
        }))
    }

    fn bootstrap<'a>(&'a self, target: &'a MachineTarget) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(self.simulate_call(true, |state| {
            let instance = find_instance(state, target)?;
            if instance.state == InstanceState::Booting {
                instance.bootstrap.role = NodeRole::Init;
            }
            Ok(())
        }))
    }

    fn list_unhealthy_services<'a>(
        &'a self,
        target: &'a MachineTarget,
    ) -> BoxFuture<'a, Result<Vec<String>, Failure>> {
        Box::pin(self.simulate_call(false, |state| {
            find_instance(state, target).map(|_| Vec::new())
        }))
    }

    /// Returns no objects, because the simulated API server has no discovery.
    fn list_manifest_objects<'a>(
        &'a self,
        target: &'a MachineTarget,
    ) -> BoxFuture<'a, Result<Vec<Value>, Failure>> {
        Box::pin(self.simulate_call(false, |state| {
            find_instance(state, target).map(|_| Vec::new())
        }))
    }

    fn read_log<'a>(
        &'a self,
        target: &'a MachineTarget,
        service: &'a str,
    ) -> BoxFuture<'a, Result<String, Failure>> {
        Box::pin(self.simulate_call(false, move |state| {
            Ok(find_instance(state, target)?.read_log(service))
        }))
    }
}
