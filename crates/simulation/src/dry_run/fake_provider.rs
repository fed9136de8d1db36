//! The fake provider of a dry run. It creates simulated instances for the live Machines, and
//! completes every provider operation immediately.

use std::collections::BTreeSet;
use std::sync::Arc;

use capyard_api::builtin::{Node, Secret};
use capyard_api::conditions::names::{ETCD_MEMBER_HEALTHY, NODE_READY, reason};
use capyard_api::names::{annotation, group, secret};
use capyard_api::{
    Cluster, Condition, HasConditions, Kind, Machine, ObjectMeta, ProviderRef, Resource,
};
use capyard_control_plane::is_instance_stopped;
use capyard_kube_client::{pluralize_kind, to_request_json};
use capyard_runtime::MemberRemovalHooks;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::bootstrap::BootstrapSimulator;
use crate::instance::{BootstrapInfo, Instance, InstanceState, NodeRole};
use crate::state::SimulationState;
use crate::store::{ObjectKey, Store};

const ENDPOINT_HOST: &str = "forecast.invalid";
/// The instance name for a control plane that has no Machines. It is not a valid Machine name.
const HOSTED_CONTROL_PLANE: &str = "(hosted)";

/// Creates the objects of all the given distributions, and lets every instance join.
pub(super) struct PermissiveBootstrap(pub Vec<Arc<dyn BootstrapSimulator>>);

impl BootstrapSimulator for PermissiveBootstrap {
    fn parse_bootstrap_data(&self, _: &[u8]) -> BootstrapInfo {
        BootstrapInfo {
            role: NodeRole::Worker,
            has_etcd: false,
            token: String::new(),
        }
    }

    fn can_join(&self, _: &Instance, _: &Store, _: Timestamp) -> bool {
        true
    }

    fn build_cluster_objects(&self, instance: &Instance) -> Vec<Value> {
        self.0
            .iter()
            .flat_map(|distribution| distribution.build_cluster_objects(instance))
            .collect()
    }

    fn build_static_pods(&self, instance: &Instance) -> Vec<Value> {
        self.0
            .iter()
            .flat_map(|distribution| distribution.build_static_pods(instance))
            .collect()
    }
}

/// Replaces the controller of each provider kind that is not in `registered_kinds`.
pub(super) struct FakeProviderController {
    /// The kinds whose real controllers run in the dry run.
    pub registered_kinds: Vec<Kind>,
    /// Identifies provider kinds whose API group is not under `cluster.x-k8s.io`.
    pub provider_crd_names: BTreeSet<String>,
    /// The hooks that the real control-plane controllers remove.
    pub member_removal_hooks: MemberRemovalHooks,
}

impl FakeProviderController {
    /// Points the Cluster at the simulated endpoint, and creates a simulated instance for each
    /// Machine that has a real one.
    pub(super) fn initialize_state(&self, state: &mut SimulationState) {
        for mut object in Vec::from_iter(state.management.list_all().cloned()) {
            let is_faked = self.reconciles_object(&object);
            if let Some(finalizers) = object
                .pointer_mut("/metadata/finalizers")
                .and_then(Value::as_array_mut)
            {
                finalizers.retain(|name| {
                    !is_faked && name.as_str().is_some_and(|name| name.contains(group::CORE))
                });
            }
            // A pause or an upgrade hook only delays a change, so the plan ignores both.
            if let Some(annotations) = object
                .pointer_mut("/metadata/annotations")
                .and_then(Value::as_object_mut)
            {
                annotations.retain(|key, _| {
                    key != annotation::PAUSED && !key.starts_with(annotation::BEFORE_UPGRADE_HOOK)
                });
            }
            state.management.put(object);
        }
        let Some(cluster) = list_typed_objects::<Cluster>(&state.management).pop() else {
            return;
        };
        let endpoint = json!({ "spec": { "paused": null, "controlPlaneEndpoint": { "host": ENDPOINT_HOST, "port": 6443 } } });
        let _ = state
            .management
            .merge_patch(&get_object_key(&cluster), false, endpoint);
        let kubeconfig = Secret::new(ObjectMeta::new(
            cluster.namespace(),
            &secret::format_kubeconfig_name(cluster.name()),
        ));
        state.management.put(to_request_json(&kubeconfig.with_data(
            secret::VALUE,
            format!("server: https://{ENDPOINT_HOST}:6443"),
        )));

        let mut machines = list_typed_objects::<Machine>(&state.management);
        machines.retain(|machine| {
            machine.node_name().is_some()
                || (machine.spec.provider_id.is_some() && !machine.has_failed())
        });
        machines.sort_by_key(|machine| !machine.is_control_plane());
        for machine in &machines {
            launch_machine(state, machine);
        }
        if let Some(reference) = &cluster.spec.control_plane_ref
            && let Some(control_plane) = state
                .management
                .get(&resolve_reference(&cluster, reference))
            && self.reconciles_object(control_plane)
            && !has_control_plane_instance(state)
        {
            launch_attached_instance(
                state,
                HOSTED_CONTROL_PLANE,
                HOSTED_CONTROL_PLANE,
                "",
                NodeRole::Init,
                false,
            );
        }
        while state.instances.values().any(|instance| {
            !matches!(
                instance.state,
                InstanceState::Running | InstanceState::Stopped
            )
        }) {
            state.tick();
        }
        self.set_node_provider_ids(state);
        for machine in &machines {
            if (is_instance_stopped(machine) || has_unresponsive_kubelet(machine))
                && let Some(node_name) = machine.node_name()
            {
                state.set_instance_state(node_name, InstanceState::Stopped);
            }
        }
        self.reconcile_all(state);
    }

    fn reconciles_object(&self, object: &Value) -> bool {
        let group = Kind::split_api_version(object["apiVersion"].as_str().unwrap_or_default()).0;
        let kind_name = object["kind"].as_str().unwrap_or_default();
        let is_registered = self
            .registered_kinds
            .iter()
            .any(|kind| kind.group == group && kind.name == kind_name);
        (group.ends_with(".cluster.x-k8s.io")
            || self
                .provider_crd_names
                .contains(&ObjectKey::from_object(object).resource))
            && !is_registered
            && !kind_name.ends_with("Template")
    }

    /// Marks provider objects as ready, and launches or destroys instances to match the Machines.
    pub(super) fn reconcile_all(&self, state: &mut SimulationState) {
        let machines = list_typed_objects::<Machine>(&state.management);
        let get_infrastructure_key =
            |machine: &Machine| resolve_reference(machine, &machine.spec.infrastructure_ref);

        let failed_keys: Vec<_> = machines
            .iter()
            .filter(|machine| machine.has_failed())
            .map(get_infrastructure_key)
            .collect();
        let needs_status = |object: &&Value| {
            // The topology controller can raise a control plane's version during the dry run.
            let is_current = object["status"]["dataSecretName"] == ENDPOINT_HOST
                && object["status"]["version"] == object["spec"]["version"];
            self.reconciles_object(object)
                && !is_current
                && !failed_keys.contains(&ObjectKey::from_object(object))
        };
        for object in Vec::from_iter(state.management.list_all().filter(needs_status).cloned()) {
            let _ = state.management.merge_patch(
                &ObjectKey::from_object(&object),
                true,
                json!({ "status": build_ready_status(&object) }),
            );
        }

        let mut owner_ids_in_use = vec![HOSTED_CONTROL_PLANE];
        for machine in &machines {
            let infrastructure_key = get_infrastructure_key(machine);
            let Some(infrastructure) = state.management.get(&infrastructure_key) else {
                continue;
            };
            owner_ids_in_use.push(machine.name());
            let provider_id = infrastructure["spec"]["providerID"]
                .as_str()
                .map_or_else(|| format!("forecast://{}", machine.name()), Into::into);
            satisfy_readiness_gates(state, machine);
            if machine.spec.provider_id.is_none()
                && machine.spec.bootstrap.data_secret_name.is_some()
                && !machine.is_deleting()
                && !machine.has_failed()
                && !state.instances.contains_key(machine.name())
            {
                let _ = state.management.merge_patch(
                    &infrastructure_key,
                    false,
                    json!({ "spec": { "providerID": provider_id } }),
                );
                launch_machine(state, machine);
            }
        }
        for owner_id in Vec::from_iter(state.instances.keys().cloned()) {
            if !owner_ids_in_use.contains(&owner_id.as_str()) {
                state.destroy_instance(&owner_id);
            }
        }
    }

    /// Copies each Machine's `spec.providerID` to its Node, as a cloud controller manager would.
    pub(super) fn set_node_provider_ids(&self, state: &mut SimulationState) {
        let Some(cluster) = state.workload_clusters.get_mut(ENDPOINT_HOST) else {
            return;
        };
        let uninitialized_nodes = cluster
            .store
            .list_by_kind(&Node::KIND)
            .filter(|node| node["spec"]["providerID"].is_null());
        for node_key in Vec::from_iter(uninitialized_nodes.map(ObjectKey::from_object)) {
            let Some((owner_id, _)) = state
                .instances
                .iter()
                .find(|(_, instance)| instance.name == node_key.name)
            else {
                continue;
            };
            let machine = state
                .management
                .list_by_kind(&Machine::KIND)
                .find(|machine| machine["metadata"]["name"] == *owner_id);
            if let Some(provider_id) =
                machine.and_then(|machine| machine["spec"]["providerID"].as_str())
            {
                let _ = cluster.store.merge_patch(
                    &node_key,
                    false,
                    json!({ "spec": { "providerID": provider_id } }),
                );
            }
        }
    }

    /// Removes one pre-drain or pre-terminate hook from each deleting Machine, as the hook's owner
    /// eventually would. Returns whether it removed any.
    pub(super) fn remove_deletion_hooks(&self, state: &mut SimulationState) -> bool {
        let initial_version = state.management.resource_version();
        for machine in list_typed_objects::<Machine>(&state.management)
            .iter()
            .filter(|machine| machine.is_deleting())
        {
            let annotations = &machine.metadata.annotations;
            let pre_drain_hook = annotations
                .keys()
                .find(|key| key.starts_with(annotation::PRE_DRAIN_HOOK));
            // The control-plane controller removes its own hook once no other remains.
            let pre_terminate_hook = annotations.keys().find(|key| {
                key.starts_with(annotation::PRE_TERMINATE_HOOK)
                    && !self.member_removal_hooks.contains(key)
            });
            if let Some(hook) = pre_drain_hook.or(pre_terminate_hook) {
                let patch = json!({ "metadata": { "annotations": { hook: null } } });
                let _ = state
                    .management
                    .merge_patch(&get_object_key(machine), false, patch);
            }
        }
        state.management.resource_version() != initial_version
    }
}

/// Returns whether `NodeReady` is `Unknown` although the workload cluster is reachable.
fn has_unresponsive_kubelet(machine: &Machine) -> bool {
    let node_ready = machine.conditions().get(NODE_READY);
    node_ready.is_some_and(|condition| {
        condition.status == Default::default() && condition.reason != reason::CONNECTION_DOWN
    })
}

/// Returns a status that the infrastructure, bootstrap and control-plane contracts read as ready.
fn build_ready_status(object: &Value) -> Value {
    json!({
        "initialization": { "provisioned": true, "controlPlaneInitialized": true, "dataSecretCreated": true },
        "dataSecretName": ENDPOINT_HOST,
        "version": object["spec"]["version"],
        "conditions": [{ "type": "Ready", "status": "True" }, { "type": "Available", "status": "True" }],
        "versions": null,
        "observedGeneration": null,
        "v1beta2": null,
        "deprecated": null,
        "failureReason": null,
        "failureMessage": null,
    })
}

/// Sets the condition of each readiness gate that has none, as the gate's owner would. Built-in
/// controllers set their gates' conditions before the Node exists, so those are not affected.
fn satisfy_readiness_gates(state: &mut SimulationState, machine: &Machine) {
    let mut conditions = machine.conditions().clone();
    for gate in machine
        .spec
        .readiness_gates
        .iter()
        .filter(|gate| machine.conditions().get(&gate.condition_type).is_none())
    {
        conditions.set(
            Condition::new(&gate.condition_type, gate.healthy_status(), "Forecast"),
            0,
            state.now(),
        );
    }
    if machine.node_name().is_some() && conditions != *machine.conditions() {
        let _ = state.management.merge_patch(
            &get_object_key(machine),
            true,
            json!({ "status": { "conditions": conditions } }),
        );
    }
}

fn has_control_plane_instance(state: &SimulationState) -> bool {
    state
        .instances
        .values()
        .any(|instance| instance.bootstrap.role != NodeRole::Worker)
}

fn launch_machine(state: &mut SimulationState, machine: &Machine) {
    let role = if !machine.is_control_plane() {
        NodeRole::Worker
    } else if has_control_plane_instance(state) {
        NodeRole::ControlPlane
    } else {
        NodeRole::Init
    };
    let has_etcd = machine
        .spec
        .readiness_gates
        .iter()
        .any(|gate| gate.condition_type == ETCD_MEMBER_HEALTHY);
    let node_name = machine.node_name().unwrap_or(machine.name());
    let version = machine.spec.version.as_deref().unwrap_or_default();
    launch_attached_instance(state, machine.name(), node_name, version, role, has_etcd);
}

fn launch_attached_instance(
    state: &mut SimulationState,
    owner_id: &str,
    node_name: &str,
    version: &str,
    role: NodeRole,
    has_etcd: bool,
) {
    state.launch_instance(
        owner_id,
        node_name,
        ENDPOINT_HOST,
        version,
        BootstrapInfo {
            role,
            has_etcd,
            token: String::new(),
        },
    );
    state
        .instances
        .entry(owner_id.into())
        .and_modify(|instance| instance.is_attached = true);
}

fn list_typed_objects<R: Resource>(store: &Store) -> Vec<R> {
    store
        .list_by_kind(&R::KIND)
        .filter_map(|object| <R as Deserialize>::deserialize(object).ok())
        .collect()
}

fn get_object_key(object: &impl Resource) -> ObjectKey {
    ObjectKey::new(&object.kind(), object.namespace(), object.name())
}

fn resolve_reference(owner: &impl Resource, reference: &ProviderRef) -> ObjectKey {
    ObjectKey::new(
        &Kind::new_owned(
            &reference.api_group,
            "",
            "",
            &pluralize_kind(&reference.kind),
        ),
        owner.namespace(),
        &reference.name,
    )
}
